"""A batch of records that are located but not yet read or checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .. import _native
from .._base import buffers
from .._base.faults import RowFault
from .._base.limits import Limits
from .._storage.file_table import FileTable
from .._storage.files import Bytes
from ..errors import CorruptRecordError, LimitError
from .tfrecord.framing import FRAMING_SIZE, HEADER_SIZE, fault_in, sound_payloads

TOO_LARGE = -1
"""The holder of a record that is past the limit, and so is never loaded."""
_FEW_HOLDERS = 8  # The C core borrows every holder for each call, whichever rows it is given.


class Spoiled(bytes):
    """The holder of records that could not be unpacked. It has no bytes, and their spans start at 1, so every
    read of them fails."""

    error: Exception

    @classmethod
    def by(cls, error: Exception) -> "Spoiled":
        holder = cls()
        holder.error = type(error)(*error.args)  # Without the traceback, which would keep the data alive.
        return holder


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

    @classmethod
    def checked(cls, outcomes: Sequence[Bytes | Exception], limits: Limits) -> "Frames":
        """For each record its payload, or the error to raise if that record is asked for."""
        is_bad = [isinstance(each, Exception) for each in outcomes]
        frames = cls.of([Spoiled.by(e) if isinstance(e, Exception) else e for e in outcomes], limits)
        frames.spans[:, 1] = is_bad
        return frames

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice | np.ndarray) -> "Frames":
        return Frames(self.holders, self.spans[rows], self.limits, self.is_framed)

    @property
    def native_holders(self) -> object:
        return self.holders.native if isinstance(self.holders, FileTable) else self.holders

    @property
    def header_size(self) -> int:
        """The bytes before the payload in each span."""
        return HEADER_SIZE * self.is_framed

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

    def compacted(self) -> "Frames":
        """A copy of records in memory, if they keep much more than themselves alive, or lie scattered."""
        assert isinstance(self.holders, list)
        is_thin = 2 * self.spans[:, 2].sum() < sum(map(len, self.holders))
        if not (is_thin or len(self.holders) > _FEW_HOLDERS) or self.known_fault():
            return self
        spans = make_spans(0, self.spans[:, 2].cumsum() - self.spans[:, 2], self.spans[:, 2])
        return Frames([self.joined().data], spans, self.limits, self.is_framed)

    def is_sound(self) -> bool:
        """Whether all the records that are within the limit pass their checks."""
        within = self[self.spans[:, 0] != TOO_LARGE]
        if within.known_fault() or not within.is_framed or not len(within):
            return not within.known_fault()
        if _native.core and within.spans[:, 2].min() >= FRAMING_SIZE:
            payloads = buffers.empty((int((within.spans[:, 2] - FRAMING_SIZE).sum()),), np.uint8)
            return bool(_native.core.gather(within.native_holders, within.spans, payloads.data, True))
        return not any(map(fault_in, within.parts()))

    def rows(self, size: int) -> np.ndarray:
        """Unframed records of `size` bytes each, as the rows of a new array."""
        return self.joined().reshape(len(self), size)

    def known_fault(self) -> RowFault | None:
        """That of the first record which is known to be bad without reading it."""
        for row in np.flatnonzero((self.spans[:, 0] == TOO_LARGE) | (self.spans[:, 2] == 0)).tolist():
            number, _, size = self.spans[row].tolist()
            try:
                if number == TOO_LARGE:
                    self.limits.check(
                        "record_bytes", size - FRAMING_SIZE * self.is_framed, "the record's size"
                    )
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
        return [memoryview(self.holders[holder])[at : at + size] for holder, at, size in self.spans.tolist()]


def make_spans(holders: np.ndarray | int, starts: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
    spans = np.empty((len(starts), 3), np.int64)
    spans[:, 0], spans[:, 1], spans[:, 2] = holders, starts, sizes
    return spans
