"""Refuses a Loader's arguments that contradict each other, and warns of those that can have no effect."""

from typing import Any

from torch.utils.data import IterableDataset

from ..._adapters.lightning_loops import is_predicting
from ..._base.faults import warn
from ..._engine.plan.plan import Plan
from ..datasets.datasets import Pipeline


def refuse_wrong(dataset: Any, shuffle: Any, sampler: Any, threads: int | None, prefetch: int | None) -> None:
    """`sampler` may be a batch sampler."""
    if isinstance(dataset, IterableDataset):
        if shuffle or sampler is not None:
            raise ValueError(
                "shuffle= and samplers are for map-style datasets; use dataset.shuffle() on this one"
            )
        if not isinstance(dataset, Pipeline):
            raise TypeError("Loader cannot split another library's iterable dataset; use a stock DataLoader")
    if sampler is not None and not hasattr(sampler, "__len__"):
        raise TypeError("a sampler needs a length; for an endless stream, use dataset.shuffle().repeat()")
    if shuffle and sampler is not None:
        raise ValueError("pass shuffle or a sampler, not both")
    if (threads is not None and threads < 0) or (prefetch is not None and prefetch < 1):
        raise ValueError("num_threads must not be negative, and prefetch_factor must be positive")


def warn_of_unused(loader: Any, plan: Plan, seed: int | None, generator: Any) -> None:
    """`seed` and `generator` are as they were passed. The loader has the other arguments."""
    unused: dict[str, Any] = {}
    threads = vars(loader)["num_threads"]
    if not loader.shuffle and not loader._sampling and (plan.order.shuffles or not plan.is_random):
        reason = "unless the Loader shuffles or augments; pass the seed to dataset.shuffle(), or shuffle=True"
        unused |= {"seed": seed and reason, "generator": generator and reason}
    elif generator is not None and seed != loader.seed:
        unused["seed"] = seed and "beside a generator, whose initial seed takes its place"
    if (
        loader.remainder not in (None, "pad")
        and plan.batching
        and plan.batching.drop_last
        and plan.is_counted
    ):
        unused["remainder"] = "with drop_last, which leaves out the whole last step"
    elif loader.remainder not in (None, "pad") and loader._sampling and loader._sampling.ranks:
        unused["remainder"] = "with a sampler that splits the data over ranks itself"
    if loader.num_workers:
        unused["num_threads"] = threads and "with num_workers, since each worker fetches on one thread"
    else:
        unused |= {
            name: getattr(loader, name) and "without num_workers" for name in ("timeout", "worker_init_fn")
        }
        unused["prefetch_factor"] = loader.prefetch_factor and threads == 0 and "with num_threads=0"
    for name, reason in unused.items():
        if reason and not is_predicting():
            warn(f"Loader's {name} has no effect {reason}", stacklevel=3)
