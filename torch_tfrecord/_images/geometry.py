"""Turns a crop, a flip and each record's key into a cut: the nine integers that say which pixels go where.

A cut is a span of rows, a span of columns, and a flip that comes last. Along its axis, a span takes `LENGTH`
pixels from `START`, resizes them to `RESIZED`, and fills the output from `OFFSET` of those, with zeros
where that reaches past either end. `Cut` in imaging.h has the same fields.
"""

import numpy as np

from .._order.hashing import uniforms
from ..errors import FeatureError
from .crops import CenterCrop, Crop, RandomCrop, RandomResizedCrop

# Each of these picks a field of both spans, rows first.
START, LENGTH, RESIZED, OFFSET = (slice(field, 8, 4) for field in range(4))
ROWS, COLUMNS, FLIP = slice(0, 4), slice(4, 8), 8

_ATTEMPTS = 10


def plan_cuts(
    shapes: np.ndarray, size: tuple[int, int], crop: Crop | None, flip: bool, keys: np.ndarray | None
) -> np.ndarray:
    """The `[N, 9]` cuts of images whose heights and widths are the `[N, 2]` `shapes`."""
    cuts = np.zeros((len(shapes), 9), np.int64)
    cuts[:, LENGTH] = shapes
    draws = _draws(keys, crop, flip, len(shapes))
    if flip:
        cuts[:, FLIP] = draws[:, 0] < 0.5
    if isinstance(crop, RandomCrop):
        cuts[:, RESIZED] = shapes
        cuts[:, OFFSET] = _random_offsets(shapes, size, crop.padding, draws[:, 1:3])
    elif isinstance(crop, CenterCrop):
        resized = shapes if crop.resize is None else crop.resize * shapes // shapes.min(axis=1, keepdims=True)
        cuts[:, RESIZED] = resized
        spare = resized - size
        # torchvision rounds halves to even when it crops, and puts the odd pixel last when it pads.
        cuts[:, OFFSET] = np.where(spare >= 0, np.rint(spare / 2), -(-spare // 2))
    else:
        cuts[:, RESIZED] = size
        if crop is not None:
            cuts[:, START], cuts[:, LENGTH] = _random_boxes(shapes, crop, draws[:, 1:3], draws[:, 3:])
    return cuts


def _draws(keys: np.ndarray | None, crop: Crop | None, flip: bool, count: int) -> np.ndarray:
    """The flip, then the position, then the boxes to try; so turning one on never changes another."""
    if isinstance(crop, RandomResizedCrop):
        needed = 3 + 2 * _ATTEMPTS
    elif isinstance(crop, RandomCrop):
        needed = 3
    elif flip:
        needed = 1
    else:
        return np.empty((count, 0))
    if keys is None or len(keys) != count:
        raise ValueError("a random crop or flip needs one key for each image")
    return uniforms(keys, needed)


def _random_offsets(shapes: np.ndarray, size: tuple[int, int], padding: int, draws: np.ndarray) -> np.ndarray:
    choices = shapes + (2 * padding + 1 - size[0], 2 * padding + 1 - size[1])  # noqa: RUF005
    if choices.min(initial=1) < 1:
        height, width = shapes[choices.min(axis=1).argmin()]
        raise FeatureError(
            f"expected an image that holds a random crop of {size[0]}x{size[1]} with padding={padding}, "
            f"found one of {height}x{width} (height x width)"
        )
    return (draws * choices).astype(np.int64) - padding


def _random_boxes(
    shapes: np.ndarray, crop: RandomResizedCrop, positions: np.ndarray, attempts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The corner and shape of each image's box."""
    (least_area, most_area), (least_ratio, most_ratio) = crop.scale, crop.ratio
    heights, widths = shapes[:, :1], shapes[:, 1:]
    areas = heights * widths * (least_area + (most_area - least_area) * attempts[:, ::2])
    ratios = least_ratio * (most_ratio / least_ratio) ** attempts[:, 1::2]
    tried = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2)))
    fits = ((tried > 0) & (tried <= shapes[:, None])).all(axis=2)
    found = fits.any(axis=1, keepdims=True)

    central = np.rint(np.hstack([widths / least_ratio, heights * most_ratio])).clip(1, shapes)
    boxes = np.where(found, tried[np.arange(len(shapes)), fits.argmax(axis=1)], central).astype(np.int64)
    spare = shapes - boxes
    return np.where(found, (positions * (spare + 1)).astype(np.int64), spare // 2), boxes
