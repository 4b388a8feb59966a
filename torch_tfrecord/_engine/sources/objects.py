"""Any map-style PyTorch dataset as a source."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import count
from typing import Any

import numpy as np

from ..._base.faults import Location
from ..._order.hashing import key_of, keys_for
from .source import Source

_reading: ContextVar[tuple[np.ndarray, Iterator[int]] | None] = ContextVar("reading", default=None)
"""The keys of the samples that a wrapper is making, and a count of the times that it has read ours."""


def keys_from_wrapper(size: int) -> np.ndarray | None:
    """The randomness for records that are read on behalf of an `ObjectSource`, such as a `ConcatDataset`.

    So their crops follow from the Loader's seed and epoch, and each reading for one sample has its own.
    """
    if (reading := _reading.get()) is None:
        return None
    keys, number = reading[0], next(reading[1])
    if len(keys) != size:
        return keys_for(key_of(number, *keys.tolist()), np.arange(size))
    return keys_for(key_of(number), keys)


def _with_keys(keys: np.ndarray, read: Callable[[Any], object], index: object) -> Any:
    token = _reading.set((keys, count()))
    try:
        return read(index)
    finally:
        _reading.reset(token)


class ObjectSource(Source):
    record_bytes = 64 << 10  # Unknown, so groups of samples are kept small.
    defers_user_code = True

    def __init__(
        self, dataset: Any, plan: Any = None, is_random: bool = False, reads_many: bool = True
    ) -> None:
        """`plan` is the dataset's own, if it is a subclass of one of ours."""
        self._dataset, self.count, self._plan = dataset, len(dataset), plan
        self.is_random, self._reads_many = is_random, reads_many
        if plan:
            self.attributes = self._plan.source.attributes

    def decode(self, records: np.ndarray, keys: np.ndarray | None) -> Iterator[object]:
        indices, one = records.tolist(), self._dataset.__getitem__
        if many := self._reads_many and getattr(self._dataset, "__getitems__", None):
            yield from many(indices) if keys is None else _with_keys(keys, many, indices)
        elif keys is None:
            yield from (one(index) for index in indices)
        else:
            yield from (_with_keys(keys[row : row + 1], one, index) for row, index in enumerate(indices))

    def fingerprint(self) -> object:
        return self._plan.fingerprint if self._plan else self.count

    def locate(self, record_id: int) -> Location:
        raise TypeError(
            f"only {type(self._dataset).__name__} itself knows which record its index {record_id} is"
        )
