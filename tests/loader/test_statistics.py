"""`Loader.stats`, the names in a profile, the log, and the default number of threads."""

import io
import logging
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import ID, write, write_ids

import torch_tfrecord as ttr
from torch_tfrecord._schema.parser import Parser
from torch_tfrecord._torch.loader import statistics

ways = pytest.mark.parametrize(
    "way", [{}, {"num_threads": 0}, pytest.param({"num_workers": 1}, marks=pytest.mark.slow)], ids=str
)


@pytest.fixture
def dataset(tmp_path):
    return ttr.TFRecordDataset(write_ids(tmp_path, 200, noise=100), ID)


def stats_of(loader, step=0):
    for _ in loader:
        time.sleep(step)
    return loader.stats()


def slowly(value):
    time.sleep(0.002)
    return value


@ways
def test_counts(dataset, tmp_path, way):
    loader = ttr.Loader(dataset, 32, **way)
    with pytest.raises(RuntimeError, match="until a pass"):
        loader.stats()
    for _ in range(2):
        stats = stats_of(loader)
        assert (stats.samples, stats.batches) == (200, 7)
    assert stats.bytes == pytest.approx((tmp_path / "part-00000").stat().st_size, rel=0.01)
    assert 0 < stats.waited <= stats.seconds
    assert "200 samples" in str(stats) and stats.advice in str(stats)


@pytest.mark.slow
@ways
def test_a_slow_consumer(dataset, way):
    stats = stats_of(ttr.Loader(dataset, 50, **way), 0.2)
    assert stats.bottleneck == "consumer" and "consumer" in stats.advice


@pytest.mark.slow
@ways
@pytest.mark.parametrize("verb", ["map", "filter"])
def test_a_slow_function(dataset, way, verb):
    stats = stats_of(ttr.Loader(getattr(dataset, verb)(slowly), 20, **way))
    assert stats.bottleneck == "map" and "after batch" in stats.advice
    assert stats.stages["map"] >= 0.39


@pytest.mark.slow
@ways
def test_a_slow_disk(dataset, way, monkeypatch):
    parse = Parser.parse  # It reads the bytes, so a disk would hold it up.
    monkeypatch.setattr(Parser, "parse", lambda *arguments: time.sleep(0.15) or parse(*arguments))
    stats = stats_of(
        ttr.Loader(dataset.repeat(3), 25, **way if way.get("num_threads") != 0 else {"num_threads": 1})
    )
    assert stats.bottleneck == "read" and "disk" in stats.advice


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Remote files are being downloaded")
@pytest.mark.parametrize("store", ["http"], indirect=True)
def test_a_slow_server(store):
    write_ids(store.folder, [20] * 3)
    dataset, store.proxy.delay = store.dataset(), 0.4
    stats = stats_of(ttr.Loader(dataset, 10))
    assert stats.bottleneck == "read" and "ShardCache" in stats.advice


@pytest.mark.slow
@ways
def test_a_slow_decode(tmp_path, way):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (900, 900, 3), np.uint8)).save(
        jpeg := io.BytesIO(), "JPEG"
    )
    path = write(tmp_path / "data", [{"image": jpeg.getvalue()}] * 8)
    dataset = ttr.TFRecordDataset(path, {"image": ttr.ImageFeature(64)}).repeat(10)
    stats = stats_of(ttr.Loader(dataset, 4, **way))
    assert stats.bottleneck == "decode" and "decoding" in stats.advice


@pytest.mark.slow
def test_advice_that_cannot_help_is_left_out(dataset):
    advice = stats_of(ttr.Loader(dataset.batch(2).map(slowly))).advice
    assert "num_workers" in advice and "after batch" not in advice and "Collate" not in advice
    assert "use a Collate" in stats_of(ttr.Loader(dataset, 2, collate_fn=slowly)).advice


def test_a_slow_path_for_images_is_named(tmp_path, engine, monkeypatch):
    spec = {"image": ttr.ImageFeature()}
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", [{"image": Image.new("RGB", (4, 4))}], spec), spec)
    for shares_jpeg in True, False:
        monkeypatch.setattr(statistics, "link_decoders", partial(SimpleNamespace, jpeg=shares_jpeg))
        advice = stats_of(ttr.Loader(dataset, 1)).advice
        assert ("slow path" in advice) == (engine == "native" and not shares_jpeg)
        assert ("portable engine" in advice) == (engine == "portable")


@pytest.mark.parametrize("threads", [0, 2])
def test_stages_are_named_in_a_profile(dataset, threads):
    loader = ttr.Loader(dataset.map(dict), 20, num_threads=threads, device="cpu")
    all_threads = torch.profiler._ExperimentalConfig(profile_all_threads=True) if threads else None
    with torch.profiler.profile(experimental_config=all_threads) as profile:
        list(loader)
    names = {event.name for event in profile.events()}
    assert names >= {f"torch_tfrecord.{name}" for name in ("wait", "decode", "map", "collate", "device")}


def test_indexing_scanning_and_the_cache_are_logged(tmp_path, caplog):
    folder, cache = (
        write_ids(tmp_path / "data", 50, "gzip"),
        ttr.ShardCache(tmp_path / "cache", max_bytes=1 << 20),
    )
    with caplog.at_level(logging.DEBUG, "torch_tfrecord"):
        dataset = ttr.TFRecordDataset(folder, ID, cache=cache)
        dataset.column("id")
        list(dataset)
    assert {record.name for record in caplog.records} == {
        f"torch_tfrecord.{name}" for name in ("index", "scan", "cache")
    }


@pytest.mark.skipif(sys.platform != "linux", reason="OpenMP is found only there")
def test_fetching_threads_start_no_teams_of_torch_threads():
    def team(_):
        torch.ones(1 << 20).sum()
        return torch.get_num_threads()

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        loader = ttr.Loader(ttr.from_tensor_slices(np.arange(8)).batch(1).map(team), num_threads=2)
        assert set(loader) == {1}
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 3
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("allowed", "threads"), [(112, 14), (56, 14), (14, 14), (4, 4)])
def test_ranks_that_are_bound_to_their_cores_keep_them(dataset, monkeypatch, tmp_path, allowed, threads):
    monkeypatch.setattr("torch_tfrecord._storage.resources._PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 112)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert ttr.Loader(dataset.with_features({"image": ttr.ImageFeature()}), 4).num_threads == threads


@pytest.mark.parametrize(("cores", "ranks", "threads"), [(6, 1, 6), (48, 8, 6), (128, 2, 32), (2, 4, 1)])
def test_default_threads_share_the_cores(dataset, monkeypatch, tmp_path, cores, ranks, threads):
    monkeypatch.setattr("torch_tfrecord._storage.resources._PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    images = dataset.with_features({"image": ttr.ImageFeature()})
    assert ttr.Loader(images, 4).num_threads == threads
    assert ttr.Loader(dataset, 4).num_threads == (threads if ttr.engine() == "native" else 1)
