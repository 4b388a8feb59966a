"""A field's values for all records, held compactly: from the scan's tables, or from the user."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._base.faults import RowFault
from .._base.limits import Limits
from .._batching.ragged import Ragged
from .._batching.tensors import to_tensor
from .._order.runs import offsets_from, taken_runs
from .._schema.columns import Column, Groups, as_groups, joined, offsets_of
from .._schema.dtypes import as_array, is_tensor, name_of, widened
from .._schema.field_type import FieldType
from .._schema.lookup import UNKNOWN
from .._schema.slots import ByteStrings, Context, Kind, Slot, Values, densify, in_part, misfit
from .fields import Field
from .scan import Scanned
from .scan_requests import BAD, require_kind

_TEXTS_AT_ONCE = 1 << 12


class Texts(NDArrayOperatorsMixin):
    """A column of strings that holds only their bytes. It makes objects of the rows that are asked for.

    It acts as a read-only NumPy array of objects, and `np.array(texts)` is one.
    """

    dtype, ndim = np.dtype(object), 1

    def __init__(self, content: np.ndarray, starts: np.ndarray, sizes: np.ndarray, is_str: bool) -> None:
        self.content, self.starts, self.sizes, self.is_str = content, starts, sizes, is_str

    @classmethod
    def of(cls, texts: Iterable[str | bytes], is_str: bool) -> "Texts":
        encoded = [text.encode() if isinstance(text, str) else text for text in texts]
        offsets = offsets_of(encoded)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets[:-1], np.diff(offsets), is_str)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def nbytes(self) -> int:
        return self.content.nbytes + self.starts.nbytes + self.sizes.nbytes

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        index = as_array(index) if is_tensor(index) else index
        starts, sizes = self.starts[index], self.sizes[index]
        if starts.ndim > 1:
            return np.asarray(self)[index]
        found = Texts(self.content, np.atleast_1d(starts), np.atleast_1d(sizes), self.is_str)
        return found if starts.ndim else found.tolist()[0]

    def __iter__(self) -> Iterator[Any]:
        starts = range(0, len(self), _TEXTS_AT_ONCE)
        return chain.from_iterable(self[start : start + _TEXTS_AT_ONCE].tolist() for start in starts)

    def tolist(self) -> list[Any]:
        view, spans = self.content.data, zip(self.starts.tolist(), self.sizes.tolist())
        if self.is_str:
            return [str(view[start : start + size], "utf-8") for start, size in spans]
        return [view[start : start + size].tobytes() for start, size in spans]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.fromiter(self, object, len(self)).astype(object if dtype is None else dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: object, **options: object) -> object:
        arrays = (np.asarray(each) if isinstance(each, Texts) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or name in ("sort", "fill", "put") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a column of text has no attribute {name!r}; np.array makes an array of it")
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        return f"Texts({self[:6].tolist()}{f' and {len(self) - 6:,} more' * (len(self) > 6)})"


Compact = np.ndarray | Texts | Groups
"""An array holds objects only for arrays that do not stack. The values of `Groups` are compact too."""


class StoredValues:
    def __init__(self, field: Field, arrays: list[Scanned], limits: Limits) -> None:
        """`arrays` has the scan's for each slot of the field."""
        self._field, self._limits = field, limits
        self._kinds = [own["kinds"] for own in arrays]
        self._counts, self._sizes = arrays[0]["counts"], arrays[0]["item_sizes"]
        self._values = [_values_of(slot, own) for slot, own in zip(field.slots, arrays)]

    def column(self, ids: np.ndarray | None) -> Compact:
        """`decoded`, held compactly. Single strings stay where the scan has them."""
        field, values = self._field, self._values[0]
        if not field.axis.is_text or not (self._counts if ids is None else self._counts[ids]).all():
            return compact(self.decoded(ids), field.spec._type)
        is_str, count = field.spec._type.dtype == "str", len(self._counts if ids is None else ids)
        step = max(1, min(_TEXTS_AT_ONCE, (len(self._counts) << 18) // max(1, len(values.strings.data))))
        for start in range(0, count, step):
            rows = np.arange(start, min(count, start + step))
            try:
                self.decoded(rows if ids is None else ids[rows])
            except RowFault as fault:
                raise RowFault(start + fault.row, fault.error) from None
        texts = Texts(values.strings.data, values.strings.offsets[:-1], self._sizes, is_str)
        return texts if ids is None else texts[values.offsets[ids]]

    def decoded(self, ids: np.ndarray | None) -> Column:
        """For these records, or for all without a copy. One that the spec does not fit raises `RowFault`."""
        field, parsed = self._field, []
        try:
            for slot, kinds, values in zip(field.slots, self._kinds, self._values):
                require_kind(slot.kind, kinds if ids is None else kinds[ids])
                own = values if ids is None else _taken(values, ids)
                parsed.append(_as_parsed(slot, own))
            count = len(self._kinds[0] if ids is None else ids)
            keys = np.zeros(count, np.uint64) if field.spec._is_random else None
            return field.spec._decode(parsed, Context(self._limits, keys))
        except RowFault as fault:
            raise RowFault(fault.row, fault.located(f"feature {field.name!r}")) from None

    def fitting(self, ids: np.ndarray) -> np.ndarray:
        """Which of these records are sound, and fit the spec."""
        fits = np.logical_and.reduce([kinds[ids] < BAD for kinds in self._kinds])
        todo = [np.flatnonzero(fits)]
        while todo:
            rows = todo.pop()
            try:
                self.decoded(ids[rows])
            except RowFault as fault:
                fits[rows[fault.row]] = False
                todo += filter(len, [rows[: fault.row], *np.array_split(rows[fault.row + 1 :], 2)])
        return fits


def _values_of(slot: Slot, arrays: Scanned) -> Values:
    items = arrays["items"]
    return Values(
        ByteStrings(items, offsets_from(arrays["item_sizes"])) if slot.kind == Kind.BYTES else items,
        offsets_from(arrays["row_sizes"]),
        offsets_from(arrays["counts"]) if slot.is_list else None,
    )


def _as_parsed(slot: Slot, values: Values) -> Any:
    """What the parser gives for this slot."""
    try:
        if slot.lookup:
            ids = slot.lookup.ids(values.strings.texts(False) if slot.kind == Kind.BYTES else values.numbers)
            if (unknown := np.flatnonzero(ids == UNKNOWN)).size:
                raise misfit(values.row_of(unknown[0]), "values of the vocabulary", "another")
            values = Values(ids, values.offsets, values.steps)
        if not slot.dense:
            return values
        return densify(slot, values) if values.steps is None else Groups(densify(slot, values), values.steps)
    except RowFault as fault:
        raise fault if values.steps is None else in_part(fault, values.steps, "step") from None


def _taken(values: Values, ids: np.ndarray) -> Values:
    rows, steps = (ids, None) if values.steps is None else taken_runs(values.steps, ids)
    items, offsets = taken_runs(values.offsets, rows)
    if isinstance(values.items, np.ndarray):
        return Values(values.items[items], offsets, steps)
    if len(items) and (np.diff(items) == 1).all():  # Neighbours need no index for each byte.
        ends = values.items.offsets[items[0] : items[-1] + 2]
        return Values(ByteStrings(values.items.data[ends[0] : ends[-1]], ends - ends[0]), offsets, steps)
    places, ends = taken_runs(values.items.offsets, items)
    return Values(ByteStrings(values.items.data[places], ends), offsets, steps)


def compact(column: Column, field: FieldType) -> Compact:
    if isinstance(column, Groups) or field.form == "ragged":
        groups = as_groups(column)
        return Groups(compact(groups.values, field.element), groups.offsets)
    if not isinstance(column, list):
        return column
    types = set(map(type, column)) or {kind for kind in (str, bytes) if kind.__name__ == field.dtype}
    if types in ({str}, {bytes}):
        return Texts.of(column, types == {str})
    kinds = {(row.dtype, row.shape) if isinstance(row, np.ndarray) else None for row in column}
    if field.form == "stack" and len(kinds) == 1 and None not in kinds:
        return np.stack(column)
    return np.fromiter(column, object, len(column))


def given_column(name: str, value: Any) -> Compact:
    """Of an array, a `Ragged`, or a list of numbers, strings or sequences. Python's floats become float32."""
    if isinstance(value, Ragged):
        values, offsets = given_column(name, value.values), as_array(value.offsets).astype(np.int64)
        if offsets[:1].tolist() != [0] or offsets[-1] != row_count(values) or (np.diff(offsets) < 0).any():
            raise ValueError(f"the offsets of {name!r} must rise from 0 to its {row_count(values):,} values")
        return Groups(values, offsets)
    if is_tensor(value) or (getattr(value, "ndim", 0) > 0 and np.asarray(value[:0]).dtype.kind in "biufc"):
        if np.ndim(value) and not np.ma.is_masked(value):
            return np.ascontiguousarray(as_array(value))
    elif isinstance(value, Sequence | np.ndarray | Texts) or hasattr(value, "__array__"):
        rows = [] if isinstance(value, str | bytes) else list(value)
        for kind in str, bytes:
            if rows and all(isinstance(row, kind) for row in rows):
                return Texts.of(rows, kind is str)
        if rows and all(isinstance(row, list | tuple) or np.ndim(row) for row in rows):
            arrays = [as_array(row) for row in rows if not isinstance(row, list | tuple)]
            items = given_column(
                name, np.concatenate(arrays) if len(arrays) == len(rows) else list(chain(*rows))
            )
            if isinstance(items, np.ndarray) and len(set(map(len, rows))) == 1:
                return items.reshape(len(rows), len(rows[0]), *items.shape[1:])
            return Groups(items, offsets_of(rows))
        if all(isinstance(row, int | float | np.number | np.bool_) or is_tensor(row) for row in rows):
            array = np.array(rows)
            if array.dtype != object and not isinstance(value, str | bytes):
                return _narrowed(name, array) if float in set(map(type, rows)) else array
    raise TypeError(f"expected numbers or strings in each row of the column {name!r}, with none missing")


def _narrowed(name: str, floats: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        narrow = floats.astype(np.float32)
    if ((np.abs(floats) > 2**24) & (narrow != floats)).any():
        raise ValueError(
            f"Python's floats become float32, which would merge values of {name!r} past 2^24; pass "
            "np.array(values) to keep float64, or np.float32(values) to round"
        )
    return narrow


def row_count(column: Compact) -> int:
    return len(column.offsets) - 1 if isinstance(column, Groups) else len(column)


def type_of(column: Compact) -> FieldType:
    if isinstance(column, Groups):
        return type_of(column.values).sequence()
    if isinstance(column, Texts):
        return FieldType("str" if column.is_str else "bytes")
    return FieldType(name_of(column), column.shape[1:])


def listed(column: Compact) -> Column:
    """As a batch needs it, with an object for each text."""
    if isinstance(column, Groups):
        return Groups(listed(column.values), column.offsets)
    return column.tolist() if isinstance(column, Texts) or column.dtype == object else column


def concatenated(parts: list[Any]) -> Compact | None:
    """None if the parts differ in dtype or shape."""
    if any(isinstance(part, Groups) for part in parts):
        parts = list(map(as_groups, parts))
        values = concatenated([part.values for part in parts])
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return None if values is None else Groups(values, offsets_from(lengths))
    if len(set(map(type_of, parts))) > 1:
        return None
    if not isinstance(parts[0], Texts):
        return joined(parts)
    firsts = offsets_of([part.content for part in parts])
    starts = np.concatenate([part.starts + first for part, first in zip(parts, firsts)])
    content, sizes = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("content", "sizes")
    )
    return Texts(content, starts, sizes, parts[0].is_str)


def with_blanks(column: Compact, is_present: np.ndarray) -> Compact:
    """The column's rows where `is_present`, with zeros or nothing in the others."""

    def spread(array: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(is_present), *array.shape[1:]), array.dtype)
        whole[is_present] = array
        return whole if array.dtype != object else np.where(is_present, whole, np.array(None))

    if isinstance(column, Groups):
        return Groups(column.values, column.offsets[offsets_from(is_present)])
    if isinstance(column, Texts):
        return Texts(column.content, spread(column.starts), spread(column.sizes), column.is_str)
    return spread(column)


def published(column: Compact, *, is_inner: bool = False) -> Any:
    """What the user gets."""
    if isinstance(column, Groups):
        return Ragged(published(column.values, is_inner=True), to_tensor(column.offsets))
    if isinstance(column, Texts) or column.dtype == object:
        return column
    return to_tensor(widened(column)) if is_inner else widened(column)
