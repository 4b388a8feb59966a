"""The scan of files for lengths, places and values: from the cache, from a sidecar, or by reading them."""

import logging
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np

from .._base.concurrency import Pool, map_ahead, stop_if_abandoned
from .._base.faults import RowFault, warn
from .._formats.container import Container
from .._formats.record_spans import Frames
from .._order.runs import offsets_from
from .._storage.array_cache import CacheEntry, Table
from .._storage.array_file import ArrayReader, Arrays, InvalidArrays, Notes, encode_arrays
from .._storage.cache_folder import digest_of
from .._storage.downloads import confirmed
from .._storage.files import File, LocalFile
from .._storage.fingerprints import content_stamp
from .._storage.resources import usable_cores
from .scan_batch import blank, scan_batch, scan_leniently, small_among
from .scan_requests import BAD, Key, Wanted, merged, names_of

_log = logging.getLogger("torch_tfrecord.scan")
_MOST_LOCAL_THREADS = 16
_REMOTE_THREADS = 16
_REMOTE_BYTES = 512 << 20  # In flight, where each thread holds a whole file.
_REQUESTS_IN_TABLE = 64  # Each array of a table holds a file open while that is being built.
_BATCH_BYTES = 8 << 20
_BATCH_RECORDS = 1 << 16
SIDECAR_SUFFIX = ".scan.index"  # No release takes a name that ends so for data.

Progress = Callable[[int], object]
W = TypeVar("W", bound=Wanted)


class FileScan:
    """For one file of a store. Its entry in the cache grows as more is asked for."""

    def __init__(self, store: Container, number: int, lenient: bool) -> None:
        self.store, self._number, self._lenient = store, number, lenient
        self.file = store.files[number]
        self.ids = range(*store.first_ids[number : number + 2].tolist())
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
        neighbour = self.store.named_sidecar(self._number) or self.file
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
    return [wanted for wanted in requests if not all(name in arrays for name in wanted.names.values())]


def _has_bad(arrays: Arrays) -> bool:
    return any(array.max(initial=0) >= BAD for name, array in arrays.items() if name.split(":")[1] == "kinds")


def _bad_rows(parts: list[Arrays]) -> list[tuple[int, int]]:
    """A bad record has a part to itself, so the numbers and sizes of the parts tell which are bad."""
    if not any(map(_has_bad, parts)):
        return []
    return [(_has_bad(part), sum(map(len, part.values()))) for part in parts]


@dataclass(frozen=True)
class Scanned:
    """One request's arrays over all the files, by part. With `pieces` it also has `piece_offsets`."""

    table: Table
    names: dict[str, str]
    identity: object

    def __getitem__(self, part: str) -> np.ndarray:
        return self.table[self.names[part]]


@dataclass(frozen=True)
class Scanner:
    store: Container
    lenient: bool
    numbers: tuple[int, ...]
    """The files to scan. The records of the others seem empty."""
    extras: tuple[Wanted, ...] = ()
    """Cheap requests that any read of a file answers as well, to spare a later one."""
    if_small: tuple[Key, ...] = ()
    """Requests that a read of a remote or compressed file answers as well, where their values are small."""
    _known: dict[Wanted, Scanned] = field(default_factory=dict)

    def scanned(self, requests: Sequence[Wanted], *, writable: bool = False) -> list[Scanned]:
        """It reads each file at most once. `writable` arrays are the caller's own."""
        known = {} if writable else self._known
        if new := list(dict.fromkeys(wanted for wanted in requests if wanted not in known)):
            files = [(file.identity, file.size, file.version) for file in self.store.files]
            limits = self.lenient and repr(self.store.limits)
            identity = digest_of(files, self.store.first_ids.tolist(), self.numbers, limits)
            sources, missing = [file.name for file in self.store.files], []
            for start in range(0, len(new), _REQUESTS_IN_TABLE):
                group = new[start : start + _REQUESTS_IN_TABLE]
                names = sorted(names_of(group))
                table = Table(
                    "columns", (identity, names), partial(self._joined, group), sources, writable=writable
                )
                missing += [] if table.stored() else [(group, table)]
                for wanted in group:
                    own = wanted.names | {"piece_offsets": "offsets:" + wanted.names["counts"]}
                    known[wanted] = Scanned(table, own, (identity, own["counts"]))
            _log.debug("The cache lacks %d of %d columns", sum(len(group) for group, _ in missing), len(new))
            scans = self._scanned([wanted for group, _ in missing for wanted in group]) if missing else {}
            for group, table in missing:
                table.load(partial(self._joined, group, scans))
        return [known[wanted] for wanted in requests]

    def _joined(self, requests: list[Wanted], scans: dict[int, FileScan] | None = None) -> Iterator[Arrays]:
        scans = self._scanned(requests) if scans is None else scans
        cut = {
            "offsets:" + key.names["counts"]: key for key in requests if isinstance(key, Key) and key.pieces
        }
        ends = dict.fromkeys(cut, np.zeros(1, np.int64))
        yield dict(ends)
        for number, count in enumerate(np.diff(self.store.first_ids).tolist()):
            found = scans[number].arrays(requests) if number in scans else blank(requests, count, kinds=0)
            for name, key in cut.items():
                counts = key.piece_counts(found[key.names["kinds"]], found[key.names["counts"]])
                ends[name] = offsets_from(counts) + ends[name][-1]
                found[name] = ends[name][1:]
            yield found

    def _scanned(self, requests: list[Wanted]) -> dict[int, FileScan]:
        scans = {number: FileScan(self.store, number, self.lenient) for number in self.numbers}
        todo = [scan for scan in scans.values() if scan.lacks(requests)]
        with Pool(_REMOTE_THREADS, "scan") as pool:
            pool.map(lambda scan: scan.adopt_sidecar(requests), todo)
        if todo := [scan for scan in todo if scan.lacks(requests)]:
            with closing(self.store):
                _read_all(todo, requests, list(self.extras), self.if_small)
        return scans


def _read_all(
    scans: list[FileScan], requests: list[Wanted], extras: list[Wanted], if_small: Sequence[Key]
) -> None:
    from tqdm import tqdm

    total, began = sum(scan.file.size for scan in scans), time.monotonic()
    keys = list(dict.fromkeys(wanted.key for wanted in requests))
    threads = min(usable_cores(), _MOST_LOCAL_THREADS)
    if remote := [scan for scan in scans if not scan.file.is_local]:
        threads = max(2, min(_REMOTE_THREADS, _REMOTE_BYTES // max(map(_largest_block, remote))))
        size = tqdm.format_sizeof(sum(scan.file.size for scan in remote), "B")
        warn(
            f"Downloading {size} to scan {len(remote):,} remote files for {keys}. "
            "To spare other machines that, run `torch-tfrecord index --sidecar --field NAME FILES`."
        )
    _log.info("Scanning %d files of %d bytes for %s", len(scans), total, keys)
    bar = tqdm(desc="Scanning", total=total, unit="B", unit_scale=True, delay=2, leave=False, disable=None)
    each = -(-threads // len(scans))

    def complete(scan: FileScan) -> None:  # The arrays are dropped, since each mapping holds a file open.
        scan.complete(requests + extras, each, bar.update, if_small)

    with closing(bar), Pool(threads, "scan") as pool:
        # Each rank takes the files in another order, so that they share the work rather than queue.
        order = random.Random().sample(range(len(scans)), len(scans))
        futures = {n: pool.submit(complete, scans[n]) for n in order}
        for number in range(len(scans)):
            futures[number].result()
    _log.info("Scanned %d files in %.1f s", len(scans), time.monotonic() - began)


def _largest_block(scan: FileScan) -> int:
    """In bytes, roughly."""
    starts, ids = scan.store.block_starts, scan.ids
    if starts is None:
        return 1
    own = starts[starts.searchsorted(ids.start) : starts.searchsorted(ids.stop, "right")]
    return max(1, int(np.diff(own).max(initial=0)) * scan.store.record_bytes)


def encode_sidecar(file: File, records: int, arrays: Arrays) -> bytes:
    notes = {"place": digest_of(file.identity), "version": digest_of(file.version)}
    if file.is_local:
        notes["samples"] = _samples_of(file)
    return encode_arrays(arrays, _stamp(file, records), notes)


def read_sidecar(file: File, records: int, neighbour: File, requests: list[Wanted]) -> Arrays:
    """What the sidecar beside `neighbour` has of these requests, if it is sure to describe `file`."""
    sidecar = neighbour.beside(os.path.basename(file.name) + SIDECAR_SUFFIX)
    if sidecar is None:
        return {}
    try:
        if sidecar.has_ranges:
            stored = ArrayReader(sidecar.read, sidecar.size, _stamp(file, records))
        else:
            stored = ArrayReader.of_bytes(sidecar.read_all(), _stamp(file, records))
        if file.is_local and stored.notes.get("samples") not in (None, _samples_of(file)):
            raise InvalidArrays("it was made for another version of the file")
        if _may_have_changed(file, sidecar, stored.notes):
            return {}  # Checking the sidecar takes the same read as a scan does, so the file is scanned.
        names = stored.names
        present = [wanted for wanted in requests if names >= names_of([wanted])]
        arrays = stored.arrays(names_of(present))
        if not all(_is_consistent(wanted, arrays, records) for wanted in present):
            raise InvalidArrays("its arrays do not fit each other")
    except InvalidArrays as error:
        warn(f"{sidecar.name} is not a scan of {file.name}: {error}; ignoring it")
        return {}
    return arrays


def _stamp(file: File, records: int) -> str:
    return digest_of(content_stamp(file), records)


def _may_have_changed(file: File, sidecar: File, notes: Notes) -> bool:
    """Whether the file was written after the sidecar. An edit of the same size can escape every sample."""
    is_same_place = notes.get("place") == digest_of(file.identity)
    if is_same_place and notes.get("version") == digest_of(file.version):
        return False
    if not (isinstance(file, LocalFile) and isinstance(sidecar, LocalFile)):
        return is_same_place
    (_, modified, *_), (_, sidecar_modified, *_) = file.stamp, sidecar.stamp
    # A file that was moved into the place keeps its old modification time, but not its change time.
    return modified > sidecar_modified or (is_same_place and file.changed_ns >= sidecar.changed_ns)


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
    if wanted.pieces and len(own["pieces"]) != 3 * wanted.piece_counts(own["kinds"], own["counts"]).sum():
        return False
    if not wanted.values:
        return True
    is_bytes = own["items"].dtype == np.uint8
    return (
        len(own["row_sizes"]) == (own["counts"].sum() if wanted.is_list else records)
        and own["row_sizes"].sum() == len(own["item_sizes" if is_bytes else "items"])
        and own["item_sizes"].sum() == len(own["items"]) * is_bytes
    )
