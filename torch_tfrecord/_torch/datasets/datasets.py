"""The two kinds of dataset, map-style and iterable."""

import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import torch.utils.data

from ..._adapters.accelerate import refuse_losses
from ..._adapters.ranks import AutomaticShard
from ..._adapters.transformers import refuse_under_trainer
from ..._adapters.wrappers import parts_of
from ..._base.faults import Location
from ..._engine.plan.plan import Plan, positions_in
from ..._engine.running import read_samples
from ..._engine.sources.objects import ObjectSource, keys_from_wrapper
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from ..._order.stages import Pick
from .description import as_html, as_text
from .epochs import EpochClock, VisitCounter
from .iterators import begin_pass, refuse_clash
from .verbs import Changed, Result, Same, Sample
from .view_verbs import ViewVerbs


class Pipeline(ViewVerbs[Sample, Same, Changed]):
    """What the two kinds share."""

    # A source that has one of these hands it on to every dataset made from it.
    features: Any
    files: list[str]
    class_names: dict[str, list[str]]
    classes: list[str]
    class_to_idx: dict[str, int]
    coarse_classes: list[str]

    def __init__(self, plan: Plan, parent: EpochClock | None = None) -> None:
        self._plan, self._clock, self._rank = plan, EpochClock(parent), AutomaticShard()

    def _iterable(self, plan: Plan) -> "IterableDataset[Any]":
        return IterableDataset(plan, self._clock)

    def set_epoch(self, epoch: int) -> None:
        """Numbers the next pass, here, in persistent workers and in the datasets made from this one.

        Every pass is the next epoch by itself, so this is needed only to repeat or skip epochs.

        Args:
            epoch: From 0.

        Example:
            >>> shuffled = ttr.from_tensor_slices(np.arange(50)).shuffle(seed=0)
            >>> first = [int(n) for n in shuffled]
            >>> shuffled.set_epoch(0)
            >>> [int(n) for n in shuffled] == first
            True
        """
        self._clock.set(epoch)

    def locate(self, record_id: int) -> Location:
        """Where a record is stored: its `path`, its `record` number in that file and its byte `offset`.

        Args:
            record_id: An id from `with_ids`.

        Example:
            >>> ttr.TFRecordDataset("data.tfrecord").locate(7).record
            7
        """
        source, record_id = self._plan.source, operator.index(record_id)
        if not 0 <= record_id < source.count:
            raise IndexError(f"id {record_id} is out of range for {source.count:,} records")
        return source.locate(record_id)

    @property
    def num_records(self) -> int | None:
        """The records in an epoch, over all ranks. None after `filter`, `flat_map` or an endless `repeat`.

        Example:
            >>> ttr.TFRecordDataset("data.tfrecord").repeat(2).batch(8).num_records
            200
        """
        return self._plan.num_records

    @property
    def skipped(self) -> int:
        """How many bad records this process and its workers have skipped since the source was opened.

        Example:
            >>> one_token = {"tokens": ttr.FixedLenFeature((), "int64")}
            >>> dataset = ttr.TFRecordDataset("data.tfrecord", one_token, on_error="skip")
            >>> sum(1 for _ in dataset), dataset.skipped
            (34, 66)
        """
        return sum(counter.total for counter in self._plan.source.skip_counters)

    if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

        def __getattr__(self, name: str) -> Any:
            if "_plan" in vars(self) and name in self._plan.source.attributes:
                return self._plan.source.attributes[name]
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("transform", "target_transform") and type(self) in (MapDataset, IterableDataset):
            raise AttributeError(f"a {name} set on a part of a dataset would have no effect; use map")
        super().__setattr__(name, value)

    def __copy__(self) -> Self:
        """The copy counts its passes for itself, from where this dataset is."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _clock=self._clock.twin())
        if visits := vars(self).get("_visits"):
            vars(twin)["_visits"] = copy.deepcopy(visits)
        return twin

    def __repr__(self) -> str:
        return as_text(type(self).__name__, self._shown_plan())

    def _repr_html_(self) -> str:
        return as_html(type(self).__name__, self._shown_plan())

    def _shown_plan(self) -> Plan:
        return self._plan if isinstance(self, IterableDataset) else self._current_plan()


AnyPipeline = Pipeline[Any, Any, Any]


class IterableDataset(
    Pipeline[Sample, "IterableDataset[Sample]", "IterableDataset[Any]"],
    torch.utils.data.IterableDataset[Sample],
):
    """The type of our iterable datasets, for annotations and `isinstance`. Sources and verbs make them.

    One splits itself over ranks and workers, and moves to the next epoch on every pass. Its `len` is this
    rank's batches, and raises `TypeError` if it is not batched.

    Example:
        >>> batches = ttr.TFRecordMapDataset("data.tfrecord").shuffle().batch(32)
        >>> isinstance(batches, ttr.IterableDataset), len(batches)
        (True, 4)
    """

    if TYPE_CHECKING:

        def map(self, fn: Callable[..., Result], *, rng: bool = False) -> "IterableDataset[Result]": ...

    def __iter__(self) -> Iterator[Sample]:
        return begin_pass(self._plan, self._clock, self._shard())

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "an iterable dataset has no indices. For its first sample use next(iter(dataset)), and for some "
            "records dataset.select(indices); or open the files with TFRecordMapDataset"
        )

    def _shard(self) -> Shard:
        return self._rank.current(self._plan.shard)

    def _current_plan(self) -> Plan:
        if type(self).__iter__ is not IterableDataset.__iter__:
            raise TypeError(
                f"this would bypass {type(self).__name__}.__iter__; use map instead, or a stock DataLoader"
            )
        return self._plan

    def set_epoch(self, epoch: int) -> None:
        refuse_losses(self._plan)  # Accelerate calls this on every rank, though only one may iterate.
        super().set_epoch(epoch)

    def __getstate__(self) -> dict[str, object]:
        refuse_losses(self._plan)  # A spawned worker does not have Accelerate on its call stack.
        return vars(self)

    def __len__(self) -> int:
        shard = self._shard()  # Asking lets a Lightning Trainer know of us, before it makes its iterators.
        if not self._plan.batching and self._plan.is_counted:
            raise TypeError(
                "an unbatched iterable dataset has no len, because DataLoader would make a wrong batch count "
                "of it; use num_records, or the len of batch(size) or of a Loader"
            )
        return steps_per_epoch(self._plan, shard)

    def __bool__(self) -> bool:
        return True


class MapDataset(Pipeline[Sample, "MapDataset[Sample]", "MapDataset[Any]"], torch.utils.data.Dataset[Sample]):
    """The type of our map-style datasets, for annotations and `isinstance`. Sources and verbs make them.

    One has a length and indices, so samplers and `shuffle=True` work. `select`, `take`, `skip`, `split`,
    `map`, `as_tuple` and `with_ids` keep it map-style.

    Example:
        >>> part = ttr.TFRecordMapDataset("data.tfrecord").skip(90)
        >>> isinstance(part, ttr.MapDataset), len(part), part[0]["id"]
        (True, 10, tensor(90))
    """

    if TYPE_CHECKING:

        def map(self, fn: Callable[..., Result], *, rng: bool = False) -> "MapDataset[Result]": ...

    def __init__(self, plan: Plan, parent: EpochClock | None = None) -> None:
        super().__init__(plan, parent)
        self._visits = VisitCounter(plan.order.size) if plan.is_random else None
        self._has_been_read = False

    def _same_kind(self, plan: Plan) -> Any:
        return MapDataset(plan, self._clock)

    def _current_plan(self) -> Plan:
        if not self._is_overridden():
            return self._own_plan()
        reads_many = type(self).__getitem__ is MapDataset.__getitem__ or (
            type(self).__getitems__ is not MapDataset.__getitems__
        )
        return Plan.of(ObjectSource(self, self._plan, self._plan.is_random, reads_many))

    def _is_overridden(self) -> bool:
        own, base = type(self), MapDataset
        return any(
            getattr(own, name) is not getattr(base, name)
            for name in ("__getitem__", "__getitems__", "__len__")
        )

    def _own_plan(self) -> Plan:
        return self._plan

    def __getstate__(self) -> dict[str, object]:
        refuse_under_trainer(self._plan)  # A spawned worker does not have the Trainer on its call stack.
        return vars(self)

    def __len__(self) -> int:
        return self._plan.order.size

    def __getitem__(self, index: int) -> Sample:
        if isinstance(index, slice | list):
            raise TypeError("a dataset takes one index at a time; use select for a part of it")
        position, size = operator.index(index), self._plan.order.size
        if not -size <= position < size:
            raise IndexError(f"index {position} is out of range for {size:,} records")
        return self._read(np.array([position % size]))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        if type(self).__getitem__ is not MapDataset.__getitem__:
            return [self[index] for index in indices]  # DataLoader would otherwise bypass the override.
        return self._read(positions_in(self._plan.order.size, indices)) if len(indices) else []

    def __iter__(self) -> Iterator[Sample]:
        if self._is_overridden():
            yield from (self[position] for position in range(len(self)))
            return
        step = max(1, min(64, (1 << 20) // self._plan.source.record_bytes))
        for start in range(0, len(self), step):
            yield from self._read(np.arange(start, min(len(self), start + step)), at_least=0)

    @property
    def targets(self) -> list[Any]:
        """The label of each record. Only CIFAR, which knows them without reading, has this attribute.

        Example:
            >>> np.ones((3, 3073), np.uint8).tofile("data_batch_1.bin")
            >>> ttr.CifarBinaryDataset("data_batch_1.bin").take(2).targets
            [1, 1]
        """
        labels = self._plan.source.targets()
        if labels is None:
            raise AttributeError("targets")
        return [labels[n] for n in self._plan.order.ids(np.arange(self._plan.order.size), 0).tolist()]

    def _read(self, positions: np.ndarray, at_least: int = 1) -> list[Any]:
        plan = self._own_plan()
        refuse_clash(plan)
        if plan.is_random and (keys := keys_from_wrapper(len(positions))) is not None:
            ids = plan.order.ids(positions, int(keys[0]) >> 44)
            return read_samples(plan, ids, keys, at_least)
        if plan.is_random:
            plan = plan.at(Cursor(0, seed=(seed := self._clock.seed_for(self._plan, Shard()))))
            if self._has_been_read:
                self._clock.note_reading(seed)
            self._has_been_read = True
        passes: list[tuple[int, slice | np.ndarray]] = [(self._clock.assigned, slice(None))]
        ids, draws = np.empty(len(positions), np.int64), np.zeros(len(positions), np.uint64)
        if self._visits and self._clock.generation:
            draws = self._visits.draws(positions, self._clock.generation)
        elif self._visits:
            # Each rank counts for itself, so the rank keeps two of them from drawing the same crop.
            shard = self._rank.of_process()
            epochs = self._visits.epochs(positions) * shard.world_size + shard.rank
            passes = [(epoch, epochs == epoch) for epoch in np.unique(epochs).tolist()]
        for number, rows in passes:  # Only `windows(per_record=...)` gives other ids in another pass.
            own = draws[rows]
            order = plan.order.then(Pick(positions[rows]))  # A sampler may name an index twice in one batch.
            ids[rows] = order.ids(np.arange(len(own)), number, None, own if plan.is_random else None)
            draws[rows] = own
        samples = read_samples(plan, ids, plan.keys(ids, passes, draws), at_least)
        refuse_under_trainer(self._plan, samples[0] if samples else {})
        return samples


def plan_of(dataset: Any) -> Plan:
    """For ours, and for any map-style dataset. A Subset of ours keeps the fast path."""
    if isinstance(dataset, Pipeline):
        return dataset._current_plan()
    if type(dataset) is torch.utils.data.Subset:
        plan = plan_of(dataset.dataset)
        plan.require_plain("Subset")
        plan.require_fixed_positions("Subset")
        return plan.picked(dataset.indices)
    return Plan.of(ObjectSource(dataset, None, any(part._plan.is_random for part in parts_of(dataset))))


def plans_within(dataset: object) -> list[Plan]:
    """What a wrapper reads of ours, beyond what `plan_of` can tell. A state must notice if these change."""
    if isinstance(dataset, Pipeline):
        return []
    if type(dataset) is torch.utils.data.Subset:
        return plans_within(dataset.dataset)
    if type(dataset) in (torch.utils.data.ConcatDataset, torch.utils.data.StackDataset):
        members = vars(dataset)["datasets"]
        members = members.values() if isinstance(members, dict) else members
        return [plan for member in members for plan in (plan_of(member), *plans_within(member))]
    return [part._plan for part in parts_of(dataset)]


def steps_per_epoch(plan: Plan, shard: Shard) -> int:
    steps = plan.steps_left(shard, 1, Cursor(0))
    if steps is None:
        raise TypeError("a dataset has no len after filter, flat_map or an endless repeat")
    return steps
