"""Numbers the records of many files, and knows where each one lies."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from ...._base.concurrency import Pool
from ...._base.faults import FileChangedError, Location
from ...._storage.array_cache import CacheEntry
from ...._storage.array_file import InvalidArrays
from ...._storage.files import File
from ...._storage.fingerprints import fingerprint_of
from ....errors import FormatError
from ..detection import detect_compression
from ..framing import FRAMING_SIZE
from .file_format import FileIndex
from .indexer import Indexer
from .scan import Scan
from .sidecars import sidecar_names

_STEP = 1 << 16
_FEWEST_CACHED_OFFSETS = 8 << 10


class Catalog:
    """A record's id is its number over all the files, in their order."""

    def __init__(
        self,
        files: Sequence[File],
        indexer: Indexer,
        sidecars: Sequence[File | None] | None = None,
        counts: Sequence[int] | None = None,
        payload_bytes: int | None = None,
    ) -> None:
        """With `counts`, plain remote files that have no index are not downloaded to make one.

        `payload_bytes`, over all the files, lets their sizes confirm the counts.
        """
        self.files, self._indexer = files, indexer
        self.sidecars = sidecars or [None] * len(files)
        self.indexes: list[FileIndex | None]
        if counts is None or not files or files[0].is_local or _is_indexed_or_packed(files[0]):
            self.indexes = list(indexer.index_all(files, self.sidecars))
        else:
            # Not even cached indexes: blocks decide the order, which every machine must agree on.
            self.indexes = [None] * len(files)
        self.counts = [index.count if index else counts[n] for n, index in enumerate(self.indexes)]  # type: ignore[index]
        self.first_ids = np.cumsum([0, *self.counts])
        self.counts_are_sure = sum(file.size for file in files) - FRAMING_SIZE * self.count == payload_bytes
        self._table_starts = np.cumsum([0, *(index.count + 1 if index else 0 for index in self.indexes)])
        self._table: np.ndarray | None = None
        self._table_entry: CacheEntry | None = None
        table = self.table()
        steps = (np.diff(table[at : at + _STEP + 1]).max(initial=0) for at in range(0, len(table), _STEP))
        self.largest_record = int(max(steps, default=0))
        """In bytes, over the files that have an index."""
        self.has_single_chunks = bool(files) and all(
            index and index.chunking and not index.chunking.is_grouped for index in self.indexes
        )
        """Whether all the files are ArrayRecord's with a chunk for each record."""
        self._has_sizes = all(index and not index.chunking for index in self.indexes)
        totals = [index.data_size if index else file.size for file, index in zip(files, self.indexes)]
        self._averages = np.array([total // max(1, n) for total, n in zip(totals, self.counts)], np.int64)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_table": None if self._table_entry else self._table}

    @property
    def count(self) -> int:
        return int(self.first_ids[-1])

    @cached_property
    def data_size(self) -> int:
        """In bytes, once inflated."""
        return sum(index.data_size if index else file.size for file, index in zip(self.files, self.indexes))

    @cached_property
    def fingerprint(self) -> str:
        """The same for a copy of the data in another place."""
        return fingerprint_of(self.files, self.counts)

    def table(self) -> np.ndarray:
        """Each indexed file's `count + 1` offsets in turn.

        Processes map one table rather than each file's index, because every mapping holds a file open.
        """
        if self._table is None:
            crcs = {number: index.offsets_crc for number, index in enumerate(self.indexes) if index}
            parts = map(self._stored_offsets, crcs)
            if self._table_starts[-1] < _FEWEST_CACHED_OFFSETS:
                self._table = np.concatenate([np.empty(0, np.int64), *parts])
            else:
                name, version = [file.identity for file in self.files], (crcs, self.counts)
                sources = [file.name for file in self.files]
                self._table_entry = self._table_entry or CacheEntry("tables", name, version, sources)
                self._table = self._table_entry.get(lambda: ({"offsets": part} for part in parts))["offsets"]
        return self._table

    def offsets(self, number: int) -> np.ndarray:
        """Where each record of an indexed file starts, then where the last one ends."""
        return self.table()[self._table_starts[number] : self._table_starts[number + 1]]

    def file_numbers(self, ids: np.ndarray) -> np.ndarray:
        return self.first_ids.searchsorted(ids, "right") - 1

    def extents(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The file number, offset and size of each record. Every file must be indexed."""
        numbers = self.file_numbers(ids)
        table, at = self.table(), ids + numbers
        starts = table[at]
        return numbers, starts, table[at + 1] - starts

    def sizes(self, ids: np.ndarray) -> np.ndarray:
        """The bytes of each record. Where an index does not say, the file's average stands in."""
        if self._has_sizes:
            return self.extents(ids)[2]
        averages = self._averages[self.file_numbers(ids)]
        return np.maximum(averages, self.extents(ids)[2]) if self.has_single_chunks else averages

    def locate(self, record_id: int) -> Location:
        number = int(self.file_numbers(np.array(record_id)))
        file, record = self.files[number], record_id - int(self.first_ids[number])
        if self.indexes[number]:
            offsets = self.offsets(number)
        else:
            offsets = Indexer(self._indexer.limits, lenient=True).build_whole(file)[1].offsets
        return Location(file.name, record, int(offsets[min(record, len(offsets) - 1)]))

    def _stored_offsets(self, number: int) -> np.ndarray:
        index = self.indexes[number]
        assert index
        try:
            return index.offsets()
        except InvalidArrays:
            return self._rebuild(number)[1].offsets

    def rebuilt(self, number: int) -> FileIndex:
        """The file's index anew, in place of one that was damaged in the cache or deleted from it."""
        return self._rebuild(number)[0]

    def _rebuild(self, number: int) -> tuple[FileIndex, Scan]:
        former = self.indexes[number]
        index, scan = self._indexer.build_whole(self.files[number], self.sidecars[number])
        if former and index.offsets_crc != former.offsets_crc:
            raise FileChangedError.about(self.files[number].name)
        self.indexes[number] = index
        return index, scan


def _is_indexed_or_packed(file: File) -> bool:
    with Pool(8, "find") as pool, suppress(FormatError):  # Reading it says more about what is wrong.
        return any(pool.map(file.beside, sidecar_names(file))) or bool(detect_compression(file))
    return False
