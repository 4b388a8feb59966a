"""Layout, channel order, cast and normalisation of a batch of images."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import _buffers
from .._images import convert_pixels
from .tensors import to_tensor

_NUMPY_DTYPES = {torch.uint8: np.uint8, torch.float32: np.float32}


@dataclass(frozen=True)
class PixelFormat:
    layout: str = "NCHW"
    dtype: torch.dtype | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str = "RGB"
    channels_last: bool = False

    @property
    def has_arithmetic(self) -> bool:
        return (self.scale, self.mean, self.std) != (None, None, None)

    def __call__(self, images: np.ndarray | torch.Tensor) -> torch.Tensor:
        """`images` is `[N, C, H, W]` with any strides. The result may share its memory."""
        if isinstance(images, torch.Tensor) and images.dtype == torch.uint8 and images.is_cpu:
            images = images.numpy()
        is_interleaved = self.layout == "NHWC" or self.channels_last
        swap = self.channel_order == "BGR" and images.shape[1] >= 3
        if isinstance(images, np.ndarray) and images.dtype == np.uint8:
            memory = self._from_bytes(images, is_interleaved, swap)
        else:
            memory = self._from_tensor(to_tensor(images), is_interleaved, swap)
        return memory.permute(0, 3, 1, 2) if self.channels_last else memory

    def _from_bytes(self, images: np.ndarray, is_interleaved: bool, swap: bool) -> torch.Tensor:
        statistics = (*(self.mean or ()), *(self.std or ()))
        if self.scale is None and statistics and max(map(abs, statistics)) <= 1:
            warnings.warn(
                "mean and std look meant for pixels in 0..1, but these are 0..255; pass scale=1/255",
                stacklevel=1,
            )
        wanted = self.dtype or (torch.float32 if self.has_arithmetic else torch.uint8)
        if wanted == torch.float64:
            return self._from_tensor(torch.from_numpy(images), is_interleaved, swap)
        stored = images.transpose(0, 2, 3, 1) if is_interleaved else images
        if wanted == torch.uint8 and not swap and stored.flags.c_contiguous:
            return torch.from_numpy(stored)
        memory = _buffers.empty(stored.shape, _NUMPY_DTYPES.get(wanted, np.float32))
        multiply, add = (
            self._coefficients(images.shape[1], np.float32) if self.has_arithmetic else (None, None)
        )
        convert_pixels(
            images, memory.transpose(0, 3, 1, 2) if is_interleaved else memory, multiply, add, swap
        )
        tensor = torch.from_numpy(memory)
        return tensor if wanted in _NUMPY_DTYPES else tensor.to(wanted)

    def _from_tensor(self, images: torch.Tensor, is_interleaved: bool, swap: bool) -> torch.Tensor:
        wanted = self.dtype or (
            torch.float32 if self.has_arithmetic and not images.is_floating_point() else images.dtype
        )
        if swap:
            images = images[:, [2, 1, 0, *range(3, images.shape[1])]]
        if self.has_arithmetic:
            exact = np.float64 if wanted == torch.float64 else np.float32
            multiply, add = (
                torch.from_numpy(each).to(images.device)[:, None, None]
                for each in self._coefficients(images.shape[1], exact)
            )
            images = (images.to(multiply.dtype) * multiply).add_(add)
        images = images.permute(0, 2, 3, 1) if is_interleaved else images
        return images.to(wanted, memory_format=torch.contiguous_format).contiguous()

    def _coefficients(self, channels: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        mean, std = np.array(self.mean or 0.0), np.array(self.std or 1.0)
        if not {mean.size, std.size} <= {1, channels}:
            raise ValueError(f"mean and std need 1 or {channels} values for images of {channels} channels")
        ones = np.ones(channels)
        return (ones * (1.0 if self.scale is None else self.scale) / std).astype(dtype), (
            ones * -mean / std
        ).astype(dtype)


UNCHANGED = PixelFormat()
