"""Reads ./plain and ./gzip in many ways under torchrun, with a collective at every step."""

from itertools import islice

import torch
import torch.distributed as dist
from launching import report
from torch.utils.data import DataLoader, DistributedSampler

import torch_tfrecord as ttr

ID = {"id": ttr.FixedLenFeature((), "int64")}
SPAWNED = {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True}
FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}
# Outlives the process group: torch 2.4 can deadlock if gloo frees a tensor while the group is destroyed.
GOING = torch.zeros(1)


def in_step(batches):
    """Unequal steps fail here rather than hang."""
    seen = []
    for batch in batches:
        dist.all_reduce(GOING.fill_(1))
        assert GOING.item() == dist.get_world_size()
        seen.append(batch["id"].tolist())
    dist.all_reduce(GOING.fill_(0))
    assert GOING.item() == 0
    return seen


def main():
    # Made before the process group, as scripts often do.
    plain, packed = ttr.TFRecordDataset("plain", ID), ttr.TFRecordDataset("gzip", ID)
    indexed = ttr.TFRecordMapDataset("plain", ID)
    loaders = {
        "threads": ttr.Loader(plain.shuffle(seed=0), 8),
        "gzip": ttr.Loader(packed.shuffle(seed=0), 8),
        "map-style": ttr.Loader(indexed, 8, shuffle=True, seed=0),
        "forked": ttr.Loader(packed.shuffle(20), 8, **FORKED),
        "spawned": ttr.Loader(plain.shuffle(seed=0), 8, **SPAWNED),
        "stock": DataLoader(plain.shuffle(seed=0).batch(8), None),
        "stock forked": DataLoader(packed.shuffle(seed=0).batch(8), None, **FORKED),
        "stock persistent": DataLoader(
            plain.shuffle(seed=0).batch(8), None, **FORKED, persistent_workers=True
        ),
        "stock spawned": DataLoader(plain.shuffle(seed=0).batch(8), None, **SPAWNED),
        "validation": ttr.Loader(plain, 8),
        "pad": DataLoader(packed.shuffle(seed=0), 8, **FORKED),
        "drop": ttr.Loader(plain.shuffle(seed=0), 1, remainder="drop"),
    }
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    loaders["sampler"] = ttr.Loader(indexed, 8, sampler=torch.utils.data.RandomSampler(indexed))
    loaders["sharding sampler"] = ttr.Loader(indexed, 8, sampler=DistributedSampler(indexed))
    for name in list(loaders):
        loader = loaders.pop(name)
        length = None if name == "pad" else len(loader)
        report(name, rank, {"len": length, "epochs": [in_step(loader), in_step(loader)]})

    loader = ttr.Loader(packed.shuffle(seed=0), 8)
    before = in_step(islice(loader, 2))
    shared = [state := loader.state_dict()]
    dist.broadcast_object_list(shared)
    loader = ttr.Loader(packed.shuffle(seed=0), 8)
    loader.load_state_dict(shared[0])
    report("resumed", rank, {"state": state, "epochs": [before + in_step(loader), in_step(loader)]})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
