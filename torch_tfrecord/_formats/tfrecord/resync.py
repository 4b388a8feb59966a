"""Finds where records go on after a damaged header.

A payload can itself hold valid frames, so the next intact header is not proof of a record. The damaged
record's own length or payload CRC usually tells where it ends. Failing that, frames count only if they
chain to the end of the file or to other real damage.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice

import numpy as np
from crc32c import crc32c

from ..._storage.files import Reader
from .framing import FRAMING_SIZE, HEADER_SIZE, fault_in, mask, payload_length, scan

_STEP = 1 << 20
_FARTHEST_PAYLOAD = 64 << 20
_ENDS_TRIED_AGAIN = 4


def intact_headers(data: bytes) -> np.ndarray:
    """Every offset in `data` at which a length below 2**32 is followed by its CRC."""
    count = len(data) - HEADER_SIZE + 1
    if count <= 0:
        return np.empty(0, np.int64)
    words = np.ndarray(count + 8, "<u4", data, strides=(1,))
    starts = np.flatnonzero((words[4 : count + 4] == 0) & (words[8:] != 0))
    crc = np.full(len(starts), crc32c(bytes(8)), np.uint32)
    for place in range(4):
        crc ^= _crc_terms(place)[np.frombuffer(data, np.uint8)[starts + place]]
    return starts[(crc >> np.uint32(15) | crc << np.uint32(17)) + np.uint32(mask(0)) == words[starts + 8]]


@cache
def _crc_terms(place: int) -> np.ndarray:
    """A CRC is affine, so each byte of a length adds its own term to the CRC of zeros."""
    lengths = ((byte << 8 * place).to_bytes(8, "little") for byte in range(256))
    return np.array([crc32c(length) ^ crc32c(bytes(8)) for length in lengths], np.uint32)


class Resync:
    """Passes the damage of one file, from its start to its end."""

    def __init__(self, read: Reader, size: int) -> None:
        self._read, self._size, self._searched_until = read, size, 0

    def next_record(self, damaged: int) -> int:
        """The offset of the first record after the one at `damaged`, or the file's size if none follows."""
        if (end := self._proven_end(damaged)) is not None:
            return end
        rejected_until = 0
        for start in _candidates(self._read, damaged + 1, self._size):
            if start >= rejected_until:
                is_real, rejected_until = self._follow_chain(start)
                if is_real:
                    return start
        return self._size

    def _proven_end(self, damaged: int) -> int | None:
        """Where the record ends: by its length if one bit mends that, by its payload's CRC, or by its length
        as it stands. That comes last, since a wrong length can land on a later header."""
        header = self._read(damaged, HEADER_SIZE)

        def end_for(length: int | None) -> int | None:
            end = damaged + FRAMING_SIZE + (length or 0)
            is_boundary = end == self._size or (
                end < self._size and payload_length(self._read(end, HEADER_SIZE)) is not None
            )
            return end if length is not None and is_boundary else None

        return (
            end_for(mended_length(header))
            or self._end_by_crc(damaged)
            or end_for(int.from_bytes(header[:8], "little") or None)
        )

    def _end_by_crc(self, damaged: int) -> int | None:
        crc, done = 0, damaged + HEADER_SIZE
        stop, is_searched = min(self._size, damaged + _FARTHEST_PAYLOAD), damaged < self._searched_until
        ends = _chain_starts(self._read, damaged + FRAMING_SIZE, stop, self._size)
        # Searching a long damaged stretch again from each of its faults would take quadratic time.
        for end in islice(ends, _ENDS_TRIED_AGAIN if is_searched else None):
            while done < end - 4:
                data = self._read(done, min(_STEP, end - 4 - done))
                crc, done = crc32c(data, crc), done + len(data)
            if mask(crc).to_bytes(4, "little") == self._read(end - 4, 4):
                return end
        if not is_searched:
            self._searched_until = stop
        return None

    def _follow_chain(self, start: int) -> tuple[bool, int]:
        """Whether the frames from `start` are records rather than part of a payload, and where they stop."""
        last, at = _chain_end(self._read, start, min(self._size, start + _FARTHEST_PAYLOAD))
        if at > self._size:
            return last > start, start + 1  # A cut file, if a whole record came first.
        if at - start >= _FARTHEST_PAYLOAD or at == self._size:
            return True, at
        if self._size - at < HEADER_SIZE:
            return (
                self._size - at != 4,
                at,
            )  # Four bytes are an outer payload's CRC, and other stubs a cut header.
        # Frames in a payload stop cleanly and go on as other data. Damage leaves traces.
        is_damage = (
            self._read(at, HEADER_SIZE) in (bytes(HEADER_SIZE), b"\xff" * HEADER_SIZE)
            or fault_in(self._read(last, at - last)) is not None
            or self._proven_end(at) is not None
        )
        return is_damage, at


def _candidates(read: Reader, start: int, stop: int) -> Iterator[int]:
    step = 1024
    while start < stop:
        yield from (start + intact_headers(read(start, step + HEADER_SIZE - 1))).tolist()
        start, step = start + step, min(4 * step, _STEP)


def mended_length(header: bytes) -> int | None:
    """The length in a header that is one flipped bit away from being intact."""
    word = int.from_bytes(header[:HEADER_SIZE], "little")
    flipped = ((word ^ 1 << bit).to_bytes(HEADER_SIZE, "little") for bit in range(8 * HEADER_SIZE))
    lengths = map(payload_length, flipped) if len(header) >= HEADER_SIZE else ()
    return next((length for length in lengths if length is not None), None)


def _chain_starts(read: Reader, start: int, stop: int, size: int) -> Iterator[int]:
    """The first header of each chain of frames, then the end of the file."""
    has_room = start <= size
    while (found := next(_candidates(read, start, stop), None)) is not None:
        yield found
        _, start = _chain_end(read, found, stop)
        if start > size:
            start = found + 1
    if stop == size and has_room:
        yield size


def _chain_end(read: Reader, start: int, stop: int) -> tuple[int, int]:
    """The last intact header that follows from `start`, and where its frame ends."""
    last, step = start, 1024
    while start < stop:
        starts, end = scan(read(start, step))
        if not len(starts):
            break
        last, start, step = start + int(starts[-1]), start + end, min(4 * step, _STEP)
    return last, start
