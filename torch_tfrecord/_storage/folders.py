"""Which files a path, folder or glob means, on a disk and in a store alike.

Data is told from what lies beside it: a job's markers, documents and checksums.
"""

import glob
import json
import logging
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple

from .._base.concurrency import Pool
from ..errors import FormatError
from .files import File, LocalFile, Matches
from .names import (
    TEXT_SUFFIXES,
    StorageOptions,
    is_data_folder,
    is_data_name,
    is_url,
    local_path,
    may_be_data,
    shown,
    without_false_steps,
)

_MOST_FOLDERS, _MOST_FILES = 64, 4  # How far the search for data in subfolders goes.
_COMPANION_NAME = re.compile(
    r"(readme|licen[cs]e|notice|citation|changelog|md5sums|sha\d+sums|checksums?)(\..*)?|.*_\$folder\$"
    r"|_(started|committed)_\w+|.*\.(md|rst|pdf|html?|pbtxt|spec|proto|names|[ct]sv|jsonl|ya?ml|toml|ini|cfg"
    r"|xml|log|py|sh|ipynb|cff|bib|crc|md5|sha\d+|png|jpe?g|gif|webp|bmp|svg)",
    re.IGNORECASE | re.DOTALL,
)
# Text, or the magic of UTF-16 text, Hadoop's checksums, PDF or an image. Records begin with none of them.
_COMPANION_CONTENT = re.compile(
    rb"[^\x00-\x08\x0e-\x1a]*\Z|(\xff\xfe|\xfe\xff)(?!..\0\0\0\0)|crc\0\0\0\x02\0|%PDF-|\x89PNG\r"
    rb"|\xff\xd8\xff[^\0]|GIF8[79]a|RIFF....WEBP",
    re.DOTALL,
)
_MARKER = re.compile(r"_(started|committed)_(\w+)")
_TEXTS_SAMPLED = 16
_log = logging.getLogger("torch_tfrecord.files")


class Selection(NamedTuple):
    """The data files that one path, folder or glob matches."""

    kind: Literal["file", "folder", "glob"]
    path: str
    files: list[File]
    left_out: str | None = None
    """A subfolder that has such data too, if the path leaves open whether that is meant."""


def files_at(spec: str, options: StorageOptions) -> Selection:
    """Raises `FileNotFoundError` if there are none, and then names any subfolder that has some."""
    matches, path = _match(spec, options), spec if is_url(spec) else local_path(spec)
    if matches.kind == "file":
        return Selection("file", path, matches.files)
    files, folders = _gather(matches, options)
    files = _without_text(files)
    if matches.kind == "glob" and "**" in spec:
        folders = []  # The glob has been through them.
    if all(_has_companion_name(os.path.basename(file.name)) for file in files):
        if matches.kind == "folder" and list(map(_name_of, folders)) == ["data"]:
            return files_at(folders[0], options)  # As in a Hugging Face repository.
        if inner := _first_holding(folders, lambda _: True, options):
            raise FileNotFoundError(
                f"no data files match {shown(path)}, though its subfolders have some; name a subfolder "
                f"such as {shown(inner)}, or read them all with {shown(root_of(matches.kind, path))}/**"
            )
    if not (files := _without_companions(files)):
        detail = " (only folders, hidden files or sidecars; name a file to read it)" * matches.has_others
        if not is_url(spec) and glob.glob(f"{glob.escape(path)}-[0-9]*-of-[0-9]*"):
            detail = f"; its shards are {shown(path)}-*"
        raise FileNotFoundError(f"no data files match {shown(path)}{detail}")
    if _name_of(path) == "*":
        folders = []  # This is how to ask for just the files at the top of a folder.
    return Selection(matches.kind, path, files, _first_holding(folders, _is_like(files[0]), options))


def root_of(kind: str, path: str) -> str:
    """The folder itself, or that of a glob."""
    return path.rstrip("/") if kind == "folder" else os.path.dirname(path) or "."


def open_file(path: str | os.PathLike[str], storage_options: StorageOptions = None) -> File:
    """The one file at exactly this path or URL."""
    if is_url(text := os.fsdecode(path)):
        from . import remote

        return remote.open_file(text, storage_options)
    return LocalFile(local_path(text))


def _gather(matches: Matches, options: StorageOptions) -> tuple[list[File], list[str]]:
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


def _is_like(data: File) -> Callable[[File], bool]:
    """Tells more of this data from what else a subfolder may hold, such as checkpoints and caches."""

    def extension(file: File) -> list[str]:
        return re.findall(r"\.[a-zA-Z]+", os.path.basename(file.name))[-1:]

    def is_like(file: File) -> bool:
        if "tfevents" in os.path.basename(file.name):  # TensorBoard's logs are TFRecord files.
            return False
        has_same_extension = extension(file) == extension(data) != []
        return has_same_extension or _starts_like_a_record(file) or file.read(0, 2) == data.read(0, 2) != b""

    return is_like


def _first_holding(
    folders: list[str], is_data: Callable[[File], bool], options: StorageOptions
) -> str | None:
    """The first of these folders, or of those below them, among whose first files there is data."""
    pending = deque(folders)
    for _ in range(_MOST_FOLDERS):
        if not pending:
            break
        with suppress(PermissionError, FileNotFoundError):
            files, inner = _listing(folder := pending.popleft(), options)
            if any(map(is_data, islice(files, _MOST_FILES))):
                return folder
            pending += [each for each in inner if is_data_folder(_name_of(each))]
    return None


def _match(spec: str, options: StorageOptions) -> Matches:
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
        elif is_data_name(name := os.path.basename(each)) or (may_be_data(name) and os.path.isfile(each)):
            files.append(LocalFile(each))
    return Matches("folder" if is_folder else "glob", files, folders, bool(paths))


def _listing(folder: str, options: StorageOptions) -> tuple[Iterator[File], list[str]]:
    """Its files with the names of data, each opened when it is asked for, and its subfolders."""
    if is_url(folder):
        from . import remote

        paths, folders = remote.list_folder(folder, options)
    else:
        with os.scandir(folder) as listed:
            entries = sorted(listed, key=lambda entry: entry.name)
        paths = [entry.path for entry in entries if entry.is_file()]
        folders = [entry.path for entry in entries if entry.is_dir()]
    wanted = (
        path for path in paths if is_data_name(name := _name_of(path)) and not _has_companion_name(name)
    )
    return (open_file(path, options) for path in wanted), folders


def _name_of(path: str) -> str:
    return os.path.basename(shown(path).partition("::")[0].rstrip("/"))


def _starts_like_a_record(file: File) -> bool:
    """A TFRecord file starts with a length in 8 bytes, of which the last are zero, and then a checksum."""
    head = file.read(0, 12)
    return file.size > 16 and not any(head[4:8]) and any(head[8:])


def _without_text(files: list[File]) -> list[File]:
    """Without the `.json` and `.txt` files, but for any that hold records under such a name."""
    texts = [file for file in files if file.name.lower().endswith(TEXT_SUFFIXES)]
    with Pool(16, "find") as pool:
        # Some folders have a text file for each of thousands of shards, so a sample is looked at first.
        if any(pool.map(_starts_like_a_record, texts[:: len(texts) // _TEXTS_SAMPLED + 1])):
            texts = [file for file, found in zip(texts, pool.map(_starts_like_a_record, texts)) if not found]
    unwanted = set(texts)
    return [file for file in files if file not in unwanted]


def _has_companion_name(name: str) -> bool:
    return bool(_COMPANION_NAME.fullmatch(name))


def _without_companions(files: list[File]) -> list[File]:
    """A name alone is not enough, since it may be on records. If all look like companions, all are meant."""
    suspects = [file for file in files if _has_companion_name(os.path.basename(file.name))]
    if len(suspects) in (0, len(files)):
        return files
    names = {file.name for file in files}

    def is_companion(file: File) -> bool:
        if file.name.endswith(".spec") and file.name.removesuffix(".spec") in names:
            return True  # TF-Agents stores a shard's spec as a record.
        return not file.size or bool(_COMPANION_CONTENT.match(file.read(0, 512)))

    with Pool(16, "find") as pool:
        unwanted = {file.name for file, found in zip(suspects, pool.map(is_companion, suspects)) if found}
    unwanted |= _uncommitted([file for file in suspects if file.name in unwanted], names - unwanted)
    return [file for file in files if file.name not in unwanted]


def _uncommitted(companions: list[File], paths: set[str]) -> set[str]:
    """Databricks leaves the parts of failed and overwritten jobs in place. Its markers tell which they are.

    A job's parts have `-tid-N-` in their names. `_started_N` comes before them, and `_committed_N` after,
    with the parts that the job added and removed.
    """
    added: dict[tuple[str, str], set[str]] = defaultdict(set)
    removed: set[tuple[str, str]] = set()
    for file in companions:
        folder, name = os.path.split(file.name)
        if marker := _MARKER.fullmatch(name):
            parts = added[folder, marker[2]]
            if marker[1] == "committed":
                try:
                    commit = json.loads(file.read_all())
                    parts.update(commit["added"])
                    removed.update((folder, part) for part in commit["removed"])
                except (ValueError, KeyError, TypeError, RecursionError):
                    raise FormatError(
                        f"{file.name}: expected the JSON of a Databricks commit; to read the parts "
                        f"regardless, name them with a glob such as {folder}/part-*"
                    ) from None
    found = set()
    for path in paths if added else ():
        folder, name = os.path.split(path)
        job = re.search(r"-tid-(\d+)-", name)
        if (folder, name) in removed or (job and name not in added.get((folder, job[1]), [name])):
            found.add(path)
    if found:
        _log.info(
            "Leaving out %d uncommitted or overwritten parts, such as %s", len(found), shown(min(found))
        )
    return found
