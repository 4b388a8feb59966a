"""The executor. Records are read in tasks, on threads, and flow through the plan's stages as items."""

import ctypes
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from ..._base.concurrency import map_ahead
from ..._batching.samples import handed_out
from ..._formats.read_ahead import ReadAhead
from ..._order.schedule import Cursor
from ..._storage.resources import ranks_on_this_machine
from ..plan.plan import Plan
from ..plan.stages import Batching, FlatMap, HandOut, Item, Mark, Stage, Step, Take
from . import counting
from .counting import Items, Place
from .items import ItemMaker, samples_of
from .loading import read
from .meter import Meter
from .pacing import paced
from .reader import Reader
from .tasks import Task, tasks_of

_this_thread = threading.local()


def run(
    plan: Plan,
    cursor: Cursor,
    reader: Reader,
    finish: Callable[[Any], object] | None = None,
    after: Mark = None,
) -> Items:
    """The reader's items from `cursor` to the end of the epoch, or those that follow the mark `after`.

    `finish` is code of ours that is applied to each value, on the threads where that is possible.
    """
    plan = plan.at(cursor)
    if not plan.is_counted:
        _require_equal_steps(plan, reader)
        reader = replace(reader, shard=replace(reader.shard, remainder="keep"), keeps_count=False)
    if not any(isinstance(stage, Batching) for stage in plan.stages):
        plan = plan.then(HandOut())
    maker = ItemMaker(plan.then(_Finish(finish)) if finish else plan, reader.meter)
    with closing(_items(maker, maker.later_stages, Place(reader, cursor, after))) as items:
        yield from items


def read_samples(plan: Plan, ids: np.ndarray, keys: np.ndarray | None, at_least: int) -> list[Any]:
    return list(map(handed_out, samples_of(plan, read(plan, Task(ids, keys), at_least))))


@dataclass(frozen=True)
class _Finish(Step):
    function: Callable[[Any], object]
    runs_user_code = False
    timed_as = "device"

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        return ((self.function(value), ids, key, mark) for value, ids, key, mark in items)


def _require_equal_steps(plan: Plan, reader: Reader) -> None:
    untaken = replace(plan, stages=tuple(stage for stage in plan.stages if not isinstance(stage, Take)))
    if reader.shard.world_size > 1 and reader.shard.remainder != "keep" and not untaken.is_endless:
        raise ValueError(
            "filter and flat_map leave ranks with unequal steps, which hangs distributed training; "
            'add an endless repeat(), or accept that with remainder="keep"'
        )


def _items(maker: ItemMaker, stages: Sequence[Stage], place: Place) -> Items:
    """What comes out of these stages. The last one that has a state pulls on those before it."""
    last = max((at for at, stage in enumerate(stages) if not isinstance(stage, Step)), default=-1)
    steps: Any = stages[last + 1 :]

    def stepped(place: Place) -> Items:
        if last < 0:
            yield from _read(maker, steps, place)
            return
        before = counting.Upstream(partial(_items, maker, stages[:last]), maker.plan, stages[:last])
        with closing(counting.run(stages[last], before, place)) as items:
            yield from _through([maker.applier(step) for step in steps], items)

    has_shared_marks = any(isinstance(step, FlatMap) for step in steps)
    return counting.numbered(stepped, place) if has_shared_marks else stepped(place)


def _read(maker: ItemMaker, steps: Sequence[Step], place: Place) -> Items:
    """Reads the reader's records and applies `steps`. A mark here is the number of steps of the schedule."""
    plan, reader, cursor, done = maker.plan, place.reader_in_turn(), place.cursor, place.after or 0
    schedule = plan.schedule(reader.shard, reader.workers)
    if done and (cursor := schedule.advanced(cursor, done * reader.workers)).epoch != place.cursor.epoch:
        return
    work = [*maker.work(reader), *((maker.applier(step), step.runs_user_code) for step in steps)]
    # The threads do all up to the user's first function, and the consumer's own thread does the rest.
    held_back = [is_users and not reader.is_thread_safe for _, is_users in work]
    split = 0 if not reader.threads else held_back.index(True) if any(held_back) else len(work)
    ahead, behind = [function for function, _ in work[:split]], [function for function, _ in work[split:]]
    read_ahead = ReadAhead(reader.threads, _expected_bytes(plan, reader))
    with closing(read_ahead.in_windows(plan.window, plan.order.stretched_window)) as read_ahead:
        joined = maker.steps_per_task(reader) if ahead else 1
        tasks = tasks_of(plan, schedule, cursor, reader.worker, reader.workers, read_ahead, joined)
        threads = reader.threads if ahead else 0
        meter = reader.meter
        marked = meter.timed("request", maker.marked(tasks, done))
        results = map_ahead(
            partial(_made_now, ahead, meter, threads > 1),
            marked,
            threads,
            reader.depth,
            release=read_ahead.close,
            # On a cold disk a peek then reads one task, and a longer pass loads its files undisturbed.
            is_first_alone=lambda: read_ahead.page_cache.is_waiting,
        )
        with closing(results):
            only_copies = plan.source.copied_bytes is not None
            for values in meter.timed("wait", paced(results, read_ahead.page_cache, meter, only_copies)):
                yield from _through(behind, values)


def _expected_bytes(plan: Plan, reader: Reader) -> float:
    """About how much of the data the ranks on this machine will read in a pass."""
    records = min(plan.order.size, math.inf if plan.num_records is None else plan.num_records)
    return records * plan.source.record_bytes * min(1, ranks_on_this_machine() / reader.shard.world_size)


def _through(functions: Sequence[Callable[[Any], Iterable[Any]]], values: Iterable[Any]) -> Iterable[Any]:
    return reduce(lambda values, function: function(values), functions, values)


def _made_now(
    functions: Sequence[Callable[[Any], Iterable[Any]]], meter: Meter, is_one_of_many: bool, task: Any
) -> Iterator[Any]:
    """The task's values. An error waits until those before it have been handed out."""
    values: deque[Any] = deque()
    if is_one_of_many:
        _keep_torch_on_this_thread()
    try:
        with meter.stage("task") if functions else nullcontext():
            values.extend(_through(functions, [task]))
    except Exception as error:
        return _handed_out(values, error)
    return _handed_out(values, None)


def _keep_torch_on_this_thread() -> None:
    """torch starts a team of threads for each thread that uses it, so fetching threads would multiply.

    OpenMP's own setting is for one thread, while `torch.set_num_threads` would reach the user's later ones.
    """
    if not vars(_this_thread):
        _this_thread.team = torch.get_num_threads()  # Its first call on a thread sets OpenMP up.
        with suppress(AttributeError, TypeError):  # Not every build of torch has OpenMP where this looks.
            ctypes.CDLL(None).omp_set_num_threads(1)


def _handed_out(values: deque[object], error: Exception | None) -> Iterator[Any]:
    while values:
        yield values.popleft()
    if error is not None:
        raise error
