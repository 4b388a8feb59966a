"""A dataset's splits, and TFDS's language for slicing them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

_PART = re.compile(r"([^\[\]]+)(?:\[([^\[\]]+)\])?")
_BOUND = re.compile(r"\s*(?:(-?[\d_.]+)(%|shard)?)?\s*")


@dataclass(frozen=True)
class Split:
    paths: list[str]
    counts: list[int]
    """The records in each shard."""
    payload_bytes: int = 0
    """Over all the shards, where the metadata tells."""


class ShardRun(NamedTuple):
    """Records `start` to `stop` of a shard that should hold `size`."""

    path: str
    size: int
    start: int
    stop: int


def runs_of(splits: Mapping[str, Split], expression: str) -> list[ShardRun]:
    """The records that an expression such as `train[:95%]+val` names, in its order."""
    runs = []
    for split, start, stop in _parts(splits, expression):
        for path, size, first in zip(split.paths, split.counts, accumulate(split.counts, initial=0)):
            run = ShardRun(path, size, max(start - first, 0), min(stop - first, size))
            if run.start < run.stop:
                runs.append(run)
    if not runs:
        raise ValueError(f"the split {expression!r} holds no records")
    return runs


def _parts(splits: Mapping[str, Split], expression: str) -> Iterator[tuple[Split, int, int]]:
    if not isinstance(expression, str):
        raise TypeError(f'split must be a string such as "train+test", found {expression!r}')
    for part in expression.split("+"):
        match = _PART.fullmatch(part.strip())
        name, selector = match.groups() if match else (part, None)
        if name == "all" and selector is None:
            yield from ((split, 0, sum(split.counts)) for split in splits.values())
        elif name in splits:
            yield splits[name], *_bounds(selector or ":", splits[name].counts, part)
        else:
            raise ValueError(f"expected one of the splits {list(splits)}, or a slice of one; found {part!r}")


def _bounds(selector: str, counts: list[int], part: str) -> tuple[int, int]:
    total = sum(counts)
    try:
        start, stop, unit = _parsed(selector)
    except ValueError:
        raise ValueError(
            f"expected a slice such as [:75%], [100:-100], [:4shard] or [4shard], found {part!r}"
        ) from None
    if unit == "shard":  # A stop of zero means the end, as in TFDS, so that [-1shard] is the last one.
        return sum(counts[: int(start or 0)]), sum(counts[: int(stop or len(counts))])
    whole = 100 if unit == "%" else total
    bounds = [start or 0, whole if stop is None else stop]
    if max(map(abs, bounds)) > whole:
        raise ValueError(f"{part!r} reaches past the split, which has {total:,} records")
    first, last = (round(bound * total / 100) if unit == "%" else int(bound) for bound in bounds)
    # By the sign that was written, since a small negative percentage rounds to 0.
    return first + total * (bounds[0] < 0), last + total * (bounds[1] < 0)


def _parsed(selector: str) -> tuple[float | None, float | None, str | None]:
    """A unit on either bound applies to both."""
    matches = [_BOUND.fullmatch(text) for text in selector.split(":")]
    bounds = [match.groups() for match in matches if match]
    units = {unit for _, unit in bounds if unit}
    if len(bounds) < len(matches) or len(units) > 1:
        raise ValueError
    unit = units.pop() if units else None
    if len(bounds) == 1 and unit == "shard":
        return int(bounds[0][0]), int(bounds[0][0]) + 1, unit
    start, stop = (None if text is None else float(text) if unit == "%" else int(text) for text, _ in bounds)
    return start, stop, unit
