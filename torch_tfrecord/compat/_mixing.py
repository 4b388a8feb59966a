"""Weighted draws from several files."""

from collections.abc import Iterator, Mapping
from functools import partial

from ._payloads import Share, payloads
from .iterator_utils import sample_iterators


def mixed_payloads(
    data_pattern: str, index_pattern: str | None, splits: Mapping[str, float], infinite: bool, share: Share
) -> Iterator[bytes]:
    sources = [
        partial(payloads, data_pattern.format(name), index_pattern and index_pattern.format(name), share)
        for name in splits
    ]
    return sample_iterators(sources, list(splits.values()), infinite)
