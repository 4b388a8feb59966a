"""Forks and spawns ranks that inherit datasets which are already built."""

import json
import os
from itertools import islice
from pathlib import Path

import torch.distributed as dist
from launching import report
from torch.multiprocessing import start_processes
from torch.utils.data import DataLoader
from torchrun_ranks import FORKED, ID, in_step

import torch_tfrecord as ttr


def in_group(rank, ranks, name, function, *arguments):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{name}.store", rank=rank, world_size=ranks)
    report(name, rank, function(*arguments))
    dist.destroy_process_group()


def start(method, ranks, name, *call):
    start_processes(in_group, (ranks, name, *call), ranks, start_method=method)


def two_epochs(dataset, loader):
    stock = DataLoader(dataset, None, **FORKED)
    return [in_step(stock), in_step(stock), in_step(loader), in_step(loader)]


def go_on(loader, state, steps):
    if state:
        loader.load_state_dict(state)
    seen = in_step(islice(loader, steps))
    return {"seen": seen, "state": loader.state_dict(), "next": in_step(loader) if steps is None else None}


def main():
    plain = ttr.TFRecordDataset("plain", ID)
    dataset, loader = plain.shuffle(seed=0).batch(8), ttr.Loader(plain.shuffle(seed=0), 8)
    list(DataLoader(dataset, None, **FORKED))
    list(loader)
    for method in ("fork", "spawn"):
        start(method, 2, method, two_epochs, dataset, loader)
    report("parent", 0, [[batch["id"].tolist() for batch in dataset] for _ in range(2)])

    for kind in ("plain", "gzip"):
        loader, state = ttr.Loader(ttr.TFRecordDataset(kind, ID).shuffle(seed=0), 4), None
        for ranks, steps in [(4, 2), (3, 3), (5, None)]:
            start("fork", ranks, f"{kind}{ranks}", go_on, loader, state, steps)
            state = json.loads(Path(f"reports/{kind}{ranks}/0").read_text())["state"]


if __name__ == "__main__":
    main()
