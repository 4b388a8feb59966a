"""The spec for an image of labels."""

import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._media import images
from .._media.images.formats import grey_step
from .._media.images.placing import valid_region
from ..errors import FeatureError
from .columns import Column
from .dtypes import cast, dtype_name
from .field_type import FieldType
from .image_spec import ImageFeature, encoded_images
from .slots import Context, Kind, Slot, misfit
from .spec import Follower
from .values import array_of, bytes_of, pixels_of

_DTYPES = ("bool", "uint8", "int16", "uint16", "int32", "int64", "float32")


@dataclass(frozen=True, repr=False)
class MaskFeature(Follower):
    """`[H, W]` labels from a palette, grey or 16-bit image. They are never blended or normalised.

    A palette image gives its indices, and a 1-bit one 0 and 1. Colours are a `FeatureError`.
    A batch is stacked if the followed image has a `size`, and is otherwise a list. For a mask of each
    object, use `RepeatedFeature(MaskFeature(...))`, whose samples are `[n, H, W]`.

    Args:
        follows: The image field whose crop, size and flip it takes, by nearest neighbour. The mask may be
            stored at another resolution. Without this, it is as it was stored.
        fill: The label where the crop reaches past the image, such as the loss's `ignore_index`.
        dtype: By default uint8, or int32 for 16-bit files and for a `fill` that uint8 lacks. "int64" suits
            `cross_entropy`, and "bool" makes every label but 0 true.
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

    def __post_init__(self) -> None:
        if not isinstance(self.follows, str | None):
            raise TypeError(f"follows must be the name of an image field, found {self.follows!r}")
        self._set(fill=operator.index(self.fill), dtype=self.dtype and dtype_name(self.dtype))
        if self.dtype not in (None, *_DTYPES):
            raise ValueError(f"dtype must be one of {list(_DTYPES)}, found {self.dtype!r}")
        if cast(np.array(self.fill), self.dtype or "int32")[1] is not None:
            raise ValueError(f"fill={self.fill} does not fit {self.dtype or 'int32'}")

    @property
    def _type(self) -> FieldType:
        """`Links` puts in the size of the image that it follows."""
        return FieldType(self._dtype(False), (-1, -1), "mask")

    def _slots(self, key: str) -> list[Slot]:
        return [Slot(key, Kind.BYTES)]

    def _decode(self, parsed: list[Any], context: Context) -> Column:
        files = encoded_images(parsed[0], context.limits)
        geometry = self._geometry(context) if self.follows else images.unchanged(files.shapes)
        (views,) = images.decode_views(files, None, [images.Request(geometry, images.Filter.NEAREST)])
        is_deep = any(each.itemsize > 1 for each in ([views] if isinstance(views, np.ndarray) else views))
        dtype = self._dtype(is_deep)
        steps = [grey_step(files.file(row)) for row in range(len(files))]
        masks: Any
        if isinstance(views, np.ndarray) and views.shape[2] == 1 and max(steps, default=1) == 1:
            masks = _fitted(views[:, :, 0], dtype)
        else:
            masks = [
                _fitted(_one_channel(each, row)[None] // step, dtype, row)[0]
                for row, (each, step) in enumerate(zip(views, steps))
            ]
        if self.fill:
            _fill_margins(masks, geometry, self.fill)
        if geometry.size is None:
            return [mask[0] for mask in masks]
        masks = np.asarray(masks)
        return masks if context.scene and context.scene.has_views else masks[:, 0]

    def _dtype(self, is_deep: bool) -> str:
        return self.dtype or ("int32" if is_deep or not 0 <= self.fill < 256 else "uint8")

    def _encode(self, value: Any) -> Any:
        """Encoded bytes pass through. Labels become a PNG of 8 or 16 bits."""
        if bytes_of(value) is not None:
            return ImageFeature()._encode(value)
        labels = array_of(value, lambda image: np.asarray(image) if image.mode == "P" else pixels_of(image))
        if labels.ndim != 2:
            raise FeatureError(f"expected labels of the shape [H, W], found {list(labels.shape)}")
        stored, lost = cast(labels, "uint16")
        if lost is not None:
            raise FeatureError(f"expected whole numbers from 0 to 65,535, found {labels[lost][0]}")
        stored = stored.astype(np.uint8) if stored.max(initial=0) < 256 else stored
        return images.encode_image(stored[None])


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
        raise misfit(first_row + np.argwhere(lost)[0, 0], f"labels that fit {dtype}", labels[lost][0])
    return result


def _fill_margins(masks: Any, geometry: images.Geometry, fill: int) -> None:
    corners, sizes = valid_region(geometry)
    for row, view in np.argwhere((sizes != geometry.sizes[:, None]).any(axis=2)).tolist():
        mask, (top, left), (height, width) = masks[row][view], corners[row, view], sizes[row, view]
        mask[:top] = mask[top + height :] = mask[:, :left] = mask[:, left + width :] = fill
