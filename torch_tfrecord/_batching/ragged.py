"""A batch whose rows differ in length."""

import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.utils._pytree import GetAttrKey, register_pytree_node

from .._base.pickling import Picklable
from .._schema.pad import Pad
from .padding import padded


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

    def tolist(self) -> list[Any]:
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
