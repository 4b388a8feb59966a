"""The first records of a dataset."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.opening import open_records, read_file
from .._schema.portable import kind_and_values
from .._storage.paths import Paths, StorageOptions, warn_of_unused_options
from ..errors import FormatError
from ._convert.cifar import CifarSource
from ._examples import list_name, parse_example
from ._kinds import Found, identify


def head(
    files: Paths,
    n: int = 5,
    *,
    at: int = 0,
    features: Sequence[str] | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Iterator[dict[str, Any]]:
    """Yields `n` records from number `at`, which counts from the end if it is negative.

    A record maps each key to its list of values, and a feature list's key to a list of those. A payload
    that is not an Example becomes `{"payload": bytes}`. Only `at` needs an index.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these.
        n: How many records.
        at: The first one's number.
        features: Keeps only these keys.
        split: Of a folder that has several. The default is "train".
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> from torch_tfrecord import tools
        >>> next(tools.head("data.tfrecord", at=-1, features=["id", "word"]))
        {'id': [99], 'word': [b'w4']}
    """
    warn_of_unused_options(storage_options, files)
    wanted = [features] if isinstance(features, str) else features
    return _records(payloads_from(identify(files, storage_options, limits), split, at, n), wanted)


def payloads_from(found: Found, split: str | None, at: int, count: int) -> Iterator[bytes]:
    if count < 0:
        raise ValueError(f"the number of records must not be negative, found {count}")
    if found.kind == "cifar":
        source = CifarSource(found.cifar_split(split))
        return source.part(_ids(at, count, source.count))()
    files = found.looked_at(split)
    if not at:
        return islice((payload for file in files for payload in read_file(file, found.limits)), count)
    # Lenient, so that records after damage can be looked at. Reading a damaged one still raises.
    store = open_records(files, found.limits, lenient=True)
    return store.payloads(_ids(at, count, store.count))


def _ids(at: int, count: int, total: int) -> np.ndarray:
    if at and at >= total:
        raise ValueError(f"there is no record {at:,}: the data has {total:,}, counted from 0")
    first = at if at >= 0 else max(0, total + at)
    return np.arange(first, min(total, first + count))


def _records(payloads: Iterator[bytes], wanted: Sequence[str] | None) -> Iterator[dict[str, Any]]:
    keys: set[str] = set()
    for record in map(_record, payloads):
        keys.update(record)
        yield record if wanted is None else {key: record[key] for key in wanted if key in record}
    if keys and (unknown := [key for key in wanted or () if key not in keys]):
        raise ValueError(f"none of these records has {unknown}; they have {sorted(keys)}")


def _record(payload: bytes) -> dict[str, Any]:
    try:
        features, lists = parse_example(payload)
    except FormatError:
        return {"payload": payload}
    record: dict[str, Any] = {key: list(kind_and_values(features[key])[1]) for key in sorted(features)}
    for key in sorted(lists):
        record[list_name(key, record)] = [list(kind_and_values(step)[1]) for step in lists[key].feature]
    return record
