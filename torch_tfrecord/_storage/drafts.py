"""The one way to publish a file: a hidden draft gets its real name when it is whole and on the disk."""

import errno
import io
import itertools
import os
import shutil
import stat
import sys
import tempfile
import uuid
import weakref
from contextlib import suppress
from typing import Any, Self

from .cache_folder import digest_of
from .names import is_url
from .paths import StorageOptions

_NO_RENAME = (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EXDEV)
_workspaces: "weakref.WeakSet[Workspace]" = weakref.WeakSet()


def hidden_stem(path: str) -> str:
    """How the hidden names start that belong to the writing of `path`. Folders and globs leave them out."""
    return f".torch_tfrecord-{digest_of(os.path.basename(path))[:16]}"


class Workspace:
    """The hidden names of one writer's unfinished files, and a lock that shows that the writer is alive.

    The system frees the lock of a process that is killed, but the lock's file stays. The next writer of the
    same path sees that, and removes what was left. Work for a URL lies in the temporary folder.

    An exclusive workspace raises `BlockingIOError` while another writer has it. Others take turns at a few
    numbered ones.
    """

    _lock: io.FileIO | None = None

    def __init__(self, path: str, folder: str | None = None, *, is_exclusive: bool = False) -> None:
        self.folder = tempfile.gettempdir() if is_url(path) else folder or os.path.dirname(path)
        self._names: list[str] = []
        self._owner = os.getpid()
        os.makedirs(self.folder, exist_ok=True)
        _workspaces.add(self)
        for number in itertools.count(0 if is_exclusive else 1):
            self._stem = hidden_stem(path) + (f"-{number}" if number else "")
            self._lock_path = os.path.join(self.folder, f"{self._stem}.lock")
            try:
                was_left = self._take_lock()
                break
            except BlockingIOError:
                if is_exclusive:
                    raise
        if was_left:
            self.sweep(".tmp")

    def new_name(self, suffix: str = ".tmp") -> str:
        """For a file or folder. Those that end in ".tmp" go with the workspace, also after a kill."""
        name = os.path.join(self.folder, f"{self._stem}.{uuid.uuid4().hex}{suffix}")
        if suffix == ".tmp":
            self._names.append(name)
        return name

    def sweep(self, suffix: str) -> None:
        """Removes what this writer or an earlier one has named with that suffix."""
        for name in os.listdir(self.folder):
            if name.startswith(f"{self._stem}.") and name.endswith(suffix):
                _remove(os.path.join(self.folder, name))

    def abandon(self) -> None:
        """Frees the lock and leaves the files, as a kill would."""
        if self._lock:
            self._lock.close()

    def remove_files(self) -> None:
        """Windows keeps those that are open, for a later call."""
        for name in self._names if os.getpid() == self._owner else ():
            _remove(name)
        self._names = list(filter(os.path.lexists, self._names))

    def release(self) -> None:
        if os.getpid() != self._owner:
            return
        # If an abandoned workspace has lost its files, the lock's file is a later writer's.
        is_ours = self._lock and (not self._lock.closed or any(map(os.path.lexists, self._names)))
        self.remove_files()
        try:
            if is_ours:
                os.unlink(self._lock_path)
        except OSError:  # Windows and some mounts remove no file that is open.
            self.abandon()
            _remove(self._lock_path)
        self.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _take_lock(self) -> bool:
        """Whether a writer that is surely dead left the lock's file.

        Not `filelock`, whose files stay behind, and whose fallback is never freed after a crash.
        """
        if sys.platform == "win32":
            was_left = os.path.exists(self._lock_path)
            try:
                with suppress(FileNotFoundError):
                    os.unlink(self._lock_path)  # Windows refuses this while the file is open.
            except PermissionError:
                raise BlockingIOError from None
            try:
                self._lock = io.FileIO(self._lock_path, "x")
            except FileExistsError:
                raise BlockingIOError from None
            return was_left
        import fcntl

        while True:
            try:
                lock, was_left = io.FileIO(self._lock_path, "x"), False
            except FileExistsError:
                try:
                    lock, was_left = io.FileIO(self._lock_path, "r+"), True
                except OSError:
                    if not os.path.lexists(self._lock_path):  # Its holder has just finished.
                        continue
                    return False  # It is another user's, or this mount changes no file once it is written.
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.path.samestat(os.fstat(lock.fileno()), os.stat(self._lock_path)):
                    raise FileNotFoundError
            except FileNotFoundError:  # Its holder removed it just as we opened it.
                lock.close()
                continue
            except BlockingIOError:
                lock.close()
                raise
            except OSError:  # A file system without locks must not stop all writing, but shows no deaths.
                was_left = False
            self._lock = lock
            return was_left


class Draft:
    """The coming content of `path`, with the permissions `mode`, or else the usual ones.

    With `sidecar_of`, it has none that the data there lacks. Data at a URL counts as private.
    """

    def __init__(
        self, path: str, workspace: Workspace, mode: int | None = None, sidecar_of: str | None = None
    ) -> None:
        self.name, self._is_remote = workspace.new_name(), is_url(path)
        if self._is_remote:
            mode = 0o600
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        self._workspace = workspace
        data = os.stat(sidecar_of) if sidecar_of and not is_url(sidecar_of) else None
        most = 0o600 | data.st_mode & 0o066 if data else 0o600 if sidecar_of else 0o666
        self._file = _OwnFile(self.name, most if mode is None else mode)
        if data and (own := os.fstat(self._file.fileno())).st_gid != data.st_gid:
            # The members of another group may only do what the data allows everyone.
            mode = own.st_mode & (0o707 | (data.st_mode & 0o007) << 3)
        self.stream = io.BufferedWriter(self._file, 1 << 18)
        if mode is not None:
            with suppress(OSError):  # Some file systems have no modes.
                os.chmod(self.name, mode)  # The umask may have cleared bits.

    def finish(self) -> None:
        self.stream.flush()
        if not self._is_remote:
            _sync(self._file.fileno())
        self.stream.close()

    def publish(self, path: str, options: StorageOptions) -> None:
        if self._is_remote:
            from . import remote

            remote.upload(self.name, path, options)
            return
        try:
            is_renamed = renamed(self.name, path)
        except PermissionError:
            if sys.platform != "win32" or not os.path.exists(path):
                raise
            # Windows replaces no file that is open, but it moves one that our readers have open.
            renamed(path, self._workspace.new_name())
            is_renamed = renamed(self.name, path)
        if not is_renamed:
            self._copy_to(path)

    def close(self) -> None:
        """Without writing what is buffered."""
        with suppress(OSError):
            self._file.close()

    def _copy_to(self, path: str) -> None:
        """A mounted bucket shows the copy once it is closed. Elsewhere, a kill leaves a mark beside it."""
        with open(copying_mark(path), "wb"):
            pass
        try:
            _remove(path)
            with open(self.name, "rb") as draft, _OwnFile(path, os.fstat(draft.fileno()).st_mode) as file:
                shutil.copyfileobj(draft, stream := io.BufferedWriter(file), 1 << 20)
                stream.flush()
                _sync(file.fileno())
        except BaseException as error:
            if not isinstance(error, FileExistsError):
                _remove(path)
            raise
        finally:
            _remove(copying_mark(path))
        _remove(self.name)


class _OwnFile(io.FileIO):
    """Drops what a forked child writes, which is its copy of the parent's buffer, flushed as it exits."""

    def __init__(self, path: str, mode: int) -> None:
        self._owner = os.getpid()
        super().__init__(path, "x", opener=lambda name, flags: os.open(name, flags, stat.S_IMODE(mode)))

    def write(self, data: Any) -> int:
        return super().write(data) if os.getpid() == self._owner else len(data)


def copying_mark(path: str) -> str:
    """While this file exists, `path` may be only partly there."""
    return os.path.join(os.path.dirname(path), f"{hidden_stem(path)}.copying")


def renamed(source: str, target: str) -> bool:
    """False on a file system that cannot rename, such as Mountpoint for S3."""
    try:
        os.replace(source, target)
    except OSError as error:
        if isinstance(error, PermissionError) and sys.platform == "win32":
            reason = "another program has it open; close it there, or write to another name"
            raise PermissionError(error.errno, f"cannot move {source} to {target}: {reason}") from None
        if error.errno not in _NO_RENAME:
            raise
        return False
    return True


def mode_of(path: str) -> int | None:
    """The permissions of the local file that is about to be replaced. Anything but a file is refused."""
    if is_url(path) or not os.path.exists(path):
        return None
    if stat.S_ISDIR(mode := os.stat(path).st_mode):
        raise IsADirectoryError(f"{path} is a folder; name the file to write")
    if not stat.S_ISREG(mode):
        raise FileExistsError(f"{path} is a pipe, socket or device; write a file, and copy that to it")
    return mode & 0o777


def _sync(descriptor: int) -> None:
    """Without this, a power cut could leave the name on an empty file."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise


def _remove(path: str) -> None:
    if os.path.isdir(path) and path.endswith(".tmp"):
        shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)


def _close_parents_locks() -> None:
    """A child that kept a lock open would hold it past its parent's death."""
    for workspace in list(_workspaces):
        workspace.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_parents_locks)
