"""The forms that a file of records may have other than plain, and how to unpack a stream of one."""

from collections.abc import Iterable, Iterator
from typing import Final, Literal

from ..._base.limits import Limits
from ..._storage.files import Bytes
from ..compression.inflate import Compression, inflate
from ..snappy import framings

ARRAY_RECORD: Final = "arrayrecord"
Packing = Compression | framings.Framing | Literal["arrayrecord"]
PACKINGS = ("gzip", "zlib", *framings.FRAMINGS, ARRAY_RECORD)


def unpacked(
    chunks: Iterable[Bytes],
    packing: Packing,
    limits: Limits,
    *,
    window: bytes | None = None,
    salvage: bool = False,
) -> Iterator[Bytes]:
    """A compressed TFRecord file's plain bytes, in pieces. `inflate` describes the other arguments."""
    assert packing != ARRAY_RECORD
    if packing == "gzip" or packing == "zlib":
        return inflate(chunks, packing, window=window, salvage=salvage)
    return framings.decode(chunks, packing, limits, salvage)
