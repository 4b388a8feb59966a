"""Remembers where a dataset's JPEGs can be entered, so that later epochs decode only what a crop needs.

seek_table.c has the table's layout, and checks every entry against the image and the user's secret key.
So nothing here can change a pixel: a fault in a table or a sidecar only costs time.
"""

import hashlib
import os
import secrets
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import platformdirs

from ... import _native
from ..._base.faults import warn
from ..._base.limits import Limits
from ..._storage.array_cache import CacheEntry
from ..._storage.array_file import ArrayReader, InvalidArrays, encode_arrays
from ..._storage.cache_folder import cache_root, digest_of, make_private_folder, replacing
from ..._storage.files import File
from ..._storage.locks import locked
from .cutting import Request
from .encoded import DECLINED, FORMAT, JPEG, SHAPE, EncodedImages, joined, read_headers
from .formats import Encoded
from .geometry import LENGTH, RESIZED, START, Geometry

SEEK_SUFFIX = ".seek.index"  # No release takes a name that ends so for data.
SMALLEST_JPEG = 8192
"""In bytes. A smaller one gets no seek points."""

_VERSION = 1
_KEY_VARIABLE = "TORCH_TFRECORD_SEEK_KEY"
_WORD, _BUCKET = 8, 64
_DATA_FOR_A_BUCKET = 8 * SMALLEST_JPEG
_DATA_FOR_A_BYTE = 50
_RENEWAL_SECONDS = 5
# A table on a slow disk is given a rest once it has cost this many seconds beyond its share of decoding.
_FAIR_SHARE, _MOST_OWED_SECONDS, _REST_SECONDS = 0.25, 0.5, 60


class Table(NamedTuple):
    """As the C code takes it. The word before `start` counts the sidecars that have been taken in."""

    path: bytes
    key: bytes
    start: int
    buckets: int
    most_bytes: int


class SeekPoints:
    """The seek points of one dataset. Nothing is stored until a JPEG is cropped."""

    def __init__(self, files: Sequence[File], data_bytes: int) -> None:
        self._files, self._data_bytes = files, data_bytes
        self._entry: CacheEntry | None = None
        self._table: Table | None = None
        self._key = b""
        self._renewal = self._owed = 0.0
        self._may_have_sidecars = True
        self._has_sidecars = self._is_taking = False

    def __reduce__(self) -> tuple[type, tuple]:
        return SeekPoints, (self._files, self._data_bytes)

    def table_for(self, images: EncodedImages) -> Table | None:
        """The table to decode a batch with, if there is one."""
        if time.monotonic() >= self._renewal:
            sizes = images.spans[:, 1] - images.spans[:, 0]
            if not (sizes[images.headers[:, FORMAT] == JPEG] >= SMALLEST_JPEG).any():
                return self._table
            self._table = self._renewed()
            self._renewal = time.monotonic() + _RENEWAL_SECONDS
        if not ((table := self._table) and self._may_have_sidecars):
            return table
        if not self._is_taking:  # Other threads go on without waiting for this one.
            self._is_taking = True
            try:
                self._may_have_sidecars = self._take_a_sidecar(table)
            except OSError:
                self._may_have_sidecars = False
            finally:
                self._is_taking = False
        # An entry that was added now would take room twice, once its sidecar comes.
        return table._replace(most_bytes=0) if self._may_have_sidecars and self._has_sidecars else table

    def charge(self, table_seconds: float, all_seconds: float) -> None:
        """Tells what decoding a batch took, and how much of that went on reading and writing the table."""
        self._owed = max(self._owed + table_seconds - _FAIR_SHARE * all_seconds, 0)
        if self._owed > _MOST_OWED_SECONDS:
            self._table, self._owed, self._renewal = None, 0, time.monotonic() + _REST_SECONDS

    def _renewed(self, needed: int = 0) -> Table | None:
        """Makes the table again if it was deleted, and asks the cache for more room as it fills."""
        if self._entry is None:
            self._key, names = _secret_key(), [file.name for file in self._files]
            versions = digest_of([(file.size, file.version) for file in self._files])
            self._entry = CacheEntry("seeks", (_stamp(self._key), names), versions, names)
        index_bytes = _WORD + _BUCKET * (self._data_bytes // _DATA_FOR_A_BUCKET + 1)
        room = self._entry.room_to_grow(index_bytes, self._data_bytes // _DATA_FOR_A_BYTE, needed)
        if room is None or (buckets := (room.index_bytes - _WORD) // _BUCKET) < 1:
            return None
        return Table(os.fsencode(self._entry.path), self._key, room.start + _WORD, buckets, room.most_bytes)

    def _take_a_sidecar(self, table: Table) -> bool:
        """Whether there may be more. One for each batch spreads their cost, and shares it among processes."""
        with open(table.path, "r+b", buffering=0) as stream:
            number = int.from_bytes(os.pread(stream.fileno(), _WORD, table.start - _WORD), "little")
            if number >= len(self._files):
                return False
            file = self._files[number]
            sidecar = file.beside(os.path.basename(file.name) + SEEK_SUFFIX)
            if sidecar is None and number == 0:
                return False  # The count stays at 0, so that a later run looks again.
            try:
                stored = sidecar and ArrayReader.of_bytes(sidecar.read_all(), _stamp(table.key))
                entries = stored.array("entries") if stored else None
            except InvalidArrays:
                warn(
                    f"{file.name}{SEEK_SUFFIX} is damaged, or was made with another {_KEY_VARIABLE}; "
                    "seek points are noted while reading instead"
                )
                return False
            os.pwrite(stream.fileno(), (number + 1).to_bytes(_WORD, "little"), table.start - _WORD)
        if entries is not None:
            self._has_sidecars = True
            _native.imaging.add_seek_points(self._renewed(entries.nbytes), entries)
        return number + 1 < len(self._files)


def encode_seek_sidecar(batches: Iterable[Sequence[Encoded]], limits: Limits) -> bytes | None:
    """The seek points of these JPEGs. None if they have none, or if the first batch is empty."""
    batches = iter(batches)
    if _native.imaging is None or not (first := next(batches, None)):
        return None
    with tempfile.NamedTemporaryFile() as scratch:
        table = Table(os.fsencode(scratch.name), _secret_key(), 0, 1, 1 << 43)
        scratch.truncate(_BUCKET)
        for files in filter(None, chain([first], batches)):
            data, spans = joined(files)
            headers = read_headers(data, spans)
            shapes = headers[:, SHAPE]
            headers[shapes.prod(axis=1) > limits.image_pixels] = DECLINED
            # Decoding an image's last pixel passes all its seek points.
            cuts = np.zeros((len(files), 1, 9), np.int64)
            cuts[:, 0, START], cuts[..., LENGTH], cuts[..., RESIZED] = shapes - 1, 1, 1
            output = Request(Geometry(shapes, (1, 1), cuts)).output(shapes, 3, np.dtype(np.uint8), False)
            _native.imaging.decode(data, spans, headers, (output.native,), False, False, table)
        entries = np.fromfile(scratch.name, np.uint64, offset=_BUCKET)
    return encode_arrays({"entries": entries}, _stamp(table.key), {}) if len(entries) else None


def _stamp(key: bytes) -> str:
    return digest_of("seek points", _VERSION, key)


def _secret_key() -> bytes:
    """It lies with the user's settings, which outlast the cache and are often shared in a cluster."""
    secret = os.environ.get(_KEY_VARIABLE, "").strip().encode()
    for folder in (platformdirs.user_config_dir("torch_tfrecord"), cache_root()):
        with suppress(OSError):
            secret = secret or _stored_secret(os.path.join(folder, "seek-key"))
    return hashlib.blake2b(secret or secrets.token_bytes(), digest_size=32).digest()


def _stored_secret(path: str) -> bytes:
    if not os.path.exists(path):
        make_private_folder(os.path.dirname(path))
        with locked(f"{path}.lock"):
            if not os.path.exists(path):
                with replacing(path, 0o600) as target:
                    target.write(secrets.token_hex().encode())
    with open(path, "rb") as stream:
        return stream.read().strip()
