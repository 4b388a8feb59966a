"""Runs a pass in worker processes, on a stock DataLoader.

The main process sends each worker a small job for every step, so that persistent workers always know the
epoch and the position. A worker answers each with the next value of its own share.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, repeat
from typing import Any

from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Item, Mark
from ..._engine.running import Meter, Reader, run
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from .sampling import Draw


@dataclass(frozen=True)
class _Job:
    serial: int
    cursor: Cursor
    shard: Shard
    draw: Draw | None = None
    """A sampler's choices for this pass. They are sent to each worker once."""


@dataclass(frozen=True)
class _Note:
    """Comes with each value. With no mark, the worker's share is used up."""

    worker: int
    mark: Mark
    sums: dict[str, float]
    """What the worker's meter has gained since its last note."""


class _Feed(Dataset):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._serial = plan, -1

    def __getitem__(self, job: _Job) -> tuple[Any, _Note]:
        if job.serial != self._serial:
            process, cursor = get_worker_info(), job.cursor
            assert process
            # Process 0 always answers first, so it takes the share of the worker whose turn it was.
            worker = (process.id + cursor.turn) % process.num_workers
            self._serial, self._reader = job.serial, Reader(job.shard, worker, process.num_workers)
            plan = job.draw.applied(self._plan) if job.draw else self._plan
            self._items = run(
                plan, cursor, self._reader, after=cursor.marks[worker] if cursor.marks else None
            )
        meter = self._reader.meter
        with meter.stage("task"):
            value, _, _, mark = next(self._items, (None,) * 4)
        note = _Note(self._reader.worker, mark, dict(meter.own))
        meter.own.clear()
        return value, note


class _Jobs:
    def __init__(self) -> None:
        self.pending: Iterator[_Job] = iter(())

    def __iter__(self) -> Iterator[_Job]:
        yield from self.pending


class WorkerPool:
    def __init__(self, plan: Plan, **options: Any) -> None:
        self._jobs, self._serials = _Jobs(), count()
        self.loader = DataLoader(_Feed(plan), None, sampler=self._jobs, collate_fn=_unchanged, **options)

    def run(
        self, cursor: Cursor, shard: Shard, draw: Draw | None, meter: Meter
    ) -> Generator[Item, None, None]:
        """In place of its ids, each item has the number of the worker that made it."""
        workers, job = self.loader.num_workers, _Job(next(self._serials), cursor, shard)
        self._jobs.pending = chain(repeat(replace(job, draw=draw), workers), repeat(job))
        ended = 0
        for value, note in meter.timed("wait", self.loader):
            for name, gain in note.sums.items():
                meter.ahead[name] += gain
            ended = ended + 1 if note.mark is None else 0
            if ended == workers:
                return
            if not ended:
                yield value, note.worker, None, note.mark


def _unchanged(value: Any) -> Any:
    return value
