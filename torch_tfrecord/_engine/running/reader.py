"""Who reads a plan, and how."""

from dataclasses import dataclass, field

from ..._order.shard import Shard
from .meter import Meter


@dataclass(frozen=True)
class Reader:
    """One worker of one rank."""

    shard: Shard
    worker: int = 0
    workers: int = 1
    threads: int = 0
    depth: int = 0
    """How many tasks the threads may run ahead."""
    is_thread_safe: bool = False
    """Whether the user's code may run on the threads too."""
    keeps_count: bool = True
    """Whether a good sample stands in for a skipped one."""
    meter: Meter = field(default_factory=Meter)
