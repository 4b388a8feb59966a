"""Makes a task's records into items: batches if the schedule deals batches, and otherwise samples."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, repeat
from typing import Any

from ..._base.concurrency import stop_if_abandoned
from ..._base.faults import Location, RowFault
from ..._batching.rows import Row, gather_rows, only_looks_up, rows_of
from ..._batching.samples import handed_out, to_samples, with_planar_images
from ..._batching.trees import leaf_paths
from ..._order.hashing import key_of
from ..._order.schedule import Cursor
from ..plan.plan import Plan
from ..plan.stages import Batching, Filter, Item, Rearranging, Repeat, Skip, Step, Take
from ..sources.source import Source
from .loading import Loaded, read, read_batches
from .meter import Meter
from .reader import Reader
from .tasks import Task

_JOINED = ((16, 8 << 20), (5, 16 << 20))
"""Most steps and most bytes of a task. The first few steps save the most, so they may take more memory."""
_SHARED, _THREADS_FOR_A_STEP = (4, 64 << 20), 8
"""The same for large batches of images, which are only joined for the sake of many threads."""

Work = tuple[Callable[[Iterable[Any]], Iterable[Any]], bool]
"""A function from values to values, and whether it runs the user's code."""


class ItemMaker:
    """Runs a plan's stages up to its `batching`, and leaves the rest in `later_stages`."""

    def __init__(self, plan: Plan, meter: Meter) -> None:
        self._meter = meter
        end = plan.stages.index(plan.batching) if plan.batching else 0
        self.plan, self._sample_steps = plan, plan.stages[:end]
        self.later_stages = plan.stages[end + bool(plan.batching) :]
        self._needs_samples = not plan.batching or any(
            getattr(stage, "runs_user_code", False) for stage in plan.stages[: end + 1]
        )
        self._next_batching = next((stage for stage in plan.stages if isinstance(stage, Batching)), None)
        self._schema = replace(plan, stages=self._sample_steps).schema
        self._is_final = plan.schema is not None and not self._next_batching
        """Whether the values of the samples reach the user as they were cut."""
        self._makes_rows = self._is_only_filtered()

    def _is_only_filtered(self) -> bool:
        """Whether only filters see the samples, so that the fields that they ignore can stay in columns."""
        stages, batching = self.plan.stages, self._next_batching
        if self.plan.batching or not batching or batching.runs_user_code:
            return False
        return all(
            only_looks_up(stage.function)
            if isinstance(stage, Filter)
            else isinstance(stage, Repeat | Take | Skip)
            for stage in stages[: stages.index(batching)]
        )

    def steps_per_task(self, reader: Reader) -> int:
        """Handing a small batch from thread to thread costs about as much as making it, so several go
        together. Never where the user's code runs on the threads: that may be slow."""
        source, batching = self.plan.source, self._next_batching
        if not batching or (reader.is_thread_safe and self.plan.runs_user_code):
            return 1
        size = batching.size if self.plan.batching else max(256, batching.size)
        if source.copied_bytes is not None:
            return _small_steps(size * max(source.record_bytes, source.copied_bytes))
        if not self.plan.batching or not (pixels := pixel_bytes(source)):
            return 1
        weight = size * max(source.record_bytes, pixels)
        # Each task holds the GIL for a fixed time, of which many threads can only afford a small share.
        shared = min(reader.threads // _THREADS_FOR_A_STEP, _SHARED[0], _SHARED[1] // weight)
        # Decoding is slow, so a short epoch must still have several tasks for each thread.
        steps = self.plan.steps_left(reader.shard, reader.workers, Cursor(0)) or math.inf
        return int(max(1, min(max(_small_steps(weight), shared), steps / (4 * reader.threads))))

    def marked(self, tasks: Iterable[Task], done: int) -> Iterator[tuple[Task, int]]:
        """Each task, and the mark of its first step."""
        for task in tasks:
            yield task, done + 1
            done += len(task.cuts) + 1 if self.plan.batching else len(task.ids)

    def applier(self, step: Step) -> Callable[[Iterable[Item]], Iterable[Item]]:
        """Times a step that works on batches. For single samples that would cost too much."""
        stages, name = self.plan.stages, step.timed_as
        if not name or not self._next_batching or stages.index(step) < stages.index(self._next_batching):
            return step.apply

        def apply(item: Item) -> Item:
            with self._meter.stage(name):
                return next(step.apply([item]))

        return partial(map, apply)

    def work(self, reader: Reader) -> list[Work]:
        """From marked tasks to items."""
        plan, source = self.plan, self.plan.source

        def load(tasks: Iterable[tuple[Task, int]]) -> Iterator[tuple[Loaded, int]]:
            for task, first in tasks:
                at_least = len(task.ids) if reader.keeps_count else 0
                with self._meter.decoding(len(task.ids), len(task.ids) * source.record_bytes):
                    parts = read_batches(plan, task) if plan.batching else [read(plan, task, at_least)]
                for mark, loaded in enumerate(parts, first):
                    stop_if_abandoned()  # Before torch is used, which aborts a process that is ending.
                    if self._needs_samples and source.schema is not None and len(loaded.ids):
                        loaded = loaded._replace(columns=with_planar_images(loaded.columns, source.schema))
                    yield loaded, mark

        if plan.batching:
            return [
                (load, source.runs_user_code),
                (self._batches, self._needs_samples or source.defers_user_code),
            ]
        # Cutting holds the GIL throughout, so it is best left to the thread that runs the user's code.
        return [(load, source.runs_user_code), (self._samples, plan.runs_user_code)]

    def _samples(self, groups: Iterable[tuple[Loaded, int]]) -> Iterator[Item]:
        for loaded, first in groups:
            marks = count(first) if loaded.kept is None else (loaded.kept.nonzero()[0] + first).tolist()
            yield from _items_of(self.plan, loaded, marks, self._makes_rows, self._is_final)

    def _batches(self, groups: Iterable[tuple[Loaded, int]]) -> Iterator[Item]:
        plan, batching = self.plan, self.plan.batching
        assert batching
        for loaded, mark in groups:
            key = batch_key(loaded.keys) if plan.has_random_maps else None
            yield self._batch_of(loaded, batching), loaded.ids, key, mark

    def _batch_of(self, loaded: Loaded, batching: Batching) -> Any:
        if self._needs_samples or isinstance(loaded.columns, Iterator):
            with self._meter.stage("map"):
                samples = list(samples_of(self.plan, loaded, self._sample_steps))
            with self._meter.stage("collate"):
                return collated(batching, samples)
        assert batching.own_collate
        with self._meter.stage("collate"):
            columns = rearranged(loaded, self._sample_steps)
            return batching.own_collate._from_columns(
                columns, self._schema, partial(_location, self.plan, loaded)
            )


def _small_steps(step_bytes: int) -> int:
    return max(1, *(min(steps, most_bytes // step_bytes) for steps, most_bytes in _JOINED))


def pixel_bytes(source: Source) -> int | None:
    """Of the images that the source decodes for a sample: 0 if there are none, None if their size varies."""
    if source.schema is None or source.copied_bytes is not None:
        return 0
    shapes = [each.shape for _, each in leaf_paths(source.schema) if each.is_image]
    return None if any(not shape or -1 in shape for shape in shapes) else sum(map(math.prod, shapes))


def batch_key(keys: Any) -> int | None:
    return None if keys is None else key_of(*map(int, keys))


def collated(batching: Batching, samples: list[Any]) -> Any:
    if not (collate := batching.own_collate):
        assert batching.collate
        return batching.collate(list(map(handed_out, samples)))
    return collate._from_columns(*gather_rows(samples)) if type(samples[0]) is Row else collate(samples)


def rearranged(loaded: Loaded, steps: Sequence[object]) -> Any:
    """The columns, after steps that are all `Rearranging`."""
    columns = loaded.columns
    for step in steps:
        assert isinstance(step, Rearranging)
        columns = step(columns, loaded.ids.copy())
    return columns


def samples_of(plan: Plan, loaded: Loaded, steps: Sequence[object] | None = None) -> Iterator[Any]:
    """The samples after `steps`, by default all the stages of the plan. They may still be `Typed`."""
    chain: Sequence[Any] = plan.stages if steps is None else steps
    if not chain:
        return iter(_cut(plan, loaded))
    items = _items_of(plan, loaded, repeat(None), as_rows=False)
    for step in chain:
        items = step.apply(items)
    return (item[0] for item in items)


def _items_of(
    plan: Plan, loaded: Loaded, marks: Iterable[object], as_rows: bool, is_final: bool = False
) -> Iterator[Item]:
    is_table = as_rows and type(loaded.columns) is dict
    samples = (
        rows_of(loaded.columns, plan.source.schema, len(loaded.ids))
        if is_table
        else _cut(plan, loaded, is_final)
    )
    return zip(
        samples, loaded.ids.tolist(), repeat(None) if loaded.keys is None else loaded.keys.tolist(), marks
    )


def _cut(plan: Plan, loaded: Loaded, is_final: bool = False) -> Iterable[Any]:
    if isinstance(loaded.columns, Iterator):
        return _located(plan, loaded)
    return (
        to_samples(loaded.columns, plan.source.schema, len(loaded.ids), is_final) if len(loaded.ids) else []
    )


def _location(plan: Plan, loaded: Loaded, row: int) -> Location:
    return plan.source.locate(int(loaded.ids[row]))


def _located(plan: Plan, loaded: Loaded) -> Iterator[Any]:
    try:
        yield from loaded.columns
    except RowFault as fault:
        raise fault.located(_location(plan, loaded, fault.row)) from None
