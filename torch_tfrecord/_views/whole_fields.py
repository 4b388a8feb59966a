"""A field's values or lengths for every record of an unshuffled plan."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._engine.plan.plan import Plan
from .._schema.columns import Groups, joined, taken
from ..errors import FeatureError
from .columns import plain_column
from .concatenation import Concatenation
from .records import ScannedRecords, id_chunks, text_size, warn_of_blanks
from .scan.batches import row_lengths
from .view import counted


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
