"""Turns what users pass as `files` into a list of files."""

import glob
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .files import File, LocalFile
from .names import is_data_name, is_url, local_path

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
StorageOptions = Mapping[str, Any] | None

_SHARD_NAME = re.compile(r"(.+)-\d{5,}-of-(\d{5,})(.*)")
_SHARD_SPEC = re.compile(r"(.+)@(\d{1,6})(\.[^/\\]*)?")


def find_files(files: Paths, storage_options: StorageOptions = None) -> list[File]:
    """Expand paths, folders, globs, `name@8` shard specs and URLs. No match is an error."""
    specs = [files] if isinstance(files, str | bytes | os.PathLike) else list(files)
    if not specs:
        raise FileNotFoundError("no files were given")
    texts = [os.fsdecode(spec) for spec in specs]
    if isinstance(files, Set):
        texts.sort()  # A set's order differs between processes, so ranks would overlap.
    if len(texts) == 1 or not any(map(is_url, texts)):
        return [file for text in texts for file in _expand(text, storage_options)]
    with ThreadPoolExecutor(16) as pool:
        return [file for found in pool.map(lambda t: _expand(t, storage_options), texts) for file in found]


def open_file(path: PathLike, storage_options: StorageOptions = None) -> File:
    """The one file at exactly this path or URL."""
    text = os.fsdecode(path)
    if is_url(text):
        from . import remote

        return remote.open_file(text, storage_options)
    return LocalFile(local_path(text))


def _expand(spec: str, storage_options: StorageOptions) -> list[File]:
    try:
        if is_url(spec):
            from . import remote

            return remote.find_files(spec, storage_options)
        return _find_local(local_path(spec))
    except FileNotFoundError:
        if not (shards := _SHARD_SPEC.fullmatch(spec)):
            raise
    prefix, count, suffix = shards[1], int(shards[2]), shards[3] or ""
    return find_files([f"{prefix}-{i:05d}-of-{count:05d}{suffix}" for i in range(count)], storage_options)


def _warn_of_missing_shards(paths: list[str]) -> None:
    sets = Counter(found.group(1, 2, 3) for found in map(_SHARD_NAME.fullmatch, paths) if found)
    for (prefix, count, suffix), present in sets.items():
        if present < int(count) and is_data_name(f"{os.path.basename(prefix)}-{suffix}"):
            warnings.warn(f"only {present} of the shards {prefix}-*-of-{count} are there", stacklevel=1)


def _find_local(path: str) -> list[File]:
    if os.path.isdir(path):
        matches = [os.path.join(path, name) for name in os.listdir(path)]
        _warn_of_missing_shards(matches)
    elif os.path.lexists(path):
        return [LocalFile(path)]
    else:
        matches = glob.glob(path, recursive=True)
    kept = [m for m in sorted(set(matches)) if is_data_name(os.path.basename(m)) and not os.path.isdir(m)]
    if not kept:
        detail = " (only folders, hidden files or sidecars; name a file to read it)" if matches else ""
        raise FileNotFoundError(f"no data files match {path}{detail}")
    return [LocalFile(match) for match in kept]
