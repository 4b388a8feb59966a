"""Finds a file's chunks: from the index at its end, or where that is lost, by following their headers."""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..._base.concurrency import stop_if_abandoned
from ..._base.faults import FileChangedError, Location
from ..._base.limits import Limits
from ..._storage.files import Bytes, File, Reader
from ...errors import CorruptRecordError, FormatError, LimitError, TFRecordError
from . import chunks
from .chunks import BLOCK, BLOCK_HEADER, CHUNK_HEADER, Chunk

SIGNATURE = bytes.fromhex(
    "83af70d10d884a3f 0000000000000000 4000000000000000"
    "91bac23c9287e1a9 0000000000000000 e19f13c0e9b1c372 7300000000000000 0000000000000000"
)
_MAGIC = 0x71930E704FDAE05E
_POSTSCRIPT_BYTES = 4096


class NoIndexError(CorruptRecordError, FormatError):
    """The start of an ArrayRecord file and a whole Riegeli file look the same, so it is caught as either."""


class ChunkList(NamedTuple):
    bounds: np.ndarray
    """Where each chunk starts, then a place at or after the end of the last."""
    counts: np.ndarray
    sizes: np.ndarray
    """Of each chunk's records together, once decoded."""
    codec: str
    damage: str | None = None
    """Why the file's own index could not be used. Records after the last chunk may then be lost."""


def list_chunks(file: File, limits: Limits, *, lenient: bool) -> ChunkList:
    """Reads only the file's end, unless that is damaged and `lenient` is set."""
    with file.opened() as read:
        try:
            return _from_footer(read, file.size, limits)
        except FileChangedError:
            raise
        except TFRecordError as error:
            if lenient and isinstance(error, CorruptRecordError) and not isinstance(error, LimitError):
                return _from_headers(read, file, limits)._replace(damage=str(error))
            raise type(error)(f"{Location(file.name, 0, 0)}: {error}") from None


def _from_footer(read: Reader, size: int, limits: Limits) -> ChunkList:
    offset = _footer_offset(read, size, limits)
    try:
        footer = _chunk_at(read, offset, size - BLOCK)
        summary, entries, entry_sizes = _split_footer(footer, limits)
        starts, sizes, counts = _columns(entries, entry_sizes)
        bounds = np.append(starts, offset)
        rooms = np.diff(bounds)
        is_in_order = bounds[0] >= len(SIGNATURE) and (rooms >= np.maximum(counts, CHUNK_HEADER)).all()
        if not is_in_order or (len(starts), counts.sum()) != (summary.chunks, summary.records):
            raise CorruptRecordError("its chunks do not add up")
    except (FileChangedError, LimitError):
        raise
    except CorruptRecordError as error:
        raise CorruptRecordError(
            f"the ArrayRecord index at byte offset {offset} is damaged: {error}"
        ) from None
    if b"transpose:true" in summary.options:
        raise FormatError(chunks.TRANSPOSED_REFUSAL)
    kept = counts > 0
    return ChunkList(
        bounds[np.append(kept, True)], counts[kept], sizes[kept], chunks.CODEC_NAMES[footer.data[0]]
    )


def _footer_offset(read: Reader, size: int, limits: Limits) -> int:
    if size % BLOCK == 0 and size >= 2 * BLOCK:
        try:
            postscript = chunks.open_chunk(read(size - BLOCK, _POSTSCRIPT_BYTES), size - BLOCK)
            values, _ = chunks.decode(postscript, Limits(inflated_bytes=_POSTSCRIPT_BYTES), is_index=True)
            fields = _parsed("Postscript", values)  # Its three copies merge into one.
            if fields.magic == _MAGIC and fields.footer_offset < size - BLOCK:
                return fields.footer_offset
        except FileChangedError:
            raise
        except TFRecordError:
            pass
    raise NoIndexError(
        "expected an ArrayRecord index at the end of the file, found none: it is cut or damaged, its writer "
        "was never closed, or it is a plain Riegeli file, which is not read"
    )


def _chunk_at(read: Reader, offset: int, end: int) -> Chunk:
    stored = read(offset, min(BLOCK, end - offset))
    size = min(chunks.end_of(offset, CHUNK_HEADER + chunks.header_at(stored, offset).data_size), end) - offset
    return chunks.open_chunk(stored[:size] if size <= len(stored) else read(offset, size), offset)


def _split_footer(footer: Chunk, limits: Limits) -> tuple[Any, Bytes, np.ndarray]:
    """The file's summary, then the chunks' entries end to end, and the size of each."""
    values, sizes = chunks.decode(footer, limits, is_index=True)
    first = int(sizes[:1].sum())
    metadata = _parsed("Metadata", values[:first])
    if not metadata.HasField("summary"):
        raise CorruptRecordError("it has no summary")
    if metadata.summary.version != 1:
        raise FormatError("expected version 1 of ArrayRecord, found another")
    return metadata.summary, values[first:], sizes[1:]


def _columns(entries: Bytes, sizes: np.ndarray) -> np.ndarray:
    """A row each of the chunks' offsets, decoded sizes and record counts."""

    def lists_in(part: Bytes) -> tuple[Any, ...]:
        found = _parsed("Entries", part)
        return found.offsets, found.sizes, found.counts

    lists = lists_in(entries)
    if all(len(values) == len(sizes) for values in lists):
        columns = np.array([values[:] for values in lists], np.int64)
    else:  # Some entry lacks a field, which then is 0, or repeats one, and then the last counts.
        each = (lists_in(entries[start:end]) for start, end in pairwise([0, *sizes.cumsum().tolist()]))
        columns = np.array([[own[-1] if own else 0 for own in entry] for entry in each], np.int64).T
    if columns.min(initial=0) < 0:
        raise CorruptRecordError("an entry is malformed")
    return columns


def _parsed(name: str, data: Bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _messages()[name].FromString(bytes(data))
    except DecodeError:
        raise CorruptRecordError("a message in the chunk is malformed") from None


@cache
def _messages() -> dict[str, Any]:
    from ..._base.messages import build_array_record

    return build_array_record()


def _from_headers(read: Reader, file: File, limits: Limits) -> ChunkList:
    """Up to the first header that is damaged, or the first chunk that is cut."""
    if not file.is_local:
        read = _reading_ahead(read)
    found: list[tuple[int, int, int]] = []
    offset = len(SIGNATURE)
    while True:
        stop_if_abandoned()
        try:
            header = chunks.header_at(read(offset, CHUNK_HEADER + BLOCK_HEADER), offset)
        except FileChangedError:
            raise
        except CorruptRecordError:
            break
        end = chunks.next_offset(offset, header)
        if header.kind == chunks.TRANSPOSED:
            raise FormatError(f"{Location(file.name, 0, offset)}: {chunks.TRANSPOSED_REFUSAL}")
        if end > file.size or (
            header.records == len(found) + 1 and _is_footer(read, offset, end, file, limits)
        ):
            break
        if header.kind == chunks.SIMPLE and header.records:
            found.append((offset, header.records, min(header.decoded_size, 1 << 62)))
        offset = end
    starts, counts, sizes = np.array(found, np.int64).reshape(-1, 3).T
    return ChunkList(np.append(starts, min(offset, file.size)), counts, sizes, "unknown")


def _is_footer(read: Reader, offset: int, end: int, file: File, limits: Limits) -> bool:
    """It is a chunk like any other, with a record for each of those and one more."""
    try:
        if offset == _footer_offset(read, file.size, limits):
            return True
    except NoIndexError:
        pass
    try:
        chunk = _chunk_at(read, offset, end)
        return _split_footer(chunk, limits)[0].chunks == chunk.header.records - 1
    except FileChangedError:
        raise
    except TFRecordError:
        return False


def _reading_ahead(read: Reader) -> Reader:
    """So that each header is not a request of its own."""
    first, held = 0, b""

    def read_held(start: int, size: int) -> bytes:
        nonlocal first, held
        if not first <= start <= start + size <= first + len(held):
            first, held = start, read(start, max(size, 16 << 20))
        return held[start - first : start - first + size]

    return read_held
