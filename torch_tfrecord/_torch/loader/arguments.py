"""A Loader's arguments: those that contradict each other, those that can have no effect, and their `repr`."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch.utils.data import ChainDataset, IterableDataset

from ..._base.faults import warn
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Map
from ..datasets.datasets import Pipeline

if TYPE_CHECKING:
    from .loader import Loader


def refuse_wrong(
    dataset: object, shuffle: object, sampler: object, threads: int | None, prefetch: int | None
) -> None:
    """`sampler` may be a batch sampler."""
    if isinstance(dataset, IterableDataset):
        plan = dataset._plan if isinstance(dataset, Pipeline) else None
        has_indices = plan and plan.shard and plan.is_plain and not plan.is_shuffled
        if (shuffle or sampler is not None) and not has_indices:
            raise ValueError(
                "shuffle= and samplers are for map-style datasets; use dataset.shuffle() on this one"
            )
        if isinstance(dataset, ChainDataset):
            raise TypeError("Loader cannot split a ChainDataset; join the datasets with ttr.concatenate")
        if not isinstance(dataset, Pipeline):
            raise TypeError("Loader cannot split another library's iterable dataset; use a stock DataLoader")
    if sampler is not None and not hasattr(sampler, "__len__"):
        raise TypeError("a sampler needs a length; for an endless stream, use dataset.shuffle().repeat()")
    if shuffle and sampler is not None:
        raise ValueError("pass shuffle or a sampler, not both")
    if (threads is not None and threads < 0) or (prefetch is not None and prefetch < 1):
        raise ValueError("num_threads must not be negative, and prefetch_factor must be positive")


def refuse_two_splits(loader: "Loader") -> None:
    own = loader._plan.shard
    splits = {(each.rank, each.world_size) for each in (own, loader.group) if each and not each.is_automatic}
    if len(splits) > 1:
        raise ValueError("group= and the dataset's shard() name different shares; pass only one of them")
    if any(ranks > 1 for _, ranks in splits) and loader._sampling and loader._sampling.ranks:
        raise ValueError(
            "this sampler splits the data over ranks itself, so leave out group= and shard(), "
            "or pass a sampler of the whole dataset"
        )


def refuse_unequal(loader: "Loader") -> None:
    plan = loader._plan
    if not loader.equal_batches:
        return
    if not plan.is_counted or not plan.batching or plan.batches or plan.extent.rounds != 1:
        raise ValueError(
            "equal_batches needs a batch_size, and a dataset with no filter, flat_map, batch_by_length or "
            "repeat after batch; use select in place of filter"
        )
    if loader._sampling and (loader._sampling.gives_batches or loader._sampling.ranks):
        raise ValueError(
            "equal_batches cannot even out a batch_sampler, or a sampler that splits the data over ranks; "
            "pass batch_size, and leave the splitting to the Loader"
        )
    if "keep" in (loader.remainder, plan.shard and plan.shard.remainder):
        raise ValueError('equal_batches gives every rank the same steps, so leave out remainder="keep"')


def warn_of_unused(loader: "Loader", seed: int | None, generator: torch.Generator | None) -> None:
    """`seed` and `generator` are as they were passed. The loader has the other arguments."""
    unused: dict[str, object] = {}
    plan, threads = loader._plan, vars(loader)["num_threads"]
    if not loader.shuffle and not loader._sampling and (plan.order.shuffles or not plan.is_random):
        reason = "unless the Loader shuffles or augments; pass the seed to dataset.shuffle(), or shuffle=True"
        unused |= {"seed": seed and reason, "generator": generator and reason}
    elif generator is not None and seed != loader.seed:
        unused["seed"] = seed and "beside a generator, whose initial seed takes its place"
    if loader.remainder not in (None, "pad"):
        if plan.batching and plan.batching.drop_last and plan.is_counted:
            unused["remainder"] = "with drop_last, which leaves out the whole last step"
        elif loader._sampling and loader._sampling.ranks:
            unused["remainder"] = "with a sampler that splits the data over ranks itself"
    if loader.num_workers:
        unused["num_threads"] = threads and "with num_workers, since each worker fetches on one thread"
    else:
        unused |= {
            name: getattr(loader, name) and "without num_workers" for name in ("timeout", "worker_init_fn")
        }
        unused["prefetch_factor"] = loader.prefetch_factor and threads == 0 and "with num_threads=0"
    for name, why in unused.items():
        if why:
            warn(f"Loader's {name} has no effect {why}", stacklevel=3)


def describe_arguments(loader: "Loader") -> str:
    """The dataset, each argument that was given, who fetches, and the length where that costs nothing."""
    dataset, sampling = loader.dataset, loader._sampling
    shown = [
        repr(dataset) if isinstance(dataset, Pipeline) else f"<{type(dataset).__name__} of {len(dataset):,}>"
    ]
    if sampling:
        shown.append(f"{'batch_' * sampling.gives_batches}sampler=<{type(sampling.sampler).__name__}>")
    for name in ("batch_size", "shuffle", "seed", "drop_last", "remainder", "equal_batches", "pin_memory"):
        if (value := getattr(loader, name)) is not None and value is not False:
            shown.append(f"{name}={value!r}")
    if loader.collate_fn is not None:
        shown.append(f"collate_fn={getattr(loader.collate_fn, '__name__', loader.collate_fn)}")
    if loader.device:
        shown.append(f"device='{loader.device}'")
    workers = loader.num_workers
    shown.append(f"num_workers={workers}" if workers else f"num_threads={loader.num_threads}")
    if (shard := loader._shard()).world_size > 1:
        shown.append(f"<rank {shard.rank} of {shard.world_size}>")
    if loader._plan.is_counted and not loader._plan.is_endless and not (sampling and sampling.gives_batches):
        shown.append(f"<{len(loader):,} steps>")
    return ", ".join(shown)


def collated(plan: Plan, function: Callable[..., object]) -> Plan:
    """For a `collate_fn` without a batch size, which collates the dataset's own batches if it has any."""
    if not plan.batching or not plan.is_counted:
        return plan.then(Map(function))
    if plan.batching.collate or plan.stages[-1] is not plan.batching:
        raise ValueError("the dataset already collates its batches; pass collate_fn to batch alone")
    return replace(plan, stages=(*plan.stages[:-1], replace(plan.batching, collate=function)))
