"""Times a few ways of loading a user's own files, for the `bench` command."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from .._base.limits import Limits
from .._storage.paths import Paths, StorageOptions
from .._storage.resources import usable_cores
from .._torch.datasets.cifar import CifarBinaryDataset
from .._torch.datasets.datasets import IterableDataset, MapDataset
from .._torch.datasets.tfds import load_tfds
from .._torch.datasets.tfrecord import TFRecordDataset
from .._torch.loader.loader import Loader
from .._torch.loader.statistics import LoaderStats
from ..errors import FormatError
from ..tools import inspect
from ..tools._inspect import inspect_records
from ..tools._kinds import identify

Dataset = IterableDataset[object] | MapDataset[object]
_SAMPLED_RECORDS = 8192
_BATCH_RECORDS, _BATCH_BYTES = 256, 8 << 20


@dataclass(frozen=True)
class Trial:
    call: str
    records_per_second: float
    bytes_per_second: float
    stats: LoaderStats


def opened(files: Paths, split: str | None, options: StorageOptions, limits: Limits) -> tuple[Dataset, str]:
    """The dataset that `inspect` suggests, and the code that makes it."""
    found = identify(files, options, limits)
    shared: dict[str, Any] = {"storage_options": options, "limits": limits}
    dataset: Dataset
    if found.kind == "cifar":
        report = inspect(files, split=split, **shared)
        dataset = CifarBinaryDataset(found.cifar_root(split), split != "test", **shared)
    elif found.kind == "tfds":
        report = inspect(files, split=split, sample=1, **shared)
        dataset = load_tfds(found.folder or "", found.chosen_split(split), **shared)
    else:
        report, features = inspect_records(found, split, _SAMPLED_RECORDS)
        shared["on_error"] = "skip" if report.damage else "raise"
        paths = found.readable_paths(split)[0]
        dataset = TFRecordDataset(paths, features or None, parse=None if features else bytes, **shared)
    if not dataset.num_records:
        raise FormatError(f"{report.files[0]}: there are no records to read")
    return dataset, report.code.rpartition("batch = ")[0]


def trials(dataset: Dataset, batch_size: int | None, seconds: float) -> Iterator[Trial]:
    """The first has the default settings. It is run again last, since it alone may meet a cold cache."""
    size = batch_size or max(1, min(_BATCH_RECORDS, _BATCH_BYTES // dataset._plan.source.record_bytes))
    cores = usable_cores()
    threads = sorted({1, max(1, cores // 2), 2 * cores} - {Loader(dataset, size).num_threads})
    settings: list[dict[str, Any]] = [
        {},
        *({"num_threads": count} for count in threads),
        {"num_workers": cores},
        {},
    ]
    for epoch, setting in enumerate(settings):
        arguments = {"batch_size": size, **setting}
        loader = Loader(dataset.shuffle(seed=0).repeat(), **arguments)
        loader.set_epoch(epoch)
        with closing(iter(loader)) as batches:
            next(batches)  # Starting workers and filling a window are paid for once.
            began, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - began) < seconds or not count:
                next(batches)
                count += size
        stats, rate = loader.stats(), count / elapsed
        call = f"ttr.Loader(dataset.shuffle(seed=0), {', '.join(f'{k}={v}' for k, v in arguments.items())})"
        yield Trial(call, rate, rate * stats.bytes / stats.samples, stats)
