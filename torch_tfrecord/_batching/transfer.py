"""Lets the small tensors of a batch leave a worker process by value.

PyTorch passes each tensor as a file descriptor, which costs more than parsing a small column does.
"""

from multiprocessing.reduction import ForkingPickler
from typing import Any, SupportsIndex

import torch

from .ragged import Ragged
from .trees import map_leaves

_SMALL_BYTES = 128 << 10


class _Small(torch.Tensor):
    """It exists only in the worker: operations on it give plain tensors, and so do copies and pickles."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple:
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: object) -> torch.Tensor:
        return self.clone()


def for_sending(batch: object) -> object:
    return map_leaves(_marked, batch)


def _marked(leaf: object) -> Any:
    if type(leaf) is Ragged:
        return Ragged(_marked(leaf.values), _marked(leaf.offsets))
    return leaf.as_subclass(_Small) if type(leaf) is torch.Tensor and _fits(leaf) else leaf


def _fits(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_quantized
    return (
        is_plain and not tensor.requires_grad and tensor.is_contiguous() and 0 < tensor.nbytes <= _SMALL_BYTES
    )


def _by_value(tensor: _Small) -> str | tuple:
    if not _fits(tensor):  # A map after the batching has changed it in place.
        return tensor.__reduce_ex__(2)
    data = tensor.resolve_conj().resolve_neg().reshape(-1).as_strided((tensor.numel(),), (1,))
    return _received, (data.view(torch.uint8).numpy().tobytes(), tensor.dtype, tuple(tensor.shape))


def _received(data: bytes, dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype).view(shape)


ForkingPickler.register(_Small, _by_value)
