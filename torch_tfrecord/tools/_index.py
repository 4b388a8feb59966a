"""Indexes and scans files ahead of their first use."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._base.faults import RowFault, warn
from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.container import Container
from .._formats.format import Index, Progress
from .._formats.index_files import encode_sidecar
from .._formats.opening import indexer_for, open_records
from .._media.images import image_format
from .._media.images.seek_points import SEEK_SUFFIX, encode_seek_sidecar
from .._schema.infer import survey
from .._schema.spec import Features, Spec
from .._storage.array_file import Arrays
from .._storage.files import File
from .._storage.names import without_secrets
from .._storage.paths import PathLike, Paths, StorageOptions, warn_of_unused_options
from .._storage.places import Storage, resolved
from .._views.fields import fields_of
from .._views.scan import SIDECAR_SUFFIX, FileScan
from .._views.scan import encode_sidecar as encode_scan_sidecar
from .._views.scan_batch import small_among
from .._views.scan_requests import Key, Wanted, merged
from ..errors import FeatureError, TFRecordError
from ._examples import parse_example
from ._kinds import identify
from ._work import Workers, without_damaged

_SEEK_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class IndexedFile:
    """One file that `index` has been through.

    Example:
        >>> from torch_tfrecord import tools
        >>> tools.index("data.tfrecord")[0].records
        100
    """

    path: str
    records: int
    sidecar: str | None = None
    scan_sidecar: str | None = None
    seek_sidecar: str | None = None


def index(
    files: Paths,
    *,
    sidecar: bool = False,
    folder: PathLike | None = None,
    fields: Sequence[str] | Features = (),
    seek_points: bool = True,
    executor: Executor | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> list[IndexedFile]:
    """Fills this machine's index cache. Damaged files are raised together, once the others are done.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these.
        sidecar: Whether to write an index file beside each too: `name.idx`, the text that DALI and
            `tfrecord` read, or our `name.index` if the file is compressed.
        folder: Writes those files here instead.
        fields: Stored features, or groups of them such as "steps", to scan now for `column`, `lengths`,
            `windows`, `pack` and `batch_by_length`. A dataset's `features` does too, and covers the lengths
            that only a spec can tell. With `sidecar` or `folder`, `name.scan.index` gets these fields
            and no others. Values are kept unless they are over 64 bytes and a tenth of a record.
        seek_points: With `sidecar` and no `folder`, whether a file of JPEGs also gets `name.seek.index`,
            which makes crops quicker from the first epoch. That takes a pass over the images.
        executor: Runs the tasks, in place of local threads. It may have other processes or machines.
        progress: Whether to show a bar on a terminal.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> from torch_tfrecord import tools
        >>> tools.index("data.tfrecord", sidecar=True)[0].sidecar
        '...data.tfrecord.idx'
    """
    warn_of_unused_options(storage_options, files, folder)
    shards = identify(files, storage_options, limits).record_files(None, every_split=True)
    stems: list[str | None] = [resolved(file.address) if sidecar else None for file in shards]
    if folder is not None:
        stems = [f"{resolved(folder).rstrip('/')}/{os.path.basename(file.name)}" for file in shards]
        if len(set(stems)) < len({file.name for file in shards}):
            raise ValueError("some files have the same name, so their indexes cannot share a folder")
    workers, storage = Workers(executor, progress), Storage(storage_options)
    done = index_files(shards, stems, workers, storage, limits)
    if sidecar and seek_points and folder is None:
        tasks = (partial(_write_seek_points, file, storage, limits) for file in shards)
        for number, path in workers.run("Noting seek points", tasks, [file.size for file in shards], "B"):
            done[number] = replace(done[number], seek_sidecar=path and without_secrets(path))
    if not fields:
        return done
    paths = _scan_files(shards, fields, stems, workers, storage, limits)
    return [replace(entry, scan_sidecar=path and without_secrets(path)) for entry, path in zip(done, paths)]


def index_files(
    files: Sequence[File], stems: Sequence[str | None], workers: Workers, storage: Storage, limits: Limits
) -> list[IndexedFile]:
    """A stem is the path of a sidecar to write, less its suffix."""
    indexer = indexer_for(limits)
    tasks = (partial(_index_file, file, stem, storage, limits) for file, stem in zip(files, stems))
    done = {}
    for number, result in without_damaged(workers.run("Indexing", tasks, [file.size for file in files], "B")):
        file, (found, path) = files[number], result
        if not indexer.cached(file):  # The worker may have been on another machine.
            indexer.keep(file, found)
        done[number] = IndexedFile(file.name, len(found.offsets) - 1, path and without_secrets(path))
    if any(entry.sidecar and entry.sidecar.endswith(".index") for entry in done.values()):
        warn(
            "DALI and tfrecord cannot read a .index sidecar, which compressed and ArrayRecord files get",
            stacklevel=3,
        )
    return [done[number] for number in range(len(files))]


def _index_file(
    file: File, stem: str | None, storage: Storage, limits: Limits, progress: Progress
) -> tuple[Index, str | None] | TFRecordError:
    try:
        if stem is None:
            return indexer_for(limits).build_whole(file, progress=progress)[1], None
        found = indexer_for(limits).read(file, progress)
        suffix, content = encode_sidecar(file, found)
    except TFRecordError as error:
        return error
    with storage.writing(stem + suffix, sidecar_of=file.name) as stream:
        stream.write(content)
    return found, stem + suffix


def _write_seek_points(file: File, storage: Storage, limits: Limits, progress: Progress) -> str | None:
    """The sidecar's path. A file whose first records have no JPEG is not read further, and gets none."""

    def batches() -> Iterator[list[bytes]]:
        step = max(_SEEK_BATCH_BYTES // store.record_bytes, 1)
        for first in range(0, store.count, step):
            ids, found = np.arange(first, min(first + step, store.count)), []
            with suppress(RowFault, TFRecordError):  # Whoever reads a damaged record is told of it.
                for payload in store.frames(ids).payloads():
                    strings = (value for _, value in parse_example(payload).strings())
                    found += [value for value in strings if image_format(value) == "JPEG"]
            progress(file.size * len(ids) // store.count)
            yield found

    with closing(open_records([file], limits)) as store:
        content = encode_seek_sidecar(batches(), limits)
    if content is None:
        return None
    with storage.writing(path := resolved(file.address) + SEEK_SUFFIX, sidecar_of=file.name) as stream:
        stream.write(content)
    return path


def _scan_files(
    files: Sequence[File],
    fields: Sequence[str] | Features,
    stems: Sequence[str | None],
    workers: Workers,
    storage: Storage,
    limits: Limits,
) -> list[str | None]:
    """The sidecars that were written. A stem is the path of one, less its suffix."""
    with closing(open_records(files, limits)) as store:
        requests = merged(list(_requests(store, fields)))
    paths = [stem and stem + SIDECAR_SUFFIX for stem in stems]
    tasks = (partial(_scan_file, file, requests, path, storage, limits) for file, path in zip(files, paths))
    for number, arrays in without_damaged(workers.run("Scanning", tasks, [file.size for file in files], "B")):
        scan = FileScan(store, number, lenient=False)
        if scan.lacks(requests):  # The worker may have been on another machine.
            scan.keep(arrays)
    return paths


def _requests(store: Container, fields: Sequence[str] | Features) -> Iterator[Wanted]:
    """All that a view may ask about these fields, except for values that would be a copy of the data."""
    found = fields_of(fields if isinstance(fields, Mapping) else _inferred(store, fields))
    keys = [Key(slot.key, slot.is_list, True, slot.kind) for field in found for slot in field.slots]
    ids = store.sample_ids(256, 8 << 20)
    try:
        small = set(small_among(keys, store.frames(ids, remember=False), store.record_bytes))
    except RowFault as fault:
        raise fault.located(store.locate(int(ids[fault.row]))) from None
    yield from (field.axis.counted for field in found)
    yield from (key for field in found for key, _ in field.part().piece_requests() if key.is_raw)
    yield from (key if key in small else replace(key, values=None) for key in keys)


def _inferred(store: Container, names: Sequence[str]) -> dict[str, Spec]:
    stored = survey(store).features()
    chosen: dict[str, Spec] = {}
    for name in [names] if isinstance(names, str) else names:
        if not (found := {key: spec for key, spec in stored.items() if f"{key}/".startswith(f"{name}/")}):
            raise FeatureError(f"expected a feature or a group named {name!r}, found only {list(stored)}")
        chosen |= found
    return chosen


def _scan_file(
    file: File, requests: list[Wanted], path: str | None, storage: Storage, limits: Limits, progress: Progress
) -> Arrays | TFRecordError:
    try:
        with closing(open_records([file], limits)) as store:
            scan = FileScan(store, 0, lenient=False)
            scan.complete(requests, 1, progress)
    except TFRecordError as error:
        return error
    arrays = scan.arrays(requests)
    if path:
        with storage.writing(path, sidecar_of=file.name) as stream:
            stream.write(encode_scan_sidecar(file, len(scan.ids), arrays))
    return arrays
