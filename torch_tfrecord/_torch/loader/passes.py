"""Where a Loader is: which pass its state speaks of, and where the next pass begins."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ..._engine.plan.stages import Mark
from ..._order.schedule import Cursor, Schedule
from ..datasets.epochs import EpochClock

_MOST_UNTRAINED = 16
"""Lightning fetches one batch ahead of its training step, so this many positions are ample."""


@dataclass(eq=False)
class Pass:
    start: Cursor
    schedule: Schedule | None
    """None if a count of steps does not say how far the pass has come."""
    trained: Callable[[], int] | None = None
    """Under Lightning, how many of the batches handed out have been trained on."""
    steps: int = 0
    is_open: bool = True
    first_generation: int = 0
    generation: int = 0
    """The clock's, when the pass began and when it last handed out a batch."""
    interrupted: "Pass | None" = None
    """The pass that was under way when this one began."""
    is_complete: bool = False
    recent: deque[tuple[tuple[Mark, ...], int]] = field(default_factory=lambda: deque(maxlen=_MOST_UNTRAINED))
    """Without a schedule: a cursor's marks and turn, after each of the last few steps."""

    def note(self, mark: Mark, worker: int, workers: int) -> None:
        marks = self.recent[-1][0] if self.recent else self.start.marks or (None,) * workers
        self.recent.append(((*marks[:worker], mark, *marks[worker + 1 :]), (worker + 1) % workers))

    @property
    def position(self) -> Cursor:
        steps = min(self.steps, self.trained()) if self.trained else self.steps
        if self.schedule:
            return self.schedule.advanced(self.start, steps)
        if self.is_complete and steps == self.steps:
            return Cursor(self.start.epoch + 1)
        if self.steps - steps >= len(self.recent):
            return self.start
        marks, turn = self.recent[steps - self.steps - 1]
        return self.start._replace(marks=marks, turn=turn)


class Passes:
    """A second iterator may be a peek, or the real pass after a peek whose iterator was kept.

    It takes the state over from an open pass at its second batch, and gives it back if it is dropped without
    having come further. Whenever the earlier pass goes on, the state and the count of epochs are that one's.
    """

    def __init__(self, clock: EpochClock) -> None:
        self.clock = clock
        self._loaded: tuple[Cursor, int] | None = None
        self._leading: Pass | None = None
        self._latest: Pass | None = None

    @property
    def is_fresh(self) -> bool:
        return not (self._latest or self._loaded or self.clock.generation)

    def load(self, cursor: Cursor) -> None:
        self.clock.resume_in(cursor.epoch - 1)
        self._loaded, self._leading = (cursor, self.clock.generation), None

    def _loaded_cursor(self) -> Cursor | None:
        """None once `set_epoch` has named another epoch."""
        cursor, generation = self._loaded or (None, 0)
        return cursor if cursor and self.clock.has_kept(cursor.epoch, generation) else None

    def current(self) -> Pass | None:
        """The pass that the state speaks of. None after `set_epoch` or a load, which speak of the next."""
        leading = self._leading
        if leading is None or self._loaded_cursor():
            return None
        if leading.generation == self.clock.generation:
            return leading
        # Lightning may name the epoch of a pass that it has already begun.
        is_awaited = leading.trained and (leading.is_open or not leading.trained())
        return (
            leading if is_awaited and self.clock.has_kept(leading.start.epoch, leading.generation) else None
        )

    def next_start(self) -> Cursor:
        if (current := self.current()) and current.trained and not current.trained():
            return current.start  # Lightning has trained on nothing of it, so it was a peek.
        return self._loaded_cursor() or Cursor(self.clock.upcoming)

    def position(self) -> Cursor:
        if (current := self.current()) and (cursor := current.position).epoch == current.start.epoch:
            return cursor
        return self.next_start()  # Another loader of the dataset may have made a pass since.

    def begin(self, new: Pass) -> None:
        current = self.current()
        new.interrupted = current if current and current.is_open else None
        new.first_generation = new.generation = self.clock.generation
        if not new.interrupted or new.interrupted.steps <= 1:
            self._leading = new
        self._loaded, self._latest = None, new
        self.clock.resume_in(new.start.epoch)

    def step(self, own: Pass) -> None:
        own.steps += 1
        own.generation = self.clock.generation
        if own.steps > 1:
            self._leading = own
        if self._latest is not own:
            self._latest = own
            if own.generation == own.first_generation:
                self.clock.resume_in(own.start.epoch)

    def end(self, own: Pass, is_complete: bool) -> None:
        if not own.is_open:
            return
        own.is_open, earlier, own.interrupted = False, own.interrupted, None
        if is_complete:
            self._leading, own.is_complete = own, True
        elif self._leading is own and earlier and earlier.is_open and own.steps <= earlier.steps:
            self._leading = earlier
