"""The crops that users choose from. None has a `size`: that belongs to the feature."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

from ..._base.pickling import Picklable

_MOST_PIXELS = 2**24
_MOST_SCALE = 64

Fill: TypeAlias = int | tuple[int, ...]


@dataclass(frozen=True)
class RandomResizedCrop(Picklable):
    """A random box, resized to the output size.

    Its area is a fraction of the image's drawn from `scale`, and its width over its height is drawn
    log-uniformly from `ratio`. After ten boxes that don't fit, the largest central one is used.

    Args:
        scale: The least and the most of the image's area that the box covers.
        ratio: The least and the most that its width is of its height.

    Example:
        >>> ttr.ImageFeature(224, crop=ttr.RandomResizedCrop(scale=(0.35, 1.0)), flip=True).crop.scale
        (0.35, 1.0)
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _bounds("scale", self.scale))
        object.__setattr__(self, "ratio", _bounds("ratio", self.ratio))
        if self.scale[0] > 1:
            raise ValueError(f"scale is a fraction of the image's area, so {self.scale} can never fit")
        if self.ratio[0] == 0:
            raise ValueError(f"ratio must be above 0, not {self.ratio}")


@dataclass(frozen=True)
class CenterCrop(Picklable):
    """The middle of the image, once its shorter side is resized to `resize` (`None`: as it is).

    An image smaller than the output is padded with zeros.

    Args:
        resize: The length of the shorter side before the crop. It should be at least the output's size.

    Example:
        >>> ttr.ImageFeature(384, crop=ttr.CenterCrop(438)).crop
        CenterCrop(resize=438)
    """

    resize: int | None = 256

    def __post_init__(self) -> None:
        if self.resize is not None:
            object.__setattr__(self, "resize", _pixels("resize", self.resize, least=1))


@dataclass(frozen=True, repr=False)
class RandomCrop(Picklable):
    """A random window of the image, once `padding` pixels are added on every side. Nothing is resized.

    Args:
        padding: How many pixels to add on each side.
        pad_if_needed: Puts an image that is still too small at a random place in the window. Without it,
            such an image raises `FeatureError`.
        fill: The value of added pixels: one number, or one for each channel. A mask has its own.

    Example:
        >>> ttr.ImageFeature(512, crop=ttr.RandomCrop(0, pad_if_needed=True)).crop
        RandomCrop(padding=0, pad_if_needed=True)
    """

    padding: int = 4
    _: KW_ONLY
    pad_if_needed: bool = False
    fill: Fill = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "padding", _pixels("padding", self.padding, least=0))
        object.__setattr__(self, "fill", _checked_fill(self.fill))

    def __repr__(self) -> str:
        options = "".join(
            f", {name}={value!r}" for name in ("pad_if_needed", "fill") if (value := getattr(self, name))
        )
        return f"RandomCrop(padding={self.padding}{options})"


@dataclass(frozen=True)
class Letterbox(Picklable):
    """The whole image, as large as fits without changing its proportions, in the middle of the output.

    Args:
        fill: The value of the bars on either side: one number, or one for each channel.

    Example:
        >>> ttr.ImageFeature(640, crop=ttr.Letterbox(fill=114)).crop
        Letterbox(fill=114)
    """

    fill: Fill = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "fill", _checked_fill(self.fill))


@dataclass(frozen=True)
class ScaleJitter(Picklable):
    """Large-scale jitter: the image at a random multiple of the size at which it just fits the output.

    It keeps its proportions. Where it is larger than the output, a random window of it is taken. Where it
    is smaller, it lies at the top left, flipped or not, and the rest is padding.

    Args:
        scale: The least and the most of that multiple, which is drawn uniformly.
        fill: The value of the padding: one number, or one for each channel.

    Example:
        >>> ttr.ImageFeature(640, crop=ttr.ScaleJitter((0.5, 1.5)), flip=True).crop
        ScaleJitter(scale=(0.5, 1.5), fill=0)
    """

    scale: tuple[float, float] = (0.1, 2.0)
    fill: Fill = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", _bounds("scale", self.scale))
        object.__setattr__(self, "fill", _checked_fill(self.fill))
        if self.scale[1] > _MOST_SCALE:
            raise ValueError(
                f"scale is a multiple of the output's size, up to {_MOST_SCALE}, not {self.scale}"
            )


Crop: TypeAlias = RandomResizedCrop | CenterCrop | RandomCrop | Letterbox | ScaleJitter


def fill_of(crop: Crop | None) -> tuple[int, ...]:
    fill = getattr(crop, "fill", 0)
    return fill if isinstance(fill, tuple) else (fill,)


def _checked_fill(fill: Any) -> Fill:
    values = fill if isinstance(fill, tuple | list) else [fill]
    if not 1 <= len(values) <= 4 or not all(isinstance(value, Integral) for value in values):
        raise TypeError(f"fill must be a whole number, or one for each of up to four channels, not {fill!r}")
    if not all(0 <= value < 2**16 for value in values):
        raise ValueError(
            f"fill must be a pixel's value, from 0 to 255 or for 16 bits to 65,535, not {fill!r}"
        )
    return tuple(map(int, fill)) if values is fill else int(fill)


def _bounds(name: str, value: Any) -> tuple[float, float]:
    if not (isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(v, Real) for v in value)):
        raise TypeError(f"{name} must be a pair of numbers (low, high), not {value!r}")
    low, high = map(float, value)
    if not (0 <= low <= high < math.inf and high > 0):
        raise ValueError(f"{name} must be finite and positive, with the lower bound first, not {value!r}")
    return low, high


def _pixels(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number of pixels, not {value!r}")
    if not least <= int(value) <= _MOST_PIXELS:
        raise ValueError(f"{name} must be from {least} to {_MOST_PIXELS:,}, not {value}")
    return int(value)
