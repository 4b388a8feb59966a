"""Which record is at each position of an epoch."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .hashing import with_repeats
from .stages import STRETCHES_PER_WINDOW, FullShuffle, Part, Pick, Stage, WindowShuffle, stretches_of


@dataclass(frozen=True)
class Order:
    count: int
    """Of the source's records."""
    block_starts: np.ndarray | None = None
    """The first id of each storage block, then `count`. None where any record is as cheap as the next."""
    stages: tuple[Stage, ...] = ()

    @property
    def size(self) -> int:
        return self.stages[-1].size if self.stages else self.count

    @property
    def all_stages(self) -> list[Stage]:
        return [each for stage in self.stages for each in (*stage.inner_stages, stage)]

    @property
    def shuffles(self) -> list[FullShuffle | WindowShuffle]:
        return [stage for stage in self.all_stages if isinstance(stage, FullShuffle | WindowShuffle)]

    @property
    def window(self) -> int:
        return max((stage.window for stage in self.shuffles if isinstance(stage, WindowShuffle)), default=0)

    @property
    def stretched_window(self) -> int:
        """The window for which blocks are cut into stretches, or 0 if they stay whole."""
        shuffles = [stage for stage in self.stages if isinstance(stage, WindowShuffle)]
        return max((stage.window for stage in shuffles if stage.stretches is not None), default=0)

    def then(self, stage: Stage) -> "Order":
        return replace(self, stages=(*self.stages, stage))

    def changed(self, change: Callable[[Stage], Stage]) -> "Order":
        return replace(self, stages=tuple(map(change, self.stages)))

    def shuffled(
        self, seed: int, window: int | None, longest_block: int, splits_blocks: bool = False
    ) -> "Order":
        order, blocks = self.changed(lambda stage: stage.seeded(seed)), self.block_starts
        if window is None or (blocks is None and window >= self.size):
            return order.then(FullShuffle(self.size, seed))
        if blocks is not None and self.stages and isinstance(last := self.stages[-1], Pick):
            order = replace(self, stages=(*order.stages[:-1], Pick(np.sort(last.indices))))
        # They are cut before any selection, so that the reader knows where they lie in the files.
        stretches = stretches_of(blocks, window) if splits_blocks and blocks is not None else None
        for stage in order.stages:
            blocks = None if blocks is None else stage.boundaries(blocks)
            stretches = None if stretches is None else stage.boundaries(stretches)
        length = max(1, min(window // STRETCHES_PER_WINDOW, longest_block))
        return order.then(
            WindowShuffle(self.size, seed, window, length if blocks is None else blocks, stretches)
        )

    def part(self, start: int, size: int, seed: int) -> "Order":
        return self.then(Part(self.size, start, size, seed, in_file_order=self.block_starts is not None))

    def ids(
        self,
        positions: np.ndarray,
        epoch: int,
        cuts: np.ndarray | None = None,
        draws: np.ndarray | None = None,
    ) -> np.ndarray:
        """`cuts` are the positions where one reader's run ends and another's begins.

        `draws`, a uint64 for each position, is changed so that it tells apart the draws of one record. That
        of the first draw stays as it was.
        """
        for level, stage in enumerate(reversed(self.stages)):
            if draws is not None and np.any(repeats := stage.repeats(positions, epoch)):
                draws[:] = with_repeats(draws, np.asarray(repeats), level)
            if isinstance(stage, WindowShuffle):
                positions = stage.inputs(positions, epoch, cuts)
            else:
                positions = stage.inputs(positions, epoch)
            cuts = None  # An earlier shuffle must be the same for `take(n)` as for `skip(n)`.
        return positions

    def signature(self) -> list[object]:
        return [self.count, *(stage.signature() for stage in self.stages)]
