"""How rows of different lengths become one tensor."""

import operator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._base.pickling import Picklable, as_code
from ..errors import FeatureError


@dataclass(frozen=True, repr=False)
class Pad(Picklable):
    """How a batch is padded, for wherever `pad=` is accepted. A plain `pad=0` means `Pad(0)`.

    Samples keep their own lengths.

    Args:
        value: What fills up a short row.
        length: The length of every batch, which spares `torch.compile` new shapes. By default it is that of
            the batch's longest row.
        multiple: Without `length`, the longest row's length is rounded up to a multiple of this.
        side: "right" fills after a row's values, and "left" before them.
        truncate: Whether a row that is longer than `length` is cut. If not, it is a `FeatureError`.
        keep: Which values of a cut row stay: the "first", or the "last", as a user's history needs.
        mask: The name of a bool field to add beside this one, `[rows, length]`, true at the row's own values.
            The samples must be dicts.

    Example:
        >>> tokens = ttr.VarLenFeature("int64", pad=ttr.Pad(-1, length=2, truncate=True))
        >>> next(iter(ttr.TFRecordDataset("data.tfrecord", {"tokens": tokens}).batch(3)))["tokens"].tolist()
        [[0, -1], [1, 1], [2, 2]]
    """

    value: Any = 0
    _: KW_ONLY
    length: int | None = None
    multiple: int = 1
    side: str = "right"
    truncate: bool = False
    keep: str = "first"
    mask: str | None = None

    def __post_init__(self) -> None:
        if self.value is None or np.ndim(self.value):
            raise ValueError(f"pad must be a scalar, found {self.value!r}")
        vars(self).update(
            value=self.value.item() if hasattr(self.value, "item") else self.value,
            length=None if self.length is None else operator.index(self.length),
            multiple=operator.index(self.multiple),
        )
        if self.multiple < 1 or (self.length is not None and self.length < 1):
            raise ValueError(f"length and multiple must be 1 or more, found {self!r}")
        if self.length and self.length % self.multiple:
            raise ValueError(f"length={self.length} is no multiple of {self.multiple}")
        if self.side not in ("left", "right"):
            raise ValueError(f'side must be "left" or "right", found {self.side!r}')
        if self.truncate and self.length is None:
            raise ValueError("truncate=True needs the length= to cut at")
        if self.keep not in ("first", "last"):
            raise ValueError(f'keep must be "first" or "last", found {self.keep!r}')
        if self.keep == "last" and not self.truncate:
            raise ValueError('keep="last" says how rows are cut, so it needs truncate=True')
        if not isinstance(self.mask, str | None):
            raise TypeError(f"mask must be the name of the field to add, found {self.mask!r}")

    def _check(self, lengths: np.ndarray) -> None:
        """Raises `RowFault` for the first of these rows that is too long."""
        if self.length and not self.truncate and lengths.max(initial=0) > self.length:
            row = (lengths > self.length).argmax()
            message = f"expected a length of at most {self.length}, found {lengths[row]}"
            raise RowFault(row, FeatureError(f"{message}; Pad(truncate=True) cuts such rows"))

    def _length_for(self, lengths: np.ndarray) -> int:
        """The length of a batch whose rows have these."""
        return self.length or (longest := int(lengths.max(initial=0))) + -longest % self.multiple

    def __repr__(self) -> str:
        return as_code(self)


def fill_of(pad: Any) -> Any:
    """The value that a `pad=` argument fills with."""
    return pad.value if isinstance(pad, Pad) else pad


def as_pad(pad: object) -> Pad:
    return pad if isinstance(pad, Pad) else Pad(pad)
