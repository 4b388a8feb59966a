"""One dataset made of several: drawn from by weight, or one after the other."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, overload

from ..._batching.trees import leaf_paths
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Map
from ..._engine.sources.source import Source
from ..._views.concatenation import Concatenation
from ..._views.mixture import Mixture
from .datasets import AnyPipeline, IterableDataset, MapDataset, Pipeline
from .verbs import Sample, Verbs


def mix(
    datasets: Sequence[AnyPipeline],
    weights: Sequence[float],
    *,
    num_records: int | None = None,
    seed: int | None = None,
) -> IterableDataset[Any]:
    """Draws from several datasets by weight. Each gets its exact share of an epoch.

    Each is cycled in its own order, and goes on in the next epoch from where it stopped. No record
    comes again before its dataset is used up, unless a `shuffle` follows. To change the weights or the
    datasets in mid-run, load the `Loader`'s state with `strict=False`.

    Args:
        datasets: Ours, shuffled or mapped if need be. Batch, repeat, filter and shard the mixture instead.
        weights: One for each dataset, on any scale.
        num_records: The draws in an epoch; by default as many as the datasets hold together.
        seed: Decides which draw goes to which dataset. The default is as for `shuffle`.

    Example:
        >>> zeros, ones = ttr.from_tensor_slices(np.zeros(5, int)), ttr.from_tensor_slices(np.ones(50, int))
        >>> sorted(int(n) for n in ttr.mix([zeros, ones], [3, 1], num_records=8))
        [0, 0, 0, 0, 0, 0, 1, 1]
    """
    plans = _plans_of(datasets, "mix")
    if (
        len(weights) != len(plans)
        or not all(0 <= weight < math.inf for weight in weights)
        or not any(weights)
    ):
        raise ValueError(
            f"expected {len(plans)} weights, none negative and not all zero, found {list(weights)}"
        )
    for plan, weight in zip(plans, weights):
        if weight and not plan.order.size:
            raise ValueError("an empty dataset cannot be drawn from; give it a weight of 0")
    if num_records is not None and (num_records := operator.index(num_records)) < 0:
        raise ValueError(f"num_records must not be negative, found {num_records}")
    plan = _joined(Mixture(plans, weights, num_records, operator.index(seed or 0)), "mix", seed)
    return _following(datasets, IterableDataset(plan))


@overload
def concatenate(datasets: Sequence[MapDataset[Sample]]) -> MapDataset[Sample]: ...
@overload
def concatenate(datasets: Sequence[Pipeline[Sample, Any, Any]]) -> IterableDataset[Sample]: ...
def concatenate(datasets: Sequence[AnyPipeline]) -> Any:
    """Several datasets, one after the other. It is map-style if they all are.

    A `shuffle` of the result mixes them all. `windows` and `pack` need parts that have one spec.

    Args:
        datasets: Ours, shuffled or mapped if need be. Batch, repeat, filter and shard the result instead.

    Example:
        >>> dataset = ttr.TFRecordMapDataset("data.tfrecord")
        >>> [int(sample["id"]) for sample in ttr.concatenate([dataset.skip(98), dataset.take(2)])]
        [98, 99, 0, 1]
    """
    plans = _plans_of(datasets, "concatenate")
    if not plans:
        raise ValueError("concatenate needs at least one dataset")
    if any(isinstance(plan.source, Mixture) for plan in plans):
        raise ValueError("a mixture draws other records in each epoch, so call concatenate before mix")
    kind = MapDataset if all(isinstance(dataset, MapDataset) for dataset in datasets) else IterableDataset
    return _following(datasets, kind(_joined(Concatenation(plans), "concatenate", None)))


def with_shuffled_parts(
    mixture: Pipeline[Sample, Any, Any], buffer_size: int | None, seed: int | None
) -> IterableDataset[Sample]:
    """For a mixture that may change. A shuffle of its draws would hide how far each source has come."""

    def shuffled(part: Plan) -> Plan:
        return part if part.is_shuffled else Verbs(part).shuffle(buffer_size, seed=seed)._plan

    plan = mixture._current_plan()
    source = plan.source.with_parts(shuffled)
    order = replace(source.order, stages=(*source.order.stages, *plan.order.stages[1:]))
    is_seeded = plan.is_seeded or seed is not None
    return mixture._iterable(replace(plan, source=source, order=order, is_seeded=is_seeded))


def _plans_of(datasets: Sequence[AnyPipeline], method: str) -> list[Plan]:
    if isinstance(datasets, Pipeline) or not all(isinstance(dataset, Pipeline) for dataset in datasets):
        raise TypeError(f"{method} takes a list of datasets of torch_tfrecord")
    plans = [dataset._current_plan() for dataset in datasets]
    if any(not plan.is_plain or plan.shard for plan in plans):
        raise ValueError(f"call batch, repeat, filter, flat_map and shard after {method}, not on its parts")
    return plans


def _joined(source: Source, method: str, seed: int | None) -> Plan:
    parts = source.parts
    longest: dict[str, list[str]] = {}
    for field, names in (each for part in parts for each in _class_names(part)):
        known = longest.setdefault(field, names)
        if (number := next((n for n, pair in enumerate(zip(known, names)) if len({*pair}) > 1), -1)) >= 0:
            raise ValueError(
                f"{method}: in {field!r}, class {number} is {known[number]!r} in one dataset and "
                f"{names[number]!r} in another; renumber one with dataset.map(...), or leave the field out "
                "with features="
            )
        longest[field] = max(known, names, key=len)
    is_seeded = seed is not None or any(part.is_seeded for part in parts)
    return Plan(source, source.order, seed or 0, is_seeded=is_seeded, clash=_clash(parts, method))


def _class_names(plan: Plan) -> Iterator[tuple[str, list[str]]]:
    """Of each field of labels, unless a `map` may have renumbered it."""
    if any(isinstance(stage, Map) for stage in plan.stages):
        return
    for part in plan.source.parts:
        yield from _class_names(part)
    yield from plan.source.attributes.get("class_names", {}).items()
    if "classes" in plan.source.attributes:
        yield "label", plan.source.attributes["classes"]


def _clash(parts: Sequence[Plan], method: str) -> str:
    # What a `map` gives cannot be known without calling it.
    known = {number: part.schema for number, part in enumerate(parts) if part.schema is not None}
    keys = {n: {"/".join(map(str, path)) for path, _ in leaf_paths(form)} for n, form in known.items()}
    first = min(keys, default=0)
    if other := next((number for number in keys if keys[number] != keys[first]), None):
        return (
            f"{method}: only one of datasets {first} and {other} has {sorted(keys[first] ^ keys[other])}, so "
            "their samples cannot share a batch; give them the same fields with features=, key= or map"
        )
    return next((part.clash for part in parts if part.clash), "")


def _following(parts: Sequence[AnyPipeline], whole: Any) -> Any:
    """Makes each part's `set_epoch` reach the whole."""
    for part in parts:
        whole._clock.follow(part._clock)
    return whole
