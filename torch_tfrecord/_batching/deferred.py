"""Batches whose images stay uint8 until they reach their device, where they are a quarter of the bytes."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from .._schema.columns import Columns, Groups, Images, Items
from .collate import Collate
from .pixels import UNCHANGED, PixelFormat
from .ragged import Ragged
from .tensors import to_batch
from .trees import map_leaves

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

    def __reduce_ex__(self, protocol: Any) -> Any:
        return DeferringCollate, (self._original,)

    def _converted(self, columns: Columns) -> Any:
        return super()._converted(map_leaves(self._deferred, columns))

    def _deferred(self, column: Any) -> Any:
        inner = column
        while isinstance(inner, Groups) and inner.pad is None:  # Padding comes after normalisation.
            inner = inner.values
        is_list = isinstance(inner, Items) and inner.is_image
        arrays = inner.arrays if is_list else [inner.array] if isinstance(inner, Images) else []
        if not arrays or not all(str(array.dtype).endswith("uint8") for array in arrays):
            return column
        # Whichever layout the pixels have already, so that the processor need not move them.
        strides = arrays[0].stride() if isinstance(arrays[0], torch.Tensor) else arrays[0].strides
        return DeferredImages(to_batch(column, _INTERLEAVED if strides[-3] == 1 else UNCHANGED), self._format)


def _each(function: Any, images: Any) -> Any:
    if isinstance(images, list):
        return [_each(function, part) for part in images]
    if isinstance(images, Ragged):
        return Ragged(_each(function, images.values), function(images.offsets))
    return function(images)
