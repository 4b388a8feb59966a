"""A sample for each step of a record, with the items around that step."""

import hashlib
import operator
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from .._batching.trees import leaf_paths
from .._engine.sources.source import Source
from .._order.order import Order
from .._order.runs import offsets_from
from .._order.windows import Grid, PerRecord, Rule
from .._schema.columns import Column, Columns, Groups, as_groups, nested, taken
from .._schema.coordinate_specs import BoxFeature
from .._schema.dtypes import as_array
from .._schema.field_type import FieldType, Schema
from .._schema.links import Links
from .._storage.array_cache import Table
from .._storage.array_file import Arrays
from ..errors import FeatureError
from .excerpts import Runs
from .fields import Field
from .records import Lengths, Reader, Records, id_chunks
from .view import Pieces, View, block_changes, counted, skip_unequal


@dataclass(frozen=True)
class _Part:
    """The fields that have one rule, and are read together."""

    rule: Rule | None
    is_cut: bool
    """Whether only the wanted items are read. Otherwise they are taken from the whole field."""
    reader: Reader


class Windows(View):
    stored_name = "Windows"
    samples_overlap = True
    reads_whole_records = False

    def __init__(
        self,
        records: Records,
        order: Order,
        offsets: Mapping[str, object],
        *,
        stride: int,
        edges: str,
        where: object,
        per_record: int | None,
        pick: str,
        step: str | None,
    ) -> None:
        self._named, self._step = checked_rules(offsets), step
        _check(stride, edges, per_record, pick)
        fields = list(records.fields.values())
        self._rules = dict(zip((field.path for field in fields), assigned(self._named, fields)))
        is_padded = edges in ("repeat", "zero")
        self._marked = {
            name: rule for name, rule in self._named.items() if is_padded and isinstance(rule, tuple)
        }
        added = [*["is_pad"] * bool(self._marked), *[step] * (step is not None)]
        if len({*added} - {field.path[0] for field in fields}) < len(added):
            raise ValueError(f"windows adds the fields {added}, but one of that name is there already")
        self._grid = Grid.of([rule for rule in self._rules.values() if rule is not None], stride, edges)
        windowed = [field for field in fields if self._rules[field.path] is not None]

        if boxes := [field.name for field in windowed if isinstance(field.spec, BoxFeature)]:
            raise ValueError(f"the boxes of {boxes[0]!r} are not steps; give that field the offset None")
        members: dict[tuple[Rule | None, bool], list[Field]] = {}
        for field in fields:
            rule = self._rules[field.path]
            part = field if rule is None else field.part(len(rule) if isinstance(rule, tuple) else 1)
            members.setdefault((rule, part.whole is not None), []).append(part)
        records.scan(windowed, [part for own in members.values() for part in own])
        base, lengths = records.source, records.lengths(windowed)
        bits = None if where is None else _bits_of(where, records, order, lengths)
        settings = astuple(self._grid), bits is not None and hashlib.blake2b(bits.data).hexdigest()
        # Each stretch of windows loads its records whole, so it should span several of them.
        self.can_split_blocks = base.can_split_blocks and base.record_bytes <= 1 << 20
        blocks = None if base.block_starts is None else base.block_starts.tolist()
        identity = "windows", lengths.identity, order.signature(), blocks, settings
        planner = WindowPlanner(base, order, windowed, lengths, self._grid, bits)
        plan = Table("plans", identity, planner, base.attributes.get("files", ()))
        super().__init__(base, order, plan, int(plan["firsts"][-1]), settings)

        self._has_times = where is not None
        self.draw = (
            None if per_record is None else PerRecord(plan, operator.index(per_record), pick == "random")
        )
        self.is_random = (
            base.is_random or "future" in self._rules.values() or bool(self.draw and self.draw.is_random)
        )
        links = Links(nested({field.path: field.spec for field in fields}))
        self._parts = [
            _Part(rule, is_cut, _reader_of(records, links, own, is_cut))
            for (rule, is_cut), own in members.items()
        ]
        self.schema = self._schema()
        if self.draw and blocks is not None:
            self.record_bytes = max(1, base.record_bytes // self.draw.count)

    @property
    def _epoch_size(self) -> int:
        return self.draw.size if self.draw else self.count

    def pieces(self, ids: np.ndarray) -> Pieces:
        """A piece's start is a row of the window's step, and the number of steps in its record."""
        plan = self.plan
        rows = plan["firsts"].searchsorted(ids, "right") - 1
        steps = plan["steps"][rows]
        if self._has_times:
            times = plan["times"][ids].astype(np.int64)
        else:
            times = self._grid.runs(steps)[0] + (ids - plan["firsts"][rows]) * self._grid.stride
        return Pieces(np.arange(len(ids) + 1), plan["records"][rows], np.stack([times, steps], 1))

    def decode(self, records: Pieces, keys: np.ndarray | None) -> Columns:
        times, steps = records.starts.T
        found: dict[tuple[str, ...], Columns] = dict.fromkeys(self._rules)
        for part in self._parts:
            found.update(self._read(part, records, keys))
        for name, rule in self._marked.items():
            found["is_pad", name] = self._grid.items(rule, times, steps, keys)[1]
        if self._step is not None:
            found[self._step,] = times.copy()
        return nested(found)

    def _read(self, part: _Part, pieces: Pieces, keys: np.ndarray | None) -> dict[tuple[str, ...], Columns]:
        if part.rule is None:
            return dict(leaf_paths(part.reader.read(pieces.fetched, pieces.records, None, keys)))
        times, steps = pieces.starts.T
        items, is_pad = self._grid.items(part.rule, times, steps, keys)
        count, length = items.shape
        runs = Runs(np.arange(count).repeat(length), items.ravel(), np.ones(items.size, np.int64))
        found = {}
        for path, column in leaf_paths(
            part.reader.read(pieces.fetched, pieces.records, runs if part.is_cut else None, keys)
        ):
            groups = as_groups(column)
            values, offsets = groups.values, groups.offsets
            if not part.is_cut:
                values = taken(values, (offsets[:-1, None] + items).ravel())
            if self._grid.edges == "zero" and is_pad.any():
                values = _zeroed(values, is_pad.ravel())
            found[path] = _with_time_axis(values, count, length) if isinstance(part.rule, tuple) else values
        return found

    def _schema(self) -> Schema:
        found = dict.fromkeys(self._rules)
        for part in self._parts:
            for path, field in leaf_paths(part.reader.schema):
                own = field if part.rule is None else field.element
                found[path] = own.stacked(len(part.rule)) if isinstance(part.rule, tuple) else own
        found.update(
            {("is_pad", name): FieldType("bool", (len(rule),)) for name, rule in self._marked.items()}
        )
        return nested(found | ({} if self._step is None else {(self._step,): FieldType("int64")}))


def _reader_of(records: Records, links: Links, fields: list[Field], is_cut: bool) -> Reader:
    """Masks and boxes need the sizes of their images, even where those have other offsets."""
    names = {field.name for field in fields}
    for name, box in links.rows.items():
        if (name in names) != (box in names):
            raise ValueError(f"{name!r} has a row for each box of {box!r}, so both need the same offsets")
    unseen = tuple({links.followed[name] for name in names & links.followed.keys()} - names)
    images = [image.part() if is_cut else image for image in map(records.field, unseen)]
    return records.reader([*fields, *images], in_pieces=True, unseen=unseen)


def _check(stride: int, edges: str, per_record: int | None, pick: str) -> None:
    if operator.index(stride) < 1 or (per_record is not None and operator.index(per_record) < 1):
        raise ValueError(f"stride and per_record must be at least 1, found {stride} and {per_record}")
    if edges not in ("repeat", "zero", "drop", "loop"):
        raise ValueError(f'edges must be "repeat", "zero", "drop" or "loop", found {edges!r}')
    if pick not in ("random", "even") or (pick == "even" and per_record is None):
        raise ValueError(f'pick must be "random", or "even" with per_record; found {pick!r}')


def _bits_of(where: object, records: Records, order: Order, lengths: Lengths) -> np.ndarray:
    steps = sum(int(counted(records.source, lengths, ids).lengths[:, 0].sum()) for ids in id_chunks(order))
    flags = as_array(where)
    if flags.shape != (steps,) or (steps and flags.dtype != bool):
        raise ValueError(
            f"where needs a bool for each of the {steps:,} steps, as column(...).values has a row for each; "
            f"found {flags.dtype.name}{list(flags.shape)}"
        )
    return np.packbits(flags.astype(bool, copy=False))


def _zeroed(values: Column, is_pad: np.ndarray) -> Column:
    """Changes arrays in place."""
    if isinstance(values, np.ndarray):
        values[is_pad] = np.zeros((), values.dtype)
        return values
    if isinstance(values, Groups):
        return replace(values, values=_zeroed(values.values, is_pad.repeat(np.diff(values.offsets))))
    return [_zero_like(row) if is_zero else row for row, is_zero in zip(values, is_pad.tolist())]


def _zero_like(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_zero_like, value))
    if isinstance(value, str | bytes):
        return value[:0]
    return value.point(lambda _: 0) if hasattr(value, "getbands") else np.zeros_like(value)


def _with_time_axis(values: Column, count: int, length: int) -> Column:
    if isinstance(values, np.ndarray):
        return values.reshape(count, length, *values.shape[1:])
    return Groups(values, np.arange(count + 1) * length)


_FARTHEST = 1 << 32


def checked_rules(offsets: Mapping[str, object]) -> dict[str, Rule | None]:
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
    under: dict[str, list[Field]] = {}
    for field in fields:
        for group in _groups_of(field):
            under.setdefault(group, []).append(field)
    for name, rule in rules.items():
        if not (members := under.get(name)):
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
        best = next((name for name in reversed(_groups_of(field)) if name in rules), None)
        default = 0 if field.name.partition("/")[0] in groups else None
        found.append((default if best is None else rules[best]) if _is_sequence(field, best) else None)
    return found


def _groups_of(field: Field) -> list[str]:
    """The names that stand for it, from its outermost group to its own."""
    return list(accumulate(field.name.split("/"), "{}/{}".format))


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
