"""Random changes to an image's pixels, for the `augment=` of image specs and CIFAR.

They run in order after the crop, resize and flip, on grey or RGB uint8 pixels, and without the GIL. Names,
meanings and defaults are those of torchvision's transforms v2, and each operation is within 1 of what that
gives for a PIL image. Draws depend only on the seed, the epoch and the record.

Example:
    >>> augment = [ttr.augment.RandAugment(), ttr.augment.RandomErasing(p=0.1)]
    >>> features = {"image": ttr.ImageFeature(16, crop=ttr.RandomResizedCrop(), flip=True, augment=augment)}
    >>> with ttr.TFRecordWriter("images.tfrecord", features) as writer:
    ...     writer.write({"image": torch.zeros(3, 30, 40, dtype=torch.uint8)})
    >>> ttr.TFRecordMapDataset("images.tfrecord", features)[0]["image"].shape
    torch.Size([3, 16, 16])
"""

import math
import operator
from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np

from ._media.images.crops import Fill, checked_bounds, checked_fill
from ._media.images.cutting import Filter
from ._media.images.edits import DETAILS, Augmentation, Operation
from ._order.hashing import uniforms

__all__ = [
    "Augmentation",
    "ColorJitter",
    "GaussianBlur",
    "RandAugment",
    "RandomErasing",
    "RandomGrayscale",
    "RandomSolarize",
    "TrivialAugmentWide",
]

_Range: TypeAlias = float | tuple[float, float]
_POLICY_OPERATIONS = Operation.EQUALIZE + 1
_ERASING_ATTEMPTS = 10


@dataclass(frozen=True, kw_only=True)
class _Policy(Augmentation):
    """Picks among fourteen operations, whose strength grows over a number of bins."""

    num_magnitude_bins: int = 31
    interpolation: str = "nearest"
    fill: Fill = 0
    _moves_pixels = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.interpolation not in (choices := [filter.name.lower() for filter in Filter]):
            raise ValueError(f"interpolation must be one of {choices}, found {self.interpolation!r}")
        _paint_with(self, "fill")
        _require_count(self, "num_magnitude_bins", 2, 1024)

    def _amounts(self, *, shear: float, shift: float, degrees: float, factor: float, bits: int) -> np.ndarray:
        """`[operations, bins]`, from the strongest of each. The signs are still to be drawn."""
        bins = self.num_magnitude_bins
        amounts = np.zeros((_POLICY_OPERATIONS, bins))
        amounts[[Operation.SHEAR_X, Operation.SHEAR_Y]] = _steps(0, shear, bins)
        amounts[[Operation.TRANSLATE_X, Operation.TRANSLATE_Y]] = _steps(0, shift, bins)
        amounts[Operation.ROTATE] = _steps(0, degrees, bins)
        amounts[Operation.BRIGHTNESS : Operation.POSTERIZE] = _steps(0, factor, bins)
        amounts[Operation.POSTERIZE] = np.rint(8 - np.arange(bins) / ((bins - 1) / bits))
        amounts[Operation.SOLARIZE] = 255 * _steps(1, 0, bins)
        return amounts

    def _signed_edits(self, operations: np.ndarray, amounts: np.ndarray, draws: np.ndarray) -> np.ndarray:
        has_sign = operations < Operation.POSTERIZE
        amounts = np.where(has_sign & (draws < 0.5), -amounts, amounts)
        edits = self._edits(operations, amounts + (has_sign & (operations >= Operation.BRIGHTNESS)))
        edits[..., DETAILS.start] = Filter[self.interpolation.upper()]
        return edits


@dataclass(frozen=True, kw_only=True)
class RandAugment(_Policy):
    """A few operations of one strength, each drawn from fourteen.

    They are identity, shear and translation along each axis, rotation, brightness, saturation, contrast,
    sharpness, posterising, solarising, autocontrast and equalising. Since it moves pixels, no boxes, points
    or masks can follow the image.

    Args:
        num_ops: How many operations each image gets.
        magnitude: Their strength, from 0 to the last bin.
        num_magnitude_bins: How many strengths there are.
        interpolation: Of shears and rotations: "nearest", "bilinear" or "bicubic".
        fill: The value where no pixel was moved to: one number, or one for each channel.
        p: The chance that an image gets any.

    Example:
        >>> ttr.ImageFeature(224, augment=[ttr.augment.RandAugment(magnitude=7)]).augment[0].num_ops
        2
    """

    num_ops: int = 2
    magnitude: int = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_count(self, "num_ops", 0, 1024)
        _require_count(self, "magnitude", 0, self.num_magnitude_bins - 1)
        amounts = self._amounts(shear=0.3, shift=150 / 331, degrees=30, factor=0.9, bits=4)
        vars(self).update(_by_operation=amounts[:, self.magnitude])

    def _draw(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        draws = uniforms(keys, 2 * self.num_ops)
        operations = (draws[:, ::2] * _POLICY_OPERATIONS).astype(np.intp)
        amounts = vars(self)["_by_operation"][operations]
        # Its translations are fractions of the image's sides.
        amounts *= np.where(operations == Operation.TRANSLATE_X, sizes[:, 1:], 1)
        amounts *= np.where(operations == Operation.TRANSLATE_Y, sizes[:, :1], 1)
        return self._signed_edits(operations, amounts, draws[:, 1::2])


@dataclass(frozen=True, kw_only=True)
class TrivialAugmentWide(_Policy):
    """One of `RandAugment`'s operations, at a random strength from a wider range.

    Since it moves pixels, no boxes, points or masks can follow the image.

    Args:
        num_magnitude_bins: How many strengths there are.
        interpolation: Of shears and rotations: "nearest", "bilinear" or "bicubic".
        fill: The value where no pixel was moved to: one number, or one for each channel.
        p: The chance that an image gets it.

    Example:
        >>> ttr.augment.TrivialAugmentWide(interpolation="bilinear").num_magnitude_bins
        31
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(_by_operation=self._amounts(shear=0.99, shift=32, degrees=135, factor=0.99, bits=6))

    def _draw(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        draws = uniforms(keys, 3)
        operations = (draws[:, :1] * _POLICY_OPERATIONS).astype(np.intp)
        bins = (draws[:, 1:2] * self.num_magnitude_bins).astype(np.intp)
        return self._signed_edits(operations, vars(self)["_by_operation"][operations, bins], draws[:, 2:])


@dataclass(frozen=True, kw_only=True)
class ColorJitter(Augmentation):
    """Random changes of brightness, contrast, saturation and hue, in a random order.

    Each is drawn uniformly from a range `(low, high)`. None leaves it as it is.

    Args:
        brightness: The range of a factor. A number `x` stands for `(max(1 - x, 0), 1 + x)`.
        contrast: Likewise.
        saturation: Likewise.
        hue: The range of a shift, within -0.5 and 0.5 of a turn. A number `x` stands for `(-x, x)`.
        p: The chance that an image gets them.

    Example:
        >>> ttr.augment.ColorJitter(brightness=0.5, hue=0.1, p=0.8).brightness
        (0.5, 1.5)
    """

    brightness: _Range | None = None
    contrast: _Range | None = None
    saturation: _Range | None = None
    hue: _Range | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        steps = []
        for name in ("brightness", "contrast", "saturation", "hue"):
            neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
            if (given := getattr(self, name)) is None:
                continue
            if isinstance(given, Real):
                given = max(neutral - float(given), least), neutral + float(given)
            bounds = checked_bounds(name, given, least, most)
            vars(self)[name] = bounds
            if bounds != (neutral, neutral):
                steps.append((Operation[name.upper()], *bounds))
        vars(self).update(_ranges=np.array(steps).reshape(-1, 3).T)

    def _draw(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        operations, lows, highs = vars(self)["_ranges"]
        draws = uniforms(keys, 2 * len(operations))
        order = draws[:, ::2].argsort(axis=1)
        return self._edits(operations[order], lows[order] + (highs - lows)[order] * draws[:, 1::2])


@dataclass(frozen=True, kw_only=True)
class RandomGrayscale(Augmentation):
    """Turns some images grey. They keep their number of channels.

    Args:
        p: The chance for each image.

    Example:
        >>> ttr.augment.RandomGrayscale(p=0.2)
        RandomGrayscale(p=0.2)
    """

    p: float = 0.1

    def _draw(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self._edits(Operation.SATURATION, np.zeros((len(keys), 1)))


@dataclass(frozen=True, kw_only=True)
class RandomSolarize(Augmentation):
    """Inverts the bright values of some images.

    Args:
        threshold: The least value that is inverted, on the scale of 0 to 255.
        p: The chance for each image.

    Example:
        >>> ttr.augment.RandomSolarize(threshold=128, p=0.2)
        RandomSolarize(p=0.2, threshold=128.0)
    """

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.threshold <= 256 or 0 < self.threshold < 1:
            raise ValueError(f"threshold is a uint8 pixel's value, such as 128; found {self.threshold!r}")
        vars(self).update(threshold=float(self.threshold))

    def _draw(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self._edits(Operation.SOLARIZE, np.full((len(keys), 1), self.threshold))


@dataclass(frozen=True, kw_only=True)
class GaussianBlur(Augmentation):
    """A Gaussian blur of random width. The image is reflected at its edges.

    Args:
        kernel_size: An odd number of pixels, or `(width, height)`.
        sigma: The standard deviation in pixels, or the range that it is drawn from uniformly.
        p: The chance that an image gets it.

    Example:
        >>> ttr.augment.GaussianBlur(kernel_size=23, p=0.5)
        GaussianBlur(p=0.5, kernel_size=(23, 23), sigma=(0.1, 2.0))
    """

    kernel_size: int | tuple[int, int]
    sigma: _Range = (0.1, 2.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        size = self.kernel_size if isinstance(self.kernel_size, list | tuple) else (self.kernel_size,) * 2
        sigma = self.sigma if isinstance(self.sigma, list | tuple) else (self.sigma,) * 2
        if len(size) != 2 or any(operator.index(side) < 1 or side % 2 == 0 for side in size):
            raise ValueError(
                f"kernel_size must be one or two odd positive numbers, found {self.kernel_size!r}"
            )
        vars(self).update(kernel_size=tuple(map(int, size)), sigma=checked_bounds("sigma", sigma, 1e-9))

    def _draw(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        (width, height), (low, high) = vars(self)["kernel_size"], vars(self)["sigma"]
        edits = self._edits(Operation.BLUR, low + (high - low) * uniforms(keys, 1))
        edits[..., DETAILS] = height // 2, width // 2, 0, 0
        return edits


@dataclass(frozen=True, kw_only=True)
class RandomErasing(Augmentation):
    """Paints over a random box in some images. After ten boxes that don't fit, the image stays as it is.

    Args:
        p: The chance for each image.
        scale: The least and the most of the image's area that the box covers.
        ratio: The least and the most that its height is of its width, drawn log-uniformly.
        value: One number, one for each channel, or "random" for uniform noise. The default is mid-grey,
            because torchvision's 0 is meant for normalised pixels, and these are not yet.

    Example:
        >>> ttr.augment.RandomErasing(p=0.25, value="random").scale
        (0.02, 0.33)
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Fill | Literal["random"] = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        scale, ratio = checked_bounds("scale", self.scale, 0, 1), checked_bounds("ratio", self.ratio, 1e-9)
        vars(self).update(scale=scale, ratio=ratio)
        if self.value != "random":
            _paint_with(self, "value")

    def _draw(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        (least_area, most_area), (least_ratio, most_ratio) = self.scale, self.ratio
        draws = uniforms(keys, 3 + 2 * _ERASING_ATTEMPTS)
        areas = sizes[:, :1] * sizes[:, 1:] * (least_area + (most_area - least_area) * draws[:, 3::2])
        ratios = least_ratio * (most_ratio / least_ratio) ** draws[:, 4::2]
        heights, widths = np.rint(np.sqrt(areas * ratios)), np.rint(np.sqrt(areas / ratios))
        fits = (heights < sizes[:, :1]) & (widths < sizes[:, 1:])
        first = np.arange(len(keys)), fits.argmax(axis=1)
        boxes = np.stack([heights[first], widths[first]], axis=1) * fits[first][:, None]
        operation = Operation.ERASE_RANDOMLY if self.value == "random" else Operation.ERASE
        edits = self._edits(operation, np.floor(draws[:, :1] * 2**32))
        edits[:, 0, DETAILS] = np.hstack([np.floor(draws[:, 1:3] * (sizes - boxes + 1)), boxes])
        return edits


def _steps(first: float, last: float, count: int) -> np.ndarray:
    """`torch.linspace` with its float32 rounding, on which whole pixels and levels can depend."""
    first, last = float(np.float32(first)), float(np.float32(last))
    step, numbers = float(np.float32(last - first) / np.float32(count - 1)), np.arange(count)
    steps = np.where(numbers < count // 2, first + step * numbers, last - step * numbers[::-1])
    return steps.astype(np.float32).astype(np.float64)


def _require_count(augmentation: Augmentation, name: str, least: int, most: int) -> None:
    if not least <= (count := operator.index(getattr(augmentation, name))) <= most:
        raise ValueError(f"{name} must be from {least} to {most}, found {count}")
    vars(augmentation)[name] = count


def _paint_with(augmentation: Augmentation, name: str) -> None:
    """Checks the argument `name`, and makes it the augmentation's colour."""
    fill = checked_fill(getattr(augmentation, name), name)
    colour = fill if isinstance(fill, tuple) else (fill,)
    if len(colour) not in (1, 3) or max(colour) > 255:
        raise ValueError(f"{name} must be one value up to 255, or three, found {fill!r}")
    vars(augmentation).update({name: fill, "_colour": colour})
