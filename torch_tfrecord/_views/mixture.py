"""Several datasets drawn from by weight."""

from collections.abc import Callable, Sequence

import numpy as np

from .._engine.plan.plan import Plan
from .._order.mixture import Draws
from .._order.order import Order
from .composite import Composite

_MOST_SPREAD = 1 << 21


class Mixture(Composite):
    """Its ids are those of `Draws`."""

    count = 1 << 62

    def __init__(
        self, plans: list[Plan], weights: Sequence[float], num_records: int | None, seed: int
    ) -> None:
        super().__init__(plans)
        self._weights, self._num_records, self._seed = list(weights), num_records, seed
        self._size = size = sum(plan.order.size for plan in plans) if num_records is None else num_records
        self._shares = [weight / sum(weights) for weight in weights]
        if any(plan.source.block_starts is not None for plan in plans):
            # Readers must take long runs, and look ahead by about as many draws as the parts' windows span.
            self.block_starts = np.append(
                np.arange(0, size, max(4096, sum(p.order.window for p in plans))), size
            )

    @property
    def order(self) -> Order:
        draws = Draws(self._weights, self._size, self._seed, [plan.order.size for plan in self.plans])
        return Order(self._size, self.block_starts, (draws,))

    def with_parts(self, change: Callable[[Plan], Plan]) -> "Mixture":
        return Mixture(list(map(change, self.plans)), self._weights, self._num_records, self._seed)

    def block_spread(self) -> tuple[int, int]:
        """A part that is seldom drawn from takes many draws to get through one block."""
        parts = [(plan, share) for plan, share in zip(self.plans, self._shares) if share]
        spreads = [_spread_of(plan) for plan, _ in parts]
        draws = max(records / share for (records, _), (_, share) in zip(spreads, parts))
        draw_bytes = sum(plan.source.record_bytes * share for plan, share in parts)
        # The bytes of the other parts' draws in between are not waited for: they could be any number.
        most_bytes = len(parts) * max(size for _, size in spreads)
        return int(min(draws, _MOST_SPREAD)), int(min(draws * draw_bytes, most_bytes))

    def sizes(self, ids: np.ndarray) -> np.ndarray | None:
        if self.block_starts is None:
            return None
        return np.array([plan.source.record_bytes for plan in self.plans])[ids % len(self.plans)]

    def origins(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers, owners = np.divmod(ids, len(self.plans))
        for owner in np.unique(owners).tolist():
            own, order, first = owners == owner, self.plans[owner].order, self.plans[owner].first_cycle
            cycles, found = np.divmod(numbers[own], order.size)
            for cycle in np.unique(cycles).tolist():
                found[cycles == cycle] = order.ids(found[cycles == cycle], first + cycle)
            numbers[own] = found
        return owners, numbers


def _spread_of(part: Plan) -> tuple[int, int]:
    """Its source's `block_spread`, after its own shuffle has spread each block over up to two windows."""
    records, size = part.source.block_spread()
    shuffled = 0 if part.source.block_starts is None else min(2 * part.window, part.order.size)
    return records + shuffled, size + shuffled * part.source.record_bytes
