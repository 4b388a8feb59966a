"""Several datasets, one after the other."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._engine.plan.plan import Plan
from .._order.chain import Chain
from .._order.order import Order
from .._order.runs import offsets_from
from .._order.stages import Pick
from .._schema.spec import is_same
from .composite import Composite

_BLOCK_BYTES = 1 << 20


class Concatenation(Composite):
    """Its records are all those of each part's source in turn. `order` picks those that the parts hold."""

    def __init__(self, plans: list[Plan]) -> None:
        super().__init__(plans)
        sources = [plan.source for plan in plans]
        self.first_ids = offsets_from(np.array([source.count for source in sources]))
        self.count = int(self.first_ids[-1])
        self.can_split_blocks = all(source.can_split_blocks for source in sources)
        if any(source.block_starts is not None for source in sources):
            starts = [
                np.arange(0, source.count, max(1, _BLOCK_BYTES // source.record_bytes))
                if source.block_starts is None
                else source.block_starts
                for source in sources
            ]
            self.block_starts = np.unique(
                np.concatenate([self.first_ids, *(own + first for own, first in zip(starts, self.first_ids))])
            )
        attributes = [source.attributes for source in sources]
        self.attributes = {
            name: value
            for name, value in attributes[0].items()
            if all(name in own and is_same(own[name], value) for own in attributes)
        }
        if all("files" in own for own in attributes):
            self.attributes["files"] = list({name: None for own in attributes for name in own["files"]})

    @property
    def order(self) -> Order:
        orders = [plan.order for plan in self.plans]
        stages = (Chain(orders),) if any(order.stages for order in orders) else ()
        return Order(self.count, self.block_starts, stages)

    def with_parts(self, change: Callable[[Plan], Plan]) -> "Concatenation":
        return Concatenation(list(map(change, self.plans)))

    def origins(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        owners = self.first_ids.searchsorted(ids, "right") - 1
        return owners, ids - self.first_ids[owners]

    def parts_under(self, order: Order) -> Iterator[tuple[Plan, np.ndarray]]:
        """For each part: a plan for the records that `order` takes from it, and their positions in that."""
        owners, ids = self.origins(order.ids(np.arange(order.size), 0))
        for owner, plan in enumerate(self.plans):
            places = np.flatnonzero(owners == owner)
            yield replace(plan, order=Plan.of(plan.source).order.then(Pick(ids[places]))), places

    def with_features(self, features: Any) -> "Concatenation":
        return Concatenation(
            [replace(plan, source=plan.source.with_features(features)) for plan in self.plans]
        )

    def targets(self) -> list[Any] | None:
        parts = [plan.source.targets() for plan in self.plans]
        if any(part is None for part in parts):
            return None
        return [each for part in parts for each in part or ()]
