"""Gets each file's index from the cache, from a sidecar or from a scan, in that order."""

import logging
import os
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ...._base.concurrency import Pool
from ...._base.faults import warn
from ...._base.limits import Limits
from ...._storage.array_cache import CacheEntry
from ...._storage.array_file import InvalidArrays
from ...._storage.downloads import confirmed
from ...._storage.files import File
from ...._storage.names import is_url, local_path
from ...._storage.paths import Paths, StorageOptions, open_file
from ....errors import CorruptRecordError, FormatError
from .file_format import FileIndex, as_arrays
from .scan import Progress, Scan, scan_file
from .sidecars import read_sidecar, sidecar_names, sidecars_beside

_log = logging.getLogger("torch_tfrecord.index")


@dataclass(frozen=True)
class Indexer:
    limits: Limits
    lenient: bool = False

    def index_all(self, files: Sequence[File], sidecars: Sequence[File | None]) -> list[FileIndex]:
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

    def cached(self, file: File, sidecar: File | None = None) -> FileIndex | None:
        entry = _entry_of(file, sidecar)
        index = entry.load(partial(FileIndex.read, entry))
        if index and index.damage and not self.lenient:
            raise CorruptRecordError(file.name + index.damage)
        return index

    def build(self, file: File, sidecar: File | None = None, progress: Progress = int) -> FileIndex:
        """The file's index, made now unless the cache has a sound one."""
        return self.build_whole(file, sidecar, progress)[0]

    def build_whole(
        self, file: File, sidecar: File | None = None, progress: Progress = int
    ) -> tuple[FileIndex, Scan]:
        """The same with all its content, which the cache may have lost by the time that it is asked."""
        with _entry_of(file, sidecar).building():
            with suppress(InvalidArrays):
                if index := self.cached(file, sidecar):
                    return index, index.as_scan()
            scan = _from_sidecar(file, sidecar) or self._scan(file, progress)
            return self.keep(file, scan, sidecar), scan

    def keep(self, file: File, scan: Scan, sidecar: File | None = None) -> FileIndex:
        entry, (arrays, notes) = _entry_of(file, sidecar), as_arrays(scan)
        return entry.store([arrays], partial(FileIndex.read, entry), notes)

    def _scan(self, file: File, progress: Progress) -> Scan:
        scan = partial(
            scan_file,
            file,
            self.limits,
            lenient=self.lenient,
            progress=progress,
            on_download=_warn_of_download,
        )
        found = confirmed(file, scan, lambda found: found.damage and (found.damage, found.offsets.tobytes()))
        _log.debug("Indexed %s: %d records", file.name, len(found.offsets) - 1)
        return found

    def _build_all(self, jobs: list[tuple[File, File | None]]) -> list[FileIndex]:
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
    version = file.size, file.version, sidecar and (sidecar.identity, sidecar.version)
    return CacheEntry("indexes", file.identity, version, [file.name])


def _from_sidecar(file: File, named: File | None) -> Scan | None:
    for sidecar in [named] if named else sidecars_beside(file):
        try:
            scan = read_sidecar(file, sidecar)
            _log.debug("Took the index of %s from %s", file.name, sidecar.name)
            return scan
        except InvalidArrays as error:
            message = f"{sidecar.name} is not an index of {file.name}: {error}"
            if named:
                raise FormatError(message) from None
            warn(f"{message}; ignoring it")
    return None
