"""The frame around each payload: a 64-bit length, its CRC, the payload and its CRC."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
from crc32c import crc32c

from ... import _native
from ..._storage.files import Bytes

TFRECORD = "TFRecord"
HEADER_SIZE = 12
FRAMING_SIZE = 16

_HEADER = struct.Struct("<QI")
_Crc = TypeVar("_Crc", int, np.ndarray)


def mask(crc: _Crc) -> _Crc:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def stored_crc(data: Bytes) -> bytes:
    return mask(crc32c(data)).to_bytes(4, "little")


def payload_length(data: Bytes, at: int = 0) -> int | None:
    """The length in the header at `at`, or None if that header is cut or damaged."""
    if len(data) < at + HEADER_SIZE:
        return None
    length, crc = _HEADER.unpack_from(data, at)
    return length if mask(crc32c(data[at : at + 8])) == crc else None


def frame(payload: Bytes) -> bytes:
    if _native.core:
        return _native.core.frame(payload)
    payload = bytes(payload)
    return b"".join((_header(len(payload)), payload, stored_crc(payload)))


def scan(data: Bytes) -> tuple[np.ndarray, int]:
    """Follow headers from the start of `data`.

    Returns their offsets, and that of the first one that is damaged or not wholly in `data`.
    """
    if _native.core:
        found, stop = _native.core.scan(data)
        return np.frombuffer(found, np.int64), stop
    offsets, at = [], 0
    while (length := payload_length(data, at)) is not None and length < 2**62:
        offsets.append(at)
        at += length + FRAMING_SIZE
    return np.array(offsets, np.int64), at


def sound_payloads(frames: Sequence[Bytes]) -> list[bytes] | None:
    """The payload of each frame, or None if `fault_in` would find a fault in any."""
    if min(map(len, frames), default=FRAMING_SIZE) < FRAMING_SIZE:
        return None
    payloads = [bytes(data[HEADER_SIZE:-4]) for data in frames]
    headers = b"".join([data[:HEADER_SIZE] for data in frames])
    stored = np.frombuffer(b"".join([data[-4:] for data in frames]), "<u4")
    computed = mask(np.fromiter(map(crc32c, payloads), np.uint32, len(payloads)))
    is_sound = headers == b"".join(map(_header, map(len, payloads))) and (stored == computed).all()
    return payloads if is_sound else None


@lru_cache(1 << 14)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, mask(crc32c(length.to_bytes(8, "little"))))


def fault_in(data: Bytes, available: int | None = None) -> str | None:
    """What is wrong with the one frame that `data` should be, if anything.

    With `available`, `data` need only be the header of a frame that has that many bytes left to it.
    """
    size = len(data) if available is None else available
    if size < HEADER_SIZE:
        return f"the data ends {size} bytes into a header" if size else "the data ends early"
    length = payload_length(data)
    if length is None:
        return "the length's CRC does not match"
    if length + FRAMING_SIZE > size:
        return f"the record is cut: expected {length + FRAMING_SIZE:,} bytes, found {size:,}"
    if length + FRAMING_SIZE < size:
        return f"the record has {length + FRAMING_SIZE:,} bytes, but its index says {size:,}"
    if stored_crc(data[HEADER_SIZE:-4]) != data[-4:]:
        return "the payload's CRC does not match"
    return None
