"""Marks as plain values, for saved states."""

from typing import Any

from ..._order.schedule import Cursor
from ..plan.plan import Plan
from ..plan.stages import BufferShuffle, Filter, FlatMap, Mark, Repeat, Skip, Take

_STORED_NAMES: dict[type, str] = {
    Filter: "Filter",
    FlatMap: "FlatMap",
    BufferShuffle: "BufferShuffle(size={0.size}, seed={0.seed})",
    Repeat: "Repeat(times={0.times})",
    Skip: "Skip(size={0.size})",
    Take: "Take(size={0.size})",
}
"""How stored states spell each stage. They must not change when a class is renamed."""


def meaning_of_marks(plan: Plan) -> str:
    """The stages that a mark depends on. A mark is good only for a plan that has the same."""
    parts = [f"batches of {plan.batching.size}"] if plan.batching else []
    parts += [_STORED_NAMES[type(each)].format(each) for each in plan.stages if type(each) in _STORED_NAMES]
    return ", ".join(parts)


def encode_mark(mark: Mark) -> object:
    return [encode_mark(part) for part in mark] if isinstance(mark, tuple) else mark


def decode_mark(saved: Any) -> Mark:
    if isinstance(saved, list | tuple):
        return tuple(map(decode_mark, saved))
    if saved is not None and (type(saved) is not int or saved < 0):
        raise ValueError("this state is damaged: it holds a value that state_dict never writes")
    return saved


def stamp_of(fingerprint: str, cursor: Cursor) -> str:
    """A state's "data". It carries the cursor's seed and release, since a state can get no new keys:
    torch.distributed.checkpoint fails on a key that a stored state lacks."""
    return fingerprint + f";seed={cursor.seed}" * bool(cursor.seed) + ";released=1" * cursor.is_released


def read_stamp(stamp: str, cursor: Cursor) -> tuple[str, Cursor]:
    """The fingerprint, and the cursor with the stamp's seed and release."""
    fingerprint, *notes = str(stamp).split(";")
    named = dict(note.partition("=")[::2] for note in notes)
    is_released = cursor.is_released or "released" in named
    return fingerprint, cursor._replace(seed=int(named.get("seed", 0)), is_released=is_released)
