"""One file's scan: from the cache, from a sidecar, or by reading the file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np

from ..._base.concurrency import map_ahead, stop_if_abandoned
from ..._base.faults import RowFault
from ..._formats.record_spans import Frames
from ..._formats.tfrecord.store import RecordStore
from ..._storage.array_cache import CacheEntry
from ..._storage.array_file import ArrayReader, Arrays
from ..._storage.downloads import confirmed
from .batches import blank, scan_batch, scan_leniently, small_among
from .sidecars import read_sidecar
from .wanted import BAD, Key, Wanted, merged, names_of

_BATCH_BYTES = 8 << 20
_BATCH_RECORDS = 1 << 16

Progress = Callable[[int], object]
W = TypeVar("W", bound=Wanted)


class FileScan:
    """For one file of a store. Its entry in the cache grows as more is asked for."""

    def __init__(self, store: RecordStore, number: int, lenient: bool) -> None:
        self.store, self._number, self._lenient = store, number, lenient
        self.file = store.files[number]
        self.ids = range(*store.catalog.first_ids[number : number + 2].tolist())
        version = self.file.size, self.file.version, len(self.ids)
        self._entry = CacheEntry("scans", self.file.identity, version, [self.file.name])

    def lacks(self, requests: list[Wanted]) -> bool:
        return bool(_missing(requests, self._cached(requests)))

    def arrays(self, requests: list[Wanted]) -> Arrays:
        """From the cache, unless another process has cleared that since the file was scanned."""
        arrays = self._cached(requests)
        if _missing(requests, arrays):
            arrays = self.complete(requests, 1, int)
        return {name: arrays[name] for name in sorted(names_of(requests))}

    def adopt_sidecar(self, requests: list[Wanted]) -> None:
        """Copies into the cache what a sidecar has of these requests."""
        # It lies beside the index file that the user named, or else beside the data.
        neighbour = self.store.catalog.sidecars[self._number] or self.file
        if arrays := read_sidecar(self.file, len(self.ids), neighbour, requests):
            self.keep(arrays)

    def keep(self, arrays: Arrays) -> None:
        with self._entry.building():
            self._save([arrays], self._cached())

    def complete(
        self, requests: list[Wanted], threads: int, progress: Progress, if_small: Sequence[Key] = ()
    ) -> Arrays:
        """Reads the file for whatever the cache lacks, and gives all that it then has."""
        with self._entry.building():
            arrays = self._cached()
            if missing := _missing(requests, arrays):
                return self._save(self._read(missing, _missing(if_small, arrays), threads, progress), arrays)
        progress(self.file.size)
        return arrays

    def _cached(self, requests: list[Wanted] | None = None) -> Arrays:
        """The arrays that are there for these requests, or all of them."""

        def read(stored: ArrayReader) -> Arrays:
            arrays = stored.arrays(None if requests is None else stored.names & names_of(requests))
            # The limits decide which records are bad. Without `lenient`, reading one again raises its error.
            may_have_bad = self._lenient and stored.notes["limits"] == repr(self.store.limits)
            return arrays if may_have_bad or not _has_bad(arrays) else {}

        return self._entry.load(read) or {}

    def _save(self, parts: Iterable[Arrays], former: Arrays) -> Arrays:
        def with_former() -> Iterator[Arrays]:
            names: set[str] = set()
            for part in parts:
                names |= part.keys()
                yield part
            yield {name: array for name, array in former.items() if name not in names}

        return self._entry.store(with_former(), ArrayReader.arrays, {"limits": repr(self.store.limits)})

    def _read(
        self, requests: list[Wanted], if_small: list[Key], threads: int, progress: Progress
    ) -> Iterator[Arrays]:
        """The file's arrays, a batch of records at a time."""
        ids, done = self.ids, 0
        starts = self.store.block_starts
        if starts is None:
            step = max(1, min(_BATCH_RECORDS, _BATCH_BYTES // self.store.record_bytes))
            cuts = [*ids[::step], ids.stop]
        else:
            cuts = starts[starts.searchsorted(ids.start) : starts.searchsorted(ids.stop, "right")].tolist()
        runs, threads = list(pairwise(cuts)), min(threads, len(cuts) - 1)
        fetched: dict[int, Frames] = {}
        if if_small and runs and starts is not None:  # Such a file is costly to read again.
            frames = fetched[ids.start] = self.store.frames(np.arange(*runs[0]), remember=False)
            with suppress(RowFault):  # The scan reports it below, if it concerns what was asked for.
                requests = [*requests, *small_among(if_small, frames[:256], self.store.record_bytes)]
            del frames
        requests = merged(requests)
        yield blank(requests, 0)
        scanned = map_ahead(
            lambda run: confirmed(self.file, partial(self._read_run, requests, *run, fetched), _bad_rows),
            runs,
            threads * (threads > 1),
            threads + 1,
        )
        with closing(scanned):
            for (_, stop), parts in zip(runs, scanned):
                yield from parts
                before, done = done, self.file.size * (stop - ids.start) // len(ids)
                progress(done - before)

    def _read_run(
        self, requests: list[Wanted], start: int, stop: int, fetched: dict[int, Frames]
    ) -> list[Arrays]:
        frames = fetched.pop(start, None) or self.store.frames(np.arange(start, stop), remember=False)
        # A block can be a whole file, of which the portable engine must not hold every payload at once.
        cuts = np.flatnonzero(np.diff(frames.spans[:, 2].cumsum() // (2 * _BATCH_BYTES))) + 1
        parts: list[Arrays] = []
        for first, last in pairwise([0, *cuts.tolist(), stop - start]):
            stop_if_abandoned()
            batch = frames[first:last]
            try:
                parts += scan_leniently(requests, batch) if self._lenient else [scan_batch(requests, batch)]
            except RowFault as fault:
                raise fault.located(self.store.locate(start + first + fault.row)) from None
        return parts


def _missing(requests: Sequence[W], arrays: Arrays) -> list[W]:
    return [wanted for wanted in requests if not arrays.keys() >= names_of([wanted])]


def _has_bad(arrays: Arrays) -> bool:
    return any(array.max(initial=0) >= BAD for name, array in arrays.items() if name.split(":")[1] == "kinds")


def _bad_rows(parts: list[Arrays]) -> list[tuple[int, int]]:
    """A bad record has a part to itself, so the numbers and sizes of the parts tell which are bad."""
    if not any(map(_has_bad, parts)):
        return []
    return [(_has_bad(part), sum(map(len, part.values()))) for part in parts]
