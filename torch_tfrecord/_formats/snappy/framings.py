"""Reads and writes a stream of Snappy blocks.

TensorFlow puts each block's stored size before it. Hadoop does too, and starts each group of blocks with
the size that they decode to together. All sizes are four bytes, big-endian.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from ..._base.limits import Limits
from ..._storage.files import Bytes, File
from ..compression.inflate import CutShort, InflateError
from ..compression.seek_points import POINT, SPACING
from . import raw

Framing = Literal["snappy", "hadoop-snappy"]
FRAMINGS: tuple[Framing, ...] = ("snappy", "hadoop-snappy")
EMPTY_HADOOP_FILE = bytes(4)

_WRITTEN_BLOCK = 128 << 10  # Both programs' readers take blocks of this size.
_MOST_EMPTY_GROUPS = 64  # Each empty part adds one when parts are joined. More are a hole left by a crash.


def first_bytes(head: bytes, framing: Framing, count: int) -> bytes:
    """What a file that starts with `head` would start with once decoded, if it had this framing."""
    at = 0
    if framing == "hadoop-snappy":
        while head[at : at + 4] == EMPTY_HADOOP_FILE and at < 4 * _MOST_EMPTY_GROUPS:
            at += 4
        at += 4
    stored, block = int.from_bytes(head[at : at + 4]), head[at + 4 :]
    return raw.decode_start(block, count) if raw.is_possible(stored, raw.declared_size(block)[0]) else b""


def decode(
    chunks: Iterable[Bytes], framing: Framing, limits: Limits, salvage: bool = False
) -> Iterator[Bytes]:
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
        size, width = raw.declared_size(start)
        if not width and len(start) < min(stored, 5):
            raise CutShort("the Snappy data ends early")
        if not width or not raw.is_possible(stored, size) or (is_grouped and size > left_in_group):
            raise InflateError("the compressed data is damaged (a block's sizes do not agree)")
        limits.check("inflated_bytes", size, "the size of a Snappy block")
        block = stream.take(stored)
        try:
            if len(block) < stored:
                raise CutShort("the Snappy data ends early")
            yield raw.decode(block)
        except InflateError:
            if salvage:
                yield raw.decode_start(block, size)
            raise
        left_in_group -= size * is_grouped


def encode(data: Bytes, framing: Framing) -> bytes:
    parts = []
    for start in range(0, len(data), _WRITTEN_BLOCK):
        block = raw.encode(piece := data[start : start + _WRITTEN_BLOCK])
        parts += [len(piece).to_bytes(4)] * (framing == "hadoop-snappy") + [len(block).to_bytes(4), block]
    return b"".join(parts)


def find_points(file: File, framing: Framing, inflated_size: int) -> np.ndarray:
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
            size = raw.declared_size(head[4:])[0]
            at, position = at + 4 + int.from_bytes(head[:4]), position + size
            left_in_group = max(0, left_in_group - size)
    return np.array(points, POINT)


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
