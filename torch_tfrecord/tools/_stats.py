"""What a set of records holds under each key."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from .._base.limits import Limits
from .._schema.portable import kind_and_values
from ._examples import Example, content_of

KIND_NAMES = {"bytes_list": "bytes", "float_list": "float", "int64_list": "int64"}
_MOST_KNOWN, _LONGEST_KNOWN = 256, 64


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

    def _add(self, feature: Any, limits: Limits) -> tuple[str | None, int]:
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

    def add(self, example: Example) -> frozenset[tuple[Any, ...]]:
        """Returns the record's layout: its keys with their kinds and lengths."""
        self.records += 1
        layout: list[tuple[Any, ...]] = []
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
