"""Scans files for views ahead of their first use."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from .._base.faults import RowFault
from .._base.limits import Limits
from .._formats.container import Container
from .._formats.format import Progress
from .._formats.opening import open_records
from .._schema.infer import survey
from .._storage.array_file import Arrays
from .._storage.files import File
from .._storage.places import Storage
from .._views.fields import fields_of
from .._views.scan import SIDECAR_SUFFIX, FileScan, encode_sidecar
from .._views.scan_batch import small_among
from .._views.scan_requests import Key, Wanted, merged
from ..errors import FeatureError, TFRecordError
from ._work import Workers, without_damaged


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


def _opened(files: Sequence[File], limits: Limits) -> Container:
    return open_records(files, limits)


def _requests(store: Container, fields: Sequence[str] | Mapping[str, Any]) -> Iterator[Wanted]:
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


def _inferred(store: Container, names: Sequence[str]) -> dict[str, Any]:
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
    arrays = scan.arrays(requests)
    if path:
        with storage.writing(path, sidecar_of=file.name) as stream:
            stream.write(encode_sidecar(file, len(scan.ids), arrays))
    return arrays
