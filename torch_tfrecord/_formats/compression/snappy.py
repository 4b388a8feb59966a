"""Reads and writes streams of raw Snappy blocks: a varint of the decoded size, then literals and copies.

TensorFlow puts each block's stored size before it. Hadoop does too, and starts each group of blocks with
the size that they decode to together. All sizes are four bytes, big-endian.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from ..._base.limits import Limits
from ..._storage.files import Bytes, File
from . import library
from .inflate import CutShort, InflateError
from .seek_points import POINT, SPACING

FRAMINGS = ("snappy", "hadoop-snappy")
EMPTY_HADOOP_FILE = bytes(4)

_LARGEST_RATIO = 22  # A copy of three bytes gives 64 at most.
_WRITTEN_BLOCK = 128 << 10  # Both programs' readers take blocks of this size.
_MOST_EMPTY_GROUPS = 64  # Each empty part adds one when parts are joined. More are a hole left by a crash.


def first_bytes(head: bytes, framing: str, count: int) -> bytes:
    """What a file that starts with `head` would start with once decoded, if it had this framing."""
    at = 0
    if framing == "hadoop-snappy":
        while head[at : at + 4] == EMPTY_HADOOP_FILE and at < 4 * _MOST_EMPTY_GROUPS:
            at += 4
        at += 4
    stored, block = int.from_bytes(head[at : at + 4]), head[at + 4 :]
    return _decode_start(block, count) if _is_possible(stored, _declared_size(block)[0]) else b""


def decode(chunks: Iterable[Bytes], framing: str, limits: Limits, salvage: bool = False) -> Iterator[Bytes]:
    """Yields each block, decoded. With `salvage`, also the sound start of one that is cut or damaged."""
    stream, is_grouped = _Stream(chunks), framing == "hadoop-snappy"
    left_in_group = empty_groups = 0
    while left_in_group or stream.peek(1):
        if is_grouped and not left_in_group:
            left_in_group = stream.take_size()
            empty_groups = 0 if left_in_group else empty_groups + 1
            if empty_groups > _MOST_EMPTY_GROUPS:
                raise InflateError("the compressed data is damaged (it has a stretch of zeros)")
            continue
        stored, start = stream.take_size(), stream.peek(5)
        size, width = _declared_size(start)
        if not width and len(start) < min(stored, 5):
            raise CutShort("the Snappy data ends early")
        if not width or not _is_possible(stored, size) or (is_grouped and size > left_in_group):
            raise InflateError("the compressed data is damaged (a block's sizes do not agree)")
        limits.check("inflated_bytes", size, "the size of a Snappy block")
        block = stream.take(stored)
        try:
            if len(block) < stored:
                raise CutShort("the Snappy data ends early")
            yield _decode_block(block)
        except InflateError:
            if salvage:
                yield _decode_start(block, size)
            raise
        left_in_group -= size * is_grouped


def encode(data: Bytes, framing: str) -> bytes:
    parts, compress = [], library("cramjam", "Snappy data").snappy.compress_raw
    for start in range(0, len(data), _WRITTEN_BLOCK):
        block = bytes(compress(piece := data[start : start + _WRITTEN_BLOCK]))
        parts += [len(piece).to_bytes(4)] * (framing == "hadoop-snappy") + [len(block).to_bytes(4), block]
    return b"".join(parts)


def find_points(file: File, framing: str, inflated_size: int) -> np.ndarray:
    """Places about `SPACING` apart where `decode` can start. The first `inflated_size` bytes are sound."""
    points, at, position, last, left_in_group = [], 0, 0, 0, 0
    with file.opened() as read:
        while at < file.size and position <= inflated_size - SPACING // 8:
            if not left_in_group and position >= last + SPACING:
                points.append((at, position, 0, 0))
                last = position
            head = read(at, 9)
            if framing == "hadoop-snappy" and not left_in_group:
                left_in_group, at = int.from_bytes(head[:4]), at + 4
                continue
            size = _declared_size(head[4:])[0]
            at, position = at + 4 + int.from_bytes(head[:4]), position + size
            left_in_group = max(0, left_in_group - size)
    return np.array(points, POINT)


def _declared_size(block: Bytes) -> tuple[int, int]:
    """The decoded size and the bytes that state it, or zeros if `block` does not start with one."""
    size = 0
    for at, byte in enumerate(block[:5]):
        size |= (byte & 127) << 7 * at
        if byte < 128:
            return size, at + 1
    return 0, 0


def _is_possible(stored: int, decoded: int) -> bool:
    """Whether a block of `stored` bytes can decode to that many."""
    return 0 < stored <= 32 + decoded + decoded // 6 and decoded <= _LARGEST_RATIO * stored


def _decode_block(block: Bytes) -> memoryview:
    """The caller has checked the declared size."""
    cramjam = library("cramjam", "Snappy data")
    try:
        return memoryview(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise InflateError(f"the compressed data is damaged ({error})") from None


def _decode_start(block: Bytes, most: int) -> bytes:
    """Up to `most` bytes that precede any cut or damage. The library decodes only whole, sound blocks."""
    (size, at), out = _declared_size(block), bytearray()
    while at < len(block) and len(out) < min(size, most):
        kind, length = block[at] & 3, (block[at] >> 2) + 1
        width = (max(0, length - 60), 1, 2, 4)[kind]
        number, at = int.from_bytes(block[at + 1 : at + 1 + width], "little"), at + 1 + width
        if kind == 0:
            length = number + 1 if width else length
            out += block[at : at + length]
            at += length
            continue
        if kind == 1:
            length, number = (length - 1) % 8 + 4, number + ((length - 1) // 8 << 8)
        if at > len(block) or not 0 < number <= len(out):
            break
        start = len(out) - number
        out += (out[start : start + length] * (length // number + 1))[:length]
    return bytes(out[: min(size, most)])


class _Stream:
    """Bytes that come in pieces of any size."""

    def __init__(self, chunks: Iterable[Bytes]) -> None:
        self._chunks, self._rest = iter(chunks), memoryview(b"")

    def peek(self, size: int) -> Bytes:
        """Fewer than `size` only at the end."""
        if len(self._rest) < size:
            parts, have = [self._rest], len(self._rest)
            while have < size and (chunk := next(self._chunks, None)) is not None:
                parts.append(memoryview(chunk))
                have += len(chunk)
            self._rest = parts[-1] if have == len(parts[-1]) else memoryview(b"".join(parts))
        return self._rest[:size]

    def take(self, size: int) -> Bytes:
        data = self.peek(size)
        self._rest = self._rest[size:]
        return data

    def take_size(self) -> int:
        if len(data := self.take(4)) < 4:
            raise CutShort("the Snappy data ends early")
        return int.from_bytes(data)
