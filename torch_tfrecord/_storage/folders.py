"""Which files a path, folder or glob means, on a disk and in a store alike."""

import glob
import os
import re
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._base.concurrency import Pool
from .._base.faults import warn
from .companions import has_companion_name, without_companions
from .files import File, LocalFile
from .matches import Matches
from .names import is_data_folder, is_data_name, is_url, local_path, without_false_steps
from .shard_sets import check_sets

_Options = Mapping[str, Any] | None
_MOST_LOOKS = 32


def shown(path: str) -> str:
    """Without secrets."""
    if not is_url(path):
        return path
    from . import remote

    return remote.redact(path)


def files_at(spec: str, options: _Options) -> list[File]:
    """A subfolder that has data and is not read is named in a warning, or in the error if nothing is read."""
    matches = _match(spec, options)
    if matches.kind == "file":
        return matches.files
    files, left_out = _gather(matches, options)
    if matches.kind == "glob" and "**" in spec:
        left_out = []  # The glob has been through them.
    has_data = not all(has_companion_name(os.path.basename(file.name)) for file in files)
    if not has_data and matches.kind == "folder" and list(map(_name_of, left_out)) == ["data"]:
        return files_at(left_out[0], options)  # As in a Hugging Face repository.
    where = shown(spec if is_url(spec) else local_path(spec))
    if inner := _first_with_data(left_out, options):
        advice = (
            f"name a subfolder such as {shown(inner)}, or read them all with {_glob_below(where, matches)}"
        )
        if not has_data:
            raise FileNotFoundError(f"no data files match {where}, though its subfolders have some; {advice}")
        warn(f"the subfolders of {where} have data too, and are left out; {advice}")
    if not (files := without_companions(files)):
        detail = " (only folders, hidden files or sidecars; name a file to read it)" * matches.has_others
        raise FileNotFoundError(f"no data files match {where}{detail}")
    check_sets(files)
    return files


def _gather(matches: Matches, options: _Options) -> tuple[list[File], list[str]]:
    """The files, with those of a folder's partitions (`date=...`), and the subfolders that gave none."""
    files, folders = list(matches.files), [each for each in matches.folders if is_data_folder(_name_of(each))]
    if matches.kind == "glob":
        return files, folders
    partitions = [folder for folder in folders if re.match(r"[^=]+(=|%3D)", _name_of(folder))]
    left_out = sorted(set(folders) - set(partitions))
    with Pool(8, "find") as pool:
        for inner in pool.map(lambda folder: _match(folder, options), partitions):
            found, others = _gather(inner, options)
            files += found
            left_out += others
    return files, left_out


def _first_with_data(folders: list[str], options: _Options) -> str | None:
    """Judged by names. In a tree too large to go through, the first that was not looked at."""
    pending = deque(folders)
    for _ in range(_MOST_LOOKS):
        if not pending:
            return None
        with suppress(PermissionError, FileNotFoundError):
            names, inner = _listing(folder := pending.popleft(), options)
            if any(is_data_name(name) and not has_companion_name(name) for name in names):
                return folder
            pending += [each for each in inner if is_data_folder(_name_of(each))]
    return pending[0] if pending else None


def _match(spec: str, options: _Options) -> Matches:
    if is_url(spec):
        from . import remote

        return remote.match(spec, options)
    if is_folder := os.path.isdir(path := local_path(spec)):
        paths = [os.path.join(path, name) for name in os.listdir(path)]
    elif os.path.lexists(path):
        return Matches("file", [LocalFile(path)], [])
    else:
        named = re.split(r"[/\\]", path)  # A job's work folder is entered only by its name.
        paths = [
            without_false_steps(match)
            for match in glob.glob(path, recursive=True)
            if all(p in named or is_data_folder(p.lstrip(".")) for p in re.split(r"[/\\]", match)[:-1])
        ]
    files: list[File] = []
    folders = []
    for each in sorted(set(paths)):
        if os.path.isdir(each):
            folders.append(each)
        elif is_data_name(os.path.basename(each)):
            files.append(LocalFile(each))
        elif each.lower().endswith((".json", ".txt")):
            _warn_if_records(each)
    return Matches("folder" if is_folder else "glob", files, folders, bool(paths))


def _listing(folder: str, options: _Options) -> tuple[list[str], list[str]]:
    """The names of its files, and the paths of its subfolders."""
    if is_url(folder):
        from . import remote

        return remote.list_folder(folder, options)
    _, folders, names = next(os.walk(folder), ("", list[str](), list[str]()))
    return names, [os.path.join(folder, name) for name in sorted(folders)]


def _warn_if_records(path: str) -> None:
    with suppress(OSError):
        # A record starts with its length in 8 bytes, of which the last are zero.
        if os.path.isfile(path) and LocalFile(path).read(4, 4) == bytes(4):
            warn(f"{path} is left out for its suffix, but is not text; list it to read it")


def _name_of(folder: str) -> str:
    return os.path.basename(shown(folder).partition("::")[0].rstrip("/"))


def _glob_below(where: str, matches: Matches) -> str:
    return f"{where.rstrip('/')}/**" if matches.kind == "folder" else f"{os.path.dirname(where) or '.'}/**"
