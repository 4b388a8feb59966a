"""The methods that make one dataset of another. Each has its checks and its change of the plan here."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np
import torch
from torch.utils.data import default_collate

from ..._adapters.ranks import Group, shard_in
from ..._engine.plan.distinct import cuts_a_record, holds_a_record_twice
from ..._engine.plan.plan import ORDER_OF_VERBS, Plan
from ..._engine.plan.stages import (
    AsTuple,
    Batching,
    BufferShuffle,
    Filter,
    FlatMap,
    Map,
    Repeat,
    Skip,
    Take,
    WithIds,
)
from ..._order.dealing import Remainder
from ..._order.schedule import Extent
from ..._order.shard import Shard
from ..._schema.dtypes import as_array
from ..._views.whole_fields import parts_by
from .description import sample_of

if TYPE_CHECKING:
    from .datasets import IterableDataset

Sample = TypeVar("Sample", covariant=True)
Result = TypeVar("Result")
Same = TypeVar("Same")
"""A dataset of the same kind, map-style or iterable, with the same samples."""
Changed = TypeVar("Changed")
"""A dataset of the same kind with other samples."""


class Verbs(Generic[Sample, Same, Changed]):
    """The verbs on a bare plan. Datasets inherit them, and make a dataset of each result."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def _current_plan(self) -> Plan:
        return self._plan

    def _same_kind(self, plan: Plan) -> Any:
        return self._iterable(plan)

    def _iterable(self, plan: Plan) -> "IterableDataset[Any]":
        return cast("IterableDataset[Any]", Verbs(plan))

    def select(self, indices: "Iterable[int] | slice | np.ndarray | torch.Tensor") -> Same:
        """The records at these positions, in this order.

        Args:
            indices: Positions in the whole dataset, or a slice. They may repeat, or count from the end.
                Or a mask with a bool for each record, in unshuffled order as `column` gives them. Only a
                mask can follow `shuffle`.

        Example:
            >>> [int(sample["id"]) for sample in ttr.TFRecordDataset("data.tfrecord").select([7, 7, -1])]
            [7, 7, 99]
        """
        plan = self._current_plan()
        plan.require_plain("select")
        size = plan.order.size
        if isinstance(indices, slice | range):
            plan.require_fixed_positions("select")
            return self._same_kind(
                plan.picked(range(size)[indices] if isinstance(indices, slice) else indices)
            )
        array = as_array(indices if hasattr(indices, "__array__") else list(indices))
        if array.dtype == bool:  # A mask lines up with `column`, which leaves a shuffle out.
            plan.unshuffled().require_fixed_positions("select")
            if array.shape != (size,):
                raise ValueError(
                    f"expected a mask with a bool for each of {size:,} records, found {list(array.shape)}"
                )
            return self._same_kind(plan.unshuffled().picked(np.flatnonzero(array)).shuffled_like(plan))
        if array.shape == (size,) and size > 2 and ((array == 0) | (array == 1)).all():
            raise ValueError(
                "select was given a 0 or 1 for each record, which as positions would repeat the first two "
                "records; to keep those whose flag is set, use select(flags == 1)"
            )
        plan.require_fixed_positions("select")
        return self._same_kind(plan.picked(array))

    def take(self, count: int) -> Same:
        """The first records, or after `batch` the first batches.

        After `shuffle` they are others in each epoch, so use `split` for a validation set.

        Args:
            count: How many at most, over all ranks and workers.

        Example:
            >>> ttr.TFRecordDataset("data.tfrecord").take(3).num_records
            3
        """
        plan, count = self._current_plan(), _at_least(0, count, "take")
        if not plan.is_counted:
            return self._same_kind(plan.then(Take(count)))
        if plan.is_plain:
            return self._same_kind(plan.picked(range(min(count, plan.order.size))))
        batch, drop_last = (plan.batching.size, plan.batching.drop_last) if plan.batching else (1, False)
        size, batch = (plan.batches.count, 1) if plan.batches else (plan.order.size, batch)
        return self._same_kind(replace(plan, extent=plan.extent.cut(count, size, batch, drop_last)))

    def skip(self, count: int) -> Same:
        """All but the first records. It cannot follow `shuffle` or `mix`.

        Args:
            count: How many to leave out, over all ranks and workers.

        Example:
            >>> [int(sample["id"]) for sample in ttr.TFRecordDataset("data.tfrecord").skip(98)]
            [98, 99]
        """
        plan = self._current_plan()
        if count := _at_least(0, count, "skip"):
            plan.require_fixed_positions("skip")
        if not plan.is_counted:
            return self._same_kind(plan.then(Skip(count)))
        plan.require_plain("skip")
        if cuts_a_record(plan, count):
            raise ValueError(
                f"skip({count}) falls among the windows of one record, so that take({count}) would share "
                "their steps; split the records first, and then make windows of each part"
            )
        return self._same_kind(plan.picked(range(min(count, plan.order.size), plan.order.size)))

    def split(self, sizes: Sequence[float], *, by: str | int | None = None, seed: int = 0) -> list[Same]:
        """Disjoint random parts, which are the same in every epoch and on every rank.

        No stored record is in two parts, so split before making windows or repeating records.

        Args:
            sizes: Counts that add up to `num_records`, or fractions that add up to 1.
            by: A field, as for `column`, such as a patient's id. Records with one value of it stay together,
                and in the same part when data is added. `sizes` are then fractions, and approximate.
            seed: Decides which record goes to which part.

        Example:
            >>> train, validation = ttr.TFRecordDataset("data.tfrecord").split([0.9, 0.1])
            >>> train.num_records, validation.num_records
            (90, 10)
        """
        plan = self._current_plan()
        if by is not None:
            owners = parts_by(plan, by, sizes, operator.index(seed))
            earlier = max(each.group_splits for each in plan.with_inner_plans())
            whole = replace(plan.unshuffled(), group_splits=earlier + 1)
            groups = (whole.picked(np.flatnonzero(owners == number)) for number in range(len(sizes)))
            return [self._same_kind(part.shuffled_like(plan)) for part in groups]
        plan.require_plain("split")
        order = plan.unshuffled().order
        if plan.is_mixed:
            raise ValueError("a mixture draws other records in each epoch, so call split before mix")
        if order.shuffles:
            raise ValueError("parts must be the same in every epoch, so call split before shuffle")
        if holds_a_record_twice(plan.unshuffled()):
            raise ValueError(
                "several samples here come from one stored record, which could then be in two parts; "
                "split first, and then make windows or packs of each part, or repeat its records; "
                "or keep them together with by="
            )
        counts = _part_sizes(list(sizes), order.size)
        parts = (order.part(*run, operator.index(seed)) for run in zip(accumulate(counts, initial=0), counts))
        return [self._same_kind(replace(plan, order=part).shuffled_like(plan)) for part in parts]

    def shuffle(
        self, buffer_size: int | None = None, *, seed: int | None = None
    ) -> "IterableDataset[Sample]":
        """A new order in each epoch, which follows from the seed and the epoch.

        Args:
            buffer_size: With None, local plain files are permuted whole, and others in windows of bounded
                memory. With a number, blocks are read in a shuffled order and mixed in windows of that many
                records. After `filter` or `flat_map` it is required.
            seed: Also decides crops, flips and the generators of `map`. Give every rank the same one. The
                default is 0, or that of Lightning's `seed_everything`; and another one each time that the
                same pipeline is built and read anew, as in a loop over epochs.

        Example:
            >>> shuffled = ttr.from_tensor_slices(np.arange(50)).shuffle(seed=0)
            >>> first, second = [int(n) for n in shuffled], [int(n) for n in shuffled]
            >>> first == second, sorted(first) == sorted(second)
            (False, True)
        """
        plan = self._current_plan()
        plan = replace(plan, is_seeded=plan.is_seeded or seed is not None)
        seed = 0 if seed is None else operator.index(seed)
        size = None if buffer_size is None else _at_least(1, buffer_size, "shuffle")
        if not plan.is_counted:
            if size is None:
                raise ValueError(
                    "after filter or flat_map, shuffle needs a buffer_size; or shuffle before them"
                )
            return self._iterable(plan.then(BufferShuffle(size, seed)))
        plan.require_plain("shuffle")
        return self._iterable(
            replace(plan, seed=seed, buffer_size=size).shuffled(plan.source.shuffle_window(size))
        )

    def map(self, fn: Callable[..., object], *, rng: bool = False) -> Changed:
        """Applies a function to each sample, or after `batch` to each batch, which is much faster.

        Args:
            fn: Returns the new sample or batch. Spawned workers need it to be picklable.
            rng: Whether to pass a second argument: a `numpy.random.Generator` that follows from the seed,
                the epoch and the record.

        Example:
            >>> list(ttr.TFRecordDataset("data.tfrecord").take(3).map(lambda sample: len(sample["tokens"])))
            [1, 2, 3]
        """
        if not callable(fn):
            raise TypeError(f"map needs a function, found {type(fn).__name__}")
        plan = self._current_plan()
        earlier = sum(isinstance(step, Map) and step.rng_stream is not None for step in plan.stages)
        return self._same_kind(plan.then(Map(fn, earlier if rng else None)))

    def as_tuple(self, *names: str) -> Changed:
        """Tuples in place of dicts. Unlike a `map`, it costs nothing for each sample.

        Args:
            *names: The fields, in order; by default all.

        Example:
            >>> ttr.TFRecordMapDataset("data.tfrecord").as_tuple("word", "label")[13]
            (b'w3', tensor(3))
        """
        plan = self._current_plan()
        if not names and plan.source.parts and not plan.clash:  # Parts may list their fields in other orders.
            names = tuple(plan.schema) if isinstance(plan.schema, dict) else ()
        plan = plan.then(AsTuple(names))
        sample_of(plan)  # Reports a wrong name now rather than in a worker.
        return self._same_kind(plan)

    def with_ids(self) -> Changed:
        """Pairs of `(id, sample)`, where `locate(id)` finds the record.

        Example:
            >>> ids, batch = next(iter(ttr.TFRecordDataset("data.tfrecord").skip(5).with_ids().batch(2)))
            >>> ids
            tensor([5, 6])
        """
        if not (plan := self._current_plan()).is_counted:
            raise ValueError("call with_ids before filter and flat_map")
        return self._same_kind(plan.then(WithIds()))

    def batch(
        self, size: int, *, drop_last: bool = False, collate_fn: Callable[[list[Any]], object] | None = None
    ) -> "IterableDataset[Any]":
        """Whole batches, each parsed in one call. Iterate directly, or use `DataLoader(batch_size=None)`.

        Args:
            size: The samples in a batch, on each rank.
            drop_last: Whether to leave out batches that would be short.
            collate_fn: A `Collate` works on whole columns. Any other function gets a list of samples.

        Example:
            >>> [len(batch["id"]) for batch in ttr.TFRecordDataset("data.tfrecord").batch(40)]
            [40, 40, 20]
        """
        plan, batching = self._current_plan(), Batching(_at_least(1, size, "batch"), drop_last, collate_fn)
        if plan.batching and plan.is_counted:
            raise ValueError(f"the dataset is already batched. {ORDER_OF_VERBS}")
        if plan.clash and size > 1 and (batching.own_collate or collate_fn is default_collate):
            raise ValueError(plan.clash)
        return self._iterable(plan.then(batching))

    def repeat(self, count: int | None = None) -> "IterableDataset[Sample]":
        """Several epochs as one, each shuffled anew. Before `batch`, batches cross epochs.

        Args:
            count: How many, or None for no end.

        Example:
            >>> [len(batch["id"]) for batch in ttr.TFRecordDataset("data.tfrecord").repeat(2).batch(80)]
            [80, 80, 40]
        """
        plan, times = (
            self._current_plan(),
            None if count is None or count == -1 else _at_least(0, count, "repeat"),
        )
        if not plan.is_counted:
            return self._iterable(plan.then(Repeat(times)))
        if (plan.extent.last_limit if plan.batching else plan.extent.limit) is not None:
            raise ValueError(
                f"repeat cannot follow a take that follows a repeat; take before the first one. "
                f"{ORDER_OF_VERBS}"
            )
        return self._iterable(replace(plan, extent=plan.extent.repeated(times, bool(plan.batching))))

    def filter(self, fn: Callable[[Sample], object]) -> "IterableDataset[Sample]":
        """Keeps some samples, or after `batch` some batches. The result has no length.

        On several ranks it needs an endless `repeat()` or `remainder="keep"`, since their steps differ.

        Args:
            fn: Returns something true for what is to be kept.

        Example:
            >>> rare = ttr.TFRecordDataset("data.tfrecord").filter(lambda sample: sample["id"] % 40 == 0)
            >>> [int(sample["id"]) for sample in rare]
            [0, 40, 80]
        """
        return self._iterable(_filtered(self._current_plan(), Filter(fn)))

    def flat_map(self, fn: Callable[[Sample], Iterable[Result]]) -> "IterableDataset[Result]":
        """Any number of values for each sample or batch. The rules of `filter` apply.

        Args:
            fn: Returns or yields the values.

        Example:
            >>> dataset = ttr.TFRecordDataset("data.tfrecord").take(3)
            >>> list(dataset.flat_map(lambda sample: sample["tokens"].tolist()))
            [0, 1, 1, 2, 2, 2]
        """
        return self._iterable(_filtered(self._current_plan(), FlatMap(fn)))

    def shard(
        self,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        group: "Group | None" = None,
        remainder: Remainder | None = None,
    ) -> "IterableDataset[Sample]":
        """One rank's share: by default this process's own. `shard(0, 1)` gives every rank all the records.

        A `Loader`'s sampler still names positions in the whole dataset, and its draws are then shared out.

        Args:
            rank: Which share to read, from 0.
            world_size: The number of shares.
            group: In place of those two, the data-parallel ranks: a process group, or a one-dimensional
                `DeviceMesh` such as `mesh["dp"]`.
            remainder: Where the records do not come out even: "pad" repeats a few and "drop" leaves a few
                out, so that ranks have equal steps, and "keep" does neither. By default a shuffled, mixed or
                endless pass pads, and any other raises.

        Example:
            >>> dataset = ttr.TFRecordDataset("data.tfrecord")
            >>> [sum(1 for _ in dataset.shard(rank, 3, remainder="keep")) for rank in range(3)]
            [34, 33, 33]
        """
        if rank is None and world_size is None:
            shard = Shard(is_automatic=True) if group is None else shard_in(group)
        elif rank is not None and world_size is not None and group is None:
            shard = Shard(operator.index(rank), operator.index(world_size))
        else:
            raise TypeError("shard takes both rank and world_size, or a group, or none of them")
        shard = replace(shard, remainder=remainder)
        return self._iterable(replace(self._current_plan(), shard=shard))


def _filtered(plan: Plan, step: Filter | FlatMap) -> Plan:
    if not plan.is_counted or plan.batching or plan.extent.passes == 1 or plan.extent.limit is not None:
        return plan.then(step)
    # repeat().filter() becomes filter().repeat(), which yields the same. As a stage, the repeat can notice
    # that nothing passes the filter and end, where the filter alone would search for ever.
    return replace(plan, extent=Extent()).then(step, Repeat(plan.extent.passes))


def _part_sizes(sizes: list[float], whole: int) -> list[int]:
    if sizes and min(sizes) >= 0:
        if all(hasattr(size, "__index__") for size in sizes) and sum(sizes) == whole:
            return list(map(int, sizes))
        if math.isclose(sum(sizes), 1):
            ends = [min(whole, round(end * whole)) for end in accumulate(map(float, sizes[:-1]))]
            return np.diff([0, *ends, whole]).tolist()
    raise ValueError(f"expected counts that add up to {whole:,} or fractions that add up to 1, found {sizes}")


def _at_least(least: int, value: int, method: str) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{method} needs a number of at least {least}, found {value}")
    return operator.index(value)
