"""Parses a batch of frames into columns, on either engine."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import _native
from .._base import buffers
from .._base.faults import RowFault
from .._formats.record_spans import Frames
from .columns import Columns, Groups
from .links import Links
from .slots import KIND_DTYPES, ByteStrings, Context, Kind, Parsed, Slot, Values, about, densify, in_part
from .spec import Features, leaves

_GROUP_BYTES = 2 << 20


KeyCheck = Callable[[Parsed, Frames], None]
"""Sees the result for each slot, and the records."""


class SlotReader:
    """Reads the values of some stored keys. With `is_closed`, any other key is a fault."""

    def __init__(self, slots: list[Slot], is_closed: bool = False) -> None:
        self.slots, self._is_closed = slots, is_closed
        self.dense_bytes = sum(s.dense.row_bytes for s in slots if s.dense and _has_known_size(s))
        """Of one record's features of a fixed size."""
        self._ragged = [number for number, slot in enumerate(slots) if not _has_known_size(slot)]
        self._compiled: object = None

    def read(self, frames: Frames) -> Parsed:
        """The result for each slot. A bad record raises `RowFault`."""
        parsed = self._parse_natively(frames) if _native.core else None
        return self._parse_portably(frames) if parsed is None else parsed

    def _parse_natively(self, frames: Frames) -> Parsed | None:
        if self._compiled is None:
            self._compiled = _native.core.compile(tuple(map(_native_slot, self.slots)), self._is_closed)
        rows = len(frames)
        # A wrong shape must be reported, not allocated: a value takes at least an eighth of its size.
        if self.dense_bytes * rows > 1 << 28 and self.dense_bytes * rows > 8 * frames.spans[:, 2].sum():
            return None
        empty = np.empty if self.dense_bytes * rows < buffers.SMALLEST_POOLED else buffers.empty
        parsed: Parsed = [
            empty((rows, *slot.dense.shape), slot.dense.dtype) if slot.dense and not slot.is_list else None
            for slot in self.slots
        ]
        ragged = _native.core.parse(
            self._compiled, frames.native_holders, frames.spans, parsed, frames.is_framed
        )
        if ragged is None:
            return None
        for number, arrays in zip(self._ragged, ragged):
            parsed[number] = _wrapped(self.slots[number], *arrays)
        return parsed

    def _parse_portably(self, frames: Frames) -> Parsed:
        """Python copies each record several times, which is cheap only while the copies stay in the cache."""
        rows = len(frames)
        step = max(1, _GROUP_BYTES * rows // max(1, int(frames.spans[:, 2].sum())))
        if self._ragged or rows <= step:
            return self._parse_group(frames)
        parsed: Parsed = []
        for start in range(0, rows, step):
            try:
                group = self._parse_group(frames[start : start + step])
            except RowFault as fault:
                raise RowFault(start + fault.row, fault.error) from None
            parsed = parsed or [buffers.empty((rows, *part.shape[1:]), part.dtype) for part in group]
            for column, part in zip(parsed, group):
                column[start : start + step] = part
        return parsed

    def _parse_group(self, frames: Frames) -> Parsed:
        from . import portable

        parsed: Parsed = portable.parse(self.slots, frames.payloads(), self._is_closed)
        for number, slot in enumerate(self.slots):
            try:
                parsed[number] = _densified(slot, parsed[number]) if slot.dense else parsed[number]
            except RowFault as fault:
                raise about(slot.key, fault) from None
        return parsed


class Parser(SlotReader):
    """A spec, compiled once. With `is_inferred`, integers for float32 are a fault, since nobody chose to
    have them rounded. The images that `unseen` names are read only for the fields that follow them."""

    def __init__(
        self,
        features: Features,
        is_closed: bool = False,
        is_inferred: bool = False,
        unseen: tuple[str, ...] = (),
    ) -> None:
        self.features, self._is_inferred, self._links = features, is_inferred, Links(features, unseen)
        self.schema = self._links.schema
        slots: list[Slot] = []
        self._leaves = []
        for path, spec in leaves(features):
            first, key = len(slots), spec._stored_key("/".join(path))
            slots += [replace(slot, is_exact=is_inferred) for slot in spec._slots(key)]
            is_direct = slots[first].is_column and _has_known_size(slots[first])
            self._leaves.append((path, None if is_direct else spec, first, len(slots)))
        super().__init__(slots, is_closed)
        self.is_random = any(spec._is_random for _, spec in leaves(features))
        self.only_copies = all(spec._only_copies for _, spec in leaves(features))

    def __reduce__(self) -> tuple[type, tuple]:
        return Parser, (self.features, self._is_closed, self._is_inferred, self._links.unseen)

    def parse(self, frames: Frames, context: Context, check: KeyCheck | None = None) -> Columns:
        """Reads, checks and decodes. A bad record raises `RowFault`."""
        parsed = self.read(frames)
        columns = self._decoded(parsed, context)
        if check:
            check(parsed, frames)
        return columns

    def _decoded(self, parsed: Parsed, context: Context) -> Columns:
        if self._links:
            return self._links.decode(
                {path: parsed[first:last] for path, _, first, last in self._leaves}, context
            )
        columns: dict[str, Columns] = {}
        for path, spec, first, last in self._leaves:
            try:
                column = parsed[first] if spec is None else spec._decode(parsed[first:last], context)
            except RowFault as fault:
                raise about("/".join(path), fault) from None
            parent = columns
            if len(path) > 1:
                for name in path[:-1]:
                    parent = parent.setdefault(name, {})
            parent[path[-1]] = column
        return columns


def _has_known_size(slot: Slot) -> bool:
    return bool(slot.dense) and not slot.is_list


def _native_slot(slot: Slot) -> tuple:
    row_bytes, default = (slot.dense.row_bytes, slot.dense.default) if slot.dense else (0, b"")
    lookup = slot.lookup and slot.lookup.native
    return slot.key.encode(), slot.is_list, slot.kind, slot.is_exact, row_bytes, default, lookup


def _wrapped(
    slot: Slot, items: bytes, item_ends: bytes, row_ends: bytes, list_ends: bytes
) -> Values | Groups:
    """The result for a slot, from the buffers that the C core filled."""
    if slot.dense:
        steps = np.frombuffer(items, slot.dense.dtype).reshape(-1, *slot.dense.shape)
        return Groups(steps, np.frombuffer(list_ends, np.int64))
    kind = slot.result_kind
    array = np.frombuffer(items, KIND_DTYPES[kind])
    return Values(
        ByteStrings(array, np.frombuffer(item_ends, np.int64)) if kind == Kind.BYTES else array,
        np.frombuffer(row_ends, np.int64),
        np.frombuffer(list_ends, np.int64) if slot.is_list else None,
    )


def _densified(slot: Slot, values: Values) -> np.ndarray | Groups:
    if values.steps is None:
        return densify(slot, values)
    try:
        return Groups(densify(slot, values), values.steps)
    except RowFault as fault:
        raise in_part(fault, values.steps, "step") from None
