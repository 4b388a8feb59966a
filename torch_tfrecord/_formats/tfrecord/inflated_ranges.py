"""Reads a range of a file's data into pooled memory, inflating from the seek point before it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from ..._base import buffers
from ..._base.limits import Limits
from ..._storage.array_file import InvalidArrays
from ..._storage.files import Bytes, File
from ...errors import CorruptRecordError, LimitError
from ..compression.inflate import InflateError
from ..compression.seek_points import WINDOW_SIZE, aligned_start, inflate_between
from .index.file_format import FileIndex
from .packing import unpacked


def read_pooled(file: File, start: int, end: int) -> Bytes:
    file.read_into(start, buffer := buffers.empty((end - start,), np.uint8).data)
    return buffer


def inflate_range(file: File, index: FileIndex, start: int, end: int, lenient: bool, limits: Limits) -> Bytes:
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
    file: File, index: FileIndex, start: int, end: int, salvage: bool, limits: Limits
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


def _compressed_chunks(file: File, index: FileIndex, start: int, inflated_end: int) -> Iterator[Bytes]:
    """From `start` to about where `inflated_end` is reached in one read, then on in small ones."""
    known = ([0, *index.points["inflated"], index.data_size], [0, *index.points["compressed"], file.size])
    size, extra = min(int(np.interp(inflated_end, *known)) - start + 8192, 16 << 20), 32 << 10
    while start < file.size:
        yield read_pooled(file, start, min(start + size, file.size))
        start, size, extra = start + size, extra, min(4 * extra, 16 << 20)
