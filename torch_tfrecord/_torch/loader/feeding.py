"""Makes the batches of one pass: on threads or in workers, and then on to the device.

Workers are those of a stock DataLoader. The main process sends each a small job for every step, so that
persistent ones always know the epoch and the position. A worker answers with the next value of its share.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, repeat
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ... import _native
from ..._adapters.ranks import cores_of_rank
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Item, Mark
from ..._engine.running import Meter, Reader, run
from ..._engine.sources.source import Source
from ..._order.hashing import key_of
from ..._order.order import Order
from ..._order.schedule import Cursor, Extent
from ..._order.shard import Shard
from ..._order.stages import Pick
from .devices import deferring, delivered, made_current, pinned, pinning_device
from .passes import LoaderPass
from .sampling import Draw

if TYPE_CHECKING:
    from .loader import Loader

Items = Generator[Item, None, None]

_MOST_DEFAULT_THREADS = 32
_SPARE_TASKS = 4
_WORKER_OPTIONS = ("num_workers", "timeout", "worker_init_fn", "multiprocessing_context", "prefetch_factor")


def default_threads(source: Source) -> int:
    if not _native.core and source.copied_bytes is not None:
        return 1  # Nearly all the work holds the GIL, which more threads would only fight over.
    return min(_MOST_DEFAULT_THREADS, cores_of_rank())


@dataclass(frozen=True)
class _Job:
    cursor: Cursor
    shard: Shard
    draw: Draw | None
    """A sampler's choices for this pass. They are sent to each worker once."""
    fills: bool
    """Whether short batches are filled up."""
    serial: int = 0

    def items(self, plan: Plan, reader: Reader, finish: Callable[[object], object] | None = None) -> Items:
        cursor = self.cursor
        plan = self.draw.applied(plan.at(cursor)) if self.draw else plan
        items = run(plan, cursor, reader, finish, cursor.marks[reader.worker] if cursor.marks else None)
        return _filled(items, plan.at(cursor), cursor.epoch, finish) if self.fills else items


def _filled(items: Items, plan: Plan, epoch: int, finish: Callable[[object], object] | None) -> Items:
    """A short batch is read again, with its records repeated. Its ids stay those that belong in it."""
    assert plan.batching
    size = plan.batching.size
    with closing(items):
        for value, ids, key, mark in items:
            if len(ids) < size:
                order = Order(plan.order.count, None, (Pick(np.resize(ids, size)),))
                whole = replace(plan, order=order, extent=Extent())
                ((value, _, _, _),) = run(whole, Cursor(epoch), Reader(Shard()), finish)
            yield value, ids, key, mark


def _with_repeats_marked(items: Items, own: LoaderPass) -> Items:
    assert own.plan.batching
    size = own.plan.batching.size
    padded = own.schedule.padded_steps(own.start) if own.steps else set()
    with closing(items):
        for step, (value, ids, key, mark) in enumerate(items):
            is_repeat = torch.arange(size) >= (0 if step in padded else len(ids))
            if isinstance(value, dict) and "is_repeat" in value:
                raise ValueError('equal_batches adds the key "is_repeat" to each batch, which has it already')
            marked = {**value, "is_repeat": is_repeat} if isinstance(value, dict) else (value, is_repeat)
            yield marked, ids, key, mark


class Feeder:
    """Keeps a Loader's persistent workers. The Loader's own attributes hold the settings."""

    _pool: "_WorkerPool | None" = None

    def items(self, loader: "Loader", own: LoaderPass, meter: Meter) -> Items:
        """In place of its key, each item has the number of the worker that made it, if there are workers."""
        device, job = loader.device, _Job(own.start, own.shard, own.draw, loader.equal_batches)
        plan, pin_for = deferring(own.given, device), pinning_device(device, loader.pin_memory)
        if loader.num_workers:
            items = self._in_workers(loader, own.given, plan, job, pin_for, meter)
        else:
            threads, factor = loader.num_threads, loader.prefetch_factor
            depth = threads * factor if factor else threads + min(threads, _SPARE_TASKS)
            is_safe = vars(loader)["num_threads"] is not None
            reader = Reader(own.shard, threads=threads, depth=depth, is_thread_safe=is_safe, meter=meter)
            items = job.items(plan, reader, partial(pinned, pin_for) if pin_for else None)
        items = _with_repeats_marked(items, own) if job.fills else items
        return items if device is None else _on_device(items, device, meter)

    def _in_workers(
        self, loader: "Loader", given: Plan, plan: Plan, job: _Job, pin_for: torch.device | None, meter: Meter
    ) -> Items:
        options = {name: getattr(loader, name) for name in _WORKER_OPTIONS}
        # Workers serve one pass at a time, so a peek meanwhile starts its own.
        pool, self._pool = self._pool, None
        purpose = given.order.signature(), given.stages, given.seed, loader.device, pin_for, options
        if pool is None or pool.purpose != purpose:
            # Workers' seeds differ by rank and epoch, and drawing them leaves the global generator alone.
            seed = key_of(torch.initial_seed(), job.cursor.epoch, job.shard.rank) >> 1
            options = {**options, "generator": torch.Generator().manual_seed(seed)}
            pool = _WorkerPool(
                plan, purpose, pin_for, persistent_workers=loader.persistent_workers, **options
            )
        try:
            yield from pool.run(job, meter)
        finally:
            self._pool = pool if loader.persistent_workers else None


def _on_device(items: Items, device: torch.device, meter: Meter) -> Items:
    with closing(items):
        yield from delivered(items, device, meter)


class _Answer(NamedTuple):
    """With no mark, the worker's share is used up."""

    value: object
    ids: object
    worker: int
    mark: Mark
    sums: dict[str, float]
    """What the worker's meter has gained since its last answer."""
    pin_for: torch.device | None

    def pin_memory(self) -> "_Answer":
        """The DataLoader calls this on its thread for pinning."""
        return self._replace(value=pinned(cast(torch.device, self.pin_for), self.value))


class _Answerer(Dataset[_Answer]):
    def __init__(self, plan: Plan, pin_for: torch.device | None) -> None:
        self._plan, self._pin_for, self._serial = plan, pin_for, -1

    def __getitem__(self, job: _Job) -> _Answer:
        if job.serial != self._serial:
            process = get_worker_info()
            assert process
            # Process 0 always answers first, so it takes the share of the worker whose turn it was.
            worker = (process.id + job.cursor.turn) % process.num_workers
            self._serial, self._reader = job.serial, Reader(job.shard, worker, process.num_workers)
            self._items = job.items(self._plan, self._reader)
        meter = self._reader.meter
        with meter.stage("task"):
            value, ids, _, mark = next(self._items, (None,) * 4)
        answer = _Answer(value, ids, self._reader.worker, mark, dict(meter.own), self._pin_for)
        meter.own.clear()
        return answer


class _Jobs:
    def __init__(self) -> None:
        self.pending: Iterator[_Job] = iter(())

    def __iter__(self) -> Iterator[_Job]:
        yield from self.pending


class _WorkerPool:
    def __init__(self, plan: Plan, purpose: object, pin_for: torch.device | None, **options: object) -> None:
        self.purpose, self._pin_for, self._jobs, self._serials = purpose, pin_for, _Jobs(), count()
        options = {**options, "sampler": self._jobs, "collate_fn": _unchanged, "pin_memory": bool(pin_for)}
        self._loader = DataLoader(_Answerer(plan, pin_for), None, **options)  # type: ignore[arg-type]

    def run(self, job: _Job, meter: Meter) -> Items:
        workers, job = self._loader.num_workers, replace(job, serial=next(self._serials))
        self._jobs.pending = chain(repeat(job, workers), repeat(replace(job, draw=None)))
        with meter.stage("wait"), made_current(self._pin_for):
            answers = iter(self._loader)
        ended = 0
        for answer in meter.timed("wait", answers):
            for name, gain in answer.sums.items():
                meter.ahead[name] += gain
            ended = ended + 1 if answer.mark is None else 0
            if ended == workers:
                return
            if not ended:
                yield answer.value, answer.ids, answer.worker, answer.mark


def _unchanged(value: _Answer) -> _Answer:
    return value
