"""Arrays in memory as a source."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from crc32c import crc32c

from ..._batching.trees import leaf_paths, map_leaves, rebuilt
from ..._schema.columns import Columns
from ..._schema.dtypes import as_array, is_tensor, name_of
from ..._schema.field_type import FieldType
from ...errors import FeatureError
from .source import Source


class ArraySource(Source):
    def __init__(self, nested: Any) -> None:
        self._leaves = map_leaves(_Leaf, _plain_tree(nested))
        sizes = {"/".join(map(str, path)): len(leaf.array) for path, leaf in leaf_paths(self._leaves)}
        if len(set(sizes.values())) != 1:
            raise ValueError(f"expected arrays with one first dimension, found {sizes or 'no arrays'}")
        self.schema = map_leaves(_Leaf.field_type, self._leaves)
        self.count = max(sizes.values())
        self.record_bytes = max(1, sum(leaf.array[:1].nbytes for _, leaf in leaf_paths(self._leaves)))

    def decode(self, records: np.ndarray, keys: np.ndarray | None) -> Columns:
        return map_leaves(lambda leaf: leaf.column(records), self._leaves)

    def column(self, name: str | int, ids: np.ndarray) -> Columns:
        named = {"/".join(map(str, path)) or "0": leaf for path, leaf in leaf_paths(self._leaves)}
        if str(name) not in named:
            raise FeatureError(f"expected one of the names {list(named)}, found {name!r}")
        return named[str(name)].column(ids)

    def fingerprint(self) -> object:
        ids = np.linspace(0, self.count - 1, min(self.count, 64)).astype(np.int64)
        columns = [leaf.column(ids) for _, leaf in leaf_paths(self._leaves)]
        texts = [
            [item for item in column if isinstance(item, str | bytes)]
            for column in columns
            if isinstance(column, list)
        ]
        return texts, [crc32c(column.tobytes()) for column in columns if isinstance(column, np.ndarray)]


def _plain_tree(nested: object) -> Any:
    if isinstance(nested, Mapping):
        return {name: _plain_tree(child) for name, child in nested.items()}
    return rebuilt(nested, list(map(_plain_tree, nested))) if isinstance(nested, tuple) else nested


class _Leaf:
    def __init__(self, value: Any) -> None:
        self.array = value
        if not is_tensor(value) and not isinstance(value, np.ndarray):
            self.array = np.asarray(value)
            if self.array.dtype.kind in "SU":  # Those drop trailing NULs.
                self.array = np.array(value, object)
            elif self.array.dtype == np.float64 and isinstance(value, list) and not _holds_arrays(value):
                self.array = self.array.astype(np.float32)
        if not self.array.ndim:
            raise ValueError(f"expected arrays with a first dimension, found the scalar {value!r}")

    def column(self, ids: np.ndarray) -> Any:
        rows = as_array(self.array[ids])
        if rows.dtype.kind in "biufc" or is_tensor(self.array):
            return np.ascontiguousarray(rows)
        return deepcopy(rows.tolist())

    def field_type(self) -> FieldType:
        empty = as_array(self.array[:0])
        is_numeric = empty.dtype.kind in "biufc" or is_tensor(self.array)
        dtype = name_of(empty) if is_numeric else {"S": "bytes", "U": "str"}.get(empty.dtype.kind, "object")
        return FieldType(dtype, empty.shape[1:])

    def __reduce__(self) -> tuple[object, ...]:
        """A spawned worker maps the file again instead of being sent its content."""
        array = root = self.array
        while isinstance(root, np.ndarray) and isinstance(root.base, np.ndarray):
            root = root.base
        if not (isinstance(root, np.memmap) and root.filename and root.mode != "c" and array.size):
            return _Leaf, (array,)
        offset = root.offset + array.ctypes.data - root.ctypes.data
        return _mapped_leaf, (root.filename, array.shape, array.dtype, offset, array.strides)


def _holds_arrays(value: object) -> bool:
    return _holds_arrays(value[0]) if isinstance(value, list) and value else hasattr(value, "dtype")


def _mapped_leaf(
    path: str, shape: tuple[int, ...], dtype: np.dtype, offset: int, strides: tuple[int, ...]
) -> _Leaf:
    return _Leaf(np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides))
