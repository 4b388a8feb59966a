"""What a scan can be asked for. Each request stands for some flat arrays, by name."""

from dataclasses import dataclass

import numpy as np

from .._schema.slots import KIND_DTYPES, Kind, misfit
from .._schema.spec import Spec

NUMBERS_IN_PIECE = 256
"""A piece is one bytes value, one step of a feature list, or up to this many packed numbers."""
BYTES_IN_PIECE = 4096
"""Of a raw array, whose one bytes value is cut into pieces."""

# A record's `kinds` has the bit `1 << kind` for each kind of list that the key holds, and may have these.
IRREGULAR = 1 << 6
"""The key is encoded in an unusual way, so its pieces describe the usual encoding and not the file."""
BAD = 1 << 7
"""The record is damaged, or is no Example."""


@dataclass(frozen=True)
class Key:
    """A stored key, whatever spec may read it. `kinds` and `counts` have a number for each record.

    With `pieces`, there are three numbers for each piece: its offset in the frame, its size and its CRC.
    With `values`, `items` has them all, `item_sizes` divides bytes among their values, and `row_sizes`
    divides values among records, or among the steps of a feature list.
    """

    key: str
    is_list: bool
    pieces: bool = False
    values: Kind | None = None
    is_raw: bool = False
    """With `pieces`: whether what is counted and cut is the bytes of the key's one value."""

    @property
    def names(self) -> dict[str, str]:
        """Each array's name in a scan file."""
        own = {"kinds": "kinds", "counts": "counts"} | ({"pieces": "pieces"} if self.pieces else {})
        if self.values:
            dtype = KIND_DTYPES[self.values]
            own |= {part: f"{dtype}_{part}" for part in ("items", "item_sizes", "row_sizes")}
        form = "raw" if self.is_raw else "list" if self.is_list else "feature"
        return {part: f"{form}:{name}:{self.key}" for part, name in own.items()}

    def values_in_piece(self, kinds: np.ndarray) -> np.ndarray:
        is_one = self.is_list | (kinds & 1 << Kind.BYTES != 0)
        return np.full(len(kinds), BYTES_IN_PIECE) if self.is_raw else np.where(is_one, 1, NUMBERS_IN_PIECE)

    def piece_counts(self, kinds: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return -(-counts.astype(np.int64) // self.values_in_piece(kinds))

    def dtype_of(self, part: str) -> str:
        return KIND_DTYPES[self.values] if self.values and part == "items" else _dtype_of(part)


@dataclass(frozen=True)
class Measured:
    """A field whose length only its spec can tell, such as a raw array. It has `kinds` and `counts`."""

    key: str
    spec: Spec

    @property
    def names(self) -> dict[str, str]:
        return {part: f"measured:{part}:{self.key}:{self.spec!r}" for part in ("kinds", "counts")}

    def dtype_of(self, part: str) -> str:
        return _dtype_of(part)

    def __hash__(self) -> int:
        return hash(self.key)  # A spec may hold a list.


Wanted = Key | Measured


def _dtype_of(part: str) -> str:
    return "uint8" if part == "kinds" else "uint32"


def names_of(requests: list[Wanted]) -> set[str]:
    return {name for wanted in requests for name in wanted.names.values()}


def merged(requests: list[Wanted]) -> list[Wanted]:
    """With one request for each key, unless its values are wanted as several kinds."""
    result: dict[object, Wanted] = {}
    for wanted in requests:
        if isinstance(wanted, Measured) or wanted.is_raw:
            result[wanted.names["counts"]] = wanted
            continue
        other = result.setdefault((wanted.key, wanted.is_list), wanted)
        assert isinstance(other, Key)
        if wanted.values and other.values not in (None, wanted.values):
            result[wanted.key, wanted.is_list, wanted.values] = Key(
                wanted.key, wanted.is_list, False, wanted.values
            )
        both = Key(wanted.key, wanted.is_list, other.pieces or wanted.pieces, other.values or wanted.values)
        result[wanted.key, wanted.is_list] = both
    return list(result.values())


def readable_kinds(kind: Kind) -> int:
    """The bits of `kinds` that a slot of this kind can read."""
    return 1 << kind if kind in (Kind.BYTES, Kind.INT64) else 1 << Kind.FLOAT | 1 << Kind.INT64


def has_other_kind(kind: Kind, kinds: np.ndarray) -> np.ndarray:
    return kinds & (255 - BAD - IRREGULAR - readable_kinds(kind)) != 0


def require_kind(kind: Kind, kinds: np.ndarray) -> None:
    if (wrong := has_other_kind(kind, kinds)).any():
        names = {Kind.BYTES: "bytes_list", Kind.FLOAT: "float_list", Kind.INT64: "int64_list"}
        bits = int(kinds[wrong.argmax()]) & ~readable_kinds(kind)
        found = next(name for other, name in names.items() if bits >> other & 1)
        raise misfit(int(wrong.argmax()), names.get(kind, "float_list"), found)
