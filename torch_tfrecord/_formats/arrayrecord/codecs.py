"""Decompresses the parts of a chunk, into no more memory than they declare."""

from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType

import numpy as np

from ..._storage.files import Bytes
from ...errors import CorruptRecordError, FormatError
from ..compression import library

NONE, ZSTD, BROTLI, SNAPPY = 0, *b"zbs"
NAMES = {NONE: "none", ZSTD: "zstd", BROTLI: "brotli", SNAPPY: "snappy"}


def decompress(codec: int, data: Bytes, size: int) -> Bytes:
    """Exactly `size` bytes, which the caller has checked against the limits."""
    if codec not in NAMES:
        raise FormatError(f"expected one of the codecs {list(NAMES.values())}, found number {codec}")
    found = data if codec == NONE else _zstd(data, size) if codec == ZSTD else _by_cramjam(codec, data, size)
    if found is None or len(found) != size:
        raise CorruptRecordError(f"the chunk does not decompress to the {size:,} bytes that it declares")
    return found


def decompress_all(codec: int, data: np.ndarray, places: np.ndarray, sizes: np.ndarray) -> Sequence[Bytes]:
    """The same for each start and size in `places`. Zstandard does them all in one call without the GIL."""
    if codec == ZSTD and sizes.all():  # With a size of 0 it would believe the frame's own.
        zstandard = _zstandard()
        if "multi_decompress_to_buffer" in zstandard.backend_features:
            frames = zstandard.BufferWithSegments(data, places.tobytes())
            with suppress(zstandard.ZstdError):
                found = zstandard.ZstdDecompressor().multi_decompress_to_buffer(frames, sizes.tobytes())
                return [found[row] for row in range(len(found))]
    view = data.data
    return [
        decompress(codec, view[at : at + n], size) for (at, n), size in zip(places.tolist(), sizes.tolist())
    ]


def _zstandard() -> ModuleType:
    return library("zstandard", "An ArrayRecord file compressed with Zstandard")


def _zstd(data: Bytes, size: int) -> Bytes | None:
    zstandard = _zstandard()
    with suppress(zstandard.ZstdError):
        if zstandard.frame_content_size(data) in (-1, size):
            decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
            return decompressor.decompress(_with_window_for(data, size), max_output_size=size + 1)
    return None


def _with_window_for(frame: Bytes, size: int) -> Bytes:
    """The library allocates the window that a frame declares, though `size` bytes can use no more than that.

    RFC 8878 puts it in byte 5, as 8 times its logarithm less 10, unless bit 5 of byte 4 is set.
    """
    needed = 8 * (max(27, size.bit_length()) - 10)
    if len(frame) < 6 or frame[4] & 0x20 or frame[5] <= needed:
        return frame
    return b"".join([frame[:5], bytes([needed]), frame[6:]])


def _by_cramjam(codec: int, data: Bytes, size: int) -> Bytes | None:
    cramjam = library("cramjam", f"An ArrayRecord file compressed with {NAMES[codec].title()}")
    into = cramjam.brotli.decompress_into if codec == BROTLI else cramjam.snappy.decompress_raw_into
    out = np.empty(size + 1, np.uint8)  # One more, so that too long an output is seen.
    with suppress(cramjam.DecompressionError):
        return out.data[: into(data, out)]
    return None
