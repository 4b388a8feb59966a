"""A scan that lies beside its data file, and when it can be believed."""

import os

import numpy as np

from ..._base.faults import warn
from ..._storage.array_file import ArrayReader, Arrays, InvalidArrays, Notes, encode_arrays
from ..._storage.cache_folder import digest_of
from ..._storage.files import File, LocalFile
from ..._storage.fingerprints import content_stamp
from .wanted import BAD, Key, Wanted, names_of, piece_counts

SIDECAR_SUFFIX = ".scan.index"  # No release takes a name that ends so for data.


def encode_sidecar(file: File, records: int, arrays: Arrays) -> bytes:
    notes = {"place": digest_of(file.identity), "version": digest_of(file.version)}
    if file.is_local:
        notes["samples"] = _samples_of(file)
    return encode_arrays(arrays, _stamp(file, records), notes)


def read_sidecar(file: File, records: int, neighbour: File, requests: list[Wanted]) -> Arrays:
    """What the sidecar beside `neighbour` has of these requests, if it is sure to describe `file`."""
    sidecar = neighbour.beside(os.path.basename(file.name) + SIDECAR_SUFFIX)
    if sidecar is None:
        return {}
    try:
        if sidecar.has_ranges:
            stored = ArrayReader(sidecar.read, sidecar.size, _stamp(file, records))
        else:
            stored = ArrayReader.of_bytes(sidecar.read_all(), _stamp(file, records))
        if file.is_local and stored.notes.get("samples") not in (None, _samples_of(file)):
            raise InvalidArrays("it was made for another version of the file")
        if _may_have_changed(file, sidecar, stored.notes):
            return {}  # Checking the sidecar takes the same read as a scan does, so the file is scanned.
        present = [wanted for wanted in requests if stored.names >= names_of([wanted])]
        arrays = stored.arrays(names_of(present))
        if not all(_is_consistent(wanted, arrays, records) for wanted in present):
            raise InvalidArrays("its arrays do not fit each other")
    except InvalidArrays as error:
        warn(f"{sidecar.name} is not a scan of {file.name}: {error}; ignoring it")
        return {}
    return arrays


def _stamp(file: File, records: int) -> str:
    return digest_of(content_stamp(file), records)


def _may_have_changed(file: File, sidecar: File, notes: Notes) -> bool:
    """Whether the file was written after the sidecar. An edit of the same size can escape every sample."""
    is_same_place = notes.get("place") == digest_of(file.identity)
    if is_same_place and notes.get("version") == digest_of(file.version):
        return False
    if not (isinstance(file, LocalFile) and isinstance(sidecar, LocalFile)):
        return is_same_place
    (_, modified, changed, _), (_, sidecar_modified, sidecar_changed, _) = file.stamp, sidecar.stamp
    # A file that was moved into the place keeps its old modification time, but not its change time.
    return modified > sidecar_modified or (is_same_place and changed >= sidecar_changed)


def _samples_of(file: File) -> str:
    """A sidecar's stamp covers only a file's ends. Where reading is cheap, this covers more."""
    with file.opened() as read:
        return digest_of([read(start, 4096) for start in range(0, file.size, max(4096, file.size // 64))])


def _is_consistent(wanted: Wanted, arrays: Arrays, records: int) -> bool:
    """A sidecar comes from elsewhere, and its checksums show only that it is as it was written."""
    own = {part: arrays[name] for part, name in wanted.names.items()}
    if any(array.dtype != wanted.dtype_of(part) for part, array in own.items()):
        return False
    if not len(own["kinds"]) == len(own["counts"]) == records or own["kinds"].max(initial=0) >= BAD:
        return False
    if not isinstance(wanted, Key):
        return True
    if (
        wanted.pieces
        and len(own["pieces"]) != 3 * piece_counts(own["kinds"], own["counts"], wanted.is_list).sum()
    ):
        return False
    if not wanted.values:
        return True
    is_bytes = own["items"].dtype == np.uint8
    return (
        len(own["row_sizes"]) == (own["counts"].sum() if wanted.is_list else records)
        and own["row_sizes"].sum() == len(own["item_sizes" if is_bytes else "items"])
        and own["item_sizes"].sum() == len(own["items"]) * is_bytes
    )
