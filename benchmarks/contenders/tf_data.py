"""tf.data, and tf.io.TFRecordWriter. Batches stay TensorFlow tensors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from .. import synthetic, workloads
from ..synthetic import Row, Steps
from ..workloads import WORKLOADS, Workload
from . import SHUFFLE_BUFFER, Epoch, epochs_of, tf_images

PACKAGE = "tensorflow-cpu"
AUTO = tf.data.AUTOTUNE
Dataset = tf.data.Dataset
Tensors = dict[str, tf.Tensor]

CHOICES = {
    "interleave": ["batches", "records", "none"],
    "vectorised": [True, False],
    "readers": [2, 4, AUTO],
    "read_buffer": [None, 1 << 16, 1 << 20, 1 << 23],
    "parsers": [AUTO, 2, 4, None],
    "prefetch": [AUTO, 2, 8],
    "threads": [None, 2],
    "op_threads": [None, 1],
    "autotune": [True, False],
}
_DECODING = {"interleave": "none", "threads": 2, "op_threads": 1}
SETTINGS: dict[str, dict[str, Any]] = {
    **{name: {"parsers": 2, "threads": 2} for name in ("small", "cold-small", "startup")},
    **{name: {"interleave": "records", "threads": 2} for name in ("faces", "cold-faces")},
    "tokens": {"read_buffer": 1 << 20},
    "gzip": {"readers": 4, "read_buffer": 1 << 20, "parsers": 2},
    **dict.fromkeys(
        ("jpeg", "png", "imagenet", "busy", "detection", "segmentation", "clips", "views"), _DECODING
    ),
    **dict.fromkeys(("windows", "randaugment", "two-views"), _DECODING),
    **{name: _DECODING for name in WORKLOADS if name.startswith(("imagenet-", "jpeg-"))},
}


@dataclass(frozen=True)
class _Input:
    """The part of a pipeline that every job shares, and the settings of `CHOICES`."""

    workload: Workload
    interleave: str = "batches"
    vectorised: bool = True
    readers: int = 2
    read_buffer: int | None = None
    parsers: int | None = AUTO
    prefetch: int = AUTO
    threads: int | None = None
    op_threads: int | None = None
    autotune: bool = True  # Its bookkeeping costs time for each element.

    def _records(self, files: tf.Tensor) -> Dataset:
        storage = self.workload.data.storage
        if storage == "cifar":
            return tf.data.FixedLengthRecordDataset(files, 3073, buffer_size=self.read_buffer)
        return tf.data.TFRecordDataset(files, "GZIP" if storage == "gzip" else "", self.read_buffer)

    def dataset(self, batches: Callable[[Dataset], Dataset], buffer: int = SHUFFLE_BUFFER) -> Dataset:
        """One epoch of what `batches` makes of the shuffled payloads."""

        def shuffled(records: Dataset) -> Dataset:
            return batches(records.shuffle(buffer) if buffer else records)

        data, readers = self.workload.data, self.readers
        files = Dataset.from_tensor_slices(data.files).shuffle(data.shards)
        if self.interleave == "batches":  # Threads hand over whole batches, not single records.
            return files.interleave(
                lambda file: shuffled(self._records(file)), readers, num_parallel_calls=readers
            )
        if self.interleave == "records":
            return shuffled(files.interleave(self._records, readers, num_parallel_calls=readers))
        return shuffled(files.flat_map(self._records))

    def finish(self, dataset: Dataset) -> Dataset:
        options = tf.data.Options()
        options.deterministic = False
        options.autotune.enabled = self.autotune
        if self.threads:
            options.threading.private_threadpool_size = self.threads
        if self.op_threads:
            options.threading.max_intra_op_parallelism = self.op_threads
        return dataset.prefetch(self.prefetch).with_options(options)

    def epochs(
        self, batches: Callable[[Dataset], Dataset], buffer: int = SHUFFLE_BUFFER, samples: int | None = None
    ) -> Epoch:
        return epochs_of(iter(self.finish(self.dataset(batches, buffer).repeat())), self.workload, samples)

    def by_batch(self, parse: Callable[[tf.Tensor], Tensors]) -> Epoch:
        return self.epochs(lambda records: records.batch(self.workload.batch_size).map(parse, self.parsers))

    def by_record(self, parse: Callable[[tf.Tensor], Tensors], buffer: int = SHUFFLE_BUFFER) -> Epoch:
        return self.epochs(
            lambda records: records.map(parse, self.parsers).batch(self.workload.batch_size), buffer
        )


def _parser(workload: Workload, strings: Iterable[str] = ("image",)) -> Callable[[tf.Tensor], Tensors]:
    features = {
        name: tf.io.FixedLenFeature((), tf.string) if name in strings else tf.io.FixedLenFeature(*field)
        for name, field in workload.fields.items()
    }
    return lambda payloads: tf.io.parse_example(payloads, features)


def _raw_parser(workload: Workload) -> Callable[[tf.Tensor], Tensors]:
    def parse(payloads: tf.Tensor) -> Tensors:
        parsed = _parser(workload)(payloads)
        if "image" in parsed:
            shape = (-1,) * payloads.shape.rank + workload.fields["image"][0]
            parsed["image"] = tf.reshape(tf.io.decode_raw(parsed["image"], tf.uint8), shape)
        return parsed

    return parse


def plain(workload: Workload, **settings: Any) -> Epoch:
    source = _Input(workload, **settings)
    return (source.by_batch if source.vectorised else source.by_record)(_raw_parser(workload))


def cifar(workload: Workload, **settings: Any) -> Epoch:
    def parse(records: tf.Tensor) -> Tensors:
        data = tf.io.decode_raw(records, tf.uint8)
        image = tf.transpose(tf.reshape(data[:, 1:], (-1, 3, 32, 32)), (0, 2, 3, 1))
        return {"image": tf.cast(image, tf.float32), "label": tf.cast(data[:, 0], tf.int64)}

    return _Input(workload, **settings).by_batch(parse)


def strings(workload: Workload, **settings: Any) -> Epoch:
    def parse(payloads: tf.Tensor) -> Tensors:
        parsed = _parser(workload, synthetic.CATEGORIES)(payloads)
        return parsed | {
            name: tf.strings.to_hash_bucket_fast(parsed[name], workloads.HASH_BUCKETS)
            for name in synthetic.CATEGORIES
        }

    return _Input(workload, **settings).by_batch(parse)


def _padded_tokens(payloads: tf.Tensor) -> Tensors:
    return tf.io.parse_example(payloads, {"tokens": tf.io.FixedLenSequenceFeature((), tf.int64, True)})


def _ragged_tokens(payloads: tf.Tensor) -> tf.RaggedTensor:
    feature = tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)
    return tf.io.parse_example(payloads, {"tokens": feature})["tokens"]


def ragged(workload: Workload, dense: bool = True, **settings: Any) -> Epoch:
    parse = _padded_tokens if dense else lambda payloads: {"tokens": _ragged_tokens(payloads).to_tensor()}
    return _Input(workload, **settings).by_batch(parse)


def _parse_sequences(payloads: tf.Tensor) -> Tensors:
    context, lists, _ = tf.io.parse_sequence_example(
        payloads,
        {"label": tf.io.FixedLenFeature((), tf.int64)},
        {"frames": tf.io.FixedLenSequenceFeature((), tf.string)},
    )
    return context | lists


def sequence(workload: Workload, **settings: Any) -> Epoch:
    def parse(payloads: tf.Tensor) -> Tensors:
        parsed = _parse_sequences(payloads)
        return parsed | {"frames": tf.io.decode_raw(parsed["frames"], tf.uint8, fixed_length=128)}

    return _Input(workload, **settings).by_batch(parse)


def _samples(source: _Input, records: Dataset) -> Dataset:
    parse = _raw_parser(source.workload)
    if source.vectorised:
        return records.batch(source.workload.batch_size).map(parse, source.parsers).unbatch()
    return records.map(parse, source.parsers)


def add_one(workload: Workload, per_sample: bool = True, **settings: Any) -> Epoch:
    def add(sample: Tensors) -> Tensors:
        return sample | {"label": sample["label"] + 1}

    source, parse = _Input(workload, **settings), _raw_parser(workload)
    if not per_sample:
        return source.by_batch(lambda payloads: add(parse(payloads)))
    if not source.vectorised:
        return source.by_record(lambda payload: add(parse(payload)))
    return source.epochs(lambda records: _samples(source, records).map(add).batch(workload.batch_size))


def keep_even(workload: Workload, per_sample: bool = True, **settings: Any) -> Epoch:
    def even(sample: Tensors) -> tf.Tensor:
        return sample["label"] % 2 == 0

    def masked(payloads: tf.Tensor) -> Tensors:
        batch = _raw_parser(workload)(payloads)
        rows = tf.where(even(batch))[:, 0]
        return {name: tf.gather(column, rows) for name, column in batch.items()}

    def batches(records: Dataset) -> Dataset:
        if per_sample:
            return _samples(source, records).filter(even).batch(workload.batch_size)
        return records.batch(2 * workload.batch_size).map(masked, source.parsers)

    source = _Input(workload, **settings)
    return source.epochs(batches, samples=workload.data.records // 2)


def pack(workload: Workload, documents: int = 256, **settings: Any) -> Epoch:
    """Joins a batch of documents and cuts it into rows. The tokens after the last whole row are dropped."""
    length = synthetic.LONGEST_DOCUMENT

    def rows(payloads: tf.Tensor) -> Tensors:
        tokens = _ragged_tokens(payloads)
        kept = tf.size(tokens.values, tf.int64) // length * length
        values, owners = (
            tf.reshape(flat[:kept], (-1, length)) for flat in (tokens.values, tokens.value_rowids())
        )
        places = tf.reshape(tf.range(kept), (-1, length))
        starts = tf.maximum(tf.gather(tokens.row_splits, owners), places[:, :1])
        return dict(zip(workload.fields, (values, owners - owners[:, :1] + 1, places - starts)))

    source = _Input(workload, **settings)
    dataset = source.finish(
        source.dataset(lambda records: records.batch(documents).map(rows, source.parsers))
    )
    return lambda: dataset


def buckets(workload: Workload, **settings: Any) -> Epoch:
    # Sixteen buckets for each tenfold of length, which pads about as much as the target allows.
    longest = np.unique(np.geomspace(20, synthetic.LONGEST_DOCUMENT, 32).round().astype(int))

    def batches(records: Dataset) -> Dataset:
        if source.vectorised:
            samples = (
                records.batch(256)
                .map(_ragged_tokens, source.parsers)
                .unbatch()
                .map(lambda row: {"tokens": row})
            )
        else:
            samples = records.map(_padded_tokens, source.parsers)
        return samples.bucket_by_sequence_length(
            lambda sample: tf.shape(sample["tokens"])[0],
            (longest[:-1] + 1).tolist(),
            (workloads.TOKEN_BUDGET // longest).tolist(),
        )

    source = _Input(workload, **settings)
    return source.epochs(batches)


def windows(workload: Workload, **settings: Any) -> Epoch:
    features = {
        "steps/image": tf.io.FixedLenSequenceFeature((), tf.string, True),
        "steps/action": tf.io.FixedLenSequenceFeature((7,), tf.float32, True),
    }
    offsets = {"steps/image": workloads.HISTORY, "steps/action": list(workloads.ACTION_CHUNK)}

    def steps(payload: tf.Tensor) -> Dataset:
        episode = tf.io.parse_single_example(payload, features)
        count = tf.shape(episode["steps/action"])[0]
        places = {
            name: tf.clip_by_value(tf.range(count)[:, None] + offsets[name], 0, count - 1) for name in offsets
        }
        return Dataset.from_tensor_slices({name: tf.gather(episode[name], places[name]) for name in offsets})

    def decode(sample: Tensors) -> Tensors:
        frames = tf.unstack(sample["steps/image"], len(workloads.HISTORY))
        return sample | {"steps/image": tf.stack([tf_images.decode(frame) for frame in frames])}

    def batches(records: Dataset) -> Dataset:
        return records.flat_map(steps).shuffle(10_000).map(decode, source.parsers).batch(workload.batch_size)

    source = _Input(workload, **settings)
    samples = sum(len(synthetic.actions(episode)) for episode in range(workload.data.records))
    return source.epochs(batches, buffer=0, samples=samples)


def _decoding(change: Callable[[Workload, tf.Tensor], Tensors]) -> Callable[..., Epoch]:
    """A job in which `change` makes the image fields of each record from its encoded image."""

    def job(workload: Workload, **settings: Any) -> Epoch:
        features = {
            "image": tf.io.FixedLenFeature((), tf.string),
            "label": tf.io.FixedLenFeature((), tf.int64),
        }

        def parse(payloads: tf.Tensor) -> Tensors:
            return tf.io.parse_example(payloads, features)

        def decode(sample: Tensors) -> Tensors:
            return change(workload, sample["image"]) | {"label": sample["label"]}

        def batches(records: Dataset) -> Dataset:
            samples = records.batch(workload.batch_size).map(parse).unbatch()
            return samples.map(decode, source.parsers).batch(workload.batch_size)

        source = _Input(workload, **{"vectorised": False} | settings)
        if source.vectorised:
            return source.epochs(batches)
        return source.by_record(lambda payload: decode(parse(payload)))

    return job


resize, png, imagenet, views = map(
    _decoding, (tf_images.resize, tf_images.png, tf_images.imagenet, tf_images.views)
)
randaugment, two_views = map(_decoding, (tf_images.randaugment, tf_images.two_views))


def segmentation(workload: Workload, **settings: Any) -> Epoch:
    parse = _parser(workload, ("image", "mask"))
    return _Input(workload, **settings).by_record(lambda payload: tf_images.segmentation(parse(payload)))


def detection(workload: Workload, **settings: Any) -> Epoch:
    return _Input(workload, **settings).by_record(tf_images.detection)


def clips(workload: Workload, **settings: Any) -> Epoch:
    def parse(payload: tf.Tensor) -> Tensors:
        return tf_images.clip({name: value[0] for name, value in _parse_sequences(payload[None]).items()})

    return _Input(workload, **settings).by_record(parse, buffer=16)


def serialize(row: Row) -> bytes:
    # Filling one message in place is faster than the tutorial's nested constructors.
    sequence = isinstance(row.get("frames"), Steps)
    example = tf.train.SequenceExample() if sequence else tf.train.Example()
    features = (example.context if sequence else example.features).feature
    for name, value in row.items():
        if isinstance(value, int):
            features[name].int64_list.value.append(value)
        elif isinstance(value, float):
            features[name].float_list.value.append(value)
        elif isinstance(value, bytes):
            features[name].bytes_list.value.append(value)
        elif isinstance(value, Steps):
            steps = example.feature_lists.feature_list[name].feature
            for step in value:
                steps.add().bytes_list.value.append(step)
        elif isinstance(value, list):
            features[name].bytes_list.value.extend(value)
        elif value.dtype == np.uint8:
            features[name].bytes_list.value.append(value.tobytes())
        elif value.dtype == np.float32:
            features[name].float_list.value.extend(value.tolist())
        else:
            features[name].int64_list.value.extend(value.tolist())
    return example.SerializeToString()


def write(workload: Workload, rows: Iterable[Row]) -> None:
    with tf.io.TFRecordWriter(workload.data.files[0]) as writer:
        for row in rows:
            writer.write(serialize(row))


def read_back(workload: Workload) -> Iterable[Tensors]:
    return plain(workload)()
