"""Index files that lie beside the data: DALI's and `tfrecord`'s text ones, and ours for compressed files."""

import io
import os
import warnings
from collections.abc import Iterator

import numpy as np

from ...._storage.array_file import MAGIC, ArrayReader, InvalidArrays, encode_arrays
from ...._storage.files import File
from ...._storage.fingerprints import content_stamp
from ..framing import FRAMING_SIZE, HEADER_SIZE, payload_length
from .file_format import FIRST_MAGIC, as_arrays, scan_in, scan_in_first_format
from .scan import Scan


def sidecar_names(file: File) -> list[str]:
    name = os.path.basename(file.name)
    stem = os.path.splitext(name)[0]
    return list(
        dict.fromkeys([f"{name}.idx", f"{name}.index", f"{stem}.tfindex", f"{stem}.index", f"{stem}.idx"])
    )


def sidecars_beside(file: File) -> Iterator[File]:
    return filter(None, map(file.beside, sidecar_names(file)))


def encode_sidecar(file: File, scan: Scan) -> tuple[str, bytes]:
    """The suffix to add to the file's name, and the content."""
    if scan.compression:
        arrays, notes = as_arrays(scan)
        return ".index", encode_arrays(arrays, content_stamp(file), notes)
    lines = zip(scan.offsets.tolist(), np.diff(scan.offsets).tolist())
    return ".idx", "".join(f"{offset} {size}\n" for offset, size in lines).encode()


def read_sidecar(file: File, sidecar: File) -> Scan:
    """Raises `InvalidArrays` unless the sidecar describes this file."""
    content = sidecar.read_all()
    if content.startswith(MAGIC):
        return scan_in(ArrayReader.of_bytes(content, content_stamp(file)))
    if content.startswith(FIRST_MAGIC):
        return scan_in_first_format(content, content_stamp(file))
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns of a file with no lines.
            lines = np.loadtxt(io.StringIO(content.decode("utf-8-sig"), None), np.int64, ndmin=2)
        starts, sizes = lines.T if len(lines) else np.empty((2, 0), np.int64)
    except ValueError:
        raise InvalidArrays('expected lines of "offset length"') from None
    offsets = np.append(starts, file.size)
    if offsets[0] != 0 or (sizes < FRAMING_SIZE).any() or (np.diff(offsets) != sizes).any():
        raise InvalidArrays(f"its records do not cover the file's {file.size:,} bytes end to end")
    # Reads check every header against the index. A sample here turns most faults into a rescan instead.
    checks = min(len(starts), 64 if file.is_local else 2) * file.has_ranges
    with file.opened() as read:
        for record in np.linspace(0, len(starts) - 1, checks).astype(int).tolist():
            if payload_length(read(int(starts[record]), HEADER_SIZE)) != sizes[record] - FRAMING_SIZE:
                raise InvalidArrays(f"record {record} is not where it says")
    return Scan(offsets)
