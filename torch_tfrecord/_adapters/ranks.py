"""Which part of the data this process reads."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeAlias

import torch.distributed
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.data import get_worker_info

from .._order.shard import Shard
from .._storage.resources import usable_cores
from .callers import running_instance
from .lightning_callback import running_trainer
from .stock_loaders import worker_launch

Group: TypeAlias = "torch.distributed.ProcessGroup | DeviceMesh | Shard"

_is_whole = ContextVar("is_whole", default=False)
_split_refusal = ContextVar("split_refusal", default="")


def group_shard() -> Shard | None:
    """This process's place among all of the job's."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Shard(torch.distributed.get_rank(), torch.distributed.get_world_size())
    xla = sys.modules.get("torch_xla")
    # Asking would start XLA's runtime, after which it can no longer spawn its processes.
    if not xla or not xla._XLAC._xla_runtime_is_initialized():
        return None
    runtime = xla.runtime
    if getattr(runtime, "is_spmd", bool)():  # One process feeds all the devices of its host.
        return Shard(runtime.process_index(), runtime.process_count())
    return Shard(runtime.global_ordinal(), runtime.world_size()) if runtime.world_size() > 1 else None


def shard_in(group: "Group") -> Shard:
    """This process's place in a process group or a one-dimensional mesh."""
    if isinstance(group, Shard):  # From a Loader that a framework rebuilds.
        return group
    if isinstance(group, DeviceMesh):
        if group.ndim != 1:
            raise ValueError(
                f"group must be the data-parallel dimension alone, found a mesh of {group.ndim}; "
                'pass mesh["dp"], or whatever that dimension is named'
            )
        group = group.get_group()
    if not isinstance(group, torch.distributed.ProcessGroup):
        raise TypeError(
            f"group must be a DeviceMesh or a process group that this rank is in, found {group!r}"
        )
    members, rank = torch.distributed.get_process_group_ranks(group), group.rank()
    return Shard(rank, len(members), neighbours=(members[rank - 1], members[(rank + 1) % len(members)]))


def _strategy_shard() -> Shard | None:
    """Lightning's data rank, which the ranks of one tensor-parallel replica share."""
    replica = (trainer := running_trainer()) and trainer.distributed_sampler_kwargs
    return Shard(replica["rank"], replica["num_replicas"]) if replica else None


def fabric_shard() -> Shard | None:
    """The same for a Fabric that is setting up a loader."""
    fabrics = (running_instance(package, ["Fabric"]) for package in ("lightning.fabric", "lightning_fabric"))
    fabric = next(filter(None, fabrics), None)
    replica = fabric and getattr(fabric.strategy, "distributed_sampler_kwargs", None)
    return Shard(replica["rank"], replica["num_replicas"]) if replica else None


def cores_of_rank() -> int:
    """This process's share. If a launcher has bound it to that already, it is not divided again."""
    usable = usable_cores()
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else usable
    shared = usable if usable < allowed else max(allowed, os.cpu_count() or 1)  # A quota holds for all ranks.
    return max(1, min(usable, shared // _ranks_sharing_cores()))


def _ranks_sharing_cores() -> int:
    """How many of the job's processes run on this machine, unless Slurm gives each its own cores."""
    if (count := os.environ.get("LOCAL_WORLD_SIZE", "")).isdecimal():  # From torchrun.
        return max(1, int(count))
    if "SLURM_CPUS_PER_TASK" in os.environ and os.environ.get("SLURM_NTASKS", "1") != "1":
        return 1
    if trainer := running_trainer():
        return max(1, trainer.num_devices)
    ranks = (group_shard() or Shard()).world_size
    return min(ranks, torch.cuda.device_count() or ranks) if ranks > 1 else 1


def accelerate_loader(kinds: Sequence[str] = ("DataLoaderDispatcher", "DataLoaderShard")) -> Any:
    """The loader from `accelerator.prepare` that is reading now, if there is one."""
    return running_instance("accelerate.data_loader", kinds)


def rank_that_differs(digest: int, topic: str = "passes", neighbours: Sequence[int] = ()) -> int | None:
    """Leaves the digest of a pass in the process group's store, and compares with the two neighbouring ranks.

    It never waits, so a rank that is merely behind has fewer digests. Ranks differ if each has one that the
    other lacks, and the later of the two finds that out.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return None
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", 0)  # The store outlives restarts.
    prefix = f"torch_tfrecord/{topic}/{restarts}"
    try:
        store = torch.distributed.distributed_c10d._get_default_store()
        store.append(f"{prefix}/{rank}", f"{digest:x} ")  # type: ignore[attr-defined]
        own = set(store.get(f"{prefix}/{rank}").split())
        for other in neighbours or {(rank - 1) % ranks, (rank + 1) % ranks}:
            theirs = set(store.get(key).split()) if store.check([key := f"{prefix}/{other}"]) else set()
            if own - theirs and theirs - own:
                return other
    except RuntimeError:  # The rank that serves the store may have finished and left.
        pass
    return None


def require_same_pass(digest: int, neighbours: Sequence[int]) -> None:
    if (other := rank_that_differs(digest, neighbours=neighbours)) is not None:
        raise ValueError(
            f"this rank and rank {other} each read a share of other data, or of another order of it, so "
            "records are lost. Datasets split themselves over ranks: give every rank the same files, "
            "batch size and seed, as in shuffle(seed=0), and call set_epoch(epoch) if ranks make "
            "different passes. For data that is this rank's alone, use dataset.shard(0, 1)"
        )


@contextmanager
def whole_datasets() -> Iterator[None]:
    """Within it, and in the workers that start there, only a dataset that had `shard` called is split."""
    token = _is_whole.set(True)
    try:
        yield
    finally:
        _is_whole.reset(token)


@contextmanager
def automatic_split_refused(message: str) -> Iterator[None]:
    """Within it, and in the workers that start there, a dataset on several ranks needs `shard` called."""
    token = _split_refusal.set(message)
    try:
        yield
    finally:
        _split_refusal.reset(token)


class AutomaticShard:
    """The data rank, looked up late because datasets are often made before the process group is."""

    def __init__(self) -> None:
        self._of_parent, self._is_under_accelerate, self._is_whole = Shard(), False, False
        self._refusal = ""

    def __getstate__(self) -> dict[str, object]:
        # A spawned worker has no process group, and would take itself for rank 0 of 1. A Trainer that is
        # spawning its ranks has no data rank yet.
        shard = self.of_process() if worker_launch() else group_shard() or Shard()
        return {
            "_of_parent": shard,
            "_is_under_accelerate": self._is_split_by_accelerate(),
            "_is_whole": _is_whole.get() and bool(worker_launch()),
            "_refusal": _split_refusal.get() if worker_launch() else "",
        }

    def of_process(self) -> Shard:
        return _strategy_shard() or group_shard() or (self._of_parent if get_worker_info() else Shard())

    def current(self, asked: Shard | None) -> Shard:
        """What to read, given a plan's `shard`. It is everything where Accelerate goes on to split it."""
        if asked and not asked.is_automatic:
            return asked
        shard = Shard() if not asked and (self._is_whole or _is_whole.get()) else self.of_process()
        if shard.world_size > 1 and self._is_split_by_accelerate():
            shard = Shard()
        if shard.world_size > 1 and not asked and (refusal := self._refusal or _split_refusal.get()):
            raise ValueError(refusal)
        return replace(shard, remainder=asked.remainder if asked else None, is_automatic=True)

    def _is_split_by_accelerate(self) -> bool:
        return bool(self._is_under_accelerate and get_worker_info()) or accelerate_loader() is not None
