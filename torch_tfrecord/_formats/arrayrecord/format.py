"""ArrayRecord as a format."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import Self

import numpy as np

from ..._base.faults import Location
from ..._base.limits import Limits
from ..._storage.downloads import downloaded
from ..._storage.files import File
from ..._storage.shard_cache import ShardCache
from ...errors import CorruptRecordError, LimitError
from ..catalog import Catalog
from ..compression.seek_points import POINT, SPACING
from ..format import Damage, Format, Index, Progress, Run
from ..indexed import PLAIN_BLOCK
from ..record_spans import Frames, make_spans
from . import chunks
from .chunks import BLOCK_HEADER
from .container import ArrayRecordContainer, unpack_chunks
from .footer import SIGNATURE, list_chunks

_STEP = 4 << 20
_RECORD_OVERHEAD = 16
"""Added to each record's size. Sizes decide blocks and windows, and so the order of stored states."""


class ArrayRecord(Format):
    name = "ArrayRecord"
    compressions = (*chunks.CODEC_NAMES.values(), "unknown")
    has_own_index = True

    @classmethod
    def sniff(cls, file: File, head: bytes) -> Self | None:
        if not head:  # Even one without records takes two blocks, so this is one whose writer failed.
            return (
                cls() if re.search(r"\.array_?record(-\d+-of-\d+)?$", os.path.basename(file.name)) else None
            )
        is_start = len(head) > 4 and SIGNATURE.startswith(head[:8])
        return cls() if is_start or head[BLOCK_HEADER : len(SIGNATURE)] == SIGNATURE[BLOCK_HEADER:] else None

    @classmethod
    def open(cls, catalog: Catalog, cache: ShardCache | None) -> ArrayRecordContainer:
        return ArrayRecordContainer(catalog, cache)

    def index(self, file: File, limits: Limits, lenient: bool, progress: Progress) -> Index:
        progress(file.size)
        bounds, counts, sizes, codec, damage = list_chunks(file, limits, lenient=lenient)
        is_grouped = bool((counts > 1).any())
        # Sizes are only declared so far. Each is checked against the limits when its chunk is read.
        positions = np.append(0, (np.minimum(sizes, 1 << 40) + _RECORD_OVERHEAD * counts).cumsum())
        firsts = np.flatnonzero(np.diff(positions[:-1] // (2 * SPACING if is_grouped else PLAIN_BLOCK))) + 1
        points = np.zeros(len(firsts), POINT)
        points["compressed"], points["inflated"] = bounds[firsts], positions[firsts]
        offsets = bounds.repeat(np.append(counts, 2 if damage else 1))  # A lost end is a record of no bytes.
        if damage:
            damage = f"{Location('', len(offsets) - 2, int(bounds[-1]))}: {damage}"
        return Index(self.name, offsets, codec, damage, points, b"", int(positions[-1]), is_grouped)

    def walk(self, file: File, limits: Limits, lenient: bool, progress: Progress) -> Iterator[Run | Damage]:
        with ExitStack() as stack:
            file = file if file.has_ranges else stack.enter_context(downloaded(file))
            bounds, counts, sizes, _, damage = list_chunks(file, limits, lenient=lenient)
            weights = np.maximum(np.diff(bounds), np.minimum(sizes, _STEP)).cumsum()
            cuts, record = np.flatnonzero(np.diff(weights // _STEP)) + 1, 0
            for first, after in pairwise([0, *cuts.tolist(), len(counts)] if len(counts) else []):
                yield from _walk_chunks(
                    file, bounds[first : after + 1], counts[first:after], record, limits, lenient
                )
                record += int(counts[first:after].sum())
                progress(int(bounds[after] - bounds[first]))
            progress(file.size - int(bounds[-1] - bounds[0]))
            if damage:
                yield Damage(
                    Location(file.name, record, int(bounds[-1])), damage, file.size - int(bounds[-1])
                )


def _walk_chunks(
    file: File, bounds: np.ndarray, counts: np.ndarray, record: int, limits: Limits, lenient: bool
) -> Iterator[Run | Damage]:
    """The chunks between these offsets, which begin with that record of the file."""
    data = file.read(int(bounds[0]), int(bounds[-1] - bounds[0]))
    stored = Frames([data], make_spans(0, bounds[:-1] - bounds[0], np.diff(bounds)), limits, False)
    frames = unpack_chunks(stored, bounds[:-1], counts)
    places, row = np.append(bounds[:-1].repeat(counts), bounds[-1]), 0
    while row < len(frames):
        where, fault = Location(file.name, record + row, int(places[row])), frames[row:].known_fault()
        if not fault or fault.row:
            end = row + fault.row if fault else len(frames)
            yield Run(where, frames[row:end].payloads(), places[row : end + 1])
        elif (
            lenient
            and isinstance(fault.error, CorruptRecordError)
            and not isinstance(fault.error, LimitError)
        ):
            end = int(places.searchsorted(where.offset, "right"))
            yield Damage(where, str(fault.error), int(places[end]) - where.offset)
        else:
            raise fault.located(where)
        row = end
