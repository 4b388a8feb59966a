"""Decoding, augmenting and converting images, on NumPy arrays.

An image is always indexed `[C, H, W]`, whatever the order of its memory.
"""

from .batches import Views, augment_images, decode_views, decode_whole
from .crops import CenterCrop, Crop, Letterbox, RandomCrop, RandomResizedCrop, ScaleJitter, fill_of
from .cutting import Filter, Request
from .decoding import decode_image, open_image
from .edits import Augment, checked_augment, plan_edits
from .encoded import EncodedImages
from .formats import image_format
from .geometry import Geometry, plan_geometry, unchanged
from .pixels import convert_pixels, encode_image, to_pil
from .seek_points import SeekPoints

__all__ = [
    "Augment",
    "CenterCrop",
    "Crop",
    "EncodedImages",
    "Filter",
    "Geometry",
    "Letterbox",
    "RandomCrop",
    "RandomResizedCrop",
    "Request",
    "ScaleJitter",
    "SeekPoints",
    "Views",
    "augment_images",
    "checked_augment",
    "convert_pixels",
    "decode_image",
    "decode_views",
    "decode_whole",
    "encode_image",
    "fill_of",
    "image_format",
    "open_image",
    "plan_edits",
    "plan_geometry",
    "to_pil",
    "unchanged",
]
