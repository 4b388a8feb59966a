"""What every format provides: numbered records, and a way to fetch them ahead."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.faults import Location
from .._storage.files import File
from .record_spans import Frames

Fetched = Any
"""Records that are found but not decoded. Indexing it by a slice or an array of rows gives those records."""


class Prefetcher:
    """One reader's fetches. It is told of ids early, and later told to start on them."""

    def __init__(self, fetch: Callable[[np.ndarray], Fetched]) -> None:
        self._fetch = fetch

    def stage(self, ids: np.ndarray) -> Fetched:
        return self._fetch(ids)

    def start(self, staged: Fetched) -> None:
        pass

    def make_way(self, seconds: float) -> None:
        """Waits at most this long for files that are being loaded whole, if there are any."""

    def close(self) -> None:
        pass


class Container(ABC):
    """The records of some files, numbered over all of them. It knows nothing of what a record holds."""

    files: Sequence[File]
    count: int
    first_ids: np.ndarray
    """The id of each file's first record, then `count`."""
    record_bytes: int
    """On average, as stored but not compressed."""
    block_starts: np.ndarray | None = None
    """For files that are read in blocks: the first id of each, then `count`."""
    block_bytes = 0
    """The size of the largest block, once inflated."""
    can_split_blocks = True
    """Whether reading a part of a block costs little more than that part."""

    def sizes(self, ids: np.ndarray) -> np.ndarray | None:
        """The bytes of each record, or None if `record_bytes` is close enough for all of them."""
        return None

    @abstractmethod
    def frames(self, ids: np.ndarray) -> Frames: ...

    @abstractmethod
    def prefetcher(self, threads: int, is_windowed: bool) -> Prefetcher: ...

    def close(self) -> None:  # noqa: B027
        """Closes the files that reading has left open. Later reads open them again."""

    @abstractmethod
    def locate(self, record_id: int) -> Location: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Differs for other data, but not for a copy of it."""
