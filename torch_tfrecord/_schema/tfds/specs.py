"""Gives each leaf of features.json its spec."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..._base.limits import DEFAULT_LIMITS, Limits
from ...errors import FeatureError, FormatError, TFRecordError
from ..audio_spec import AudioFeature
from ..coordinate_specs import Coordinates
from ..dtypes import TEXT, dtype_name, numpy_dtype
from ..image_spec import ImageFeature
from ..list_specs import FixedLenFeature, VarLenFeature
from ..slots import Kind
from ..spec import Spec
from .items import MODES, AbsentImage, EncodedTensor, FixedLenFloat64, InnerVarLen, ShapedImage, VarLenFloat64
from .leaves import Content, Leaf, shape_of
from .sequences import Sequence

_TENSORS: dict[str, Content] = {
    "tensor": {},
    "audio": {"dtype": "int64"},
    "classLabel": {"dtype": "int64"},
    "boundingBox": {"dtype": "float32", "shape": [4]},
    "text": {"dtype": "str"},
}
"""The kinds that are stored as tensors, and what their content may leave unsaid."""
_LOWEST_BFLOAT16 = -(2 - 2**-7) * 2.0**127


def spec_of(leaf: Leaf, limits: Limits) -> Spec:
    if leaf.kind == "image":
        image = _image_spec(shape_of(leaf.content) or (-1, -1, 3), leaf.content.get("dtype") or "uint8")
        image_bytes = math.prod(size for size in image.shape if size > 0) * np.dtype(image.dtype).itemsize
        limits.check("tensor_bytes", image_bytes, "the declared size in bytes")
        if leaf.lengths:
            return Sequence(image, leaf.lengths)
        is_plain = image.shape[:2] == (-1, -1) and image.dtype == "uint8" and image.shape[2] in MODES
        return ImageFeature(mode=MODES[image.shape[2]]) if is_plain else image
    if leaf.kind not in _TENSORS:
        raise _unreadable(repr(leaf.kind))
    content = {**_TENSORS[leaf.kind], **leaf.content}
    if content.get("lazyDecode"):
        content = {"dtype": "bytes", "encoding": content.get("encoding")}
    if content.get("useEncoder"):
        content = {"dtype": "int64", "shape": [-1]}
    dtype = "bytes" if content["dtype"] == "object" else dtype_name(content["dtype"])
    shape, encoding = shape_of(content), (content.get("encoding") or "none").lower()
    if encoding == "none":
        return _list_spec(leaf.lengths, shape, dtype, bool(content.get("optional")), limits)
    if encoding not in ("bytes", "zlib") or dtype in TEXT:
        raise _unreadable(f"{dtype} with the encoding {encoding!r}")
    _check_size(shape, numpy_dtype(dtype).itemsize, limits)
    item = EncodedTensor(shape, dtype, encoding)
    return Sequence(item, leaf.lengths) if leaf.lengths else item


def overridden(leaf: Leaf, spec: Spec, leaves: list[Leaf]) -> Spec:
    """A user's spec reads one item of a sequence, unless it has a length of its own."""
    if leaf.kind == "audio" and isinstance(spec, AudioFeature) and not leaf.content.get("lazyDecode"):
        raise ValueError(
            f"feature {leaf.key!r}: TFDS stored its samples decoded, so it needs no AudioFeature"
        )
    if leaf.kind == "absent" and leaf.lengths:
        return Sequence(_absent_image(leaf, spec), leaf.lengths)
    if isinstance(spec, Coordinates):
        return _coordinates_spec(leaf, spec, leaves)
    own = spec._slots("")[0]
    is_flat_list = own.is_repeated and not isinstance(spec, Sequence | InnerVarLen)
    if own.is_list or (is_flat_list and len(leaf.lengths) > 1):
        raise ValueError(f"feature {leaf.key!r}: expected the spec of one item, found {spec!r}")
    return spec if own.is_repeated or not leaf.lengths else Sequence(spec, leaf.lengths)


def _absent_image(leaf: Leaf, spec: Spec) -> Spec:
    """Numbers count the steps if there are any, since they are the least to read."""
    slots = []
    for other in leaf.content["beside"]:
        with suppress(TFRecordError, ValueError, KeyError):
            slots.append(spec_of(replace(other, lengths=()), DEFAULT_LIMITS)._slots(other.key)[0])
    if not (usable := [slot for slot in slots if slot.width and not (slot.is_repeated or slot.is_optional)]):
        raise FeatureError(
            f"feature {leaf.key!r}: expected another feature to count its steps by, found none"
        )
    slot = min(usable, key=lambda slot: (slot.kind == Kind.BYTES, slot.width))
    return AbsentImage(spec, slot.key, int(slot.kind), slot.width)


def _coordinates_spec(leaf: Leaf, spec: Coordinates, leaves: list[Leaf]) -> Spec:
    """One sequence lists an image's objects, unless the image is in it too: then it lists steps."""
    image = next((other for other in leaves if other.key == spec.follows), None)
    are_steps = image is not None and bool(image.lengths) and image.path[0] == leaf.path[0]
    if len(leaf.lengths) < (1 if are_steps else 2):
        return spec
    objects, extra = divmod(
        math.prod(shape_of({**_TENSORS.get(leaf.kind, {}), **leaf.content})), spec._widths[0]
    )
    if extra or objects < 1:
        raise ValueError(f"feature {leaf.key!r}: expected items of {spec._widths[0]} numbers for {spec!r}")
    return Sequence(spec, leaf.lengths, objects)


def _image_spec(shape: tuple[int, ...], dtype: str) -> ShapedImage:
    channels = {"uint8": (-1, 0, 1, 2, 3, 4), "uint16": (-1, 0, 1, 2, 3, 4), "float32": (1,)}.get(dtype, ())
    if len(shape) != 3 or shape[2] not in channels:
        raise _unreadable(f"an image of {dtype!r} with the shape {shape}")
    return ShapedImage((shape[0], shape[1], shape[2] or -1), dtype)


def _list_spec(
    lengths: tuple[int, ...], shape: tuple[int, ...], dtype: str, is_optional: bool, limits: Limits
) -> Spec:
    """For values that lie in an Example's own lists."""
    whole = (*lengths, *shape)
    _check_size(whole, 4 if dtype == "float32" else 8, limits)  # As they are parsed, before any narrowing.
    fixed, varying = (
        (FixedLenFloat64, VarLenFloat64) if dtype == "float64" else (FixedLenFeature, VarLenFeature)
    )
    if len(lengths) > 1 and -1 not in shape:
        return Sequence(fixed(shape, dtype), lengths)
    if whole.count(-1) > 1 or len(lengths) > 1:
        raise _unreadable(f"the shape {whole} with no encoding to say what its unknown sizes are")
    if -1 not in whole:
        return fixed(whole, dtype, _lowest(dtype) if is_optional else None)
    return varying(dtype, shape=whole[1:]) if whole[0] == -1 else InnerVarLen(whole, dtype)


def _lowest(dtype: str) -> object:
    """What TFDS reads for an optional tensor that is absent."""
    if dtype in TEXT:
        return ""
    if "int" in dtype:
        return np.iinfo(dtype).min
    return False if dtype == "bool" else _LOWEST_BFLOAT16 if dtype == "bfloat16" else np.finfo(dtype).min


def _check_size(shape: tuple[int, ...], item_bytes: int, limits: Limits) -> None:
    if len(shape) > 30:  # NumPy 1 allows 32 axes, and a batch adds its own.
        raise _unreadable(f"a shape of {len(shape):,} sizes")
    size = math.prod(size for size in shape if size > 0) * item_bytes
    limits.check("tensor_bytes", size, "the declared size in bytes")


def _unreadable(found: str) -> FormatError:
    return FormatError(
        f"expected a kind of feature that can be read, found {found}; "
        "leave it out, or give it a spec, with features="
    )
