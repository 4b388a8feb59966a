"""A field's values for many records, from the scan's tables."""

from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._base.limits import Limits
from .._batching.ragged import Ragged
from .._batching.tensors import to_tensor
from .._order.runs import offsets_from, taken_runs
from .._schema.columns import Column, Groups, as_groups
from .._schema.dtypes import widened
from .._schema.field_type import FieldType
from .._schema.lookup import UNKNOWN
from .._schema.slots import ByteStrings, Context, Kind, Slot, Values, densify, in_part, misfit
from .._storage.array_file import Arrays
from .fields import Field
from .scan_requests import BAD, IRREGULAR, readable_kinds


class StoredValues:
    def __init__(self, field: Field, arrays: list[Arrays], limits: Limits) -> None:
        """`arrays` has the scan's for each slot of the field."""
        self._field, self._limits = field, limits
        self._kinds = [own["kinds"] for own in arrays]
        self._values = [_values_of(slot, own) for slot, own in zip(field.slots, arrays)]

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


def has_other_kind(kind: Kind, kinds: np.ndarray) -> np.ndarray:
    return kinds & (255 - BAD - IRREGULAR - readable_kinds(kind)) != 0


def require_kind(kind: Kind, kinds: np.ndarray) -> None:
    if (wrong := has_other_kind(kind, kinds)).any():
        names = {Kind.BYTES: "bytes_list", Kind.FLOAT: "float_list", Kind.INT64: "int64_list"}
        bits = int(kinds[wrong.argmax()]) & ~readable_kinds(kind)
        found = next(name for other, name in names.items() if bits >> other & 1)
        raise misfit(int(wrong.argmax()), names.get(kind, "float_list"), found)


def _values_of(slot: Slot, arrays: Arrays) -> Values:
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
    places, ends = taken_runs(values.items.offsets, items)
    return Values(ByteStrings(values.items.data[places], ends), offsets, steps)


def plain_column(column: Column, field: FieldType | None = None) -> np.ndarray | Groups:
    """An array, of objects for text and for arrays that do not stack, or unpadded `Groups` of one."""
    if isinstance(column, Groups) or (field and field.form == "ragged"):
        groups = as_groups(column)
        return Groups(plain_column(groups.values, field and field.element), groups.offsets)
    if not isinstance(column, list):
        return widened(column)
    kinds = {(row.dtype, row.shape) if isinstance(row, np.ndarray) else None for row in column}
    if field and field.form == "stack" and len(kinds) == 1 and None not in kinds:
        return widened(np.stack(column))
    objects = np.empty(len(column), object)
    for row, value in enumerate(column):
        objects[row] = value
    return objects


def with_blanks(column: np.ndarray | Groups, is_present: np.ndarray) -> np.ndarray | Groups:
    """The column's rows where `is_present`, with zeros or nothing in the others."""
    if isinstance(column, Groups):
        return Groups(column.values, column.offsets[offsets_from(is_present)])
    whole = np.zeros((len(is_present), *column.shape[1:]), column.dtype)
    if column.dtype == object:
        whole.fill(type(column[0])() if len(column) and isinstance(column[0], str | bytes) else None)
    whole[is_present] = column
    return whole


def published(column: np.ndarray | Groups, *, is_inner: bool = False) -> Any:
    """What the user gets."""
    if isinstance(column, Groups):
        return Ragged(published(column.values, is_inner=True), to_tensor(column.offsets))
    return to_tensor(column) if is_inner and column.dtype != object else column
