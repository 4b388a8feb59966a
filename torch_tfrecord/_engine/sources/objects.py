"""Any map-style PyTorch dataset as a source."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._base.faults import Location
from .source import Source


class ObjectSource(Source):
    record_bytes = 64 << 10  # Unknown, so groups of samples are kept small.
    defers_user_code = True

    def __init__(self, dataset: Any, plan: Any = None) -> None:
        """`plan` is the dataset's own, if it is a subclass of one of ours."""
        self._dataset, self.count, self._plan = dataset, len(dataset), plan
        if plan:
            self.attributes = self._plan.source.attributes

    def decode(self, records: np.ndarray, keys: np.ndarray | None) -> Iterator[Any]:
        if many := getattr(self._dataset, "__getitems__", None):
            yield from many(records.tolist())
        else:
            yield from (self._dataset[index] for index in records.tolist())

    def describe(self) -> Any:
        return f"samples of {type(self._dataset).__name__}"

    def fingerprint(self) -> Any:
        return self._plan.fingerprint if self._plan else self.count

    def locate(self, record_id: int) -> Location:
        raise TypeError(
            f"only {type(self._dataset).__name__} itself knows which record its index {record_id} is"
        )
