"""Antialiased resizing with Pillow and NumPy, for the images that the C code leaves."""

from typing import NamedTuple

import numpy as np

from .encoding import to_pil


class Part(NamedTuple):
    """Along one axis: pixels `first` to `end` of the `resized` that the whole axis becomes."""

    resized: int
    first: int
    end: int


def resize(image: np.ndarray, rows: Part, columns: Part, cubic: bool, weighs_alpha: bool) -> np.ndarray:
    """Those rows and columns of a resized `[C, H, W]` image.

    Each channel is resized by itself. With `weighs_alpha` the last one weighs the others, which keeps the
    colour of clear pixels from bleeding into the rest.
    """
    if image.dtype == np.uint8:
        if len(image) == 3 or weighs_alpha:
            return _with_pillow(image, rows, columns, cubic)
        return np.concatenate([_with_pillow(plane[None], rows, columns, cubic) for plane in image])
    # Pillow has no type that holds every int32 or float64.
    blended = _blend(_blend(image, rows, cubic).swapaxes(1, 2), columns, cubic).swapaxes(1, 2)
    if image.dtype.kind in "fc":
        return blended
    return np.rint(blended.clip(0, np.iinfo(image.dtype).max) if cubic else blended)


def _with_pillow(image: np.ndarray, rows: Part, columns: Part, cubic: bool) -> np.ndarray:
    from PIL import Image

    channels, height, width = image.shape
    left, right = (width * edge / columns.resized for edge in (columns.first, columns.end))
    top, bottom = (height * edge / rows.resized for edge in (rows.first, rows.end))
    size = columns.end - columns.first, rows.end - rows.first
    filter = Image.Resampling.BICUBIC if cubic else Image.Resampling.BILINEAR
    resized = to_pil(image).resize(size, filter, (left, top, right, bottom))
    return np.asarray(resized).reshape(size[1], size[0], channels).transpose(2, 0, 1)


def _blend(image: np.ndarray, part: Part, cubic: bool) -> np.ndarray:
    """The filter along axis 1, in double precision."""
    length = image.shape[1]
    scale = length / part.resized
    radius = max(scale, 1.0) * (2 if cubic else 1)
    blended = np.empty((len(image), part.end - part.first, image.shape[2]), np.result_type(image, np.float64))
    for output, position in enumerate(range(part.first, part.end)):
        centre = (position + 0.5) * scale - 0.5
        # Only pixels of some weight, so that a NaN spreads no further than it must.
        first, end = max(int((centre - radius) // 1) + 1, 0), min(-int(-(centre + radius) // 1), length)
        distances = np.abs(np.arange(first, end) - centre)
        weights = _cubic(2 * distances / radius) if cubic else radius - distances
        blended[:, output] = (weights / weights.sum()) @ image[:, first:end]
    return blended


def _cubic(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
