"""Reads only some items of each record, and makes small records of them for the ordinary parser.

The bytes come piece by piece from where the scan found them, and each piece is checked against its CRC.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._base.faults import RowFault
from .._formats.record_spans import Frames, make_spans
from .._formats.tfrecord.framing import HEADER_SIZE
from .._order.runs import expanded, offsets_from
from .._schema.slots import Kind
from ..errors import CorruptRecordError, FeatureError
from .scan import Scanned
from .scan_batch import checksums, usual_pieces
from .scan_requests import IRREGULAR, Key

_FIRST, _SECOND = 0x0A, 0x12  # The tags of a message's first two fields.
_FIELD = 6  # A tag and a length, which is padded to five bytes so that every header has one size.


class Runs(NamedTuple):
    """Runs of items to read, sorted by the row that each is for."""

    rows: np.ndarray
    starts: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True)
class StoredKey:
    request: Key
    table: Scanned
    width: int
    """The stored values in one item. With 0, the key is read whole."""
    steps: Scanned | None = None
    """For a raw array: how many items share each record's bytes, which tells their width."""


def excerpts(frames: Frames, ids: np.ndarray, keys: list[StoredKey], runs: Runs | None) -> Frames:
    """A record for each row that holds these keys, with the items of its runs end to end."""
    if fault := frames.known_fault():
        raise fault
    everyone = np.arange(len(ids))
    holders: list[np.ndarray] = []
    spans: list[np.ndarray] = []
    owners: list[np.ndarray] = []
    for key in keys:
        counts = key.table["counts"][ids].astype(np.int64)
        if runs and key.width:
            width = (counts // np.maximum(1, key.steps["counts"][ids]))[runs.rows] if key.steps else key.width
            own = Runs(runs.rows, runs.starts * width, runs.counts * width)
        else:
            own = Runs(everyone, 0 * everyone, counts)
        own = own if own.counts.all() else Runs(*(each[own.counts > 0] for each in own))
        # A field's length is that of its first key, and its others may be shorter.
        if (is_short := own.starts + own.counts > counts[own.rows]).any():
            error = FeatureError(f"feature {key.request.key!r}: expected a value for each step, found fewer")
            raise RowFault(own.rows[is_short.argmax()], error)
        kinds = key.table["kinds"][ids]
        data, starts, sizes = _read(frames, ids, key, kinds, own)
        headers, header_sizes = _headers(
            key.request, kinds, np.bincount(own.rows, sizes, len(ids)).astype(np.int64)
        )
        spans.append(make_spans(len(holders), everyone * headers.shape[1], header_sizes))
        spans.append(make_spans(len(holders) + 1, starts, sizes))
        holders += headers.reshape(-1), data
        owners += everyone, own.rows
    parts, rows = np.concatenate(spans), np.concatenate(owners)
    ordered = parts.take(rows.argsort(kind="stable"), axis=0)
    joined = Frames([holder.data for holder in holders], ordered, frames.limits).joined()
    sizes = np.bincount(rows, parts[:, 2]).astype(np.int64)
    return Frames([joined.data], make_spans(0, offsets_from(sizes)[:-1], sizes), frames.limits, False)


def _read(
    frames: Frames, ids: np.ndarray, key: StoredKey, kinds: np.ndarray, runs: Runs
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Checked bytes, and the start and size of each run's values in them."""
    in_piece = key.request.values_in_piece(kinds)[runs.rows]
    firsts, skipped = np.divmod(runs.starts, in_piece)
    firsts += key.table["piece_offsets"][ids][runs.rows]
    counts = (skipped + runs.counts - 1) // in_piece + 1
    numbers, places = np.unique(expanded(firsts, counts), return_index=True)
    rows = runs.rows.repeat(counts)[places]
    offsets, sizes, crcs = key.table["pieces"].reshape(-1, 3).take(numbers, axis=0).astype(np.int64).T.copy()
    records = frames.spans.take(rows, axis=0)
    if not frames.is_framed:  # The scan's offsets count a frame's header all the same.
        records += 0, -HEADER_SIZE, HEADER_SIZE
    is_regular = kinds[rows] & IRREGULAR == 0
    _require(~is_regular | (offsets + sizes <= records[:, 2]), rows, key.request)
    if is_regular.all():
        spans = make_spans(records[:, 0], records[:, 1] + offsets, sizes)
        data = Frames(frames.holders, spans, frames.limits).joined()
    else:
        data = _from_whole_records(frames, key.request, kinds, rows, offsets, sizes)
    bounds = offsets_from(sizes)
    _require(checksums(data, bounds[:-1], sizes) == crcs, rows, key.request)

    first_pieces = numbers.searchsorted(firsts)
    starts, stops = bounds[first_pieces], bounds[first_pieces + counts]
    if key.request.is_raw:
        return data, starts + skipped, runs.counts
    if key.width and not key.request.is_list:  # A run of numbers may begin and end inside a piece.
        is_float, is_integer = (kinds[runs.rows] & 1 << kind != 0 for kind in (Kind.FLOAT, Kind.INT64))
        starts = starts + 4 * skipped * is_float
        stops = np.where(is_float, starts + 4 * runs.counts, stops)
        if is_integer.any():
            # Only a varint's last byte is so small.
            ends = np.append(np.flatnonzero(data < 128) + 1, len(data))
            before = ends.searchsorted(starts, "right") + skipped - 1
            stops = np.where(is_integer, ends.take(before + runs.counts, mode="clip"), stops)
            starts = np.where(is_integer & (skipped > 0), ends.take(before, mode="clip"), starts)
    return data, starts, stops - starts


def _require(is_sound: np.ndarray, rows: np.ndarray, key: Key) -> None:
    if not is_sound.all():
        message = (
            f"feature {key.key!r}: its bytes no longer have the CRC that they had when the file was scanned"
        )
        raise RowFault(rows[~is_sound].min(), CorruptRecordError(message))


def _from_whole_records(
    frames: Frames,
    key: Key,
    kinds: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    from .._schema.portable import split_record

    sources = []
    for payload, is_irregular in zip(frames.payloads(), kinds & IRREGULAR):
        found = split_record(payload)[key.is_list].get(key.key) if is_irregular else None
        sources.append(
            bytes(HEADER_SIZE) + payload if found is None else b"".join(usual_pieces(found, key.is_list))
        )
    pieces = [
        sources[row][at : at + size] for row, at, size in zip(rows.tolist(), offsets.tolist(), sizes.tolist())
    ]
    _require(np.array(list(map(len, pieces))) == sizes, rows, key)
    return np.frombuffer(b"".join(pieces), np.uint8)


def _headers(key: Key, kinds: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What precedes values of these sizes in a record, as a row for each, and how much of the row is used.

    Each key gets a map of its own, which protobuf merges with the others. The nesting is: map, entry, the key
    and its value, a list of one kind, and a packed run of numbers or the bytes of a raw array.
    """
    name = np.frombuffer(key.key.encode(), np.uint8)
    kind = ((kinds & 1 << Kind.BYTES != 0) * Kind.BYTES + (kinds >> Kind.FLOAT & 1) * Kind.FLOAT) + (
        kinds >> Kind.INT64 & 1
    ) * Kind.INT64
    depths = np.full(len(kinds), 4) if key.is_list else 4 + (kind > 0) + ((kind > Kind.BYTES) | key.is_raw)
    used = depths * _FIELD + len(name)
    ends = np.arange(1, 7) * _FIELD + len(name) * (np.arange(6) > 1)
    lengths = (used + sizes)[:, None] - ends
    lengths[:, 2] = len(name)
    fields = np.empty((len(kinds), 6, _FIELD), np.uint8)
    fields[:, :, 0] = _SECOND if key.is_list else _FIRST, _FIRST, _FIRST, _SECOND, 0, _FIRST
    fields[:, 4, 0] = kind << 3 | 2
    fields[:, :, 1:] = lengths[:, :, None] >> np.arange(0, 35, 7) & 127 | np.array([128, 128, 128, 128, 0])
    flat = fields.reshape(len(kinds), 6 * _FIELD)
    names = np.broadcast_to(name, (len(kinds), len(name)))
    return np.hstack([flat[:, : 3 * _FIELD], names, flat[:, 3 * _FIELD :]]), used
