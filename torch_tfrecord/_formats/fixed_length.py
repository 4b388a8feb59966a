"""Files of unframed records that all have one size."""

from collections.abc import Sequence

import numpy as np

from .._base.faults import Location
from .._base.limits import DEFAULT_LIMITS, Limits
from .._storage.file_table import FileTable
from .._storage.files import Bytes, File, LocalFile, MemoryFile
from ..errors import CorruptRecordError, FormatError
from .compression.inflate import CutShort, InflateError, compression_magic, inflate
from .container import Container
from .record_spans import Frames, make_spans

_HELD_UNMEASURED = 32 << 20
"""Data that inflates beyond this and to many times its size is measured before it is held."""


class FixedLengthStore(Container):
    """Local plain files are read as needed. Any others are held in memory."""

    def __init__(
        self, files: Sequence[File], record_bytes: int, header_bytes: int = 0, footer_bytes: int = 0
    ) -> None:
        counts, margins = [], header_bytes + footer_bytes
        for file in files:
            count, extra = divmod(file.size - margins, record_bytes)
            if extra or count < 0:
                besides = f" plus {margins:,} of header and footer" * bool(margins)
                raise FormatError(
                    f"{file.name}: wrong size: expected a multiple of {record_bytes:,} bytes{besides}, "
                    f"found {file.size:,}"
                )
            counts.append(count)
        super().__init__(files, counts, sum(counts) * record_bytes, DEFAULT_LIMITS)
        self.record_bytes, self._header_bytes = record_bytes, header_bytes
        on_disk = [file for file in files if isinstance(file, LocalFile)]
        self.table = FileTable(on_disk) if len(on_disk) == len(files) else None
        self._holders: FileTable | list[Bytes] = self.table or [
            file.data if isinstance(file, MemoryFile) else file.read_all() for file in files
        ]

    def stored(self, ids: np.ndarray) -> Frames:
        numbers = self.file_numbers(ids)
        starts = (ids - self.first_ids[numbers]) * self.record_bytes + self._header_bytes
        return Frames(self._holders, make_spans(numbers, starts, self.record_bytes), self.limits, False)

    def ids_of(self, frames: Frames) -> np.ndarray:
        numbers, starts, _ = frames.spans.T
        return self.first_ids[numbers] + (starts - self._header_bytes) // self.record_bytes

    def locate(self, record_id: int) -> Location:
        number, offset, _ = self.stored(np.array([record_id])).spans[0].tolist()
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
