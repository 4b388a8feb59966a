"""`tfrecord.torch.dataset`. Workers and ranks each read their own part, with or without an index."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from ..._adapters.ranks import AutomaticShard
from ..._storage.paths import PathLike
from .._mixing import mixed_payloads
from .._payloads import Share, check_compression, payloads
from .._values import Description, parsed
from ..iterator_utils import shuffle_iterator

_Transform = Callable[[Any], Any] | None


class _Dataset(IterableDataset):
    def __init__(
        self,
        description: Description,
        shuffle_queue_size: int | None,
        transform: _Transform,
        sequence_description: Description,
        compression_type: str | None,
        split_ranks: bool,
    ) -> None:
        check_compression(compression_type)
        self.description, self.sequence_description = description, sequence_description
        self.shuffle_queue_size, self.transform = shuffle_queue_size, transform
        self.compression_type = compression_type
        self._ranks = AutomaticShard() if split_ranks else None

    def _share(self) -> Share:
        worker, rank = get_worker_info(), self._ranks and self._ranks.current()
        index, count = (worker.id, worker.num_workers) if worker else (0, 1)
        return Share(index, count, rank.rank, rank.world_size) if rank else Share(index, count)

    def _samples(self, records: Iterator[bytes]) -> Iterator[Any]:
        if self.shuffle_queue_size:
            records = shuffle_iterator(records, self.shuffle_queue_size)
        samples = parsed(records, self.description, self.sequence_description)
        return samples if self.transform is None else map(self.transform, samples)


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
        split_ranks: Whether each rank reads its own part. Pass False if each already has its own file.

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
        split_ranks: bool = True,
    ) -> None:
        super().__init__(
            description, shuffle_queue_size, transform, sequence_description, compression_type, split_ranks
        )
        self.data_path, self.index_path = data_path, index_path

    def __iter__(self) -> Iterator[Any]:
        return self._samples(payloads(self.data_path, self.index_path, self._share()))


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
        split_ranks: Whether each rank reads its own part. Pass False if each already has its own file.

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
        split_ranks: bool = True,
    ) -> None:
        super().__init__(
            description, shuffle_queue_size, transform, sequence_description, compression_type, split_ranks
        )
        self.data_pattern, self.index_pattern = data_pattern, index_pattern
        self.splits, self.infinite = splits, infinite

    def __iter__(self) -> Iterator[Any]:
        return self._samples(
            mixed_payloads(self.data_pattern, self.index_pattern, self.splits, self.infinite, self._share())
        )
