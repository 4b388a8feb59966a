"""Turns a column into the value that a batch holds."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from .._schema.columns import Groups, Images, Items, Scalars
from .._schema.pad import Pad, as_pad
from .padding import padded, padded_lists
from .ragged import Ragged

ImageConverter = Callable[[Any], torch.Tensor]
"""From an `[N, C, H, W]` array or tensor with any strides, or a list of CHW tensors of one shape."""


def to_tensor(array: np.ndarray | torch.Tensor) -> torch.Tensor:
    """Shares the array's memory."""
    if not isinstance(array, np.ndarray):
        return array
    if names := array.dtype.names:
        return torch.from_numpy(array.view(array.dtype[0])).view(getattr(torch, names[0]))
    return torch.from_numpy(array)


def to_batch(column: Any, convert: ImageConverter) -> Any:
    if isinstance(column, np.ndarray | torch.Tensor):
        return to_tensor(column)
    if isinstance(column, Images):
        array = column.array
        if array.ndim == 4:
            return convert(array)
        return convert(array.reshape(-1, *array.shape[-3:])).unflatten(0, array.shape[:-3])
    if isinstance(column, Scalars):
        return to_tensor(column.array)
    if isinstance(column, Items):
        return _joined(column, convert)
    if not isinstance(column, Groups):
        return column
    pad = None if column.pad is None else as_pad(column.pad)
    if pad and type(column.values) is np.ndarray and not column.values.dtype.names:
        return padded(column.values, column.offsets, pad)
    values = to_batch(column.values, convert)
    if isinstance(values, list):
        rows = [values[start:stop] for start, stop in pairwise(column.offsets.tolist())]
        return rows if pad is None else padded_lists(rows, pad)
    if pad is None:
        return Ragged(values, torch.from_numpy(column.offsets.copy()))
    return padded(_dense(values, pad.value), column.offsets, pad)


def _dense(values: torch.Tensor | Ragged, fill: Any) -> torch.Tensor:
    if isinstance(values, Ragged):
        return padded(_dense(values.values, fill), values.offsets.numpy(force=True), Pad(fill))
    return values


def offsets_of(rows: list[Any]) -> np.ndarray:
    return np.fromiter(accumulate(map(len, rows), initial=0), np.int64, len(rows) + 1)


def _joined(column: Items, convert: ImageConverter) -> Any:
    tensors = list(map(to_tensor, column.arrays))
    can_join = column.stack and len({tensor.dtype for tensor in tensors}) == 1
    shapes = {tensor.shape for tensor in tensors}
    if can_join and len(shapes) == 1:
        return convert(tensors) if column.is_image else torch.stack(tensors)
    if column.is_image:
        return [convert(tensor[None])[0] for tensor in tensors]
    if can_join and all(shapes) and len({shape[1:] for shape in shapes}) == 1:
        return Ragged(torch.cat(tensors), torch.from_numpy(offsets_of(tensors)))
    return tensors
