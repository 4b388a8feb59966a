"""Whether a stored record is in several of a plan's samples, so that a split could put it in two parts."""

from collections.abc import Iterator

import numpy as np

from ..sources.source import Source
from ..sources.stored import StoredSource
from .plan import Plan

_CHUNK = 1 << 18


def holds_a_record_twice(plan: Plan) -> bool:
    """The plan's structure mostly tells. Otherwise its ids are gone through, without reading any record."""
    plans = list(plan.with_inner_plans())
    if any(each.has_repeats for each in plans):
        return True
    files = [name for each in plans if not each.source.parts for name in _files_of(each.source)]
    has_view = any(len(each.source.parts) == 1 for each in plans)
    has_repeats = any(stage.has_repeats for each in plans for stage in each.order.stages)
    if not has_view and not has_repeats and len(set(files)) == len(files):
        return False
    seen: dict[object, np.ndarray] = {}
    for start in range(0, plan.order.size, _CHUNK):
        positions = np.arange(start, min(plan.order.size, start + _CHUNK))
        for source, ids in _stored(plan.source, plan.order.ids(positions, 0)):
            names, ids = _files_of(source), np.sort(ids)
            firsts = source.container.first_ids if isinstance(source, StoredSource) else [0, source.count]
            for number, own in enumerate(np.split(ids, ids.searchsorted(firsts[1:-1]))):
                if len(own):
                    flags = seen.setdefault(
                        names[number], np.zeros(firsts[number + 1] - firsts[number], bool)
                    )
                    if flags[own - firsts[number]].any() or not np.diff(own).all():
                        return True
                    flags[own - firsts[number]] = True
    return False


def cuts_a_record(plan: Plan, position: int) -> bool:
    """Whether the samples on both sides of this position are overlapping windows of one record."""
    if not plan.source.samples_overlap or not 0 < position < plan.order.size:
        return False
    _, records = plan.source.origins(plan.order.ids(np.array([position - 1, position]), 0))
    return bool(records[0] == records[-1])


def _files_of(source: Source) -> list[object]:
    """Data in memory counts as one file."""
    return (
        [file.identity for file in source.container.files] if isinstance(source, StoredSource) else [source]
    )


def _stored(source: Source, ids: np.ndarray) -> Iterator[tuple[Source, np.ndarray]]:
    """The records behind these samples, by the source that reads them."""
    if not source.parts:
        yield source, ids
        return
    owners, ids = source.origins(ids)
    for owner in np.unique(owners).tolist():
        yield from _stored(source.parts[owner].source, ids[owners == owner])
