"""Cuts columns into samples, and takes their schema along through the user's functions.

Users only ever see plain dicts, tuples and tensors. Inside a pipeline a sample travels in a `Typed`, unless
its values tell how to batch them. A stock DataLoader hands `collate_fn` nothing but the samples, so the types
of those that leave a pipeline are kept in a table here, for as long as their tensors live.
"""

import weakref
from collections.abc import Callable
from functools import partial
from itertools import pairwise, repeat, takewhile
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from .._schema.columns import Column, Columns, Groups, sliced
from .._schema.field_type import FieldType, Schema
from .pixels import UNCHANGED
from .ragged import Ragged
from .tensors import stacked_if_alike, to_batch, to_tensor
from .trees import Path, leaf_paths, rebuilt

_HOLDERS = (torch.Tensor, Ragged, list)


class Stated(NamedTuple):
    """What the source said of a field."""

    type: FieldType
    shape: tuple[int, ...] | None = None
    """For a field that is batched as a list: this sample's own, which shows whether a function resized it."""


class Typed:
    """A sample on its way through a pipeline, with the types of its fields."""

    __slots__ = ("stated", "value")

    def __init__(self, value: object, stated: dict[Path, Stated]) -> None:
        self.value, self.stated = value, stated


_handed_out: dict[int, tuple[Stated, weakref.ref]] = {}
"""By the id of a field's first tensor."""


def with_planar_images(columns: Columns, schema: Schema) -> Columns:
    """The copying that samples need, which a thread can do ahead without the GIL."""
    if isinstance(schema, dict):
        return {name: with_planar_images(child, schema[name]) for name, child in columns.items()}
    if isinstance(schema, tuple):
        return tuple(map(with_planar_images, columns, schema))
    if type(columns) is not np.ndarray or schema.is_plain or not schema.is_image:
        return columns
    is_pixels = columns.dtype == np.uint8 and columns.ndim == 4
    return UNCHANGED(columns).numpy() if is_pixels else np.ascontiguousarray(columns)


def to_samples(columns: Columns, schema: Schema, count: int, is_final: bool) -> list:
    """With `is_final` they are handed out at once, which is quicker. Otherwise they may be `Typed`."""
    stated: dict[Path, Stated] = {}
    samples = cut(columns, schema, count, stated)
    if not stated or _is_evident(stated):
        return samples
    listed = [path for path, own in stated.items() if own.type.form == "list"]
    if is_final and not listed and type(schema) is dict and all(len(path) == 1 for path in stated):
        for (name,), own in stated.items():
            _remember(list(map(itemgetter(name), samples)), own)
        return samples
    if not listed:
        return [Typed(sample, stated) for sample in samples]
    return [
        Typed(sample, stated | {p: Stated(stated[p].type, _shape_at(sample, p)) for p in listed})
        for sample in samples
    ]


def cut(columns: Columns, schema: Schema, count: int, stated: dict[Path, Stated], path: Path = ()) -> list:
    """Plain samples. It adds to `stated` the fields whose type `Collate` may need."""
    if isinstance(schema, dict):
        samples: list[dict] = [{} for _ in range(count)]
        for name, child in columns.items():
            for sample, value in zip(samples, cut(child, schema[name], count, stated, (*path, name))):
                sample[name] = value
        return samples
    if isinstance(schema, tuple):
        children = [cut(columns[n], own, count, stated, (*path, n)) for n, own in enumerate(schema)]
        rows = list(zip(*children)) if children else [()] * count
        return rows if type(schema) is tuple else [rebuilt(schema, list(row)) for row in rows]
    if schema.is_plain and type(columns) is np.ndarray and columns.ndim < 4:
        return _tensor_rows(columns)
    if schema.holds_arrays or schema.has_pad:
        stated[path] = Stated(schema)
    return _values(columns, schema)


def before_call(sample: Typed) -> Typed:
    """The sample as it is now, for `retyped`, since a function may change its argument."""
    return Typed(sample.value.copy(), sample.stated) if type(sample.value) is dict else sample


def retyped(result: object, before: Typed) -> object:
    """What a function made of a sample. A field keeps its type if it keeps its name, or is only moved."""
    value, stated = before.value, before.stated
    if not (isinstance(result, dict) and isinstance(value, dict) and result.keys() == value.keys()):
        moved = {id(leaf): own for path, own in stated.items() if (leaf := _at(value, path)) is not None}
        leaves = leaf_paths(tuple(result) if type(result) is list and is_record(result) else result)
        found = ((path, moved.get(id(leaf)) or stated.get(path)) for path, leaf in leaves)
        stated = {path: own for path, own in found if own}
    return Typed(result, stated) if stated else result


def handed_out(sample: object) -> object:
    """The plain sample, for the user. `stated_of` then knows its fields."""
    if type(sample) is not Typed:
        return sample
    for path, own in sample.stated.items():
        if (tensor := _first_tensor(_at(sample.value, path))) is not None:
            _handed_out[id(tensor)] = own, weakref.ref(tensor, partial(_handed_out.pop, id(tensor)))
    return sample.value


def _remember(values: list[object], stated: Stated) -> None:
    """What `handed_out` does, for one field of many samples and with no Python call for each."""
    if set(map(type, values)) != {torch.Tensor}:
        values = [tensor for tensor in map(_first_tensor, values) if tensor is not None]
    ids = list(map(id, values))
    references = map(weakref.ref, values, map(partial, repeat(_handed_out.pop), ids))
    _handed_out.update(zip(ids, zip(repeat(stated), references)))


def stated_of(values: list[object]) -> list[Stated | None]:
    """For one field of several samples that were handed out. It is empty if none of them is known."""
    if not _handed_out or not isinstance(values[0], _HOLDERS) or not getattr(values[0], "ndim", 1):
        return []
    tensors = values if isinstance(values[0], torch.Tensor) else map(_first_tensor, values)
    found = list(map(_handed_out.get, map(id, tensors)))
    return [each and each[0] for each in found] if any(found) else []


def is_record(items: list) -> bool:
    """Whether a sample that is a list means `(image, label)` rather than a run of numbers or strings."""
    are_numbers = all(isinstance(item, int | float) for item in items)
    return not are_numbers and not all(isinstance(item, str | bytes) for item in items)


def _first_tensor(value: object) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, list):
        found = (_first_tensor(each) for each in takewhile(lambda each: isinstance(each, _HOLDERS), value))
        return next((each for each in found if each is not None), None)
    return _first_tensor(value.values) if isinstance(value, Ragged) else None


def _is_evident(stated: dict[Path, Stated]) -> bool:
    """Whether `Collate` would batch the values alike without their types, as for one image and its label."""
    types = [own.type for own in stated.values()]
    if any(each.form != "stack" or each.shape is None or -1 in each.shape for each in types):
        return False
    large = [each.shape for each in types if each.shape and each.rank >= 3]
    return not large or (len(large) == 1 and len(large[0]) == 3 and large[0][0] <= 4)


def _values(column: Column, field: FieldType) -> list:
    """Each row's value of one field."""
    if isinstance(column, Groups):
        values, item, runs = column.values, field.element, pairwise(column.offsets.tolist())
        if type(values) is np.ndarray and item.is_plain:
            return [torch.from_numpy(values[start:stop]) for start, stop in runs]
        rows = [to_batch(sliced(values, *run), item, UNCHANGED if field.is_image else None) for run in runs]
        return list(map(stacked_if_alike, rows)) if field.form == "list" else rows
    if isinstance(column, list):
        if not field.holds_arrays:
            return column
        return [to_tensor(row).contiguous() if isinstance(row, np.ndarray) else row for row in column]
    return column.tolist() if field.dtype == "int" else _tensor_rows(with_planar_images(column, field))


def _tensor_rows(array: np.ndarray) -> list[torch.Tensor]:
    # A slice of a tensor would pickle the whole block, so each row gets a storage of its own.
    wrap: Callable[[Any], torch.Tensor] = to_tensor if array.dtype.names else torch.from_numpy
    rows = array if array.ndim > 1 else np.nditer(array, ["zerosize_ok"], ["readwrite"], order="C")
    return list(map(wrap, rows))


def _shape_at(sample: object, path: Path) -> tuple[int, ...] | None:
    return getattr(_at(sample, path), "shape", None)


def _at(tree: object, path: Path) -> object:
    """None if the field is not there."""
    try:
        for name in path:
            tree = tree[name] if isinstance(tree, dict | tuple | list) else None
    except (LookupError, TypeError):
        return None
    return tree
