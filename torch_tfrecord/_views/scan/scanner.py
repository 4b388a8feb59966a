"""Scans a dataset's files in parallel, and joins their arrays into one table for each request."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._base.concurrency import Pool
from ..._base.faults import warn
from ..._formats.tfrecord.store import RecordStore
from ..._order.runs import offsets_from
from ..._storage.array_cache import Table
from ..._storage.array_file import Arrays
from ..._storage.cache_folder import digest_of
from ..._storage.resources import usable_cores
from .batches import blank
from .scan_files import FileScan
from .wanted import Key, Wanted, piece_counts

_log = logging.getLogger("torch_tfrecord.scan")
_MOST_LOCAL_THREADS = 16
_REMOTE_THREADS = 16
_REMOTE_BYTES = 512 << 20  # In flight, where each thread holds a whole file.


@dataclass(frozen=True)
class Scanner:
    store: RecordStore
    lenient: bool
    numbers: tuple[int, ...]
    """The files to scan. The records of the others seem empty."""
    extras: tuple[Wanted, ...] = ()
    """Cheap requests that any read of a file answers as well, to spare a later one."""
    if_small: tuple[Key, ...] = ()
    """Requests that a read of a remote or compressed file answers as well, where their values are small."""

    def tables(self, requests: Sequence[Wanted], *, writable: bool = False) -> list[Table]:
        """Each has its request's arrays over all the files, and with `pieces` also `piece_offsets`."""
        files = [(file.identity, file.size, file.version) for file in self.store.files]
        limits = self.lenient and repr(self.store.limits)
        identity = digest_of(files, self.store.catalog.first_ids.tolist(), self.numbers, limits)
        names = [file.name for file in self.store.files]
        tables = [
            Table("columns", (identity, wanted.names), partial(self._parts, wanted), names, writable=writable)
            for wanted in requests
        ]
        missing = [(wanted, table) for wanted, table in zip(requests, tables) if not table.stored()]
        _log.debug("The cache has %d of %d columns", len(tables) - len(missing), len(tables))
        if missing:
            scans = self._scanned([wanted for wanted, _ in missing])
            for wanted, table in missing:
                table.load(partial(self._joined, wanted, scans))
        return tables

    def _parts(self, wanted: Wanted) -> Iterator[Arrays]:
        return self._joined(wanted, self._scanned([wanted]))

    def _joined(self, wanted: Wanted, scans: dict[int, FileScan]) -> Iterator[Arrays]:
        pieces, has_pieces = 0, isinstance(wanted, Key) and wanted.pieces
        if has_pieces:
            yield {"piece_offsets": np.zeros(1, np.int64)}
        for number, count in enumerate(np.diff(self.store.catalog.first_ids).tolist()):
            found = scans[number].arrays([wanted]) if number in scans else blank([wanted], count, kinds=0)
            part = {part: found[name] for part, name in wanted.names.items()}
            if isinstance(wanted, Key) and has_pieces:
                ends = offsets_from(piece_counts(part["kinds"], part["counts"], wanted.is_list)) + pieces
                part["piece_offsets"], pieces = ends[1:], ends[-1]
            yield part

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
