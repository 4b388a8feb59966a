"""What is asked of a batch of images, the memory that it goes into, and the way to fill that without C."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ..._base import buffers
from ...errors import FeatureError
from .geometry import COLUMNS, FLIP, ROWS, Geometry
from .placing import picks
from .resizing import Part, resize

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
        return Output.new(plans, filter, self.fill, (channels, *size), dtype)


@dataclass(frozen=True, slots=True)
class Output:
    target: np.ndarray
    """`[N, V, C, H, W]`"""
    plans: np.ndarray
    """`[N, V, ...]`: a cut for each view, or with `NEAREST` its picks."""
    filter: Filter
    fill: tuple[int, ...]
    """One value, or one for each channel."""

    @classmethod
    def new(
        cls,
        plans: np.ndarray,
        filter: Filter,
        fill: tuple[int, ...],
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
            return cls(buffers.empty((*plans.shape[:2], *shape), dtype), plans, filter, fill)
        memory = buffers.empty((*plans.shape[:2], height, width, channels), dtype)
        return cls(memory.transpose(0, 1, 4, 2, 3), plans, filter, fill)

    def __getitem__(self, rows: slice) -> "Output":
        return replace(self, target=self.target[rows], plans=self.plans[rows])

    @property
    def native(self) -> tuple:
        """As the C code takes it."""
        target, plans = (array.reshape(-1, *array.shape[2:]) for array in (self.target, self.plans))
        return target, plans, self.filter, (self.fill + self.fill[-1:] * _MOST_FILLS)[:_MOST_FILLS]

    def cut_portably(self, row: int, image: np.ndarray, weighs_alpha: bool = False) -> None:
        """Makes the views of one `[C, H, W]` image."""
        fill = np.array(self.fill)[:, None, None]
        for target, plan in zip(self.target[row], self.plans[row]):
            if self.filter == Filter.NEAREST:
                rows, columns = np.split(plan, [target.shape[1]])
                target[...] = image.take(rows, 1).take(columns, 2)
                target[:, rows < 0] = target[:, :, columns < 0] = fill
            else:
                _cut(image, target, plan.tolist(), fill, self.filter == Filter.BICUBIC, weighs_alpha)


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
        window[...] = resize(box, rows, columns, cubic, alpha)


def _spans(start: int, length: int, resized: int, offset: int, *, size: int) -> tuple[slice, Part, slice]:
    first = max(offset, 0)
    end = max(min(offset + size, resized), first)
    return slice(start, start + length), Part(resized, first, end), slice(first - offset, end - offset)
