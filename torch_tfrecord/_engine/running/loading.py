"""Reads and decodes one task's records, and skips the bad ones if asked."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._base.faults import RowFault
from ..._formats.read_ahead import Fetched
from ..._order.hashing import key_of
from ..._order.permutation import permute
from ..._schema.columns import sliced
from ...errors import CorruptRecordError, TFRecordError
from ..plan.plan import Plan
from ..sources.source import Decoded
from .tasks import Task

_STAND_IN_TRIES = 1000


class Loaded(NamedTuple):
    columns: Decoded
    ids: np.ndarray
    keys: np.ndarray | None
    kept: np.ndarray | None = None
    """Which of the task's rows these are, if some were skipped."""


def read_batches(plan: Plan, task: Task) -> Iterator[Loaded]:
    """Each of the task's batches. Several are decoded in one call, and then sliced."""
    if not task.cuts:
        return iter([read(plan, task, at_least=1)])
    alone = (read(plan, part, at_least=1) for _, part in task.batches())
    try:
        columns = plan.source.decode(_records_of(plan, task), task.keys)
    except (RowFault, TFRecordError, OSError):  # Read alone, each batch meets only its own faults.
        return alone
    if isinstance(columns, Iterator):
        return alone
    return (
        Loaded(sliced(columns, rows.start, rows.stop), part.ids, part.keys) for rows, part in task.batches()
    )


def read(plan: Plan, task: Task, at_least: int) -> Loaded:
    """Where skipping would leave fewer than `at_least` records, good ones stand in for bad ones."""
    source, records = plan.source, _records_of(plan, task)
    try:
        return Loaded(source.decode(records, task.keys), task.ids, task.keys)
    except RowFault as fault:
        if not source.skip_counters:
            raise fault.located(source.locate(int(task.ids[fault.row]))) from None
    kept = np.ones(len(task.ids), bool)
    for row, record_id in enumerate(task.ids.tolist()):
        try:
            source.decode(records[row : row + 1], None if task.keys is None else task.keys[row : row + 1])
        except RowFault as fault:
            error = fault.located(source.locate(record_id))
            if not (counter := source.counter_for(record_id)):
                raise error from None
            counter.add(error)
            kept[row] = False
    ids = task.ids.copy()
    at_least = len(ids) if source.keeps_count else at_least
    standing_in = np.flatnonzero(~kept)[: max(0, at_least - kept.sum())]
    for row in standing_in:
        ids[row], kept[row] = _stand_in(plan, task, row), True
    ids, keys = ids[kept], None if task.keys is None else task.keys[kept]
    if not len(ids):
        return Loaded(None, ids, keys, kept)
    try:
        columns = source.decode(
            source.fetch(ids) if len(standing_in) else records[np.flatnonzero(kept)], keys
        )
    except RowFault as fault:
        raise fault.located(source.locate(int(ids[fault.row]))) from None
    return Loaded(columns, ids, keys, kept)


def _records_of(plan: Plan, task: Task) -> Fetched:
    return plan.source.fetch(task.ids) if task.fetched is None else task.fetched[task.rows]


def _stand_in(plan: Plan, task: Task, row: int) -> int:
    """A good record of this dataset, never one of another split."""
    size, bad = plan.order.size, int(task.ids[row])
    positions = permute(np.arange(min(size, _STAND_IN_TRIES)), size, key_of("stand-in", task.epoch, bad))
    keys = None if task.keys is None else task.keys[row : row + 1]
    for candidate in plan.order.ids(positions, plan.extent.first_pass(task.epoch, 0)).tolist():
        try:
            plan.source.decode(plan.source.fetch(np.array([candidate])), keys)
        except RowFault:
            continue
        return candidate
    raise CorruptRecordError(
        f"{plan.source.locate(bad)}: skipped, but none of {len(positions):,} others is good either"
    )
