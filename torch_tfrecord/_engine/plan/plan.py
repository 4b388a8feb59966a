"""A pipeline as data. Datasets and `Loader` are thin wrappers around one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

import numpy as np

from ..._order.dealing import Layout
from ..._order.hashing import key_of, keys_for
from ..._order.mixed_runs import MixedSchedule
from ..._order.mixture import Draws
from ..._order.order import Order
from ..._order.schedule import Cursor, Extent, Schedule
from ..._order.shard import Shard
from ..._order.stages import Pick, Ranges
from ..._order.uneven_batches import Batches, UnevenSchedule
from ..._schema.dtypes import as_array
from ..._schema.field_type import FieldType, Schema
from ..._storage.cache_folder import digest_of
from ..sources.source import Source
from . import variants
from .stages import Batching, BufferShuffle, Filter, FlatMap, Map, Rearranging, Repeat, Stage, Take

_BLOCK_BYTES = 1 << 20
ORDER_OF_VERBS = "The order is: source; select, take, skip, split, shuffle; repeat; batch; repeat"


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
    """What was given to `shard`. Without it, whoever reads the plan finds the rank."""
    is_seeded: bool = False
    """Whether the user gave any seed. Otherwise all are 0 here, and `at` puts a default in their place."""
    is_sampled: bool = False
    """Whether a sampler chooses the records."""
    workers_take_turns: bool = False
    """Whether a rank's workers share one run of the order, rather than read a run each."""
    is_resolved: bool = False
    """Whether `at` has made it."""
    is_released: bool = False
    """Whether it is in the order of the releases before 0.3.0."""
    first_cycle: int = 0
    """For a part of a mixture: the epoch of its order that the mixture draws first."""
    buffer_size: int | None = None
    """What was given to the latest `shuffle`."""
    clash: str = ""
    """Why the samples cannot share a batch as they are."""
    group_splits: int = 0
    """How often `split(by=)` has chosen its records. A further one must not draw the same lots."""
    has_repeats: bool = False
    """For the result of `cache`: whether several of its records were made from one."""

    @classmethod
    def of(cls, source: Source) -> "Plan":
        return cls(source, Order(source.count, source.block_starts))

    def then(self, *stages: Stage) -> "Plan":
        """The user's functions and a choice of fields may mend a clash."""
        is_mended = any(
            isinstance(each, Map | Filter | FlatMap) or getattr(each, "names", ()) for each in stages
        )
        return replace(self, stages=(*self.stages, *stages), clash="" if is_mended else self.clash)

    def require_plain(self, method: str) -> None:
        if not self.is_plain:
            earlier = "filter and flat_map" if not self.is_counted else "batch" if self.batching else "repeat"
            raise ValueError(f"call {method} before {earlier}. {ORDER_OF_VERBS}")

    def require_fixed_positions(self, method: str) -> None:
        if self.is_shuffled:
            cause = "mix" if self.is_mixed else "shuffle"
            raise ValueError(
                f"after {cause}, {method} would keep other records in each epoch, so that training would "
                f"meet the validation records; for parts that stay apart, use split([0.9, 0.1]) before "
                f"{cause}, or call {method} before {cause}"
            )

    def picked(self, positions: Iterable[int]) -> "Plan":
        run, size = positions if isinstance(positions, range) else None, self.order.size
        if run is not None and run.step == 1 and 0 <= run.start <= run.stop <= size:
            return replace(self, order=self.order.then(Ranges([run.start], [run.stop])))
        return replace(self, order=self.order.then(Pick(positions_in(size, positions))))

    def unshuffled(self) -> "Plan":
        """Without its shuffle, if nothing that picks records follows that."""
        order = self.order
        is_last = len(order.shuffles) == 1 and order.stages[-1] is order.shuffles[0]
        return replace(self, order=replace(order, stages=order.stages[:-1])) if is_last else self

    def shuffled_like(self, other: "Plan", scale: Callable[[int], int | None] = int) -> "Plan":
        """With the shuffle that `unshuffled` takes off the other plan, and with its window scaled."""
        if other.unshuffled() is other:
            return self
        return self.shuffled(scale(other.order.window) if other.order.window else None)

    def shuffled(self, window: int | None) -> "Plan":
        longest_block = _BLOCK_BYTES // self.source.record_bytes
        # A smaller buffer than the default would make the stretches too short to be worth fetching.
        splits = self.source.can_split_blocks and (window or 0) >= (self.source.shuffle_window(None) or 0)
        return replace(self, order=self.order.shuffled(self.seed, window, longest_block, splits))

    def at(self, cursor: Cursor) -> "Plan":
        """What is read from that point on. `variants` says what can differ."""
        if self.is_resolved:
            return self
        key = 0 if self.is_seeded else cursor.seed, cursor.is_released, variants.origin_at(self, cursor)
        if not any(key):
            return self
        known, plan = vars(self).get("_latest_at", (None, self))
        if known != key:
            vars(self)["_latest_at"] = key, (plan := variants.resolved(self, *key))
        return plan

    @cached_property
    def schema(self) -> Schema | None:
        """Of a sample. None once a function of the user's has made it."""
        schema = self.source.schema
        for stage in self.stages:
            if schema is None or isinstance(stage, Map | FlatMap):
                return None
            if isinstance(stage, Rearranging):
                schema = stage(schema, FieldType("int"))
        return schema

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
    def is_mixed(self) -> bool:
        return any(isinstance(stage, Draws) for stage in self.order.stages)

    @property
    def is_shuffled(self) -> bool:
        """Whether a position holds another record in each epoch."""
        is_buffered = any(isinstance(stage, BufferShuffle) for stage in self.stages)
        return is_buffered or self.is_mixed or self.is_sampled or bool(self.order.shuffles)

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
        ending = "drop_last" if drop_last else shard.remainder or "pad"
        layout = Layout(shard.world_size, 1 if self.workers_take_turns else workers, size, ending)
        in_runs = bool(self.order.block_starts is not None or self.window or not self.is_counted)
        dealt = self.extent, in_runs, layout, shard.rank
        kind = MixedSchedule if self.is_mixed else Schedule
        schedule = UnevenSchedule(self.batches, *dealt) if self.batches else kind(self.order, *dealt)
        schedule.tells_draws_apart, schedule.is_released = self.is_random, self.is_released
        return schedule

    def keys(
        self, ids: np.ndarray, passes: list[tuple[int, slice | np.ndarray]], draws: np.ndarray | None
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
        return self.digest_with(self.source.fingerprint())

    def digest_with(self, source: object) -> str:
        extent = self.extent
        repeats = [extent.passes, extent.limit, extent.rounds, extent.last_limit]
        batches = [self.batches.signature()] if self.batches else []
        return digest_of(source, self.order.signature(), repeats, *batches)

    def with_inner_plans(self) -> Iterator["Plan"]:
        """This one, and those that its source is made of, at any depth."""
        yield self
        for part in self.source.parts:
            yield from part.with_inner_plans()

    @cached_property
    def likeness(self) -> str:
        """Equal for a pipeline and the same one built anew in this process. It reads no file."""
        source = self.source
        data = (
            [part.likeness for part in source.parts] or source.attributes.get("files") or source.fingerprint()
        )
        stages = [(type(stage).__name__, getattr(stage, "size", 0)) for stage in self.stages]
        return digest_of(data, source.attributes.get("features"), self.order.signature(), self.extent, stages)


def positions_in(size: int, indices: Iterable[int]) -> np.ndarray:
    """A new array of these indices, with negative ones counted from the end."""
    array = as_array(indices if hasattr(indices, "__array__") else list(indices))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"expected a sequence of integers, found {array.dtype.name}{list(array.shape)}")
    if array.size and not -size <= int(array.min()) <= int(array.max()) < size:
        raise IndexError(
            f"index {array[(array >= size) | (array < -size)][0]} is out of range for {size:,} records"
        )
    array = array.astype(np.int64)
    array[array < 0] += size
    return array
