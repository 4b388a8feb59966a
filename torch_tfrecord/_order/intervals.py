"""A sequence of integers made of runs."""

import numpy as np
from numpy.typing import ArrayLike

from .runs import expanded


class Intervals:
    def __init__(self, starts: ArrayLike, stops: ArrayLike) -> None:
        starts, stops = np.asarray(starts, np.int64), np.asarray(stops, np.int64)
        self.starts, self.stops = starts[stops > starts], stops[stops > starts]
        self.firsts = np.append(0, (self.stops - self.starts).cumsum())
        """The position of each run's first integer, then the count."""

    @property
    def size(self) -> int:
        return int(self.firsts[-1])

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        run = self.firsts.searchsorted(positions, "right") - 1
        return positions + (self.starts - self.firsts[:-1])[run]

    def part(self, starts: ArrayLike, stops: ArrayLike) -> "Intervals":
        """The integers at these runs of positions."""
        wanted = Intervals(starts, np.minimum(stops, self.size))
        first_runs = self.firsts.searchsorted(wanted.starts, "right") - 1
        counts = self.firsts.searchsorted(wanted.stops) - first_runs
        runs = expanded(first_runs, counts)
        shifts = (self.starts - self.firsts[:-1])[runs]
        return Intervals(
            np.maximum(self.starts[runs], wanted.starts.repeat(counts) + shifts),
            np.minimum(self.stops[runs], wanted.stops.repeat(counts) + shifts),
        )

    def count_below(self, value: int) -> int:
        return int((np.minimum(self.stops, value) - self.starts).clip(0).sum())
