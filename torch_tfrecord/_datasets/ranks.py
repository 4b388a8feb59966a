"""Which part of the data this process reads."""

from dataclasses import dataclass
from typing import Any, get_args

import torch.distributed
from torch.utils.data import get_worker_info

from .._order.dealing import Remainder


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    world_size: int = 1
    remainder: Remainder = "pad"

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise ValueError(f"expected 0 <= rank < world_size, found {self.rank} and {self.world_size}")
        if self.remainder not in get_args(Remainder):
            raise ValueError(f'remainder must be "pad", "drop" or "keep", found {self.remainder!r}')


class AutomaticShard:
    """The process group's rank, looked up late because datasets are often made before the group is."""

    def __init__(self) -> None:
        self._of_parent = Shard()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group, and would take itself for rank 0 of 1.
        return {"_of_parent": self.current()}

    def current(self) -> Shard:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return Shard(torch.distributed.get_rank(), torch.distributed.get_world_size())
        return self._of_parent if get_worker_info() else Shard()
