"""One pass of a Loader, and which of several its state speaks of. docs/distributed.md has the model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ..._adapters.callers import ForLoop
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Mark
from ..._engine.plan.variants import places_at, source_names
from ..._engine.running.marks import meaning_of_marks
from ..._order.hashing import key_of
from ..._order.schedule import Cursor, Schedule
from ..datasets.epochs import EpochClock
from ..datasets.passes import Pass
from .sampling import Draw, Sampling
from .state import Owner, State, StateDict, encode_state
from .statistics import SourceStats


@dataclass(eq=False)
class LoaderPass(Pass):
    """It also holds what its Loader was given when it began, and knows its position."""

    workers: int
    sampling: Sampling | None
    wrapped: list[Plan]
    """Those of our datasets that are read through a wrapper."""
    seed: int | None
    saved_draw: str = ""
    """The digest of the sampler's draw in the state that this pass goes on from."""
    _marked: Cursor | None = field(default=None, init=False)

    @cached_property
    def draw(self) -> Draw | None:
        seed = self.seed or self.start.seed
        return self.sampling.draw(self.given.order.size, seed, self.start.epoch) if self.sampling else None

    @cached_property
    def plan(self) -> Plan:
        plan = self.given.at(self.start)
        return self.draw.applied(plan) if self.draw else plan

    @cached_property
    def schedule(self) -> Schedule:
        return self.plan.schedule(self.shard, self.workers)

    @cached_property
    def steps(self) -> int | None:
        """From its start to its end. None if it has no end, or only reading can tell."""
        return self.schedule.steps_left(self.start) if self.given.is_counted else None

    def note_mark(self, worker: int, mark: Mark) -> None:
        """After a filter, a worker's mark takes the place of a count of steps."""
        marks = (self._marked or self.start).marks or (None,) * self.workers
        marks = (*marks[:worker], mark, *marks[worker + 1 :])
        self._marked = self.start._replace(marks=marks, turn=(worker + 1) % self.workers)

    @property
    def position(self) -> "Position":
        return Position(self, self.done, self._marked)

    def fingerprint(self, cursor: Cursor) -> str:
        own = f"-{self.sampling.signature(self.seed or cursor.seed):016x}" if self.sampling else ""
        return self.given.at(cursor).fingerprint + own

    @property
    def wrapped_digest(self) -> str:
        return f"{key_of(*(plan.fingerprint for plan in self.wrapped)):x}" if self.wrapped else ""

    @property
    def draw_digest(self) -> str:
        """Empty for a sampler that splits itself over ranks, since a state is the same on all of them."""
        return self.draw.digest if self.sampling and not self.sampling.ranks and self.draw else ""

    @property
    def owner(self) -> Owner | None:
        """Who can resume this pass, if each rank comes a way of its own."""
        plan, owner = self.given, {"rank": self.shard.rank, "ranks": self.shard.world_size}
        if not plan.is_counted:
            return {**owner, "workers": self.workers, "pipeline": meaning_of_marks(plan.at(self.start))}
        may_drift = self.shard.remainder == "keep" and not self.sampling
        return dict(owner) if may_drift and plan.schedule(self.shard, 1).ranks_drift else None

    def starting_at(self, cursor: Cursor, saved_draw: str = "") -> "LoaderPass":
        return replace(self, start=cursor, saved_draw=saved_draw)


class Position(NamedTuple):
    """A point in a pass. Noting one costs next to nothing, since the cursor is worked out on demand."""

    own: LoaderPass
    done: int
    marked: Cursor | None
    """After a filter, where steps say nothing: how far each worker had come."""

    @property
    def cursor(self) -> Cursor:
        own = self.own
        if own.is_complete and self.done == own.done:
            return own.start.start_of(own.start.epoch + 1)
        if not self.done:
            return own.start
        return self.marked or own.schedule.advanced(own.start, self.done)

    def state_dict(self) -> StateDict:
        own, cursor = self.own, self.cursor
        draw = "" if not cursor.is_under_way else own.draw_digest if self.done else own.saved_draw
        state = State(cursor, own.fingerprint(cursor), own.owner, own.wrapped_digest, draw)
        places, is_exact = places_at(own.given, cursor, own.shard, own.workers)
        return encode_state(state._replace(places=places if is_exact else None))

    def sources(self) -> list[SourceStats]:
        """Of a mixture: how much each source has given."""
        plan, cursor = self.own.given, self.cursor
        if not plan.is_mixed:
            return []
        places = places_at(plan, cursor, self.own.shard, self.own.workers)[0]
        counts = [places[name].drawn for name in source_names(plan, cursor.seed)]
        sizes = [max(1, part.order.size) for part in plan.source.parts]
        return [SourceStats(count, count / size) for count, size in zip(counts, sizes)]


@dataclass(eq=False)
class Loop:
    """Someone's loop over a Loader."""

    own: LoaderPass
    statement: ForLoop | None
    """None if the batches are taken with `next`, from an iterator that its holder may have forgotten."""
    first_generation: int
    generation: int
    """The clock's, when the pass began and when it last handed out a batch."""
    overtaken: int = 0
    """How many whole passes have run since then."""

    @property
    def is_running(self) -> bool:
        return self.statement is not None and self.statement.is_running()

    @property
    def is_peek(self) -> bool:
        return self.own.done <= 1 and not self.own.is_complete and not self.is_running


class Passes:
    """Knows where a Loader's next pass begins, and which position is its state."""

    def __init__(self, clock: EpochClock) -> None:
        self._clock = clock
        self.trained: Callable[[], Callable[[], Position | None] | None] = type(None)
        """A weak reference to what gives the position of a framework's own training pass."""
        self._loaded: tuple[Position, int] | None = None
        self._first_after_load: Loop | None = None
        self._open: list[Loop] = []
        """The one that handed out a batch last is last."""
        self._latest: Loop | None = None
        self._ended: tuple[Position, int] | None = None

    def __getstate__(self) -> dict[str, object]:
        """A copy has the same state and the same next pass, but none of the loops."""
        copy, position = Passes(self._clock), self.position()
        copy._loaded = self._loaded if self.loaded else None
        copy._ended = position and (position, self._clock.generation)
        return vars(copy)

    @property
    def is_fresh(self) -> bool:
        return not (self._latest or self._loaded or self._clock.generation)

    def load(self, position: Position) -> None:
        self._clock.resume_in(position.cursor.epoch - 1)
        self._clock.go_on_from(position.cursor)
        self._loaded, self._first_after_load = (position, self._clock.generation), None
        self._open, self._ended, self.trained = [], None, type(None)

    def hand_back(self, position: Position | None) -> None:
        """A framework has stopped training there."""
        self.trained, self._ended = type(None), position and (position, self._clock.generation)

    @property
    def loaded(self) -> Position | None:
        """Where the next pass begins, until a pass goes on from there or `set_epoch` names another epoch."""
        if not self._loaded or (self._first_after_load and not self._first_after_load.is_peek):
            return None
        position, generation = self._loaded
        return position if self._clock.has_kept(position.cursor.epoch, generation) else None

    def position(self) -> Position | None:
        """What the state speaks of, or None for the start of the next pass."""
        if (trained := self.trained()) and (position := trained()):
            return position
        if self.loaded and not self._first_after_load:
            return self.loaded
        if loops := [loop for loop in self._open if loop.generation == self._clock.generation]:
            running = [loop for loop in loops if loop.is_running] if len(loops) > 1 else []
            if running:
                return min(running, key=lambda loop: loop.own.start.epoch).own.position
            return ([loop for loop in loops if loop.own.done > 1] or loops)[-1].own.position
        if self._ended and self._ended[1] == self._clock.generation and self._ended[0].cursor.is_under_way:
            return self._ended[0]
        return self.loaded

    def begin(self, own: LoaderPass, statement: ForLoop | None) -> Loop:
        loop = Loop(own, statement, self._clock.generation, self._clock.generation)
        if self.loaded and not self._first_after_load:
            self._first_after_load = loop
        else:
            self._loaded = self._first_after_load = None
        self._open.append(loop)
        self._latest = loop
        self._clock.resume_in(own.start.epoch)
        return loop

    def step(self, loop: Loop) -> None:
        loop.generation = self._clock.generation
        if loop is not self._latest:
            self._open = [*(each for each in self._open if each is not loop), loop]
            self._go_back_to(loop)
        if loop.own.is_complete and loop.statement is None:
            self.end(loop)  # Nobody need ask for more once they know the length.

    def _go_back_to(self, loop: Loop) -> None:
        """The passes that came and went in the middle of this one do not count as epochs."""
        self._latest, loop.overtaken = loop, 0
        if loop.first_generation == self._clock.generation and not self.loaded:
            epochs = [each.own.start.epoch for each in self._open if each.generation == loop.generation]
            self._clock.resume_in(max(epochs, default=loop.own.start.epoch))

    def end(self, loop: Loop) -> None:
        if loop not in self._open:
            return
        if loop is not self._latest and loop.statement and loop.statement.is_in_this_call():
            self._go_back_to(loop)
        self._open.remove(loop)
        if loop is not self._latest:
            return
        self._ended = loop.own.position, loop.generation
        if loop.own.done > 1 or loop.own.is_complete:
            for each in self._open:
                each.overtaken += loop.own.is_complete
            self._open = [
                each for each in self._open if each.is_running or not (each.is_peek or each.overtaken > 1)
            ]
