"""Copies the intact records of a damaged file."""

from dataclasses import dataclass

from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.format import Damage
from .._formats.opening import format_of
from .._formats.tfrecord.framing import frame
from .._storage.claims import Claim
from .._storage.names import without_secrets
from .._storage.paths import PathLike, StorageOptions, open_file, warn_of_unused_options
from .._storage.places import Storage, is_same_file, resolved, shown
from .._writing.shards import writing_records
from ._verify import Fault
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
