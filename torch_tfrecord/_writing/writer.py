"""Writes TFRecord files."""

import atexit
import os
import sys
import threading
from contextlib import suppress
from types import TracebackType
from typing import Self
from weakref import WeakSet

from .._base.faults import warn
from .._schema.encode import Encoder
from .._schema.spec import Features
from .._storage.paths import PathLike, StorageOptions, warn_of_unused_options
from .._storage.places import shown
from .shards import ShardWriter

_NOT_OURS = "a writer belongs to the process that made it; give each process its own file"


class TFRecordWriter:
    """Writes records to a file or a set of shards, which appears whole in `close`, or not at all.

    An exception in a `with` block leaves nothing, and keeps what was there before. Local files are synced to
    the disk before they get their names, and keep the mode of those that they replace. A new set of shards
    replaces all older ones with its prefix, and their sidecars go too.

    A writer that is never closed publishes when the program ends without an exception, but only if its name
    is free. Otherwise it keeps its draft, and says where.

    Threads may share a writer, and processes may not. Of two writers with one destination, one raises
    `FileExistsError`: the later, or within one process the earlier.

    Args:
        path: The file or fsspec URL, or with `max_shard_bytes` the prefix of the shards' names.
        features: The spec that will read the records. A value that would not come back is refused.
        compression: "gzip" or "zlib".
        max_shard_bytes: Splits the records over files named `path-00000-of-0000N`, each of at most this size
            before compression, or of one record.
        storage_options: Passed to fsspec, for a URL.

    Example:
        >>> with ttr.TFRecordWriter("out/train", max_shard_bytes=2000) as writer:
        ...     for n in range(100):
        ...         writer.write({"id": n})
        >>> len(writer.paths), ttr.TFRecordDataset("out").num_records
        (2, 100)
    """

    _shards: ShardWriter | None = None
    _was_last_refused = False

    def __init__(
        self,
        path: PathLike,
        features: Features | None = None,
        *,
        compression: str | None = None,
        max_shard_bytes: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self.paths: list[str] = []
        """The files written, once closed."""
        self._encoder, self._offered = Encoder(features), 0
        self._lock = threading.Lock()
        self._has_failed, self._owner = False, os.getpid()
        warn_of_unused_options(storage_options, path)
        self._shards = ShardWriter(os.fsdecode(path), compression, max_shard_bytes, storage_options)
        self._earlier_exception = id(_uncaught_exception())
        _open_writers.add(self)

    def write(self, record: object) -> None:
        """Adds a record.

        One that is refused for its type or values is left out, and writing can go on. After any other
        exception, Ctrl-C included, the records are discarded and `close` raises.

        Args:
            record: Payload bytes, a protobuf message, or values by name: a dict, named tuple, dataclass
                or row of a table. With `features`, a tuple with a value for each will do too.

        Example:
            >>> with ttr.TFRecordWriter("pets.tfrecord") as writer:
            ...     writer.write({"name": "Rex", "weights": [4.5, 5.0]})
        """
        if os.getpid() != self._owner:
            raise RuntimeError(_NOT_OURS)
        framed = None
        try:
            self._offered += 1
            # Most records need nothing but the C core, and then a call in Python is a tenth of their cost.
            framed = self._encoder.quickly(record) if type(record) is dict else None
            framed = framed or self._encoder.framed(record, self._offered - 1)
            with self._lock:
                if self._shards is None or self._has_failed:
                    raise ValueError("the writer is closed" + ", since a write failed" * self._has_failed)
                self._has_failed = True  # Until the whole record is in.
                self._shards.write(framed)
                self._has_failed = self._was_last_refused = False
        except BaseException as error:
            self._was_last_refused = True
            if framed is not None or not isinstance(error, Exception):
                with self._lock:
                    self._has_failed |= self._shards is not None
                    self._abandon()
            raise

    def flush(self) -> None:
        """Does nothing, since no file is visible before `close`. Code from TensorFlow calls it.

        Example:
            >>> with ttr.TFRecordWriter("empty.tfrecord") as writer:
            ...     writer.flush()
        """

    def close(self) -> None:
        """Gives the files their names. If that fails, none of them stays.

        Example:
            >>> writer = ttr.TFRecordWriter("empty.tfrecord")
            >>> writer.close()
            >>> len(writer.paths)
            1
        """
        if os.getpid() != self._owner:
            raise RuntimeError(_NOT_OURS)
        with self._lock:
            if self._has_failed:
                raise OSError("nothing was written, because an earlier write failed")
            if self._shards is not None:
                self._has_failed = True  # Until the commit is through.
                try:
                    self.paths = self._shards.commit()
                    self._has_failed = False
                finally:
                    self._abandon()

    def _abandon(self) -> None:
        if self._shards is not None:
            self._shards.discard()
            self._shards = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._abandon()

    def __del__(self) -> None:
        if self._shards is None or os.getpid() != self._owner or self._shards.is_abandoned:
            return
        processes = sys.modules.get("multiprocessing")
        # A child process may end without running `atexit`.
        if (processes and processes.parent_process()) or not self._shards.is_intact:
            self._settle()
            return
        # An exception may be what dropped the writer, and that shows only in how the program ends.
        with suppress(OSError):
            self._shards.abandon()
            _dropped_writers.append(self)
            warn("a TFRecordWriter was never closed, so its records appear only when the program ends")
            return
        self._abandon()

    def _settle(self) -> None:
        """Does what is safe for a writer that its program never closed."""
        if (shards := self._shards) is None or os.getpid() != self._owner:
            return
        error = _uncaught_exception()
        has_crashed = error is not None and id(error) != self._earlier_exception
        is_interactive = hasattr(sys, "ps1")
        if self._has_failed or not shards.is_intact or (has_crashed and not is_interactive):
            self._abandon()
            return
        try:
            if has_crashed or self._was_last_refused:
                reason = "an exception may have cut it short"
            elif not shards.is_free():
                reason = "its name is taken"
            else:
                self.paths = shards.commit()
                self._abandon()
                return
        except Exception as failure:  # Some clients of buckets no longer work while Python shuts down.
            reason = f"publishing failed with {failure!r}"
            self._has_failed = True
        try:
            drafts = shards.abandon()
        except OSError:
            self._abandon()
            raise
        warn(
            f"the TFRecordWriter of {shown(shards.path)} was never closed, and {reason}; call close(). "
            f"Until that name is written again, its records are in {', '.join(drafts)}"
        )


_open_writers: WeakSet[TFRecordWriter] = WeakSet()
_dropped_writers: list[TFRecordWriter] = []


def _uncaught_exception() -> BaseException | None:
    """The last one that Python printed a traceback for."""
    return getattr(sys, "last_value", None)


@atexit.register
def _settle_writers() -> None:
    for writer in {*_open_writers, *_dropped_writers}:
        # A daemon thread may be in the middle of a write.
        if writer._lock.acquire(timeout=1):
            try:
                writer._settle()
            finally:
                writer._lock.release()
