"""Runs a plan a part at a time for `cache`, and sums up a few of its samples to tell it from another plan."""

import hashlib
import math
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import numpy as np

from .._engine.plan.plan import Plan
from .._engine.plan.stages import Batching, BufferShuffle, FlatMap, Item, Repeat, Skip, Step, Take
from .._engine.running.reader import Reader
from .._engine.running.run import run
from .._order.hashing import key_of
from .._order.mixture import Draws
from .._order.permutation import permute
from .._order.schedule import Cursor, Extent
from .._order.shard import Shard
from .._order.stages import Pick, Ranges
from .._schema.dtypes import as_array, name_of, widened
from .._writing.sample_types import Path, Row, fields_in
from .._writing.shards import shard_spans

_FEWEST_PARTS = 32  # So that small data keeps several workers busy, and a kill loses little.
_FEWEST_RECORDS = 16
_PART_BYTES = 64 << 20
_MOST_WITNESSES = 4096


def require_repeatable(plan: Plan) -> None:
    if plan.is_endless:
        cause, remedy = "has no end", "call repeat on the result of cache"
    elif any(isinstance(stage, Draws) for stage in plan.order.all_stages):
        cause, remedy = "is a mixture", "cache each dataset, and mix the results"
    elif plan.order.shuffles or any(isinstance(stage, BufferShuffle) for stage in plan.stages):
        cause, remedy = "is shuffled", "call shuffle on the result of cache"
    elif plan.has_random_maps:
        cause, remedy = "has a map(rng=True)", "call that on the result of cache"
    elif plan.is_random:
        cause, remedy = "draws crops, flips or windows at random", "draw them from the result of cache"
    elif plan.shard and plan.shard != Shard(remainder=plan.shard.remainder):
        cause, remedy = "is one rank's share", "call shard on the result of cache"
    else:
        return
    raise ValueError(
        f"cache stores the same samples for every epoch and rank, but this dataset {cause}; {remedy}"
    )


def parts_of(plan: Plan) -> list[range]:
    """Runs of positions that can be computed apart. They do not depend on who computes them."""
    size = plan.order.size
    counts_items = any(
        isinstance(stage, Take | Skip | Repeat)
        or (stage is not plan.batching and getattr(stage, "drop_last", False))
        for stage in plan.stages
    )
    if counts_items or plan.batches or plan.extent != Extent():
        return [range(size)]
    batch = plan.batching.size if plan.batching else 1
    wanted = max(min(_FEWEST_PARTS, size // _FEWEST_RECORDS), size * plan.source.record_bytes // _PART_BYTES)
    steps = -(-size // batch)
    spans = shard_spans(steps, max(1, min(wanted, steps)))
    return [range(span.start * batch, min(span.stop * batch, size)) for span in spans]


def spread_ids(plan: Plan, part: range, count: int) -> list[int]:
    """Some records from all over a part."""
    places = permute(np.arange(min(count, len(part))), len(part), key_of("cache", part.start))
    return plan.order.ids(np.sort(places) + part.start, 0).tolist()


@dataclass
class Run:
    """One pass over some records of a plan. It gives rows, also where the plan gives batches."""

    plan: Plan
    given: Collection[str]
    """The fields that have a spec from the user."""
    paths: list[Path] = field(default_factory=list)
    is_tuple: bool = False
    witnesses: list[int] = field(default_factory=list)
    """The records that led to the first row."""

    @classmethod
    def of_part(cls, plan: Plan, part: range, given: Collection[str]) -> "Run":
        if len(part) < plan.order.size:
            plan = replace(plan, order=plan.order.then(Ranges([part.start], [part.stop])))
        return cls(plan, given)

    @classmethod
    def of_records(cls, plan: Plan, ids: list[int], given: Collection[str]) -> "Run":
        """Without the stages that count, which might let none of so few records through."""
        if plan.batching and plan.batching.drop_last:  # The user's function may rely on full batches.
            ids = np.resize(ids, -(-len(ids) // plan.batching.size) * plan.batching.size).tolist()
        stages = tuple(
            replace(stage, drop_last=False, batches=None) if isinstance(stage, Batching) else stage
            for stage in plan.stages
            if not isinstance(stage, Take | Skip | Repeat)
        )
        order = Plan.of(plan.source).order.then(Pick(np.array(ids, np.int64)))
        return cls(replace(plan, order=order, stages=stages, extent=Extent()), given)

    def rows(self) -> Generator[Row, None, None]:
        stages = self.plan.stages
        # A batch that is formed after a filter no longer has the ids of its records.
        late = [
            at
            for at, each in enumerate(stages)
            if isinstance(each, Batching) and each is not self.plan.batching
        ]
        at, tap = min(late, default=len(stages)), _Tap(self)
        plan = replace(self.plan, stages=(*stages[:at], tap, *stages[at:]))
        shaping = [stage for stage in stages if isinstance(stage, Batching | FlatMap)]
        is_batched = bool(shaping) and isinstance(shaping[-1], Batching)
        with closing(run(plan, Cursor(0), Reader(Shard(), keeps_count=False))) as items:
            for value, *_ in items:
                fields = dict(fields_in(value, self.given))
                names = list(map("/".join, fields))
                for values in _unbatched(names, list(fields.values())) if is_batched else [fields.values()]:
                    if not self.paths:
                        self.paths, self.is_tuple = list(fields), isinstance(value, tuple)
                    yield dict(zip(names, values))


@dataclass(frozen=True, eq=False)
class _Tap(Step):
    """Notes the records that go by until a run has its first row."""

    run: Run
    runs_user_code = False

    def apply(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if not self.run.paths:
                self.run.witnesses += np.ravel(item[1]).tolist()
                del self.run.witnesses[:-_MOST_WITNESSES]
            yield item


def _unbatched(names: list[str], columns: list[object]) -> Iterator[tuple[object, ...]]:
    counts = [
        len(each)
        if hasattr(each, "__len__") and not isinstance(each, str | bytes) and getattr(each, "ndim", 1) > 0
        else None
        for each in columns
    ]
    if None in counts or len(set(counts)) > 1:
        raise ValueError(
            "cache stores a batch row by row, so each field needs a value for each row; found the lengths "
            f"{dict(zip(names, counts))}. To store one sample for a batch, return it in a list from flat_map"
        )
    return zip(*columns)


class Summary(TypedDict):
    """Of the rows that some records give. Floats are summed, since machines differ in their last bits."""

    ids: list[int]
    rows: int
    digest: str
    sums: list[list[float]]
    """For each field of floats: a weighted sum, and how far rounding may move it."""


def summary_of(plan: Plan, ids: list[int], given: Collection[str]) -> Summary:
    digest, count = hashlib.blake2b(digest_size=16), 0
    sums: dict[str, np.ndarray] = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, Mapping):
            value = list(value.items())
        is_list = isinstance(value, list | tuple) or hasattr(value, "offsets")
        if is_list and not (isinstance(value, list) and {*map(type, value)} <= {bool, int, float}):
            digest.update(b"[%d" % len(value))
            for item in value:
                add(name, item)
            return
        array = np.array(value, object) if isinstance(value, str | bytes) else as_array(value)
        digest.update(f"{name} {name_of(array)} {array.shape}".encode())
        rounding, array = 1e-2 if array.itemsize <= 2 else 1e-5, widened(array)
        if array.dtype.kind == "f":
            is_finite = np.isfinite(array)
            numbers, array = array[is_finite].astype(np.float64), np.nan_to_num(array[~is_finite], nan=0)
            weighted = numbers @ np.cos(np.arange(len(numbers)) + count)
            sums[name] = sums.get(name, 0) + np.array([weighted, rounding * np.sqrt(numbers @ numbers)])
        digest.update(ascii(array.tolist()).encode() if array.dtype == object else array.tobytes())

    for count, row in enumerate(Run.of_records(plan, ids, given).rows(), 1):  # noqa: B007
        for name in sorted(row):
            add(name, row[name])
    return {
        "ids": ids,
        "rows": count,
        "digest": digest.hexdigest(),
        "sums": [each.tolist() for each in sums.values()],
    }


def is_reproduced(summary: Summary, plan: Plan, given: Collection[str]) -> bool:
    again = summary_of(plan, summary["ids"], given)
    return again["digest"] == summary["digest"] and all(
        math.isclose(now, before, abs_tol=margin)
        for (now, _), (before, margin) in zip(again["sums"], summary["sums"])
    )
