import gc
import threading

import numpy as np
import pytest
import torch
from support import ID, ids_of, plain, resources, write, write_ids, write_mixed
from torch.utils.data import DataLoader, TensorDataset

import torch_tfrecord as ttr


@pytest.fixture(params=[None, "gzip"])
def dataset(request, tmp_path):
    return ttr.TFRecordDataset(write_ids(tmp_path, [50, 51], request.param), ID)


@pytest.mark.slow
def test_the_order_is_the_same_for_any_thread_or_worker_count(tmp_path):
    dataset = ttr.TFRecordMapDataset(write_ids(tmp_path, [50, 51]), ID)
    options = [{"num_threads": n} for n in (0, 1, 3)] + [
        {"num_workers": 2},
        {"num_workers": 1, "persistent_workers": True},
    ]
    loaders = [ttr.Loader(dataset, 8, shuffle=True, seed=0, **each) for each in options]
    first, second = ({tuple(ids_of(loader)) for loader in loaders} for _ in range(2))
    assert len(first) == len(second) == 1 and first != second
    assert isinstance(loaders[0], DataLoader) and loaders[0].dataset is dataset


@pytest.mark.slow
def test_len_is_exact(dataset):
    for loader, steps in [
        (ttr.Loader(dataset, 10), 11),
        (ttr.Loader(dataset, 10, drop_last=True, num_workers=2), 10),
        (ttr.Loader(dataset.batch(25)), 5),
        (ttr.Loader(dataset), 101),
        (ttr.Loader(dataset.shard(1, 2), 1, remainder="drop"), 50),
        (ttr.Loader(dataset.take(0), 3), 0),
    ]:
        assert len(loader) == len(list(loader)) == steps


def test_a_custom_collate_gets_a_plain_list(dataset):
    samples = next(iter(ttr.Loader(dataset, 3, collate_fn=lambda samples: samples)))
    assert type(samples) is list and ids_of(samples) == [0, 1, 2]


def test_any_map_style_dataset_is_accepted():
    batches = list(ttr.Loader(TensorDataset(torch.arange(5)), 2, shuffle=True))
    assert sorted(torch.cat([values for (values,) in batches]).tolist()) == list(range(5))


def test_prefetch_is_bounded(dataset):
    made, enough = [], threading.Event()

    def note(batch):
        made.append(batch)
        if len(made) == 5:
            enough.set()

    batches = iter(ttr.Loader(dataset.batch(1).map(note), num_threads=2, prefetch_factor=2))
    next(batches)
    assert enough.wait(60)
    batches.close()
    assert len(made) == 5


def test_an_error_arrives_in_order_and_leaves_nothing(dataset):
    before, seen = resources(), []
    with pytest.raises(ZeroDivisionError):
        for batch in ttr.Loader(
            dataset.map(lambda sample: {**sample, "x": 1 / (int(sample["id"]) - 30)}), 10
        ):
            seen += ids_of([batch])
    assert seen == list(range(30))
    assert resources() <= before


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [lambda ds: ttr.Loader(ds, 2), lambda ds: ttr.Loader(ds.filter(bool), 2), lambda ds: ds]
)
def test_leaving_early_leaves_nothing(make, dataset):
    gc.collect()
    before, loader = resources(), make(dataset.shuffle())
    for _ in loader:
        break
    assert resources() <= before


def test_threads_end_with_the_last_batch(dataset):
    before, batches = resources(), iter(ttr.Loader(dataset, 60))
    assert len(ids_of([next(batches), next(batches)])) == 101
    assert resources() <= before


def test_wrong_arguments(dataset):
    for options in {"shuffle": True}, {"num_threads": -1}, {"remainder": "wrap"}, {"batch_size": 0}:
        with pytest.raises(ValueError):
            ttr.Loader(dataset, **options)
    with pytest.raises(ValueError, match="already batched"):
        ttr.Loader(dataset.batch(2), 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("make", [ttr.Loader, DataLoader])
def test_every_batch_type_is_pinned(make, workers, tmp_path):
    features = {
        "image": ttr.RawImageFeature((4, 4, 3)),
        "images": ttr.ImageFeature(),
        "ragged": ttr.VarLenFeature("int64"),
        "nested": ttr.FeatureList(ttr.VarLenFeature("float32")),
        "text": ttr.FixedLenFeature((), "str"),
    }
    pixels = np.ones((3, 4, 4), np.uint8)
    record = {"image": pixels, "images": pixels, "ragged": [1, 2], "nested": [[1.0], []], "text": "a"}
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", [record] * 4, features), features).with_ids()
    collate = ttr.Collate(dtype=torch.float32, memory_format=torch.channels_last)
    ((ids, batch),) = make(dataset, 4, collate_fn=collate, pin_memory=True, num_workers=workers)
    assert all(
        value.is_pinned()
        for value in (ids, batch["image"], *batch["images"], batch["ragged"], batch["nested"])
    )
    assert (
        batch["image"].is_contiguous(memory_format=torch.channels_last) and list(batch["text"]) == ["a"] * 4
    )
    assert batch["nested"].to("cuda", non_blocking=True).to_padded().tolist() == [[[1], [0]]] * 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_pin_memory_without_a_device_only_warns(dataset):
    with pytest.warns(UserWarning, match="pin_memory"):
        assert len(list(ttr.Loader(dataset, 50, pin_memory=True))) == 3


def test_an_endless_sampler_is_refused():
    with pytest.raises(TypeError, match="repeat"):
        ttr.Loader(ttr.from_tensor_slices([1]), sampler=iter(int, 1))


def test_a_state_counts_the_passes_of_another_loader(dataset):
    shuffled, restored = dataset.shuffle(), ttr.Loader(dataset.shuffle(), 8)
    first, second = ttr.Loader(shuffled, 8), ttr.Loader(shuffled, 8)
    list(first), list(second)
    restored.load_state_dict(first.state_dict())
    assert ids_of(restored) == ids_of(first)


def test_batches_read_together_equal_those_read_alone(tmp_path, engine):
    features = {
        "image": ttr.RawImageFeature((4, 4, 3), crop=ttr.RandomCrop(padding=1), flip=True),
        "group": {"padded": ttr.VarLenFeature("int64", pad=-1), "text": ttr.VarLenFeature("str", pad="")},
        "steps": ttr.FeatureList(ttr.VarLenFeature("float32")),
        "raw": ttr.RawFeature((-1,), "uint8"),
    }
    records = [
        {
            "image": np.arange(n, n + 48, dtype=np.uint8).reshape(4, 4, 3),
            "group": {"padded": [n] * (n % 7), "text": ["a"] * (n % 5)},
            "steps": [[n] * (n % 2)] * (n % 3),
            "raw": bytes([n]) * (1 + n // 90),
        }
        for n in range(101)
    ]
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", records, features), features).with_ids()
    alone, together = (list(ttr.Loader(dataset.shuffle(seed=0), 3, num_threads=n)) for n in (0, 2))
    assert plain(together) == plain(alone)
    for _, batch in together[::2]:
        batch["image"].zero_()
    assert plain(together[1::2]) == plain(alone[1::2])


def test_batches_before_a_bad_record_arrive(tmp_path, engine):
    path, seen = write_mixed(tmp_path / "data", [{"id": "bad" if n == 13 else n} for n in range(50)]), []
    with pytest.raises(ttr.FeatureError, match="record 13"):
        for batch in ttr.Loader(ttr.TFRecordDataset(path, ID), 4, num_threads=2):
            seen += ids_of([batch])
    assert seen == list(range(12))


@pytest.mark.slow
def test_reading_ahead_into_the_page_cache_leaves_nothing(tmp_path):
    path = write(tmp_path / "data", [{"id": n, "filler": bytes(100_000)} for n in range(100)])
    dataset = ttr.TFRecordDataset(path, ID).shuffle()
    gc.collect()
    before = resources()
    assert sorted(ids_of(ttr.Loader(dataset, 8))) == list(range(100))
    assert resources() <= before
