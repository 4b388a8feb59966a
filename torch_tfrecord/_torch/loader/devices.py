"""Pins batches and copies them to a device."""

import copy
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import torch

from ..._base.faults import warn
from ..._batching.deferred import DeferringCollate
from ..._batching.ragged import Ragged
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Batching, Item, Step
from ..._engine.running import Meter

_side_streams: dict[tuple[type, torch.device], torch.Stream] = {}
"""One for each device, since its allocator keeps the freed memory of each stream apart."""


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


def pinning_device(device: torch.device | None, is_asked: bool) -> torch.device | None:
    """The device, with its number, for which batches are pinned. None if they are not."""
    if device is None and is_asked:
        accelerator = getattr(torch, "accelerator", None)  # From torch 2.6 on.
        is_other = not torch.cuda.is_available() and accelerator and accelerator.is_available()
        device = torch.accelerator.current_accelerator() if is_other else torch.device("cuda")
    if device is None or (module := streams_of(device)) is None or not module.is_available():
        if is_asked:
            warn("pin_memory is set, but there is no accelerator to pin memory for", stacklevel=4)
        return None
    return device if device.index is not None else torch.device(device.type, module.current_device())


def made_current(device: torch.device | None) -> AbstractContextManager[object]:
    """Without this, a thread that pins would open a context on device 0 in every rank."""
    return nullcontext() if device is None else streams_of(device).device(device.index)


def pinned(device: torch.device, batch: object) -> object:
    """torch keeps pinned memory for use again, and holds a block back until its copies are complete."""
    with made_current(device):
        return map_parts(_pinned_part, batch, "pin_memory")


def _pinned_part(part: Any) -> object:
    if not getattr(part, "is_cpu", True):
        return part
    if isinstance(part, torch.Tensor) and part.layout == torch.strided and not part.is_nested:
        # Pinning copies into memory of the same strides, which fails if values share their place.
        reach = 1 + sum((size - 1) * stride for size, stride in zip(part.shape, part.stride()))
        is_expanded = any(size > 1 and not stride for size, stride in zip(part.shape, part.stride()))
        part = part.contiguous() if is_expanded or reach < part.numel() else part
    return part.pin_memory()


def delivered(items: Iterable[Item], device: torch.device, meter: Meter) -> Generator[Item, None, None]:
    """The items, with their values on the device. One with streams gets each while the last is in use."""

    def moved(item: Item, non_blocking: bool) -> Item:
        with meter.stage("device"):
            value = map_parts(partial(_moved_part, device, non_blocking), item[0], "to")
        return value, item[1], item[2], item[3]

    if not (module := streams_of(device)):
        yield from (moved(item, False) for item in items)
        return
    key = (
        module.Stream,
        torch.device(device.type, module.current_device()) if device.index is None else device,
    )
    side = _side_streams[key] = _side_streams.get(key) or module.Stream(device)

    def send(item: Item) -> tuple[Item, torch.Event]:
        # This may take the memory of an earlier batch, so it must follow all the work that is queued on that.
        side.wait_stream(module.current_stream(device))
        with module.stream(side):
            return moved(item, True), side.record_event()

    def receive(item: Item, copied: torch.Event) -> Item:
        (current := module.current_stream(device)).wait_event(copied)
        # The batch's memory is then not used again before this stream is done with it, as if made on it.
        map_parts(partial(_record_stream, current), item[0], "to")
        return item

    sent: deque[tuple[Item, torch.Event]] = deque()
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


def _moved_part(device: torch.device, non_blocking: bool, part: Any) -> object:
    if device.type == "mps" and getattr(part, "dtype", None) == torch.float64:
        raise TypeError(
            "a batch holds float64 values, which an mps device cannot; read them as float32 in their spec, "
            "or cast them in a map"
        )
    return part.to(device, non_blocking=non_blocking)


def _record_stream(stream: torch.Stream, part: object) -> object:
    if isinstance(part, Ragged):
        _record_stream(stream, part.values), _record_stream(stream, part.offsets)
    elif isinstance(part, torch.Tensor) and part.layout == torch.strided:
        part.record_stream(stream)
    return part


def map_parts(function: Callable[[object], object], batch: object, method: str) -> object:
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
        return batch._make(items) if hasattr(batch, "_make") else tuple(items)
    if isinstance(batch, type) or not (is_dataclass(batch) or hasattr(batch, "__dict__")):
        return batch
    # A dataclass, or another object of the user's, such as a SimpleNamespace, that holds tensors itself.
    if is_dataclass(batch):
        names = [each.name for each in fields(batch) if hasattr(batch, each.name)]
    else:
        names = [name for name, part in vars(batch).items() if isinstance(part, torch.Tensor | Ragged)]
    rebuilt = copy.copy(batch) if names else batch
    for name in names:
        object.__setattr__(rebuilt, name, map_parts(function, getattr(batch, name), method))
    return rebuilt
