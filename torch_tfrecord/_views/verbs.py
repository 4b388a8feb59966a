"""What `column`, `lengths`, `with_features`, `windows`, `pack` and `batch_by_length` make of a plan."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._engine.plan.plan import Plan
from .._engine.plan.stages import Batching
from .._engine.plan.verbs import require_plain, reshuffled, unshuffled
from .._order.buckets import BatchLimits, Buckets, sort_into_buckets
from .._order.mixture import Draws
from .._order.order import Order
from .._schema.columns import Groups, joined, taken
from .._schema.dtypes import as_array
from .._storage.array_cache import Table
from .._storage.array_file import Arrays
from ..errors import FeatureError
from .columns import plain_column, published
from .concatenation import Concatenation, JoinedRecords
from .packs import Packs
from .records import Records, ScannedRecords, id_chunks, text_size, warn_of_blanks
from .scan_batch import row_lengths
from .view import View, block_changes, counted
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


def column_of(plan: Plan, name: Any) -> np.ndarray | Groups:
    source, order = plan.source, plan.order
    if isinstance(source, Concatenation):
        return _from_parts(column_of, source, plan, name)
    ids = np.concatenate(list(id_chunks(order))) if order.stages else None
    if ScannedRecords.can_scan(source):
        return ScannedRecords(source, order).column(name, ids)
    return plain_column(source.column(name, np.arange(source.count) if ids is None else ids))


def lengths_of(plan: Plan, name: Any) -> np.ndarray:
    source, order = plan.source, plan.order
    if isinstance(source, Concatenation):
        return _from_parts(lengths_of, source, plan, name)
    if not ScannedRecords.can_scan(source):
        values = column_of(plan, name)
        if isinstance(values, np.ndarray) and values.dtype != object:
            return np.full(len(values), values.shape[1] if values.ndim > 1 else 1)
        if isinstance(values, np.ndarray) and all(isinstance(row, str | bytes) for row in values):
            return np.fromiter(map(text_size, values), np.int64, len(values))
        return row_lengths(values)
    records = ScannedRecords(source, order)
    known, found, bad, at = records.lengths([records.measured(name)]), np.empty(order.size, np.int64), [], 0
    for ids in id_chunks(order):
        own = counted(source, known, ids)
        found[at : (at := at + len(ids))] = own.lengths[:, 0]
        bad.append(ids[own.is_bad])
    warn_of_blanks(source, name, np.concatenate(bad))
    return found


def _from_parts(read: Callable[[Plan, Any], Any], source: Concatenation, plan: Plan, name: Any) -> Any:
    parts = list(source.parts_under(plan.order))
    parts = [(part, places) for part, places in parts if len(places)] or parts[:1]
    whole = joined([read(part, name) for part, _ in parts])
    if isinstance(whole, list) or isinstance(getattr(whole, "values", None), list):
        raise FeatureError(f"feature {name!r}: expected one dtype and shape in all the concatenated datasets")
    return taken(whole, np.concatenate([places for _, places in parts]).argsort(kind="stable"))


def bucket_arrays(plan: Plan, given: Any, limits: BatchLimits, window: int | None) -> Table:
    """What `Buckets` needs. With a `window`, buckets form within groups of about that many neighbours."""
    if isinstance(given, str | int):
        lengths = lengths_of(plan, given)
        if len(lengths) and (lengths == 1).all():
            _refuse_single_numbers(column_of(plan, given), given)
    else:
        given = lengths = _checked(given, plan.order.size)
    if limits.budget is not None and lengths.max(initial=0) > limits.budget:
        where = plan.source.locate(int(plan.order.ids(np.array([lengths.argmax()]), 0)[0]))
        raise FeatureError(
            f"{where}: expected a length within the budget of {limits.budget:,}, found {lengths.max():,}; "
            "leave such records out with select"
        )
    blocks = None if plan.source.block_starts is None else plan.source.block_starts.tolist()
    identity = "buckets", hashlib.blake2b(lengths.data).hexdigest(), plan.order.signature(), blocks
    files = plan.source.attributes.get("files", ())
    return Table("plans", (identity, limits, window), partial(_sorted, plan, given, limits, window), files)


def _refuse_single_numbers(values: object, name: str | int) -> None:
    """Each record would count as 1 long, where the number is most likely a stored length."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype != object:
        raise ValueError(
            f"{name!r} is one number for each record, so it has no length; to batch by its value, pass "
            f"dataset.column({name!r})"
        )


def _checked(given: Any, size: int) -> np.ndarray:
    lengths = as_array(given if hasattr(given, "__array__") else list(given))
    if lengths.shape != (size,) or (size and (lengths.dtype.kind not in "iu" or lengths.min() < 0)):
        raise ValueError(
            f"batch_by_length needs a field's name, or an int of at least 0 for each of {size:,} records; "
            f"found {lengths.dtype.name}{list(lengths.shape)}"
        )
    return lengths.astype(np.int64)


def _sorted(plan: Plan, given: Any, limits: BatchLimits, window: int | None) -> Iterator[Arrays]:
    lengths = given if isinstance(given, np.ndarray) else lengths_of(plan, given)
    ids, starts = np.concatenate(list(id_chunks(plan.order))), [0]
    if window is not None:
        in_file_order, blocks = ids.argsort(kind="stable"), plan.source.block_starts
        ids, lengths = ids[in_file_order], lengths[in_file_order]
        edges = range(0, len(ids), window) if blocks is None else block_changes(blocks, ids, -1).tolist()
        for start in edges:
            if start - starts[-1] >= window:
                starts.append(start)
    yield sort_into_buckets(ids, lengths, np.unique([*starts, len(ids)]), limits)
