"""Turns what users pass as `files` into a list of files."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any

from .._base.concurrency import Pool
from .._base.faults import warn
from .files import File, LocalFile
from .folders import files_at
from .names import is_url, local_path

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
StorageOptions = Mapping[str, Any] | None

_SHARD_SPEC = re.compile(r"(.+)@(\d{1,6})(\.[^/\\]*)?")


def find_files(files: Paths, storage_options: StorageOptions = None) -> list[File]:
    """Expand paths, folders, globs, `name@8` shard specs and URLs. No match is an error."""
    if not (texts := texts_of(files)):
        raise FileNotFoundError("no files were given")
    if len(texts) == 1 or not any(map(is_url, texts)):
        return [file for text in texts for file in _expand(text, storage_options)]
    with Pool(16, "find") as pool:
        return [file for found in pool.map(lambda t: _expand(t, storage_options), texts) for file in found]


def texts_of(files: Paths) -> list[str]:
    specs = [files] if isinstance(files, str | bytes | os.PathLike) else files
    texts = [os.fsdecode(spec) for spec in specs]
    return sorted(texts) if isinstance(files, Set) else texts  # A set's order differs between ranks.


def warn_of_unused_options(storage_options: StorageOptions, *places: object) -> None:
    """`places` are the arguments that may hold a URL. An iterator is left alone, and taken to hold one."""
    if storage_options and not any(map(_may_be_remote, places)):
        warn("storage_options has no effect, since no path is a URL", stacklevel=3)


def _may_be_remote(place: object) -> bool:
    if isinstance(place, str | bytes | os.PathLike):
        return is_url(os.fsdecode(place))
    return any(map(_may_be_remote, place)) if isinstance(place, Collection) else place is not None


def open_file(path: PathLike, storage_options: StorageOptions = None) -> File:
    """The one file at exactly this path or URL."""
    text = os.fsdecode(path)
    if is_url(text):
        from . import remote

        return remote.open_file(text, storage_options)
    return LocalFile(local_path(text))


def _expand(spec: str, storage_options: StorageOptions) -> list[File]:
    try:
        return files_at(spec, storage_options)
    except FileNotFoundError:
        if not (shards := _SHARD_SPEC.fullmatch(spec)):
            raise
    prefix, count, suffix = shards[1], int(shards[2]), shards[3] or ""
    return find_files([f"{prefix}-{i:05d}-of-{count:05d}{suffix}" for i in range(count)], storage_options)
