"""Single requests to any fsspec file system. Nothing here retries."""

import asyncio
import os
import posixpath
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, NamedTuple

import fsspec

from ..._base.concurrency import stop_if_abandoned
from .retrying import POLL_SECONDS, Changed, deadline
from .urls import Url

_CONTENT_TAGS = ("generation", "ETag", "etag")
_WEAKER_TAGS = ("blob_id", "mtime", "LastModified", "last_modified", "updated", "modify", "created", "CRC")
_PLACE_OPTIONS = ("endpoint_url", "host", "port", "account_name", "endpoint", "revision", "params")


class Stat(NamedTuple):
    size: int
    tag: str
    """Changes with the content. Empty where the server offers nothing that does."""
    has_ranges: bool = True
    is_gzip_encoded: bool = False
    """Whether the store holds it under `Content-Encoding: gzip`. Sizes and ranges count the stored bytes."""


class Listing(NamedTuple):
    files: dict[str, Stat | None]
    """By name. None where the listing does not say enough."""
    folders: list[str]


class Driver:
    """One process's connections to one store."""

    needs = ""
    """Ends the message of a refusal, and names the permissions."""

    def __init__(self, url: Url, options: Mapping[str, Any], loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._options = loop, options
        settings = {**self._settings(dict(options)), "skip_instance_cache": True}
        if "::" not in url.scheme + url.tail and fsspec.get_filesystem_class(url.scheme[:-3]).async_impl:
            settings.update(loop=loop, use_listings_cache=False)
        self._fs = self._connect(url, settings)

    def _settings(self, options: dict[str, object]) -> dict[str, Any]:
        return options

    def _connect(self, url: Url, settings: dict[str, object]) -> Any:
        return fsspec.core.url_to_fs(url.text, **settings)[0]

    def place(self) -> object:
        """What, besides the URL, decides which object is meant."""
        return [self._options.get(name) for name in _PLACE_OPTIONS]

    def stat(self, url: Url) -> Stat | None:
        """None for a folder."""
        self._fs.invalidate_cache(self._path(url))
        info = self._call("info", self._path(url))
        return None if info["type"] == "directory" else Stat(info["size"], _tag(info, _WEAKER_TAGS))

    def list(self, url: Url) -> Listing:
        listing, path = Listing({}, []), self._path(url)
        self._fs.invalidate_cache(path)
        for info in self._call("ls", path, size=64 << 20, detail=True):
            name = posixpath.basename(info["name"].rstrip("/"))
            if info["name"].strip("/") == path.strip("/"):  # The folder's marker, or a file's own listing.
                continue
            if info["type"] == "directory" or info["name"].endswith("/"):
                listing.folders.append(name)
            else:
                listing.files[name] = self._listed(info)
        return listing

    def _listed(self, info: Mapping[str, Any]) -> Stat | None:
        # Drivers spell times in one way in a listing and in another elsewhere.
        return Stat(info["size"], tag) if (tag := _tag(info, ())) else None

    def read_into(self, url: Url, stat: Stat, start: int, buffer: memoryview) -> int:
        """Returns how many bytes came, which may be fewer than fit."""
        try:
            size = len(buffer)
            data = self._call("cat_file", self._path(url), size=size, start=start, end=start + size)[:size]
            buffer[: len(data)] = data
            return len(data)
        finally:
            if self.stat(url) != stat:
                raise Changed

    def stream(self, url: Url, stat: Stat, start: int) -> Generator[bytes, None, None]:
        """For files without ranges."""
        raise NotImplementedError

    def upload(self, local_path: str, url: Url) -> None:
        path, size = self._path(url), os.path.getsize(local_path)
        if self._fs.async_impl:  # An object store, where an upload appears only once it is complete.
            self._call("put_file", local_path, path, size=size)
            return
        temporary = self._path(url.parent.child(f".torch_tfrecord-{uuid.uuid4().hex}.tmp"))
        try:
            self._fs.makedirs(posixpath.dirname(path), exist_ok=True)
            self._fs.put_file(local_path, temporary)
            self._fs.mv(temporary, path)
        except BaseException:
            with suppress(Exception):
                self._fs.rm_file(temporary)
            raise

    def remove(self, url: Url) -> None:
        self._call("rm_file", self._path(url))

    def _path(self, url: Url) -> str:
        query = url.tail if url.tail.startswith("?") else ""
        return self._fs._strip_protocol(url.scheme.rpartition("::")[2] + url.path + query)

    def _call(self, method: str, *args: object, size: int = 0, **kwargs: object) -> Any:
        if self._fs.async_impl and self._fs.loop is self._loop:
            return self._wait(getattr(self._fs, f"_{method}")(*args, **kwargs), size)
        return getattr(self._fs, method)(*args, **kwargs)

    def _wait(self, request: Coroutine[object, object, object], size: int = 0) -> Any:
        give_up = time.monotonic() + deadline(size)
        future = asyncio.run_coroutine_threadsafe(request, self._loop)
        try:
            while not wait([future], POLL_SECONDS).done:
                stop_if_abandoned()
                if time.monotonic() > give_up:
                    raise TimeoutError
            return future.result()
        finally:
            future.cancel()


async def fill(buffer: memoryview, read: Callable[[int], Awaitable[bytes]]) -> int:
    at = 0
    while at < len(buffer) and (piece := await read(len(buffer) - at)):
        buffer[at : at + len(piece)] = piece
        at += len(piece)
    return at


def _tag(info: Mapping[str, Any], others: tuple[str, ...]) -> str:
    return next((str(info[name]).strip('"') for name in (*_CONTENT_TAGS, *others) if info.get(name)), "")
