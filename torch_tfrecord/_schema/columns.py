"""A batch before it is tensors: dicts and tuples whose leaves are columns, with one row a record.

Columns gathered from samples hold tensors where these hold arrays.
"""

from dataclasses import dataclass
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


class Samples(list):
    """Whole samples that user code made, in place of a tree of columns."""


Column = np.ndarray | list | Images | Scalars | Items | Groups
"""An array is `[N, ...]`. A list holds a Python object for each row."""

Columns = Any
"""A column, or a dict or tuple of `Columns`."""
