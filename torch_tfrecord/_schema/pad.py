"""How rows of different lengths become one tensor."""

import operator
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._base.pickling import Picklable
from ..errors import FeatureError
from .spec import as_code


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
        truncate: Whether a row that is longer than `length` loses its end. If not, it is a `FeatureError`.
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
        try:
            self._check(lengths)
        except RowFault as fault:
            raise fault.error from None
        return self.length or (longest := int(lengths.max(initial=0))) + -longest % self.multiple

    def __repr__(self) -> str:
        return as_code(self)


def fill_of(pad: Any) -> Any:
    """The value that a `pad=` argument fills with."""
    return pad.value if isinstance(pad, Pad) else pad


def as_pad(pad: Any) -> Pad:
    return pad if isinstance(pad, Pad) else _whole_pad(pad) if type(pad) is int else Pad(pad)


_whole_pad = lru_cache(64)(Pad)  # Each batch asks for one.


def pad_to_label(pad: Any) -> Any:
    """A `pad=` argument in plain types, which load wherever a saved sample goes."""
    return tuple(pad._arguments().items()) if isinstance(pad, Pad) else pad


def pad_from_label(label: Any) -> Any:
    return Pad(**dict(label)) if isinstance(label, tuple) else label
