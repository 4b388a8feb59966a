"""Batches whose rows differ in length, and the one way to pad them."""

import operator
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from torch.utils._pytree import GetAttrKey, register_pytree_node

from .. import _native
from .._base import buffers
from .._base.pickling import Picklable
from .._schema.field_type import Pad

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Ragged(Picklable):
    """A batch whose rows differ in length: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Index or iterate it as you would a list of tensors. A slice, a list of indices or a mask gives a `Ragged`.
    PyTorch, Lightning and Accelerate move it whole. It is also a pytree node, whose leaves are `values` and
    `offsets`. `DataParallel` cannot split it.

    Args:
        values: The rows, joined along their first axis. It is itself `Ragged` if items differ in length too.
        offsets: int64, from 0 to `len(values)`, and one longer than the number of rows.

    Example:
        >>> rows = ttr.Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3]))
        >>> len(rows), rows[1]
        (2, tensor([2, 3]))
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: "torch.Tensor | Ragged", offsets: torch.Tensor) -> None:
        self.values, self.offsets = values, offsets

    @property
    def lengths(self) -> torch.Tensor:
        """The number of items in each row.

        Example:
            >>> ttr.Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])).lengths
            tensor([1, 2])
        """
        return self.offsets.diff()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        """A row, or a `Ragged` of some rows by slice, indices or mask."""
        if isinstance(index, list) or getattr(index, "ndim", 0) > 0:
            return self._take(torch.arange(len(self), device=self.offsets.device)[index])
        if not isinstance(index, slice):
            row = range(len(self))[operator.index(index)]
            return self.values[slice(*self.offsets[row : row + 2].tolist())]
        rows = range(len(self))[index]
        if rows.step != 1:
            return self._take(torch.tensor(rows, dtype=torch.int64, device=self.offsets.device))
        offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
        return Ragged(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])

    def _take(self, rows: torch.Tensor) -> "Ragged":
        lengths = self.lengths[rows]
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        items = (self.offsets[rows] - offsets[:-1]).repeat_interleave(lengths)
        items += torch.arange(len(items), device=items.device)
        return Ragged(
            self.values._take(items) if isinstance(self.values, Ragged) else self.values[items], offsets
        )

    if TYPE_CHECKING:
        # Python iterates through `__getitem__`. With an `__iter__`, Lightning would take the length of the
        # first row for the batch size.
        def __iter__(self) -> Iterator[Any]: ...

    def tolist(self) -> list:
        """The rows as nested lists.

        Example:
            >>> ttr.Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])).tolist()
            [[1], [2, 3]]
        """
        items = self.values.tolist()
        return [items[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def to_padded(self, pad: float = 0) -> torch.Tensor:
        """A tensor of `[rows, longest, ...]`.

        Args:
            pad: The value after the end of each row.

        Example:
            >>> ttr.Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])).to_padded(-1).tolist()
            [[1, -1], [2, 3]]
        """
        values = self.values.to_padded(pad) if isinstance(self.values, Ragged) else self.values
        return padded(values, self.offsets.numpy(force=True), Pad(pad))

    def to(self, *args: Any, **kwargs: Any) -> "Ragged":
        """The same rows on another device or in another dtype. A dtype applies to the values alone.

        Args:
            *args: As for `Tensor.to`.
            **kwargs: As for `Tensor.to`.

        Example:
            >>> ttr.Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])).to(torch.float32).tolist()
            [[1.0], [2.0, 3.0]]
        """
        values = self.values.to(*args, **kwargs)
        # A copy to the host must be complete before anything indexes with it.
        non_blocking = kwargs.get("non_blocking", False) and values.device.type != "cpu"
        return Ragged(values, self.offsets.to(values.device, non_blocking=non_blocking))

    def cpu(self) -> "Ragged":
        """The same rows on the CPU.

        Example:
            >>> ttr.Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])).cpu().device
            device(type='cpu')
        """
        return self.to("cpu")

    def cuda(self, device: torch.device | int | str | None = None, non_blocking: bool = False) -> "Ragged":
        """The same rows on a CUDA device.

        Args:
            device: By default the current one.
            non_blocking: Whether a copy from pinned memory may go on after the call returns.

        Example:
            >>> rows.cuda().device  # doctest: +SKIP
            device(type='cuda', index=0)
        """
        return Ragged(self.values.cuda(device, non_blocking), self.offsets.cuda(device, non_blocking))

    def pin_memory(self) -> "Ragged":
        """A copy in pinned memory, which needs an accelerator.

        Example:
            >>> rows.pin_memory().to("cuda", non_blocking=True)  # doctest: +SKIP
        """
        return Ragged(self.values.pin_memory(), self.offsets.pin_memory())

    def is_pinned(self) -> bool:
        """Whether the values and the offsets are both in pinned memory.

        Example:
            >>> ttr.Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 1, 3])).is_pinned()
            False
        """
        return self.values.is_pinned() and self.offsets.is_pinned()

    @property
    def device(self) -> torch.device:
        """The device of the values."""
        return self.values.device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the values."""
        return self.values.dtype

    @classmethod
    def __torch_function__(cls, function: object, *_: object, **__: object) -> NoReturn:
        raise TypeError(
            f"{getattr(function, '__name__', function)} needs a tensor, found a Ragged. A field whose length "
            "may vary is batched so even where its lengths agree; for a tensor, give its spec pad=0, or "
            "call to_padded()"
        )

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"


register_pytree_node(
    Ragged,
    lambda rows: ([rows.values, rows.offsets], None),
    lambda children, _: Ragged(*children),
    serialized_type_name="torch_tfrecord.Ragged",
    flatten_with_keys_fn=lambda rows: (
        [(GetAttrKey("values"), rows.values), (GetAttrKey("offsets"), rows.offsets)],
        None,
    ),
)


def padded(values: torch.Tensor | np.ndarray, offsets: np.ndarray, pad: Pad) -> torch.Tensor:
    """`[rows, length, ...]`, where row `i` is `values[offsets[i]:offsets[i + 1]]`. Long rows lose their end.

    An array is quicker than a tensor, since each of torch's calls hands the GIL to another thread.
    """
    lengths = offsets[1:] - offsets[:-1]
    shape = (len(lengths), pad._length_for(lengths), *values.shape[1:])
    is_plain = isinstance(values, np.ndarray) or not (values.requires_grad or values.is_complex())
    if _native.core and 0 not in (*shape, len(values)) and is_plain and getattr(values, "is_cpu", True):
        dtype = values.dtype
        array = values if isinstance(values, np.ndarray) else values.view(_INTEGERS[dtype.itemsize]).numpy()
        out, fill = buffers.empty(shape, array.dtype), _fill_for(dtype, pad.value, repr(pad.value))
        array, offsets = np.ascontiguousarray(array), np.ascontiguousarray(offsets, np.int64)
        _native.core.pad(array, offsets, array.nbytes // len(array), fill, pad.side == "left", out)
        return torch.from_numpy(out).view(dtype) if isinstance(dtype, torch.dtype) else torch.from_numpy(out)
    values = torch.as_tensor(values)
    result = values.new_full(shape, pad.value)
    rows, places = np.nonzero(own_places(lengths, pad))
    items = offsets[rows] + places - (np.maximum(shape[1] - lengths, 0)[rows] if pad.side == "left" else 0)
    # torch cannot index every dtype, such as uint16 and float8. Their bits are copied as integers.
    bits = _INTEGERS.get(values.element_size(), values.dtype) if is_plain else values.dtype
    target, source = (each if each.dtype == bits else each.view(bits) for each in (result, values))
    target[torch.from_numpy(rows), torch.from_numpy(places)] = source[torch.from_numpy(items)]
    return result


def own_places(lengths: np.ndarray, pad: Pad) -> np.ndarray:
    """`[rows, length]`: true where a padded row holds values of its own."""
    places = np.arange(pad._length_for(lengths))
    return (places[::-1] if pad.side == "left" else places) < lengths[:, None]


def padded_lists(rows: list[list], pad: Pad) -> list[list]:
    """The same for values that no tensor holds, such as text."""
    length = pad._length_for(np.array(list(map(len, rows)), np.int64))
    if pad.side == "left":
        return [[pad.value] * (length - len(row)) + row[:length] for row in rows]
    return [row[:length] + [pad.value] * (length - len(row)) for row in rows]


@lru_cache(256)
def _fill_for(dtype: np.dtype | torch.dtype, value: float, _spelling: str) -> np.ndarray:
    """The value's bytes, as torch casts it. The spelling keeps -0.0 apart from 0, which it equals."""
    dtype = dtype if isinstance(dtype, torch.dtype) else torch.from_numpy(np.empty(0, dtype)).dtype
    return torch.full((1,), value, dtype=dtype, device="cpu").view(torch.uint8).numpy()
