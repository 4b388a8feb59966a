"""Goes through a whole file, past any damage, with no index."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._base.faults import FileChangedError, Location, RowFault
from .._base.limits import Limits
from .._formats.arrayrecord.sequential import chunk_runs
from .._formats.compression.inflate import InflateError
from .._formats.record_spans import Frames, Run, make_spans
from .._formats.tfrecord.framing import FRAMING_SIZE, HEADER_SIZE, fault_in, payload_length
from .._formats.tfrecord.index.scan import Progress, scan_plain
from .._formats.tfrecord.packing import ARRAY_RECORD, Packing, unpacked
from .._formats.tfrecord.sequential import read_runs
from .._storage.files import File, LocalFile
from .._storage.places import full_disk_reported
from ..errors import CorruptRecordError, LimitError

_RUN_BYTES = 4 << 20


@dataclass(frozen=True)
class Fault:
    """A damaged place in a file.

    `record` counts from 0 in its file, a damaged stretch as one. `offset` counts uncompressed bytes.

    Example:
        >>> from torch_tfrecord import tools
        >>> with open("data.tfrecord", "ab") as file:
        ...     _ = file.write(b"junk")
        >>> tools.verify("data.tfrecord").faults[0].record
        100
    """

    path: str
    record: int
    offset: int
    reason: str
    size: int | None = None
    """The bytes that it spoils, where that is known."""

    def __str__(self) -> str:
        return f"{Location(self.path, self.record, self.offset)}: {self.reason}"


def walk(
    file: File, compression: Packing | None, limits: Limits, progress: Progress
) -> Iterator[Run | Fault]:
    """Runs of records with both CRCs checked, and the faults between them. A `LimitError` is raised."""
    if compression == ARRAY_RECORD:
        yield from _walk_chunks(file, limits, progress)
        return
    done = 0
    try:
        for run in read_runs(_Metered(file, progress), compression, limits):
            yield from _checked(run, limits)
            done += len(run.bounds) - 1
    except (FileChangedError, LimitError):
        raise
    except CorruptRecordError:
        with ExitStack() as stack:
            plain, ending = file, None
            if compression:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="torch_tfrecord-"))
                plain, ending = _inflated(file, compression, limits, os.path.join(folder, "inflated"))
            yield from _salvaged(plain, file.name, done, ending, limits)


def _walk_chunks(file: File, limits: Limits, progress: Progress) -> Iterator[Run | Fault]:
    reached = 0
    for item in chunk_runs(file, limits, lenient=True):
        where = item[0]
        progress(where.offset - reached)
        reached = where.offset
        yield item if isinstance(item, Run) else Fault(*where, str(item[2]), item[1])
    progress(file.size - reached)


def _checked(run: Run, limits: Limits) -> Iterator[Run | Fault]:
    (path, record, offset), data, bounds, _ = run
    view = memoryview(data)
    try:
        Frames([view], make_spans(0, bounds[:-1], np.diff(bounds)), limits).payloads()
    except RowFault:
        for row, (start, end) in enumerate(pairwise(bounds.tolist())):
            where = Location(path, record + row, offset + start)
            reason = fault_in(view[start:end])
            yield (
                Fault(*where, reason, end - start)
                if reason
                else Run(where, data[start:end], bounds[row : row + 2] - start)
            )
    else:
        yield run


def _inflated(file: File, compression: Packing, limits: Limits, path: str) -> tuple[File, str | None]:
    """All that can be inflated, and why that is not everything."""
    ending = None
    with full_disk_reported(path), open(path, "wb") as stream:
        try:
            stream.writelines(unpacked(file.chunks(), compression, limits, salvage=True))
        except InflateError as error:
            ending = f"{error}; nothing after this can be read"
    return LocalFile(path), ending


def _salvaged(
    plain: File, name: str, record: int, ending: str | None, limits: Limits
) -> Iterator[Run | Fault]:
    offsets = scan_plain(plain, lenient=True).offsets
    count = len(offsets) - 1
    with plain.opened() as read:
        while record < count:
            where = Location(name, record, int(offsets[record]))
            size = int(offsets[record + 1]) - where.offset
            header = read(where.offset, HEADER_SIZE)
            if payload_length(header) != size - FRAMING_SIZE:
                if ending and record == count - 1:
                    yield Fault(*where, ending)
                    return
                yield Fault(*where, fault_in(header, size) or "", size)
                record += 1
                continue
            limits.check("record_bytes", size - FRAMING_SIZE, f"{where}: the record's size")
            last = max(record + 1, int(offsets.searchsorted(where.offset + _RUN_BYTES, "right")) - 1)
            if ending and last == count > record + 1:
                last -= 1  # The last may be cut, for the reason that `ending` gives.
            bounds = offsets[record : last + 1] - where.offset
            yield from _checked(Run(where, read(where.offset, int(bounds[-1])), bounds), limits)
            record = last
    if ending:
        yield Fault(name, count, plain.size, ending)


class _Metered(File):
    def __init__(self, file: File, progress: Progress) -> None:
        self.name, self.size, self.version = file.name, file.size, file.version
        self._file, self._progress = file, progress

    def read(self, start: int, size: int) -> bytes:
        return self._file.read(start, size)

    def chunks(self) -> Iterator[bytes]:
        for chunk in self._file.chunks():
            yield chunk
            self._progress(len(chunk))
