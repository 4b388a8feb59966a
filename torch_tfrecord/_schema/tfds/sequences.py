"""The spec for a feature inside TFDS sequences, which are stored flat in an Example."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ..._base.faults import RowFault
from ...errors import FeatureError
from ..columns import Column, Groups
from ..coordinate_specs import Coordinates
from ..field_type import FieldType
from ..slots import KIND_DTYPES, Context, Kind, Parsed, Slot, Values, densify, in_part, misfit
from ..spec import Plain, Spec
from ..values import items_of
from .items import ShapedImage


@dataclass(frozen=True, repr=False)
class Sequence(Spec):
    """Items that `item` reads, inside sequences of these `lengths`: outermost first, -1 where one varies.

    One level keeps the item's key. More put the items in `key/ragged_flat_values`, and the lengths of all
    but the outermost in `key/ragged_row_lengths_<level>`.
    """

    item: Spec
    lengths: tuple[int, ...]
    objects: int = 1
    """For boxes and keypoints: how many of them one stored item holds."""

    def __post_init__(self) -> None:
        if any(slot.is_shared or not slot.width for slot in self.item._slots("")):
            raise ValueError(f"items of {self.item!r} cannot be counted in a sequence")
        self._set(_is_random=self.item._is_random)

    @property
    def _type(self) -> FieldType:
        field = self.item._type
        for depth, length in enumerate(reversed(self._outer_lengths)):
            if not depth and isinstance(self.item, ShapedImage) and field.form == "list":
                field = replace(field.sequence(length=length), form="list")  # A clip's frames have one size.
            else:  # Rows of one length need no padding, so `pad` only turns a Ragged into a tensor.
                field = field.sequence(None if length == -1 else 0, length)
        return field

    def _stored_key(self, name: str) -> str:
        return self.item._stored_key(name)

    @property
    def _item(self) -> Spec:
        return self.item._item

    @property
    def _outer_lengths(self) -> tuple[int, ...]:
        """Boxes and keypoints come in lists, so they take the innermost of several sequences."""
        return self.lengths[:-1] if isinstance(self.item, Coordinates) and self.lengths[1:] else self.lengths

    @property
    def _loss(self) -> str | None:
        return self.item._loss

    def _values_key(self, key: str) -> str:
        return f"{key}/ragged_flat_values" if len(self.lengths) > 1 else key

    def _length_keys(self, key: str) -> list[str]:
        return [f"{key}/ragged_row_lengths_{level}" for level in range(len(self.lengths) - 1)]

    def _slots(self, key: str) -> list[Slot]:
        own = self.item._slots(key)
        return [
            *(
                replace(
                    slot,
                    key=self._values_key(slot.key),
                    width=slot.width * self.objects,
                    dense=None,
                    is_repeated=True,
                )
                for slot in own
            ),
            *(Slot(name, Kind.INT64, is_repeated=True) for name in self._length_keys(own[0].key)),
        ]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        widths = [slot.width * self.objects for slot in self.item._slots("")]
        offsets = parsed[0].offsets // widths[0]
        for values, width in zip(parsed, widths):
            _require_equal(np.diff(offsets) * width, values.counts, "values for whole items")
        levels = self._levels(parsed[len(widths) :], offsets)
        rows = np.arange(offsets[-1] + 1)
        if len(self._outer_lengths) < len(levels):
            rows = levels.pop()
            offsets = reduce(lambda outer, inner: inner[outer], levels)
        try:
            items = [Values(each.items, rows * n) for each, n in zip(parsed, widths)]
            column = self.item._decode(
                [
                    densify(slot, each) if slot.dense else each
                    for slot, each in zip(self.item._slots(""), items)
                ],
                reduce(Context.repeated, levels, context),
            )
        except RowFault as fault:
            raise in_part(fault, offsets, "item") from None
        for level in reversed(levels):
            column = Groups(column, level)
        return column

    def _levels(self, row_lengths: list[Values], item_offsets: np.ndarray) -> list[np.ndarray]:
        """The offsets that divide each level among the one above, checked record by record."""
        by_record = [*(each.offsets for each in row_lengths), item_offsets]
        levels = [by_record[0]]
        if self.lengths[0] != -1:
            found = np.diff(by_record[0])
            _require_equal(np.full(len(found), self.lengths[0]), found, "items in the sequence")
        for values, below, length in zip(row_lengths, by_record[1:], self.lengths[1:]):
            sizes = values.numbers
            wrong = (sizes < 0) | (sizes > below[-1]) if length == -1 else sizes != length
            if wrong.any():
                expected = "row lengths that match the values" if length == -1 else f"rows of {length} items"
                raise misfit(values.row_of(wrong.argmax()), expected, f"a length of {sizes[wrong.argmax()]}")
            levels.append(np.concatenate([[0], sizes.cumsum()]))
            _require_equal(np.diff(levels[-1][values.offsets]), np.diff(below), "items, by the row lengths")
        return levels

    def _encode(self, value: object) -> Plain:
        raise FeatureError("a TFDS sequence cannot be a step of a FeatureList")

    def _write(self, key: str, value: object, features: dict[str, Plain], lists: dict[str, Plain]) -> None:
        items: list = [[] if value is None else value]
        row_lengths = []
        for length in self.lengths:
            items = list(map(items_of, items))
            sizes = [len(row) for row in items]
            if length != -1 and (other := set(sizes) - {length}):
                raise FeatureError(f"expected {length} items in the sequence, found {min(other)}")
            row_lengths.append(np.array(sizes, np.int64))
            items = [item for row in items for item in row]
        written: list[dict[str, Plain]] = [{} for _ in items]
        for item, target in zip(items, written):
            self.item._write(key, item, target, {})
        for slot in self.item._slots(key):
            features[self._values_key(slot.key)] = _joined([each[slot.key] for each in written], slot.kind)
            features.update(zip(self._length_keys(slot.key), row_lengths[1:]))


def _require_equal(expected: np.ndarray, found: np.ndarray, what: str) -> None:
    if (wrong := np.flatnonzero(expected != found)).size:
        raise misfit(wrong[0], f"{expected[wrong[0]]} {what}", found[wrong[0]])


def _joined(values: list[Plain], kind: Kind) -> Plain:
    if any(value is None for value in values):
        raise FeatureError("expected a value for each item, found none")
    if kind == Kind.BYTES:
        return [text for value in values for text in (value if isinstance(value, list) else [value])]
    dtype = KIND_DTYPES[Kind.INT64 if kind == Kind.INT64 else Kind.FLOAT]
    return np.concatenate([np.empty(0, dtype), *(np.array(value, dtype).ravel() for value in values)])
