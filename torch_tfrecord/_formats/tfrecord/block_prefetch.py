"""Loads blocks ahead of the batches that need them, each block once.

A reader announces the ids that it will want, well ahead. Ids of one block gather in a visit until that
visit starts loading; later ones begin another. A visit's memory goes when the last batch that uses it
does, so there is nothing to evict.
"""

import threading
from concurrent.futures import Future

import numpy as np

from ..._base.concurrency import Pool
from ..._base.limits import Limits
from ..._storage.files import Bytes
from ..container import Prefetcher
from ..record_spans import TOO_LARGE, Frames
from .blocks import Blocks


class _Visit:
    def __init__(self, block: int) -> None:
        self.block = block
        self.wanted: list[np.ndarray] = []
        self.loaded: Future[tuple[np.ndarray, Frames]] | None = None


class Stager(Prefetcher):
    """One reader's loads. `stage` and `start` are called from one thread."""

    def __init__(self, blocks: Blocks, limits: Limits, threads: int, *, remember: bool = False) -> None:
        self._blocks, self.limits, self._remember = blocks, limits, remember
        self._gathering: dict[int, _Visit] = {}
        self._pool = Pool(threads, "blocks")

    def stage(self, ids: np.ndarray) -> "StagedFrames":
        blocks = self._blocks.starts.searchsorted(ids, "right") - 1
        order = blocks.argsort(kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1) if len(ids) else []
        visits = []
        for rows in sorted(groups, key=lambda rows: rows[0]):
            block = int(blocks[rows[0]])
            visit = self._gathering.setdefault(block, _Visit(block))
            visit.wanted.append(ids[rows])
            visits.append((visit, rows))
        return StagedFrames(self, ids, visits)

    def start(self, staged: "StagedFrames") -> None:
        for visit, _ in staged.visits:
            if visit.loaded is None:
                del self._gathering[visit.block]
                visit.loaded = self._pool.submit(self._load, visit.block, visit.wanted)

    def _load(self, block: int, wanted: list[np.ndarray]) -> tuple[np.ndarray, Frames]:
        ids = np.sort(np.concatenate(wanted))
        ids = ids[np.append(True, ids[1:] != ids[:-1])]  # np.unique hashes, which is several times slower.
        return ids, self._blocks.load(block, ids, remember=self._remember)

    def close(self) -> None:
        self._pool.close()


class StagedFrames:
    """Frames that are on their way. Indexing waits for them, and may be done from any thread."""

    def __init__(self, stager: Stager, ids: np.ndarray, visits: list[tuple[_Visit, np.ndarray]]) -> None:
        self._stager, self._ids, self.visits = stager, ids, visits
        self._frames: Frames | None = None
        self._joining = threading.Lock()

    def __getitem__(self, rows: slice | np.ndarray) -> Frames:
        with self._joining:
            if self._frames is None:
                self._frames = self._join()
        return self._frames[rows]

    def _join(self) -> Frames:
        holders: list[Bytes] = []
        spans = np.empty((len(self._ids), 3), np.int64)
        for visit, rows in self.visits:
            assert visit.loaded, "start() comes first"
            ids, frames = visit.loaded.result()
            part = frames.spans[ids.searchsorted(self._ids[rows])]
            part[:, 0] += len(holders) * (part[:, 0] != TOO_LARGE)
            spans[rows] = part
            holders += frames.holders  # type: ignore[arg-type]
        return Frames(holders, spans, self._stager.limits)
