"""One field of all a plan's records: its values, its lengths, and the parts and buckets that they decide."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._base.faults import warn
from .._engine.plan.plan import Plan
from .._engine.plan.stages import Map
from .._order.buckets import BatchLimits, Buckets, sort_into_buckets
from .._order.hashing import key_of, keys_for, uniforms
from .._schema.columns import Groups
from .._schema.dtypes import TEXT, as_array, widened
from .._storage.array_cache import Table
from .._storage.array_file import Arrays
from ..errors import FeatureError
from .added_columns import AddedColumns, AddedRecords, HeldColumns
from .columns import Compact, Texts, given_column, with_blanks
from .concatenation import Concatenation, JoinedRecords
from .records import Records, RecordsInMemory, ScannedRecords, id_chunks, warn_of_blanks
from .scan_batch import checksums
from .view import View, block_changes, counted


def column_of(plan: Plan, name: str | int) -> Compact:
    ids = np.concatenate(list(id_chunks(plan.order))) if plan.order.stages else None
    return records_of(plan).column(str(name), ids)


def lengths_of(plan: Plan, name: str | int) -> np.ndarray:
    plan = records_plan(plan, "lengths", after_map=True)
    records, found, bad, at = records_of(plan), np.empty(plan.order.size, np.int64), [], 0
    known = records.lengths([records.field(str(name), to_measure=True)])
    for ids in id_chunks(plan.order):
        own = counted(plan.source, known, ids)
        found[at : (at := at + len(ids))] = own.lengths[:, 0]
        bad.append(ids[own.is_bad])
    warn_of_blanks(plan.source, str(name), np.concatenate(bad))
    return found


def parts_by(plan: Plan, name: str | int, sizes: Sequence[float], seed: int) -> np.ndarray:
    """The part of a split that each record is in."""
    if not len(sizes) or min(sizes) < 0 or not math.isclose(sum(sizes), 1):
        raise ValueError(
            f"groups differ in size, so with by, sizes must be fractions that add up to 1; found {sizes}"
        )
    plans = list(plan.with_inner_plans())
    records = records_plan(plan, "split", after_map=True)
    if isinstance(source := records.source, AddedColumns) and str(name) not in source.paths:
        records, plans = replace(records, source=source.base), [plan, *source.parts[0].with_inner_plans()]
    if any(isinstance(stage, Map) for each in plans for stage in each.stages):
        raise ValueError(
            f"by= reads the stored values of {name!r}, which the map may have changed; call split before "
            "map, or compute the groups and add them with with_columns"
        )
    groups = _group_numbers(column_of(records, name), name)
    key = key_of("groups", seed, *range(max(each.group_splits for each in plans)))
    places = uniforms(keys_for(key, groups), 1)[:, 0]
    owners = np.cumsum(sizes[:-1]).searchsorted(places, "right")
    if empty := [number for number, size in enumerate(sizes) if size and number not in owners]:
        count = len(np.unique(groups))
        warn(
            f"part {empty[0]} is empty, since {name!r} has only {count:,} values; try another seed",
            stacklevel=3,
        )
    return owners


def _group_numbers(values: Compact, name: str | int) -> np.ndarray:
    """A hash of each record's value, whatever its dtype. Splits depend on it, so it must never change."""
    if isinstance(values, Groups) and (counts := np.diff(values.offsets)).max(initial=0) <= 1:
        return with_blanks(_group_numbers(values.values, name), counts == 1)  # type: ignore[return-value]
    if isinstance(values, np.ndarray) and values.dtype == object and {len(row) for row in values} == {1}:
        values = given_column(str(name), [row[0] for row in values])
    if isinstance(values, Texts):
        return checksums(values.content, np.ascontiguousarray(values.starts), values.sizes.astype(np.int64))
    if isinstance(values, Groups) or (values := widened(values)).dtype.kind not in "biuf":
        raise ValueError(
            f"split needs one value for each record, but {name!r} is a sequence; add a field that names the "
            "group with with_columns"
        )
    with np.errstate(invalid="ignore"):
        numbers = values.astype("<i8")
    if values.dtype.kind == "f":
        bits = np.where(np.isnan(values), np.nan, values).astype("<f8").view("<i8")
        numbers = np.where(numbers == values, numbers, bits)
    sizes = np.full(len(values), 8 * math.prod(values.shape[1:]), np.int64)
    return checksums(numbers.ravel().view(np.uint8), np.arange(len(values)) * sizes, sizes)


def buckets_of(plan: Plan, given: Any, limits: BatchLimits) -> Buckets:
    records = replace(records_plan(plan, "batch_by_length", after_map=True), stages=())
    is_named = isinstance(given, str | int)
    found = lengths_of(records, given) if is_named else _checked_lengths(given, records.order.size)
    if is_named and len(found) and (found == 1).all():
        values = column_of(records, given)
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype != object:
            raise ValueError(
                f"{given!r} is one number for each record, so it has no length; to batch by its value, pass "
                f"dataset.column({given!r})"
            )
    if limits.budget is not None and found.max(initial=0) > limits.budget:
        where = plan.source.locate(int(records.order.ids(np.array([found.argmax()]), 0)[0]))
        raise FeatureError(
            f"{where}: expected a length within the budget of {limits.budget:,}, found {found.max():,}; "
            "leave such records out with select"
        )
    # Without a buffer size, local plain files need no groups.
    window = plan.order.window or plan.source.shuffle_window(None)
    blocks = None if plan.source.block_starts is None else plan.source.block_starts.tolist()

    def table(digest: str, recipe: str | int | np.ndarray | None) -> Table:
        identity = "buckets", digest, records.order.signature(), blocks, limits, window
        build = partial(_buckets, records, recipe, limits, window)
        return Table("plans", identity, build, plan.source.attributes.get("files", ()))

    arrays = table(hashlib.blake2b(found.data).hexdigest(), given if is_named else found)
    field = is_named and records_of(records).field(str(given), to_measure=True).spec._type
    released = table("ones", None) if field and field.dtype in TEXT and not field.rank else None
    return Buckets(arrays, plan.seed if plan.order.shuffles else None, window is not None, released)


def _checked_lengths(given: Iterable[int], size: int) -> np.ndarray:
    found = as_array(given if hasattr(given, "__array__") else list(given))
    if found.shape != (size,) or (size and (found.dtype.kind not in "iu" or found.min() < 0)):
        raise ValueError(
            f"batch_by_length needs a field's name, or an int of at least 0 for each of {size:,} records; "
            f"found {found.dtype.name}{list(found.shape)}"
        )
    return found.astype(np.int64)


def _buckets(
    plan: Plan, given: str | int | np.ndarray | None, limits: BatchLimits, window: int | None
) -> Iterator[Arrays]:
    """With a `window`, buckets form within groups of about that many neighbours.

    Without `given`, each record counts as 1 long, as a string did in release 0.2.0.
    """
    ids, starts = np.concatenate(list(id_chunks(plan.order))), [0]
    found = (
        np.ones_like(ids)
        if given is None
        else given
        if isinstance(given, np.ndarray)
        else lengths_of(plan, given)
    )
    if window is not None:
        in_file_order, blocks = ids.argsort(kind="stable"), plan.source.block_starts
        ids, found = ids[in_file_order], found[in_file_order]
        edges = range(0, len(ids), window) if blocks is None else block_changes(blocks, ids, -1).tolist()
        for start in edges:
            if start - starts[-1] >= window:
                starts.append(start)
    yield sort_into_buckets(ids, found, np.unique([*starts, len(ids)]), limits)


def records_of(plan: Plan) -> Records:
    source = plan.source
    if isinstance(source, Concatenation):
        return JoinedRecords(source, list(map(records_of, source.parts_under(plan.order))))
    if isinstance(source, AddedColumns):
        if source.added.schema is None or isinstance(source.added.source, View):
            raise TypeError("views need stored fields, so cache the dataset that with_columns was given")
        return AddedRecords(source, records_of(Plan(source.base, plan.order)), records_of(source.added))
    if ScannedRecords.can_scan(source):
        return ScannedRecords(source, plan.order)
    return RecordsInMemory(source, source.whole if isinstance(source, HeldColumns) else None)


def records_plan(plan: Plan, method: str, *, after_map: bool = False) -> Plan:
    """The plan without its shuffle, if this method can follow it."""
    plan.require_plain(method)
    if isinstance(plan.source, View):
        raise ValueError(f"call {method} on the records, before windows or pack")
    if plan.is_mixed:
        raise ValueError(f"call {method} on the parts of a mixture, before mix")
    if plan.stages and not after_map:
        raise ValueError(f"call {method} before map, as_tuple and with_ids")
    for part in plan.source.plans if isinstance(plan.source, Concatenation) else ():
        if part.order.shuffles:
            raise ValueError(f"{method} needs the same records in every epoch, so shuffle after concatenate")
        records_plan(part, method, after_map=after_map)
    if (plan := plan.unshuffled()).order.shuffles:
        raise ValueError(
            f"{method} needs the same records in every epoch, so call select, take and skip before shuffle"
        )
    return plan
