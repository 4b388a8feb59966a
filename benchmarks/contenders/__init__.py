"""One module a library, imported only in the process that measures it.

`reader(workload, **settings)` returns a function that gives the batches of the next epoch.
`write(workload, rows, **settings)`, where a module has it, writes the workload's one file.
A peer also has `SETTINGS`, its fastest settings a workload, and `CHOICES`, those that `tune` tries,
each led by its default.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Epoch = Callable[[], Iterable[Any]]

# The peers shuffle through a buffer. This is DALI's default, and small, which makes them faster.
SHUFFLE_BUFFER = 1024


def batch_length(batch: Any) -> int:
    return len(batch["label"] if isinstance(batch, Mapping) else batch[-1])


def epochs_of(stream: Iterator[Any], records: int) -> Epoch:
    """Cut an endless stream into epochs, which lets a peer prefetch from one into the next."""

    def epoch() -> Iterator[Any]:
        left = records
        while left > 0:
            batch = next(stream)
            left -= batch_length(batch)
            yield batch

    return epoch
