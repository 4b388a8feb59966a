"""Places in a compressed file where inflation can start.

indexed_gzip finds them, and ISA-L, which is faster than its zlib, inflates from them.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from crc32c import crc32c

from .inflate import Compression

SPACING = 2 << 20
WINDOW_SIZE = 32 << 10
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
