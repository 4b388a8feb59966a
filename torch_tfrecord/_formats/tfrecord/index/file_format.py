"""A file's index as named arrays, which the cache and the sidecars of compressed files hold."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ...._storage.array_cache import CacheEntry
from ...._storage.array_file import ArrayReader, Arrays, InvalidArrays, Notes, checked, read_header
from ...compression.seek_points import POINT, WINDOW_SIZE
from ..packing import ARRAY_RECORD, PACKINGS, Packing
from .scan import Chunking, Scan

T = TypeVar("T")
FIRST_MAGIC = b"TTRINDEX"
"""Starts the sidecars that releases 0.1.0 and 0.2.0 wrote."""
_NO_POINTS = np.empty(0, POINT)


def as_arrays(scan: Scan) -> tuple[Arrays, Notes]:
    arrays = {
        "points": scan.points.view(np.uint8),
        "offsets": scan.offsets.astype("<i8", copy=False),
        "windows": np.frombuffer(scan.windows, np.uint8),
    }
    return arrays, {
        "compression": scan.compression,
        "damage": scan.damage,
        "records": len(scan.offsets) - 1,
        "bytes": int(scan.offsets[-1]),
        "chunking": scan.chunking,
    }


def scan_in(stored: ArrayReader) -> Scan:
    return _checked_scan(stored.notes, *stored.arrays(["points", "offsets", "windows"]).values())


def scan_in_first_format(content: bytes, stamp: str) -> Scan:
    """The header has the same notes. The arrays follow it end to end."""

    def read(start: int, size: int) -> bytes:
        return content[start : start + size]

    header, start = read_header(read, FIRST_MAGIC, stamp)
    try:
        points = checked(read, start, header["points"] * POINT.itemsize, header["points_crc"])
        offsets = checked(read, start + len(points), 8 * (header["records"] + 1), header["offsets_crc"])
    except (KeyError, TypeError) as error:
        raise InvalidArrays("it is damaged") from error
    windows = np.frombuffer(content, np.uint8)[start + len(points) + len(offsets) :]
    return _checked_scan(header, np.frombuffer(points, np.uint8), np.frombuffer(offsets, "<i8"), windows)


def _checked_scan(notes: Notes, points: np.ndarray, offsets: np.ndarray, windows: np.ndarray) -> Scan:
    """A sidecar comes from elsewhere, and its checksums show only that it is as it was written."""
    try:
        compression = notes["compression"]
        chunking = Chunking(*notes["chunking"]) if compression == ARRAY_RECORD else None
        scan = Scan(offsets, compression, notes["damage"], points.view(POINT), windows.tobytes(), chunking)
        is_covered = chunking or (offsets[0] == 0 and offsets[-1] == notes["bytes"])
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InvalidArrays("it is damaged") from error
    if compression not in (None, *PACKINGS):
        raise InvalidArrays("it is damaged, or from a later release")
    if offsets.dtype != "<i8" or not is_covered or (np.diff(offsets) < 0).any():
        raise InvalidArrays("its offsets do not cover the file in order")
    for point, crc in enumerate(scan.points["window_crc"].tolist() if _has_windows(compression) else ()):
        checked(lambda start, size: scan.windows[start : start + size], point * WINDOW_SIZE, WINDOW_SIZE, crc)
    return scan


def _has_windows(compression: Packing | None) -> bool:
    """Whether a block can refer to the data before it."""
    return compression in ("gzip", "zlib")


@dataclass(slots=True)
class FileIndex:
    """The small part of a cached index. Offsets and windows stay in the cache until they are needed.

    Its methods raise `InvalidArrays` if the entry was damaged or deleted since.
    """

    entry: CacheEntry
    compression: Packing | None
    damage: str | None
    count: int
    data_size: int
    points: np.ndarray
    offsets_crc: int
    chunking: Chunking | None = None

    @classmethod
    def read(cls, entry: CacheEntry, stored: ArrayReader) -> "FileIndex":
        notes, points = stored.notes, stored.array("points")
        chunking = notes["chunking"] and Chunking(*notes["chunking"])
        return cls(
            entry,
            notes["compression"],
            notes["damage"],
            notes["records"],
            chunking.data_size if chunking else notes["bytes"],
            points.view(POINT) if len(points) else _NO_POINTS,
            stored.crc_of("offsets"),
            chunking,
        )

    def offsets(self) -> np.ndarray:
        def read(stored: ArrayReader) -> np.ndarray | None:
            return stored.array("offsets") if stored.crc_of("offsets") == self.offsets_crc else None

        return _required(self.entry.load(read))

    def window(self, point: int) -> bytes:
        if not _has_windows(self.compression):
            return b""
        place = point * WINDOW_SIZE, WINDOW_SIZE, int(self.points[point]["window_crc"])
        return _required(self.entry.load(lambda stored: stored.part("windows", *place)))

    def can_seek(self, offset: int) -> bool:
        """Whether the window that leads to this inflated offset is still sound in the cache."""
        try:
            point = int(self.points["inflated"].searchsorted(offset, "right"))
            if point:
                self.window(point - 1)
        except InvalidArrays:
            return False
        return True

    def as_scan(self) -> Scan:
        return _required(self.entry.load(scan_in))


def _required(found: T | None) -> T:
    if found is None:
        raise InvalidArrays("it is no longer in the cache")
    return found
