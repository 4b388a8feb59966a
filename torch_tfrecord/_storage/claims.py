"""Keeps two writers from one destination.

On a disk, the writer holds a lock on a hidden file, which the system frees if the process dies. A store has
no locks, so there it puts down a hidden marker, and goes on only if it then sees no other.
"""

import os
import random
import threading
import time
import uuid
import weakref
from contextlib import suppress
from typing import Self

from .drafts import Workspace, hidden_stem
from .names import is_url
from .places import Storage, canonical, shown

_MARKER_SECONDS = 600
_open: "weakref.WeakValueDictionary[str, Claim]" = weakref.WeakValueDictionary()
_changing: dict[int, threading.RLock] = {}


class Claim:
    """The sole right to write `path`, which for a set of shards is their prefix and "-*".

    Until `keep` is called, a later claim in the same process takes this one's place. So a notebook's cell
    can be run again while its last writer is still open.
    """

    marker: str | None = None

    def __init__(self, path: str, storage: Storage) -> None:
        self._path, self._storage, self._key = path, storage, canonical(path)
        self._folder, self._stem = os.path.dirname(path), hidden_stem(path)
        self.is_held, self._is_kept = True, False
        with _changing.setdefault(os.getpid(), threading.RLock()):
            if earlier := _open.get(self._key):
                if earlier._is_kept:
                    raise self.refusal()
                earlier.release()
            try:
                self.workspace = Workspace(path, is_exclusive=not is_url(path))
            except BlockingIOError:
                raise self.refusal() from None
            _open[self._key] = self

    def refusal(self, advice: str = "give each writer a name of its own") -> OSError:
        return FileExistsError(f"another writer has taken {shown(self._path)}; {advice}")

    def keep(self) -> Self:
        with _changing.setdefault(os.getpid(), threading.RLock()):
            if not self.is_held:
                raise self.refusal()
            self._is_kept = True
        return self

    def mark(self, job: str | None = None, force: bool = False) -> None:
        """Makes the claim known in a store. `force` removes other markers.

        Runs of one `job` write the same bytes, so they share a marker, and one can resume another that was
        killed. Without a job, the marker holds the time, and soon counts for nothing.
        """
        if not is_url(self._path):
            return
        own = f"{self._stem}.{job or f'{uuid.uuid4().hex}.until-{int(time.time()) + _MARKER_SECONDS}'}"
        for attempt in range(3):  # Two that start together may see each other, and both step back.
            time.sleep(attempt * random.SystemRandom().random())
            self.marker = f"{self._folder}/{own}"
            with self._storage.writing(self.marker) as stream:
                stream.write(b"torch_tfrecord is writing here\n")
            names = self._storage.names_in(self._folder)
            others = [f"{self._folder}/{name}" for name in names if name != own and self._is_live(name)]
            if force or not others:
                for other in others:
                    self._storage.remove(other)
                return
            self._storage.remove(self.marker)
        advice = "pass force=True" if job else f"remove {shown(others[0])}"
        raise self.refusal(f"if it is no longer running, {advice}")

    def release(self) -> None:
        if not self.is_held:
            self.workspace.remove_files()
            return
        self.is_held = False
        if _open.get(self._key) is self:
            del _open[self._key]
        if self.marker:
            with suppress(OSError):
                self._storage.remove(self.marker)
        self.workspace.release()

    def __enter__(self) -> Self:
        return self.keep()

    def __exit__(self, *_: object) -> None:
        self.release()

    def _is_live(self, name: str) -> bool:
        end = name.partition(".until-")[2]
        return name.startswith(self._stem) and not (end.isdecimal() and int(end) < time.time())


def _forget_parents_claims() -> None:
    for claim in list(_open.values()):
        claim.is_held = False
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_claims)
