"""Walks over every record of a file: to list the faults, or to copy what is intact."""

from collections import Counter
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from .._base.faults import Location, warn
from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.format import Damage, Progress, Run
from .._formats.opening import format_of
from .._formats.tfrecord.framing import frame
from .._media.images import decode_image, image_format
from .._storage.claims import Claim
from .._storage.files import File
from .._storage.names import without_secrets
from .._storage.paths import PathLike, Paths, StorageOptions, open_file, warn_of_unused_options
from .._storage.places import Storage, is_same_file, resolved, shown
from .._storage.shard_sets import gaps_in
from .._writing.shards import writing_records
from ..errors import FeatureError, FormatError, TFRecordError
from ._examples import parse_example
from ._kinds import Found, identify
from ._work import Workers, progress_bar


@dataclass(frozen=True)
class Fault:
    """A damaged place in a file.

    `record` counts from 0 in its file, a damaged stretch as one. `offset` counts uncompressed bytes.

    Example:
        >>> from torch_tfrecord import tools
        >>> with open("data.tfrecord", "ab") as file:
        ...     _ = file.write(b"junk")
        >>> tools.verify("data.tfrecord").faults[0].record
        100
    """

    path: str
    record: int
    offset: int
    reason: str
    size: int | None = None
    """The bytes that it spoils, where that is known."""

    def __str__(self) -> str:
        return f"{Location(self.path, self.record, self.offset)}: {self.reason}"


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if there are no faults.

    Example:
        >>> from torch_tfrecord import tools
        >>> report = tools.verify("data.tfrecord")
        >>> bool(report), report.records
        (True, 100)
    """

    files: int
    records: int
    """Those whose CRCs match."""
    images: int
    """Those that were decoded."""
    faults: list[Fault]

    @property
    def ok(self) -> bool:
        """Whether there are no faults.

        Example:
            >>> from torch_tfrecord import tools
            >>> tools.verify("data.tfrecord").ok
            True
        """
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok


def verify(
    files: Paths,
    *,
    images: bool = False,
    executor: Executor | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Verification:
    """Checks both CRCs of every record, a file to a task, and with `images` decodes every encoded image.

    Damage is listed, not raised, and checking goes on after it. A TFDS folder's record counts are checked
    too. CIFAR has no CRCs, so its sizes and labels are checked, and a fault there is raised.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these.
        images: Whether to decode the images too.
        executor: Runs the tasks, in place of local threads. It may have other processes or machines.
        progress: Whether to show a bar on a terminal.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> from torch_tfrecord import tools
        >>> tools.verify("data.tfrecord")
        Verification(files=1, records=100, images=0, faults=[])
    """
    warn_of_unused_options(storage_options, files)
    found = identify(files, storage_options, limits)
    if found.kind == "cifar":
        if images:
            warn("images=True has no effect, since CIFAR's pixels are not encoded", stacklevel=2)
        stores = [split.store for split in found.cifar_splits().values()]
        return Verification(sum(len(s.files) for s in stores), sum(s.count for s in stores), 0, [])
    shards, counts, absent = _tfds_shards(found) if found.kind == "tfds" else _plain_shards(found)
    tasks = (partial(_verify_file, file, count, images, limits) for file, count in zip(shards, counts))
    results = dict(Workers(executor, progress).run("Verifying", tasks, [file.size for file in shards], "B"))
    parts = [results[number] for number in range(len(shards))]
    return Verification(
        len(shards),
        sum(part.records for part in parts),
        sum(part.images for part in parts),
        [*absent, *(fault for part in parts for fault in part.faults)],
    )


_Shards = tuple[list[File], list[int | None], list[Fault]]
"""Those that are there, the records that each should hold, and a fault for those that are not."""


def _plain_shards(found: Found) -> _Shards:
    files, gaps = found.files or found.record_files(None), gaps_in(found.selections)
    faults = [Fault(path, 0, 0, f"it is missing: {gap.reason}") for gap in gaps for path in gap.missing]
    for folder in filter(None, (selection.left_out for selection in found.selections)):
        faults.append(Fault(without_secrets(folder), 0, 0, "this subfolder has data that was not checked"))
    return files, [None] * len(files), faults


def _tfds_shards(found: Found) -> _Shards:
    files, counts, faults = [], [], []
    for split in found.tfds().splits.values():
        for path, count in zip_longest(split.paths, split.counts or ()):
            try:
                files.append(open_file(path, found.options))
                counts.append(count)
            except FileNotFoundError:
                faults.append(
                    Fault(without_secrets(path), 0, 0, "it is missing, though dataset_info.json lists it")
                )
    return files, counts, faults


def _verify_file(
    file: File, count: int | None, images: bool, limits: Limits, progress: Progress
) -> Verification:
    records, faults, checker = 0, [], _ImageChecker(limits)
    reached = Location(file.name, 0, 0)
    try:
        for item in format_of(file).walk(file, limits, True, progress):
            if isinstance(item, Damage):
                faults.append(Fault(*item.where, item.reason, item.size))
                continue
            records += len(item.payloads)
            reached = item.locate(len(item.payloads))
            if images:
                checker.add(item)
    except TFRecordError as error:
        faults.append(Fault(*reached, str(error).removeprefix(f"{reached}: ").removeprefix(f"{file.name}: ")))
    if count not in (None, records) and not faults:
        faults.append(Fault(*reached, f"expected the {count:,} records that dataset_info.json lists"))
    faults = sorted(faults + checker.faults(), key=lambda fault: fault.record)
    return Verification(1, records, checker.decoded, faults)


class _ImageChecker:
    """Bytes of no image format are a fault too, under a key that mostly holds images."""

    _MOST_DOUBTS = 1000

    def __init__(self, limits: Limits) -> None:
        self._limits, self.decoded = limits, 0
        self._faults: list[Fault] = []
        self._balance: Counter[str] = Counter()
        self._doubts: dict[str, list[Fault]] = {}

    def add(self, run: Run) -> None:
        for row, payload in enumerate(run.payloads):
            where = run.locate(row)
            try:
                example = parse_example(payload)
            except FormatError as error:
                self._faults.append(Fault(*where, str(error)))
                continue
            for key, value in example.strings():
                is_image = bool(image_format(value))
                self._balance[key] += 1 if is_image else -1
                faults = self._faults if is_image else self._doubts.setdefault(key, [])
                if is_image or len(faults) < self._MOST_DOUBTS or self._balance[key] > 0:
                    try:
                        decode_image(value, mode=None, limits=self._limits)
                        self.decoded += 1
                    except FeatureError as error:
                        faults.append(Fault(*where, f"feature {key!r}: {error}"))

    def faults(self) -> list[Fault]:
        doubts = (found for key, found in self._doubts.items() if self._balance[key] >= 0)
        return [*self._faults, *(fault for found in doubts for fault in found)]


@dataclass(frozen=True)
class Repair:
    """What `repair` kept and lost.

    Example:
        >>> from torch_tfrecord import tools
        >>> tools.repair("data.tfrecord", "copy.tfrecord").lost
        []
    """

    path: str
    records: int
    """Those that were kept."""
    lost: list[Fault]


def repair(
    source: PathLike,
    dest: PathLike,
    *,
    force: bool = False,
    progress: bool = False,
    storage_options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Repair:
    """Copies every record whose CRCs match to a new file, with the same compression.

    The sound records of an ArrayRecord file, even one that was never closed, go to a plain TFRecord file.

    Args:
        source: The damaged file, which is only read.
        dest: The file to write. It appears whole or not at all.
        force: Whether `dest` may be overwritten. It may never be the source.
        progress: Whether to show a bar on a terminal.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> from torch_tfrecord import tools
        >>> with open("data.tfrecord", "ab") as file:
        ...     _ = file.write(b"junk")
        >>> tools.repair("data.tfrecord", "mended.tfrecord").records
        100
    """
    warn_of_unused_options(storage_options, source, dest)
    file, path, storage = open_file(source, storage_options), resolved(dest), Storage(storage_options)
    if is_same_file(file.name, path):
        raise ValueError(f"{shown(path)} is the source, which is never changed; name another file")
    storage.require_free(path, force)
    found, records, lost = format_of(file), 0, []
    with (
        Claim(path, storage),
        progress_bar(progress, "Repairing", file.size, "B") as advance,
        writing_records(storage, path, found.compression) as write,
    ):
        for item in found.walk(file, limits, True, advance):
            if isinstance(item, Damage):
                lost.append(Fault(*item.where, item.reason, item.size))
            else:
                write(b"".join(map(frame, item.payloads)))
                records += len(item.payloads)
        storage.require_free(path, force)  # One may have come in the meantime.
    return Repair(without_secrets(path), records, lost)
