"""Integers that a process shares with its DataLoader workers, and with no other process."""

import os
import threading
import weakref
from collections.abc import Callable
from multiprocessing import context, heap
from typing import Any, ClassVar

import numpy as np

_live: "weakref.WeakSet[SharedInts]" = weakref.WeakSet()
_registry = threading.RLock()
_forking = threading.local()


class SharedInts:
    """Ordinary memory until a worker starts. Any other child, such as a rank, gets a copy as of its start."""

    # Knowing a DataLoader's insides is for `_adapters`, which sets these two.
    find_launch: ClassVar[Callable[[], int]] = int
    """A number for the DataLoader iterator that is starting its workers on this thread, or else 0."""
    prepare_worker: ClassVar[Callable[[], None]] = type(None)
    """Is called in a worker that shares these, before it reads."""

    def __init__(self, size: int, dtype: Any = np.int64) -> None:
        self._adopt(np.zeros(size, dtype))

    def _adopt(self, array: np.ndarray, block: Any = None, launch: int = 0) -> None:
        self.array, self._block = array, block
        self.launch = launch
        """The launch that started this process, if it shares these with its parent."""
        if launch:
            SharedInts.prepare_worker()
        with _registry:
            _live.add(self)

    def _shared(self) -> tuple[np.ndarray, Any]:
        with _registry:
            if self._block is None:
                # Not a RawArray: a pickler that is already at work cannot send an array type made after it.
                self._block, values = heap.BufferWrapper(max(1, self.array.nbytes)), self.array
                self.array = np.frombuffer(self._block.create_memoryview(), values.dtype, len(values))
                self.array[:] = values
        return self.array, self._block

    def __getstate__(self) -> tuple[object, ...]:
        if context.get_spawning_popen() and (launch := SharedInts.find_launch()):
            return self._shared()[1], self.array.dtype, len(self.array), launch
        return (self.array.copy(),)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if len(state) == 1:
            self._adopt(*state)
        else:
            block, dtype, size, launch = state
            self._adopt(np.frombuffer(block.create_memoryview(), dtype, size), block, launch)


def _before_fork() -> None:
    with _registry:
        live = list(_live)
    if live and (launch := SharedInts.find_launch()):
        _forking.inheritance = [(ints, *ints._shared(), launch) for ints in live]
    else:  # Copied now, because the parent may have moved on by the time that the child runs.
        _forking.inheritance = [(ints, ints.array.copy()) for ints in live if ints._block is not None]


def _after_fork_in_child() -> None:
    global _registry
    _registry = threading.RLock()
    for ints, *memory in vars(_forking).pop("inheritance", ()):
        ints._adopt(*memory)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: vars(_forking).clear(),
        after_in_child=_after_fork_in_child,
    )
