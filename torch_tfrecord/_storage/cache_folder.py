"""The user's cache folder, and how several processes write to it safely."""

import hashlib
import os
import re
import struct
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import platformdirs

from .locks import locked

ENTRY_NAME = re.compile("[0-9a-f]{32}")
"""What `digest_of` gives. Eviction removes no file of another name."""
TEMPORARY_PREFIX = ".torch_tfrecord-"

_LEDGER = struct.Struct("<3q")  # The total, the total at which to count again, and the cap that that was for.
_LOCK_SECONDS = 30

# A process's threads queue here rather than all poll the file lock. By pid, since a fork may copy it held.
_queues: dict[int, threading.Lock] = {}
_stuck_locks: set[str] = set()


def cache_root() -> str:
    """In a folder of someone else's, such as one that a team shares, each user gets a part."""
    chosen = os.environ.get("TORCH_TFRECORD_CACHE") or platformdirs.user_cache_dir("torch_tfrecord")
    root = os.path.abspath(os.path.expanduser(chosen))
    with suppress(OSError):
        if hasattr(os, "geteuid") and os.stat(root).st_uid != os.geteuid() and os.geteuid() != 0:
            return os.path.join(root, f"user-{os.geteuid()}")
    return root


def make_private_folder(path: str) -> None:
    """What is cached holds parts of records, which other users may have no right to read."""
    os.makedirs(path, 0o700, exist_ok=True)
    if os.stat(path).st_mode & 0o077:
        with suppress(OSError):  # Some file systems have no modes.
            os.chmod(path, 0o700)


def digest_of(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Ledger:
    """A running total of a cache's bytes, which spares most writes a listing of the folder."""

    def __init__(self, folder: str) -> None:
        self._path, self._lock = os.path.join(folder, "total"), os.path.join(folder, "lock")

    def total(self) -> int:
        return self._read()[0]

    @contextmanager
    def adding(self, size: int, cap: int, evict: Callable[[], int]) -> Iterator[None]:
        """Holds the lock. The total is raised first, so that a crash leaves it too high and never too low.

        `evict` makes room and gives the bytes that are left. It is called when the total would pass `cap`, or
        has grown by a quarter, so that listing takes a bounded share of the time.
        """
        with self._locked():
            total, due, former_cap = self._read()
            total += size
            if total > due or cap < min(total, former_cap):
                total = evict() + size
                # What is in use cannot be evicted, and must not make every write list the folder.
                due, former_cap = min(total + total // 4, cap) if total <= cap else total + total // 20, cap
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:
                stream.write(2 * _LEDGER.pack(total, due, former_cap))
            yield

    def _read(self) -> tuple[int, ...]:
        """The numbers are stored twice, which shows a torn write."""
        with suppress(OSError, struct.error), open(self._path, "rb") as stream:
            if (numbers := stream.read(_LEDGER.size)) == stream.read(_LEDGER.size):
                return _LEDGER.unpack(numbers)
        return 0, 0, 0

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with _queues.setdefault(os.getpid(), threading.Lock()):
            # A stopped process may hold the lock for good. That costs one wait, not one for each entry.
            patience = 0 if self._lock in _stuck_locks else _LOCK_SECONDS
            _stuck_locks.add(self._lock)
            with locked(self._lock, patience):
                _stuck_locks.discard(self._lock)
                yield


def temporary_beside(path: str) -> str:
    """A fresh name in the same folder. It is hidden, so that folders and globs leave it out."""
    return os.path.join(os.path.dirname(path), f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}.tmp")


@contextmanager
def replacing(path: str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole or not at all."""
    temporary = temporary_beside(path)
    os.makedirs(os.path.dirname(temporary) or ".", exist_ok=True)
    try:
        with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            os.unlink(temporary)
