"""Checks a spec against the files: that they have its keys, and what they say of all that it leaves open."""

import difflib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.concurrency import stop_if_abandoned
from .._base.faults import RowFault
from .._base.limits import DEFAULT_LIMITS
from .._formats.container import Container
from .._formats.record_spans import Frames
from .._media.audio import header_of
from .._order.permutation import permute
from ..errors import FeatureError, FormatError, TFRecordError
from .audio_spec import AudioFeature
from .id_specs import VocabularyFeature
from .infer import sound_payloads
from .mask_spec import MaskFeature
from .parser import SlotReader
from .raw_specs import RawImageFeature, is_whole
from .slots import Kind, Parsed, Slot
from .spec import Features, Spec

_FIRST_RECORDS = 5
_RECORDS_OF_A_BATCH = 32
_WATCHED_BATCHES = 64
"""For how long a key with a stated default is looked for in the other half of the records."""
_PART_BYTES = 1 << 20
_LEAST_BYTES = 32 << 20
_AHEAD = 256
"""The search keeps this many times ahead of the reading, so that a reader of a small share also ends it."""
_ENOUGH_BYTES = 1 << 30
"""A key that looks misspelt is refused once this much of the data, from all over, has lacked it."""

_Key = tuple[str, bool]
"""A stored name, and whether it is that of a feature list."""


def settled(features: Features, first_payloads: Callable[[int], list[bytes]], prefix: str = "") -> dict:
    """A copy, with what the first records say of the rate of audio and of how raw pixels are stored."""
    return {
        name: settled(spec, first_payloads, f"{prefix}{name}/")
        if isinstance(spec, Mapping)
        else _settled_spec(spec, f"{prefix}{name}", first_payloads)
        for name, spec in features.items()
    }


def first_payloads_of(container: Container, count: int) -> list[bytes]:
    found = [payload for _, payload in sound_payloads(container, np.arange(min(container.count, count)))]
    container.close()
    return found


def _settled_spec(spec: Spec, name: str, first_payloads: Callable[[int], list[bytes]]) -> Spec:
    item = spec._item if isinstance(spec, Spec) else None
    if isinstance(spec, VocabularyFeature) and spec._doubtful_file:
        found = (_strings(spec, name, payload) or [] for payload in first_payloads(_RECORDS_OF_A_BATCH))
        spec._require_match([bytes(value) for values in found for value in values])
    if isinstance(item, AudioFeature) and item.sample_rate is None:
        rates: Counter[int] = Counter()
        for payload in first_payloads(_FIRST_RECORDS):
            with suppress(TFRecordError):  # Reading reports a bad file, with its place.
                rates.update(
                    header_of(file).sample_rate for file in (_strings(spec, name, payload) or [])[:1]
                )
        return _with_item(spec, replace(item, sample_rate=rates.most_common(1)[0][0])) if rates else spec
    if isinstance(item, RawImageFeature | MaskFeature) and not item.stored and is_whole(item.shape or [0]):
        reads_bytes = item._slots("")[0].kind == Kind.BYTES
        for payload in first_payloads(1):
            strings = _strings(spec, name, payload)
            if strings is None if reads_bytes else strings:
                return _with_item(spec, replace(item, stored="list" if reads_bytes else "bytes"))
    return spec


def _strings(spec: Spec, name: str, payload: bytes) -> list[memoryview] | None:
    """The bytes values that a record has under the spec's key. None if it has numbers there."""
    slot = spec._slots(spec._stored_key(name))[0]
    try:
        (values,) = SlotReader([Slot(slot.key, Kind.BYTES, is_list=slot.is_list)]).read(
            Frames.of([payload], DEFAULT_LIMITS)
        )
    except RowFault as fault:
        return None if isinstance(fault.error, FeatureError) else []
    return values.strings.views()


def _with_item(spec: Any, item: Spec) -> Spec:
    if spec is spec._item:
        return item
    inner = "spec" if hasattr(spec, "spec") else "item"
    return replace(spec, **{inner: _with_item(getattr(spec, inner), item)})


class KeySearch:
    """Refuses a list whose key no record has, which would otherwise be empty in every sample.

    A key that has given no value yet is looked for all over the files. That ends at the first record that has
    it, and then this is false. Threads may repeat a step of each other's, which only costs time.
    """

    def __init__(self, slots: Sequence[Slot], container: Container | None = None) -> None:
        """Without a container, it refuses only a key that is in the other half of the records."""
        self._container, self._asked = container, {(slot.key, slot.is_list) for slot in slots}
        self._unseen = {
            number: slot
            for number, slot in enumerate(slots)
            if slot.is_list or slot.is_repeated or slot.is_optional
        }
        self._matches = len(self._unseen) < len(slots)
        """Whether any key is known to be there. Records are refused that lack one of the other slots."""
        self._stored: set[_Key] = set()
        self._batches = self._records = self._parts = self._searched = 0

    def __bool__(self) -> bool:
        return bool(self._unseen)

    def check(self, parsed: Parsed, frames: Frames) -> None:
        """Takes each batch's results for the slots."""
        self._batches, self._records = self._batches + 1, self._records + len(frames)
        unseen = {n: slot for n, slot in self._unseen.items() if _found_nothing(slot, parsed[n])}
        self._matches |= len(unseen) < len(self._unseen)
        self._unseen = unseen
        # Only batches 1, 2, 4, 8 and so on are opened again, so that keys which are merely rare cost little.
        if unseen and self._batches.bit_count() == 1:
            for row, payload in enumerate(frames[:_RECORDS_OF_A_BATCH].payloads()):
                try:
                    self._note(payload)
                except FormatError as error:
                    raise RowFault(row, error) from None
            self._refuse_misplaced()
        if self._container and self._wanted():
            least = _LEAST_BYTES // self._container.record_bytes
            self._search(self._container, least + _AHEAD * self._records)
        if self._batches > _WATCHED_BATCHES and not self._wanted():
            self._unseen = {}

    def require(self, slot: Slot) -> None:
        """For a slot that a scan of whole files has found no value for."""
        if self._container and slot in self._unseen.values() and not slot.is_optional:
            search = KeySearch([slot], self._container)
            search._asked = self._asked
            search._search(self._container, self._container.count)

    def _wanted(self) -> list[Slot]:
        """A stated default is exempt, unless nothing of the spec matches."""
        return [slot for slot in self._unseen.values() if not (slot.is_optional and self._matches)]

    def _note(self, payload: bytes) -> None:
        from .portable import split_record

        keys = {(key, bool(is_list)) for is_list, own in enumerate(split_record(payload)) for key in own}
        if len(self._stored) < 10_000:
            self._stored = self._stored | keys
        self._matches |= not keys.isdisjoint(self._asked)
        self._unseen = {n: slot for n, slot in self._unseen.items() if (slot.key, slot.is_list) not in keys}

    def _search(self, container: Container, most_records: int) -> None:
        step = max(1, min(4096, _PART_BYTES // container.record_bytes))
        starts = container.block_starts
        count = -(-container.count // step) if starts is None else len(starts) - 1
        while (wanted := self._wanted()) and (done := self._parts) < count and self._searched < most_records:
            stop_if_abandoned()
            part = int(permute(np.array([done]), count, 0)[0])
            ends = (part * step, min(container.count, (part + 1) * step)) if starts is None else starts[part:]
            names = [slot.key.encode() for slot in wanted]
            for _, payload in sound_payloads(container, np.arange(*ends[:2])):
                if not self._stored or any(name in payload for name in names):
                    with suppress(FormatError):
                        self._note(payload)
                    if not (names := [slot.key.encode() for slot in self._wanted()]):
                        return
            self._parts, self._searched = done + 1, self._searched + int(ends[1] - ends[0])
        self._refuse_misplaced()
        is_whole = self._parts >= count > 0
        if wanted and (is_whole or self._searched * container.record_bytes >= _ENOUGH_BYTES):
            self._refuse_absent(wanted, "no record" if is_whole else None, container)

    def _refuse_misplaced(self) -> None:
        for slot in self._unseen.values():
            if (other := (slot.key, not slot.is_list)) in self._stored and other not in self._asked:
                raise FeatureError(f"feature {slot.key!r} {_ORDINARY if slot.is_list else _LIST}")

    def _refuse_absent(self, wanted: list[Slot], where: str | None, container: Container) -> None:
        others = sorted(key for key, is_list in self._stored - self._asked)
        for slot in wanted:
            if where or not self._matches or difflib.get_close_matches(slot.key, others, 1, 0.8):
                nearest = [key[:80] for key in difflib.get_close_matches(slot.key, others, 5, 0)]
                remedy = (
                    "no key of the spec is there, so if the records are no Examples, pass parse="
                    if slot.is_optional
                    else "if these files may lack it, give the spec optional=True"
                )
                raise FeatureError(
                    f"{container.files[0].name}: feature {slot.key!r}: expected the key in some record of "
                    f"the dataset, found it in {where or f'none of {self._searched:,}'}. The nearest keys "
                    f"that the spec does not read are {nearest}; {remedy}"
                )


_ORDINARY = (
    "is an ordinary feature of these records, so FeatureList finds no steps; "
    "read it with VarLenFeature or RepeatedFeature"
)
_LIST = "is a feature list of these records, so its spec finds no values; put the spec in a FeatureList"


def _found_nothing(slot: Slot, result: Any) -> bool:
    if isinstance(result, np.ndarray):
        return slot.dense is not None and result.tobytes() == slot.dense.default * len(result)
    steps = getattr(result, "steps", None)
    return not (result.offsets if steps is None else steps)[-1]
