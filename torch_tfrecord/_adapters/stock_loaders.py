"""What a stock DataLoader never tells a dataset: how it batches, and which pass a worker is in."""

import secrets
import weakref
from collections.abc import Callable
from itertools import count
from typing import NamedTuple, cast

from torch.utils.data import DataLoader, _DatasetKind, default_collate
from torch.utils.data._utils.fetch import _BaseDatasetFetcher
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .._engine.shared_ints import SharedInts
from .callers import running_method

launch_listeners: list[Callable[[_BaseDataLoaderIter, int], None]] = []
"""Each is called with a DataLoader's iterator and its `worker_launch`, before its first worker starts."""
_launches = count(1 + secrets.randbits(48))  # A copy that another process left never holds one of these.
_create_fetcher, _passes = _DatasetKind.create_fetcher, 0


class Fetch(NamedTuple):
    batch_size: int
    is_collated_by_torch: bool


def current_fetch() -> Fetch | None:
    """The batch that a DataLoader is reading on this thread, in a worker or not, and through any wrappers."""
    if (names := running_method(_BaseDatasetFetcher, "fetch")) is None:
        return None
    size = len(names["possibly_batched_index"]) if names["self"].auto_collation else 1
    return Fetch(size, size > 1 and names["self"].collate_fn is default_collate)


def worker_launch() -> int:
    """A number for the DataLoader iterator that is starting its workers on this thread, or else 0.

    PyTorch tells a worker nothing that sets its iterator apart: a script that reseeds repeats the seed.
    """
    if (names := running_method(_BaseDataLoaderIter, "__init__")) is None:
        return 0
    attributes = vars(names["self"])
    if "_torch_tfrecord_launch" not in attributes:
        attributes["_torch_tfrecord_launch"] = launch = next(_launches)
        for listener in launch_listeners:
            listener(names["self"], launch)
    return attributes["_torch_tfrecord_launch"]


def watch_passes(
    iterator: _BaseDataLoaderIter, on_reset: Callable[[], None], on_progress: Callable[[], None], step: int
) -> None:
    """Has a DataLoader's iterator report each later pass, and when a pass reaches `step` or ends sooner."""
    kind, own = type(iterator), weakref.ref(iterator)  # A cycle would keep its workers alive.

    def reset(loader: DataLoader[object], first_iter: bool = False) -> None:
        if not first_iter:
            on_reset()
        kind._reset(cast(_BaseDataLoaderIter, own()), loader, first_iter)

    def next_data() -> object:
        iterator = cast(_BaseDataLoaderIter, own())
        try:
            batch: object = kind._next_data(iterator)
        except StopIteration:
            if iterator._num_yielded < step:
                on_progress()
            raise
        if iterator._num_yielded + 1 == step:
            on_progress()
        return batch

    vars(iterator).update(_reset=reset, _next_data=next_data)


def passes_of_worker() -> int:
    """How many passes the DataLoader has begun in this worker."""
    return _passes


def _count_passes() -> None:
    """Runs in a new worker, which makes a fetcher for each pass."""

    def create_fetcher(*arguments: object) -> object:
        global _passes
        _passes += 1
        return _create_fetcher(*arguments)

    _DatasetKind.create_fetcher = staticmethod(create_fetcher)  # type: ignore[method-assign]


SharedInts.find_launch, SharedInts.prepare_worker = worker_launch, _count_passes
