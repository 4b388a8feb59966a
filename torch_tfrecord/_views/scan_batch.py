"""Scans a batch of records for all that is wanted, in one read: in C, or else on protobuf."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from crc32c import crc32c

from .. import _native
from .._base.faults import RowFault
from .._formats.record_spans import Frames
from .._formats.tfrecord.framing import HEADER_SIZE, mask
from .._order.runs import expanded, offsets_from
from .._schema.columns import Groups
from .._schema.parser import Parser
from .._schema.slots import Context, Kind, misfit
from .._storage.array_file import Arrays
from ..errors import FormatError
from .scan_requests import (
    BAD,
    BYTES_IN_PIECE,
    IRREGULAR,
    NUMBERS_IN_PIECE,
    Key,
    Measured,
    Wanted,
    readable_kinds,
)

_NATIVE_OUTPUTS = ("kinds", "counts", "pieces", "items", "item_sizes", "row_sizes")
_SMALL_BYTES = 64
_SMALL_SHARE = 0.1


def scan_batch(requests: list[Wanted], frames: Frames) -> Arrays:
    """The arrays by their names in a scan file. A bad record raises `RowFault`."""
    keys = [wanted for wanted in requests if isinstance(wanted, Key) and not wanted.is_raw]
    scanned = dict(zip(keys, _scan_keys(keys, frames)))
    arrays: Arrays = {}
    for wanted in requests:
        if isinstance(wanted, Measured):
            output = _measure(wanted, frames)
        else:
            output = _cut_raw(wanted, frames) if wanted.is_raw else scanned[wanted]
        arrays |= {name: output[part] for part, name in wanted.names.items()}
    return arrays


def scan_leniently(requests: list[Wanted], frames: Frames) -> Iterator[Arrays]:
    """The same in parts, with bad records marked `BAD`. One that a spec refuses is bad only for that spec."""
    keys: list[Wanted] = [wanted for wanted in requests if isinstance(wanted, Key)]
    measured: list[list[Wanted]] = [[wanted] for wanted in requests if isinstance(wanted, Measured)]
    for group in [keys] * bool(keys) + measured:
        todo: list[Frames | Arrays] = [frames]
        while todo:
            if isinstance(part := todo.pop(), dict):
                yield part
                continue
            try:
                yield scan_batch(group, part)
            except RowFault as fault:
                # Halving the rest keeps a run of bad records from being read again for each of them.
                row, middle = fault.row, (fault.row + 1 + len(part)) // 2
                rest: list[Frames | Arrays] = [
                    part[middle:],
                    part[row + 1 : middle],
                    blank(group, 1),
                    part[:row],
                ]
                todo += [each for each in rest if len(each)]


def small_among(keys: list[Key], sample: Frames, record_bytes: int) -> list[Key]:
    """The requests whose values are worth keeping, since they would not be a copy of the data."""
    most_bytes = len(sample) * max(_SMALL_BYTES, _SMALL_SHARE * record_bytes)
    scanned = _scan_keys(keys, sample)
    return [key for key, arrays in zip(keys, scanned) if arrays["items"].nbytes <= most_bytes]


def blank(requests: list[Wanted], count: int, kinds: int = BAD) -> Arrays:
    """For records that hold nothing."""
    arrays = {}
    for wanted in requests:
        for part, name in wanted.names.items():
            is_by_record = part in ("kinds", "counts") or (
                part == "row_sizes" and isinstance(wanted, Key) and not wanted.is_list
            )
            arrays[name] = np.full(count * is_by_record, kinds * (part == "kinds"), wanted.dtype_of(part))
    return arrays


def _scan_keys(keys: list[Key], frames: Frames) -> list[Arrays]:
    if not keys:
        return []
    if _native.core:
        slots = tuple(
            (key.key.encode(), key.is_list, key.values or Kind.BYTES, False, 0, b"", None) for key in keys
        )
        wants = bytes(key.pieces + 2 * bool(key.values) for key in keys)
        schema = _native.core.compile(slots, False)
        if found := _native.core.scan_fields(
            schema, wants, frames.native_holders, frames.spans, frames.is_framed
        ):
            memories = iter(found)
            outputs = [
                {part: np.frombuffer(next(memories), key.dtype_of(part)) for part in _NATIVE_OUTPUTS}
                for key in keys
            ]
            for arrays in (
                () if frames.is_framed else outputs
            ):  # Offsets count a frame's header in any format.
                arrays["pieces"][::3] += HEADER_SIZE
            return outputs

    return scan_payloads(keys, frames.payloads())


def _cut_raw(wanted: Key, frames: Frames) -> Arrays:
    """A record that has not exactly one bytes value counts as empty. Its spec is what refuses it."""
    (whole,) = _scan_keys([Key(wanted.key, False, True, Kind.BYTES)], frames)
    is_one, counts = whole["row_sizes"] == 1, np.zeros(len(frames), np.uint32)
    items = offsets_from(whole["row_sizes"])[:-1][is_one]
    counts[is_one] = sizes = whole["item_sizes"][items].astype(np.int64)
    firsts = offsets_from(Key(wanted.key, False).piece_counts(whole["kinds"], whole["counts"]))[:-1][is_one]
    # The value is the end of its piece, which begins with a tag and a length.
    in_frame = whole["pieces"].reshape(-1, 3)[firsts, :2].sum(axis=1, dtype=np.int64) - sizes
    cuts = -(-sizes // BYTES_IN_PIECE)
    starts = expanded(np.zeros_like(cuts), cuts) * BYTES_IN_PIECE
    lengths = np.minimum(sizes.repeat(cuts) - starts, BYTES_IN_PIECE)
    crcs = checksums(whole["items"], offsets_from(whole["item_sizes"])[items].repeat(cuts) + starts, lengths)
    pieces = np.stack([in_frame.repeat(cuts) + starts, lengths, crcs], axis=1).astype(np.uint32)
    return {"kinds": whole["kinds"], "counts": counts, "pieces": pieces.ravel()}


def checksums(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The masked CRC of each of these runs of bytes."""
    crcs = np.empty(len(starts), np.uint32)
    if _native.core:
        _native.core.checksums(data, starts, sizes, crcs)
    else:
        view = data.data
        crcs[:] = [mask(crc32c(view[at : at + size])) for at, size in zip(starts.tolist(), sizes.tolist())]
    return crcs


def _measure(wanted: Measured, frames: Frames) -> Arrays:
    context = Context(frames.limits, np.zeros(len(frames), np.uint64), only_lengths=True)
    column = Parser({wanted.key: wanted.spec}).parse(frames, context)[wanted.key]
    return {"kinds": np.zeros(len(frames), np.uint8), "counts": _row_lengths(column).astype(np.uint32)}


def _row_lengths(column: object) -> np.ndarray:
    """The size of each row's first axis."""
    if isinstance(column, Groups):
        return np.diff(column.offsets)
    if isinstance(column, np.ndarray) and column.ndim > 1:
        return np.full(len(column), column.shape[1])
    assert isinstance(column, list | np.ndarray)
    for row, value in enumerate(column):
        if not (isinstance(value, list) or getattr(value, "ndim", 0) > 0):
            raise misfit(row, "a sequence", "a single value")
    return np.fromiter(map(len, column), np.int64, len(column))


_KINDS = {
    None: 0,
    "bytes_list": 1 << Kind.BYTES,
    "float_list": 1 << Kind.FLOAT,
    "int64_list": 1 << Kind.INT64,
}


def scan_payloads(keys: list[Key], payloads: list[bytes]) -> list[Arrays]:
    """On protobuf, which is slow to import. It also takes over whenever the C core gives up."""
    from .._schema.portable import split_record

    outputs: list[dict[str, Any]] = [{part: [] for part in key.names} for key in keys]
    for row, payload in enumerate(payloads):
        try:
            record = split_record(payload)
        except FormatError as error:
            raise RowFault(row, error) from None
        for key, output in zip(keys, outputs):
            _add(key, record[key.is_list].get(key.key), payload, output)
    for key, output in zip(keys, outputs):
        if key.values == Kind.BYTES:
            output["item_sizes"] = list(map(len, output["items"]))
            output["items"] = np.frombuffer(b"".join(output["items"]), np.uint8)
    return [
        {part: np.array(found, key.dtype_of(part)) for part, found in output.items()}
        for key, output in zip(keys, outputs)
    ]


def _add(key: Key, found: Any, payload: bytes, output: dict[str, list[Any]]) -> None:
    from .._schema.portable import kind_and_values

    rows = [] if found is None else list(map(kind_and_values, found.feature if key.is_list else [found]))
    if not (rows or key.is_list):
        rows = [(None, ())]
    kinds = sum({_KINDS[kind] for kind, _ in rows})
    output["counts"].append(len(rows) if key.is_list else len(rows[0][1]))
    for kind, values in rows if key.values else ():
        kept = values if key.values and _KINDS[kind] & readable_kinds(key.values) else ()
        output["items"] += kept
        output["row_sizes"].append(len(kept))
    if key.pieces and output["counts"][-1]:
        pieces = usual_pieces(found, key.is_list)
        # Protobuf does not say where it found a value, but any copy of the same bytes serves as well.
        at = payload.find(b"".join(pieces))
        kinds |= IRREGULAR * (at < 0)
        at = 0 if at < 0 else at + HEADER_SIZE
        for piece in pieces:
            output["pieces"] += at, len(piece), mask(crc32c(piece))
            at += len(piece)
    output["kinds"].append(kinds)


def usual_pieces(found: Any, is_list: bool) -> list[bytes]:
    """The pieces of a Feature or FeatureList message, as protobuf itself would write them."""
    from .._schema.portable import kind_and_values

    if is_list:
        return [type(found)(feature=[step]).SerializeToString() for step in found.feature]
    kind, values = kind_and_values(found)
    holder = type(getattr(found, kind or "bytes_list"))
    if kind == "bytes_list":
        return [holder(value=[value]).SerializeToString() for value in values]
    runs = (values[start : start + NUMBERS_IN_PIECE] for start in range(0, len(values), NUMBERS_IN_PIECE))
    return [_without_header(holder(value=run).SerializeToString()) for run in runs]


def _without_header(packed: bytes) -> bytes:
    # A tag, and a length of one or two bytes.
    return packed[2 if packed[1] < 128 else 3 :]
