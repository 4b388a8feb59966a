"""What a field is and how it is padded. A schema of these goes beside the columns, and decides the batch."""

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np

from .._base.faults import RowFault
from .._base.pickling import Picklable, as_code
from ..errors import FeatureError
from .dtypes import TEXT, TORCH_ONLY

Role = Literal["values", "image", "mask", "image or mask", "coordinates", "unknown"]
"""An "image or mask" has one channel and is named like labels. No spec describes an "unknown" field."""

_WIDE_INTEGERS, _WIDE_FLOATS = ("int16", "uint16", "int32", "uint32", "int64"), ("float32", "float64")
WIDENED = (*_WIDE_INTEGERS, *_WIDE_FLOATS)
"""The dtypes that narrower numbers may take where datasets are joined."""
_OBJECTS = (*TEXT, "object", "PIL image")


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


Padding = Pad | float | str | bytes | None
"""What `pad=` takes."""


def fill_of(pad: Padding) -> object:
    """The value that a `pad=` argument fills with."""
    return pad.value if isinstance(pad, Pad) else pad


def as_pad(pad: object) -> Pad:
    return pad if isinstance(pad, Pad) else Pad(pad)


@dataclass(frozen=True)
class FieldType:
    """A sample's value of one field. Most specs give only a dtype and a shape, and the rest follows."""

    dtype: str | None
    """A dtype's name, "int" for a Python number, "object", "PIL image", or None if each value has its own."""
    shape: tuple[int, ...] | None = ()
    """With -1 for a size that varies. None if each value has its own."""
    role: Role = "values"
    form: Literal["stack", "ragged", "list", None] = None
    """Of a batch. By default "stack" for one shape, "ragged" if the first size alone varies, else "list"."""
    pad: Pad | None = None
    """Makes one tensor of a ragged batch."""
    item: "FieldType | None" = None
    """For a sequence, the type of its items. Use `element` to read it."""
    sample_rate: int | None = None
    """Of sound, where it is known."""
    is_plain: bool = field(init=False, compare=False, repr=False)
    """Whether an array of these values becomes their batch by `torch.from_numpy` alone."""

    def __post_init__(self) -> None:
        shape = self.shape or ()
        is_picture = self.role in ("image", "mask", "image or mask")
        usual = "stack" if -1 not in shape else "list" if is_picture or -1 in shape[1:] else "ragged"
        form = self.form or usual
        is_plain = form == "stack" and not is_picture and self.dtype not in (None, "int", *TORCH_ONLY)
        vars(self).update(form=form, is_plain=is_plain)

    @property
    def rank(self) -> int:
        """0 if it is unknown."""
        return len(self.shape or ())

    @property
    def varies(self) -> bool:
        """Whether samples may differ in their first size."""
        return self.shape is None or self.shape[:1] == (-1,)

    @property
    def holds_arrays(self) -> bool:
        """If not, samples and batches hold Python objects in lists."""
        return self.dtype not in _OBJECTS

    @property
    def is_image(self) -> bool:
        """Whether the last three axes are the channels, rows and columns of pixels."""
        return self.role in ("image", "image or mask") and self.holds_arrays

    @property
    def element(self) -> "FieldType":
        """What lies along the first axis."""
        return self.item or FieldType(self.dtype, self.shape and self.shape[1:], self.role)

    @property
    def has_pad(self) -> bool:
        """Whether this sequence, or one inside it, is padded."""
        return self.pad is not None or (self.item is not None and self.item.has_pad)

    def pad_for(self, dtype: str | None) -> Pad | None:
        """This field's pad, if values of that dtype which replace its own can be filled with it."""
        if self.pad is None or dtype == self.dtype:
            return self.pad
        try:
            with np.errstate(all="raise"):
                return self.pad if np.array(self.pad.value, dtype) == self.pad.value else None
        except (TypeError, ValueError, ArithmeticError):
            return None

    def sequence(self, pad: Padding = None, length: int = -1) -> "FieldType":
        """A ragged sequence of these."""
        shape = None if self.shape is None else (length, *self.shape)
        padding = pad if isinstance(pad, Pad | None) else Pad(pad)
        return replace(self, shape=shape, form="ragged", pad=padding, item=self)

    def stacked(self, length: int) -> "FieldType":
        """Always this many of these. They make one more axis, if they have one shape."""
        sequence = self.sequence(length=length)
        return replace(sequence, form="stack") if self.form == "stack" else sequence

    def __str__(self) -> str:
        sizes = ", ".join("?" if size == -1 else str(size) for size in self.shape or ())
        return f"{self.dtype or 'tensor'}[{sizes}]" if sizes else self.dtype or "tensor"


def looks_interleaved(shape: tuple[int, ...]) -> bool:
    """Whether it is much more likely that of an HWC image than of a CHW one."""
    return len(shape) == 3 and shape[0] > 4 and shape[2] in (1, 3, 4)


Schema = Any
"""A `FieldType`, or a dict or tuple of `Schema`s: the structure of a sample, and of its columns."""


def merged(schemas: Sequence[Schema | None]) -> Schema | None:
    """The schema of datasets that are joined. None if their fields differ in more than sizes and widths."""
    first = schemas[0]
    if any(type(schema) is not type(first) for schema in schemas) or first is None:
        return None
    if isinstance(first, FieldType):
        return _merged_types(cast(Sequence[FieldType], schemas))
    names = [set(each) if isinstance(each, dict) else set(range(len(each or ()))) for each in schemas]
    if any(own != names[0] for own in names):
        return None
    order = list(first) if isinstance(first, dict) else range(len(first))
    children = [merged([schema[name] for schema in schemas if schema]) for name in order]
    if any(child is None for child in children):
        return None
    if isinstance(first, dict):
        return dict(zip(order, children))
    return first._make(children) if hasattr(first, "_make") else tuple(children)


def _merged_types(types: Sequence[FieldType]) -> FieldType | None:
    first = types[0]
    if len(rates := {each.sample_rate for each in types} - {None}) > 1:
        raise ValueError(
            f"the datasets hold audio of {' Hz and of '.join(sorted(map(str, rates)))} Hz, and nothing is "
            'resampled; resample in a map before joining them, or pass AudioFeature(sample_rate="any")'
        )
    if all(each == first for each in types):
        return first
    dtype = _common_dtype(types)
    if dtype == "" or len({(each.role, each.shape is None, each.rank) for each in types}) > 1:
        return None
    forms = {each.form for each in types}
    if "ragged" in forms:
        pads = {repr(each.pad): each.pad for each in types if each.pad}  # A pad of NaN is unequal to itself.
        item = _merged_types([each.element for each in types])
        return item.sequence(next(iter(pads.values()), None)) if item and len(pads) <= 1 else None
    sizes = zip(*(each.shape or () for each in types))
    shape = first.shape and tuple(own[0] if len(set(own)) == 1 else -1 for own in sizes)
    return FieldType(dtype, shape, first.role, "list" if "list" in forms else None)


def _common_dtype(types: Sequence[FieldType]) -> str | None:
    """The one that holds every value of integers of several widths, or of floats. "" if there is none."""
    dtypes = {each.dtype for each in types}
    if len(dtypes) == 1:
        return types[0].dtype
    is_one_kind = dtypes <= {"int8", "uint8", *_WIDE_INTEGERS} or dtypes <= {"float16", *_WIDE_FLOATS}
    return np.result_type(*dtypes).name if is_one_kind and types[0].role == "values" else ""
