"""TFRecord shards as a target."""

from dataclasses import dataclass

from ..._formats.tfrecord.framing import frame
from ..._formats.tfrecord.index.scan import Progress
from ..._storage.places import Storage
from ..._writing.shards import writing_records
from .source import Shard, Target


@dataclass
class RecordTarget(Target):
    compression: str | None = None

    def write(self, shard: Shard, storage: Storage, progress: Progress) -> None:
        with writing_records(storage, shard.path, self.compression) as write:
            for payload in shard.payloads(progress):
                write(frame(payload))
