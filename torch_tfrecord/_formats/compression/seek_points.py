"""Places in a compressed file where inflation can start.

indexed_gzip finds them. libdeflate and ISA-L, which are faster than its zlib, inflate from them.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress

import deflate
import numpy as np
from crc32c import crc32c

from ..._base import buffers
from .inflate import Compression

SPACING = 2 << 20
WINDOW_SIZE = 32 << 10
_LARGEST_AT_ONCE = 8 * SPACING
POINT = np.dtype([("compressed", "<i8"), ("inflated", "<i8"), ("bits", "<u4"), ("window_crc", "<u4")])
"""`bits` of the byte before `compressed` belong to the deflate block that starts there."""

# indexed_gzip's export format, version 1, as its zran.h documents it.
_EXPORT_HEADER = struct.Struct("<5sBBQQIII")
_EXPORT_POINT = struct.Struct("<QQBB")


def find_points(path: str, compression: Compression, inflated_size: int) -> tuple[np.ndarray, bytes]:
    """Points about `SPACING` apart, leaving out the start of the file, and the window before each."""
    points, windows, last = [], [], 0
    if inflated_size >= 2 * SPACING:
        for compressed, inflated, bits, window in _exported_points(path, compression):
            if last + SPACING // 2 <= inflated <= inflated_size - SPACING // 8:
                points.append((compressed, inflated, bits, crc32c(window)))
                windows.append(window)
                last = inflated
    return np.array(points, POINT), b"".join(windows)


class _Padded(io.FileIO):
    """A zlib file with its trailer grown to the size of gzip's, which indexed_gzip insists on."""

    padding = bytes(4)

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if size is not None and len(data) + len(self.padding) <= size:
            data, self.padding = data + self.padding, b""
        return data

    def fileno(self) -> int:
        raise io.UnsupportedOperation  # Or indexed_gzip would read the descriptor itself.


def _exported_points(path: str, compression: Compression) -> Iterator[tuple[int, int, int, memoryview]]:
    import indexed_gzip

    exported = io.BytesIO()
    with (
        open(path, "rb") if compression == "gzip" else _Padded(path) as stream,
        indexed_gzip.IndexedGzipFile(fileobj=stream, spacing=SPACING, skip_crc_check=True) as reader,
    ):
        with suppress(indexed_gzip.ZranError):  # Points before any damage are still good.
            reader.build_full_index()
        reader.export_index(fileobj=exported)
    data = exported.getbuffer()
    magic, version, *_, window_size, count = _EXPORT_HEADER.unpack_from(data)
    if (magic, version, window_size) != (b"GZIDX", 1, WINDOW_SIZE):
        raise RuntimeError(
            f"indexed_gzip {indexed_gzip.__version__} exports seek points in an unknown format"
        )
    at = _EXPORT_HEADER.size + count * _EXPORT_POINT.size
    for compressed, inflated, bits, has_window in _EXPORT_POINT.iter_unpack(data[_EXPORT_HEADER.size : at]):
        # A point without a window is the first block of a member, which refers to nothing earlier.
        yield compressed, inflated, bits, data[at : at + WINDOW_SIZE] if has_window else _NO_WINDOW
        at += WINDOW_SIZE * has_window


_NO_WINDOW = memoryview(bytes(WINDOW_SIZE))

# Empty deflate blocks as (value, bit count) fields, least significant bit first (RFC 1951).
_EMPTY_FIXED = [(0b010, 3), (0, 7)]
_EMPTY_DYNAMIC = [
    *[(0b100, 3), (0, 5), (0, 5), (14, 4)],  # 257 literal codes, 1 distance code, 18 length codes,
    *[(0, 6), (1, 3), (0, 42), (1, 3)],  # of which "run of zeros" and "1" take one bit each.
    *[(0, 1), (1, 1), (127, 7), (1, 1), (106, 7), (0, 1), (0, 1)],  # Lengths: 1, 255 zeros, 1, 1.
    (1, 1),  # End of block.
]


def aligned_start(first_byte: int, bits: int) -> bytes:
    """What to put in place of a byte whose top `bits` begin a deflate block.

    No Python inflater starts inside a byte, so empty blocks fill the bits before it: 91 bits for a
    dynamic one and 10 for a fixed one reach every remainder.
    """
    fields = list(_EMPTY_DYNAMIC) if bits % 2 else []
    while (sum(width for _, width in fields) + bits) % 8:
        fields += _EMPTY_FIXED
    value = length = 0
    for field, width in [*fields, (first_byte >> 8 - bits, bits)]:
        value |= field << length
        length += width
    return value.to_bytes(length // 8, "little")


_WINDOW_HEADER = struct.pack("<BHH", 0, WINDOW_SIZE, WINDOW_SIZE ^ 0xFFFF)  # A stored block.
_LAST_BLOCK = 0b011  # An empty fixed block of 10 bits, marked as final.


def inflate_between(
    window: bytes, data: memoryview, bits: int, next_bits: int, size: int
) -> memoryview | None:
    """`window`, then the `size` bytes up to the next point. None at damage, or if a member ends on the way.

    libdeflate is the fastest inflater but takes only whole streams, so `data` is made into one: the window
    goes before it, and a final block replaces the `next_bits` at its end.
    """
    if not 0 < size <= _LARGEST_AT_ONCE or len(data) < 2:
        return None
    start = aligned_start(data[0], bits) if bits else data[:1]
    kept = 8 - next_bits
    end = (data[-1] & (1 << kept) - 1 | _LAST_BLOCK << kept).to_bytes(3, "little")
    parts = [np.frombuffer(part, np.uint8) for part in (_WINDOW_HEADER, window, start, data[1:-1], end)]
    stream = np.concatenate(parts, out=buffers.empty((sum(map(len, parts)),), np.uint8)).data
    try:
        whole = deflate.deflate_decompress(stream, WINDOW_SIZE + size)
    except deflate.DeflateError:
        return None
    return memoryview(whole) if len(whole) == WINDOW_SIZE + size else None
