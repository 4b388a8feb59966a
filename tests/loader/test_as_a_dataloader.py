"""What a program does with a stock DataLoader, its sampler and torch's wrappers also works with a Loader."""

import copy
import pickle
import random
from itertools import chain, islice

import numpy as np
import pytest
import torch
from support import ID, ids_of, write, write_ids
from torch.utils.data import (
    BatchSampler,
    ChainDataset,
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    Sampler,
    StackDataset,
    Subset,
    WeightedRandomSampler,
)

import torch_tfrecord as ttr

NUMBERS = ttr.from_tensor_slices({"id": np.arange(40)})
persistent = pytest.param({"num_workers": 2, "persistent_workers": True}, marks=pytest.mark.slow)


@pytest.mark.parametrize("options", [{}, persistent], ids=str)
def test_a_pass_reads_the_sampler_collate_fn_and_subset_as_they_are(options):
    sampler = WeightedRandomSampler([1.0] * 40, 40)
    loader = ttr.Loader(NUMBERS, 4, sampler=sampler, **options)
    assert loader.sampler is loader.batch_sampler.sampler is sampler and max(ids_of(loader)) > 5
    loader.sampler.weights, sampler.num_samples = (torch.arange(40) < 5).double(), 20
    assert len(loader) == 5 and max(ids_of(loader)) < 5
    loader = ttr.Loader(subset := Subset(NUMBERS, [1, 2]), 2, **options)
    for indices in ([1, 2], [3, 4], [3, 4, 9]):
        subset.indices = indices
        assert (len(loader), ids_of(loader)) == (-(-len(indices) // 2), indices)
    loader.collate_fn = len
    assert list(loader) == [2, 1]


class Rotation(Sampler):
    """It keeps its epoch under a name of its own."""

    turn = 0

    def set_epoch(self, epoch):
        self.turn = epoch

    def __len__(self):
        return 40

    def __iter__(self):
        return iter(np.roll(np.arange(40), self.turn).tolist())


@pytest.mark.parametrize("new", [Rotation, lambda: DistributedSampler(NUMBERS, 2, 1, seed=3)])
@pytest.mark.parametrize("in_batches", [False, True])
def test_set_epoch_of_a_sampler_numbers_the_pass(new, in_batches):
    def run(kind):
        sampler = new()
        options = {"batch_sampler": BatchSampler(sampler, 4, False)} if in_batches else {"sampler": sampler}
        loader = kind(NUMBERS, **options, **{} if in_batches else {"batch_size": 4})
        next(iter(loader))
        for epoch in (0, 5, 6, 6):
            sampler.set_epoch(epoch)
            yield ids_of(loader)
        yield list(pickle.loads(pickle.dumps(sampler)))

    assert list(run(ttr.Loader)) == list(run(DataLoader))


def test_an_epoch_that_a_sampler_had_before_the_loader_counts():
    (sampler := DistributedSampler(NUMBERS, 2, 0)).set_epoch(7)
    expected = list(sampler)
    assert ids_of(ttr.Loader(NUMBERS, 4, sampler=sampler)) == expected


class Shuffler(Rotation):
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        return iter(self.generator.sample(range(40), 40))


def test_a_sampler_resumes_if_it_draws_the_same_again_and_is_refused_otherwise():
    def resumed(generator, **options):
        first, second = (ttr.Loader(NUMBERS, 4, sampler=Shuffler(generator), **options) for _ in range(2))
        seen = ids_of(islice(first, 3))
        second.load_state_dict(first.state_dict())
        return seen + ids_of(second)

    assert sorted(resumed(random)) == list(range(40))
    with pytest.raises(ValueError, match=r"other indices.*strict=False"):
        resumed(random.Random(0))
    assert len(resumed(random.Random(0), strict=False)) == 40


@pytest.mark.parametrize(
    "new",
    [
        lambda: ttr.Loader(NUMBERS.select([5, 9, 1, 30, 2]), 2, shuffle=True),
        lambda: ttr.Loader(NUMBERS.skip(10).shuffle(seed=0).shard(1, 2), 4),
        lambda: ttr.Loader(list(NUMBERS.take(7)), 3, drop_last=True),
    ],
)
def test_the_samplers_of_a_loader_list_its_next_pass(new):
    loader = pickle.loads(pickle.dumps(new()))
    records = sorted(ids_of(NUMBERS.skip(10))) if loader.batch_size == 4 else ids_of(loader.dataset)
    for epoch in (3, 4):
        loader.sampler.set_epoch(epoch)
        batches = [[records[index] for index in indices] for indices in loader.batch_sampler]
        assert len(loader.batch_sampler) == len(batches) and list(loader.sampler) == [
            *chain(*loader.batch_sampler)
        ]
        assert len(loader.sampler) == (7 if loader.drop_last else sum(map(len, batches)))
        assert [batch["id"].tolist() for batch in loader] == batches


@pytest.mark.slow
def test_workers_keep_the_order_of_compressed_files_unless_told_otherwise(tmp_path):
    dataset = ttr.TFRecordDataset(write_ids(tmp_path, [30, 31], "gzip"), ID)
    assert ids_of(ttr.Loader(dataset, 4, num_workers=2)) == list(range(61))
    loader = ttr.Loader(dataset, 4, num_workers=2, in_order=False)
    seen = ids_of(islice(loader, 5))
    (ordered := ttr.Loader(dataset, 4, num_workers=2)).load_state_dict(loader.state_dict())
    assert seen != sorted(seen) and sorted(seen + ids_of(ordered)) == list(range(61))


@pytest.mark.parametrize("options", [{}, persistent], ids=str)
@pytest.mark.parametrize(
    ("count", "size", "ranks"), [(37, 8, 3), (7, 1, 3), (2, 4, 3), (5, 4, 1), (9, 1, 4), (8, 4, 2)]
)
def test_equal_batches_hold_each_record_once_and_mark_the_rest(tmp_path, count, size, ranks, options):
    dataset, runs = ttr.TFRecordDataset(write_ids(tmp_path, count, "gzip"), ID), []
    for rank in range(ranks):
        loader = ttr.Loader(dataset.shard(rank, ranks), size, equal_batches=True, **options)
        runs.append(list(loader))
        assert len(runs[-1]) == len(runs[0]) == len(loader)
    batches = [batch for run in runs for batch in run]
    assert {(len(batch["id"]), len(batch["is_repeat"])) for batch in batches} == {(size, size)}
    assert sorted(n for batch in batches for n in batch["id"][~batch["is_repeat"]].tolist()) == list(
        range(count)
    )


def test_equal_batches_resume_and_suit_any_collate_fn():
    def new(rank, ranks):
        dataset = NUMBERS.take(7).shuffle(seed=0).shard(rank, ranks)
        return ttr.Loader(dataset, 1, collate_fn=ids_of, equal_batches=True)

    first = [new(rank, 2) for rank in range(2)]
    batches = [batch for loader in first for batch in islice(loader, 1)]
    for rank in range(3):
        (loader := new(rank, 3)).load_state_dict(first[0].state_dict())
        batches += loader
    assert len(batches) == 8 and sorted(ids[0] for ids, is_repeat in batches if not is_repeat) == list(
        range(7)
    )


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (NUMBERS, {}),
        (NUMBERS.filter(bool), {"batch_size": 2}),
        (NUMBERS, {"batch_sampler": [[1]]}),
        (NUMBERS, {"batch_size": 2, "sampler": DistributedSampler(NUMBERS, 2, 0)}),
        (NUMBERS, {"batch_size": 2, "remainder": "keep"}),
    ],
)
def test_batches_that_cannot_be_made_equal_are_refused(dataset, options):
    with pytest.raises(ValueError, match="equal_batches"):
        ttr.Loader(dataset, equal_batches=True, **options)


@pytest.fixture
def crops(tmp_path):
    features = {"image": ttr.RawImageFeature((16, 16, 1), crop=ttr.RandomCrop(padding=6))}
    pixels = torch.arange(256).to(torch.uint8).reshape(1, 16, 16)
    path = write(tmp_path / "data", [{"image": pixels}] * 12, features)
    return lambda kind=ttr.TFRecordMapDataset: kind(path, features)


class Overridden(ttr.TFRecordMapDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


class Views(torch.utils.data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index], self.inner[index]


WRAPPERS = {
    "concat": lambda new: ConcatDataset([new(), Subset(new(), [0, 1])]),
    "stack": lambda new: StackDataset(dataset := new(), dataset),
    "subclass": lambda new: new(Overridden),
    "own": lambda new: Views(new()),
}


def images(batches):
    leaves = torch.utils._pytree.tree_leaves
    return [bytes(image.numpy()) for batch in batches for view in leaves(batch) for image in view]


@pytest.mark.parametrize("options", [{}, persistent], ids=str)
@pytest.mark.parametrize("name", WRAPPERS)
def test_crops_behind_a_wrapper_follow_seed_and_epoch_and_resume(crops, name, options):
    def new(**options):
        return ttr.Loader(WRAPPERS[name](crops), 4, shuffle=True, seed=1, **options)

    whole, stopped, resumed = new(), new(**options), new()
    first, second = images(whole), images(whole)
    assert len(set(first + second)) > 0.7 * len(first + second)
    before = images(stopped) + images(islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    assert before + images(resumed) == first + second


def test_set_epoch_of_a_part_reaches_the_loader_of_a_wrapper(crops):
    loader = ttr.Loader(ConcatDataset([part := crops()]), 4, seed=1)
    part.set_epoch(4)
    assert loader.state_dict()["epoch"] == 4


def test_after_set_epoch_each_reading_of_a_record_has_its_own_crop(crops):
    dataset, epochs = crops(), []
    for epoch in (1, 2, 1):
        dataset.set_epoch(epoch)
        epochs.append(images(DataLoader(StackDataset(dataset, dataset), 4)))
    assert epochs[0] == epochs[2] != epochs[1] and len(set(epochs[0])) > 18


@pytest.mark.parametrize("wrap", [ConcatDataset, lambda parts: Subset(StackDataset(*parts), range(8))])
def test_a_state_of_a_wrapper_fits_only_the_same_parts(wrap):
    def new(*starts):
        return ttr.Loader(wrap([Subset(NUMBERS, range(n, n + 10)) for n in starts]), 4, shuffle=True, seed=1)

    next(iter(loader := new(0, 10)))
    new(0, 10).load_state_dict(state := loader.state_dict())
    with pytest.raises(ValueError, match="from other data"):
        new(10, 0).load_state_dict(state)
    new(0, 10).load_state_dict({**state, "version": 1, "data": state["data"].partition(";")[0]})


def test_a_chain_is_refused_with_the_verb_to_use():
    with pytest.raises(TypeError, match=r"ttr\.concatenate"):
        ttr.Loader(ChainDataset([NUMBERS.shuffle()]), 4)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "method"), [(6, "fork"), (7, "fork"), (8, "fork"), (7, "spawn")])
def test_a_chain_on_persistent_workers_has_whole_epochs_after_a_break(stop, method):
    parts = [
        ttr.from_tensor_slices({"id": np.arange(*ends)}).shuffle(seed=0) for ends in [(0, 43), (43, 143)]
    ]
    options = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": method}
    list(islice(loader := DataLoader(ChainDataset(parts), 4, **options), stop))
    assert [sorted(ids_of(loader)) for _ in range(2)] == [list(range(143))] * 2


def test_a_copy_counts_its_own_epochs():
    reference, original = NUMBERS.shuffle(seed=1), NUMBERS.shuffle(seed=1)
    epochs = [ids_of(reference) for _ in range(2)]
    list(original)
    (twin := copy.copy(original)).set_epoch(0)
    assert [ids_of(original), ids_of(twin)] == epochs[::-1]


def test_cifar_has_data_and_a_copy_has_its_own_labels(tmp_path):
    (rows := np.random.default_rng(0).integers(0, 10, (6, 3073), np.uint8)).tofile(
        tmp_path / "data_batch_1.bin"
    )
    clean = ttr.CifarBinaryDataset(tmp_path / "data_batch_1.bin")
    assert np.array_equal(clean.data[4], clean[4][0].permute(1, 2, 0))
    (noisy := copy.copy(clean)).targets = [9] * 6
    assert [label for _, label in clean] == rows[:, 0].tolist() and [label for _, label in noisy] == [9] * 6
    with pytest.raises(ValueError, match="select"):
        clean.data = clean.data[:3]
    with pytest.raises(ValueError, match="read-only"):
        clean.data[0] = 0


def test_a_loader_shows_what_it_does():
    shown = repr(ttr.Loader(NUMBERS.shard(1, 2), 8, drop_last=True, collate_fn=len, num_threads=3))
    assert shown.startswith(f"Loader({NUMBERS.shard(1, 2)!r}, batch_size=8, drop_last=True, collate_fn=len")
    assert shown.endswith("num_threads=3, <rank 1 of 2>, <2 steps>)")
    assert repr(ttr.Loader([0] * 1000, sampler=Rotation())).startswith(
        "Loader(<list of 1,000>, sampler=<Rotation>"
    )
