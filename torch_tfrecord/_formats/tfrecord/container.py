"""The records of indexed TFRecord files. Their frames go to the parser, which checks them as it reads."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np

from ..._base import buffers
from ..._base.limits import Limits
from ..._storage.array_file import InvalidArrays
from ..._storage.files import Bytes, File
from ...errors import CorruptRecordError, LimitError
from ..compression.inflate import InflateError
from ..compression.seek_points import WINDOW_SIZE, aligned_start, inflate_between
from ..index_files import CachedIndex
from ..indexed import LARGEST_BLOCK, Block, IndexedContainer, read_pooled
from ..record_spans import TOO_LARGE, Frames
from .framing import FRAMING_SIZE
from .sequential import unpacked


class TFRecordContainer(IndexedContainer):
    """The offsets of a compressed file count inflated bytes, and its blocks begin at its seek points."""

    def stored(self, ids: np.ndarray) -> Frames:
        return as_frames(super().stored(ids))

    def unpack(self, stored: Frames) -> Frames:
        return stored

    def is_read_in_place(self, index: CachedIndex) -> bool:
        return not index.compression

    def block_cuts(self, index: CachedIndex, end: int) -> np.ndarray:
        if len(index.points):
            return np.append(0, index.points["inflated"])
        return np.arange(0, end, LARGEST_BLOCK) if index.compression else super().block_cuts(index, end)

    def records_in(self, block: Block, records: np.ndarray) -> Frames:
        inflate = (
            partial(self._inflate, block.number) if self.catalog.indexes[block.number].compression else None
        )
        largest = self.limits.record_bytes + FRAMING_SIZE
        return as_frames(block.stored(block.offsets[records], block.offsets[records + 1], inflate, largest))

    def _inflate(self, number: int, start: int, end: int) -> Bytes:
        catalog = self.catalog
        if not catalog.indexes[number].can_seek(
            start
        ):  # Or each block would be inflated from the file's start.
            catalog.rebuild(number)
        index, lenient = catalog.indexes[number], catalog.indexer.lenient
        return inflate_range(self.files[number], index, start, end, lenient, self.limits)


def as_frames(stored: Frames) -> Frames:
    """Marks these spans as TFRecord's frames, and those past the limit as not to be read."""
    stored.spans[stored.spans[:, 2] > stored.limits.record_bytes + FRAMING_SIZE, 0] = TOO_LARGE
    stored.is_framed = True
    return stored


def inflate_range(
    file: File, index: CachedIndex, start: int, end: int, lenient: bool, limits: Limits
) -> Bytes:
    if start == end:
        return b""
    # The fast inflater loses the output just before a fault, even a fault that lies past `end`.
    data = buffers.empty((end - start,), np.uint8)
    for salvage in (True,) if index.damage else (False, True):
        filled, reason = 0, "the data ends before its index does"
        try:
            for position, piece in _inflated_from(file, index, start, end, salvage, limits):
                wanted = memoryview(piece)[max(0, start - position) : end - position]
                data.data[filled : filled + len(wanted)] = wanted
                filled += len(wanted)
                if filled == len(data):
                    return data.data
        except InflateError as error:
            reason = str(error)
        except LimitError as error:
            raise LimitError(f"{file.name}: near byte offset {start + filled}: {error}") from None
    if not lenient:
        raise CorruptRecordError(f"{file.name}: near byte offset {start + filled}: {reason}")
    data[filled:] = 0  # Zeros fail their check, so the lost records are counted.
    return data.data


def _inflated_from(
    file: File, index: CachedIndex, start: int, end: int, salvage: bool, limits: Limits
) -> Iterator[tuple[int, Bytes]]:
    """Pieces and their offsets, from the last seek point before `start`."""
    assert index.compression
    # Without a sound window, as when the cache was cleared just now, the start of the file still serves.
    point = int(index.points["inflated"].searchsorted(start, "right"))
    window, at, bits, position = None, 0, 0, 0
    if point and file.has_ranges:
        with suppress(InvalidArrays):
            window = index.window(point - 1)
            at, position, bits, _ = index.points[point - 1].tolist()
    chunks = _compressed_chunks(file, index, at - bool(bits), end) if file.has_ranges else file.chunks()
    if window and not salvage and point < len(index.points) and index.points["inflated"][point] <= end:
        next_at, next_position, next_bits, _ = index.points[point].tolist()
        head, size = memoryview(next(chunks, b"")), next_at - at + bool(bits)
        data = head[:size] if size <= len(head) else head[:0]
        if whole := inflate_between(window, data, bits, next_bits, next_position - position):
            yield position, whole[WINDOW_SIZE:]
            window, position, bits = bytes(whole[-WINDOW_SIZE:]), next_position, next_bits
            head = head[size - bool(bits) :]
        chunks = chain([head], chunks)
    if bits and (first := next(chunks, None)):
        chunks = chain([aligned_start(first[0], bits), memoryview(first)[1:]], chunks)
    for piece in unpacked(chunks, index.compression, limits, window=window, salvage=salvage):
        yield position, piece
        position += len(piece)


def _compressed_chunks(file: File, index: CachedIndex, start: int, inflated_end: int) -> Iterator[Bytes]:
    """From `start` to about where `inflated_end` is reached in one read, then on in small ones."""
    known = ([0, *index.points["inflated"], index.data_size], [0, *index.points["compressed"], file.size])
    size, extra = min(int(np.interp(inflated_end, *known)) - start + 8192, 16 << 20), 32 << 10
    while start < file.size:
        yield read_pooled(file, start, min(start + size, file.size))
        start, size, extra = start + size, extra, min(4 * extra, 16 << 20)
