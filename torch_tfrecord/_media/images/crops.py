"""The crops that users choose from. None has a `size`: that belongs to the feature."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from typing import TypeAlias

from ..._base.pickling import Picklable

_MOST_PIXELS = 2**24
_MOST_SCALE = 64
_USUAL_PADDING = 4
"""Nobody crops to so few pixels, so a first argument up to this can only be a padding."""

Fill: TypeAlias = int | tuple[int, ...]


class Crop(Picklable):
    """The base class of the crops, for annotations and `isinstance`. Images take only the library's own.

    Example:
        >>> crop: ttr.Crop = ttr.Letterbox()
        >>> isinstance(crop, ttr.Crop)
        True
    """


@dataclass(frozen=True)
class RandomResizedCrop(Crop):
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
        object.__setattr__(self, "scale", _positive_bounds("scale", self.scale))
        object.__setattr__(self, "ratio", _positive_bounds("ratio", self.ratio))
        if self.scale[0] > 1:
            raise ValueError(f"scale is a fraction of the image's area, so {self.scale} can never fit")
        if self.ratio[0] == 0:
            raise ValueError(f"ratio must be above 0, not {self.ratio}")


@dataclass(frozen=True, init=False, repr=False)
class CenterCrop(Crop):
    """The middle of the image, once its shorter side is resized to `resize` (`None`: as it is).

    An image smaller than the output is padded with zeros.

    Args:
        *unnamed: A number without a name is refused, since in torchvision that is the output's size.
        resize: The length of the shorter side before the crop. It must be at least the output's size.
        border: Allows a smaller `resize`, which gives every image a black border.

    Example:
        >>> ttr.ImageFeature(384, crop=ttr.CenterCrop(resize=438)).crop
        CenterCrop(resize=438)
    """

    _: KW_ONLY
    resize: int | None = 256
    border: bool = False

    def __init__(self, *unnamed: None, resize: int | None = 256, border: bool = False) -> None:
        if unnamed not in ((), (None,)):
            first = repr(unnamed[0])
            raise ValueError(
                f"CenterCrop({first}) could mean two things. For an output of {first} pixels, as in "
                f"torchvision, give the feature size={first} and crop=CenterCrop(resize=None). To resize "
                f"the shorter side to {first} before the crop, write CenterCrop(resize={first})"
            )
        resize = None if unnamed or resize is None else _pixels("resize", resize, least=1)
        vars(self).update(resize=resize, border=bool(border))

    def __repr__(self) -> str:
        return f"CenterCrop(resize={self.resize}{', border=True' * self.border})"


@dataclass(frozen=True, init=False, repr=False)
class RandomCrop(Crop):
    """A random window of the image, once `padding` pixels are added on every side. Nothing is resized.

    Args:
        *unnamed: A number above 4 without a name is refused, since in torchvision that is the output's size.
        padding: How many pixels to add on each side.
        pad_if_needed: Puts an image that is still too small at a random place in the window. Without it,
            such an image raises `FeatureError`.
        fill: The value of added pixels: one number, or one for each channel. A mask has its own.

    Example:
        >>> ttr.ImageFeature(512, crop=ttr.RandomCrop(padding=0, pad_if_needed=True)).crop
        RandomCrop(padding=0, pad_if_needed=True)
    """

    _: KW_ONLY
    padding: int = _USUAL_PADDING
    pad_if_needed: bool = False
    fill: Fill = 0

    def __init__(
        self, *unnamed: int, padding: int = _USUAL_PADDING, pad_if_needed: bool = False, fill: Fill = 0
    ) -> None:
        if unnamed:
            first = unnamed[0]
            is_padding = isinstance(first, Integral) and int(first) <= padding == _USUAL_PADDING
            if unnamed[1:] or not is_padding:
                raise ValueError(
                    f"RandomCrop({first!r}) could mean two things. For an output of {first!r} pixels, as in "
                    f"torchvision, give the feature size={first!r} and crop=RandomCrop(padding=0), or the "
                    f"padding that you want. To pad by that much, write RandomCrop(padding={first!r})"
                )
            padding = first
        padding = _pixels("padding", padding, least=0)
        vars(self).update(padding=padding, pad_if_needed=pad_if_needed, fill=checked_fill(fill))

    def __repr__(self) -> str:
        options = "".join(
            f", {name}={value!r}" for name in ("pad_if_needed", "fill") if (value := getattr(self, name))
        )
        return f"RandomCrop(padding={self.padding}{options})"


@dataclass(frozen=True)
class Letterbox(Crop):
    """The whole image, as large as fits without changing its proportions, in the middle of the output.

    Args:
        fill: The value of the bars on either side: one number, or one for each channel.

    Example:
        >>> ttr.ImageFeature(640, crop=ttr.Letterbox(fill=114)).crop
        Letterbox(fill=114)
    """

    fill: Fill = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "fill", checked_fill(self.fill))


@dataclass(frozen=True)
class ScaleJitter(Crop):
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
        object.__setattr__(self, "scale", _positive_bounds("scale", self.scale))
        object.__setattr__(self, "fill", checked_fill(self.fill))
        if self.scale[1] > _MOST_SCALE:
            raise ValueError(
                f"scale is a multiple of the output's size, up to {_MOST_SCALE}, not {self.scale}"
            )


CROPS = (RandomResizedCrop, CenterCrop, RandomCrop, Letterbox, ScaleJitter)


def refuse_border(crop: Crop | None, size: tuple[int, ...] | None) -> None:
    """Raises for a `CenterCrop` that would make every image smaller than the output."""
    if size and with_border_allowed(crop, size) != crop:
        raise ValueError(
            f"{crop} makes images smaller than the output of {size[0]}x{size[1]}, so each would get a black "
            f"border. Pass a resize= of at least {min(size)} (usually {round(min(size) / 0.875)}), or "
            "border=True to keep the border"
        )


def with_border_allowed(crop: Crop | None, size: tuple[int, ...] | None) -> Crop | None:
    """What the crop meant at this size before 0.3.0, which needed no `border=True`."""
    if isinstance(crop, CenterCrop) and size and crop.resize and crop.resize < min(size):
        return replace(crop, border=True)
    return crop


def fill_of(crop: Crop | None) -> tuple[int, ...]:
    fill = getattr(crop, "fill", 0)
    return fill if isinstance(fill, tuple) else (fill,)


def checked_fill(fill: object, name: str = "fill") -> Fill:
    given = fill if isinstance(fill, tuple | list) else [fill]
    values = [int(value) for value in given if isinstance(value, Integral)]
    if not 1 <= len(values) == len(given) <= 4:
        raise TypeError(f"{name} must be a whole number, or one for each channel, not {fill!r}")
    if not all(0 <= value < 2**16 for value in values):
        raise ValueError(
            f"{name} must be a pixel's value, from 0 to 255 or for 16 bits to 65,535, not {fill!r}"
        )
    return tuple(values) if given is fill else values[0]


def checked_bounds(name: str, value: object, least: float = 0, most: float = math.inf) -> tuple[float, float]:
    if not (isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(v, Real) for v in value)):
        raise TypeError(f"{name} must be a pair of numbers (low, high), not {value!r}")
    low, high = map(float, value)
    if not least <= low <= high <= most or high == math.inf:
        allowed = f"from {least:g} to {most:g}" if most < math.inf else "finite and positive"
        raise ValueError(f"{name} must be {allowed}, with the lower bound first, not {value!r}")
    return low, high


def _positive_bounds(name: str, value: object) -> tuple[float, float]:
    if (bounds := checked_bounds(name, value))[1] == 0:
        raise ValueError(f"{name} must be positive, not {value!r}")
    return bounds


def _pixels(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number of pixels, not {value!r}")
    if not least <= int(value) <= _MOST_PIXELS:
        raise ValueError(f"{name} must be from {least} to {_MOST_PIXELS:,}, not {value}")
    return int(value)
