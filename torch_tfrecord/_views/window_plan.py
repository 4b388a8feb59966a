"""Plans which windows there are, and which fields each offset applies to."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._engine.sources.source import Source
from .._order.order import Order
from .._order.runs import offsets_from
from .._order.windows import Grid, Rule
from .._storage.array_file import Arrays
from ..errors import FeatureError
from .fields import Field
from .records import Lengths, id_chunks
from .view import block_changes, counted, skip_unequal

_FARTHEST = 1 << 32


def checked_rules(offsets: Mapping[str, Any]) -> dict[str, Rule | None]:
    if not isinstance(offsets, Mapping) or not all(isinstance(name, str) for name in offsets):
        raise TypeError(f'windows needs offsets by field, as in {{"action": range(16)}}; found {offsets!r}')
    return {name: _checked_rule(name, given) for name, given in offsets.items()}


def _checked_rule(name: str, given: Any) -> Rule | None:
    if given is None or (isinstance(given, str) and given in ("first", "last", "future")):
        return given
    try:
        is_list = hasattr(given, "__iter__") and getattr(given, "ndim", 1) > 0
        numbers = tuple(map(operator.index, given if is_list else [given]))
    except TypeError:
        numbers = ()
    if not numbers or max(map(abs, numbers)) > _FARTHEST:
        raise ValueError(
            f'the offsets of {name!r} must be an int, some ints, "first", "last", "future" or None; '
            f"found {given!r}"
        )
    return numbers if is_list else numbers[0]


def assigned(rules: dict[str, Rule | None], fields: list[Field]) -> list[Rule | None]:
    """Each field's rule, which is None if it comes whole."""
    for name, rule in rules.items():
        if not (members := [field for field in fields if _is_under(field.name, name)]):
            raise FeatureError(
                f"windows names {name!r}, but the fields are {[field.name for field in fields]}"
            )
        if rule is not None and not any(_is_sequence(field, name) for field in members):
            raise TypeError(f"windows needs sequences, but there is none in {name!r}")
    groups = {name.partition("/")[0] for name, rule in rules.items() if rule is not None}
    if not groups:
        raise ValueError("windows needs offsets for at least one field")
    found: list[Rule | None] = []
    for field in fields:
        best = max((name for name in rules if _is_under(field.name, name)), key=len, default=None)
        default = 0 if field.name.partition("/")[0] in groups else None
        found.append((default if best is None else rules[best]) if _is_sequence(field, best) else None)
    return found


def _is_under(name: str, group: str) -> bool:
    return name == group or name.startswith(group + "/")


def _is_sequence(field: Field, named: str | None) -> bool:
    """An array of one shape counts only if it is named itself, since it may be one value for all steps."""
    return field.axis.varies or (field.name == named and field.has_first_axis)


@dataclass(frozen=True)
class WindowPlanner:
    """Makes arrays of the id, the steps and the first window's number of each record that has a window.

    With `where` there is also each window's step.
    """

    source: Source
    order: Order
    fields: list[Field]
    lengths: Lengths
    grid: Grid
    where: np.ndarray | None
    """A bit for each step."""

    def __call__(self) -> Iterator[Arrays]:
        window_count, step_count, previous = 0, 0, -1
        for ids in id_chunks(self.order):
            found = counted(self.source, self.lengths, ids)
            places = offsets_from(found.lengths[:, 0]) + step_count
            skip_unequal(self.source, self.fields, ids, found, "windowed fields of one length")
            steps, times = found.lengths[:, 0], np.empty(0, np.int64)
            if self.where is None:
                counts = self.grid.runs(steps)[1]
            else:
                flags = np.unpackbits(self.where[step_count // 8 : places[-1] // 8 + 1]).view(bool)
                times, counts = self.grid.restricted(steps, flags, places[:-1] - step_count // 8 * 8)
            kept = np.flatnonzero(counts)
            firsts, blocks = offsets_from(counts[kept]) + window_count, self.source.block_starts
            yield {
                "records": ids[kept],
                "steps": steps[kept],
                "firsts": firsts[:-1],
                "times": times.astype(np.uint32),
                "blocks": firsts[:0]
                if blocks is None
                else firsts[block_changes(blocks, ids[kept], previous)],
                "skipped": ids[found.is_bad],
            }
            window_count, step_count, previous = (
                firsts[-1],
                places[-1],
                ids[kept[-1]] if len(kept) else previous,
            )
        yield {"firsts": np.array([window_count])}
