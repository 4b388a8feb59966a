"""Keyed permutations that take no memory: any position's place is computed alone."""

import numpy as np

from .hashing import keys_for

SMALL = 4096
"""Up to this size, sorting hashes is cheap, and is uniform where a Feistel network is not."""
_ROUNDS = 3
_HALF = np.uint64(32)


def permute(positions: np.ndarray, size: int, key: int) -> np.ndarray:
    """Where each of these positions goes in the permutation of `range(size)` that `key` picks."""
    if size <= SMALL:
        return keys_for(key, np.arange(size)).argsort()[positions]
    round_keys = keys_for(key, np.arange(2 * _ROUNDS))
    values = _feistel(positions.astype(np.uint64), size, round_keys)
    # The network permutes a slightly larger range. Following a cycle brings the excess back inside.
    outside = np.flatnonzero(values >= size)
    while len(outside):
        values[outside] = _feistel(values[outside], size, round_keys)
        outside = outside[values[outside] >= size]
    return values.view(np.int64)


def _feistel(values: np.ndarray, size: int, round_keys: np.ndarray) -> np.ndarray:
    bits = size.bit_length() // 2
    low_mask, high_count = np.uint64((1 << bits) - 1), np.uint64(-(-size >> bits))
    low, high = values & low_mask, values >> np.uint64(bits)
    for first, second in round_keys.reshape(-1, 2):
        low ^= _hash32(high, first) & low_mask
        high += _hash32(low, second) * high_count >> _HALF
        np.minimum(high, high - high_count, out=high)  # The remainder: too small a value wraps to a huge one.
    return high << np.uint64(bits) | low


def _hash32(values: np.ndarray, key: np.uint64) -> np.ndarray:
    mixed = values + key
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> _HALF
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed >>= _HALF
    return mixed
