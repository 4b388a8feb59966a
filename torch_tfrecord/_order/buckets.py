"""Batches of records of like length.

Records are sorted into buckets once, and each bucket has its own batch size. A pass then permutes the
records within each bucket and the batches among themselves, so their number never changes.
"""

import hashlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from .hashing import key_of, with_repeats
from .intervals import Intervals
from .permutation import permute
from .stages import repeats_in
from .uneven_batches import Batches

_SPREAD = 1.1
"""A bucket chosen from the data goes down to its longest length over this, which pads by about 5%."""


@dataclass(frozen=True)
class BatchLimits:
    budget: int | None
    size: int | None
    boundaries: Sequence[int] | None

    @classmethod
    def checked(cls, budget: int | None, size: int | None, boundaries: Sequence[int] | None) -> "BatchLimits":
        budget, size = (None if limit is None else operator.index(limit) for limit in (budget, size))
        if min((limit for limit in (budget, size) if limit is not None), default=0) < 1:
            raise ValueError(
                f"batch_by_length needs a budget or a size of at least 1, found {budget} and {size}"
            )
        return cls(budget, size, None if boundaries is None else sorted(map(operator.index, boundaries)))

    def rows_for(self, longest: int, records: int) -> int:
        fitting = records if self.budget is None else self.budget // max(1, longest)
        return min(fitting, self.size or fitting)


def sort_into_buckets(
    ids: np.ndarray, lengths: np.ndarray, groups: np.ndarray, limits: BatchLimits
) -> dict[str, np.ndarray]:
    """The arrays that make `Buckets`. No bucket crosses one of `groups`, which run from 0 to `len(ids)`."""
    members = np.empty(len(ids), np.uint32 if ids.max(initial=0) < 2**32 else np.int64)
    buckets: list[tuple[int, int, int]] = []
    for group, (start, stop) in enumerate(pairwise(groups.tolist())):
        longest = int(lengths[start:stop].max())
        # NumPy sorts 16-bit keys in linear time.
        shortfalls = (longest - lengths[start:stop]).astype(np.min_scalar_type(longest))
        order = shortfalls.argsort(kind="stable")
        members[start:stop] = ids[start:stop][order]
        buckets += ((group, *bucket) for bucket in _buckets_of(shortfalls[order], longest, limits))
    group_of, sizes, rows = np.array(buckets, np.int64).reshape(-1, 3).T.copy()
    repeats = None if (ids[1:] > ids[:-1]).all() else repeats_in(members)
    arrays = {"members": members, "group_of": group_of, "sizes": sizes, "rows": rows, "groups": groups}
    return {**arrays, "repeats": np.empty(0, np.uint32) if repeats is None else repeats}


def _buckets_of(shortfalls: np.ndarray, longest: int, limits: BatchLimits) -> Iterator[tuple[int, int]]:
    """Each bucket's records and batch size. The records are sorted by how far short of `longest` they are."""
    start, total = 0, len(shortfalls)
    while start < total:
        length = longest - int(shortfalls[start])
        rows = limits.rows_for(length, total)
        if limits.boundaries is None:
            shortest = int(np.ceil(length / _SPREAD))
        else:
            shortest = max((each + 1 for each in limits.boundaries if each < length), default=0)
        size = int(shortfalls.searchsorted(shortfalls.dtype.type(longest - shortest), "right")) - start
        if limits.boundaries is None:  # Shorter records fill the last batch up.
            size = min(size + -size % rows, total - start)
        yield size, rows
        start += size


class Buckets(Batches):
    def __init__(self, arrays: Any, seed: int | None, is_windowed: bool, released: object = None) -> None:
        """`arrays` are those of `sort_into_buckets`. Without a seed, a group's longest records come first.

        `released` are the arrays of release 0.2.0, where those were others.
        """
        self._arrays, self._seed, self._released = arrays, seed, released
        self.window = int(np.diff(arrays["groups"]).max(initial=0)) if is_windowed else 0
        self._sizes, self._rows = np.array(arrays["sizes"]), np.array(arrays["rows"])
        self._first_members = self._sizes.cumsum() - self._sizes
        self._first_batches = np.append(0, (-(-self._sizes // self._rows)).cumsum())
        first_buckets = np.flatnonzero(np.diff(np.array(arrays["group_of"]), prepend=-1, append=-1))
        self._groups = self._first_batches[first_buckets]
        """The first batch of each group, then the count."""
        self.count, self.records = int(self._first_batches[-1]), int(self._sizes.sum())

    def sizes(self, numbers: np.ndarray, pass_number: int) -> np.ndarray:
        buckets, firsts = self._places(numbers, pass_number)
        return np.minimum(self._rows[buckets], self._sizes[buckets] - firsts)

    def ids(
        self, numbers: np.ndarray, rows: np.ndarray, pass_number: int, draws: np.ndarray | None
    ) -> np.ndarray:
        distinct, batch_of = np.unique(numbers, return_inverse=True)
        buckets, firsts = (each[batch_of] for each in self._places(distinct, pass_number))
        places = self._permuted("members", firsts + rows, buckets, self._sizes, pass_number)
        places += self._first_members[buckets]
        if draws is not None and len(self._arrays["repeats"]):
            draws[:] = with_repeats(draws, self._arrays["repeats"].take(places))
        return self._arrays["members"].take(places).astype(np.int64)

    def _places(self, numbers: np.ndarray, pass_number: int) -> tuple[np.ndarray, np.ndarray]:
        """Each batch's bucket, and where in that it begins."""
        if self._seed is not None and len(numbers):
            count = len(self._groups) - 1
            order = permute(np.arange(count), count, key_of("groups", self._seed, pass_number))
            numbers = Intervals(self._groups[order], self._groups[order + 1])[numbers]
            groups = self._groups.searchsorted(numbers, "right") - 1
            firsts, sizes = self._groups[groups], np.diff(self._groups)
            numbers = firsts + self._permuted("batches", numbers - firsts, groups, sizes, pass_number)
        buckets = self._first_batches.searchsorted(numbers, "right") - 1
        return buckets, (numbers - self._first_batches[buckets]) * self._rows[buckets]

    def _permuted(
        self, purpose: str, places: np.ndarray, owners: np.ndarray, sizes: np.ndarray, pass_number: int
    ) -> np.ndarray:
        """Each place, after a permutation of its owner's `sizes[owner]` places."""
        if self._seed is not None:
            for owner in np.unique(owners).tolist():
                own, key = owners == owner, key_of(purpose, self._seed, pass_number, owner)
                places[own] = permute(places[own], int(sizes[owner]), key)
        return places

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.blake2b(digest_size=16)
        for name in "group_of", "sizes", "rows":
            digest.update(np.array(self._arrays[name], "<i8").tobytes())
        sample = np.arange(0, self.records, max(1, self.records >> 16))
        digest.update(self._arrays["members"].take(sample).astype("<i8").tobytes())
        return digest.hexdigest()

    def signature(self) -> object:
        return "buckets", self._seed, self._digest

    def reseeded(self, seed: int) -> "Buckets":
        return self if self._seed is None else Buckets(self._arrays, seed, bool(self.window))

    def released(self) -> "Buckets":
        return self if self._released is None else Buckets(self._released, self._seed, bool(self.window))
