"""What a plan becomes at a cursor: with a default seed, in an earlier release's order, or as a mixture whose
sources go on from where they stood."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from ..._order.mixed_runs import MixedSchedule
from ..._order.mixture import Draws, Origin, Place
from ..._order.schedule import Cursor, Extent
from ..._order.shard import Shard
from ..sources.source import Source
from .stages import Batching, BufferShuffle, Repeat, Stage

if TYPE_CHECKING:
    from .plan import Plan


def resolved(plan: "Plan", seed: int, is_released: bool, origin: Origin | None) -> "Plan":
    places = [origin.places.get(name, Place()) for name in source_names(plan, seed)] if origin else []
    if is_released:
        plan = _released(plan)
    elif places:
        each = iter(places)
        plan = _on_source(plan, plan.source.with_parts(lambda part: _placed(part, next(each))))
    plan = _reseeded(plan, seed) if seed else plan
    if origin:
        first_pass = plan.extent.first_pass(_scheduled_epoch(plan, origin.epoch), 0)
        draws = cast(Draws, plan.order.stages[0]).going_on(places, first_pass)
        plan = replace(plan, order=replace(plan.order, stages=(draws, *plan.order.stages[1:])))
    return replace(plan, is_resolved=True)


def _reseeded(plan: "Plan", seed: int) -> "Plan":
    def reseeded(stage: Stage) -> Stage:
        if isinstance(stage, Batching) and stage.batches:
            return replace(stage, batches=stage.batches.reseeded(seed))
        return replace(stage, seed=seed) if isinstance(stage, BufferShuffle) else stage

    return replace(
        plan,
        source=plan.source.with_parts(lambda part: _reseeded(part, seed)),
        order=plan.order.changed(lambda stage: stage.reseeded(seed)),
        stages=tuple(map(reseeded, plan.stages)),
        seed=seed,
    )


def _released(plan: "Plan") -> "Plan":
    """As releases before 0.3.0 built it."""
    plan = _on_source(plan, plan.source.with_parts(_released).released())
    if plan.batching and plan.batches:
        batching = replace(plan.batching, batches=plan.batches.released())
        plan = replace(
            plan, stages=tuple(batching if each is plan.batching else each for each in plan.stages)
        )
    return replace(plan, order=plan.order.changed(lambda stage: stage.released()), is_released=True)


def _placed(part: "Plan", place: Place) -> "Plan":
    return replace(_released(part) if place.is_released else part, first_cycle=place.first_cycle)


def _on_source(plan: "Plan", source: Source) -> "Plan":
    """If the source has other samples, as the packs of 0.2.0 may, only a shuffle is carried over."""
    new, old = source.order, plan.source.order
    if new.signature() == old.signature() and np.array_equal(new.block_starts, old.block_starts):  # type: ignore[arg-type]
        stages = (*new.stages, *plan.order.stages[1:]) if plan.is_mixed else plan.order.stages
        return replace(plan, source=source, order=replace(plan.order, stages=stages))
    other = replace(plan, source=source, order=new)
    is_shuffled = len(plan.order.shuffles) > len(old.shuffles)
    return other.shuffled(source.shuffle_window(plan.buffer_size)) if is_shuffled else other


def source_names(plan: "Plan", seed: int) -> list[str]:
    """A mixture's sources are known by their files, selection and seed. Equal ones are numbered."""
    names, counts = [], Counter[str]()
    for part in plan.source.parts:
        part = _reseeded(part, seed) if seed and not plan.is_seeded else part
        digest = part.digest_with(part.source.stored_fingerprint())[:16]
        names.append(f"{digest}{counts[digest] or ''}")
        counts[digest] += 1
    return names


def origin_at(plan: "Plan", cursor: Cursor) -> Origin | None:
    """An epoch with no end has no place for the next to go on from, so that one begins new cycles."""
    if not plan.is_mixed:
        return None
    origin = cursor.origin or Origin(0, {})
    has_no_end = None in (plan.extent.passes, plan.extent.rounds) or Repeat(None) in plan.stages
    if not has_no_end or cursor.is_released or cursor.epoch == origin.epoch:
        return cursor.origin
    fresh = dict.fromkeys(source_names(plan, cursor.seed), Place(first_cycle=cursor.epoch << 32))
    return Origin(cursor.epoch, origin.places | fresh)


def places_at(plan: "Plan", cursor: Cursor, shard: Shard, workers: int) -> tuple[dict[str, Place], bool]:
    """Where each source of this mixture and of earlier ones stands, and whether that is exact."""
    origin = origin_at(plan, cursor) or cursor.origin or Origin(0, {})
    if not plan.is_mixed:
        return origin.places, True
    schedule = cast(MixedSchedule, plan.at(cursor).schedule(shard, workers))
    places, is_exact = schedule.places(cursor._replace(epoch=_scheduled_epoch(plan, cursor.epoch)))
    return origin.places | dict(zip(source_names(plan, cursor.seed), places)), is_exact


def _scheduled_epoch(plan: "Plan", epoch: int) -> int:
    """A `repeat` after a filter runs several of the schedule's epochs in one. This is the first of them."""
    for stage in reversed(plan.stages):
        if isinstance(stage, Repeat):
            epoch = Extent(rounds=stage.times).first_pass(epoch, 0)
    return epoch
