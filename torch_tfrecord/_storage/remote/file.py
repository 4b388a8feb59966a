"""One version of a remote object."""

import gzip
import io
import uuid
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np

from ..._base import buffers
from ..._base.concurrency import Pool, map_ahead
from ..._base.faults import FileChangedError
from ..._base.limits import DEFAULT_LIMITS
from ...errors import CorruptRecordError
from ..cache_folder import digest_of
from ..files import File, MemoryFile
from ..names import without_secrets
from .driver import Driver, Listing, Stat
from .retrying import Changed
from .storage import Storage
from .urls import Url

_PIECE = 8 << 20
_LARGEST_REQUEST = 32 << 20
_PIECES_AHEAD = 8


class RemoteFile(File):
    is_local = False
    _siblings: Listing | None = None

    def __init__(self, storage: Storage, url: Url, stat: Stat, siblings: Listing | None = None) -> None:
        """`siblings`, the listing that found this file, spares `beside` its requests."""
        self._storage, self._url, self._stat, self._siblings = storage, url, stat, siblings
        self.name, self.size, self.has_ranges = without_secrets(url.text), stat.size, stat.has_ranges
        # Without a tag, nothing that an earlier run cached can be trusted.
        self.version = stat.tag or uuid.uuid4().hex
        self._identity = digest_of(storage.place, url.unsigned())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_siblings"}

    @property
    def identity(self) -> str:
        return self._identity

    @property
    def address(self) -> str:
        return self._url.text

    def beside(self, name: str) -> File | None:
        url, stat = self._url.parent.child(name), None
        if self._siblings:
            if name not in self._siblings.files:
                return None
            stat = self._siblings.files[name]
        try:
            stat = stat or self._storage.request(url, lambda driver: driver.stat(url))
        except ConnectionError:
            raise
        except OSError:  # Not only 404: a signature for one file is refused for any other.
            return None
        return RemoteFile(self._storage, url, stat) if stat else None

    def read(self, start: int, size: int) -> bytes:
        buffer = buffers.empty((max(0, min(size, self.size - start)),), np.uint8).data
        self.read_into(start, buffer)
        return bytes(buffer)

    def read_into(self, start: int, buffer: memoryview) -> None:
        if len(buffer) <= _LARGEST_REQUEST:
            self._request(start, buffer)
        elif self.has_ranges:
            with Pool(_PIECES_AHEAD, "fetch") as pool:
                places = range(0, len(buffer), _PIECE)
                pool.map(lambda at: self._request(start + at, buffer[at : at + _PIECE]), places)
        else:
            with closing(self._streamed(start)) as stream:
                while buffer:
                    piece = next(stream)[: len(buffer)]
                    buffer[: len(piece)] = piece
                    buffer = buffer[len(piece) :]

    def chunks(self) -> Iterator[bytes]:
        if self.size <= _PIECE:
            return map(self.read, [0] * bool(self.size), [self.size])
        return self._fetched_ahead() if self.has_ranges else self._streamed(0)

    def read_all(self) -> bytes:
        stored = super().read_all()
        if not self._stat.is_gzip_encoded:
            return stored
        MemoryFile(self.name, stored).check_declared_size(DEFAULT_LIMITS)
        try:  # `gcloud storage cp -Z` encodes a folder's JSON and text too.
            with gzip.open(io.BytesIO(stored)) as stream:
                content = stream.read(DEFAULT_LIMITS.inflated_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise CorruptRecordError(f"{self.name}: its gzip encoding is damaged ({error})") from None
        DEFAULT_LIMITS.check("inflated_bytes", len(content), f"{self.name}: its decoded size")
        return content

    def _request(self, start: int, buffer: memoryview) -> None:
        def send(driver: Driver) -> int:
            if not (size := driver.read_into(self._url, self._stat, start, buffer)):
                raise ConnectionError("the server sent no data")
            return size

        with self._noticing_changes():
            while buffer:  # A server may send less than was asked for.
                size = self._storage.request(self._url, send)
                start, buffer = start + size, buffer[size:]

    def _fetched_ahead(self) -> Iterator[bytes]:
        places = range(0, self.size, _PIECE)
        return map_ahead(lambda at: self.read(at, _PIECE), places, _PIECES_AHEAD, _PIECES_AHEAD)

    def _streamed(self, start: int) -> Generator[bytes, None, None]:
        """One download. After a failure it begins again, and passes over what was already handed out."""
        stream: Generator[bytes, None, None] | None = None

        def send(at: int, driver: Driver) -> bytes:
            nonlocal stream
            current, stream = stream or driver.stream(self._url, self._stat, at), None
            piece, stream = next(current), current
            return piece

        try:
            while start < self.size:
                with self._noticing_changes():
                    piece = self._storage.request(self._url, partial(send, start))
                start += len(piece)
                yield piece
        finally:
            if stream:
                stream.close()

    @contextmanager
    def _noticing_changes(self) -> Iterator[None]:
        try:
            yield
        except (Changed, FileNotFoundError):
            raise FileChangedError.about(self.name) from None
