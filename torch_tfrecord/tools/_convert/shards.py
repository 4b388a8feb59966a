"""Deals a source's records to shards, and runs a task on each."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._base.faults import RowFault
from ..._formats.format import Progress
from ..._order.hashing import key_of
from ..._order.permutation import permute
from ..._storage.places import Storage
from ..._writing.shards import shard_spans
from .._work import Result, Workers
from .source import Shard, Source, Target


@dataclass(frozen=True)
class Shards:
    """Their record counts differ by at most one. With `seed`, the order is one permutation of them all."""

    source: Source
    paths: list[str]
    seed: int | None
    workers: Workers

    def survey(self, function: Callable[[Shard, Progress], Result]) -> Iterator[Result]:
        return self._run("Reading", function, ())

    def write(self, title: str, target: Target, storage: Storage, finished: Collection[str]) -> None:
        for _ in self._run(title, partial(_write, target, storage), finished):
            pass

    def _run(
        self, title: str, function: Callable[[Shard, Progress], Result], skipped: Collection[str]
    ) -> Iterator[Result]:
        spans = shard_spans(self.source.count, len(self.paths))
        numbers = [number for number, path in enumerate(self.paths) if path not in skipped]
        tasks = (
            partial(_placed, function, self._shard(spans[number], self.paths[number])) for number in numbers
        )
        try:
            for _, result in self.workers.run(title, tasks, [len(spans[n]) for n in numbers], " records"):
                yield result
        except RowFault as fault:
            raise fault.located(
                self.source.locate(int(self._ids(range(fault.row, fault.row + 1))[0]))
            ) from None

    def _ids(self, span: range) -> np.ndarray:
        positions = np.arange(span.start, span.stop)
        return (
            positions
            if self.seed is None
            else permute(positions, self.source.count, key_of("convert", self.seed))
        )

    def _shard(self, span: range, path: str) -> Shard:
        return Shard(self.source.part(self._ids(span)), span, path)


def _write(target: Target, storage: Storage, shard: Shard, progress: Progress) -> None:
    target.write(shard, storage, progress)


def _placed(function: Callable[[Shard, Progress], Result], shard: Shard, progress: Progress) -> Result:
    try:
        return function(shard, progress)
    except RowFault as fault:
        raise RowFault(shard.span.start + fault.row, fault.error) from None
