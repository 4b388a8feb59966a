"""The local cache of remote and compressed blocks."""

import multiprocessing
import os
import pickle
import warnings

import pytest
from layouts import add_sidecars, add_tfds_metadata
from servers import BUCKET, Proxy, http_server, s3_options
from support import ID, ids_of, write, write_ids
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

pytestmark = pytest.mark.filterwarnings("ignore:Remote files are being downloaded")
only_http = pytest.mark.parametrize("store", ["http"], indirect=True)


@pytest.fixture
def cache(tmp_path):
    return ttr.ShardCache(tmp_path / "shards", max_bytes=10**8)


def entries(cache):
    return sorted(entry.path for entry in os.scandir(f"{cache.folder}/blocks") if len(entry.name) == 32)


def bytes_held(cache):
    return sum(map(os.path.getsize, entries(cache)))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["plain", "gzip", "tfds"])
def test_the_second_epoch_fetches_nothing(store, cache, layout):
    write_ids(store.folder, [90, 20, 30], "gzip" if layout == "gzip" else None, noise=50_000)
    add_tfds_metadata(store.folder, [90, 20, 30]) if layout == "tfds" else add_sidecars(store.folder)
    store.publish()
    if layout == "tfds":
        dataset = ttr.load_tfds(store.url, storage_options=store.options, cache=cache)
    else:
        dataset = store.dataset(cache=cache)
    loaders = [ttr.Loader(dataset.shuffle(seed=0).shard(rank, 4), 8) for rank in range(4)]
    first = [n for loader in loaders for n in ids_of(loader)]
    store.proxy.forget()
    second = [n for loader in loaders for n in ids_of(loader)]
    assert first != second and sorted(first) == sorted(second) == list(range(140))
    assert store.proxy.requests == []


@pytest.mark.slow
@only_http
def test_processes_share_one_cache_and_keep_to_its_limit(store, tmp_path):
    write_ids(store.folder, [5] * 40, noise=10_000)
    small = ttr.ShardCache(tmp_path / "small", max_bytes=400_000)
    large = pickle.loads(pickle.dumps(ttr.ShardCache(tmp_path / "large", max_bytes=10**7)))
    for cache in small, large:
        dataset = store.dataset(cache=cache).shuffle(10, seed=0)
        loader = DataLoader(dataset, 10, num_workers=2, multiprocessing_context="fork")
        for _ in range(2):
            store.proxy.forget()
            assert sorted(ids_of(loader)) == list(range(200))
            assert 0 < bytes_held(cache) <= cache.max_bytes
        assert bool(store.proxy.requests) == (cache is small)


@only_http
def test_what_was_used_longest_ago_goes_first_and_other_files_stay(store, tmp_path):
    write_ids(store.folder, [1] * 4, noise=100_000)
    cache = ttr.ShardCache(tmp_path, max_bytes=350_000)
    dataset = store.dataset(ttr.TFRecordMapDataset, cache=cache)
    assert ids_of(dataset[n] for n in range(3)) == [0, 1, 2]
    mine = [tmp_path / "mine", tmp_path / "blocks" / "mine"]
    for path in mine:
        path.write_bytes(bytes(10**6))
    for path in [*entries(cache), *mine]:
        os.utime(path, (1, 1))
    assert ids_of(dataset[n] for n in (0, 2, 3)) == [0, 2, 3]
    store.proxy.forget()
    assert ids_of(dataset[n] for n in (0, 2, 3, 1)) == [0, 2, 3, 1]
    assert [request.path[-5:] for request in store.proxy.requests] == ["00001"]
    assert all(path.exists() for path in mine)


DAMAGE = {
    "flipped": lambda data, other: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
    "cut": lambda data, other: data[:-1],
    "empty": lambda data, other: b"",
    "never filled": lambda data, other: bytes(len(data)),
    "another block": lambda data, other: other,
    "a later format": lambda data, other: data[:8] + b"\x02" + data[9:],
    "a huge size": lambda data, other: data[:44] + b"\xff" * 8 + data[52:],
}


@only_http
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_fetched_again_once(store, cache, damage):
    write_ids(store.folder, [10, 10], noise=10_000)
    dataset = store.dataset(cache=cache)
    list(dataset)
    with open(entries(cache)[0], "r+b") as stream, open(entries(cache)[1], "rb") as other:
        damaged = DAMAGE[damage](stream.read(), other.read())
        stream.seek(0)
        stream.write(damaged)
        stream.truncate()
    with open(f"{cache.folder}/blocks/total", "wb") as total:
        total.write(b"nonsense")
    store.proxy.forget()
    assert ids_of(dataset) == ids_of(dataset) == list(range(20))
    assert len(store.proxy.requests) == 1


@only_http
def test_bytes_damaged_on_their_way_are_not_kept(store, cache):
    path = write_ids(store.folder, 10, noise=100) / "part-00000"
    dataset, sound, status = store.dataset(cache=cache), path.read_bytes(), path.stat()

    def serve_as_the_same_version(data):
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    serve_as_the_same_version(sound[:-9] + b"\xff" + sound[-8:])
    with pytest.raises(ttr.CorruptRecordError, match="record 9"):
        list(dataset)
    serve_as_the_same_version(sound)
    assert ids_of(dataset) == list(range(10))


@pytest.mark.parametrize("problem", ["cannot be written", "is too small"])
def test_an_unusable_cache_warns_once_and_reading_goes_on(tmp_path, problem):
    folder = write_ids(tmp_path / "data", [10] * 3, "gzip")
    (tmp_path / "file").touch()
    cache = ttr.ShardCache(tmp_path / "file" / "below", max_bytes=10 if "small" in problem else 10**6)
    with pytest.warns(UserWarning, match=problem) as caught:
        assert ids_of(ttr.TFRecordDataset(folder, ID, cache=cache)) == list(range(30))
    assert len(caught) == 1


@pytest.mark.posix
def test_a_disk_that_refuses_large_files_does_not_stop_reading(tmp_path, cache):
    dataset = ttr.TFRecordDataset(write_ids(tmp_path / "data", 30, "gzip", noise=1000), ID, cache=cache)

    def read():
        resource = pytest.importorskip("resource")
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert ids_of(dataset) == ids_of(dataset) == list(range(30))
        assert "cannot be written" in str(caught[0].message)

    process = multiprocessing.get_context("fork").Process(target=read)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert ids_of(dataset) == list(range(30))


def test_a_replaced_object_is_not_served_from_the_cache(store, cache):
    for first in 0, 10:
        path = write(store.folder / "ids", ({"id": n} for n in range(first, first + 10)))
        os.utime(path, (10**9 + first,) * 2)
        store.publish()
        assert ids_of(store.dataset(cache=cache)) == list(range(first, first + 10))


def test_urls_that_differ_only_in_their_query_do_not_share_entries(tmp_path, cache):
    """Both have one name, size and tag; the query alone chooses the content."""
    for name, first in ("a", 0), ("b", 10):
        os.utime(write(tmp_path / name / "ids", ({"id": n} for n in range(first, first + 10))), (10**9,) * 2)
    with (
        http_server(tmp_path / "a", ranges=True) as a,
        http_server(tmp_path / "b", ranges=True) as b,
        Proxy(a) as proxy,
    ):
        proxy.route = lambda request: b if "file=b" in request.path else a
        urls = [f"{proxy.url}/ids?file={name}&sig=x" for name in "ab"]
        dataset = ttr.TFRecordDataset(urls, ID, cache=cache)
        assert ids_of(dataset) == ids_of(dataset) == list(range(20))


@pytest.mark.slow
@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_one_url_on_two_endpoints_does_not_share_entries(store, cache):
    write_ids(store.folder, 10)
    store.publish()
    with Proxy(store.proxy.port) as other:
        for options in store.options, s3_options(other.port):
            url = f"s3://{BUCKET}/{store.key('part-00000')}"
            assert ids_of(ttr.TFRecordDataset(url, ID, storage_options=options, cache=cache)) == [*range(10)]
    assert len(entries(cache)) == 2


def test_arguments(cache_folder):
    assert (
        repr(ttr.ShardCache(max_bytes=1e3)) == f"ShardCache({str(cache_folder / 'shards')!r}, max_bytes=1000)"
    )
    with pytest.raises(ValueError, match="must be positive"):
        ttr.ShardCache(max_bytes=0)
    with pytest.raises(TypeError):
        ttr.ShardCache(max_bytes="1GB")
    with pytest.raises(ValueError, match="local folder"):
        ttr.ShardCache("s3://bucket/cache", max_bytes=1)
