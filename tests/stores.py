"""Fixtures that serve a folder over S3 or HTTP, through the proxy."""

import functools
import shutil
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from servers import BUCKET, Proxy, http_server, s3_client, s3_options, seaweedfs

import torch_tfrecord as ttr

KINDS = ["s3", "http", "http-without-ranges"]
WITH_RANGES = KINDS[:2]


@pytest.fixture(scope="session")
def s3_server():
    """The port of SeaweedFS, and a client that goes straight to it."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH; install seaweedfs from conda-forge")
    pytest.importorskip("s3fs")
    with seaweedfs() as port:
        yield port, s3_client(port)


@pytest.fixture(scope="module")
def s3_proxy(s3_server):
    """Shared, since a client for a new endpoint takes a while to make."""
    with Proxy(s3_server[0]) as proxy:
        yield proxy


@dataclass
class Store:
    folder: Path
    """Files written here are served once `publish` is called."""
    url: str
    options: dict | None
    proxy: Proxy
    client: object = None

    def key(self, name):
        return f"{self.url.removeprefix(f's3://{BUCKET}/')}/{name}"

    def publish(self):
        """Returns the bytes of the shards."""
        paths = [path for path in self.folder.rglob("*") if path.is_file()]
        for path in paths if self.client else ():
            key = self.key(path.relative_to(self.folder).as_posix())
            self.client.put_object(Bucket=BUCKET, Key=key, Body=path.read_bytes())
        return sum(path.stat().st_size for path in paths if not path.suffix)

    def remove(self, name):
        (self.folder / name).unlink()
        if self.client:
            self.client.delete_object(Bucket=BUCKET, Key=self.key(name))

    def dataset(self, kind=None, **options):
        from support import ID  # It imports torch, which not every test run needs.

        return (kind or ttr.TFRecordDataset)(self.url, ID, storage_options=self.options, **options)


@pytest.fixture
def make_store(request, tmp_path_factory):
    def make(stack, kind, name=None):
        root, name = tmp_path_factory.mktemp("served"), name or uuid.uuid4().hex
        (root / name).mkdir()
        if kind == "s3":
            client, proxy = request.getfixturevalue("s3_server")[1], request.getfixturevalue("s3_proxy")
            proxy.behave()
            return Store(root / name, f"s3://{BUCKET}/{name}", s3_options(proxy.port), proxy, client)
        pytest.importorskip("aiohttp")
        proxy = stack.enter_context(Proxy(stack.enter_context(http_server(root, ranges=kind == "http"))))
        return Store(root / name, f"{proxy.url}/{name}", None, proxy)

    with ExitStack() as stack:
        yield functools.partial(make, stack)


@pytest.fixture(params=KINDS)
def store(request, make_store):
    return make_store(request.param)
