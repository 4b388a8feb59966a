"""What an encoded image's headers say, read without a decoder: its format, size and orientation."""

import re
import struct
from contextlib import suppress

import numpy as np

Encoded = bytes | bytearray | memoryview

PNG_GREY, PNG_PALETTE = 0, 3
UPRIGHT, FIRST_SIDEWAYS = 1, 5
"""EXIF orientations, which say how to turn a sensor's rows for display. 5 to 8 swap height and width."""

_TAG = 0x0112
_EXIF = b"Exif\0\0"
_JPEG_APP1, _JPEG_START_OF_SCAN = 0xE1, 0xDA
_PNG_CHANNELS = {2: 3, 4: 2, 6: 4}
"""By colour type. The other types have one."""
_BEST_DEFLATE_RATIO = 1032
_MOST_PIXELS_IN_A_HUFFMAN_BYTE = 2048
"""Each block of a JPEG takes at least a bit, and covers at most 256 pixels of its largest component."""
_ARITHMETIC_FRAME = b"\xff[\xc9\xca]"

_SIGNATURES = re.compile(
    rb"""
      (?P<JPEG> \xff\xd8\xff )
    | (?P<PNG>  \x89PNG\r\n\x1a\n )
    | (?P<WebP> RIFF .{4} WEBP )
    | (?P<GIF>  GIF8[79]a )
    # Two letters prove little, so the size of one of the known BMP headers must follow.
    | (?P<BMP>  BM .{12} [\x0c\x28\x34\x38\x40\x6c\x7c] \0\0\0 )
    """,
    re.VERBOSE | re.DOTALL,
)
_UNREAD_SIGNATURES = re.compile(
    rb"""
      (?P<TIFF> II[*+]\0 | MM\0[*+] )
    | (?P<JPEG_2000> \0\0\0\x0cjP\x20\x20 | \xff\x4f\xff\x51 )
    | (?P<JPEG_XL> \0\0\0\x0cJXL\x20 | \xff\x0a )
    | (?P<AVIF> .{4} ftypavi[fs] )
    | (?P<HEIF> .{4} ftyp(?:hei[cx]|mif1) )
    | (?P<OpenEXR> v/1\x01 )
    | (?P<DICOM> .{128} DICM )
    """,
    re.VERBOSE | re.DOTALL,
)


def unread_format(data: Encoded) -> str | None:
    """The name of a well-known image format that we do not decode."""
    match = _UNREAD_SIGNATURES.match(data)
    return match and str(match.lastgroup).replace("_", " ")


def image_format(data: Encoded) -> str | None:
    """`"JPEG"`, `"PNG"`, `"WebP"`, `"GIF"` or `"BMP"`, or `None` for anything else."""
    match = _SIGNATURES.match(data)
    return match.lastgroup if match else None


def png_kind(data: Encoded) -> tuple[int, int] | None:
    """The bits of a sample and the colour type, if this is a PNG."""
    return (data[24], data[25]) if len(data) > 25 and data[:4] == b"\x89PNG" else None


def grey_step(data: Encoded) -> int:
    """Decoders spread the values of a grey PNG of fewer than 8 bits over 0 to 255, this far apart."""
    bits, colour_type = png_kind(data) or (8, PNG_GREY)
    return 255 // (2**bits - 1) if colour_type == PNG_GREY and bits in (1, 2, 4) else 1


def declared_shape(data: Encoded, format: str) -> tuple[int, int] | None:
    """Height and width, for the formats whose canvas Pillow may allocate as soon as it opens them."""
    head = bytes(data[:30])

    def little(start: int, end: int) -> int:
        return int.from_bytes(head[start:end], "little")

    if format == "GIF":
        return little(8, 10), little(6, 8)
    if len(head) < 30:
        return None
    chunk = format, head[12:16]
    if chunk == ("PNG", b"IHDR"):
        return int.from_bytes(head[20:24], "big"), int.from_bytes(head[16:20], "big")
    if chunk == ("WebP", b"VP8X"):
        return little(27, 30) + 1, little(24, 27) + 1
    if chunk == ("WebP", b"VP8L"):
        return (little(21, 25) >> 14 & 0x3FFF) + 1, (little(21, 25) & 0x3FFF) + 1
    if chunk == ("WebP", b"VP8 "):
        return little(28, 30) & 0x3FFF, little(26, 28) & 0x3FFF
    return None


def is_cut(data: Encoded, format: str, pixels: int) -> bool:
    """Whether a file lacks its end, or is too short for that many pixels. If not, it may still be damaged."""
    if format == "PNG":
        bits, colour_type = png_kind(data) or (1, PNG_GREY)
        least_bytes = pixels * bits * _PNG_CHANNELS.get(colour_type, 1) // 8 // _BEST_DEFLATE_RATIO
        return len(data) < least_bytes or not _holds(data, b"IEND")
    if format == "JPEG":
        is_too_short = len(data) < pixels // _MOST_PIXELS_IN_A_HUFFMAN_BYTE
        return not _holds(data, b"\xff\xd9") or (is_too_short and not _holds(data, _ARITHMETIC_FRAME))
    if format == "GIF":
        return not _holds(data, b"\0;")
    # The other two state their own length. Some writers of BMP leave it at 0.
    start, uncounted = (4, 8) if format == "WebP" else (2, 0)
    return len(data) < int.from_bytes(data[start : start + 4], "little") + uncounted


def _holds(data: Encoded, pattern: bytes) -> bool:
    # What is sought nearly always ends the file, and searching all of it would hold the GIL for long.
    return bool(re.search(pattern, data[-64:]) or re.search(pattern, data))


def orientation_of(file: Encoded) -> int:
    """From 1 to 8. It is `UPRIGHT` where the file gives none, or one that is damaged."""
    from PIL import Image

    with suppress(struct.error, SyntaxError, ValueError, OSError):
        if block := _exif_block(memoryview(file)):
            exif = Image.Exif()
            exif.load(bytes(block))
            if (found := exif.get(_TAG, UPRIGHT)) in range(1, 9):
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
