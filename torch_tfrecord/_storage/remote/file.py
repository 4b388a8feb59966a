"""One version of a remote object, and the picklable way to its store."""

import asyncio
import gzip
import io
import os
import threading
import uuid
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import TypeVar

import fsspec
import numpy as np

from ..._base import buffers
from ..._base.concurrency import Pool, map_ahead, start_thread
from ..._base.faults import FileChangedError
from ..._base.limits import DEFAULT_LIMITS
from ...errors import CorruptRecordError
from ..cache_folder import digest_of
from ..files import File, MemoryFile
from ..names import without_secrets
from .driver import Driver, Listing, Stat
from .retrying import Changed, retrying, timeout
from .urls import Url

_Result = TypeVar("_Result")
_PACKAGES = {
    "s3": "s3fs",
    "s3a": "s3fs",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
    "hf": "huggingface_hub",
    "http": "aiohttp",
    "https": "aiohttp",
}
_PIECE = 8 << 20
_LARGEST_REQUEST = 32 << 20
_PIECES_AHEAD = 8


class _Process:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.drivers: dict[str, Driver] = {}
        self.loop: asyncio.AbstractEventLoop | None = None


# A child keeps its parent's entry. Closing those connections would also close them for the parent.
_processes = [_Process()]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _processes.append(_Process()))


class Store:
    """Each process makes its own connections, when it first needs them."""

    def __init__(self, url: Url, options: Mapping[str, object] | None) -> None:
        self._url, self._options = url, dict(options or {})
        self._kind = _driver_class(url)
        later_links = "" if url.is_http else url.tail
        host = "" if url.is_http else url.path.partition("/")[0]
        self._key = digest_of(url.scheme, host, later_links, self._options, timeout())

    @cached_property
    def place(self) -> str:
        """Differs between servers that the same URL could mean."""
        return digest_of(self.request(self._url, lambda driver: driver.place()))

    def request(self, url: Url, send: Callable[[Driver], _Result]) -> _Result:
        return retrying(lambda: send(self._driver()), url, self._options, self._kind.needs)

    def _driver(self) -> Driver:
        process = _processes[-1]
        with process.lock:
            if process.loop is None:
                process.loop = asyncio.new_event_loop()
                start_thread(process.loop.run_forever, "io")
            if self._key not in process.drivers:
                process.drivers[self._key] = self._kind(self._url, self._options, process.loop)
            return process.drivers[self._key]


def _driver_class(url: Url) -> type[Driver]:
    protocol = url.scheme.removesuffix("://").rpartition("::")[2]
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        advice = f"run `pip install {_PACKAGES[protocol]}`" if protocol in _PACKAGES else error
        raise ImportError(f"{protocol}:// needs a driver that is not installed: {advice}") from None
    if url.is_http:
        from .http import HttpDriver

        return HttpDriver
    if "::" in url.scheme + url.tail:
        return Driver
    if protocol in ("s3", "s3a"):
        from .s3 import S3Driver

        return S3Driver
    if protocol in ("gs", "gcs"):
        from .gcs import GcsDriver

        return GcsDriver
    if protocol in ("az", "abfs", "abfss"):
        from .azure import AzureDriver

        return AzureDriver
    if protocol == "hf" and not url.path.startswith("buckets/"):
        from .hub import HubDriver

        return HubDriver
    return Driver


class RemoteFile(File):
    is_local = False
    _siblings: Listing | None = None

    def __init__(self, storage: Store, url: Url, stat: Stat, siblings: Listing | None = None) -> None:
        """`siblings`, the listing that found this file, spares `beside` its requests."""
        self._storage, self._url, self._stat, self._siblings = storage, url, stat, siblings
        self.name, self.size, self.has_ranges = without_secrets(url.text), stat.size, stat.has_ranges
        # Without a tag, nothing that an earlier run cached can be trusted.
        self.version = stat.tag or uuid.uuid4().hex
        self._identity = digest_of(storage.place, url.unsigned())

    def __getstate__(self) -> dict[str, object]:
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
