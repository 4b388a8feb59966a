"""Sorts a plan's records into buckets by length."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .._engine.plan.plan import Plan
from .._order.buckets import BatchLimits, sort_into_buckets
from .._schema.dtypes import as_array
from .._storage.array_cache import Table
from .._storage.array_file import Arrays
from ..errors import FeatureError
from .records import id_chunks
from .view import block_changes
from .whole_fields import column_of, lengths_of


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
