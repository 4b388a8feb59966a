"""The records of some files, by id. A container knows nothing of what a record holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from .._base.concurrency import Pool
from .._base.faults import Location, RowFault
from .._base.limits import Limits
from .._storage.file_table import FileTable
from .._storage.files import Bytes, File
from .._storage.fingerprints import fingerprint_of
from .._storage.resources import usable_cores
from .record_spans import TOO_LARGE, Frames

MOST_LOADS = 16
"""Blocks that load at once."""
_PAYLOADS_AT_ONCE, _BYTES_AT_ONCE = 1024, 4 << 20


class Container(ABC):
    """It is read in one of two ways.

    In place, any record is as cheap as the next: `stored` says where it lies, and `unpack` makes it ready to
    parse. Otherwise `block_starts` is set, and `load` gives records of one block at a time.
    """

    table: FileTable | None = None
    """The local files that are read in place."""
    block_starts: np.ndarray | None = None
    """The first id of each block, then `count`."""
    block_bytes = 0
    """The size of the largest block, once inflated."""
    can_split_blocks = True
    """Whether reading a part of a block costs little more than that part."""
    requests_parts = False
    """Whether each part of a block that is loaded takes a request to a server."""

    def __init__(self, files: Sequence[File], counts: Sequence[int], data_size: int, limits: Limits) -> None:
        """`data_size` is that of all the records, as stored but not compressed."""
        self.files, self.counts, self.data_size, self.limits = files, list(counts), data_size, limits
        self.first_ids = np.cumsum([0, *counts])
        """The id of each file's first record, then `count`."""
        self.count = int(self.first_ids[-1])
        self.record_bytes = max(1, data_size // max(1, self.count))
        self.is_local = all(file.is_local for file in files)

    def stored(self, ids: np.ndarray) -> Frames:
        """Where these records lie, without reading them."""
        raise NotImplementedError

    def unpack(self, stored: Frames) -> Frames:
        """Raises only if a file cannot be read. The fault of a bad record waits in the result."""
        return stored

    def load(self, block: int, ids: np.ndarray, remember: bool) -> Frames:
        """The records with these sorted, distinct ids, in memory. `remember` is as in `frames`."""
        raise NotImplementedError

    @abstractmethod
    def locate(self, record_id: int) -> Location: ...

    def sizes(self, ids: np.ndarray) -> np.ndarray | None:
        """The bytes of each record, or None if `record_bytes` is close enough for all of them."""
        return None

    def named_sidecar(self, number: int) -> File | None:
        """The index that the user gave for this file."""
        return None

    def close(self) -> None:
        """Closes the files that reading has left open. Later reads open them again."""
        if self.table:
            self.table.close()

    @cached_property
    def fingerprint(self) -> str:
        """Differs for other data, but not for a copy of it."""
        return fingerprint_of(self.files, self.counts)

    def file_numbers(self, ids: np.ndarray) -> np.ndarray:
        return self.first_ids.searchsorted(ids, "right") - 1

    def frames(self, ids: np.ndarray, *, remember: bool = True) -> Frames:
        """Random access. With `remember`, a block that had to be read whole is kept for the next call."""
        if self.block_starts is None:
            return self.unpack(self.stored(ids))
        groups = rows_between(self.block_starts, ids)

        def load(rows: np.ndarray) -> Loaded:
            return self.loaded(ids[rows], remember)

        with Pool(min(usable_cores(), MOST_LOADS) if self.is_local else MOST_LOADS, "blocks") as pool:
            loads = list((pool.map if len(groups) > 1 else map)(load, groups.values()))
        return self.gathered(ids, list(groups.values()), loads)

    def loaded(self, ids: np.ndarray, remember: bool) -> "Loaded":
        """`load` for ids of one block in any order."""
        assert self.block_starts is not None
        block = int(self.block_starts.searchsorted(ids[0], "right")) - 1
        ids = np.sort(ids)
        ids = ids[np.append(True, ids[1:] != ids[:-1])]  # np.unique hashes, which is several times slower.
        return ids, self.load(block, ids, remember).compacted()

    def gathered(self, ids: np.ndarray, rows: list[np.ndarray], loads: list["Loaded"]) -> Frames:
        """The records with these ids, from the blocks that hold each group of their `rows`."""
        holders: list[Bytes] = []
        spans = np.empty((len(ids), 3), np.int64)
        for own_rows, (own_ids, frames) in zip(rows, loads, strict=True):
            assert isinstance(frames.holders, list)
            part = frames.spans[own_ids.searchsorted(ids[own_rows])]
            part[:, 0] += len(holders) * (part[:, 0] != TOO_LARGE)
            spans[own_rows] = part
            holders += frames.holders
        return Frames(holders, spans, self.limits, all(frames.is_framed for _, frames in loads))

    def payloads(
        self, ids: np.ndarray, on_fault: Callable[[Exception], object] | None = None
    ) -> Iterator[bytes]:
        """One at a time, in bounded memory. Blocks are read quickly only for ids in rising order.

        Damage raises after the records that precede it, or goes to `on_fault` and is left out.
        """
        step = max(1, min(1 << 16, 4 * _BYTES_AT_ONCE // self.record_bytes))
        cuts = np.arange(step, len(ids), step)
        if self.block_starts is not None:
            cuts = np.flatnonzero(np.diff(self.block_starts.searchsorted(ids, "right"))) + 1
        for group in filter(len, np.split(ids, cuts)):
            frames = self.frames(group, remember=False)
            ends, first = frames.spans[:, 2].cumsum(), 0
            while first < len(group):
                last = min(
                    first + _PAYLOADS_AT_ONCE, int(ends.searchsorted(ends[first] + _BYTES_AT_ONCE, "right"))
                )
                try:
                    yield from frames[first:last].payloads()
                except RowFault as fault:
                    last = first + fault.row + 1
                    yield from frames[first : last - 1].payloads()
                    error = fault.located(self.locate(int(group[last - 1])))
                    if on_fault is None:
                        raise error from None
                    on_fault(error)
                first = last

    def sample_ids(self, most_records: int, most_bytes: int) -> np.ndarray:
        """All ids of a small dataset. Of a large one, runs spread within and across the files."""
        blocks = self.block_starts
        runs = 64 if blocks is None else 8
        if not self.is_local:
            most_bytes = min(most_bytes, max(256 << 10, self.data_size // 200))
        count = max(1, min(most_records, most_bytes * self.count // max(1, self.data_size)))
        if count >= self.count:
            return np.arange(self.count)
        runs = min(runs, count)
        length = count // runs
        firsts = np.linspace(0, self.count - length, runs).astype(np.int64)
        if blocks is not None and not self.is_local:  # The start of a block takes the fewest bytes to reach.
            firsts = blocks[blocks.searchsorted(firsts, "right") - 1]
        spread = np.minimum((firsts[:, None] + np.arange(length)).ravel(), self.count - 1)
        file_starts = np.unique(self.first_ids)[:-1]
        if blocks is None or len(file_starts) <= runs:  # A small file among large ones has a say too.
            spread = np.append(spread, file_starts[:: len(file_starts) // min(count, 1024) + 1])
        return np.unique(spread)


Loaded = tuple[np.ndarray, Frames]
"""Sorted, distinct ids of one block, and their records."""


def rows_between(starts: np.ndarray, ids: np.ndarray) -> dict[int, np.ndarray]:
    """For each start that some ids lie behind, in the order of first use, the rows of those ids."""
    own = starts[starts.searchsorted(ids, "right") - 1]
    order = own.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(own[order])) + 1) if len(ids) else []
    return {int(own[rows[0]]): rows for rows in sorted(groups, key=lambda rows: rows[0])}
