"""What is asked of a batch of images, the memory that it goes into, and the way to fill that without C."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ..._base import buffers
from ...errors import FeatureError
from .edits import EDIT_SIZE, edit_portably
from .geometry import COLUMNS, FLIP, ROWS, Geometry, picks
from .pixels import to_pil

_MOST_FILLS = 4


class Filter(IntEnum):
    """`Interpolation` in imaging.h has the same numbers."""

    NEAREST = 0
    BILINEAR = 1
    BICUBIC = 2


@dataclass(frozen=True, slots=True)
class Request:
    """The views that one field wants. With `NEAREST`, the geometry may be that of other images."""

    geometry: Geometry
    filter: Filter = Filter.BILINEAR
    fill: tuple[int, ...] = (0,)
    edits: np.ndarray | None = None
    """What `plan_edits` drew for each view."""

    def __getitem__(self, rows: np.ndarray | slice) -> "Request":
        return replace(
            self, geometry=self.geometry[rows], edits=None if self.edits is None else self.edits[rows]
        )

    def output(self, shapes: np.ndarray, channels: int, dtype: np.dtype, holds_labels: bool) -> "Output":
        """For images of these `shapes`, whose views have one size."""
        geometry, filter = self.geometry, self.filter
        size = geometry.size or tuple(geometry.shapes[0].tolist())
        plans = geometry.cuts
        # A blend of two labels would be a third class.
        if filter == Filter.NEAREST or (holds_labels and filter == Filter.BILINEAR):
            plans = picks(geometry, size, shapes, filter == Filter.NEAREST).reshape(
                len(shapes), -1, sum(size)
            )
            filter = Filter.NEAREST
        return Output.new(plans, filter, self.fill, self.edits, (channels, *size), dtype)


@dataclass(frozen=True, slots=True)
class Output:
    target: np.ndarray
    """`[N, V, C, H, W]`"""
    plans: np.ndarray
    """`[N, V, ...]`: a cut for each view, or with `NEAREST` its picks."""
    filter: Filter
    fill: tuple[int, ...]
    """One value, or one for each channel."""
    edits: np.ndarray | None

    @classmethod
    def new(
        cls,
        plans: np.ndarray,
        filter: Filter,
        fill: tuple[int, ...],
        edits: np.ndarray | None,
        shape: tuple[int, ...],
        dtype: np.dtype,
        planar: bool = False,
    ) -> "Output":
        channels, height, width = shape
        if len(fill) not in (1, channels) or (dtype.kind in "iu" and max(fill) > np.iinfo(dtype).max):
            raise FeatureError(
                f"expected an image that fill={fill} suits, found {channels} channel(s) of {dtype}"
            )
        if planar:
            return cls(buffers.empty((*plans.shape[:2], *shape), dtype), plans, filter, fill, edits)
        memory = buffers.empty((*plans.shape[:2], height, width, channels), dtype)
        return cls(memory.transpose(0, 1, 4, 2, 3), plans, filter, fill, edits)

    def __getitem__(self, rows: slice) -> "Output":
        edits = None if self.edits is None else self.edits[rows]
        return replace(self, target=self.target[rows], plans=self.plans[rows], edits=edits)

    @property
    def native(self) -> tuple:
        """As the C code takes it."""
        target, plans = (array.reshape(-1, *array.shape[2:]) for array in (self.target, self.plans))
        edits = None if self.edits is None else self.edits.reshape(-1, EDIT_SIZE)
        return target, plans, self.filter, (self.fill + self.fill[-1:] * _MOST_FILLS)[:_MOST_FILLS], edits

    def cut_portably(self, row: int, image: np.ndarray, weighs_alpha: bool = False) -> None:
        """Makes the views of one `[C, H, W]` image."""
        fill = np.array(self.fill)[:, None, None]
        for view, (target, plan) in enumerate(zip(self.target[row], self.plans[row])):
            if self.filter == Filter.NEAREST:
                rows, columns = np.split(plan, [target.shape[1]])
                target[...] = image.take(rows, 1).take(columns, 2)
                target[:, rows < 0] = target[:, :, columns < 0] = fill
            else:
                _cut(image, target, plan.tolist(), fill, self.filter == Filter.BICUBIC, weighs_alpha)
            if self.edits is not None:
                edit_portably(target, self.edits[row, view])


class _Part(NamedTuple):
    """Along one axis: pixels `first` to `end` of the `resized` that the whole axis becomes."""

    resized: int
    first: int
    end: int


def has_transparency(image: np.ndarray) -> bool:
    return len(image) in (2, 4) and image.dtype == np.uint8 and image[-1].min() < 255


def _cut(
    image: np.ndarray, target: np.ndarray, cut: list[int], fill: np.ndarray, cubic: bool, alpha: bool
) -> None:
    if cut[FLIP]:
        target = target[:, :, ::-1]
    box_rows, rows, target_rows = _spans(*cut[ROWS], size=target.shape[1])
    box_columns, columns, target_columns = _spans(*cut[COLUMNS], size=target.shape[2])
    box, window = image[:, box_rows, box_columns], target[:, target_rows, target_columns]
    if window.shape != target.shape:
        target[...] = fill
    if box.shape[1:] == (rows.resized, columns.resized):
        window[...] = box[:, rows.first : rows.end, columns.first : columns.end]
    else:
        window[...] = _resize(box, rows, columns, cubic, alpha)


def _spans(start: int, length: int, resized: int, offset: int, *, size: int) -> tuple[slice, _Part, slice]:
    first = max(offset, 0)
    end = max(min(offset + size, resized), first)
    return slice(start, start + length), _Part(resized, first, end), slice(first - offset, end - offset)


def _resize(image: np.ndarray, rows: _Part, columns: _Part, cubic: bool, weighs_alpha: bool) -> np.ndarray:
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


def _with_pillow(image: np.ndarray, rows: _Part, columns: _Part, cubic: bool) -> np.ndarray:
    from PIL import Image

    channels, height, width = image.shape
    left, right = (width * edge / columns.resized for edge in (columns.first, columns.end))
    top, bottom = (height * edge / rows.resized for edge in (rows.first, rows.end))
    size = columns.end - columns.first, rows.end - rows.first
    filter = Image.Resampling.BICUBIC if cubic else Image.Resampling.BILINEAR
    resized = to_pil(image).resize(size, filter, (left, top, right, bottom))
    return np.asarray(resized).reshape(size[1], size[0], channels).transpose(2, 0, 1)


def _blend(image: np.ndarray, part: _Part, cubic: bool) -> np.ndarray:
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
