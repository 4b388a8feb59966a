"""Output arrays whose memory is used again once nothing refers to it.

Page faults make a fresh multi-megabyte array cost more than filling it, and allocators hand such
blocks back to the system on every free.
"""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

SMALLEST_POOLED = 128 << 10
_SMALLEST_MAPPED = 4 << 20
_LARGEST = 256 << 20
_IDLE_BYTES = 512 << 20
_IDLE_BLOCKS = 128
_ALIGNMENT = 64

# No lock: a finalizer can run at any point of any thread, and deque's ends are atomic.
_idle: deque[np.ndarray] = deque()


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Like `np.empty`."""
    dtype = np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    if not SMALLEST_POOLED <= size <= _LARGEST:
        return np.empty(shape, dtype)
    block = _take(size)
    # NumPy ends a view's chain of bases at the memoryview, so every view keeps `lease` alive.
    lease = np.frombuffer(block.data, dtype, size // dtype.itemsize)
    weakref.finalize(lease, _give_back, block).atexit = False
    return lease.reshape(shape)


def _take(size: int) -> np.ndarray:
    for _ in range(len(_idle)):
        try:
            block = _idle.pop()
        except IndexError:
            break
        if size <= len(block) <= 2 * size:
            return block
        _idle.appendleft(block)
    # Rounding up lets it serve the slightly larger requests to come. Pages that nobody touches are free.
    size += -size % (1 << size.bit_length() - 3)
    if size >= _SMALLEST_MAPPED and hasattr(mmap, "MADV_HUGEPAGE"):
        return _mapped(size)
    block = np.empty(size + _ALIGNMENT, np.uint8)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size]


def _mapped(size: int) -> np.ndarray:
    """NumPy would hold the GIL while the system frees these pages, which takes milliseconds."""
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"no memory for a batch of {size:,} bytes") from error
    with suppress(OSError):  # Not every kernel has them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def _give_back(block: np.ndarray) -> None:
    _idle.append(block)
    try:
        while len(_idle) > _IDLE_BLOCKS or sum(map(len, _idle.copy())) > _IDLE_BYTES:
            _idle.popleft()
    except (IndexError, RuntimeError):
        pass  # Another thread changed the queue; the next return trims it.
