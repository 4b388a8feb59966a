"""Refuses the uses of our data in which Accelerate would lose records, or fail with no reason.

Accelerate has no hook for data, so its loaders are found on the call stack.
"""

from torch.utils.data import DataLoader

from .._engine.plan.plan import Plan
from .ranks import accelerate_loader, group_shard
from .transformers import refuse_under_trainer


def refuse_rebuilding(calling_package: str) -> None:
    """Accelerate takes a loader's dataset to build a stock DataLoader, without our order and state."""
    if calling_package == "accelerate":
        raise TypeError(
            "Accelerate would replace this Loader with a stock one. It splits itself over ranks, so "
            "leave it out of prepare, pass device=accelerator.device, and resume with "
            "load_state_dict rather than by skipping batches; or give Accelerate a stock DataLoader"
        )


def refuse_losses(plan: Plan) -> None:
    refuse_under_trainer(plan)
    if not (group := group_shard()) or group.world_size == 1 or (loader := accelerate_loader()) is None:
        return
    if plan.shard and plan.shard.world_size > 1:
        raise ValueError(
            "Accelerate would split this shard again, and train on a fraction of the data; "
            "leave out shard(), or do not pass the loader to prepare"
        )
    if accelerate_loader(["DataLoaderShard"]) is loader:
        if loader.batch_size is None:
            raise ValueError(
                "with dispatch_batches=False, Accelerate needs an unbatched dataset; "
                "use DataLoader(dataset, batch_size=size) in place of dataset.batch(size)"
            )
    elif _has_early_short_batches(plan, loader):
        raise ValueError(
            "Accelerate drops records when it dispatches a short batch that is not the last, and several "
            "workers or a repeat after batch make those; set dispatch_batches=False on an unbatched dataset, "
            "use a map-style dataset, or accept a loss with drop_last=True"
        )


def _has_early_short_batches(plan: Plan, loader: DataLoader[object]) -> bool:
    if loader.batch_size is None:
        return plan.has_early_short_batches(loader.num_workers)
    return loader.num_workers > 1 and not plan.is_endless and not loader.drop_last
