"""Writes framed records to a file, or to a set of shards, that appears whole or not at all."""

import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from .._base.faults import warn
from .._formats.compression import snappy
from .._formats.compression.inflate import WINDOW_BITS
from .._storage.claims import Claim
from .._storage.drafts import Draft, mode_of, renamed
from .._storage.names import is_url, local_path
from .._storage.paths import StorageOptions, open_file
from .._storage.places import Storage, shown

SHARD_ENDING = r"-\d{5,}-of-\d{5,}"
_unfinished: "set[ShardWriter]" = set()
"""The garbage collector must not close their files before their owners have decided what becomes of them."""


def shard_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{number:05d}-of-{count:05d}" for number in range(count)]


def shard_spans(records: int, count: int) -> list[range]:
    """The records of each shard. Their numbers differ by at most one."""
    return [range(records * number // count, records * (number + 1) // count) for number in range(count)]


def checked_compression(compression: str | None) -> str | None:
    name = (compression or "none").lower()
    if name not in (*WINDOW_BITS, "none"):
        raise ValueError(f'compression must be None, "gzip" or "zlib", found {compression!r}')
    return None if name == "none" else name


@contextmanager
def writing_records(
    storage: Storage, path: str, compression: str | None
) -> Iterator[Callable[[bytes], object]]:
    """Yields a function that takes framed records, for one file whose name is known from the start."""
    with storage.writing(path) as stream:
        compressor = _Compressor(stream, compression)
        yield compressor.write
        compressor.finish()
        storage.remove_sidecars([path])


class _Compressor:
    """The same records always give the same bytes."""

    def __init__(self, stream: BinaryIO, compression: str | None) -> None:
        self.write: Callable[[bytes], object] = stream.write
        self.finish: Callable[[], object] = stream.flush
        if compression in WINDOW_BITS:
            deflater = zlib.compressobj(wbits=WINDOW_BITS[compression])
            self.write = lambda data: stream.write(deflater.compress(data))
            self.finish = lambda: stream.write(deflater.flush())
        elif compression in snappy.FRAMINGS:
            self.write = lambda data: stream.write(snappy.encode(data, compression))


class ShardWriter:
    """Shards stay drafts until `commit`, since their names hold their count. `discard` must come last."""

    def __init__(
        self, path: str, compression: str | None, max_shard_bytes: int | None, storage_options: StorageOptions
    ) -> None:
        self._compression = checked_compression(compression)
        if max_shard_bytes is not None and max_shard_bytes < 1:
            raise ValueError(f"max_shard_bytes must be positive, found {max_shard_bytes}")
        self._max_shard_bytes, self._storage = max_shard_bytes, Storage(storage_options)
        if path.endswith(("/", os.sep)) or re.fullmatch("(s3a?|gc?s)://[^/]*", path):
            raise IsADirectoryError(f"{shown(path)} is a folder; add the name of the file, or of the shards")
        if is_url(path):
            from .._storage import remote

            remote.check_writable(path, storage_options)
        else:
            path = os.path.abspath(local_path(path))
            if not max_shard_bytes and os.path.islink(path):
                path = os.path.realpath(path)
        self.path, self._drafts, self.is_abandoned = path, list[Draft](), False
        self._claim = Claim(path + "-*" * bool(max_shard_bytes), self._storage)
        _unfinished.add(self)
        try:
            self._found = self._look()
            self._mode = next(filter(None, [mode_of(old) for old in self._found]), None)
            if self._found and not is_url(path):
                self._require_removal()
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
        self._compressor.write(frame)

    def next_shard(self) -> None:
        self._end_shard()
        self._begin_shard()

    def tell(self) -> int:
        """The current shard's bytes, before compression."""
        return self._size

    def scratch_name(self) -> str:
        """For a local file that goes when the drafts do."""
        return self._claim.workspace.new_name()

    @property
    def is_intact(self) -> bool:
        """False once a later writer of the same name has removed the drafts."""
        return self._claim.is_held and os.path.exists(self._drafts[0].name)

    def is_free(self) -> bool:
        """Whether `commit` would replace nothing."""
        return not self._look()

    def commit(self) -> list[str]:
        self._claim.keep()
        self._end_shard()
        if not self.is_intact:
            raise self._claim.refusal()
        if self._max_shard_bytes and is_url(self.path):
            with suppress(PermissionError):  # Some buckets allow nothing but uploads.
                self._old_shards()
                self._claim.mark()
        found = self._look()
        # This finds what no claim can: a writer that has been and gone, where there are no locks.
        for path, version in found.items() if self._max_shard_bytes or is_url(self.path) else ():
            if path not in self._found or (version and self._found[path] not in (None, version)):
                raise self._claim.refusal()
        paths = shard_names(self.path, len(self._drafts)) if self._max_shard_bytes else [self.path]
        self._storage.remove_sidecars({*found, *paths})
        if self._max_shard_bytes:
            self._replace_set(list(found), paths)
        else:
            self._drafts[0].publish(self.path, self._storage.options)
        return paths

    def abandon(self) -> list[str]:
        """Leaves whole drafts and no open file, and returns their paths. `commit` may still follow."""
        self._end_shard()
        self._claim.workspace.abandon()
        self.is_abandoned = True
        return [draft.name for draft in self._drafts]

    def discard(self) -> None:
        """Removes everything that was not committed."""
        for draft in self._drafts:
            draft.close()
        self._claim.release()
        _unfinished.discard(self)

    def _look(self) -> dict[str, str | None]:
        """The files that this would replace, and for the first its version."""
        found: dict[str, str | None] = {}
        with suppress(FileNotFoundError, PermissionError):
            if self._max_shard_bytes:
                found = dict.fromkeys(self._old_shards())
            for first in list(found)[:1] if self._max_shard_bytes else [self.path]:
                mode_of(first)
                found[first] = open_file(first, self._storage.options).version
        return found

    def _old_shards(self) -> list[str]:
        folder, prefix = os.path.split(self.path)
        ends = (name[len(prefix) :] for name in self._storage.names_in(folder) if name.startswith(prefix))
        return [self.path + end for end in ends if re.fullmatch(SHARD_ENDING, end)]

    def _require_removal(self) -> None:
        """Some mounts take new files but remove none, which `commit` would find out too late."""
        with open(probe := self._claim.workspace.new_name(), "xb"):
            pass
        try:
            os.unlink(probe)
        except OSError:
            raise FileExistsError(
                f"{min(self._found)} exists, and no file can be removed there; write to another name"
            ) from None

    def _replace_set(self, old: list[str], paths: list[str]) -> None:
        """At no moment do old and new shards make up one whole set. A failure is undone where it can be."""
        stale, workspace = set(old) - set(paths), self._claim.workspace
        with ExitStack() as undo:
            for path in old:
                if not is_url(path):
                    # A kill here may leave the only copy under that name, so it outlives the workspace.
                    undo.callback(_quietly, os.replace, aside := workspace.new_name(".old"), path)
                    if renamed(path, aside):
                        continue
                if len(paths) > 1 and path not in stale:
                    with suppress(PermissionError):  # It is overwritten all the same.
                        self._storage.remove(path)
            for draft, path in zip(self._drafts, paths):
                if len(paths) > 1:
                    undo.callback(_quietly, self._storage.remove, path)
                draft.publish(path, self._storage.options)
            undo.pop_all()
        for path in stale:
            self._storage.remove(path)
        if not is_url(self.path):
            workspace.sweep(".old")
        if stale:
            message = f"{len(stale)} older shards, such as {shown(min(stale))}, were replaced by the new set"
            warn(message, stacklevel=4)

    def _begin_shard(self) -> None:
        self._drafts.append(Draft(self.path, self._claim.workspace, self._mode))
        self._compressor, self._size = _Compressor(self._drafts[-1].stream, self._compression), 0

    def _end_shard(self) -> None:
        if not self._drafts[-1].stream.closed:
            self._compressor.finish()
            self._drafts[-1].finish()


def _quietly(step: Callable[..., None], *arguments: str) -> None:
    with suppress(OSError):
        step(*arguments)
