"""Gets the bytes of one pass on their way before its batches need them.

A reader stages its ids well ahead, and later starts on them. For local files, starting has the system read
them into the page cache. For files that are read in blocks, the ids of one block gather in a visit until that
visit starts loading, and later ones begin another. A visit's memory goes when the last batch that uses it
does, so there is nothing to evict.

Where a shuffle cuts remote blocks into stretches, each stretch has visits of its own. A visit to the whole
block would take along scattered records of a stretch that is only partly staged, at a request for each.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .._base.concurrency import Pool
from .._order.stages import stretches_of
from .._storage.page_cache import PageCache
from .container import MOST_LOADS, Container, Loaded, rows_between
from .record_spans import TOO_LARGE, Frames

Fetched = Any
"""Records that are found but not decoded. Indexing it by a slice or an array of rows gives those records."""


class ReadAhead:
    """One reader's, for every container that its pass reads. Other threads use only what it stages.

    `expected_bytes` is about what all the readers on this machine will read in the pass.
    """

    def __init__(self, threads: int, expected_bytes: float) -> None:
        self.page_cache = PageCache(expected_bytes)
        self._is_windowed, self._reads_whole_records, self._stretched_window = False, True, 0
        self._local_pool = Pool(max(1, min(threads, MOST_LOADS)), "blocks")
        self._remote_pool = Pool(MOST_LOADS, "blocks")
        self._containers: set[Container] = set()
        self._gathering: dict[tuple[Container, int], _Visit] = {}
        self._stretches: dict[tuple[Container, int], np.ndarray] = {}
        self._starts: list[Callable[[], None]] = []

    def in_windows(self, window: int, stretched_window: int) -> "ReadAhead":
        """The same read-ahead, for a dataset or a part of one whose shuffle has these, or 0."""
        other = copy(self)
        other._is_windowed |= bool(window)
        other._stretched_window = stretched_window or self._stretched_window
        return other

    def under_view(self, reads_whole_records: bool) -> "ReadAhead":
        """The same read-ahead, for the records below a view. The view's stretches do not count records."""
        other = copy(self)
        other._reads_whole_records &= reads_whole_records
        other._stretched_window = 0
        return other

    def stage(self, container: Container, ids: np.ndarray) -> Fetched:
        self._containers.add(container)
        if container.block_starts is not None:
            starts, window = container.block_starts, self._stretched_window
            if window and container.requests_parts:
                if (container, window) not in self._stretches:
                    self._stretches[container, window] = stretches_of(starts, window)
                starts = self._stretches[container, window]
            groups = rows_between(starts, ids)
            visits = [self._gathering.setdefault((container, start), _Visit(start)) for start in groups]
            for visit, rows in zip(visits, groups.values()):
                visit.wanted.append(ids[rows])
            self._starts.append(partial(self._load, container, visits))
            return _Loading(container, ids, list(groups.values()), visits)
        stored = container.stored(ids)
        if container.table and self._reads_whole_records and len(ids):
            is_read = stored.spans[:, 0] != TOO_LARGE
            spans = stored.spans if is_read.all() else stored.spans[is_read]
            self._starts.append(partial(self.page_cache.expect, container.table, spans, self._is_windowed))
        return _InPlace(container, stored)

    def starts(self) -> list[Callable[[], None]]:
        """What starts reading all that was staged since the last call."""
        starts = self._starts.copy()
        self._starts.clear()
        return starts

    def _load(self, container: Container, visits: list["_Visit"]) -> None:
        pool = self._local_pool if container.is_local else self._remote_pool
        for visit in visits:
            if visit.loaded is None:
                del self._gathering[container, visit.start]
                visit.loaded = pool.submit(container.loaded, np.concatenate(visit.wanted), False)
                visit.wanted = []

    def close(self) -> None:
        self._local_pool.close()
        self._remote_pool.close()
        self.page_cache.close()
        for container in self._containers:
            container.close()


@dataclass(slots=True)
class _InPlace:
    """Indexing unpacks the records, on the thread that wants them."""

    container: Container
    stored: Frames

    def __getitem__(self, rows: slice | np.ndarray) -> Frames:
        return self.container.unpack(self.stored[rows])


@dataclass(slots=True)
class _Visit:
    start: int
    """The first id of its block or stretch."""
    wanted: list[np.ndarray] = field(default_factory=list)
    loaded: Future[Loaded] | None = None


class _Loading:
    """Records whose blocks are on their way. Indexing waits for them."""

    def __init__(
        self, container: Container, ids: np.ndarray, rows: list[np.ndarray], visits: list[_Visit]
    ) -> None:
        self._gather, self._visits = partial(container.gathered, ids, rows), visits
        self._frames: Frames | None = None
        self._gathering = threading.Lock()

    def __getitem__(self, rows: slice | np.ndarray) -> Frames:
        with self._gathering:
            if self._frames is None:
                self._frames = self._gather([visit.loaded.result() for visit in self._visits if visit.loaded])
        return self._frames[rows]
