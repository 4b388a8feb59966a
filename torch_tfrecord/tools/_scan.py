"""Scans files for views ahead of their first use."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from .._base.faults import RowFault
from .._base.limits import Limits
from .._formats.tfrecord.index.catalog import Catalog
from .._formats.tfrecord.index.indexer import Indexer
from .._formats.tfrecord.index.scan import Progress
from .._formats.tfrecord.store import RecordStore
from .._schema.infer import survey
from .._storage.files import File
from .._storage.places import Storage
from .._views.fields import fields_of
from .._views.scan.array_file import Arrays
from .._views.scan.batches import scan_batch
from .._views.scan.scan_files import SIDECAR_SUFFIX, FileScan
from .._views.scan.wanted import Key, Wanted, merged
from ..errors import FeatureError, TFRecordError
from ._work import Workers, without_damaged

_SMALL_BYTES = 64
_SMALL_SHARE = 0.1


def scan_files(
    files: Sequence[File],
    fields: Sequence[str] | Mapping[str, Any],
    stems: Sequence[str | None],
    workers: Workers,
    storage: Storage,
    limits: Limits,
) -> list[str | None]:
    """The sidecars that were written. A stem is the path of one, less its suffix."""
    with closing(_opened(files, limits)) as store:
        requests = merged(list(_requests(store, fields)))
    paths = [stem and stem + SIDECAR_SUFFIX for stem in stems]
    tasks = (partial(_scan_file, file, requests, path, storage, limits) for file, path in zip(files, paths))
    for number, arrays in without_damaged(workers.run("Scanning", tasks, [file.size for file in files], "B")):
        scan = FileScan(store, number, lenient=False)
        if scan.lacks(requests):  # The worker may have been on another machine.
            scan.keep(arrays)
    return paths


def _opened(files: Sequence[File], limits: Limits) -> RecordStore:
    return RecordStore(Catalog(files, Indexer(limits)), limits)


def _requests(store: RecordStore, fields: Sequence[str] | Mapping[str, Any]) -> Iterator[Wanted]:
    """All that a view may ask about these fields, except for values that would be a copy of the data."""
    features = fields if isinstance(fields, Mapping) else _inferred(store, fields)
    ids = store.sample_ids(256, 8 << 20)
    frames = store.frames(ids, remember=False)
    most_bytes = len(ids) * max(_SMALL_BYTES, _SMALL_SHARE * store.record_bytes)
    for field in fields_of(features):
        yield field.axis.counted
        for slot in field.slots:
            key = Key(slot.key, slot.is_list, pieces=True, values=slot.kind)
            try:
                is_small = scan_batch([key], frames)[key.names["items"]].nbytes <= most_bytes
            except RowFault as fault:
                raise fault.located(store.locate(int(ids[fault.row]))) from None
            yield key if is_small else replace(key, values=None)


def _inferred(store: RecordStore, names: Sequence[str]) -> dict[str, Any]:
    stored = survey(store).features()
    chosen: dict[str, Any] = {}
    for name in [names] if isinstance(names, str) else names:
        if not (found := {key: spec for key, spec in stored.items() if f"{key}/".startswith(f"{name}/")}):
            raise FeatureError(f"expected a feature or a group named {name!r}, found only {list(stored)}")
        chosen |= found
    return chosen


def _scan_file(
    file: File, requests: list[Wanted], path: str | None, storage: Storage, limits: Limits, progress: Progress
) -> Arrays | TFRecordError:
    try:
        with closing(_opened([file], limits)) as store:
            scan = FileScan(store, 0, lenient=False)
            scan.complete(requests, 1, progress)
    except TFRecordError as error:
        return error
    arrays = scan.cached(requests)
    if path:
        with storage.writing(path) as stream:
            scan.write_sidecar(arrays, stream)
    return arrays
