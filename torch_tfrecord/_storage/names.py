"""What can be told from a path alone."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from ..errors import printable

StorageOptions = Mapping[str, Any] | None
TEXT_SUFFIXES = (".json", ".txt")
_SIDECAR_SUFFIXES = (".idx", ".index", ".tfindex", *TEXT_SUFFIXES)
_WORK_FOLDER = re.compile(r"\..*|_(temporary|delta_log|spark_metadata|logs|_MACOSX|_pycache__)|beam-temp-.*")
_URL = re.compile(r"([a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]+://")
# A password may hold a slash. A lone name is a token on the web, but a container in `abfs://name@host`.
LOGIN = re.compile(r"(?<=://)[^/:@\[]*:(?!\d+/|:)[^@]*@(?:[^/@]*@)*|(?:(?<=http://)|(?<=https://))[^/?]*@")
_QUERY = re.compile(r"(https?://[^?#]*)[?#].*|\?[\w-]+=.*", re.IGNORECASE | re.DOTALL)


def is_url(path: str) -> bool:
    return bool(_URL.match(path)) and not path.startswith("file://")


def without_secrets(path: str) -> str:
    """A URL without its login and its query, which may hold a signature."""
    return LOGIN.sub("", _QUERY.sub(r"\1", path)) if is_url(path) else path


def shown(path: str) -> str:
    """A path or URL as a message may quote it."""
    return printable(without_secrets(path))


def local_path(path: str) -> str:
    if path.startswith("file://"):
        path = _path_of_uri(path.removeprefix("file://"))
    return without_false_steps(os.path.expanduser(path))


def _path_of_uri(rest: str) -> str:
    """`Path.as_uri` escapes characters with `%`, but fsspec does not, so a path that exists is kept."""
    from urllib.request import url2pathname

    rest = re.sub("^localhost/", "/", rest)
    if sys.platform == "win32" and not re.match("/|[a-zA-Z]:", rest):
        rest = f"//{rest}"  # A server's name.
    return rest if os.path.lexists(rest) else url2pathname(rest)


def without_false_steps(path: str) -> str:
    """Resolves a `..` that follows a symbolic link, which `abspath` would cancel against the link's name."""
    found = re.match(r".*[/\\]\.\.(?=[/\\]|$)", path, re.DOTALL)
    if found and (real := os.path.realpath(found[0])) != os.path.realpath(os.path.abspath(found[0])):
        return real + path[found.end() :]
    return path


def is_data_folder(name: str) -> bool:
    """False for hidden folders, and for those where Spark, Beam and others keep unfinished work or notes."""
    return not _WORK_FOLDER.fullmatch(name)


def is_data_name(name: str) -> bool:
    """Whether a folder or glob takes a file with this base name."""
    return not (name.startswith(".") or name == "_SUCCESS" or name.lower().endswith(_SIDECAR_SUFFIXES))


def may_be_data(name: str) -> bool:
    """Also true of the names of text files, which are taken if they turn out to hold records."""
    return is_data_name(name) or (name.lower().endswith(TEXT_SUFFIXES) and not name.startswith("."))
