"""Several orders, one after the other."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .order import Order
from .runs import offsets_from
from .stages import Stage


class Chain(Stage):
    """Its input is the records of each order's source in turn."""

    def __init__(self, orders: Sequence[Order]) -> None:
        self._orders = orders
        self._first_ids = offsets_from(np.array([order.count for order in orders]))
        self._first_positions = offsets_from(np.array([order.size for order in orders]))
        self.size = int(self._first_positions[-1])
        self.inner_stages = tuple(stage for order in orders for stage in order.all_stages)

    def inputs(self, positions: np.ndarray, epoch: int, draws: np.ndarray | None = None) -> np.ndarray:
        owners = self._first_positions.searchsorted(positions, "right") - 1
        ids = positions - self._first_positions[owners]
        for owner in np.unique(owners).tolist():
            own = owners == owner
            own_draws = None if draws is None else draws[own]
            ids[own] = self._orders[owner].ids(ids[own], epoch, None, own_draws)
            if draws is not None:
                draws[own] = own_draws
        return ids + self._first_ids[owners]

    @property
    def has_repeats(self) -> bool:
        return any(stage.has_repeats for stage in self.inner_stages)

    def repeats(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        draws = np.zeros(len(positions), np.uint64)
        if self.has_repeats:
            self.inputs(positions, epoch, draws)
        return draws

    def signature(self) -> tuple[object, ...]:
        return "chain", [order.signature() for order in self._orders]

    def seeded(self, seed: int) -> "Chain":
        return Chain([order.changed(lambda stage: stage.seeded(seed)) for order in self._orders])

    def reseeded(self, seed: int) -> "Chain":
        return Chain([order.changed(lambda stage: stage.reseeded(seed)) for order in self._orders])

    def released(self) -> "Chain":
        return Chain([order.changed(lambda stage: stage.released()) for order in self._orders])

    def boundaries(self, before: np.ndarray) -> np.ndarray | None:
        found = []
        for order, first_id, first_position in zip(self._orders, self._first_ids, self._first_positions):
            own: Any = before[(before >= first_id) & (before <= first_id + order.count)] - first_id
            for stage in order.stages:
                if (own := stage.boundaries(own)) is None:
                    return None
            found.append(own + first_position)
        return np.unique(np.concatenate(found))
