"""Finds a record's images and annotations, by their content and by the keys in common use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.limits import Limits
from .._media.images import decode_image, image_format
from .._schema.tensor_proto import parse_tensor
from .._storage.paths import PathLike, StorageOptions, open_file
from .._storage.text import read_names
from ..errors import FeatureError, FormatError
from ._drawing import Box
from ._examples import Example, content_of
from ._layouts import IMAGE_KEYS, SIZE_PREFIXES, holds_labels, main_image, pixel_kind

_LABEL_KEYS = ("label", "image/class/label", "class", "labels", "target", "y")
_NAME_KEYS = ("label_name", "image/class/text", "class_name")
_FILE_KEYS = ("filename", "image/filename", "file_name", "image_name", "image/path")

LabelNames = PathLike | Sequence[str] | None
Picture = bytes | np.ndarray
"""An encoded image, or `[H, W, C]` pixels."""


def load_label_names(names: LabelNames, options: StorageOptions) -> tuple[str, ...]:
    if isinstance(names, str | os.PathLike):
        file = open_file(names, options)
        if not (names := read_names(file)):
            raise FormatError(f"{file.name}: expected a class name on each line, found none")
    return tuple(names or ())


def raw_shape(example: Example, size: int) -> tuple[str, str, int] | None:
    """The keys of a height and a width, and the channels, that account for `size` bytes."""
    for prefix in SIZE_PREFIXES:
        keys = (f"{prefix}height", f"{prefix}width")
        sides = [example.features[key].int64_list.value for key in keys if key in example.features]
        if [len(side) for side in sides] == [1, 1] and min(sides[0][0], sides[1][0]) > 1:
            channels, extra = divmod(size, sides[0][0] * sides[1][0])
            # Base64 of three channels has the size of four, so a stated number has the last word.
            stated = _first_of(example, (f"{prefix}channels", f"{prefix}depth"))
            if not extra and channels in (1, 3, 4) and list(stated) in ([], [channels]):
                return *keys, channels
    return None


@dataclass(frozen=True)
class Picker:
    limits: Limits
    image_key: str | None = None
    label_key: str | None = None
    shape: tuple[int, ...] | None = None
    """Of raw uint8 pixels. Channels come first if only the first size can be a number of them."""
    label_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.shape and (len(self.shape) not in (2, 3) or _as_hwc(np.broadcast_to(0, self.shape)) is None):
            raise ValueError(f"expected a shape such as 32,32,3 or 3,32,32 or 28,28, found {self.shape}")

    def pictures(self, example: Example, *, guess: bool = False) -> list[Picture]:
        """The values of the image feature. Where that could be any of several, `guess` takes the first."""
        keys = sorted({*example.features, *example.lists})
        usual = next(([key] for key in IMAGE_KEYS if self._is_image(example, key)), None)
        found = (
            [self.image_key] if self.image_key else usual or [k for k in keys if self._is_image(example, k)]
        )
        if len(found) > 1 and not guess:
            raise FeatureError(f"expected one image feature, found {found}; choose with image_key=")
        if len(found) > 1 and (main := main_image(_pixel_kinds(example))):
            found = [main]
        pictures = [self._picture(example, value) for key in found[:1] for value in example.values(key)]
        if not pictures or any(picture is None for picture in pictures):
            where = f"feature {found[0]!r}" if found else f"one of {keys}"
            raise FeatureError(f"expected an image in {where}; raw pixels of the right size need shape=")
        return [picture for picture in pictures if picture is not None]

    def pixels(self, picture: Picture) -> np.ndarray:
        """`[H, W, 3]`."""
        if isinstance(picture, bytes):
            return decode_image(picture, mode="RGB", limits=self.limits).transpose(1, 2, 0)
        return picture.repeat(3, 2) if picture.shape[2] == 1 else picture[..., :3]

    def label(self, example: Example) -> tuple[int | None, str | None]:
        """Its number and its name, as far as they are known."""
        if self.label_key and not example.values(self.label_key):
            raise FeatureError(f"feature {self.label_key!r}: expected a label, found none")
        values = _first_of(example, [self.label_key] if self.label_key else _LABEL_KEYS)
        if len(values) != 1 or not isinstance(values[0], int):
            return None, " ".join(map(_text, values or _first_of(example, _NAME_KEYS))) or None
        if 0 <= values[0] < len(self.label_names):
            return values[0], self.label_names[values[0]]
        names = _first_of(example, [f"{self.label_key}_name"] if self.label_key else _NAME_KEYS)
        return values[0], _text(names[0]) if names else None

    def boxes(self, example: Example) -> list[Box]:
        """Those of the Object Detection API, or of TFDS."""
        sides = [example.values(f"image/object/bbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
        if not sides[0]:
            flat = list(example.values("objects/bbox"))
            sides = [flat[1::4], flat[0::4], flat[3::4], flat[2::4]]
        labels = _first_of(example, ("image/object/class/text", "image/object/class/label", "objects/label"))
        names = [
            self.label_names[label] if label in range(len(self.label_names)) else _text(label)
            for label in labels
        ]
        return [
            Box(left, top, right, bottom, names[number] if number < len(names) else "")
            for number, (left, top, right, bottom) in enumerate(zip(*sides))
            if all(isinstance(side, float) and np.isfinite(side) for side in (left, top, right, bottom))
        ]

    def masks(self, example: Example) -> list[np.ndarray]:
        """Of a clip, that of the first frame. Depth maps are left out."""
        kinds = _pixel_kinds(example)
        main = self.image_key or main_image(kinds)
        found: list[bytes] = []
        for key in kinds:
            if holds_labels(key, kinds[key], key == main or main is None) and "depth" not in key.lower():
                is_clip = key in example.lists or len(example.values(main)) > 1
                found += example.values(key)[: 1 if is_clip else None]
        return [decode_image(mask, mode=None, limits=self.limits)[0] for mask in found]

    def _is_image(self, example: Example, key: str) -> bool:
        values = example.values(key)
        return bool(values) and self._picture(example, values[0]) is not None

    def _picture(self, example: Example, value: object) -> Picture | None:
        if not isinstance(value, bytes):
            return None
        pixels = np.frombuffer(value, np.uint8)
        if self.shape and np.prod(self.shape) == len(value):
            return _as_hwc(pixels.reshape(self.shape))
        if image_format(value):
            return value
        if shape := raw_shape(example, len(value)):
            return pixels.reshape(example.values(shape[0])[0], -1, shape[2])
        if content_of(value, self.limits) == "tensor":
            tensor = parse_tensor(memoryview(value), self.limits)
            return _as_hwc(tensor) if tensor.dtype == np.uint8 else None
        return None


def keypoints_of(example: Example) -> list[tuple[float, float]]:
    """The visible ones of the Object Detection API."""
    xs, ys, shown = (example.values(f"image/object/keypoint/{part}") for part in ("x", "y", "visibility"))
    points = zip(xs, ys, shown or [1] * len(xs))
    return [
        (x, y)
        for x, y, is_shown in points
        if is_shown and isinstance(x, float) and isinstance(y, float) and 0 <= x <= 1 and 0 <= y <= 1
    ]


def _pixel_kinds(example: Example) -> dict[str, set[str]]:
    kinds: dict[str, set[str]] = {}
    for key, value in sorted(example.strings(), key=lambda pair: pair[0]):
        if image_format(value):
            kinds.setdefault(key, set()).add(pixel_kind(value))
    return kinds


def file_name(example: Example) -> str:
    return "".join(map(_text, _first_of(example, _FILE_KEYS)[:1]))


def _as_hwc(pixels: np.ndarray) -> np.ndarray | None:
    if pixels.ndim not in (2, 3) or not pixels.size:
        return None
    if (pixels := np.atleast_3d(pixels)).shape[2] in (1, 3, 4):
        return pixels
    return pixels.transpose(1, 2, 0) if len(pixels) in (1, 3, 4) else None


def _first_of(example: Example, keys: Sequence[str]) -> Sequence[Any]:
    return next(filter(None, map(example.values, keys)), ())


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return f"{value:g}" if isinstance(value, float) else str(value)
