"""Arrays in memory as a dataset."""

from typing import Any

from ..._engine.plan.plan import Plan
from ..._engine.sources.arrays import ArraySource
from .datasets import MapDataset


def from_tensor_slices(nested: Any) -> MapDataset[Any]:
    """A map-style dataset that cuts every leaf along axis 0 and keeps the dicts and tuples around them.

    Args:
        nested: Arrays, tensors or lists of one length, alone or in dicts and tuples. Arrays, memory-mapped
            ones too, and tensors are not copied. A list is one leaf, as in TensorFlow.

    Example:
        >>> ttr.from_tensor_slices({"x": np.arange(6).reshape(3, 2), "name": ["a", "b", "c"]})[1]
        {'x': tensor([2, 3]), 'name': 'b'}
    """
    return MapDataset(Plan.of(ArraySource(nested)))
