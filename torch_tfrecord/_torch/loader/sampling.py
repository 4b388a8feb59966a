"""Samplers, on the way into a Loader and on the way out of one."""

import random
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
import torch
from torch.utils.data import DistributedSampler, SequentialSampler

from ..._adapters.ranks import group_shard
from ..._engine.plan.plan import Plan, positions_in
from ..._order.hashing import key_of
from ..._order.order import Order
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from ..._order.stages import Pick
from ..._order.uneven_batches import ListedBatches
from ..datasets.epochs import EpochClock

if TYPE_CHECKING:
    from .loader import Loader

_CHUNK_RECORDS = 8192


@dataclass
class Draw:
    """A sampler's indices for one epoch. For a batch sampler, `offsets` divides them into batches."""

    indices: np.ndarray
    offsets: np.ndarray | None = None
    ranks: np.ndarray | int = 0
    """Where other ranks may draw the same records: this rank, or a number for each index. It varies crops."""

    @cached_property
    def digest(self) -> str:
        arrays = [self.indices] if self.offsets is None else [self.indices, self.offsets]
        return f"{key_of(*(str(Pick(array).signature()) for array in arrays)):x}"

    def applied(self, plan: Plan) -> Plan:
        # Without its blocks, the order is dealt batch by batch, as the sampler gave it.
        order = Order(plan.order.count, None, (*plan.order.stages, Pick(self.indices, self.ranks)))
        if self.offsets is None:
            return replace(plan, order=order)
        assert plan.batching
        batches = ListedBatches(order, self.offsets)
        batching = replace(
            plan.batching, size=max(1, batches.records // max(1, batches.count)), batches=batches
        )
        stages = tuple(batching if stage is plan.batching else stage for stage in plan.stages)
        return replace(plan, order=order, stages=stages)


class Sampling:
    """A user's sampler, drawn in the same way on every rank and after a restart."""

    def __init__(self, sampler: Iterable[Any], gives_batches: bool, clock: EpochClock) -> None:
        self.sampler, self.gives_batches = sampler, gives_batches
        inner = getattr(sampler, "sampler", None) if gives_batches else None
        self._parts: list[Any] = [sampler] if inner is None else [sampler, inner]
        self._latest: tuple[tuple[int, int, int], Draw] | None = None
        for part in self._parts:
            if hasattr(type(part), "set_epoch"):
                with suppress(TypeError):  # It has slots, and so no place for a listener.
                    clock.follow(vars(part).setdefault("set_epoch", _EpochListener(part)).clock)

    @property
    def ranks(self) -> int:
        """Over how many ranks the sampler splits the data itself, or 0."""
        return next((part.num_replicas or 1 for part in self._parts if hasattr(part, "num_replicas")), 0)

    def signature(self, seed: int) -> int:
        size = "batches" if self.gives_batches else len(self)  # Their number may vary by epoch.
        return key_of(type(self.sampler).__name__, size, self.ranks, seed)

    def __len__(self) -> int:
        return len(cast(Sized, self.sampler))

    def __bool__(self) -> bool:
        return True

    def sized(self, plan: Plan, seed: int, epoch: int) -> Plan:
        """Right for counting steps. Only a batch sampler has to be drawn for that."""
        if not self.gives_batches:
            return replace(plan, order=Order(len(self)))
        if not self._latest or self._latest[0] != (plan.order.size, seed, epoch):
            self.draw(plan.order.size, seed, epoch)
        assert self._latest
        return self._latest[1].applied(plan)

    def draw(self, size: int, seed: int, epoch: int) -> Draw:
        with ExitStack() as stack:
            self._seed(stack, seed, epoch)
            if not self.gives_batches:
                return self._of_rank(Draw(positions_in(size, list(self.sampler))))
            batches = [batch.tolist() if hasattr(batch, "tolist") else list(batch) for batch in self.sampler]
        offsets = np.cumsum([0, *filter(None, map(len, batches))], dtype=np.int64)
        draw = self._of_rank(Draw(positions_in(size, list(chain(*batches))), offsets))
        self._latest = (size, seed, epoch), draw
        return draw

    def _of_rank(self, draw: Draw) -> Draw:
        if (splitter := next((part for part in self._parts if hasattr(part, "num_replicas")), None)) is None:
            return draw
        rank = getattr(splitter, "rank", None)
        rank = rank if isinstance(rank, int) else (group_shard() or Shard()).rank
        if type(splitter) is not DistributedSampler:
            return replace(draw, ranks=rank)
        # Only its padding repeats a record, and the other crops must not depend on the number of ranks.
        places = rank + splitter.num_replicas * np.arange(len(draw.indices))
        return replace(draw, ranks=np.where(places < len(cast(Sized, splitter.dataset)), 0, rank))

    def _seed(self, stack: ExitStack, seed: int, epoch: int) -> None:
        """Each generator is put back as it was when `stack` closes."""
        for part in self._parts:
            if set_epoch := getattr(part, "set_epoch", None):
                set_epoch.tell_sampler(epoch) if isinstance(set_epoch, _EpochListener) else set_epoch(epoch)
        owned = [getattr(part, "generator", None) for part in self._parts]
        own = next((each for each in owned if isinstance(each, torch.Generator)), None)
        generator = own or torch.default_generator
        key = key_of("sampler", seed, epoch, own.initial_seed() if own else 0)
        stack.callback(generator.set_state, generator.get_state())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        generator.manual_seed(key >> 1)
        random.seed(key)
        np.random.seed(key >> 32)


class _EpochListener:
    """Takes the place of one sampler's `set_epoch`, so that calling it numbers the passes of its Loaders."""

    def __init__(self, sampler: Any) -> None:
        self._sampler, self.clock = sampler, EpochClock()
        if type(epoch := getattr(sampler, "epoch", 0)) is int and epoch > 0:
            self.clock.set(epoch)

    def tell_sampler(self, epoch: int, *more: object, **named: object) -> None:
        type(self._sampler).set_epoch(self._sampler, epoch, *more, **named)

    def __call__(self, epoch: int, *more: object, **named: object) -> None:
        self.tell_sampler(epoch, *more, **named)
        self.clock.set(epoch)


class NoIndices:
    """Raises only if it is used, since a prediction writer may have no need of indices."""

    def _refuse(self, *_: object) -> NoReturn:
        raise ValueError(
            "these samples have no indices, since the dataset is filtered, draws its records or holds one "
            "twice; dataset.with_ids() puts each record's id in the batch"
        )

    __iter__ = __len__ = __getitem__ = _refuse


def index_finder(plan: Plan) -> Callable[[object], list[int] | NoIndices]:
    """For a dataset's plan: a function from the ids of a batch to its indices in the unshuffled dataset."""
    plan = plan.unshuffled()
    if plan.is_shuffled or not plan.is_counted:
        return lambda _: NoIndices()
    if not plan.order.stages:
        return lambda ids: np.atleast_1d(cast(np.ndarray, ids)).tolist()
    held, indices = np.unique(plan.order.ids(np.arange(plan.order.size), 0), return_index=True)
    if len(held) < plan.order.size:
        return lambda _: NoIndices()
    return lambda ids: indices[held.searchsorted(np.atleast_1d(cast(np.ndarray, ids)))].tolist()


class OwnBatchSampler:
    """`Loader.batch_sampler`, unless one was given: this rank's indices at each step of the next pass."""

    def __init__(self, loader: "Loader") -> None:
        self._loader, self.batch_size, self.drop_last = loader, loader.batch_size, loader.drop_last

    @property
    def sampler(self) -> Iterable[int]:
        return self._loader.sampler

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        find = self._loader._index_finder()
        return (list(find(ids)) for ids in self.ids())

    def ids(self) -> Iterator[np.ndarray]:
        own = self._loader._next_pass()
        len(self._loader)  # It raises where the steps are not known.
        for chunk in own.schedule.chunks(Cursor(own.start.epoch), 0, 1, _CHUNK_RECORDS):
            yield from (chunk.ids[start:stop] for start, stop in pairwise([0, *chunk.ends]))


class OwnSampler(DistributedSampler[int]):
    """`Loader.sampler`, unless one was given: this rank's indices in the next pass."""

    def __init__(self, loader: "Loader") -> None:
        self.loader = loader

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self.loader._shard().world_size

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(OwnBatchSampler(self.loader))

    def __len__(self) -> int:
        records = self.loader._current_plan().num_records
        if records is not None and self.num_replicas == 1 and self.loader._sampling is None:
            return records
        return sum(map(len, OwnBatchSampler(self.loader).ids()))


class SamplerForLightning(OwnSampler, SequentialSampler):
    """What Lightning sees as `Loader.sampler`. It replaces a sampler that is not a `DistributedSampler` to
    split it over ranks, and one that is not a `SequentialSampler` to overfit. A Loader does both itself."""

    def set_epoch(self, epoch: int) -> None:
        self.loader._hear_epoch(epoch)
