"""One reader's share of the payloads of a file, or of several."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from .._base.limits import DEFAULT_LIMITS
from .._formats.container import Container
from .._formats.opening import format_of, open_records, read_records
from .._storage.paths import PathLike, find_files
from ..errors import CorruptRecordError
from .iterator_utils import sample_iterators


class ReadError(CorruptRecordError, RuntimeError):
    """Code written for `tfrecord` catches RuntimeError."""


@dataclass(frozen=True)
class Share:
    """A contiguous run. Ranks get equal counts, for which the last wraps around to the first records."""

    index: int = 0
    count: int = 1
    rank: int = 0
    world_size: int = 1
    may_pad: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise ValueError(
                f"expected shard=(index, count) with 0 <= index < count, found {self.index, self.count}"
            )

    def ids(self, total: int) -> np.ndarray:
        size = -(-total // self.world_size)
        own = np.arange(size * self.index // self.count, size * (self.index + 1) // self.count)
        return (own + self.rank * size) % max(1, total)


def check_compression(name: str | None) -> None:
    """Content decides, so the name only has to make sense."""
    if name and name.lower() not in ("gzip", "zlib"):
        raise ValueError(f'compression_type must be "gzip", "zlib" or None, found {name!r}')


def open_store(data_path: PathLike, index_path: PathLike | None) -> Container:
    # Offsets are of no use in compressed data, and `tfrecord`'s own indexer leaves an empty file for it.
    files = find_files(data_path)
    is_compressed = index_path is not None and format_of(files[0]).compression
    return open_records(files, DEFAULT_LIMITS, index=None if is_compressed else index_path)


def payloads(data_path: PathLike, index_path: PathLike | None, share: Share) -> Iterator[bytes]:
    try:
        if index_path is None and share.count == share.world_size == 1:
            yield from read_records(data_path)
        else:
            store = open_store(data_path, index_path)
            own = store.payloads(share.ids(total := store.count))
            yield from islice(own, 1)  # A look at one sample is no evaluation.
            if total % share.world_size and not share.may_pad:
                raise ValueError(
                    f"{share.world_size} ranks cannot take equal shares of {total:,} unshuffled records "
                    "unless some come twice, which would skew an evaluation. Pass split_ranks=False for "
                    "every record on every rank, or split_ranks=True for equal shares"
                )
            yield from own
    except CorruptRecordError as error:
        raise ReadError(str(error)) from None


def mixed_payloads(
    data_pattern: str, index_pattern: str | None, splits: Mapping[str, float], infinite: bool, share: Share
) -> Iterator[bytes]:
    """Weighted draws from several files."""
    sources = [
        partial(payloads, data_pattern.format(name), index_pattern and index_pattern.format(name), share)
        for name in splits
    ]
    return sample_iterators(sources, list(splits.values()), infinite)
