"""Samplers, on the way into a Loader and on the way out of one."""

import random
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from ..._engine.plan.plan import Plan
from ..._engine.plan.verbs import positions_in
from ..._order.hashing import key_of
from ..._order.order import Order
from ..._order.stages import Pick
from ..._order.uneven_batches import ListedBatches
from ..datasets.epochs import EpochClock


class Draw(NamedTuple):
    """A sampler's indices for one epoch. For a batch sampler, `offsets` divides them into batches."""

    indices: np.ndarray
    offsets: np.ndarray | None = None

    def applied(self, plan: Plan) -> Plan:
        # Without its blocks, the order is dealt batch by batch, as the sampler gave it.
        order = Order(plan.order.count, None, (*plan.order.stages, Pick(self.indices)))
        if self.offsets is None:
            return replace(plan, order=order)
        assert plan.batching
        batches = ListedBatches(order, self.offsets)
        batching = replace(
            plan.batching, size=max(1, batches.records // max(1, batches.count)), batches=batches
        )
        stages = tuple(batching if stage is plan.batching else stage for stage in plan.stages)
        return replace(plan, order=order, stages=stages)


@dataclass
class Sampling:
    """A user's sampler, drawn in the same way on every rank and after a restart."""

    sampler: Any
    gives_batches: bool
    _latest: tuple[tuple[int, int, int], Draw] | None = None

    @property
    def _parts(self) -> list[Any]:
        inner = getattr(self.sampler, "sampler", None) if self.gives_batches else None
        return [self.sampler] if inner is None else [self.sampler, inner]

    @property
    def ranks(self) -> int:
        """Over how many ranks the sampler splits the data itself, or 0."""
        return next((part.num_replicas or 1 for part in self._parts if hasattr(part, "num_replicas")), 0)

    def signature(self, seed: int) -> int:
        size = "batches" if self.gives_batches else len(self.sampler)  # Their number may vary by epoch.
        return key_of(type(self.sampler).__name__, size, self.ranks, seed)

    def sized(self, plan: Plan, seed: int, epoch: int) -> Plan:
        """Right for counting steps. Only a batch sampler has to be drawn for that."""
        if not self.gives_batches:
            return replace(plan, order=Order(len(self.sampler)))
        if not self._latest or self._latest[0] != (plan.order.size, seed, epoch):
            self.draw(plan.order.size, seed, epoch)
        assert self._latest
        return self._latest[1].applied(plan)

    def draw(self, size: int, seed: int, epoch: int) -> Draw:
        with ExitStack() as stack:
            self._seed(stack, seed, epoch)
            if not self.gives_batches:
                return Draw(positions_in(size, list(self.sampler)))
            batches = [batch.tolist() if hasattr(batch, "tolist") else list(batch) for batch in self.sampler]
        offsets = np.cumsum([0, *filter(None, map(len, batches))], dtype=np.int64)
        self._latest = (size, seed, epoch), Draw(positions_in(size, list(chain(*batches))), offsets)
        return self._latest[1]

    def _seed(self, stack: ExitStack, seed: int, epoch: int) -> None:
        """Each generator is put back as it was when `stack` closes."""
        for part in self._parts:
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        owned = [getattr(part, "generator", None) for part in self._parts]
        own = next((each for each in owned if isinstance(each, torch.Generator)), None)
        generator, key = (
            own or torch.default_generator,
            key_of("sampler", seed, epoch, own.initial_seed() if own else 0),
        )
        stack.callback(generator.set_state, generator.get_state())
        generator.manual_seed(key >> 1)
        if self.gives_batches:  # These often shuffle with `random` or NumPy.
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            random.seed(key)
            np.random.seed(key >> 32)


class LoaderSampler(DistributedSampler):
    """`Loader.sampler`. Lightning announces epochs only to samplers, and shards again unless the sampler is a
    `DistributedSampler`."""

    def __init__(self, clock: EpochClock, shuffle: bool, given: Any, given_batches: Any) -> None:
        self._clock, self.shuffle, self.given, self.given_batches = clock, shuffle, given, given_batches

    def set_epoch(self, epoch: int) -> None:
        self._clock.set(epoch)

    def __iter__(self) -> Iterator[int]:
        raise TypeError("a Loader's sampler only passes epochs on; iterate the Loader itself")

    def __len__(self) -> int:
        raise TypeError("a Loader's sampler has no len; use that of the Loader")
