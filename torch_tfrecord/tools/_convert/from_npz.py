"""NumPy's `.npz` files as a source: a record for each index of axis 0. Nothing is unpickled."""

import io
import math
import os
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from ..._base.faults import RowFault
from ..._base.limits import Limits
from ..._schema.list_specs import FixedLenFeature
from ..._schema.raw_specs import RawFeature
from ..._storage.files import File
from ..._storage.places import Storage
from ...errors import CorruptRecordError, FormatError
from .source import FileStream, Part, Source, payload_of, stored_numbers


@dataclass(frozen=True)
class _Array:
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool
    is_raw: bool
    may_round: bool
    offset: int
    """Of the values: in the member, and once `path` is set, in that file."""
    path: str = ""

    @property
    def name(self) -> str:
        return self.member.removesuffix(".npy")

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def spec(self) -> RawFeature | FixedLenFeature:
        if self.is_raw:
            return RawFeature(self.shape[1:], self.dtype.name)
        dtype = {"S": "bytes", "U": "str", "f": "float32"}.get(self.dtype.kind, self.dtype.name)
        return FixedLenFeature(self.shape[1:], dtype)

    def rows(self, ids: np.ndarray) -> Sequence[object]:
        if not self.row_bytes:
            return [b"" if self.is_raw else []] * len(ids)
        # Mapped afresh for each few rows, so that the pages read do not pile up.
        order: Literal["C", "F"] = "F" if self.is_fortran else "C"
        rows = np.array(np.memmap(self.path, self.dtype, "r", self.offset, self.shape, order)[ids])
        rows = rows.reshape(len(ids), -1).astype(self.dtype.newbyteorder("<"), copy=False)
        if self.dtype.kind in "SU":
            return rows.tolist()
        return (
            [row.tobytes() for row in rows]
            if self.is_raw
            else list(stored_numbers(self.name, rows, self.may_round))
        )


class NpzSource(Source):
    def __init__(
        self, files: Sequence[File], names: Sequence[str] | None, keep_float64: bool | None, limits: Limits
    ):
        self.files, self._arrays = files, [_arrays_in(file, names, keep_float64, limits) for file in files]
        self._firsts = np.cumsum([0, *(arrays[0].shape[0] for arrays in self._arrays)])
        self.count = int(self._firsts[-1])
        self.size = sum(a.shape[0] * (a.row_bytes + 24) for arrays in self._arrays for a in arrays)
        self.features = {array.name: array.spec() for array in self._arrays[0]}
        for file, arrays in zip(files, self._arrays):
            if (found := {array.name: array.spec() for array in arrays}) != self.features:
                raise FormatError(f"{file.name}: expected the first file's {self.features}, found {found}")

    def prepare(self, scratch: str) -> None:
        """Checks each member's CRC, and unpacks those that cannot be read where they lie."""
        for number, (file, arrays) in enumerate(zip(self.files, self._arrays)):
            with _opened(file) as archive:
                for place, array in enumerate(arrays):
                    info, start = archive.getinfo(array.member), 0
                    path = os.path.join(scratch, f"array-{number}-{place}")
                    if file.is_local and info.compress_type == zipfile.ZIP_STORED:
                        with archive.open(info) as member:
                            while member.read(1 << 20):
                                pass
                        # A header of 30 bytes comes first, and ends with the sizes of two more fields.
                        sizes = struct.unpack("<HH", file.read(info.header_offset + 26, 4))
                        path, start = file.name, info.header_offset + 30 + sum(sizes)
                    elif not os.path.exists(path):
                        with archive.open(info) as member, Storage().writing(path) as copy:
                            shutil.copyfileobj(member, copy, 1 << 20)
                    arrays[place] = replace(array, path=path, offset=start + array.offset)

    def part(self, ids: np.ndarray) -> Part:
        return partial(_payloads, self._arrays, self._firsts, ids)

    def locate(self, record_id: int) -> str:
        number = int(self._firsts.searchsorted(record_id, "right")) - 1
        return f"{self.files[number].name}: row {record_id - self._firsts[number]}"


@contextmanager
def _opened(file: File) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(io.BufferedReader(FileStream(file), 1 << 20)) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise CorruptRecordError(f"{file.name}: the archive is damaged or unreadable ({error})") from None


def _arrays_in(
    file: File, names: Sequence[str] | None, keep_float64: bool | None, limits: Limits
) -> list[_Array]:
    with _opened(file) as archive:
        present = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if unknown := [name for name in names or () if name not in present]:
            raise ValueError(f"{file.name} has no arrays {unknown}; it has {present}")
        arrays = [_described(file, archive, f"{name}.npy", keep_float64) for name in names or present]
    if len({array.shape[:1] for array in arrays}) != 1 or not arrays[0].shape:
        shapes = {array.name: array.shape for array in arrays}
        raise FormatError(
            f"{file.name}: expected arrays of one length, found {shapes}; choose with features="
        )
    limits.check("record_bytes", sum(array.row_bytes for array in arrays), f"{file.name}: the size of a row")
    if not any(array.row_bytes for array in arrays):
        raise FormatError(f"{file.name}: expected rows that hold values, found empty ones")
    return arrays


def _described(file: File, archive: zipfile.ZipFile, member: str, keep_float64: bool | None) -> _Array:
    where, npy = f"{file.name}: {member!r}", np.lib.format
    with archive.open(member) as stream:
        try:
            is_first = npy.read_magic(stream) == (1, 0)
            shape, is_fortran, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(
                stream
            )
        except ValueError:
            raise FormatError(f"{where}: expected a NumPy array, found another header") from None
        offset = stream.tell()
    if dtype.kind not in "biufcSU" or dtype.name in ("float128", "complex256"):
        raise FormatError(f"{where}: expected numbers or strings, found {dtype.name}; choose with features=")
    if (
        min(shape, default=0) < 0
        or offset + math.prod(shape) * dtype.itemsize != archive.getinfo(member).file_size
    ):
        raise CorruptRecordError(f"{where}: its size does not fit the shape {shape}")
    is_pixels = dtype == np.uint8 and len(shape) > 2
    is_raw = is_pixels or dtype.kind == "c" or (bool(keep_float64) and dtype.name == "float64")
    return _Array(member, shape, dtype, is_fortran, is_raw, keep_float64 is False, offset)


def _payloads(files: list[list[_Array]], firsts: np.ndarray, ids: np.ndarray) -> Iterator[bytes]:
    step = max(1, min(4096, (2 << 20) // sum(array.row_bytes for array in files[0])))
    for start in range(0, len(ids), step):
        chunk = ids[start : start + step]
        numbers, payloads = firsts.searchsorted(chunk, "right") - 1, [b""] * len(chunk)
        for number in np.unique(numbers).tolist():
            rows, arrays = np.flatnonzero(numbers == number), files[number]
            try:
                columns = {array.name: array.rows(chunk[rows] - firsts[number]) for array in arrays}
            except RowFault as fault:
                raise RowFault(start + rows[fault.row], fault.error) from None
            for row, values in zip(rows.tolist(), zip(*columns.values())):
                payloads[row] = payload_of(dict(zip(columns, values)))
        yield from payloads
