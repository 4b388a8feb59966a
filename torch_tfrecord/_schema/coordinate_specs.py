"""Specs for boxes and keypoints, which move with an image's pixels."""

import operator
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from .._media.images import Geometry
from .._media.images.geometry import moved, valid_region
from ..errors import FeatureError
from .columns import Column, Groups
from .field_type import FieldType
from .image_spec import checked_names
from .slots import Context, Kind, Parsed, Slot, Values, misfit
from .spec import Follower, Plain

_MOST_NORMALIZED = 2
"""Annotations often reach a little past their image. Numbers beyond this are taken to be pixels."""
_LOSS = "its samples are moved and clipped; write its lists with VarLenFeature"


@dataclass(frozen=True, repr=False)
class Coordinates(Follower):
    """Lists of numbers that describe the same objects."""

    key: Any = field()
    _: KW_ONLY
    follows: str = field()
    order: str = ""
    normalized: bool = True
    optional: bool = False

    def _check(self, orders: tuple[str, ...], lists: int) -> None:
        keys = [self.key] if isinstance(self.key, str) else self.key
        if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
            raise TypeError(f"key must be a stored name, or {lists} of them, found {self.key!r}")
        if len(keys) not in (1, lists):
            raise ValueError(f"key must be one stored name, or {lists} in the given order, found {len(keys)}")
        if not isinstance(self.follows, str):
            raise TypeError(f"follows must be the name of an image field, found {self.follows!r}")
        if self.order not in orders:
            raise ValueError(f"order must be one of {list(orders)}, found {self.order!r}")
        self._set(key=keys[0] if len(keys) == 1 else tuple(keys))

    @property
    @abstractmethod
    def _widths(self) -> tuple[int, ...]:
        """How many values one object takes in each slot."""

    @property
    def _loss(self) -> str:
        return _LOSS

    def _slots(self, key: str) -> list[Slot]:
        keys = [*([key] if isinstance(self.key, str) else self.key), getattr(self, "visibility", "")]
        return [
            Slot(own, Kind.FLOAT, width=width, is_repeated=True, is_optional=self.optional)
            for own, width in zip(keys, self._widths)
        ]

    def _encode(self, value: object) -> Plain:
        raise FeatureError(_LOSS)

    def _objects(self, parsed: list[Values], what: str) -> np.ndarray:
        """The offsets that divide the objects among the rows, on which all the lists must agree."""
        first, *widths = self._widths
        counts, extra = np.divmod(parsed[0].counts, first)
        if extra.any():
            row = int(np.flatnonzero(extra)[0])
            raise misfit(row, f"{first} values for each {what}", f"{parsed[0].counts[row]} in all")
        for values, width, slot in zip(parsed[1:], widths, self._slots("")[1:]):
            if (differs := values.counts != counts * width).any():
                row = int(differs.argmax())
                expected = f"{counts[row] * width} values in {slot.key!r}, to match the first list"
                raise misfit(row, expected, values.counts[row])
        return parsed[0].offsets // first

    def _require_sound(self, stored: np.ndarray, rows: np.ndarray) -> None:
        """`stored` is `[objects, points, 2]`, and `rows` says which record each object is in."""
        if (wrong := ~np.isfinite(stored)).any():
            raise misfit(rows[np.argwhere(wrong)[0, 0]], "finite coordinates", stored[wrong][0])
        if self.normalized and (wrong := np.abs(stored) > _MOST_NORMALIZED).any():
            found = f"{stored[wrong][0]:g}; pass normalized=False for pixels"
            raise misfit(rows[np.argwhere(wrong)[0, 0]], "coordinates from 0 to 1", found)
        if not self.normalized and (wrong := _rows_of_fractions(stored, rows)).size:
            found = "only fractions up to 1; pass normalized=True for fractions of the image's sides"
            raise misfit(wrong[0], "coordinates in pixels", found)

    def _placed(self, points: np.ndarray, geometry: Geometry, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """`[M, K, 2]` points as y and x in the output, and the first and last corner of the image there."""
        pixels = points * geometry.shapes[rows, None] if self.normalized else points
        corners, sizes = valid_region(geometry)
        return moved(pixels, geometry, rows), corners[rows], (corners + sizes)[rows]


@dataclass(frozen=True, repr=False)
class BoxFeature(Coordinates):
    """Boxes that follow an image's crop, size and flip: float32 `[n, 4]`, as xyxy in the output's pixels.

    They are clipped to the part of the image that shows, and a box with no area left goes. A batch is
    `Ragged`. Lists of unequal length, a value that is not finite, a box that ends before it begins, a
    normalised coordinate past 2, and a record whose pixels are all fractions up to 1 are a `FeatureError`.
    For the boxes of each frame, put it in a `FeatureList`.

    Args:
        key: The stored name of one list of `[n, 4]`, or those of four lists in `order`.
        follows: The image field.
        order: Of the stored numbers: "yxyx", "xyxy", COCO's "xywh" or YOLO's "cxcywh".
        normalized: Whether they are fractions of the image's sides, rather than pixels.
        optional: Allows files in which no record has the key. Otherwise that is taken for a mistake.
        rows: Fields, or groups of them, with a row for each box, such as labels, masks and keypoints. When
            a box goes, so does its row in them.

    Example:
        >>> stored = {
        ...     "image": ttr.ImageFeature(),
        ...     "bbox": ttr.VarLenFeature("float32", shape=(4,)),
        ...     "labels": ttr.VarLenFeature("int64"),
        ... }
        >>> image, boxes = torch.zeros(3, 8, 16, dtype=torch.uint8), [[0, 0, 1, 0.125], [0.5, 0.5, 1, 1]]
        >>> with ttr.TFRecordWriter("objects", stored) as writer:
        ...     writer.write({"image": image, "bbox": boxes, "labels": [7, 8]})
        >>> features = {
        ...     "image": ttr.ImageFeature(8, crop=ttr.CenterCrop(resize=8)),
        ...     "boxes": ttr.BoxFeature("bbox", follows="image", rows=["labels"]),
        ...     "labels": ttr.VarLenFeature("int64"),
        ... }
        >>> sample = next(iter(ttr.TFRecordDataset("objects", features)))
        >>> sample["boxes"], sample["labels"]
        (tensor([[4., 4., 8., 8.]]), tensor([8]))
    """

    _: KW_ONLY
    order: str = "yxyx"
    rows: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._check(("yxyx", "xyxy", "xywh", "cxcywh"), 4)
        self._set(rows=checked_names("rows", self.rows))

    @property
    def _widths(self) -> tuple[int, ...]:
        return (4,) if isinstance(self.key, str) else (1, 1, 1, 1)

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        """Boxes with no area are still there. `Links` removes them, together with their `rows`."""
        geometry, offsets = self._geometry(context), self._objects(parsed, "box")
        rows = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
        stored = np.stack([values.numbers for values in parsed], axis=1).reshape(-1, 2, 2).astype(np.float64)
        self._require_sound(stored, rows)
        corners = stored.copy() if self.order == "yxyx" else stored[..., ::-1].copy()
        if self.order == "cxcywh":
            corners[:, 0] -= corners[:, 1] / 2
        if self.order.endswith("wh"):
            corners[:, 1] += corners[:, 0]
        if (is_reversed := (corners[:, 1] < corners[:, 0]).any(axis=1)).any():
            numbers = ", ".join(f"{number:g}" for number in stored[is_reversed.argmax()].ravel())
            found = f"({numbers}), which ends before it begins"
            raise misfit(rows[is_reversed.argmax()], f"a box in the order {self.order!r}", found)
        corners, first, last = self._placed(corners, geometry, rows)
        # A flip swaps the left and right sides, and sorting swaps them back.
        boxes = np.sort(corners.clip(first, last), axis=1)[..., ::-1]
        return Groups(boxes.astype(np.float32, order="C").reshape(-1, 4), offsets)

    @property
    def _type(self) -> FieldType:
        return FieldType("float32", (4,), "coordinates").sequence()


@dataclass(frozen=True, repr=False)
class KeypointFeature(Coordinates):
    """Points that follow an image's crop, size and flip: float32 `[n, points, 3]` of x, y and visibility.

    x and y are in the output's pixels, where the centre of the first pixel is at 0.5. The visibility is the
    stored one, or else 1, and becomes 0 outside the part of the image that shows. A batch is `Ragged`.
    A wrong count of values is a `FeatureError`. So, for a visible point, are a coordinate that is not finite
    and a normalised one past 2.

    Args:
        key: The stored name of one list of `[n, points, 2]`, or those of two lists in `order`.
        follows: The image field.
        points: How many each object has.
        order: Of the stored numbers: "yx" or "xy", or COCO's "xyv" for one list that has the visibility too.
        normalized: Whether they are fractions of the image's sides, rather than pixels.
        optional: Allows files in which no record has the key. Otherwise that is taken for a mistake.
        visibility: The stored name of a list with a number for each point.
        flip_pairs: Pairs of points that a flip swaps, such as the left and the right eye.

    Example:
        >>> stored = {"image": ttr.ImageFeature(), "eyes": ttr.VarLenFeature("float32")}
        >>> with ttr.TFRecordWriter("faces", stored) as writer:
        ...     writer.write({"image": torch.zeros(3, 8, 16, dtype=torch.uint8), "eyes": [2, 3, 9, 3]})
        >>> features = {
        ...     "image": ttr.ImageFeature(8, crop=ttr.CenterCrop(resize=8)),
        ...     "eyes": ttr.KeypointFeature("eyes", follows="image", points=2, order="xy", normalized=False),
        ... }
        >>> next(iter(ttr.TFRecordDataset("faces", features)))["eyes"].tolist()
        [[[-2.0, 3.0, 0.0], [5.0, 3.0, 1.0]]]
    """

    _: KW_ONLY
    points: int
    order: str = "yx"
    visibility: str | None = None
    flip_pairs: Sequence[Sequence[int]] = ()

    def __post_init__(self) -> None:
        self._check(("yx", "xy", "xyv"), 2)
        pairs = tuple(tuple(map(operator.index, pair)) for pair in self.flip_pairs)
        self._set(points=operator.index(self.points), flip_pairs=pairs)
        if self.points < 1:
            raise ValueError(f"points must be at least 1, found {self.points}")
        if not isinstance(self.visibility, str | None):
            raise TypeError(f"visibility must be a stored name, found {self.visibility!r}")
        if self.order == "xyv" and (self.visibility or not isinstance(self.key, str)):
            raise ValueError('order="xyv" is for one list that holds the visibility too')
        members = [point for pair in pairs for point in pair]
        if any(len(pair) != 2 for pair in pairs) or len({*members} & {*range(self.points)}) != len(members):
            raise ValueError(f"flip_pairs must pair different points below {self.points}, found {pairs}")

    @property
    def _widths(self) -> tuple[int, ...]:
        own = (len(self.order) * self.points,) if isinstance(self.key, str) else (self.points,) * 2
        return own if self.visibility is None else (*own, self.points)

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        geometry, offsets = self._geometry(context), self._objects(parsed, f"object of {self.points} points")
        rows = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
        lists = [
            values.numbers.reshape(len(rows), self.points, width // self.points)
            for values, width in zip(parsed, self._widths)
        ]
        stored = np.concatenate([*lists, np.ones((len(rows), self.points, 1))], axis=2)
        points, visibility = stored[..., :2] if self.order == "yx" else stored[..., 1::-1], stored[..., 2]
        if (wrong := ~np.isfinite(visibility)).any():
            raise misfit(rows[np.argwhere(wrong)[0, 0]], "a finite visibility", visibility[wrong][0])
        # A point that was not annotated may hold anything, and is often NaN.
        self._require_sound(np.where(visibility[..., None] > 0, points, 0), rows)
        points, first, last = self._placed(np.where(np.isfinite(points), points, 0), geometry, rows)
        result = np.empty((*visibility.shape, 3), np.float32)
        with np.errstate(over="ignore"):
            result[..., :2] = points[..., ::-1]
        result[..., 2] = np.where(((first <= points) & (points <= last)).all(axis=2), visibility, 0)
        if self.flip_pairs:
            mirrored, (left, right) = np.arange(self.points), np.array(self.flip_pairs).T
            mirrored[left], mirrored[right] = right, left
            is_flipped = geometry.flips[rows, 0]
            result[is_flipped] = result[is_flipped][:, mirrored]
        return Groups(result, offsets)

    @property
    def _type(self) -> FieldType:
        return FieldType("float32", (self.points, 3), "coordinates").sequence()


def _rows_of_fractions(stored: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The records that have no point outside the first pixel, and so were not stored in pixels.

    One point may lie there by chance, so it takes two in the record, or four in a batch that has no others.
    """
    is_fraction = ((stored > 0) & (stored < 1)).any(axis=2)
    fractions, outside = (
        np.bincount(rows, each.sum(axis=1)) for each in (is_fraction, (stored > 1).any(axis=2))
    )
    is_certain = (fractions >= 2) | ((fractions > 0) & (fractions.sum() >= 4) & (not outside.any()))
    return np.flatnonzero(is_certain & (outside == 0))
