"""Small versions of what benchmarks/scale.py measures."""

import gc
import multiprocessing
import os
import pickle
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from support import ID, ids_of, write, write_ids

import torch_tfrecord as ttr
from torch_tfrecord._base import buffers

resource = pytest.importorskip("resource")

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Remote files are being downloaded")]


def read_with_few_files(folder):
    limit = len(os.listdir("/dev/fd")) + 64
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    return ids_of(ttr.Loader(ttr.TFRecordDataset(folder, ID).shuffle(seed=0), 256, num_threads=4))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_many_more_shards_than_open_files(tmp_path, compression, engine):
    write_ids(tmp_path, [2] * 400, compression)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        ids = pool.submit(read_with_few_files, tmp_path).result()
    assert ids != sorted(ids) == list(range(800))


@pytest.mark.parametrize("kind", ["plain", "gzip", "remote"])
def test_memory_threads_and_files_are_flat_over_twenty_epochs(tmp_path, kind):
    url = f"memory://{tmp_path.name}/ids" if kind == "remote" else tmp_path / "ids"
    records = ({"id": n, "noise": bytes(2000)} for n in range(500))
    write(url, records, compression="gzip" if kind == "gzip" else None, max_shard_bytes=200_000)
    loader = ttr.Loader(ttr.TFRecordDataset(f"{url}-*", ID).shuffle(seed=0), 100, num_threads=2)

    def after(epochs):
        for _ in range(epochs):
            assert sorted(ids_of(loader)) == list(range(500))
        gc.collect()
        buffers._idle.clear()  # They have a limit of their own, and how many there are depends on timing.
        return tracemalloc.get_traced_memory()[0], threading.active_count(), len(os.listdir("/dev/fd"))

    tracemalloc.start()
    try:
        (memory, threads, files), later = after(2), after(18)
    finally:
        tracemalloc.stop()
    assert later[0] < memory + 100_000 and later[1] <= threads and later[2] <= files


@pytest.fixture
def million(tmp_path):
    path = write(tmp_path / "ids", ({"id": n} for n in range(1000)))
    path.write_bytes(path.read_bytes() * 1000)
    return path


def test_a_cached_index_is_mapped_not_copied(million, cache_folder):
    ttr.TFRecordDataset(million, ID)
    tracemalloc.start()
    try:
        dataset = pickle.loads(pickle.dumps(ttr.TFRecordDataset(million, ID).shuffle(seed=0)))
        assert len(next(iter(ttr.Loader(dataset, 256)))["id"]) == 256
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4_000_000  # The index has 8 MB.
    if os.path.exists("/proc/self/maps"):
        assert str(cache_folder) in Path("/proc/self/maps").read_text()


def test_a_pickled_dataset_is_small(million):
    pickled = pickle.dumps(ttr.TFRecordMapDataset(million, ID))
    assert len(pickled) < 10_000
    assert pickle.loads(pickled)[765_432]["id"] == 432
