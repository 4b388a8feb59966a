"""A sequence of integers made of runs."""

import numpy as np
from numpy.typing import ArrayLike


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
