"""A batch of encoded images, before any is decoded."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ... import _native
from ..._base.faults import RowFault
from ..._base.limits import Limits
from ...errors import FeatureError, TFRecordError
from .decoding import LARGE_PIXELS, EncodedImage
from .formats import FIRST_SIDEWAYS, UPRIGHT, Encoded, orientation_of

# The columns of a header, as in decoding.h. Only the shape is known of an image that the C code declined.
FORMAT, SHAPE, CHANNELS, ITEM_SIZE = 0, slice(1, 3), 3, 4
DECLINED, JPEG = 0, 1

_OLDEST_LIBJPEG_TURBO = (2, 1)
"""Earlier ones may crash or give wrong pixels when they skip rows."""


@dataclass(frozen=True, slots=True)
class EncodedImages:
    """Images whose headers have been read and found within the limit."""

    data: np.ndarray
    spans: np.ndarray
    """`[N, 2]`: where each image starts and ends in `data`."""
    headers: np.ndarray
    limits: Limits
    are_upright: bool = False
    """Whether `shapes` are those after the EXIF rotation. The C code declines the images that have one."""

    @classmethod
    def read(
        cls, data: np.ndarray, spans: np.ndarray, limits: Limits, may_be_absent: bool = False
    ) -> "EncodedImages":
        """A bad header raises `RowFault`. An absent image is one of no bytes, and has the shape 0 by 0."""
        images = cls(data, spans, read_headers(data, spans), limits)
        pixels = images.shapes[:, 0] * images.shapes[:, 1]
        for row in np.flatnonzero((pixels == 0) | (pixels > min(limits.image_pixels, LARGE_PIXELS))).tolist():
            try:
                if len(images.file(row)) or not may_be_absent:
                    shape = EncodedImage(images.file(row), limits).shape
                    if shape != tuple(images.shapes[row].tolist()):
                        images.headers[row] = DECLINED, *shape, 0, 0
            except TFRecordError as error:
                raise RowFault(row, error) from None
        return images

    @classmethod
    def join(cls, files: Sequence[Encoded], limits: Limits, may_be_absent: bool = False) -> "EncodedImages":
        return cls.read(*joined(files), limits, may_be_absent)

    def upright(self, may_turn: bool) -> "EncodedImages":
        """With their EXIF rotations applied. Without `may_turn`, an image that has one raises `RowFault`."""
        headers = self.headers.copy()
        for row in range(len(self)):
            if (orientation := orientation_of(self.file(row))) == UPRIGHT:
                continue
            if not may_turn:
                problem = (
                    f"expected an upright image, found one with the EXIF orientation {orientation}. Pass "
                    'exif="apply" if its labels were drawn on it as viewers show it, or else exif="ignore"'
                )
                raise RowFault(row, FeatureError(problem))
            headers[row] = DECLINED, *self.shapes[row, :: -1 if orientation >= FIRST_SIDEWAYS else 1], 0, 0
        return replace(self, headers=headers, are_upright=True)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: np.ndarray | slice) -> "EncodedImages":
        return replace(self, spans=self.spans[rows], headers=self.headers[rows])

    @property
    def shapes(self) -> np.ndarray:
        return self.headers[:, SHAPE]

    def file(self, row: int) -> memoryview:
        start, end = self.spans[row].tolist()
        return self.data.data[start:end]


def joined(files: Sequence[Encoded]) -> tuple[np.ndarray, np.ndarray]:
    """The data and spans of these files."""
    ends = np.cumsum([0, *(memoryview(file).nbytes for file in files)], dtype=np.int64)
    return np.frombuffer(b"".join(files), np.uint8), np.stack([ends[:-1], ends[1:]], axis=1)


def read_headers(data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Those that the C code understands, unchecked. The rest are zeros."""
    headers = np.zeros((len(spans), 5), np.int64)
    if _native.imaging is not None:
        link_decoders()
        _native.imaging.read_headers(data, spans, headers)
    return headers


class Linked(NamedTuple):
    """What the C code can do: decode JPEGs, enter one at a seek point, and decode PNGs."""

    jpeg: bool
    seek_points: bool
    png: bool


@cache
def link_decoders() -> Linked:
    """Hands our C code the decoders that Pillow and `deflate` have loaded, to call without the GIL.

    Where a build of theirs exports no such functions, as on Windows, images are decoded one by one instead.
    """
    from deflate import _deflate
    from PIL import _imaging, features

    # A look-up in a library also searches those that it depends on.
    libraries = {"libdeflate": ctypes.CDLL(_deflate.__file__)}
    turbo = features.version_feature("libjpeg_turbo") or "0"
    if tuple(map(int, turbo.split(".")[:2])) >= _OLDEST_LIBJPEG_TURBO:
        libraries["jpeg"] = ctypes.CDLL(_imaging.__file__)

    def address(name: str) -> int:
        function = getattr(libraries.get(name.partition("_")[0]), name, 0)
        return ctypes.cast(function, ctypes.c_void_p).value or 0

    return Linked(*_native.imaging.use_libraries(address))
