"""What a plan does to its records once they are read. Stages are plain data, applied in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import torch

from ..._batching.collate import Collate, default_collate
from ..._batching.deferred import DeferringCollate
from ..._batching.samples import Typed, before_call, handed_out, retyped
from ..._order.hashing import key_of
from ..._order.uneven_batches import Batches

Mark = Any
"""How far a reader has come: an int, or nested tuples of ints. A pass can begin again just after one."""

Item = tuple[Any, Any, int | None, Mark]
"""A sample or batch, its record ids, the key of its randomness, and the mark that it brings a reader to."""


class Step(ABC):
    """A stage that looks at one item at a time and remembers nothing, so any thread can run it."""

    runs_user_code = True
    timed_as: ClassVar[str | None] = None
    """For a step that gives one item for each: its name among the stages of a pass."""

    @abstractmethod
    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        """Lazily, so that the user's functions are called sample by sample, as in a plain loop."""


@dataclass(frozen=True)
class Map(Step):
    function: Callable[..., object]
    rng_stream: int | None = None
    """Tells this map's generator from that of any other in the pipeline."""
    timed_as = "map"

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        function, stream = self.function, self.rng_stream
        for value, ids, key, mark in items:
            rng = () if stream is None else (np.random.default_rng([key or 0, stream]),)
            if type(value) is Typed:
                before = before_call(value)
                result = retyped(function(value.value, *rng), before)
            else:
                result = function(value, *rng)
            yield result, ids, key, mark


@dataclass(frozen=True)
class Filter(Step):
    function: Callable[[Any], object]

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        accepts = self.function
        return (item for item in items if accepts(item[0].value if type(item[0]) is Typed else item[0]))


@dataclass(frozen=True)
class FlatMap(Step):
    """The parts of one item share its mark."""

    function: Callable[[Any], Iterable[Any]]

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        for value, ids, key, mark in items:
            parts: Iterable[object]
            if type(value) is Typed:
                parts = map(partial(retyped, before=before_call(value)), self.function(value.value))
            else:
                parts = self.function(value)
            for number, part in enumerate(parts):
                yield part, ids, None if key is None else key_of(key, number), mark


class Rearranging(Step):
    """Moves fields without looking into them, so it works on samples, batches, columns and schemas."""

    runs_user_code = False

    @abstractmethod
    def __call__(self, value: object, ids: Any) -> Any: ...

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        for value, ids, key, mark in items:
            own = torch.from_numpy(ids.copy()) if isinstance(ids, np.ndarray) else ids
            result = retyped(self(value.value, own), value) if type(value) is Typed else self(value, own)
            yield result, ids, key, mark


@dataclass(frozen=True)
class HandOut(Step):
    """The last step of a pipeline that gives samples."""

    runs_user_code = False

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        return ((handed_out(item[0]), *item[1:]) if type(item[0]) is Typed else item for item in items)


@dataclass(frozen=True)
class AsTuple(Rearranging):
    names: tuple[str, ...]

    def __call__(self, value: object, ids: Any) -> Any:
        if not isinstance(value, dict):
            raise TypeError(f"as_tuple needs dicts, found {type(value).__name__}; call it before with_ids")
        return tuple(_field(value, name) for name in self.names) if self.names else tuple(value.values())


@dataclass(frozen=True)
class WithIds(Rearranging):
    def __call__(self, value: object, ids: Any) -> Any:
        return ids, value


@dataclass(frozen=True)
class Batching:
    size: int
    drop_last: bool
    collate: Callable[[list[Any]], object] | None
    batches: Batches | None = None
    """If given, these take the place of runs of the plan's order, and `size` is only their mean."""

    @property
    def own_collate(self) -> Collate | None:
        """The collate function, unless it is the user's code."""
        collate = self.collate or default_collate
        return cast(Collate, collate) if type(collate) in (Collate, DeferringCollate) else None

    @property
    def runs_user_code(self) -> bool:
        return self.own_collate is None


@dataclass(frozen=True)
class BufferShuffle:
    size: int
    seed: int


@dataclass(frozen=True)
class Repeat:
    times: int | None


@dataclass(frozen=True)
class Take:
    size: int


@dataclass(frozen=True)
class Skip:
    size: int


Stateful = Batching | BufferShuffle | Repeat | Take | Skip
"""While the number of records is known, a plan does these by arithmetic on positions. After a `Filter` or
`FlatMap` they have to count the items that go by."""

Stage = Step | Stateful


def _field(value: dict[str, Any], name: str) -> Any:
    if name in value:
        return value[name]
    group, _, rest = str(name).partition("/")
    if rest and isinstance(value.get(group), dict):
        return _field(value[group], rest)
    raise KeyError(f"as_tuple names {name!r}, but the fields are {list(value)}")
