"""The package's one way to run things at once: a `Pool` of daemon threads.

Shutdown. Closing a pool abandons its work and that of the pools made on its threads. Jobs that have not
begun end in `CancelledError`, and so do running ones at their next `stop_if_abandoned`. `close` waits
`GRACE_SECONDS` for that. A job that takes longer, such as a user's slow function, finishes unwatched. Pools
that are open at exit are closed in the same way.

Ctrl-C. It raises on the main thread, which closes its pools as it unwinds, so nothing holds it up for longer
than the grace. One that lands while an iterator is finalised, where Python would drop it, is sent again.

Fork. Threads do not survive one, so in the child the parent's pools raise rather than wait for ever.

The standard `ThreadPoolExecutor` waits for running work without limit, both when closed and at exit.
"""

import atexit
import os
import signal
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any, TypeVar

GRACE_SECONDS = 0.3

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Outcome = tuple[Any, BaseException | None]
_this_thread = threading.local()
_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


def stop_if_abandoned() -> None:
    """Raises on a thread whose pool, or a pool that this one works for, was closed."""
    pool = getattr(_this_thread, "pool", None)
    while pool:
        if pool._is_closed:
            raise CancelledError
        pool = pool._parent


def start_thread(function: Callable[[], object], name: str) -> threading.Thread:
    """Outside a pool, this is only for what lasts as long as the process."""
    thread = threading.Thread(target=function, name=f"torch_tfrecord-{name}", daemon=True)
    thread.start()
    return thread


class Pool(Executor):
    """Up to `size` threads, started as jobs come. Close it, or use it in a `with`."""

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, name
        self._threads: list[threading.Thread] = []
        self._jobs: SimpleQueue[tuple[Callable, Any, Callable[[_Outcome], None]] | None] = SimpleQueue()
        self._parent: Pool | None = getattr(_this_thread, "pool", None)
        self._is_closed = self._was_waited_for = self._is_inherited = False
        _pools.add(self)

    def submit(
        self, function: Callable[..., _Result], /, *arguments: object, **named: Any
    ) -> Future[_Result]:
        future = _Future()

        def run(_: None) -> _Result | None:
            return function(*arguments, **named) if future.set_running_or_notify_cancel() else None

        self._put(run, None, future.settle)
        return future

    def map(self, function: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:  # type: ignore[override]
        return [future.result() for future in [self.submit(function, item) for item in items]]

    def close(self) -> None:
        self._stop()
        if not self._was_waited_for:
            self._was_waited_for = True
            _wait_for(self._threads)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.close()

    def _put(
        self, function: Callable[[Any], object], item: object, deliver: Callable[[_Outcome], None]
    ) -> None:
        self._jobs.put((function, item, deliver))
        self._check_open()  # Afterwards, since a job that is queued behind a `close` never gets a thread.
        if len(self._threads) < self._size:
            self._threads.append(start_thread(self._work, self._name))

    def _check_open(self) -> None:
        if self._is_inherited:
            raise RuntimeError("this iterator was started before a fork; make a new one in this process")
        if self._is_closed:
            raise CancelledError

    def _stop(self) -> None:
        self._is_closed = True
        self._jobs.put(None)

    def _work(self) -> None:
        _this_thread.pool = self
        while job := self._jobs.get():
            function, item, deliver = job
            try:
                stop_if_abandoned()
                deliver((function(item), None))
            except BaseException as error:  # Whoever takes the outcome raises it.
                deliver((None, error))
            del job, function, item, deliver
        self._jobs.put(None)  # For the next thread.


def map_ahead(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    depth: int,
    release: Callable[[], None] = lambda: None,
    is_first_alone: Callable[[], bool] = lambda: False,
) -> Generator[_Result, None, None]:
    """Like `map`, with at most `depth` results made early. Closing it closes its pool.

    `release` is called before the threads are waited for, to end whatever they may be waiting for.
    `is_first_alone` is asked after the first item. If so, no other is begun until a second result is wanted.
    It uses bare queues because a Future's locks cost as much as parsing a small batch.
    """
    if not threads:
        yield from (function(item) for item in items)
        return
    pool, items = Pool(threads, "ahead"), iter(items)
    outboxes: deque[SimpleQueue[_Outcome]] = deque()

    def submit(count: int) -> None:
        for item in islice(items, count):
            outboxes.append(SimpleQueue())
            pool._put(function, item, outboxes[-1].put)

    try:
        submit(1)
        if not (is_alone := is_first_alone()):
            submit(depth - 1)
        while outboxes:
            pool._check_open()
            result, error = outboxes.popleft().get()
            if error is not None:
                raise error
            submit(0 if is_alone else 1)
            yield result
            del result
            if is_alone:
                is_alone = False
                submit(depth)
    finally:
        pool._stop()
        release()
        pool.close()


class _Future(Future):
    def settle(self, outcome: _Outcome) -> None:
        with suppress(InvalidStateError):  # It was cancelled.
            if outcome[1] is None:
                self.set_result(outcome[0])
            else:
                self.set_exception(outcome[1])

    def result(self, timeout: float | None = None) -> Any:
        if (error := self.exception(timeout)) is not None:  # The standard one overlooks a falsy exception.
            raise error
        return super().result()


def _wait_for(threads: list[threading.Thread]) -> None:
    # The garbage collector may close a pool on one of its own threads, or when threads no longer run.
    if threading.current_thread() in threads or sys.is_finalizing():
        return
    in_finalizer, give_up = isinstance(sys.exception(), GeneratorExit), time.monotonic() + GRACE_SECONDS
    try:
        for thread in threads:
            thread.join(give_up - time.monotonic())
    except KeyboardInterrupt:
        if not in_finalizer:
            raise
        threading.Timer(0.05, _interrupt_main_thread).start()


def _interrupt_main_thread() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:  # Only a signal to that very thread wakes it from a wait.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


@atexit.register
def _close_all() -> None:
    """A thread that is inside PyTorch when the interpreter ends aborts the process."""
    pools = list(_pools)
    for pool in pools:
        pool._stop()
    _wait_for([thread for pool in pools for thread in pool._threads])


def _disown_all() -> None:
    _this_thread.pool = None
    for pool in _pools:
        pool._is_inherited, pool._threads = True, []


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
