"""The scan's cache and sidecars: made once, checked, and rebuilt rather than trusted."""

import logging
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import write
from view_support import flip_byte, samples, write_shards

import torch_tfrecord as ttr
from torch_tfrecord import tools
from torch_tfrecord._cli import main

SPEC = {
    "score": ttr.FixedLenFeature((), "int64"),
    "steps": {"action": ttr.VarLenFeature("float32"), "frame": ttr.VarLenFeature("bytes")},
}
LENGTHS = [n % 4 + 1 for n in range(30)]
RECORDS = [
    {"score": n, "steps": {"action": [n] * steps, "frame": [b"%03d" % n * 2000] * steps}}
    for n, steps in enumerate(LENGTHS)
]


@pytest.fixture
def folder(tmp_path):
    return write_shards(tmp_path / "data", RECORDS, SPEC)


@pytest.fixture
def scanned(caplog):
    """Tells how many files were read by each scan since it was last asked."""
    caplog.set_level(logging.INFO, "torch_tfrecord")

    def counts():
        found = [entry.args[0] for entry in caplog.records if entry.msg.startswith("Scanning")]
        caplog.clear()
        return found

    return counts


def windows_of(files, **options):
    return ttr.TFRecordDataset(files, SPEC, **options).windows({"steps": [0, 1]})


def test_one_read_serves_all_fields_and_later_runs(folder, scanned):
    expected = samples(windows_of(folder))
    assert scanned() == [3]
    assert samples(windows_of(folder)) == expected
    assert ttr.TFRecordDataset(folder, SPEC).lengths("steps/frame").tolist() == LENGTHS
    assert scanned() == []


def test_a_scan_that_failed_goes_on_from_the_files_that_it_finished(folder, scanned):
    ttr.TFRecordDataset(folder / "part-00001", SPEC).column("score")
    flip_byte(folder / "part-00002", b"025025")
    with pytest.raises(ttr.CorruptRecordError, match="part-00002: record 5 "):
        ttr.TFRecordDataset(folder, SPEC).column("score")
    flip_byte(folder / "part-00002", b"125025")
    assert ttr.TFRecordDataset(folder, SPEC).column("score").tolist() == list(range(30))
    assert scanned() == [1, 2, 1]


def test_a_rewritten_file_is_scanned_again(folder, scanned):
    ttr.TFRecordDataset(folder, SPEC).column("score")
    write(folder / "part-00000", RECORDS[:10][::-1], SPEC)
    assert ttr.TFRecordDataset(folder, SPEC).column("score")[:3].tolist() == [9, 8, 7]
    assert scanned() == [3, 1]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-40] + b"\xee" * 40, lambda _: b""]
)
def test_damaged_cache_entries_are_rebuilt(folder, cache_folder, damage):
    expected = samples(windows_of(folder))
    entries = [path for name in ("scans", "columns", "plans") for path in cache_folder.rglob(f"{name}/*")]
    assert len(entries) > 6
    for path in filter(Path.is_file, entries):
        path.write_bytes(damage(path.read_bytes()))
    assert samples(windows_of(folder)) == expected


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.posix
def test_a_sidecar_spares_another_machine_the_scan(folder, tmp_path, cache_folder, scanned, elsewhere):
    expected, place = samples(windows_of(folder)), tmp_path / "indexes" if elsewhere else None
    where = ["--folder", str(place)] if place else ["--sidecar"]
    result = CliRunner().invoke(main, ["index", str(folder), *where, "--field", "steps", "--field", "score"])
    assert result.output.count(".scan.index\n") == 3
    sidecar = (place or folder) / "part-00000.scan.index"
    assert sidecar.stat().st_size < (folder / "part-00000").stat().st_size / 10
    shutil.rmtree(cache_folder)
    scanned()
    dataset = ttr.TFRecordDataset(folder, SPEC, index=place)
    assert dataset.column("steps/action").tolist() == [record["steps"]["action"] for record in RECORDS]
    assert samples(windows_of(folder, index=place)) == expected and scanned() == []


@pytest.mark.parametrize("fault", ["stale", "damaged"])
@pytest.mark.posix
def test_a_wrong_sidecar_is_reported_and_not_believed(folder, cache_folder, fault):
    tools.index(folder, sidecar=True, fields=["score"])
    shutil.rmtree(cache_folder)
    sidecar, other = folder / "part-00001.scan.index", folder / "part-00002.scan.index"
    data = sidecar.read_bytes()
    sidecar.write_bytes(
        other.read_bytes() if fault == "stale" else data[: len(data) // 2].ljust(len(data), b"\x07")
    )
    with pytest.warns(UserWarning, match=r"part-00001\.scan\.index is not a scan of"):
        assert ttr.TFRecordDataset(folder, SPEC).column("score").tolist() == list(range(30))


@pytest.mark.parametrize("way", ["in place", "moved in", "in a copy"])
def test_a_sidecar_does_not_outlive_an_edit_of_the_same_size(way, tmp_path):
    def content(labels):
        return write(tmp_path / "draft", [{"label": n, "pixels": bytes(3000)} for n in labels]).read_bytes()

    labels = [n % 10 for n in range(1000)]
    (folder := tmp_path / "data").mkdir()
    (folder / "train").write_bytes(content(labels))
    tools.index(folder, sidecar=True, fields=["label"])
    if way == "in a copy":
        folder = shutil.copytree(folder, tmp_path / "copy")
    labels[101] = 7
    edited = content(labels)
    if way == "moved in":
        os.utime(tmp_path / "draft", (0, 0))
        os.replace(tmp_path / "draft", folder / "train")
    else:
        (folder / "train").write_bytes(edited)
    assert ttr.TFRecordDataset(folder).column("label").tolist() == labels


def test_the_sidecars_of_a_copied_folder_still_spare_the_scan(folder, tmp_path, scanned):
    tools.index(folder, sidecar=True, fields=["score"])
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert ttr.TFRecordDataset(copy, SPEC).column("score").tolist() == list(range(30)) and scanned() == []


def test_one_scan_of_compressed_files_serves_every_small_field(tmp_path, scanned, cache_folder):
    path = write(tmp_path / "data", RECORDS, SPEC, compression="gzip")
    dataset = ttr.TFRecordDataset(path, SPEC)
    assert dataset.column("score").tolist() == list(range(30)) and scanned() == [1]
    assert dataset.column("steps/action").tolist() == [record["steps"]["action"] for record in RECORDS]
    assert dataset.lengths("steps/frame").tolist() == LENGTHS and scanned() == []
    assert sum(path.stat().st_size for path in cache_folder.glob("scans/*") if path.is_file()) < 6000


def test_an_unknown_field_is_named(folder):
    with pytest.raises(ttr.FeatureError, match=r"'step'.*steps/action"):
        tools.index(folder, fields=["step"])


@pytest.mark.slow
def test_workers_with_caches_of_their_own_scan_for_this_machine(folder, tmp_path, scanned, monkeypatch):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with monkeypatch.context() as patch:
            patch.setenv("TORCH_TFRECORD_CACHE", str(tmp_path / "theirs"))
            executor.submit(int).result()
        tools.index(folder, fields=SPEC, executor=executor)
    assert windows_of(folder).num_records == sum(LENGTHS) and scanned() == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Remote files")
def test_a_remote_scan_says_what_it_downloads_and_a_sidecar_avoids_that(make_store, cache_folder):
    store = make_store("s3")
    write_shards(store.folder, RECORDS, SPEC)
    size = store.publish()
    with pytest.warns(UserWarning, match="Downloading 441kB to scan 3 remote files"):
        windows_of(store.url, storage_options=store.options)
    tools.index(store.url, sidecar=True, fields=SPEC, storage_options=store.options)
    shutil.rmtree(cache_folder)
    store.proxy.forget()
    assert windows_of(store.url, storage_options=store.options).num_records == sum(LENGTHS)
    assert store.proxy.bytes_sent < size / 4
