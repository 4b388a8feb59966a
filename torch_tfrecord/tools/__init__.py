"""The operations of the `torch-tfrecord` command, as functions. None of them imports torch."""

from ._cache import CacheReport, cache
from ._convert import Conversion, convert
from ._head import head
from ._index import IndexedFile, index
from ._inspect import Inspection, inspect
from ._preview import preview, preview_batch
from ._reading import FeatureSummary
from ._verify import Fault, Repair, Verification, repair, verify

__all__ = [
    "CacheReport", "Conversion", "Fault", "FeatureSummary", "IndexedFile", "Inspection", "Repair",
    "Verification", "cache", "convert", "head", "index", "inspect", "preview", "preview_batch",
    "repair", "verify",
]  # fmt: skip
