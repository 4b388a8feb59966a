"""A DataLoader that fetches whole batches on threads, shards over ranks and resumes."""

import math
import operator
import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader, IterableDataset

from ..._adapters import lightning_loops
from ..._adapters.accelerate import refuse_rebuilding
from ..._adapters.ranks import AutomaticShard
from ..._base.faults import warn
from ..._engine.plan import verbs as building
from ..._engine.plan.plan import Plan
from ..._engine.running.marks import meaning_of_marks
from ..._order.dealing import Remainder
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from ..datasets.datasets import Pipeline, plan_of, steps_per_epoch
from ..datasets.epochs import EpochClock
from ..datasets.watch import PassWatch
from .arguments import refuse_wrong, warn_of_unused
from .feeding import Feeder, default_threads
from .passes import Pass, Passes
from .sampling import LoaderSampler, Sampling
from .state import State, decode_state, encode_state, misfit_of
from .statistics import LoaderStats, Timing


class Loader(DataLoader):
    """A `DataLoader` that fetches whole batches on threads, splits the data over ranks and resumes.

    Its `len` is exact, and every pass is the next epoch. Leaving a loop early ends the threads. An argument
    that can have no effect warns.

    Args:
        dataset: Any dataset of this package, or any map-style one.
        batch_size: For each rank. With None, samples or the dataset's own batches come as they are.
        shuffle: Whether to permute a map-style dataset anew in each epoch.
        sampler: Gives a map-style dataset's indices. It is drawn once an epoch, alike on every rank, and
            then split over the ranks, unless it has `num_replicas` and so splits itself.
        batch_sampler: Gives lists of indices, in place of `batch_size`, `shuffle`, `sampler` and `drop_last`.
            It is drawn as a `sampler` is. Ranks take its batches in turn, and the last ones are split until
            they have equal steps.
        seed: Of `shuffle` and the sampler, and of the crops and flips of a dataset that has no shuffle.
            The default is as for `dataset.shuffle`.
        num_threads: How many threads fetch ahead; with 0, none. The default is this process's cores,
            divided among the machine's ranks, and at most 16; or 1 where the portable engine has no images
            to decode. Passing it says that your own functions and dataset are thread-safe. Otherwise they run
            in order, on the thread that iterates.
        num_workers: Fetch in this many processes instead, for transforms that hold the GIL.
        drop_last: Whether to leave out the last step if its batches would be short.
        remainder: Where ranks cannot take equal steps over each record once: `"pad"` repeats records,
            `"drop"` leaves them out, and `"keep"` lets the steps differ by one. By default a pass that is
            shuffled, mixed, sampled or endless pads, and any other raises.
        collate_fn: A `Collate`, which works on whole columns, or any function of a list of samples.
        device: Where batches arrive. On an accelerator they go through pinned memory, and are copied one
            batch ahead on a side stream. Unless a `map` follows the batching, uint8 images are cast,
            normalised and laid out there.
        pin_memory: Whether batches come in pinned memory.
        prefetch_factor: Batches made ahead for each thread or worker. The default is 2, and 1 for each thread
            past the fourth.
        persistent_workers: Whether workers live on from one pass to the next.
        multiprocessing_context: How workers start, such as `"spawn"`.
        worker_init_fn: Is called in each new worker, with its number.
        timeout: Seconds to wait for a worker's batch, or 0 for no limit.
        generator: Its initial seed takes the place of `seed`.

    Example:
        >>> loader = ttr.Loader(ttr.TFRecordDataset("data.tfrecord").shuffle(seed=0), batch_size=32)
        >>> len(loader), [len(batch["id"]) for batch in loader]
        (4, [32, 32, 32, 4])
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        *,
        shuffle: bool | None = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        seed: int | None = None,
        num_threads: int | None = None,
        num_workers: int = 0,
        drop_last: bool = False,
        remainder: Remainder | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        worker_init_fn: Callable[[int], None] | None = None,
        timeout: float = 0,
        generator: torch.Generator | None = None,
    ) -> None:
        if isinstance(sampler, LoaderSampler):  # Lightning is rebuilding a Loader.
            shuffle, sampler, batch_sampler = sampler.shuffle, sampler.given, sampler.given_batches
        if batch_sampler is not None and (batch_size not in (None, 1) or sampler is not None or drop_last):
            raise ValueError("a batch_sampler takes the place of batch_size, sampler and drop_last")
        given = sampler if batch_sampler is None else batch_sampler
        refuse_wrong(dataset, shuffle, given, num_threads, prefetch_factor)
        super().__init__(
            dataset,
            None if batch_size is None else operator.index(batch_size),
            num_workers=operator.index(num_workers),
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            persistent_workers=persistent_workers,
        )
        # Frameworks rebuild a loader from its attributes, so each argument is kept under its own name.
        self.shuffle, self.remainder = bool(shuffle), Shard(remainder=remainder).remainder
        # The order must not depend on how far a generator has been used.
        self.seed = seed if generator is None else generator.initial_seed()
        self.num_threads = num_threads
        self.collate_fn, self.prefetch_factor = collate_fn, prefetch_factor  # type: ignore[assignment]
        self.device = None if device is None else torch.device(device)
        self._sampling = None if given is None else Sampling(given, gives_batches=batch_sampler is not None)
        self._plan, self._rank = self._make_plan(), AutomaticShard()
        # Loaders of one iterable dataset count its passes together, as stock ones do.
        parent = dataset._clock if isinstance(dataset, Pipeline) else None
        self._clock = parent if parent and isinstance(dataset, IterableDataset) else EpochClock(parent)
        self._passes = Passes(self._clock)
        self._feeder = Feeder()
        self._timing: Timing | None = None
        object.__setattr__(self, "sampler", LoaderSampler(self._clock, self.shuffle, sampler, batch_sampler))
        object.__setattr__(self, "batch_sampler", None)
        warn_of_unused(self, self._plan, seed, generator)

    @property
    def dataset(self) -> Any:
        """The dataset that was passed."""
        refuse_rebuilding(sys._getframe(1))
        return vars(self)["dataset"]

    @dataset.setter
    def dataset(self, dataset: Any) -> None:
        vars(self)["dataset"] = dataset

    @property
    def num_threads(self) -> int:
        """The number that was passed, or else the default for this machine."""
        given = vars(self)["num_threads"]  # Stays None by default, and so it does in a rebuilt Loader.
        return default_threads(self._plan.source) if given is None else given

    @num_threads.setter
    def num_threads(self, count: int | None) -> None:
        vars(self)["num_threads"] = count

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError("a Loader has no indices; where a dataset is expected, pass the dataset itself")

    def _make_plan(self) -> Plan:
        plan = plan_of(self.dataset)
        if self.shuffle:
            plan = building.shuffle(plan, None, self.seed)
        elif not plan.order.shuffles and self.seed is not None:
            plan = replace(plan, seed=self.seed or plan.seed, is_seeded=True)
        plan = replace(plan, is_sampled=True) if self._sampling else plan
        size = 1 if self._sampling and self._sampling.gives_batches else self.batch_size
        if size is not None:
            return building.batch(plan, size, self.drop_last, self.collate_fn)
        return plan if self.collate_fn is None else building.collated(plan, self.collate_fn)

    def _shard(self) -> Shard:
        shard = Shard() if self._sampling and self._sampling.ranks else self._rank.current(self._plan.shard)
        return replace(shard, remainder=self.remainder or shard.remainder)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        if loop := lightning_loops.loop_training_on(self):
            lightning_loops.ensure_state_is_loaded(loop)
        return steps_per_epoch(self._sized_plan(), self._shard())

    def _seeded(self, cursor: Cursor) -> Cursor:
        if cursor.is_under_way:
            return cursor
        return cursor._replace(seed=self._clock.seed_for(self._plan, self._shard()), is_released=False)

    def _sized_plan(self) -> Plan:
        if not self._sampling:
            return self._plan
        cursor = self._seeded(self._passes.position())
        return self._sampling.sized(self._plan, self.seed or cursor.seed, cursor.epoch)

    def set_epoch(self, epoch: int) -> None:
        """Numbers the next pass. Naming the epoch of a loaded state keeps its position.

        Args:
            epoch: From 0. Later passes count on from it.

        Example:
            >>> loader = ttr.Loader(ttr.TFRecordDataset("data.tfrecord").shuffle(seed=0), batch_size=32)
            >>> loader.set_epoch(5)
            >>> loader.state_dict()["epoch"]
            5
        """
        self._clock.set(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as plain values that are the same on every rank.

        After an epoch's last batch, or after `set_epoch`, it is the start of the next pass. A peek at the
        loader in mid-pass does not change it. Under Lightning, a batch counts once it has been trained on.

        After `filter` or `flat_map`, each rank has a state of its own. A Lightning checkpoint holds them all.

        Example:
            >>> loader = ttr.Loader(ttr.TFRecordDataset("data.tfrecord"), batch_size=32)
            >>> [loader.state_dict()["epoch"] for batch in loader]
            [0, 0, 0, 1]
        """
        cursor = self._seeded(self._passes.position())
        is_own = (cursor.marks or cursor.round) and self._state_differs_by_rank
        return encode_state(State(cursor, self._fingerprint(cursor), self._owner() if is_own else None))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a saved position, without reading what came before it.

        The numbers of ranks, workers and threads and the batch size may all have changed. After
        `filter` or `flat_map`, the rank and the numbers of ranks and workers must be the same.

        Args:
            state: From `state_dict`.

        Raises:
            ValueError: If the state is damaged, or is from other files, or another seed, selection or repeat.

        Example:
            >>> dataset = ttr.TFRecordDataset("data.tfrecord")
            >>> first, second = ttr.Loader(dataset, batch_size=32), ttr.Loader(dataset, batch_size=4)
            >>> batch = next(iter(first))
            >>> second.load_state_dict(first.state_dict())
            >>> next(iter(second))["id"]
            tensor([32, 33, 34, 35])
        """
        cursor, fingerprint, _ = saved = decode_state(state)
        if fingerprint != self._fingerprint(cursor):
            raise ValueError("this state is from other data, or from another seed, selection or repeat of it")
        if cursor.round >= (self._plan.extent.rounds or math.inf):
            raise ValueError("this state is damaged: it is past the dataset's last repeat")
        if (
            self._sampling
            and self._sampling.ranks
            and cursor.history
            and cursor.history[-1][0].batch_size != (self.batch_size or 1)
        ):
            raise ValueError("with a sampler that shards by itself, a state needs the same batch size")
        loop = lightning_loops.loop_training_on(self)
        is_lightnings = loop and lightning_loops.is_loading(loop)
        if misfit := misfit_of(saved, self._owner()):
            if not (is_lightnings and cursor.marks):  # The weights in a checkpoint must stay usable.
                raise ValueError(misfit)
            cursor = Cursor(cursor.epoch)
        self._passes.load(cursor)
        self._clock.keep_seed(saved.cursor.seed)
        if is_lightnings:
            self._resume_under_lightning(loop, cursor)

    def _resume_under_lightning(self, loop: Any, cursor: Cursor) -> None:
        length = steps_left = None
        if self._plan.is_counted:
            schedule = self._sized_plan().schedule(self._shard(), max(1, self.num_workers))
            length, steps_left = schedule.steps_left(Cursor(0)), schedule.steps_left(cursor)
        elif not cursor.marks and lightning_loops.is_mid_epoch(loop):
            warn(
                "this checkpoint has no position after filter or flat_map for these ranks and workers, "
                "so this epoch starts again"
            )
        lightning_loops.align(loop, cursor.epoch, length, steps_left)

    def _fingerprint(self, cursor: Cursor) -> str:
        own = f"-{self._sampling.signature(self.seed or cursor.seed):016x}" if self._sampling else ""
        return self._plan.at(cursor).fingerprint + own

    @property
    def _state_differs_by_rank(self) -> bool:
        shard = self._shard()
        return not self._plan.is_counted or (
            shard.remainder == "keep" and not self._sampling and self._plan.schedule(shard, 1).ranks_drift
        )

    def _owner(self) -> dict[str, Any]:
        shard = self._shard()
        owner = {"rank": shard.rank, "ranks": shard.world_size}
        if self._plan.is_counted:
            return owner
        return {**owner, "workers": max(1, self.num_workers), "pipeline": meaning_of_marks(self._plan)}

    def stats(self) -> LoaderStats:
        """What the latest pass has cost so far, and what held it back. Measuring is always on.

        Example:
            >>> loader = ttr.Loader(ttr.TFRecordDataset("data.tfrecord"), batch_size=32)
            >>> for batch in loader:
            ...     pass
            >>> loader.stats().samples, loader.stats().batches
            (100, 4)
        """
        if self._timing is None:
            raise RuntimeError("this Loader has no statistics until a pass has begun")
        return self._timing.stats()

    def __iter__(self) -> Generator[Any, None, None]:  # type: ignore[override]
        # A generator, so the epoch binds at the first batch: Lightning calls set_epoch after iter.
        if loop := lightning_loops.loop_training_on(self):
            if (epoch := lightning_loops.unnamed_epoch(loop)) is not None:
                self.set_epoch(epoch)
        elif self._passes.is_fresh:
            lightning_loops.warn_if_hidden()
        if not isinstance(self.dataset, IterableDataset):
            self._plan = self._make_plan()  # Its transform or its length may have been changed.
        shard, cursor, workers = (
            self._shard(),
            self._seeded(self._passes.next_start()),
            max(1, self.num_workers),
        )
        timing = Timing(self._plan, self.num_threads, self.num_workers)
        plan, seed = self._plan.at(cursor), self.seed or cursor.seed
        draw = self._sampling.draw(plan.order.size, seed, cursor.epoch) if self._sampling else None
        plan = draw.applied(plan) if draw else plan
        watch = PassWatch(plan, shard, cursor, self._clock)
        total = plan.steps_left(shard, workers, cursor)
        schedule = plan.schedule(shard, workers) if plan.is_counted else None
        self._passes.begin(own := Pass(cursor, schedule, loop and lightning_loops.TrainedBatches(loop)))
        try:
            if total != 0:
                with closing(self._feeder.items(self, self._plan, draw, cursor, shard, timing)) as items:
                    asked = timing.began
                    for value, worker, _, mark in items:
                        watch.step()
                        self._timing = timing.handed_out(asked)
                        self._passes.step(own)
                        if not schedule:
                            own.note(mark, worker if self.num_workers else 0, workers)
                        if own.steps == total:
                            items.close()  # Nobody need ask for more once they know the length.
                            self._passes.end(own, is_complete=True)
                            watch.end(is_complete=True)
                        yield value
                        del value
                        asked = perf_counter()
            self._timing = timing
            self._passes.end(own, is_complete=True)
            watch.end(is_complete=True)
        finally:
            self._passes.end(own, is_complete=False)
            watch.end(is_complete=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_feeder": Feeder(), "_timing": None}
