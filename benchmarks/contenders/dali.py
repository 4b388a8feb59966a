"""NVIDIA DALI on the CPU. Batches are DALI's own buffers, not copied into another framework's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, tfrecord, types

from ..workloads import Workload
from . import SHUFFLE_BUFFER, Epoch, epochs_of

PACKAGE = "nvidia-dali-cuda120"
WRAPS = True  # The last batch of an epoch is filled from the next.

CHOICES = {
    "threads": [2, 1, 4],
    "prefetch": [2, 1, 4],
    "reader_prefetch": [1, 2, 4],
    "mmap": [True, False],
    "read_ahead": [False, True],
    "dynamic": [False, True],
}
SETTINGS: dict[str, dict[str, Any]] = {
    "small": {"reader_prefetch": 2},
    "faces": {"reader_prefetch": 2, "prefetch": 4},
    "tokens": {"prefetch": 4},
}

_KINDS = {"uint8": (tfrecord.string, ""), "int64": (tfrecord.int64, 0), "float32": (tfrecord.float32, 0.0)}


def reader(
    workload: Workload,
    threads: int = 2,
    prefetch: int = 2,
    reader_prefetch: int = 1,
    mmap: bool = True,
    read_ahead: bool = False,
    dynamic: bool = False,  # The older executor reuses its buffers, and is faster here.
    antialias: bool = False,
) -> Epoch:
    pipeline = Pipeline(
        workload.batch_size, threads, device_id=None, prefetch_queue_depth=prefetch, exec_dynamic=dynamic
    )
    with pipeline:
        sample = fn.readers.tfrecord(
            path=workload.files,
            index_path=workload.dali_indexes,
            features={
                name: tfrecord.FixedLenFeature(() if name == "image" else shape, *_KINDS[dtype])
                for name, (shape, dtype) in workload.fields.items()
            },
            random_shuffle=True,
            initial_fill=SHUFFLE_BUFFER,
            prefetch_queue_depth=reader_prefetch,
            dont_use_mmap=not mmap,
            read_ahead=read_ahead,
        )
        if workload.name == "jpeg":
            image = fn.decoders.image(
                sample["image"], device="cpu", output_type=types.RGB, use_fast_idct=True
            )
            sample["image"] = fn.resize(image, size=workload.fields["image"][0][:2], antialias=antialias)
        elif "image" in sample:
            sample["image"] = fn.reshape(sample["image"], shape=workload.fields["image"][0])
        pipeline.set_outputs(*(sample[name] for name in workload.fields))
    pipeline.build()

    def stream() -> Iterator[list[np.ndarray]]:
        while True:
            yield [np.asarray(output.as_tensor()) for output in pipeline.run()]

    return epochs_of(stream(), workload.records)
