"""What an image field shares with other fields while one batch is decoded."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._media.images import Geometry
from .._media.images.geometry import scale_and_offset, valid_region
from ..errors import FeatureError
from .field_type import FieldType
from .slots import require_equal_rows

Levels = tuple[np.ndarray, ...]
"""For each sequence around a value, outermost first, the offsets that divide its items among its rows."""

GEOMETRY_TYPES = {
    "original_size": FieldType("int64", (2,)),
    "scale": FieldType("float32", (2,)),
    "offset": FieldType("float32", (2,)),
    "flip": FieldType("bool"),
    "valid_size": FieldType("int64", (2,)),
    "valid_box": FieldType("int64", (4,)),
}
"""Of the columns that `Scene.described` gives for one view."""


class Unmatched(Exception):
    """A follower's items have no image each. No one item is at fault, so outer specs pass it on."""

    def __init__(self, fault: RowFault, levels: Levels) -> None:
        row = fault.row
        for offsets in reversed(levels):
            row = int(offsets.searchsorted(row, "right")) - 1
        self.fault = RowFault(row, fault.error)


@dataclass
class Decoding:
    """Image specs that read the same files. The first makes the views of all, and each takes its own."""

    specs: list[Any]
    results: list[Any] = field(default_factory=list)


@dataclass
class Scene:
    """The image field fills this in, and the fields that follow it then read it."""

    name: str
    decoding: Decoding | None = None
    needs_pixels: bool = True
    """False where the images are read only to place other fields."""
    geometry: Geometry = field(init=False)
    levels: Levels = field(init=False)
    has_views: bool = field(init=False)

    def show(self, geometry: Geometry, levels: Levels, has_views: bool = False) -> None:
        self.geometry, self.levels, self.has_views = geometry, levels, has_views

    def geometry_for(self, levels: Levels) -> Geometry:
        """Of the image that each value of a following field belongs to.

        Where both fields are sequences, they go together item by item. The items of a sequence that only
        the follower has share an image, and a follower with fewer sequences takes the first frame.
        """
        shared = min(len(levels), len(self.levels))
        for depth in range(shared):
            try:
                require_equal_rows(self.levels[depth], levels[depth], f"images in {self.name!r}")
            except RowFault as fault:
                raise Unmatched(fault, levels[:depth]) from None
        images = np.arange(len(self.levels[shared]) - 1 if self.levels[shared:] else len(self.geometry.cuts))
        for offsets in self.levels[shared:]:
            if (is_empty := offsets[images] == offsets[images + 1]).any():
                error = FeatureError(f"expected an image in {self.name!r} to follow, found none")
                raise Unmatched(RowFault(is_empty.argmax(), error), levels)
            images = offsets[images]
        for offsets in levels[shared:]:
            images = images.repeat(np.diff(offsets))
        return self.geometry[images]

    def described(self) -> dict[str, np.ndarray]:
        """The columns of the field that `geometry=` adds. Sizes have the height first, and positions x."""
        geometry = self.geometry
        (scale, offset), (corner, size) = scale_and_offset(geometry), valid_region(geometry)
        columns = {
            "original_size": np.broadcast_to(geometry.shapes[:, None], size.shape),
            "scale": scale[..., ::-1].astype(np.float32),
            "offset": offset[..., ::-1].astype(np.float32),
            "flip": geometry.flips,
            "valid_size": size,
            "valid_box": np.concatenate([corner[..., ::-1], (corner + size)[..., ::-1]], axis=2),
        }
        return {name: (each if self.has_views else each[:, 0]).copy() for name, each in columns.items()}
