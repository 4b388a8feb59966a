"""What a plan does to its records once they are read. Stages are plain data, applied in order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

import numpy as np
import torch

from ..._batching.collate import Collate, default_collate
from ..._batching.deferred import DeferringCollate
from ..._batching.forms import FormKeeper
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
    function: Callable[..., Any]
    rng_stream: int | None = None
    """Tells this map's generator from that of any other in the pipeline."""
    forms: FormKeeper = field(default_factory=FormKeeper, compare=False)
    timed_as = "map"

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        function, stream, call = self.function, self.rng_stream, None
        for value, ids, key, mark in items:
            call = call or self.forms.around(function, value)
            result = call(value) if stream is None else call(value, np.random.default_rng([key or 0, stream]))
            yield result, ids, key, mark


@dataclass(frozen=True)
class Filter(Step):
    function: Callable[[Any], Any]

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        accepts = self.function
        return (item for item in items if accepts(item[0]))


@dataclass(frozen=True)
class FlatMap(Step):
    """The parts of one item share its mark."""

    function: Callable[[Any], Iterable[Any]]
    forms: FormKeeper = field(default_factory=FormKeeper, compare=False)

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        for value, ids, key, mark in items:
            for number, part in enumerate(self.forms.parts(self.function, value)):
                yield part, ids, None if key is None else key_of(key, number), mark


class Rearranging(Step):
    """Moves fields without looking into them, so it works alike on samples, batches and columns."""

    runs_user_code = False

    @abstractmethod
    def __call__(self, value: Any, ids: Any) -> Any: ...

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        return ((self(value, ids), ids, key, mark) for value, ids, key, mark in items)


@dataclass(frozen=True)
class AsTuple(Rearranging):
    names: tuple[str, ...]

    def __call__(self, value: Any, ids: Any) -> Any:
        if not isinstance(value, dict):
            raise TypeError(f"as_tuple needs dicts, found {type(value).__name__}; call it before with_ids")
        return tuple(_field(value, name) for name in self.names) if self.names else tuple(value.values())


@dataclass(frozen=True)
class WithIds(Rearranging):
    def __call__(self, value: Any, ids: Any) -> Any:
        return torch.from_numpy(ids.copy()) if isinstance(ids, np.ndarray) else ids, value


@dataclass(frozen=True)
class Batching:
    size: int
    drop_last: bool
    collate: Callable[[list[Any]], Any] | None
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
