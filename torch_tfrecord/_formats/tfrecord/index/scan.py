"""Finds every record of a file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...._base.concurrency import stop_if_abandoned
from ...._base.faults import FileChangedError, Location
from ...._base.limits import Limits
from ...._storage.downloads import downloaded
from ...._storage.files import File
from ....errors import CorruptRecordError, LimitError
from ...arrayrecord.footer import list_chunks
from ...compression.seek_points import POINT, SPACING, find_points
from ...snappy import framings
from ..detection import detect_compression
from ..framing import FRAMING_SIZE, HEADER_SIZE, fault_in, scan
from ..packing import ARRAY_RECORD, Packing
from ..sequential import read_runs
from .resync import Resync

Progress = Callable[[int], object]
PLAIN_BLOCK = 16 << 20  # Smaller requests cost a store and its client more than the bytes do.


class Chunking(NamedTuple):
    """Of an ArrayRecord file. Its offsets are those of each record's chunk, and its points start blocks."""

    codec: str
    is_grouped: bool
    """Whether any chunk has several records."""
    data_size: int
    """What the records would take in a plain TFRecord file."""


@dataclass
class Scan:
    offsets: np.ndarray
    """Where each record starts, then where the last one ends.

    A damaged stretch counts as one record, which fails its check when it is read.
    """
    compression: Packing | None = None
    damage: str | None = None
    """The first fault in the framing, without the path."""
    points: np.ndarray = field(default_factory=lambda: np.empty(0, POINT))
    windows: bytes = b""
    chunking: Chunking | None = None


def scan_file(
    file: File,
    limits: Limits,
    *,
    lenient: bool,
    progress: Progress = int,
    on_download: Callable[[], object] = lambda: None,
) -> Scan:
    """Checks every header. Damage raises unless `lenient`. `progress` is told of bytes done."""
    compression = detect_compression(file) if file.has_ranges else None
    if not file.is_local and compression != ARRAY_RECORD:
        on_download()
    if file.is_local or (file.has_ranges and compression in (None, ARRAY_RECORD)):
        return _scan(file, file.name, compression, limits, lenient, progress)
    # Finding seek points takes a second pass, which should not be a second download.
    with downloaded(file, progress) as copy:
        return _scan(copy, copy.copy.name, detect_compression(copy), limits, lenient, int)


def _scan(
    file: File, path: str, compression: Packing | None, limits: Limits, lenient: bool, progress: Progress
) -> Scan:
    if not compression:
        return scan_plain(file, lenient=lenient, progress=progress)
    if compression == ARRAY_RECORD:
        progress(file.size)
        return _from_own_index(file, limits, lenient)
    try:
        found = _scan_compressed(file, compression, limits, salvage=False)
    except CorruptRecordError as error:
        if not lenient or isinstance(error, FileChangedError | LimitError):
            raise
        found = _scan_compressed(file, compression, limits, salvage=True)
    if compression == "gzip" or compression == "zlib":
        found.points, found.windows = find_points(path, compression, int(found.offsets[-1]))
    else:
        found.points = framings.find_points(file, compression, int(found.offsets[-1]))
    progress(file.size)
    return found


def _from_own_index(file: File, limits: Limits, lenient: bool) -> Scan:
    bounds, counts, sizes, codec, damage = list_chunks(file, limits, lenient=lenient)
    is_grouped = bool((counts > 1).any())
    # Sizes are only declared so far. Each is checked against the limits when its chunk is read.
    positions = np.append(0, (np.minimum(sizes, 1 << 40) + FRAMING_SIZE * counts).cumsum())
    firsts = np.flatnonzero(np.diff(positions[:-1] // (2 * SPACING if is_grouped else PLAIN_BLOCK))) + 1
    points = np.zeros(len(firsts), POINT)
    points["compressed"], points["inflated"] = bounds[firsts], positions[firsts]
    offsets = bounds.repeat(np.append(counts, 2 if damage else 1))  # A lost end is a record of no bytes.
    if damage:
        damage = f"{Location('', len(offsets) - 2, int(bounds[-1]))}: {damage}"
    return Scan(offsets, ARRAY_RECORD, damage, points, b"", Chunking(codec, is_grouped, int(positions[-1])))


def scan_plain(file: File, *, lenient: bool, progress: Progress = int) -> Scan:
    # Between large records, a disk is spared by reading only the headers; a network is not.
    long_step, short_step = (1 << 20, HEADER_SIZE) if file.is_local else (16 << 20, 16 << 20)
    parts, count, at, step, damage = [], 0, 0, long_step, None
    with file.opened() as read:
        resync = Resync(read, file.size)
        while at < file.size:
            stop_if_abandoned()
            data = read(at, step)
            starts, stop = scan(data)
            is_cut = at + stop > file.size
            if is_cut:
                starts, stop = starts[:-1], int(starts[-1])
            parts.append(starts + at)
            count, end = count + len(starts), at + stop
            if is_cut or not len(starts):
                where = Location(file.name, count, end)
                message = f"{where}: {fault_in(read(end, HEADER_SIZE), file.size - end)}"
                if not lenient:
                    raise CorruptRecordError(message)
                damage = damage or message.removeprefix(file.name)
                parts.append(np.array([end]))
                count, end = count + 1, file.size if is_cut else resync.next_record(end)
                step = long_step >> 10  # More damage may follow at once.
            else:
                is_large = stop > len(starts) * (32 << 10)
                step = short_step if is_large else min(long_step, max(8 * step, 8 * stop))
            progress(end - at)
            at = end
    return Scan(np.concatenate([*parts, [file.size]]).astype(np.int64, copy=False), damage=damage)


def _scan_compressed(file: File, compression: Packing, limits: Limits, salvage: bool) -> Scan:
    parts, damage = [np.zeros(1, np.int64)], None
    try:
        for run in read_runs(file, compression, limits, salvage):
            stop_if_abandoned()
            parts.append(run.bounds[1:] + run.first.offset)
    except CorruptRecordError as error:
        if not salvage or isinstance(error, FileChangedError):
            raise
        damage = str(error).removeprefix(file.name)
        parts.append(parts[-1][-1:])  # All that follows is lost, and counts as one record of no bytes.
    return Scan(np.concatenate(parts), compression, damage)
