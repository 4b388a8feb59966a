"""Gets the indexes of a dataset's files, and joins their offsets into one table."""

import logging
import os
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._base.concurrency import Pool
from .._base.faults import FileChangedError, warn
from .._base.limits import Limits
from .._storage.array_cache import CacheEntry
from .._storage.array_file import InvalidArrays
from .._storage.downloads import confirmed, downloaded
from .._storage.files import File
from .._storage.names import is_url, local_path, shown
from .._storage.paths import Paths, StorageOptions, open_file
from ..errors import CorruptRecordError, FormatError
from .format import Format, Index, Progress, format_among
from .index_files import CachedIndex, as_arrays, read_sidecar, sidecar_names

_ENTRY_VERSION = 2
_STEP = 1 << 16
_FEWEST_CACHED_OFFSETS = 8 << 10
_log = logging.getLogger("torch_tfrecord.index")


@dataclass(frozen=True)
class Indexer:
    """Gets each file's index from the cache, from a sidecar or by reading the file, in that order."""

    formats: tuple[type[Format], ...]
    limits: Limits
    lenient: bool = False

    def index_all(self, files: Sequence[File], sidecars: Sequence[File | None]) -> list[CachedIndex]:
        indexes = [self.cached(file, sidecar) for file, sidecar in zip(files, sidecars)]
        missing = [number for number, index in enumerate(indexes) if index is None]
        _log.debug("The cache has the indexes of %d of %d files", len(files) - len(missing), len(files))
        if missing:
            _log.info("Indexing %d files of %d bytes", len(missing), sum(files[n].size for n in missing))
            began = time.monotonic()
            built = self._build_all([(files[number], sidecars[number]) for number in missing])
            for number, index in zip(missing, built):
                indexes[number] = index
            _log.info("Indexed %d files in %.1f s", len(missing), time.monotonic() - began)
        return [index for index in indexes if index is not None]

    def cached(self, file: File, sidecar: File | None = None) -> CachedIndex | None:
        entry = _entry_of(file, sidecar)
        index = entry.load(partial(CachedIndex.read, entry))
        if index and not self.format_named(index.format):
            return None
        if index and index.damage and not self.lenient:
            raise CorruptRecordError(file.name + index.damage)
        return index

    def build(self, file: File, sidecar: File | None = None, progress: Progress = int) -> CachedIndex:
        """The file's index, made now unless the cache has a sound one."""
        return self.build_whole(file, sidecar, progress)[0]

    def build_whole(
        self, file: File, sidecar: File | None = None, progress: Progress = int
    ) -> tuple[CachedIndex, Index]:
        """The same with all its content, which the cache may have lost by the time that it is asked."""
        with _entry_of(file, sidecar).building():
            with suppress(InvalidArrays):
                if index := self.cached(file, sidecar):
                    return index, index.whole()
            found = self._from_sidecar(file, sidecar) or self._confirmed(file, progress)
            return self.keep(file, found, sidecar), found

    def keep(self, file: File, index: Index, sidecar: File | None = None) -> CachedIndex:
        entry, (arrays, notes) = _entry_of(file, sidecar), as_arrays(index)
        return entry.store([arrays], partial(CachedIndex.read, entry), notes)

    def format_named(self, name: str) -> type[Format] | None:
        return next((each for each in self.formats if each.name == name), None)

    def read(self, file: File, progress: Progress = int, on_download: Callable[[], object] = int) -> Index:
        """The index from the file itself, whatever the cache or a sidecar says."""
        if not file.has_ranges:
            on_download()
            with downloaded(file, progress) as copy:
                return self.read(copy)
        found = format_among(self.formats, file)
        if not (file.is_local or found.has_own_index):
            on_download()
        return found.index(file, self.limits, self.lenient, progress)

    def _confirmed(self, file: File, progress: Progress) -> Index:
        read = partial(self.read, file, progress, _warn_of_download)
        found = confirmed(file, read, lambda found: found.damage and (found.damage, found.offsets.tobytes()))
        _log.debug("Indexed %s: %d records", shown(file.name), len(found.offsets) - 1)
        return found

    def _from_sidecar(self, file: File, named: File | None) -> Index | None:
        for sidecar in [named] if named else filter(None, map(file.beside, sidecar_names(file))):
            try:
                index = read_sidecar(file, sidecar)
                if (
                    not (known := self.format_named(index.format))
                    or index.compression not in known.compressions
                ):
                    raise InvalidArrays("it is damaged, or from a later release")
                _log.debug("Took the index of %s from %s", shown(file.name), shown(sidecar.name))
                return index
            except InvalidArrays as error:
                message = f"{sidecar.name} is not an index of {file.name}: {error}"
                if named:
                    raise FormatError(message) from None
                warn(f"{message}; ignoring it")
        return None

    def _build_all(self, jobs: list[tuple[File, File | None]]) -> list[CachedIndex]:
        total = sum(file.size for file, _ in jobs)
        if total < 32 << 20 and all(file.is_local for file, _ in jobs):
            return [self.build(*job) for job in jobs]
        from tqdm import tqdm

        bar = tqdm(
            desc="Indexing", total=total, unit="B", unit_scale=True, delay=2, leave=False, disable=None
        )
        with bar, Pool(8 if all(file.is_local for file, _ in jobs) else 16, "index") as pool:
            # Each rank takes the files in another order, so that they share the work rather than queue.
            order = random.Random().sample(range(len(jobs)), len(jobs))
            futures = {number: pool.submit(self.build, *jobs[number], bar.update) for number in order}
            return [futures[number].result() for number in range(len(jobs))]


class Catalog:
    """Where each record of some files lies."""

    def __init__(
        self, files: Sequence[File], indexer: Indexer, sidecars: Sequence[File | None] | None = None
    ) -> None:
        self.files, self.indexer, self.sidecars = files, indexer, sidecars or [None] * len(files)
        self.indexes = indexer.index_all(files, self.sidecars)
        self._table_starts = np.cumsum([0, *(index.count + 1 for index in self.indexes)])
        self._table: np.ndarray | None = None
        self._table_entry: CacheEntry | None = None
        table = self.table()
        steps = (np.diff(table[at : at + _STEP + 1]).max(initial=0) for at in range(0, len(table), _STEP))
        self.largest_record = int(max(steps, default=0))
        """In bytes, as stored."""

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_table": None if self._table_entry else self._table}

    def table(self) -> np.ndarray:
        """Each file's `count + 1` offsets in turn.

        Processes map one table rather than each file's index, because every mapping holds a file open.
        """
        if self._table is None:
            parts = map(self._stored_offsets, range(len(self.files)))
            if self._table_starts[-1] < _FEWEST_CACHED_OFFSETS:
                self._table = np.concatenate([np.empty(0, np.int64), *parts])
            else:
                name, sources = [file.identity for file in self.files], [file.name for file in self.files]
                version = [(index.offsets_crc, index.count) for index in self.indexes]
                self._table_entry = self._table_entry or CacheEntry("tables", name, version, sources)
                self._table = self._table_entry.get(lambda: ({"offsets": part} for part in parts))["offsets"]
        return self._table

    def offsets(self, number: int) -> np.ndarray:
        """Where each record of a file starts, then where the last one ends."""
        return self.table()[self._table_starts[number] : self._table_starts[number + 1]]

    def _stored_offsets(self, number: int) -> np.ndarray:
        try:
            return self.indexes[number].offsets()
        except InvalidArrays:
            return self.rebuild(number).offsets

    def rebuild(self, number: int) -> Index:
        """Makes a file's index anew, in place of one that was damaged in the cache or deleted from it."""
        cached, whole = self.indexer.build_whole(self.files[number], self.sidecars[number])
        if cached.offsets_crc != self.indexes[number].offsets_crc:
            raise FileChangedError.about(self.files[number].name)
        self.indexes[number] = cached
        return whole


def _warn_of_download() -> None:
    warn(
        "Remote files are being downloaded once to count their records. To spare other machines "
        "that, run `torch-tfrecord index --sidecar FILES`."
    )


def named_sidecars(files: Sequence[File], index: Paths | None, options: StorageOptions) -> list[File | None]:
    """Resolves `index=`: a path for each file, or the folder that holds them."""
    if index is None:
        return [None] * len(files)
    if isinstance(index, str | os.PathLike):
        path = os.fspath(index)
        is_folder = path.endswith("/") if is_url(path) else os.path.isdir(local_path(path))
        if is_folder:
            return [_find_in(path, file, options) for file in files]
        index = [path]
    sidecars: list[File | None] = [open_file(path, options) for path in index]
    if len(sidecars) != len(files):
        raise ValueError(f"index= names {len(sidecars)} files for {len(files)} data files")
    return sidecars


def _find_in(folder: str, file: File, options: StorageOptions) -> File:
    for name in sidecar_names(file):
        with suppress(FileNotFoundError):
            return open_file(f"{folder.rstrip('/')}/{name}", options)
    raise FileNotFoundError(f"the index folder has none of {', '.join(sidecar_names(file))}")


def _entry_of(file: File, sidecar: File | None) -> CacheEntry:
    version = _ENTRY_VERSION, file.size, file.version, sidecar and (sidecar.identity, sidecar.version)
    return CacheEntry("indexes", file.identity, version, [file.name])
