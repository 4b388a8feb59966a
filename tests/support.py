"""Files and checks that many tests need."""

import os
import stat
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import torch_tfrecord as ttr
from torch_tfrecord._schema.encode import Encoder

ID = {"id": ttr.FixedLenFeature((), "int64")}


def write(path, records, features=None, **options):
    with ttr.TFRecordWriter(path, features, **options) as writer:
        for record in records:
            writer.write(record)
    return path


def write_mixed(path, records, features=None):
    """As other programs may write: a key need not keep its kind."""
    frames = (Encoder(features).framed(record, number) for number, record in enumerate(records))
    return write(path, (frame[12:-4] for frame in frames))


def write_ids(folder, counts, compression=None, noise=0):
    """A shard for each count, with ids from 0 over all of them and `noise` random bytes in each record."""
    rng, first = np.random.default_rng(0), 0
    for number, count in enumerate([counts] if isinstance(counts, int) else counts):
        records = (
            {"id": n, "noise": rng.integers(0, 16, noise, np.uint8).tobytes()}
            for n in range(first, first + count)
        )
        write(folder / f"part-{number:05d}", records, compression=compression)
        first += count
    return folder


def ids_of(values):
    """The ids of samples or batches, in one flat list."""
    return [n for value in values for n in value["id"].reshape(-1).tolist()]


def plain(value):
    """Tensors as nested lists, with dicts and tuples kept."""
    if isinstance(value, torch.Tensor | np.ndarray | ttr.Ragged):
        return value.tolist()
    if isinstance(value, dict):
        return {name: plain(child) for name, child in value.items()}
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def resources():
    """Our threads, and the open files of this process. Compare with `<=`: those of earlier tests may end."""
    held = {thread for thread in threading.enumerate() if thread.name.startswith("torch_tfrecord")}
    # A process keeps one lease on the cache open for life.
    leases = {path.stat().st_ino for path in Path(os.environ["TORCH_TFRECORD_CACHE"]).glob("leases/*")}
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            status = os.fstat(descriptor)
            # The tests' servers open sockets at any time.
            if not stat.S_ISSOCK(status.st_mode) and status.st_ino not in leases:
                held.add((descriptor, status.st_ino))
    return held
