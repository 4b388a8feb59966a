"""One pass over a dataset, under any loader or none, and what is checked once it is more than a peek."""

from dataclasses import dataclass, field
from functools import cached_property

from torch.utils.data import get_worker_info

from ..._adapters.ranks import require_same_pass
from ..._engine.plan.plan import Plan
from ..._order.hashing import key_of
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from .epochs import LAST_WATCHED_STEP, EpochClock


@dataclass(eq=False)
class Pass:
    """What one rank reads from `start` to the end of its epoch, and how far it has come.

    Making one reads and changes nothing. Whoever runs it calls `begin`, `advance` for each batch, and `end`.
    """

    given: Plan
    """Before the default seed is put in."""
    shard: Shard
    start: Cursor
    clock: EpochClock
    done: int = field(default=0, init=False)
    """How many batches it has handed out."""
    is_complete: bool = field(default=False, init=False)
    _is_over: bool = field(default=False, init=False)

    @cached_property
    def plan(self) -> Plan:
        return self.given.at(self.start)

    def begin(self) -> None:
        if self.shard.world_size > 1 and not self.start.is_under_way:
            self.clock.allow_peek(self.start.epoch)

    def advance(self) -> None:
        """Is called before each batch is handed out."""
        if self.done == 1:
            self._read_on()
        elif self.done + 1 == LAST_WATCHED_STEP:
            self._compare_ranks()
        self.done += 1

    def end(self, is_complete: bool) -> None:
        """Only the first call counts."""
        if self._is_over:
            return
        self._is_over, self.is_complete = True, is_complete
        if self.done < 2:
            self._read_on() if is_complete else self.clock.note_peek(self.start.epoch)
        if is_complete and self.done < LAST_WATCHED_STEP:
            self._compare_ranks()

    def _read_on(self) -> None:
        plan, shard = self.plan, self.shard
        self.clock.note_reading(self.start.seed)
        if (worker := get_worker_info()) and worker.id == 0 and (digest := self._digest()):
            self.clock.post_digest(digest, shard.neighbours)
        is_training = plan.is_shuffled or None in (plan.extent.passes, plan.extent.rounds)
        if shard.remainder or shard.world_size == 1 or is_training or not plan.is_counted:
            return
        if plan.schedule(shard, 1).pads:
            raise ValueError(
                f"{shard.world_size} ranks cannot take equal steps over this unshuffled dataset unless some "
                'records come twice, which would skew an evaluation. Pass remainder="keep" to Loader or to '
                'dataset.shard() for each record once, with no collective in the loop; or remainder="pad" '
                "for equal steps"
            )

    def _digest(self) -> int:
        """What all ranks must agree on. 0 if there is nobody to compare with."""
        plan, shard = self.plan, self.shard
        if not (shard.is_automatic or shard.neighbours) or shard.world_size == 1:
            return 0
        epoch, size = self.start.epoch * plan.is_shuffled, plan.batching.size if plan.batching else 1
        return key_of(plan.fingerprint, epoch, size) >> 1

    def _compare_ranks(self) -> None:
        if not get_worker_info() and (digest := self._digest()):
            require_same_pass(digest, self.shard.neighbours)
