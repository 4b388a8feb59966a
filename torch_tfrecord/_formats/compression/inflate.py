"""Inflates gzip and zlib data with ISA-L, through every member and with bounded memory."""

import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import Any, Literal, get_args

from isal import isal_zlib

from ..._storage.files import Bytes

Compression = Literal["gzip", "zlib"]
DEFLATED: tuple[Compression, ...] = get_args(Compression)

WINDOW_BITS = {"gzip": 31, "zlib": 15}
LIBRARY_ERRORS: tuple[type[Exception], ...] = (zlib.error, isal_zlib.error)  # type: ignore[assignment]
_TRAILER_SIZE = {"gzip": 8, "zlib": 4}
_INPUT_STEP = 256 << 10
_OUTPUT_STEP = 1 << 20


class InflateError(Exception):
    """The compressed data is cut or damaged."""


class CutShort(InflateError):
    """It inflated soundly as far as it went."""


def compression_magic(head: bytes) -> Compression | None:
    """What the first bytes suggest. A plain TFRecord file can start with either magic."""
    if head[:2] == b"\x1f\x8b":
        return "gzip"
    if len(head) > 1 and head[0] & 0x8F == 8 and not head[1] & 0x20 and int.from_bytes(head[:2]) % 31 == 0:
        return "zlib"
    return None


def inflate(
    chunks: Iterable[Bytes], compression: Compression, *, window: bytes | None = None, salvage: bool = False
) -> Iterator[bytes]:
    """Yield the inflated data in pieces.

    With `window`, the data starts between two deflate blocks, after that output. `salvage` is slower,
    but yields every byte that precedes a fault.
    """
    library: Any = zlib if salvage else isal_zlib
    stream = None if window is None else library.decompressobj(-15, zdict=window)
    trailer = 0 if window is None else _TRAILER_SIZE[compression]
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            if stream is None and trailer:
                rest, trailer = rest[trailer:], max(0, trailer - len(rest))
                continue
            stream = stream or library.decompressobj(WINDOW_BITS[compression])
            used = yield from _feed(stream, rest[:_INPUT_STEP], salvage)
            rest = rest[used:]
            if stream.eof:
                stream = None
    if stream is not None:
        raise CutShort(f"the {compression} data ends early")


def _feed(stream: Any, data: memoryview, salvage: bool) -> Generator[bytes, None, int]:
    """Yields all the output that `data` gives, and returns how much of it belongs to this member."""
    pending: memoryview | bytes = data
    while True:
        before = stream.copy() if salvage else None
        try:
            piece = stream.decompress(pending, _OUTPUT_STEP)
        except LIBRARY_ERRORS as error:
            if before:
                yield _output_before_fault(before, pending)
            raise InflateError(f"the compressed data is damaged ({error})") from None
        if piece:
            yield piece
        pending = stream.unconsumed_tail
        if stream.eof:
            return len(data) - len(stream.unused_data)
        if not pending and len(piece) < _OUTPUT_STEP:
            return len(data)


def _output_before_fault(stream: Any, data: memoryview | bytes) -> bytes:
    output = bytearray()
    try:
        for at in range(len(data)):
            output += stream.decompress(data[at : at + 1])
    except zlib.error:
        pass
    return bytes(output)
