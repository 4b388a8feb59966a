"""What is wrong with the sets of files named `name-00000-of-0000N` in a folder or glob."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import groupby, islice
from typing import NamedTuple

from ..errors import CorruptRecordError
from .files import File
from .folders import Selection
from .names import shown, without_secrets

_SHARD_NAME = re.compile(r"(.*[-_.])(\d+)([-_]of[-_]0*(\d{1,6}))(?!\d)(.*)", re.DOTALL)
_COMPRESSED = re.compile(r"\.(gz|gzip|zz|zlib|deflate|snappy)$")
_MOST_NAMED = 4


class _Shard(NamedTuple):
    """Its name is `prefix + digits + of + suffix`."""

    file: File
    folder: str
    prefix: str
    digits: str
    of: str
    total: int
    suffix: str

    def numbered(self, digits: str) -> str:
        return f"{self.folder}{self.prefix}{digits}{self.of}{self.suffix}"


class Gap(NamedTuple):
    missing: list[str]
    """The first few of the shards that a set lacks."""
    reason: str
    advice: str


def check_sets(selections: list[Selection]) -> None:
    for selection in selections:
        for _, first, second in doubles_among(selection.files):
            raise ValueError(
                f'{shown(selection.path)} has both "{shown(first)}" and "{shown(second)}", so records would '
                "come twice if one is a copy or from an earlier run; name one, or list both to read both"
            )
    for gap in gaps_in(selections):
        names = ", ".join(map(os.path.basename, gap.missing))
        raise CorruptRecordError(f"{gap.reason}; among those missing: {names}. {gap.advice}")


def doubles_among(files: list[File]) -> Iterator[tuple[File, str, str]]:
    """Each file that most likely holds records again, with globs for the earlier files and for its own.

    That is one of a second set of shards of one name, or a compressed copy.
    """
    first_of: dict[str, tuple[str, int | None]] = {}
    seen: dict[str, File] = {}
    for file in files if len(files) > 1 else ():
        plain, shard = _COMPRESSED.sub("", file.name), _shard(file)
        stem = shard.folder + shard.prefix[:-1] + _COMPRESSED.sub("", shard.suffix) if shard else plain
        own = (shard.numbered("*"), shard.total) if shard else (file.name, None)
        if (twin := seen.setdefault(plain, file)) is not file:
            yield file, twin.name, file.name
        elif (first := first_of.setdefault(stem, own))[1] != own[1]:
            yield file, first[0], own[0]


def gaps_in(selections: list[Selection]) -> Iterator[Gap]:
    """A shard counts as missing only if the folder or glob would have matched it."""
    sets: dict[tuple[int, str, str, int], list[_Shard]] = defaultdict(list)
    anywhere: dict[tuple[str, int], list[int]] = defaultdict(list)
    for number, selection in enumerate(selections):
        for shard in filter(None, map(_shard, selection.files)):
            anywhere[shard.prefix, shard.total].append(int(shard.digits))
            if selection.kind != "file":
                sets[number, shard.folder, shard.prefix, shard.total].append(shard)
    for (number, _, prefix, total), shards in sets.items():
        present, numbers = {int(shard.digits) for shard in shards}, anywhere[prefix, total]
        is_spread = len(numbers) == len(set(numbers)) == total  # One set over several folders or globs.
        if len(present) < total and not is_spread and (missing := _missing(selections[number], shards)):
            yield Gap(
                missing,
                f"only {len(present)} of the {total} shards {shown(shards[0].numbered('*'))} are there",
                f"To read a partial download, list its files: {_listed(shards)}",
            )


def _shard(file: File) -> _Shard | None:
    name = os.path.basename(file.name)
    if not (found := _SHARD_NAME.fullmatch(name)):
        return None
    prefix, digits, of, total, suffix = found.groups()
    return _Shard(file, file.name.removesuffix(name), prefix, digits, of, int(total), suffix)


def _missing(selection: Selection, shards: list[_Shard]) -> list[str]:
    pattern = os.path.basename(without_secrets(selection.path)) if selection.kind == "glob" else "*"
    shard, present = min(shards, key=lambda each: len(each.digits)), {int(each.digits) for each in shards}

    def name_of(number: int) -> str:
        return shard.numbered(f"{number:0{len(shard.digits)}}")

    def absent_from(first: int) -> list[str]:
        names = (name_of(number) for number in range(first, first + shard.total) if number not in present)
        return list(islice((n for n in names if fnmatchcase(os.path.basename(n), pattern)), _MOST_NAMED))

    missing = absent_from(0)
    starts_at_one = missing and 0 not in present and shard.file.beside(os.path.basename(name_of(shard.total)))
    return absent_from(1) if starts_at_one else missing


def _listed(shards: list[_Shard]) -> str:
    """As a Python list, with a range in braces for each run of numbers."""
    ordered, names = sorted(shards, key=lambda shard: int(shard.digits)), []
    for _, pairs in groupby(enumerate(ordered), lambda pair: (int(pair[1].digits) - pair[0], pair[1].suffix)):
        first, *rest = (shard for _, shard in pairs)
        names.append(first.numbered(f"{{{first.digits}..{rest[-1].digits}}}") if rest else first.file.name)
    return (
        "["
        + ", ".join(f'"{name}"' for name in names[:_MOST_NAMED])
        + ", ..." * (len(names) > _MOST_NAMED)
        + "]"
    )
