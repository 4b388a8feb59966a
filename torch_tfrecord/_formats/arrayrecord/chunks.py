"""Checks, decompresses and decodes chunks, and says what is wrong with those that fail."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..._base.limits import Limits
from ..._storage.files import Bytes
from ...errors import CorruptRecordError, FormatError, TFRecordError
from ..compression import library
from .highway_hash import hashes_of

BLOCK, BLOCK_HEADER, CHUNK_HEADER = 1 << 16, 24, 40
SIMPLE, TRANSPOSED = b"rt"
TRANSPOSED_REFUSAL = "ArrayRecord's transposed chunks are not read; write the file without `transpose`"

_HEADER = struct.Struct("<QQQQQ")
_LONGEST_VARINT = 10
NONE, ZSTD, BROTLI, SNAPPY = 0, *b"zbs"
CODEC_NAMES = {NONE: "none", ZSTD: "zstd", BROTLI: "brotli", SNAPPY: "snappy"}


class Header(NamedTuple):
    data_size: int
    data_hash: int
    kind: int
    records: int
    decoded_size: int


class Chunk(NamedTuple):
    """One whose hashes are right."""

    header: Header
    data: Bytes


def end_of(offset: int, size: int) -> int:
    """Where `size` bytes end that start at `offset`, with the block headers among them."""
    return (
        offset
        + size
        + BLOCK_HEADER * ((size + (offset - BLOCK_HEADER - 1) % BLOCK) // (BLOCK - BLOCK_HEADER))
    )


def next_offset(offset: int, header: Header) -> int:
    """A chunk is filled out to take at least a byte for each record, and never ends inside a block header."""
    filled = offset + header.records
    if 0 < filled % BLOCK <= BLOCK_HEADER:
        filled += BLOCK_HEADER + 1 - filled % BLOCK
    return max(end_of(offset, CHUNK_HEADER + header.data_size), filled)


def header_at(stored: Bytes, offset: int) -> Header:
    """Of the chunk that `stored` starts with, which lies at `offset` in its file."""
    head, _ = _without_block_headers(stored, offset, CHUNK_HEADER)
    return _header(head, *hashes_of([head[8:]]))


def open_chunks(stored: Sequence[Bytes], offsets: Sequence[int]) -> list[Chunk | TFRecordError]:
    """Each chunk, or its fault. They are opened together since that makes portable hashing quicker."""
    parts = [_without_block_headers(data, offset, len(data)) for data, offset in zip(stored, offsets)]
    hashed = []
    for body, block_headers in parts:
        size = int.from_bytes(body[8:16], "little")
        hashed += [body[8:CHUNK_HEADER], body[CHUNK_HEADER:][:size], *(each[8:] for each in block_headers)]
    hashes = iter(hashes_of(hashed))
    found: list[Chunk | TFRecordError] = []
    for (body, block_headers), offset in zip(parts, offsets):
        try:
            found.append(
                _checked(body, block_headers, offset, [next(hashes) for _ in range(2 + len(block_headers))])
            )
        except TFRecordError as error:
            found.append(error.with_traceback(None))
    return found


def open_chunk(stored: Bytes, offset: int) -> Chunk:
    if isinstance(chunk := open_chunks([stored], [offset])[0], TFRecordError):
        raise chunk
    return chunk


def _without_block_headers(stored: Bytes, offset: int, size: int) -> tuple[memoryview, list[memoryview]]:
    view, first = memoryview(stored)[: end_of(offset, size) - offset], -offset % BLOCK
    if first >= len(view):
        return view, []
    starts = range(first, len(view), BLOCK)
    body = b"".join([view[:first], *(view[at + BLOCK_HEADER : at + BLOCK] for at in starts)])
    return memoryview(body), [view[at : at + BLOCK_HEADER] for at in starts]


def _header(body: memoryview, found_hash: int) -> Header:
    if len(body) < CHUNK_HEADER:
        raise CorruptRecordError("the data ends early")
    own_hash, data_size, data_hash, kind_and_records, decoded_size = _HEADER.unpack_from(body)
    if own_hash != found_hash:
        raise CorruptRecordError("the hash of the chunk's header does not match")
    return Header(data_size, data_hash, kind_and_records & 255, kind_and_records >> 8, decoded_size)


def _checked(body: memoryview, block_headers: list[memoryview], offset: int, hashes: list[int]) -> Chunk:
    header = _header(body, hashes[0])
    data = body[CHUNK_HEADER:][: header.data_size]
    if len(data) < header.data_size:
        raise CorruptRecordError(
            f"the chunk is cut: expected {header.data_size:,} bytes, found {len(data):,}"
        )
    if hashes[1] != header.data_hash:
        raise CorruptRecordError("the hash of the chunk's data does not match")
    inside = (end_of(offset, CHUNK_HEADER + len(data)) - offset - CHUNK_HEADER - len(data)) // BLOCK_HEADER
    if any(
        int.from_bytes(each[:8], "little") != found for each, found in zip(block_headers[:inside], hashes[2:])
    ):
        raise CorruptRecordError("the hash of a block header in the chunk does not match")
    return Chunk(header, data)


def decode(chunk: Chunk, limits: Limits, *, is_index: bool = False) -> tuple[Bytes, np.ndarray]:
    """The records end to end, and the size of each."""
    header, data = chunk
    if header.kind == TRANSPOSED:
        raise FormatError(TRANSPOSED_REFUSAL)
    if header.kind != SIMPLE or not len(data):
        raise CorruptRecordError("expected a chunk of records, found another kind")
    is_one_record = header.records == 1 and not is_index
    if is_one_record:
        limits.check("record_bytes", header.decoded_size, "the record's size")
    else:
        limits.check("inflated_bytes", header.decoded_size + header.records, "the chunk's decoded size")
    length, rest = _take_varint(data[1:])
    values = _decompressed(data[0], rest[length:], header.decoded_size)
    if is_one_record:
        sizes = np.array([header.decoded_size])
    else:
        # A size takes one byte, and one more for each 128 or more bytes of its record.
        most = header.records + min(header.decoded_size // 128, _LONGEST_VARINT * header.records)
        sizes = _varints(_decompressed(data[0], rest[:length], most))
    is_in_bounds = len(sizes) == header.records and (sizes <= len(values)).all() and length <= len(rest)
    if not is_in_bounds or not sizes.sum() == len(values) == header.decoded_size:
        raise CorruptRecordError("the sizes of the chunk's records do not agree with its header")
    return values, sizes


def _decompressed(codec: int, part: Bytes, most: int) -> Bytes:
    size, part = (len(part), part) if codec == NONE else _take_varint(part)
    if size > most:
        raise CorruptRecordError("a part of the chunk is larger than its header allows")
    return decompress(codec, part, size)


def _take_varint(data: Bytes) -> tuple[int, Bytes]:
    value = 0
    for at, byte in enumerate(data[:_LONGEST_VARINT]):
        value |= (byte & 127) << 7 * at
        if byte < 128:
            return value, data[at + 1 :]
    raise CorruptRecordError("a number in the chunk is malformed")


def _varints(data: Bytes) -> np.ndarray:
    """Numbers below 2**63 that lie end to end."""
    stored = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(stored < 128) + 1
    widths = np.diff(ends, prepend=0)
    if widths.sum() != len(stored) or widths.max(initial=0) >= _LONGEST_VARINT:
        raise CorruptRecordError("a number in the chunk is malformed")
    values = stored[ends - 1].astype(np.int64)
    for back in range(2, widths.max(initial=0) + 1):
        rows = np.flatnonzero(widths >= back)
        values[rows] = values[rows] << 7 | stored[ends[rows] - back] & 127
    return values


def decompress(codec: int, data: Bytes, size: int) -> Bytes:
    """Exactly `size` bytes, which the caller has checked against the limits."""
    if codec not in CODEC_NAMES:
        raise FormatError(f"expected one of the codecs {list(CODEC_NAMES.values())}, found number {codec}")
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
    cramjam = library("cramjam", f"An ArrayRecord file compressed with {CODEC_NAMES[codec].title()}")
    into = cramjam.brotli.decompress_into if codec == BROTLI else cramjam.snappy.decompress_raw_into
    out = np.empty(size + 1, np.uint8)  # One more, so that too long an output is seen.
    with suppress(cramjam.DecompressionError):
        return out.data[: into(data, out)]
    return None
