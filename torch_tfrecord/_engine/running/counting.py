"""The stages that have a state, as they run after a `filter` or `flat_map`.

Each reader runs them on its own items, as tf.data does. A stage wraps the marks that it passes on in
whatever it needs to go on from there, so the last mark handed out is the state of the whole pipeline.
"""

import random
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count, islice, takewhile
from typing import Any, NamedTuple

from ..._order.hashing import key_of
from ..._order.schedule import Cursor, Extent
from ..._order.shard import Shard
from ..plan.plan import Plan
from ..plan.stages import Batching, BufferShuffle, Item, Mark, Repeat, Skip, Stage, Take
from .items import batch_key, collated
from .reader import Reader

Items = Generator[Item, None, None]

_EMPTY_TURNS = 16
"""After this many passes with nothing, a reader checks whether any record passes the filter at all."""


class Place(NamedTuple):
    """Where a pass begins."""

    reader: Reader
    cursor: Cursor
    after: Mark = None
    turn: int = 0
    """Each repeat moves a reader to another's share, so that a filter starves none of them for ever."""

    def reader_in_turn(self) -> Reader:
        shard = self.reader.shard
        laps, rank = divmod(shard.rank + self.turn, shard.world_size)
        worker = (self.reader.worker + laps) % self.reader.workers
        return replace(self.reader, shard=replace(shard, rank=rank), worker=worker)


class Upstream(NamedTuple):
    """All that comes before a stage."""

    run: Callable[[Place], Items]
    plan: Plan
    stages: Sequence[Stage]

    def after(self, place: Place, mark: Mark) -> "closing[Items]":
        return closing(self.run(place._replace(after=mark)))


def run(stage: Any, upstream: Upstream, place: Place) -> Items:
    runners: dict[type, Callable[[Any, Upstream, Place], Items]] = {
        Batching: _batched,
        BufferShuffle: _shuffled,
        Repeat: _repeated,
        Skip: _cut,
        Take: _cut,
    }
    return runners[type(stage)](stage, upstream, place)


def numbered(upstream: Callable[[Place], Items], place: Place) -> Items:
    """Tells apart the parts of a `flat_map`: the mark before their item, and how many have come."""
    before, done = place.after or (None, 0)
    current, number = before, 0
    with closing(upstream(place._replace(after=before))) as items:
        for position, (value, ids, key, mark) in enumerate(items):
            before, current, number = (before, mark, number + 1) if mark == current else (current, mark, 1)
            if not position + 1 == number <= done:
                yield value, ids, key, (before, number)


def _batched(stage: Batching, upstream: Upstream, place: Place) -> Items:
    with upstream.after(place, place.after) as items:
        while group := list(islice(items, stage.size)):
            if len(group) == stage.size or not stage.drop_last:
                samples, _, keys, marks = zip(*group)
                key = None if keys[0] is None else batch_key(keys)
                with place.reader.meter.stage("collate"):
                    made = [collated(stage, list(samples))]
                yield made.pop(), None, key, marks[-1]


def _cut(stage: Take | Skip, upstream: Upstream, place: Place) -> Items:
    reader = place.reader
    if (
        reader.shard.world_size * reader.workers > 1
        and not replace(upstream.plan, stages=tuple(upstream.stages)).is_endless
    ):
        raise ValueError(
            "several readers cannot count over the whole of a filtered dataset; "
            "call take or skip before filter and flat_map, or after an endless repeat()"
        )
    share = len(range(reader.worker, -(-stage.size // reader.shard.world_size), reader.workers))
    after, seen = place.after or (None, 0)
    rest = max(0, share - seen)
    with upstream.after(place, after) as items:
        counted = enumerate(items, seen + 1)
        for number, (value, ids, key, mark) in (
            islice(counted, rest) if isinstance(stage, Take) else islice(counted, rest, None)
        ):
            yield value, ids, key, (mark, number)


def _repeated(stage: Repeat, upstream: Upstream, place: Place) -> Items:
    first, empty_turns = Extent(rounds=stage.times).first_pass(place.cursor.epoch, 0), 0
    after, start = place.after or (None, 0)
    for turn in takewhile(lambda turn: turn != stage.times, count(start)):
        empty_turns, cursor = empty_turns + 1, Cursor(first + turn)
        with upstream.after(Place(place.reader, cursor, turn=turn), after) as items:
            for value, ids, key, mark in items:
                empty_turns = 0
                yield value, ids, key, (mark, turn)
        after = None
        if stage.times is None and empty_turns == _EMPTY_TURNS:
            with upstream.after(Place(Reader(Shard(), keeps_count=False), cursor), None) as everything:
                if next(everything, None) is None:
                    return


def _shuffled(stage: BufferShuffle, upstream: Upstream, place: Place) -> Items:
    """The buffer is not saved. Its mark says where to read from, so that all that it held comes again."""
    reader, size = place.reader, stage.size
    generator = random.Random(
        key_of("buffer", stage.seed, place.cursor.epoch, reader.shard.rank, reader.worker)
    )
    before, gone, done = place.after or (None, 0, 0)
    oldest = (before, gone)
    # The first `gone` items were all handed out, so only the draws that they caused are made again.
    buffer: list[Any] = [None] * min(size, gone)
    for _ in range(gone - size):
        generator.randrange(size)
    output = max(0, gone - size)
    with upstream.after(place, before) as items:
        for number, item in enumerate(items, gone):
            entry, before = (number, before, item), item[3]
            if number < size:
                buffer.append(entry)
                continue
            slot = generator.randrange(size)
            leaving, buffer[slot], output = buffer[slot], entry, output + 1
            if output > done:
                if output % size == 0:
                    first = min(buffer, key=lambda entry: entry[0])
                    oldest = (first[1], first[0])
                value, ids, key, _ = leaving[2]
                yield value, ids, key, (*oldest, output)
    generator.shuffle(buffer)
    for number, leaving in islice(enumerate(buffer, output + 1), max(0, done - output), None):
        value, ids, key, _ = leaving[2]
        yield value, ids, key, (*oldest, number)
