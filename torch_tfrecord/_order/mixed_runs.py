"""Deals a mixture, and tells how far each of its sources has come.

Compressed and remote sources need readers that each keep to a run of records. Runs of the mixture's own
positions would start a late reader in a source's next cycle, and so repeat records early. So each cycle of
each source is cut into one run for each reader, as long as what that reader will draw before the cycle ends.
"""

from bisect import bisect_right
from typing import cast

import numpy as np

from .dealing import Deal, Layout
from .hashing import key_of, keys_for
from .intervals import Intervals
from .mixture import NO_END, Draws, Place
from .schedule import Chunk, Cursor, Round, Schedule
from .stages import Ranges

_MOST_DRAWS = 1 << 48
"""More than any job reads, and few enough for floats to count them exactly."""
_SHORTEST_RUN = 256
"""A source too small for runs of this length is handed out in the order of time."""
_MOST_CELLS = 1 << 18


class MixedSchedule(Schedule):
    _latest: "tuple[Cursor, _Runs] | None" = None

    @property
    def _draws(self) -> Draws:
        return cast(Draws, self.order.stages[0])

    @property
    def _is_in_turn(self) -> bool:
        """Whether a round goes through the draws one after the other. A `shuffle` after `mix` does not."""
        is_only_cut = all(isinstance(stage, Ranges) for stage in self.order.stages[1:])
        return is_only_cut and (self.extent.passes == 1 or self.order.size == self._draws.size)

    @property
    def _cuts_cycles(self) -> bool:
        return self.in_runs and self._is_in_turn and not self.is_released

    def span(self, total: int, layout: Layout) -> int:
        if self._cuts_cycles:
            return _MOST_DRAWS // (layout.ranks * layout.batch_size)
        return super().span(total, layout)

    def places(self, cursor: Cursor) -> tuple[list[Place], bool]:
        """Where the sources stand at the cursor, and whether that is exact or only about as many draws."""
        current = self._round(cursor)
        left = self._left(current, [*(steps for _, steps in current.past), current.first_step])
        ends = self._draws.counts_before(self.extent.first_pass(*cursor[:2]), current.first_deal.total)
        places = []
        for place, own, end in zip(self._draws.places, left, ends):
            later = place.to_come.part([end], [NO_END])
            bounds = np.stack(
                [np.append(own.starts, later.starts), np.append(own.stops, later.stops)], axis=1
            )
            distinct, counts = np.unique(bounds, return_counts=True)  # Runs that touch become one.
            places.append(place._replace(bounds=tuple(distinct[counts == 1][:-1].tolist())))
        return places, not cursor.marks and (self._is_in_turn or not cursor.history)

    def _plain_layouts(self, current: Round) -> int:
        """How many of the round's layouts read the draws as they are, before one has several readers."""
        is_shared = [
            self._cuts_cycles and deal.layout.ranks * deal.layout.workers > 1 for deal in current.deals
        ]
        return [*is_shared, True].index(True)

    def _left(self, current: Round, steps: list[int]) -> list[Intervals]:
        """Each source's numbers that the round still holds, after so many steps on each of its layouts."""
        plain, positions = self._plain_layouts(current), Intervals([0], [current.first_deal.total])
        for deal, taken in zip(current.deals[:plain], steps):
            rest = deal.remaining(taken)
            positions = positions.part(rest.starts, rest.stops)
        draws, first_pass = self._draws, self.extent.first_pass(*current.cursor[:2])
        edges = [*positions.starts.tolist(), *positions.stops.tolist()]
        counts = np.array([draws.counts_before(first_pass, edge) for edge in edges], np.int64)
        starts, stops = counts.reshape(2, len(positions.starts), len(draws.places))
        left = [place.to_come.part(starts[:, n], stops[:, n]) for n, place in enumerate(draws.places)]
        for deal, taken in zip(current.deals[plain:], steps[plain:]):
            left = self._runs(current, deal, left).left_after(taken)
        return left

    def _runs(self, current: Round, deal: Deal, left: list[Intervals]) -> "_Runs":
        key = key_of("runs", self._draws.seed, self.extent.first_pass(*current.cursor[:2]))
        return _Runs(deal, left, list(self._draws.cycles), key)

    def _chunk(self, current: Round, steps: np.ndarray) -> Chunk:
        if self._plain_layouts(current) == len(current.deals):
            return super()._chunk(current, steps)
        if self._latest is None or self._latest[0] != current.cursor:
            left = self._left(current, [taken for _, taken in current.past])
            self._latest = current.cursor, self._runs(current, current.deal, left)
        starts, sizes = current.deal.batches(self.rank, steps)
        ends, first_pass = sizes.cumsum(), self.extent.first_pass(*current.cursor[:2])
        laps, positions = np.divmod(
            (starts - ends + sizes).repeat(sizes) + np.arange(ends[-1]), current.deal.total
        )
        ids, is_new = np.empty_like(positions), laps == 0
        ids[is_new] = self._latest[1].ids(self.rank, steps.repeat(sizes)[is_new], positions[is_new])
        ids[~is_new] = self.order.ids(positions[~is_new] % self.order.size, first_pass)
        return Chunk(ids, ends.tolist(), [(first_pass, slice(None))], self._first_draws(laps))


class _Runs:
    """One layout's draws of the numbers that are `left` of each source.

    Sources alternate evenly along a reader's positions, so that its count of draws from each at any step is
    arithmetic. An index is a place among a source's numbers that are left. Time goes by step, then by rank.
    """

    def __init__(self, deal: Deal, left: list[Intervals], cycles: list[int], key: int) -> None:
        self._deal, self._left, self._cycles = deal, left, cycles
        self._starts, stops = (edges.ravel().clip(0, deal.total) for edges in deal.runs(0))
        self._lengths = stops - self._starts
        # Each reader begins at a random point of its run, or all could draw from one source in the same step.
        self._turns = (keys_for(key, np.arange(len(stops))) >> np.uint64(1)).astype(np.int64)
        self._turns %= self._lengths.clip(1)
        self._behind = self._spread(self._starts + self._turns) + self._spread(self._starts)
        self._steps = min(deal.steps, _MOST_DRAWS // (deal.layout.ranks * deal.layout.batch_size))
        self._cuts: dict[tuple[int, int], np.ndarray] = {}

    def ids(self, rank: int, steps: np.ndarray, positions: np.ndarray) -> np.ndarray:
        readers = rank * self._deal.layout.workers + steps % self._deal.layout.workers
        taken = positions - self._starts[readers]
        before = self._counts(taken, readers)
        sources, ids = (self._counts(taken + 1, readers) - before).argmax(axis=0), np.empty_like(positions)
        for source in np.unique(sources).tolist():
            own = sources == source
            find = self._indices_in_time if self._is_small(source) else self._indices_in_runs
            indices = find(source, steps[own], readers[own], before[source, own])
            ids[own] = self._left[source][indices] * len(self._left) + source
        return ids

    def left_after(self, steps: int) -> list[Intervals]:
        left = []
        for source, (numbers, counts) in enumerate(zip(self._left, self._counts_at(steps))):
            done = int(counts.sum())
            if self._is_small(source) or done == numbers.size:
                left.append(numbers.part([done], [NO_END]))
            else:
                _, shifts, ends = self._cycle_at(source, done)
                stops = ends + shifts
                left.append(numbers.part([*(counts + shifts), stops[-1]], [*stops, NO_END]))
        return left

    def _is_small(self, source: int) -> bool:
        cycle = self._cycles[source]
        return cycle < _SHORTEST_RUN * len(self._starts) and self._left[source].size > 2 * cycle

    def _indices_in_time(
        self, source: int, steps: np.ndarray, readers: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """`counts` has each draw's number among its reader's. What other readers drew earlier is added."""
        distinct, rows = np.unique(steps, return_inverse=True)
        workers, others = self._deal.layout.workers, []
        rank = readers[0] // workers
        for part in np.array_split(distinct, 1 + len(distinct) * len(self._starts) // _MOST_CELLS):
            taken = self._deal.taken_before(part)
            taken[:, :rank] = self._deal.taken_before(part + 1)[:, :rank]
            taken[np.arange(len(part)), rank, part % workers] = 0
            others.append(self._counts(taken.reshape(len(part), -1))[source].sum(axis=1))
        return counts + np.concatenate(others)[rows]

    def _indices_in_runs(
        self, source: int, steps: np.ndarray, readers: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        indices, index = np.full_like(counts, -1), int(self._counts_at(steps[0])[source].sum())
        while (indices < 0).any():
            index, shifts, ends = self._cycle_at(source, index)
            here = (indices < 0) & (counts < ends[readers])
            indices[here] = counts[here] + shifts[readers[here]]
        return indices

    def _cycle_at(self, source: int, index: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Of the cycle that holds an index: the index past it, what each reader adds to its count of draws
        to get an index in its own run, and each reader's count when the cycle ends."""
        numbers, cycle = self._left[source], self._cycles[source]
        first = int(numbers[np.array([index])][0]) // cycle * cycle
        start, stop = numbers.count_below(first), numbers.count_below(first + cycle)
        begins, ends = self._counts_when(source, start), self._counts_when(source, stop)
        return stop, start + (ends - begins).cumsum() - ends, ends

    def _counts_when(self, source: int, total: int) -> np.ndarray:
        """Each reader's draws from a source, at the moment when all have drawn `total` from it."""
        if (source, total) not in self._cuts:
            steps = range(self._steps + 1)
            step = bisect_right(steps, total, key=lambda step: self._counts_at(step)[source].sum()) - 1
            before = self._counts_at(step)[source]
            gains = self._counts_at(step + 1)[source] - before
            if len(self._cuts) > 4 * len(self._left):
                self._cuts.clear()
            self._cuts[source, total] = before + (total - before.sum() - gains.cumsum() + gains).clip(
                0, gains
            )
        return self._cuts[source, total]

    def _counts_at(self, step: int) -> np.ndarray:
        return self._counts(self._deal.taken_before(np.array([step])).ravel())

    def _counts(self, taken: np.ndarray, readers: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each source: how many of the first `taken` draws of these readers are from it."""
        start, length, turn = self._starts[readers], self._lengths[readers], self._turns[readers]
        end = turn + np.minimum(taken, length)
        ahead = self._spread(start + np.minimum(end, length)) + self._spread(start + (end - length).clip(0))
        behind = self._behind[:, readers]
        return ahead - (behind if taken.ndim == 1 else behind[:, None])

    def _spread(self, positions: np.ndarray) -> np.ndarray:
        """For each source: how many of the positions below these are its own.

        The rarest takes its share first, and each other its share of what is left, so no count ever falls.
        """
        sizes = [numbers.size for numbers in self._left]
        counts, rest = np.zeros((len(sizes), *positions.shape), np.int64), sum(sizes)
        for source in np.argsort(sizes, kind="stable").tolist():
            counts[source] = positions * (sizes[source] / max(1, rest)) + 0.5
            positions, rest = positions - counts[source], rest - sizes[source]
        return counts
