"""Goes through a TFRecord file from start to end, to index it or to read and check its records."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._base.concurrency import stop_if_abandoned
from ..._base.faults import FileChangedError, Location, RowFault
from ..._base.limits import Limits
from ..._storage.files import Bytes, File, LocalFile
from ..._storage.places import full_disk_reported
from ...errors import CorruptRecordError, LimitError
from ..compression import snappy
from ..compression.inflate import DEFLATED, InflateError, inflate
from ..format import Damage, Index, Progress, Run
from ..record_spans import Frames, make_spans
from .framing import FRAMING_SIZE, HEADER_SIZE, TFRECORD, fault_in, payload_length, scan
from .resync import Resync

_STRETCH_BYTES = 4 << 20


class _Stretch(NamedTuple):
    """Whole frames, with checked headers, that lie side by side in `data`."""

    first: Location
    data: bytes
    bounds: np.ndarray
    """Where each frame starts in `data`, then where the last one ends."""


def unpacked(
    chunks: Iterable[Bytes],
    compression: str,
    limits: Limits,
    *,
    window: bytes | None = None,
    salvage: bool = False,
) -> Iterator[Bytes]:
    """A compressed file's plain bytes, in pieces. `inflate` describes the other arguments."""
    if compression in DEFLATED:
        return inflate(chunks, compression, window=window, salvage=salvage)
    return snappy.decode(chunks, compression, limits, salvage)


def index_plain(file: File, *, lenient: bool, progress: Progress = int) -> Index:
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
    return Index(TFRECORD, np.concatenate([*parts, [file.size]]).astype(np.int64, copy=False), damage=damage)


def index_compressed(file: File, compression: str, limits: Limits, salvage: bool) -> Index:
    """Without seek points. With `salvage`, damage ends the file rather than raise."""
    parts, damage = [np.zeros(1, np.int64)], None
    try:
        for stretch in _stretches(file, file.chunks(), compression, limits, salvage):
            stop_if_abandoned()
            parts.append(stretch.bounds[1:] + stretch.first.offset)
    except CorruptRecordError as error:
        if not salvage or isinstance(error, FileChangedError):
            raise
        damage = str(error).removeprefix(file.name)
        parts.append(parts[-1][-1:])  # All that follows is lost, and counts as one record of no bytes.
    return Index(TFRECORD, np.concatenate(parts), compression, damage)


def walk(
    file: File, compression: str | None, limits: Limits, lenient: bool, progress: Progress
) -> Iterator[Run | Damage]:
    def chunks() -> Iterator[bytes]:
        for chunk in file.chunks():
            yield chunk
            progress(len(chunk))

    done = 0
    try:
        for stretch in _stretches(file, chunks(), compression, limits):
            for item in _checked(stretch, limits):
                if isinstance(item, Damage) and not lenient:
                    raise CorruptRecordError(f"{item.where}: {item.reason}")
                yield item
            done += len(stretch.bounds) - 1
    except CorruptRecordError as error:
        if not lenient or isinstance(error, FileChangedError | LimitError):
            raise
        with ExitStack() as stack:
            plain, ending = file, None
            if compression:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="torch_tfrecord-"))
                plain, ending = _inflated(file, compression, limits, os.path.join(folder, "inflated"))
            yield from _salvaged(plain, file.name, done, ending, limits)


def _stretches(
    file: File, chunks: Iterable[Bytes], compression: str | None, limits: Limits, salvage: bool = False
) -> Iterator[_Stretch]:
    pieces = unpacked(chunks, compression, limits, salvage=salvage) if compression else chunks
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
                yield _Stretch(where, data, bounds[: count + 1])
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


def _checked(stretch: _Stretch, limits: Limits) -> Iterator[Run | Damage]:
    (path, record, offset), view, bounds = stretch.first, memoryview(stretch.data), stretch.bounds
    try:
        payloads = Frames([view], make_spans(0, bounds[:-1], np.diff(bounds)), limits).payloads()
    except RowFault:
        for row, (start, end) in enumerate(pairwise(bounds.tolist())):
            where = Location(path, record + row, offset + start)
            if reason := fault_in(view[start:end]):
                yield Damage(where, reason, end - start)
            else:
                yield Run(
                    where, [stretch.data[start + HEADER_SIZE : end - 4]], [offset + start, offset + end]
                )
    else:
        yield Run(stretch.first, payloads, offset + bounds)


def _inflated(file: File, compression: str, limits: Limits, path: str) -> tuple[File, str | None]:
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
) -> Iterator[Run | Damage]:
    offsets = index_plain(plain, lenient=True).offsets
    count = len(offsets) - 1
    with plain.opened() as read:
        while record < count:
            where = Location(name, record, int(offsets[record]))
            size = int(offsets[record + 1]) - where.offset
            header = read(where.offset, HEADER_SIZE)
            if payload_length(header) != size - FRAMING_SIZE:
                if ending and record == count - 1:
                    yield Damage(where, ending)
                    return
                yield Damage(where, fault_in(header, size) or "", size)
                record += 1
                continue
            limits.check("record_bytes", size - FRAMING_SIZE, f"{where}: the record's size")
            last = max(record + 1, int(offsets.searchsorted(where.offset + _STRETCH_BYTES, "right")) - 1)
            if ending and last == count > record + 1:
                last -= 1  # The last may be cut, for the reason that `ending` gives.
            bounds = offsets[record : last + 1] - where.offset
            yield from _checked(_Stretch(where, read(where.offset, int(bounds[-1])), bounds), limits)
            record = last
    if ending:
        yield Damage(Location(name, count, plain.size), ending)
