"""Gives texts and integers their ids, on either engine.

The hash is FarmHash's Fingerprint64, here in NumPy. `_native/core/fingerprint.c` is its twin.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from .. import _native

UNKNOWN = -1

_K0, _K1, _K2 = np.array([0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F], np.uint64)

Words = np.ndarray
"""A uint64 for each text. Sums and products wrap around."""


class Lookup:
    """A value's id is its place among `words` or, after those, the bucket of its fingerprint.

    Hashing alone is a lookup with no words. An integer stands for its decimal text.
    """

    def __init__(self, words: Sequence[bytes], buckets: int) -> None:
        self.words, self.buckets = words, buckets

    def ids(self, values: Sequence[bytes] | np.ndarray) -> np.ndarray:
        """`UNKNOWN` for a value that is no word, if there are no buckets."""
        texts = [b"%d" % value for value in values.tolist()] if isinstance(values, np.ndarray) else values
        places = self._places
        ids = np.array([places.get(text, UNKNOWN) for text in texts], np.int64)
        if self.buckets:
            others = np.flatnonzero(ids == UNKNOWN)
            hashes = fingerprints([texts[place] for place in others.tolist()])
            ids[others] = len(self.words) + (hashes % np.uint64(self.buckets)).astype(np.int64)
        return ids

    @cached_property
    def _places(self) -> dict[bytes, int]:
        return {word: place for place, word in enumerate(self.words)}

    @cached_property
    def native(self) -> object:
        offsets = np.fromiter(accumulate(map(len, self.words), initial=0), np.int64, len(self.words) + 1)
        return _native.core.lookup(b"".join(self.words), offsets, self.buckets)

    def __reduce__(self) -> tuple[type, tuple]:
        return Lookup, (self.words, self.buckets)


def fingerprints(texts: Sequence[bytes]) -> Words:
    by_size = defaultdict(list)
    for place, text in enumerate(texts):
        by_size[len(text)].append(place)
    hashes = np.empty(len(texts), np.uint64)
    for size, places in by_size.items():
        rows = np.frombuffer(b"".join([texts[place] for place in places]), np.uint8)
        hash_rows = _of_short if size <= 16 else _of_medium if size <= 64 else _of_blocks
        hashes[places] = hash_rows(rows.reshape(len(places), size), np.full(len(places), size, np.uint64))
    return hashes


def _load(rows: np.ndarray, start: int, size: int = 8) -> Words:
    """A little-endian number from each row. A negative `start` counts from the end."""
    return rows[:, start:][:, :size].copy().view(f"<u{size}")[:, 0].astype(np.uint64, copy=False)


def _rotated(words: Words, bits: int) -> Words:
    return words >> bits | words << 64 - bits


def _folded(words: Words) -> Words:
    return words ^ words >> 47


def _joined(first: Words, second: Words, factor: Words) -> Words:
    return _folded((second ^ _folded((first ^ second) * factor)) * factor) * factor


def _of_short(rows: np.ndarray, sizes: Words) -> Words:
    size, factor = rows.shape[1], _K2 + 2 * sizes
    if size >= 8:
        head, tail = _load(rows, 0) + _K2, _load(rows, -8)
        return _joined(_rotated(tail, 37) * factor + head, (_rotated(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _joined(sizes + 8 * _load(rows, 0, 4), _load(rows, -4, 4), factor)
    if not size:
        return sizes + _K2
    first, middle, last = (_load(rows, start, 1) for start in (0, size // 2, -1))
    return _folded((first + 256 * middle) * _K2 ^ (sizes + 4 * last) * _K0) * _K2


def _of_medium(rows: np.ndarray, sizes: Words) -> Words:
    is_long, factor = rows.shape[1] > 32, _K2 + 2 * sizes
    a, b, c = _load(rows, 0) * (_K2 if is_long else _K1), _load(rows, 8), _load(rows, -8) * factor
    total = _rotated(a + b, 43) + _rotated(c, 30) + _load(rows, -16) * _K2
    hashes = _joined(total, a + _rotated(b + _K2, 18) + c, factor)
    if not is_long:
        return hashes
    d, e, f = _load(rows, 16) * factor, _load(rows, 24), (total + _load(rows, -32)) * factor
    total = _rotated(d + e, 43) + _rotated(f, 30) + (hashes + _load(rows, -24)) * factor
    return _joined(total, d + _rotated(e + a, 18) + f, factor)


def _of_blocks(rows: np.ndarray, sizes: Words) -> Words:
    zero = np.zeros_like(sizes)
    y = (zero + 81) * _K1 + 113
    state = [(zero + 81) * _K2 + _load(rows, 0), y, _folded(y * _K2 + 113) * _K2, zero, zero, zero, zero]
    for start in range(0, rows.shape[1] - 64, 64):
        state = _absorb64(state, rows[:, start : start + 64], zero + _K1, 1)
    x, y, z, v_low, v_high, w_low, w_high = state
    factor, w_low = _K1 + 2 * (z & 255), w_low + (sizes - 1) % 64
    state = [x, y, z, v_low + w_low, v_high, v_low + 2 * w_low, w_high]
    x, y, z, v_low, v_high, w_low, w_high = _absorb64(state, rows[:, -64:], factor, 9)
    low, high = _joined(v_low, w_low, factor), _joined(v_high, w_high, factor)
    return _joined(low + _folded(y) * _K0 + z, high + x, factor)


def _absorb64(state: list[Words], block: np.ndarray, factor: Words, weight: int) -> list[Words]:
    x, y, z, v_low, v_high, w_low, w_high = state
    words = block.copy().view("<u8").T
    x = _rotated(x + y + v_low + words[1], 37) * factor ^ w_high * weight
    y = _rotated(y + v_high + words[6], 42) * factor + v_low * weight + words[5]
    z = _rotated(z + w_low, 33) * factor
    v = _absorb32(words[:4], v_high * factor, x + w_low)
    return [z, y, x, *v, *_absorb32(words[4:], z + w_high, y + words[2])]


def _absorb32(words: np.ndarray, low: Words, high: Words) -> tuple[Words, Words]:
    first = low + words[0]
    total = first + words[1] + words[2]
    return total + words[3], _rotated(high + first + words[3], 21) + _rotated(total, 44) + first
