"""Pins batches and copies them to a device."""

import copy
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ..._base.faults import warn
from ..._batching.deferred import DeferringCollate
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Batching, Item, Step
from ..._engine.running import Meter


def streams_of(device: torch.device) -> Any:
    """The module, such as `torch.cuda` or `torch.xpu`, of a device that can copy while it computes."""
    module = getattr(torch, device.type, None)
    return module if device.type != "cpu" and hasattr(module, "Stream") else None


def deferring(plan: Plan, device: torch.device | None) -> Plan:
    """Leaves the work on pixels to the device, unless a later step may look at them."""
    last = max((at for at, stage in enumerate(plan.stages) if isinstance(stage, Batching)), default=None)
    if device is None or device.type == "cpu" or last is None:
        return plan
    before, batching, later = plan.stages[:last], plan.stages[last], plan.stages[last + 1 :]
    assert isinstance(batching, Batching)
    if not batching.own_collate or any(isinstance(step, Step) and step.runs_user_code for step in later):
        return plan
    return replace(
        plan, stages=(*before, replace(batching, collate=DeferringCollate(batching.own_collate)), *later)
    )


def pinner(device: torch.device | None) -> Callable[[Any], Any] | None:
    """A function that pins a batch on any thread.

    torch keeps pinned memory for use again, and holds a block back until the copies from it are complete.
    """
    module = torch.cuda if device is None else streams_of(device)
    if module is None or not module.is_available():
        warn("pin_memory is set, but there is no accelerator to pin memory for", stacklevel=4)
        return None
    index = module.current_device() if device is None or device.index is None else device.index

    def pin(batch: Any) -> Any:
        with module.device(index):  # A new thread would otherwise open a context on device 0.
            return map_parts(
                lambda part: part.pin_memory() if getattr(part, "is_cpu", True) else part, batch, "pin_memory"
            )

    return pin


def delivered(items: Iterable[Item], device: torch.device, meter: Meter) -> Generator[Item, None, None]:
    """The items, with their values on the device. One with streams gets each while the last is in use."""

    def moved(item: Item, non_blocking: bool) -> Item:
        with meter.stage("device"):
            value = map_parts(lambda part: part.to(device, non_blocking=non_blocking), item[0], "to")
        return value, item[1], item[2], item[3]

    if not (module := streams_of(device)):
        yield from (moved(item, False) for item in items)
        return
    side = module.Stream(device)

    def send(item: Item) -> tuple[Item, Any]:
        # This may take the memory of an earlier batch, so it must follow all the work that is queued on that.
        side.wait_stream(module.current_stream(device))
        with module.stream(side):
            return moved(item, True), side.record_event()

    def receive(item: Item, copied: Any) -> Item:
        module.current_stream(device).wait_event(copied)
        return item

    sent: deque[tuple[Item, Any]] = deque()
    try:
        for each in map(send, items):
            sent.append(each)
            if len(sent) > 1:
                yield receive(*sent.popleft())
    except Exception:  # An error belongs after the batch that came before it.
        if sent:
            yield receive(*sent.pop())
        raise
    if sent:
        yield receive(*sent.pop())


def map_parts(function: Callable[[Any], Any], batch: Any, method: str) -> Any:
    """Applies the function to whatever in the batch has this method. Containers keep their types."""
    if hasattr(batch, method):
        return function(batch)
    if isinstance(batch, Mapping):
        parts = {name: map_parts(function, part, method) for name, part in batch.items()}
        with suppress(TypeError):  # A mapping that cannot be made again becomes a dict, as in a DataLoader.
            if not isinstance(batch, MutableMapping):
                return type(batch)(parts)  # type: ignore[call-arg]
            (clone := copy.copy(batch)).update(parts)
            return clone
        return parts
    if isinstance(batch, tuple | list):
        items = [map_parts(function, part, method) for part in batch]
        if isinstance(batch, list):
            return items
        return type(batch)(*items) if hasattr(batch, "_fields") else tuple(items)
    return batch
