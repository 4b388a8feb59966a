"""Record ids in, frames out, for any mix of plain, compressed, ArrayRecord and remote files."""

from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from ..._base.faults import Location
from ..._base.limits import Limits
from ..._storage.file_table import FileTable
from ..._storage.files import LocalFile
from ..._storage.paths import Paths, StorageOptions, find_files
from ..._storage.resources import usable_cores
from ..arrayrecord.unpacking import SingleChunks
from ..container import Container, Prefetcher
from ..local_prefetch import LocalPrefetcher
from ..record_spans import TOO_LARGE, Frames, make_spans
from .block_prefetch import Stager
from .blocks import Blocks
from .framing import FRAMING_SIZE
from .index.catalog import Catalog
from .index.indexer import Indexer, named_sidecars

if TYPE_CHECKING:
    from ..._storage.shard_cache import ShardCache

_REMOTE_THREADS = 16


class RecordStore(Container):
    def __init__(
        self, catalog: Catalog, limits: Limits, lenient: bool = False, cache: "ShardCache | None" = None
    ) -> None:
        self.catalog, self.limits = catalog, limits
        self.files, self.count, self.first_ids = catalog.files, catalog.count, catalog.first_ids
        self.record_bytes = max(1, catalog.data_size // max(1, catalog.count))
        self.is_local = all(file.is_local for file in catalog.files)
        self.blocks: Blocks | None = None
        """None where every file is local, and any record is as cheap as the next."""
        is_plain = not any(index and index.compression for index in catalog.indexes)
        if self.is_local and (is_plain or catalog.has_single_chunks):
            self._files = FileTable([file for file in catalog.files if isinstance(file, LocalFile)])
        else:
            self.blocks = Blocks(catalog, limits, lenient, cache)
            self.block_starts, self.block_bytes = self.blocks.starts, self.blocks.most_bytes
            self.can_split_blocks = all(
                index
                and file.has_ranges
                and not (index.chunking and index.chunking.is_grouped and self.block_bytes > 8 << 20)
                for file, index in zip(self.files, catalog.indexes)
            )

    @classmethod
    def open(
        cls,
        files: Paths,
        limits: Limits,
        *,
        lenient: bool = False,
        index: Paths | None = None,
        storage_options: StorageOptions = None,
        cache: "ShardCache | None" = None,
    ) -> "RecordStore":
        found = find_files(files, storage_options)
        catalog = Catalog(found, Indexer(limits, lenient), named_sidecars(found, index, storage_options))
        return cls(catalog, limits, lenient, cache)

    def sizes(self, ids: np.ndarray) -> np.ndarray | None:
        if not self.blocks and self.catalog.largest_record <= max(4 * self.record_bytes, 16 << 10):
            return None
        return self.catalog.sizes(ids)

    def frames(self, ids: np.ndarray, *, remember: bool = True) -> Frames:
        """Random access. With `remember`, recently inflated blocks are kept for the next call."""
        if self.blocks:
            with closing(self._stager(usable_cores(), remember=remember)) as stager:
                staged = stager.stage(ids)
                stager.start(staged)
                return staged[:]
        found = self._in_place(ids)
        return found if isinstance(found, Frames) else found[:]

    def _in_place(self, ids: np.ndarray) -> Frames | SingleChunks:
        spans = make_spans(*self.catalog.extents(ids))
        if self.catalog.has_single_chunks:
            return SingleChunks(Frames(self._files, spans, self.limits))
        spans[spans[:, 2] > self.limits.record_bytes + FRAMING_SIZE, 0] = TOO_LARGE
        return Frames(self._files, spans, self.limits)

    def prefetcher(self, threads: int, is_windowed: bool) -> Prefetcher:
        if self.blocks:
            return self._stager(threads)
        return LocalPrefetcher(self._files, self._in_place, is_windowed)

    def close(self) -> None:
        if not self.blocks:
            self._files.close()

    def locate(self, record_id: int) -> Location:
        return self.catalog.locate(record_id)

    @property
    def fingerprint(self) -> str:
        return self.catalog.fingerprint

    def _stager(self, threads: int, *, remember: bool = False) -> Stager:
        assert self.blocks
        threads = min(threads, _REMOTE_THREADS) if self.is_local else _REMOTE_THREADS
        return Stager(self.blocks, self.limits, threads, remember=remember)

    def sample_ids(self, most_records: int, most_bytes: int) -> np.ndarray:
        """All ids of a small dataset. Of a large one, runs spread within and across the files."""
        catalog, runs = self.catalog, 64
        if self.blocks:
            runs = 8
        if not self.is_local:
            most_bytes = min(most_bytes, max(256 << 10, catalog.data_size // 200))
        count = max(1, min(most_records, most_bytes * catalog.count // max(1, catalog.data_size)))
        if count >= catalog.count:
            return np.arange(catalog.count)
        runs = min(runs, count)
        length = count // runs
        firsts = np.linspace(0, catalog.count - length, runs).astype(np.int64)
        if self.blocks and not self.is_local:  # The start of a block takes the fewest bytes to reach.
            firsts = self.blocks.starts[self.blocks.starts.searchsorted(firsts, "right") - 1]
        spread = np.minimum((firsts[:, None] + np.arange(length)).ravel(), catalog.count - 1)
        file_starts = np.unique(catalog.first_ids)[:-1]
        if self.blocks is None or len(file_starts) <= runs:  # A small file among large ones has a say too.
            spread = np.append(spread, file_starts[:: len(file_starts) // min(count, 1024) + 1])
        return np.unique(spread)
