"""Reads records from a plain remote file of which only the record count is known.

Such a file is one block. Where two readers meet inside it, one fetches its head and the other its tail,
counting back from the end, so that it is still downloaded about once. A wrong count would then lose or
repeat records unnoticed, so unless it `is_sure`, whoever reads the last record counts them all.
"""

import numpy as np

from ..errors import CorruptRecordError
from .files import File, MemoryFile
from .framing import scan
from .pool import Pool
from .resync import intact_headers
from .scan import scan_plain
from .shard_cache import CacheVisit
from .sniff import detect_compression

_SEARCHED_BYTES = 4 << 20


def read_unindexed(
    file: File, count: int, is_sure: bool, records: np.ndarray, lenient: bool, cache: CacheVisit | None
) -> tuple[bytes, tuple[np.ndarray, np.ndarray]]:
    """Bytes that hold these sorted records, and where each starts and ends in them."""
    first, last = int(records[0]), int(records[-1])
    from_end = is_sure and count - first < last + 1
    needed = count - first if from_end else last + 1
    data, size = b"", int(file.size * min(1, (needed + 2) / count * 1.02))
    while size < file.size and file.has_ranges:
        if from_end:
            data = _fetch(file, file.size - size, file.size - len(data), cache) + data
        else:
            data += _fetch(file, len(data), size, cache)
        bounds = _bounds_of_tail(data) if from_end else _bounds_of_head(data)
        if len(bounds) > needed:
            at = records + (len(bounds) - 1 - count if from_end else 0)
            return data, (bounds[at], bounds[at + 1])
        size = int(size * min(2, max(1.1, (needed + 2) / max(1, len(bounds) - 1))))
    rest = (
        _fetch(file, 0, file.size - len(data), cache)
        if from_end
        else _fetch(file, len(data), file.size, cache)
    )
    whole = MemoryFile(file.name, rest + data if from_end else data + rest)
    detect_compression(whole)
    found = scan_plain(whole, lenient=lenient)
    if len(found.offsets) - 1 != count and not found.damage:
        raise CorruptRecordError(
            f"{file.name}: expected the {count:,} records that its metadata lists, "
            f"found {len(found.offsets) - 1:,}"
        )
    # Records that damage has swallowed become empty spans, which fail their check.
    bounds = np.pad(found.offsets, (0, max(0, count + 1 - len(found.offsets))), "edge")
    return whole.data, (bounds[records], bounds[records + 1])


def _bounds_of_head(data: bytes) -> np.ndarray:
    starts, stop = scan(data)
    return starts if stop > len(data) else np.append(starts, stop)


def _bounds_of_tail(data: bytes) -> np.ndarray:
    """Frames that end exactly at the end of the file, which those inside a payload cannot."""
    for start in intact_headers(data[:_SEARCHED_BYTES])[:8].tolist():
        starts, stop = scan(memoryview(data)[start:])
        if start + stop == len(data):
            return np.append(starts, stop) + start
    return np.zeros(1, np.int64)


def _fetch(file: File, start: int, end: int, cache: CacheVisit | None) -> bytes:
    """Pieces are aligned, so that the cache is asked for the same ones in every epoch."""
    step = (4 << 20) if file.has_ranges else max(1, file.size)

    def piece(at: int) -> bytes:
        low, high = max(start, at), min(end, at + step)
        if cache is None or not cache.has_room_for(min(step, file.size - at)):
            return file.read(low, high - low)
        return bytes(
            cache.read(
                (file.identity, file.version, "bytes", at), low - at, high - at, lambda: file.read(at, step)
            )
        )

    with Pool(8, "fetch") as pool:
        return b"".join(pool.map(piece, range(start - start % step, end, step)))
