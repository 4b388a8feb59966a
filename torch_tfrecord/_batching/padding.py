"""The one way to pad: from values and the offsets that divide them, to rows of one length."""

from functools import lru_cache

import numpy as np
import torch

from .. import _native
from .._base import buffers
from .._schema.pad import Pad

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def padded(values: torch.Tensor | np.ndarray, offsets: np.ndarray, pad: Pad) -> torch.Tensor:
    """`[rows, length, ...]`, where row `i` is `values[offsets[i]:offsets[i + 1]]`. Long rows lose their end.

    An array is quicker than a tensor, since each of torch's calls hands the GIL to another thread.
    """
    lengths = offsets[1:] - offsets[:-1]
    shape = (len(lengths), pad._length_for(lengths), *values.shape[1:])
    if isinstance(values, np.ndarray):
        if _native.core and values.size and 0 not in shape:
            fill = _fill_for(values.dtype, pad.value, repr(pad.value))
            return torch.from_numpy(_padded_natively(values, offsets, shape, fill, pad))
        values = torch.from_numpy(values)
    elif _native.core and values.is_cpu and not values.requires_grad and values.numel() and 0 not in shape:
        steps, fill = _bytes_of(values).reshape(len(values), -1), _bytes_of(values.new_full((1,), pad.value))
        out = _padded_natively(steps, offsets, (*shape[:2], steps.shape[1]), fill, pad)
        return torch.from_numpy(out.ravel()).view(values.dtype).view(shape)
    result = values.new_full(shape, pad.value)
    rows, places = np.nonzero(own_places(lengths, pad))
    items = offsets[rows] + places - (np.maximum(shape[1] - lengths, 0)[rows] if pad.side == "left" else 0)
    # torch cannot index every dtype, such as uint16 and float8. Their bits are copied as integers.
    bits = values.dtype if values.requires_grad or values.is_complex() else _INTEGERS[values.element_size()]
    target, source = (each if each.dtype == bits else each.view(bits) for each in (result, values))
    target[torch.from_numpy(rows), torch.from_numpy(places)] = source[torch.from_numpy(items)]
    return result


def own_places(lengths: np.ndarray, pad: Pad) -> np.ndarray:
    """`[rows, length]`: true where a padded row holds values of its own."""
    places = np.arange(pad._length_for(lengths))
    return (places[::-1] if pad.side == "left" else places) < lengths[:, None]


def padded_lists(rows: list[list], pad: Pad) -> list[list]:
    """The same for values that no tensor holds, such as text."""
    length = pad._length_for(np.array(list(map(len, rows)), np.int64))
    if pad.side == "left":
        return [[pad.value] * (length - len(row)) + row[:length] for row in rows]
    return [row[:length] + [pad.value] * (length - len(row)) for row in rows]


def _padded_natively(
    values: np.ndarray, offsets: np.ndarray, shape: tuple[int, ...], fill: np.ndarray, pad: Pad
) -> np.ndarray:
    out = buffers.empty(shape, values.dtype)
    values, offsets = np.ascontiguousarray(values), np.ascontiguousarray(offsets, np.int64)
    _native.core.pad(values, offsets, values.nbytes // len(values), fill, pad.side == "left", out)
    return out


@lru_cache(256)
def _fill_for(dtype: np.dtype, value: float, _spelling: str) -> np.ndarray:
    """The value's bytes, as torch casts it. The spelling keeps -0.0 apart from 0, which it equals."""
    return _bytes_of(torch.from_numpy(np.empty(0, dtype)).new_full((1,), value))


def _bytes_of(tensor: torch.Tensor) -> np.ndarray:
    return tensor.contiguous().view(-1).view(torch.uint8).numpy()
