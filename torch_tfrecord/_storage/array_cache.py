"""The one cache of arrays: indexes, scans and plans are built once on a machine, and mapped by every process.

A full disk, a damaged entry or a deletion at any moment costs only the time to build the arrays again.
"""

import json
import mmap
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple, TypeVar

import numpy as np

from . import eviction
from .array_file import ArrayReader, Arrays, ArrayWriter, InvalidArrays, Notes
from .cache_folder import Ledger, cache_root, digest_of, make_private_folder, replacing
from .files import Bytes
from .locks import locked
from .names import is_url

T = TypeVar("T")
Build = Callable[[], Iterable[Arrays]]
"""Gives the arrays a part at a time. Parts of one name are joined."""

_LAYOUT = 2  # Raise it when entries change their meaning, so that older ones are built again.
_SMALLEST_MAPPED = 1 << 20  # A mapping holds its file open, so only large arrays get one.
_MOST_SOURCES = 8
_GROWTH_STEP = 256 << 20


class Room(NamedTuple):
    """In a growing entry: an index of `index_bytes` lies at `start`, and the file may reach `most_bytes`."""

    start: int
    index_bytes: int
    most_bytes: int


class CacheEntry:
    """The place of some arrays in the cache. While this object lives, the entry counts as in use."""

    __slots__ = ("__weakref__", "_granted", "_sources", "_unstored", "path", "stamp")

    def __init__(self, kind: eviction.Kind, name: object, version: object, sources: Sequence[str]) -> None:
        """`name` and `version` together must cover all that decides the content.

        Another `version` takes the place of this one. The entry leaves once one of the files that `sources`
        names is gone.
        """
        self.path = os.path.join(cache_root(), kind, digest_of(name))
        self.stamp = digest_of(_LAYOUT, name, version)
        self._sources = [path for path in sources[:: len(sources) // _MOST_SOURCES + 1] if not is_url(path)]
        self._unstored: bytes | None = None  # The content, where the cache could not take it.
        self._granted = 0
        eviction.keep_while_alive(self, self.path)

    def load(self, read: Callable[[ArrayReader], T], *, writable: bool = False) -> T | None:
        """What `read` takes from the entry, or None if that is absent, outdated or damaged.

        Changes to `writable` arrays stay in this process.
        """
        with suppress(OSError, InvalidArrays):
            if self._unstored is not None:
                return read(self._in_memory(writable))
            with open(self.path, "rb", buffering=0) as stream:
                status, mapping = os.fstat(stream.fileno()), None

                def read_range(start: int, size: int) -> Bytes:
                    nonlocal mapping
                    if size < _SMALLEST_MAPPED:
                        stream.seek(start)
                        return memoryview(data := bytearray(size))[: stream.readinto(data)]
                    access = mmap.ACCESS_COPY if writable else mmap.ACCESS_READ
                    mapping = mapping or mmap.mmap(stream.fileno(), 0, access=access)
                    return memoryview(mapping)[start : start + size]

                found = read(ArrayReader(read_range, status.st_size, self.stamp))
            eviction.note_use(self.path, status)
            return found
        return None

    def store(
        self,
        parts: Iterable[Arrays],
        read: Callable[[ArrayReader], T],
        notes: Notes | None = None,
        *,
        writable: bool = False,
    ) -> T:
        """Replaces the entry, and gives what `read` takes from it."""
        folder, notes = os.path.dirname(self.path), {**(notes or {}), eviction.SOURCES: self._sources}
        with closing(ArrayWriter(folder)) as writer:
            for part in parts:
                writer.append(part)
            self._unstored = None
            with suppress(OSError):
                make_private_folder(folder)
                eviction.make_room(os.path.dirname(folder), writer.size)
                with replacing(self.path, 0o600) as stream:
                    writer.write(stream, self.stamp, notes)
                if (found := self.load(read, writable=writable)) is not None:
                    return found
            self._unstored = writer.encoded(self.stamp, notes)
        return read(self._in_memory(writable))

    def get(self, build: Build, *, writable: bool = False) -> Arrays:
        """All the arrays. Of several processes that lack them at once, only one calls `build`."""
        if (arrays := self.load(ArrayReader.arrays, writable=writable)) is not None:
            return arrays
        with self.building():
            arrays = self.load(ArrayReader.arrays, writable=writable)
            return self.store(build(), ArrayReader.arrays, writable=writable) if arrays is None else arrays

    def room_to_grow(self, index_bytes: int, most_bytes: int, needed: int = 0) -> Room | None:
        """For an entry that its users append to, and check, themselves. Call it again from time to time.

        A new entry gets an index of zeros. It grows by a step beyond what is `needed` now, so that a peek
        evicts little, and to half of the cap at most. None means that the cache has no place for it.
        """
        root = os.path.dirname(os.path.dirname(self.path))
        cap, start = eviction.cap_of(root), (len(json.dumps(self._sources)) + 256) // 8 * 8

        def read(stored: ArrayReader) -> int | None:
            found = stored.notes.get("index_bytes")
            return found if type(found) is int and 0 < found <= index_bytes else None

        if (most_bytes := min(most_bytes, cap // 2)) <= start:
            return None
        with suppress(OSError):
            if (found := self.load(read)) is None:
                with self.building():
                    notes = {"index_bytes": min(index_bytes, most_bytes // 8)}
                    found = self.load(read) or self.store([], read, notes)
                self._granted = 0
            if self._unstored is not None or found is None:
                self._unstored = None
                return None
            size, step = os.stat(self.path).st_size, min(_GROWTH_STEP, cap // 8)
            wanted = min(max(size, start + found) + needed + step, most_bytes)
            if self._granted < wanted and self._granted < size + needed + step // 2:
                eviction.make_room(root, max(wanted - size, 0))
                self._granted = wanted - max(Ledger(os.path.join(root, "ledger")).total() - cap, 0)
            if size < start + found:
                if self._granted < start + found:
                    return None
                os.truncate(self.path, start + found)
            return Room(start, found, self._granted)
        return None

    @contextmanager
    def building(self) -> Iterator[None]:
        """Keeps other processes from building this entry too.

        It only saves work, since entries are replaced whole, so where locks fail it does without.
        """
        folder, name = os.path.split(self.path)
        with ExitStack() as stack:
            with suppress(OSError):
                make_private_folder(folder)
                make_private_folder(locks := os.path.join(folder, "locks"))
                stack.enter_context(locked(os.path.join(locks, name[:3])))
            yield

    def _in_memory(self, writable: bool) -> ArrayReader:
        assert self._unstored is not None
        return ArrayReader.of_bytes(bytearray(self._unstored) if writable else self._unstored, self.stamp)


class Table:
    """Cached arrays with their recipe. A pickle holds the recipe, so that a worker maps the same entry."""

    def __init__(
        self,
        kind: eviction.Kind,
        identity: object,
        build: Build,
        sources: Sequence[str],
        *,
        writable: bool = False,
    ) -> None:
        """`identity` must cover all that decides the content, and `build` must be picklable."""
        self._entry = CacheEntry(kind, digest_of(identity), None, sources)
        self._build, self._writable = build, writable
        self._arrays: Arrays | None = None
        self.stamp = self._entry.stamp

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_arrays": None}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.load()[name]

    def stored(self) -> Arrays | None:
        """The arrays, if they need not be built."""
        if self._arrays is None:
            self._arrays = self._entry.load(ArrayReader.arrays, writable=self._writable)
        return self._arrays

    def load(self, build: Build | None = None) -> Arrays:
        """`build` stands in for the recipe, for a caller that has done a part of its work already."""
        if self._arrays is None:
            self._arrays = self._entry.get(build or self._build, writable=self._writable)
        return self._arrays
