"""What the readers need from a file, and that for local files and for bytes in memory."""

import os
import stat
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import Literal, NamedTuple

from .._base.faults import FileChangedError
from .._base.limits import Limits
from ..errors import FormatError

Bytes = bytes | bytearray | memoryview
Reader = Callable[[int, int], bytes]
_LARGEST_DEFLATE_RATIO = 1032


class File(ABC):
    """One version of a file. It holds nothing open, so it can be pickled and forked."""

    name: str
    """The path or URL, without secrets."""
    size: int
    version: str
    """Differs whenever the content may have changed."""
    is_local = True
    has_ranges = True
    """False where reading any part costs as much as reading from the start."""

    @property
    def identity(self) -> str:
        """What caches know the file by. Remote files on different servers can share a name."""
        return self.name

    @property
    def address(self) -> str:
        """The path or URL with any login that it needs. Never for messages."""
        return self.name

    @abstractmethod
    def read(self, start: int, size: int) -> bytes:
        """The bytes from `start`, fewer than `size` only at the end. Raises if the file has changed."""

    def read_into(self, start: int, buffer: memoryview) -> None:
        """Fills `buffer`, which must not reach past the end of the file."""
        buffer[:] = self.read(start, len(buffer))

    def beside(self, name: str) -> "File | None":
        """The file of this name in the same folder, if there is one."""
        return None

    @contextmanager
    def opened(self) -> Iterator[Reader]:
        """A `read` for many calls in a row. A change to the file may be reported only on leaving."""
        yield self.read

    def chunks(self) -> Iterator[bytes]:
        """The whole file, in order."""
        for start in range(0, self.size, 1 << 20):
            yield self.read(start, 1 << 20)

    def read_all(self) -> bytes:
        return b"".join(self.chunks())

    def check_declared_size(self, limits: Limits) -> None:
        """For a gzip file, whose last bytes give the inflated size of its last member, modulo 4 GiB."""
        declared = int.from_bytes(self.read(max(0, self.size - 4), 4), "little")
        if declared <= _LARGEST_DEFLATE_RATIO * self.size:  # Or else it is cut, and inflating will say so.
            what = f"{self.name}: the inflated size that it declares, unless it is cut short,"
            limits.check("inflated_bytes", declared, what)


class LocalFile(File):
    def __init__(self, path: str) -> None:
        self.name = os.path.abspath(path)
        status = os.stat(self.name)
        if not stat.S_ISREG(status.st_mode):
            raise FormatError(f"{self.name}: expected a regular file, found a folder, pipe or device")
        self.size, self.stamp = status.st_size, _stamp_of(status)
        # Copying tools restore the modification time, but none can restore the change time. On Windows,
        # `st_ctime` is the time of creation, which a rewrite keeps.
        self.changed_ns = _change_time_on_windows(self.name) or status.st_ctime_ns
        self.version = f"{status.st_size}-{status.st_mtime_ns}-{self.changed_ns}"

    def read(self, start: int, size: int) -> bytes:
        with self.opened() as read:
            return read(start, size)

    def read_into(self, start: int, buffer: memoryview) -> None:
        with self._stream() as stream:
            stream.seek(start)
            if stream.readinto(buffer) < len(buffer):
                raise FileChangedError.about(self.name)

    def beside(self, name: str) -> File | None:
        path = os.path.join(os.path.dirname(self.name), name)
        return LocalFile(path) if os.path.isfile(path) else None

    @contextmanager
    def opened(self) -> Iterator[Reader]:
        def read(start: int, size: int) -> bytes:
            size = max(0, min(size, self.size - start))
            stream.seek(start)
            data = stream.read(size)
            if len(data) < size:
                raise FileChangedError.about(self.name)
            return data

        with self._stream() as stream:
            yield read

    @contextmanager
    def _stream(self) -> Iterator[BufferedIOBase]:
        try:
            # The smallest buffer: without one, `read` may return less than it was asked for.
            stream = open(self.name, "rb", buffering=2)  # noqa: SIM115
        except FileNotFoundError:
            raise FileChangedError.about(self.name) from None
        with stream:
            try:
                yield stream  # type: ignore[misc]
            finally:
                self.check(stream.fileno())

    def check(self, descriptor: int) -> None:
        """Raises unless the descriptor, which was opened by this name, and the name are still this file."""
        status = os.fstat(descriptor)
        is_same = self._is(status)
        # Removing or renaming a file moves its change time, so only then can the name lead elsewhere.
        if is_same and (not status.st_nlink or status.st_ctime_ns != self.stamp[2]):
            try:
                is_same = self._is(os.stat(self.name))
            except FileNotFoundError:
                is_same = False
        if not is_same:
            raise FileChangedError.about(self.name) from None

    def _is(self, status: os.stat_result) -> bool:
        now = _stamp_of(status)
        # chmod alone moves the change time, and some network file systems renumber inodes.
        return now[:2] == self.stamp[:2] and (now[2] == self.stamp[2] or now[3] == self.stamp[3])


def _change_time_on_windows(path: str) -> int:
    """The `ChangeTime` in the file's FILE_BASIC_INFO, which `os.stat` leaves out. 0 where there is none."""
    if sys.platform != "win32":
        return 0
    import ctypes
    import msvcrt

    basic_info = (ctypes.c_int64 * 5)()  # Times of creation, access, writing and change, then attributes.
    with open(path, "rb", buffering=0) as stream:
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, 0, basic_info, ctypes.sizeof(basic_info))
    return 100 * basic_info[3]


def _stamp_of(status: os.stat_result) -> tuple[int, int, int, int]:
    """The C core's FileVersion."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, (status.st_ino + 2**63) % 2**64 - 2**63


class MemoryFile(File):
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.size, self.version, self.data = name, len(data), "", data

    def read(self, start: int, size: int) -> bytes:
        return self.data[start : start + size]


class Matches(NamedTuple):
    """What a disk or a store has for one path, folder or glob."""

    kind: Literal["file", "folder", "glob"]
    files: list[File]
    """Sorted, and without those that their names alone rule out."""
    folders: list[str]
    has_others: bool = False
    """Whether anything at all matched."""
