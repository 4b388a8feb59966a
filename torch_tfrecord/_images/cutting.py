"""Carries out cuts: in C for uint8, and otherwise with NumPy and Pillow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _native
from .encoding import to_pil
from .geometry import COLUMNS, FLIP, LENGTH, RESIZED, ROWS


class Part(NamedTuple):
    """Along one axis: pixels `first` to `end` of the `resized` that the whole axis becomes."""

    resized: int
    first: int
    end: int


Resize = Callable[[np.ndarray, Part, Part], np.ndarray]
"""Gives those rows and columns of a resized `[C, H, W]` image."""


def native_can_cut(cuts: np.ndarray) -> np.ndarray:
    """For each cut, whether the C code can make it on uint8. Its fixed point sets a limit on shrinking."""
    if _native.imaging is None:
        return np.zeros(len(cuts), bool)
    return np.all(cuts[:, LENGTH] <= cuts[:, RESIZED] * _native.imaging.MAX_SHRINK, axis=1)


def cut_image(image: np.ndarray, target: np.ndarray, cut: np.ndarray, resize: Resize) -> None:
    """Fill the `[C, H, W]` `target`, without the C code."""
    fields = cut.tolist()
    if fields[FLIP]:
        target = target[:, :, ::-1]
    box_rows, rows, target_rows = _spans(*fields[ROWS], size=target.shape[1])
    box_columns, columns, target_columns = _spans(*fields[COLUMNS], size=target.shape[2])
    box, window = image[:, box_rows, box_columns], target[:, target_rows, target_columns]
    if window.shape != target.shape:
        target[...] = 0
    if box.shape[1:] == (rows.resized, columns.resized):
        window[...] = box[:, rows.first : rows.end, columns.first : columns.end]
    else:
        window[...] = resize(box, rows, columns)


def _spans(start: int, length: int, resized: int, offset: int, *, size: int) -> tuple[slice, Part, slice]:
    first = max(offset, 0)
    end = max(min(offset + size, resized), first)
    return slice(start, start + length), Part(resized, first, end), slice(first - offset, end - offset)


def bilinear(image: np.ndarray, rows: Part, columns: Part) -> np.ndarray:
    """Antialiased bilinear, each channel by itself."""
    if image.dtype == np.uint8:
        if len(image) == 3:
            return pillow_bilinear(image, rows, columns)
        return np.concatenate([pillow_bilinear(plane[None], rows, columns) for plane in image])
    # Pillow has no type that holds every int32 or float64.
    blended = _blend(_blend(image, rows).swapaxes(1, 2), columns).swapaxes(1, 2)
    return blended if image.dtype.kind in "fc" else np.rint(blended)


def pillow_bilinear(image: np.ndarray, rows: Part, columns: Part) -> np.ndarray:
    """Antialiased bilinear on uint8. The last of two or four channels is alpha, and weighs the others."""
    from PIL import Image

    channels, height, width = image.shape
    left, right = (width * edge / columns.resized for edge in (columns.first, columns.end))
    top, bottom = (height * edge / rows.resized for edge in (rows.first, rows.end))
    size = columns.end - columns.first, rows.end - rows.first
    resized = to_pil(image).resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom))
    return np.asarray(resized).reshape(size[1], size[0], channels).transpose(2, 0, 1)


def nearest(image: np.ndarray, rows: Part, columns: Part) -> np.ndarray:
    """The pixel under each output's centre, so that no new value appears."""
    return image[:, _centres(image.shape[1], rows)[:, None], _centres(image.shape[2], columns)]


def _centres(length: int, part: Part) -> np.ndarray:
    # A running sum, as in Pillow, so that a centre on the edge between two pixels falls the same way.
    steps = np.full(part.end - part.first, length / part.resized)
    steps[0] *= part.first + 0.5
    return np.minimum(steps.cumsum().astype(np.intp), length - 1)


def _blend(image: np.ndarray, part: Part) -> np.ndarray:
    """The triangle filter along axis 1, in double precision."""
    length = image.shape[1]
    scale = length / part.resized
    radius = max(scale, 1.0)
    blended = np.empty((len(image), part.end - part.first, image.shape[2]), np.result_type(image, np.float64))
    for output, position in enumerate(range(part.first, part.end)):
        centre = (position + 0.5) * scale - 0.5
        # Only pixels of some weight, so that a NaN spreads no further than it must.
        first, end = max(int((centre - radius) // 1) + 1, 0), min(-int(-(centre + radius) // 1), length)
        weights = radius - np.abs(np.arange(first, end) - centre)
        blended[:, output] = (weights / weights.sum()) @ image[:, first:end]
    return blended
