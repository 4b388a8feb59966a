"""A batch before it is tensors: dicts and tuples whose leaves are columns, with one row a record.

Columns gathered from samples hold tensors where these hold arrays.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(slots=True)
class Images:
    """`[N, C, H, W]`, with the strides of whichever layout the pixels were stored in."""

    array: Any


@dataclass(slots=True)
class Scalars:
    """`[N]`. A sample holds a Python number rather than a tensor."""

    array: np.ndarray


@dataclass(slots=True)
class Items:
    """An array of its own shape for each row. A batch stacks them if they allow it and `stack` is set."""

    arrays: list[Any]
    is_image: bool = False
    stack: bool = True


@dataclass(slots=True)
class Groups:
    """Row `i` is rows `offsets[i]` to `offsets[i + 1]` of `values`. With `pad`, a batch is padded."""

    values: Any
    """A column."""
    offsets: np.ndarray
    pad: Any = None


Column = np.ndarray | list | Images | Scalars | Items | Groups
"""An array is `[N, ...]`. A list holds a Python object for each row."""

Columns = Any
"""A column, or a dict or tuple of `Columns`."""


def nested(values: dict[tuple[str, ...], Any]) -> dict:
    """Values by path, as dicts within dicts."""
    tree: dict = {}
    for path, value in values.items():
        parent = tree
        for name in path[:-1]:
            parent = parent.setdefault(name, {})
        parent[path[-1]] = value
    return tree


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
    if isinstance(columns, Images | Scalars):
        return type(columns)(columns.array[start:stop])
    if isinstance(columns, Items):
        return replace(columns, arrays=columns.arrays[start:stop])
    if isinstance(columns, Groups):
        offsets = columns.offsets[start : stop + 1]
        return Groups(sliced(columns.values, offsets[0], offsets[-1]), offsets - offsets[0], columns.pad)
    return columns[start:stop]
