"""Turns what users pass as `files` into a list of files."""

import math
import os
import re
from collections.abc import Collection, Iterable, Set
from itertools import product

from .._base.concurrency import Pool
from .._base.faults import warn
from .files import File
from .folders import Selection, files_at, root_of
from .folders import open_file as open_file
from .names import StorageOptions as StorageOptions
from .names import is_url, local_path, shown
from .shard_sets import check_sets
from .splits import check_one_split

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

_SHARD_SPEC = re.compile(r"(.+)@(\d{1,6})(\.[^/\\]*)?")
_RANGE = re.compile(r"\{(\d{1,18})\.\.(\d{1,18})\}")
_MOST_IN_RANGES = 10**6


def find_files(files: Paths, storage_options: StorageOptions = None) -> list[File]:
    """The files of one dataset. A folder or glob that would lose, repeat or mix up records is refused."""
    return checked(select_files(files, storage_options))


def select_files(files: Paths, storage_options: StorageOptions = None) -> list[Selection]:
    """Expands paths, folders, globs, `name@8`, `{0..7}` and URLs. No match is an error."""
    if not (texts := [each for text in texts_of(files) for each in _without_ranges(text)]):
        raise FileNotFoundError("no files were given")
    if len(texts) == 1 or not any(map(is_url, texts)):
        return [each for text in texts for each in _expand(text, storage_options)]
    with Pool(16, "find") as pool:
        return [each for found in pool.map(lambda t: _expand(t, storage_options), texts) for each in found]


def checked(selections: list[Selection]) -> list[File]:
    """All their files, unless a folder or glob among them may well not be what the user meant."""
    for selection in selections:
        check_one_split(selection)
        check_nothing_left_out(selection)
    check_sets(selections)
    return [file for selection in selections for file in selection.files]


def check_nothing_left_out(selection: Selection) -> None:
    if selection.left_out:
        root = shown(root_of(selection.kind, selection.path))
        raise ValueError(
            f"{shown(selection.path)} has data files, and so has the subfolder {shown(selection.left_out)}; "
            f'name "{root}/*" for only those at the top, or "{root}/**" for all of them'
        )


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


def _without_ranges(text: str) -> list[str]:
    """`a-{08..11}` as `a-08` to `a-11`. As in a shell, a leading zero pads the numbers."""
    parts = _RANGE.split(text)
    if len(parts) == 1 or (not is_url(text) and os.path.lexists(local_path(text))):
        return [text]
    ends = list(zip(parts[1::3], parts[2::3]))
    if (count := math.prod(abs(int(last) - int(first)) + 1 for first, last in ends)) > _MOST_IN_RANGES:
        raise ValueError(f"{shown(text)}: expected at most {_MOST_IN_RANGES:,} files, found {count:,}")
    choices = [[parts[0]]]
    for (first, last), following in zip(ends, parts[3::3]):
        width = max(len(first), len(last)) if re.match(r"0\d", first) or re.match(r"0\d", last) else 0
        step = 1 if int(first) <= int(last) else -1
        choices.append([f"{n:0{width}}{following}" for n in range(int(first), int(last) + step, step)])
    return list(map("".join, product(*choices)))


def _expand(spec: str, storage_options: StorageOptions) -> list[Selection]:
    try:
        return [files_at(spec, storage_options)]
    except FileNotFoundError:
        if not (shards := _SHARD_SPEC.fullmatch(spec)):
            raise
    prefix, count, suffix = shards[1], int(shards[2]), shards[3] or ""
    return select_files([f"{prefix}-{i:05d}-of-{count:05d}{suffix}" for i in range(count)], storage_options)
