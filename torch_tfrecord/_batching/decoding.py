"""Decodes Examples and images that come from somewhere other than our files."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.record_spans import Frames
from .._schema.first_look import KeySearch, settled
from .._schema.image_spec import ImageFeature
from .._schema.links import refuse_unmoved_labels
from .._schema.mask_spec import MaskFeature
from .._schema.parser import Parser
from .._schema.slots import ByteStrings, Context, Values
from .._schema.spec import Features
from ..errors import LimitError
from .collate import Collate, default_collate
from .pixels import UNCHANGED
from .samples import cut
from .tensors import to_batch


def parse_examples(
    payloads: Iterable[Any],
    features: Features,
    *,
    collate_fn: Collate | None = None,
    rng: np.random.Generator | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> dict[str, Any]:
    """One batch from serialised Examples or SequenceExamples, as `tf.io.parse_example` makes.

    The batch is the one that a dataset with these `features` gives. An error names the payload's place.

    Args:
        payloads: A `bytes`, or another buffer, for each record, without TFRecord framing.
        features: Names to specs.
        collate_fn: A `Collate`, for the layout and dtype of images.
        rng: Draws crops and flips. Specs that have random ones need it.
        limits: Ceilings on what a payload may make us allocate.

    Example:
        >>> payloads = list(ttr.read_records("data.tfrecord"))[:3]
        >>> ttr.parse_examples(payloads, {"label": ttr.FixedLenFeature((), "int64")})
        {'label': tensor([0, 1, 2])}
    """
    if isinstance(payloads, str | bytes | bytearray | memoryview):
        raise TypeError(f"expected a list of payloads, found {type(payloads).__name__}; put one in a list")
    if not hasattr(features, "items"):
        raise TypeError(f"features must map names to specs, found {features!r}")
    if not isinstance(collate_fn, Collate | None):
        raise TypeError(f"collate_fn must be a Collate, found {collate_fn!r}")
    listed = [_as_bytes(each, "a serialised Example") for each in payloads]
    records, keys = Frames.of(listed, limits), None
    parser = Parser(settled(features, lambda count: listed[:count]))
    refuse_unmoved_labels(parser.features)
    if parser.is_random:
        if rng is None:
            raise ValueError("a spec has a random crop or flip, so pass rng=, a numpy.random.Generator")
        keys = rng.integers(2**64, size=len(records), dtype=np.uint64)
    try:
        _check_sizes(records.spans[:, 2], limits)
        columns = parser.parse(records, Context(limits, keys), KeySearch(parser.slots).check)
        return (collate_fn or default_collate)._from_columns(columns, parser.schema, "payload {}".format)
    except RowFault as fault:
        raise fault.located(f"payload {fault.row}") from None


def _check_sizes(sizes: np.ndarray, limits: Limits) -> None:
    try:
        limits.check("record_bytes", int(sizes.max(initial=0)), "the record's size")
    except LimitError as error:
        raise RowFault(sizes.argmax(), error) from None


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
    files = [_as_bytes(each, "an image file") for each in ([encoded] if is_one else encoded)]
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


def _as_bytes(value: object, expected: str) -> bytes:
    try:
        return value if type(value) is bytes else bytes(memoryview(value))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"expected {expected} as bytes, found {type(value).__name__}") from None
