"""Makes batches of one size, from encoded images or raw ones."""

from collections.abc import Sequence

import numpy as np

from .. import _buffers, _native
from .._limits import Limits
from ..errors import FeatureError
from .crops import Crop
from .cutting import Resize, bilinear, cut_image, native_can_cut, nearest, pillow_bilinear
from .decoding import EncodedImage
from .formats import Encoded
from .geometry import LENGTH, RESIZED, plan_cuts
from .pixels import convert_pixels


def decode_images(
    encoded: Sequence[Encoded],
    *,
    size: tuple[int, int],
    mode: str | None,
    crop: Crop | None,
    flip: bool,
    keys: np.ndarray | None,
    limits: Limits,
) -> np.ndarray:
    """Decode, crop, resize and flip into one `[N, C, H, W]` array of interleaved memory."""
    if not len(encoded):
        return np.empty((0, len(mode or "RGB"), *size), np.uint8)
    images = [EncodedImage(data, limits) for data in encoded]
    cuts = plan_cuts(np.array([image.shape for image in images]), size, crop, flip, keys)
    native = native_can_cut(cuts)
    jpeg_pixels = max(image.shape[0] * image.shape[1] if image.format == "JPEG" else 0 for image in images)
    scratch = _buffers.empty((4 * jpeg_pixels,), np.uint8)

    for number, image in enumerate(images):
        pixels = image.to_array(mode, scratch).transpose(2, 0, 1)
        if number == 0:
            batch = _new_batch(len(images), len(pixels), size, pixels.dtype, planar=False)
        elif (len(pixels), pixels.dtype) != (batch.shape[1], batch.dtype):
            raise FeatureError(
                f"expected {batch.shape[1]} channel(s) of {batch.dtype}, like the first image of the batch, "
                f"found {len(pixels)} of {pixels.dtype}; pass mode='RGB' or 'L' to convert them all"
            )
        resize = _resize_for(pixels, image.format, mode)
        if native[number] and resize is bilinear and pixels.dtype == np.uint8:
            _native.imaging.cut(pixels[None], batch[number, None], cuts[number, None])
        else:
            cut_image(pixels, batch[number], cuts[number], resize)
    return batch


def augment_images(
    images: np.ndarray, *, size: tuple[int, int], crop: Crop | None, flip: bool, keys: np.ndarray | None
) -> np.ndarray:
    """Crop, resize and flip `[N, C, H, W]` images into a new array. Channels are resized independently."""
    count, channels, height, width = images.shape
    if not height * width:
        raise FeatureError(f"expected an image to crop or resize, found one of {height}x{width} pixels")
    cuts = plan_cuts(np.full((count, 2), (height, width)), size, crop, flip, keys)
    planar = images.strides[3] == images.itemsize
    resizes = (cuts[:, LENGTH] != cuts[:, RESIZED]).any()

    if _native.imaging is None or images.dtype != np.uint8 or (resizes and not native_can_cut(cuts).all()):
        batch = _new_batch(count, channels, size, images.dtype, planar)
        for image, target, cut in zip(images, batch, cuts):
            cut_image(image, target, cut, bilinear)
        return batch

    # The C code crops either layout, but resizes only interleaved pixels.
    planar = planar and not resizes
    if not planar and not (images.strides[3] == channels and (channels == 1 or images.strides[1] == 1)):
        interleaved = _new_batch(count, channels, (height, width), images.dtype, planar=False)
        convert_pixels(images, interleaved, None, None, False)
        images = interleaved
    batch = _new_batch(count, channels, size, images.dtype, planar)
    _native.imaging.cut(images, batch, cuts)
    return batch


def _new_batch(count: int, channels: int, size: tuple[int, int], dtype: np.dtype, planar: bool) -> np.ndarray:
    if planar:
        return _buffers.empty((count, channels, *size), dtype)
    return _buffers.empty((count, *size, channels), dtype).transpose(0, 3, 1, 2)


def _resize_for(pixels: np.ndarray, format: str, mode: str | None) -> Resize:
    if format == "JPEG":  # Never a mask, and a fourth channel is ink or opaque.
        return bilinear
    if mode is None and len(pixels) == 1:  # Palette indices or labels: a blend would be a third class.
        return nearest
    if len(pixels) in (2, 4) and pixels.dtype == np.uint8 and pixels[-1].min() < 255:
        return pillow_bilinear  # Keeps the colour of clear pixels from bleeding into the rest.
    return bilinear
