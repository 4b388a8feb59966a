"""`cache` after a kill, and on several processes, workers and machines."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from cache_support import contents, numbers, squared, texts, tokenise
from support import ids_of
from view_support import samples

import torch_tfrecord as ttr


def in_processes(function, count):
    processes = [multiprocessing.get_context("fork").Process(target=function, args=[n]) for n in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    return [process.exitcode for process in processes]


forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.mark.slow
@forks
def test_it_resumes_after_a_kill_and_the_rest_never_reads_as_whole(tmp_path):
    dataset, folder = numbers(tmp_path / "ids", 3200), tmp_path / "cache"

    def dying(sample):
        if sample["id"] == 2450:
            os.kill(os.getpid(), signal.SIGKILL)
        return squared(sample)

    assert in_processes(lambda _: dataset.map(dying).cache(folder), 1) == [-signal.SIGKILL]
    assert len(contents(folder)) == 24
    with pytest.raises((ValueError, ttr.TFRecordError, FileNotFoundError), match="of-00032"):
        ttr.TFRecordDataset(folder)
    cached = dataset.map(partial(squared, log=tmp_path / "log")).cache(folder)
    assert 800 < len((tmp_path / "log").read_text().splitlines()) < 1100
    assert cached.column("square").tolist() == [n * n for n in range(3200)]
    assert not [
        path for path in folder.iterdir() if path.suffix != ".json" and path.name not in contents(folder)
    ]


@pytest.mark.slow
@forks
@pytest.mark.parametrize("are_ranks", [False, True])
def test_processes_that_call_it_together_share_the_work(tmp_path, are_ranks):
    pipeline = numbers(tmp_path / "ids", 6400).map(partial(squared, log=tmp_path / "log"))
    start = multiprocessing.get_context("fork").Barrier(2)

    def work(rank):
        if are_ranks:
            torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=rank, world_size=2)
        start.wait()
        cached = pipeline.cache(tmp_path / "cache")
        assert ids_of(cached.batch(640).shard(0, 1)) == list(range(6400))
        if are_ranks and rank == 0:  # A rank that calls it alone does all of it.
            assert len(numbers(tmp_path / "few", 64).cache(tmp_path / "alone")) == 64
        start.wait()

    assert in_processes(work, 2) == [0, 0]
    workers = [line.split()[0] for line in (tmp_path / "log").read_text().splitlines()]
    assert len(workers) < 7400 and min(map(workers.count, set(workers))) > 300


@pytest.mark.slow
def test_workers_and_executors_write_the_same_bytes(tmp_path):
    pipeline = texts(tmp_path / "text").batch(8).map(tokenise)
    pipeline.cache(tmp_path / "alone")
    state = torch.get_rng_state()
    pipeline.cache(tmp_path / "workers", num_workers=2)
    with ThreadPoolExecutor(3) as executor:
        pipeline.cache(tmp_path / "threads", executor=executor)
    assert contents(tmp_path / "alone") == contents(tmp_path / "workers") == contents(tmp_path / "threads")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
def test_on_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    weights = np.arange(100 * 4096, dtype=np.float32).reshape(100, -1)  # Large enough to be mapped.
    dataset = numbers(tmp_path / "ids", 100).with_columns({"weights": weights})
    pipeline = dataset.map(lambda each: {"id": each["id"], "weight": each["weights"][0]})
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, local_directory=str(tmp_path / "dask"),
        env={"TORCH_TFRECORD_CACHE": str(tmp_path / "their-cache")},
    ) as cluster, distributed.Client(cluster) as client:  # fmt: skip
        cached = pipeline.cache(tmp_path / "cache", executor=client.get_executor())
    assert samples(cached) == samples(pipeline)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::torch_tfrecord.TFRecordWarning")
def test_two_processes_into_a_bucket(tmp_path, make_store):
    store = make_store("s3")
    pipeline = texts(tmp_path / "text", 100).batch(10).map(tokenise)
    cache = partial(pipeline.cache, f"{store.url}/tokens", storage_options=store.options)
    (other := multiprocessing.get_context("fork").Process(target=lambda: samples(cache()))).start()
    found = samples(cache())
    other.join(60)
    assert other.exitcode == 0 and found == samples(pipeline.cache(tmp_path / "local")) == samples(cache())
    with pytest.raises(ValueError, match="other functions"):
        pipeline.map(lambda batch: {}).cache(f"{store.url}/tokens", storage_options=store.options)
