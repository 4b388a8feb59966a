"""Makes columns from the rows of other columns, without making samples."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .columns import Columns, Groups, Images, Items, Scalars


def taken(columns: Columns, rows: np.ndarray) -> Columns:
    """A copy of these rows, in this order."""
    if isinstance(columns, np.ndarray):
        return columns[rows]
    if isinstance(columns, Groups):
        starts = columns.offsets[rows]
        lengths = columns.offsets[rows + 1] - starts
        offsets = _offsets(lengths)
        places = (starts - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])
        return replace(columns, values=taken(columns.values, places), offsets=offsets)
    if isinstance(columns, dict):
        return {name: taken(child, rows) for name, child in columns.items()}
    if isinstance(columns, tuple):
        return tuple(taken(child, rows) for child in columns)
    if isinstance(columns, Images | Scalars):
        return replace(columns, array=columns.array[rows])
    if isinstance(columns, Items):
        return replace(columns, arrays=taken(columns.arrays, rows))
    return [columns[row] for row in rows.tolist()]


def joined(parts: Sequence[Columns]) -> Columns | None:
    """The rows of each part in turn. None if the parts differ in their fields, dtypes, shapes or padding.

    Images may differ in size.
    """
    first = parts[0]
    if len(parts) == 1:
        return first
    if {type(part) for part in parts} == {Images, Items} or (
        all(type(part) is Images for part in parts) and len({part.array.shape[1:] for part in parts}) > 1
    ):
        return joined([Items(list(part.array), True) if type(part) is Images else part for part in parts])
    if any(type(part) is not type(first) or _kind(part) != _kind(first) for part in parts[1:]):
        return None
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if isinstance(first, list):
        return [row for part in parts for row in part]
    if isinstance(first, Items):
        return replace(first, arrays=[row for part in parts for row in part.arrays])
    if isinstance(first, Images | Scalars):
        array = joined([part.array for part in parts])
        return None if array is None else replace(first, array=array)
    if isinstance(first, Groups):
        values = joined([part.values for part in parts])
        offsets = _offsets(np.concatenate([part.offsets[1:] - part.offsets[:-1] for part in parts]))
        return None if values is None else replace(first, values=values, offsets=offsets)
    if type(first) not in (dict, tuple):
        return None
    names = list(first) if isinstance(first, dict) else range(len(first))
    children = [joined([part[name] for part in parts]) for name in names]
    if any(child is None for child in children):
        return None
    return dict(zip(names, children)) if isinstance(first, dict) else tuple(children)


def _kind(column: Columns) -> Any:
    if isinstance(column, np.ndarray):
        return column.dtype, column.shape[1:]
    if isinstance(column, Groups):
        return repr(column.pad)  # NaN is a fair padding, and is not equal to itself.
    if isinstance(column, Items):
        return column.is_image, column.stack
    return column.keys() if isinstance(column, dict) else len(column) if isinstance(column, tuple) else None


def _offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets
