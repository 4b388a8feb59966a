"""Files of records as a source, and TFRecord shards as a target. Payloads pass through unchanged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._base.limits import Limits
from ..._formats.container import Container
from ..._formats.format import Progress
from ..._formats.opening import indexer_for, open_records
from ..._formats.tfrecord.framing import frame
from ..._storage.files import File
from ..._storage.places import Storage
from ..._writing.shards import writing_records
from .._index import index_files
from .._work import Workers
from .source import Part, Shard, Source, Target


class RecordSource(Source):
    def __init__(self, files: Sequence[File], workers: Workers, limits: Limits) -> None:
        indexer = indexer_for(limits)
        if new := [file for file in files if not indexer.cached(file)]:
            index_files(new, [None] * len(new), workers, Storage(), limits)
        self._store = open_records(files, limits)
        self.files, self.count, self.size = files, self._store.count, self._store.data_size
        self.has_random_access = self._store.block_starts is None

    def close(self) -> None:
        self._store.close()

    def part(self, ids: np.ndarray) -> Part:
        return _RecordPart(self._store, ids)

    def locate(self, record_id: int) -> str:
        return str(self._store.locate(record_id))


class _RecordPart:
    def __init__(self, store: Container, ids: np.ndarray) -> None:
        self._store, self._ids = store, ids

    def __call__(self) -> Iterator[bytes]:
        return self._store.payloads(self._ids)

    def __reduce__(self) -> tuple:
        """Another process gets only the files that it needs, and finds their indexes itself."""
        store, ids = self._store, self._ids
        first, last = 0, len(store.files) - 1
        if (np.diff(ids) == 1).all():
            first, last = store.file_numbers(ids[[0, -1]]).tolist() if len(ids) else (0, -1)
        return partial, (
            _read,
            store.files[first : last + 1],
            ids - store.first_ids[first],
            self._store.limits,
        )


def _read(files: Sequence[File], ids: np.ndarray, limits: Limits) -> Iterator[bytes]:
    return open_records(files, limits).payloads(ids)


@dataclass
class RecordTarget(Target):
    compression: str | None = None

    def write(self, shard: Shard, storage: Storage, progress: Progress) -> None:
        with writing_records(storage, shard.path, self.compression) as write:
            for payload in shard.payloads(progress):
                write(frame(payload))
