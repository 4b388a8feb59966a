"""tf.data, and tf.io.TFRecordWriter. Batches stay TensorFlow tensors."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ..synthetic import Row
from ..workloads import Workload
from . import SHUFFLE_BUFFER, Epoch, epochs_of

PACKAGE = "tensorflow-cpu"
AUTO = tf.data.AUTOTUNE

CHOICES = {
    "interleave": ["batches", "records", "none"],
    "vectorised": [True, False],
    "readers": [2, 4, AUTO],
    "read_buffer": [None, 1 << 16, 1 << 20, 1 << 23],
    "parsers": [AUTO, 2, 4, None],
    "prefetch": [AUTO, 2, 8],
    "threads": [None, 2],
    "op_threads": [None, 1],
}
SETTINGS: dict[str, dict[str, Any]] = {
    "small": {"parsers": 2, "threads": 2},
    "faces": {"interleave": "records", "threads": 2},
    "tokens": {"read_buffer": 1 << 20},
    "gzip": {"readers": 4, "read_buffer": 1 << 20, "parsers": 2},
    "jpeg": {"interleave": "none", "threads": 2, "op_threads": 1},
}


def reader(
    workload: Workload,
    interleave: str = "batches",
    vectorised: bool = True,
    readers: int = 2,
    read_buffer: int | None = None,
    parsers: int | None = AUTO,
    prefetch: int = AUTO,
    threads: int | None = None,
    op_threads: int | None = None,
    antialias: bool = False,
) -> Epoch:
    def records(files: tf.Tensor) -> tf.data.Dataset:
        if workload.name == "cifar":
            return tf.data.FixedLengthRecordDataset(files, 3073, buffer_size=read_buffer)
        return tf.data.TFRecordDataset(files, "GZIP" if workload.name == "gzip" else "", read_buffer)

    def batches(source: tf.data.Dataset) -> tf.data.Dataset:
        source = source.shuffle(SHUFFLE_BUFFER)
        if workload.name == "cifar":
            return source.batch(workload.batch_size).map(_parse_cifar, parsers)
        parse = _example_parser(workload, antialias)
        if vectorised and workload.name != "jpeg":
            return source.batch(workload.batch_size).map(parse, parsers)
        return source.map(parse, parsers).batch(workload.batch_size)

    files = tf.data.Dataset.from_tensor_slices(workload.files).shuffle(workload.shards)
    if interleave == "batches":  # Threads hand over whole batches, not single records.
        dataset = files.interleave(lambda file: batches(records(file)), readers, num_parallel_calls=readers)
    elif interleave == "records":
        dataset = batches(files.interleave(records, readers, num_parallel_calls=readers))
    else:
        dataset = batches(files.flat_map(records))

    options = tf.data.Options()
    options.deterministic = False
    if threads:
        options.threading.private_threadpool_size = threads
    if op_threads:
        options.threading.max_intra_op_parallelism = op_threads
    return epochs_of(iter(dataset.repeat().prefetch(prefetch).with_options(options)), workload.records)


def _example_parser(workload: Workload, antialias: bool) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    features = {
        name: tf.io.FixedLenFeature((), tf.string) if name == "image" else tf.io.FixedLenFeature(*field)
        for name, field in workload.fields.items()
    }

    def decode(data: tf.Tensor) -> tf.Tensor:
        shape = workload.fields["image"][0]
        if workload.name != "jpeg":
            return tf.reshape(tf.io.decode_raw(data, tf.uint8), (-1, *shape) if data.shape.rank else shape)
        image = tf.io.decode_jpeg(data, 3, fancy_upscaling=False, dct_method="INTEGER_FAST")
        return tf.cast(tf.image.resize(image, shape[:2], antialias=antialias), tf.uint8)

    def parse(payloads: tf.Tensor) -> dict[str, tf.Tensor]:
        parsed = tf.io.parse_example(payloads, features)
        return {name: decode(value) if name == "image" else value for name, value in parsed.items()}

    return parse


def _parse_cifar(records: tf.Tensor) -> dict[str, tf.Tensor]:
    data = tf.io.decode_raw(records, tf.uint8)
    image = tf.transpose(tf.reshape(data[:, 1:], (-1, 3, 32, 32)), (0, 2, 3, 1))
    return {"image": tf.cast(image, tf.float32), "label": tf.cast(data[:, 0], tf.int64)}


def serialize(row: Row) -> bytes:
    # Filling one message in place is faster than the tutorial's nested constructors.
    example = tf.train.Example()
    features = example.features.feature
    for name, value in row.items():
        if isinstance(value, int):
            features[name].int64_list.value.append(value)
        elif isinstance(value, float):
            features[name].float_list.value.append(value)
        elif isinstance(value, bytes):
            features[name].bytes_list.value.append(value)
        elif value.dtype == np.uint8:
            features[name].bytes_list.value.append(value.tobytes())
        else:
            features[name].int64_list.value.extend(value.tolist())
    return example.SerializeToString()


def write(workload: Workload, rows: Iterable[Row]) -> None:
    with tf.io.TFRecordWriter(workload.files[0]) as writer:
        for row in rows:
            writer.write(serialize(row))
