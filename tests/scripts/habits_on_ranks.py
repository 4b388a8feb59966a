"""Habits of distributed programs, each on two new forked ranks. Reports the ids read, or the refusal."""

import multiprocessing
import os
from itertools import islice
from pathlib import Path

import torch.distributed as dist
from launching import report
from torch.utils.data import DataLoader, IterableDataset

import torch_tfrecord as ttr

FILES = sorted(Path("data").iterdir())


def data(files=FILES):
    return ttr.TFRecordDataset(files, {"id": ttr.FixedLenFeature((), "int64")})


def ids(batches):
    return [number for batch in batches for number in batch["id"].reshape(-1).tolist()]


class Wrapper(IterableDataset):
    def __iter__(self):
        yield from data().shard(remainder="keep")


class PlainWrapper(IterableDataset):
    def __iter__(self):
        yield from data().take(100)


def after_peeks(loader, count):
    for _ in range(count):
        next(iter(loader))
    return ids(loader)


def validating_on_rank_0(rank):
    loader = ttr.Loader(data().shuffle(), 8)
    for _ in range(3):
        seen = ids(loader)
        assert rank or len(ids(ttr.Loader(data().shard(0, 1), 8))) == 101
    return seen


HABITS = {
    "plain loop": lambda rank: ids(data()),
    "own share": lambda rank: ids(data().shard(remainder="keep")),
    "everything": lambda rank: ids(data().shard(0, 1)),
    "first sample": lambda rank: ids([next(iter(data()))]),
    "first batch": lambda rank: ids([next(iter(DataLoader(data(), 8)))]),
    "wrapper": lambda rank: ids(DataLoader(Wrapper(), 8)),
    "plain wrapper": lambda rank: ids(DataLoader(PlainWrapper(), 8)),
    "batches": lambda rank: ids(data().batch(8)),
    "evaluation": lambda rank: ids(ttr.Loader(data(), 1)),
    "stock evaluation": lambda rank: ids(DataLoader(data(), 8)),
    "evaluation in workers": lambda rank: ids(DataLoader(data(), 8, num_workers=2)),
    "padded": lambda rank: ids(ttr.Loader(data(), 1, remainder="pad")),
    "training": lambda rank: ids(ttr.Loader(data().shuffle(), 1)),
    "own files": lambda rank: ids(ttr.Loader(data(FILES[rank::2]).shuffle(), 8)),
    "own files, unsplit": lambda rank: ids(ttr.Loader(data(FILES[rank::2]).shuffle().shard(0, 1), 8)),
    "own seed": lambda rank: ids(DataLoader(data().shuffle(seed=rank), 8)),
    "own seed, endless": lambda rank: ids(data().shuffle(seed=rank).repeat().batch(1).take(400)),
    "own batch size": lambda rank: ids(data().batch(8 + rank)),
    "peek": lambda rank: after_peeks(ttr.Loader(data().shuffle(), 8), rank),
    "peek at batches": lambda rank: after_peeks(data().shuffle().batch(8), rank),
    "stock peek": lambda rank: after_peeks(DataLoader(data().shuffle().batch(8), None), rank),
    "peek in workers": lambda rank: after_peeks(
        DataLoader(data().shuffle().batch(8), None, num_workers=2), rank
    ),
    "peek in persistent workers": lambda rank: after_peeks(
        DataLoader(data().shuffle().batch(8), None, num_workers=2, persistent_workers=True), rank
    ),
    "own seed in workers": lambda rank: ids(DataLoader(data().shuffle(seed=rank), 8, num_workers=2)),
    "own seed in workers, endless": lambda rank: ids(
        islice(DataLoader(data().shuffle(seed=rank).repeat(), 1, num_workers=1), 400)
    ),
    "many peeks in workers": lambda rank: after_peeks(
        DataLoader(data().shuffle(), 8, num_workers=1), 3 * rank
    ),
    "one record each": lambda rank: ids(data().take(2)),
    "many peeks": lambda rank: after_peeks(ttr.Loader(data().shuffle(), 8), 3 * rank),
    "many peeks, unshuffled": lambda rank: after_peeks(ttr.Loader(data(), 8), 3 * rank),
    "validation on rank 0": validating_on_rank_0,
}


def run(name, rank):
    dist.init_process_group(
        "gloo", f"file://{os.getcwd()}/group{list(HABITS).index(name)}", rank=rank, world_size=2
    )
    try:
        report(name, rank, HABITS[name](rank))
    except ValueError as error:
        report(name, rank, str(error))
    dist.barrier()


if __name__ == "__main__":
    ids(ttr.Loader(data(), 8))  # Imports all once, before the forks.
    for name in HABITS:
        ranks = [
            multiprocessing.get_context("fork").Process(target=run, args=(name, rank)) for rank in range(2)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
            assert process.exitcode == 0, name
