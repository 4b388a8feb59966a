"""Plain remote TFRecord files of which only the record counts are known, as from TFDS metadata.

Such a file is one block. Where two readers meet inside it, one fetches its head and the other its tail,
counting back from the end, so that it is still downloaded about once. A wrong count would then lose or
repeat records unnoticed, so unless it `is_sure`, whoever reads the last record counts them all.
"""

from collections.abc import Sequence

import numpy as np

from ..._base import buffers
from ..._base.concurrency import Pool
from ..._base.faults import Location
from ..._storage.files import File, MemoryFile
from ..._storage.shard_cache import CacheVisit, ShardCache
from ...errors import CorruptRecordError
from ..catalog import Indexer
from ..container import Container
from ..format import HEAD_SIZE
from ..indexed import through_cache
from ..record_spans import Frames, make_spans
from .container import as_frames
from .format import TFRecord
from .framing import FRAMING_SIZE, scan
from .resync import intact_headers
from .sequential import index_plain

_SEARCHED_BYTES = 4 << 20


class CountedContainer(Container):
    can_split_blocks = False

    def __init__(
        self,
        files: Sequence[File],
        counts: Sequence[int],
        payload_bytes: int,
        indexer: Indexer,
        cache: ShardCache | None,
    ) -> None:
        """`payload_bytes`, over all the files, lets their sizes confirm the counts."""
        super().__init__(files, counts, sum(file.size for file in files), indexer.limits)
        self._indexer, self._cache = indexer, cache
        self._is_sure = self.data_size - FRAMING_SIZE * self.count == payload_bytes
        self._averages = np.array(
            [file.size // max(1, count) for file, count in zip(files, counts)], np.int64
        )
        self.block_starts, self.block_bytes = np.unique(self.first_ids), max(file.size for file in files)

    def load(self, block: int, ids: np.ndarray, remember: bool) -> Frames:
        number = int(self.file_numbers(ids[0]))
        file, count, records = self.files[number], self.counts[number], ids - self.first_ids[number]

        def load(cached: CacheVisit | None) -> Frames:
            data, (starts, ends) = _read(file, count, self._is_sure, records, self._indexer.lenient, cached)
            return as_frames(Frames([data], make_spans(0, starts, ends - starts), self.limits))

        return through_cache(self._cache, load)

    def sizes(self, ids: np.ndarray) -> np.ndarray:
        return self._averages[self.file_numbers(ids)]

    def locate(self, record_id: int) -> Location:
        number = int(self.file_numbers(np.array(record_id)))
        file, record = self.files[number], record_id - int(self.first_ids[number])
        offsets = Indexer(self._indexer.formats, self.limits, lenient=True).build_whole(file)[1].offsets
        return Location(file.name, record, int(offsets[min(record, len(offsets) - 1)]))


def _read(
    file: File, count: int, is_sure: bool, records: np.ndarray, lenient: bool, cache: CacheVisit | None
) -> tuple[memoryview, tuple[np.ndarray, np.ndarray]]:
    """Bytes that hold these sorted records, and where each starts and ends in them."""
    first, last = int(records[0]), int(records[-1])
    from_end = is_sure and count - first < last + 1
    needed = count - first if from_end else last + 1
    buffer = buffers.empty((file.size,), np.uint8)
    have, size = 0, int(file.size * min(1, (needed + 2) / count * 1.02))
    while True:
        size = min(size, file.size) if file.has_ranges else file.size
        start, end = (file.size - size, file.size - have) if from_end else (have, size)
        _fetch(file, start, end, buffer, cache)
        have, data = size, buffer.data[start:] if from_end else buffer.data[:end]
        if have == file.size:
            bounds = _bounds_of_whole(file.name, data, count, lenient)
            return data, (bounds[records], bounds[records + 1])
        bounds = _bounds_of_tail(data) if from_end else _bounds_of_head(data)
        if len(bounds) > needed:
            at = records + (len(bounds) - 1 - count if from_end else 0)
            return data, (bounds[at], bounds[at + 1])
        size = int(size * min(2, max(1.1, (needed + 2) / max(1, len(bounds) - 1)))) + 4096


def _bounds_of_whole(name: str, data: memoryview, count: int, lenient: bool) -> np.ndarray:
    starts, stop = scan(data)
    if (len(starts), stop) == (count, len(data)):
        return np.append(starts, stop)
    whole = MemoryFile(name, bytes(data))
    TFRecord.sniff(whole, whole.read(0, HEAD_SIZE))
    found = index_plain(whole, lenient=lenient)
    if len(found.offsets) - 1 != count and not found.damage:
        raise CorruptRecordError(
            f"{name}: expected the {count:,} records that its metadata lists, "
            f"found {len(found.offsets) - 1:,}"
        )
    # Records that damage has swallowed become empty spans, which fail their check.
    return np.pad(found.offsets, (0, max(0, count + 1 - len(found.offsets))), "edge")


def _bounds_of_head(data: memoryview) -> np.ndarray:
    starts, stop = scan(data)
    return starts if stop > len(data) else np.append(starts, stop)


def _bounds_of_tail(data: memoryview) -> np.ndarray:
    """Frames that end exactly at the end of the file, which those inside a payload cannot."""
    for start in intact_headers(bytes(data[:_SEARCHED_BYTES]))[:8].tolist():
        starts, stop = scan(data[start:])
        if start + stop == len(data):
            return np.append(starts, stop) + start
    return np.zeros(1, np.int64)


def _fetch(file: File, start: int, end: int, buffer: np.ndarray, cache: CacheVisit | None) -> None:
    """Pieces are aligned, so that the cache is asked for the same ones in every epoch."""
    step = (16 << 20) if file.has_ranges else max(1, file.size)

    def fetch(at: int) -> None:
        low, high = max(start, at), min(end, at + step)
        if cache and cache.has_room_for(min(step, file.size - at)):
            key = (file.identity, file.version, "bytes", at, step)
            piece = cache.read(key, low - at, high - at, lambda: file.read(at, step))
            buffer[low:high] = np.frombuffer(piece, np.uint8)
        else:
            file.read_into(low, buffer.data[low:high])

    with Pool(4, "fetch") as pool:
        pool.map(fetch, range(start - start % step, end, step))
