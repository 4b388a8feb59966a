"""Runs a pass over an iterable dataset, directly or in a stock DataLoader's worker."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, Self

from torch.utils.data import get_worker_info

from ..._adapters.accelerate import refuse_losses
from ..._adapters.stock_loaders import current_fetch
from ..._adapters.transformers import is_batched, refuse_under_trainer
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Item, Mark
from ..._engine.running import Reader, run
from ..._engine.running.marks import decode_mark, encode_mark, meaning_of_marks, read_stamp, stamp_of
from ..._order.schedule import Cursor
from ..._order.shard import Shard
from .epochs import LAST_WATCHED_STEP, EpochClock
from .passes import Pass

_STATE_VERSION = 2
"""Version 1 is that of releases before 0.3.0."""


def begin_pass(plan: Plan, clock: EpochClock, shard: Shard) -> "DatasetIterator":
    refuse_losses(plan)
    return DatasetIterator(Pass(plan, shard, clock.start_of(clock.begin_pass(), plan, shard), clock))


class DatasetIterator:
    """It has the state methods that torchdata's StatefulDataLoader looks for."""

    def __init__(self, own: Pass) -> None:
        worker, shard = get_worker_info(), own.shard
        place = (worker.id, worker.num_workers) if worker else (0, 1)
        self._reader = Reader(shard, *place, keeps_count=shard.world_size > 1 and shard.remainder != "keep")
        self._run(own, 0)

    def _run(self, own: Pass, done: Mark) -> None:
        self._pass, self._done = own, done
        own.begin()
        self._steps = _watched(run(own.given, own.start, self._reader, after=done), own)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        value, _, _, self._done = next(self._steps)
        return value

    def close(self) -> None:
        self._steps.close()

    def _identity(self, cursor: Cursor) -> dict[str, Any]:
        reader, plan = self._reader, self._pass.given.at(cursor)
        layout = [reader.shard.world_size, reader.workers, plan.batching.size if plan.batching else 1]
        identity: dict[str, object] = {"data": stamp_of(plan.fingerprint, cursor), "layout": layout}
        if not plan.is_counted:  # Each rank has come a different way.
            identity |= {"rank": reader.shard.rank, "pipeline": meaning_of_marks(plan)}
        return identity

    def state_dict(self) -> dict[str, Any]:
        cursor = self._pass.start
        position = {"epoch": cursor.epoch, "steps": encode_mark(self._done)}
        return {"version": _STATE_VERSION, **self._identity(cursor), **position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get("version") not in range(1, _STATE_VERSION + 1):
            raise ValueError(
                f"this state has version {state.get('version')!r}; expected at most {_STATE_VERSION}"
            )
        fingerprint, cursor = read_stamp(
            state["data"], Cursor(state["epoch"], is_released=state["version"] == 1)
        )
        state = {**state, "data": stamp_of(fingerprint, cursor)}
        for name, value in self._identity(cursor).items():
            if state.get(name) != value:
                remedy = "; to change ranks, workers or batch size, use Loader" * (
                    name == "layout" and self._pass.given.is_counted
                )
                raise ValueError(
                    f"this state is for another {name}: expected {value}, found {state.get(name)}{remedy}"
                )
        self.close()
        self._run(replace(self._pass, start=cursor), decode_mark(state["steps"]))
        self._pass.clock.resume_in(cursor.epoch)
        self._pass.clock.go_on_from(cursor)


def refuse_clash(plan: Plan) -> None:
    """torch's own collate function takes the first sample's keys, and drops the others without a word."""
    if plan.clash and (fetch := current_fetch()) and fetch.is_collated_by_torch:
        raise ValueError(plan.clash)


def _watched(items: Generator[Item, None, None], own: Pass) -> Generator[Item, None, None]:
    plan, shard = own.given, own.shard
    refuse_clash(plan)
    fetch = current_fetch()
    size = fetch.batch_size if fetch else 1
    is_plain_loop = not (fetch or is_batched(plan) or plan.shard or get_worker_info())
    with closing(items):
        try:
            for number, item in enumerate(islice(items, LAST_WATCHED_STEP * size)):
                if not number:
                    refuse_under_trainer(plan, item[0])
                if number and is_plain_loop and shard.world_size > 1:
                    _refuse_plain_loop(shard)
                if number % size == 0:
                    own.advance()
                yield item
                del item
            if is_plain_loop and shard.world_size > 1 and (plan.num_records or 0) > 1:
                _refuse_plain_loop(shard)  # This rank's share had no second sample.
            yield from items
            own.end(is_complete=True)
        finally:
            own.end(is_complete=False)


def _refuse_plain_loop(shard: Shard) -> None:
    raise ValueError(
        f"on {shard.world_size} ranks, a plain loop over a dataset could mean two things: loop over "
        "dataset.shard() for this rank's share, or over dataset.shard(0, 1) for every record"
    )
