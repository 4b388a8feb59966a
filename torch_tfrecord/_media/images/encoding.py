"""Pixels to Pillow images and encoded bytes."""

import io
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL import Image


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
