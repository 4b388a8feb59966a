"""Data parallelism beside tensor parallelism."""

import numpy as np
import pytest
from scripts.launching import launch, reports
from support import write_ids
from torch.utils.data import DistributedSampler

import torch_tfrecord as ttr


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mesh")
    write_ids(folder / "data", [50, 46])
    launch("mesh_ranks.py", folder=folder, ranks=4)
    return reports(folder)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shard", "process group", "sampler", "shard with a sampler"])
def test_a_square_mesh_resumes_as_a_line(seen, name):
    before, after = ([rank[part] for rank in seen[name]] for part in ("before", "after"))
    assert before[0] == before[1] != before[2] == before[3]
    assert {len(batches) for batches in after} == {4}
    assert sorted(n for batches in before[::2] + after for ids in batches for n in ids) == list(range(96))


@pytest.mark.slow
def test_a_mesh_of_two_dimensions_is_refused(seen):
    assert all('mesh["dp"]' in message for message in seen["whole mesh"])


def test_a_samplers_draws_are_shared_out_by_shard():
    numbers = ttr.from_tensor_slices(np.arange(10))
    loaders = [ttr.Loader(numbers.shard(rank, 2), 2, sampler=[9, 9, 3, 1]) for rank in range(2)]
    assert [[batch.tolist() for batch in loader] for loader in loaders] == [[[9, 9]], [[3, 1]]]
    with pytest.raises(ValueError, match="splits the data over ranks itself"):
        ttr.Loader(numbers.shard(0, 2), 2, sampler=DistributedSampler(numbers, 2, 0))
    with pytest.raises(TypeError, match="process group"):
        numbers.shard(group=[0, 1])
