"""Where a geometry takes coordinates, and where it takes each pixel of a mask from.

Coordinates are continuous: the image spans 0 to its width, and the centre of its first pixel is at 0.5.
"""

import numpy as np

from .geometry import COLUMNS, FLIP, LENGTH, OFFSET, RESIZED, ROWS, START, Geometry, Size

_MOST_SUMMED = 4096
"""Pixels before the visible part over which `picks` follows Pillow's rounding."""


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
