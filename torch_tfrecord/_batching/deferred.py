"""Batches whose images stay uint8 until they reach their device, where they are a quarter of the bytes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from .._schema.columns import Groups
from .._schema.field_type import FieldType
from .collate import Collate
from .pixels import UNCHANGED, PixelFormat
from .ragged import Ragged
from .tensors import Array, Gathered, to_batch

_INTERLEAVED = PixelFormat(channels_last=True)


@dataclass(frozen=True)
class DeferredImages:
    images: Any
    """`[..., C, H, W]`, or a `Ragged` or a list of such."""
    format: PixelFormat

    def pin_memory(self) -> "DeferredImages":
        return replace(self, images=_each(torch.Tensor.pin_memory, self.images))

    def to(self, device: torch.device, non_blocking: bool) -> Any:
        """What `Collate` would have made, on that device."""
        return _each(lambda part: self._finished(part.to(device, non_blocking=non_blocking)), self.images)

    def _finished(self, part: torch.Tensor) -> torch.Tensor:
        if part.dtype != torch.uint8 or part.ndim < 3:  # The offsets of a Ragged.
            return part
        finished = self.format.on_device(part.flatten(0, -4) if part.ndim > 3 else part[None])
        return finished.unflatten(0, part.shape[:-3]) if part.ndim > 3 else finished[0]


class DeferringCollate(Collate):
    def __init__(self, collate: Collate) -> None:
        vars(self).update(vars(collate))
        self._original = collate

    def __reduce_ex__(self, protocol: object) -> tuple:
        return DeferringCollate, (self._original,)

    def _pixels(self, column: Gathered, field: FieldType, convert: PixelFormat) -> object:
        inner = column
        while isinstance(inner, Groups):
            inner = inner.values
        arrays = inner if isinstance(inner, list) else [inner]
        are_bytes = all(isinstance(each, Array) and str(each.dtype).endswith("uint8") for each in arrays)
        if field.has_pad or not arrays or not are_bytes:  # Padding comes after normalisation.
            return to_batch(column, field, convert)
        # Whichever layout the pixels have already, so that the processor need not move them.
        strides = arrays[0].stride() if isinstance(arrays[0], torch.Tensor) else arrays[0].strides
        return DeferredImages(
            to_batch(column, field, _INTERLEAVED if strides[-3] == 1 else UNCHANGED), convert
        )


def _each(function: Callable[[torch.Tensor], torch.Tensor], images: Any) -> Any:
    if isinstance(images, list):
        return [_each(function, part) for part in images]
    if isinstance(images, Ragged):
        return Ragged(_each(function, images.values), function(images.offsets))
    return function(images)
