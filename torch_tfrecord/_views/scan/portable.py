"""The scan of a batch on protobuf. It also takes over whenever the C core gives up."""

from typing import Any

import numpy as np
from crc32c import crc32c

from ..._base.faults import RowFault
from ..._formats.tfrecord.framing import HEADER_SIZE, mask
from ..._schema.portable import kind_and_values, split_record
from ..._schema.slots import Kind
from ...errors import FormatError
from .wanted import IRREGULAR, NUMBERS_IN_PIECE, Key, readable_kinds

_KINDS = {
    None: 0,
    "bytes_list": 1 << Kind.BYTES,
    "float_list": 1 << Kind.FLOAT,
    "int64_list": 1 << Kind.INT64,
}


def scan_payloads(keys: list[Key], payloads: list[bytes]) -> list[dict[str, np.ndarray]]:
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
