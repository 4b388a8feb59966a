"""Which source each draw of a mixture comes from, and which of that source's draws it is."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .hashing import key_of
from .permutation import permute
from .stages import Stage

_PERIOD = 4096
_KEPT_PERIODS = 1024
"""32 MiB. A shuffle comes back to each period many times."""


class Draws(Stage):
    """Gives `number * len(weights) + source`, where `number` counts that source's draws over all epochs.

    Each period of draws holds every source's exact share, in a shuffled order, so a draw's number is
    known without replaying the ones before it.
    """

    def __init__(self, weights: Sequence[float], size: int, seed: int) -> None:
        self.size, self.seed, self._weights = size, seed, [float(weight) for weight in weights]
        exact = [Fraction(weight) for weight in self._weights]
        self._shares = [weight and weight / sum(exact[n:]) for n, weight in enumerate(exact)]
        self._recent: dict[tuple[int, int], np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_recent": {}}

    def inputs(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        found = np.empty_like(positions)
        periods, offsets = np.divmod(positions, _PERIOD)
        order = periods.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(periods[order])) + 1) if len(order) else ():
            if (draws := self._recent.get(key := (epoch, int(periods[rows[0]])))) is None:
                if len(self._recent) >= _KEPT_PERIODS:
                    self._recent = {}
                self._recent[key] = draws = self._period(*key)
            found[rows] = draws[offsets[rows]]
        return found

    def _period(self, epoch: int, period: int) -> np.ndarray:
        # Passes of an endless repeat have huge numbers, and ids must fit in 64 bits.
        before = epoch * self.size % ((1 << 62) // len(self._weights) - self.size)
        start, stop = period * _PERIOD, min(self.size, (period + 1) * _PERIOD)
        firsts = self._counts(before + start)
        counts = self._counts(before + stop) - firsts
        shuffled = permute(np.arange(stop - start), stop - start, key_of("mix", self.seed, epoch, period))
        sources = np.arange(len(counts)).repeat(counts)[shuffled]
        numbers, shifts = np.empty_like(sources), (firsts - counts.cumsum() + counts).repeat(counts)
        numbers[sources.argsort(kind="stable")] = np.arange(len(sources)) + shifts
        return numbers * len(counts) + sources

    def _counts(self, draws: int) -> np.ndarray:
        """Each source takes its share of what the earlier ones left, so no count ever falls."""
        counts = []
        for share in self._shares:
            counts.append(int(draws * share + Fraction(1, 2)))
            draws -= counts[-1]
        return np.array(counts, np.int64)

    def signature(self) -> tuple[Any, ...]:
        return "mix", self.size, self.seed, self._weights

    def reseeded(self, seed: int) -> "Draws":
        return Draws(self._weights, self.size, seed)
