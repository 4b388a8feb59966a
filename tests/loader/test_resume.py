import json
from itertools import islice

import numpy as np
import pytest
import torch
from support import ID, ids_of, write_ids
from torch.utils.data import DistributedSampler, RandomSampler, WeightedRandomSampler

import torch_tfrecord as ttr

COUNTS = [17, 0, 23, 7]
TOTAL = sum(COUNTS)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: write_ids(tmp_path_factory.mktemp("ids"), COUNTS, kind) for kind in (None, "gzip")}


@pytest.fixture
def plain(folders):
    return ttr.TFRecordDataset(folders[None], ID)


def jitter(sample, rng):
    return {"id": sample["id"] * 1000 + int(rng.integers(1000))}


def loader_of(kind, folders, **options):
    plain, packed = (ttr.TFRecordDataset(folders[each], ID) for each in (None, "gzip"))
    indexed = ttr.TFRecordMapDataset(folders[None], ID)
    dataset, size, own = {
        "in order": lambda: (plain, 8, {}),
        "plain": lambda: (plain.shuffle(seed=1), 8, {}),
        "drop_last": lambda: (plain.shuffle(), 8, {"drop_last": True}),
        "unbatched": lambda: (plain.shuffle().take(7), None, {}),
        "gzip": lambda: (packed.shuffle(), 8, {}),
        "gzip split": lambda: (packed.split([0.8, 0.2])[0].shuffle(10), 8, {}),
        "windowed": lambda: (plain.shuffle(10), 8, {}),
        "repeat": lambda: (plain.shuffle().repeat(2), 16, {}),
        "batch, repeat": lambda: (packed.shuffle(10).batch(16).repeat(2), None, {}),
        "random map": lambda: (plain.shuffle().map(jitter, rng=True), 8, {}),
        "map-style": lambda: (indexed, 8, {"shuffle": True, "seed": 3}),
        "sampler": lambda: (indexed, 8, {"sampler": WeightedRandomSampler(range(1, TOTAL + 1), 30)}),
        "own generator": lambda: (
            indexed,
            8,
            {"sampler": RandomSampler(indexed, generator=torch.Generator().manual_seed(5))},
        ),
        "sharding sampler": lambda: (indexed, 8, {"sampler": DistributedSampler(indexed, 2, 1)}),
        "mix": lambda: (ttr.mix([plain.take(20).shuffle(), packed.skip(20).shuffle(8)], [3, 1]), 8, {}),
    }[kind]()
    return ttr.Loader(dataset, size, **own, **options)


def run_until(loader, epochs):
    """Each batch's ids and the state after it, as a training loop that resumes would see them."""
    return [
        (ids_of([batch]), json.loads(json.dumps(loader.state_dict())))
        for _ in range(loader.state_dict()["epoch"], epochs)
        for batch in loader
    ]


def check_every_restore(make, epochs):
    first = make()
    run = [(None, first.state_dict()), *run_until(first, epochs)]
    assert len(run) == 1 + epochs * len(first) > 3
    for step, (_, state) in enumerate(run):
        torch.manual_seed(step)
        restored = make()
        restored.load_state_dict(state)
        assert restored.state_dict() == state
        assert len(restored) == len(first)
        assert run_until(restored, epochs) == run[step + 1 :]


KINDS = ["in order", "plain", "drop_last", "unbatched", "gzip", "gzip split", "windowed", "repeat"]
KINDS += ["batch, repeat", "random map", "map-style", "sampler", "own generator", "sharding sampler", "mix"]


@pytest.mark.slow
@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_a_restore_at_every_step_gives_the_rest_of_the_run(folders, kind, threads):
    check_every_restore(lambda: loader_of(kind, folders, num_threads=threads), epochs=3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "gzip", "batch, repeat", "sampler", "mix"])
def test_a_restore_at_every_step_in_workers(folders, kind):
    check_every_restore(lambda: loader_of(kind, folders, num_workers=2, persistent_workers=True), epochs=2)


def test_a_restore_reaches_workers_that_are_already_running(folders):
    loader = loader_of("gzip", folders, num_workers=2, persistent_workers=True)
    run = run_until(loader, 2)
    for step, (_, state) in enumerate(run):
        loader.load_state_dict(state)
        assert run_until(loader, 2) == run[step + 1 :]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_an_endless_repeat_restores_at_every_step(folders, compression):
    def make():
        return ttr.Loader(ttr.TFRecordDataset(folders[compression], ID).shuffle(10).repeat(), 8)

    first = make()
    run = [(ids_of([batch]), first.state_dict()) for batch in islice(first, 20)]
    for step, (_, state) in enumerate(run, 1):
        restored = make()
        restored.load_state_dict(state)
        assert [ids_of([batch]) for batch in islice(restored, 20 - step)] == [ids for ids, _ in run[step:]]


def test_a_full_shuffle_resumes_in_the_same_order_on_other_threads_and_workers(folders):
    run = run_until(loader_of("plain", folders, num_threads=1), 2)
    for options in ({"num_threads": 4}, {"num_workers": 2}):
        restored = loader_of("plain", folders, **options)
        restored.load_state_dict(run[2][1])
        assert run_until(restored, 2) == run[3:]


def test_a_restore_does_not_read_what_was_consumed(folders):
    parsed = []
    dataset = ttr.TFRecordDataset(folders[None], parse=lambda payload: parsed.append(payload) or 0).shuffle()
    loader = ttr.Loader(dataset, 8, num_threads=0)
    list(islice(loader, 4))
    state = loader.state_dict()
    parsed.clear()
    loader.load_state_dict(state)
    list(loader)
    assert len(parsed) == TOTAL - 32


def test_set_epoch_keeps_a_loaded_position_only_in_its_own_epoch(folders):
    run = run_until(loader_of("plain", folders), 3)
    loader = loader_of("plain", folders)
    loader.load_state_dict(run[7][1])
    loader.set_epoch(1)
    assert run_until(loader, 2) == run[8:12]
    loader.load_state_dict(run[7][1])
    loader.set_epoch(2)
    assert run_until(loader, 3) == run[12:]


def run_ranks(dataset, ranks, size, state, steps=None, **options):
    """The ids that all ranks read in that many steps, and the state that they agree on."""
    seen, states, counts = [], [], set()
    for rank in range(ranks):
        loader = ttr.Loader(dataset.shard(rank, ranks), size, **options)
        if state:
            loader.load_state_dict(state)
        batches = list(islice(loader, steps))
        seen += ids_of(batches)
        counts.add(len(batches))
        states.append(json.dumps(loader.state_dict()))
    assert len(counts) == len(set(states)) == 1
    assert len(states[0]) < 1024
    return seen, json.loads(states[0])


@pytest.mark.slow
@pytest.mark.parametrize("buffer_size", [None, 50])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_four_to_three_to_five_ranks_lose_and_repeat_nothing(tmp_path, compression, buffer_size):
    dataset = ttr.TFRecordDataset(write_ids(tmp_path, [101, 3, 157], compression), ID).shuffle(buffer_size)
    for first, second in [(1, 1), (3, 5), (7, 1), (8, 1), (1, 8)]:
        on_four, state = run_ranks(dataset, 4, 7, None, first)
        on_three, state = run_ranks(dataset, 3, 7, state, second)
        assert state["epoch"] == 0
        on_five, state = run_ranks(dataset, 5, 7, state)
        assert sorted(on_four + on_three + on_five) == list(range(261))
        later, state = run_ranks(dataset, 5, 7, state)
        assert sorted(later) == list(range(261))
        assert (state["epoch"], state["layouts"]) == (2, [])


def test_workers_and_batch_size_may_change_with_the_ranks(folders):
    dataset = ttr.TFRecordDataset(folders["gzip"], ID).shuffle(10)
    first, state = run_ranks(dataset, 2, 3, None, 3, num_workers=2)
    second, state = run_ranks(dataset, 3, 2, state, 1)
    third, state = run_ranks(dataset, 1, 5, state, num_workers=2)
    assert sorted(first + second + third) == list(range(TOTAL))


@pytest.mark.slow
def test_the_state_stays_small_through_many_changes_of_a_large_job():
    dataset = ttr.from_tensor_slices({"id": np.broadcast_to(0, 10**10)}).shuffle()
    state = None
    for ranks in range(1000, 1030):
        loader = ttr.Loader(dataset.shard(7, ranks), 256, num_threads=0)
        if state:
            loader.load_state_dict(state)
        next(iter(loader))
        state = loader.state_dict()
    assert len(state["layouts"]) == 30
    assert len(json.dumps(state)) < 1024


def test_a_state_fits_a_copy_of_the_data_and_nothing_else(plain, tmp_path):
    state = ttr.Loader(plain.shuffle(), 8).state_dict()
    copy = ttr.TFRecordDataset(write_ids(tmp_path / "copy", COUNTS), ID)
    ttr.Loader(copy.shuffle(), 4).load_state_dict(state)
    with ttr.TFRecordWriter(tmp_path / "copy" / "part-00000") as writer:
        for number in reversed(range(COUNTS[0])):
            writer.write({"id": number, "noise": b""})
    same_sizes = ttr.TFRecordDataset(tmp_path / "copy", ID)
    shuffled = plain.shuffle()
    others = [same_sizes.shuffle(), plain, plain.shuffle(seed=1), plain.shuffle(9), shuffled.take(40)]
    for other in [*others, shuffled.repeat(2)]:
        with pytest.raises(ValueError, match="from other data"):
            ttr.Loader(other, 8).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4}, "version 4; upgrade"),
        ({"layouts": None}, "not a state from Loader"),
        ({"layouts": [[1, 1]]}, "not a state from Loader"),
        ({"epoch": -1}, "damaged"),
        ({"epoch": "1"}, "damaged"),
        ({"round": 1}, "damaged"),
        ({"layouts": [[0, 1, 8, "pad", 1]]}, "damaged"),
        ({"layouts": [[1, 1, 8, "other", 1]]}, "damaged"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(plain, change, message):
    loader = ttr.Loader(plain, 8)
    next(iter(loader))
    state = loader.state_dict()
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(state | change)
    assert loader.state_dict() == state


# Checkpoints like these are on users' disks. If this test fails, the state needs a new version.
STORED = [
    (
        100,
        None,
        {
            "version": 1,
            "data": "4ac3f5b520280589bf70ecfd0f38c3a3",
            "epoch": 2,
            "round": 0,
            "layouts": [[3, 1, 4, "pad", 5]],
        },
        [[21, 70, 41, 61], [94, 12, 74, 51]],
    ),
    (
        5000,
        None,
        {
            "version": 1,
            "data": "e10c6bd8cfcb60d0989994446662d898",
            "epoch": 2,
            "round": 0,
            "layouts": [[3, 1, 4, "pad", 5]],
        },
        [[4695, 1254, 3638, 4210], [980, 4494, 4443, 2612]],
    ),
    (
        5000,
        64,
        {
            "version": 1,
            "data": "2d5255b5cbb6fce5f6ba8e10821d0a2d",
            "epoch": 2,
            "round": 0,
            "layouts": [[3, 1, 4, "pad", 5]],
        },
        [[1600, 374, 4520, 2401], [1659, 2799, 375, 1658]],
    ),
]


@pytest.mark.parametrize(("count", "buffer_size", "state", "expected"), STORED)
def test_a_stored_state_of_version_1_goes_on_as_it_always_did(tmp_path, count, buffer_size, state, expected):
    with ttr.TFRecordWriter(tmp_path / "data") as writer:
        for number in range(count):
            writer.write(number.to_bytes(2, "little"))
    dataset = ttr.TFRecordDataset(tmp_path / "data", parse=lambda data: int.from_bytes(data, "little"))
    loader = ttr.Loader(dataset.shuffle(buffer_size, seed=7).shard(1, 2), 4)
    loader.load_state_dict(state)
    assert [batch.tolist() for batch in islice(loader, 2)] == expected
