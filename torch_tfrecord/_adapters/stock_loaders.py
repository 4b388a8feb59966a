"""Finds out how a stock DataLoader batches, which it never tells a dataset."""

import sys
import traceback
from typing import NamedTuple

from torch.utils.data import default_collate
from torch.utils.data._utils.fetch import _BaseDatasetFetcher


class Fetch(NamedTuple):
    batch_size: int
    is_collated_by_torch: bool


def current_fetch() -> Fetch | None:
    """The batch that a DataLoader is reading on this thread, in a worker or not, and through any wrappers."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "fetch" and isinstance(
            own := frame.f_locals.get("self"), _BaseDatasetFetcher
        ):
            size = len(frame.f_locals["possibly_batched_index"]) if own.auto_collation else 1
            return Fetch(size, size > 1 and own.collate_fn is default_collate)
    return None
