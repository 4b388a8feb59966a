"""Lists and prunes the cache folder."""

from dataclasses import dataclass

from .._storage import eviction
from .._storage.cache_folder import cache_root


@dataclass(frozen=True)
class CacheReport:
    """What the cache folder holds. Sizes are bytes on the disk.

    Attributes:
        folder: Where it is.
        max_bytes: Its cap.
        entries: How many it has of each kind.
        bytes: What each kind takes.
        in_use: The bytes that running processes use, which no pruning removes.
        freed: The bytes that this call removed.

    Example:
        >>> from torch_tfrecord import tools
        >>> _ = ttr.TFRecordDataset("data.tfrecord")
        >>> tools.cache().entries["indexes"]
        1
    """

    folder: str
    max_bytes: int
    entries: dict[str, int]
    bytes: dict[str, int]
    in_use: int
    freed: int


def cache(*, prune: bool = False, max_bytes: int | None = None) -> CacheReport:
    """Says what the cache of indexes, scans and plans holds. A `ShardCache` has a cap of its own.

    Args:
        prune: Whether to remove the entries of files that are gone, and those past the cap, at once.
        max_bytes: Prunes down to this size instead, from what has gone unused longest.

    Example:
        >>> from torch_tfrecord import tools
        >>> _ = tools.index("data.tfrecord")
        >>> tools.cache(max_bytes=0).entries["indexes"]
        0
    """
    if max_bytes is not None and max_bytes < 0:
        raise ValueError(f"max_bytes must not be negative, found {max_bytes}")
    root = cache_root()
    cap, before = eviction.cap_of(root), eviction.listing(root)
    kept = before
    if prune or max_bytes is not None:
        kept = eviction.prune(root, cap if max_bytes is None else max_bytes)
    sizes = {kind: [entry.size for entry in kept if entry.kind == kind] for kind in eviction.KINDS}
    return CacheReport(
        root,
        cap,
        {kind: len(each) for kind, each in sizes.items()},
        {kind: sum(each) for kind, each in sizes.items()},
        in_use=sum(entry.size for entry in kept if entry.is_in_use),
        freed=max(0, sum(entry.size for entry in before) - sum(entry.size for entry in kept)),
    )
