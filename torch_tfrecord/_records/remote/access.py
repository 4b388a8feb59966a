"""Finds, opens and uploads remote files."""

import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from ..files import File
from ..names import is_data_name
from .driver import Listing, Stat
from .file import RemoteFile
from .storage import Storage
from .urls import Url

Options = Mapping[str, Any] | None
_Match = tuple[Url, Stat | None, Listing]

_MAGIC = re.compile(r"[*?[]")


def open_file(url: str, storage_options: Options = None) -> File:
    parsed = Url.parse(url)
    return _open(Storage(parsed, storage_options), parsed)


def exists(url: str, storage_options: Options = None) -> bool:
    """Whether a file, rather than a folder or nothing, is there."""
    try:
        return bool(open_file(url, storage_options))
    except FileNotFoundError:
        return False


def check_writable(url: str, storage_options: Options = None) -> None:
    """Raises what can be known without a request, so that a writer fails before the work."""
    parsed = Url.parse(url)
    if parsed.is_http:
        raise ValueError(f"{parsed!r}: HTTP is read-only; write to a store's own URL, such as s3://")
    Storage(parsed, storage_options)


def upload(local_path: str, url: str, storage_options: Options = None) -> None:
    """The file appears whole or not at all."""
    check_writable(url, storage_options)
    parsed = Url.parse(url)
    Storage(parsed, storage_options).request(parsed, lambda driver: driver.upload(local_path, parsed))


def find_files(url: str, storage_options: Options = None) -> list[File]:
    """The file at this URL, else the data files in that folder, else those that match it as a glob."""
    parsed = Url.parse(url)
    storage = Storage(parsed, storage_options)
    failure: OSError = FileNotFoundError(f"no data files match {parsed!r}")
    is_folder = not parsed.is_http  # In a bucket, only a listing tells.
    try:
        if stat := storage.request(parsed, lambda driver: driver.stat(parsed)):
            return [RemoteFile(storage, parsed, stat)]
        is_folder = True
    except FileNotFoundError:
        pass
    except PermissionError as error:  # S3 may forbid asking for a missing key, yet allow a listing.
        failure = error
    matches = list(_matches(storage, parsed, ["*"])) if is_folder else []
    host, *parts = parsed.path.rstrip("/").split("/")
    if not parsed.is_http:
        host, parts = "", [host, *parts]
    first = next((n for n, part in enumerate(parts) if _MAGIC.search(part)), None)
    if not matches and first is not None:
        root = parsed._replace(path="/".join([host] * bool(host) + parts[:first]))
        matches = list(_matches(storage, root, parts[first:]))
    if not matches:
        raise failure
    matches = sorted({match[0]: match for match in matches}.values(), key=lambda m: _plain(m[0], m[0].path))
    if all(stat for _, stat, _ in matches):
        return [_open(storage, *match) for match in matches]
    with ThreadPoolExecutor(16, "torch_tfrecord-find") as pool:
        return list(pool.map(lambda match: _open(storage, *match), matches))


def _open(storage: Storage, url: Url, stat: Stat | None = None, siblings: Listing | None = None) -> File:
    if not (stat := stat or storage.request(url, lambda driver: driver.stat(url))):
        raise FileNotFoundError(f"{url!r}: expected a file, found a folder")
    return RemoteFile(storage, url, stat, siblings)


def _matches(storage: Storage, folder: Url, patterns: list[str]) -> Iterator[_Match]:
    """Not fsspec's `glob`, which silently leaves out any folder whose listing fails."""
    pattern, *rest = patterns
    if rest and not _MAGIC.search(pattern):
        yield from _matches(storage, folder.child(pattern), rest)
        return
    try:
        listing = storage.request(folder, lambda driver: driver.list(folder))
    except (FileNotFoundError, NotADirectoryError):
        return

    def fits(name: str) -> bool:
        return not name.startswith(".") and fnmatchcase(_plain(folder, name), _plain(folder, pattern))

    if pattern == "**" and rest:
        yield from _matches(storage, folder, rest)
    if pattern == "**" or rest:
        for name in filter(fits, listing.folders):
            yield from _matches(storage, folder.child(name), patterns if pattern == "**" else rest)
    if not rest:
        for name, stat in listing.files.items():
            if fits(name) and is_data_name(name):
                yield folder.child(name), stat, listing


def _plain(url: Url, text: str) -> str:
    return unquote(text) if url.is_http else text
