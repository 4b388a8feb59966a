"""Turns a column into the value that a batch holds, in the form that its type states."""

from collections.abc import Callable
from contextlib import suppress
from itertools import compress, pairwise
from typing import Any

import numpy as np
import torch

from .._order.runs import expanded, offsets_from
from .._schema.columns import Groups, as_groups, sliced, taken
from .._schema.field_type import FieldType
from ..errors import FeatureError
from .ragged import Ragged, padded, padded_lists

Array = np.ndarray | torch.Tensor
Gathered = Array | Groups | list
"""A column. One that was gathered from samples holds tensors where a parsed one holds arrays."""

ImageConverter = Callable[[Array | list[torch.Tensor]], torch.Tensor]
"""From `[N, C, H, W]` with any strides, or from a list of CHW tensors of one shape."""


def to_tensor(array: Array) -> torch.Tensor:
    """Shares the array's memory."""
    if not isinstance(array, np.ndarray):
        return array
    if names := array.dtype.names:
        return torch.from_numpy(array.view(array.dtype[0])).view(getattr(torch, names[0]))
    return torch.from_numpy(array)


def to_batch(column: Gathered, field: FieldType, convert: ImageConverter | None = None) -> Any:
    """A tensor, a `Ragged` or a list. `convert` is for a field of images."""
    if field.form == "ragged":
        return _sequences(grouped(column), field, convert)
    if isinstance(column, Groups):
        values = to_batch(column.values, field.element, convert)
        if field.form == "stack" and isinstance(values, torch.Tensor):
            return values.unflatten(0, (len(column.offsets) - 1, field.shape[0] if field.shape else -1))
        return [stacked_if_alike(values[start:stop]) for start, stop in pairwise(column.offsets.tolist())]
    if isinstance(column, list):
        if field.form == "list" and field.holds_arrays:
            return _listed(column, convert)
        are_arrays = field.holds_arrays and all(isinstance(row, Array) for row in column)
        return _stacked(list(map(to_tensor, column)), field, convert) if are_arrays else column
    batch = _dense(column, convert)
    return list(batch) if field.form == "list" else batch


def grouped(column: Gathered) -> Groups:
    """`as_groups`, for columns of tensors too."""
    if isinstance(column, list) and column and isinstance(column[0], torch.Tensor):
        with suppress(RuntimeError, TypeError, AttributeError):  # They differ in more than their lengths.
            lengths = [row.shape[0] for row in column]
            filled = list(compress(column, lengths)) or column[:1]  # `tensor([])` has no true dtype.
            return Groups(torch.cat(filled), offsets_from(np.array(lengths)))
    return as_groups(column)  # type: ignore[arg-type]


def stacked_if_alike(items: Any) -> Any:
    """The frames of one clip make one tensor, even where clips differ in size."""
    is_alike = isinstance(items, list) and len({getattr(item, "shape", None) for item in items}) == 1
    return torch.stack(items) if is_alike and isinstance(items[0], torch.Tensor) else items


def _sequences(groups: Groups, field: FieldType, convert: ImageConverter | None) -> Any:
    pad, item, values, offsets = field.pad, field.element, groups.values, groups.offsets
    if pad and pad.keep == "last":
        lengths = np.minimum(np.diff(offsets), pad.length or 0)
        values, offsets = taken(values, expanded(offsets[1:] - lengths, lengths)), offsets_from(lengths)
    if pad and item.is_plain and not convert and type(values) is np.ndarray:
        return padded(values, offsets, pad)
    items = to_batch(values, item, convert)
    if isinstance(items, list):
        rows = [sliced(items, start, stop) for start, stop in pairwise(offsets.tolist())]
        return padded_lists(rows, pad) if pad else rows
    if pad:
        return padded(items.to_padded(pad.value) if isinstance(items, Ragged) else items, offsets, pad)
    return Ragged(items, torch.from_numpy(offsets.copy()))


def _listed(value: object, convert: ImageConverter | None) -> object:
    """With each array as a tensor of its own, in lists of any depth."""
    if isinstance(value, list):
        return [_listed(each, convert) for each in value]
    if not isinstance(value, Array):
        return value
    return _dense(value[None], convert)[0] if convert else to_tensor(value)


def _dense(array: Array, convert: ImageConverter | None) -> torch.Tensor:
    if convert is None:
        return to_tensor(array)
    if array.ndim == 4:
        return convert(array)
    return convert(array.reshape(-1, *array.shape[-3:])).unflatten(0, array.shape[:-3])


def _stacked(tensors: list[torch.Tensor], field: FieldType, convert: ImageConverter | None) -> torch.Tensor:
    if not tensors:
        shape = [max(size, 0) for size in field.shape or ()]
        return torch.empty(0, *shape, dtype=getattr(torch, field.dtype or "float32"))
    if len(kinds := {(tensor.dtype, tensor.shape) for tensor in tensors}) > 1:
        found = " and ".join(sorted(f"{dtype}{list(shape)}" for dtype, shape in kinds)[:2])
        remedy = (
            "TensorFeature(shape=...) with -1 for each size that varies"
            if field.shape is None
            else "a spec that makes them alike, such as one with mode= or mono=True"
        )
        raise FeatureError(f"expected values of one dtype and shape to stack, found {found}; use {remedy}")
    return convert(tensors) if convert and tensors[0].ndim == 3 else _dense(torch.stack(tensors), convert)
