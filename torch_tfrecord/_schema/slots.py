"""What a spec asks of an engine, and what it gets back."""

import math
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._base.faults import RowFault
from .._base.limits import Limits
from ..errors import FeatureError
from .lookup import Lookup

if TYPE_CHECKING:
    from .._media.images import SeekPoints
    from .scenes import Scene


class Kind(IntEnum):
    """The C core uses the same numbers. Both float kinds also read an int64 list."""

    BYTES = 1
    FLOAT = 2
    INT64 = 3
    DOUBLE = 4


KIND_DTYPES = {Kind.BYTES: "uint8", Kind.FLOAT: "float32", Kind.INT64: "int64", Kind.DOUBLE: "float64"}


@dataclass(frozen=True)
class Dense:
    """Every row has this shape: a list of as many numbers, or one bytes value of as many bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    default: bytes = b""

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Slot:
    """One key to read. The result is `Values`; with `dense`, `[N, *shape]`, or a list's `Groups` of that."""

    key: str
    kind: Kind
    dense: Dense | None = None
    is_list: bool = False
    is_exact: bool = False
    """Whether a FLOAT slot refuses an int64 list, which it might round."""
    lookup: Lookup | None = None
    """Turns the stored values into int64 ids, which are then the result."""
    width: int = 1
    """How many stored values make one item."""
    is_repeated: bool = False
    """Whether a row holds any number of items, rather than one."""
    is_shared: bool = False
    """Whether it holds for all the steps or items of a record, as a size that a raw shape names does."""
    is_optional: bool = False
    """Whether the user has said that files may lack the key."""
    is_column: bool = False
    """Whether the dense result is already the field's column, so that the spec need not decode it."""

    @property
    def result_kind(self) -> Kind:
        return Kind.INT64 if self.lookup else self.kind


@dataclass(slots=True)
class ByteStrings:
    data: np.ndarray
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def views(self) -> list[memoryview]:
        data = self.data.data
        return [data[start:end] for start, end in pairwise(self.offsets.tolist())]

    def texts(self, decode: bool) -> list:
        """`bytes`, or with `decode` `str`, which may raise `UnicodeDecodeError`."""
        if _native.core:
            return _native.core.texts(self.data, self.offsets, decode)
        data = self.data.tobytes()
        texts = [data[start:end] for start, end in pairwise(self.offsets.tolist())]
        return list(map(bytes.decode, texts)) if decode else texts


@dataclass(slots=True)
class Values:
    """Row `i` holds `items[offsets[i]:offsets[i + 1]]`.

    The rows of a feature list are its steps, and `steps` divides those among the records.
    """

    items: np.ndarray | ByteStrings
    offsets: np.ndarray
    steps: np.ndarray | None = None

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def numbers(self) -> np.ndarray:
        assert isinstance(self.items, np.ndarray)
        return self.items

    @property
    def strings(self) -> ByteStrings:
        assert isinstance(self.items, ByteStrings)
        return self.items

    def row_of(self, item: int) -> int:
        return int(self.offsets.searchsorted(item, "right")) - 1

    def require(self, count: int, *, or_none: bool = False) -> np.ndarray:
        """Raises unless every row has `count` values. Returns which rows have them."""
        counts = self.counts
        full = counts == count
        fits = full | (counts == 0) if or_none else full
        if not fits.all():
            row = int(fits.argmin())
            found = counts[row] or "none (the key is absent, or its list is empty)"
            raise misfit(row, f"{count} value{'s' * (count != 1)}", found)
        return full


Parsed = list[Any]
"""The result for each of a spec's slots, whose type the slot states."""


@dataclass(frozen=True, slots=True)
class Context:
    limits: Limits
    keys: np.ndarray | None = None
    """A uint64 for each row, from which its crop and flip are drawn. None if no spec is random."""
    scene: "Scene | None" = None
    """Of the image that this field is or follows, if any other field needs it."""
    levels: tuple[np.ndarray, ...] = ()
    """With a scene: the offsets of each sequence that the rows lie in, outermost first."""
    seek_points: "SeekPoints | None" = None
    """Where rows begin in the JPEGs of the dataset, which spares decoding those above a crop."""
    only_lengths: bool = False
    """Whether only the lengths of the rows will be used, so that a spec may leave their items empty."""

    def repeated(self, offsets: np.ndarray) -> "Context":
        """For the items of each row, which share its key so that a clip's frames get one crop."""
        if self.keys is None and self.scene is None:
            return self
        keys = None if self.keys is None else self.keys.repeat(np.diff(offsets))
        return replace(self, keys=keys, levels=(*self.levels, offsets))


def misfit(row: int, expected: object, found: object) -> RowFault:
    return RowFault(row, FeatureError(f"expected {expected}, found {found}"))


def require_equal_rows(expected: np.ndarray, found: np.ndarray, what: str) -> None:
    """Raises unless two arrays of offsets give each row as many items."""
    if (differs := expected != found).any():
        row = int(differs.argmax()) - 1
        wanted, count = (each[row + 1] - each[row] for each in (expected, found))
        raise misfit(row, f"one for each of the {wanted} {what}", count)


def about(key: str, fault: RowFault) -> RowFault:
    return RowFault(fault.row, fault.located(f"feature {key!r}"))


def in_part(fault: RowFault, offsets: np.ndarray, part: str) -> RowFault:
    """From a fault in one of the steps or items that `offsets` divides among rows, the fault in its row."""
    row = int(offsets.searchsorted(fault.row, "right")) - 1
    return RowFault(row, fault.located(f"{part} {fault.row - offsets[row]}"))


def densify(slot: Slot, values: Values) -> np.ndarray:
    """What the C core does for a dense slot as it parses."""
    dense = slot.dense
    assert dense
    rows = len(values.offsets) - 1
    if slot.result_kind == Kind.BYTES:
        values.require(1)
        sizes = np.diff(values.strings.offsets)
        if (wrong := np.flatnonzero(sizes != dense.row_bytes)).size:
            raise wrong_size(int(wrong[0]), dense.row_bytes, values.strings.views()[wrong[0]])
        return values.strings.data.view(dense.dtype).reshape(rows, *dense.shape)
    full = values.require(math.prod(dense.shape), or_none=bool(dense.default))
    if full.all():
        return values.numbers.reshape(rows, *dense.shape)
    array = np.empty((rows, *dense.shape), dense.dtype)
    array[full] = values.numbers.reshape(-1, *dense.shape)
    array[~full] = np.frombuffer(dense.default, dense.dtype).reshape(dense.shape)
    return array


def wrong_size(row: int, expected: int | str, value: memoryview) -> RowFault:
    from .._media.images import image_format

    kind = image_format(value)
    hint = f", which look like {kind}; use ImageFeature for that" if kind else ""
    return misfit(row, f"{expected} bytes", f"{len(value)}{hint}")
