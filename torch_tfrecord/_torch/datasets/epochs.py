"""Numbers a dataset's passes, although PyTorch never tells it when one begins, and picks default seeds."""

import operator
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..._adapters.ranks import group_shard, require_same_pass
from ..._adapters.stock_loaders import launch_listeners, passes_of_worker, watch_passes, worker_launch
from ..._adapters.transformers import resumed_step
from ..._engine.plan.plan import Plan
from ..._engine.shared_ints import SharedInts
from ..._order.hashing import key_of, scramble
from ..._order.mixture import Origin
from ..._order.schedule import Cursor
from ..._order.shard import Shard

_NEXT, _ASSIGNED, _GENERATION, _ASSIGNED_SINCE, _PEEK_ENDS, _HAS_PEEKED = range(6)
_SEED, _PIPELINE, _IS_SEED_LOADED, _IS_SEED_USED, _LAUNCH = range(6, 11)
_DIGEST, _FIRST_NOTICE = slice(11, 14), 14
"""A worker's digest of its pass, and the two ranks to compare that with."""
_NOTICES = 64
LAST_WATCHED_STEP = 100
"""A pass that is left before this many batches may be one rank's look at the data."""

_clocks: "weakref.WeakSet[EpochClock]" = weakref.WeakSet()
_next_seeds: dict[int, int] = {}
"""For each unseeded pipeline that this process has read: the seed for the next one that is equal to it."""


class EpochClock:
    """Setting a clock also sets those made from it."""

    def __init__(self, parent: "EpochClock | None" = None) -> None:
        self._ints = SharedInts(_FIRST_NOTICE + 2 * _NOTICES)
        self._parents: list[EpochClock] = []  # Keeps the chains to the sources alive.
        self._begun = 0, 0
        """In a worker: the latest pass of its DataLoader that began one here, and how many that began."""
        self._children: weakref.WeakSet[EpochClock] = weakref.WeakSet()
        self._origin: Origin | None = None
        _clocks.add(self)
        if parent:
            self.follow(parent)

    def follow(self, parent: "EpochClock") -> None:
        """Makes `parent.set` reach this clock."""
        self._parents.append(parent)
        parent._children.add(self)
        if parent.generation:
            self.set(parent.assigned)

    def twin(self) -> "EpochClock":
        twin = EpochClock()
        for parent in self._parents:
            twin.follow(parent)
        twin._ints.array[:] = self._ints.array
        return twin

    def __getstate__(self) -> dict[str, object]:
        seeds = dict(_next_seeds) if worker_launch() else {}  # A forked worker inherits them.
        return {**vars(self), "_children": None, "_begun": (0, 0), "seeds": seeds}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _next_seeds.update(state.pop("seeds"))
        vars(self).update(state, _children=weakref.WeakSet())
        _clocks.add(self)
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
        ints[_PEEK_ENDS] = 0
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
            # Counting this dataset's own passes would not do: in a chain, only some workers may reach it.
            outer = passes_of_worker()
            inner = self._begun[1] if self._begun[0] == outer else 0
            self._begun, token = (outer, inner + 1), key_of(launch, outer, inner) >> 1
            notice = _FIRST_NOTICE + 2 * ((launch + outer * 23 + inner * 17) % _NOTICES)
            if ints[notice] == token:
                return int(ints[notice + 1])
            ints[notice + 1] = epoch
            ints[notice] = token
        ints[_NEXT] = epoch + 1
        return epoch

    def seed_for(self, plan: Plan, shard: Shard) -> int:
        """The default seed, for a pipeline that needs a seed and was given none. Otherwise 0.

        A pipeline that is built anew for each epoch is always in epoch 0. So of the equal pipelines that a
        process reads past their first batch, each gets another seed. After `set` it is always the first.
        """
        ints = self._ints.array
        ints[_LAUNCH] = self._ints.launch
        if plan.is_seeded or not (plan.is_shuffled or plan.is_random):
            return 0
        first = int(os.environ.get("PL_GLOBAL_SEED") or 0)  # From Lightning's `seed_everything`.
        if self.generation and not ints[_IS_SEED_LOADED]:
            return first
        if not ints[_IS_SEED_USED] and not self._ints.launch:
            _settle_launches()
        if not ints[_IS_SEED_USED]:
            ints[_PIPELINE] = key_of(plan.likeness, shard.rank, shard.world_size, first) >> 1
            if not ints[_IS_SEED_LOADED]:
                ints[_SEED] = _next_seeds.get(int(ints[_PIPELINE]), first)
        return int(ints[_SEED])

    def start_of(self, epoch: int, plan: Plan, shard: Shard) -> Cursor:
        return Cursor(epoch, seed=self.seed_for(plan, shard), origin=self._origin)

    def go_on_from(self, cursor: Cursor) -> None:
        """Later epochs get the default seed and the mixture's origin of a loaded state."""
        ints, self._origin = self._ints.array, cursor.origin
        ints[_SEED], ints[_IS_SEED_LOADED], ints[_IS_SEED_USED] = cursor.seed, True, False

    def note_reading(self, seed: int) -> None:
        """A pass with this default seed has gone past its first batch. Only the main process can tell."""
        ints = self._ints.array
        if self._ints.launch:
            return
        ints[_HAS_PEEKED] = False
        if ints[_PIPELINE] and not ints[_IS_SEED_USED] and not self.generation:
            ints[_SEED], ints[_IS_SEED_USED] = seed, True
            # Each seed follows from the one before, so a run that resumes from a state goes on alike.
            _next_seeds[int(ints[_PIPELINE])] = key_of("next seed", seed) >> 33

    def post_digest(self, digest: int, neighbours: Sequence[int]) -> None:
        """For a worker, which cannot reach the other ranks. Its main process compares this with theirs."""
        self._ints.array[_DIGEST] = digest, *(neighbours or (-1, -1))

    def allow_peek(self, epoch: int) -> None:
        """Lets `note_peek` take back the pass that begins now."""
        self._ints.array[_PEEK_ENDS] = epoch + 1

    def note_peek(self, epoch: int) -> None:
        """A pass was left at its first batch, perhaps on this rank alone, so its epoch is still to come.

        A second peek in a row does count, since a loop of `next(iter(loader))` must get other batches.
        """
        ints = self._ints.array
        if ints[_NEXT] == ints[_PEEK_ENDS] == epoch + 1 and not ints[_HAS_PEEKED] and not self._ints.launch:
            ints[_NEXT], ints[_HAS_PEEKED] = epoch, True


@dataclass(eq=False)
class _Launch:
    """The workers of a stock DataLoader. They read ahead, so only its iterator knows of a peek."""

    number: int
    clocks: list[EpochClock]
    iterator: "weakref.ref[object]"
    ending: weakref.finalize | None = None

    def settle(self, last_attributes: dict[str, Any] | None = None, is_over: bool = False) -> None:
        """Tells the clocks what the workers did, once that is known."""
        iterator = self.iterator()
        counts = last_attributes or {} if iterator is None else vars(iterator)
        has_more = counts.get("_rcvd_idx", 0) < counts.get("_send_idx", 0)
        is_peek = has_more and counts["_num_yielded"] <= 1
        if self not in _launches or (is_peek and iterator is not None and not is_over):
            return
        _launches.remove(self)
        if self.ending:
            self.ending.detach()
        for clock in self._clocks_in_use():
            ints = clock._ints.array
            clock.note_peek(clock.upcoming - 1) if is_peek else clock.note_reading(int(ints[_SEED]))

    def _clocks_in_use(self) -> list[EpochClock]:
        return [clock for clock in self.clocks if clock._ints.array[_LAUNCH] == self.number]

    def begin_again(self) -> None:
        """Persistent workers are about to begin another pass."""
        self.settle(is_over=True)
        _launches.append(self)

    def compare_ranks(self) -> None:
        # Sorted, since ranks that left their digests in different orders would seem to differ.
        for digest, *neighbours in sorted(
            each._ints.array[_DIGEST].tolist() for each in self._clocks_in_use()
        ):
            if digest:
                require_same_pass(digest, neighbours if min(neighbours) >= 0 else ())


_launches: list[_Launch] = []


def _settle_launches() -> None:
    for launch in list(_launches):
        launch.settle()


def _watch_launch(iterator: _BaseDataLoaderIter, number: int) -> None:
    _settle_launches()
    _launches.append(launch := _Launch(number, list(_clocks), weakref.ref(iterator)))
    attributes = vars(iterator)
    # Holding the attributes of a persistent iterator could keep its DataLoader, and so itself, alive.
    if isinstance(attributes.get("_dataset"), IterableDataset) and not attributes.get("_persistent_workers"):
        launch.ending = weakref.finalize(iterator, launch.settle, attributes)
        launch.ending.atexit = False
    if group_shard():
        watch_passes(iterator, launch.begin_again, launch.compare_ranks, LAST_WATCHED_STEP)


launch_listeners.append(_watch_launch)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_launches.clear)


class VisitCounter:
    """Epochs for a map-style dataset, which has no passes: a record's n-th reading is in epoch n."""

    def __init__(self, size: int) -> None:
        self._visits, self._resumed_step = SharedInts(size, np.uint16), 0

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_resumed_step": resumed_step()}  # For a spawned worker, which has no Trainer.

    def epochs(self, positions: np.ndarray) -> np.ndarray:
        """A resumed Hugging Face Trainer has lost the counts, so it gets numbers that no earlier run had."""
        visits = self._visits.array
        epochs = visits[positions].astype(np.int64) + ((self._resumed_step or resumed_step()) << 16)
        visits[positions] += 1
        return epochs

    def draws(self, positions: np.ndarray, generation: int) -> np.ndarray:
        """Once `set_epoch` names the epoch: 0 for a record's first reading since that call, and then others.

        The high byte of a count says which call it is since, so that no process has to clear the counts.
        """
        visits, call = self._visits.array, generation % 255 + 1
        counts = np.where(visits[positions] >> 8 == call, visits[positions] & 255, 0).astype(np.uint64)
        visits[positions] = (call << 8) + counts % 255 + 1
        return scramble(counts) * (counts > 0)
