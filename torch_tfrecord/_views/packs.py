"""Samples of a fixed length that each hold several records."""

import operator
from collections.abc import Mapping
from copy import copy
from dataclasses import astuple, replace
from typing import Any

import numpy as np
from crc32c import crc32c

from .._base.faults import RowFault, warn
from .._batching.trees import leaf_paths
from .._order.order import Order
from .._order.packing import LONGEST_PACK
from .._order.runs import offsets_from, run_sums, taken_runs
from .._order.stages import Pick
from .._schema.columns import Columns, Groups, as_groups, nested
from .._schema.dtypes import name_of
from .._schema.field_type import FieldType, Schema
from .._storage.array_cache import Table
from ..errors import CorruptRecordError
from .excerpts import Runs
from .pack_plan import Packing, PackPlanner, RowFormat
from .records import Reader, Records
from .view import Pieces, View

_SUFFIXES = ("", "_segment_ids", "_positions")
_DIGESTED = 1 << 16
_LONG_RECORD = 16
"""A record of more than this many packs is read in pieces, rather than whole for each of them."""


class Packs(View):
    stored_name = "Packs"

    def __init__(
        self,
        records: Records,
        order: Order,
        lengths: Mapping[str, int],
        method: str,
        overflow: str,
        seed: int | None,
        constants: dict[str, object],
    ) -> None:
        """`constants` has the `pad`, `separator` and `first` that the user gave."""
        capacities = _checked_lengths(lengths, method, overflow)
        given = {name: _by_field(name, value, list(lengths)) for name, value in constants.items()}
        self._fields = fields = [records.field(name) for name in lengths]
        self._formats = [
            RowFormat.of(field, length, **{name: values[number] for name, values in given.items()})
            for number, (field, length) in enumerate(zip(fields, capacities))
        ]
        self._paths = [[(*f.path[:-1], f.path[-1] + suffix) for suffix in _SUFFIXES] for f in fields]
        if len({path for paths in self._paths for path in paths}) < len(_SUFFIXES) * len(fields):
            raise ValueError(f"the names {list(lengths)} clash with those of their segment ids or positions")
        separators = tuple(bool(len(form.separator)) for form in self._formats)
        packing = Packing(
            capacities, separators, method, overflow, None if seed is None else operator.index(seed)
        )
        if packing.cuts and len(set(capacities)) > 1:
            raise ValueError(f"fields that are cut together need one length, found {dict(lengths)}")

        base = records.source
        last = order.stages[-1] if order.stages else None
        if base.block_starts is not None and seed is not None and isinstance(last, Pick):
            # Sorting makes a pack's records neighbours.
            order = replace(order, stages=(*order.stages[:-1], Pick(np.sort(last.indices))))
        self._lengths, self._whole = records.lengths(fields), records.reader(fields, in_pieces=False)
        self._planner = PackPlanner(base, order, fields, self._formats, self._lengths, self._whole, packing)
        self._names, self.schema = list(lengths), self._schema()
        plan = self._follow(self._planner)
        if unlabelled := int(plan["unlabelled"].sum()):
            warn(f"pack leaves out {unlabelled:,} records that keep no label once truncated", stacklevel=4)

        self._long = _LONG_RECORD * max(capacities)
        self._in_pieces: Reader | None = None
        parts = [field.part() for field in fields]
        if packing.cuts and plan["longest"].max(initial=0) > self._long and all(part.whole for part in parts):
            self._in_pieces = records.reader(parts, in_pieces=True)
        if all(field.spec._only_copies for field in fields):
            self.copied_bytes = sum(form.length * (16 + form.pad.nbytes) for form in self._formats)

    def _follow(self, planner: PackPlanner) -> Table:
        base, order, packing = planner.source, planner.order, planner.packing
        blocks = None if base.block_starts is None else base.block_starts.tolist()
        labels = [(form.ignored, len(form.first)) for form in self._formats]
        records = self._lengths.identity, order.signature(), blocks
        identity = "packs", records, packing, labels, planner.is_released
        plan = Table("plans", identity, planner, base.attributes.get("files", ()))
        settings: list[object] = [self._names, astuple(packing)]
        if not planner.is_released:
            # The same files make other packs where they are stored in other blocks, as they are in a bucket.
            layout = plan["records"], plan["firsts"]
            settings += [crc32c(each[:: len(each) // _DIGESTED + 1].astype("<i8").data) for each in layout]
        super().__init__(base, order, plan, len(plan["firsts"]) - 1, settings)
        return plan

    def released(self) -> "Packs":
        """The packs of release 0.2.0, in which a state that it stored finishes its epoch."""
        packs = copy(self)
        packs._follow(replace(self._planner, is_released=True))
        return packs

    def pieces(self, ids: np.ndarray) -> Pieces:
        numbers, offsets = taken_runs(self.plan["firsts"], ids)
        records, starts = (self.plan[name].take(numbers).astype(np.int64) for name in ("records", "starts"))
        return Pieces(offsets, records, starts)

    def decode(self, records: Pieces, keys: np.ndarray | None) -> Columns:
        """A bad record is reported here, since the row of its pack would not say which one it is."""
        pieces, lengths = records, self._lengths.of(records.records).lengths
        sizes = [self._sizes(pieces, form, own) for form, own in zip(self._formats, lengths.T)]
        while True:
            try:
                return self._packs(pieces, lengths, sizes)
            except RowFault as fault:
                record_id = int(pieces.records[fault.row])
                error = fault.located(self.base.locate(record_id))
            if not (counter := self.base.counter_for(record_id)):
                raise error
            counter.add(error)
            is_kept = pieces.records != record_id
            rows = np.flatnonzero(is_kept)
            offsets = offsets_from(run_sums(is_kept, pieces.offsets))
            pieces = Pieces(offsets, pieces.records[rows], pieces.starts[rows], pieces.fetched[rows])
            lengths, sizes = lengths[rows], [own[rows] for own in sizes]

    @staticmethod
    def _sizes(pieces: Pieces, form: RowFormat, lengths: np.ndarray) -> np.ndarray:
        """A piece runs to the end of its record and separator, or else to that of its pack."""
        sizes = np.minimum(lengths + len(form.separator) - pieces.starts, form.length)
        ends, offsets = offsets_from(sizes), pieces.offsets
        sizes[offsets[1:] - 1] -= np.maximum(0, ends[offsets[1:]] - ends[offsets[:-1]] - form.length)
        return sizes

    def _packs(self, pieces: Pieces, lengths: np.ndarray, sizes: list[np.ndarray]) -> Columns:
        copied = [np.minimum(own - pieces.starts, size) for own, size in zip(lengths.T, sizes)]
        starts, expected, found = pieces.starts, list(lengths.T), {}
        # Fields that are cut together hold as many items as each other, unless only some have a separator.
        if self._in_pieces and lengths.max(initial=0) > self._long and (lengths == lengths[:, :1]).all():
            runs = Runs(np.arange(len(starts)), starts, copied[0])
            found = self._in_pieces.read(pieces.fetched, pieces.records, runs, None)
            starts, expected = 0 * starts, copied
        elif len(starts):
            found = self._whole.read(pieces.fetched, pieces.records, None, None)
        columns = dict(leaf_paths(found))
        packed: dict[tuple[str, ...], np.ndarray] = {}
        for number, (field, form) in enumerate(zip(self._fields, self._formats)):
            groups = as_groups(columns[field.path]) if columns else Groups(form.pad, np.zeros(1, np.int64))
            values, offsets = groups.values, groups.offsets
            if (changed := offsets[1:] - offsets[:-1] != expected[number]).any():
                message = (
                    f"feature {field.name!r}: its length is not the one that it had when the file was scanned"
                )
                raise RowFault(changed.argmax(), CorruptRecordError(message))
            segments = np.stack([offsets[:-1] + starts, copied[number], sizes[number]], axis=1)
            packed.update(zip(self._paths[number], form.rows(values, segments, pieces.offsets)))
        return nested(packed)

    def _schema(self) -> Schema:
        found: dict[tuple[str, ...], FieldType] = {}
        for paths, form in zip(self._paths, self._formats):
            own = FieldType(name_of(form.pad), (form.length, *form.pad.shape[1:]))
            found.update(zip(paths, (own, *[FieldType("int64", (form.length,))] * 2)))
        return nested(found)


def _checked_lengths(lengths: Mapping[str, int], method: str, overflow: str) -> tuple[int, ...]:
    if not isinstance(lengths, Mapping) or not lengths:
        raise TypeError(f'pack needs a length for each field, as in {{"tokens": 2048}}; found {lengths!r}')
    if method not in ("fit", "concat"):
        raise ValueError(f'method must be "fit" or "concat", found {method!r}')
    if overflow not in ("raise", "split", "truncate", "drop"):
        raise ValueError(f'overflow must be "raise", "split", "truncate" or "drop", found {overflow!r}')
    capacities = tuple(map(operator.index, lengths.values()))
    if not 1 <= min(capacities) <= max(capacities) <= LONGEST_PACK:
        raise ValueError(f"a pack's lengths must be from 1 to {LONGEST_PACK:,}, found {dict(lengths)}")
    return capacities


def _by_field(argument: str, value: Any, names: list[str]) -> list[Any]:
    if isinstance(value, Mapping):
        if unknown := [name for name in value if name not in names]:
            raise ValueError(f"{argument} names {unknown}, but the fields to pack are {names}")
        return [value.get(name) for name in names]
    if len(names) == 1:
        return [value]
    if not (value is None or (argument == "pad" and np.array_equal(value, 0))):
        raise ValueError(
            f"with several fields, {argument} must be a dict by field, as in {{{names[0]!r}: {value!r}}}"
        )
    return [None] * len(names)
