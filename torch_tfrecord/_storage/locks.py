"""Locks between processes that the system frees if their holder dies."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._base.concurrency import stop_if_abandoned

_POLL_SECONDS = 0.002
_DAY_SECONDS = 24 * 3600


@contextmanager
def locked(path: str, patience: float = math.inf) -> Iterator[None]:
    """Raises `TimeoutError` after `patience` seconds. On a file system without locks it excludes nobody.

    `filelock` would fall back to a marker file there, and wait for ever on one that was left behind.
    """
    if sys.platform == "win32":
        from filelock import FileLock

        with FileLock(path).acquire(-1 if patience == math.inf else patience, _POLL_SECONDS):
            yield
        return
    import fcntl

    give_up, pause = time.monotonic() + patience, _POLL_SECONDS
    with open(path, "ab") as stream:
        while True:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= give_up:
                    raise TimeoutError(f"another process holds {path}") from None
            except OSError:
                break
            stop_if_abandoned()
            time.sleep(pause)
            pause = min(1.2 * pause, 0.05)
        try:
            yield
        finally:
            with suppress(OSError):  # Closing is not enough, since a forked child may have the file open too.
                fcntl.flock(stream, fcntl.LOCK_UN)


def hold_until_closed(descriptor: int) -> None:
    """Marks an open file as one of a living process. On Windows, being open is mark enough."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def remove_if_abandoned(path: str) -> bool:
    """Removes a file unless a process has called `hold_until_closed` on it. Says whether it did.

    On a file system without locks, a file counts as abandoned a day after its last change.
    """
    with suppress(OSError):
        if sys.platform != "win32":
            import fcntl

            with open(path, "r+b") as stream:
                try:
                    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:
                    if (
                        isinstance(error, BlockingIOError)
                        or time.time() - os.path.getmtime(path) < _DAY_SECONDS
                    ):
                        return False
        os.unlink(path)  # Windows refuses while the file is open.
        return True
    return False
