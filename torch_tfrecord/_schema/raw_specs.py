"""Specs for arrays stored as one bytes value."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

import numpy as np

from .._base import buffers
from .._base.faults import RowFault
from .._media.images import (
    Augment,
    Crop,
    Geometry,
    augment_images,
    checked_augment,
    image_format,
    plan_geometry,
)
from .._media.images.crops import refuse_border, with_border_allowed
from ..errors import FeatureError, TFRecordError
from .columns import Column
from .dtypes import TEXT, dtype_name, numpy_dtype
from .field_type import FieldType
from .image_spec import checked_names, checked_size, is_random
from .list_specs import FixedLenFeature
from .slots import Context, Dense, Kind, Parsed, Slot, wrong_size
from .spec import Plain, Spec, checked_shape, fits
from .tensor_proto import parse_tensor, serialize_tensor
from .values import array_of, bytes_of, channels_first, fitted, is_image

_SURELY_ENCODED = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff...(JFIF|Exif)", re.DOTALL)


@dataclass(frozen=True, repr=False)
class RawFeature(Spec):
    """Bytes reinterpreted as a little-endian array, as `decode_raw` and `reshape` do.

    A batch is the stacked tensor if `shape` states every size, `Ragged` if it leaves only the first open, and
    otherwise a list.

    Args:
        shape: One size may be -1, and any may be the stored name of an int64 feature.
        dtype: A numeric string, torch or NumPy dtype.
        key: The stored name, where it differs from the field's.

    Example:
        >>> features = {"word": ttr.RawFeature((2,), "uint8")}
        >>> next(iter(ttr.TFRecordDataset("data.tfrecord", features)))
        {'word': tensor([119,  48], dtype=torch.uint8)}
    """

    shape: Any
    dtype: Any
    _only_copies = True

    def __post_init__(self) -> None:
        self._set(shape=checked_shape(self.shape, is_raw=True), dtype=dtype_name(self.dtype))
        if self.dtype in TEXT:
            raise ValueError(f"raw bytes need a numeric dtype; use FixedLenFeature((), {self.dtype!r})")

    def _slots(self, key: str) -> list[Slot]:
        if is_whole(self.shape):
            return [Slot(key, Kind.BYTES, Dense(self.shape, numpy_dtype(self.dtype)))]
        sizes = [
            Slot(name, Kind.INT64, Dense((), np.dtype(np.int64)), is_shared=True)
            for name in self.shape
            if isinstance(name, str)
        ]
        return [Slot(key, Kind.BYTES), *sizes]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        values, *named = parsed
        if isinstance(values, np.ndarray):
            return normal_bools(values)
        values.require(1)
        dtype, arrays = numpy_dtype(self.dtype), []
        for row, data in enumerate(values.strings.views()):
            given = (int(sizes[row]) for sizes in named)
            shape = [size if isinstance(size, int) else next(given) for size in self.shape]
            known = math.prod(size for size, own in zip(shape, self.shape) if own != -1) * dtype.itemsize
            try:
                if any(size < 0 for size, own in zip(shape, self.shape) if own != -1):
                    raise ValueError
                arrays.append(normal_bools(np.frombuffer(data, dtype).reshape(shape)))
            except ValueError:
                raise wrong_size(row, f"a multiple of {known}" if -1 in self.shape else known, data) from None
        return arrays

    def _encode(self, value: object) -> Plain:
        return self._stored(value, {}).tobytes()

    @property
    def _stored_as_is(self) -> tuple[type, str, tuple[int, ...]] | None:
        return np.ndarray, np.empty(0, numpy_dtype(self.dtype)).data.format, self.shape

    def _write(self, key: str, value: object, features: dict[str, Plain], lists: dict[str, Plain]) -> None:
        stated = {name: np.ravel(features[name]) for name in self.shape if features.get(name) is not None}
        array = self._stored(value, {name: int(sizes[0]) for name, sizes in stated.items() if len(sizes)})
        features[key] = array.tobytes()
        for name, size in zip(self.shape, array.shape):
            if not isinstance(name, str):
                continue
            if features.get(name) is None:
                features[name] = size
            elif (held := stated[name].tolist() if name in stated else [features[name]]) != [size]:
                raise FeatureError(f"the array's size {name!r} is {size}, but that feature holds {held}")

    def _stored(self, value: object, sizes: dict[str, int]) -> np.ndarray:
        """`sizes` are the named ones that the sample states, which give bytes their shape."""
        if (data := bytes_of(value)) is not None:
            shape = [size if isinstance(size, int) else sizes.get(size, -1) for size in self.shape]
            try:
                if -1 in shape and self._type.role == "image" and _SURELY_ENCODED.match(data):
                    raise ValueError  # Its length may fit by chance.
                return np.frombuffer(data, numpy_dtype(self.dtype)).reshape(shape)
            except ValueError:
                advice = "use ImageFeature for an encoded image" if image_format(data) else "write an array"
                raise FeatureError(
                    f"expected the raw bytes of {self.dtype}{shape}, found {len(data):,} bytes; {advice}"
                ) from None
        array = self._in_stored_layout(value)
        if not self._fits(array.shape):
            raise FeatureError(f"expected {self._type}, found the shape {array_of(value).shape}")
        return fitted(array, self.dtype)

    def _in_stored_layout(self, value: object) -> np.ndarray:
        return array_of(value)

    def _fits(self, shape: tuple[int, ...]) -> bool:
        return shape == self.shape or (
            len(shape) == len(self.shape)
            and all(own in (size, -1) or isinstance(own, str) for own, size in zip(self.shape, shape))
        )

    @property
    def _type(self) -> FieldType:
        return FieldType(self.dtype, tuple(-1 if isinstance(size, str) else size for size in self.shape))


@dataclass(frozen=True, repr=False, init=False)
class RawImageFeature(RawFeature):
    """An image stored as raw pixels: bytes, or a list of floats or integers. Samples are CHW.

    Args:
        shape: The stored shape, as in `RawFeature`: three sizes, or two for grey and for each band.
        layout: The stored layout, "HWC" or "CHW".
        dtype: The dtype of the samples, and of stored bytes.
        size: The output's `(height, width)`, or one number for both. By default it is the stored size.
        crop: As in `ImageFeature`.
        flip: Whether half the images are mirrored, left to right.
        augment: As in `ImageFeature`, for uint8 images of one or three channels.
        unmoved: As in `ImageFeature`.
        stored: "bytes" or "list". By default a dataset's first record decides, and the writer stores one key
            as bytes and bands as lists. A list needs a `shape` of numbers.
        key: The stored name, where it differs from the field's. A list of names reads one band from each, as
            Earth Engine exports them.

    Example:
        >>> features = {"image": ttr.RawImageFeature((4, 6, 3))}
        >>> with ttr.TFRecordWriter("images", features) as writer:
        ...     writer.write({"image": np.zeros((4, 6, 3), np.uint8)})
        >>> next(iter(ttr.TFRecordDataset("images", features)))["image"].shape
        torch.Size([3, 4, 6])
    """

    dtype: Any = "uint8"
    _: KW_ONLY
    layout: str = "HWC"
    size: Any = None
    crop: Crop | None = None
    flip: bool = False
    augment: Augment = ()
    unmoved: Sequence[str] = ()
    stored: str | None = None
    _plane = cast(Spec, None)
    """Reads one stored key."""

    def __init__(
        self,
        shape: Any,
        layout: str = "HWC",
        dtype: Any = "uint8",
        *,
        size: int | tuple[int, int] | None = None,
        crop: Crop | None = None,
        flip: bool = False,
        augment: Augment = (),
        unmoved: Sequence[str] = (),
        stored: str | None = None,
        key: str | Sequence[str] | None = None,
    ) -> None:
        super().__init__(shape, dtype, key=key if isinstance(key, str | None) else checked_names("key", key))
        if stored not in (None, "bytes", "list"):
            raise ValueError(f'stored must be "bytes" or "list", found {stored!r}')
        if self.key == () or (self._bands and not (len(self.shape) == 2 and is_whole(self.shape))):
            raise ValueError(f"a list of keys needs the (height, width) of each band, found {shape!r}")
        if stored == "list" and not is_whole(self.shape):
            raise ValueError(f"a list of pixels needs a shape of numbers, found {shape!r}")
        is_list = stored == "list" or (stored is None and bool(self._bands))
        self._set(stored=stored, _plane=(FixedLenFeature if is_list else RawFeature)(self.shape, self.dtype))
        if layout not in ("HWC", "CHW") or len(self.shape) not in (2, 3):
            raise ValueError(
                f'expected a 3-D or grey 2-D shape and "HWC" or "CHW", found {shape!r} and {layout!r}'
            )
        if augment and self.dtype != "uint8":
            raise ValueError(f"augment= needs uint8 pixels, found {self.dtype}")
        channels = len(self._bands) or 1 if len(self.shape) == 2 else self.shape[0 if layout == "CHW" else 2]
        augment = checked_augment(augment, channels if isinstance(channels, int) and channels >= 0 else None)
        self._set(layout=layout, size=checked_size(size), crop=crop, flip=flip, augment=augment)
        self._set(_is_random=is_random(crop, flip, augment), _only_copies=size is None and not augment)
        self._set(unmoved=checked_names("unmoved", unmoved))
        refuse_border(crop, self.size or _stated_size(self.shape, layout))

    @property
    def _bands(self) -> tuple[str, ...]:
        return self.key if isinstance(self.key, tuple) else ()

    def _slots(self, key: str) -> list[Slot]:
        return [
            replace(slot, is_column=False) for own in self._bands or [key] for slot in self._plane._slots(own)
        ]

    @classmethod
    def _upgraded(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        size = arguments.get("size") or _stated_size(arguments["shape"], arguments["layout"])
        return arguments | {"crop": with_border_allowed(arguments.get("crop"), size)}

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        stored: Column
        if self._bands:
            stored = buffers.empty((len(parsed[0]), len(self._bands), *self.shape), numpy_dtype(self.dtype))
            np.stack(
                [np.asarray(self._plane._decode([band], context)) for band in parsed], axis=1, out=stored
            )
        else:
            stored = self._plane._decode(parsed, context)
        column = self._column(stored, context.keys)
        if context.scene:
            context.scene.show(self._geometry(stored, context.keys), context.levels)
        return column

    def _column(self, stored: Column, keys: np.ndarray | None) -> Column:
        if isinstance(stored, np.ndarray):
            return self._finished(stored, keys)
        assert isinstance(stored, list)
        return [
            self._finished(array[None], None if keys is None else keys[row : row + 1])[0]
            for row, array in enumerate(stored)
        ]

    def _geometry(self, stored: Any, keys: np.ndarray | None) -> Geometry:
        """The one that `_finished` applies."""
        sides = slice(1, 3) if self.layout == "CHW" and len(self.shape) == 3 else slice(2)
        if isinstance(stored, np.ndarray):
            shape: Any = self.shape[sides]
            return plan_geometry(
                np.full((len(stored), 2), shape), self.size or shape, self.crop, self.flip, keys
            )
        shapes = np.array([array.shape[sides] for array in stored], np.int64).reshape(-1, 2)
        geometry = Geometry(shapes, self.size, np.empty((len(shapes), 1, 9), np.int64))
        for row, shape in enumerate(map(tuple, shapes.tolist())):
            own = slice(row, row + 1)
            key = None if keys is None else keys[own]
            geometry.cuts[own] = plan_geometry(
                shapes[own], self.size or shape, self.crop, self.flip, key
            ).cuts
        return geometry

    def _finished(self, stored: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
        images = (
            stored[:, None]
            if stored.ndim == 3
            else stored.transpose(0, 3, 1, 2)
            if self.layout == "HWC" and not self._bands
            else stored
        )
        if not (self.size or self.crop or self.flip or self.augment):
            return images
        size = self.size or images.shape[2:]
        return augment_images(
            images, size=size, crop=self.crop, flip=self.flip, keys=keys, augment=self.augment
        )

    @property
    def _stored_as_is(self) -> tuple[type, str, tuple[int, ...]] | None:
        return self._plane._stored_as_is

    def _encode(self, value: object) -> Plain:
        if self._bands:
            raise FeatureError("an image of bands cannot be written as an item of a sequence")
        return self._plane._encode(self._stored(value, {}))

    def _write(self, key: str, value: object, features: dict[str, Plain], lists: dict[str, Plain]) -> None:
        if self._bands:
            whole = (len(self._bands), *self.shape)
            bands = channels_first(value, lambda chw: chw == whole, self.layout)
            if bands.shape != whole:
                raise FeatureError(f"expected {list(whole)}, found the shape {array_of(value).shape}")
            features.update(zip(self._bands, map(self._plane._encode, bands)))
        elif self.stored == "list":
            features[key] = self._encode(value)
        else:
            super()._write(key, value, features, lists)

    def _in_stored_layout(self, value: object) -> np.ndarray:
        """Takes CHW, as samples are, or the stored layout. Where both fit, tensors are CHW."""
        if len(self.shape) == 2:
            array = array_of(value)
            return array[0] if array.ndim == 3 and len(array) == 1 and not is_image(value) else array
        axes = (1, 2, 0) if self.layout == "HWC" else (0, 1, 2)
        image = channels_first(value, lambda chw: self._fits(tuple(chw[n] for n in axes)), self.layout)
        return image.transpose(axes) if image.ndim == 3 else image

    @property
    def _type(self) -> FieldType:
        shape = [-1 if isinstance(size, str) else size for size in self.shape]
        channels = len(self._bands) or 1 if len(shape) == 2 else shape.pop(2 if self.layout == "HWC" else 0)
        sides = self.size or shape
        return FieldType(self.dtype, (channels, *sides), "image", "list" if -1 in sides else "stack")


@dataclass(frozen=True, repr=False)
class TensorFeature(Spec):
    """A tensor that `tf.io.serialize_tensor` stored, with its own dtype and shape.

    A tensor of strings becomes bytes, in nested lists. A batch is the stacked tensor, so tensors that differ
    in shape need `shape`.

    Args:
        shape: What each tensor must fit, with -1 for a size that varies. Batches are then as in `RawFeature`.
        key: The stored name, where it differs from the field's.

    Example:
        >>> features = {"x": ttr.TensorFeature()}
        >>> with ttr.TFRecordWriter("tensors", features) as writer:
        ...     writer.write({"x": torch.ones(2, dtype=torch.int16)})
        >>> next(iter(ttr.TFRecordDataset("tensors", features)))
        {'x': tensor([1, 1], dtype=torch.int16)}
    """

    _: KW_ONLY
    shape: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.shape is not None:
            self._set(shape=tuple(map(operator.index, self.shape)))
            if min(self.shape, default=0) < -1:
                raise ValueError(f"shape must hold sizes, or -1 for one that varies; found {self.shape}")

    @property
    def _type(self) -> FieldType:
        return FieldType(None, None if self.shape is None else tuple(self.shape))

    def _slots(self, key: str) -> list[Slot]:
        return [Slot(key, Kind.BYTES)]

    def _fitting(self, array: np.ndarray) -> np.ndarray:
        if self.shape is not None and not fits(array.shape, self.shape):
            raise FeatureError(f"expected {self._type}, found the shape {array.shape}")
        return array

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        parsed[0].require(1)
        arrays: list[np.ndarray] = []
        try:
            arrays.extend(
                normal_bools(self._fitting(parse_tensor(data, context.limits)))
                for data in parsed[0].strings.views()
            )
        except TFRecordError as error:
            raise RowFault(len(arrays), error) from None
        if any(array.dtype == object for array in arrays):
            return [array.tolist() for array in arrays]
        return arrays

    def _encode(self, value: object) -> Plain:
        return serialize_tensor(self._fitting(array_of(value)))


def _stated_size(shape: tuple[int | str, ...], layout: str) -> tuple[int, ...] | None:
    """A raw image's height and width, unless they vary."""
    sides = shape[-2:] if layout == "CHW" else shape[:2]
    return tuple(map(int, sides)) if is_whole(sides) else None


def is_whole(shape: Sequence[int | str]) -> bool:
    """Whether every size is a positive number."""
    return all(isinstance(size, int) and size > 0 for size in shape)


def normal_bools(array: np.ndarray) -> np.ndarray:
    """torch needs aligned items, and bools that are 0 or 1."""
    if array.dtype == bool:
        return np.asarray(array.view(np.uint8) != 0)
    return array if array.flags.aligned else array.copy()
