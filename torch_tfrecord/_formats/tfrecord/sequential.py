"""Reads a file from start to end, with no index."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from ..._base.faults import Location, RowFault
from ..._base.limits import DEFAULT_LIMITS, Limits
from ..._storage.files import Bytes, File
from ..._storage.paths import Paths, StorageOptions, find_files, warn_of_unused_options
from ...errors import CorruptRecordError, LimitError
from ..arrayrecord.sequential import chunk_runs
from ..compression.inflate import InflateError
from ..record_spans import Frames, Run, make_spans
from .detection import detect_compression
from .framing import FRAMING_SIZE, HEADER_SIZE, fault_in, payload_length, scan
from .packing import ARRAY_RECORD, Packing, unpacked


def read_records(
    files: Paths, *, storage_options: StorageOptions = None, limits: Limits = DEFAULT_LIMITS
) -> Iterator[bytes]:
    """Yield each record's payload in file order, with both CRCs checked.

    Damage raises `CorruptRecordError` after the records that precede it.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these. Compression is found from content.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> payloads = list(ttr.read_records("data.tfrecord"))
        >>> len(payloads), type(payloads[0])
        (100, <class 'bytes'>)
    """
    warn_of_unused_options(storage_options, files)
    found = find_files(files, storage_options)
    return (payload for file in found for payload in read_file(file, limits))


def read_file(file: File, limits: Limits) -> Iterator[bytes]:
    for run in read_runs(file, detect_compression(file), limits):
        frames = Frames([memoryview(run.data)], make_spans(0, run.bounds[:-1], np.diff(run.bounds)), limits)
        try:
            yield from frames.payloads()
        except RowFault as fault:
            yield from frames[: fault.row].payloads()
            raise fault.located(run.locate(fault.row)) from None


def read_runs(
    file: File, compression: Packing | None, limits: Limits, salvage: bool = False
) -> Iterator[Run]:
    if compression == ARRAY_RECORD:
        yield from cast(Iterator[Run], chunk_runs(file, limits, lenient=False))
        return
    pieces = unpacked(file.chunks(), compression, limits, salvage=salvage) if compression else file.chunks()
    where = Location(file.name, 0, 0)
    pending: list[Bytes] = []
    have, need = 0, HEADER_SIZE
    try:
        for piece in pieces:
            pending.append(piece)
            have += len(piece)
            if have < need:
                continue
            data = b"".join(pending)
            starts, stop = scan(data)
            bounds = np.append(starts, stop)
            fits = (bounds[1:] <= have) & (np.diff(bounds) - FRAMING_SIZE <= limits.record_bytes)
            count = len(fits) if fits.all() else int(fits.argmin())
            if count:
                yield Run(where, data, bounds[: count + 1])
            used = int(bounds[count])
            where = Location(file.name, where.record + count, where.offset + used)
            pending, have = [data[used:]], have - used
            need = _size_of_next(pending[0], where, None if compression else file.size - where.offset, limits)
    except InflateError as error:
        raise CorruptRecordError(f"{where}: {error}") from None
    except LimitError as error:
        raise LimitError(f"{where}: {error}") from None
    if have:
        raise CorruptRecordError(f"{where}: {fault_in(b''.join(pending))}")


def _size_of_next(data: Bytes, where: Location, available: int | None, limits: Limits) -> int:
    if len(data) < HEADER_SIZE:
        return HEADER_SIZE
    length = payload_length(data)
    if length is None or (available is not None and length + FRAMING_SIZE > available):
        raise CorruptRecordError(f"{where}: {fault_in(data, available)}")
    limits.check("record_bytes", length, "the record's size")
    return length + FRAMING_SIZE
