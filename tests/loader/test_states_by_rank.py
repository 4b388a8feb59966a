"""States that differ by rank: after filter or flat_map, and where ranks drift apart."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from torch.distributed import checkpoint
from torch.distributed.checkpoint._nested_dict import flatten_state_dict

import torch_tfrecord as ttr

NUMBERS = ttr.from_tensor_slices(np.arange(60))


def is_kept(number):
    return number % 3 > 0


def copies(number):
    return [number] * int(number % 4)


PIPELINES = {
    "filter": lambda: NUMBERS.shuffle(seed=0).filter(is_kept),
    "flat_map and a buffer": lambda: NUMBERS.shuffle(seed=0).flat_map(copies).shuffle(7, seed=1),
    "repeated": lambda: NUMBERS.shuffle(seed=0).filter(is_kept).repeat(2),
}


def two_epochs(loader):
    return [
        (batch.tolist(), json.loads(json.dumps(loader.state_dict())))
        for _ in range(loader.state_dict()["epoch"], 2)
        for batch in loader
    ]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_every_state_resumes_to_the_same_batches(name, workers):
    def new():
        return ttr.Loader(PIPELINES[name](), 7, num_workers=workers, persistent_workers=bool(workers))

    whole, resumed = two_epochs(new()), new()
    for done, (_, state) in enumerate(whole, 1):
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert two_epochs(resumed) == whole[done:]


def test_another_rank_or_layout_refuses_the_state():
    def new(rank, ranks, **options):
        return ttr.Loader(NUMBERS.filter(is_kept).repeat().shard(rank, ranks), 4, **options)

    first = new(0, 2)
    new(2, 3).load_state_dict(first.state_dict())  # The start of an epoch is the same for all.
    next(iter(first))
    for other, name in [(new(1, 2), "rank"), (new(0, 3), "ranks"), (new(0, 2, num_workers=2), "workers")]:
        with pytest.raises(ValueError, match=f"filter or flat_map.* here {name}="):
            other.load_state_dict(first.state_dict())


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("name", PIPELINES)
def test_a_distributed_checkpoint_loads_into_a_new_loader(tmp_path, name):
    def new(rank, ranks):
        return ttr.Loader(PIPELINES[name]().shard(rank, ranks, remainder="keep"), 3)

    for ranks in (1, 2):
        loaders = [new(rank, ranks) for rank in range(ranks)]
        passes = [iter(loader) for loader in loaders]
        for batches in passes:
            list(islice(batches, 2))
        # As on real ranks, a key that several of them have is stored once.
        parts = [flatten_state_dict({"data": loader.state_dict()})[0] for loader in loaders]
        checkpoint.save(
            {key: part[key] for part in parts for key in part}, checkpoint_id=tmp_path / str(ranks)
        )
        for rank, batches in enumerate(passes):
            checkpoint.load({"data": (resumed := new(rank, ranks))}, checkpoint_id=tmp_path / str(ranks))
            assert [batch.tolist() for batch in resumed] == [batch.tolist() for batch in batches]
    lenient = checkpoint.DefaultLoadPlanner(allow_partial_load=True)
    for rank in (0, 2):
        with pytest.raises(ValueError, match="each rank has a state of its own"):
            checkpoint.load({"data": new(rank, 3)}, checkpoint_id=tmp_path / "2", planner=lenient)


def test_ranks_that_drift_resume_only_from_their_own_states():
    def new(rank, ranks):
        return ttr.Loader(
            NUMBERS.take(10).shuffle(seed=0).shard(rank, ranks, remainder="keep").batch(1).repeat(3)
        )

    loaders = [new(rank, 3) for rank in range(3)]
    seen = Counter(int(batch) for loader in loaders for batch in islice(loader, 4))
    with pytest.raises(ValueError, match='remainder="keep"'):
        new(0, 2).load_state_dict(loaders[0].state_dict())
    for rank, loader in enumerate(loaders):
        (resumed := new(rank, 3)).load_state_dict(loader.state_dict())
        seen.update(map(int, resumed))
    assert seen == Counter(list(range(10)) * 3)
