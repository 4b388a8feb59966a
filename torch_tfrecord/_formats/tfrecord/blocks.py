"""Reads compressed, grouped and remote files by the block, which is a few megabytes of whole records."""

import threading
from collections import OrderedDict
from contextlib import suppress
from typing import Any

import numpy as np

from ... import _native
from ..._base import buffers
from ..._base.limits import Limits
from ..._storage.files import Bytes
from ..._storage.shard_cache import CacheVisit, ShardCache
from ..arrayrecord.unpacking import records_of
from ..record_spans import TOO_LARGE, Frames, make_spans
from .framing import FRAMING_SIZE, fault_in
from .index.catalog import Catalog
from .index.file_format import FileIndex
from .index.scan import PLAIN_BLOCK
from .inflated_ranges import inflate_range, read_pooled
from .unindexed import read_unindexed

_LARGEST_BLOCK = 256 << 20
_GAP_WORTH_A_REQUEST = 512 << 10
_REMEMBERED_BYTES = 256 << 20


class Blocks:
    def __init__(self, catalog: Catalog, limits: Limits, lenient: bool, cache: ShardCache | None) -> None:
        self._catalog, self._limits, self._lenient, self._cache = catalog, limits, lenient, cache
        firsts = [first + self._first_records(n) for n, first in enumerate(catalog.first_ids[:-1])]
        self.starts = np.unique(np.concatenate([*firsts, [catalog.count]]))
        """The first id of each block, then the number of records."""
        self.most_bytes = max((self._most_bytes(n, first) for n, first in enumerate(firsts)), default=0)
        self._recent = _Recent()

    def _first_records(self, number: int) -> np.ndarray:
        index = self._catalog.indexes[number]
        if index is None or not self._catalog.files[number].has_ranges:
            return np.zeros(1, np.int64)
        cuts = np.arange(0, index.data_size, _LARGEST_BLOCK if index.compression else PLAIN_BLOCK)
        if index.chunking:
            cuts = np.append(0, index.points["compressed"])
        elif len(index.points):
            cuts = np.append(0, index.points["inflated"])
        return self._catalog.offsets(number).searchsorted(cuts)

    def _most_bytes(self, number: int, first_ids: np.ndarray) -> int:
        if (index := self._catalog.indexes[number]) is None:
            return self._catalog.files[number].size
        if index.chunking:
            return int(np.diff(index.points["inflated"], prepend=0, append=index.data_size).max())
        offsets = self._catalog.offsets(number)[first_ids - self._catalog.first_ids[number]]
        return int(np.diff(offsets, append=index.data_size).max(initial=0))

    def load(self, block: int, ids: np.ndarray, *, remember: bool) -> Frames:
        """The records with these sorted, distinct ids, which all lie in `block`.

        With `remember`, a block that had to be read whole is kept for the next call.
        """
        if self._cache is None:
            return self._load(block, ids, remember, None)
        # Bytes that were damaged on their way here must not be served again.
        with self._cache._visit() as cached:
            frames = self._load(block, ids, remember, cached)
            if cached.names and not _are_sound(frames):
                cached.drop()
            return frames

    def _load(self, block: int, ids: np.ndarray, remember: bool, cached: CacheVisit | None) -> Frames:
        number = int(self._catalog.file_numbers(ids[0]))
        file, index = self._catalog.files[number], self._catalog.indexes[number]
        first = int(self._catalog.first_ids[number])
        if index is None:
            count, is_sure = self._catalog.counts[number], self._catalog.counts_are_sure
            data, bounds = read_unindexed(file, count, is_sure, ids - first, self._lenient, cached)
            return self._frames([data], make_spans(0, bounds[0], bounds[1] - bounds[0]))
        offsets = self._catalog.offsets(number)
        records = range(self.starts[block] - first, self.starts[block + 1] - first)
        whole = (int(offsets[records.start]), int(offsets[records.stop]))
        is_costly = bool(index.compression and not index.chunking) or not file.has_ranges

        def fetch(starts: np.ndarray, ends: np.ndarray) -> Frames:
            spans = make_spans(TOO_LARGE, starts, ends - starts)
            rows = np.arange(len(spans))
            if not index.chunking:  # A chunk's own size says little of its records'.
                rows = rows[ends - starts - FRAMING_SIZE <= self._limits.record_bytes]
            between = starts[rows[1:]] - ends[rows[:-1]]
            is_few = np.count_nonzero(between) <= 32
            gaps = between > (_LARGEST_BLOCK if is_costly else 32 << 10 if is_few else _GAP_WORTH_A_REQUEST)
            holders: list[Bytes] = []
            for run in filter(len, np.split(rows, np.flatnonzero(gaps) + 1)):
                wanted = (int(starts[run[0]]), int(ends[run[-1]]))
                spans[run, 0] = len(holders)
                spans[run, 1] -= wanted[0]
                holders.append(self._read(number, index, whole, wanted, remember and is_costly, cached))
            return Frames(holders, spans, self._limits)

        if not index.chunking:
            found = fetch(offsets[ids - first], offsets[ids - first + 1])
            return self._frames(found.holders, found.spans)  # type: ignore[arg-type]
        if not (remember and index.chunking.is_grouped and file.has_ranges):
            return records_of(ids - first, offsets, fetch)
        if (frames := self._recent.get(block)) is None:
            frames = records_of(np.arange(records.start, records.stop), offsets, fetch)
            if not frames.known_fault():
                self._recent.put(block, frames, int(frames.spans[:, 2].sum()))
        return frames[ids - self.starts[block]]

    def _frames(self, holders: list[Bytes], spans: np.ndarray) -> Frames:
        spans[spans[:, 2] - FRAMING_SIZE > self._limits.record_bytes, 0] = TOO_LARGE
        if 2 * spans[:, 2].sum() < sum(map(len, holders)) and spans[:, 0].min() != TOO_LARGE:
            # A thin subset must not keep whole blocks in memory.
            kept = b"".join(memoryview(holders[h])[at : at + size] for h, at, size in spans.tolist())
            holders, spans = [kept], make_spans(0, spans[:, 2].cumsum() - spans[:, 2], spans[:, 2])
        return Frames([memoryview(holder) for holder in holders], spans, self._limits)

    def _read(
        self,
        number: int,
        index: FileIndex,
        whole: tuple[int, int],
        wanted: tuple[int, int],
        remember: bool,
        cached: CacheVisit | None,
    ) -> Bytes:
        file = self._catalog.files[number]
        is_inflated = index.compression and not index.chunking

        def read(start: int, end: int) -> Bytes:
            if not is_inflated:
                return read_pooled(file, start, end)
            # Without its window, every block would have to be inflated from the start of the file.
            sound = index if index.can_seek(start) else self._catalog.rebuilt(number)
            return inflate_range(file, sound, start, end, self._lenient, self._limits)

        start, end = wanted[0] - whole[0], wanted[1] - whole[0]
        key = (file.identity, file.version, "records", *whole)
        size = whole[1] - whole[0]
        if cached and (is_inflated or not file.is_local) and cached.has_room_for(size):
            return cached.read(key, start, end, lambda: read(*whole))
        if remember and size <= _LARGEST_BLOCK:
            return memoryview(self._recent.get(key) or self._recent.put(key, read(*whole), size))[start:end]
        return read(*wanted)


def _are_sound(frames: Frames) -> bool:
    spans, holders = frames.spans[frames.spans[:, 0] != TOO_LARGE], frames.holders
    assert isinstance(holders, list)
    if _native.core and len(spans) and spans[:, 2].min() >= FRAMING_SIZE:
        payloads = buffers.empty((int((spans[:, 2] - FRAMING_SIZE).sum()),), np.uint8)
        return bool(_native.core.gather(holders, spans, payloads.data, True))
    return not any(fault_in(holders[holder][at : at + size]) for holder, at, size in spans.tolist())


class _Recent:
    """The blocks last inflated for random access. Each process has its own."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[object, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Recent, ()

    def get(self, key: object) -> Any:
        with suppress(KeyError):
            self._blocks.move_to_end(key)
        return self._blocks.get(key, [None])[0]

    def put(self, key: object, block: Any, size: int) -> Any:
        """The last is kept however large, since a chunk of ArrayRecord's can only be decoded whole."""
        # Never waits: a forked process may have inherited the lock held.
        if self._lock.acquire(blocking=False):
            self._blocks[key] = block, size
            while sum(kept[1] for kept in list(self._blocks.values())) > max(size, _REMEMBERED_BYTES):
                self._blocks.popitem(last=False)
            self._lock.release()
        return block
