"""The spec for encoded images."""

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._base.limits import Limits
from .._media.images import (
    Augment,
    CenterCrop,
    Crop,
    EncodedImages,
    Filter,
    Letterbox,
    Request,
    Views,
    checked_augment,
    decode_views,
    encode_image,
    fill_of,
    image_format,
    open_image,
    plan_edits,
    plan_geometry,
    to_pil,
)
from .._media.images.crops import CROPS, refuse_border, with_border_allowed
from ..errors import FeatureError, TFRecordError
from .columns import Column
from .dtypes import is_tensor
from .field_type import FieldType
from .scenes import Decoding
from .slots import Context, Kind, Slot, Values
from .spec import Spec
from .values import array_of, bytes_of, channels_first, is_image, png_of

_CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4, None: -1}
_FILTERS = {filter.name.lower(): filter for filter in Filter}


@dataclass(frozen=True, repr=False)
class ImageFeature(Spec):
    """A JPEG, PNG, WebP, GIF or BMP image, decoded to CHW.

    Random choices depend only on the seed, the epoch and the record. All the image fields of a sample share
    them, so images of one size get one crop and flip, as do the frames of a clip. `MaskFeature`,
    `BoxFeature` and `KeypointFeature` take that crop and flip too. Fields with one `key` and `mode` are
    decoded once.

    Args:
        size: The output's `(height, width)`, or one number for both. Without a crop the whole image is
            stretched to it. Without a size, images keep their own and a batch is a list.
        mode: "RGB", "L" or "RGBA". None keeps the file's channels, palette indices and 16 bits.
        crop: A `RandomResizedCrop`, `CenterCrop`, `RandomCrop`, `Letterbox` or `ScaleJitter`.
        flip: Mirrors half of the images left to right, after the crop.
        augment: Objects from `ttr.augment`, applied in order after the flip, to "RGB" or "L" images.
        pil: Samples hold PIL images.
        interpolation: "bilinear" or "bicubic", both antialiased and within 1 of Pillow's, or "nearest".
        fast: Permits quicker ways to decode a JPEG, whose pixels differ by a few levels.
        draw: Fields with different numbers make their random choices independently.
        views: Gives `[views, C, H, W]`, each view with random choices of its own.
        missing: "zeros" gives a black image where the key is absent or its value empty, in place of an error.
        geometry: The name of a dict to add beside this field, which says where the image went. It has
            `original_size` and `valid_size` as (height, width), `scale` and `offset` as (x, y), `flip`, and
            `valid_box`, the xyxy box of the output that is not padding. A stored position `p` goes to
            `p * scale + offset`, and then with `flip`, x becomes the output's width less x.
        unmoved: Fields, or groups of them, that look like boxes, points or masks but need not take this
            image's crop and flip. Without this or `geometry`, a dataset refuses to leave them behind.
        exif: For a photograph with an EXIF rotation: "ignore" gives the pixels as they are stored, "apply"
            turns them as a viewer does, and "raise" makes it a `FeatureError`.
        key: The stored name, where it differs from the field's.

    Example:
        >>> spec = ttr.ImageFeature(16, crop=ttr.RandomResizedCrop(), flip=True, views=2)
        >>> with ttr.TFRecordWriter("images.tfrecord", {"image": spec}) as writer:
        ...     writer.write({"image": torch.zeros(3, 30, 40, dtype=torch.uint8)})
        >>> ttr.TFRecordMapDataset("images.tfrecord", {"image": spec})[0]["image"].shape
        torch.Size([2, 3, 16, 16])
    """

    size: Any = None
    _: KW_ONLY
    mode: Any = "RGB"
    crop: Crop | None = None
    flip: bool = False
    augment: Augment = ()
    pil: bool = False
    interpolation: str = "bilinear"
    fast: bool = False
    draw: int = 0
    views: int | None = None
    missing: str = "raise"
    geometry: str | None = None
    unmoved: Sequence[str] = ()
    exif: str = "ignore"

    def __post_init__(self) -> None:
        for name, choices in (
            ("mode", _CHANNELS),
            ("interpolation", _FILTERS),
            ("missing", ("raise", "zeros")),
            ("exif", ("ignore", "apply", "raise")),
        ):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {list(choices)}, found {getattr(self, name)!r}")
        if not isinstance(self.geometry, str | None):
            raise TypeError(f"geometry must be the name of the field to add, found {self.geometry!r}")
        if self.crop and self.size is None:
            raise ValueError("a crop needs size=, the size of its output")
        if self.pil and self.mode is None and (self.size or self.flip or self.exif == "apply"):
            raise ValueError("a PIL image with mode=None keeps its palette, so move its pixels with Pillow")
        if self.augment and self.mode not in ("RGB", "L"):
            raise ValueError(f'augment= needs mode="RGB" or "L", found mode={self.mode!r}')
        self._set(size=checked_size(self.size), augment=checked_augment(self.augment, _CHANNELS[self.mode]))
        self._set(_is_random=is_random(self.crop, self.flip, self.augment))
        if self.geometry and any(each._moves_pixels for each in self.augment):
            raise ValueError("geometry= cannot say where RandAugment or TrivialAugmentWide moved the pixels")
        self._set(unmoved=checked_names("unmoved", self.unmoved))
        self._set(draw=operator.index(self.draw), views=self.views and operator.index(self.views))
        if self.views is not None and (self.views < 1 or self.pil or not (self.size and self.mode)):
            raise ValueError("views must be at least 1, needs a size and a mode, and does not go with pil")
        if self.missing == "zeros" and not (self.size and self.mode):
            raise ValueError('missing="zeros" needs a size and a mode, which say how many zeros')
        fill = fill_of(self.crop)
        if self.mode and (len(fill) not in (1, _CHANNELS[self.mode]) or max(fill) > 255):
            raise ValueError(f"fill must be one value up to 255, or one for each channel of {self.mode}")
        refuse_border(self.crop, self.size)

    @classmethod
    def _upgraded(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments | {"crop": with_border_allowed(arguments.get("crop"), arguments.get("size"))}

    @property
    def _type(self) -> FieldType:
        if self.pil:
            return FieldType("PIL image", role="image")
        shape = (*[self.views or 0] * bool(self.views), _CHANNELS[self.mode], *(self.size or (-1, -1)))
        return FieldType("uint8", shape, "image", "stack" if self.size else "list")

    def _slots(self, key: str) -> list[Slot]:
        return [Slot(key, Kind.BYTES, is_optional=self.missing == "zeros")]

    def _decode(self, parsed: list[Any], context: Context) -> Column:
        images = encoded_images(parsed[0], context.limits, self.missing == "zeros")
        if self.exif != "ignore":
            images = images.upright(may_turn=self.exif == "apply")
        request, scene = self._request(images, context.keys), context.scene
        if scene:
            scene.show(request.geometry, context.levels, self.views is not None)
            if not scene.needs_pixels:
                return [None] * len(images)
        if self.pil and not (self.size or self.flip or self.augment or self.exif == "apply"):
            return self._opened(images)
        decoding = (scene and scene.decoding) or Decoding([self])
        if not decoding.results:
            requests = [request, *(spec._request(images, context.keys) for spec in decoding.specs[1:])]
            seek_points = context.seek_points if self.crop else None
            decoding.results = decode_views(images, self.mode, requests, self.fast, seek_points)
        return self._column(decoding.results.pop(0))

    def _request(self, images: EncodedImages, keys: np.ndarray | None) -> Request:
        # An absent image is planned as if it had the output's size.
        shapes = (
            np.where(images.shapes, images.shapes, self.size) if self.missing == "zeros" else images.shapes
        )
        geometry = plan_geometry(shapes, self.size, self.crop, self.flip, keys, self.draw, self.views or 1)
        edits = plan_edits(self.augment, geometry, keys, self.draw)
        return Request(geometry, _FILTERS[self.interpolation], fill_of(self.crop), edits)

    def _column(self, views: Views) -> Column:
        if self.size and self.mode and not self.pil:
            return np.asarray(views) if self.views else np.asarray(views)[:, 0]
        images = [each[0] for each in views]
        return list(map(to_pil, images)) if self.pil else images

    def _opened(self, images: EncodedImages) -> list[Any]:
        opened: list[Any] = []
        try:
            for row in range(len(images)):
                opened.append(open_image(images.file(row), mode=self.mode, limits=images.limits))
        except TFRecordError as error:
            raise RowFault(len(opened), error) from None
        return opened

    def _encode(self, value: Any) -> Any:
        """Encoded bytes pass through. Pixels become PNG, so that they come back exactly."""
        if value is None and self.missing == "zeros":
            return b""
        if (data := bytes_of(value)) is not None:
            if not image_format(data):
                raise FeatureError(
                    "expected a JPEG, PNG, WebP, GIF or BMP, found other bytes; write a PIL image or pixels"
                )
            return data
        if is_image(value):
            if self.mode and value.mode == "I":
                raise FeatureError(
                    "expected pixels of 8 or 16 bits, found 32-bit ones, whose white is not known; "
                    "write np.asarray(image) as uint8 or uint16, or use mode=None"
                )
            return png_of(value)
        pixels = array_of(value)
        if not is_tensor(value):
            counts = self._possible_channels(pixels.shape)
            pixels = channels_first(pixels, lambda chw: chw[0] in counts, None)
        if pixels.dtype not in (np.uint8, np.uint16) or (pixels.ndim == 3 and len(pixels) > 4):
            raise FeatureError(
                f"expected an image, found {'text' if pixels.dtype == object else pixels.dtype} of the shape "
                f"{array_of(value).shape}; write a file's bytes, a PIL image, a uint8 array or a CHW tensor"
            )
        return encode_image(pixels[None] if pixels.ndim == 2 else pixels)

    def _possible_channels(self, shape: tuple[int, ...]) -> set[int]:
        """Of an array that is written. A tiny one could have them at either end.

        The mode's number holds if it is the last size, or the first size of a square.
        """
        stated = _CHANNELS[self.mode]
        if shape[-1:] == (stated,) or (shape[:1] == (stated,) and len(set(shape[1:])) == 1):
            return {stated}
        usual = {1, 3, 4}
        return usual if self.mode and usual.intersection(shape[::2]) else usual | {2}


def encoded_images(values: Values, limits: Limits, may_be_absent: bool = False) -> EncodedImages:
    """The one image of each row."""
    values.require(1, or_none=may_be_absent)
    ends = values.strings.offsets[values.offsets]
    spans = np.stack([ends[:-1], ends[1:]], axis=1)
    return EncodedImages.read(values.strings.data, spans, limits, may_be_absent)


def checked_size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = tuple(map(operator.index, size if isinstance(size, list | tuple) else (size, size)))
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"size must be a positive number or (height, width), found {size!r}")
    return sides[0], sides[1]


def checked_names(argument: str, names: str | Sequence[str]) -> tuple[str, ...]:
    found = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in found):
        raise TypeError(f"{argument} must hold the names of fields, found {names!r}")
    return found


def is_random(crop: Crop | None, flip: bool, augment: Augment) -> bool:
    if crop is not None and not isinstance(crop, CROPS):
        raise TypeError(f"crop must be one of ours, such as RandomResizedCrop or CenterCrop, found {crop!r}")
    return bool(flip or augment or (crop and not isinstance(crop, CenterCrop | Letterbox)))
