"""TensorFlow's TensorProto, as `tf.io.serialize_tensor` and `tf.make_tensor_proto` write it."""

import math
from functools import cache
from typing import Any

import numpy as np

from .._base.limits import Limits
from ..errors import FeatureError
from .dtypes import name_of, numpy_dtype

# By dtype code: its name, and the field that holds its values when `content` is empty.
_DTYPES = {
    1: ("float32", "floats"),
    2: ("float64", "doubles"),
    3: ("int32", "ints"),
    4: ("uint8", "ints"),
    5: ("int16", "ints"),
    6: ("int8", "ints"),
    7: ("object", "strings"),
    8: ("complex64", "float_pairs"),
    9: ("int64", "longs"),
    10: ("bool", "bools"),
    14: ("bfloat16", "halves"),
    17: ("uint16", "ints"),
    18: ("complex128", "double_pairs"),
    19: ("float16", "halves"),
    22: ("uint32", "uints"),
    23: ("uint64", "ulongs"),
    24: ("float8_e5m2", "float8s"),
    25: ("float8_e4m3fn", "float8s"),
}
_CODES = {name: code for code, (name, _) in _DTYPES.items()}
_MOST_DIMENSIONS = 32


@cache
def _message() -> Any:
    from .._base.messages import build_tensor_proto

    return build_tensor_proto()


def parse_tensor(data: memoryview, limits: Limits) -> np.ndarray:
    from google.protobuf.message import DecodeError

    try:
        tensor = _message().FromString(bytes(data))
    except DecodeError:
        raise FeatureError("expected a serialized tensor, found other bytes") from None
    if tensor.dtype not in _DTYPES:
        raise FeatureError(
            f"expected a serialized tensor of a dtype that torch has, found dtype code {tensor.dtype}"
        )
    name, field = _DTYPES[tensor.dtype]
    dtype, shape = numpy_dtype(name), [dimension.size for dimension in tensor.shape.dimensions]
    if tensor.shape.unknown_rank or len(shape) > _MOST_DIMENSIONS or min(shape, default=0) < 0:
        raise FeatureError("expected a serialized tensor with a known shape, found one without")
    count = math.prod(shape)
    # An empty string tensor still becomes nested lists, so sizes of zero do not excuse the others.
    limits.check(
        "tensor_bytes", math.prod(filter(None, shape)) * dtype.itemsize, "the tensor's declared size"
    )
    if content := tensor.content:
        if name == "object" or len(content) != count * dtype.itemsize:
            raise FeatureError(
                f"expected {count * dtype.itemsize} bytes for {name}{shape}, found {len(content)}"
            )
        return np.frombuffer(content, dtype).reshape(shape).copy()
    given = _typed_values(getattr(tensor, field), field, dtype)
    if len(given) > count:
        raise FeatureError(f"expected at most {count} values for {name}{shape}, found {len(given)}")
    # Too few values mean that the last is repeated, and none mean zeros.
    values = np.full(count, b"", object) if name == "object" else np.zeros(count, dtype)
    if len(given):
        values[: len(given)], values[len(given) :] = given, given[-1:]
    return values.reshape(shape)


def _typed_values(values: Any, field: str, dtype: np.dtype) -> np.ndarray:
    if field == "float8s":
        return np.frombuffer(values, dtype)
    if field == "halves":
        return np.array(values, np.int64).astype(np.uint16).view(dtype)
    if field.endswith("_pairs"):
        if len(values) % 2:
            raise FeatureError("expected pairs of values for a complex tensor, found an odd number")
        return np.array(values, np.finfo(dtype).dtype).view(dtype)
    return np.array(values, np.int64).astype(dtype) if field == "ints" else np.array(list(values), dtype)


def serialize_tensor(array: np.ndarray) -> bytes:
    tensor = _message()()
    tensor.shape.SetInParent()
    for size in array.shape:
        tensor.shape.dimensions.add(size=size)
    if array.dtype == object:
        tensor.dtype = _CODES["object"]
        tensor.strings.extend(text.encode() if isinstance(text, str) else text for text in array.flat)
    elif name_of(array) in _CODES:
        tensor.dtype = _CODES[name_of(array)]
        tensor.content = array.astype(numpy_dtype(name_of(array)), copy=False).tobytes()
    else:
        raise FeatureError(f"expected a dtype that TensorFlow has, found {array.dtype}")
    return tensor.SerializeToString()
