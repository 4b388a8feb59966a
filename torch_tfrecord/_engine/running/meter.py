"""Adds up where a pass spends its time, and names the stages for `torch.profiler`."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from time import perf_counter, thread_time
from typing import Any

from torch.autograd import profiler

_LONGEST_PAUSE = 0.5  # Seconds between samples.
_MEMORY = 0.9  # The weight that earlier samples keep at each new one.
_END = object()


class Meter:
    """Sums by name. Those of the thread that made the meter are kept apart from those of other threads.

    A name is a stage, whose sum is in seconds, or else "samples" or "bytes".
    """

    def __init__(self) -> None:
        self.own: defaultdict[str, float] = defaultdict(float)
        self.ahead: defaultdict[str, float] = defaultdict(float)
        self._thread, self._idleness = threading.get_ident(), _Idleness()

    @property
    def read_share(self) -> float:
        """Of the time that reading and decoding took lately."""
        return self._idleness.share

    def sums(self) -> defaultdict[str, float]:
        return self.own if threading.get_ident() == self._thread else self.ahead

    def stage(self, name: str) -> "_Stage":
        return _Stage(self.sums(), name)

    def decoding(self, samples: int, size: int) -> "_Stage":
        """One call reads and decodes, so the time that it spends off the processor counts as "read"."""
        sums = self.sums()
        sums["samples"] += samples
        sums["bytes"] += size
        return _Decoding(sums, self._idleness)

    def timed(self, name: str, values: Iterable[object]) -> Iterator[Any]:
        """Counts the time that each value takes to come."""
        values, held = iter(values), []  # A list, so that no value is kept alive once it is handed on.
        while True:
            with self.stage(name):
                held.append(next(values, _END))
            if held[0] is _END:
                return
            yield held.pop()


class _Stage:
    __slots__ = ("_began", "_name", "_range", "_sums")

    def __init__(self, sums: defaultdict[str, float], name: str) -> None:
        self._sums, self._name = sums, name

    def __enter__(self) -> None:
        self._range = None
        if profiler._is_profiler_enabled:
            self._range = profiler.record_function(f"torch_tfrecord.{self._name}").__enter__()
        self._began = perf_counter()

    def __exit__(self, *_: object) -> None:
        seconds = perf_counter() - self._began
        self._sums[self._name] += seconds
        if self._range:
            self._range.__exit__(None, None, None)


class _Idleness:
    """The share of its time that decoding spends off the processor, from a sample of the calls.

    Timing them all slows small batches: the system may switch threads at each question, with the GIL held.
    """

    def __init__(self) -> None:
        self.share = self.due = self._seconds = self._idle = 0.0
        self._began = perf_counter()

    def add(self, now: float, seconds: float, runnable: float) -> None:
        self._seconds = _MEMORY * self._seconds + seconds
        self._idle = _MEMORY * self._idle + max(0.0, seconds - runnable)
        self.share = self._idle / max(self._seconds, 1e-9)
        self.due = now + min(_LONGEST_PAUSE, 0.01 + (now - self._began) / 4)


class _Decoding(_Stage):
    __slots__ = ("_idleness", "_runnable")

    def __init__(self, sums: defaultdict[str, float], idleness: _Idleness) -> None:
        self._sums, self._name, self._idleness = sums, "decode", idleness

    def __enter__(self) -> None:
        self._runnable = _runnable_seconds() if perf_counter() >= self._idleness.due else None
        super().__enter__()

    def __exit__(self, *_: object) -> None:
        now = perf_counter()
        super().__exit__()
        if self._runnable is not None:
            self._idleness.add(now, now - self._began, _runnable_seconds() - self._runnable)
        idle = (now - self._began) * self._idleness.share
        self._sums["decode"] -= idle
        self._sums["read"] += idle


def _runnable_seconds() -> float:
    """This thread's time on a core or queued for one. So a crowded machine is not taken for a slow disk."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as stream:
            queued = int(stream.read(100).split()[1]) * 1e-9
    except (OSError, IndexError):
        queued = 0.0
    return thread_time() + queued
