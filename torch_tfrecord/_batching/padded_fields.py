"""Applies `Collate(pad=...)` to a batch's columns, and adds the masks that pads ask for."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from .._base.faults import RowFault
from .._schema.columns import Columns, Groups, Images, Items
from .._schema.pad import Pad
from .forms import holds
from .padding import own_places
from .tensors import offsets_of, to_tensor
from .trees import Path, leaf_paths, map_leaves


def with_pads(columns: Columns, pads: Mapping[Path, Pad]) -> Columns:
    leaves = iter(
        _padded_rows(column, pads[path], _name(path)) if path in pads else column
        for path, column in leaf_paths(columns)
    )
    return map_leaves(lambda _: next(leaves), columns)


def with_masks(columns: Columns, path: Path = ()) -> Columns:
    """A row that is longer than its `Pad` allows raises `RowFault`."""
    if isinstance(columns, tuple):
        children = [with_masks(child, (*path, place)) for place, child in enumerate(columns)]
        return columns._make(children) if hasattr(columns, "_make") else tuple(children)
    if not isinstance(columns, dict):
        if _mask_of(columns, path) is not None:
            raise ValueError(
                f"mask={columns.pad.mask!r} adds a field by name, so samples must be dicts; "
                "call as_tuple after batch"
            )
        return columns
    result = columns
    for name, child in columns.items():
        if type(child) is np.ndarray:
            continue
        if isinstance(child, dict | tuple):
            result = {**result, name: with_masks(child, (*path, name))}
        elif (mask := _mask_of(child, (*path, name))) is not None:
            if child.pad.mask in result:
                raise ValueError(f"mask={child.pad.mask!r} names a field that the batch already has")
            result = {**result, child.pad.mask: mask}
    return result


def _mask_of(column: Any, path: Path) -> np.ndarray | None:
    if type(column) is not Groups or type(column.pad) is not Pad:
        return None
    lengths = np.diff(column.offsets)
    try:
        column.pad._check(lengths)
    except RowFault as fault:
        raise RowFault(fault.row, fault.located(f"feature {_name(path)!r}")) from None
    return None if column.pad.mask is None else own_places(lengths, column.pad)


def _padded_rows(column: Any, pad: Pad, name: str) -> Groups:
    rows = _as_rows(column, pad)
    if rows is None:
        raise ValueError(f"pad= names {name!r}, whose samples must differ in their first size alone")
    values = rows.values
    if isinstance(values, np.ndarray | torch.Tensor) and not holds(to_tensor(values).dtype, pad):
        raise ValueError(f"pad={pad.value!r} does not suit {name!r}, which holds {values.dtype}")
    return replace(rows, values=replace(values, stack=True) if type(values) is Items else values, pad=pad)


def _as_rows(column: Any, pad: Pad) -> Groups | None:
    """Samples that happened to have one length were stacked, and are parted again."""
    if isinstance(column, Groups):
        return column
    array = column.array if isinstance(column, Images) and column.array.ndim > 4 else column
    if isinstance(array, np.ndarray | torch.Tensor) and array.ndim > 1:
        count, length, *shape = array.shape
        values = array.reshape(count * length, *shape)
        return Groups(values if array is column else Images(values), np.arange(count + 1) * length)
    if isinstance(column, Items):
        tensors = list(map(to_tensor, column.arrays))
        if any(tensor.ndim <= 3 * column.is_image for tensor in tensors):
            return None
        filled = [tensor for tensor in tensors if len(tensor)] or tensors[
            :1
        ]  # `tensor([])` has no true dtype.
        if len({tensor.shape[1:] for tensor in filled}) == 1:
            joined = torch.cat(filled)
            return Groups(Images(joined) if column.is_image else joined, offsets_of(tensors))
    if isinstance(column, list) and all(isinstance(row, list) for row in column):
        items = list(chain.from_iterable(column))
        is_text = items or isinstance(pad.value, str | bytes)
        return Groups(items if is_text else np.empty(0, type(pad.value)), offsets_of(column))
    return None


def _name(path: Path) -> str:
    return "/".join(map(str, path))
