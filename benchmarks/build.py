"""Write a workload's files with TensorFlow, so that they are files as users have them."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf

from . import synthetic
from .check import record_digest
from .contenders.tf_data import serialize
from .synthetic import Row
from .workloads import Workload


def build(workload: Workload) -> None:
    (workload.folder / "dali").mkdir(parents=True, exist_ok=True)
    digests: list[int] = []

    def digested() -> Iterator[Row]:
        for row in synthetic.rows(workload):
            digests.append(record_digest(workload, row))
            yield row

    rows = _as_jpeg(workload, digested()) if workload.name == "jpeg" else digested()
    for shard, (path, index) in enumerate(zip(workload.files, workload.dali_indexes)):
        part = itertools.islice(rows, len(range(shard, workload.records, workload.shards)))
        if workload.name == "cifar":
            records = (bytes([row["label"]]) + row["image"].transpose(2, 0, 1).tobytes() for row in part)
            Path(path).write_bytes(b"".join(records))
        else:
            _write_shard(path, index, part, "GZIP" if workload.name == "gzip" else "")
    workload.digest_file.write_text(str(sum(digests)))


def _write_shard(path: str, index_path: str, rows: Iterable[Row], compression: str) -> None:
    offset = 0
    with tf.io.TFRecordWriter(path, compression) as writer, open(index_path, "w") as index:
        for row in rows:
            payload = serialize(row)
            writer.write(payload)
            frame = len(payload) + 16
            index.write(f"{offset} {frame}\n")
            offset += frame


def _as_jpeg(workload: Workload, rows: Iterable[Row]) -> Iterator[Row]:
    """Encode each image, and save what an exact decode and an antialiased resize make of it."""
    size = workload.fields["image"][0][:2]
    with open(workload.pixels_file, "wb", buffering=0) as expected:
        for row in rows:
            jpeg = tf.io.encode_jpeg(row["image"], quality=90)
            resized = tf.image.resize(
                tf.io.decode_jpeg(jpeg, 3, dct_method="INTEGER_ACCURATE"), size, antialias=True
            )
            expected.write(tf.saturate_cast(tf.round(resized), tf.uint8).numpy().tobytes())
            yield {**row, "image": jpeg.numpy()}
