"""What a file format provides. Indexes, caches, shuffles, read-ahead and the tools are built on this."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from .._base.faults import Location
from .._base.limits import Limits
from .._storage.files import File
from .compression.seek_points import POINT

if TYPE_CHECKING:
    from .._storage.shard_cache import ShardCache
    from .catalog import Catalog
    from .indexed import IndexedContainer

Progress = Callable[[int], object]
"""Is told of the bytes of a file as they are done."""

HEAD_SIZE = 4096


@dataclass
class Index:
    """Where a file's records lie. It is cached, and a sidecar can hold it."""

    format: str
    offsets: np.ndarray
    """In int64: where the stored bytes of each record start, then where those of the last one end.

    A damaged stretch counts as one record, which fails its check when it is read.
    """
    compression: str | None = None
    damage: str | None = None
    """The first fault in the file's structure, as a message without the path."""
    points: np.ndarray = field(default_factory=lambda: np.empty(0, POINT))
    """Places where decompression can start."""
    windows: bytes = b""
    """For gzip and zlib, the output that precedes each point."""
    data_size: int | None = None
    """The size of the records once they are decoded, where the offsets do not tell."""
    is_grouped: bool = False
    """Whether several records are stored as one, and so share an offset."""


class Run(NamedTuple):
    """Checked payloads of records that follow each other in a file."""

    first: Location
    payloads: list[bytes]
    offsets: Sequence[int] | np.ndarray
    """Of each record, then of what follows the last."""

    def locate(self, row: int) -> Location:
        return Location(self.first.path, self.first.record + row, int(self.offsets[row]))


class Damage(NamedTuple):
    where: Location
    reason: str
    size: int | None = None
    """The bytes that it spoils, where that is known."""


class Format(ABC):
    """The class stands for a format, and an instance for the variant of it that one file has."""

    name: ClassVar[str]
    """Stored in indexes, so it must never change."""
    compressions: ClassVar[tuple[str | None, ...]] = (None,)
    """Those that an index may name."""
    has_own_index: ClassVar[bool] = False
    """Whether `index` reads only a small part of a file."""
    compression: str | None = None
    """Of the file as a whole."""

    @classmethod
    @abstractmethod
    def sniff(cls, file: File, head: bytes) -> Self | None:
        """None unless the file is of this format, whole or damaged. `head` is its first 4 KiB."""

    @classmethod
    @abstractmethod
    def open(cls, catalog: "Catalog", cache: "ShardCache | None") -> "IndexedContainer":
        """The records of files that are indexed."""

    @abstractmethod
    def index(self, file: File, limits: Limits, lenient: bool, progress: Progress) -> Index:
        """Finds every record. Damage to the structure raises `CorruptRecordError` unless `lenient`."""

    @abstractmethod
    def walk(self, file: File, limits: Limits, lenient: bool, progress: Progress) -> Iterator[Run | Damage]:
        """Reads and checks every record in order, with no index. Damage raises unless `lenient`."""


def format_among(formats: Sequence[type[Format]], file: File) -> Format:
    """The last of the formats takes any file, or raises an error that says what else it looks like."""
    head = file.read(0, HEAD_SIZE)
    return next(filter(None, (each.sniff(file, head) for each in formats)))


_OTHER_KINDS = [
    (rb"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the data"),
    (rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|\?xml)", "an HTML or XML page, perhaps a failed download"),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive; unpack it first"),
    (rb".{257}ustar", "a tar archive; unpack it first"),
    (rb"PAR1", "a Parquet file; `torch-tfrecord convert` reads those"),
    (rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "a Riegeli or ArrayRecord file; decompress it first"),
    (rb"\xff\x06\0\0sNaPpY", "Snappy's own stream format, not TensorFlow's or Hadoop's; decompress it first"),
    (rb"\x28\xb5\x2f\xfd", "Zstandard data; decompress it first"),
    (rb"BZh[1-9]1AY", "bzip2 data; decompress it first"),
    (rb"\xfd7zXZ", "xz data; decompress it first"),
    (rb"\x1f\x8b\x08[\x00\x08]", "gzip data within the compressed data; decompress it once"),
    (rb"\x89PNG|\xff\xd8\xff[\xdb\xe0-\xef]|GIF8[79]a", "an image"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"\x89HDF", "an HDF5 file"),
    (rb"\x80\x02\}|\x80[\x04\x05]\x95", "a Python pickle"),
    (rb"\xff\xfe([\t\r\n -~]\0){3}|\xfe\xff(\0[\t\r\n -~]){3}", "UTF-16 text"),
    (rb"[\t\r\n\x20-\x7e\x80-\xf4]{9,}\Z|[\t\r\n\x20-\x7e]{2,}\Z", "text"),
]


def looks_like(head: bytes) -> str | None:
    """The kind of file that starts like this, if it is one that users mistake for their data."""
    return next((kind for pattern, kind in _OTHER_KINDS if re.match(pattern, head, re.DOTALL)), None)
