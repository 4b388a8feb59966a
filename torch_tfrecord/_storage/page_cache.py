"""Gets a pass's data into the page cache ahead of its reads, in an order that suits a disk.

This decides only how bytes are read, never which or in what order they are delivered.
"""

import weakref
from concurrent.futures import Future, wait

import numpy as np

from .._base.concurrency import Pool
from .file_table import FileTable
from .resources import cache_room, usable_cores
from .spans import joined_spans

_MOST_THREADS = 4
_STEP = 16 << 20
_FILLED_SHARE = 0.8  # Of the room in memory. More would push out of the cache what was only just read.
_MAPPED_SHARE = 1 / 8  # Mapped pages count towards the resident size of each process that touches them.
_FILL_PER_BYTE_WANTED = 512  # So that a peek at a large dataset does not read all of it.
_BRIDGED_GAP = 256 << 10
_JUDGED_SPANS = 256
_HEAD_START = 0.25  # Seconds. Each scattered read that gets there first cuts a long request in two.

_passes: "dict[PageCache, FileTable]" = {}
_filled: "weakref.WeakSet[FileTable]" = weakref.WeakSet()


class PageCache:
    """For one pass over a table. Its threads start only if the data turns out not to be cached."""

    def __init__(self, table: FileTable) -> None:
        self._table, self._pool = table, Pool(min(_MOST_THREADS, max(2, usable_cores())), "page-cache")
        self._fits: bool | None = None
        self._filling: Future | None = None
        self._is_queued = np.zeros(len(table.files), bool)
        self._allowance = self._mapping_budget = 0

    def expect(self, spans: np.ndarray, is_windowed: bool) -> None:
        """These spans will be read soon. With `is_windowed`, so will those that lie between near ones."""
        first = spans[:_JUDGED_SPANS]
        if len(joined_spans(first)) <= 1 + np.count_nonzero(np.diff(first[:, 0])) <= len(first) // 4:
            return  # They are in file order, which the system's own read-ahead serves.
        if self._fits is None:
            self._fits = self._decide()
        self._allowance += _FILL_PER_BYTE_WANTED * int(spans[:, 2].sum())
        if self._table.is_cached(spans):
            return
        if is_windowed:
            in_order = spans[np.lexsort((spans[:, 1], spans[:, 0]))]
            self._pool.submit(self._table.announce, joined_spans(in_order, _BRIDGED_GAP))
        elif self._fits:
            is_first = self._filling is None
            self._fill(np.unique(spans[:, 0]))
            if is_first:
                self.wait_for_fill(_HEAD_START)

    def wait_for_fill(self, seconds: float) -> None:
        if self._filling and not self._filling.done():
            wait([self._filling], seconds)

    def close(self) -> None:
        _passes.pop(self, None)
        self._pool.close()

    def _decide(self) -> bool:
        """Whether the data fits in memory, together with all else that this process is reading."""
        _passes[self] = self._table
        tables, room = set(_passes.copy().values()), cache_room()
        fits = sum(int(table.sizes.sum()) for table in tables) <= _FILLED_SHARE * room
        self._mapping_budget = int(_MAPPED_SHARE * room) if fits else 0
        self._table.tune(self._mapping_budget, fits and self._table in _filled)
        return fits

    def _fill(self, numbers: np.ndarray) -> None:
        numbers = numbers[~self._is_queued[numbers]]
        numbers = numbers[self._table.sizes[numbers].cumsum() <= self._allowance]
        if not len(numbers):
            return
        self._is_queued[numbers] = True
        self._allowance -= int(self._table.sizes[numbers].sum())
        steps = np.array(
            [
                (number, start, min(_STEP, size - start))
                for number, size in zip(numbers.tolist(), self._table.sizes[numbers].tolist())
                for start in range(0, size, _STEP)
            ],
            np.int64,
        )
        # Threads take different files where they can: the system's read-ahead follows one place in each.
        steps = steps[steps[:, 1].argsort(kind="stable")]
        jobs = np.split(steps, np.flatnonzero(np.diff(steps[:, 2].cumsum() // _STEP)) + 1)
        for job in jobs:  # Nobody asks how it went: the real reads report any fault.
            self._pool.submit(self._table.load, job)
        self._filling = self._pool.submit(self._note_filled)

    def _note_filled(self) -> None:
        if self._is_queued[self._table.sizes > 0].all():
            _filled.add(self._table)
            self._table.tune(self._mapping_budget, True)
