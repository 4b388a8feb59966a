"""The steps of an order. Each maps positions in its output to positions in its input.

`boundaries` takes the positions where storage blocks begin in the input, ending with its size, and gives
the same for the output.
"""

import copy
import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .hashing import key_of, keys_for
from .intervals import Intervals
from .permutation import SMALL, permute
from .runs import expanded

STRETCHES_PER_WINDOW = 32


def repeats_in(values: np.ndarray) -> np.ndarray | None:
    """For each value, how many earlier ones equal it. None if none does."""
    if (values[1:] > values[:-1]).all():
        return None
    order = values.argsort(kind="stable")
    is_new = np.append(True, np.diff(values[order]) != 0)
    if is_new.all():
        return None
    places, repeats = np.arange(len(values)), np.empty(len(values), np.uint32)
    repeats[order] = places - np.maximum.accumulate(places * is_new)
    return repeats


class Stage(ABC):
    size: int
    inner_stages: tuple["Stage", ...] = ()
    """Those of the orders that this stage is made of."""

    @property
    def has_repeats(self) -> bool:
        """Whether two positions may have one input."""
        return False

    @abstractmethod
    def inputs(self, positions: np.ndarray, epoch: int) -> np.ndarray: ...

    @abstractmethod
    def signature(self) -> tuple[object, ...]:
        """Equal for stages that give the same order."""

    def boundaries(self, before: np.ndarray) -> np.ndarray | None:
        return None

    def seeded(self, seed: int) -> "Stage":
        """This stage under a shuffle with that seed."""
        return self

    def reseeded(self, seed: int) -> "Stage":
        """This stage with another default seed, in a pipeline that was given none."""
        return self.seeded(seed)

    def released(self) -> "Stage":
        """This stage as releases before 0.3.0 had it, for the epoch that one of their states is in."""
        return self

    def repeats(self, positions: np.ndarray, epoch: int) -> np.ndarray | int:
        """For each position, a number that differs among those with one input, and is 0 for the first."""
        return 0


class Ranges(Stage):
    def __init__(self, starts: list[int], stops: list[int]) -> None:
        self._runs = Intervals(starts, stops)
        self.size = self._runs.size

    def inputs(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        return self._runs[positions]

    def signature(self) -> tuple[object, ...]:
        return "ranges", self._runs.starts.tolist(), self._runs.stops.tolist()

    @property
    def has_repeats(self) -> bool:
        return bool((self._runs.starts[1:] < self._runs.stops[:-1]).any())

    def repeats(self, positions: np.ndarray, epoch: int) -> np.ndarray | int:
        if not self.has_repeats:
            return 0
        runs = self._runs
        inputs = runs[positions][:, None]
        is_earlier = runs.firsts[1:] <= positions[:, None]
        return (is_earlier & (runs.starts <= inputs) & (inputs < runs.stops)).sum(axis=1)

    def boundaries(self, before: np.ndarray) -> np.ndarray:
        runs = zip(self._runs.starts, self._runs.stops, self._runs.firsts)
        inside = [before[(before > start) & (before < stop)] - start + first for start, stop, first in runs]
        return np.unique(np.concatenate([self._runs.firsts, *inside]))


class Pick(Stage):
    def __init__(self, indices: np.ndarray, ranks: np.ndarray | int = 0) -> None:
        """Where other ranks may pick the same inputs, `ranks` is this one's number, or one for each index."""
        self.indices, self.size, self._ranks = indices, len(indices), ranks

    def inputs(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        return self.indices[positions]

    @cached_property
    def _repeats(self) -> np.ndarray | None:
        return repeats_in(self.indices)

    @property
    def has_repeats(self) -> bool:
        return self._repeats is not None

    def repeats(self, positions: np.ndarray, epoch: int) -> np.ndarray | int:
        ranks = self._ranks if isinstance(self._ranks, int) else self._ranks[positions].astype(np.int64)
        return (ranks << 32) + (0 if self._repeats is None else self._repeats[positions].astype(np.int64))

    def signature(self) -> tuple[object, ...]:
        return "pick", hashlib.blake2b(self.indices.astype("<i8").tobytes(), digest_size=16).hexdigest()

    def boundaries(self, before: np.ndarray) -> np.ndarray | None:
        return None if (np.diff(self.indices) < 0).any() else np.unique(self.indices.searchsorted(before))


@dataclass
class Part(Stage):
    """A run of one fixed permutation. `in_file_order` lists the same members so that blocks are read once."""

    whole: int
    start: int
    size: int
    seed: int
    in_file_order: bool

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_sorted"}

    @cached_property
    def _sorted(self) -> Pick:
        return Pick(np.sort(self._members(np.arange(self.size))))

    def _members(self, positions: np.ndarray) -> np.ndarray:
        return permute(positions + self.start, self.whole, key_of("split", self.seed))

    def inputs(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        return self._sorted.indices[positions] if self.in_file_order else self._members(positions)

    def signature(self) -> tuple[object, ...]:
        return "part", self.start, self.size, self.seed, self.in_file_order

    def boundaries(self, before: np.ndarray) -> np.ndarray | None:
        return self._sorted.boundaries(before) if self.in_file_order else None


@dataclass
class FullShuffle(Stage):
    size: int
    seed: int

    def inputs(self, positions: np.ndarray, epoch: int) -> np.ndarray:
        return permute(positions, self.size, key_of("shuffle", self.seed, epoch))

    def signature(self) -> tuple[object, ...]:
        return "shuffle", self.seed

    def reseeded(self, seed: int) -> "FullShuffle":
        return FullShuffle(self.size, seed)


class WindowShuffle(Stage):
    """Blocks in a shuffled order, then each window of that sequence permuted.

    `blocks` is their boundaries, or their length where storage does not decide it. `stretches` is finer
    boundaries, which take their place where a reader's window would mix too few places of the data.
    """

    def __init__(
        self, size: int, seed: int, window: int, blocks: np.ndarray | int, stretches: np.ndarray | None = None
    ) -> None:
        self.size, self.seed, self.window, self._blocks = size, seed, window, blocks
        self.stretches = stretches
        self._latest: tuple[tuple[int, int], Intervals] | None = None

    def inputs(self, positions: np.ndarray, epoch: int, cuts: np.ndarray | None = None) -> np.ndarray:
        """No window crosses one of the `cuts`, so readers that part there share one stretch at most."""
        edges = np.concatenate([[0], [] if cuts is None else cuts, [self.size]]).astype(np.int64)
        run = edges.searchsorted(positions, "right") - 1
        offsets = (positions - edges[run]) % self.window
        starts, first, window_of = np.unique(positions - offsets, return_index=True, return_inverse=True)
        sizes = np.minimum(self.window, edges[run[first] + 1] - starts)
        keys = keys_for(key_of("window", self.seed, epoch), starts)
        if self.window <= SMALL // 8:
            places = np.arange(self.window)
            hashes = keys_for(0, keys[:, None] + places.astype(np.uint64))
            hashes[places >= sizes[:, None]] = np.iinfo(np.uint64).max
            offsets = hashes.argsort(axis=1)[window_of, offsets]
        else:
            for number, (size, key) in enumerate(zip(sizes.tolist(), keys.tolist())):
                rows = window_of == number
                offsets[rows] = permute(offsets[rows], size, key)
        return self._through_blocks(starts[window_of] + offsets, epoch, readers=len(edges) - 1)

    def _through_blocks(self, positions: np.ndarray, epoch: int, readers: int) -> np.ndarray:
        key, blocks = key_of("blocks", self.seed, epoch), self._blocks
        # A rotation moves the boundaries, so even within one block ranks get other records each epoch.
        turn = key % max(1, self.size)
        if isinstance(blocks, int):
            count = self.size // blocks
            whole = positions < count * blocks
            block, offset = np.divmod(positions[whole], blocks)
            positions[whole] = permute(block, count, key) * blocks + offset
            return (positions + turn) % self.size
        latest = self._latest
        if latest is None or latest[0] != (epoch, readers):
            if self.stretches is not None and (readers > 1 or self.size > self.window):
                blocks = stretches_of(self.stretches, min(self.window, self.size // readers))
            order = permute(np.arange(len(blocks) - 1), len(blocks) - 1, key)
            self._latest = latest = (epoch, readers), Intervals(blocks[order], blocks[order + 1])
        return latest[1][(positions + turn) % self.size]

    def signature(self) -> tuple[object, ...]:
        return "window", self.seed, self.window, Pick(np.atleast_1d(self._blocks)).signature()

    def reseeded(self, seed: int) -> "WindowShuffle":
        other = copy.copy(self)
        other.seed, other._latest = seed, None
        return other

    def released(self) -> "WindowShuffle":
        return WindowShuffle(self.size, self.seed, self.window, self._blocks)


def stretches_of(boundaries: np.ndarray, window: int) -> np.ndarray:
    """With more boundaries, which cut each block into equal stretches of which a window holds enough."""
    lengths = np.diff(boundaries)
    counts = -(-lengths // max(1, window // STRETCHES_PER_WINDOW))
    within = expanded(np.zeros_like(counts), counts) * lengths.repeat(counts) // counts.repeat(counts)
    return np.append(boundaries[:-1].repeat(counts) + within, boundaries[-1])
