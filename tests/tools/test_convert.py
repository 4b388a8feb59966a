import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support import ID, ids_of, plain, write, write_ids

import torch_tfrecord as ttr
from torch_tfrecord import tools


def contents(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes()
        for p in sorted(folder.rglob("*"))
        if p.is_file() and not p.name.endswith((".torch_tfrecord-images", ".classes.json"))
    }


def values(files):
    """An absent key and one without values read alike."""
    return [
        {key: repr(found) for key, found in record.items() if found} for record in tools.head(files, 10**9)
    ]


@pytest.fixture
def pictures(tmp_path):
    rng = np.random.default_rng(0)
    for name in ["cat/a.PNG", "cat/deep/b.JPG", "chien é/c.webp", "chien é/.hidden.png", "loose.png"]:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (8, 9, 3), np.uint8)).save(tmp_path / "in" / name)
    for name in ["cat/Thumbs.db", "cat/fake.jpg", "cat/.DS_Store", "notes.txt"]:
        (tmp_path / "in" / name).write_text("not an image")
    return tmp_path / "in"


def test_image_folders_round_trip_and_strays_are_reported(pictures, tmp_path):
    done = tools.convert(pictures, tmp_path / "new" / "x", shards=2)
    strays = sorted(os.path.basename(line.split(": ")[0]) for line in done.skipped)
    assert (strays, done.classes) == (["Thumbs.db", "fake.jpg", "loose.png", "notes.txt"], ["cat", "chien é"])
    names = ["cat/a.PNG", "cat/deep/b.JPG", "chien é/c.webp"]
    originals = [(pictures / name).read_bytes() for name in names]
    assert [(r["image"][0], r["label"][0]) for r in tools.head(done.paths)] == list(zip(originals, [0, 0, 1]))
    tools.convert(done.paths, tmp_path / "out", to="images", shards=2)
    names = ["cat/00000000_a.png", "cat/00000001_b.jpg", "chien é/00000002_c.webp"]
    assert contents(tmp_path / "out") == dict(zip(names, originals))
    with pytest.raises(FileExistsError):
        tools.convert(done.paths, tmp_path / "out", to="images")


def test_an_image_folder_can_be_a_url(pictures, tmp_path):
    pytest.importorskip("fsspec").filesystem("memory").put(
        str(pictures), f"/{tmp_path.name}/in", recursive=True
    )
    remote = tools.convert(f"memory://{tmp_path.name}/in", tmp_path / "remote")
    assert values(remote.paths) == values(tools.convert(pictures, tmp_path / "local").paths)


def test_names_from_a_file_stay_inside_the_destination(pictures, tmp_path):
    names = ["../../x", "/etc", "..", ".", "a/b", "a\\b", "C:", "nul", "\0", "é" * 300]
    image = (pictures / "loose.png").read_bytes()
    path = write(tmp_path / "a", ({"image": image, "label_name": name, "filename": name} for name in names))
    before = set(tmp_path.rglob("*"))
    tools.convert(path, tmp_path / "out", to="images")
    new = [p for p in set(tmp_path.rglob("*")) - before if p.is_file() and p.name != ".torch_tfrecord-images"]
    assert {p.parent.parent for p in new} == {tmp_path / "out"} and len({p.parent for p in new}) == len(names)


@pytest.mark.parametrize(("name", "file"), [("cifar10", "test_batch.bin"), ("cifar100", "test.bin")])
def test_cifar_round_trips(corpus, tmp_path, name, file):
    (folder,) = (corpus / f"{name}-fake-tfds").iterdir()
    done = tools.convert(folder.parent, tmp_path / "x", split="test")
    ours = ttr.TFRecordDataset(done.paths, done.features).as_tuple("image", "label")
    original = ttr.CifarBinaryDataset(folder, train=False)
    assert plain(list(ours)) == plain([original[n] for n in range(len(original))])
    tools.convert(done.paths, tmp_path / "back" / file, to="cifar")
    assert (tmp_path / "back" / file).read_bytes() == (folder / file).read_bytes()
    label = original.targets[0]
    assert ttr.CifarBinaryDataset(tmp_path / "back", train=False).classes[label] == original.classes[label]


def test_real_pngs_become_cifar_and_others_are_refused(corpus, tmp_path):
    path = corpus / "cifar10-real-png-tfx" / "cifar10_test.tfrecord"
    ours = ttr.CifarBinaryDataset(tools.convert(path, tmp_path / "x", to="cifar", shards=2).paths)
    original = ttr.TFRecordDataset(path, {"image": ttr.ImageFeature(), "label": ID["id"]})
    assert plain([ours[n] for n in range(128)]) == plain(list(original.as_tuple("image", "label")))
    with pytest.raises(ttr.FeatureError, match=r"record 0 at byte offset 0: expected one 32x32"):
        tools.convert(corpus / "imagenet-jpeg-mindspore", tmp_path / "y" / "y", to="cifar")
    assert contents(tmp_path / "y") == {}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_values_come_back(tmp_path, save, engine):
    rng = np.random.default_rng(0)
    arrays = {
        "id": np.arange(9),
        "pixels": rng.integers(0, 256, (9, 4, 5, 3), np.uint8),
        "columns": np.asfortranarray(rng.random((9, 2, 3)).astype(">f4")),
        "double": rng.random(9),
        "big": np.full(9, 2**64 - 1, np.uint64),
        "flag": np.arange(9) > 4,
        "text": np.array(["é", ""] * 4 + ["z"]),
    }
    save(tmp_path / "a.npz", **arrays)
    done = tools.convert(tmp_path / "a.npz", tmp_path / "x", shards=2, shuffle=True, keep_float64=True)
    samples = sorted(plain(list(ttr.TFRecordDataset(done.paths, done.features))), key=lambda s: s["id"])
    assert {key: [sample[key] for sample in samples] for key in arrays} == plain(arrays)


def test_odd_npz_files_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.arange(3000), y=np.arange(4), objects=np.array([{}] * 3))
    for names, message in [(["objects"], "found object"), (["x", "y"], "one length")]:
        with pytest.raises(ttr.FormatError, match=message):
            tools.convert(tmp_path / "a.npz", tmp_path / "x", features=names)
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[20000] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(ttr.CorruptRecordError):
        tools.convert(tmp_path / "a.npz", tmp_path / "x", features=["x"])


@pytest.mark.slow
def test_parquet_round_trips(corpus, cases, tmp_path):
    pytest.importorskip("pyarrow")
    names = ["audioset", "torchdata", "all-types-mindspore", "sequence-gzip-tfx", "cifar10-real-png-tfx/*"]
    paths = [corpus / name for name in names] + sorted((corpus / "taxi-gzip-tfx").iterdir())[:1]
    names = [
        "bytes_nuls",
        "float_specials",
        "int64_extremes",
        "late_key",
        "utf8",
        "empty_lists",
        "kind_unset",
    ]
    for number, path in enumerate(paths + [cases / f"{name}.tfrecord" for name in names]):
        there = tools.convert(path, tmp_path / f"p{number}", to="parquet", shards=2)
        back = tools.convert(there.paths, tmp_path / f"t{number}", shards=3)
        assert values(back.paths) == values(path), path


def test_parquet_types(tmp_path, engine):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = {
        "big": [2**62 + 1, None],
        "image": [{"bytes": b"\0", "path": "a"}, None],
        "objects": [[{"id": 1}, {"id": 2}], []],
        "kind": pa.array(["x", "y"]).dictionary_encode(),
        "time": pa.array([5, 6], pa.timestamp("ms")),
        "matrix": pa.array([[[1, 2], [3, 4]], [[5, 6]]], pa.list_(pa.list_(pa.int8(), 2))),
        "flag": [True, False],
    }
    pq.write_table(pa.table(table), tmp_path / "a")
    assert list(tools.head(tools.convert(tmp_path / "a", tmp_path / "x").paths)) == [
        {"big": [2**62 + 1], "image/bytes": [b"\0"], "image/path": [b"a"], "objects/id": [1, 2],
         "kind": [b"x"], "time": [5], "matrix": [1, 2, 3, 4], "flag": [1]},
        {"objects/id": [], "kind": [b"y"], "time": [6], "matrix": [5, 6], "flag": [0]},
    ]  # fmt: skip
    pq.write_table(pa.table({"x": [[1], [2, None]]}), tmp_path / "a")
    with pytest.raises(ttr.FeatureError, match="row 1: feature 'x'"):
        tools.convert(tmp_path / "a", tmp_path / "y")


def test_a_shuffle_depends_on_the_seed_alone(tmp_path):
    orders = []
    for name, compression, seed in [("a", None, 1), ("b", "gzip", 1), ("c", None, 2)]:
        source = write_ids(tmp_path / name, [3000, 0, 2000], compression)
        done = tools.convert(source, tmp_path / "out" / name, shuffle=True, seed=seed, shards=3)
        orders.append(ids_of(ttr.TFRecordDataset(done.paths, ID).batch(500)))
    assert orders[0] == orders[1] != orders[2] != sorted(orders[0]) == list(range(5000))
    assert len(os.listdir(tmp_path / "out")) == 9


def test_force_replaces_old_shards_but_never_the_source(tmp_path):
    source = write_ids(tmp_path / "in", 9)
    old = tools.convert(source, tmp_path / "out" / "x", shards=3).paths
    tools.index(old, sidecar=True)
    (tmp_path / "out" / "x-notes").write_text("mine")
    with pytest.raises(FileExistsError):
        tools.convert(source, tmp_path / "out" / "x", shards=2)
    with pytest.raises(ValueError, match="both read and written"):
        tools.convert(old, tmp_path / "out" / "x", force=True)
    tools.convert(source, tmp_path / "out" / "x", force=True)
    assert list(contents(tmp_path / "out")) == ["x-00000-of-00001", "x-notes"]


# The process dies as it is about to sync its third shard, which follows the journal and two others.
KILLED = """
import itertools, os, signal
from torch_tfrecord._cli import main
calls = itertools.count()
os.fsync = lambda _: next(calls) == 3 and os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_killed_conversion_resumes_only_as_the_same_job(tmp_path, is_changed):
    source, dest = write_ids(tmp_path / "in", [300, 300], noise=50), tmp_path / "out" / "x"
    options = {"shards": 5, "compression": "gzip", "shuffle": True}
    words = ["convert", source, dest, "--shards=5", "--compression=gzip", "--shuffle", "-j1"]
    assert subprocess.run([sys.executable, "-c", KILLED, *words]).returncode == -9
    report = tools.verify(dest.parent)
    assert (report.files, report.records) == (2, 240)
    assert {fault.reason.partition(":")[0] for fault in report.faults} == {"it is missing"}
    with pytest.raises(FileExistsError, match="another source or options"):
        tools.convert(source, dest, seed=1, **options)
    if is_changed:
        write_ids(source, [300, 300], noise=51)
        with pytest.raises(FileExistsError):
            tools.convert(source, dest, **options)
    assert tools.convert(source, dest, force=is_changed, **options).resumed == (0 if is_changed else 2)
    tools.convert(source, tmp_path / "whole" / "x", **options)
    assert contents(dest.parent) == contents(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("to", ["tfrecord", "parquet"])
def test_no_room_to_write_is_a_clear_error(tmp_path, to):
    pytest.importorskip("resource"), pytest.importorskip("pyarrow")
    script = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9000, 9000)); import torch_tfrecord._cli as c; "
    )
    words = ["convert", write_ids(tmp_path / "in", 99, noise=9000), tmp_path / "out" / "x", "--to", to]
    done = subprocess.run([sys.executable, "-c", script + "c.main()", *words], capture_output=True, text=True)
    assert (
        done.returncode == 1 and done.stderr.startswith("Error: cannot write") and "make room" in done.stderr
    )
    assert "Traceback" not in done.stderr and contents(tmp_path / "out") == {}


@pytest.mark.slow
def test_a_dask_cluster_writes_the_same_bytes(pictures, tmp_path):
    distributed = pytest.importorskip("distributed")
    pytest.importorskip("pyarrow")
    from test_cli import run

    source = write_ids(tmp_path / "records", [300, 0, 200], "gzip", noise=20)
    jobs = [
        (source, "--shuffle"),
        (source, "--compression=zlib"),
        (source, "--to=parquet"),
        (pictures, "--shuffle"),
    ]
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, local_directory=str(tmp_path),
        env={"TORCH_TFRECORD_CACHE": str(tmp_path / "their-cache")},
    ) as cluster:  # fmt: skip
        there = ("--scheduler", cluster.scheduler_address)
        for name, where in [("dask", there), ("local", ())]:
            for number, (path, option) in enumerate(jobs):
                run("convert", path, tmp_path / name / str(number), "--shards=4", option, *where)
        assert "500 intact records" in run("verify", source, *there)
        assert "500 records in 4 files" in run("index", tmp_path / "dask" / "0@4", *there)
    assert (
        contents(tmp_path / "dask") == contents(tmp_path / "local") and len(contents(tmp_path / "dask")) == 16
    )
    assert any((tmp_path / "their-cache" / "indexes").iterdir())


TENSORFLOW = """
import json, sys, tensorflow as tf
spec = {"image": tf.io.FixedLenFeature((), tf.string), "label": tf.io.FixedLenFeature((), tf.int64)}
found = []
for kind in ["", "GZIP", "ZLIB"]:
    for record in tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(f"{sys.argv[1]}/x{kind}-*")), kind):
        sample = tf.io.parse_single_example(record, spec)
        image = tf.reshape(tf.io.decode_raw(sample["image"], tf.uint8), (32, 32, 3))
        found.append([tf.transpose(image, (2, 0, 1)).numpy().tolist(), int(sample["label"])])
print(json.dumps(found))
"""


@pytest.mark.slow
def test_tensorflow_reads_the_shards(corpus, tmp_path, tensorflow_python):
    for kind in ["", "GZIP", "ZLIB"]:
        tools.convert(corpus / "cifar10-fake-tfds", tmp_path / f"x{kind}", compression=kind, shards=2)
    done = subprocess.run([tensorflow_python, "-c", TENSORFLOW, tmp_path], capture_output=True, check=True)
    original = ttr.CifarBinaryDataset(corpus / "cifar10-fake-tfds")
    assert json.loads(done.stdout) == plain([list(original[n]) for n in range(10)]) * 3


def picture_records(path, classes):
    stream = io.BytesIO()
    Image.new("RGB", (4, 4)).save(stream, "PNG")
    return write(path, [{"image": stream.getvalue(), "label": n, "label_name": name} for n, name in classes])


@pytest.mark.parametrize("name", ["20240101_120000.jpg", "000000000001.jpg"])
@pytest.mark.parametrize("converted_before", [False, True])
def test_force_never_removes_the_users_own_images(name, converted_before, tmp_path):
    source, out = picture_records(tmp_path / "data", [(0, "cat"), (1, "dog")]), tmp_path / "out"
    if converted_before:
        tools.convert(source, out, to="images")
    (out / "cat").mkdir(parents=True, exist_ok=True)
    (out / "cat" / name).write_bytes(b"mine")
    before = contents(out)
    with pytest.raises(FileExistsError, match="no conversion to here wrote it"):
        tools.convert(source, out, to="images", force=True)
    assert contents(out) == before


@pytest.mark.posix
def test_force_replaces_converted_images_and_follows_no_link(tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    tools.convert(picture_records(tmp_path / "data", [(0, "cat"), (1, "dog")]), out, to="images")
    elsewhere.mkdir()
    (elsewhere / "00000000.png").write_bytes(b"mine")
    (out / "link").symlink_to(elsewhere)
    tools.convert(picture_records(tmp_path / "data", [(0, "owl")]), out, to="images", force=True)
    assert sorted(path.name for path in out.glob("[!.]*")) == ["link", "owl"]
    assert contents(elsewhere) == {"00000000.png": b"mine"}


def test_classes_that_share_a_name_stay_apart(tmp_path):
    source = picture_records(tmp_path / "data", [(134, "crane"), (1, "owl"), (517, "crane"), (1, "owl")])
    tools.convert(source, tmp_path / "out", to="images", shards=2)
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["crane-134", "crane-517", "owl"]


def test_a_bare_bucket_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = tools.convert(write(tmp_path / "data", [{"id": 1}]), "memory://bare-bucket")
    assert done.paths == ["memory://bare-bucket/data-00000-of-00001"] and os.listdir() == ["data"]
    with pytest.raises(IsADirectoryError):
        ttr.TFRecordWriter("s3://data", storage_options={"endpoint_url": "http://127.0.0.1:1"})


def test_a_dotted_column_name_is_no_path(tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pa.table({"a.b": [1], "a": [{"b": 2}]}), tmp_path / "table")
    done = tools.convert(tmp_path / "table", tmp_path / "out", features=["a.b"])
    assert list(tools.head(done.paths)) == [{"a.b": [1]}]
