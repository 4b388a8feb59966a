"""Prefetching for local plain files, which the system's page cache does most of."""

import numpy as np

from .._records.frames import FileTable, Frames
from .._records.mapped import mapped
from .source import Prefetcher, Source


class LocalPrefetcher(Prefetcher):
    """Maps the files once this process has been through their records, and so has them in the page cache.

    Before that, a mapping would read from the disk in the wrong sizes.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._table: FileTable | None = None

    def stage(self, ids: np.ndarray) -> Frames:
        source = self._source
        frames, is_in_order = source.fetch(ids), ids[-1] - ids[0] == len(ids) - 1
        if (
            source.records_staged >= source.count
            and isinstance(frames.holders, FileTable)
            and not is_in_order
        ):
            frames.holders = self._table = self._table or mapped(frames.holders, source.count)
        source.records_staged += len(ids)
        return frames

    def close(self) -> None:
        self._table = None
