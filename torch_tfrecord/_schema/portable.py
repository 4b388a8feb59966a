"""The portable engine's parser and encoder, on protobuf.

The parser also runs whenever the C core gives up on a batch, so both engines report faults in its words.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from .._base.faults import RowFault
from .._base.messages import build_examples
from ..errors import FeatureError, FormatError
from .columns import offsets_of
from .lookup import UNKNOWN
from .slots import KIND_DTYPES, ByteStrings, Kind, Slot, Values

Message = Any
"""Of a class that protobuf builds at run time."""

# An Example is a SequenceExample with no lists.
_Record = build_examples(with_maps=False)["SequenceExample"]
_READABLE = {
    Kind.BYTES: ("bytes_list",),
    Kind.INT64: ("int64_list",),
    Kind.FLOAT: ("float_list", "int64_list"),
    Kind.DOUBLE: ("float_list", "int64_list"),
}
_LONG_ROW = 16  # From here on, an array for each row is cheaper than a Python number for each value.
_NOT_AN_EXAMPLE = "the payload is not an Example or SequenceExample; pass parse= to read other payloads"


def split_record(payload: bytes) -> tuple[dict[str, Message], dict[str, Message]]:
    """A record's Feature messages and its FeatureList messages, by key."""
    try:
        record = _Record.FromString(payload)
    except DecodeError:
        raise FormatError(_NOT_AN_EXAMPLE) from None
    features = {entry.key: entry.value for entry in record.context.feature}
    lists = {entry.key: entry.value for entry in record.feature_lists.feature_list}
    if not (features or lists):  # Any message parses, since protobuf passes over unknown fields.
        size = record.ByteSize()
        record.DiscardUnknownFields()
        if record.ByteSize() < size:
            raise FormatError(_NOT_AN_EXAMPLE)
    # A list of Examples, such as TF-Ranking's, parses too: its keys are then whole messages, with no values.
    elif next(iter(features or lists))[:1] == "\n" and not any(
        value.ByteSize() for value in features.values()
    ):
        raise FormatError(_NOT_AN_EXAMPLE)
    return features, lists


def kind_and_values(feature: Message) -> tuple[str | None, Sequence]:
    kind = feature.WhichOneof("kind")
    return kind, getattr(feature, kind).value if kind else ()


def parse(slots: Sequence[Slot], payloads: list[bytes], is_closed: bool) -> list[Values]:
    records = []
    known = [{slot.key for slot in slots if slot.is_list == is_list} for is_list in (False, True)]
    for row, payload in enumerate(payloads):
        try:
            records.append(split_record(payload))
        except FormatError as error:
            raise RowFault(row, error) from None
        if is_closed and (
            new := [key for found, keys in zip(records[-1], known) for key in found.keys() - keys]
        ):
            raise RowFault(row, FeatureError(f"feature {min(new)!r}: expected no such key, found one"))
    return [_read_slot(slot, [record[slot.is_list].get(slot.key) for record in records]) for slot in slots]


def _read_slot(slot: Slot, found: list) -> Values:
    steps = None
    if slot.is_list:
        lists = [() if each is None else each.feature for each in found]
        steps, found = offsets_of(lists), list(chain.from_iterable(lists))
    readable, rows = _READABLE[slot.kind][: 1 if slot.is_exact and slot.kind == Kind.FLOAT else 2], []
    for row, feature in enumerate(found):
        kind = None if feature is None else feature.WhichOneof("kind")
        if kind and kind not in readable:
            raise _misfit(slot, row, steps, readable[0], kind)
        rows.append(getattr(feature, kind).value if kind else [])
    offsets = offsets_of(rows)
    items = list(_each_value(rows)) if slot.kind == Kind.BYTES else _numbers(rows, offsets[-1], slot.kind)
    if slot.lookup:
        ids = slot.lookup.ids(items)
        if (unknown := np.flatnonzero(ids == UNKNOWN)).size:
            row = int(offsets.searchsorted(unknown[0], "right")) - 1
            other = "another; oov_buckets= gives ids to such values"
            raise _misfit(slot, row, steps, "values of the vocabulary", other)
        return Values(ids, offsets, steps)
    if isinstance(items, np.ndarray):
        return Values(items, offsets, steps)
    return Values(
        ByteStrings(np.frombuffer(bytearray().join(items), np.uint8), offsets_of(items)), offsets, steps
    )


def _each_value(rows: list) -> Iterator:
    return chain.from_iterable(map(itemgetter(slice(None)), rows))  # Protobuf slices faster than it iterates.


def _numbers(rows: list, count: int, kind: Kind) -> np.ndarray:
    if count <= _LONG_ROW * len(rows):
        return np.fromiter(_each_value(rows), KIND_DTYPES[kind], count)
    # Integers become floats by way of float64, as in the C core.
    wide = np.int64 if kind == Kind.INT64 else np.float64
    joined = np.concatenate([np.asarray(row) for row in rows if row], dtype=wide)
    return joined.astype(KIND_DTYPES[kind], copy=False)


def _misfit(slot: Slot, row: int, steps: np.ndarray | None, expected: str, found: object) -> RowFault:
    record = row if steps is None else steps.searchsorted(row, "right") - 1
    return RowFault(record, FeatureError(f"feature {slot.key!r}: expected {expected}, found {found}"))


def serialize(features: dict[str, Any], lists: dict[str, Any] | None) -> bytes:
    """From values that are None, empty lists, lists of bytes, or flat int64 or float32 arrays."""
    record = _Record()
    record.context.SetInParent()
    for key, value in features.items():
        if value is not None:
            _fill(record.context.feature.add(key=key).value, value)
    if lists is not None:
        record.feature_lists.SetInParent()
        for key, steps in lists.items():
            if steps is not None:
                target = record.feature_lists.feature_list.add(key=key).value
                target.SetInParent()
                for value in steps:
                    _fill(target.feature.add(), value)
    return record.SerializeToString()


def _fill(feature: Message, value: object) -> None:
    feature.SetInParent()
    if isinstance(value, np.ndarray):
        target = feature.int64_list if value.dtype == np.int64 else feature.float_list
        target.SetInParent()
        target.value.extend(value.tolist())
    elif value:
        feature.bytes_list.value.extend(value)
