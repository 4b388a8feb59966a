"""Numbers a dataset's passes, although PyTorch never tells it when one begins."""

import operator
import weakref
from typing import Any

import numpy as np

from ..._engine.shared_ints import SharedInts
from ..._order.hashing import key_of

_NEXT, _ASSIGNED, _GENERATION, _ASSIGNED_SINCE, _FIRST_NOTICE = range(5)
_NOTICES = 64


class EpochClock:
    """Setting a clock also sets those made from it."""

    def __init__(self, parent: "EpochClock | None" = None) -> None:
        self._ints = SharedInts(_FIRST_NOTICE + 2 * _NOTICES)
        self._parents: list[EpochClock] = []  # Keeps the chains to the sources alive.
        self._passes_in_worker = 0
        self._children: weakref.WeakSet[EpochClock] = weakref.WeakSet()
        if parent:
            self.follow(parent)

    def follow(self, parent: "EpochClock") -> None:
        """Makes `parent.set` reach this clock."""
        self._parents.append(parent)
        parent._children.add(self)
        if parent.generation:
            self.set(parent.assigned)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_children": None, "_passes_in_worker": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _children=weakref.WeakSet())
        for parent in self._parents:
            parent._children.add(self)

    @property
    def upcoming(self) -> int:
        return int(self._ints.array[_NEXT])

    @property
    def assigned(self) -> int:
        """The epoch last given to `set`."""
        return int(self._ints.array[_ASSIGNED])

    @property
    def generation(self) -> int:
        """How often `set` has been called."""
        return int(self._ints.array[_GENERATION])

    def has_kept(self, epoch: int, generation: int) -> bool:
        """Whether `set` has named no other epoch since that generation."""
        is_same = self.assigned == epoch and int(self._ints.array[_ASSIGNED_SINCE]) <= generation
        return is_same or self.generation == generation

    def set(self, epoch: int) -> None:
        if not 0 <= operator.index(epoch) < 2**62:
            raise ValueError(f"an epoch must not be negative, found {epoch}")
        ints = self._ints.array
        if ints[_ASSIGNED] != epoch:
            ints[_ASSIGNED_SINCE] = ints[_GENERATION]
        ints[_NEXT] = ints[_ASSIGNED] = epoch
        ints[_GENERATION] += 1
        for child in list(self._children):
            child.set(epoch)

    def resume_in(self, epoch: int) -> None:
        self._ints.array[_NEXT] = epoch + 1

    def begin_pass(self) -> int:
        """The new pass's epoch. All the workers of one DataLoader pass get the same one.

        Each worker works out the same token for the pass, and the first to arrive posts the token with the
        epoch. Two that arrive together post the same thing, so nobody locks or waits.
        """
        ints, launch = self._ints.array, self._ints.launch
        epoch = int(ints[_NEXT])
        if launch:
            token = key_of(launch, self._passes_in_worker) >> 1
            notice = _FIRST_NOTICE + 2 * ((launch + self._passes_in_worker * 17) % _NOTICES)
            self._passes_in_worker += 1
            if ints[notice] == token:
                return int(ints[notice + 1])
            ints[notice + 1] = epoch
            ints[notice] = token
        ints[_NEXT] = epoch + 1
        return epoch


class VisitCounter:
    """Epochs for a map-style dataset, which has no passes: a record's n-th reading is in epoch n."""

    def __init__(self, size: int) -> None:
        self._visits = SharedInts(size, np.uint16)

    def epochs(self, positions: np.ndarray) -> np.ndarray:
        visits = self._visits.array
        epochs = visits[positions].astype(np.int64)
        visits[positions] += 1
        return epochs
