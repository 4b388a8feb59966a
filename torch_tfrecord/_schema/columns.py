"""A batch before it is tensors: dicts and tuples whose leaves are columns, with one row a record.

A column only holds values. What they mean, and how they are batched, is in the `FieldType` beside it.
"""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

import numpy as np

from .._order.runs import offsets_from, taken_runs


@dataclass(slots=True)
class Groups:
    """Row `i` is rows `offsets[i]` to `offsets[i + 1]` of `values`."""

    values: Any
    """A column."""
    offsets: np.ndarray


Column = np.ndarray | Groups | list
"""Dense, as `[N, ...]` with any strides; ragged; or an object for each row, such as a text or an array."""

Columns = Any
"""A column, or a dict or tuple of `Columns`."""


def nested(values: Mapping[tuple[str, ...], object]) -> dict:
    """Values by path, as dicts within dicts."""
    tree: dict = {}
    for path, value in values.items():
        parent = tree
        for name in path[:-1]:
            parent = parent.setdefault(name, {})
        parent[path[-1]] = value
    return tree


def offsets_of(rows: Sequence[Sized]) -> np.ndarray:
    """Where each row starts if they lie end to end, then the total."""
    return np.fromiter(accumulate(map(len, rows), initial=0), np.int64, len(rows) + 1)


def sliced(columns: Columns, start: int, stop: int) -> Columns:
    """Those rows, sharing memory."""
    if isinstance(columns, dict):
        rows = slice(start, stop)
        return {
            name: child[rows] if type(child) is np.ndarray else sliced(child, start, stop)
            for name, child in columns.items()
        }
    if isinstance(columns, tuple):
        return tuple(sliced(child, start, stop) for child in columns)
    if isinstance(columns, Groups):
        offsets = columns.offsets[start : stop + 1]
        return Groups(sliced(columns.values, offsets[0], offsets[-1]), offsets - offsets[0])
    return columns[start:stop]


def taken(columns: Columns, rows: np.ndarray) -> Columns:
    """A copy of these rows, in this order."""
    if isinstance(columns, Groups):
        places, offsets = taken_runs(columns.offsets, rows)
        return Groups(taken(columns.values, places), offsets)
    if isinstance(columns, dict):
        return {name: taken(child, rows) for name, child in columns.items()}
    if isinstance(columns, tuple):
        return tuple(taken(child, rows) for child in columns)
    return [columns[row] for row in rows.tolist()] if isinstance(columns, list) else columns[rows]


def joined(parts: Sequence[Columns]) -> Columns:
    """The rows of each part in turn. The parts have the same fields. Arrays that differ give a list."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, dict):
        return {name: joined([part[name] for part in parts]) for name in first}
    if isinstance(first, tuple):
        return tuple(map(joined, zip(*parts)))
    if any(isinstance(part, Groups) for part in parts):
        groups = list(map(as_groups, parts))
        lengths = np.concatenate([np.diff(part.offsets) for part in groups])
        return Groups(joined([part.values for part in groups]), offsets_from(lengths))
    return np.concatenate(parts) if _can_join(parts) else list(chain.from_iterable(parts))


def as_groups(column: Column) -> Groups:
    """Any column of sequences, as the items of all its rows and the offsets that divide those."""
    if isinstance(column, Groups):
        return column
    if not isinstance(column, list):
        count, length, *shape = column.shape
        return Groups(column.reshape(count * length, *shape), np.arange(count + 1) * length)
    values = np.concatenate(column) if _can_join(column) else list(chain.from_iterable(column))
    return Groups(values, offsets_of(column))


def _can_join(parts: Sequence[Columns]) -> bool:
    are_arrays = all(isinstance(part, np.ndarray) for part in parts)
    return are_arrays and len({(part.dtype, part.shape[1:]) for part in parts}) == 1
