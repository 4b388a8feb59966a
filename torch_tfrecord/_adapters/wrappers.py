"""Finds our datasets and loaders inside wrappers: torch's, a framework's or the user's."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from .._torch.datasets.datasets import AnyPipeline
    from .._torch.loader.loader import Loader

    Part = AnyPipeline | Loader

_DEPTH = 8


def is_loader(value: object) -> bool:
    """Whether it is a `Loader`, which this layer cannot import."""
    return hasattr(type(value), "_pass_from")


def parts_of(wrapper: object) -> "list[Part]":
    """What the wrapper holds of ours, in the order of its attributes. If it is ours, that is itself."""
    return cast("list[Part]", list(_parts(wrapper, set(), _DEPTH)))


def _parts(value: object, seen: set[int], depth: int) -> Iterator[object]:
    if id(value) in seen or not depth:
        return
    seen.add(id(value))
    if is_loader(value) or hasattr(type(value), "_current_plan"):
        yield value
        return
    members: Iterable[object] = ()
    if isinstance(value, dict | list | tuple):
        members = value.values() if isinstance(value, dict) else value
        # The first member stands for all, so that a list of a million indices or samples is not searched.
        members = members if _may_hold_data(next(iter(members), None)) else ()
    elif _may_hold_data(value):
        members = vars(value).values()
    for member in members:
        yield from _parts(member, seen, depth - 1)


def _may_hold_data(value: object) -> bool:
    kind = type(value)
    is_container = hasattr(kind, "__iter__") or hasattr(kind, "__getitem__")
    return is_container and hasattr(value, "__dict__") and not hasattr(kind, "__array__")
