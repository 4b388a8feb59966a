"""What views need to know of a field: how to count its items, and how to read only some of them."""

import math
from dataclasses import dataclass
from dataclasses import replace as changed
from functools import cached_property
from typing import NoReturn

from .._schema.coordinate_specs import Coordinates
from .._schema.dtypes import TEXT
from .._schema.field_type import FieldType
from .._schema.list_specs import FixedLenFeature, VarLenFeature
from .._schema.raw_specs import RawFeature
from .._schema.slots import Slot
from .._schema.spec import Features, Spec, leaves
from .._schema.tfds.sequences import Sequence
from .scan_requests import Key, Measured, Wanted


@dataclass(frozen=True)
class Axis:
    """A field's first axis."""

    counted: Wanted
    width: int = 1
    """How many of what is counted make one item."""
    varies: bool = True
    """Whether the field is a sequence, rather than a single value or an array of one shape."""
    part_spec: Spec | None = None
    """Reads any number of the items. None if they can only be read all together."""
    widths: tuple[int, ...] = ()
    """How many stored values an item takes in each slot of `part_spec`; 0 for a slot that all items share."""
    is_text: bool = False
    """Whether the field is one string, whose length is its bytes."""


@dataclass(frozen=True, repr=False)
class InMemory(Spec):
    """Stands for the spec of a field that no file holds."""

    type: FieldType
    _only_copies = True

    @property
    def _type(self) -> FieldType:
        return self.type

    def _slots(self, key: str) -> list[Slot]:
        return []

    def _decode(self, parsed: object, context: object) -> NoReturn:
        raise TypeError("a field in memory is never parsed")

    def _encode(self, value: object) -> NoReturn:
        raise TypeError("a field in memory is never written")


@dataclass(frozen=True)
class Field:
    path: tuple[str, ...]
    spec: Spec
    whole: "Field | None" = None
    """If this reads only some of a field's items: that field."""

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def key(self) -> str:
        return self.spec._stored_key(self.name)

    @property
    def slots(self) -> list[Slot]:
        return self.spec._slots(self.key)

    @property
    def has_first_axis(self) -> bool:
        return bool(self.axis.part_spec) or (isinstance(self.axis.counted, Measured) and not self._is_picture)

    @property
    def _is_picture(self) -> bool:
        return self.spec is self.spec._item and self.spec._type.role in ("image", "mask")

    def part(self, count: int = -1) -> "Field":
        """Reads this many of the items, or with -1 any number. A field that cannot be cut gives itself."""
        spec = self.axis.part_spec
        if isinstance(spec, RawFeature):
            spec = changed(spec, shape=(count, *spec.shape[1:]))
        return Field(self.path, spec, self) if spec else self

    def piece_requests(self) -> list[tuple[Key, int]]:
        """What reading it in pieces needs of the scan, with the stored values in one item, or 0 for all."""
        axis, slots = self.whole and self.whole.axis, self.slots
        if axis and isinstance(self.spec, RawFeature):
            sizes = [(Key(slot.key, False, True), 0) for slot in slots[1:]]
            return [(Key(slots[0].key, False, True, is_raw=True), 1), *sizes]
        widths = axis.widths if axis else [0] * len(slots)
        return [(Key(slot.key, slot.is_list, True), width) for slot, width in zip(slots, widths)]

    @cached_property
    def axis(self) -> Axis:
        spec, slots = self.spec, self.slots
        varies = spec._type.rank > 0 and spec._type.varies and not self._is_picture
        if not slots:
            return Axis(Key(self.name, False), varies=varies, part_spec=spec if spec._type.rank else None)
        first = Key(slots[0].key, slots[0].is_list)
        widths = tuple(0 if slot.is_shared else slot.width for slot in slots)
        if first.is_list:
            return Axis(first, part_spec=spec, widths=tuple(int(slot.is_list) for slot in slots))
        if isinstance(spec, Sequence):
            if len(spec.lengths) > 1:
                return Axis(Key(slots[len(spec.item._slots(""))].key, False))
            return Axis(first, widths[0], True, changed(spec, lengths=(-1,)), widths)
        if isinstance(spec, Coordinates):  # Objects are counted as stored, before a crop drops any.
            return Axis(first, widths[0])
        if slots[0].is_repeated and spec._type.item:
            return Axis(first, widths[0], True, spec, widths)
        if isinstance(spec, FixedLenFeature) and spec.shape == () and spec.dtype in TEXT:
            return Axis(changed(first, pieces=True), varies=False, is_text=True)
        if isinstance(spec, FixedLenFeature) and spec.default_value is None and 0 not in spec.shape:
            width = math.prod(spec.shape[1:])
            part = VarLenFeature(spec.dtype, shape=spec.shape[1:], key=spec.key) if spec.shape else None
            return Axis(first, width, False, part, (width,))
        is_raw = isinstance(spec, RawFeature) and spec.shape and not self._is_picture
        return Axis(Measured(self.key, spec), varies=varies, part_spec=spec if is_raw else None)


def fields_of(features: Features) -> list[Field]:
    return [Field(path, spec) for path, spec in leaves(features)]
