"""Deals positions to ranks and workers, a batch a step, so that ranks take equally many steps."""

from typing import Literal, NamedTuple

import numpy as np

from .intervals import Intervals

Remainder = Literal["pad", "drop", "keep"]


class Layout(NamedTuple):
    ranks: int
    workers: int
    """Step `s` of a rank is read by its worker `s % workers`."""
    batch_size: int
    ending: str
    """A `Remainder`, or "drop_last"."""


class Deal:
    """Steps come in segments of `span`. In each, every worker of every rank reads one contiguous run.

    With a span of 1, step `s` gives rank `r` batch number `s * ranks + r`.
    """

    def __init__(self, total: int, layout: Layout, span: int) -> None:
        ranks, workers, size, ending = layout
        self.total, self.layout, self._ranks, self._size = total, layout, ranks, size
        self._span = 1 if span == 1 else -(-span // workers) * workers
        self._workers = 1 if self._span == 1 else workers
        self._full, rest = divmod(total, ranks * size)
        shares = np.zeros(0, np.int64)
        if rest and ending != "drop_last":
            if ranks > 1 and size > 1 and self._full:
                # Two steps share the rest, since a last batch of one would break batch normalisation.
                self._full, rest = self._full - 1, rest + ranks * size
            slots = ranks * -(-rest // (ranks * size))
            if rest >= slots or ending == "keep":
                shares = rest // slots + (np.arange(slots) < rest % slots)
            elif ending == "pad":
                shares = np.ones(slots, np.int64)
        self._tail = shares.reshape(-1, ranks)
        """The size of each rank's batch at each step after the full ones."""
        self.steps = self._full + len(self._tail)
        self.padding = max(0, int(shares.sum()) - rest)

    def steps_of(self, rank: int) -> int:
        return self._full + int(np.count_nonzero(self._tail[:, rank]))

    def batches(self, rank: int, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first position and the size of each of these steps' batches. Padding lies past `total`."""
        late = np.flatnonzero(steps >= self._full)
        sizes = np.full(len(steps), self._size)
        sizes[late] = self._tail[steps[late] - self._full, rank]
        if self._span == 1:
            starts = (steps * self._ranks + rank) * self._size
        else:
            segments, within = np.divmod(steps, self._span)
            starts = within // self._workers * self._size
            for segment in np.unique(segments).tolist():
                rows = segments == segment
                starts[rows] += self.runs(segment * self._span)[0][rank, steps[rows] % self._workers]
        for row, step in zip(late, steps[late].tolist()):
            first = step - step % self._span
            starts[row] = (self.runs(first)[0] + self._taken(first, step))[rank, step % self._workers]
        return starts, sizes

    def remaining(self, steps: int) -> Intervals:
        """The positions left once every rank has taken this many steps."""
        first = steps - steps % self._span
        starts, stops = self.runs(first)
        starts = np.append(starts + self._taken(first, steps), stops[-1, -1])
        return Intervals(starts, np.minimum(np.append(stops, self.total), self.total))

    def cuts(self, start: int, stop: int) -> np.ndarray | None:
        """Where runs begin, strictly between these positions."""
        if self._span == 1:
            return None
        length = self._span * self._ranks * self._size
        segments = range(max(0, start // length - 1), min(stop // length + 2, -(-self.steps // self._span)))
        found = np.unique([self.runs(segment * self._span)[0] for segment in segments])
        return found[(found > start) & (found < min(stop, self.total))]

    def taken_before(self, steps: np.ndarray) -> np.ndarray:
        """For each of these steps, how many positions each `[rank, worker]` has read before it."""
        turns = np.minimum(steps, self._full)[:, None] - np.arange(self._workers)
        taken = (-(-turns // self._workers) * self._size)[:, None].repeat(self._ranks, axis=1)
        for step, sizes in enumerate(self._tail, self._full):
            taken[steps > step, :, step % self._workers] += sizes
        return taken

    def runs(self, first: int) -> tuple[np.ndarray, np.ndarray]:
        """The start and stop of each `[rank, worker]` in the segment whose first step this is."""
        lengths = self._taken(first, first + self._span)
        stops = self._taken(0, first).sum() + lengths.cumsum().reshape(lengths.shape)
        return stops - lengths, stops

    def _taken(self, first: int, stop: int) -> np.ndarray:
        """How many positions each `[rank, worker]` reads in these steps."""
        before, after = self.taken_before(np.array([first, stop]))
        return after - before
