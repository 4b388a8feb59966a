"""Specs for the ways of storing a tensor that are TFDS's own."""

import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from isal import isal_zlib

from ..._base.faults import RowFault
from ..._base.limits import Limits
from ...errors import FeatureError, TFRecordError
from ..columns import Column, Groups
from ..dtypes import TEXT, numpy_dtype
from ..field_type import FieldType
from ..list_specs import FixedLenFeature, VarLenFeature, flattened, stored_array
from ..raw_specs import RawFeature, normal_bools
from ..slots import Context, Kind, Slot
from ..spec import Spec, fits
from ..values import array_of

_DEFLATE_RATIO = 1032  # The most bytes that one byte can inflate to.
_PIECE = 1 << 12


class FixedLenFloat64(FixedLenFeature):
    """Rounds to float32 when it writes, as TFDS does."""

    def _encode(self, value: Any) -> Any:
        is_absent = value is None or np.array_equal(value, np.full(self.shape, self.default_value))
        return super()._encode(None if is_absent else stored_array(value, "float32"))


class VarLenFloat64(VarLenFeature):
    """Rounds to float32 when it writes, as TFDS does."""

    def _encode(self, value: Any) -> Any:
        return None if value is None else super()._encode(stored_array(value, "float32"))


@dataclass(frozen=True, repr=False)
class InnerVarLen(Spec):
    """A flat list whose one unknown size is not the first. A batch is a list."""

    shape: tuple[int, ...]
    dtype: str

    def __post_init__(self) -> None:
        self._flat()

    def _flat(self) -> VarLenFeature:
        return VarLenFeature(self.dtype, shape=(-math.prod(self.shape),))

    def _slots(self, key: str) -> list[Slot]:
        return self._flat()._slots(key)

    def _decode(self, parsed: list[Any], context: Context) -> Column:
        groups = self._flat()._decode(parsed, context)
        assert isinstance(groups, Groups)
        values = np.array(groups.values, object) if self.dtype in TEXT else groups.values
        arrays = [row.reshape(self.shape) for row in np.split(values, groups.offsets[1:])[:-1]]
        return [array.tolist() for array in arrays] if self.dtype in TEXT else arrays

    def _encode(self, value: Any) -> Any:
        stored = stored_array(value, "float32" if self.dtype == "float64" else self.dtype)
        if not fits(stored.shape, self.shape):
            raise FeatureError(f"expected {self._type}, found the shape {stored.shape}")
        return flattened(stored)

    @property
    def _type(self) -> FieldType:
        return FieldType(self.dtype, self.shape, form="list")


@dataclass(frozen=True, repr=False)
class EncodedTensor(Spec):
    """Raw data in one bytes value, perhaps deflated. With several unknown sizes, each record has its shape.

    A batch is stacked if the shape is known, `Ragged` if all but its first size is, and otherwise a list.
    """

    shape: tuple[int, ...]
    dtype: str
    encoding: str

    @property
    def stores_shape(self) -> bool:
        return self.shape.count(-1) > 1

    def _slots(self, key: str) -> list[Slot]:
        if self.stores_shape:
            return [Slot(f"{key}/value", Kind.BYTES), Slot(f"{key}/shape", Kind.INT64, width=len(self.shape))]
        return [Slot(key, Kind.BYTES)]

    def _decode(self, parsed: list[Any], context: Context) -> Column:
        parsed[0].require(1)
        shapes = [self.shape] * len(parsed[0].strings)
        if self.stores_shape:
            parsed[1].require(len(self.shape))
            shapes = list(map(tuple, parsed[1].numbers.reshape(-1, len(self.shape)).tolist()))
        arrays: list[np.ndarray] = []
        try:
            arrays.extend(
                self._array(data, shape, context.limits)
                for data, shape in zip(parsed[0].strings.views(), shapes)
            )
        except TFRecordError as error:
            raise RowFault(len(arrays), error) from None
        if -1 in self.shape[1:]:
            return arrays
        if -1 in self.shape:
            empty = np.empty((0, *self.shape[1:]), numpy_dtype(self.dtype))
            return Groups(np.concatenate([empty, *arrays]), np.cumsum([0, *map(len, arrays)]))
        return np.stack(arrays) if arrays else np.empty((0, *self.shape), numpy_dtype(self.dtype))

    def _array(self, data: memoryview, shape: tuple[int, ...], limits: Limits) -> np.ndarray:
        if self.stores_shape and (min(shape) < 0 or not fits(shape, self.shape)):
            raise FeatureError(f"expected {self._type}, found the shape {shape}")
        dtype = numpy_dtype(self.dtype)
        size = abs(math.prod(shape)) * dtype.itemsize
        limits.check("tensor_bytes", size, "the declared size in bytes")
        raw = _inflated(data, None if -1 in shape else size, limits) if self.encoding == "zlib" else data
        try:
            return normal_bools(np.frombuffer(raw, dtype).reshape(shape))
        except ValueError:
            expected = f"a multiple of {size}" if -1 in shape else size
            raise FeatureError(f"expected {expected} bytes, found {len(raw)}") from None

    def _stored(self, value: Any) -> tuple[bytes, np.ndarray]:
        shape = (value := array_of(value)).shape
        if not fits(shape, self.shape):
            raise FeatureError(f"expected {self._type}, found the shape {tuple(shape)}")
        raw = RawFeature(tuple(shape), self.dtype)._encode(value)
        return zlib.compress(raw) if self.encoding == "zlib" else raw, np.array(shape, np.int64)

    def _encode(self, value: Any) -> Any:
        return self._stored(value)[0]

    def _write(self, key: str, value: Any, features: dict[str, Any], lists: dict[str, Any]) -> None:
        features.update(zip((slot.key for slot in self._slots(key)), self._stored(value)))

    @property
    def _type(self) -> FieldType:
        return FieldType(self.dtype, self.shape)


def _inflated(data: memoryview, size: int | None, limits: Limits) -> bytearray:
    what = "the value's inflated size in bytes"
    if size is not None:
        limits.check("inflated_bytes", size, what)
    elif len(data) * _DEFLATE_RATIO > limits.inflated_bytes:  # Measured first, so that a bomb is never held.
        total = 0
        for piece in _pieces(data):
            limits.check("inflated_bytes", total := total + len(piece), f"{what}, so far,")
    raw = bytearray()
    for piece in _pieces(data):
        raw += piece
        if size is not None and len(raw) > size:
            raise FeatureError(f"expected {size} bytes, found more once inflated")
    return raw


def _pieces(data: memoryview) -> Iterator[bytes]:
    """Fed a little at a time, the inflater cannot return much at a time."""
    inflater, fed = isal_zlib.decompressobj(), 0
    with suppress(isal_zlib.error):  # type: ignore[arg-type]
        while fed < len(data) and not inflater.eof:
            yield inflater.decompress(data[fed : fed + _PIECE])
            fed += _PIECE
    if fed < len(data) or not inflater.eof or inflater.unused_data:
        raise FeatureError(f"expected a zlib stream, found {len(data):,} bytes that are not a whole one")
