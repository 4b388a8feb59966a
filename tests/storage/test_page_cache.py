"""A cold disk changes how bytes are read, and nothing else."""

import itertools
import os
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from support import ID, ids_of, write

import torch_tfrecord as ttr
from torch_tfrecord._engine.running import Meter, pacing
from torch_tfrecord._storage import page_cache, resources
from torch_tfrecord._storage.file_table import FileTable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the page cache is managed on Linux only")

GIB = 1 << 30
FILE_BYTES = 1 << 20


@pytest.fixture
def paths(tmp_path):
    filler = bytes(FILE_BYTES // 256)
    return [
        write(tmp_path / f"{f}", [{"id": 256 * f + n, "x": filler} for n in range(256)]) for f in range(20)
    ]


def bytes_from_disk():
    with open("/proc/self/io") as counts:
        return next(int(line.split()[1]) for line in counts if line.startswith("read_bytes"))


def make_cold(paths):
    for check in True, False:
        for path in paths:
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = bytes_from_disk() if os.path.exists("/proc/self/io") else None
        if check and (before is None or not paths[0].read_bytes() or bytes_from_disk() == before):
            pytest.skip("this file system has no disk whose reads can be counted")


@pytest.mark.slow
@pytest.mark.parametrize("buffer_size", [None, 500])
def test_the_order_is_the_same_cold_warm_and_without_room(paths, buffer_size, engine, monkeypatch):
    def epoch(is_cold):
        dataset = ttr.TFRecordDataset(paths, ID).shuffle(buffer_size, seed=3)
        dataset.set_epoch(0)
        if is_cold:
            make_cold(paths)
        return ids_of(ttr.Loader(dataset, 64))

    cold = epoch(True)
    assert cold == epoch(False) and sorted(cold) == list(range(20 * 256))
    monkeypatch.setattr(page_cache, "cache_room", lambda: FILE_BYTES)
    assert epoch(True) == cold


@pytest.mark.parametrize("fits", [True, False])
def test_the_cache_is_filled_only_where_the_data_fits(paths, fits, engine, monkeypatch):
    monkeypatch.setattr(page_cache, "cache_room", lambda: GIB if fits else 20 * FILE_BYTES)
    loader = ttr.Loader(ttr.TFRecordDataset(paths, ID).shuffle(seed=0), 16, num_threads=0)
    make_cold(paths)
    before, batches, give_up = bytes_from_disk(), iter(loader), time.monotonic() + (30 if fits else 0.3)
    list(itertools.islice(batches, 8))
    while bytes_from_disk() - before < 19 * FILE_BYTES and time.monotonic() < give_up:
        time.sleep(0.01)
    assert (bytes_from_disk() - before >= 19 * FILE_BYTES) == fits


@pytest.mark.parametrize(
    "read",
    [
        lambda ds: next(iter(ttr.Loader(ds.shuffle(seed=0), 8, num_threads=2))),
        lambda ds: list(ttr.Loader(ds.split([0.99, 0.01])[1].shuffle(seed=0), 8)),
        lambda ds: list(ttr.Loader(ds.shuffle(seed=0).shard(5, 64), 8)),
        lambda ds: list(ttr.Loader(ds.select(range(0, ds.num_records, 100)), 4)),
    ],
    ids=["a peek", "a small split", "one rank of many", "a selection in file order"],
)
def test_a_small_share_does_not_load_whole_files(paths, read, monkeypatch):
    loads = []
    monkeypatch.setattr(FileTable, "is_cached", lambda *_: False)
    monkeypatch.setattr(FileTable, "load", lambda _, spans: loads.append(spans))
    dataset = ttr.TFRecordDataset(paths, ID)
    read(dataset)
    assert not loads
    list(ttr.Loader(dataset.shuffle(seed=0), 8))
    assert sum(spans[:, 2].sum() for spans in loads) == sum(map(os.path.getsize, paths))


def test_a_peek_at_cold_files_reads_one_batch(paths, monkeypatch):
    monkeypatch.setattr(FileTable, "is_cached", lambda *_: False)
    loader = ttr.Loader(ttr.TFRecordDataset(paths, ID).shuffle(seed=0), 8, num_threads=2)
    next(iter(loader))
    assert loader.stats().bytes == pytest.approx(8 * FILE_BYTES / 256, rel=0.1)


@pytest.mark.parametrize(("kind", "fills"), [("fuse.gcsfuse", 2), ("tmpfs", 1)])
def test_a_fuse_mount_is_loaded_again_in_each_pass(paths, kind, fills, machine, monkeypatch):
    machine("0::/\n", f"/ {V2}", {})
    device = paths[0].stat().st_dev
    mount = f"9 1 {os.major(device)}:{os.minor(device)} / /data rw - {kind} data rw\n"
    (resources._PROC / "self" / "mountinfo").write_text(mount)
    loads = []
    monkeypatch.setattr(FileTable, "is_cached", lambda table, _: table._portable.is_filled)  # It won't tell.
    monkeypatch.setattr(FileTable, "load", lambda _, spans: loads.append(spans[:, 2].sum()))
    loader = ttr.Loader(ttr.TFRecordDataset(paths, ID).shuffle(seed=0), 8)
    assert len(ids_of(loader)) == len(ids_of(loader))
    assert sum(loads) == fills * sum(map(os.path.getsize, paths))


@pytest.mark.parametrize(
    "view", [lambda ds: ds, lambda ds: ttr.concatenate([ds, ds])], ids=["plain", "concatenated"]
)
def test_a_starved_loop_waits_for_the_fill_but_never_depends_on_it(paths, view, monkeypatch):
    def epoch():
        return ids_of(ttr.Loader(view(ttr.TFRecordDataset(paths, ID)).shuffle(seed=0), 16))

    expected, disk, pauses = epoch(), threading.Event(), []
    monkeypatch.setattr(FileTable, "is_cached", lambda *_: False)
    monkeypatch.setattr(FileTable, "load", lambda *_: disk.wait())
    monkeypatch.setattr(page_cache, "_STEP", FILE_BYTES)
    monkeypatch.setattr(page_cache, "wait", lambda _, seconds: pauses.append(seconds))
    monkeypatch.setattr(pacing, "perf_counter", itertools.accumulate(itertools.cycle([0, 1, 0])).__next__)
    try:
        assert epoch() == expected
    finally:
        disk.set()
    assert len(pauses) > 10 and sum(pauses) > 50 and max(pauses) <= 10


@pytest.mark.parametrize(
    ("waits", "work", "only_copies", "pauses"),
    [
        ([0.01] * 4, 0, True, [0.5] * 4),
        ([60] * 2, 0, True, [10] * 2),
        ([0.01] * 4, 0.02, True, []),
        ([0, 0, 0, 0.07] * 2, 0.02, True, []),  # Threads finish together.
        ([0.01] * 4, 0, False, []),  # The wait is for decoding, which a pause would only delay.
    ],
)
def test_only_a_loop_that_mostly_waits_for_reads_is_paused(waits, work, only_copies, pauses, monkeypatch):
    spent, made = [], []
    monkeypatch.setattr(pacing, "perf_counter", lambda: sum(spent))
    cache = SimpleNamespace(wait_for_fill=made.append)
    for _ in pacing.paced(map(spent.append, waits), cache, Meter(), only_copies):
        spent.append(work)
    assert made == pytest.approx(pauses)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the files of a machine with 64 GiB available, whose cgroups are mounted at `groups`."""
    monkeypatch.setattr(resources, "_PROC", tmp_path)

    def make(cgroup, mount, files):
        files = {f"groups/{name}": text for name, text in files.items()} | {
            "meminfo": f"MemTotal:  99999999 kB\nMemAvailable:   {64 << 20} kB\n",
            "self/cgroup": cgroup,
            "self/mountinfo": f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {mount}\n".format(
                tmp_path / "groups"
            ),
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    return make


V1, V2 = "{} rw shared:9 - cgroup cgroup rw,memory", "{} rw - cgroup2 cgroup2 rw"


def test_room_without_a_limit(machine):
    machine("0::/job\n", f"/ {V2}", {"job/memory.max": "max\n", "job/memory.stat": "anon 5\n"})
    assert resources.cache_room() == 64 * GIB


@pytest.mark.parametrize("name", ["memory.max", "memory.high"])
def test_room_under_an_ancestor_of_version_2(machine, name):
    own = {"job/step/memory.max": 32 * GIB, "job/step/memory.stat": "anon 0\n"}
    statistics = f"anon {2 * GIB}\nfile {5 * GIB}\nshmem {GIB}\n"
    machine("0::/job/step\n", f"/ {V2}", own | {f"job/{name}": 8 * GIB, "job/memory.stat": statistics})
    assert resources.cache_room() == 5 * GIB


def test_room_in_a_container_of_version_1(machine):
    statistics = f"hierarchical_memory_limit {4 * GIB}\ntotal_rss {GIB}\ntotal_cache {GIB}\n"
    files = {"memory.limit_in_bytes": 2**63 - 4096, "memory.stat": statistics}
    machine("5:cpu:/\n4:memory:/docker/abc\n0::/\n", f"/docker/abc {V1}", files)
    assert resources.cache_room() == 3 * GIB


def test_no_room_is_assumed_where_the_system_does_not_say(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_PROC", tmp_path)
    assert resources.cache_room() == 0


def test_cores_follow_a_cgroups_quota(machine, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    machine(
        "0::/job/step\n", f"/ {V2}", {"job/cpu.max": "250000 100000\n", "job/step/cpu.max": "max 100000\n"}
    )
    assert resources.usable_cores() == 3
