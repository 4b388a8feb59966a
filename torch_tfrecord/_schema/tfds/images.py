"""The spec for an image whose shape and dtype features.json declares."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._base.faults import RowFault
from ..._base.limits import Limits
from ..._media.images import decode_image, decode_whole, encode_image, image_format, unchanged
from ...errors import FeatureError, TFRecordError
from ..columns import Column
from ..field_type import FieldType
from ..image_spec import ImageFeature, encoded_images
from ..slots import ByteStrings, Context, Kind, Slot, Values
from ..spec import Spec, Wrapper, fits
from ..values import bytes_of, channels_first, fitted, is_image

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_PNG_BITS, _PNG_COLOUR_TYPE, _PNG_PALETTE = 24, 25, 3


@dataclass(frozen=True, repr=False)
class ShapedImage(Spec):
    """Decoded to CHW and never resized: another size than the HWC `shape` declares is a fault.

    A float32 image is one channel, whose four bytes are stored as those of an RGBA pixel.
    """

    shape: tuple[int, int, int]
    dtype: str

    @property
    def _chw(self) -> tuple[int, int, int]:
        return self.shape[2], self.shape[0], self.shape[1]

    def _slots(self, key: str) -> list[Slot]:
        return [Slot(key, Kind.BYTES)]

    def _decode(self, parsed: list[Any], context: Context) -> Column:
        encoded = encoded_images(parsed[0], context.limits)
        if context.scene:
            size = None if -1 in self.shape[:2] else self.shape[:2]
            context.scene.show(replace(unchanged(encoded.shapes), size=size), context.levels)
        mode = MODES.get(self.shape[2]) if self.dtype == "uint8" else None
        if mode and len(encoded) and all(fits(shape, self.shape[:2]) for shape in _distinct(encoded.shapes)):
            whole = decode_whole(encoded, mode)
            return list(whole) if -1 in self.shape else whole
        images: list[np.ndarray] = []
        try:
            images.extend(self._one(data, context.limits) for data in parsed[0].strings.views())
        except TFRecordError as error:
            raise RowFault(len(images), error) from None
        if -1 in self.shape:
            return images
        batch = np.empty((len(images), *self.shape), self.dtype).transpose(0, 3, 1, 2)
        for row, image in enumerate(images):
            batch[row] = image
        return batch

    def _one(self, data: memoryview, limits: Limits) -> np.ndarray:
        channels = 4 if self.dtype == "float32" else self.shape[2]
        header = data[: _PNG_COLOUR_TYPE + 1] if image_format(data) == "PNG" else b""
        bits, colour_type = header[_PNG_BITS:] if len(header) > _PNG_COLOUR_TYPE else (8, None)
        if self.dtype == "uint16" and bits == 16:
            mode = None
        elif channels == -1:
            mode = "RGB" if colour_type == _PNG_PALETTE else None
        else:
            mode = MODES.get(channels, "RGBA")
        image = decode_image(data, mode=mode, limits=limits)
        if mode and channels == 2:
            image = image[[0, 3]]
        if self.dtype == "float32":
            image = np.ascontiguousarray(image.transpose(1, 2, 0)).view("<f4").transpose(2, 0, 1)
        elif image.dtype != self.dtype:  # The other depth is scaled to the full range, as TensorFlow does.
            image = image.astype(np.uint16) * 257 if self.dtype == "uint16" else (image >> 8).astype(np.uint8)
        self._require_shape(image)
        return image

    def _require_shape(self, image: np.ndarray) -> None:
        if not fits(image.shape, self._chw):
            raise FeatureError(
                f"expected an image of {self._type}, found one of {list(image.shape)}; "
                "to resize images, pass an ImageFeature in features="
            )

    def _encode(self, value: Any) -> Any:
        """Takes encoded bytes, CHW or HWC. Where both layouts fit, tensors are CHW."""
        if bytes_of(value) is not None:
            return ImageFeature()._encode(value)
        if is_image(value) and value.mode in ("P", "CMYK", "YCbCr"):
            value = value.convert(MODES.get(self.shape[2], "RGB"))
        image = channels_first(value, lambda chw: fits(chw, self._chw) and chw[0] <= 4, "HWC")
        self._require_shape(image)
        pixels = fitted(image, self.dtype)
        if self.dtype == "float32":
            pixels = np.ascontiguousarray(pixels[0, :, :, None]).view(np.uint8).transpose(2, 0, 1)
        return encode_image(pixels)

    @property
    def _type(self) -> FieldType:
        return FieldType(self.dtype, self._chw, "image")


@dataclass(frozen=True, repr=False)
class AbsentImage(Wrapper):
    """The zeros of a camera that a dataset lacks, once for each item of another feature of its sequence."""

    counted: str
    """That feature's key. `kind` and `width` are those of its slot."""
    kind: int
    width: int

    def __post_init__(self) -> None:
        self._set(_is_random=self.spec._is_random)

    @property
    def _type(self) -> FieldType:
        return self.spec._type

    def _slots(self, key: str) -> list[Slot]:
        return [Slot(self.counted, Kind(self.kind), width=self.width)]

    def _decode(self, parsed: list[Values], context: Context) -> Column:
        nothing = ByteStrings(np.empty(0, np.uint8), np.zeros(1, np.int64))
        return self.spec._decode([Values(nothing, np.zeros_like(parsed[0].offsets))], context)

    @property
    def _loss(self) -> str:
        return "its dataset has no such images; leave the field out"

    def _encode(self, value: object) -> object:
        raise FeatureError(self._loss)


def _distinct(shapes: np.ndarray) -> set[tuple[int, ...]]:
    return set(map(tuple, (shapes[:1] if (shapes == shapes[0]).all() else shapes).tolist()))
