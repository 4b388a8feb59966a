"""Writes framed records to a file, or to a set of shards, that appears whole or not at all."""

import os
import re
import weakref
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress

from .._base.faults import warn
from .._formats.compression.inflate import WINDOW_BITS
from .._storage.cache_folder import temporary_beside
from .._storage.claims import Claim
from .._storage.drafts import Draft, mode_of
from .._storage.names import is_url, local_path
from .._storage.paths import StorageOptions, open_file
from .._storage.places import Storage, shown


def checked_compression(compression: str | None) -> str | None:
    name = (compression or "none").lower()
    if name not in (*WINDOW_BITS, "none"):
        raise ValueError(f'compression must be None, "gzip" or "zlib", found {compression!r}')
    return None if name == "none" else name


class ShardWriter:
    """Shards stay under hidden temporary names until `commit`, since their names hold their count."""

    def __init__(
        self, path: str, compression: str | None, max_shard_bytes: int | None, storage_options: StorageOptions
    ) -> None:
        self._compression = checked_compression(compression)
        if max_shard_bytes is not None and max_shard_bytes < 1:
            raise ValueError(f"max_shard_bytes must be positive, found {max_shard_bytes}")
        self._max_shard_bytes, self._storage = max_shard_bytes, Storage(storage_options)
        if path.endswith(("/", os.sep)) or re.fullmatch("(s3a?|gc?s)://[^/]*", path):
            raise IsADirectoryError(f"{path} is a folder; add the name of the file, or of the shards")
        if is_url(path):
            from .._storage import remote

            remote.check_writable(path, storage_options)
        else:
            path = os.path.abspath(local_path(path))
            if not max_shard_bytes and os.path.islink(path):
                path = os.path.realpath(path)
        self._path, self._drafts = path, list[Draft]()
        self._claim = Claim(path + "-*" * bool(max_shard_bytes), self._storage)
        self.discard = weakref.finalize(self, _discard, self._drafts, self._claim)
        """Removes everything that was not committed."""
        try:
            self._found = self._look()
            self._mode = next(filter(None, [mode_of(old) for old in self._found]), None)
            self._begin_shard()
        except BaseException:
            self.discard()
            raise

    def write(self, frame: bytes) -> None:
        if not self._claim.is_held:
            raise self._claim.refusal()
        if self._max_shard_bytes and self._size and self._size + len(frame) > self._max_shard_bytes:
            self.next_shard()
        self._size += len(frame)
        self._stream.write(self._deflater.compress(frame) if self._deflater else frame)

    def next_shard(self) -> None:
        self._end_shard()
        self._begin_shard()

    def tell(self) -> int:
        """The current shard's bytes, before compression."""
        return self._size

    def commit(self) -> list[str]:
        self._claim.keep()
        self._end_shard()
        if self._max_shard_bytes and is_url(self._path):
            with suppress(PermissionError):  # Some buckets allow nothing but uploads.
                self._old_shards()
                self._claim.mark()
        found = self._look()
        # This finds what no claim can: a writer that has been and gone, where there are no locks.
        for path, version in found.items() if self._max_shard_bytes or is_url(self._path) else ():
            if path not in self._found or (version and self._found[path] not in (None, version)):
                raise self._claim.refusal()
        if not self._max_shard_bytes:
            self._drafts[0].publish(self._path, self._storage.options)
            return [self._path]
        count = len(self._drafts)
        paths = [f"{self._path}-{n:05d}-of-{count:05d}" for n in range(count)]
        self._replace_set(list(found), paths)
        return paths

    def _look(self) -> dict[str, str | None]:
        """The files that this would replace, and for the first its version."""
        found: dict[str, str | None] = {}
        with suppress(FileNotFoundError, PermissionError):
            if self._max_shard_bytes:
                found = dict.fromkeys(self._old_shards())
            for first in list(found)[:1] if self._max_shard_bytes else [self._path]:
                mode_of(first)
                found[first] = open_file(first, self._storage.options).version
        return found

    def _old_shards(self) -> list[str]:
        folder, prefix = os.path.split(self._path)
        ends = (name[len(prefix) :] for name in self._storage.names_in(folder) if name.startswith(prefix))
        return [self._path + end for end in ends if re.fullmatch(r"-\d{5,}-of-\d{5,}", end)]

    def _replace_set(self, old: list[str], paths: list[str]) -> None:
        """At no moment do old and new shards make up one whole set. A failure is undone where it can be."""
        stale, aside = set(old) - set(paths), []
        with ExitStack() as undo:
            for path in old:
                if not is_url(path):
                    aside.append(temporary_beside(path))
                    undo.callback(_quietly, os.replace, aside[-1], path)
                    os.replace(path, aside[-1])
                elif len(paths) > 1 and path not in stale:
                    with suppress(PermissionError):  # It is overwritten all the same.
                        self._storage.remove(path)
            for draft, path in zip(self._drafts, paths):
                if len(paths) > 1:
                    undo.callback(_quietly, self._storage.remove, path)
                draft.publish(path, self._storage.options)
            undo.pop_all()
        sidecars = set(self._storage.names_in(os.path.dirname(self._path))) if stale else set()
        for path in [*aside, *stale]:
            self._storage.remove(path)
            for suffix in (".idx", ".index"):
                if os.path.basename(path) + suffix in sidecars:
                    self._storage.remove(path + suffix)
        if stale:
            message = f"{len(stale)} older shards, such as {shown(min(stale))}, were replaced by the new set"
            warn(message, stacklevel=4)

    def _begin_shard(self) -> None:
        first = f"{self._path}-00000" if self._max_shard_bytes else self._path
        self._drafts.append(Draft(first, mode=self._mode))
        self._stream, self._size = self._drafts[-1].stream, 0
        self._deflater = zlib.compressobj(wbits=WINDOW_BITS[self._compression]) if self._compression else None

    def _end_shard(self) -> None:
        if self._deflater:
            self._stream.write(self._deflater.flush())
        self._drafts[-1].finish()


def _quietly(step: Callable[..., None], *arguments: str) -> None:
    with suppress(OSError):
        step(*arguments)


def _discard(drafts: list[Draft], claim: Claim) -> None:
    for draft in drafts:
        draft.discard()
    claim.release()
