"""Reads a file's chunks from first to last."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise

import numpy as np

from ..._base.faults import Location
from ..._base.limits import Limits
from ..._storage.downloads import downloaded
from ..._storage.files import File
from ...errors import CorruptRecordError, LimitError, TFRecordError
from ..record_spans import Frames, Run, make_spans
from .footer import list_chunks
from .unpacking import unpack

_STEP = 4 << 20


def chunk_runs(
    file: File, limits: Limits, *, lenient: bool
) -> Iterator[Run | tuple[Location, int, Exception]]:
    """Runs of sound records. With `lenient`, each damaged chunk's place, size and fault come between them."""
    with ExitStack() as stack:
        file = file if file.has_ranges else stack.enter_context(downloaded(file))
        bounds, counts, sizes, _, damage = list_chunks(file, limits, lenient=lenient)
        weights = np.maximum(np.diff(bounds), np.minimum(sizes, _STEP)).cumsum()
        cuts, record = np.flatnonzero(np.diff(weights // _STEP)) + 1, 0
        for first, after in pairwise([0, *cuts.tolist(), len(counts)] if len(counts) else []):
            start, own = int(bounds[first]), bounds[first : after + 1]
            data = file.read(start, int(own[-1]) - start)
            stored = Frames([data], make_spans(0, own[:-1] - start, np.diff(own)), limits)
            frames = unpack(stored, own[:-1], counts[first:after])
            places = np.append(own[:-1].repeat(counts[first:after]), own[-1])
            for rows in _alike(frames):
                where = Location(file.name, record + rows.start, int(places[rows.start]))
                if (error := _fault_of(frames[rows])) is None:
                    ends = np.append(0, frames.spans[rows, 2].cumsum())
                    yield Run(
                        where, frames[rows].joined().tobytes(), ends, places[rows.start : rows.stop + 1]
                    )
                elif lenient and isinstance(error, CorruptRecordError) and not isinstance(error, LimitError):
                    yield where, int(places[rows.stop]) - where.offset, error
                else:
                    raise type(error)(f"{where}: {error}")
            record += len(frames)
        if damage:
            yield (
                Location(file.name, record, int(bounds[-1])),
                file.size - int(bounds[-1]),
                CorruptRecordError(damage),
            )


def _alike(frames: Frames) -> Iterator[slice]:
    """Sound records share a holder, and each damaged chunk has one of its own."""
    cuts = np.flatnonzero(np.diff(frames.spans[:, 0])) + 1
    return (slice(*pair) for pair in pairwise([0, *cuts.tolist(), len(frames)]))


def _fault_of(frames: Frames) -> TFRecordError | None:
    fault = frames.known_fault()
    return fault and fault.error  # type: ignore[return-value]
