"""Finding files, and the index cache."""

import gzip
import os
import pickle
import subprocess
import sys

import pytest
from support import ID, ids_of, write, write_ids

import torch_tfrecord as ttr


def test_ways_to_name_files(tmp_path):
    folder = tmp_path / "données [1] 測試"
    paths = [write(folder / f"a-{n:05d}-of-00003", [{"id": n}]) for n in range(3)]
    for sidecar in "a.idx", "a.INDEX", "a.tfindex", "info.json", "notes.txt", "_SUCCESS", ".hidden":
        (folder / sidecar).write_text("not data")
    (folder / "inner").mkdir()
    for files in (
        folder,
        str(folder),
        paths,
        iter(paths),
        folder / "a@3",
        tmp_path / "d*" / "*",
        f"file://{folder}",
    ):
        assert ids_of(ttr.TFRecordDataset(files, ID)) == [0, 1, 2]
    assert ids_of(ttr.TFRecordDataset([paths[2], paths[0]], ID)) == [2, 0]


def test_a_named_file_is_read_whatever_its_name(tmp_path):
    write(tmp_path / "x1", [{"id": 0}])
    for number, name in enumerate(["x[1]", "data.txt", "plain.gz", "y@2"], 1):
        assert ids_of(ttr.TFRecordDataset(write(tmp_path / name, [{"id": number}]))) == [number]


@pytest.mark.parametrize("files", ["missing", "*.tfrecord", "a@2", "."])
def test_no_match_is_an_error(files, tmp_path):
    with pytest.raises(FileNotFoundError):
        ttr.TFRecordDataset(tmp_path / files)


@pytest.mark.posix
def test_a_broken_link_is_not_passed_over(tmp_path):
    write_ids(tmp_path, 2)
    (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError):
        ttr.TFRecordDataset(tmp_path)


def test_compressions_mix_in_one_dataset(tmp_path, engine):
    for number, compression in enumerate([None, "gzip", "ZLIB"]):
        write(tmp_path / str(number), [{"id": number}], compression=compression)
    assert ids_of(ttr.TFRecordDataset(tmp_path)) == [0, 1, 2]
    assert ttr.TFRecordMapDataset(tmp_path)[-1]["id"] == 2


def test_twice_compressed_file_says_so(tmp_path):
    path = write(tmp_path / "data", [{"id": 1}], compression="gzip")
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(ttr.FormatError, match="gzip data within"):
        ttr.TFRecordDataset(path)


def test_the_index_is_cached_and_nothing_is_written_beside_the_data(tmp_path, monkeypatch):
    write_ids(tmp_path, [3, 4])
    before = sorted(tmp_path.iterdir())
    ttr.TFRecordDataset(tmp_path, ID)
    monkeypatch.delattr("torch_tfrecord._formats.catalog.Indexer.read")
    assert ids_of(ttr.TFRecordDataset(tmp_path, ID)) == list(range(7))
    assert sorted(tmp_path.iterdir()) == before


def test_a_stale_index_is_rebuilt_even_with_the_same_size_and_time(tmp_path):
    path = write(tmp_path / "data", [b"a" * 20, b"b" * 20])
    status = path.stat()
    ttr.TFRecordDataset(path, parse=bytes)
    write(path, [b"c" * 56])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert list(ttr.TFRecordDataset(path, parse=bytes)) == [b"c" * 56]


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_damaged_index_is_rebuilt(compression, tmp_path, cache_folder):
    write_ids(tmp_path, 5, compression)
    ttr.TFRecordDataset(tmp_path, ID)
    (entry,) = [path for path in (cache_folder / "indexes").iterdir() if path.is_file()]
    sound = entry.read_bytes()
    for at in range(0, len(sound), 3):
        for damaged in sound[:at], sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :]:
            entry.write_bytes(damaged)
            assert ids_of(ttr.TFRecordDataset(tmp_path, ID)) == list(range(5))


def test_a_damaged_table_is_rebuilt(tmp_path, cache_folder):
    write_ids(tmp_path, [6000, 6000])
    ttr.TFRecordDataset(tmp_path, ID)
    (table,) = [path for path in (cache_folder / "tables").iterdir() if path.is_file()]
    sound = table.read_bytes()
    for damaged in b"", sound[:-8], sound[:800] + sound[808:816] + sound[808:]:
        table.write_bytes(damaged)
        assert ids_of(ttr.TFRecordDataset(tmp_path, ID).batch(4096)) == list(range(12000))


def test_an_unwritable_cache_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCH_TFRECORD_CACHE", str(tmp_path / "file" / "cache"))
    dataset = ttr.TFRecordDataset(write_ids(tmp_path / "data", [9000, 3]), ID)
    assert ids_of(pickle.loads(pickle.dumps(dataset)).batch(4096)) == list(range(9003))


@pytest.mark.slow
def test_processes_build_one_index_together_without_torch(tmp_path):
    write_ids(tmp_path, [5000] * 6)
    code = (
        "import sys, torch_tfrecord as ttr; print(ttr.infer_features(sys.argv[1]));"
        "assert sum(1 for _ in ttr.read_records(sys.argv[1])) == 30000; assert 'torch' not in sys.modules"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", code, tmp_path], stdout=subprocess.PIPE) for _ in range(4)
    ]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert [run.returncode for run in runs] == [0] * 4
    assert ids_of(ttr.TFRecordDataset(tmp_path, ID).batch(4096)) == list(range(30000))


def test_many_files_in_one_batch(tmp_path, engine):
    dataset = ttr.TFRecordDataset(write_ids(tmp_path, [3] * 50), ID)
    assert sorted(ids_of(dataset.shuffle().batch(150))) == list(range(150))


def test_the_working_folder_may_change(tmp_path, monkeypatch):
    monkeypatch.chdir(write_ids(tmp_path, 2))
    dataset = ttr.TFRecordDataset(".", ID)
    monkeypatch.chdir("/")
    assert ids_of(dataset) == [0, 1]


def test_no_file_comes_twice_or_in_a_chance_order(tmp_path):
    write_ids(tmp_path / "a" / "b", [1] * 9)
    for files in tmp_path / "**" / "**", set(map(str, tmp_path.rglob("part-*"))):
        assert ids_of(ttr.TFRecordDataset(files, ID)) == list(range(9))
