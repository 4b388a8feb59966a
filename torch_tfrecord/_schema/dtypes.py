"""Dtypes by name, and conversions that refuse to change a value."""

import sys
from functools import lru_cache
from typing import Any

import numpy as np

TEXT = ("bytes", "str")
# NumPy lacks these, so their bits travel in a one-field record that bears the torch dtype's name.
TORCH_ONLY = {"bfloat16": "<i2", "float8_e5m2": "u1", "float8_e4m3fn": "u1"}
_ALIASES = {"string": "bytes", "byte": "bytes", "float": "float32", "int": "int64", "long": "int64"}


def dtype_name(dtype: Any) -> str:
    """The name of a string, torch or NumPy dtype."""
    if dtype in (bytes, str):
        return dtype.__name__
    name = str(dtype).removeprefix("torch.")
    name = _ALIASES.get(name, name)
    if name in TEXT or name in TORCH_ONLY:
        return name
    try:
        found = np.dtype(name if type(dtype).__module__ == "torch" or isinstance(dtype, str) else dtype)
    except TypeError:
        found = None
    if dtype is None or found is None or found.kind not in "biufc" or not found.isnative:
        raise ValueError(f'expected a little-endian numeric dtype, "bytes" or "str", found {dtype!r}')
    return found.name


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype([(name, TORCH_ONLY[name])]) if name in TORCH_ONLY else np.dtype(name)


def name_of(array: np.ndarray) -> str:
    return _name_of(array.dtype)


@lru_cache(256)  # NumPy works a dtype's name out anew each time, which takes microseconds.
def _name_of(dtype: np.dtype) -> str:
    return dtype.names[0] if dtype.names else dtype.name


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(value: Any) -> np.ndarray:
    """Like `np.asarray`, in native byte order, and for tensors on any device and of any dtype too."""
    if not is_tensor(value):
        array = np.asarray(value)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    name = str(value.dtype).removeprefix("torch.")
    if name not in TORCH_ONLY:
        return value.numpy(force=True)
    bits = value.detach().view(getattr(sys.modules["torch"], np.dtype(TORCH_ONLY[name]).name))
    return bits.numpy(force=True).view(numpy_dtype(name))


def widened(array: np.ndarray) -> np.ndarray:
    """bfloat16 as float32. Other arrays are returned as they are."""
    if name_of(array) != "bfloat16":
        return array
    return np.asarray(array.view("<u2").astype(np.uint32) << np.uint32(16)).view(np.float32)


def cast(array: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The array in another dtype, and which values did not survive, if any. Floats may be rounded."""
    if name_of(array) == name:
        return array, None
    array = widened(array)
    if array.dtype.kind not in "biufc" or (array.dtype.kind == "c" and not name.startswith("complex")):
        return array, np.ones(array.shape, bool)
    if name in TORCH_ONLY:
        import torch

        dtype = getattr(torch, name)
        lost = np.isfinite(array) & (np.abs(array.astype(np.float64)) > torch.finfo(dtype).max)
        return as_array(torch.tensor(array).to(dtype)), lost if lost.any() else None
    with np.errstate(all="ignore"):
        result = array.astype(name)
        if result.dtype.kind in "fc":
            lost = np.isinf(result) & np.isfinite(array)
        else:
            lost = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    return result, lost if lost.any() else None
