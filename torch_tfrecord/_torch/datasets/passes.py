"""What must happen once a pass turns out to be more than a peek, under any loader or none."""

from torch.utils.data import get_worker_info

from ..._adapters.ranks import rank_that_differs
from ..._engine.plan.plan import Plan
from ..._order.hashing import key_of
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from .epochs import EpochClock

LAST_WATCHED_STEP = 100
"""A pass that is left before this many batches may be one rank's look at the data."""


class PassWatch:
    def __init__(self, plan: Plan, shard: Shard, cursor: Cursor, clock: EpochClock) -> None:
        self._plan, self._shard, self._cursor, self._clock = plan.at(cursor), shard, cursor, clock
        self._steps, self._is_over = 0, False
        if shard.world_size > 1 and not cursor.is_under_way:
            clock.allow_peek(cursor.epoch)

    def step(self) -> None:
        """Is called before each batch is handed out."""
        self._steps += 1
        if self._steps == 2:
            self._read_on()
        elif self._steps == LAST_WATCHED_STEP:
            self._compare_ranks()

    def end(self, is_complete: bool) -> None:
        """Only the first call counts."""
        was_over, self._is_over = self._is_over, True
        if was_over:
            return
        if self._steps < 2:
            self._read_on() if is_complete else self._clock.note_peek(self._cursor.epoch)
        if is_complete and self._steps < LAST_WATCHED_STEP:
            self._compare_ranks()

    def _read_on(self) -> None:
        plan, shard = self._plan, self._shard
        self._clock.note_reading(self._cursor.seed)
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

    def _compare_ranks(self) -> None:
        plan, shard = self._plan, self._shard
        if not (shard.is_automatic or shard.neighbours) or shard.world_size == 1 or get_worker_info():
            return
        epoch, size = self._cursor.epoch * plan.is_shuffled, plan.batching.size if plan.batching else 1
        other = rank_that_differs(key_of(plan.fingerprint, epoch, size), neighbours=shard.neighbours)
        if other is not None:
            raise ValueError(
                f"this rank and rank {other} each read a share of other data, or of another order of it, so "
                "records are lost. Datasets split themselves over ranks: give every rank the same files, "
                "batch size and seed, as in shuffle(seed=0), and call set_epoch(epoch) if ranks make "
                "different passes. For data that is this rank's alone, use dataset.shard(0, 1)"
            )
