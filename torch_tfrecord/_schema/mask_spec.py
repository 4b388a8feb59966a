"""The spec for an image of labels."""

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from .._media import images
from .._media.images.formats import grey_step
from .._media.images.geometry import valid_region
from ..errors import FeatureError
from .columns import Column
from .dtypes import cast, dtype_name
from .field_type import FieldType
from .image_spec import ImageFeature, checked_size, encoded_images
from .list_specs import FixedLenFeature
from .raw_specs import RawFeature
from .slots import Context, Kind, Parsed, Slot, misfit
from .spec import Follower, Plain, Spec
from .values import array_of, bytes_of, fitted, pixels_of

_DTYPES = ("bool", "uint8", "int16", "uint16", "int32", "int64", "float32")


@dataclass(frozen=True, repr=False)
class MaskFeature(Follower):
    """`[H, W]` labels from a palette, grey or 16-bit image, or raw. They are never blended or normalised.

    A palette image gives its indices, and a 1-bit one 0 and 1. Colours are a `FeatureError`.
    A batch is stacked if the followed image has a `size`, and is otherwise a list. For a mask of each
    object, use `RepeatedFeature(MaskFeature(...))`, whose samples are `[n, H, W]`.

    Args:
        follows: The image field whose crop, size and flip it takes, by nearest neighbour. The mask may be
            stored at another resolution. Without this, it is as it was stored.
        fill: The label where the crop reaches past the image, such as the loss's `ignore_index`.
        dtype: By default uint8, or int32 for 16-bit files and for a `fill` that uint8 lacks. "int64" suits
            `cross_entropy`, and "bool" makes every label but 0 true.
        shape: The `(height, width)` of labels that are stored raw, rather than as an image file.
        stored: For raw labels: "list" of numbers, or "bytes", one for each. By default a dataset's first
            record decides, and the writer stores a list.
        key: The stored name, where it differs from the field's.

    Example:
        >>> features = {
        ...     "image": ttr.ImageFeature(4, crop=ttr.Letterbox()),
        ...     "mask": ttr.MaskFeature(follows="image", fill=255),
        ... }
        >>> with ttr.TFRecordWriter("scenes", features) as writer:
        ...     writer.write({"image": torch.zeros(3, 8, 16, dtype=torch.uint8), "mask": [[1, 2]]})
        >>> next(iter(ttr.TFRecordDataset("scenes", features)))["mask"].tolist()
        [[255, 255, 255, 255], [1, 1, 2, 2], [1, 1, 2, 2], [255, 255, 255, 255]]
    """

    _: KW_ONLY
    follows: str | None = None
    fill: int = 0
    dtype: Any = None
    shape: Sequence[int] | None = None
    stored: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.follows, str | None):
            raise TypeError(f"follows must be the name of an image field, found {self.follows!r}")
        self._set(fill=operator.index(self.fill), dtype=self.dtype and dtype_name(self.dtype))
        if self.dtype not in (None, *_DTYPES):
            raise ValueError(f"dtype must be one of {list(_DTYPES)}, found {self.dtype!r}")
        if cast(np.array(self.fill), self.dtype or "int32")[1] is not None:
            raise ValueError(f"fill={self.fill} does not fit {self.dtype or 'int32'}")
        if self.shape is not None:
            self._set(shape=checked_size(self.shape))
        if self.stored not in (None, "bytes", "list") or (self.stored and not self.shape):
            raise ValueError(f'stored must be "bytes" or "list", and needs shape=; found {self.stored!r}')

    @property
    def _raw(self) -> Spec:
        """Reads labels that have a `shape`. float64 reads lists of integers too."""
        return (
            RawFeature(self.shape, "uint8")
            if self.stored == "bytes"
            else FixedLenFeature(self.shape, "float64")
        )

    @property
    def _type(self) -> FieldType:
        """`Links` puts in the size of the image that it follows."""
        return FieldType(self._dtype(False), tuple(self.shape or (-1, -1)), "mask")

    def _slots(self, key: str) -> list[Slot]:
        return [replace(self._raw._slots(key)[0], is_column=False) if self.shape else Slot(key, Kind.BYTES)]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        masks: Any
        if self.shape:
            labels = _fitted(parsed[0], self._dtype(False))
            if not self.follows:
                return labels
            masks = _picked(labels, geometry := self._geometry(context))
        else:
            files = encoded_images(parsed[0], context.limits)
            geometry = self._geometry(context) if self.follows else images.unchanged(files.shapes)
            masks = self._decoded(files, geometry)
        if self.fill:
            _fill_margins(masks, geometry, self.fill)
        if geometry.size is None:
            return [mask[0] for mask in masks]
        masks = np.asarray(masks)
        return masks if context.scene and context.scene.has_views else masks[:, 0]

    def _decoded(self, files: images.EncodedImages, geometry: images.Geometry) -> images.Views:
        """`[V, H, W]` for each file."""
        (views,) = images.decode_views(files, None, [images.Request(geometry, images.Filter.NEAREST)])
        is_deep = any(each.itemsize > 1 for each in ([views] if isinstance(views, np.ndarray) else views))
        dtype = self._dtype(is_deep)
        steps = [grey_step(files.file(row)) for row in range(len(files))]
        if isinstance(views, np.ndarray) and views.shape[2] == 1 and max(steps, default=1) == 1:
            return _fitted(views[:, :, 0], dtype)
        return [
            _fitted(_one_channel(each, row)[None] // step, dtype, row)[0]
            for row, (each, step) in enumerate(zip(views, steps))
        ]

    def _dtype(self, is_deep: bool) -> str:
        return self.dtype or ("int32" if is_deep or not 0 <= self.fill < 256 else "uint8")

    def _encode(self, value: object) -> Plain:
        """Encoded bytes pass through. Labels become a PNG of 8 or 16 bits."""
        if self.shape:
            return self._raw._encode(value)
        if bytes_of(value) is not None:
            return ImageFeature()._encode(value)
        labels = array_of(value, lambda image: np.asarray(image) if image.mode == "P" else pixels_of(image))
        if labels.ndim != 2:
            raise FeatureError(f"expected labels of the shape [H, W], found {list(labels.shape)}")
        stored, lost = cast(labels, "uint16")
        if lost is not None:
            raise FeatureError(f"expected whole numbers from 0 to 65,535, found {labels[lost][0]}")
        if self.dtype not in (None, "bool"):
            fitted(stored, self.dtype)
        stored = stored.astype(np.uint8) if stored.max(initial=0) < 256 else stored
        return images.encode_image(stored[None])


def _picked(labels: np.ndarray, geometry: images.Geometry) -> images.Views:
    """`[V, H, W]` for each of the `[N, H, W]` labels, by nearest neighbour."""
    if geometry.size is None and len(labels) != 1:  # Each takes the size of its own image.
        return [_picked(labels[row : row + 1], geometry[row : row + 1])[0] for row in range(len(labels))]
    if not len(labels):
        return np.empty((0, geometry.cuts.shape[1], *(geometry.size or ())), labels.dtype)
    shapes = np.full((len(labels), 2), labels.shape[1:])
    output = images.Request(geometry, images.Filter.NEAREST).output(shapes, 1, labels.dtype, True)
    for row, plane in enumerate(labels):
        output.cut_portably(row, plane[None])
    return output.target[:, :, 0]


def _one_channel(views: np.ndarray, row: int) -> np.ndarray:
    """Of `[V, C, H, W]`. Many tools save grey as three equal channels, or with alpha."""
    if views.shape[1] > 2 and (views[:, 1:3] != views[:, :1]).any():
        advice = 'read it with ImageFeature(interpolation="nearest"), and map its colours to labels'
        raise misfit(row, "a palette, grey or 16-bit image", f"one in colour; {advice}")
    return views[:, 0]


def _fitted(labels: np.ndarray, dtype: str, first_row: int = 0) -> np.ndarray:
    if dtype == "bool":
        return labels != 0
    if np.can_cast(labels.dtype, dtype):
        return labels.astype(dtype, copy=False)
    result, lost = cast(labels, dtype)
    if lost is not None:
        raise misfit(
            first_row + np.argwhere(lost)[0, 0],
            f"labels that fit {dtype}",
            f"{labels[lost][0]:g}; pass dtype=",
        )
    return result


def _fill_margins(masks: Any, geometry: images.Geometry, fill: int) -> None:
    corners, sizes = valid_region(geometry)
    for row, view in np.argwhere((sizes != geometry.sizes[:, None]).any(axis=2)).tolist():
        mask, (top, left), (height, width) = masks[row][view], corners[row, view], sizes[row, view]
        mask[:top] = mask[top + height :] = mask[:, :left] = mask[:, left + width :] = fill
