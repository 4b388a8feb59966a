"""Azure Blob Storage, through the client that adlfs sets up. Each range names the version that it wants.

Requests go to the client itself, since adlfs cannot turn off its retries, which would multiply ours.
"""

from collections.abc import Coroutine
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.storage.blob import BlobProperties

from .driver import Driver, Listing, Stat
from .retrying import BadStatus, Changed
from .urls import Url


class AzureDriver(Driver):
    needs = (
        ". Reading needs the role Storage Blob Data Reader, or a SAS with read and list, and writing "
        "Storage Blob Data Contributor"
    )

    def place(self) -> object:
        return self._fs.service_client.url.partition("?")[0]

    def stat(self, url: Url) -> Stat | None:
        container, blob, version = self._fs.split_path(self._path(url))
        if not blob or url.path.endswith("/"):
            return None
        client = self._fs.service_client.get_blob_client(container, blob)
        return _stat_of(self._wait(client.get_blob_properties(version_id=version, retry_total=0)))

    def list(self, url: Url) -> Listing:
        container, folder, _ = self._fs.split_path(self._path(url))
        listing, prefix = Listing({}, []), f"{folder.rstrip('/')}/" if folder else ""

        async def walk() -> None:
            client = self._fs.service_client.get_container_client(container)
            async for item in client.walk_blobs(prefix or None, include=["metadata"], retry_total=0):
                if (name := item.name[len(prefix) :]).endswith("/"):
                    listing.folders.append(name[:-1])
                elif name and (stat := _stat_of(item)):
                    listing.files[name] = stat

        self._wait(walk(), 64 << 20)
        return listing

    def read_into(self, url: Url, stat: Stat, start: int, buffer: memoryview) -> int:
        container, blob, version = self._fs.split_path(self._path(url))

        async def read() -> bytes:
            download = await self._fs.service_client.get_blob_client(container, blob).download_blob(
                start,
                len(buffer),
                version_id=version,
                etag=f'"{stat.tag}"',
                match_condition=MatchConditions.IfNotModified,
                decompress=False,
                retry_total=0,
            )
            return await download.readall()

        data = self._wait(read(), len(buffer))[: len(buffer)]
        buffer[: len(data)] = data
        return len(data)

    def _wait(self, request: Coroutine[object, object, object], size: int = 0) -> Any:
        try:
            return super()._wait(request, size)
        except HttpResponseError as error:
            if error.status_code in (412, 416):
                raise Changed from None
            if error.status_code:
                code = getattr(error, "error_code", None) or ""
                raise BadStatus(error.status_code, getattr(code, "value", code)) from None
            if isinstance(error, ClientAuthenticationError):
                raise PermissionError('none were found; a public container needs {"anon": True}') from None
            raise


def _stat_of(blob: BlobProperties) -> Stat | None:
    """None for the empty blob that marks a folder."""
    metadata = {name.lower(): value for name, value in (blob.metadata or {}).items()}
    is_folder = "true" in (metadata.get("hdi_isfolder"), metadata.get("is_directory"))
    return None if is_folder else Stat(blob.size, blob.etag.strip('"'))
