"""A pipeline as data. Datasets and `Loader` are thin wrappers around one."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from ..._order.dealing import Layout
from ..._order.hashing import key_of, keys_for
from ..._order.order import Order
from ..._order.schedule import Cursor, Extent, Schedule
from ..._order.shard import Shard
from ..._order.uneven_batches import Batches, UnevenSchedule
from ..._storage.cache_folder import digest_of
from ..sources.source import Source
from .stages import Batching, Filter, FlatMap, Map, Repeat, Stage, Take


@dataclass(frozen=True)
class Plan:
    """`order` and `extent` say which records are read, and `stages` what becomes of them."""

    source: Source
    order: Order
    seed: int = 0
    """Of crops, flips and `map(rng=True)`: that of the latest shuffle."""
    extent: Extent = field(default_factory=Extent)
    stages: tuple[Stage, ...] = ()
    shard: Shard | None = None
    """None leaves it to whoever reads the plan to find the rank."""

    @classmethod
    def of(cls, source: Source) -> "Plan":
        return cls(source, Order(source.count, source.block_starts))

    def then(self, *stages: Stage) -> "Plan":
        return replace(self, stages=(*self.stages, *stages))

    @cached_property
    def _counted_stages(self) -> tuple[Stage, ...]:
        return tuple(takewhile(lambda stage: not isinstance(stage, Filter | FlatMap), self.stages))

    @cached_property
    def batching(self) -> Batching | None:
        """The batching that the schedule deals records by. One after a filter is a stage like any other."""
        return next((stage for stage in self._counted_stages if isinstance(stage, Batching)), None)

    @property
    def batches(self) -> Batches | None:
        """If there are any, `extent` counts these rather than records."""
        return self.batching.batches if self.batching else None

    @property
    def window(self) -> int:
        """About how many records that are stored together get mixed, or 0."""
        return self.batches.window if self.batches else self.order.window

    @property
    def is_counted(self) -> bool:
        """Whether the number of steps is known without reading. Not so after `filter` or `flat_map`."""
        return self._counted_stages == self.stages

    @cached_property
    def has_random_maps(self) -> bool:
        return any(isinstance(stage, Map) and stage.rng_stream is not None for stage in self.stages)

    @property
    def is_random(self) -> bool:
        return self.source.is_random or self.has_random_maps

    @property
    def runs_user_code(self) -> bool:
        parts = (self.source, *self.stages)
        return self.source.defers_user_code or any(getattr(part, "runs_user_code", False) for part in parts)

    @property
    def is_plain(self) -> bool:
        """Whether it yields each record of its order once, unbatched."""
        return self.is_counted and not self.batching and self.extent == Extent()

    @property
    def num_records(self) -> int | None:
        is_cut = self.extent.limit is not None or self.extent.last_limit is not None
        if not self.is_counted or (self.batches and is_cut):
            return None
        return self.extent.total(self.batches.records if self.batches else self.order.size)

    @property
    def is_endless(self) -> bool:
        for stage in reversed(self.stages):
            if isinstance(stage, Take) or stage == Repeat(None):
                return isinstance(stage, Repeat)
        return self.extent.total(self.order.size) is None

    def has_early_short_batches(self, workers: int) -> bool:
        """Whether a batch that is not the last may be short, when this many workers take turns."""
        if self.batching:
            return bool(self.batches) or (self.extent.rounds != 1 and not self.batching.drop_last)
        batches = any(isinstance(stage, Batching) and not stage.drop_last for stage in self.stages)
        return batches and workers > 1 and not self.is_endless

    def steps_left(self, shard: Shard, workers: int, cursor: Cursor) -> int | None:
        """For this rank, in the cursor's epoch. None if that has no end, or only reading can tell."""
        return self.schedule(shard, workers).steps_left(cursor) if self.is_counted else None

    def schedule(self, shard: Shard, workers: int) -> Schedule:
        size, drop_last = (self.batching.size, self.batching.drop_last) if self.batching else (1, False)
        layout = Layout(shard.world_size, workers, size, "drop_last" if drop_last else shard.remainder)
        in_runs = bool(self.order.block_starts is not None or self.window or not self.is_counted)
        dealt = self.extent, in_runs, layout, shard.rank
        schedule = UnevenSchedule(self.batches, *dealt) if self.batches else Schedule(self.order, *dealt)
        schedule.tells_draws_apart = self.is_random
        return schedule

    def keys(
        self, ids: np.ndarray, passes: list[tuple[int, Any]], draws: np.ndarray | None
    ) -> np.ndarray | None:
        """Each record's randomness. `passes` holds each pass's number and which rows are from it."""
        if not self.is_random:
            return None
        keys = np.empty(len(ids), np.uint64)
        for number, rows in passes:
            keys[rows] = keys_for(key_of("record", self.seed, number), ids[rows])
        return keys if draws is None else keys ^ draws

    @cached_property
    def fingerprint(self) -> str:
        """Covers all that decides which record is at which position."""
        extent = self.extent
        repeats = [extent.passes, extent.limit, extent.rounds, extent.last_limit]
        batches = [self.batches.signature()] if self.batches else []
        return digest_of(self.source.fingerprint(), self.order.signature(), repeats, *batches)
