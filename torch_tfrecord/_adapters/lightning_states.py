"""Lightning saves rank 0's loader states alone. Where they differ by rank, this adds those of the others."""

from typing import Any

import torch.distributed


def gather_states(trainer: Any, checkpoint: dict[str, Any]) -> None:
    """Every rank calls this together, except after an exception, which only one may have met."""
    states = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).get("combined_loader")
    if not states or trainer.world_size == 1 or trainer.interrupted or not torch.distributed.is_initialized():
        return
    loaders = [
        each for each in trainer.fit_loop._combined_loader.flattened if hasattr(each, "load_state_dict")
    ]
    for number, loader in enumerate(loaders):
        if getattr(loader, "_state_differs_by_rank", False):
            by_rank = [None] * trainer.world_size
            torch.distributed.all_gather_object(by_rank, states[number])
            states[number] = {**states[number], "version": 2, "by_rank": by_rank}
