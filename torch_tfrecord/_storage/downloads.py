"""Whole downloads of a remote file, and telling damage in the file from damage on the way."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from .files import File, LocalFile
from .names import shown

_Result = TypeVar("_Result")
_MOST_DOWNLOADS = 4
_log = logging.getLogger("torch_tfrecord.remote")


class Copied(File):
    """A local copy, whose errors name the original."""

    def __init__(self, copy: LocalFile, name: str) -> None:
        self.name, self.size, self.version, self.copy = name, copy.size, copy.version, copy

    @property
    def address(self) -> str:
        return self.copy.name

    def read(self, start: int, size: int) -> bytes:
        return self.copy.read(start, size)


@contextmanager
def downloaded(file: File, progress: Callable[[int], object] = int) -> Iterator[Copied]:
    with tempfile.TemporaryDirectory(prefix="torch_tfrecord-") as folder:
        path = os.path.join(folder, "shard")
        with open(path, "wb") as copy:
            for chunk in file.chunks():
                progress(copy.write(chunk))
        yield Copied(LocalFile(path), file.name)


def confirmed(file: File, read: Callable[[], _Result], damage_in: Callable[[_Result], object]) -> _Result:
    """What `read` gives, once it shows no damage or the same damage twice. It is then safe to cache."""
    seen: list[object] = []
    while len(seen) < _MOST_DOWNLOADS:
        damage = damage_in(result := read())
        if not damage or file.is_local or damage in seen:
            return result
        _log.warning("%s: found damage; fetching it again, in case it arose on the way", shown(file.name))
        seen.append(damage)
    raise ConnectionError(f"{shown(file.name)}: {_MOST_DOWNLOADS} downloads were each damaged in another way")
