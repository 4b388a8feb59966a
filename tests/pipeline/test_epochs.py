"""Epochs, and torchdata's checkpoints, under loaders that are not ours."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from support import ID, ids_of, write_ids
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

TOTAL = 47
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital"),
]


@pytest.fixture
def source(tmp_path):
    return ttr.TFRecordDataset(write_ids(tmp_path, [17, 30]), ID)


@pytest.fixture
def epochs(source):
    """The order of each epoch, which is that of whole batches under any number of workers."""
    dataset = source.shuffle()
    orders = [ids_of(dataset) for _ in range(8)]
    assert all(sorted(order) == list(range(TOTAL)) for order in orders)
    assert len(set(map(tuple, orders))) == 8
    return orders


def stock(dataset, workers=2, context="fork", **options):
    context = context if workers else None
    return DataLoader(dataset, None, num_workers=workers, multiprocessing_context=context, **options)


WORKERS = [{"workers": 0}, {}, {"persistent_workers": True}]


@pytest.mark.parametrize("options", WORKERS, ids=str)
def test_every_pass_is_the_next_epoch(source, epochs, options):
    loader = stock(source.shuffle().batch(5), **options)
    assert [ids_of(loader) for _ in range(4)] == epochs[:4]


@pytest.mark.parametrize("options", WORKERS, ids=str)
def test_reseeding_before_every_epoch_changes_nothing(source, epochs, options):
    loader = stock(source.shuffle().batch(5), **options)
    for expected in epochs[:4]:
        torch.manual_seed(0)
        assert ids_of(loader) == expected


@pytest.mark.parametrize("options", WORKERS, ids=str)
def test_set_epoch_numbers_the_next_pass(source, epochs, options):
    dataset = source.shuffle().batch(5)
    loader = stock(dataset, **options)
    for epoch in (5, 5, 0, 2):
        dataset.set_epoch(epoch)
        assert ids_of(loader) == epochs[epoch]
    assert ids_of(loader) == epochs[3]
    source.set_epoch(6)
    assert ids_of(loader) == epochs[6]


@pytest.mark.parametrize("options", WORKERS, ids=str)
def test_a_peek_counts_as_one_pass(source, epochs, options):
    dataset = source.shuffle().batch(5)
    loader = stock(dataset, **options)
    next(iter(loader))
    assert ids_of(loader) == epochs[1]
    next(iter(stock(dataset, 3)))
    next(iter(dataset))
    assert ids_of(loader) == epochs[4]
    next(iter(loader))
    dataset.set_epoch(0)
    assert ids_of(loader) == epochs[0]


@pytest.mark.parametrize("persistent", [False, True])
def test_spawned_workers_follow_epochs_reseeding_and_set_epoch(source, epochs, persistent):
    dataset = source.shuffle().batch(5)
    loader = stock(dataset, context="spawn", persistent_workers=persistent)
    dataset.set_epoch(3)
    for expected in epochs[3:5]:
        torch.manual_seed(0)
        assert ids_of(loader) == expected
    if persistent:
        dataset.set_epoch(1)
        assert ids_of(loader) == epochs[1]


@pytest.mark.parametrize("options", WORKERS, ids=str)
def test_two_loaders_at_once_each_get_a_whole_epoch(source, epochs, options):
    dataset = source.shuffle().batch(5)
    first, second = stock(dataset, **options), stock(dataset, **options)
    for _ in range(3):
        for batches in zip(*zip(first, second, strict=True)):
            assert ids_of(batches) in epochs


def test_many_passes_of_two_persistent_loaders_stay_whole(source):
    dataset, reference = source.shuffle().batch(30), source.shuffle()
    loaders = [stock(dataset, persistent_workers=True) for _ in range(2)]
    for number in range(140):
        assert ids_of(loaders[number % 2]) == ids_of(reference)


def test_datasets_of_one_source_count_their_own_passes(source, epochs):
    first, second = (stock(source.shuffle(seed=0).batch(5)) for _ in range(2))
    assert [ids_of(first), ids_of(first), ids_of(second)] == [epochs[0], epochs[1], epochs[0]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda dataset: pickle.loads(pickle.dumps(dataset))])
def test_a_copy_goes_on_by_itself(source, epochs, clone):
    dataset = source.shuffle().batch(5)
    ids_of(stock(dataset))
    other = clone(dataset)
    assert [ids_of(stock(other)), ids_of(other), ids_of(dataset)] == [epochs[1], epochs[2], epochs[1]]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_samples_batched_by_the_loader_come_once_in_a_new_order(tmp_path, compression):
    dataset = ttr.TFRecordDataset(write_ids(tmp_path, [17, 30], compression), ID).shuffle()
    loader = DataLoader(dataset, 4, num_workers=3, multiprocessing_context="fork")
    first, second = ids_of(loader), ids_of(loader)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(TOTAL))


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_our_loader_numbers_epochs_alike(source, epochs, options):
    loader = ttr.Loader(source.shuffle(), 5, **options)
    iter(loader)
    assert ids_of(loader) == epochs[0]
    next(iter(loader))
    assert ids_of(loader) == epochs[2]
    loader.set_epoch(6)
    assert [ids_of(loader), ids_of(loader)] == epochs[6:]


def test_a_negative_epoch_is_refused(source):
    with pytest.raises(ValueError, match="must not be negative"):
        source.set_epoch(-1)


@pytest.fixture
def stateful():
    return pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader


@pytest.mark.parametrize(
    ("compression", "batched", "workers", "persistent"),
    [
        (None, False, 0, False),
        ("gzip", True, 0, False),
        (None, True, 2, False),
        ("gzip", False, 2, True),
        ("gzip", True, 2, True),
    ],
)
def test_stateful_dataloader_restores_at_every_step(
    stateful, tmp_path, compression, batched, workers, persistent
):
    def make():
        dataset = ttr.TFRecordDataset(tmp_path, ID).shuffle().shard(1, 2)
        dataset, size = (dataset.batch(5), None) if batched else (dataset, 5)
        return stateful(dataset, size, num_workers=workers, persistent_workers=persistent)

    write_ids(tmp_path, [17, 30], compression)
    loader = make()
    ids_of(loader)
    run = [(ids_of([batch]), loader.state_dict()) for batch in loader]
    finished = loader.state_dict()
    following = [ids_of(loader), ids_of(loader)]
    assert len(run) >= 5
    for step, (_, state) in enumerate(run, 1):
        restored = make()
        restored.load_state_dict(state)
        assert [ids_of([batch]) for batch in restored] == [ids for ids, _ in run[step:]]
        assert ids_of(restored) == following[0]
    restored = make()
    restored.load_state_dict(finished)
    assert [ids_of(restored), ids_of(restored)] == following


def test_stateful_dataloader_refuses_other_data_and_other_ranks(stateful, source):
    loader = stateful(source.shuffle(), 5)
    next(iter(loader))
    for other, message in [(source, "another data"), (source.shuffle().shard(0, 2), "use Loader")]:
        restored = stateful(other, 5)
        restored.load_state_dict(loader.state_dict())
        with pytest.raises(ValueError, match=message):
            iter(restored)


@pytest.mark.parametrize("context", ["spawn", "forkserver"])
def test_the_first_workers_of_a_process_may_be_spawned(context, tmp_path):
    script = f"""
import numpy as np, torch_tfrecord as ttr
from torch.utils.data import DataLoader

features = {{"x": ttr.RawImageFeature((8, 8, 3), crop=ttr.RandomCrop(2))}}
with ttr.TFRecordWriter("data", features) as writer:
    for _ in range(13):
        writer.write({{"x": np.arange(192).reshape(8, 8, 3)}})
for kind in ttr.TFRecordMapDataset, ttr.TFRecordDataset:
    dataset = kind("data", features, on_error="skip")
    loader = DataLoader(dataset, 13, num_workers=1, multiprocessing_context="{context}")
    (first,), (second,) = loader, loader
    assert not first["x"].equal(second["x"])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
