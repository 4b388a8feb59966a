"""Reads compressed and remote files a block at a time. A block is a few megabytes of whole records."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from .._limits import Limits
from ..errors import CorruptRecordError
from .catalog import Catalog
from .files import File
from .frames import TOO_LARGE, Frames, make_spans
from .framing import FRAMING_SIZE, Bytes
from .index_format import FileIndex, InvalidIndex
from .inflate import InflateError, inflate
from .seek_points import aligned_start
from .unindexed import read_unindexed

if TYPE_CHECKING:
    from .shard_cache import ShardCache

_PLAIN_BLOCK = 4 << 20
_LARGEST_BLOCK = 256 << 20
_GAP_WORTH_A_REQUEST = 512 << 10
_REMEMBERED_BYTES = 256 << 20


class Blocks:
    def __init__(self, catalog: Catalog, limits: Limits, lenient: bool, cache: "ShardCache | None") -> None:
        self._catalog, self._limits, self._lenient, self._cache = catalog, limits, lenient, cache
        firsts = [first + self._first_records(n) for n, first in enumerate(catalog.first_ids[:-1])]
        self.starts = np.unique(np.concatenate([*firsts, [catalog.count]]))
        """The first id of each block, then the number of records."""
        self._recent = _Recent()

    def _first_records(self, number: int) -> np.ndarray:
        index = self._catalog.indexes[number]
        if index is None or not self._catalog.files[number].has_ranges:
            return np.zeros(1, np.int64)
        cuts = np.arange(0, index.data_size, _LARGEST_BLOCK if index.compression else _PLAIN_BLOCK)
        if len(index.points):
            cuts = np.append(0, index.points["inflated"])
        return self._catalog.offsets(number).searchsorted(cuts)

    def load(self, block: int, ids: np.ndarray, *, remember: bool) -> Frames:
        """The records with these sorted, distinct ids, which all lie in `block`.

        With `remember`, a block that had to be read whole is kept for the next call.
        """
        number = int(self._catalog.file_numbers(ids[0]))
        file, index = self._catalog.files[number], self._catalog.indexes[number]
        first = int(self._catalog.first_ids[number])
        if index is None:
            count = self._catalog.counts[number]
            data, bounds = read_unindexed(file, count, ids - first, self._lenient, self._cache)
            return self._frames([data], make_spans(0, bounds[0], bounds[1] - bounds[0]))
        offsets = self._catalog.offsets(number)
        starts, ends = offsets[ids - first], offsets[ids - first + 1]
        whole = (int(offsets[self.starts[block] - first]), int(offsets[self.starts[block + 1] - first]))
        spans = make_spans(TOO_LARGE, starts, ends - starts)
        is_costly = bool(index.compression) or not file.has_ranges
        rows = np.flatnonzero(ends - starts - FRAMING_SIZE <= self._limits.record_bytes)
        gaps = starts[rows[1:]] - ends[rows[:-1]] > (_LARGEST_BLOCK if is_costly else _GAP_WORTH_A_REQUEST)
        holders: list[Bytes] = []
        for run in filter(len, np.split(rows, np.flatnonzero(gaps) + 1)):
            wanted = (int(starts[run[0]]), int(ends[run[-1]]))
            spans[run, 0] = len(holders)
            spans[run, 1] -= wanted[0]
            holders.append(self._read(file, index, whole, wanted, remember and is_costly))
        return self._frames(holders, spans)

    def _frames(self, holders: list[Bytes], spans: np.ndarray) -> Frames:
        spans[spans[:, 2] - FRAMING_SIZE > self._limits.record_bytes, 0] = TOO_LARGE
        if 2 * spans[:, 2].sum() < sum(map(len, holders)) and spans[:, 0].min() != TOO_LARGE:
            # A thin subset must not keep whole blocks in memory.
            kept = b"".join(memoryview(holders[h])[at : at + size] for h, at, size in spans.tolist())
            holders, spans = [kept], make_spans(0, spans[:, 2].cumsum() - spans[:, 2], spans[:, 2])
        return Frames([memoryview(holder) for holder in holders], spans, self._limits)

    def _read(
        self, file: File, index: FileIndex, whole: tuple[int, int], wanted: tuple[int, int], remember: bool
    ) -> Bytes:
        def read(start: int, end: int) -> Bytes:
            return (
                _inflate_range(file, index, start, end)
                if index.compression
                else file.read(start, end - start)
            )

        start, end = wanted[0] - whole[0], wanted[1] - whole[0]
        key = (file.identity, file.version, "records", *whole)
        if whole[1] - whole[0] <= _LARGEST_BLOCK:
            if self._cache and (index.compression or not file.is_local):
                return self._cache._read(key, start, end, lambda: read(*whole))
            if remember:
                return memoryview(self._recent.get(key) or self._recent.put(key, read(*whole)))[start:end]
        return read(*wanted)


def _inflate_range(file: File, index: FileIndex, start: int, end: int) -> Bytes:
    assert index.compression
    if start == end:
        return b""
    # Without a sound window, as when the cache was cleared, the start of the file still serves.
    point, window, at, bits, position = (
        int(index.points["inflated"].searchsorted(start, "right")),
        None,
        0,
        0,
        0,
    )
    if point and file.has_ranges:
        with suppress(InvalidIndex):
            window = index.window(point - 1)
            at, position, bits, _ = index.points[point - 1].tolist()
    chunks = _compressed_chunks(file, index, at - bool(bits), end) if file.has_ranges else file.chunks()
    if bits:
        head = next(chunks)
        chunks = chain([aligned_start(head[0], bits), memoryview(head)[1:]], chunks)  # type: ignore[list-item]
    pieces = []
    try:
        for piece in inflate(chunks, index.compression, window=window, salvage=bool(index.damage)):
            pieces.append(
                memoryview(piece)[max(0, start - position) : end - position]
                if position + len(piece) > start
                else b""
            )
            position += len(piece)
            if position >= end:
                return b"".join(pieces)
    except InflateError as error:
        raise CorruptRecordError(f"{file.name}: near byte offset {position}: {error}") from None
    raise CorruptRecordError(f"{file.name}: the data ends at byte offset {position}, before its index does")


def _compressed_chunks(file: File, index: FileIndex, start: int, inflated_end: int) -> Iterator[bytes]:
    """From `start` to about where `inflated_end` is reached in one read, then on in small ones."""
    known = ([0, *index.points["inflated"], index.data_size], [0, *index.points["compressed"], file.size])
    size, extra = min(int(np.interp(inflated_end, *known)) - start + 8192, 16 << 20), 32 << 10
    while start < file.size:
        yield file.read(start, size)
        start, size, extra = start + size, extra, min(4 * extra, 16 << 20)


class _Recent:
    """The blocks last inflated for random access. Each process has its own."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[object, Bytes] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Recent, ()

    def get(self, key: object) -> Bytes | None:
        with suppress(KeyError):
            self._blocks.move_to_end(key)
        return self._blocks.get(key)

    def put(self, key: object, block: Bytes) -> Bytes:
        # Never waits: a forked process may have inherited the lock held.
        if self._lock.acquire(blocking=False):
            self._blocks[key] = block
            while sum(map(len, list(self._blocks.values()))) > _REMEMBERED_BYTES:
                self._blocks.popitem(last=False)
            self._lock.release()
        return block
