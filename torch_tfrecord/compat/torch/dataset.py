"""`tfrecord.torch.dataset`. Workers and ranks each read their own part, with or without an index."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from ..._adapters.ranks import AutomaticShard, group_shard, rank_that_differs
from ..._adapters.stock_loaders import current_fetch
from ..._order.hashing import key_of
from ..._order.shard import Shard
from ..._storage.fingerprints import content_stamp
from ..._storage.paths import PathLike, find_files
from .._payloads import Share, check_compression, mixed_payloads, payloads
from .._values import Description, parsed
from ..iterator_utils import shuffle_iterator

_Transform = Callable[[Any], object] | None


class _Dataset(IterableDataset):
    def __init__(
        self,
        paths: list[PathLike],
        description: Description,
        shuffle_queue_size: int | None,
        transform: _Transform,
        sequence_description: Description,
        compression_type: str | None,
        split_ranks: bool | None,
    ) -> None:
        check_compression(compression_type)
        self.description, self.sequence_description = description, sequence_description
        self.shuffle_queue_size, self.transform = shuffle_queue_size, transform
        self.compression_type = compression_type
        self._ranks = None if split_ranks is False else AutomaticShard()
        self._is_split_unasked = split_ranks is None
        self._paths_to_compare = paths if self._is_split_unasked else []
        self._compare_files()  # Already here, since a worker cannot reach the other ranks.

    def _compare_files(self) -> None:
        if not self._paths_to_compare or not group_shard() or get_worker_info():
            return
        with suppress(FileNotFoundError):  # They may be written before the first pass.
            stamps = [content_stamp(file) for path in self._paths_to_compare for file in find_files(path)]
            self._paths_to_compare = []
            if (other := rank_that_differs(key_of(repr(stamps)), "compat")) is not None:
                raise ValueError(
                    f"this rank and rank {other} have different files, and each would read only a share of "
                    "its own; pass split_ranks=False, or give every rank the same files"
                )

    def _samples(self, payloads_of: Callable[[Share], Iterator[bytes]], is_mixed: bool) -> Iterator[object]:
        worker, rank = get_worker_info(), self._ranks.current(None) if self._ranks else Shard()
        index, count = (worker.id, worker.num_workers) if worker else (0, 1)
        is_doubtful = self._is_split_unasked and rank.world_size > 1
        if is_doubtful:
            self._compare_files()
        may_pad = is_mixed or bool(self.shuffle_queue_size) or not is_doubtful
        records = payloads_of(Share(index, count, rank.rank, rank.world_size, may_pad))
        if self.shuffle_queue_size:
            records = shuffle_iterator(records, self.shuffle_queue_size)
        samples = parsed(records, self.description, self.sequence_description)
        if is_doubtful and not worker:
            samples = _under_a_loader(samples)
        return samples if self.transform is None else (self.transform(sample) for sample in samples)


def _under_a_loader(samples: Iterator[object]) -> Iterator[object]:
    """A plain loop may look at one sample."""
    yield from islice(samples, 1)
    if not current_fetch():
        raise ValueError(
            "on several ranks, a plain loop over a dataset could mean two things: pass split_ranks=True "
            "for this rank's share, or split_ranks=False for every record"
        )
    yield from samples


class TFRecordDataset(_Dataset):
    """The records of one file. Workers and ranks each read their own part.

    Args:
        data_path: The file or URL.
        index_path: Its text index, or None. None is as good.
        description: A list of keys, or a dict from each to "byte", "float", "int" or None. Empty means all.
        shuffle_queue_size: Mixes records through a buffer of this many.
        transform: Applied to each sample.
        sequence_description: The feature lists' keys, in the same way, for SequenceExamples.
        compression_type: "gzip", "zlib" or None. The file's content decides all the same.
        split_ranks: Whether each rank reads its own part, padded to equal counts. By default it does,
            but a program in which that may lose or repeat records is refused.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> dataset = tfrecord.TFRecordDataset("data.tfrecord", None, {"id": "int"})
        >>> next(iter(torch.utils.data.DataLoader(dataset, 2)))["id"].tolist()
        [[0], [1]]
    """

    def __init__(
        self,
        data_path: PathLike,
        index_path: PathLike | None,
        description: Description = None,
        shuffle_queue_size: int | None = None,
        transform: _Transform = None,
        sequence_description: Description = None,
        compression_type: str | None = None,
        *,
        split_ranks: bool | None = None,
    ) -> None:
        super().__init__(
            [data_path],
            description,
            shuffle_queue_size,
            transform,
            sequence_description,
            compression_type,
            split_ranks,
        )
        self.data_path, self.index_path = data_path, index_path

    def __iter__(self) -> Iterator[object]:
        return self._samples(partial(payloads, self.data_path, self.index_path), is_mixed=False)


class MultiTFRecordDataset(_Dataset):
    """Draws from the files `data_pattern.format(name)`, with the weight that `splits` gives each name.

    Args:
        data_pattern: The path of a file, with `{}` for its name.
        index_pattern: The same for its index, or None.
        splits: The weight of each name.
        description: A list of keys, or a dict from each to "byte", "float", "int" or None. Empty means all.
        shuffle_queue_size: Mixes records through a buffer of this many.
        transform: Applied to each sample.
        sequence_description: The feature lists' keys, in the same way, for SequenceExamples.
        compression_type: "gzip", "zlib" or None. The file's content decides all the same.
        infinite: Whether a file starts again when it runs out.
        split_ranks: Whether each rank reads its own part, padded to equal counts. By default it does,
            but a program in which that may lose or repeat records is refused.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> dataset = tfrecord.MultiTFRecordDataset("{}.tfrecord", None, {"data": 1.0}, infinite=False)
        >>> sum(1 for _ in dataset)
        100
    """

    def __init__(
        self,
        data_pattern: str,
        index_pattern: str | None,
        splits: Mapping[str, float],
        description: Description = None,
        shuffle_queue_size: int | None = None,
        transform: _Transform = None,
        sequence_description: Description = None,
        compression_type: str | None = None,
        infinite: bool = True,
        *,
        split_ranks: bool | None = None,
    ) -> None:
        super().__init__(
            [data_pattern.format(name) for name in splits],
            description,
            shuffle_queue_size,
            transform,
            sequence_description,
            compression_type,
            split_ranks,
        )
        self.data_pattern, self.index_pattern = data_pattern, index_pattern
        self.splits, self.infinite = splits, infinite

    def __iter__(self) -> Iterator[object]:
        mixed = partial(mixed_payloads, self.data_pattern, self.index_pattern, self.splits, self.infinite)
        return self._samples(mixed, is_mixed=True)
