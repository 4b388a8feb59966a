"""Copies the intact records of a damaged file."""

from dataclasses import dataclass

from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.tfrecord.detection import detect_compression
from .._formats.tfrecord.packing import ARRAY_RECORD
from .._storage.claims import Claim
from .._storage.paths import PathLike, StorageOptions, open_file, warn_of_unused_options
from .._storage.places import Storage, is_same_file, resolved, shown
from .._writing.shards import writing_records
from ._walk import Fault, walk
from ._work import progress_bar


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
    compression, records, lost = detect_compression(file), 0, []
    with (
        Claim(path, storage),
        progress_bar(progress, "Repairing", file.size, "B") as advance,
        writing_records(storage, path, None if compression == ARRAY_RECORD else compression) as write,
    ):
        for item in walk(file, compression, limits, advance):
            if isinstance(item, Fault):
                lost.append(item)
            else:
                write(item.data[: item.bounds[-1]])
                records += len(item.bounds) - 1
        storage.require_free(path, force)  # One may have come in the meantime.
    return Repair(shown(path), records, lost)
