"""Gets a pass's data into the page cache ahead of its reads, in an order that suits a disk.

This decides only how bytes are read, never which or in what order they are delivered.
"""

import time
import weakref
from concurrent.futures import Future, wait

import numpy as np

from .._base.concurrency import Pool
from .file_table import FileTable, joined_spans
from .resources import cache_room, forgets_closed_files, usable_cores

_MOST_THREADS = 4
_STEP = 16 << 20
_FILLED_SHARE = 0.8  # Of the room in memory. More would push out of the cache what was only just read.
_MAPPED_SHARE = 1 / 8  # Mapped pages count towards the resident size of each process that touches them.
_LEAST_SHARE_READ = 0.1  # Of the files. A pass that reads less of them does not load them whole.
_BRIDGED_GAP = 256 << 10
_JUDGED_SPANS = 256
# Scattered reads are several times slower than a fill, and cut its long requests up. So they give it a head
# start, and let it finish if it will soon. Both are in seconds.
_HEAD_START, _SOON = 0.25, 1.5

_passes: "dict[PageCache, list[FileTable]]" = {}
_filled: "weakref.WeakSet[FileTable]" = weakref.WeakSet()


class _Plan:
    """What one pass does about one table."""

    def __init__(self, table: FileTable, mapping_budget: int) -> None:
        self.mapping_budget = mapping_budget
        """0 if the data does not fit in memory."""
        self.is_wanted = np.zeros(len(table.files), bool)
        self.is_queued = table.sizes == 0


class PageCache:
    """For one pass, which with the others on this machine will read about `expected_bytes`.

    Its threads start only if the data turns out not to be cached. Files are loaded whole only after `commit`.
    """

    def __init__(self, expected_bytes: float) -> None:
        self._expected_bytes, self._is_committed = expected_bytes, False
        self._pool = Pool(min(_MOST_THREADS, max(2, usable_cores())), "page-cache")
        self._plans: dict[FileTable, _Plan] = {}
        self._table_bytes = 0
        self._jobs: list[Future[None]] = []

    @property
    def is_waiting(self) -> bool:
        """Whether `commit` would start loading files."""
        return not self._is_committed and any(plan.is_wanted.any() for plan in self._plans.values())

    def expect(self, table: FileTable, spans: np.ndarray, is_windowed: bool) -> None:
        """These spans will be read soon. With `is_windowed`, so will those that lie between near ones."""
        first = spans[:_JUDGED_SPANS]
        if len(joined_spans(first)) <= 1 + np.count_nonzero(np.diff(first[:, 0])) <= len(first) // 4:
            return  # They are in file order, which the system's own read-ahead serves.
        plan = self._plans.get(table) or self._plan_for(table)
        if table.is_cached(spans):
            return
        if is_windowed:
            in_order = spans[np.lexsort((spans[:, 1], spans[:, 0]))]
            self._pool.submit(table.announce, joined_spans(in_order, _BRIDGED_GAP))
        elif plan.mapping_budget and self._expected_bytes >= _LEAST_SHARE_READ * self._table_bytes:
            plan.is_wanted[spans[:, 0]] = True
            if self._is_committed:
                self._fill()

    def commit(self) -> None:
        """The pass has gone far enough to be more than a peek."""
        if not self._is_committed:
            self._is_committed = True
            self._fill()

    def wait_for_fill(self, seconds: float) -> None:
        if self._jobs and not self._jobs[-1].done():
            wait(self._jobs[-_MOST_THREADS - 1 :], seconds)

    def close(self) -> None:
        _passes.pop(self, None)
        self._pool.close()

    def _plan_for(self, table: FileTable) -> _Plan:
        """The data must fit in memory together with all else that this process is reading."""
        _passes[self] = [*self._plans, table]
        tables, room = {each for own in _passes.copy().values() for each in own}, cache_room()
        fits = sum(int(each.sizes.sum()) for each in tables) <= _FILLED_SHARE * room
        self._plans[table] = plan = _Plan(table, max(1, int(_MAPPED_SHARE * room)) if fits else 0)
        self._table_bytes += int(table.sizes.sum())
        table.tune(plan.mapping_budget, fits and table in _filled)
        return plan

    def _fill(self) -> None:
        is_first = not self._jobs
        for table, plan in self._plans.items():
            if len(numbers := np.flatnonzero(plan.is_wanted & ~plan.is_queued)):
                plan.is_queued[numbers] = True
                # Nobody asks how these went: the real reads report any fault.
                self._jobs += [self._pool.submit(table.load, job) for job in _jobs_for(table, numbers)]
                if plan.is_queued.all():
                    self._pool.submit(_note_filled, table, plan.mapping_budget)
        if is_first and self._jobs:
            began = time.monotonic()
            self.wait_for_fill(_HEAD_START)
            done = sum(job.done() for job in self._jobs) / len(self._jobs)
            if done * _SOON >= time.monotonic() - began:
                self.wait_for_fill(_SOON)


def _jobs_for(table: FileTable, numbers: np.ndarray) -> list[np.ndarray]:
    """Spans that cover these files, in groups of about one step."""
    steps = np.array(
        [
            (number, start, min(_STEP, size - start))
            for number, size in zip(numbers.tolist(), table.sizes[numbers].tolist())
            for start in range(0, size, _STEP)
        ],
        np.int64,
    )
    # Threads take different files where they can: the system's read-ahead follows one place in each.
    steps = steps[steps[:, 1].argsort(kind="stable")]
    return np.split(steps, np.flatnonzero(np.diff(steps[:, 2].cumsum() // _STEP)) + 1)


def _note_filled(table: FileTable, mapping_budget: int) -> None:
    """For file systems that won't tell what is cached. On some, that holds only until the pass ends."""
    if not forgets_closed_files(file.name for file in table.files):
        _filled.add(table)
    table.tune(mapping_budget, True)
