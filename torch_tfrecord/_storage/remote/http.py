"""HTTP on fsspec's session. Its own calls take any error for a missing file and any body for the range."""

import re
from collections.abc import Generator
from typing import Any
from urllib.parse import quote

import aiohttp
import fsspec
import yarl

from .driver import Driver, Listing, Stat, fill
from .retrying import BadStatus, Changed, timeout
from .urls import Url

_PIECE = 1 << 20
_LISTING = re.compile(rb"\A\s*<.*<title>\s*(Index of|Directory listing)", re.IGNORECASE | re.DOTALL)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class HttpDriver(Driver):
    def __init__(self, url: Url, *arguments: Any) -> None:
        super().__init__(Url(url.scheme, "", ""), *arguments)

    def _settings(self, options: dict[str, Any]) -> dict[str, Any]:
        limits = aiohttp.ClientTimeout(sock_connect=timeout(), sock_read=timeout())
        ours = {"timeout": limits, "read_bufsize": _PIECE}
        return {**options, "client_kwargs": {**ours, **(options.get("client_kwargs") or {})}}

    def _connect(self, url: Url, settings: dict[str, object]) -> Any:
        return fsspec.filesystem("http", **settings)

    def stat(self, url: Url) -> Stat | None:
        # A GET, since a signed URL allows no other method and only a try shows whether ranges work.
        response = self._wait(self._get(url, "0-0"))
        try:
            if response.status == 416:
                return Stat(0, "empty")
            size, head = _extent(response)[1], b""
            if response.content_type == "text/html":
                head = self._wait(response.content.read(4096))
                if response.url.path.endswith("/") or _LISTING.search(head):
                    return None
            if response.status == 206:
                self._wait(response.content.read())  # Frees the connection for the next request.
            elif size is None:
                size = len(head) + sum(map(len, self._body(response)))
            return Stat(size or 0, _tag(response), has_ranges=response.status == 206)
        finally:
            self._loop.call_soon_threadsafe(response.close)

    def list(self, url: Url) -> Listing:
        folder = url._replace(tail="").child("").text
        links = [link.removeprefix(folder) for link in self._call("ls", folder, size=_PIECE, detail=False)]
        names = {name.removeprefix("./") for name in links if not re.search("[?#]", name)}
        return Listing(
            dict.fromkeys(name for name in names if name and "/" not in name),
            [name[:-1] for name in names if re.fullmatch("[^/]+/", name)],
        )

    def read_into(self, url: Url, stat: Stat, start: int, buffer: memoryview) -> int:
        end = start + len(buffer)

        async def read() -> int:
            async with await self._get(url, f"{start}-{end - 1}") as response:
                await skip(response, _checked_start(response, stat, start), start)
                return await fill(buffer, response.content.read)

        return self._wait(read(), end - start)

    def stream(self, url: Url, stat: Stat, start: int) -> Generator[bytes, None, None]:
        response = self._wait(self._get(url, None))
        try:
            self._wait(skip(response, _checked_start(response, stat, start), start), start)
            for at in range(start, stat.size, _PIECE):
                yield self._wait(response.content.readexactly(min(_PIECE, stat.size - at)), _PIECE)
        finally:
            self._loop.call_soon_threadsafe(response.close)

    def _body(self, response: aiohttp.ClientResponse) -> Generator[bytes, None, None]:
        while piece := self._wait(response.content.read(_PIECE)):
            yield piece

    async def _get(self, url: Url, span: str | None) -> aiohttp.ClientResponse:
        options = dict(self._fs.kwargs)
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        if span:
            headers["Range"] = f"bytes={span}"
        # A signature covers the URL as it is spelled, so it must not be normalised.
        signed = yarl.URL(quote(url.text, safe="%/:=&?~#+!$,;'@()*[]"), encoded=True) if url.tail else None
        session = await self._fs.set_session()
        # Stores label a gzip file as gzip-encoded. The stored bytes are the ones that ranges count.
        response = await session.get(signed or url.text, headers=headers, auto_decompress=False, **options)
        if response.status not in (200, 206, 416):
            response.close()
            raise BadStatus(response.status)
        return response


def _tag(response: aiohttp.ClientResponse) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


def _extent(response: aiohttp.ClientResponse) -> tuple[int, int | None]:
    """Where the body starts in the file, and the file's size if that is told."""
    if response.status != 206:
        return 0, response.content_length
    if not (found := _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))):
        raise ValueError("the server sent a part of the file without saying which")
    return int(found[1]), int(found[2])


def _checked_start(response: aiohttp.ClientResponse, stat: Stat, wanted: int) -> int:
    start, size = _extent(response)
    if response.status == 416 or size not in (None, stat.size) or _tag(response) != stat.tag:
        raise Changed
    if start > wanted:
        raise ConnectionError("the server sent another range than was asked for")
    return start


async def skip(response: aiohttp.ClientResponse, start: int, end: int) -> None:
    for at in range(start, end, _PIECE):
        await response.content.readexactly(min(_PIECE, end - at))
