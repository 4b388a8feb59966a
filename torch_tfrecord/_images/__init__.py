"""Decoding, augmenting and converting images, on NumPy arrays.

A batch is always indexed `[N, C, H, W]`, whatever the order of its memory.
"""

from .batches import augment_images, decode_images
from .crops import CenterCrop, Crop, RandomCrop, RandomResizedCrop
from .decoding import decode_image, open_image
from .encoding import encode_image, to_pil
from .formats import image_format
from .pixels import convert_pixels

__all__ = [
    "CenterCrop",
    "Crop",
    "RandomCrop",
    "RandomResizedCrop",
    "augment_images",
    "convert_pixels",
    "decode_image",
    "decode_images",
    "encode_image",
    "image_format",
    "open_image",
    "to_pil",
]
