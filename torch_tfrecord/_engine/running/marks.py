"""Marks as plain values, for saved states."""

from typing import Any

from ..plan.plan import Plan
from ..plan.stages import BufferShuffle, Filter, FlatMap, Mark, Repeat, Skip, Take


def meaning_of_marks(plan: Plan) -> str:
    """The stages that a mark depends on. A mark is good only for a plan that has the same."""
    parts = [f"batches of {plan.batching.size}"] if plan.batching else []
    for stage in plan.stages:
        if isinstance(stage, Filter | FlatMap):
            parts.append(type(stage).__name__)
        elif isinstance(stage, BufferShuffle | Repeat | Skip | Take):
            parts.append(repr(stage))
    return ", ".join(parts)


def encode_mark(mark: Mark) -> Any:
    return [encode_mark(part) for part in mark] if isinstance(mark, tuple) else mark


def decode_mark(saved: Any) -> Mark:
    if isinstance(saved, list | tuple):
        return tuple(map(decode_mark, saved))
    if saved is not None and (type(saved) is not int or saved < 0):
        raise ValueError("this state is damaged: it holds a value that state_dict never writes")
    return saved
