"""Notices a pipeline that is built anew for every epoch, and so gives epoch 0 every time."""

from collections import Counter
from weakref import WeakKeyDictionary

from ..._base.faults import warn
from ..._engine.plan.plan import Plan
from ..._engine.sources.source import Source
from ..._order.shard import Shard
from .epochs import EpochClock

_first_passes: WeakKeyDictionary[Source, Counter[object]] = WeakKeyDictionary()


def note_finished_pass(plan: Plan, shard: Shard, epoch: int, clock: EpochClock) -> None:
    if epoch or clock.generation or not (plan.is_random or plan.order.shuffles):
        return
    passes = _first_passes.setdefault(plan.source, Counter())
    pipeline = (plan.order.size, plan.seed, plan.batching and plan.batching.size, shard)
    passes[pipeline] += 1
    if passes[pipeline] == 3:
        warn(
            "the same shuffle and crops have come three times, because a new dataset or Loader starts at "
            "epoch 0; build it once, outside the loop over epochs, or call set_epoch"
        )
