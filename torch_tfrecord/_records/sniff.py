"""Tells plain, gzip and zlib TFRecord files from each other and from other files, by content."""

import re
from collections.abc import Iterator
from contextlib import closing

from ..errors import FormatError
from .faults import Location
from .files import File
from .framing import FRAMING_SIZE, HEADER_SIZE, payload_length, stored_crc
from .inflate import Compression, InflateError, compression_magic, inflate
from .resync import intact_headers

_HEAD_SIZE = 4096
_SEARCH_SIZE = 4 << 20
_OTHER_KINDS = [
    (rb"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the data"),
    (rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|\?xml)", "an HTML or XML page, perhaps a failed download"),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive; unpack it first"),
    (rb".{257}ustar", "a tar archive; unpack it first"),
    (rb"PAR1", "a Parquet file; `torch-tfrecord convert` reads those"),
    (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "a Riegeli or ArrayRecord file"),
    (rb"\x28\xb5\x2f\xfd", "Zstandard data; decompress it first"),
    (rb"BZh[1-9]1AY", "bzip2 data; decompress it first"),
    (rb"\xfd7zXZ", "xz data; decompress it first"),
    (rb"\x1f\x8b\x08[\x00\x08]", "gzip data within the compressed data; decompress it once"),
    (rb"\x89PNG|\xff\xd8\xff[\xdb\xe0-\xef]|GIF8[79]a", "an image"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"\x89HDF", "an HDF5 file"),
    (rb"\x80\x02\}|\x80[\x04\x05]\x95", "a Python pickle"),
    (rb"[\t\r\n\x20-\x7e\x80-\xf4]{9,}\Z|[\t\r\n\x20-\x7e]{2,}\Z", "text"),
]


def looks_like(head: bytes) -> str | None:
    """The kind of file that starts like this, if it is one that users mistake for their data."""
    return next((kind for pattern, kind in _OTHER_KINDS if re.match(pattern, head, re.DOTALL)), None)


def detect_compression(file: File) -> Compression | None:
    """Raises `FormatError` unless this is a TFRecord file, whole or damaged."""
    head = file.read(0, _HEAD_SIZE)
    # The CRC comes first, because some lengths of a first record spell a compression magic.
    if not head or payload_length(head) is not None:
        return None
    compression = compression_magic(head)
    if compression and not _is_one_bit_off(head):
        head, failed = _inflated_head(file, head, compression)
        if not head or payload_length(head) is not None or failed or _is_one_bit_off(head):
            if head or compression == "gzip" or not failed or file.size < _HEAD_SIZE:
                return compression
        elif len(head) < HEADER_SIZE and not looks_like(head):
            return compression
        kind = f"{compression}-compressed, and holds {looks_like(head) or 'something else'}"
    elif _is_one_bit_off(head):
        return None
    elif found := looks_like(head):
        kind = f"it looks like {found}"
    elif _has_damaged_start(file, head):
        return None
    elif file.size % 3073 == 0 or file.size % 3074 == 0:
        kind = "its size fits CIFAR's binary records; read it with CifarBinaryDataset"
    else:
        kind = "its first length's CRC does not match, and no other record is near"
    raise FormatError(f"{Location(file.name, 0, 0)}: not a TFRecord file: {kind}")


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


def _is_one_bit_off(head: bytes) -> bool:
    header = int.from_bytes(head[:HEADER_SIZE], "little")
    flipped = ((header ^ 1 << bit).to_bytes(HEADER_SIZE, "little") for bit in range(8 * HEADER_SIZE))
    return len(head) >= HEADER_SIZE and any(payload_length(each) is not None for each in flipped)


def _has_damaged_start(file: File, head: bytes) -> bool:
    if file.size < HEADER_SIZE:
        return not any(head[4:8])
    data = file.read(0, _SEARCH_SIZE)
    is_one_record = len(data) > FRAMING_SIZE and stored_crc(data[HEADER_SIZE:-4]) == data[-4:]
    return is_one_record or len(intact_headers(data)) > 0
