"""S3 through s3fs. Each range's own response shows whether the object has changed."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from botocore.exceptions import ClientError, NoCredentialsError, ParamValidationError, PartialCredentialsError

from .driver import Driver, Stat, fill
from .retrying import BadStatus, Changed, timeout
from .urls import Url


class S3Driver(Driver):
    needs = ". Reading needs s3:GetObject, a folder or a glob s3:ListBucket, and writing s3:PutObject"

    def _settings(self, options: dict[str, Any]) -> dict[str, Any]:
        ours = {
            "connect_timeout": timeout(),
            "read_timeout": timeout(),
            "max_pool_connections": 64,
            "retries": {"total_max_attempts": 1},  # Three layers of retries would multiply.
        }
        if options.get("requester_pays"):  # Earlier releases of s3fs leave it out of some requests.
            options["s3_additional_kwargs"] = {
                "RequestPayer": "requester",
                **(options.get("s3_additional_kwargs") or {}),
            }
        return {**options, "config_kwargs": {**ours, **(options.get("config_kwargs") or {})}}

    def _connect(self, url: Url, settings: dict[str, object]) -> Any:
        fs = super()._connect(url, settings)
        fs.retries = 1
        self._connecting = asyncio.Lock()
        return fs

    def place(self) -> object:
        return self._wait(self._client()).meta.endpoint_url

    def stat(self, url: Url) -> Stat | None:
        target = self._target(url)
        if not target["Key"] or url.path.endswith("/"):
            return None
        found = self._wait(self._request("head_object", **target))
        return Stat(found["ContentLength"], found.get("ETag", "").strip('"'))

    def read_into(self, url: Url, stat: Stat, start: int, buffer: memoryview) -> int:
        end = start + len(buffer)

        async def read() -> int:
            found = await self._request("get_object", Range=f"bytes={start}-{end - 1}", **self._target(url))
            try:
                span, _, size = found.get("ContentRange", f"bytes 0-/{found['ContentLength']}").partition("/")
                if Stat(int(size), found.get("ETag", "").strip('"')) != stat:
                    raise Changed
                if not span.startswith(f"bytes {start}-"):
                    raise ConnectionError("the server sent another range than was asked for")
                return await fill(buffer, found["Body"].read)
            finally:
                found["Body"].close()

        return self._wait(read(), end - start)

    def _target(self, url: Url) -> dict[str, str]:
        bucket, key, version = self._fs.split_path(self._path(url))
        return {"Bucket": bucket, "Key": key, **({"VersionId": version} if version else {})}

    async def _client(self) -> Any:
        async with self._connecting:  # Or each of the first requests would make a client.
            return await self._fs.set_session()

    async def _request(self, method: str, **fields: str) -> Any:
        await self._client()
        return await self._fs._call_s3(method, **fields)

    def _wait(self, request: Coroutine[object, object, object], size: int = 0) -> Any:
        try:
            return super()._wait(request, size)
        except (NoCredentialsError, PartialCredentialsError):
            raise PermissionError('none were found; a public bucket needs {"anon": True}') from None
        except ParamValidationError as error:
            raise ValueError(str(error)) from None
        except (OSError, ClientError) as error:
            cause = error if isinstance(error, ClientError) else error.__cause__
            if not isinstance(cause, ClientError):
                raise
            status, code = (
                cause.response["ResponseMetadata"]["HTTPStatusCode"],
                cause.response["Error"].get("Code"),
            )
            if status == 416:
                raise Changed from None
            raise BadStatus(status, "" if code == str(status) else code) from None
