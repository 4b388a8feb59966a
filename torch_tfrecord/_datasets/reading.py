"""One reader's pass over a plan."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from .._order.schedule import Cursor
from .loading import load_steps
from .plan import Plan
from .ranks import Shard
from .tasks import Task, tasks_of
from .threads import map_ahead


@dataclass(frozen=True)
class Reader:
    shard: Shard
    worker: int = 0
    workers: int = 1
    threads: int = 0
    depth: int = 0
    """How many tasks the threads may run ahead."""


def read_steps(
    plan: Plan, cursor: Cursor, reader: Reader, keep_count: bool, finish: Callable[[Any], Any] | None = None
) -> Generator[Any, None, None]:
    """A batch or sample for each of the reader's steps. `finish` is applied to each, on the threads."""

    def load(task: Task) -> Iterable[Any]:
        values = load_steps(plan, task, keep_count)
        return (finish(value) for value in values) if finish else values

    return run_tasks(plan, cursor, reader, load)


def run_tasks(
    plan: Plan, cursor: Cursor, reader: Reader, load: Callable[[Task], Iterable[Any]]
) -> Generator[Any, None, None]:
    schedule = plan.schedule(reader.shard, reader.workers)
    function = (lambda task: list(load(task))) if reader.threads else load
    with closing(plan.source.prefetcher(max(1, reader.threads), bool(plan.order.window))) as prefetcher:
        tasks = tasks_of(plan, schedule, cursor, reader.worker, reader.workers, prefetcher)
        results = map_ahead(function, tasks, reader.threads, reader.depth, prefetcher.close)
        with closing(results):
            for values in results:
                yield from values
