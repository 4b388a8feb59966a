"""The cache folder: private, capped, and never more than a saving of time."""

import gc
import json
import os
import pickle
import shutil
import stat
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from click.testing import CliRunner
from support import write

import torch_tfrecord as ttr
from torch_tfrecord import tools
from torch_tfrecord._cli import main

TOKENS = {"tokens": ttr.VarLenFeature("int64")}


@pytest.fixture
def make(tmp_path):
    """Files of 20,000 records, whose index takes 160 kB."""
    content = write(tmp_path / "seed", [{"tokens": [n] * (n % 3 + 1)} for n in range(100)]).read_bytes()

    def make(name):
        (tmp_path / name).write_bytes(content * 200)
        return tmp_path / name

    return make


def entries(cache_folder, kind="*"):
    return {path for path in cache_folder.glob(f"{kind}/{'?' * 32}") if path.parent.name != "leases"}


def indexed(path, cache_folder, age=0):
    """Indexes a file, and gives its entry."""
    before = entries(cache_folder, "indexes")
    tools.index(path)
    gc.collect()
    (entry,) = entries(cache_folder, "indexes") - before
    os.utime(entry, (time.time() - age,) * 2)
    return entry


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def test_what_has_gone_unused_longest_leaves_first(make, cache_folder, monkeypatch):
    monkeypatch.setenv("TORCH_TFRECORD_CACHE_BYTES", "600000")
    paths = [make(name) for name in "abcd"]
    first, second, third = (indexed(path, cache_folder, age) for path, age in zip(paths, (900, 800, 700)))
    tools.index(paths[0])
    fourth = indexed(paths[3], cache_folder)
    assert not second.exists() and entries(cache_folder) == {first, third, fourth}


def test_the_cache_stays_under_its_cap(make, cache_folder, monkeypatch):
    monkeypatch.setenv("TORCH_TFRECORD_CACHE_BYTES", "2000000")
    for number in range(12):
        assert len(ttr.TFRecordDataset(make(f"{number}"), TOKENS).lengths("tokens")) == 20_000
        gc.collect()
        assert sum(path.stat().st_size for path in entries(cache_folder)) <= 2_000_000


def test_entries_of_deleted_files_leave_by_themselves(make, cache_folder):
    for number in range(12):
        path = make(f"{number}")
        assert ttr.TFRecordDataset(path, TOKENS).pack({"tokens": 64}).num_records
        path.unlink()
        gc.collect()
    assert len(entries(cache_folder, "plans")) <= 3 and len(entries(cache_folder, "indexes")) <= 3


def test_what_this_process_uses_stays_whatever_the_cap(make, cache_folder, monkeypatch):
    monkeypatch.setenv("TORCH_TFRECORD_CACHE_BYTES", "0")
    dataset = ttr.TFRecordDataset(make("a"), TOKENS)
    used = entries(cache_folder)
    tools.index(make("b"))
    gc.collect()
    assert tools.cache(prune=True).freed and entries(cache_folder) == used and len(used) == 2
    del dataset
    gc.collect()
    assert tools.cache(prune=True).in_use == 0 and not entries(cache_folder)


@pytest.mark.slow
def test_what_another_process_uses_stays_until_it_dies(make, cache_folder):
    code = """
        import sys, torch_tfrecord as ttr
        dataset = ttr.TFRecordDataset(sys.argv[1])
        print("open", flush=True)
        sys.stdin.read()
    """
    with run_python(code, make("a"), stdin=subprocess.PIPE) as other:
        assert other.stdout.readline() == "open\n"
        assert tools.cache(max_bytes=0).freed == 0 and len(entries(cache_folder)) == 2
        other.kill()
    assert tools.cache(max_bytes=0).freed > 0 and not entries(cache_folder)
    assert not list((cache_folder / "leases").iterdir())


def test_the_command_lists_and_prunes_only_what_is_ours(make, cache_folder):
    kept, gone = indexed(make("a"), cache_folder), indexed(path := make("b"), cache_folder)
    path.unlink()
    (outdated := kept.with_name("0" * 32)).write_bytes(b"TTRINDEX of an earlier release")
    (users := kept.with_name("notes.txt")).write_text("mine")
    assert json.loads(CliRunner().invoke(main, ["cache", "--json"]).output)["entries"]["indexes"] == 3
    assert "Freed 167,936 bytes" in CliRunner().invoke(main, ["cache", "--prune"]).output
    assert [each.exists() for each in (kept, gone, outdated, users)] == [True, False, False, True]
    assert CliRunner().invoke(main, ["cache", "--max-bytes", "0"]).exit_code == 0
    assert not kept.exists() and users.exists()


def test_a_cap_that_is_no_number_is_named(make, monkeypatch):
    monkeypatch.setenv("TORCH_TFRECORD_CACHE_BYTES", "lots")
    with pytest.raises(ValueError, match="TORCH_TFRECORD_CACHE_BYTES must be a number of bytes"):
        ttr.TFRecordDataset(make("a"), TOKENS)


@pytest.mark.posix
def test_no_other_user_can_read_what_is_cached(tmp_path, cache_folder):
    (cache_folder / "indexes").mkdir(0o755)  # As an earlier release left it.
    path = write(tmp_path / "data", [{"tokens": [n]} for n in range(9000)], compression="gzip")
    dataset = ttr.TFRecordDataset(path, TOKENS, cache=ttr.ShardCache(max_bytes=2**30))
    assert len(list(dataset.pack({"tokens": 1000}))) == 9
    folders = {file.parent for file in cache_folder.rglob("*") if file.is_file()}
    assert {folder.name for folder in folders} >= {"indexes", "tables", "scans", "columns", "plans", "blocks"}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in folders} == {0o700}


def test_the_cache_can_be_deleted_before_any_file_in_it_is_opened(make, cache_folder, monkeypatch):
    path, real_open, left = make("a"), open, 0

    def deleting_open(name, *arguments, **options):
        nonlocal left
        if str(name).startswith(str(cache_folder)) and (left := left - 1) == 0:
            shutil.rmtree(cache_folder, ignore_errors=True)
        return real_open(name, *arguments, **options)

    monkeypatch.setattr("builtins.open", deleting_open)
    for moment in range(1, 1000):
        shutil.rmtree(cache_folder, ignore_errors=True)
        left = moment
        assert ttr.TFRecordDataset(path, TOKENS).lengths("tokens").sum() == 200 * 199
        if left > 0:
            break
    assert 10 < moment < 999


@pytest.mark.slow
@pytest.mark.posix
def test_a_disk_that_fills_up_costs_only_time(tmp_path, cache_folder):
    path = write(tmp_path / "data", [{"tokens": np.arange(1000) + n} for n in range(1500)])
    code = """
        import resource, sys, torch_tfrecord as ttr
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        print(ttr.TFRecordDataset(sys.argv[1]).column("tokens").sum())
    """
    with run_python(code, path) as reader:
        assert int(reader.stdout.read()) == (np.arange(1000) + np.arange(1500)[:, None]).sum()
    assert not list(cache_folder.rglob("*.tmp"))


@pytest.mark.posix
def test_a_pickled_view_outlives_the_cache(make, cache_folder):
    packs = ttr.TFRecordDataset(make("a"), TOKENS).pack({"tokens": 512})
    pickled = pickle.dumps(packs)
    shutil.rmtree(cache_folder)
    assert [pack["tokens"].tolist() for pack in pickle.loads(pickled)] == [
        p["tokens"].tolist() for p in packs
    ]
