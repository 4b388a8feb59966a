"""Payloads as plain lists, and what one value or a set of records holds under each key."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._base.limits import Limits
from .._media.audio import audio_format
from .._media.images.formats import image_format
from .._schema.portable import kind_and_values, split_record
from .._schema.tensor_proto import parse_tensor
from ..errors import FeatureError, FormatError

IMAGE_FORMATS = ("JPEG", "PNG", "WebP", "GIF", "BMP")
AUDIO_FORMATS = ("WAV", "FLAC", "Ogg", "MP3")
KIND_NAMES = {"bytes_list": "bytes", "float_list": "float", "int64_list": "int64"}
_MOST_KNOWN, _LONGEST_KNOWN = 256, 64
Layout = tuple[Any, ...]
"""A key with its kind and length, or a feature list's key with those of its steps."""
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_TENSOR_START = re.compile(
    rb"\x08[\x01-\x19]|[\x12\x18\x22\x2a\x32\x3a\x42\x52]"
)  # A TensorProto's usual fields.


class Example(NamedTuple):
    """Feature messages and FeatureList messages, by key."""

    features: dict[str, Any]
    lists: dict[str, Any]

    def values(self, key: str | None) -> Sequence[Any]:
        """A feature's values, or those of all a feature list's steps. An absent key has none."""
        if key in self.features:
            return kind_and_values(self.features[key])[1]
        steps = self.lists[key].feature if key in self.lists else ()
        return [value for step in steps for value in kind_and_values(step)[1]]

    def strings(self) -> Iterator[tuple[str, bytes]]:
        steps = [(key, step) for key, found in self.lists.items() for step in found.feature]
        for key, feature in (*self.features.items(), *steps):
            yield from ((key, value) for value in feature.bytes_list.value)


def parse_example(payload: bytes) -> Example:
    try:
        features, lists = split_record(payload)
    except FormatError:
        raise FormatError("the payload is not an Example or SequenceExample") from None
    return Example(features, lists)


def list_name(key: str, taken: Collection[str]) -> str:
    """A feature list's name beside context features, which may have the same key."""
    while key in taken:
        key += "_list"
    return key


def as_text(value: bytes) -> str | None:
    try:
        return None if _CONTROL.search(value) else value.decode()
    except UnicodeDecodeError:
        return None


def content_of(value: bytes, limits: Limits) -> str:
    """An image or audio format's name, "tensor", "text" or "binary"."""
    if found := image_format(value):
        return found
    if (found := audio_format(value)) and as_text(value) is None:
        return found
    if _TENSOR_START.match(value) and b"\x12" in value:  # The tag of its shape.
        with suppress(FeatureError):
            parse_tensor(memoryview(value), limits)
            return "tensor"
    return "binary" if as_text(value) is None else "text"


@dataclass
class KeyStats:
    filled: int = 0
    """Records that have a value or, for a feature list, a step."""
    kinds: set[str | None] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)
    """Of the lists that have a kind."""
    steps: set[int] = field(default_factory=set)
    low: float = math.inf
    high: float = -math.inf
    """Of the numbers, NaN aside, or of the sizes of the bytes values."""
    divisor: int = 0
    """The greatest that the sizes of the bytes values share."""
    contents: Counter[str] = field(default_factory=Counter)
    sample: list[Any] = field(default_factory=list)
    known: dict[bytes, tuple[str | None, int]] = field(default_factory=dict)
    """What `add` returned for some short features. Tables repeat their values, and those add nothing."""

    def add(self, feature: Any, limits: Limits) -> tuple[str | None, int]:
        """Returns the feature's kind and length."""
        encoded = feature.SerializeToString()
        if len(encoded) > _LONGEST_KNOWN:
            return self._add(feature, limits)
        if (found := self.known.get(encoded)) is None:
            found = self._add(feature, limits)
            if len(self.known) < _MOST_KNOWN:
                self.known[encoded] = found
        return found

    def _add(self, feature: object, limits: Limits) -> tuple[str | None, int]:
        kind, found = kind_and_values(feature)
        self.kinds.add(kind)
        if kind is None:
            return None, 0
        values = found[:]
        self.lengths.add(len(values))
        if values:
            self.sample = self.sample or list(values[:8])
            if kind == "bytes_list":
                for value in values:
                    self.contents[content_of(value, limits)] += 1
                values = list(map(len, values))
                self.divisor = math.gcd(self.divisor, *values)
            if len(values) > 1 or not self.low <= values[0] <= self.high:
                # A NaN is never less or more than what comes before it.
                self.low, self.high = min(self.low, *values), max(self.high, *values)
        return kind, len(values)

    def merge(self, other: "KeyStats") -> None:
        self.filled += other.filled
        self.kinds |= other.kinds
        self.lengths |= other.lengths
        self.steps |= other.steps
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.divisor = math.gcd(self.divisor, other.divisor)
        self.contents += other.contents

    @property
    def kind_names(self) -> list[str]:
        return sorted(KIND_NAMES[kind] for kind in self.kinds if kind)


@dataclass
class Stats:
    limits: Limits
    records: int = 0
    keys: dict[tuple[str, bool], KeyStats] = field(default_factory=dict)
    """By key and whether that is a feature list's."""

    def add(self, example: Example) -> frozenset[Layout]:
        """Returns the record's layout: its keys with their kinds and lengths."""
        self.records += 1
        layout: list[Layout] = []
        for key, feature in example.features.items():
            stats = self.keys.get((key, False)) or self._of(key, False)
            kind, length = stats.add(feature, self.limits)
            stats.filled += length > 0
            layout.append((key, kind, length))
        for key, steps in example.lists.items():
            stats = self._of(key, True)
            stats.filled += len(steps.feature) > 0
            stats.steps.add(len(steps.feature))
            layout.append((key, frozenset([stats.add(step, self.limits) for step in steps.feature])))
        return frozenset(layout)

    def merge(self, other: "Stats") -> None:
        self.records += other.records
        for key, stats in other.keys.items():
            self._of(*key).merge(stats)

    def _of(self, key: str, is_list: bool) -> KeyStats:
        return self.keys.get((key, is_list)) or self.keys.setdefault((key, is_list), KeyStats())
