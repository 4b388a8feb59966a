"""One encoded image to pixels through Pillow, in the portable engine and for what the C code declines."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from ..._base.limits import Limits
from ...errors import FeatureError, LimitError
from .formats import Encoded, declared_shape, image_format, is_cut, unread_format

if TYPE_CHECKING:
    from PIL import Image

LARGE_PIXELS = 1 << 24
"""An image that claims more is checked for being cut before any memory is set aside for it."""

_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "WebP": "WebP", "GIF": "Gif", "BMP": "Bmp"}
# Where a PNG's header keeps these, and the colour type that has two channels.
_PNG_BITS, _PNG_COLOUR_TYPE, _PNG_INTERLACE = 24, 25, 28
_PNG_GREY_AND_ALPHA = 4


class EncodedImage:
    """An image whose header has been read and found within the limit."""

    def __init__(self, data: Encoded, limits: Limits) -> None:
        format = image_format(data)
        if format is None:
            found = (
                f"{len(data):,} bytes that are not JPEG, PNG, WebP, GIF or BMP" if len(data) else "no bytes"
            )
            if other := unread_format(data):
                found += f' but {other}; read them as "bytes" and decode them in a map'
            raise FeatureError(f"expected an image, found {found}")
        self.data, self.format = data, format
        shape = declared_shape(data, format)
        if shape is not None:
            self._check(shape, limits)
        # A GIF's first frame may reach past the screen that it declares.
        if shape is None or format == "GIF":
            with self._damage_reported():
                shape = self._open().size[::-1]
            self._check(shape, limits)
        if 0 in shape or (shape[0] * shape[1] > LARGE_PIXELS and self._is_cut(shape)):
            raise self.damaged()
        self.shape: tuple[int, int] = shape

    def to_array(self, mode: str | None) -> np.ndarray:
        """`[H, W, C]` pixels, perhaps read-only."""
        image = self.to_pil(mode)
        deep = self.format == "PNG" and self.data[_PNG_BITS] == 16
        if deep and mode is None and image.mode in ("RGB", "RGBA"):
            with self._damage_reported():
                return _deep_png(self.data, image)
        return np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))

    def to_pil(self, mode: str | None) -> "Image.Image":
        with self._damage_reported():
            image = self._open()
            if image.size[::-1] != self.shape:
                raise self.damaged()
            image.load()
            return image if mode in (None, image.mode) else _converted(image, mode)

    def _is_cut(self, shape: tuple[int, int]) -> bool:
        from PIL import ImageFile

        return not ImageFile.LOAD_TRUNCATED_IMAGES and is_cut(self.data, self.format, shape[0] * shape[1])

    def _open(self) -> "Image.Image":
        from PIL import Image

        # Not Image.open, which tries other formats, and applies Pillow's own limit on pixels.
        name = _PLUGINS[self.format]
        try:
            return getattr(import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")(io.BytesIO(self.data))
        except Image.DecompressionBombError:
            if self.format != "WebP":
                raise
        return _huge_webp(self.data)

    def _check(self, shape: tuple[int, int], limits: Limits) -> None:
        height, width = shape
        limits.check("image_pixels", height * width, f"the pixel count of a {height}x{width} {self.format}")

    def damaged(self) -> FeatureError:
        return FeatureError(
            f"expected an image, found a {self.format} of {len(self.data):,} bytes "
            "that is damaged, cut short or of an unsupported kind"
        )

    @contextmanager
    def _damage_reported(self) -> Iterator[None]:
        from PIL import Image

        # Pillow's messages are dropped, because some of them quote the data.
        try:
            yield
        except Image.DecompressionBombError:
            raise LimitError(
                f"a frame of this {self.format} is past Pillow's own limit, PIL.Image.MAX_IMAGE_PIXELS"
            ) from None
        except (
            OSError,
            ValueError,
            SyntaxError,
            EOFError,
            LookupError,
            OverflowError,
            TypeError,
            struct.error,
        ):
            raise self.damaged() from None


def decode_image(encoded: Encoded, *, mode: str | None, limits: Limits) -> np.ndarray:
    """One image at its own size, as a writable `[C, H, W]` array."""
    return np.require(EncodedImage(encoded, limits).to_array(mode), requirements="W").transpose(2, 0, 1)


def open_image(encoded: Encoded, *, mode: str | None, limits: Limits) -> "Image.Image":
    """One image, loaded."""
    return EncodedImage(encoded, limits).to_pil(mode)


def _converted(image: "Image.Image", mode: str | None) -> "Image.Image":
    from PIL import Image

    if image.mode.startswith("I"):
        # Pillow would clip. The high byte is what it keeps of 16-bit colour.
        deep, clear = np.asarray(image), image.info.get("transparency")
        image = Image.fromarray((deep >> 8).astype(np.uint8))
        if mode == "RGBA" and clear is not None:
            image.putalpha(Image.fromarray(deep != clear))
    elif mode != "RGBA":
        image.info.pop("transparency", None)  # Dropped on purpose, so Pillow need not warn of it.
    return image.convert(mode)


def _huge_webp(data: Encoded) -> "Image.Image":
    """A WebP within our limit. Pillow's plugin applies its own, with no way to lift it for one file."""
    from PIL import Image, _webp

    decoder = _webp.WebPAnimDecoder(bytes(data))
    size, *_, raw_mode = decoder.get_info()
    pixels, _ = decoder.get_next()
    return Image.frombytes(raw_mode.removesuffix("X"), size, pixels, "raw", raw_mode)


def _deep_png(data: Encoded, high: "Image.Image") -> np.ndarray:
    """All 16 bits of a PNG with several channels, given the high bytes that Pillow decoded."""
    from PIL import Image

    stream, position = bytearray(), 8
    while position + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"IDAT":
            stream += data[position + 8 : position + 8 + length]
        position += length + 12

    def unpacked(raw_mode: str) -> np.ndarray:
        return np.asarray(
            Image.frombytes(high.mode, high.size, bytes(stream), "zip", raw_mode, data[_PNG_INTERLACE])
        )

    if data[_PNG_COLOUR_TYPE] == _PNG_GREY_AND_ALPHA:
        return unpacked("RGBA").view(">u2").astype(np.uint16)
    # Told that the samples are little-endian, Pillow keeps the other byte of each.
    return np.asarray(high).astype(np.uint16) << 8 | unpacked(f"{high.mode};16L")
