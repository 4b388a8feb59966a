"""Decodes images that the user's own function has chosen."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._base.limits import DEFAULT_LIMITS, Limits
from .._schema.image_spec import ImageFeature
from .._schema.mask_spec import MaskFeature
from .._schema.slots import ByteStrings, Context, Values
from .pixels import UNCHANGED
from .samples import cut
from .tensors import to_batch


def decode_images(
    encoded: bytes | Iterable[bytes],
    spec: ImageFeature | MaskFeature,
    *,
    rng: np.random.Generator | None = None,
    independent: bool = False,
    limits: Limits = DEFAULT_LIMITS,
) -> Any:
    """Decodes images in one call that releases the GIL, for a `map` that chooses which ones it needs.

    One value gives `[C, H, W]`. Several give `[n, C, H, W]`, or a list if `spec` has no `size`. They share
    one crop and flip, as the frames of a clip do. A bad one raises `FeatureError`, which names its place.

    Args:
        encoded: The bytes of an image file, or several of those.
        spec: An `ImageFeature`, or a `MaskFeature` that follows nothing.
        rng: Draws the crop and flip, and is needed if those are random. `map(fn, rng=True)` provides one.
        independent: Gives each image a crop and flip of its own, as the images of a batch need.
        limits: Sizes past which input is refused.

    Example:
        >>> with ttr.TFRecordWriter("clips", {"frames": ttr.RepeatedFeature(ttr.ImageFeature())}) as writer:
        ...     writer.write({"frames": torch.zeros(30, 3, 16, 16, dtype=torch.uint8)})
        >>> spec = ttr.ImageFeature(8, crop=ttr.RandomResizedCrop(), flip=True)
        >>> clips = ttr.TFRecordDataset("clips", {"frames": ttr.VarLenFeature("bytes")})
        >>> def every_tenth(clip, rng):
        ...     return ttr.decode_images(clip["frames"][::10], spec, rng=rng)
        >>> next(iter(clips.map(every_tenth, rng=True))).shape
        torch.Size([3, 3, 8, 8])
    """
    if not isinstance(spec, ImageFeature | MaskFeature):
        raise TypeError(f"spec must be an ImageFeature or a MaskFeature, found {spec!r}")
    if getattr(spec, "geometry", None) is not None:
        raise ValueError("geometry= adds a field to a sample, so it needs a dataset or parse_examples")
    if spec._is_random and rng is None:
        raise ValueError("the spec has a random crop or flip, so pass rng=, a numpy.random.Generator")
    is_one = isinstance(encoded, bytes | bytearray | memoryview | str)
    files = list(map(_as_bytes, [encoded] if is_one else encoded))
    keys = None
    if rng is not None and spec._is_random:
        keys = np.resize(
            rng.integers(2**64, size=len(files) if independent else 1, dtype=np.uint64), len(files)
        )
    strings = ByteStrings(np.frombuffer(b"".join(files), np.uint8), np.cumsum([0, *map(len, files)]))
    try:
        column = spec._decode([Values(strings, np.arange(len(files) + 1))], Context(limits, keys))
    except RowFault as fault:
        raise fault.error if is_one else fault.located(f"image {fault.row}") from None
    field = spec._type
    if is_one or field.form == "list":
        images = cut(column, field, len(files), {})
        return images[0] if is_one else images
    return to_batch(column, field, UNCHANGED if field.is_image else None)


def _as_bytes(file: Any) -> memoryview:
    try:
        return memoryview(file).cast("B")
    except TypeError:
        raise TypeError(f"expected the bytes of an image file, found {type(file).__name__}") from None
