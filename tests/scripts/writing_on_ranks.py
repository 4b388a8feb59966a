"""Writing, the tools and `compat` on two forked ranks. Each case reports its ids, or its refusal."""

import multiprocessing
import os

import torch.distributed as dist
from launching import report
from torch.utils.data import DataLoader, IterableDataset

import torch_tfrecord as ttr
from torch_tfrecord import compat, tools


def data():
    return ttr.TFRecordDataset("data")


def ids(samples):
    return [n for sample in samples for n in sample["id"].reshape(-1).tolist()]


def written(samples):
    paths = ttr.write_dataset(samples, f"out/{os.getpid()}", num_shards=2)
    return ids(ttr.TFRecordDataset(paths).shard(0, 1))


class Wrapper(IterableDataset):
    def __iter__(self):
        yield from data()


def predictions(dataset):
    for batch in ttr.Loader(dataset, 5):
        yield from ({"id": n} for n in batch["id"])


def theirs(number=0, **options):
    return compat.TFRecordDataset(f"data/part-0000{number}", None, ["id"], **options)


def with_own_files(rank, **options):
    if rank:
        dist.barrier()
    try:
        dataset = theirs(rank, **options)
    finally:
        if not rank:
            dist.barrier()
    return ids(DataLoader(dataset, 2, num_workers=1))


def converted(rank):
    return ids(ttr.TFRecordDataset(tools.convert("data", f"converted/{rank}").paths).shard(0, 1))


CASES = {
    "dataset": lambda rank: written(data().shuffle(seed=0)),
    "wrapper": lambda rank: written(Wrapper()),
    "loader": lambda rank: written(DataLoader(data(), None, num_workers=1)),
    "share": lambda rank: written(data().shard(remainder="keep")),
    "generator": lambda rank: written(predictions(data())),
    "generator of a share": lambda rank: written(predictions(data().shard(remainder="keep"))),
    "convert": converted,
    "compat written": lambda rank: written(theirs()),
    "compat loader": lambda rank: ids(DataLoader(theirs(), 2)),
    "compat peek": lambda rank: ids([next(iter(theirs(1)))]),
    "compat plain loop": lambda rank: ids(theirs()),
    "compat evaluation": lambda rank: ids(DataLoader(theirs(1), 2)),
    "compat training": lambda rank: ids(DataLoader(theirs(1, shuffle_queue_size=2), 2)),
    "compat padded": lambda rank: ids(theirs(1, split_ranks=True)),
    "compat own files": with_own_files,
    "compat own files, unsplit": lambda rank: with_own_files(rank, split_ranks=False),
}


def run(name, rank):
    group = f"file://{os.getcwd()}/group{list(CASES).index(name)}"
    dist.init_process_group("gloo", group, rank=rank, world_size=2)
    try:
        report(name, rank, CASES[name](rank))
    except ValueError as error:
        report(name, rank, str(error))
    dist.barrier()


if __name__ == "__main__":
    ids(ttr.Loader(data(), 8))  # Imports all once, before the forks.
    for name in CASES:
        ranks = [multiprocessing.get_context("fork").Process(target=run, args=(name, n)) for n in range(2)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
            assert process.exitcode == 0, name
