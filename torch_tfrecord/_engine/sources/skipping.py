"""Counts the bad records that `on_error="skip"` passes over."""

import threading

from torch.utils.data import get_worker_info

from ..._base.faults import warn
from ..shared_ints import SharedInts


class SkipCounter:
    """Each worker counts in a cell of its own, since processes share no lock."""

    _CELLS = 256
    _WARNINGS = 10

    def __init__(self) -> None:
        self._cells = SharedInts(self._CELLS)
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, object]:
        return {"_cells": self._cells}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def total(self) -> int:
        return int(self._cells.array.sum())

    def add(self, error: Exception) -> None:
        if worker := get_worker_info():
            self._cells.array[1 + worker.id % (self._CELLS - 1)] += 1
        else:
            with self._lock:
                self._cells.array[0] += 1
        if (total := self.total) <= self._WARNINGS or total & (total - 1) == 0:
            reason = " ".join([str(error), *getattr(error, "__notes__", ())])
            warn(f"Skipped a record ({total:,} so far; see dataset.skipped): {reason}")
