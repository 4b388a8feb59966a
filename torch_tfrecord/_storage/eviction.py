"""Keeps the cache of arrays under its cap: what is in use, what leaves first, and when to look."""

import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, get_args
from weakref import WeakKeyDictionary

from .array_file import ArrayReader, InvalidArrays
from .cache_folder import ENTRY_NAME, TEMPORARY_PREFIX, Ledger, make_private_folder
from .locks import hold_until_closed, remove_if_abandoned

Kind = Literal["indexes", "tables", "scans", "columns", "plans", "seeks"]
"""The folders of the cache."""
KINDS: tuple[Kind, ...] = get_args(Kind)
SOURCES = "sources"
"""The note in which an entry names some of the local files that it was made from."""

_CAP_VARIABLE = "TORCH_TFRECORD_CACHE_BYTES"
_BLOCK = 4096  # What even the smallest entry takes of a disk.
_USE_RESOLUTION_SECONDS = 60
_DRAFT_SECONDS = 3600  # A temporary file that has not grown for so long was left by a killed process.


@dataclass(frozen=True)
class Listed:
    kind: Kind
    path: str
    size: int
    last_used: float
    is_in_use: bool


def cap_of(root: str) -> int:
    """By default a tenth of the disk, and no more than half of the space that other files leave."""
    if chosen := os.environ.get(_CAP_VARIABLE, "").strip():
        if not re.fullmatch("[0-9]+", chosen):
            raise ValueError(
                f"{_CAP_VARIABLE} must be a number of bytes, such as 10000000000, not {chosen!r}"
            )
        return int(chosen)
    existing = root
    while not os.path.exists(existing) and existing != os.path.dirname(existing):
        existing = os.path.dirname(existing)
    disk = shutil.disk_usage(existing)
    return min(disk.total // 10, (disk.free + Ledger(os.path.join(root, "ledger")).total()) // 2)


def make_room(root: str, size: int) -> None:
    """Call it before writing an entry of this size."""
    cap, size = cap_of(root), size + _BLOCK
    make_private_folder(folder := os.path.join(root, "ledger"))
    with Ledger(folder).adding(size, cap, lambda: sum(entry.size for entry in prune(root, cap - size))):
        pass


def note_use(path: str, status: os.stat_result) -> None:
    """An entry's modification time is when it was last used."""
    if time.time() - status.st_mtime > _USE_RESOLUTION_SECONDS:
        with suppress(OSError):
            os.utime(path)


def listing(root: str) -> list[Listed]:
    """The entries, from the one that has gone unused longest."""
    in_use, found = _names_in_use(root), []
    for kind in KINDS:
        for file in _files_in(os.path.join(root, kind)):
            with suppress(OSError):
                status = file.stat()
                if ENTRY_NAME.fullmatch(file.name):
                    size = -(-status.st_size // _BLOCK) * _BLOCK
                    found.append(Listed(kind, file.path, size, status.st_mtime, file.name in in_use))
                elif (
                    file.name.startswith(TEMPORARY_PREFIX) and time.time() - status.st_mtime > _DRAFT_SECONDS
                ):
                    os.unlink(file.path)
    return sorted(found, key=lambda entry: entry.last_used)


def prune(root: str, room: int) -> list[Listed]:
    """Drops the entries of files that are gone, then the oldest until those returned fit `room`."""
    useful = [
        entry for entry in listing(root) if entry.is_in_use or not (_is_useless(entry) and _drop(entry))
    ]
    total, kept = sum(entry.size for entry in useful), []
    goal = 0.9 * room if total > room else room  # Some slack, so that the next writes need no listing.
    for entry in useful:
        if total > goal and not entry.is_in_use and _drop(entry):
            total -= entry.size
        else:
            kept.append(entry)
    return kept


def _is_useless(entry: Listed) -> bool:
    def read(start: int, size: int) -> bytes:
        stream.seek(start)
        return stream.read(size)

    try:
        with open(entry.path, "rb") as stream:
            return not all(map(os.path.exists, ArrayReader(read, entry.size, None).notes[SOURCES]))
    except (OSError, InvalidArrays, KeyError):  # Damaged, or left by a release with another layout.
        return True


def _drop(entry: Listed) -> bool:
    with suppress(OSError):
        os.unlink(entry.path)
    return not os.path.exists(entry.path)


def _files_in(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as files:
        yield from files


# Each process lists the entries that it uses in a lease: a file that it keeps locked for as long as it lives.


@dataclass
class _Lease:
    path: str = ""
    descriptor: int | None = None
    written: set[str] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)


_holders: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_leases: dict[int, _Lease] = {}  # By pid, since a forked child needs a lease and a lock of its own.


def keep_while_alive(holder: object, path: str) -> None:
    """No process evicts the entry at `path` until `holder` is gone."""
    lease, name = (
        _leases.get(os.getpid()) or _leases.setdefault(os.getpid(), _Lease()),
        os.path.basename(path),
    )
    folder = os.path.join(os.path.dirname(os.path.dirname(path)), "leases")
    with lease.lock, suppress(OSError):
        _holders[holder] = name
        is_lost = os.path.dirname(lease.path) != folder or not os.path.exists(lease.path)
        if is_lost or len(lease.written) > 2 * len(_holders) + 1000:
            _renew(lease, folder)
        elif name not in lease.written and lease.descriptor is not None:
            lease.written.add(name)
            os.write(lease.descriptor, f"{name}\n".encode())


def _renew(lease: _Lease, folder: str) -> None:
    """Starts a file with only the names that are still in use."""
    make_private_folder(folder)
    path, former = os.path.join(folder, uuid.uuid4().hex), lease.descriptor
    lease.descriptor, lease.path = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), path
    hold_until_closed(lease.descriptor)
    lease.written = set(_holders.values())
    try:
        os.write(lease.descriptor, "".join(f"{name}\n" for name in lease.written).encode())
    finally:
        if former is not None:
            os.close(former)
        _leases_of_others(folder, lease)  # Processes that only read must not leave theirs to pile up.


def _leases_of_others(folder: str, own: _Lease) -> list[str]:
    """Those of living processes. The rest are removed."""
    paths = [file.path for file in _files_in(folder) if ENTRY_NAME.fullmatch(file.name)]
    return [path for path in paths if path != own.path and not remove_if_abandoned(path)]


def _names_in_use(root: str) -> set[str]:
    own = _leases.setdefault(os.getpid(), _Lease())
    with own.lock:
        names = set(_holders.values())
    for path in _leases_of_others(os.path.join(root, "leases"), own):
        with suppress(OSError), open(path, encoding="ascii", errors="replace") as stream:
            names.update(stream.read().split())
    return names
