"""The spec for a bytes list whose values are each decoded."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from .._base.faults import RowFault
from ..errors import FeatureError
from .columns import Column, Groups
from .field_type import FieldType, Padding
from .list_specs import checked_outer_pad
from .slots import Context, Kind, Parsed, Slot, Values, densify, in_part
from .spec import Plain, Spec, Wrapper
from .values import items_of


@dataclass(frozen=True, repr=False)
class RepeatedFeature(Wrapper):
    """A bytes list of an Example, each value decoded by `spec`, as `[n, ...]`. An absent key has none.

    It suits a clip's frames and an image's instance masks. A record's values share one crop and flip.
    A batch is `Ragged`, or a list of lists where `spec` gives lists.

    Args:
        spec: Reads one bytes value, as `ImageFeature`, `RawFeature` and `TensorFeature` do.
        pad: A value that fills up each row of a batch to the longest, or a `Pad`.
        optional: Allows files in which no record has the key. Otherwise that is taken for a mistake.
        key: The stored name, where it differs from the field's.

    Example:
        >>> features = {"frames": ttr.RepeatedFeature(ttr.ImageFeature(8))}
        >>> with ttr.TFRecordWriter("clips", features) as writer:
        ...     writer.write({"frames": torch.zeros(5, 3, 16, 16, dtype=torch.uint8)})
        >>> next(iter(ttr.TFRecordDataset("clips", features)))["frames"].shape
        torch.Size([5, 3, 8, 8])
    """

    _: KW_ONLY
    pad: Padding = None
    optional: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.spec, Spec) and _reads_one_value(self.spec)):
            raise TypeError(
                f"RepeatedFeature takes the spec of one bytes value, found {self.spec!r}; "
                "VarLenFeature reads a list of numbers"
            )
        self._set(_is_random=self.spec._is_random, _only_copies=self.spec._only_copies)
        self._set(pad=checked_outer_pad(self.pad, self.spec))

    @property
    def _type(self) -> FieldType:
        return self._sequence_type(self.pad)

    def _slots(self, key: str) -> list[Slot]:
        own, *sizes = self.spec._slots(key)
        return [replace(own, dense=None, is_repeated=True, is_optional=self.optional), *sizes]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        values, *sizes = parsed
        slot, offsets = self.spec._slots("")[0], values.offsets
        sizes = [size.repeat(values.counts) for size in sizes]
        try:
            items = Values(values.items, np.arange(offsets[-1] + 1))
            own = densify(slot, items) if slot.dense else items
            return Groups(self.spec._decode([own, *sizes], context.repeated(offsets)), offsets)
        except RowFault as fault:
            raise in_part(fault, offsets, "item") from None

    def _encode(self, value: object) -> Plain:
        if value is None:
            return None
        items = list(map(self.spec._encode, items_of(value)))
        if any(item is None for item in items):
            raise FeatureError("expected a value for each item, found none")
        return [item[0] if isinstance(item, list) else item for item in items]

    def _write(self, key: str, value: object, features: dict[str, Plain], lists: dict[str, Plain]) -> None:
        features[key] = self._encode(value)
        self._write_sizes(value, features)


def _reads_one_value(spec: Spec) -> bool:
    own, *others = spec._slots("")
    is_one = own.width == 1 and not (own.is_list or own.is_repeated)
    return own.kind == Kind.BYTES and is_one and all(other.is_shared for other in others)
