"""Where a conversion writes: its names, what is in its way, and what an earlier attempt left."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ..._storage.cache_folder import digest_of
from ..._storage.claims import Claim
from ..._storage.drafts import Workspace, mode_of
from ..._storage.files import File
from ..._storage.names import is_url
from ..._storage.paths import PathLike, StorageOptions, open_file
from ..._storage.places import SIDECAR_SUFFIXES, Storage, canonical, full_disk_reported, resolved, shown
from ..._writing.shards import SHARD_ENDING, shard_names
from ...errors import FormatError
from .classes import Numbers
from .to_images import IMAGE_NAME, is_image_name

_VERSION = 1
_CLASSES = ".classes.json"


class Destination:
    """While a job is unfinished, a hidden folder beside its output holds a journal that identifies it.

    A folder of images keeps a receipt, since cameras name their files much as we do. Shards of a folder
    of images keep their classes' numbers, for the splits that follow.
    """

    def __init__(self, dest: PathLike, suffix: str, is_folder: bool, options: StorageOptions) -> None:
        path = resolved(dest).rstrip("/")
        is_bucket = is_url(path) and "/" not in path.partition("://")[2]
        if is_folder or is_bucket or re.search(r"(^|[/\\])\.{0,2}$", os.fsdecode(dest)):
            path += "/data"
        self._is_folder, self._is_one_file = is_folder, bool(suffix) and path.endswith(suffix)
        self.folder, name = os.path.split(path)
        self._name, self._suffix = name.removesuffix(suffix), suffix
        self._work = f"{self.folder}/.{self._name}{suffix}.converting"
        self._journal = f"{self._work}/job.json"
        self._receipt = f"{self.folder}/.torch_tfrecord-images"
        self.storage = Storage(options, self._work)

    def shard_paths(self, count: int | None, default: int) -> list[str]:
        if self._is_one_file and count in (None, 1):
            return [f"{self.folder}/{self._name}{self._suffix}"]
        folder, count = self._work if self._is_folder else self.folder, count or default
        return [name + self._suffix for name in shard_names(f"{folder}/{self._name}", count)]

    def converted_classes(self) -> dict[str, Numbers]:
        """The numbers that the other conversions in this folder gave to their classes."""
        names, found = self.storage.names_in(self.folder), {}
        for name in names:
            prefix = name.removeprefix(".").removesuffix(_CLASSES)
            has_shards = name == f".{prefix}{_CLASSES}" and any(each.startswith(prefix) for each in names)
            if has_shards and prefix != self._name:
                receipt = self._read(f"{self.folder}/{name}")
                if receipt.get("version") != _VERSION or not isinstance(receipt.get("classes"), dict):
                    raise FormatError(
                        f"{shown(self.folder)}/{name}: expected a list of classes of version {_VERSION}"
                    )
                found[f"{shown(self.folder)}/{prefix}"] = receipt["classes"]
        return found

    def keep_classes(self, numbers: Mapping[str, int]) -> None:
        path = f"{self.folder}/.{self._name}{_CLASSES}"
        if numbers and not self._is_folder:
            self._write(path, {"version": _VERSION, "classes": numbers})
        elif self.storage.exists(path):
            self.storage.remove(path)

    @contextmanager
    def claimed(self, job: str, inputs: Sequence[File], records: int, force: bool) -> Iterator[str]:
        """Yields a local scratch folder. Output that is there on entry is this same job's."""
        with Claim(f"{self.folder}/{self._name}-*{self._suffix}", self.storage) as claim:
            claim.mark(job, force)
            self.storage = replace(self.storage, marker=claim.marker)
            yield from self._journalled(job, inputs, records, force, claim.workspace)

    def _journalled(
        self, job: str, inputs: Sequence[File], records: int, force: bool, workspace: Workspace
    ) -> Iterator[str]:
        journal = {"version": _VERSION, "job": job}
        if (earlier := self._read(self._journal)) != journal:
            self._clear(inputs, force, was_interrupted=bool(earlier))
            self._write(self._journal, journal)
        try:
            if self._is_folder:
                self._write(self._receipt, {"version": _VERSION, "records": records})
            if is_url(self._work):
                os.mkdir(scratch := workspace.new_name(), 0o700)
                yield scratch
            else:
                with full_disk_reported(self.folder):
                    yield self._work
        except Exception:
            with suppress(OSError):
                self.storage.check_marker()
                if not any(self._outputs()):  # There is nothing to pick up.
                    self._forget()
                    if self._is_folder:
                        self.storage.remove(self._receipt)
            raise
        self.storage.check_marker()
        self._forget()

    def _read(self, path: str) -> dict[str, Any]:
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            if isinstance(content := json.loads(open_file(path, self.storage.options).read_all()), dict):
                return content
        return {}

    def _write(self, path: str, content: dict[str, object]) -> None:
        with self.storage.writing(path) as stream:
            stream.write(json.dumps(content).encode())

    def _outputs(self) -> Iterator[str]:
        """What a conversion to here could have written, with any number of shards, and its indexes."""
        names = self.storage.names_in(self.folder)
        if not self._is_folder:
            shard = (
                f"{re.escape(self._name)}({SHARD_ENDING}){'?' * self._is_one_file}{re.escape(self._suffix)}"
            )
            pattern = re.compile(f"{shard}({'|'.join(map(re.escape, SIDECAR_SUFFIXES))})?")
            yield from (f"{self.folder}/{name}" for name in names if pattern.fullmatch(name))
            return
        for name in names:
            path = f"{self.folder}/{name}"
            if IMAGE_NAME.fullmatch(name):
                yield path
            elif not name.startswith(".") and (
                is_url(path) or (os.path.isdir(path) and not os.path.islink(path))
            ):
                yield from (
                    f"{path}/{each}" for each in self.storage.names_in(path) if IMAGE_NAME.fullmatch(each)
                )

    def _clear(self, inputs: Sequence[File], force: bool, was_interrupted: bool) -> None:
        old = list(self._outputs())
        if old and (both := set(map(canonical, old)).intersection(canonical(file.name) for file in inputs)):
            raise ValueError(f"{min(both)} is both read and written; name another destination")
        taken = old
        if self._is_folder:
            records = self._read(self._receipt).get("records", 0)
            if foreign := [path for path in old if not is_image_name(os.path.basename(path), records)]:
                raise FileExistsError(
                    f"{shown(foreign[0])} exists, and no conversion to here wrote it; name another folder"
                )
            taken = [
                f"{self.folder}/{n}" for n in self.storage.names_in(self.folder) if not n.startswith(".")
            ]
        if taken and not force:
            why = ", left by a conversion with another source or options" * was_interrupted
            raise FileExistsError(f"{shown(taken[0])} exists{why}; pass force=True to overwrite it")
        modes = [mode_of(path) for path in old]
        self.storage = replace(self.storage, mode=modes[0] if modes else None)
        # Old shards go first, and the old journal before them, so that two jobs' shards are never mixed.
        self._forget()
        for path in old:
            self.storage.remove(path)
        if self._is_folder and not is_url(self.folder):
            for folder in {os.path.dirname(path) for path in old} - {self.folder}:
                with suppress(OSError):
                    os.rmdir(folder)

    def _forget(self) -> None:
        for name in ["job.json", *(self.storage.names_in(self._work) if is_url(self._work) else ())]:
            self.storage.remove(f"{self._work}/{name}")
        if not is_url(self._work):
            shutil.rmtree(self._work, ignore_errors=True)


def job_digest(inputs: Sequence[File], *settings: object) -> str:
    return digest_of([digest_of(file.identity, file.size, file.version) for file in inputs], settings)
