"""Cuts columns into samples, and gathers samples into the same columns again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from .._schema.columns import Columns, Groups, Images, Items, Scalars, sliced
from .._schema.pad import Pad, as_pad, pad_from_label, pad_to_label
from .forms import LABEL, UNKNOWN, form_of, labelled
from .pixels import UNCHANGED
from .ragged import Ragged
from .tensors import offsets_of, to_batch, to_tensor
from .trees import map_leaves, rebuilt


def with_planar_images(columns: Columns) -> Columns:
    """The copying that samples need, which a thread can do ahead without the GIL."""
    return map_leaves(lambda column: Images(_planar(column)) if type(column) is Images else column, columns)


def _planar(images: Images) -> np.ndarray:
    array = images.array
    is_pixels = array.dtype == np.uint8 and array.ndim == 4
    return UNCHANGED(array).numpy() if is_pixels else np.ascontiguousarray(array)


def to_samples(columns: Columns, count: int) -> list[Any]:
    if isinstance(columns, dict):
        samples: list[Any] = [{} for _ in range(count)]
        for name, child in columns.items():
            for sample, value in zip(samples, to_samples(child, count)):
                sample[name] = value
        return samples
    if isinstance(columns, tuple):
        rows = zip(*(to_samples(child, count) for child in columns)) if columns else [()] * count
        return list(rows) if type(columns) is tuple else [rebuilt(columns, list(row)) for row in rows]
    if isinstance(columns, np.ndarray):
        tensors = _tensor_rows(columns)
        return labelled(tensors, ("stack", False, None, None)) if columns.ndim >= 4 else tensors
    if isinstance(columns, Images):
        return labelled(_tensor_rows(_planar(columns)), ("stack", True, None, None))
    if isinstance(columns, Scalars):
        return columns.array.tolist()
    if isinstance(columns, Items):
        tensors = [to_tensor(array).contiguous() for array in columns.arrays]
        return labelled(tensors, ("stack" if columns.stack else "list", columns.is_image, None, None))
    return _group_rows(columns) if isinstance(columns, Groups) else columns


def _group_rows(column: Groups) -> list[Any]:
    values, runs = column.values, pairwise(column.offsets.tolist())
    pad = pad_to_label(column.pad)
    if type(values) is np.ndarray:
        wrap = to_tensor if values.dtype.names else torch.from_numpy
        return labelled([wrap(values[start:stop]) for start, stop in runs], ("ragged", False, pad, None))
    groups = [to_batch(sliced(values, *run), UNCHANGED) for run in runs]
    is_image = _holds_images(column)
    if isinstance(values, Items | Groups):
        labelled(
            [tensor for group in groups for tensor in _tensors_in(group)], ("list", is_image, None, None)
        )
    tensors = [group for group in groups if isinstance(group, torch.Tensor)]
    labelled(tensors, ("ragged", is_image, pad, pad_to_label(getattr(values, "pad", None))))
    return groups


def _tensor_rows(array: np.ndarray) -> list[torch.Tensor]:
    # A slice of a tensor would pickle the whole block, so each row gets a storage of its own.
    wrap = to_tensor if array.dtype.names else torch.from_numpy
    if array.ndim > 1:
        return list(map(wrap, array))
    scalars: Any = np.nditer(array, ["zerosize_ok"], ["readwrite"], order="C")
    return list(map(wrap, scalars))


def _innermost(nested: Any) -> Any:
    return _innermost(nested.values) if isinstance(nested, Groups | Ragged) else nested


def _tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [_innermost(value)] if isinstance(value, torch.Tensor | Ragged) else []


def _holds_images(groups: Groups) -> bool:
    values = _innermost(groups)
    return isinstance(values, Images) or getattr(values, "is_image", False)


def _as_images(column: Any) -> Any:
    if isinstance(column, Groups | Ragged):
        return Groups(_as_images(column.values), np.asarray(column.offsets))
    if isinstance(column, Items):
        return replace(column, is_image=True)
    return column if isinstance(column, Images) else Images(column)


class Gatherer:
    """Makes columns, of tensors rather than arrays, from any samples."""

    def __init__(self) -> None:
        self.all_declared = True
        """False once a 3-D tensor turns up of which no source said whether it is an image."""
        self.has_unknown_clips = False
        """The same, for a tensor of more dimensions."""

    def gather(self, samples: list[Any], *, is_top: bool = False) -> Columns:
        first = samples[0]
        if not isinstance(first, torch.Tensor) and any(sample is None for sample in samples):
            return samples
        if isinstance(first, torch.Tensor):
            return self._tensors(samples)
        if isinstance(first, (dict, Mapping)):
            if odd := next(
                (sample.keys() ^ first.keys() for sample in samples if sample.keys() != first.keys()), None
            ):
                raise ValueError(f"samples of one batch differ in their keys: {sorted(map(str, odd))}")
            return {name: self.gather([sample[name] for sample in samples]) for name in first}
        if isinstance(first, tuple) or (is_top and isinstance(first, list) and _is_record(first)):
            if len(set(map(len, samples))) > 1:
                return self._lists(list(map(list, samples)))
            fields = [self.gather(list(field)) for field in zip(*samples, strict=True)]
            return rebuilt(first, fields) if isinstance(first, tuple) else tuple(fields)
        if isinstance(first, Ragged):
            rows = [row for sample in samples for row in sample]
            values = self._ragged(rows, None, False) if rows else Groups(first.values, np.zeros(1, np.int64))
            is_image = getattr(_innermost(first), LABEL, UNKNOWN)[1]
            return Groups(_as_images(values) if is_image else values, offsets_of(samples))
        if isinstance(first, list):
            return self._lists(samples)
        if isinstance(first, np.ndarray) and first.dtype.kind in "biufc":
            return self._tensors([torch.from_numpy(np.array(sample)) for sample in samples])
        if all(isinstance(sample, int | float | np.number | np.bool_) for sample in samples):
            return _numbers(samples)
        return samples

    def _tensors(self, tensors: list[torch.Tensor]) -> Any:
        dimensions = tensors[0].ndim
        form, is_image, pad, inner_pad = form_of(tensors) if dimensions else UNKNOWN
        self.all_declared &= is_image is not None or dimensions != 3
        self.has_unknown_clips |= is_image is None and dimensions > 3
        if form == "ragged":
            pad, inner_pad = pad_from_label(pad), pad_from_label(inner_pad)
            return self._ragged(
                tensors if inner_pad is None else _widened(tensors, as_pad(inner_pad)), pad, bool(is_image)
            )
        # Images are left apart, so that they can be converted straight into the batch.
        if form == "stack" and dimensions != 3:
            with suppress(RuntimeError, TypeError):
                return Images(torch.stack(tensors)) if is_image and dimensions > 3 else torch.stack(tensors)
        if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
            return tensors
        return Items(tensors, bool(is_image), form == "stack")

    def _ragged(self, rows: list[Any], pad: Any, is_image: bool) -> Groups:
        if isinstance(rows[0], Ragged):
            return self.gather(rows)
        if all(isinstance(row, torch.Tensor) and row.shape[1:] == rows[0].shape[1:] for row in rows):
            values = torch.cat(rows)
            return Groups(Images(values) if is_image else values, offsets_of(rows), pad)
        return Groups(Items([item for row in rows for item in row], is_image), offsets_of(rows), pad)

    def _lists(self, lists: list[Any]) -> Any:
        items = [item for each in lists for item in each]
        if items and all(isinstance(item, torch.Tensor) for item in items):
            is_image = bool(getattr(items[0], LABEL, UNKNOWN)[1])
            return Groups(Items(items, is_image, stack=False), offsets_of(lists))
        if all(isinstance(item, list | torch.Tensor | Ragged) for item in items) and _tensors_in(items):
            return Groups(self._lists(items), offsets_of(lists))
        if items and all(isinstance(item, list) for item in items):
            with suppress(ValueError):  # Lengths that differ stay lists.
                if (array := np.array(lists)).dtype.kind in "bif" and array.size:
                    return torch.from_numpy(array)
        if not items or not all(isinstance(item, int | float | np.number) for item in items):
            return lists
        if len(set(map(len, lists))) == 1:
            return _numbers(items).reshape(len(lists), -1)
        return Groups(_numbers(items), offsets_of(lists))


def _numbers(numbers: list[Any]) -> torch.Tensor:
    """Python floats become float64, as in `default_collate`."""
    return torch.from_numpy(np.array(numbers))


def _is_record(items: list[Any]) -> bool:
    """Whether a sample that is a list means `(image, label)` rather than a run of numbers or strings."""
    return not all(isinstance(item, int | float) for item in items) and not all(
        isinstance(item, str | bytes) for item in items
    )


def _widened(tensors: list[torch.Tensor], pad: Pad) -> list[torch.Tensor]:
    """Pads each along its second axis to the longest."""
    longest = max(tensor.shape[1] for tensor in tensors)
    fills = (
        tensor.new_full((len(tensor), longest - tensor.shape[1], *tensor.shape[2:]), pad.value)
        for tensor in tensors
    )
    return [torch.cat(pair[::-1] if pad.side == "left" else pair, 1) for pair in zip(tensors, fills)]
