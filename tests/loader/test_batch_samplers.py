"""A user's batch sampler, split over ranks and resumed."""

import json
import random
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

import torch_tfrecord as ttr

NUMBERS = ttr.from_tensor_slices(np.arange(100))


class RandomBatches:
    """Shuffles with the global generator, and makes another number of batches each time."""

    def __len__(self):
        return 10

    def __iter__(self):
        left = random.sample(range(100), 100)
        while left:
            size = random.randint(4, 16)
            yield left[:size]
            left = left[size:]


def loader_on(rank, ranks, monkeypatch, sampler, **options):
    loader = ttr.Loader(NUMBERS, batch_sampler=sampler, **options)
    monkeypatch.setattr(loader._rank, "current", lambda _: ttr._order.shard.Shard(rank, ranks))
    return loader


def lists(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_batches_come_as_given(workers):
    batches = [[5, 3], np.array([99]), [], range(10, 20), [5, -1]]
    loader = ttr.Loader(NUMBERS, batch_sampler=batches, num_workers=workers)
    assert lists(loader) == [[5, 3], [99], list(range(10, 20)), [5, 99]]
    assert len(loader) == 4


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [RandomBatches(), BatchSampler(RandomSampler(range(100)), 8, False)])
@settings(max_examples=15)
@given(before=st.integers(1, 4), after=st.integers(1, 4), steps=st.integers(0, 2))
def test_every_record_once_with_equal_steps_across_a_resume(monkeypatch, sampler, before, after, steps):
    loaders = [loader_on(rank, before, monkeypatch, sampler) for rank in range(before)]
    assert len({len(loader) for loader in loaders}) == 1
    seen = [n for loader in loaders for batch in lists(islice(loader, steps)) for n in batch]
    state, rests = json.loads(json.dumps(loaders[0].state_dict())), []
    for rank in range(after):
        (loader := loader_on(rank, after, monkeypatch, sampler)).load_state_dict(state)
        rests.append(lists(loader))
    if state["epoch"] == 0:
        seen += [n for rest in rests for batch in rest for n in batch]
    assert len(set(map(len, rests))) == 1
    assert sorted(seen) == list(range(100))


def test_each_epoch_is_drawn_anew_and_leaves_the_global_generator_alone():
    loader, before, epochs = ttr.Loader(NUMBERS, batch_sampler=RandomBatches()), random.getstate(), []
    for _ in range(4):
        length = len(loader)
        epochs.append(lists(loader))
        assert len(epochs[-1]) == length
    assert epochs[0] != epochs[1]
    assert random.getstate() == before


def test_one_that_splits_itself_is_not_split_again(monkeypatch):
    samplers = [BatchSampler(DistributedSampler(NUMBERS, 2, rank), 10, False) for rank in range(2)]
    loaders = [loader_on(rank, 2, monkeypatch, samplers[rank]) for rank in range(2)]
    assert sorted(n for loader in loaders for batch in lists(loader) for n in batch) == list(range(100))


@pytest.mark.parametrize(
    "other", [{"batch_size": 4}, {"shuffle": True}, {"sampler": [1]}, {"drop_last": True}]
)
def test_it_excludes_the_other_ways_to_batch(other):
    with pytest.raises(ValueError, match="sampler"):
        ttr.Loader(NUMBERS, batch_sampler=[[0]], **other)
