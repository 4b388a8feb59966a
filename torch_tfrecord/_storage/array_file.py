"""Named arrays in one checked file: the format of the cache and of our sidecars. See docs/formats.md."""

import io
import json
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from crc32c import crc32c

from .files import Bytes

MAGIC = b"TTRARRAY"
_VERSION = 1
_PREFIX = struct.Struct("<8sIII")  # Magic, version, then the size and CRC of the JSON header.
_ALIGNMENT = 8
_DTYPES = {np.dtype(code).str for code in "?bBhHiIqQefd"}
_LARGEST_HEADER = 16 << 20
_MOST_HELD = 4 << 20
_COPY_STEP = 1 << 20

Arrays = dict[str, np.ndarray]
Notes = Mapping[str, Any]
"""Plain JSON values that are stored with the arrays."""
Read = Callable[[int, int], Bytes]


class InvalidArrays(Exception):
    """A file of arrays is absent or damaged, or describes other data."""


@dataclass(slots=True)
class _Growing:
    dtype: np.dtype
    size: int = 0
    crc: int = 0
    parts: list[bytes | range] = field(default_factory=list)
    """The bytes themselves, or where they lie in the spill file."""


class ArrayWriter:
    """Takes flat arrays a part at a time, in any order.

    All but the first few megabytes wait in a temporary file in `folder`. Where there is none, or its disk is
    full, they wait in memory.
    """

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._arrays: dict[str, _Growing] = {}
        self._spill: IO[bytes] | None = None
        self.size = 0

    def append(self, parts: Mapping[str, np.ndarray]) -> None:
        for name, part in parts.items():
            array = self._arrays.setdefault(name, _Growing(part.dtype))
            data = np.ascontiguousarray(part, array.dtype).reshape(-1).view(np.uint8).data
            array.size, array.crc = array.size + len(data), crc32c(data, array.crc)
            self.size += len(data)
            array.parts.append(self._spilled(data) or bytes(data))

    def _spilled(self, data: memoryview) -> range | None:
        if self._folder and self.size > _MOST_HELD:
            with suppress(OSError):
                self._spill = self._spill or tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
                start, done = self._spill.tell(), 0
                while done < len(data):
                    done += self._spill.write(data[done:])
                return range(start, start + done)
            self._folder = None
        return None

    def write(self, target: IO[bytes], stamp: str, notes: Notes) -> None:
        """`stamp` ties the file to one version of the data."""
        entries, at = {}, 0
        for name, array in self._arrays.items():
            entries[name] = {"dtype": array.dtype.str, "offset": at, "bytes": array.size, "crc": array.crc}
            at += array.size + -array.size % _ALIGNMENT
        header = json.dumps({"stamp": stamp, "notes": notes, "arrays": entries}).encode()
        header += b" " * (-(_PREFIX.size + len(header)) % _ALIGNMENT)
        target.write(_PREFIX.pack(MAGIC, _VERSION, len(header), crc32c(header)) + header)
        for array in self._arrays.values():
            target.writelines(self._content(array))
            target.write(bytes(-array.size % _ALIGNMENT))

    def _content(self, array: _Growing) -> Iterator[bytes]:
        for part in array.parts:
            if isinstance(part, bytes):
                yield part
                continue
            assert self._spill
            self._spill.seek(part.start)
            for start in part[::_COPY_STEP]:
                yield self._spill.read(min(_COPY_STEP, part.stop - start))

    def encoded(self, stamp: str, notes: Notes) -> bytes:
        self.write(memory := io.BytesIO(), stamp, notes)
        return memory.getvalue()

    def close(self) -> None:
        if self._spill:
            self._spill.close()


def encode_arrays(arrays: Arrays, stamp: str, notes: Notes) -> bytes:
    with closing(ArrayWriter(None)) as writer:
        writer.append(arrays)
        return writer.encoded(stamp, notes)


class ArrayReader:
    """Every array is checked as it is read. Any fault raises `InvalidArrays`."""

    def __init__(self, read: Read, size: int, stamp: str | None) -> None:
        """`read` gives the bytes at an offset, of a file of this `size`. With no `stamp`, any will do."""
        self._read = read
        try:
            header, start = read_header(read, MAGIC, stamp)
            self.notes: Notes = dict(header["notes"])
            self._entries = {
                name: (entry["dtype"], start + entry["offset"], entry["bytes"], entry["crc"])
                for name, entry in header["arrays"].items()
            }
            for dtype, at, length, _ in self._entries.values():
                is_inside = type(at) is type(length) is int and start <= at <= at + length <= size
                if dtype not in _DTYPES or not is_inside or length % np.dtype(dtype).itemsize:
                    raise InvalidArrays("it is damaged")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InvalidArrays("it is damaged") from error

    @classmethod
    def of_bytes(cls, content: Bytes, stamp: str) -> "ArrayReader":
        view = memoryview(content)
        return cls(lambda start, size: view[start : start + size], len(view), stamp)

    @property
    def names(self) -> set[str]:
        return set(self._entries)

    def arrays(self, names: Iterable[str] | None = None) -> Arrays:
        return {name: self.array(name) for name in (self._entries if names is None else names)}

    def array(self, name: str) -> np.ndarray:
        dtype, *place = self._entry(name)
        return np.frombuffer(checked(self._read, *place), dtype)

    def crc_of(self, name: str) -> int:
        return self._entry(name)[3]

    def part(self, name: str, start: int, size: int, crc: int) -> bytes:
        """Some bytes of an array, for which the caller knows a CRC of their own."""
        return bytes(checked(self._read, self._entry(name)[1] + start, size, crc))

    def _entry(self, name: str) -> tuple[str, int, int, int]:
        if name not in self._entries:
            raise InvalidArrays("it holds something else")
        return self._entries[name]


def read_header(read: Read, expected: bytes, stamp: str | None) -> tuple[Notes, int]:
    """The JSON after the magic that is `expected`, and where it ends."""
    try:
        magic, version, size, crc = _PREFIX.unpack(read(0, _PREFIX.size))
        if (magic, version) != (expected, _VERSION) or size > _LARGEST_HEADER:
            raise InvalidArrays("it is damaged, or from a later release")
        header = json.loads(bytes(checked(read, _PREFIX.size, size, crc)))
        if stamp not in (None, header["stamp"]):
            raise InvalidArrays("it was made for another version of the file")
    except (struct.error, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InvalidArrays("it is damaged") from error
    return header, _PREFIX.size + size


def checked(read: Read, start: int, size: int, crc: int) -> Bytes:
    data = read(start, size) if size else bytearray()
    if len(data) != size or crc32c(data) != crc:
        raise InvalidArrays("it is damaged")
    return data
