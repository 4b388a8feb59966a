"""Any map-style PyTorch dataset as a source."""

from typing import Any

import numpy as np

from .._schema.columns import Samples
from .source import Source


class ObjectSource(Source):
    record_bytes = 64 << 10  # Unknown, so groups of samples are kept small.

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.count = dataset, len(dataset)

    def decode(self, records: np.ndarray, keys: np.ndarray | None) -> list[Any]:
        if many := getattr(self._dataset, "__getitems__", None):
            return Samples(many(records.tolist()))
        return Samples(self._dataset[index] for index in records.tolist())

    def describe(self) -> Any:
        return f"samples of {type(self._dataset).__name__}"

    def fingerprint(self) -> Any:
        plan = getattr(self._dataset, "_plan", None)
        return getattr(plan, "fingerprint", self.count)
