"""Which steps of a record get a window, and which items a window holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from .hashing import key_of, keys_for, scramble, uniforms
from .runs import expanded, offsets_from, run_sums
from .stages import Stage

Rule = tuple[int, ...] | int | str
"""Offsets from a window's step; one offset, for an item with no time axis; or "first", "last" or "future"."""

_ROUNDS = 16


@dataclass(frozen=True)
class Grid:
    """The steps that get a window, when windows reach from `before` steps back to `after` steps ahead."""

    stride: int
    edges: str
    before: int
    after: int

    @classmethod
    def of(cls, rules: list[Rule], stride: int, edges: str) -> "Grid":
        offsets = [0] + [n for rule in rules if not isinstance(rule, str) for n in np.ravel(rule).tolist()]
        must_fit = edges in ("drop", "loop")
        return cls(stride, edges, -min(offsets) * must_fit, max(offsets) * must_fit)

    def runs(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For records of these lengths: the first step that gets a window, and how many do."""
        first = self.before + -self.before % self.stride
        counts = np.maximum(0, -((first + self.after - steps) // self.stride))
        is_looped = (counts == 0) & (steps > 0) & (self.edges == "loop")
        # A looped window begins with the record's first item.
        return np.where(is_looped, self.before % np.maximum(steps, 1), first), counts + is_looped

    def restricted(
        self, steps: np.ndarray, where: np.ndarray, places: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The steps that `where` keeps, and how many each record has. A record's flags begin at its place."""
        firsts, counts = self.runs(steps)
        times = firsts.repeat(counts) + expanded(np.zeros_like(counts), counts) * self.stride
        kept = where[places.repeat(counts) + times]
        return times[kept], run_sums(kept, offsets_from(counts))

    def items(
        self, rule: Rule, times: np.ndarray, steps: np.ndarray, keys: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row of items for each window, and which of them stand in for one past an end."""
        if rule == "future":
            assert keys is not None
            draws = uniforms(scramble(keys ^ np.uint64(key_of("future"))), 1)[:, 0]
            later = times + 1 + (draws * (steps - times - 1)).astype(np.int64)
            wanted = np.minimum(later, steps - 1)[:, None]
        elif isinstance(rule, str):
            wanted = (steps[:, None] - 1) * (rule == "last")
        else:
            wanted = times[:, None] + np.ravel(rule)
        items = wanted % steps[:, None] if self.edges == "loop" else wanted.clip(0, steps[:, None] - 1)
        is_pad = items != wanted
        # What will be zeroed comes from the window's own step, so a bad item elsewhere does not matter.
        return np.where(is_pad, times[:, None], items) if self.edges == "zero" else items, is_pad


class Firsts(Protocol):
    def __getitem__(self, name: str, /) -> np.ndarray:
        """Under "firsts": the number of each record's first window, then the count. Every record has one."""


@dataclass
class PerRecord(Stage):
    """`count` windows from each record, drawn anew in each epoch or else evenly spaced."""

    table: Firsts | Mapping[str, np.ndarray]
    count: int
    is_random: bool
    seed: int = 0

    def __post_init__(self) -> None:
        self.size = (len(self.table["firsts"]) - 1) * self.count

    def inputs(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        records, draws = np.divmod(positions, self.count)
        firsts = self.table["firsts"][records]
        sizes = self.table["firsts"][records + 1] - firsts
        if not self.is_random:
            return firsts + (2 * draws + 1) * sizes // (2 * self.count)
        rounds, draws = np.divmod(draws, sizes)
        keys = keys_for(key_of("windows", self.seed, epoch), records) + rounds.astype(np.uint64)
        return firsts + _permuted(draws, sizes, scramble(keys))

    @property
    def has_repeats(self) -> bool:
        return self.count > 1

    def repeats(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        """A record with fewer windows than `count` gives some of them again."""
        records, draws = np.divmod(positions, self.count)
        sizes = self.table["firsts"][records + 1] - self.table["firsts"][records]
        if self.is_random:
            return draws // sizes
        is_again = (2 * draws + 1) * sizes // (2 * self.count) == (2 * draws - 1) * sizes // (2 * self.count)
        return draws * is_again

    def signature(self) -> tuple[object, ...]:
        return "per record", self.count, self.is_random, self.seed

    def boundaries(self, before: np.ndarray) -> np.ndarray:
        return self.table["firsts"].searchsorted(before) * self.count

    def seeded(self, seed: int) -> "PerRecord":
        return replace(self, seed=seed)


def _permuted(places: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each place's image in a permutation of its own size and key, by the swap-or-not shuffle."""
    moduli = sizes.astype(np.uint64)
    places = (places.astype(np.uint64) + keys % moduli) % moduli
    for _ in range(_ROUNDS):
        keys = scramble(keys)
        partners = (keys % moduli + moduli - places) % moduli
        # Both of a pair get the same coin, so they swap or stay together.
        coins = scramble(keys + np.uint64(1) + np.maximum(places, partners)) & np.uint64(1)
        places = np.where(coins, partners, places)
    return places.astype(np.int64)
