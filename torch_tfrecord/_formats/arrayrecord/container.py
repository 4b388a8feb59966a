"""The records of indexed ArrayRecord files. A chunk's fault is kept until one of its records is asked for."""

from functools import cached_property

import numpy as np

from ... import _native
from ..._base import buffers
from ..._base.limits import Limits
from ..._storage.files import Bytes
from ...errors import CorruptRecordError, TFRecordError
from ..index_files import CachedIndex
from ..indexed import Block, IndexedContainer
from ..record_spans import TOO_LARGE, Frames, Spoiled, make_spans
from . import chunks

_LARGEST_SPLIT_BLOCK = 8 << 20  # A larger one is one group, all of which is decoded for any part of it.


class ArrayRecordContainer(IndexedContainer):
    """A record's offset is that of its chunk, and the points of an index start its blocks."""

    def unpack(self, stored: Frames) -> Frames:
        return unpack_chunks(stored, stored.spans[:, 1], np.ones(len(stored), np.int64))

    def is_read_in_place(self, index: CachedIndex) -> bool:
        return not index.is_grouped

    def can_split(self, index: CachedIndex) -> bool:
        return not index.is_grouped or _largest_block(index) <= _LARGEST_SPLIT_BLOCK

    def block_cuts(self, index: CachedIndex, end: int) -> np.ndarray:
        return np.append(0, index.points["compressed"])

    def largest_block(self, number: int, first_records: np.ndarray) -> int:
        return _largest_block(self.catalog.indexes[number])

    def records_in(self, block: Block, records: np.ndarray) -> Frames:
        if not (block.recent and self.catalog.indexes[block.number].is_grouped and block.file.has_ranges):
            return _records_of(block, records)
        whole = block.recent.get(
            (block.number, block.records),
            lambda: _records_of(block, np.arange(block.records.start, block.records.stop)),
            lambda frames: None if frames.known_fault() else int(frames.spans[:, 2].sum()),
        )
        return whole[records - block.records.start]

    def record_sizes(self, ids: np.ndarray) -> np.ndarray:
        """An index has only the stored sizes of chunks, so a file's average stands in."""
        averages = self._averages[self.file_numbers(ids)]
        return np.maximum(averages, self.extents(ids)[2]) if self.table else averages

    @cached_property
    def _averages(self) -> np.ndarray:
        return np.array([index.data_size // max(1, index.count) for index in self.catalog.indexes], np.int64)


def _largest_block(index: CachedIndex) -> int:
    return int(np.diff(index.points["inflated"], prepend=0, append=index.data_size).max())


def _records_of(block: Block, records: np.ndarray) -> Frames:
    offsets = block.offsets
    starts, numbers = np.unique(offsets[records], return_inverse=True)
    firsts = offsets.searchsorted(starts)
    # The record that stands for a lost end has no bytes, and so no later offset.
    afters = np.minimum(offsets.searchsorted(starts, "right"), len(offsets) - 1)
    counts = afters - firsts
    wanted = records + (counts.cumsum() - counts - firsts)[numbers]
    return unpack_chunks(block.stored(starts, offsets[afters]), starts, counts, wanted)


def unpack_chunks(
    stored: Frames, offsets: np.ndarray, counts: np.ndarray, wanted: np.ndarray | None = None
) -> Frames:
    """The records of the chunks in `stored`, which lie at `offsets` in their files and hold `counts`.

    `wanted` picks some, in rising order and at least one of each chunk.
    """
    if _native.core and len(stored) and (counts == 1).all() and (frames := _unpack_singles(stored, offsets)):
        return frames
    holders: list[Bytes] = []
    numbers, sizes = np.empty(counts.sum(), np.int64), np.zeros(counts.sum(), np.int64)
    starts, end = np.zeros_like(sizes), 0
    for chunk, count in zip(chunks.open_chunks(stored.parts(), offsets.tolist()), counts.tolist()):
        rows = slice(end, end := end + count)
        try:
            values, sizes[rows] = _decoded(chunk, count, stored.limits)
            starts[rows] = sizes[rows].cumsum() - sizes[rows] if count > 1 else 0
        except TFRecordError as error:
            values, starts[rows] = Spoiled.by(error), 1
        numbers[rows] = len(holders)
        holders.append(values)
    if wanted is not None:
        numbers, starts, sizes = numbers[wanted], starts[wanted], sizes[wanted]
    spans = make_spans(numbers, starts, sizes)
    spans[sizes > stored.limits.record_bytes, 0] = TOO_LARGE
    return Frames(holders, spans, stored.limits, False)


def _decoded(chunk: chunks.Chunk | TFRecordError, count: int, limits: Limits) -> tuple[Bytes, np.ndarray]:
    if isinstance(chunk, TFRecordError):
        raise chunk
    if chunk.header.records != count:
        raise CorruptRecordError(
            f"the chunk has {chunk.header.records:,} records, but its index says {count:,}"
        )
    return chunks.decode(chunk, limits)


def _unpack_singles(stored: Frames, offsets: np.ndarray) -> Frames | None:
    """None if any of them needs the general code above, which also explains faults."""
    data = buffers.empty((int(stored.spans[:, 2].sum()),), np.uint8)
    packed = np.empty((len(stored), 4), np.int64)
    if not _native.core.open_chunks(stored.native_holders, stored.spans, offsets.copy(), data, packed):
        return None
    used_codecs, places, sizes = packed[:, 0], packed[:, 1:3], packed[:, 3]
    if sizes.max() > stored.limits.record_bytes:
        return None
    holders: list[Bytes] = [data.data]
    spans = make_spans(0, places[:, 0], sizes)
    for codec in set(used_codecs.tolist()) - {chunks.NONE}:
        rows = np.flatnonzero(used_codecs == codec)
        spans[rows, 0], spans[rows, 1] = np.arange(len(holders), len(holders) + len(rows)), 0
        try:
            holders += chunks.decompress_all(codec, data, places[rows], sizes[rows])
        except TFRecordError:
            return None
    return Frames(holders, spans, stored.limits, False)
