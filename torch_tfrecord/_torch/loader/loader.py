"""A DataLoader that fetches whole batches on threads, shards over ranks and resumes."""

import math
import operator
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from multiprocessing.context import BaseContext
from time import perf_counter
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader, IterableDataset

from ..._adapters import lightning_loops
from ..._adapters.accelerate import refuse_rebuilding
from ..._adapters.callers import asking_loop, calling_package
from ..._adapters.lightning_callback import running_trainer
from ..._adapters.lightning_feeds import is_overfitting
from ..._adapters.ranks import AutomaticShard, Group, fabric_shard, shard_in
from ..._adapters.wrappers import parts_of
from ..._engine.plan.plan import Plan
from ..._order.dealing import Remainder
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from ..datasets.datasets import Pipeline, plan_of, plans_within, steps_per_epoch
from ..datasets.epochs import EpochClock
from ..datasets.verbs import Verbs
from .arguments import (
    collated,
    describe_arguments,
    refuse_two_splits,
    refuse_unequal,
    refuse_wrong,
    warn_of_unused,
)
from .feeding import Feeder, default_threads
from .passes import LoaderPass, Passes, Position
from .sampling import NoIndices, OwnBatchSampler, OwnSampler, SamplerForLightning, Sampling, index_finder
from .state import State, StateDict, after_change, after_release, decode_state, misfit_of
from .statistics import LoaderStats, Timing

_LIGHTNING = ("lightning", "pytorch_lightning", "lightning_fabric")
_NEXT_EPOCH = (
    "To go on with the next epoch instead, pass strict=False to the Loader or to load_state_dict. "
    "The sources of a mix then go on where they stopped"
)


class Loader(DataLoader[Any]):
    """A `DataLoader` that fetches whole batches on threads, splits the data over ranks and resumes.

    Its `len` is exact, and every pass is the next epoch. A pass reads the dataset, the sampler and
    `collate_fn` as they are when it begins. Leaving a loop early ends the threads. An argument that can have
    no effect warns.

    Args:
        dataset: Any dataset of this package, or any map-style one.
        batch_size: For each rank. With None, samples or the dataset's own batches come as they are.
        shuffle: Whether to permute a map-style dataset anew in each epoch.
        sampler: Gives a map-style dataset's indices. It is drawn once an epoch, alike on every rank, and
            then split over the ranks, unless it has `num_replicas` and so splits itself. Its `set_epoch`
            numbers the Loader's next pass. Without one, `loader.sampler` lists this rank's indices.
        batch_sampler: Gives lists of indices, in place of `batch_size`, `shuffle`, `sampler` and `drop_last`.
            It is drawn as a `sampler` is. Ranks take its batches in turn, and the last ones are split until
            they have equal steps.
        seed: Of `shuffle` and the sampler, and of the crops and flips of a dataset that has no shuffle.
            The default is as for `dataset.shuffle`.
        num_threads: How many threads fetch ahead; with 0, none. The default is this rank's share of the
            cores, and at most 32; or 1 where the portable engine has no images to decode. Passing it says
            that your own functions and dataset are thread-safe. Otherwise they run in order, on the thread
            that iterates.
        num_workers: Fetch in this many processes instead, for transforms that hold the GIL.
        drop_last: Whether to leave out the last step if its batches would be short.
        remainder: Where ranks cannot take equal steps over each record once: `"pad"` repeats records,
            `"drop"` leaves them out, and `"keep"` lets the steps differ by one. By default a pass that is
            shuffled, mixed, sampled or endless pads, and any other raises.
        equal_batches: For collectives in the loop: every rank takes the same steps, and every batch has
            `batch_size` rows. A bool for each row marks those that are only there to fill it. A dict has
            these as `"is_repeat"`, and any other batch comes as `(batch, is_repeat)`.
        collate_fn: A `Collate`, which works on whole columns, or any function of a list of samples.
        device: Where batches arrive. On an accelerator they go through pinned memory, and are copied one
            batch ahead on a side stream. Unless a `map` follows the batching, uint8 images are cast,
            normalised and laid out there.
        pin_memory: Whether batches come in pinned memory.
        prefetch_factor: Batches made ahead for each thread or worker. The default is 2, and 1 for each thread
            past the fourth.
        persistent_workers: Whether workers live on from one pass to the next.
        in_order: Whether workers keep the order of unshuffled compressed or remote files, for which each of
            them fetches every block. With False each reads a stretch of its own, and they take turns.
        multiprocessing_context: How workers start, such as `"spawn"`.
        worker_init_fn: Is called in each new worker, with its number.
        timeout: Seconds to wait for a worker's batch, or 0 for no limit.
        generator: Its initial seed takes the place of `seed`.
        strict: Whether a state or a checkpoint that cannot be resumed exactly raises. Otherwise the next
            epoch begins, and the sources of a changed `mix` go on where they stopped.
        group: The ranks to split the data over, if not all: a process group, or a one-dimensional
            `DeviceMesh` such as `mesh["dp"]`.

    Example:
        >>> loader = ttr.Loader(ttr.TFRecordDataset("data.tfrecord").shuffle(seed=0), batch_size=32)
        >>> len(loader), [len(batch["id"]) for batch in loader]
        (4, [32, 32, 32, 4])
    """

    shuffle: bool
    _plan: Plan
    _passes: Passes
    _rank_under_fabric: Shard | None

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
        equal_batches: bool = False,
        collate_fn: Callable[[Any], object] | None = None,
        device: torch.device | str | int | None = None,
        pin_memory: bool = False,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
        multiprocessing_context: BaseContext | str | None = None,
        worker_init_fn: Callable[[int], None] | None = None,
        timeout: float = 0,
        generator: torch.Generator | None = None,
        strict: bool = True,
        group: "Group | None" = None,
    ) -> None:
        if isinstance(original := lightning_loops.loader_being_copied(), Loader):
            shuffle, sampler, batch_sampler = original.shuffle, original._given(False), original._given(True)
            if (trainer := running_trainer()) and trainer.predicting:
                # Lightning predicts on each record once, whatever a stock loader was told.
                drop_last, remainder = False, remainder or (None if equal_batches else "keep")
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
        self.equal_batches, self.in_order, self.strict = equal_batches, in_order, strict
        self.group = None if group is None else shard_in(group)  # A process group cannot be pickled.
        # The order must not depend on how far a generator has been used.
        self.seed = seed if generator is None else generator.initial_seed()
        self.num_threads = num_threads
        self.collate_fn, self.prefetch_factor = collate_fn, prefetch_factor  # type: ignore[assignment]
        self.device = None if device is None else torch.device(device)
        # Loaders of one iterable dataset count its passes together, as stock ones do.
        is_iterable = isinstance(dataset, IterableDataset) and isinstance(dataset, Pipeline)
        self._clock: EpochClock = dataset._clock if is_iterable else EpochClock()
        for part in [] if is_iterable else parts_of(dataset):
            self._clock.follow(part._clock)
        self._sampling = None if given is None else Sampling(given, batch_sampler is not None, self._clock)
        self._rank, self._rank_under_fabric = AutomaticShard(), None
        self._wrapped = plans_within(dataset)
        self._read_dataset()
        self._passes, self._feeder = Passes(self._clock), Feeder()
        self._timing: Timing | None = None
        self._latest_ids: object = None
        self._show_samplers()
        refuse_unequal(self)
        refuse_two_splits(self)
        if original is None:
            warn_of_unused(self, seed, generator)

    @property
    def dataset(self) -> Any:
        """The dataset that was passed."""
        refuse_rebuilding(calling_package())
        return vars(self)["dataset"]

    @dataset.setter
    def dataset(self, dataset: Any) -> None:
        vars(self)["dataset"] = dataset

    @property
    def sampler(self) -> Any:
        """The one that was passed. Otherwise it has `len`, `set_epoch` and this rank's next indices."""
        if calling_package() in _LIGHTNING:
            self._rank_under_fabric = fabric_shard() or self._rank_under_fabric
            return SamplerForLightning(self)
        return OwnSampler(self) if (given := self._given(False)) is None else given

    @sampler.setter
    def sampler(self, _: object) -> None:
        """Only `DataLoader.__init__` can set this, and its choice is of no use here."""

    @property
    def batch_sampler(self) -> Any:
        """The one that was passed. Otherwise it lists the indices of each batch, if there is a batch size."""
        if calling_package() in _LIGHTNING or "_sampling" not in vars(self):
            return None
        given = self._given(True)
        return OwnBatchSampler(self) if given is None and self.batch_size else given

    @batch_sampler.setter
    def batch_sampler(self, _: object) -> None:
        """Only `DataLoader.__init__` can set this, and its choice is of no use here."""

    def _given(self, gives_batches: bool) -> Any:
        sampling = self._sampling
        return sampling.sampler if sampling and sampling.gives_batches == gives_batches else None

    def _show_samplers(self) -> None:
        """Fabric's wrapper copies the attributes, and so misses properties."""
        given = self._given(False)
        vars(self)["sampler"] = OwnSampler(weakref.proxy(self)) if given is None else given
        vars(self)["batch_sampler"] = self._given(True)

    @property
    def num_threads(self) -> int:
        """The number that was passed, or else the default for this machine."""
        given = vars(self)["num_threads"]  # Stays None by default, and so it does in a rebuilt Loader.
        return default_threads(self._plan.source) if given is None else given

    @num_threads.setter
    def num_threads(self, count: int | None) -> None:
        vars(self)["num_threads"] = count

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError("a Loader has no indices; where a dataset is expected, pass the dataset itself")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({describe_arguments(self)})"

    def _settings(self) -> tuple[object, ...]:
        """What can be changed between passes, and costs nothing to compare."""
        size = None if isinstance(self.dataset, IterableDataset) else len(self.dataset)
        return size, id(self.collate_fn), self.shuffle, self.seed, self.in_order

    def _read_dataset(self) -> None:
        plan = plan_of(self.dataset)
        self._finder: Callable[[object], list[int] | NoIndices] | None = None
        if self.shuffle:
            plan = Verbs(plan).shuffle(seed=self.seed)._plan
        elif not plan.order.shuffles and self.seed is not None:
            plan = replace(plan, seed=self.seed or plan.seed, is_seeded=True)
        if self._sampling:
            plan = replace(plan, is_sampled=True)
        elif self.in_order and plan.is_counted and not (plan.is_shuffled or plan.is_endless):
            plan = replace(plan, workers_take_turns=True)
        size = 1 if self._sampling and self._sampling.gives_batches else self.batch_size
        if size is not None:
            plan = Verbs(plan).batch(size, drop_last=self.drop_last, collate_fn=self.collate_fn)._plan
        elif self.collate_fn is not None:
            plan = collated(plan, self.collate_fn)
        self._plan, self._plan_settings = plan, self._settings()

    def _current_plan(self, is_thorough: bool = False) -> Plan:
        """`is_thorough` also notices other indices or another transform, at the cost of reading those."""
        is_map_style = not isinstance(self.dataset, IterableDataset)
        if (is_thorough and is_map_style) or self._settings() != self._plan_settings:
            self._read_dataset()
        return self._plan

    def _shard(self) -> Shard:
        if self._sampling and self._sampling.ranks:
            return Shard()
        shard = self._rank.current(self.group or self._plan.shard)
        if shard.is_automatic and self._rank_under_fabric:
            shard = replace(self._rank_under_fabric, remainder=shard.remainder, is_automatic=True)
        asked = self._plan.shard and self._plan.shard.remainder
        remainder = self.remainder or asked or ("pad" if self.equal_batches else None)
        return replace(shard, remainder=remainder)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        plan, shard = self._current_plan(), self._shard()
        if self._sampling:
            cursor = self._position().cursor if self._sampling.gives_batches else Cursor(0)
            plan = self._sampling.sized(plan, self.seed or cursor.seed, cursor.epoch)
        return steps_per_epoch(plan, shard)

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

    def _hear_epoch(self, epoch: int) -> None:
        """A Trainer names the epoch of each evaluation. Fabric's number counts from 0 after a restart."""
        if trainer := running_trainer():
            self.set_epoch(0 if is_overfitting(trainer) else epoch)

    def state_dict(self) -> StateDict:
        """The position after the last batch handed out, as plain values that are the same on every rank.

        After an epoch's last batch, or after `set_epoch`, it is the start of the next pass. Another loop over
        the loader in mid-pass does not change it. Under Lightning, a batch counts once it is trained on.

        After `filter` or `flat_map`, each rank has a state of its own. Lightning's checkpoints and those of
        `torch.distributed.checkpoint` hold them all.

        Example:
            >>> loader = ttr.Loader(ttr.TFRecordDataset("data.tfrecord"), batch_size=32)
            >>> [loader.state_dict()["epoch"] for batch in loader]
            [0, 0, 0, 1]
        """
        return self._position().state_dict()

    def _position(self) -> Position:
        return self._passes.position() or self._next_pass().position

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool | None = None) -> None:
        """Makes the next pass go on from a saved position, without reading what came before it.

        The numbers of ranks, workers and threads and the batch size may all have changed. After
        `filter` or `flat_map`, the rank and the numbers of ranks and workers must be the same.

        Args:
            state: From `state_dict`.
            strict: With False, a state that does not fit begins the epoch after its own. A `mix` may then
                have other weights or sources: each source that the state knows, by its files, selection and
                seed, goes on where it stopped. The default is the Loader's.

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
        self._passes.load(self._position_of(state, self.strict if strict is None else strict)[0])

    def _position_of(self, state: Mapping[str, object], strict: bool) -> tuple[Position, bool]:
        """Where to go on from, and whether that is where the state stopped."""
        saved = decode_state(state, self._shard().rank)
        own = self._pass_from(cursor := saved.cursor, saved.draw if strict else "")
        misfit = misfit_of(saved, State(cursor, own.fingerprint(cursor), own.owner, own.wrapped_digest))
        is_resized = cursor.history and cursor.history[-1][0].batch_size != (self.batch_size or 1)
        if not misfit and self._sampling and self._sampling.ranks and is_resized:
            misfit = "with a sampler that shards by itself, a state needs the same batch size"
        if misfit and strict:
            raise ValueError(f"{misfit}. {_NEXT_EPOCH}")
        if misfit:
            is_under_way = cursor.is_under_way or saved.owner is not None
            start = self._pass_of_epoch(cursor.epoch + is_under_way).start
            start = after_change(own.given, saved, start, saved.fingerprint == own.fingerprint(cursor))
            return own.starting_at(start).position, False
        if cursor.round >= (own.given.extent.rounds or math.inf):
            raise ValueError("this state is damaged: it is past the dataset's last repeat")
        return own.starting_at(after_release(own.given, cursor), own.saved_draw).position, True

    def _pass_from(self, cursor: Cursor, saved_draw: str = "", is_thorough: bool = True) -> LoaderPass:
        plan, workers = self._current_plan(is_thorough), max(1, self.num_workers)
        reading = workers, self._sampling, self._wrapped, self.seed, saved_draw
        return LoaderPass(plan, self._shard(), cursor, self._clock, *reading)

    def _pass_of_epoch(self, epoch: int, is_thorough: bool = True) -> LoaderPass:
        own = self._pass_from(Cursor(epoch), is_thorough=is_thorough)
        return own.starting_at(self._clock.start_of(epoch, own.given, own.shard))

    def _next_pass(self, is_thorough: bool = False) -> LoaderPass:
        if loaded := self._passes.loaded:
            return self._pass_from(loaded.cursor, loaded.own.saved_draw, is_thorough)
        return self._pass_of_epoch(self._clock.upcoming, is_thorough)

    def _index_finder(self) -> Callable[[object], list[int] | NoIndices]:
        self._finder = self._finder or index_finder(plan_of(self.dataset))
        return self._finder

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
        return replace(self._timing.stats(), sources=self._position().sources())

    def __iter__(self) -> Generator[Any, None, None]:  # type: ignore[override]
        # A generator, so the epoch binds at the first batch: frameworks call set_epoch after iter.
        if self._passes.is_fresh:
            lightning_loops.refuse_if_out_of_sight(self)
        loop = self._passes.begin(self._next_pass(is_thorough=True), asking_loop())
        try:
            yield from self._batches_of(loop.own, lambda: self._passes.step(loop))
        finally:
            self._passes.end(loop)

    def _batches_of(
        self, own: LoaderPass, on_step: Callable[[], None] = lambda: None
    ) -> Generator[object, None, None]:
        """Runs a pass. `on_step` is called before each batch is handed out."""
        timing, is_counted = Timing(own.given, self.num_threads, self.num_workers), own.given.is_counted
        if own.saved_draw and own.draw_digest and own.saved_draw != own.draw_digest:
            raise ValueError(
                "the sampler gives other indices than it did when this state was saved; restore its weights "
                f"or generator first, or let it draw from the global generators. {_NEXT_EPOCH}"
            )
        own.begin()
        try:
            if own.steps != 0:
                with closing(self._feeder.items(self, own, timing.meter)) as items:
                    asked = timing.began
                    for value, ids, worker, mark in items:
                        own.advance()
                        vars(self).update(_timing=timing.handed_out(asked), _latest_ids=ids)
                        if not is_counted:
                            own.note_mark(worker or 0 if self.num_workers else 0, mark)
                        if own.done == own.steps:
                            items.close()  # Nobody need ask for more once they know the length.
                            own.end(is_complete=True)
                        on_step()
                        yield value
                        del value
                        asked = perf_counter()
            self._timing = timing
            own.end(is_complete=True)
        finally:
            own.end(is_complete=False)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_feeder": Feeder(), "_timing": None, "_finder": None, "sampler": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._show_samplers()
