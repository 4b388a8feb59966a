"""Payloads by record id, one at a time, with bounded memory."""

from collections.abc import Callable, Iterator

import numpy as np

from ..._base.faults import RowFault
from .store import RecordStore

_MOST_RECORDS = 1024
_MOST_BYTES = 4 << 20


def read_payloads(
    store: RecordStore, ids: np.ndarray, on_fault: Callable[[Exception], object] | None = None
) -> Iterator[bytes]:
    """Damage raises after the records that precede it, or goes to `on_fault` and is left out.

    From compressed and remote files, this is quick only for ids in rising order.
    """
    step = max(1, min(1 << 16, 4 * _MOST_BYTES // store.record_bytes))  # Some files' frames are in memory.
    cuts = np.arange(step, len(ids), step)
    if store.blocks:
        cuts = np.flatnonzero(np.diff(store.blocks.starts.searchsorted(ids, "right"))) + 1
    for group in filter(len, np.split(ids, cuts)):
        frames = store.frames(group, remember=False)
        ends, first = frames.spans[:, 2].cumsum(), 0
        while first < len(group):
            last = min(first + _MOST_RECORDS, int(ends.searchsorted(ends[first] + _MOST_BYTES, "right")))
            try:
                yield from frames[first:last].payloads()
            except RowFault as fault:
                last = first + fault.row + 1
                yield from frames[first : last - 1].payloads()
                error = fault.located(store.catalog.locate(int(group[last - 1])))
                if on_fault is None:
                    raise error from None
                on_fault(error)
            first = last
