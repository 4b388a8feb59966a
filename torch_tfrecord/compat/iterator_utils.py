"""Repeating, mixing and shuffling iterators. Randomness is NumPy's global one, which is never reseeded."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def cycle(iterator_fn: Callable[[], Iterable[Item]]) -> Iterator[Item]:
    """Pass after pass, until one is empty.

    Args:
        iterator_fn: Starts a pass.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> letters = tfrecord.cycle(lambda: "ab")
        >>> [next(letters) for _ in range(3)]
        ['a', 'b', 'a']
    """
    is_empty = False
    while not is_empty:
        is_empty = True
        for item in iterator_fn():
            is_empty = False
            yield item


def sample_iterators(
    iterators: Sequence[Callable[[], Iterable[Item]]], ratios: Sequence[float], infinite: bool = True
) -> Iterator[Item]:
    """Draws each item from one of the iterators that the callables return, in proportion to `ratios`.

    Args:
        iterators: Each starts a pass over one source.
        ratios: The weight of each source.
        infinite: Whether a source starts again when it runs out.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> sorted(tfrecord.sample_iterators([lambda: "ab", lambda: "c"], [2, 1], infinite=False))
        ['a', 'b', 'c']
    """
    if len(iterators) != len(ratios) or min(ratios, default=0) < 0 or not sum(ratios) > 0:
        raise ValueError(f"expected a weight for each source, none negative and not all 0; found {ratios}")
    live = [(cycle(make) if infinite else iter(make()), w) for make, w in zip(iterators, ratios) if w]
    while live:
        *bounds, total = accumulate(weight for _, weight in live)
        while True:
            choice = bisect_right(bounds, np.random.random() * total)
            try:
                item = next(live[choice][0])
            except StopIteration:
                break
            yield item
        del live[choice]


def shuffle_iterator(iterator: Iterable[Item], queue_size: int) -> Iterator[Item]:
    """Mixes items through a buffer of `queue_size`.

    Args:
        iterator: The items.
        queue_size: How many are held back.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> sorted(tfrecord.shuffle_iterator(range(5), 3))
        [0, 1, 2, 3, 4]
    """
    items = iter(iterator)
    held = list(islice(items, max(1, queue_size)))
    for item in items:
        place = int(np.random.random() * len(held))
        held[place], item = item, held[place]
        yield item
    for place in np.random.permutation(len(held)).tolist():
        yield held[place]
