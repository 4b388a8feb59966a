"""Files of fixed-length records as a dataset."""

import torch

from ..._base.limits import DEFAULT_LIMITS, Limits
from ..._engine.plan.plan import Plan
from ..._engine.sources.decoders import RowDecoder
from ..._engine.sources.stored import StoredSource
from ..._formats.fixed_length import FixedLengthStore, uncompressed
from ..._storage.paths import Paths, StorageOptions, find_files, warn_of_unused_options
from .datasets import MapDataset


class FixedLengthRecordDataset(MapDataset[torch.Tensor]):
    """Records of one size, as 1-D uint8 tensors. Compressed and remote files are held in memory.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these.
        record_bytes: The size of a record.
        header_bytes: Left out at the start of each file.
        footer_bytes: Left out at the end of each file.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> np.arange(8, dtype=np.uint8).tofile("rows.bin")
        >>> ttr.FixedLengthRecordDataset("rows.bin", 3, header_bytes=2)[1]
        tensor([5, 6, 7], dtype=torch.uint8)
    """

    def __init__(
        self,
        files: Paths,
        record_bytes: int,
        *,
        header_bytes: int = 0,
        footer_bytes: int = 0,
        storage_options: StorageOptions = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        if record_bytes < 1 or header_bytes < 0 or footer_bytes < 0:
            raise ValueError("record_bytes must be positive, and header_bytes and footer_bytes not negative")
        warn_of_unused_options(storage_options, files)
        plain = [uncompressed(file, limits) for file in find_files(files, storage_options)]
        store = FixedLengthStore(plain, record_bytes, header_bytes, footer_bytes)
        super().__init__(Plan.of(StoredSource(store, RowDecoder(record_bytes))))
