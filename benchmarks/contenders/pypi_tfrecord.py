"""PyPI `tfrecord` in a stock DataLoader."""

import io
import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import tfrecord
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from ..workloads import Workload
from . import SHUFFLE_BUFFER, Epoch

PACKAGE = "tfrecord"

CHOICES = {"tensors_from_workers": [True, False], "prefetch": [2, 8]}
SETTINGS = {"tabular": {"tensors_from_workers": False}, "tokens": {"tensors_from_workers": False}}

_KINDS = {"uint8": "byte", "int64": "int", "float32": "float"}


class _Shards(IterableDataset):
    """The loader and shuffle queue of tfrecord's own datasets, with whole files dealt to workers.

    Its MultiTFRecordDataset draws a file for each record, which is slower, and gives persistent
    workers the same order in every epoch.
    """

    def __init__(self, workload: Workload, tensors: bool) -> None:
        self.workload = workload
        self.tensors = tensors

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        files = self.workload.files[worker.id :: worker.num_workers] if worker else self.workload.files
        random.shuffle(files)
        description = {name: _KINDS[dtype] for name, (_, dtype) in self.workload.fields.items()}
        compression = "gzip" if self.workload.name == "gzip" else None
        samples = itertools.chain.from_iterable(
            tfrecord.example_loader(file, None, description, compression_type=compression) for file in files
        )
        return tfrecord.shuffle_iterator(samples, SHUFFLE_BUFFER)

    def collate(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        """One join a field, which is faster than a transform and default_collate."""
        batch = {}
        for name, (shape, _) in self.workload.fields.items():
            values = [sample[name] for sample in samples]
            if name != "image":
                column = np.concatenate(values)
            elif self.workload.name == "jpeg":
                images = (Image.open(io.BytesIO(value)) for value in values)
                column = np.stack([image.resize(shape[:2], Image.Resampling.BILINEAR) for image in images])
            else:
                column = np.frombuffer(bytearray().join(values), np.uint8)
            column = column.reshape(-1, *shape)
            batch[name] = torch.from_numpy(column) if self.tensors else column
        return batch


def reader(workload: Workload, workers: int, tensors_from_workers: bool = True, prefetch: int = 2) -> Epoch:
    # A tensor leaves a worker through shared memory and an array through a pipe, which suits small ones.
    dataset = _Shards(workload, tensors_from_workers)
    loader = DataLoader(
        dataset,
        workload.batch_size,
        collate_fn=dataset.collate,
        num_workers=workers,
        persistent_workers=workers > 0,
        prefetch_factor=prefetch if workers else None,
    )
    return lambda: ({name: torch.as_tensor(value) for name, value in batch.items()} for batch in loader)
