"""The one step from a user's value to an array that can be stored.

Only the types named here are taken, each with its meaning. `np.asarray` alone would drop a mask, make floats
of large integers and take a palette's indices for pixels. Every refusal is a `FeatureError` that says what to
write instead; the caller adds the sample and the field.
"""

import dataclasses
import io
import sys
from array import array as PackedArray
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import FeatureError
from .dtypes import as_array, cast, is_tensor, name_of, widened

if TYPE_CHECKING:
    from PIL.Image import Image

Shape = tuple[int, ...]
_MOST_CHANNELS = 4
_NUMBERS_OF_ONE_DTYPE = {bool, float, *(np.dtype(code).type for code in "?bhilqBHILQefd")}
_TIME_ADVICE = "write it as a number, such as of seconds, or as text"
_ADVICE = {
    **dict.fromkeys(["date", "time", "timedelta", "datetime64", "timedelta64", "Period"], _TIME_ADVICE),
    **dict.fromkeys(["Decimal", "Fraction"], "write float(value), or str(value) to keep it exact"),
    **dict.fromkeys(["set", "frozenset"], "it has no order, so write sorted(value)"),
    "PurePath": "write value.read_bytes() for the file, or str(value) for its name",
    "UUID": "write str(value)",
    "Enum": "write value.value or value.name",
    "DataFrame": 'write value.to_dict("list") or value.to_numpy()',
    "dict": "write a list for each of its keys",
}


def is_instance(value: object, module: str, *names: str) -> bool:
    """For the classes of a library that may not be installed, or imported."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name) for name in names))


def is_image(value: object) -> bool:
    return is_instance(value, "PIL.Image", "Image")


def is_missing(value: object) -> bool:
    """None, or what NumPy and pandas have for it. NaN is a float."""
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def bytes_of(value: object) -> bytes | None:
    """None for anything but a string of bytes. A memoryview of numbers is an array."""
    if isinstance(value, bytes | bytearray) or (isinstance(value, memoryview) and value.format in "Bc"):
        return bytes(value)
    return None


def fields_of(value: Any) -> Mapping[str, Any] | None:
    """The parts of a mapping, named tuple, dataclass or NumPy record, by name. None for other values."""
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def items_of(value: Any) -> list[Any]:
    """The steps or items of a sequence, with None for those that are missing."""
    is_sequence = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    has_keys = isinstance(value, Mapping) or hasattr(value, "columns")
    if not is_sequence or has_keys or isinstance(value, str) or bytes_of(value) is not None:
        raise FeatureError(f"expected a sequence, found {type(value).__name__}; write a list")
    return [None if is_missing(item) else item for item in value]


def pixels_of(image: "Image") -> np.ndarray:
    """`[H, W]` or `[H, W, C]`."""
    if _one_frame(image).mode not in ("1", "L", "LA", "RGB", "RGBA", "I", "F") and "I;16" not in image.mode:
        raise FeatureError(
            f"expected grey or RGB pixels, found an image in the mode {image.mode}; "
            'write image.convert("RGB") for its colours, or np.asarray(image) for its numbers'
        )
    return as_array(image)


def png_of(image: "Image") -> bytes:
    """In the image's own mode where PNG has that, since a palette's indices may be labels."""
    from PIL import Image

    mode, options = _one_frame(image).mode, {}
    if mode in ("CMYK", "YCbCr", "HSV", "RGBX", "RGBa", "PA"):
        image = image.convert("RGBA" if mode in ("RGBa", "PA") else "RGB")
        options = {"icc_profile": None}  # It describes the colours as they were.
    elif mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        pixels, lost = cast(as_array(image), "uint16")
        if lost is not None or not mode.startswith("I"):
            raise FeatureError(
                f"expected an image that PNG can hold, found one in the mode {mode}; "
                "write np.asarray(image) with TensorFeature(), or convert it to 8 or 16 bits"
            )
        image = Image.fromarray(pixels)
    image.save(stream := io.BytesIO(), "PNG", **options)
    return stream.getvalue()


def array_of(value: Any, of_image: Callable[["Image"], object] = pixels_of) -> np.ndarray:
    """Numbers in their own dtype, or `str` and `bytes` objects, in the value's shape."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        return as_array(value)
    if isinstance(value, list | tuple | range):
        return _from_sequence(value, of_image)
    if isinstance(value, str):
        return np.array(str.__str__(value), object)  # NumPy would take a str Enum by its name.
    if (data := bytes_of(value)) is not None:
        return np.array(data, object)
    if isinstance(value, int):
        return np.array(value) if isinstance(value, bool) else _from_integers([value]).reshape(())
    if is_tensor(value):
        return _from_tensor(value)
    if is_missing(value):
        raise FeatureError("expected a value, found none")
    if is_image(value):
        return array_of(of_image(value))
    if is_instance(value, "pandas", "Series", "Index") or is_instance(
        value, "pandas.api.extensions", "ExtensionArray"
    ):
        if value.dtype not in (np.float16, np.float32, np.float64) and value.isna().any():
            raise FeatureError("expected a list without gaps, found a missing value; use fillna or dropna")
        return _from_numpy(value.to_numpy(), of_image)
    if isinstance(value, float | complex | np.generic | np.ndarray | memoryview | PackedArray):
        return _from_numpy(value, of_image)
    raise _unknown(type(value), "np.asarray(value)" if hasattr(value, "__array__") else "list(value)")


def fitted(array: np.ndarray, dtype: str) -> np.ndarray:
    """Numbers in a spec's dtype. Floats may be rounded, but an integer must stay what it is."""
    if array.dtype == object:
        raise FeatureError(f"expected {dtype}, found text")
    result, lost = cast(array, dtype)
    advice = ""
    if lost is None and array.dtype.kind in "iu" and (floats := widened(result)).dtype.kind == "f":
        lost = cast(floats, name_of(array))[1]
        lost = floats.astype(array.dtype) != array if lost is None else lost
        advice = "; use an integer dtype, or write floats to have them rounded"
    if lost is None or not lost.any():
        return result
    found = widened(array)[lost][0]
    if found != found:
        advice = "; write None for a missing value"
    raise FeatureError(f"expected values that fit {dtype}, found the {name_of(array)} {found}{advice}")


def as_float32(floats: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """For values that have no spec: rounded, and which of them that would spoil, if any.

    Past 2**24, float32 cannot tell whole numbers apart, and such values are usually times or ids.
    """
    if floats.dtype.itemsize <= 4:
        return floats.astype(np.float32, copy=False), None
    with np.errstate(all="ignore"):
        result = floats.astype(np.float32)
    spoiled = (np.abs(floats) > 2**24) & (result != floats)
    return result, spoiled if spoiled.any() else None


def channels_first(value: object, fits: Callable[[Shape], bool], array_layout: str | None) -> np.ndarray:
    """An image as `[C, H, W]`, the shape that `fits` judges.

    Where both layouts fit, a tensor is CHW and an array has `array_layout`. If that is None, or would give
    it hundreds of channels, the array is refused. If neither fits, the caller explains that.
    """
    first = array_of(value)
    if first.ndim != 3:
        return first[None] if first.ndim == 2 else first
    last = first.transpose(2, 0, 1)
    if is_image(value):
        return last
    layout = "CHW" if is_tensor(value) else array_layout
    usual, other = (first, last) if layout == "CHW" else (last, first)
    if not fits(other.shape) or first.size == 1:
        return usual
    if not fits(usual.shape):
        return other
    if is_tensor(value) or (layout and not len(usual) > _MOST_CHANNELS >= len(other)):
        return usual
    raise FeatureError(
        f"expected an image with one layout, found the shape {first.shape}, which fits both CHW and HWC; "
        "write a CHW tensor or a PIL image"
    )


def _from_sequence(items: Sequence[Any], of_image: Callable[["Image"], object]) -> np.ndarray:
    if items and type(items[0]) is int:
        with suppress(TypeError, OverflowError):  # This takes only integers, and is the quickest way.
            return np.frombuffer(PackedArray("q", items), np.int64)
    types = set(map(type, items))
    if len(types) <= 1 and types <= _NUMBERS_OF_ONE_DTYPE:
        return np.array(items)
    if types <= {int, bool}:
        return _from_integers(items)
    if types <= {str, bytes}:
        return np.array(items, object)
    if types == {int, float} and all(type(item) is float or abs(item) <= 2**53 for item in items):
        return np.array(items, np.float64)
    if types <= {list, tuple} and len(set(map(len, items))) == 1:
        inner = _from_sequence(list(chain.from_iterable(items)), of_image)
        return inner.reshape(len(items), len(items[0]), *inner.shape[1:])
    if any(map(is_missing, items)):
        raise FeatureError("expected a list without gaps, found a missing value; leave it out, or fill it in")
    return _stacked([array_of(item, of_image) for item in items])


def _stacked(parts: list[np.ndarray]) -> np.ndarray:
    if len(shapes := {part.shape for part in parts}) > 1:
        raise FeatureError(
            f"expected items of one shape, found {min(shapes)} and {max(shapes)}; "
            "a FeatureList of a VarLenFeature writes rows of any length"
        )
    if len({part.dtype for part in parts}) == 1:
        return np.stack(parts)
    parts = list(map(widened, parts))
    kinds = {part.dtype.kind for part in parts}
    if not kinds <= set("biufc"):
        raise FeatureError("expected only numbers or only text, found both; give each a field of its own")
    if kinds <= set("biu"):  # NumPy would make floats of int64 beside uint64.
        numbers = [number for part in parts for number in part.ravel().tolist()]
        return _from_integers(numbers).reshape(len(parts), *parts[0].shape)
    return np.stack([fitted(part, "float64") if part.dtype.kind in "iu" else part for part in parts])


def _from_integers(numbers: Sequence[int]) -> np.ndarray:
    try:
        return np.array(numbers, np.int64)
    except OverflowError:
        if min(numbers) < 0 or max(numbers) >= 2**64:
            raise FeatureError(
                "expected integers of 64 bits, found longer ones; write them as text"
            ) from None
        return np.array(numbers, np.uint64)


def _from_numpy(value: object, of_image: Callable[["Image"], object]) -> np.ndarray:
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise FeatureError("expected a list without gaps, found masked values; write value.filled(...)")
    array = as_array(value)
    if array.dtype.kind in "OSUT":  # T is NumPy 2's strings.
        return array_of(array.tolist(), of_image) if array.size else np.empty(array.shape)
    if array.dtype.names:
        raise FeatureError("expected an array of numbers, found records; write an array for each name")
    if array.dtype.kind not in "biufc":
        raise _unknown(array.dtype.type, "value.astype(...)")
    return array


def _from_tensor(tensor: object) -> np.ndarray:
    if type(tensor).__name__ == "MaskedTensor":
        raise FeatureError("expected a plain tensor, found a masked one; write value.to_tensor(...)")
    try:
        return as_array(tensor)
    except (TypeError, RuntimeError):
        raise FeatureError(
            "expected a dense tensor with values, found a sparse, nested, quantized or meta one; "
            "write value.to_dense(), value.unbind() or value.dequantize()"
        ) from None


def _one_frame(image: "Image") -> "Image":
    # Phones store a preview as the second frame of an MPO.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise FeatureError(
            "expected one picture, found a file of several frames; write image.copy() for the current one, "
            "or a list of such copies"
        )
    return image


def _unknown(kind: type, conversion: str) -> FeatureError:
    known = (_ADVICE[base.__name__] for base in kind.__mro__ if base.__name__ in _ADVICE)
    advice = next(known, f"write it as one of those, such as {conversion}")
    return FeatureError(
        f"expected numbers, text, an image, or a list of them, found {kind.__name__}; {advice}"
    )
