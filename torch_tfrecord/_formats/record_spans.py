"""A batch of records that are located but not yet read or checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .. import _native
from .._base import buffers
from .._base.faults import Location, RowFault
from .._base.limits import Limits
from .._storage.file_table import FileTable
from .._storage.files import Bytes
from ..errors import CorruptRecordError, LimitError
from .tfrecord.framing import FRAMING_SIZE, fault_in, frame, sound_payloads

TOO_LARGE = -1
"""The holder of a record that is past the limit, and so is never loaded."""


class Spoiled(bytes):
    """The holder of records that could not be unpacked. It has no bytes, so every read of them fails."""

    error: Exception

    @classmethod
    def by(cls, error: Exception) -> "Spoiled":
        holder = cls()
        holder.error = type(error)(*error.args)  # Without the traceback, which would keep the data alive.
        return holder


class Run(NamedTuple):
    """Whole frames, with checked headers, that lie side by side in `data`."""

    first: Location
    data: bytes
    bounds: np.ndarray
    """Where each frame starts in `data`, then where the last one ends."""
    offsets: np.ndarray | None = None
    """The same places in the file, unless they lie there as they do here."""

    def locate(self, row: int) -> Location:
        offset = self.first.offset + self.bounds[row] if self.offsets is None else self.offsets[row]
        return Location(self.first.path, self.first.record + row, int(offset))


@dataclass(slots=True)
class Frames:
    holders: FileTable | list[Bytes]
    spans: np.ndarray
    """An int64 row of holder, start and size for each record."""
    limits: Limits
    is_framed: bool = True
    """Whether each span is a TFRecord frame, with CRCs still to check, or else just a payload."""

    @classmethod
    def of(cls, payloads: Sequence[Bytes], limits: Limits) -> "Frames":
        """Payloads that are in memory."""
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        return cls(list(payloads), make_spans(np.arange(len(sizes)), 0 * sizes, sizes), limits, False)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice | np.ndarray) -> "Frames":
        return Frames(self.holders, self.spans[rows], self.limits, self.is_framed)

    @property
    def native_holders(self) -> object:
        return self.holders.native if isinstance(self.holders, FileTable) else self.holders

    def payloads(self) -> list[bytes]:
        """Each record's payload, checked."""
        if not self.is_framed:
            return list(map(bytes, self.parts()))
        sizes = self.spans[:, 2] - FRAMING_SIZE
        if _native.core and len(self) and sizes.min() >= 0 and self.spans[:, 0].min() != TOO_LARGE:
            ends = [0, *sizes.cumsum().tolist()]
            joined = buffers.empty((ends[-1],), np.uint8).data
            if _native.core.gather(self.native_holders, self.spans, joined, True):
                return [joined[start:end].tobytes() for start, end in pairwise(ends)]
        frames = self.parts()
        if (payloads := sound_payloads(frames)) is None:
            row, fault = next((row, fault) for row, fault in enumerate(map(fault_in, frames)) if fault)
            raise RowFault(row, CorruptRecordError(fault))
        return payloads

    def joined(self) -> np.ndarray:
        """The bytes of all the spans, end to end in a new uint8 array. They need not be frames."""
        joined = buffers.empty((int(self.spans[:, 2].sum()),), np.uint8)
        if not (_native.core and _native.core.gather(self.native_holders, self.spans, joined, False)):
            joined.data[:] = b"".join(self.parts())
        return joined

    def rows(self, size: int) -> np.ndarray:
        """Unframed records of `size` bytes each, as the rows of a new array."""
        return self.joined().reshape(len(self), size)

    def known_fault(self) -> RowFault | None:
        """That of the first record which is known to be bad without reading it."""
        for row in np.flatnonzero((self.spans[:, 0] == TOO_LARGE) | (self.spans[:, 2] == 0)).tolist():
            number, _, size = self.spans[row].tolist()
            try:
                if number == TOO_LARGE:
                    self.limits.check("record_bytes", size - FRAMING_SIZE, "the record's size")
                elif isinstance(self.holders, list) and isinstance(holder := self.holders[number], Spoiled):
                    return RowFault(row, holder.error)
            except LimitError as error:
                return RowFault(row, error)
        return None

    def parts(self) -> Sequence[Bytes]:
        """The bytes of each span, unchecked."""
        if fault := self.known_fault():
            raise fault
        if isinstance(self.holders, FileTable):
            return self.holders.read(self.spans)
        return [self.holders[holder][start : start + size] for holder, start, size in self.spans.tolist()]


def framed(holders: list[Bytes], spans: np.ndarray, limits: Limits) -> Frames:
    """Copies of these payloads, each in a new frame."""
    sizes = spans[:, 2] + FRAMING_SIZE
    data: Bytes = buffers.empty((int(sizes.sum()),), np.uint8).data
    if not (_native.core and _native.core.frame_all(holders, spans, data)):
        data = memoryview(b"".join(map(frame, Frames(holders, spans, limits).parts())))
    return Frames([data], make_spans(0, sizes.cumsum() - sizes, sizes), limits)


def make_spans(holders: np.ndarray | int, starts: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
    spans = np.empty((len(starts), 3), np.int64)
    spans[:, 0], spans[:, 1], spans[:, 2] = holders, starts, sizes
    return spans
