"""Reads spans of a dataset's local files, which stay open between reads.

Spans are an int64 array with a row of file number, start and size for each. The C core does the work in
`table.c`, and the portable engine in `_KeptFiles`.
"""

import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, groupby

import numpy as np

from .. import _native
from .._base.faults import FileChangedError
from .files import LocalFile

_FEW_RUNS = 4
_PROBES = 8
_ADVICE_STEP = 128 << 10  # Linux cuts longer advice down to the device's read-ahead, often this much.
_LARGEST_READ = 1 << 30


class FileTable:
    """Threads and forked processes may share it. Files stay open until `close`, or until it is collected."""

    def __init__(self, files: Sequence[LocalFile]) -> None:
        self.files = files
        self.sizes = np.array([file.size for file in files], np.int64)
        self._portable = _KeptFiles(files)
        self._native: object = None

    def __reduce__(self) -> tuple[type, tuple]:
        return FileTable, (self.files,)

    @property
    def native(self) -> object:
        """The holders for any function of the C core that takes holders and spans."""
        if self._native is None:
            self._native = _native.core.table(tuple((os.fsencode(f.name), *f.stamp) for f in self.files))
        return self._native

    def read(self, spans: np.ndarray) -> list[bytes]:
        """Each span's bytes, without the C core. Raises if one of their files has changed."""
        return self._portable.read(spans)

    def is_cached(self, spans: np.ndarray) -> bool:
        """Whether they seem to be in the page cache, judging by a few."""
        return _native.core.is_cached(self.native, spans) if _native.core else self._portable.is_cached(spans)

    def announce(self, spans: np.ndarray) -> None:
        """Has the system start reading them all into the page cache. Faults are left for the real reads."""
        if _native.core:
            _native.core.announce(self.native, spans)
        else:
            self._portable.announce(spans)

    def load(self, spans: np.ndarray) -> None:
        """The same, but one after another, and it waits for them."""
        if _native.core:
            _native.core.load(self.native, spans)
        else:
            self._portable.load(spans)

    def tune(self, mapping_budget: int, is_filled: bool) -> None:
        """Lets the C core map these files until the process has mapped `mapping_budget` bytes.

        Small records are then copied out of the page cache by the hundred in one system call. `is_filled`
        is the answer of `is_cached` on file systems that won't tell.
        """
        self._portable.is_filled = is_filled
        if _native.core:
            _native.core.table_tune(self.native, mapping_budget, is_filled)

    def close(self) -> None:
        """Later reads open the files again."""
        self._portable.close()
        if self._native is not None and _native.core:
            _native.core.table_close(self._native)


def joined_spans(spans: np.ndarray, gap: int = 0) -> np.ndarray:
    """Makes one span of those that follow each other, at most `gap` bytes apart."""
    if len(spans) < 2:
        return spans
    numbers, starts, ends = spans[:, 0], spans[:, 1], spans[:, 1] + spans[:, 2]
    gaps = starts[1:] - ends[:-1]
    firsts = np.flatnonzero(np.append(True, (numbers[1:] != numbers[:-1]) | (gaps < 0) | (gaps > gap)))
    runs = spans[firsts]
    runs[:, 2] = np.maximum.reduceat(ends, firsts) - runs[:, 1]
    return runs


class _Descriptor:
    """Closed once nothing refers to it, so one thread can drop it while another still reads from it."""

    def __init__(self, file: LocalFile) -> None:
        try:
            self.number = os.open(file.name, os.O_RDONLY)
        except FileNotFoundError:
            raise FileChangedError.about(file.name) from None
        weakref.finalize(self, os.close, self.number).atexit = False


# For the whole process, oldest first, by owner and file number. It needs no lock, so forks are safe.
_kept: dict[tuple[int, int], _Descriptor] = {}
_owners = count()


def _drop(owner: int) -> None:
    for key in list(_kept):
        if key[0] == owner:
            _kept.pop(key, None)


def _disk_reads() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


class _KeptFiles:
    """The portable engine's reads. It keeps files open by the rule in the C core's `kept.h`."""

    def __init__(self, files: Sequence[LocalFile]) -> None:
        self._files, self._owner = files, next(_owners)
        self.is_filled = False
        weakref.finalize(self, _drop, self._owner).atexit = False

    def close(self) -> None:
        _drop(self._owner)

    def read(self, spans: np.ndarray) -> list[bytes]:
        runs = joined_spans(spans)
        if len(runs) >= _FEW_RUNS and not self.is_cached(runs):
            self.announce(runs)
        listed, found = runs.tolist(), [b""] * len(runs)
        for number, rows in groupby(
            np.argsort(runs[:, 0], kind="stable").tolist(), lambda row: listed[row][0]
        ):
            self._read_from(number, list(rows), listed, found)
        if len(runs) == len(spans):
            return found
        data, ends = b"".join(found), spans[:, 2].cumsum().tolist()
        return [data[start:end] for start, end in zip([0, *ends], ends)]

    def _read_from(self, number: int, rows: list[int], runs: list[list[int]], found: list[bytes]) -> None:
        file = self._files[number]
        if sys.platform == "win32":  # It has no `pread`, without which threads can't share a descriptor.
            with file.opened() as read:
                for row in rows:
                    found[row] = read(*runs[row][1:])
            return
        descriptor = self._opened(number)
        try:
            for row in rows:
                _, start, size = runs[row]
                data = os.pread(descriptor.number, min(size, _LARGEST_READ), start)
                found[row] = data if len(data) == size else file.read(start, size)
        finally:
            file.check(descriptor.number)

    def _opened(self, number: int) -> _Descriptor:
        descriptor = _kept.get((self._owner, number))
        if descriptor is None:
            descriptor = _Descriptor(self._files[number])
            self._files[number].check(descriptor.number)
            if descriptor.number < os.sysconf("SC_OPEN_MAX") // 2:
                return _kept.setdefault((self._owner, number), descriptor)
            with suppress(StopIteration, RuntimeError):  # None is kept, or another thread was quicker.
                _kept.pop(next(iter(_kept)), None)
        return descriptor

    def is_cached(self, spans: np.ndarray) -> bool:
        if sys.platform != "linux":
            return True
        reads_before = _disk_reads()
        try:
            for descriptor, start, size in self._each(spans[:: len(spans) // _PROBES + _PROBES]):
                os.preadv(descriptor, [bytearray(1)], start + size // 2, os.RWF_NOWAIT)
        except (BlockingIOError, FileChangedError):
            return False
        except (OSError, AttributeError):  # The file system won't tell, or Python was built without the flag.
            return self.is_filled
        # A probe that misses starts a read, which a quick disk may finish before the probe returns.
        return _disk_reads() == reads_before

    def announce(self, spans: np.ndarray) -> None:
        if sys.platform == "linux":
            with suppress(OSError, FileChangedError):
                for descriptor, start, size in self._each(spans):
                    for at in range(start, start + size, _ADVICE_STEP):
                        length = min(_ADVICE_STEP, start + size - at)
                        os.posix_fadvise(descriptor, at, length, os.POSIX_FADV_WILLNEED)

    def load(self, spans: np.ndarray) -> None:
        if sys.platform == "linux":
            with suppress(OSError, FileChangedError), open(os.devnull, "wb", buffering=0) as sink:
                for descriptor, start, size in self._each(spans):
                    os.sendfile(sink.fileno(), descriptor, start, size)  # This copies nothing.

    def _each(self, spans: np.ndarray) -> Iterator[tuple[int, int, int]]:
        for number, start, size in spans.tolist():
            descriptor = self._opened(number)
            yield descriptor.number, start, size
