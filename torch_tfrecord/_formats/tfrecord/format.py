"""TFRecord as a format, and how its forms are told from each other and from other files, by content."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Self

from ..._base.faults import FileChangedError, Location
from ..._base.limits import Limits
from ..._storage.downloads import downloaded
from ..._storage.files import File
from ..._storage.shard_cache import ShardCache
from ...errors import CorruptRecordError, FormatError, LimitError
from ..catalog import Catalog
from ..compression import seek_points, snappy
from ..compression.inflate import DEFLATED, Compression, InflateError, compression_magic, inflate
from ..format import HEAD_SIZE, Damage, Format, Index, Progress, Run, looks_like
from . import sequential
from .container import TFRecordContainer
from .framing import FRAMING_SIZE, HEADER_SIZE, TFRECORD, payload_length, stored_crc
from .resync import intact_headers, mended_length

_SEARCH_SIZE = 4 << 20


@dataclass(frozen=True)
class TFRecord(Format):
    name = TFRECORD
    compressions = (None, "gzip", "zlib", *snappy.FRAMINGS)
    compression: str | None = None

    @classmethod
    def sniff(cls, file: File, head: bytes) -> Self:
        """It has no magic, so it is asked last, and raises `FormatError` rather than give None."""
        return cls(_compression_of(file, head))

    @classmethod
    def open(cls, catalog: Catalog, cache: ShardCache | None) -> TFRecordContainer:
        return TFRecordContainer(catalog, cache)

    def index(self, file: File, limits: Limits, lenient: bool, progress: Progress) -> Index:
        if not (compression := self.compression):
            return sequential.index_plain(file, lenient=lenient, progress=progress)
        if (
            not file.is_local
        ):  # Finding seek points takes a second pass, which should not be a second download.
            with downloaded(file, progress) as copy:
                return self.index(copy, limits, lenient, int)
        try:
            found = sequential.index_compressed(file, compression, limits, salvage=False)
        except CorruptRecordError as error:
            if not lenient or isinstance(error, FileChangedError | LimitError):
                raise
            found = sequential.index_compressed(file, compression, limits, salvage=True)
        if compression in DEFLATED:
            found.points, found.windows = seek_points.find_points(
                file.address, compression, int(found.offsets[-1])
            )
        else:
            found.points = snappy.find_points(file, compression, int(found.offsets[-1]))
        progress(file.size)
        return found

    def walk(self, file: File, limits: Limits, lenient: bool, progress: Progress) -> Iterator[Run | Damage]:
        return sequential.walk(file, self.compression, limits, lenient, progress)


def _compression_of(file: File, head: bytes) -> str | None:
    # The CRC comes first, because some lengths of a first record spell a compression magic.
    if _starts_with_header(head):
        return None
    if compression := compression_magic(head):
        inflated, failed = _inflated_head(file, head, compression)
        if failed or _starts_with_header(inflated) or _is_cut_header(inflated):
            # About one in a thousand other files begins with zlib's magic.
            if inflated or not failed or compression == "gzip" or file.size < HEAD_SIZE:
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


def _snappy_framing(head: bytes) -> str | None:
    """These files have no magic, so the test is whether the first block decodes to a header."""
    if head == snappy.EMPTY_HADOOP_FILE:
        return "hadoop-snappy"
    for framing in snappy.FRAMINGS:
        if (start := snappy.first_bytes(head, framing, HEADER_SIZE)) and _starts_with_header(start):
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
                found += piece[:HEAD_SIZE]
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
