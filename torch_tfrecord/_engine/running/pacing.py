"""Shares a cold disk between a pass's scattered reads and the loading of its files in order.

Scattered reads slow that loading several times over. They are worth it while they keep the consumer busy.
Where it mostly waits all the same, it loses less by letting the loading finish.
"""

from collections.abc import Iterator
from time import perf_counter
from typing import TypeVar

from ..._storage.page_cache import PageCache
from .meter import Meter

_Result = TypeVar("_Result")
_PATIENCE = 50  # Seconds of pause for each second that the consumer waited beyond its own work.
_LONGEST_PAUSE = 10.0  # Far below the time for which other ranks will wait.
_MOST_CREDIT = 1.0  # Seconds of work that are remembered, since results come in bursts.


def paced(
    results: Iterator[_Result], page_cache: PageCache, meter: Meter, only_copies: bool
) -> Iterator[_Result]:
    """The results. With `only_copies` every wait is for reading; otherwise decoding has its share."""
    starved, asked = 0.0, perf_counter()
    for result in results:
        came = perf_counter()
        yield result
        del result
        waited, worked = (came - asked) * (1.0 if only_copies else meter.read_share), perf_counter() - came
        starved = max(-_MOST_CREDIT, starved + waited - worked)
        if starved > 0:
            with meter.stage("request"):
                page_cache.wait_for_fill(min(_PATIENCE * starved, _LONGEST_PAUSE))
            starved = 0.0
        asked = perf_counter()
