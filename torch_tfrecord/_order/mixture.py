"""Which source each draw of a mixture comes from, and which of that source's draws it is."""

import copy
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .hashing import key_of
from .intervals import Intervals
from .permutation import permute
from .stages import Stage

_PERIOD = 4096
_KEPT_PERIODS = 1024
"""32 MiB. A shuffle comes back to each period many times."""
NO_END = 1 << 62


class Place(NamedTuple):
    """Where one source stands. Its records are numbered on from one cycle through it to the next."""

    bounds: tuple[int, ...] = (0,)
    """The start and stop of each run of numbers that is still to come. The last run has no stop."""
    first_cycle: int = 0
    """The epoch of the source's own order that its first cycle follows."""
    is_released: bool = False
    """Whether a release before 0.3.0 began to read it, so that it keeps that release's order."""

    @property
    def to_come(self) -> Intervals:
        return Intervals(self.bounds[::2], [*self.bounds[1::2], NO_END])

    @property
    def drawn(self) -> int:
        return sum(self.bounds[::2]) - sum(self.bounds[1::2])


class Origin(NamedTuple):
    """Where each source, known by its digest, stood at the start of an epoch."""

    epoch: int
    places: dict[str, Place]


class Draws(Stage):
    """Gives `number * len(weights) + source`, where `number` counts that source's draws over all epochs.

    Each period of draws holds every source's exact share, in a shuffled order, so a draw's number is
    known without replaying the ones before it.
    """

    def __init__(self, weights: Sequence[float], size: int, seed: int, cycles: Sequence[int]) -> None:
        """`cycles` has the number of records of each source."""
        self.size, self.seed, self._weights = size, seed, [float(weight) for weight in weights]
        exact = [Fraction(weight) for weight in self._weights]
        self._shares = [weight and weight / sum(exact[n:]) for n, weight in enumerate(exact)]
        self.cycles, self.places, self._first_pass = cycles, [Place()] * len(cycles), 0
        self._recent: dict[tuple[int, int], np.ndarray] = {}

    def going_on(self, places: list[Place], first_pass: int) -> "Draws":
        """With the sources in these places at the start of that pass."""
        other = copy.copy(self)
        other.places, other._first_pass, other._recent = places, first_pass, {}
        return other

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_recent": {}}

    def inputs(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        found = np.empty_like(positions)
        periods, offsets = np.divmod(positions, _PERIOD)
        order = periods.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(periods[order])) + 1) if len(order) else ():
            found[rows] = self._kept_period(epoch, int(periods[rows[0]]))[offsets[rows]]
        for source, place in enumerate(self.places):
            if place.bounds != (0,):
                own = found % len(self.places) == source
                found[own] = place.to_come[found[own] // len(self.places)] * len(self.places) + source
        return found

    def counts_before(self, epoch: int, position: int) -> np.ndarray:
        """How many draws each source has had since its place. The position may lie in a later pass."""
        passes, within = divmod(position, max(1, self.size))
        period, offset = divmod(within, _PERIOD)
        counts = self._counts(self._draws_before(epoch) + position - offset)
        if offset:
            sources = self._kept_period(epoch + passes, period)[:offset] % len(counts)
            counts += np.bincount(sources, minlength=len(counts))
        return counts

    def _draws_before(self, epoch: int) -> int:
        # Passes of an endless repeat have huge numbers, and ids must fit in 64 bits.
        return (epoch - self._first_pass) * self.size % (NO_END // len(self._weights) - self.size)

    def _kept_period(self, epoch: int, period: int) -> np.ndarray:
        if (draws := self._recent.get((epoch, period))) is None:
            if len(self._recent) >= _KEPT_PERIODS:
                self._recent = {}
            self._recent[epoch, period] = draws = self._period(epoch, period)
        return draws

    def _period(self, epoch: int, period: int) -> np.ndarray:
        before = self._draws_before(epoch)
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

    def signature(self) -> tuple[object, ...]:
        return "mix", self.size, self.seed, self._weights

    def reseeded(self, seed: int) -> "Draws":
        return Draws(self._weights, self.size, seed, self.cycles)
