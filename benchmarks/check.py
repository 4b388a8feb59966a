"""The untimed check that a contender delivers each record of a workload once, in the agreed form."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .workloads import Workload

# Mean difference of an image from the expected one, out of 255. It admits a fast decoder and a
# resize without antialiasing, but not another image, a flip or swapped channels.
JPEG_TOLERANCE = 10.0


class Mismatch(Exception):
    """A contender delivered something other than the workload."""


def _exact(workload: Workload) -> list[str]:
    return ["label"] if workload.name == "jpeg" else list(workload.fields)


def _digest(data: Any) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")


def record_digest(workload: Workload, values: Mapping[str, Any]) -> int:
    """A hash of one record. A dataset's digest is the sum of these, so order does not matter."""
    arrays = (np.asarray(values[name], workload.fields[name][1]) for name in _exact(workload))
    return _digest(b"".join(array.tobytes() for array in arrays))


def batch_digests(workload: Workload, batch: Any) -> list[int]:
    """The hash of each record of a batch, after checking shapes, dtypes and, for `jpeg`, pixels."""
    named = batch if isinstance(batch, Mapping) else dict(zip(workload.fields, batch))
    columns = {name: np.asarray(value) for name, value in named.items()}
    found = {name: (column.shape[1:], column.dtype.name) for name, column in columns.items()}
    if found != workload.fields:
        raise Mismatch(f"expected {workload.fields}, found {found}")
    if not all(column.flags.c_contiguous for column in columns.values()):
        raise Mismatch("a batch is not contiguous")
    if workload.name == "jpeg":
        for image, label in zip(columns["image"], columns["label"]):
            expected = np.fromfile(workload.pixels_file, np.uint8, image.size, offset=label * image.size)
            difference = np.abs(image.ravel().astype(np.int16) - expected).mean()
            if difference > JPEG_TOLERANCE:
                raise Mismatch(f"image {label} is off by {difference:.1f} of 255 on average")
    as_bytes = [columns[name].reshape(len(columns[name]), -1).view(np.uint8) for name in _exact(workload)]
    return list(map(_digest, np.hstack(as_bytes)))


def verify(workload: Workload, batches: Iterable[Any], expected: int, *, wraps: bool = False) -> list[int]:
    """Check one epoch and return its records' hashes in order.

    `wraps` is for a reader that fills its last batch from the next epoch.
    """
    digests = [digest for batch in batches for digest in batch_digests(workload, batch)]
    if wraps:
        del digests[workload.records :]
    if len(digests) != workload.records:
        raise Mismatch(f"expected {workload.records} records, found {len(digests)}")
    if sum(digests) != expected:
        raise Mismatch("the values differ from those written")
    return digests
