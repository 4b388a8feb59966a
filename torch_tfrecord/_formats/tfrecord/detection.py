"""Tells the forms of TFRecord and ArrayRecord files from each other and from other files, by content."""

from collections.abc import Iterator
from contextlib import closing

from ..._base.faults import Location
from ..._storage.files import File
from ...errors import FormatError
from ..arrayrecord.footer import is_array_record
from ..compression.inflate import Compression, InflateError, compression_magic, inflate
from ..other_kinds import looks_like
from ..snappy import framings
from .framing import FRAMING_SIZE, HEADER_SIZE, payload_length, stored_crc
from .index.resync import intact_headers, mended_length
from .packing import ARRAY_RECORD, Packing

_HEAD_SIZE = 4096
_SEARCH_SIZE = 4 << 20


def detect_compression(file: File) -> Packing | None:
    """None for a plain file. Raises `FormatError` unless it is a file of records, whole or damaged."""
    head = file.read(0, _HEAD_SIZE)
    if is_array_record(file, head):
        return ARRAY_RECORD
    # The CRC comes first, because some lengths of a first record spell a compression magic.
    if _starts_with_header(head):
        return None
    if compression := compression_magic(head):
        inflated, failed = _inflated_head(file, head, compression)
        if failed or _starts_with_header(inflated) or _is_cut_header(inflated):
            # About one in a thousand other files begins with zlib's magic.
            if inflated or not failed or compression == "gzip" or file.size < _HEAD_SIZE:
                return compression
        else:
            found = looks_like(inflated) or "something else"
            raise _not_ours(file, f"it is {compression}-compressed, and holds {found}")
    if framing := _snappy_framing(head):
        return framing
    if kind := looks_like(head):
        raise _not_ours(file, f"it looks like {kind}")
    if _is_cut_header(head) or _has_damaged_start(file):
        return None
    if file.size % 3073 == 0 or file.size % 3074 == 0:
        raise _not_ours(file, "its size fits CIFAR's binary records; read it with CifarBinaryDataset")
    raise _not_ours(file, "its first length's CRC does not match, and no other record is near")


def _snappy_framing(head: bytes) -> framings.Framing | None:
    """These files have no magic, so the test is whether the first block decodes to a header."""
    if head == framings.EMPTY_HADOOP_FILE:
        return "hadoop-snappy"
    for framing in framings.FRAMINGS:
        if (start := framings.first_bytes(head, framing, HEADER_SIZE)) and _starts_with_header(start):
            return framing
    return None


def _not_ours(file: File, reason: str) -> FormatError:
    return FormatError(f"{Location(file.name, 0, 0)}: not a TFRecord file: {reason}")


def _inflated_head(file: File, head: bytes, compression: Compression) -> tuple[bytes, bool]:
    def chunks() -> Iterator[bytes]:
        yield head
        for start in range(len(head), file.size, 64 << 10):
            yield file.read(start, 64 << 10)

    found = b""
    try:
        with closing(inflate(chunks(), compression, salvage=True)) as pieces:  # type: ignore[type-var]
            for piece in pieces:
                found += piece[:_HEAD_SIZE]
                if len(found) >= 512:
                    break
    except InflateError:
        return found, True
    return found, False


def _starts_with_header(head: bytes) -> bool:
    return not head or payload_length(head) is not None or mended_length(head) is not None


def _is_cut_header(head: bytes) -> bool:
    return len(head) < HEADER_SIZE and not any(head[4:8]) and not looks_like(head)


def _has_damaged_start(file: File) -> bool:
    data = file.read(0, _SEARCH_SIZE)
    is_one_record = len(data) > FRAMING_SIZE and stored_crc(data[HEADER_SIZE:-4]) == data[-4:]
    return is_one_record or len(intact_headers(data)) > 0
