"""An index as it is stored: in the cache, and in the sidecars that lie beside the data.

A plain TFRecord file's sidecar is the text that DALI and `tfrecord` read. All others are named arrays.
"""

import io
import os
import warnings
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from .._storage.array_cache import CacheEntry
from .._storage.array_file import (
    MAGIC,
    ArrayReader,
    Arrays,
    InvalidArrays,
    Notes,
    checked,
    encode_arrays,
    read_header,
)
from .._storage.files import File
from .._storage.fingerprints import content_stamp
from .compression.seek_points import POINT, WINDOW_SIZE
from .format import Index
from .tfrecord.framing import FRAMING_SIZE, HEADER_SIZE, TFRECORD, payload_length

T = TypeVar("T")
_FIRST_MAGIC = b"TTRINDEX"  # Starts the sidecars that releases 0.1.0 and 0.2.0 wrote.
_NO_POINTS = np.empty(0, POINT)


def as_arrays(index: Index) -> tuple[Arrays, Notes]:
    arrays = {
        "points": index.points.view(np.uint8),
        "offsets": index.offsets.astype("<i8", copy=False),
        "windows": np.frombuffer(index.windows, np.uint8),
    }
    return arrays, {
        "format": index.format,
        "compression": index.compression,
        "damage": index.damage,
        "records": len(index.offsets) - 1,
        "bytes": int(index.offsets[-1]),
        "data_size": index.data_size,
        "is_grouped": index.is_grouped,
    }


def _index_in(stored: ArrayReader) -> Index:
    return _checked_index(stored.notes, *stored.arrays(["points", "offsets", "windows"]).values())


def _index_in_first_format(content: bytes, stamp: str) -> Index:
    """The arrays follow the header end to end. ArrayRecord counted as a compression then."""

    def read(start: int, size: int) -> bytes:
        return content[start : start + size]

    header, start = read_header(read, _FIRST_MAGIC, stamp)
    try:
        points = checked(read, start, header["points"] * POINT.itemsize, header["points_crc"])
        offsets = checked(read, start + len(points), 8 * (header["records"] + 1), header["offsets_crc"])
        notes = {**header, "format": TFRECORD, "data_size": None, "is_grouped": False}
        if header["compression"] == "arrayrecord":
            codec, is_grouped, data_size = header["chunking"]
            notes.update(format="ArrayRecord", compression=codec, is_grouped=is_grouped, data_size=data_size)
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidArrays("it is damaged") from error
    windows = np.frombuffer(content, np.uint8)[start + len(points) + len(offsets) :]
    return _checked_index(notes, np.frombuffer(points, np.uint8), np.frombuffer(offsets, "<i8"), windows)


def _checked_index(notes: Notes, points: np.ndarray, offsets: np.ndarray, windows: np.ndarray) -> Index:
    """A sidecar comes from elsewhere, and its checksums show only that it is as it was written."""
    try:
        named = {name: notes[name] for name in ("format", "compression", "damage", "data_size", "is_grouped")}
        index = Index(offsets=offsets, points=points.view(POINT), windows=windows.tobytes(), **named)
        is_covered = offsets[-1] == notes["bytes"] and (offsets[0] == 0 or index.format != TFRECORD)
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise InvalidArrays("it is damaged") from error
    if offsets.dtype != "<i8" or not is_covered or (np.diff(offsets, prepend=0) < 0).any():
        raise InvalidArrays("its offsets do not cover the file in order")
    for point, crc in enumerate(
        index.points["window_crc"].tolist() if _has_windows(index.compression) else ()
    ):
        checked(
            lambda start, size: index.windows[start : start + size], point * WINDOW_SIZE, WINDOW_SIZE, crc
        )
    return index


def _has_windows(compression: str | None) -> bool:
    """Whether a block can refer to the data before it."""
    return compression in ("gzip", "zlib")


@dataclass(slots=True)
class CachedIndex:
    """The small part of a cached index. Offsets and windows stay in the cache until they are needed.

    Its methods raise `InvalidArrays` if the entry was damaged or deleted since.
    """

    entry: CacheEntry
    format: str
    compression: str | None
    damage: str | None
    count: int
    data_size: int
    is_grouped: bool
    points: np.ndarray
    offsets_crc: int

    @classmethod
    def read(cls, entry: CacheEntry, stored: ArrayReader) -> "CachedIndex":
        notes, points = stored.notes, stored.array("points")
        return cls(
            entry,
            notes["format"],
            notes["compression"],
            notes["damage"],
            notes["records"],
            notes["bytes"] if notes["data_size"] is None else notes["data_size"],
            notes["is_grouped"],
            points.view(POINT) if len(points) else _NO_POINTS,
            stored.crc_of("offsets"),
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

    def whole(self) -> Index:
        return _required(self.entry.load(_index_in))


def _required(found: T | None) -> T:
    if found is None:
        raise InvalidArrays("it is no longer in the cache")
    return found


def sidecar_names(file: File) -> list[str]:
    name = os.path.basename(file.name)
    stem = os.path.splitext(name)[0]
    return list(
        dict.fromkeys([f"{name}.idx", f"{name}.index", f"{stem}.tfindex", f"{stem}.index", f"{stem}.idx"])
    )


def encode_sidecar(file: File, index: Index) -> tuple[str, bytes]:
    """The suffix to add to the file's name, and the content."""
    if index.compression or index.format != TFRECORD:
        arrays, notes = as_arrays(index)
        return ".index", encode_arrays(arrays, content_stamp(file), notes)
    lines = zip(index.offsets.tolist(), np.diff(index.offsets).tolist())
    return ".idx", "".join(f"{offset} {size}\n" for offset, size in lines).encode()


def read_sidecar(file: File, sidecar: File) -> Index:
    """Raises `InvalidArrays` unless the sidecar describes this file."""
    content = sidecar.read_all()
    if content.startswith(MAGIC):
        return _index_in(ArrayReader.of_bytes(content, content_stamp(file)))
    if content.startswith(_FIRST_MAGIC):
        return _index_in_first_format(content, content_stamp(file))
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of a file with no lines.
            lines = np.loadtxt(io.StringIO(content.decode("utf-8-sig"), None), np.int64, ndmin=2)
        starts, sizes = lines.T if len(lines) else np.empty((2, 0), np.int64)
    except ValueError:
        raise InvalidArrays('expected lines of "offset length"') from None
    offsets = np.append(starts, file.size)
    if offsets[0] != 0 or (sizes < FRAMING_SIZE).any() or (np.diff(offsets) != sizes).any():
        raise InvalidArrays(f"its records do not cover the file's {file.size:,} bytes end to end")
    # Reads check every header against the index. A sample here turns most faults into a new index instead.
    checks = min(len(starts), 64 if file.is_local else 2) * file.has_ranges
    with file.opened() as read:
        for record in np.linspace(0, len(starts) - 1, checks).astype(int).tolist():
            if payload_length(read(int(starts[record]), HEADER_SIZE)) != sizes[record] - FRAMING_SIZE:
                raise InvalidArrays(f"record {record} is not where it says")
    return Index(TFRECORD, offsets)
