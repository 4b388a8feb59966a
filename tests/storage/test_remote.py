"""Finding, reading and writing remote files, on real servers."""

import pickle
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from layouts import add_sidecars, add_tfds_metadata
from PIL import Image
from stores import WITH_RANGES
from support import ID, ids_of, write, write_ids
from torch.utils.data import DataLoader

import torch_tfrecord as ttr
from torch_tfrecord._engine.running import tasks
from torch_tfrecord._engine.sources import source

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Remote files are being downloaded")]
with_ranges = pytest.mark.parametrize("store", WITH_RANGES, indirect=True)
only_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


def epoch_of_ranks(open_dataset, ranks=4, buffer_size=None):
    loaders = [
        ttr.Loader(open_dataset().shuffle(buffer_size, seed=1).shard(rank, ranks), 16)
        for rank in range(ranks)
    ]
    return [n for loader in loaders for n in ids_of(loader)]


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_a_remote_folder_reads_as_the_local_one(store, compression):
    write_ids(store.folder, [30, 0, 1, 50], compression, noise=100)
    store.publish()
    remote = ttr.read_records(store.url, storage_options=store.options)
    assert list(remote) == list(ttr.read_records(store.folder))
    assert ids_of(store.dataset()) == list(range(81))
    assert sorted(epoch_of_ranks(store.dataset)) == list(range(81))
    by_index = store.dataset(ttr.TFRecordMapDataset)
    assert ids_of([by_index[80], by_index[0], by_index[30]]) == [80, 0, 30]
    assert by_index.locate(30)[:2] == (f"{store.url}/part-00002", 0)


def test_a_file_of_many_requests_streams_in_order(store):
    write_ids(store.folder, 35, noise=1_000_000)
    store.publish()
    remote = ttr.read_records(store.url, storage_options=store.options)
    assert list(remote) == list(ttr.read_records(store.folder))
    assert ids_of(store.dataset()) == list(range(35))


def test_paths_folders_globs_and_shard_specs(store):
    names = ["a-00000-of-00002", "a-00001-of-00002", "b é.tfrecord", "sub/c", "sub/deep/d"]
    for number, name in enumerate(names):
        write(store.folder / name, [{"id": number}])
    for name in ("notes.txt", "_SUCCESS", ".hidden", "sub/info.json"):
        (store.folder / name).write_text("not data")
    store.publish()

    def found(*specs):
        urls = [store.url + spec for spec in specs]
        return ids_of(ttr.TFRecordDataset(urls, ID, storage_options=store.options))

    assert found("/*") == [0, 1, 2]
    assert found("/a-*") == found("/a@2") == found("/a-0000[01]-of-00002") == [0, 1]
    assert found("/b é.tfrecord") == found("/b é*") == [2]
    assert found("/*/*") == [3]
    assert found("/sub/deep") == found("/sub/deep/") == [4]
    assert found("/**") == found("/**/*") == [0, 1, 2, 3, 4]
    assert found("/sub/**/d", "/a-00001-of-00002") == [4, 1]
    for spec in ("/none", "/*.none", "/*.txt", "/none/*", "/a@3"):
        with pytest.raises(FileNotFoundError, match=f"no data files match {store.url}"):
            found(spec)


@only_s3
def test_a_literal_key_comes_before_a_glob(store):
    write(store.folder / "a[1]", [{"id": 0}])
    write(store.folder / "a1", [{"id": 1}])
    store.publish()
    assert ids_of(ttr.TFRecordDataset(f"{store.url}/a[1]", ID, storage_options=store.options)) == [0]


def test_a_later_open_sees_new_and_replaced_files(store):
    write_ids(store.folder, [5])
    store.publish()
    assert ids_of(store.dataset()) == list(range(5))
    write_ids(store.folder, [8, 4])
    store.publish()
    assert ids_of(store.dataset()) == list(range(12))


@with_ranges
def test_counting_downloads_once_between_ranks_and_says_how_to_avoid_it(store):
    write_ids(store.folder, [50] * 6, noise=10_000)
    size = store.publish()
    with pytest.warns(UserWarning, match="index --sidecar"), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: store.dataset().num_records, range(4))) == [300] * 4
    assert size <= store.proxy.bytes_sent < 1.1 * size
    store.proxy.forget()
    assert ttr.TFRecordDataset(store.url, parse=bytes, storage_options=store.options).num_records == 300
    assert store.proxy.bytes_sent < 0.01 * size


@with_ranges
@pytest.mark.parametrize("counts_from", ["sidecars", "gzip sidecars", "tfds"])
def test_with_counts_known_four_ranks_fetch_the_data_about_once(store, counts_from):
    counts = [40 + n for n in range(22)]
    write_ids(store.folder, counts, "gzip" if "gzip" in counts_from else None, noise=20_000)
    add_tfds_metadata(store.folder, counts) if counts_from == "tfds" else add_sidecars(store.folder)
    size = store.publish()

    def open_dataset():
        if counts_from == "tfds":
            return ttr.load_tfds(store.url, storage_options=store.options)
        return store.dataset()

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Remote files")
        assert open_dataset().num_records == sum(counts)
    assert store.proxy.bytes_sent < 0.03 * size
    # By default each rank would mix 32 stretches, which is more than it has blocks to inflate.
    ids = epoch_of_ranks(open_dataset, buffer_size=1000 if "gzip" in counts_from else None)
    assert ids != sorted(ids) == list(range(sum(counts)))
    assert store.proxy.bytes_sent <= 1.2 * size


@pytest.mark.parametrize("store", ["http"], indirect=True)
@pytest.mark.parametrize(
    "shuffled",
    [
        lambda ds: ds.shuffle(seed=0),
        lambda ds: ds.split([0.9, 0.1])[0].shuffle(seed=0),
        lambda ds: ttr.concatenate([ds]).shuffle(seed=0),
        lambda ds: ttr.mix([ds.take(8000).shuffle(seed=0), ds.skip(8000).shuffle(seed=0)], [1, 1]),
    ],
    ids=["plain", "split", "concatenated", "mixed"],
)
def test_a_shuffle_of_many_windows_fetches_each_stretch_once(store, shuffled, monkeypatch):
    # Ten windows, of which the reader sees only a few ahead, as with gigabytes.
    monkeypatch.setattr(source, "_WINDOW_RECORDS", 1600)
    monkeypatch.setattr(tasks, "_AHEAD_RECORDS", 1600)
    monkeypatch.setattr(tasks, "_CHUNK_RECORDS", 100)
    add_sidecars(write_ids(store.folder, [200] * 80, noise=1000))
    size, dataset = store.publish(), shuffled(store.dataset())
    store.proxy.forget()
    ids = ids_of(ttr.Loader(dataset, 50))
    assert len(ids) == dataset.num_records
    assert store.proxy.bytes_sent <= 1.03 * size
    assert len(store.proxy.requests) <= 1.15 * 16_000 / (1600 / 32)


@with_ranges
def test_machines_agree_on_the_order_whatever_they_have_cached(store):
    add_tfds_metadata(write_ids(store.folder, [200, 20], noise=100_000), [200, 20])
    store.publish()

    def order():
        return ids_of(ttr.load_tfds(store.url, storage_options=store.options).shuffle(50, seed=0))

    without_indexes = order()
    store.dataset()
    assert order() == without_indexes


def test_a_wrong_tfds_count_is_reported(store):
    add_tfds_metadata(write_ids(store.folder, [10, 10]), [10, 9])
    store.publish()
    with pytest.raises(ttr.CorruptRecordError, match=r"part-00001: expected .*9 records.*found 10"):
        list(ttr.load_tfds(store.url, storage_options=store.options))


@with_ranges
@pytest.mark.parametrize("ranks", [2, 3])
def test_a_wrong_tfds_count_is_reported_where_ranks_share_a_shard(store, ranks):
    add_tfds_metadata(write_ids(store.folder, [200], noise=1000), [200])
    write_ids(store.folder, [201], noise=1000)
    store.publish()
    with pytest.raises(ttr.CorruptRecordError, match=r"expected .*200 records.*found 201"):
        epoch_of_ranks(lambda: ttr.load_tfds(store.url, storage_options=store.options), ranks)


@with_ranges
def test_a_stale_sidecar_is_ignored_with_a_warning(store):
    add_sidecars(write_ids(store.folder, [10], "gzip"))
    (write_ids(store.folder / ".new", [12], "gzip") / "part-00000").replace(store.folder / "part-00000")
    store.publish()
    with pytest.warns(UserWarning, match="is not an index of"):
        assert ids_of(store.dataset()) == list(range(12))


@with_ranges
def test_a_resume_fetches_only_what_is_left(store):
    add_sidecars(write_ids(store.folder, [20] * 20, noise=10_000))
    size = store.publish()
    loader = ttr.Loader(store.dataset().shuffle(20, seed=0), 10)
    batches = iter(loader)
    done = ids_of(next(batches) for _ in range(30))
    state, rest = loader.state_dict(), ids_of(batches)
    store.proxy.forget()
    resumed = ttr.Loader(store.dataset().shuffle(20, seed=0), 10)
    resumed.load_state_dict(state)
    assert ids_of(resumed) == rest
    assert sorted(done + rest) == list(range(400))
    assert store.proxy.bytes_sent < 0.35 * size


@pytest.mark.parametrize(
    ("store", "start"), [("s3", "fork"), ("http", "fork"), ("s3", "spawn")], indirect=["store"]
)
def test_workers_make_their_own_connections(store, start):
    write_ids(store.folder, [40, 25, 35])
    store.publish()
    dataset = store.dataset().shuffle(seed=0)
    assert sorted(ids_of(dataset)) == list(range(100))
    loader = DataLoader(dataset, 8, num_workers=2, multiprocessing_context=start, timeout=100)
    for _ in range(2 if start == "fork" else 1):
        assert sorted(ids_of(loader)) == list(range(100))
    store.proxy.forget()
    assert sorted(ids_of(dataset)) == list(range(100))
    assert len(store.proxy.requests) == 3  # The parent's connections still work, with no retry.


@only_s3
def test_a_pickled_dataset_does_not_carry_the_listing(store):
    write_ids(store.folder, [3])
    (store.folder / "unrelated.txt").write_text("")
    store.publish()
    pickled = pickle.dumps(store.dataset())
    assert b"unrelated" not in pickled
    assert ids_of(pickle.loads(pickled)) == [0, 1, 2]


@only_s3
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_writer_uploads_shards_on_close(store, compression):
    options = {"storage_options": store.options, "compression": compression, "max_shard_bytes": 1000}
    with ttr.TFRecordWriter(f"{store.url}/ids", **options) as writer:
        for n in range(100):
            writer.write({"id": n})
        assert "PUT" not in [request.method for request in store.proxy.requests]
    assert writer.paths == [f"{store.url}/ids-{n:05d}-of-00004" for n in range(4)]
    assert ids_of(store.dataset()) == list(range(100))


@only_s3
def test_an_upload_is_retried_and_a_failed_one_leaves_the_old_file(store, monkeypatch):
    monkeypatch.setenv("TORCH_TFRECORD_RETRIES", "2")
    faults = iter([503, "reset"])
    store.proxy.fault = lambda request: next(faults, None)
    write(f"{store.url}/ids", [{"id": 1}], storage_options=store.options)
    assert store.proxy.faults == [503, "reset"]
    store.proxy.fault = lambda request: 503 if request.method == "PUT" else None
    with pytest.raises(ConnectionError, match="gave up after 3 attempts"):
        write(f"{store.url}/ids", [{"id": 2}], storage_options=store.options)
    assert ids_of(store.dataset()) == [1]


@only_s3
@pytest.mark.parametrize(("compression", "suffix"), [(None, "idx"), ("gzip", "index")])
def test_sidecars_written_to_a_bucket_spare_other_machines_the_download(
    store, compression, suffix, tmp_path, monkeypatch
):
    write_ids(store.folder, [50, 50], compression, noise=10_000)
    size = store.publish()
    with warnings.catch_warnings(action="ignore"):
        written = ttr.tools.index(store.url, sidecar=True, storage_options=store.options)
    assert [each.sidecar for each in written] == [f"{store.url}/part-0000{n}.{suffix}" for n in (0, 1)]
    monkeypatch.setenv("TORCH_TFRECORD_CACHE", str(tmp_path / "another machine"))
    store.proxy.forget()
    dataset = store.dataset()
    assert store.proxy.bytes_sent < 0.05 * size
    assert ids_of(dataset) == list(range(100))


def test_a_writer_refuses_http_before_any_record():
    with pytest.raises(ValueError, match="HTTP is read-only"):
        ttr.TFRecordWriter("http://127.0.0.1/ids")


def test_any_other_fsspec_driver_works(tmp_path):
    url = f"memory://{tmp_path.name}"
    write(f"{url}/ids", ({"id": n} for n in range(50)), max_shard_bytes=500)
    dataset = ttr.TFRecordDataset(f"{url}/ids-*", ID)
    assert ids_of(dataset) == ids_of(ttr.TFRecordDataset(url, ID)) == list(range(50))
    write(dataset.files[0], ({"id": n} for n in range(50, 66)))
    with pytest.raises(ttr.CorruptRecordError, match="replaced"):
        list(dataset)


@only_s3
def test_a_chained_url_reads_inside_an_archive(store, tmp_path):
    shutil.make_archive(store.folder / "all", "zip", write_ids(tmp_path / "shards", [5, 5]))
    store.publish()
    url = f"zip://part-*::{store.url}/all.zip"
    assert ids_of(ttr.TFRecordDataset(url, ID, storage_options={"s3": store.options})) == list(range(10))


@pytest.mark.parametrize(("protocol", "module"), [("s3", "s3fs"), ("gs", "gcsfs")])
def test_a_missing_driver_names_its_package(protocol, module, monkeypatch):
    monkeypatch.delitem(import_module("fsspec.registry")._registry, protocol, raising=False)
    monkeypatch.setitem(sys.modules, module, None)
    options = {"endpoint_url": "http://127.0.0.1:1"}
    for use in ttr.read_records, ttr.TFRecordWriter:
        with pytest.raises(ImportError, match=f"pip install {module}"):
            use(f"{protocol}://bucket/ids", storage_options=options)


@pytest.mark.parametrize("store", ["http", "http-without-ranges"], indirect=True)
@pytest.mark.parametrize("quirk", ["no length", "no tag", "labelled as gzip"])
def test_http_servers_that_say_less_or_more(store, quirk):
    def edit(headers):
        dropped = {"no length": ["Content-Length"], "no tag": ["Etag", "Last-Modified"]}.get(quirk, [])
        added = {"Content-Encoding": "gzip"} if quirk == "labelled as gzip" else {}
        return {name: value for name, value in headers.items() if name not in dropped} | added

    write_ids(store.folder, [20], "gzip")
    store.proxy.edit_headers = edit
    assert ids_of(ttr.TFRecordDataset(f"{store.url}/part-00000", ID)) == list(range(20))


@pytest.mark.parametrize("readme", [False, True])
def test_a_remote_image_folder_with_strays_converts(readme, store, tmp_path):
    for name in "cat/a.PNG", "dog/b.png", "dog/.hidden.png":
        (store.folder / "p[3]" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(store.folder / "p[3]" / name, "PNG")
    for name in ["dog/notes.txt", "README.md"][: 1 + readme]:
        (store.folder / "p[3]" / name).write_text("Some words about these pictures.")
    store.publish()
    url = f"{store.url}/{'p[3]' if store.client else 'p%5B3%5D'}"
    done = ttr.tools.convert(url, tmp_path / "out", storage_options=store.options)
    assert (done.records, done.classes, len(done.skipped)) == (2, ["cat", "dog"], 1 + readme)


@only_s3
def test_another_spelling_of_the_source_is_not_overwritten(store):
    write(store.folder / "t-00000-of-00001", [{"id": 1}])
    store.publish()
    source, alias = f"{store.url}/t-00000-of-00001", store.url.replace("s3://", "s3a://")
    with pytest.raises(ValueError, match="both read and written"):
        ttr.tools.convert(source, f"{alias}/t", shards=2, force=True, storage_options=store.options)
    with pytest.raises(ValueError, match="is the source"):
        ttr.tools.repair(source, f"{alias}/t-00000-of-00001", force=True, storage_options=store.options)
