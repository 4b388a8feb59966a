"""Deals batches that are formed before the ranks are known, and may differ in size."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .dealing import Layout
from .order import Order
from .schedule import Chunk, Cursor, Extent, Round, Schedule
from .stages import Pick


class Batches(ABC):
    """The batches of a pass over a dataset. Every pass has as many."""

    count: int
    records: int
    window: int = 0
    """If not 0, neighbouring batches come from about this many records that are stored together."""

    @abstractmethod
    def sizes(self, numbers: np.ndarray, pass_number: int) -> np.ndarray:
        """Of the batches with these numbers. None is empty."""

    @abstractmethod
    def ids(
        self, numbers: np.ndarray, rows: np.ndarray, pass_number: int, draws: np.ndarray | None
    ) -> np.ndarray:
        """For each `i`, the record at row `rows[i]` of batch `numbers[i]`. `Order.ids` describes `draws`."""

    @abstractmethod
    def signature(self) -> object:
        """Plain values that are equal for the same batches."""

    def released(self) -> "Batches":
        """As releases before 0.3.0 formed them, for the epoch that one of their states is in."""
        return self

    def reseeded(self, seed: int) -> "Batches":
        """With another default seed, in a pipeline that was given none."""
        return self


class ListedBatches(Batches):
    """Runs of an order. `offsets` has where each begins, and then the order's size."""

    def __init__(self, order: Order, offsets: np.ndarray) -> None:
        self._order, self._offsets = order, offsets
        self.count, self.records = len(offsets) - 1, order.size

    def sizes(self, numbers: np.ndarray, pass_number: int) -> np.ndarray:
        return self._offsets[numbers + 1] - self._offsets[numbers]

    def ids(
        self, numbers: np.ndarray, rows: np.ndarray, pass_number: int, draws: np.ndarray | None
    ) -> np.ndarray:
        return self._order.ids(self._offsets[numbers] + rows, pass_number, None, draws)

    def signature(self) -> object:
        return self._order.signature(), Pick(self._offsets).signature()


class UnevenSchedule(Schedule):
    """A position here is a whole batch, or a piece of one of the last ones. A step takes one position."""

    def __init__(self, batches: Batches, extent: Extent, in_runs: bool, layout: Layout, rank: int) -> None:
        super().__init__(Order(batches.count), extent, in_runs, layout._replace(batch_size=1), rank)
        self.batches = batches

    def _round(self, cursor: Cursor) -> "_SplitRound":
        return _SplitRound(self, cursor)

    def _steps_per_chunk(self, most_records: int) -> int:
        return max(1, most_records * self.batches.count // max(1, self.batches.records))

    def _chunk(self, current: Any, steps: np.ndarray) -> Chunk:
        laps, positions = np.divmod(current.deal.batches(self.rank, steps)[0], current.deal.total)
        numbers, starts, stops = current.pieces(len(current.tails) - 1, positions)
        sizes, ends = stops - starts, (stops - starts).cumsum()
        rows = (stops - ends).repeat(sizes) + np.arange(ends[-1])
        draws = self._first_draws(laps.repeat(sizes))
        ids = self.batches.ids(numbers.repeat(sizes), rows, current.pass_number, draws)
        return Chunk(ids, ends.tolist(), [(current.pass_number, slice(None))], draws)


class _SplitRound(Round):
    """Each layout of the round splits the last pieces that were left to it, until its ranks are even.

    A piece is a batch's number, its first row and the row past its last; many are `[3, n]`.
    """

    def __init__(self, schedule: UnevenSchedule, cursor: Cursor) -> None:
        self._batches, self.pass_number = schedule.batches, schedule.extent.first_pass(*cursor[:2])
        self.tails: list[tuple[int, np.ndarray]] = []
        """For each layout: how many positions it leaves as they are, and the pieces that follow those."""
        super().__init__(schedule, cursor)

    def _dealt(self, total: int, layout: Layout) -> int:
        missing, last = -total % layout.ranks, np.empty((3, 0), np.int64)
        while (room := (last[2] - last[1] - 1).sum()) < missing and last.shape[1] < total:
            first = max(0, total - max(missing, 2 * last.shape[1]))
            last = self._given_to(len(self.tails), np.arange(first, total))
        tail = _split(last, min(room, missing))
        self.tails.append((total - last.shape[1], tail))
        return total - last.shape[1] + tail.shape[1]

    def pieces(self, level: int, positions: np.ndarray) -> np.ndarray:
        """Those at these positions of the layout with this number."""
        whole, tail = self.tails[level]
        pieces, is_whole = np.empty((3, len(positions)), np.int64), positions < whole
        pieces[:, is_whole] = self._given_to(level, positions[is_whole])
        pieces[:, ~is_whole] = tail[:, positions[~is_whole] - whole]
        return pieces

    def _given_to(self, level: int, positions: np.ndarray) -> np.ndarray:
        if level:
            return self.pieces(level - 1, self.leftovers[level - 1][positions])
        return np.stack(
            [positions, np.zeros_like(positions), self._batches.sizes(positions, self.pass_number)]
        )


def _split(pieces: np.ndarray, extra: int) -> np.ndarray:
    """The same rows in `extra` more pieces. The largest are cut first."""
    numbers, starts, stops = pieces
    sizes, parts = stops - starts, np.ones(len(numbers), np.int64)
    for _ in range(extra):
        parts[(sizes / parts).argmax()] += 1
    part = np.arange(parts.sum()) - (parts.cumsum() - parts).repeat(parts)
    numbers, starts, sizes, parts = (each.repeat(parts) for each in (numbers, starts, sizes, parts))
    return np.stack([numbers, starts + part * sizes // parts, starts + (part + 1) * sizes // parts])
