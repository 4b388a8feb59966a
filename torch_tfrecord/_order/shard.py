"""Which part of the data one rank reads."""

from dataclasses import dataclass
from typing import get_args

from .dealing import Remainder


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    world_size: int = 1
    remainder: Remainder | None = None
    """None pads, but the user has not said that records may come twice."""
    is_automatic: bool = False
    """Whether the rank is that of the process. In a plan, it is still to be looked up."""
    neighbours: tuple[int, ...] = ()
    """In a group of processes: the global ranks of the two beside this one."""

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise ValueError(f"expected 0 <= rank < world_size, found {self.rank} and {self.world_size}")
        if self.remainder not in (None, *get_args(Remainder)):
            raise ValueError(f'remainder must be "pad", "drop" or "keep", found {self.remainder!r}')
