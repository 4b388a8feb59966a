"""Layout, channel order, cast and normalisation of a batch of images."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from .._base import buffers
from .._base.pickling import Picklable
from .._media.images import convert_pixels
from .tensors import to_tensor

_NUMPY_DTYPES = {torch.uint8: np.uint8, torch.float32: np.float32}
_SMALL = 8
"""Scaled or normalised pixels stay below this, and pixels in 0..255 are mostly far above it."""
_WORTH_A_CALL = 32 << 10
"""Images this large are converted one by one, since stacking them first costs more than the calls."""


@dataclass(frozen=True)
class PixelFormat(Picklable):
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

    @property
    def is_interleaved(self) -> bool:
        return self.layout == "NHWC" or self.channels_last

    def __call__(self, images: np.ndarray | torch.Tensor | list[torch.Tensor]) -> torch.Tensor:
        """`images` is `[N, C, H, W]` with any strides, or its rows. The result may share its memory."""
        parts = _as_bytes(images) if self.dtype not in (torch.float64, torch.int8, torch.bool) else None
        if parts:
            memory = self._from_bytes(parts)
        else:
            memory = self._from_tensor(torch.stack(images) if isinstance(images, list) else to_tensor(images))
        return memory.permute(0, 3, 1, 2) if self.channels_last else memory

    def on_device(self, images: torch.Tensor) -> torch.Tensor:
        """The same by torch's own operations, wherever the images are."""
        memory = self._from_tensor(images)
        return memory.permute(0, 3, 1, 2) if self.channels_last else memory

    def _require_range(self, images: np.ndarray | torch.Tensor) -> None:
        """Raises if the pixels are plainly on another scale than the arithmetic is meant for."""
        if self.scale is not None:
            wants_bytes, wants_fractions = 1 / 300 < self.scale < 1 / 100, False
        else:
            largest = max(map(abs, (*(self.mean or ()), *(self.std or ()))))
            changes = any(self.mean or ()) or any(std != 1 for std in self.std or ())
            wants_bytes, wants_fractions = _SMALL < largest < 256, changes and largest <= 1
        is_float = isinstance(images, torch.Tensor) and images.is_floating_point()
        if wants_fractions and (images.mean() > _SMALL if is_float else images.dtype is not torch.bool):
            raise ValueError(
                "mean and std are those of pixels in 0..1, but these pixels were not scaled; pass "
                "scale=1/255, or scale=1 if the statistics are meant for the values as they are"
            )
        if wants_bytes and isinstance(images, torch.Tensor) and is_float and images.numel():
            low, high = map(float, images.detach().aminmax())
            # Scaled pixels end near 1, and normalised ones lie a little to either side of 0.
            if 0 < max(-low, high) < (_SMALL if low < -0.25 and high < -8 * low else 1.5):
                raise ValueError(
                    "scale, mean and std are meant for pixels in 0..255, but these are floats from "
                    f"{low:.2g} to {high:.2g}, so something has scaled them already; leave the pixels uint8 "
                    "until Collate, or give it only the steps that are still to do"
                )

    def _from_bytes(self, parts: list[np.ndarray]) -> torch.Tensor:
        wanted = self.dtype or (torch.float32 if self.has_arithmetic else torch.uint8)
        channels, multiply, add = parts[0].shape[1], None, None
        swap = self.channel_order == "BGR" and channels >= 3
        stored = parts[0].transpose(0, 2, 3, 1) if self.is_interleaved else parts[0]
        if wanted == torch.uint8 and not swap and len(parts) == 1 and stored.flags.c_contiguous:
            return torch.from_numpy(stored)
        if self.has_arithmetic:
            self._require_range(parts[0])
            multiply, add = _coefficients(self, channels, np.float32)
        rows = len(stored)
        memory = buffers.empty((rows * len(parts), *stored.shape[1:]), _NUMPY_DTYPES.get(wanted, np.float32))
        target = memory.transpose(0, 3, 1, 2) if self.is_interleaved else memory
        for number, part in enumerate(parts):
            convert_pixels(part, target[number * rows : (number + 1) * rows], multiply, add, swap)
        tensor = torch.from_numpy(memory)
        return tensor if wanted in _NUMPY_DTYPES else tensor.to(wanted)

    def _from_tensor(self, images: torch.Tensor) -> torch.Tensor:
        wanted = self.dtype or (
            torch.float32 if self.has_arithmetic and not images.is_floating_point() else images.dtype
        )
        if self.channel_order == "BGR" and images.shape[1] >= 3:
            images = torch.cat([images[:, :3].flip(1), images[:, 3:]], 1)
        if self.has_arithmetic:
            self._require_range(images)
            exact = np.float64 if wanted == torch.float64 else np.float32
            multiply, add = _coefficients_on(images.device, self, images.shape[1], exact)
            images = (images.to(multiply.dtype) * multiply).add_(add)
        always_fits = images.dtype == torch.uint8 and wanted.itemsize > 1
        if wanted != images.dtype and not (wanted.is_floating_point or always_fits) and images.numel():
            low, high = images.double().aminmax()
            limits = (0, 1) if wanted == torch.bool else (torch.iinfo(wanted).min, torch.iinfo(wanted).max)
            if not limits[0] <= low <= high <= limits[1]:
                raise ValueError(f"pixels from {low:g} to {high:g} do not fit {wanted}")
        images = images.permute(0, 2, 3, 1) if self.is_interleaved else images
        return images.to(wanted, memory_format=torch.contiguous_format).contiguous()


@lru_cache(32)
def _coefficients(form: PixelFormat, channels: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    mean, std = np.array(form.mean or 0.0), np.array(form.std or 1.0)
    if not {mean.size, std.size} <= {1, channels}:
        raise ValueError(f"mean and std need 1 or {channels} values for images of {channels} channels")
    ones, scale = np.ones(channels), 1.0 if form.scale is None else form.scale
    return (ones * scale / std).astype(dtype), (ones * -mean / std).astype(dtype)


@lru_cache(32)
def _coefficients_on(
    device: torch.device, form: PixelFormat, channels: int, dtype: type
) -> list[torch.Tensor]:
    """Kept, since copying them to an accelerator would make the processor wait for it."""
    return [torch.from_numpy(each).to(device)[:, None, None] for each in _coefficients(form, channels, dtype)]


def _as_bytes(images: np.ndarray | torch.Tensor | list[torch.Tensor]) -> list[np.ndarray] | None:
    """4-D uint8 arrays of one shape that hold the images in turn, if they are uint8 on the CPU."""
    if isinstance(images, np.ndarray):
        return [images] if images.dtype == np.uint8 else None
    first = images[0] if isinstance(images, list) else images
    if first.dtype != torch.uint8 or not first.is_cpu:
        return None
    if not isinstance(images, list):
        return [images.numpy()]
    stacked = stacked_if_small(images)
    return [image.numpy()[None] for image in images] if stacked is None else [stacked.numpy()]


def stacked_if_small(images: list[torch.Tensor]) -> torch.Tensor | None:
    """For uint8 images. It raises `RuntimeError` if small ones differ in shape."""
    if images[0].numel() >= _WORTH_A_CALL or not images[0].is_cpu:
        return None
    return torch.stack(images, out=torch.from_numpy(buffers.empty((len(images), *images[0].shape), np.uint8)))


UNCHANGED = PixelFormat()
