"""Four ranks read as a 2 by 2 mesh, save with torch.distributed.checkpoint, and resume as 4 by 1."""

from itertools import islice

import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from launching import report
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import WeightedRandomSampler

import torch_tfrecord as ttr

ID = {"id": ttr.FixedLenFeature((), "int64")}


def sampler():
    return WeightedRandomSampler([1 + n % 3 for n in range(96)], 96, replacement=False)


LOADERS = {
    "shard": lambda group: ttr.Loader(ttr.TFRecordDataset("data", ID).shuffle().shard(group=group), 4),
    "process group": lambda group: ttr.Loader(
        ttr.TFRecordMapDataset("data", ID), 4, shuffle=True, group=group.get_group()
    ),
    "sampler": lambda group: ttr.Loader(
        ttr.TFRecordMapDataset("data", ID), 4, sampler=sampler(), group=group
    ),
    "shard with a sampler": lambda group: ttr.Loader(
        ttr.TFRecordMapDataset("data", ID).shard(group=group), 4, sampler=sampler()
    ),
}

if __name__ == "__main__":
    dist.init_process_group("gloo")
    square, line = (init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp")) for shape in [(2, 2), (4, 1)])
    for name, build in LOADERS.items():
        loader = build(square["dp"])
        before = [batch["id"].tolist() for batch in islice(loader, 5)]
        checkpoint.save({"loader": loader}, checkpoint_id=name)
        checkpoint.load({"loader": (loader := build(line["dp"]))}, checkpoint_id=name)
        report(name, dist.get_rank(), {"before": before, "after": [batch["id"].tolist() for batch in loader]})
    try:
        ttr.TFRecordDataset("data", ID).shard(group=square)
    except ValueError as error:
        report("whole mesh", dist.get_rank(), str(error))
    dist.destroy_process_group()
