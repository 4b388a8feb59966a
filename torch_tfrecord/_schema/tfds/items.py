"""Specs for the ways of storing one tensor or image that are TFDS's own."""

import math
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from isal import isal_zlib

from ..._base.faults import RowFault
from ..._base.limits import Limits
from ..._media.images import decode_image, decode_whole, encode_image, image_format, unchanged
from ...errors import FeatureError, TFRecordError
from ..columns import Column, Groups
from ..dtypes import TEXT, numpy_dtype
from ..field_type import FieldType
from ..image_spec import ImageFeature, encoded_images
from ..list_specs import FixedLenFeature, VarLenFeature, flattened, stored_array
from ..raw_specs import RawFeature, normal_bools
from ..slots import ByteStrings, Context, Kind, Parsed, Slot, Values
from ..spec import Plain, Spec, Wrapper, fits
from ..values import array_of, bytes_of, channels_first, fitted, is_image

_DEFLATE_RATIO = 1032  # The most bytes that one byte can inflate to.
_PIECE = 1 << 12

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PNG_BITS, _PNG_COLOUR_TYPE, _PNG_PALETTE = 24, 25, 3


class FixedLenFloat64(FixedLenFeature):
    """Rounds to float32 when it writes, as TFDS does."""

    def _encode(self, value: object) -> Plain:
        is_absent = value is None or np.array_equal(array_of(value), np.full(self.shape, self.default_value))
        return super()._encode(None if is_absent else stored_array(value, "float32"))


class VarLenFloat64(VarLenFeature):
    """Rounds to float32 when it writes, as TFDS does."""

    def _encode(self, value: object) -> Plain:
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

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        groups = self._flat()._decode(parsed, context)
        assert isinstance(groups, Groups)
        values = np.array(groups.values, object) if self.dtype in TEXT else groups.values
        arrays = [row.reshape(self.shape) for row in np.split(values, groups.offsets[1:])[:-1]]
        return [array.tolist() for array in arrays] if self.dtype in TEXT else arrays

    def _encode(self, value: object) -> Plain:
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

    def _decode(self, parsed: Parsed, context: Context) -> Column:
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

    def _stored(self, value: object) -> tuple[bytes, np.ndarray]:
        shape = (value := array_of(value)).shape
        if not fits(shape, self.shape):
            raise FeatureError(f"expected {self._type}, found the shape {tuple(shape)}")
        raw = RawFeature(tuple(shape), self.dtype)._encode(value)
        return zlib.compress(raw) if self.encoding == "zlib" else raw, np.array(shape, np.int64)

    def _encode(self, value: object) -> Plain:
        return self._stored(value)[0]

    def _write(self, key: str, value: object, features: dict[str, Plain], lists: dict[str, Plain]) -> None:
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


@dataclass(frozen=True, repr=False)
class ShapedImage(Spec):
    """Decoded to CHW and never resized: another size than the HWC `shape` declares is a fault.

    A float32 image is one channel, whose four bytes are stored as those of an RGBA pixel.
    """

    shape: tuple[int, int, int]
    dtype: str

    @property
    def _chw(self) -> tuple[int, int, int]:
        return self.shape[2], self.shape[0], self.shape[1]

    def _slots(self, key: str) -> list[Slot]:
        return [Slot(key, Kind.BYTES)]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        encoded = encoded_images(parsed[0], context.limits)
        if context.scene:
            size = None if -1 in self.shape[:2] else self.shape[:2]
            context.scene.show(replace(unchanged(encoded.shapes), size=size), context.levels)
        mode = MODES.get(self.shape[2]) if self.dtype == "uint8" else None
        if mode and len(encoded) and all(fits(shape, self.shape[:2]) for shape in _distinct(encoded.shapes)):
            whole = decode_whole(encoded, mode)
            return list(whole) if -1 in self.shape else whole
        images: list[np.ndarray] = []
        try:
            images.extend(self._one(data, context.limits) for data in parsed[0].strings.views())
        except TFRecordError as error:
            raise RowFault(len(images), error) from None
        if -1 in self.shape:
            return images
        batch = np.empty((len(images), *self.shape), self.dtype).transpose(0, 3, 1, 2)
        for row, image in enumerate(images):
            batch[row] = image
        return batch

    def _one(self, data: memoryview, limits: Limits) -> np.ndarray:
        channels = 4 if self.dtype == "float32" else self.shape[2]
        header = data[: _PNG_COLOUR_TYPE + 1] if image_format(data) == "PNG" else b""
        bits, colour_type = header[_PNG_BITS:] if len(header) > _PNG_COLOUR_TYPE else (8, None)
        if self.dtype == "uint16" and bits == 16:
            mode = None
        elif channels == -1:
            mode = "RGB" if colour_type == _PNG_PALETTE else None
        else:
            mode = MODES.get(channels, "RGBA")
        image = decode_image(data, mode=mode, limits=limits)
        if mode and channels == 2:
            image = image[[0, 3]]
        if self.dtype == "float32":
            image = np.ascontiguousarray(image.transpose(1, 2, 0)).view("<f4").transpose(2, 0, 1)
        elif image.dtype != self.dtype:  # The other depth is scaled to the full range, as TensorFlow does.
            image = image.astype(np.uint16) * 257 if self.dtype == "uint16" else (image >> 8).astype(np.uint8)
        self._require_shape(image)
        return image

    def _require_shape(self, image: np.ndarray) -> None:
        if not fits(image.shape, self._chw):
            raise FeatureError(
                f"expected an image of {self._type}, found one of {list(image.shape)}; "
                "to resize images, pass an ImageFeature in features="
            )

    def _encode(self, value: Any) -> Plain:
        """Takes encoded bytes, CHW or HWC. Where both layouts fit, tensors are CHW."""
        if bytes_of(value) is not None:
            return ImageFeature()._encode(value)
        if is_image(value) and value.mode in ("P", "CMYK", "YCbCr"):
            value = value.convert(MODES.get(self.shape[2], "RGB"))
        image = channels_first(value, lambda chw: fits(chw, self._chw) and chw[0] <= 4, "HWC")
        self._require_shape(image)
        pixels = fitted(image, self.dtype)
        if self.dtype == "float32":
            pixels = np.ascontiguousarray(pixels[0, :, :, None]).view(np.uint8).transpose(2, 0, 1)
        return encode_image(pixels)

    @property
    def _type(self) -> FieldType:
        return FieldType(self.dtype, self._chw, "image")


@dataclass(frozen=True, repr=False)
class AbsentImage(Wrapper):
    """The zeros of a camera that a dataset lacks, once for each item of another feature of its sequence."""

    counted: str
    """That feature's key. `kind` and `width` are those of its slot."""
    kind: int
    width: int

    def __post_init__(self) -> None:
        self._set(_is_random=self.spec._is_random)

    @property
    def _type(self) -> FieldType:
        return self.spec._type

    def _slots(self, key: str) -> list[Slot]:
        return [Slot(self.counted, Kind(self.kind), width=self.width)]

    def _decode(self, parsed: list[Values], context: Context) -> Column:
        nothing = ByteStrings(np.empty(0, np.uint8), np.zeros(1, np.int64))
        return self.spec._decode([Values(nothing, np.zeros_like(parsed[0].offsets))], context)

    @property
    def _loss(self) -> str:
        return "its dataset has no such images; leave the field out"

    def _encode(self, value: object) -> Plain:
        raise FeatureError(self._loss)


def _distinct(shapes: np.ndarray) -> set[tuple[int, ...]]:
    return set(map(tuple, (shapes[:1] if (shapes == shapes[0]).all() else shapes).tolist()))
