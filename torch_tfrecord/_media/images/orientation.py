"""EXIF orientation: a camera stores its sensor's rows, and notes how to turn them for display."""

import struct
from contextlib import suppress

import numpy as np

from .formats import Encoded, image_format

UPRIGHT = 1
FIRST_SIDEWAYS = 5
"""The orientations from 5 to 8 swap height and width."""

_TAG = 0x0112
_EXIF = b"Exif\0\0"
_JPEG_APP1, _JPEG_START_OF_SCAN = 0xE1, 0xDA


def orientation_of(file: Encoded) -> int:
    """From 1 to 8. It is `UPRIGHT` where the file gives none, or one that is damaged."""
    from PIL import Image

    with suppress(struct.error, SyntaxError, ValueError, OSError):
        if block := _exif_block(memoryview(file)):
            exif = Image.Exif()
            exif.load(bytes(block))
            if (found := exif.get(_TAG)) in range(1, 9):
                return int(found)
    return UPRIGHT


def turned_upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """The `[C, H, W]` pixels as a viewer shows them."""
    if orientation == UPRIGHT:
        return image
    pixels = image.transpose(2, 1, 0) if orientation >= FIRST_SIDEWAYS else image.transpose(1, 2, 0)
    down, across = (-1 if orientation in mirrored else 1 for mirrored in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::down, ::across]).transpose(2, 0, 1)


def _exif_block(file: memoryview) -> memoryview | None:
    """Walks the file's segments, since opening every file with Pillow would hold the GIL for too long."""
    format = image_format(file)
    position = {"JPEG": 2, "PNG": 8, "WebP": 12}.get(format or "", len(file))
    while position + 8 <= len(file):
        if format == "JPEG":
            lead, marker, length = struct.unpack_from(">BBH", file, position)
            if lead != 0xFF or marker == 0xFF:  # Decoders pass over stray bytes and fill bytes.
                position += 1
                continue
            if marker == _JPEG_START_OF_SCAN:
                break
            start, length, after = position + 4, length - 2, 0
            is_exif = marker == _JPEG_APP1 and file[start : start + len(_EXIF)] == _EXIF
        elif format == "PNG":
            length, name = struct.unpack_from(">I4s", file, position)
            start, after, is_exif = position + 8, 4, name == b"eXIf"
        else:
            name, length = struct.unpack_from("<4sI", file, position)
            start, after, is_exif = position + 8, length % 2, name == b"EXIF"
        if is_exif:
            return file[start : start + length]
        position = start + length + after
    return None
