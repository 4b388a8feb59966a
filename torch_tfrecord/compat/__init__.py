"""The names of the PyPI package `tfrecord`, on this library's engine. See docs/migrating.md."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from . import example_pb2, iterator_utils, reader, tools, writer
from .iterator_utils import cycle, sample_iterators, shuffle_iterator
from .reader import (
    example_loader,
    extract_feature_dict,
    multi_tfrecord_loader,
    process_feature,
    sequence_loader,
    tfrecord_iterator,
    tfrecord_loader,
)
from .writer import TFRecordWriter

if _TYPE_CHECKING:
    from .torch import MultiTFRecordDataset, TFRecordDataset

__all__ = [
    "MultiTFRecordDataset", "TFRecordDataset", "TFRecordWriter", "cycle", "example_loader", "example_pb2",
    "extract_feature_dict", "iterator_utils", "multi_tfrecord_loader", "process_feature", "reader",
    "sample_iterators", "sequence_loader", "shuffle_iterator", "tfrecord_iterator", "tfrecord_loader",
    "tools", "writer",
]  # fmt: skip


def __getattr__(name: str) -> _Any:
    """Only the datasets load torch."""
    if name not in ("torch", "TFRecordDataset", "MultiTFRecordDataset"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _import_module(".torch", __name__)
    return module if name == "torch" else getattr(module, name)
