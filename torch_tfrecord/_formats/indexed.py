"""The base of the containers whose records an index locates.

Local files are read in place where the format allows. Compressed and remote ones are read by the block,
which is a few megabytes of whole records.
"""

import math
import threading
from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._base import buffers
from .._base.faults import Location, RowFault
from .._base.limits import Limits
from .._storage.file_table import FileTable
from .._storage.files import Bytes, File, LocalFile
from .._storage.shard_cache import CacheVisit, ShardCache
from .catalog import Catalog
from .container import Container
from .index_files import CachedIndex
from .record_spans import TOO_LARGE, Frames, make_spans

T = TypeVar("T")
PLAIN_BLOCK = 16 << 20  # Smaller requests cost a store and its client more than the bytes do.
LARGEST_BLOCK = 256 << 20
_REMEMBERED_BYTES = 256 << 20
_FEW_GAPS = 32
_GAP_WORTH_A_REQUEST, _GAP_WORTH_ONE_OF_FEW = 512 << 10, 32 << 10


class IndexedContainer(Container):
    """A format gives `unpack`. It overrides the other hooks if it compresses or groups its records."""

    def __init__(self, catalog: Catalog, cache: ShardCache | None, *, in_blocks: bool = False) -> None:
        files, indexes = catalog.files, catalog.indexes
        counts, size = [index.count for index in indexes], sum(index.data_size for index in indexes)
        super().__init__(files, counts, size, catalog.indexer.limits)
        self.catalog, self._cache, self._recent = catalog, cache, _Recent()
        if self.is_local and not in_blocks and all(map(self.is_read_in_place, indexes)):
            self.table = FileTable([file for file in files if isinstance(file, LocalFile)])
            return
        firsts = [self._first_records(number) for number in range(len(files))]
        starts = [first + own for first, own in zip(self.first_ids, firsts)]
        self.block_starts = np.unique(np.concatenate([*starts, [self.count]]))
        self.block_bytes = max(map(self.largest_block, range(len(files)), firsts), default=0)
        self.can_split_blocks = all(file.has_ranges for file in files) and all(map(self.can_split, indexes))
        self.requests_parts = self.can_split_blocks and not self.is_local and cache is None

    @abstractmethod
    def unpack(self, stored: Frames) -> Frames:
        """The payloads of records whose stored bytes these are. `Frames.checked` can hold their faults."""

    def is_read_in_place(self, index: CachedIndex) -> bool:
        """Whether the offsets in a local file's index lead straight to each record."""
        return True

    def can_split(self, index: CachedIndex) -> bool:
        return True

    def block_cuts(self, index: CachedIndex, end: int) -> np.ndarray:
        """The offsets from which blocks begin, in a file whose last offset is `end`."""
        return np.arange(0, end, PLAIN_BLOCK)

    def largest_block(self, number: int, first_records: np.ndarray) -> int:
        """In decoded bytes, among the blocks of a file that begin with these records."""
        offsets = self.catalog.offsets(number)
        return int(np.diff(offsets.take(first_records, mode="clip"), append=offsets[-1]).max(initial=0))

    def records_in(self, block: "Block", records: np.ndarray) -> Frames:
        """`records` are sorted and distinct, and count from the start of the file."""
        return self.unpack(block.stored(block.offsets[records], block.offsets[records + 1]))

    def stored(self, ids: np.ndarray) -> Frames:
        assert self.table
        return Frames(self.table, make_spans(*self.extents(ids)), self.limits, False)

    def load(self, block: int, ids: np.ndarray, remember: bool) -> Frames:
        assert self.block_starts is not None
        number = int(self.file_numbers(ids[0]))
        first, offsets = int(self.first_ids[number]), self.catalog.offsets(number)
        records = range(*(self.block_starts[block : block + 2] - first).tolist())

        def load(cached: CacheVisit | None) -> Frames:
            recent = self._recent if remember else None
            own = Block(number, self.files[number], offsets, records, self.limits, recent, cached)
            return self.records_in(own, ids - first)

        return through_cache(self._cache, load)

    def extents(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The file number, offset and stored size of each record."""
        numbers = self.file_numbers(ids)
        table, at = self.catalog.table(), ids + numbers
        starts = table[at]
        return numbers, starts, table[at + 1] - starts

    def sizes(self, ids: np.ndarray) -> np.ndarray | None:
        if self.table and self.catalog.largest_record <= max(4 * self.record_bytes, 16 << 10):
            return None
        return self.record_sizes(ids)

    def record_sizes(self, ids: np.ndarray) -> np.ndarray:
        """About what each record takes in memory."""
        return self.extents(ids)[2]

    def locate(self, record_id: int) -> Location:
        number = int(self.file_numbers(np.array(record_id)))
        record, offsets = record_id - int(self.first_ids[number]), self.catalog.offsets(number)
        return Location(self.files[number].name, record, int(offsets[min(record, len(offsets) - 1)]))

    def named_sidecar(self, number: int) -> File | None:
        return self.catalog.sidecars[number]

    def _first_records(self, number: int) -> np.ndarray:
        if not self.files[number].has_ranges:
            return np.zeros(1, np.int64)
        offsets = self.catalog.offsets(number)
        return offsets.searchsorted(self.block_cuts(self.catalog.indexes[number], int(offsets[-1])))


class MixedFormats(IndexedContainer):
    """Files of several formats. Each one's blocks are left to a container of its own format."""

    def __init__(
        self, catalog: Catalog, cache: ShardCache | None, parts: dict[str, IndexedContainer]
    ) -> None:
        self._parts = parts
        super().__init__(catalog, cache, in_blocks=True)

    def can_split(self, index: CachedIndex) -> bool:
        return self._parts[index.format].can_split(index)

    def block_cuts(self, index: CachedIndex, end: int) -> np.ndarray:
        return self._parts[index.format].block_cuts(index, end)

    def largest_block(self, number: int, first_records: np.ndarray) -> int:
        return self._parts[self.catalog.indexes[number].format].largest_block(number, first_records)

    def records_in(self, block: "Block", records: np.ndarray) -> Frames:
        return self.unpack(self._parts[self.catalog.indexes[block.number].format].records_in(block, records))

    def record_sizes(self, ids: np.ndarray) -> np.ndarray:
        return np.max([part.record_sizes(ids) for part in self._parts.values()], axis=0)

    def unpack(self, stored: Frames) -> Frames:
        """Checks TFRecord's frames and takes them off, since a batch cannot hold both kinds."""
        if not stored.is_framed:
            return stored
        with suppress(RowFault):
            return Frames.of(stored.payloads(), self.limits)
        outcomes: list[Bytes | Exception] = []
        for row in range(len(stored)):
            try:
                outcomes += stored[row : row + 1].payloads()
            except RowFault as fault:
                outcomes.append(fault.error)
        return Frames.checked(outcomes, self.limits)


@dataclass
class Block:
    """The bytes of one block, for one load."""

    number: int
    """Of its file."""
    file: File
    offsets: np.ndarray
    """Of all the file's records."""
    records: range
    limits: Limits
    recent: "_Recent | None"
    """Set if what is costly to make should be kept for the next load."""
    cached: CacheVisit | None

    @property
    def bounds(self) -> tuple[int, int]:
        """The offsets at which it begins and ends."""
        return int(self.offsets[self.records.start]), int(self.offsets[self.records.stop])

    def stored(
        self,
        starts: np.ndarray,
        ends: np.ndarray,
        inflate: Callable[[int, int], Bytes] | None = None,
        largest: float = math.inf,
    ) -> Frames:
        """The bytes between each start and end, but for those that are more than `largest`.

        Where offsets count inflated bytes, `inflate` gives the bytes between two.
        """
        spans, rows = make_spans(TOO_LARGE, starts, ends - starts), np.flatnonzero(ends - starts <= largest)
        gaps, is_costly = starts[rows[1:]] - ends[rows[:-1]], bool(inflate) or not self.file.has_ranges
        # A part of the block may have its share of the few requests.
        first, last = self.bounds
        are_few = len(gaps) and np.count_nonzero(gaps) * (last - first) <= _FEW_GAPS * (ends[-1] - starts[0])
        least_gap = _GAP_WORTH_ONE_OF_FEW if are_few else _GAP_WORTH_A_REQUEST
        holders: list[Bytes] = []
        for run in filter(
            len, np.split(rows, np.flatnonzero(gaps > (LARGEST_BLOCK if is_costly else least_gap)) + 1)
        ):
            start, end = int(starts[run[0]]), int(ends[run[-1]])
            spans[run, 0] = len(holders)
            spans[run, 1] -= start
            holders.append(self._read(start, end, inflate, is_costly))
        return Frames(holders, spans, self.limits, False)

    def _read(
        self, start: int, end: int, inflate: Callable[[int, int], Bytes] | None, is_costly: bool
    ) -> Bytes:
        read = inflate or partial(read_pooled, self.file)
        first, last = self.bounds
        key, read_all = (
            (self.file.identity, self.file.version, "records", first, last),
            partial(read, first, last),
        )
        if self.cached and (inflate or not self.file.is_local) and self.cached.has_room_for(last - first):
            return self.cached.read(key, start - first, end - first, read_all)
        if self.recent and is_costly and last - first <= LARGEST_BLOCK:
            return memoryview(self.recent.get(key, read_all, len))[start - first : end - first]
        return read(start, end)


def read_pooled(file: File, start: int, end: int) -> Bytes:
    file.read_into(start, buffer := buffers.empty((end - start,), np.uint8).data)
    return buffer


def through_cache(cache: ShardCache | None, load: Callable[[CacheVisit | None], Frames]) -> Frames:
    """Bytes that were damaged on their way here must not be served again."""
    if cache is None:
        return load(None)
    with cache._visit() as cached:
        frames = load(cached)
        if cached.names and not frames.is_sound():
            cached.drop()
        return frames


class _Recent:
    """The blocks last decoded for random access. Each process has its own."""

    def __init__(self) -> None:
        self._blocks: OrderedDict[object, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Recent, ()

    def get(self, key: object, make: Callable[[], T], size_of: Callable[[T], int | None]) -> T:
        """What has no size is not kept. The last is kept however large, since it may only decode whole."""
        with suppress(KeyError):
            self._blocks.move_to_end(key)
            return self._blocks[key][0]
        size = size_of(block := make())
        # Never waits: a forked process may have inherited the lock held.
        if size is not None and self._lock.acquire(blocking=False):
            self._blocks[key] = block, size
            while sum(kept[1] for kept in list(self._blocks.values())) > max(size, _REMEMBERED_BYTES):
                self._blocks.popitem(last=False)
            self._lock.release()
        return block
