"""How each pipeline method changes a plan, and which orders of them can be honoured."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from ..._order.schedule import Extent
from ..._order.stages import Pick, Ranges
from ..._schema.dtypes import as_array
from .distinct import holds_a_record_twice
from .plan import Plan
from .stages import Batching, BufferShuffle, Filter, FlatMap, Map, Repeat, Skip, Step, Take, WithIds

_ORDER = "The order is: source; select, take, skip, split, shuffle; repeat; batch; repeat"


def select(plan: Plan, indices: Any) -> Plan:
    require_plain(plan, "select")
    size = plan.order.size
    if isinstance(indices, slice | range):
        _require_fixed_positions(plan, "select")
        return picked(plan, range(size)[indices] if isinstance(indices, slice) else indices)
    array = as_array(indices if hasattr(indices, "__array__") else list(indices))
    if array.dtype != bool:
        if array.shape == (size,) and size > 2 and ((array == 0) | (array == 1)).all():
            raise ValueError(
                "select was given a 0 or 1 for each record, which as positions would repeat the first two "
                "records; to keep those whose flag is set, use select(flags == 1)"
            )
        _require_fixed_positions(plan, "select")
        return picked(plan, array)
    _require_fixed_positions(unshuffled(plan), "select")
    if array.shape != (size,):
        raise ValueError(
            f"expected a mask with a bool for each of {size:,} records, found {list(array.shape)}"
        )
    # A mask lines up with `column`, which leaves a shuffle out.
    return reshuffled(picked(unshuffled(plan), np.flatnonzero(array)), plan)


def picked(plan: Plan, positions: Any) -> Plan:
    size = plan.order.size
    if (
        isinstance(positions, range)
        and positions.step == 1
        and 0 <= positions.start <= positions.stop <= size
    ):
        return replace(plan, order=plan.order.then(Ranges([positions.start], [positions.stop])))
    return replace(plan, order=plan.order.then(Pick(positions_in(size, positions))))


def _require_fixed_positions(plan: Plan, method: str) -> None:
    if plan.is_shuffled:
        cause = "mix" if plan.is_mixed else "shuffle"
        raise ValueError(
            f"after {cause}, {method} would keep other records in each epoch, so that training would meet "
            f"the validation records; for parts that stay apart, use split([0.9, 0.1]) before {cause}, "
            f"or call {method} before {cause}"
        )


def positions_in(size: int, indices: Any) -> np.ndarray:
    """A new array of these indices, with negative ones counted from the end."""
    array = as_array(indices if hasattr(indices, "__array__") else list(indices))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"expected a sequence of integers, found {array.dtype.name}{list(array.shape)}")
    if array.size and not -size <= int(array.min()) <= int(array.max()) < size:
        raise IndexError(
            f"index {array[(array >= size) | (array < -size)][0]} is out of range for {size:,} records"
        )
    array = array.astype(np.int64)
    array[array < 0] += size
    return array


def take(plan: Plan, count: int) -> Plan:
    count, extent, size = _count("take", count, 0), plan.extent, plan.order.size
    if not plan.is_counted:
        return plan.then(Take(count))
    if plan.is_plain:
        return picked(plan, range(min(count, size)))
    batch = plan.batching.size if plan.batching else 1
    if plan.batches:
        batch, size = 1, plan.batches.count
    if extent.rounds == 1:
        return replace(plan, extent=replace(extent, limit=min(count * batch, extent.records(size))))
    records = extent.records(size)
    per_round = records // batch if plan.batching and plan.batching.drop_last else -(-records // batch)
    rounds = -(-count // per_round) if per_round else 0
    if extent.rounds is not None and rounds > extent.rounds:
        return plan
    last = min((count - (rounds - 1) * per_round) * batch, extent.records(size, rounds - 1))
    return replace(plan, extent=replace(extent, rounds=rounds, last_limit=last))


def skip(plan: Plan, count: int) -> Plan:
    if count := _count("skip", count, 0):
        _require_fixed_positions(plan, "skip")
    if not plan.is_counted:
        return plan.then(Skip(count))
    require_plain(plan, "skip")
    return picked(plan, range(min(count, plan.order.size), plan.order.size))


def require_splittable(plan: Plan) -> None:
    """Refuses a plan whose parts could share a record, in one epoch or over several."""
    require_plain(plan, "split")
    if plan.is_mixed:
        raise ValueError("a mixture draws other records in each epoch, so call split before mix")
    if unshuffled(plan).order.shuffles:
        raise ValueError("parts must be the same in every epoch, so call split before shuffle")
    if holds_a_record_twice(unshuffled(plan)):
        raise ValueError(
            "several samples here come from one stored record, which could then be in two parts; "
            "split first, and then make windows or packs of each part, or repeat its records"
        )


def split(plan: Plan, sizes: Sequence[float], seed: int) -> list[Plan]:
    require_splittable(plan)
    order = unshuffled(plan).order
    counts = _part_sizes(list(sizes), order.size)
    starts = accumulate(counts, initial=0)
    parts = [
        replace(plan, order=order.part(start, count, operator.index(seed)))
        for start, count in zip(starts, counts)
    ]
    return [reshuffled(part, plan) for part in parts]


def _part_sizes(sizes: list[Any], whole: int) -> list[int]:
    if sizes and min(sizes) >= 0:
        if all(hasattr(size, "__index__") for size in sizes) and sum(sizes) == whole:
            return list(map(operator.index, sizes))
        if math.isclose(sum(sizes), 1):
            ends = [min(whole, round(end * whole)) for end in accumulate(map(float, sizes[:-1]))]
            return np.diff([0, *ends, whole]).tolist()
    raise ValueError(f"expected counts that add up to {whole:,} or fractions that add up to 1, found {sizes}")


def shuffle(plan: Plan, buffer_size: int | None, seed: int | None) -> Plan:
    plan = replace(plan, is_seeded=plan.is_seeded or seed is not None)
    seed = 0 if seed is None else operator.index(seed)
    window = None if buffer_size is None else _count("shuffle", buffer_size, 1)
    if not plan.is_counted:
        if window is None:
            raise ValueError("after filter or flat_map, shuffle needs a buffer_size; or shuffle before them")
        return plan.then(BufferShuffle(window, seed))
    require_plain(plan, "shuffle")
    return replace(plan, seed=seed, buffer_size=window).shuffled(plan.source.shuffle_window(window))


def unshuffled(plan: Plan) -> Plan:
    """Without its shuffle, if nothing that picks records follows that."""
    order = plan.order
    is_last = len(order.shuffles) == 1 and order.stages[-1] is order.shuffles[0]
    return replace(plan, order=replace(order, stages=order.stages[:-1])) if is_last else plan


def reshuffled(plan: Plan, like: Plan, scale: Callable[[int], int | None] = int) -> Plan:
    """With the shuffle that `unshuffled` takes off `like`, and with its window scaled."""
    if unshuffled(like) is like:
        return plan
    return replace(plan, seed=like.seed).shuffled(scale(like.order.window) if like.order.window else None)


def transform(plan: Plan, step: Step) -> Plan:
    if isinstance(step, WithIds) and not plan.is_counted:
        raise ValueError("call with_ids before filter and flat_map")
    return plan.then(step)


def mapped(plan: Plan, function: Any, rng: bool) -> Plan:
    if not callable(function):
        raise TypeError(f"map needs a function, found {type(function).__name__}")
    earlier = sum(isinstance(step, Map) and step.rng_stream is not None for step in plan.stages)
    return transform(plan, Map(function, earlier if rng else None))


def batch(plan: Plan, size: int, drop_last: bool, collate: Any) -> Plan:
    batching = Batching(_count("batch", size, 1), drop_last, collate)
    if plan.batching and plan.is_counted:
        raise ValueError(f"the dataset is already batched. {_ORDER}")
    if plan.clash and size > 1 and (batching.own_collate or collate is default_collate):
        raise ValueError(plan.clash)
    return plan.then(batching)


def collated(plan: Plan, function: Any) -> Plan:
    """For a `collate_fn` without a batch size, which collates the dataset's own batches if it has any."""
    if not plan.batching or not plan.is_counted:
        return mapped(plan, function, rng=False)
    if plan.batching.collate or plan.stages[-1] is not plan.batching:
        raise ValueError("the dataset already collates its batches; pass collate_fn to batch alone")
    return replace(plan, stages=(*plan.stages[:-1], replace(plan.batching, collate=function)))


def repeat(plan: Plan, count: int | None) -> Plan:
    times, extent = None if count is None or count == -1 else _count("repeat", count, 0), plan.extent
    if not plan.is_counted:
        return plan.then(Repeat(times))
    if (extent.last_limit if plan.batching else extent.limit) is not None:
        raise ValueError(
            f"repeat cannot follow a take that follows a repeat; take before the first one. {_ORDER}"
        )
    name = "rounds" if plan.batching else "passes"
    before = getattr(extent, name)
    product = 0 if 0 in (before, times) else None if before is None or times is None else before * times
    return replace(plan, extent=replace(extent, **{name: product}))


def filtered(plan: Plan, step: Filter | FlatMap) -> Plan:
    if not plan.is_counted or plan.batching or plan.extent.passes == 1 or plan.extent.limit is not None:
        return plan.then(step)
    # repeat().filter() becomes filter().repeat(), which yields the same. As a stage, the repeat can notice
    # that nothing passes the filter and end, where the filter alone would search for ever.
    return replace(plan, extent=Extent()).then(step, Repeat(plan.extent.passes))


def require_plain(plan: Plan, method: str) -> None:
    if not plan.is_plain:
        earlier = "filter and flat_map" if not plan.is_counted else "batch" if plan.batching else "repeat"
        raise ValueError(f"call {method} before {earlier}. {_ORDER}")


def _count(method: str, value: int, least: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{method} needs a number of at least {least}, found {value}")
    return operator.index(value)
