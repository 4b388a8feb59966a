"""Turns a crop, a flip and each record's key into a cut: the nine integers that say which pixels go where.

A cut is a span of rows, a span of columns, and a flip that comes last. Along its axis, a span takes `LENGTH`
pixels from `START`, resizes them to `RESIZED`, and fills the output from `OFFSET` of those, with the fill
where that reaches past either end. `Cut` in imaging.h has the same fields.
"""

from dataclasses import dataclass

import numpy as np

from ..._base.faults import RowFault
from ..._order.hashing import key_of, scramble, uniforms
from ...errors import FeatureError
from .crops import CenterCrop, Crop, Letterbox, RandomCrop, RandomResizedCrop, ScaleJitter

# Each of these picks a field of both spans, rows first.
START, LENGTH, RESIZED, OFFSET = (slice(field, 8, 4) for field in range(4))
ROWS, COLUMNS, FLIP = slice(0, 4), slice(4, 8), 8

_ATTEMPTS = 10
_MOST_SUMMED = 4096
"""Pixels before the visible part over which `picks` follows Pillow's rounding."""

Size = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Geometry:
    """What becomes of each of N images in each of its V views. Pixels, masks, boxes and points obey it."""

    shapes: np.ndarray
    """`[N, 2]`: the images' heights and widths."""
    size: Size | None
    """Of every view. None keeps each image's own."""
    cuts: np.ndarray
    """`[N, V, 9]`"""

    def __getitem__(self, rows: np.ndarray | slice) -> "Geometry":
        return Geometry(self.shapes[rows], self.size, self.cuts[rows])

    @property
    def flips(self) -> np.ndarray:
        """`[N, V]`"""
        return self.cuts[..., FLIP] != 0

    @property
    def sizes(self) -> np.ndarray:
        """`[N, 2]`: the height and width of each image's views."""
        return self.shapes if self.size is None else np.full(self.shapes.shape, self.size)


def plan_geometry(
    shapes: np.ndarray,
    size: Size | None,
    crop: Crop | None,
    flip: bool,
    keys: np.ndarray | None,
    draw: int = 0,
    views: int = 1,
) -> Geometry:
    """An image that the crop can't be taken from raises `RowFault`."""
    keys = None if keys is None else keys_of_views(keys, draw, views).ravel()
    try:
        cuts = plan_cuts(shapes if views == 1 else shapes.repeat(views, axis=0), size, crop, flip, keys)
    except RowFault as fault:
        raise RowFault(fault.row // views, fault.error) from None
    return Geometry(shapes, size, cuts.reshape(len(shapes), views, 9))


def unchanged(shapes: np.ndarray) -> Geometry:
    return plan_geometry(shapes, None, None, False, None)


def keys_of_views(keys: np.ndarray, draw: int, views: int) -> np.ndarray:
    """`[N, views]`. The first view of draw 0 has the record's own key."""
    if not draw and views == 1:
        return keys[:, None]
    salts = [np.uint64(key_of("view", draw, view)) for view in range(views)]
    return np.stack(
        [scramble(keys ^ salt) if draw or view else keys for view, salt in enumerate(salts)], axis=1
    )


def plan_cuts(
    shapes: np.ndarray, size: Size | None, crop: Crop | None, flip: bool, keys: np.ndarray | None
) -> np.ndarray:
    """The `[N, 9]` cuts of images whose heights and widths are the `[N, 2]` `shapes`."""
    cuts = np.zeros((len(shapes), 9), np.int64)
    cuts[:, LENGTH] = shapes
    draws = _draws(keys, crop, flip, len(shapes))
    if flip:
        cuts[:, FLIP] = draws[:, 0] < 0.5
    if size is None or crop is None:
        cuts[:, RESIZED] = size or shapes
    elif isinstance(crop, RandomCrop):
        cuts[:, RESIZED] = shapes
        cuts[:, OFFSET] = _random_offsets(shapes, size, crop, draws[:, 1:3])
    elif isinstance(crop, CenterCrop):
        resized = shapes if crop.resize is None else crop.resize * shapes // shapes.min(axis=1, keepdims=True)
        cuts[:, RESIZED] = resized
        spare = resized - size
        # torchvision rounds halves to even when it crops, and puts the odd pixel last when it pads.
        cuts[:, OFFSET] = np.where(spare >= 0, np.rint(spare / 2), -(-spare // 2))
    elif isinstance(crop, Letterbox):
        cuts[:, RESIZED] = _fitted(shapes, size, 1.0)
        cuts[:, OFFSET] = -((size - cuts[:, RESIZED]) // 2)
    elif isinstance(crop, ScaleJitter):
        low, high = crop.scale
        cuts[:, RESIZED] = _fitted(shapes, size, low + (high - low) * draws[:, 3:])
        spare = cuts[:, RESIZED] - size
        offsets = (draws[:, 1:3] * (np.maximum(spare, 0) + 1)).astype(np.int64)
        # Padding goes on the left of an image that is about to be flipped, so that it ends on the right.
        offsets[:, 1] += np.minimum(spare[:, 1], 0) * cuts[:, FLIP]
        cuts[:, OFFSET] = offsets
    else:
        assert isinstance(crop, RandomResizedCrop)
        cuts[:, RESIZED] = size
        cuts[:, START], cuts[:, LENGTH] = _random_boxes(shapes, crop, draws[:, 1:3], draws[:, 3:])
    return cuts


def _draws(keys: np.ndarray | None, crop: Crop | None, flip: bool, count: int) -> np.ndarray:
    """The flip, then the position, then the scale or the boxes to try; so one never changes another."""
    if isinstance(crop, RandomResizedCrop):
        needed = 3 + 2 * _ATTEMPTS
    elif isinstance(crop, ScaleJitter):
        needed = 4
    elif isinstance(crop, RandomCrop):
        needed = 3
    elif flip:
        needed = 1
    else:
        return np.empty((count, 0))
    if keys is None or len(keys) != count:
        raise ValueError("a random crop or flip needs one key for each image")
    return uniforms(keys, needed)


def _fitted(shapes: np.ndarray, size: Size, scale: np.ndarray | float) -> np.ndarray:
    """The shapes at `scale` times the largest that fit within `size`."""
    return np.maximum(np.rint(shapes * ((size / shapes).min(axis=1, keepdims=True) * scale)), 1)


def _random_offsets(shapes: np.ndarray, size: Size, crop: RandomCrop, draws: np.ndarray) -> np.ndarray:
    spare = shapes + (2 * crop.padding - size[0], 2 * crop.padding - size[1])  # noqa: RUF005
    if spare.min(initial=0) >= 0:
        return (draws * (spare + 1)).astype(np.int64) - crop.padding
    if not crop.pad_if_needed:
        row = (spare < 0).any(axis=1).argmax()
        problem = (
            f"expected an image that holds a random crop of {size[0]}x{size[1]} with padding={crop.padding}, "
            f"found one of {shapes[row, 0]}x{shapes[row, 1]} (height x width); pad_if_needed=True allows that"
        )
        raise RowFault(row, FeatureError(problem))
    return (draws * (np.abs(spare) + 1)).astype(np.int64) + np.minimum(spare, 0) - crop.padding


def _random_boxes(
    shapes: np.ndarray, crop: RandomResizedCrop, positions: np.ndarray, attempts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The corner and shape of each image's box."""
    (least_area, most_area), (least_ratio, most_ratio) = crop.scale, crop.ratio
    heights, widths = shapes[:, :1], shapes[:, 1:]
    areas = heights * widths * (least_area + (most_area - least_area) * attempts[:, ::2])
    ratios = least_ratio * (most_ratio / least_ratio) ** attempts[:, 1::2]
    tried_heights, tried_widths = np.rint(np.sqrt(areas / ratios)), np.rint(np.sqrt(areas * ratios))
    fits = (tried_heights * tried_widths > 0) & (tried_heights <= heights) & (tried_widths <= widths)
    chosen = np.arange(len(shapes)), fits.argmax(axis=1)
    boxes = np.empty_like(shapes)
    boxes[:, 0], boxes[:, 1] = tried_heights[chosen], tried_widths[chosen]
    corners = (positions * (shapes - boxes + 1)).astype(np.int64)
    if not (found := fits[chosen]).all():
        central = np.rint(np.hstack([widths / least_ratio, heights * most_ratio])).clip(1, shapes)
        boxes[~found] = central[~found]
        corners[~found] = (shapes - boxes)[~found] // 2
    return corners, boxes


# Where a geometry takes coordinates, and where it takes each pixel of a mask from. Coordinates are
# continuous: the image spans 0 to its width, and the centre of its first pixel is at 0.5.


def scale_and_offset(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Both `[N, V, 2]`, rows first. Before the flip, a position `p` goes to `p * scale + offset`."""
    cuts = geometry.cuts
    scale = cuts[..., RESIZED] / cuts[..., LENGTH]
    return scale, -cuts[..., OFFSET] - cuts[..., START] * scale


def valid_region(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Both `[N, V, 2]`, rows first: the corner and size of the part of each view that is not padding."""
    cuts, sizes = geometry.cuts, geometry.sizes[:, None]
    first = np.clip(-cuts[..., OFFSET], 0, sizes)
    end = np.clip(cuts[..., RESIZED] - cuts[..., OFFSET], first, sizes)
    extent = end - first
    first[..., 1] = np.where(cuts[..., FLIP], sizes[..., 1] - end[..., 1], first[..., 1])
    return first, extent


def moved(points: np.ndarray, geometry: Geometry, images: np.ndarray) -> np.ndarray:
    """`[M, K, 2]` points as y and x, each row of them in one of `images`, moved to its first view."""
    cuts = geometry.cuts[images, :1]
    # Multiplying first keeps a point that lies on the crop's edge exactly there.
    result = (points - cuts[..., START]) * cuts[..., RESIZED] / cuts[..., LENGTH] - cuts[..., OFFSET]
    across = result[..., 1]
    result[..., 1] = np.where(cuts[..., FLIP], geometry.sizes[images, 1:] - across, across)
    return result


def picks(geometry: Geometry, size: Size, stored: np.ndarray, resizes_whole: bool = True) -> np.ndarray:
    """`[N * V, H + W]`: the source row under each output row's centre, then the same for columns, or -1.

    The sources have the `[N, 2]` shapes `stored`, and cover the same scene as the geometry's images.
    A centre that falls on the edge between two pixels goes the way that it does in Pillow, when Pillow
    resizes the whole box, or without `resizes_whole`, only the part that shows.
    """
    views = geometry.cuts.shape[1]
    cuts, planned, stored = (
        geometry.cuts.reshape(-1, 9),
        *(a.repeat(views, 0) for a in (geometry.shapes, stored)),
    )
    result = np.empty((len(cuts), sum(size)), np.int32)
    result[:, : size[0]] = _picks(cuts[:, ROWS], size[0], planned[:, :1], stored[:, :1], resizes_whole)
    columns = _picks(cuts[:, COLUMNS], size[1], planned[:, 1:], stored[:, 1:], resizes_whole)
    result[:, size[0] :] = np.where(cuts[:, FLIP:], columns[:, ::-1], columns)
    return result


def _picks(spans: np.ndarray, size: int, planned: np.ndarray, stored: np.ndarray, whole: bool) -> np.ndarray:
    start, length, resized, offset = spans.T[:, :, None]
    positions = offset + np.arange(size)
    # Pillow finds centres by a running sum, whose rounding decides the ties.
    first = np.maximum(offset - _MOST_SUMMED * whole, 0)
    steps = (length / resized).repeat((offset - first).max(initial=0) + size, axis=1)
    steps[:, :1] *= first + 0.5
    centres = steps.cumsum(axis=1)
    if offset.any():
        centres = np.take_along_axis(centres, np.maximum(positions - first, 0), axis=1)
    found = start + np.minimum(centres.astype(np.int64), length - 1)
    if (planned != stored).any():
        elsewhere = np.minimum(((start + centres) * stored / planned).astype(np.int64), stored - 1)
        found = np.where(planned == stored, found, elsewhere)
    return np.where((positions >= 0) & (positions < resized), found, -1)
