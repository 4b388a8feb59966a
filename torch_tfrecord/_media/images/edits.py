"""Edits are what `augment=` draws for each view: a row of numbers for each change to its pixels.

The C code applies them as it makes the view. Pillow does here, for the portable engine and as the oracle.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from ..._base.pickling import Picklable
from ..._order.hashing import key_of, scramble, uniforms
from .geometry import Geometry, keys_of_views
from .pixels import to_pil

if TYPE_CHECKING:
    from PIL import Image

# The columns of an edit. `Edit` in imaging.h has the same fields.
OPERATION, AMOUNT, DETAILS, FILL = 0, 1, slice(2, 6), slice(6, 9)
EDIT_SIZE = 9


class Operation(IntEnum):
    """`Operation` in edits.h has the same numbers. The first 14 are those of RandAugment."""

    NONE = 0
    # By the amount: a slope, pixels or degrees. The first detail is a `Filter`.
    SHEAR_X = 1
    SHEAR_Y = 2
    TRANSLATE_X = 3
    TRANSLATE_Y = 4
    ROTATE = 5
    # The amount is a factor, and 1 changes nothing.
    BRIGHTNESS = 6
    SATURATION = 7
    CONTRAST = 8
    SHARPNESS = 9
    POSTERIZE = 10
    """The amount is the bits to keep."""
    SOLARIZE = 11
    """The amount is the least value to invert."""
    AUTOCONTRAST = 12
    EQUALIZE = 13
    HUE = 14
    """The amount is a fraction of a turn."""
    BLUR = 15
    """The amount is sigma, and the details are the kernel's radius down and across."""
    ERASE = 16
    """The details are the box's top, left, height and width."""
    ERASE_RANDOMLY = 17
    """The same, and the amount is a seed of 32 bits."""


@dataclass(frozen=True, kw_only=True)
class Augmentation(Picklable, ABC):
    """What the classes of `ttr.augment` have in common. Use it to annotate them.

    Args:
        p: The chance that it is applied to an image.

    Example:
        >>> isinstance(ttr.augment.RandAugment(p=0.5), ttr.augment.Augmentation)
        True
    """

    p: float = 1.0

    _moves_pixels = False
    """Whether labels could no longer be placed on its result."""
    _colour = (0,)
    """What it paints with: one value, or one for each channel."""

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise ValueError(f"p must be a probability from 0 to 1, found {self.p!r}")
        vars(self).update(p=float(self.p))

    @abstractmethod
    def _draw(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """`[M, steps, EDIT_SIZE]` edits for M views, from their keys and `[M, 2]` heights and widths."""

    def _edits(self, operations: np.ndarray | int, amounts: np.ndarray) -> np.ndarray:
        edits = np.zeros((*amounts.shape, EDIT_SIZE))
        edits[..., OPERATION], edits[..., AMOUNT], edits[..., FILL] = operations, amounts, self._colour
        return edits


Augment = Sequence[Augmentation]


def checked_augment(augment: Augment | Augmentation | None, channels: int | None) -> tuple[Augmentation, ...]:
    """For images of so many channels, where that is known."""
    found = tuple(augment) if isinstance(augment, list | tuple) else () if augment is None else (augment,)
    for each in found:
        if not isinstance(each, Augmentation):
            raise TypeError(
                f"augment must be a list of objects from ttr.augment, found {each!r}; "
                "apply any other transform in a map"
            )
        if channels and len(each._colour) not in (1, channels):
            raise ValueError(f"{each!r} paints with three values, but the images are grey")
    if found and channels not in (None, 1, 3):
        raise ValueError(f"augment= needs grey or RGB images, found {channels} channels")
    return found


def plan_edits(
    augment: Augment, geometry: Geometry, keys: np.ndarray | None, draw: int = 0
) -> np.ndarray | None:
    """`[N, V, steps, EDIT_SIZE]` from each image's key, or None without `augment`.

    Each augmentation has keys of its own, so it changes neither the crop nor the draws of those before it.
    """
    if not augment:
        return None
    assert keys is not None
    views, parts = geometry.cuts.shape[1], []
    flat, sizes = keys_of_views(keys, draw, views).ravel(), geometry.sizes.repeat(views, axis=0)
    for number, each in enumerate(augment):
        own = scramble(flat ^ np.uint64(key_of("augment", number)))
        edits = each._draw(own, sizes)
        if each.p < 1:
            edits[uniforms(~own, 1)[:, 0] >= each.p] = 0
        parts.append(edits)
    joined = np.concatenate(parts, axis=1)
    return joined.reshape(len(keys), views, *joined.shape[1:])


def edit_portably(image: np.ndarray, edits: np.ndarray) -> None:
    """Applies `[steps, EDIT_SIZE]` edits to a `[C, H, W]` image, in place."""
    for edit in edits.tolist():
        operation, amount, details = Operation(edit[OPERATION]), edit[AMOUNT], list(map(int, edit[DETAILS]))
        fill = tuple(map(int, edit[FILL][: len(image)]))
        if operation == Operation.BLUR:
            image[...] = np.rint(_blurred(_blurred(image, 1, amount, details[0]), 2, amount, details[1]))
        elif operation >= Operation.ERASE:
            top, left, height, width = details
            box = image[:, top : top + height, left : left + width]
            box[...] = (
                np.reshape(fill, (-1, 1, 1)) if operation == Operation.ERASE else _noise(amount, box.shape)
            )
        elif operation != Operation.NONE:
            picture = to_pil(image)
            if operation <= Operation.ROTATE:
                picture = _warped(picture, operation, amount, details[0], fill)
            else:
                picture = _recoloured(picture, operation, amount)
            image[...] = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def _warped(
    image: "Image.Image", operation: Operation, amount: float, filter: int, fill: tuple[int, ...]
) -> "Image.Image":
    from PIL import Image

    resample = (Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)[filter]
    if operation == Operation.ROTATE:
        return image.rotate(amount, resample, fillcolor=fill)
    matrix = {
        Operation.SHEAR_X: (1, amount, 0, 0, 1, 0),
        Operation.SHEAR_Y: (1, 0, 0, amount, 1, 0),
        Operation.TRANSLATE_X: (1, 0, -int(amount), 0, 1, 0),
        Operation.TRANSLATE_Y: (1, 0, 0, 0, 1, -int(amount)),
    }[operation]
    return image.transform(image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=fill)


def _recoloured(image: "Image.Image", operation: Operation, amount: float) -> "Image.Image":
    from PIL import ImageEnhance, ImageOps

    match operation:
        case Operation.BRIGHTNESS:
            return ImageEnhance.Brightness(image).enhance(amount)
        case Operation.SATURATION:
            return ImageEnhance.Color(image).enhance(amount)
        case Operation.CONTRAST:
            return ImageEnhance.Contrast(image).enhance(amount)
        case Operation.SHARPNESS:
            return ImageEnhance.Sharpness(image).enhance(amount)
        case Operation.POSTERIZE:
            return ImageOps.posterize(image, int(amount))
        case Operation.SOLARIZE:
            return ImageOps.solarize(image, int(np.ceil(amount)))
        case Operation.AUTOCONTRAST:
            return ImageOps.autocontrast(image)
        case Operation.EQUALIZE:
            return ImageOps.equalize(image)
    if image.mode == "L":
        return image
    hues = [(hue + int(amount * 255)) % 256 for hue in range(256)]
    return image.convert("HSV").point([*hues, *range(256), *range(256)]).convert("RGB")


def _blurred(image: np.ndarray, axis: int, sigma: float, radius: int) -> np.ndarray:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = np.pad(image, [(radius, radius) if each == axis else (0, 0) for each in range(3)], "reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, len(weights), axis) @ (weights / weights.sum())


def _noise(seed: float, shape: tuple[int, ...]) -> np.ndarray:
    """A hash of each value's position, counted from `seed`."""
    bits = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape) + np.uint32(seed)
    bits = (bits ^ bits >> 16) * np.uint32(0x7FEB352D)
    return (bits ^ bits >> 15) * np.uint32(0x846CA68B) >> 24
