"""The methods that make one dataset of another. `_plan/verbs.py` says what each does to a plan."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ..._adapters.ranks import Group, shard_in
from ..._engine.plan import verbs as building
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import AsTuple, Filter, FlatMap, WithIds
from ..._order.dealing import Remainder
from ..._order.shard import Shard
from ..._views import verbs as views
from .description import sample_of

if TYPE_CHECKING:
    import numpy as np
    import torch

    from .datasets import IterableDataset

Sample = TypeVar("Sample", covariant=True)
Result = TypeVar("Result")
Same = TypeVar("Same")
"""A dataset of the same kind, map-style or iterable, with the same samples."""
Changed = TypeVar("Changed")
"""A dataset of the same kind with other samples."""


class Verbs(Generic[Sample, Same, Changed]):
    """A further family of verbs is a subclass in a file of its own, and a base of `datasets.Pipeline`."""

    def _current_plan(self) -> Plan:
        raise NotImplementedError

    def _same_kind(self, plan: Plan) -> Any:
        raise NotImplementedError

    def _iterable(self, plan: Plan) -> "IterableDataset[Any]":
        raise NotImplementedError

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
        return self._same_kind(building.select(self._current_plan(), indices))

    def take(self, count: int) -> Same:
        """The first records, or after `batch` the first batches.

        After `shuffle` they are others in each epoch, so use `split` for a validation set.

        Args:
            count: How many at most, over all ranks and workers.

        Example:
            >>> ttr.TFRecordDataset("data.tfrecord").take(3).num_records
            3
        """
        return self._same_kind(building.take(self._current_plan(), count))

    def skip(self, count: int) -> Same:
        """All but the first records. It cannot follow `shuffle` or `mix`.

        Args:
            count: How many to leave out, over all ranks and workers.

        Example:
            >>> [int(sample["id"]) for sample in ttr.TFRecordDataset("data.tfrecord").skip(98)]
            [98, 99]
        """
        return self._same_kind(building.skip(self._current_plan(), count))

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
        parts = building.split(plan, sizes, seed) if by is None else views.split_by(plan, sizes, by, seed)
        return list(map(self._same_kind, parts))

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
        return self._iterable(building.shuffle(self._current_plan(), buffer_size, seed))

    def map(self, fn: Callable[..., Any], *, rng: bool = False) -> Changed:
        """Applies a function to each sample, or after `batch` to each batch, which is much faster.

        Args:
            fn: Returns the new sample or batch. Spawned workers need it to be picklable.
            rng: Whether to pass a second argument: a `numpy.random.Generator` that follows from the seed,
                the epoch and the record.

        Example:
            >>> list(ttr.TFRecordDataset("data.tfrecord").take(3).map(lambda sample: len(sample["tokens"])))
            [1, 2, 3]
        """
        return self._same_kind(building.mapped(self._current_plan(), fn, rng))

    def as_tuple(self, *names: str) -> Changed:
        """Tuples in place of dicts. Unlike a `map`, it costs nothing for each sample.

        Args:
            *names: The fields, in order; by default all.

        Example:
            >>> ttr.TFRecordMapDataset("data.tfrecord").as_tuple("word", "label")[13]
            (b'w3', tensor(3))
        """
        plan = building.transform(self._current_plan(), AsTuple(names))
        sample_of(plan)  # Reports a wrong name now rather than in a worker.
        return self._same_kind(plan)

    def with_ids(self) -> Changed:
        """Pairs of `(id, sample)`, where `locate(id)` finds the record.

        Example:
            >>> ids, batch = next(iter(ttr.TFRecordDataset("data.tfrecord").skip(5).with_ids().batch(2)))
            >>> ids
            tensor([5, 6])
        """
        return self._same_kind(building.transform(self._current_plan(), WithIds()))

    def batch(
        self, size: int, *, drop_last: bool = False, collate_fn: Callable[[list[Any]], Any] | None = None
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
        return self._iterable(building.batch(self._current_plan(), size, drop_last, collate_fn))

    def repeat(self, count: int | None = None) -> "IterableDataset[Sample]":
        """Several epochs as one, each shuffled anew. Before `batch`, batches cross epochs.

        Args:
            count: How many, or None for no end.

        Example:
            >>> [len(batch["id"]) for batch in ttr.TFRecordDataset("data.tfrecord").repeat(2).batch(80)]
            [80, 80, 40]
        """
        return self._iterable(building.repeat(self._current_plan(), count))

    def filter(self, fn: Callable[[Sample], Any]) -> "IterableDataset[Sample]":
        """Keeps some samples, or after `batch` some batches. The result has no length.

        On several ranks it needs an endless `repeat()` or `remainder="keep"`, since their steps differ.

        Args:
            fn: Returns something true for what is to be kept.

        Example:
            >>> rare = ttr.TFRecordDataset("data.tfrecord").filter(lambda sample: sample["id"] % 40 == 0)
            >>> [int(sample["id"]) for sample in rare]
            [0, 40, 80]
        """
        return self._iterable(building.filtered(self._current_plan(), Filter(fn)))

    def flat_map(self, fn: Callable[[Sample], Iterable[Result]]) -> "IterableDataset[Result]":
        """Any number of values for each sample or batch. The rules of `filter` apply.

        Args:
            fn: Returns or yields the values.

        Example:
            >>> dataset = ttr.TFRecordDataset("data.tfrecord").take(3)
            >>> list(dataset.flat_map(lambda sample: sample["tokens"].tolist()))
            [0, 1, 1, 2, 2, 2]
        """
        return self._iterable(building.filtered(self._current_plan(), FlatMap(fn)))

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
