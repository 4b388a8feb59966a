"""Runs one pass of a Loader: on threads or in workers, and then on to its device."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import torch

from ... import _native
from ..._adapters.ranks import ranks_sharing_cores
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Item
from ..._engine.running import Meter, Reader, run
from ..._engine.sources.source import Source
from ..._order.hashing import key_of
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from ..._storage.resources import usable_cores
from .devices import deferring, delivered, pinner, streams_of
from .sampling import Draw
from .statistics import Timing
from .workers import WorkerPool

Items = Generator[Item, None, None]

_MOST_DEFAULT_THREADS = 16
_SPARE_TASKS = 4


def default_threads(source: Source) -> int:
    if not _native.core and source.copied_bytes is not None:
        return 1  # Nearly all the work holds the GIL, which more threads would only fight over.
    return max(1, min(_MOST_DEFAULT_THREADS, usable_cores() // ranks_sharing_cores()))


class Feeder:
    """Keeps a Loader's persistent workers. The Loader's own attributes hold the settings."""

    _pool: WorkerPool | None = None

    def items(
        self, loader: Any, plan: Plan, draw: Draw | None, cursor: Cursor, shard: Shard, timing: Timing
    ) -> Items:
        device, meter = loader.device, timing.meter
        plan, pins = deferring(plan, device), loader.pin_memory or bool(device and streams_of(device))
        if loader.num_workers:
            items = self._in_workers(loader, plan, draw, cursor, shard, meter, pins)
        else:
            threads, factor = timing.threads, loader.prefetch_factor
            depth = threads * factor if factor else threads + min(threads, _SPARE_TASKS)
            is_thread_safe = vars(loader)["num_threads"] is not None
            reader = Reader(shard, threads=threads, depth=depth, is_thread_safe=is_thread_safe, meter=meter)
            finish, after = pinner(device) if pins else None, cursor.marks[0] if cursor.marks else None
            items = run(draw.applied(plan) if draw else plan, cursor, reader, finish, after)
        return items if device is None else _on_device(items, device, meter)

    def _in_workers(
        self,
        loader: Any,
        plan: Plan,
        draw: Draw | None,
        cursor: Cursor,
        shard: Shard,
        meter: Meter,
        pins: bool,
    ) -> Items:
        pool = self._pool or WorkerPool(
            plan,
            num_workers=loader.num_workers,
            pin_memory=pins,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=loader.persistent_workers,
            # Workers' seeds differ by rank and epoch, and drawing them leaves the global generator alone.
            generator=torch.Generator().manual_seed(
                key_of(torch.initial_seed(), cursor.epoch, shard.rank) >> 1
            ),
        )
        self._pool = None  # Workers serve one pass at a time, so a peek meanwhile starts its own.
        try:
            yield from pool.run(cursor, shard, draw, meter)
        finally:
            self._pool = pool if loader.persistent_workers else None


def _on_device(items: Items, device: torch.device, meter: Meter) -> Items:
    with closing(items):
        yield from delivered(items, device, meter)
