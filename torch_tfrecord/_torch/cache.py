"""`cache`: a plan's samples in a folder of shards, computed once. Its format is in docs/formats.md."""

import json
import operator
import os
import pickle
import posixpath
import re
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice, takewhile
from typing import TypedDict

import numpy as np
import torch
from crc32c import crc32c

from .._adapters.ranks import group_shard
from .._base.concurrency import Pool
from .._batching.trees import leaf_paths
from .._engine.plan.distinct import holds_a_record_twice
from .._engine.plan.plan import Plan
from .._engine.plan.stages import AsTuple, FlatMap, Map
from .._engine.sources.arrays import ArraySource
from .._engine.sources.stored import StoredSource
from .._order.shard import Shard
from .._schema.columns import nested
from .._schema.field_type import FieldType
from .._schema.spec import Features, Spec, leaves
from .._storage.array_cache import Table
from .._storage.array_file import Arrays
from .._storage.cache_folder import digest_of
from .._storage.files import File
from .._storage.names import is_data_name
from .._storage.paths import PathLike, StorageOptions, open_file, warn_of_unused_options
from .._storage.places import Storage, resolved, shown
from .._views.added_columns import columns_sent_whole
from .._writing.sample_types import Path, Row, ShapeTracker, ValueType, types_in
from .._writing.shards import SHARD_ENDING, shard_names
from ..errors import FeatureError
from .cache_parts import Run, Summary, is_reproduced, parts_of, require_repeatable, spread_ids, summary_of
from .write_dataset import write_dataset

_VERSION = 1
_RECEIPT = "cache.json"
_CHECKED_SHARDS = 32
_CHECKED_RECORDS = 48
_TRIAL_RECORDS = 16
_MOST_TRIAL_ROWS = 1000


class Receipt(TypedDict):
    """What some shards hold, and what they were computed from. Each has one, and so has the whole."""

    version: int
    pipeline: str
    file_versions: str
    file_contents: str
    has_repeats: bool
    """Whether a source record is in several of the samples that the pipeline began with."""
    is_tuple: bool
    paths: list[Path]
    types: dict[str, ValueType]
    shards: dict[str, int]
    """The number of records in each."""
    summaries: list[Summary]


def cached(
    plan: Plan,
    path: PathLike,
    features: Features | None,
    num_workers: int,
    executor: Executor | None,
    storage_options: StorageOptions,
) -> Plan:
    """The plan that reads the stored samples."""
    from .datasets.tfrecord import TFRecordMapDataset

    require_repeatable(plan)
    if operator.index(num_workers) < 0 or (num_workers and executor):
        raise ValueError("pass num_workers, of at least 0, or an executor, but not both")
    warn_of_unused_options(storage_options, path)
    given = {"/".join(names): spec for names, spec in leaves(features or {})}
    folder = _Folder(plan, resolved(path).rstrip("/"), Storage(storage_options), given)
    receipt = folder.whole_receipt() or _computed(folder, num_workers, executor)
    specs = folder.specs(receipt["types"], for_writing=False)
    dataset = TFRecordMapDataset(
        list(map(folder.path_of, receipt["shards"])),
        nested({names: specs["/".join(names)] for names in receipt["paths"]}),
        storage_options=storage_options,
    )
    if len(dataset) != (count := sum(receipt["shards"].values())):
        raise folder.refusal(f"has {len(dataset):,} records where its receipt says {count:,}")
    result = replace(
        dataset._plan,
        has_repeats=receipt["has_repeats"] or count > plan.order.size,
        group_splits=max(each.group_splits for each in plan.with_inner_plans()),
    )
    return result.then(AsTuple(())) if receipt["is_tuple"] else result


@dataclass(frozen=True)
class _Folder:
    """The place of a plan's samples."""

    plan: Plan
    path: str
    storage: Storage
    given: dict[str, Spec]

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}"

    def finished(self, names: Iterable[str]) -> list[str]:
        paths = list(map(self.path_of, names))
        return sorted(map(os.path.basename, self.storage.finished(paths)))

    def unfinished(self, names: list[str]) -> list[str]:
        finished = set(self.finished(names))
        return [name for name in names if name not in finished]

    def refusal(self, cause: str) -> ValueError:
        return ValueError(f"{shown(self.path)} {cause}; delete that folder, or name another")

    def specs(self, types: dict[str, ValueType], *, for_writing: bool) -> dict[str, Spec]:
        before_map = tuple(takewhile(lambda stage: not isinstance(stage, Map | FlatMap), self.plan.stages))
        schema = replace(self.plan, stages=before_map).schema
        like = {"/".join(map(str, path)): each for path, each in leaf_paths(schema)}
        for name, each in list(like.items()):
            # Rows that were padded before they were stored have their mask as a field of its own.
            pad = getattr(each, "pad", None)
            if pad and pad.mask and (mask := posixpath.join(posixpath.dirname(name), pad.mask)) in types:
                like[name] = replace(each, pad=replace(pad, mask=None))
                like[mask] = FieldType("bool").sequence(replace(pad, value=False, mask=None))
        found = {
            name: each.spec(name, like.get(name), for_writing=for_writing) for name, each in types.items()
        }
        return found | self.given

    def write(self, name: str, receipt: Receipt) -> None:
        with self.storage.writing(self.path_of(name)) as stream:
            stream.write(json.dumps(receipt).encode())

    def read(self, name: str) -> Receipt:
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            receipt = json.loads(open_file(self.path_of(name), self.storage.options).read_all())
            receipt["paths"] = list(map(tuple, receipt["paths"]))
            receipt["types"] = {
                field: ValueType(dtype, tuple(shape), is_nested)
                for field, (dtype, shape, is_nested) in receipt["types"].items()
            }
            are_ours = all(re.fullmatch("part" + SHARD_ENDING, shard) for shard in receipt["shards"])
            if receipt["version"] == _VERSION and receipt.keys() >= Receipt.__required_keys__ and are_ours:
                return receipt
        raise self.refusal(f"has no sound receipt {name}, or one from a later release")

    def whole_receipt(self) -> Receipt | None:
        """None unless the cache is finished, and still has all its shards."""
        if not self.finished([_RECEIPT]):
            return None
        self.require_fresh([receipt := self.read(_RECEIPT)])
        return receipt if len(self.finished(receipt["shards"])) == len(receipt["shards"]) else None

    def require_fresh(self, receipts: Sequence[Receipt]) -> None:
        files = _files_of(self.plan)
        # A file that was only copied or touched has another version, so its content decides.
        versions = _versions_of(files)
        contents = {each["file_contents"] for each in receipts if each["file_versions"] != versions}
        if {each["pipeline"] for each in receipts} - {self.pipeline()}:
            raise self.refusal(
                "was computed from other files or records, or with other functions or arguments"
            )
        if contents and contents != {_contents_of(files)}:
            raise self.refusal("was computed from files that have changed since")
        summaries = _evenly([summary for each in receipts for summary in each["summaries"]])
        if not all(is_reproduced(summary, self.plan, self.given) for summary in summaries):
            raise self.refusal("holds other samples than the pipeline gives now, so a function has changed")

    def pipeline(self) -> str:
        """A digest of what can be compared without calling the user's functions."""
        plan, sources = self.plan, [each.source for each in self.plan.with_inner_plans()]
        sizes = [
            [type(stage).__name__, *(getattr(stage, name, None) for name in ("size", "times", "drop_last"))]
            for stage in plan.stages
        ]
        features = [repr(source.attributes.get("features")) for source in sources]
        arrays = [_digest_of_all(source) for source in sources if isinstance(source, ArraySource)]
        return digest_of(plan.fingerprint, sizes, features, arrays, repr(sorted(self.given.items())))


class _AlreadyWritten(Exception):
    """Another process has finished the shard."""


@dataclass(frozen=True)
class _Job:
    """Writes any one shard, in any process."""

    folder: _Folder
    parts: dict[str, range]
    """Each shard's positions in the plan's order."""
    template: Receipt

    def __getitem__(self, name: str) -> bool:
        """Whether the shard is there now. If not, another process is writing it."""
        folder = self.folder
        if folder.finished([name]):
            return True
        specs = folder.specs(self.template["types"], for_writing=True)
        try:
            with suppress(_AlreadyWritten), closing(self._rows(name)) as rows:
                write_dataset(rows, folder.path_of(name), specs, storage_options=folder.storage.options)
        except FileExistsError:
            return False
        except FeatureError as error:
            raise type(error)(f"{shown(folder.path_of(name))}: {error}") from None
        return True

    def _rows(self, name: str) -> Generator[Row, None, None]:
        """The writer has claimed the shard when this begins, and publishes it when this ends."""
        folder, part = self.folder, self.parts[name]
        # Replacing a finished shard, even by the same bytes, would stop whoever is reading it.
        if folder.finished([name]):
            raise _AlreadyWritten
        run, shapes, count = (
            Run.of_part(folder.plan, part, folder.given),
            ShapeTracker(self.template["types"]),
            0,
        )
        for row in run.rows():
            count += 1
            yield shapes.passed(row)
        ids = spread_ids(folder.plan, part, max(2, _CHECKED_RECORDS // len(self.parts)))
        summary = summary_of(folder.plan, ids, folder.given)
        if count and not summary["rows"]:
            summary = summary_of(folder.plan, [*ids, *dict.fromkeys(run.witnesses)], folder.given)
        if folder.finished([name]):
            raise _AlreadyWritten
        receipt: Receipt = {
            **self.template,
            "types": shapes.types,
            "shards": {name: count},
            "summaries": [summary],
        }
        folder.write(_receipt_of(name), receipt)


def _computed(folder: _Folder, num_workers: int, executor: Executor | None) -> Receipt:
    """Whoever calls this finishes the cache, with or without the help of other ranks."""
    from tqdm import tqdm

    spans = parts_of(folder.plan)
    parts = dict(zip(shard_names("part", len(spans)), spans))
    names = filter(is_data_name, folder.storage.names_in(folder.path))
    if other := next((name for name in names if name not in parts), None):
        raise folder.refusal(f"holds {other!r}, which is no part of this cache")
    earlier = folder.finished(parts)
    folder.require_fresh(_receipts(folder, earlier))
    job = _Job(folder, parts, _template(folder))
    # A rank begins with its own share, and then helps the others from the far ends of theirs.
    shard, todo = group_shard() or Shard(), list(parts)
    start, stop = (len(todo) * rank // shard.world_size for rank in (shard.rank, shard.rank + 1))
    todo = [*todo[start:stop], *reversed(todo[stop:] + todo[:start])]
    is_shown = None if shard.rank == 0 else True
    with tqdm(
        desc="Caching", total=len(todo), initial=len(earlier), unit="shard", delay=2, disable=is_shown
    ) as bar:
        while todo := folder.unfinished(todo):
            bar.update(len(parts) - len(todo) - bar.n)
            is_waiting = False
            for is_done in _results(job, todo, num_workers, executor):
                bar.update(is_done)
                is_waiting |= not is_done
            time.sleep(0.1 * is_waiting)
    receipts = _receipts(folder, list(parts))
    folder.require_fresh(receipts)  # Other ranks, and an executor's workers, may have run other code.
    whole: Receipt = {
        **job.template,
        "types": {
            name: ValueType.common([each["types"][name] for each in receipts])
            for name in job.template["types"]
        },
        "shards": {name: count for each in receipts for name, count in each["shards"].items()},
        "summaries": _evenly([each["summaries"][0] for each in receipts]),
    }
    folder.write(_RECEIPT, whole)
    return whole


def _results(job: _Job, names: list[str], num_workers: int, executor: Executor | None) -> Iterable[bool]:
    if executor:  # Its workers may be on other machines, which have other caches.
        with columns_sent_whole():
            return executor.map(job.__getitem__, names)
    if not num_workers:
        return map(job.__getitem__, names)
    # The generator of its own keeps the loader from drawing on the user's.
    return torch.utils.data.DataLoader(
        job,  # type: ignore[arg-type]
        None,
        sampler=names,
        num_workers=num_workers,
        collate_fn=bool,
        generator=torch.Generator(),
    )


def _template(folder: _Folder) -> Receipt:
    """What the receipts of all shards share. A trial on a few records finds the fields and mistakes."""
    plan, given, everything = folder.plan, folder.given, range(folder.plan.order.size)
    ids = spread_ids(plan, everything, _TRIAL_RECORDS)
    if not is_reproduced(summary_of(plan, ids, given), plan, given):
        raise ValueError(
            "cache needs the same samples on every run, but a function gave others for the same records; "
            "leave random draws, and whatever depends on earlier samples, to the result of cache"
        )
    rows = list(islice((run := Run.of_records(plan, ids, given)).rows(), _MOST_TRIAL_ROWS))
    if not rows or not all(each.dtype for each in types_in(rows, given).values()):
        rows += islice(
            (run := Run.of_part(plan, everything, given)).rows(), _MOST_TRIAL_ROWS if rows else _TRIAL_RECORDS
        )
    if not rows:
        raise ValueError("cache found no samples to store, and so no fields")
    if unknown := [name for name in given if name not in rows[0]]:
        raise ValueError(f"features names {unknown}, but the samples have {list(rows[0])}")
    files = _files_of(plan)
    return {
        "version": _VERSION,
        "pipeline": folder.pipeline(),
        "file_versions": _versions_of(files),
        "file_contents": _contents_of(files),
        "has_repeats": holds_a_record_twice(plan),
        "is_tuple": run.is_tuple,
        "paths": run.paths,
        "types": {
            name: each._replace(dtype=each.dtype or "int64") for name, each in types_in(rows, given).items()
        },
        "shards": {},
        "summaries": [],
    }


def _receipt_of(shard: str) -> str:
    return f".{shard}.json"


def _receipts(folder: _Folder, shards: list[str]) -> list[Receipt]:
    with Pool(16, "fetch") as pool:
        return pool.map(folder.read, list(map(_receipt_of, shards)))


def _evenly(summaries: list[Summary]) -> list[Summary]:
    return summaries[:: max(1, -(-len(summaries) // _CHECKED_SHARDS))]


def _digest_of_all(source: ArraySource) -> int:
    """Its own fingerprint covers only some rows."""
    crc, step = 0, max(1, (8 << 20) // source.record_bytes)
    for start in range(0, source.count, step):
        for _, column in leaf_paths(source.decode(np.arange(start, min(source.count, start + step)), None)):
            crc = crc32c(column.tobytes() if isinstance(column, np.ndarray) else pickle.dumps(column, 4), crc)
    return crc


def _files_of(plan: Plan) -> list[File]:
    sources = (each.source for each in plan.with_inner_plans())
    return [file for each in sources if isinstance(each, StoredSource) for file in each.container.files]


def _versions_of(files: list[File]) -> str:
    return digest_of([(file.identity, file.version) for file in files])


def _contents_of(files: list[File]) -> str:
    """A local file is read for this once. A store's own version of a file stands for its content."""

    def content(file: File) -> object:
        if not file.is_local:
            return file.version
        return int(
            Table("scans", ("crc", file.identity, file.version), partial(_crc, file), [file.name])["crc"][0]
        )

    with Pool(8, "scan") as pool:
        return digest_of(pool.map(content, files))


def _crc(file: File) -> Iterator[Arrays]:
    yield {"crc": np.array([reduce(lambda crc, chunk: crc32c(chunk, crc), file.chunks(), 0)])}
