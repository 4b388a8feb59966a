"""What `column`, `lengths`, `with_features`, `windows`, `pack` and `batch_by_length` make of a plan."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._engine.plan.plan import Plan
from .._engine.plan.stages import Batching
from .._engine.plan.verbs import require_plain, reshuffled, unshuffled
from .._order.buckets import BatchLimits, Buckets
from .._order.mixture import Draws
from .._order.order import Order
from .bucket_plan import bucket_arrays
from .columns import published
from .concatenation import Concatenation
from .joined_records import JoinedRecords
from .packs import Packs
from .records import Records, ScannedRecords
from .view import View
from .whole_fields import column_of, lengths_of
from .windows import Windows


def column(plan: Plan, name: str | int) -> Any:
    return published(column_of(_records_plan(plan, "column", after_map=True), name))


def lengths(plan: Plan, name: str | int) -> np.ndarray:
    return lengths_of(_records_plan(plan, "lengths", after_map=True), name)


def batch_by_length(plan: Plan, lengths: Any, limits: BatchLimits, collate: Any) -> Plan:
    records = _records_plan(plan, "batch_by_length", after_map=True)
    # Without a buffer size, local plain files need no groups.
    window = plan.order.window or plan.source.shuffle_window(None)
    arrays = bucket_arrays(replace(records, stages=()), lengths, limits, window)
    batches = Buckets(arrays, plan.seed if plan.order.shuffles else None, is_windowed=window is not None)
    return plan.then(Batching(max(1, batches.records // max(1, batches.count)), False, collate, batches))


def with_features(plan: Plan, features: Any) -> Plan:
    _records_plan(plan, "with_features")
    return replace(plan, source=plan.source.with_features(features))


def windows(plan: Plan, offsets: Mapping[str, Any], **options: Any) -> Plan:
    view = Windows(*_records_for(plan, "windows"), offsets, **options)
    order = Order(view.count, view.block_starts, (view.draw,) if view.draw else ())
    return _following(plan, view, order)


def pack(
    plan: Plan, lengths: Mapping[str, int], method: str, overflow: str, seed: int | None, **constants: Any
) -> Plan:
    view = Packs(*_records_for(plan, "pack"), lengths, method, overflow, seed, constants)
    return _following(plan, view, Order(view.count, view.block_starts))


def _following(plan: Plan, view: View, order: Order) -> Plan:
    """A shuffle of the records becomes one of the view's samples."""
    return reshuffled(replace(plan, source=view, order=order), plan, view.shuffle_window)


def _records_for(plan: Plan, method: str) -> tuple[Records, Order]:
    plan = _records_plan(plan, method)
    return _records_of(plan, method), plan.order


def _records_of(plan: Plan, method: str) -> Records:
    if isinstance(plan.source, Concatenation):
        return JoinedRecords(plan.source, [_records_of(part, method) for part in plan.source.plans])
    if not ScannedRecords.can_scan(plan.source):
        raise TypeError(f"{method} needs files of Examples or SequenceExamples")
    return ScannedRecords(plan.source, plan.order)


def _records_plan(plan: Plan, method: str, *, after_map: bool = False) -> Plan:
    """The plan without its shuffle, if this method can follow it."""
    require_plain(plan, method)
    if isinstance(plan.source, View):
        raise ValueError(f"call {method} on the records, before windows or pack")
    if any(isinstance(stage, Draws) for stage in plan.order.stages):
        raise ValueError(f"call {method} on the parts of a mixture, before mix")
    if plan.stages and not after_map:
        raise ValueError(f"call {method} before map, as_tuple and with_ids")
    for part in plan.source.plans if isinstance(plan.source, Concatenation) else ():
        if part.order.shuffles:
            raise ValueError(f"{method} needs the same records in every epoch, so shuffle after concatenate")
        _records_plan(part, method, after_map=after_map)
    if (plan := unshuffled(plan)).order.shuffles:
        raise ValueError(
            f"{method} needs the same records in every epoch, so call select, take and skip before shuffle"
        )
    return plan
