"""Files of unframed records that all have one size."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._base.faults import Location
from .._base.limits import DEFAULT_LIMITS, Limits
from .._storage.file_table import FileTable
from .._storage.files import File, LocalFile, MemoryFile
from .._storage.fingerprints import fingerprint_of
from ..errors import CorruptRecordError, FormatError
from .compression.inflate import CutShort, InflateError, compression_magic, inflate
from .container import Container, Prefetcher
from .local_prefetch import LocalPrefetcher
from .record_spans import Frames, make_spans

_HELD_UNMEASURED = 32 << 20
"""Data that inflates beyond this and to many times its size is measured before it is held."""


class FixedLengthStore(Container):
    """Local plain files are read as needed. Any others are held in memory."""

    def __init__(
        self, files: Sequence[File], record_bytes: int, header_bytes: int = 0, footer_bytes: int = 0
    ) -> None:
        self.files, self.record_bytes, self._header_bytes = files, record_bytes, header_bytes
        self._counts = []
        for file in files:
            count, extra = divmod(file.size - header_bytes - footer_bytes, record_bytes)
            if extra or count < 0:
                margins = f" plus {header_bytes + footer_bytes:,} of header and footer" * bool(
                    header_bytes + footer_bytes
                )
                raise FormatError(
                    f"{file.name}: wrong size: expected a multiple of {record_bytes:,} bytes{margins}, "
                    f"found {file.size:,}"
                )
            self._counts.append(count)
        self.first_ids = np.cumsum([0, *self._counts])
        self.count = int(self.first_ids[-1])
        on_disk = [file for file in files if isinstance(file, LocalFile)]
        self._holders: Any = FileTable(on_disk)
        if len(on_disk) < len(files):
            self._holders = [file.data if isinstance(file, MemoryFile) else file.read_all() for file in files]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.files, self._counts)

    def frames(self, ids: np.ndarray) -> Frames:
        numbers = self.first_ids.searchsorted(ids, "right") - 1
        starts = (ids - self.first_ids[numbers]) * self.record_bytes + self._header_bytes
        return Frames(self._holders, make_spans(numbers, starts, self.record_bytes), DEFAULT_LIMITS)

    def prefetcher(self, threads: int, is_windowed: bool) -> Prefetcher:
        if isinstance(self._holders, FileTable):
            return LocalPrefetcher(self._holders, self.frames, is_windowed)
        return Prefetcher(self.frames)

    def close(self) -> None:
        if isinstance(self._holders, FileTable):
            self._holders.close()

    def ids_of(self, frames: Frames) -> np.ndarray:
        numbers, starts, _ = frames.spans.T
        return self.first_ids[numbers] + (starts - self._header_bytes) // self.record_bytes

    def locate(self, record_id: int) -> Location:
        number, offset, _ = self.frames(np.array([record_id])).spans[0].tolist()
        return Location(self.files[number].name, (offset - self._header_bytes) // self.record_bytes, offset)


def uncompressed(file: File, limits: Limits) -> File:
    """The file itself if it is local and plain, else its plain content in memory.

    Raw records can start with any bytes, so a magic counts only if what follows really inflates.
    """
    if not file.is_local:
        limits.check("inflated_bytes", file.size, f"{file.name}: the size to hold in memory")
        file = MemoryFile(file.name, file.read_all())
    head = file.read(0, 4)
    if not (compression := compression_magic(head)):
        return file
    pieces, size, what = [], 0, f"{file.name}: the inflated size to hold in memory"
    try:
        for piece in inflate(file.chunks(), compression):
            if not size and compression == "gzip":
                file.check_declared_size(limits)
            size += len(piece)
            limits.check("inflated_bytes", size, what)
            if size <= max(_HELD_UNMEASURED, 16 * file.size):
                pieces.append(piece)
    except InflateError as error:
        # Random bytes seldom inflate for long, and one stored block holds less than 64 KiB.
        is_long = size >= 64 << 10 or (size and file.size >= 64 and isinstance(error, CutShort))
        if is_long or (compression == "gzip" and head[2:3] == b"\x08" and (size or head[3:] < b"\x20")):
            raise CorruptRecordError(f"{file.name}: near byte offset {size}: {error}") from None
        return file
    is_whole = sum(map(len, pieces)) == size
    return MemoryFile(file.name, b"".join(pieces if is_whole else inflate(file.chunks(), compression)))
