"""A pass over an iterable dataset, directly or in a stock DataLoader's worker."""

from typing import Any, Self

from torch.utils.data import get_worker_info

from ..._adapters.accelerate import refuse_losses
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Mark
from ..._engine.running import Reader, run
from ..._engine.running.marks import decode_mark, encode_mark, meaning_of_marks
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from .epochs import EpochClock
from .replays import note_finished_pass

_STATE_VERSION = 1


def begin_pass(plan: Plan, clock: EpochClock, shard: Shard) -> "Pass":
    refuse_losses(plan)
    worker = get_worker_info()
    place = (worker.id, worker.num_workers) if worker else (0, 1)
    reader = Reader(shard, *place, keeps_count=shard.world_size > 1 and shard.remainder != "keep")
    return Pass(plan, clock, reader)


class Pass:
    """It has the state methods that torchdata's StatefulDataLoader looks for."""

    def __init__(self, plan: Plan, clock: EpochClock, reader: Reader) -> None:
        self._plan, self._clock, self._reader = plan, clock, reader
        self._start(clock.begin_pass(), 0)

    def _start(self, epoch: int, done: Mark) -> None:
        self._epoch, self._done, self._is_finished = epoch, done, False
        self._steps = run(self._plan, Cursor(epoch), self._reader, after=done)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        for item in self._steps:
            self._done = item[3]
            return item[0]
        if self._done and not self._is_finished:
            self._is_finished = True
            note_finished_pass(self._plan, self._reader.shard, self._epoch, self._clock)
        raise StopIteration

    def close(self) -> None:
        self._steps.close()

    def _identity(self) -> dict[str, Any]:
        reader, batching = self._reader, self._plan.batching
        layout = [reader.shard.world_size, reader.workers, batching.size if batching else 1]
        identity = {"version": _STATE_VERSION, "data": self._plan.fingerprint, "layout": layout}
        if not self._plan.is_counted:  # Each rank has come a different way.
            identity |= {"rank": reader.shard.rank, "pipeline": meaning_of_marks(self._plan)}
        return identity

    def state_dict(self) -> dict[str, Any]:
        return {**self._identity(), "epoch": self._epoch, "steps": encode_mark(self._done)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in self._identity().items():
            if state.get(name) != value:
                remedy = "; to change ranks, workers or batch size, use Loader" * (
                    name == "layout" and self._plan.is_counted
                )
                raise ValueError(
                    f"this state is for another {name}: expected {value}, found {state.get(name)}{remedy}"
                )
        self.close()
        self._start(state["epoch"], decode_mark(state["steps"]))
        self._clock.resume_in(self._epoch)
