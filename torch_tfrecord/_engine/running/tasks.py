"""Cuts a reader's share of an epoch into tasks, with their bytes already on the way."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch.utils.data import get_worker_info

from ..._formats.read_ahead import Fetched, ReadAhead
from ..._order.schedule import Chunk, Cursor, Schedule
from ..plan.plan import Plan
from ..sources.source import Source

_CHUNK_RECORDS = 8192
_CHUNK_BYTES = 8 << 20
_AHEAD_BYTES = 128 << 20
_AHEAD_RECORDS = 1 << 18
_GROUP_RECORDS = 256
_GROUP_BYTES = 1 << 20
_PEEK_SHARE = 0.01  # Of its records. A reader that has asked for fewer may be about to stop.
_SLACK = 2
"""How many times its expected bytes a chunk or a task may have before it is cut."""


class Task(NamedTuple):
    """One batch or a few small ones, or for an unbatched plan a group of samples."""

    ids: np.ndarray
    keys: np.ndarray | None
    fetched: Fetched = None
    rows: slice = slice(None)
    """Which of `fetched` are this task's."""
    epoch: int = 0
    cuts: tuple[int, ...] = ()
    """For several batches: the row at which each but the first begins."""

    def batches(self) -> Iterator[tuple[slice, "Task"]]:
        """Each batch's rows in this task, and a task for it alone."""
        for start, stop in pairwise([0, *self.cuts, len(self.ids)]):
            own, rows = slice(start, stop), slice(self.rows.start + start, self.rows.start + stop)
            keys = None if self.keys is None else self.keys[own]
            yield own, Task(self.ids[own], keys, self.fetched, rows, self.epoch)


def tasks_of(
    plan: Plan,
    schedule: Schedule,
    cursor: Cursor,
    worker: int,
    workers: int,
    ahead: ReadAhead,
    batches: int,
) -> Generator[Task, None, None]:
    """Each has up to `batches` batches, or groups of samples, and fewer where their records are large."""
    source = plan.source
    records = _CHUNK_RECORDS
    most_bytes = max(_CHUNK_BYTES, plan.window * source.record_bytes // 4)
    if source.block_starts is not None:  # A chunk keeps its blocks in memory, and costs time for each.
        records = min(records, most_bytes // source.record_bytes)
    chunks = _weighed(source, schedule.chunks(cursor, worker, workers, records), most_bytes)
    group = max(1, min(_GROUP_RECORDS, _GROUP_BYTES // source.record_bytes))
    task_bytes = _SLACK * batches * source.record_bytes * (plan.batching.size if plan.batching else group)
    # A stock `DataLoader` asks each worker for two batches before its user has taken any.
    peek = plan.order.size * _PEEK_SHARE / (schedule.layout.ranks * workers), 3 if get_worker_info() else 1
    given = given_tasks = 0
    for (chunk, offsets), fetched in _read_ahead(plan, chunks, ahead):
        ids, keys = chunk.ids, plan.keys(chunk.ids, chunk.passes, chunk.draws)
        ends, joined = chunk.ends, batches if plan.batching else batches * group
        # Scattered reads from a cold disk cut up the loading that may follow, so a peek gets one batch.
        at_first = joined // batches if not given and ahead.page_cache.is_waiting else joined
        for first, last in _runs(len(ends), offsets, at_first, joined, max(_GROUP_BYTES, task_bytes)):
            rows = slice(ends[first - 1] if first else 0, ends[last - 1])
            cuts = tuple(end - rows.start for end in ends[first : last - 1]) if plan.batching else ()
            given, given_tasks = given + rows.stop - rows.start, given_tasks + 1
            if given >= peek[0] and given_tasks > peek[1]:
                ahead.page_cache.commit()
            yield Task(ids[rows], None if keys is None else keys[rows], fetched, rows, cursor.epoch, cuts)


class _Weighed(NamedTuple):
    chunk: Chunk
    offsets: np.ndarray | None
    """The bytes before each step, then those of all. None where the records are alike in size."""


def _weighed(source: Source, chunks: Iterator[Chunk], most_bytes: int) -> Iterator[_Weighed]:
    """Cuts the chunks whose records are much larger than the average, which chose their length."""
    for chunk in chunks:
        if (sizes := source.sizes(chunk.ids)) is None:
            yield _Weighed(chunk, None)
            continue
        steps = len(chunk.ends)
        offsets = np.append(0, sizes.cumsum()[np.subtract(chunk.ends, 1)])
        if source.block_starts is None or offsets[-1] <= _SLACK * most_bytes:
            yield _Weighed(chunk, offsets)
            continue
        for first, last in _runs(steps, offsets, steps, steps, most_bytes):
            yield _Weighed(chunk.steps(first, last), offsets[first : last + 1] - offsets[first])


def _runs(
    steps: int, offsets: np.ndarray | None, most_at_first: int, most: int, most_bytes: int
) -> Iterator[tuple[int, int]]:
    """Runs of steps that keep to the limits, or are one step long."""
    first = 0
    while first < steps:
        last = min(first + (most if first else most_at_first), steps)
        if offsets is not None and offsets[last] - offsets[first] > most_bytes:
            last = max(first + 1, int(offsets.searchsorted(offsets[first] + most_bytes, "right")) - 1)
        yield first, last
        first = last


def _read_ahead(
    plan: Plan, chunks: Iterator[_Weighed], ahead: ReadAhead
) -> Iterator[tuple[_Weighed, Fetched]]:
    """Loads start `lead` ahead. Ids are staged further ahead still, so that by the time a block starts
    loading, all that will be wanted from it is known. Distances are pairs of records and bytes, and the
    first of the two to be reached counts."""
    source, window = plan.source, min(plan.window, plan.order.size)
    lead = horizon = (window, math.inf)
    if source.block_starts is not None:
        (spread, spread_bytes), window_bytes = source.block_spread(), window * source.record_bytes
        lead = (
            min(plan.order.size, max(window, spread, _AHEAD_RECORDS)),
            max(window_bytes, source.block_bytes, _AHEAD_BYTES),
        )
        horizon = (lead[0] + 2 * window + spread, lead[1] + 2 * window_bytes + spread_bytes)
    staged: deque[tuple[tuple[int, int], _Weighed, Fetched, list[Callable[[], None]]]] = deque()
    started: deque[tuple[tuple[int, int], _Weighed, Fetched]] = deque()
    frontier = (0, 0)

    def is_within(place: tuple[int, int], distance: tuple[int, float]) -> bool:
        now = (started or staged)[0][0] if started or staged else frontier
        return place[0] - now[0] <= distance[0] and place[1] - now[1] <= distance[1]

    while True:
        while is_within(frontier, horizon) and (weighed := next(chunks, None)):
            ids, offsets = weighed.chunk.ids, weighed.offsets
            staged.append((frontier, weighed, source.fetch(ids, ahead), ahead.starts()))
            size = len(ids) * source.record_bytes if offsets is None else int(offsets[-1])
            frontier = (frontier[0] + len(ids), frontier[1] + size)
        while staged and is_within(staged[0][0], lead):
            place, weighed, fetched, starts = staged.popleft()
            started.append((place, weighed, fetched))
            for start in starts:
                start()
        if not started:
            return
        yield started.popleft()[1:]
