"""What one reader reads in one epoch, from any point in it. The rules for an epoch's end are all here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .dealing import Deal, Layout
from .intervals import Intervals
from .mixture import Origin
from .order import Order

_ENDLESS = 1 << 61
_ENDLESS_STRIDE = 1 << 40
_SHORT_EPOCH = 1 << 18


@dataclass(frozen=True)
class Extent:
    """An epoch is `rounds` rounds, each dealt and batched by itself. A round is `passes` passes over the
    order, cut off after `limit` records. None means no end."""

    passes: int | None = 1
    limit: int | None = None
    rounds: int | None = 1
    last_limit: int | None = None
    """A further limit on the last round."""

    def records(self, size: int, round_number: int = 0) -> int:
        whole = size * self.passes if self.passes is not None else _ENDLESS if size else 0
        last = self.last_limit if round_number + 1 == self.rounds else None
        return min(each for each in (whole, self.limit, last) if each is not None)

    def total(self, size: int) -> int | None:
        if self.rounds == 0 or not (each := self.records(size)):
            return 0
        if self.rounds is None or each == _ENDLESS:
            return None
        return each * (self.rounds - 1) + self.records(size, self.rounds - 1)

    def repeated(self, times: int | None, is_batched: bool) -> "Extent":
        before = self.rounds if is_batched else self.passes
        product = 0 if 0 in (before, times) else None if before is None or times is None else before * times
        return replace(self, rounds=product) if is_batched else replace(self, passes=product)

    def cut(self, count: int, size: int, batch: int, drop_last: bool) -> "Extent":
        """With only its first `count` batches, over an order of this size."""
        records = self.records(size)
        if self.rounds == 1:
            return replace(self, limit=min(count * batch, records))
        per_round = records // batch if drop_last else -(-records // batch)
        rounds = -(-count // per_round) if per_round else 0
        if self.rounds is not None and rounds > self.rounds:
            return self
        last = min((count - (rounds - 1) * per_round) * batch, self.records(size, rounds - 1))
        return replace(self, rounds=rounds, last_limit=last)

    def first_pass(self, epoch: int, round_number: int) -> int:
        """Every pass has its own number, from which its shuffle and its crops come."""
        return (epoch * (self.rounds or _ENDLESS_STRIDE) + round_number) * (self.passes or _ENDLESS_STRIDE)


class Cursor(NamedTuple):
    """A point in training."""

    epoch: int
    round: int = 0
    history: tuple[tuple[Layout, int], ...] = ()
    """Each layout used in this round, and the steps taken on it."""
    marks: tuple[object, ...] = ()
    """After a filter, which has no steps to count: how far each of this rank's workers has come."""
    turn: int = 0
    """With `marks`, the worker whose item is next."""
    seed: int = 0
    """The default seed, which stands in where the pipeline was given none."""
    is_released: bool = False
    """Whether a release before 0.3.0 began this epoch, which then ends in that release's order."""
    origin: Origin | None = None
    """Where the sources of a mixture stood when it was last changed."""

    def start_of(self, epoch: int) -> "Cursor":
        """The start of another epoch of the same run."""
        return Cursor(epoch, seed=self.seed, origin=self.origin)

    @property
    def is_under_way(self) -> bool:
        return bool(self.round or self.history or self.marks)


class Chunk(NamedTuple):
    """Consecutive steps of one reader."""

    ids: np.ndarray
    ends: list[int]
    """Where each step's batch ends in `ids`."""
    passes: list[tuple[int, slice | np.ndarray]]
    """Each pass's number, and which of `ids` are from it."""
    draws: np.ndarray | None = None
    """Tells apart the draws of one record in a pass. See `Order.ids`."""

    def steps(self, first: int, stop: int) -> "Chunk":
        start = self.ends[first - 1] if first else 0
        rows = slice(start, self.ends[stop - 1])
        passes = [(number, own if isinstance(own, slice) else own[rows]) for number, own in self.passes]
        draws = None if self.draws is None else self.draws[rows]
        return Chunk(self.ids[rows], [end - start for end in self.ends[first:stop]], passes, draws)


class Round:
    """What is left of a round after the layouts in the cursor, dealt for the layout of the schedule."""

    def __init__(self, schedule: "Schedule", cursor: Cursor) -> None:
        self.cursor, self.first_step = cursor, 0
        self.past = cursor.history
        if self.past and self.past[-1][0] == schedule.layout:
            self.past, self.first_step = self.past[:-1], self.past[-1][1]
        total = schedule.extent.records(schedule.order.size, cursor.round)
        self.leftovers: list[Intervals] = []
        self.deals: list[Deal] = []
        for layout, steps in [*self.past, (schedule.layout, None)]:
            total = self._dealt(total, layout)
            self.deals.append(Deal(total, layout, schedule.span(total, layout)))
            if steps is not None:
                self.leftovers.append(self.deals[-1].remaining(steps))
                total = self.leftovers[-1].size
        self.first_deal, self.deal = self.deals[0], self.deals[-1]

    def _dealt(self, total: int, layout: Layout) -> int:
        """How many positions a layout deals, when this many are left to it."""
        return total


class Schedule:
    """With `in_runs`, each reader takes a contiguous run of the order rather than every n-th batch."""

    tells_draws_apart = False
    is_released = False
    """Whether to deal as the releases before 0.3.0 did."""

    def __init__(self, order: Order, extent: Extent, in_runs: bool, layout: Layout, rank: int) -> None:
        self.order, self.extent, self.in_runs, self.rank = order, extent, in_runs, rank
        self.layout = layout if in_runs else layout._replace(workers=1)

    def span(self, total: int, layout: Layout) -> int:
        """For how many steps a reader keeps to one run."""
        if not self.in_runs or layout.ranks * layout.workers == 1:
            return 1
        return max(2, -(-min(total, self.order.size) // (layout.ranks * layout.batch_size)))

    def steps_left(self, cursor: Cursor) -> int | None:
        """For this rank, in the cursor's epoch. None if that has no end."""
        rounds, total = self.extent.rounds, self.extent.total(self.order.size)
        if total == 0 or (rounds is None and not self._steps_in(Cursor(0))):
            return 0
        if total is None or rounds is None:
            return None
        later = rounds - 1 - cursor.round
        ahead = (
            (later - 1) * self._steps_in(Cursor(0)) + self._steps_in(Cursor(0, rounds - 1)) if later else 0
        )
        return self._steps_in(cursor) + ahead

    @property
    def ranks_drift(self) -> bool:
        """Whether some ranks begin the next round sooner than others."""
        deal = self._round(Cursor(0)).deal
        return self.extent.rounds != 1 and deal.steps_of(0) != deal.steps_of(self.layout.ranks - 1)

    @property
    def pads(self) -> bool:
        """Whether a whole epoch has records that come twice so that ranks take equal steps."""
        rounds = {0, max(0, (self.extent.rounds or 1) - 1)}
        return any(self._round(Cursor(0, number)).deal.padding for number in rounds)

    def padded_steps(self, cursor: Cursor) -> set[int]:
        """Which of this rank's steps from the cursor on, in its round, only repeat a record."""
        current = self._round(cursor)
        last = current.deal.steps_of(self.rank)
        steps = np.arange(max(current.first_step, last - self.layout.ranks * self.layout.workers), last)
        is_padding = current.deal.batches(self.rank, steps)[0] >= current.deal.total
        return set((steps[is_padding] - current.first_step).tolist())

    def advanced(self, cursor: Cursor, steps: int) -> Cursor:
        """The cursor this many steps on. An epoch ends when its last batch is handed out."""
        if (left := self.steps_left(cursor)) is not None and steps >= left:
            return cursor.start_of(cursor.epoch + 1)
        if steps >= (here := self._steps_in(cursor)):
            rounds, steps = divmod(steps - here, self._steps_in(Cursor(0)))
            cursor = cursor._replace(round=cursor.round + 1 + rounds, history=())
        current = self._round(cursor)
        return (
            cursor._replace(history=(*current.past, (self.layout, current.first_step + steps)))
            if steps
            else cursor
        )

    def chunks(self, cursor: Cursor, worker: int, workers: int, most_records: int) -> Iterator[Chunk]:
        """Of the steps from `cursor` on, every `workers`-th one, starting with number `worker`."""
        if self.steps_left(cursor) == 0:
            return
        count = self._steps_per_chunk(most_records)
        # Chunks grow from one step, so that the first batch never waits for the ids of many others.
        length = 1 if self.order.size > _SHORT_EPOCH else count
        while cursor.round != self.extent.rounds:
            current = self._round(cursor)
            steps = range(current.first_step, current.deal.steps_of(self.rank))
            own = steps[worker::workers]
            while own:
                part, own, length = own[:length], own[length:], min(4 * length, count)
                yield self._chunk(current, np.arange(part.start, part.stop, part.step))
            cursor, worker = Cursor(cursor.epoch, cursor.round + 1), (worker - len(steps)) % workers

    def _round(self, cursor: Cursor) -> Round:
        return Round(self, cursor)

    def _steps_per_chunk(self, most_records: int) -> int:
        return max(1, min(most_records, 8 * self.order.size) // self.layout.batch_size)

    def _steps_in(self, cursor: Cursor) -> int:
        current = self._round(cursor)
        return max(0, current.deal.steps_of(self.rank) - current.first_step)

    def _chunk(self, current: Round, steps: np.ndarray) -> Chunk:
        starts, sizes = current.deal.batches(self.rank, steps)
        ends = sizes.cumsum()
        positions = (starts - ends + sizes).repeat(sizes) + np.arange(ends[-1])
        laps = np.zeros_like(positions)
        if positions.max() >= current.deal.total:
            laps, positions = np.divmod(positions, current.deal.total)
        for leftover in reversed(current.leftovers):
            positions = leftover[positions]
        size, first_pass = self.order.size, self.extent.first_pass(*current.cursor[:2])
        numbers = positions // size
        is_one_pass = numbers.min() == numbers.max()
        passes: list[tuple[int, slice | np.ndarray]] = []
        draws = self._first_draws(laps)
        for number in [int(numbers[0])] if is_one_pass else np.unique(numbers).tolist():
            rows, start = slice(None) if is_one_pass else numbers == number, number * size
            # Which records a `take` leaves in a pass must not depend on the layout.
            is_whole = start + size <= current.first_deal.total
            cuts = current.first_deal.cuts(start, start + size) if self.order.window and is_whole else None
            cuts = None if cuts is None else cuts - start
            own = None if draws is None else draws[rows]
            positions[rows] = self.order.ids(positions[rows] - start, first_pass + number, cuts, own)
            if draws is not None:
                draws[rows] = own
            passes.append((first_pass + number, rows))
        return Chunk(positions, ends.tolist(), passes, draws)

    def _first_draws(self, laps: np.ndarray) -> np.ndarray | None:
        """`laps` is 0 except for padding, which must not get the crop that the record has elsewhere."""
        return laps.astype(np.uint64) if self.tells_draws_apart else None
