"""Warns of a spec that looks for its key in the wrong half of the records, and so finds nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.faults import warn
from .slots import Slot


class MisplacedKeys:
    """An absent key is no fault, so the records are searched only for slots that have had no value yet."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        asked = {(slot.key, slot.is_list) for slot in slots}
        self._unseen = {
            number: slot
            for number, slot in enumerate(slots)
            if (slot.is_list or not slot.dense or slot.dense.default)
            and (slot.key, not slot.is_list) not in asked
        }
        self._batches = 0

    def check(self, parsed: list[Any], first_payloads: Callable[[], list[bytes]]) -> None:
        self._batches += 1
        # Only batches 1, 2, 4, 8 and so on are searched, so that keys which are merely rare cost little.
        if not self._unseen or self._batches.bit_count() > 1:
            return
        self._unseen = {n: slot for n, slot in self._unseen.items() if _found_nothing(slot, parsed[n])}
        if not self._unseen:
            return
        from .portable import split_record

        records = list(map(split_record, first_payloads()))
        keys = [set().union(*(record[is_list] for record in records)) for is_list in (False, True)]
        found = {
            number: slot
            for number, slot in self._unseen.items()
            if slot.key in keys[not slot.is_list] and slot.key not in keys[slot.is_list]
        }
        self._unseen = {number: slot for number, slot in self._unseen.items() if number not in found}
        for slot in found.values():
            warn(f"feature {slot.key!r} {_ORDINARY if slot.is_list else _LIST}")


_ORDINARY = (
    "is an ordinary feature of these records, so FeatureList finds no steps; "
    "read it with VarLenFeature or RepeatedFeature"
)
_LIST = "is a feature list of these records, so its spec finds no values; put the spec in a FeatureList"


def _found_nothing(slot: Slot, result: Any) -> bool:
    if isinstance(result, np.ndarray):
        return slot.dense is not None and result.tobytes() == slot.dense.default * len(result)
    return not result.offsets[-1]
