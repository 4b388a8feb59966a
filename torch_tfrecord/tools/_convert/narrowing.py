"""Fits arrays to the int64 and float32 that an Example holds."""

import numpy as np

from ..._base.faults import RowFault, warn
from ..._schema.dtypes import cast
from ...errors import FeatureError


def as_stored(name: str, array: np.ndarray, row_of: np.ndarray | None = None) -> np.ndarray:
    """uint64 keeps its bits. `row_of` holds where each row starts, if not at each index of axis 0."""
    if array.dtype.kind != "f":
        return array.astype(np.int64)
    result, lost = cast(array, "float32")
    if lost is not None:
        at = np.argwhere(lost)[0, 0]
        error = FeatureError(f"feature {name!r}: a value is too large for float32; pass keep_float64=True")
        raise RowFault(at if row_of is None else row_of.searchsorted(at, "right") - 1, error)
    return result


def warn_of_rounding(names: list[str]) -> None:
    if names:
        warn(f"float64 is stored as float32 in {names}; pass keep_float64=True to keep it")
