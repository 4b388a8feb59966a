"""Runs a task for each shard on an executor, and shows how far they are."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from .._base.concurrency import GRACE_SECONDS, Pool
from .._formats.format import Progress
from .._storage.resources import usable_cores
from ..errors import TFRecordError

Result = TypeVar("Result")
Task = Callable[[Progress], Result]
"""Can be pickled. It tells its argument of the units of work that it has done."""

_MOST_LOCAL_THREADS = 8
_PENDING_IN_THREADS, _PENDING_ELSEWHERE = 64, 512


@contextmanager
def progress_bar(is_wanted: bool, title: str, total: int, unit: str) -> Iterator[Progress]:
    if not is_wanted:
        yield int
        return
    from tqdm import tqdm

    # disable=None: only on a terminal.
    with tqdm(desc=title, total=total, unit=unit, unit_scale=True, leave=False, disable=None) as bar:
        yield bar.update


@dataclass(frozen=True)
class Workers:
    executor: Executor | None
    progress: bool

    def __post_init__(self) -> None:
        if not isinstance(self.executor, Executor | None):
            raise TypeError(
                "expected a concurrent.futures.Executor; Dask's is client.get_executor(pure=False)"
            )

    def run(
        self, title: str, tasks: Iterable[Task[Result]], weights: list[int], unit: str
    ) -> Iterator[tuple[int, Result]]:
        """Each task's number and result, as they finish. A failure stops the others before it is raised."""
        with ExitStack() as stack:
            advance = stack.enter_context(progress_bar(self.progress, title, sum(weights), unit))
            threads = min(usable_cores(), _MOST_LOCAL_THREADS)
            executor = self.executor or stack.enter_context(Pool(threads, "tools"))
            in_threads = isinstance(executor, Pool | ThreadPoolExecutor)
            meter = _Meter(weights, advance)
            pending: dict[Future[Result], int] = {}
            numbered, most = enumerate(tasks), _PENDING_IN_THREADS if in_threads else _PENDING_ELSEWHERE
            try:
                while True:
                    for number, task in islice(numbered, most - len(pending)):
                        pending[executor.submit(task, meter.of(number) if in_threads else int)] = number
                    if not pending:
                        return
                    for future in sorted(
                        wait(pending, return_when=FIRST_COMPLETED).done, key=pending.__getitem__
                    ):
                        number = pending.pop(future)
                        yield number, future.result()
                        meter.of(number)(weights[number])
            finally:
                # Tasks that still run would write after the caller has cleaned up, but Ctrl-C cannot wait.
                meter.is_stopped, patience = True, None
                if isinstance(sys.exception(), KeyboardInterrupt | GeneratorExit):
                    patience = GRACE_SECONDS
                wait([future for future in pending if not future.cancel()], patience)


def without_damaged(results: Iterable[tuple[int, Result | TFRecordError]]) -> Iterator[tuple[int, Result]]:
    """Tasks that returned an error are raised together, once the others are done."""
    errors = {}
    for number, result in results:
        if isinstance(result, TFRecordError):
            errors[number] = result
        else:
            yield number, result
    if errors:
        first, *others = (errors[number] for number in sorted(errors))
        for other in others:
            first.add_note(str(other))
        raise first


class _Meter:
    """Threads report as they go, which is also where they learn that they should stop."""

    def __init__(self, weights: list[int], advance: Progress) -> None:
        self._left, self._advance, self._lock = list(weights), advance, threading.Lock()
        self.is_stopped = False

    def of(self, number: int) -> Progress:
        def report(units: int) -> None:
            if self.is_stopped:
                raise CancelledError
            with self._lock:
                units = min(units, self._left[number])
                self._left[number] -= units
                self._advance(units)

        return report
