"""One file's scan: from the cache, from a sidecar, or by reading the file."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import IO

import numpy as np

from ..._base.concurrency import map_ahead, stop_if_abandoned
from ..._base.faults import RowFault, warn
from ..._formats.tfrecord.store import RecordStore
from ..._storage.cache_folder import building, cache_root, digest_of, replacing
from ..._storage.downloads import confirmed
from ..._storage.files import File
from ..._storage.fingerprints import content_stamp
from .array_file import ArrayReader, Arrays, ArrayWriter, InvalidScan
from .batches import blank, scan_batch, scan_leniently
from .wanted import BAD, Key, Wanted, merged, piece_counts

SIDECAR_SUFFIX = ".scan.index"  # No release takes a name that ends so for data.
_BATCH_BYTES = 8 << 20
_BATCH_RECORDS = 1 << 16

Progress = Callable[[int], object]


@dataclass
class FileScan:
    """For one file of a store. Its entry in the cache grows as more is asked for."""

    store: RecordStore
    number: int
    lenient: bool
    _unstored: bytes | None = None
    """The entry, where the cache cannot be written."""

    @property
    def file(self) -> File:
        return self.store.files[self.number]

    @property
    def ids(self) -> range:
        return range(*self.store.catalog.first_ids[self.number : self.number + 2].tolist())

    @property
    def _path(self) -> str:
        return os.path.join(cache_root(), "scans", digest_of(self.file.identity))

    @property
    def _stamp(self) -> str:
        return digest_of(self.file.size, self.file.version, len(self.ids))

    def cached(self, requests: list[Wanted] | None = None) -> Arrays:
        """The arrays that are there for these requests, or all of them. A damaged entry has none."""
        try:
            if self._unstored:
                entry = ArrayReader.of_bytes(self._unstored, self._stamp)
            else:
                entry = ArrayReader.of_path(self._path, self._stamp)
            # Without `lenient`, reading a bad record again is what raises its error.
            if entry.notes.get("bad") not in (None, self.lenient and repr(self.store.limits)):
                return {}
            return entry.arrays(None if requests is None else entry.names & _names(requests))
        except InvalidScan:
            return {}

    def lacks(self, requests: list[Wanted]) -> bool:
        return bool(_missing(requests, self.cached(requests)))

    def adopt_sidecar(self, requests: list[Wanted]) -> None:
        """Copies into the cache what a sidecar has of these requests."""
        # It lies beside the index file that the user named, or else beside the data.
        neighbour = self.store.catalog.sidecars[self.number] or self.file
        sidecar = neighbour.beside(os.path.basename(self.file.name) + SIDECAR_SUFFIX)
        if sidecar is None:
            return
        try:
            if sidecar.has_ranges:
                entry = ArrayReader(sidecar.read, sidecar.size, self._sidecar_stamp())
            else:
                entry = ArrayReader.of_bytes(sidecar.read_all(), self._sidecar_stamp())
            if self.file.is_local and entry.notes.get("samples") not in (None, _samples_of(self.file)):
                raise InvalidScan("it was made for another version of the file")
            present = [wanted for wanted in requests if entry.names >= _names([wanted])]
            arrays = entry.arrays(_names(present))
            if not all(_is_consistent(wanted, arrays, len(self.ids)) for wanted in present):
                raise InvalidScan("its arrays do not fit each other")
        except InvalidScan as error:
            warn(f"{sidecar.name} is not a scan of {self.file.name}: {error}; ignoring it")
        else:
            self.keep(arrays)

    def keep(self, arrays: Arrays) -> None:
        with building(self._path):
            self._save([arrays])

    def complete(self, requests: list[Wanted], threads: int, progress: Progress) -> None:
        """Reads the file for whatever the cache lacks."""
        with building(self._path):
            if missing := _missing(requests, self.cached()):
                self._save(self.read(merged(missing), threads, progress))
            else:
                progress(self.file.size)

    def _save(self, parts: Iterable[Arrays]) -> None:
        with closing(ArrayWriter(os.path.dirname(self._path))) as writer:
            names: set[str] = set()
            has_bad = False
            for part in parts:
                writer.append(part)
                names |= part.keys()
                has_bad |= _has_bad(part)
            writer.append(kept := {name: array for name, array in self.cached().items() if name not in names})
            # Which records are bad depends on the limits, which is why the note holds those.
            notes = {"bad": repr(self.store.limits)} if has_bad or _has_bad(kept) else {}
            with suppress(OSError):
                with replacing(self._path) as stream:
                    writer.write(stream, self._stamp, notes)
                self._unstored = None
                return
            writer.write(memory := io.BytesIO(), self._stamp, notes)
            self._unstored = memory.getvalue()

    def write_sidecar(self, arrays: Arrays, target: IO[bytes]) -> None:
        notes = {"samples": _samples_of(self.file)} if self.file.is_local else {}
        with closing(ArrayWriter(os.path.dirname(self._path))) as writer:
            writer.append(arrays)
            writer.write(target, self._sidecar_stamp(), notes)

    def _sidecar_stamp(self) -> str:
        return digest_of(content_stamp(self.file), len(self.ids))

    def read(self, requests: list[Wanted], threads: int, progress: Progress) -> Iterator[Arrays]:
        """The file's arrays, a batch of records at a time."""
        yield blank(requests, 0)
        ids, done = self.ids, 0
        starts = self.store.block_starts
        if starts is None:
            step = max(1, min(_BATCH_RECORDS, _BATCH_BYTES // self.store.record_bytes))
            cuts = [*ids[::step], ids.stop]
        else:
            cuts = starts[starts.searchsorted(ids.start) : starts.searchsorted(ids.stop, "right")].tolist()
        runs, threads = list(pairwise(cuts)), min(threads, len(cuts) - 1)
        scanned = map_ahead(
            lambda run: confirmed(self.file, partial(self._read_run, requests, *run), _bad_rows),
            runs,
            threads * (threads > 1),
            threads + 1,
        )
        with closing(scanned):
            for (_, stop), parts in zip(runs, scanned):
                yield from parts
                before, done = done, self.file.size * (stop - ids.start) // len(ids)
                progress(done - before)

    def _read_run(self, requests: list[Wanted], start: int, stop: int) -> list[Arrays]:
        ids = np.arange(start, stop)
        frames = self.store.frames(ids, remember=False)
        # A block can be a whole file, of which the portable engine must not hold every payload at once.
        cuts = np.flatnonzero(np.diff(frames.spans[:, 2].cumsum() // (2 * _BATCH_BYTES))) + 1
        parts: list[Arrays] = []
        for first, last in pairwise([0, *cuts.tolist(), len(ids)]):
            stop_if_abandoned()
            batch = frames[first:last]
            try:
                parts += scan_leniently(requests, batch) if self.lenient else [scan_batch(requests, batch)]
            except RowFault as fault:
                raise fault.located(self.store.locate(start + first + fault.row)) from None
        return parts


def _names(requests: list[Wanted]) -> set[str]:
    return {name for wanted in requests for name in wanted.names.values()}


def _missing(requests: list[Wanted], arrays: Arrays) -> list[Wanted]:
    return [wanted for wanted in requests if not arrays.keys() >= _names([wanted])]


def _has_bad(arrays: Arrays) -> bool:
    return any(array.max(initial=0) >= BAD for name, array in arrays.items() if name.split(":")[1] == "kinds")


def _bad_rows(parts: list[Arrays]) -> list[tuple[int, int]]:
    """A bad record has a part to itself, so the numbers and sizes of the parts tell which are bad."""
    if not any(map(_has_bad, parts)):
        return []
    return [(_has_bad(part), sum(map(len, part.values()))) for part in parts]


def _samples_of(file: File) -> str:
    """A sidecar's stamp covers only a file's ends. Where reading is cheap, this covers more."""
    with file.opened() as read:
        return digest_of([read(start, 4096) for start in range(0, file.size, max(4096, file.size // 64))])


def _is_consistent(wanted: Wanted, arrays: Arrays, records: int) -> bool:
    """A sidecar comes from elsewhere, and its checksums show only that it is as it was written."""
    own = {part: arrays[name] for part, name in wanted.names.items()}
    if any(array.dtype != wanted.dtype_of(part) for part, array in own.items()):
        return False
    if not len(own["kinds"]) == len(own["counts"]) == records or own["kinds"].max(initial=0) >= BAD:
        return False
    if not isinstance(wanted, Key):
        return True
    if (
        wanted.pieces
        and len(own["pieces"]) != 3 * piece_counts(own["kinds"], own["counts"], wanted.is_list).sum()
    ):
        return False
    if not wanted.values:
        return True
    is_bytes = own["items"].dtype == np.uint8
    return (
        len(own["row_sizes"]) == (own["counts"].sum() if wanted.is_list else records)
        and own["row_sizes"].sum() == len(own["item_sizes" if is_bytes else "items"])
        and own["item_sizes"].sum() == len(own["items"]) * is_bytes
    )
