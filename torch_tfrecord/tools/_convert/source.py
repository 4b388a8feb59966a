"""What a conversion needs from the data that it reads, and from the format that it writes."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from ..._base.faults import RowFault
from ..._formats.format import Progress
from ..._formats.tfrecord.framing import HEADER_SIZE
from ..._schema.dtypes import cast
from ..._schema.encode import Plain, frame_of
from ..._schema.spec import Spec
from ..._schema.values import as_float32
from ..._storage.files import File
from ..._storage.names import shown
from ..._storage.places import Storage
from ...errors import CorruptRecordError, FeatureError, FormatError
from .._examples import Example, parse_example
from .._work import Result

Part = Callable[[], Iterator[bytes]]
"""Yields payloads. It can be pickled, and holds only what its own records need."""


class Source(ABC):
    count: int
    size: int
    """About the bytes of all the records."""
    files: Sequence[File]
    details: object = None
    """Whatever else decides the records. Its repr is part of a job's identity."""
    has_random_access = True
    features: dict[str, Spec] | None = None
    """The spec that reads the records, where the source knows it."""
    skipped: Sequence[str] = ()
    classes: Sequence[str] = ()
    numbers: Mapping[str, int] = MappingProxyType({})
    """Of the classes, where the conversion has chosen them."""

    def prepare(self, scratch: str) -> None:  # noqa: B027
        """Work that precedes `part`. Files in `scratch` outlive an interruption."""

    def close(self) -> None:  # noqa: B027
        """Closes the files that reading has left open."""

    @abstractmethod
    def part(self, ids: np.ndarray) -> Part:
        """Without random access, the ids are consecutive."""

    @abstractmethod
    def locate(self, record_id: int) -> str: ...


@dataclass(frozen=True)
class Shard:
    part: Part
    span: range
    """The positions of its records in the whole output."""
    path: str

    def payloads(self, progress: Progress) -> Iterator[bytes]:
        number = 0
        for number, payload in enumerate(self.part(), 1):
            yield payload
            if number % 64 == 0:
                progress(64)
        if number != len(self.span):
            raise CorruptRecordError(
                f"{shown(self.path)}: expected the {len(self.span):,} records that the source states for "
                f"it, found {number:,}"
            )

    def map(self, progress: Progress, function: Callable[[Example], Result]) -> Iterator[Result]:
        """A record that `function` refuses raises `RowFault`."""
        for row, payload in enumerate(self.payloads(progress)):
            try:
                result = function(parse_example(payload))
            except (FeatureError, FormatError) as error:
                raise RowFault(row, error) from None
            yield result


Survey = Callable[[Callable[[Shard, Progress], Any]], Iterable[Any]]
"""Runs a function on every shard, on the workers, and yields the results in any order."""


class Target(ABC):
    def prepare(self, survey: Survey) -> None:  # noqa: B027
        """Learns what all shards must agree on."""

    @abstractmethod
    def write(self, shard: Shard, storage: Storage, progress: Progress) -> None:
        """`shard.path` appears last, and marks the shard as done."""

    def extras(self) -> dict[str, bytes]:
        """Small files that go beside the shards, by name."""
        return {}


def payload_of(features: dict[str, Plain], lists: dict[str, Plain] | None = None) -> bytes:
    """From plain values, as `_schema/encode.py` defines them."""
    return frame_of(features, lists)[HEADER_SIZE:-4]


def stored_numbers(
    name: str, array: np.ndarray, may_round: bool, row_starts: np.ndarray | None = None
) -> np.ndarray:
    """A column as int64 or float32. uint64 keeps its bits. Rows lie on axis 0, or start at `row_starts`."""
    if array.dtype.kind != "f":
        return array.astype(np.int64)
    result, lost = cast(array, "float32") if may_round else as_float32(array)
    if lost is not None:
        at = np.argwhere(lost)[0, 0]
        error = FeatureError(
            f"feature {name!r}: expected values that fit float32, found {array[lost][0]}; pass "
            f"keep_float64=True to store all 64 bits{'' if may_round else ', or keep_float64=False to round'}"
        )
        raise RowFault(at if row_starts is None else row_starts.searchsorted(at, "right") - 1, error)
    return result


class FileStream(io.RawIOBase):
    """A `File` as the stream that zipfile and pyarrow read."""

    def __init__(self, file: File) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._file.size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(self._at, len(buffer)) if self._at < self._file.size else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
