"""Converts pixels: to another layout, channel order or type, to a Pillow image, or to a PNG."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ... import _native

if TYPE_CHECKING:
    from PIL import Image


def convert_pixels(
    source: np.ndarray,
    target: np.ndarray,
    multiply: np.ndarray | None,
    add: np.ndarray | None,
    reverse_channels: bool,
) -> None:
    """Set `target` to `source * multiply + add`. Both are `[N, C, H, W]`, with any strides.

    `source` is uint8 and `target` uint8 or float32. The factors are float32 `[C]` in the target's channel
    order, or both `None`. `reverse_channels` swaps channels 0 and 2, where there are three or more.
    """
    if source.ndim != 4 or source.shape != target.shape:
        raise ValueError(
            f"expected two [N, C, H, W] arrays of one shape, not {source.shape} and {target.shape}"
        )
    if source.dtype != np.uint8 or target.dtype not in (np.uint8, np.float32):
        raise ValueError(f"can convert uint8 to uint8 or float32, not {source.dtype} to {target.dtype}")
    channels = source.shape[1]
    scaled = multiply is not None or add is not None
    if scaled and target.dtype == np.uint8:
        raise ValueError("multiply and add need a float32 target")
    multiply = _repeated(1, channels) if multiply is None else _factors(multiply, channels)
    add = _repeated(0, channels) if add is None else _factors(add, channels)
    reverse = reverse_channels and channels >= 3

    if _native.imaging is not None:
        _native.imaging.convert(source, target, multiply, add, reverse)
        return
    # Channel by channel, because NumPy is slow when the innermost loop is over three values.
    for channel in range(channels):
        plane = source[:, 2 - channel if reverse and channel < 3 else channel]
        if scaled:
            np.add(plane.astype(np.float32) * multiply[channel], add[channel], out=target[:, channel])
        else:
            target[:, channel] = plane


@lru_cache(16)
def _repeated(value: int, channels: int) -> np.ndarray:
    return np.full(channels, value, np.float32)


def _factors(values: np.ndarray, channels: int) -> np.ndarray:
    if values.shape != (channels,):
        raise ValueError(
            f"multiply and add need one value for each of {channels} channels, not {values.shape}"
        )
    return np.ascontiguousarray(values, np.float32)


def to_pil(image: np.ndarray) -> "Image.Image":
    """A `[C, H, W]` array as an L, LA, RGB, RGBA or I;16 image that shares no memory with it."""
    from PIL import Image

    most_channels = {"uint8": 4, "uint16": 1}.get(image.dtype.name, 0)
    if image.ndim != 3 or not image.size or len(image) > most_channels:
        raise ValueError(
            "expected a [C, H, W] image of uint8 with 1 to 4 channels, or of uint16 with 1; "
            f"found {image.dtype} of shape {image.shape}"
        )
    pixels = image[0] if len(image) == 1 else image.transpose(1, 2, 0)
    return Image.fromarray(np.array(pixels, image.dtype.name, order="C"))


def encode_image(image: np.ndarray, format: str = "PNG") -> bytes:
    """A `[C, H, W]` array as a file from which `mode=None` reads the same values."""
    if format.upper() != "PNG":
        raise ValueError(f"only PNG keeps every image exactly, not {format!r}; pass bytes that you encoded")
    file = io.BytesIO()
    to_pil(image).save(file, "PNG")
    return file.getvalue()
