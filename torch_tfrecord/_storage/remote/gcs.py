"""Cloud Storage's JSON API, with gcsfs's credentials.

gcsfs's own reads ask three times for a range, need the right to list, inflate gzip-encoded objects, and retry
under our retries. Its default class also starts gRPC, which does not survive a fork.
"""

import asyncio
import atexit
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import aiohttp
from gcsfs.core import GCSFileSystem

from .driver import Driver, Listing, Stat, fill
from .http import skip
from .retrying import BadStatus, Changed, timeout
from .urls import Url


class GcsDriver(Driver):
    needs = (
        ". Reading needs storage.objects.get, a folder or a glob storage.objects.list, and writing "
        "storage.objects.create and storage.objects.delete"
    )

    _session: aiohttp.ClientSession | None = None

    def _connect(self, url: Url, settings: dict[str, object]) -> Any:
        names_a_version = bool(re.search(r"(#|\?generation=)\d+$", url.text))
        return GCSFileSystem(**{"version_aware": names_a_version, **settings})

    def place(self) -> object:
        return self._fs.base

    def stat(self, url: Url) -> Stat | None:
        bucket, key, generation = self._fs.split_path(self._path(url))
        if not key or url.path.endswith("/"):
            return None
        return _stat_of(self._json(f"b/{bucket}/o/{quote(key, safe='')}", generation=generation))

    def list(self, url: Url) -> Listing:
        bucket, key, _ = self._fs.split_path(self._path(url))
        listing, prefix, token = Listing({}, []), f"{key.rstrip('/')}/" if key else "", None
        while True:
            page = self._json(f"b/{bucket}/o", prefix=prefix, delimiter="/", pageToken=token)
            listing.folders.extend(name[len(prefix) : -1] for name in page.get("prefixes", ()))
            for item in page.get("items", ()):
                if not item["name"].endswith("/"):  # The folder's own marker does.
                    listing.files[item["name"][len(prefix) :]] = _stat_of(item)
            if not (token := page.get("nextPageToken")):
                return listing

    def read_into(self, url: Url, stat: Stat, start: int, buffer: memoryview) -> int:
        # Unless gzip is accepted, the store inflates such an object and ignores the range.
        encoding = "gzip" if stat.is_gzip_encoded else "identity"
        headers = {"Range": f"bytes={start}-{start + len(buffer) - 1}", "Accept-Encoding": encoding}
        address, headers = self._fs.url(self._path(url)), self._authorised(headers)

        async def read() -> int:
            query = {"ifGenerationMatch": stat.tag or None}
            async with await self._get(address, headers, query, auto_decompress=False) as response:
                if response.status == 200:
                    await skip(response, 0, start)
                return await fill(buffer, response.content.read)

        return self._wait(read(), len(buffer))

    def _json(self, path: str, **query: str | None) -> Any:
        headers = self._authorised({})

        async def get() -> Any:
            async with await self._get(self._fs.base + path, headers, query) as response:
                return await response.json(content_type=None)

        return self._wait(get(), 8 << 20)

    def _authorised(self, headers: dict[str, str]) -> dict[str, str]:
        """Never called on the event loop, which renewing a token would hold up."""
        self._fs.credentials.apply(headers)
        return headers

    async def _get(
        self, address: str, headers: Mapping[str, str], query: Mapping[str, str | None], **options: Any
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(**self._fs.session_kwargs)
            atexit.register(self._close, os.getpid())
        limits = aiohttp.ClientTimeout(sock_connect=timeout(), sock_read=timeout())
        payer = self._fs.project if self._fs.requester_pays is True else self._fs.requester_pays
        fields = {
            name: value
            for name, value in {**query, "userProject": payer or None}.items()
            if value is not None
        }
        response = await self._session.get(address, headers=headers, params=fields, timeout=limits, **options)
        if response.status in (200, 206):
            return response
        async with response:
            wants_payer = b"requester pays" in (await response.content.read(4096)).lower()
        if response.status in (412, 416):
            raise Changed
        raise BadStatus(response.status, 'the bucket needs {"requester_pays": True}' * wants_payer)

    def _close(self, owner: int) -> None:
        """Or aiohttp complains at exit. A forked child has no loop to close its parent's session on."""
        if self._session and os.getpid() == owner:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._session.close(), self._loop).result(1)

    def _call(self, method: str, *args: object, size: int = 0, **kwargs: object) -> Any:
        try:
            return super()._call(method, *args, size=size, **kwargs)
        except OSError as error:
            if str(error).startswith("Forbidden"):  # gcsfs's only sign of a 403.
                raise BadStatus(403) from None
            raise


def _stat_of(item: Mapping[str, Any]) -> Stat:
    is_encoded = item.get("contentEncoding") == "gzip"
    return Stat(int(item["size"]), str(item.get("generation", "")), is_gzip_encoded=is_encoded)
