"""torch_tfrecord, through its public API and with its defaults."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

from ..synthetic import Row
from ..workloads import Workload
from . import Epoch

PACKAGE = "torch-tfrecord"


def _features(workload: Workload) -> dict[str, Any]:
    def feature(name: str, shape: tuple[int, ...], dtype: str) -> Any:
        if name != "image":
            return ttr.FixedLenFeature(shape, dtype)
        return ttr.ImageFeature(shape[:2]) if workload.name == "jpeg" else ttr.RawImageFeature(shape)

    return {name: feature(name, *field) for name, field in workload.fields.items()}


def reader(workload: Workload, form: str = "loader", workers: int = 0, engine: str = "native") -> Epoch:
    if ttr.engine() != engine:
        raise RuntimeError(f"expected the {engine} engine, found the {ttr.engine()} one")
    if workload.name == "cifar":
        dataset = ttr.CifarBinaryDataset(workload.files).shuffle(seed=0)
        collate = ttr.Collate("NHWC", dtype=torch.float32)
    else:
        dataset = ttr.TFRecordDataset(workload.files, _features(workload)).shuffle(seed=0)
        collate = ttr.collate_nhwc if "image" in workload.fields else ttr.Collate()

    size = workload.batch_size
    if form == "loader":
        loader = ttr.Loader(dataset, size, num_threads=2, collate_fn=collate)
    elif form == "batched":
        loader = DataLoader(dataset.batch(size, collate_fn=collate), batch_size=None)
    else:
        loader = DataLoader(
            dataset, size, collate_fn=collate, num_workers=workers, persistent_workers=workers > 0
        )
    return lambda: loader


def write(workload: Workload, rows: Iterable[Row], spec: bool) -> None:
    features = None
    if spec:
        features = {
            name: (ttr.RawFeature if name == "image" else ttr.FixedLenFeature)(*field)
            for name, field in workload.fields.items()
        }
    elif "image" in workload.fields:
        rows = ({**row, "image": row["image"].tobytes()} for row in rows)
    with ttr.TFRecordWriter(workload.files[0], features) as writer:
        for row in rows:
            writer.write(row)
