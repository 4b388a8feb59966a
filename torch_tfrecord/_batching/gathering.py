"""Gathers any samples into columns of tensors, and finds the type of each field."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, repeat
from operator import attrgetter, is_, itemgetter
from types import NoneType

import numpy as np
import torch

from .._schema.columns import Columns, Groups, offsets_of
from .._schema.field_type import FieldType, Pad, Schema, merged
from .pixels import stacked_if_small
from .ragged import Ragged
from .samples import Stated, Typed, is_record, stated_of
from .tensors import Gathered
from .trees import Path, rebuilt

_OBJECTS = FieldType("object", role="unknown")


def gather(samples: list) -> tuple[Columns, Schema]:
    """A field has the type that its source stated, where that still fits. Else its values decide."""
    stated: list[dict[Path, Stated]] = []
    if Typed in map(type, samples):
        stated = [sample.stated if type(sample) is Typed else {} for sample in samples]
        samples = [sample.value if type(sample) is Typed else sample for sample in samples]
        stated = stated[:1] if all(own is stated[0] for own in stated) else stated
    if isinstance(samples[0], list) and is_record(samples[0]):
        samples = [tuple(sample) if isinstance(sample, list) else sample for sample in samples]
    return gather_field(samples, stated, ())


def gather_field(values: list, stated: list[dict[Path, Stated]], path: Path) -> tuple[Columns, Schema]:
    """`stated` has what each sample's source said; only one entry if that is the same for all, or none."""
    first = values[0]
    if not isinstance(first, torch.Tensor):
        kinds = set(map(type, values))
        if NoneType in kinds:
            return values, _OBJECTS
        if isinstance(first, dict | Mapping):
            by_key = _by_key(values, are_dicts=kinds == {dict})
            found = {key: gather_field(own, stated, (*path, key)) for key, own in by_key.items()}
            return {key: own[0] for key, own in found.items()}, {key: own[1] for key, own in found.items()}
        if isinstance(first, tuple) and len(set(map(len, values))) == 1:
            fields = [gather_field(list(own), stated, (*path, n)) for n, own in enumerate(zip(*values))]
            return tuple(own[0] for own in fields), rebuilt(first, [own[1] for own in fields])
    said = [own.get(path) for own in stated] if stated else stated_of(values)
    is_one = bool(said and said[0]) and all(map(is_, said, repeat(said[0])))
    types = list({id(own.type): own.type for own in (said[:1] if is_one else said) if own}.values())
    if not types:
        return _inferred(values, may_stack=True)
    field = types[0] if len(types) == 1 else merged(types) or types[-1]
    column, found_type = _inferred(values, may_stack=field.form == "stack" and field.shape is not None)
    if field.form == "list":  # A function that resizes such values is asking for a stack.
        sizes = ((own.shape, getattr(value, "shape", None)) for own, value in zip(said, values) if own)
        if any(before is not None and before != after for before, after in sizes):
            field = replace(field, form="stack")
    return column, _fitted(field, found_type) or found_type


def _by_key(samples: list[Mapping], are_dicts: bool) -> dict[object, list]:
    keys = samples[0].keys()
    if are_dicts and len(set(map(len, samples))) == 1:
        with suppress(KeyError):  # Comparing each sample's keys would take longer than this whole loop.
            return {key: list(map(itemgetter(key), samples)) for key in keys}
    if odd := next((each.keys() ^ keys for each in samples if each.keys() != keys), None):
        raise ValueError(f"samples of one batch differ in their keys: {sorted(map(str, odd))}")
    return {key: [each[key] for each in samples] for key in keys}


def holds(dtype: str | None, pad: Pad) -> bool:
    """Whether values of this dtype can be padded so."""
    if dtype in (None, "object") or isinstance(pad.value, str | bytes):
        return dtype in (None, "object", "str", "bytes")
    if dtype != "bool" and "int" not in str(dtype):
        return dtype not in ("str", "bytes")
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(str(dtype)).min, np.iinfo(str(dtype)).max)
    return low <= pad.value <= high and pad.value == int(pad.value)


def _fitted(stated: FieldType, found: FieldType) -> FieldType | None:
    """The stated type, with the dtype and sizes that a function may have changed. None if it cannot fit."""
    if found.dtype is None:  # All the sequences are empty.
        return stated
    is_alike = found.shape and found.dtype == stated.dtype and found.shape[1:] == stated.element.shape
    if (
        is_alike
        and stated.form == "ragged"
        and stated.element.is_plain
        and found.form != "list"
        and not found.item
    ):
        return stated
    if stated.shape is None and stated.form == "stack":
        return stated if found.holds_arrays else None
    if stated.form == "ragged":
        if not found.rank or not (item := _fitted(stated.element, found.element)):
            return None
        if stated.element.form == "stack" and item.form != "stack" and not found.item:
            return None  # The varying axis is no longer the first.
        return item.sequence(stated.pad if stated.pad and holds(found.dtype, stated.pad) else None)
    if not (stated.holds_arrays and found.holds_arrays):
        return None if stated.holds_arrays or found.holds_arrays else found
    if stated.rank != found.rank:
        return None
    role = stated.role
    if stated.is_image and stated.shape and found.shape:
        has_pixels = found.dtype in (stated.dtype, "uint16") or "float" in found.dtype
        role = role if has_pixels and stated.shape[-3] in (found.shape[-3], -1) else "unknown"
    is_list = "list" in (stated.form, found.form) or (found.form == "ragged" and role != "values")
    shape = found.shape
    if shape and stated.is_image and stated.shape and stated.shape[-3] == -1:
        shape = (*shape[:-3], -1, *shape[-2:])  # `Collate` must still see that the file chose the channels.
    return replace(found, shape=shape, role=role, form="list" if is_list else found.form, item=None)


def _inferred(values: list, may_stack: bool) -> tuple[Gathered, FieldType]:
    """The column, and a type from the values alone: stacked if they have one shape, else ragged or listed."""
    first = values[0]
    if isinstance(first, np.ndarray) and first.dtype.kind in "biufc":
        values = [torch.from_numpy(np.array(value)) for value in values]
    elif getattr(first, "ndim", 1) and set(map(type, values)) == {list, torch.Tensor}:
        return values, replace(_lists([values])[1].element, form="list")
    if isinstance(values[0], torch.Tensor):
        return _tensors(values, may_stack)
    if all(isinstance(value, Ragged) for value in values):
        rows = [row for value in values for row in value] or [first.values[:0]]
        return values, _inferred(rows, False)[1].element.sequence().sequence()
    if all(isinstance(value, list | tuple) for value in values):
        return _lists(list(map(list, values)) if isinstance(first, tuple) else values)
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
        return _stack_of(torch.from_numpy(np.array(values)))  # Floats are float64, as in `default_collate`.
    return values, _OBJECTS


def _tensors(tensors: list[torch.Tensor], may_stack: bool) -> tuple[Gathered, FieldType]:
    with suppress(RuntimeError, TypeError, AttributeError):
        if may_stack and tensors[0].ndim != 3:
            return _stack_of(torch.stack(tensors))
        # Large images are left apart, so that they can be converted straight into the batch.
        are_bytes = may_stack and set(map(attrgetter("dtype"), tensors)) == {torch.uint8}
        if are_bytes and (images := stacked_if_small(tensors)) is not None:
            return _stack_of(images)
    if not all(issubclass(kind, torch.Tensor) for kind in set(map(type, tensors))):
        return tensors, _OBJECTS
    shapes, dtypes = set(map(attrgetter("shape"), tensors)), set(map(attrgetter("dtype"), tensors))
    if len(dtypes) > 1:  # `tensor([])` has no true dtype.
        dtypes = {tensor.dtype for tensor in tensors if tensor.numel()} or {tensors[0].dtype}
    if len(set(map(len, shapes))) > 1:
        return tensors, FieldType(_name_of(tensors[0].dtype), None, "unknown", "list")
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes))
    return tensors, FieldType(_name_of(dtypes.pop()), shape, "unknown", "list" if dtypes else None)


def _lists(lists: list[list]) -> tuple[Gathered, FieldType]:
    items = list(chain.from_iterable(lists))
    if not items:
        return lists, FieldType(None, (-1,), "unknown", "list")
    if all(isinstance(item, int | float | np.number) for item in items):
        numbers = torch.from_numpy(np.array(items))
        if len(set(map(len, lists))) == 1:
            return _stack_of(numbers.reshape(len(lists), -1))
        return Groups(numbers, offsets_of(lists)), _stack_of(numbers)[1].sequence()
    if all(isinstance(item, torch.Tensor) for item in items):
        return lists, replace(_tensors(items, False)[1], form="list").sequence()
    # Of clips, those whose frames differ in size are lists and the others tensors.
    items = [list(item) if isinstance(item, torch.Tensor) and item.ndim else item for item in items]
    if not all(isinstance(item, list) for item in items):
        return lists, _OBJECTS.sequence()
    item = _lists(items)[1]
    if item.form == "stack" and len(set(map(len, lists))) == 1:
        return _stack_of(torch.from_numpy(np.array(lists)))
    # Nested lists of numbers whose lengths differ stay lists.
    return lists, (item if item.element.form == "list" or not item.holds_arrays else _OBJECTS).sequence()


def _stack_of(batch: torch.Tensor) -> tuple[Gathered, FieldType]:
    return batch, _stack_type(batch.dtype, batch.shape[1:])


@lru_cache(1024)
def _stack_type(dtype: torch.dtype, shape: torch.Size) -> FieldType:
    return FieldType(_name_of(dtype), tuple(shape), "unknown")


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
