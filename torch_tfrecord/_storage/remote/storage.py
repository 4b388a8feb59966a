"""A picklable way to a store. Each process makes its own connections, when it first needs them."""

import asyncio
import os
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import fsspec

from ..._base.concurrency import start_thread
from ..cache_folder import digest_of
from .driver import Driver
from .retrying import retrying, timeout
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


class _Process:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.drivers: dict[str, Driver] = {}
        self.loop: asyncio.AbstractEventLoop | None = None


# A child keeps its parent's entry. Closing those connections would also close them for the parent.
_processes = [_Process()]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _processes.append(_Process()))


class Storage:
    def __init__(self, url: Url, options: Mapping[str, Any] | None) -> None:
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
