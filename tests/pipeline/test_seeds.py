"""A pipeline that is given no seed, and is built anew for each epoch."""

from itertools import islice

import numpy as np
import pytest
from support import ID, ids_of, write_ids
from torch.utils.data import DataLoader, RandomSampler

import torch_tfrecord as ttr


def noisy(sample, rng):
    return {"id": sample["id"] * 0 + int(rng.integers(1 << 30))}


@pytest.fixture
def opened(tmp_path):
    write_ids(tmp_path, 60)
    return lambda: ttr.TFRecordMapDataset(tmp_path, ID)


def workers(**options):
    return pytest.param(
        lambda data: DataLoader(data.shuffle(), 5, num_workers=2, **options), marks=pytest.mark.slow
    )


PIPELINES = [
    lambda data: data.shuffle(),
    lambda data: data.shuffle(16).batch(60),
    lambda data: ttr.Loader(data, 5, shuffle=True),
    lambda data: ttr.Loader(data, 5, sampler=RandomSampler(data)),
    lambda data: DataLoader(data.shuffle(), 5),
    lambda data: DataLoader(data.map(noisy, rng=True), 5),
    lambda data: data.filter(bool).shuffle(16).batch(5),
    lambda data: data.shuffle().batch_by_length(np.ones(60, int), size=5),
    lambda data: ttr.mix([data.take(30).shuffle(), data.skip(30)], [1, 1]).batch(5),
    lambda data: ttr.concatenate([data.take(30).shuffle(), data.skip(30)]).batch(5),
    pytest.param(lambda data: ttr.Loader(data.shuffle(), 5, num_workers=2), marks=pytest.mark.slow),
    pytest.param(
        lambda data: DataLoader(data.map(noisy, rng=True), 5, num_workers=2), marks=pytest.mark.slow
    ),
    workers(),
    workers(persistent_workers=True),
    workers(multiprocessing_context="spawn"),
]


@pytest.mark.parametrize("build", PIPELINES)
def test_each_build_has_another_order_and_a_peek_does_not_count(opened, build):
    first = ids_of(build(opened()))
    peeked = ids_of([next(iter(build(opened())))])
    second = ids_of(build(opened()))
    assert first != second and len(set(first)) == len(set(second)) == 60
    loader = build(opened())
    reads_ahead = getattr(loader, "num_workers", 0) and (
        loader.persistent_workers or isinstance(loader.dataset, ttr.MapDataset)
    )
    assert reads_ahead or second[: len(peeked)] == peeked


def test_the_first_seed_is_0_or_lightnings(opened, monkeypatch):
    assert ids_of(opened().shuffle()) == ids_of(opened().shuffle(seed=0)) == ids_of(opened().shuffle(seed=0))
    monkeypatch.setenv("PL_GLOBAL_SEED", "7")
    assert ids_of(opened().shuffle()) == ids_of(opened().shuffle(seed=7))


def test_set_epoch_pins_the_first_seed(opened):
    def epoch(number):
        loader = ttr.Loader(opened(), 5, shuffle=True)
        loader.set_epoch(number)
        return ids_of(loader)

    first = ids_of(ttr.Loader(opened(), 5, shuffle=True))
    assert epoch(0) == epoch(0) == first != epoch(1)


def test_ranks_in_one_process_and_zipped_pipelines_agree(opened):
    for _ in range(2):
        shares = [ids_of(opened().shuffle().shard(rank, 3).batch(5)) for rank in range(3)]
        assert sorted(n for share in shares for n in share) == list(range(60))
        assert all(one["id"] == other["id"] for one, other in zip(opened().shuffle(), opened().shuffle()))


def test_a_state_carries_the_seed(opened):
    def build():
        return ttr.Loader(opened().shuffle(), 5)

    list(build())
    loader = build()
    batches = iter(loader)
    list(islice(batches, 4))
    state, rest, next_epoch = loader.state_dict(), ids_of(batches), ids_of(loader)
    (resumed := build()).load_state_dict(state)
    assert state["epoch"] == 0 and ids_of(resumed) == rest and ids_of(resumed) == next_epoch
    with pytest.raises(ValueError, match="seed"):
        ttr.Loader(opened().shuffle(seed=0), 5).load_state_dict(state)
