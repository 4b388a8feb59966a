"""Writes to local paths and URLs alike, so that a file appears whole or not at all."""

import errno
import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from .drafts import Draft, Workspace, copying_mark, mode_of
from .names import is_url, local_path, shown, without_secrets
from .paths import PathLike, StorageOptions

_ALIASES = {"s3a": "s3", "gcs": "gs", "abfs": "az"}
SIDECAR_SUFFIXES = (".idx", ".index", ".scan.index", ".seek.index")
"""What `index` adds to a file's name."""


def resolved(path: PathLike) -> str:
    """A place to write, which means the same in a worker that has another working folder."""
    if not is_url(text := os.fsdecode(path)):
        return os.path.abspath(local_path(text))
    from . import remote

    remote.check_writable(text)
    if re.search(r"://.*(::|\?[\w-]+=)", text):  # Names are made by adding to its end.
        raise ValueError(
            f"{shown(text)}: expected a plain URL to write to; put its settings in storage options"
        )
    return text


def canonical(path: str) -> str:
    """The same for every spelling of one place, as far as its name tells."""
    if not is_url(path):
        return os.path.realpath(path)
    scheme, _, rest = without_secrets(path).partition("://")
    return (
        f"{_ALIASES.get(scheme.lower(), scheme.lower())}://{posixpath.normpath('/' + rest.lstrip('/'))[1:]}"
    )


def is_same_file(first: str, second: str) -> bool:
    if is_url(first) or is_url(second):
        return canonical(first) == canonical(second)
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


@dataclass(frozen=True)
class Storage:
    options: StorageOptions = None
    work_folder: str | None = None
    """Where unfinished files lie, if not beside their final names."""
    mode: int | None = None
    """For new local files."""
    marker: str | None = None
    """A claim's. Once that is gone, the destination is another writer's."""

    def exists(self, path: str) -> bool:
        if not is_url(path):
            return os.path.lexists(path)
        from . import remote

        return remote.exists(path, self.options)

    def require_free(self, path: str, force: bool) -> None:
        mode_of(path)
        if not force and self.exists(path):
            raise FileExistsError(f"{shown(path)} exists; pass force=True to overwrite it")

    def names_in(self, folder: str) -> list[str]:
        if is_url(folder):
            from . import remote

            return remote.list_names(folder, self.options)
        return sorted(os.listdir(folder)) if os.path.exists(folder) else []

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if is_url(path):
                from . import remote

                remote.remove(path, self.options)
            else:
                os.unlink(path)

    def remove_sidecars(self, paths: Collection[str]) -> None:
        """Of data files in one folder that are about to change, and which they would then misdescribe."""
        sidecars = [path + suffix for path in paths for suffix in SIDECAR_SUFFIXES]
        present: list[str] = []
        with suppress(PermissionError):  # Some buckets allow nothing but uploads.
            if len(paths) > 1:
                names = set(self.names_in(os.path.dirname(sidecars[0])))
                present = [sidecar for sidecar in sidecars if os.path.basename(sidecar) in names]
            else:
                present = list(filter(self.exists, sidecars))
        for sidecar in present:
            self.remove(sidecar)

    def finished(self, paths: list[str]) -> set[str]:
        """Which of these files, all in one folder, have been published."""
        names = set(self.names_in(os.path.dirname(paths[0]))) if paths else set()
        there = (path for path in paths if os.path.basename(path) in names)
        return {path for path in there if os.path.basename(copying_mark(path)) not in names}

    def check_marker(self) -> None:
        if self.marker and not self.exists(self.marker):
            raise FileExistsError(f"another writer has taken over {shown(os.path.dirname(self.marker))}")

    @contextmanager
    def writing(self, path: str, *, sidecar_of: str | None = None) -> Iterator[BinaryIO]:
        """A file keeps the mode of the one that it replaces. A sidecar is no more readable than its data.

        Several writers may have one path, and the last wins. A `Claim` prevents that.
        """
        mode = mode_of(path) or self.mode
        with (
            Workspace(path, self.work_folder) as workspace,
            closing(Draft(path, workspace, None if sidecar_of else mode, sidecar_of)) as draft,
        ):
            with full_disk_reported(workspace.folder if is_url(path) else path):
                yield draft.stream
                draft.finish()
            self.check_marker()
            draft.publish(path, self.options)


@contextmanager
def full_disk_reported(path: str) -> Iterator[None]:
    """The system's own error for a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            error.errno, f"cannot write {path}: {os.strerror(error.errno)}; make room and run it again"
        ) from None
