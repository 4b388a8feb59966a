"""Turns stored chunks into frames. A chunk's fault is kept until one of its records is asked for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ... import _native
from ..._base import buffers
from ..._base.limits import Limits
from ..._storage.files import Bytes
from ...errors import CorruptRecordError, TFRecordError
from ..record_spans import TOO_LARGE, Frames, Spoiled, framed, make_spans
from . import chunks, codecs


@dataclass(slots=True)
class SingleChunks:
    """Chunks of one record each in local files. Indexing reads them, on the thread that wants them."""

    stored: Frames

    @property
    def spans(self) -> np.ndarray:
        return self.stored.spans

    def __getitem__(self, rows: slice | np.ndarray) -> Frames:
        stored = self.stored[rows]
        return unpack(stored, stored.spans[:, 1], np.ones(len(stored), np.int64))


def records_of(
    records: np.ndarray, offsets: np.ndarray, fetch: Callable[[np.ndarray, np.ndarray], Frames]
) -> Frames:
    """These sorted, distinct records of a file. `offsets` has the place of each record's chunk, then the end.

    `fetch` gives the bytes between each start and end.
    """
    starts, numbers = np.unique(offsets[records], return_inverse=True)
    firsts = offsets.searchsorted(starts)
    # The record that stands for a lost end has no bytes, and so no later offset.
    afters = np.minimum(offsets.searchsorted(starts, "right"), len(offsets) - 1)
    counts = afters - firsts
    wanted = records + (counts.cumsum() - counts - firsts)[numbers]
    return unpack(fetch(starts, offsets[afters]), starts, counts, wanted)


def unpack(
    stored: Frames, offsets: np.ndarray, counts: np.ndarray, wanted: np.ndarray | None = None
) -> Frames:
    """The records of the chunks in `stored`, which lie at `offsets` in their files and hold `counts`.

    `wanted` picks some, in rising order and at least one of each chunk.
    """
    if _native.core and len(stored) and (counts == 1).all() and (frames := _unpack_singles(stored, offsets)):
        return frames
    spoiled: list[Bytes] = []
    holders: list[Bytes] = []
    numbers, sizes = np.empty(counts.sum(), np.int64), np.zeros(counts.sum(), np.int64)
    starts, end = np.zeros_like(sizes), 0
    for chunk, count in zip(chunks.open_chunks(stored.parts(), offsets.tolist()), counts.tolist()):
        rows = slice(end, end := end + count)
        try:
            values, sizes[rows] = _decoded(chunk, count, stored.limits)
        except TFRecordError as error:
            numbers[rows] = ~len(spoiled)
            spoiled.append(Spoiled.by(error))
            continue
        numbers[rows], starts[rows] = len(holders), sizes[rows].cumsum() - sizes[rows] if count > 1 else 0
        holders.append(values)
    if wanted is not None:
        numbers, starts, sizes = numbers[wanted], starts[wanted], sizes[wanted]
    is_sound = numbers >= 0
    sound = framed(holders, make_spans(numbers, starts, sizes)[is_sound], stored.limits)
    spans = make_spans(-numbers, starts, 0)  # The first holder is that of all the sound records.
    spans[is_sound] = sound.spans
    spans[sizes > stored.limits.record_bytes, 0] = TOO_LARGE
    return Frames([*sound.holders, *spoiled], spans, stored.limits)  # type: ignore[misc]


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
    for codec in set(used_codecs.tolist()) - {codecs.NONE}:
        rows = np.flatnonzero(used_codecs == codec)
        spans[rows, 0], spans[rows, 1] = np.arange(len(holders), len(holders) + len(rows)), 0
        try:
            holders += codecs.decompress_all(codec, data, places[rows], sizes[rows])
        except TFRecordError:
            return None
    return framed(holders, spans, stored.limits)
