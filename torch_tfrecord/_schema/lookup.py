"""Gives texts and integers their ids, on either engine."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from .. import _native
from .fingerprints import fingerprints

UNKNOWN = -1


class Lookup:
    """A value's id is its place among `words` or, after those, the bucket of its fingerprint.

    Hashing alone is a lookup with no words. An integer stands for its decimal text.
    """

    def __init__(self, words: Sequence[bytes], buckets: int) -> None:
        self.words, self.buckets = words, buckets

    def ids(self, values: Sequence[bytes] | np.ndarray) -> np.ndarray:
        """`UNKNOWN` for a value that is no word, if there are no buckets."""
        texts = [b"%d" % value for value in values.tolist()] if isinstance(values, np.ndarray) else values
        places = self._places
        ids = np.array([places.get(text, UNKNOWN) for text in texts], np.int64)
        if self.buckets:
            others = np.flatnonzero(ids == UNKNOWN)
            hashes = fingerprints([texts[place] for place in others.tolist()])
            ids[others] = len(self.words) + (hashes % np.uint64(self.buckets)).astype(np.int64)
        return ids

    @cached_property
    def _places(self) -> dict[bytes, int]:
        return {word: place for place, word in enumerate(self.words)}

    @cached_property
    def native(self) -> object:
        offsets = np.fromiter(accumulate(map(len, self.words), initial=0), np.int64, len(self.words) + 1)
        return _native.core.lookup(b"".join(self.words), offsets, self.buckets)

    def __reduce__(self) -> tuple[type, tuple]:
        return Lookup, (self.words, self.buckets)
