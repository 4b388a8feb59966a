"""What windows and packs share: a source whose ids are samples, each made of pieces of records."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from .._base.faults import Location, RowFault
from .._engine.plan.plan import Plan
from .._engine.sources.skipping import SkipCounter
from .._engine.sources.source import Source
from .._formats.read_ahead import Fetched, ReadAhead
from .._order.order import Order
from .._order.runs import taken_runs
from .._storage.array_cache import Table
from ..errors import CorruptRecordError, FeatureError
from .fields import Field
from .records import Counted, Lengths


@dataclass(slots=True)
class Pieces:
    """Some samples' pieces. Sample `i` has those from `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray
    records: np.ndarray
    starts: np.ndarray
    fetched: Fetched = None
    """The record of each piece."""

    def __getitem__(self, rows: slice | np.ndarray) -> "Pieces":
        own: slice | np.ndarray
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self.offsets) - 1)
            own, offsets = slice(self.offsets[start], self.offsets[stop]), self.offsets[start : stop + 1]
            offsets = offsets - offsets[0]
        else:
            own, offsets = taken_runs(self.offsets, rows)
        return Pieces(offsets, self.records[own], self.starts[own], self.fetched[own])


class View(Source):
    stored_name: str
    """Part of the digest in stored states, so it must not change when a class is renamed."""
    keeps_count = True
    reads_whole_records = True

    def __init__(self, base: Source, order: Order, plan: Table, count: int, settings: object) -> None:
        """`order` lists the records. `settings` is all else that decides which sample has which number.

        `plan` has the records that were `skipped`, and for a base that is read in blocks, the first samples
        of the view's `blocks`.
        """
        self.base, self.plan, self.count = base, plan, count
        self.parts = [Plan(base, order)]
        self._signature, self._records = [order.signature(), settings], max(1, order.size)
        self.record_bytes = max(1, base.record_bytes * order.size // max(1, count))
        self.skip_counters, self.attributes = base.skip_counters, base.attributes
        if base.block_starts is not None:
            self.block_starts = np.unique(np.concatenate([[0], plan["blocks"], [count]]))
        for record_id in plan["skipped"].tolist():
            if counter := base.counter_for(record_id):
                counter.add(
                    CorruptRecordError(f"{base.locate(record_id)}: it is damaged, or does not fit the spec")
                )

    @abstractmethod
    def pieces(self, ids: np.ndarray) -> Pieces: ...

    def origins(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        records = self.pieces(ids).records
        return np.zeros_like(records), records

    def fetch(self, ids: np.ndarray, ahead: ReadAhead | None = None) -> Pieces:
        pieces = self.pieces(ids)
        ahead = ahead and ahead.under_view(self.reads_whole_records)
        pieces.fetched = self.base.fetch(pieces.records, ahead)
        return pieces

    def shuffle_window(self, records: int | None) -> int | None:
        records = self.base.shuffle_window(records)
        return None if records is None else max(1, -(-records * self._epoch_size // self._records))

    @property
    def _epoch_size(self) -> int:
        return self.count

    def fingerprint(self) -> object:
        return [self.stored_name, self.base.fingerprint(), self._signature, self.count]

    def stored_fingerprint(self) -> object:
        return [self.stored_name, self.base.stored_fingerprint(), self._signature, self.count]

    def _first_record(self, sample_id: int) -> int:
        return int(self.pieces(np.array([sample_id])).records[0])

    def locate(self, record_id: int) -> Location:
        return self.base.locate(self._first_record(record_id))

    def counter_for(self, record_id: int) -> SkipCounter | None:
        return self.base.counter_for(self._first_record(record_id))


def counted(source: Source, lengths: Lengths, ids: np.ndarray) -> Counted:
    try:
        return lengths.of(ids)
    except RowFault as fault:
        raise fault.located(source.locate(int(ids[fault.row]))) from None


def skip_unequal(source: Source, fields: list[Field], ids: np.ndarray, found: Counted, why: str) -> None:
    """Marks as bad the records whose fields differ in length, or raises if they must not be skipped."""
    lengths = found.lengths
    rows = np.flatnonzero((lengths != lengths[:, :1]).any(axis=1)) if len(fields) > 1 else np.empty(0, int)
    for row in rows.tolist():
        if not source.counter_for(int(ids[row])):
            sizes = {field.name: length for field, length in zip(fields, lengths[row].tolist())}
            raise FeatureError(f"{source.locate(int(ids[row]))}: expected {why}, found the lengths {sizes}")
    lengths[rows], found.is_bad[rows] = 0, True


def block_changes(block_starts: np.ndarray, ids: np.ndarray, previous: int) -> np.ndarray:
    """The rows whose record is in another block than the one before. `previous` precedes them, or is -1."""
    return np.flatnonzero(np.diff(block_starts.searchsorted(np.append(previous, ids), "right")))
