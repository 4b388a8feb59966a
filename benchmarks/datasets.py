"""The sets of files that workloads read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import synthetic
from .synthetic import Row

_SUFFIXES = {"cifar": "bin", "gzip": "tfrecord.gz", "array_record": "array_record"}


@dataclass(frozen=True)
class Dataset:
    name: str
    make: Callable[[int], Iterator[Row]]
    records: int
    shards: int = 4
    storage: str = "plain"  # Or "gzip", "png", "cifar" or "array_record".
    copies: int = 1  # The shards are copied this many times, to make a large set quickly.
    root: Path = Path()

    def rows(self) -> Iterator[Row]:
        return self.make(self.records)

    @property
    def folder(self) -> Path:
        return self.root / f"{self.name}-{self.records * self.copies}"

    @property
    def files(self) -> list[str]:
        suffix = _SUFFIXES.get(self.storage, "tfrecord")
        return [f"{self.folder}/part-{shard}.{suffix}" for shard in range(self.shards * self.copies)]

    @property
    def dali_indexes(self) -> list[str]:
        # Kept apart from the data so that no other contender can pick them up.
        return [f"{self.folder}/dali/{shard}.idx" for shard in range(self.shards)]

    @property
    def marker(self) -> Path:
        """Written last."""
        return self.folder / "built"


SMALL = Dataset("small", synthetic.images, 50_000)
FACES = Dataset("faces", partial(synthetic.images, side=144), 6_000)
TABULAR = Dataset("tabular", synthetic.tabular, 100_000)
TOKENS = Dataset("tokens", synthetic.tokens, 40_000)
CIFAR = Dataset("cifar", synthetic.images, 50_000, storage="cifar")
GZIP = Dataset("gzip", synthetic.tokens, 40_000, storage="gzip")
JPEG = Dataset("jpeg", synthetic.jpegs, 2_000)
SHARDS = Dataset("shards", synthetic.tiles, 1024 * 800, 1024)
SIXTEEN = Dataset("sixteen", synthetic.tiles, 16 * 4096, 16)
STRINGS = Dataset("strings", synthetic.strings, 32 * 12_288, 32)
PNG = Dataset("png", synthetic.images, 50_000, 1, "png")
DOCUMENTS = Dataset("documents", synthetic.documents, 32 * 4096, 32)
CORPUS = Dataset("corpus", partial(synthetic.documents, median=50), 156_250, 1, copies=64)
TEXTS = Dataset("texts", synthetic.texts, 16_000, 8)
MORE_TEXTS = Dataset("texts", synthetic.texts, 16_000, 8, copies=10)
SHORT_TEXTS = Dataset("short-texts", partial(synthetic.texts, median=10), 15_625, 1, copies=64)
SEQUENCES = Dataset("sequences", synthetic.sequences, 32 * 2048, 32)
WIDE = Dataset("wide", synthetic.wide, 8192)
IMAGENET = Dataset("imagenet", synthetic.imagenet, 4096, 8)
QUALITIES = {q: Dataset(f"imagenet-{q}", partial(synthetic.imagenet, quality=q), 2048, 8) for q in (75, 95)}
THUMBNAILS = {n: Dataset(f"jpeg-{n}", partial(synthetic.jpegs, size=(n, n)), 30_000) for n in (32, 64)}
DETECTION = Dataset("detection", synthetic.detection, 2048, 8)
SEGMENTATION = Dataset("segmentation", synthetic.segmentation, 2048, 8)
VIDEOS = Dataset("videos", synthetic.videos, 128, 8)
EPISODES = Dataset("episodes", synthetic.episodes, 256, 16)
ARRAY_RECORD = Dataset("array_record", synthetic.tiles, 100_000, storage="array_record")
