"""What is wrong with a set of files named `name-00000-of-0000N`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from .._base.faults import warn
from .files import File

_SHARD_NAME = re.compile(r"(.+)-(\d{5,})-of-(\d{5,})(.*)")


def check_sets(files: list[File]) -> None:
    """For the files of a folder or glob. Two sets of one name are most likely the same records twice."""
    counts: dict[tuple[str, str], str] = {}
    for prefix, count, suffix in _sets(files):
        if (other := counts.setdefault((prefix, suffix), count)) != count:
            first, second = (f"{prefix}@{int(each)}{suffix}" for each in (other, count))
            warn(
                f"reading two sets of shards, {prefix}-*-of-{other}{suffix} and -of-{count}{suffix}, so "
                f"records may come twice; if one is from an earlier run, name {first} or {second}, "
                "and otherwise list both"
            )
    for _, message in missing_shards(files):
        warn(message)


def missing_shards(files: Iterable[File]) -> list[tuple[str, str]]:
    """For each set that is not all there: its first absent shard, and a message."""
    missing = []
    for (prefix, count, suffix), present in _sets(files).items():
        if len(present) >= int(count):  # Counted rather than named, since some tools number from 1.
            continue
        neighbour = next(iter(present.values()))
        for number in range(int(count)):
            name = f"{prefix}-{number:0{len(count)}d}-of-{count}{suffix}"
            # One that is there but was not matched was left out on purpose.
            if number not in present and not neighbour.beside(os.path.basename(name)):
                missing.append((name, f"only {len(present)} of the shards {prefix}-*-of-{count} are there"))
                break
    return missing


def _sets(files: Iterable[File]) -> dict[tuple[str, ...], dict[int, File]]:
    sets: dict[tuple[str, ...], dict[int, File]] = defaultdict(dict)
    for file in files:
        if found := _SHARD_NAME.fullmatch(file.name):
            sets[found.group(1, 3, 4)].setdefault(int(found[2]), file)
    return sets
