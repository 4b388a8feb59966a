"""Local files stay open between reads, within the process's limit, and a changed one still raises."""

import ctypes
import gc
import multiprocessing
import os
import shutil
import struct
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from support import ID, ids_of, resources, write, write_ids
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

pytestmark = pytest.mark.slow

resource = pytest.importorskip("resource")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it counts opens with inotify")


@contextmanager
def counting_opens(folder):
    """Gives a list that, afterwards, has the name of a file for each time that it was opened."""
    libc, opened, closed, names = ctypes.CDLL(None), 0x20, 0x10, []
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        # Closes are watched too, because equal events in a row are merged.
        assert libc.inotify_add_watch(events.fileno(), os.fsencode(folder), opened | closed) > 0
        yield names
        while data := events.read(1 << 16):
            at = 0
            while at < len(data):
                _, kind, _, size = struct.unpack_from("iIII", data, at)
                names += [data[at + 16 : at + 16 + size]] * (kind == opened)
                at += 16 + size


@contextmanager
def descriptor_limit(limit):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def limit_with_room_for(files):
    gc.collect()
    return descriptor_limit(2 * (len(os.listdir("/dev/fd")) + files))


def open_from(first):
    return {n for n in os.listdir("/dev/fd") if int(n) >= first and os.path.exists(f"/dev/fd/{n}")}


@pytest.fixture
def shards(tmp_path):
    write_ids(tmp_path, [50] * 60)
    return tmp_path


ALL = list(range(3000))


@linux_only
@pytest.mark.parametrize("buffer_size", [None, 200])
def test_each_shard_is_opened_once_in_every_epoch(shards, buffer_size, engine):
    loader = ttr.Loader(ttr.TFRecordDataset(shards, ID).shuffle(buffer_size, seed=0), 32, num_threads=1)
    assert sorted(ids_of(loader)) == ALL
    for _ in range(2):
        with counting_opens(shards) as names:
            assert sorted(ids_of(loader)) == ALL
        assert len(names) == len(set(names)) == 60


@linux_only
def test_random_access_keeps_files_until_the_dataset_goes(shards, engine):
    gc.collect()
    before, dataset = resources(), ttr.TFRecordMapDataset(shards)
    assert resources() <= before
    with counting_opens(shards) as names:
        assert sorted(ids_of(DataLoader(dataset, 32, shuffle=True))) == ALL
    assert len(names) == 60
    del dataset
    gc.collect()
    assert resources() <= before


@linux_only
def test_a_pass_moves_through_more_shards_than_fit(shards, engine):
    loader = ttr.Loader(ttr.TFRecordDataset(shards, ID), 2, num_threads=1)
    with limit_with_room_for(8), counting_opens(shards) as names:
        assert ids_of(loader) == ALL
    assert len(names) <= 3 * 60


@pytest.mark.parametrize("room", [0, 1, 20])
def test_half_of_the_limit_is_left_to_the_program(shards, room, engine, monkeypatch):
    # No filling of the page cache, whose threads would each have files open for a moment.
    monkeypatch.setattr("torch_tfrecord._storage.page_cache.cache_room", lambda: 0)
    loader = ttr.Loader(ttr.TFRecordDataset(shards, ID).shuffle(seed=0), 100, num_threads=0)
    with limit_with_room_for(room):
        half, seen = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, []
        before = open_from(half)
        for batch in loader:
            seen += ids_of([batch])
            assert open_from(half) <= before
    assert sorted(seen) == ALL


def test_a_program_that_has_most_of_its_files_open_already(shards, engine):
    loader = ttr.Loader(ttr.TFRecordDataset(shards, ID).shuffle(seed=0), 100, num_threads=2)
    with descriptor_limit(len(os.listdir("/dev/fd")) + 100), ExitStack() as held:
        for _ in range(88):
            held.enter_context(open(os.devnull))
        assert sorted(ids_of(loader)) == ALL


def test_threads_and_datasets_share_a_few_descriptors(shards, engine):
    datasets = [ttr.TFRecordMapDataset(shards, ID) for _ in range(2)]

    def read(number):
        wanted = [(number + 371 * step) % 3000 for step in range(1500)]
        parts = [datasets[number % 2].__getitems__(wanted[at : at + 10]) for at in range(0, 1500, 10)]
        return [int(sample["id"]) for part in parts for sample in part] == wanted

    with limit_with_room_for(6), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(read, range(4)))


_inherited = []


def read_inherited():
    return sorted(ids_of(ttr.Loader(_inherited[0].shuffle(seed=1), 64)))


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_fork_in_the_middle_of_reads(shards, engine):
    _inherited[:] = [dataset := ttr.TFRecordDataset(shards, ID)]
    stop, passes = threading.Event(), []

    def keep_reading():
        while not stop.is_set() or not passes:
            passes.append(sorted(ids_of(ttr.Loader(dataset.shuffle(seed=len(passes)), 64))) == ALL)

    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(keep_reading)
        try:
            for _ in range(3):
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                    assert pool.submit(read_inherited).result(60) == ALL
        finally:
            stop.set()
            _inherited.clear()
        reading.result()
    assert all(passes)


CHANGES = {
    "cut": lambda path, other: os.truncate(path, 100),
    "emptied": lambda path, other: os.truncate(path, 0),
    "overwritten": lambda path, other: (shutil.copyfile(other, path), os.utime(path, ns=(0, 1))),
    "replaced": lambda path, other: other.replace(path),
    "removed": lambda path, other: path.unlink(),
    "swapped": lambda path, other: (path.rename(path.with_name("old")), other.rename(path)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("room", [0, 100])
def test_a_file_that_changes_while_it_is_kept_or_mapped(tmp_path, change, room, engine):
    def records(first):
        return [{"id": first + n, "x": bytes(100)} for n in range(300)]

    paths = [write(tmp_path / f"{n}", records(1000 + 300 * n)) for n in range(4)]
    other = write(tmp_path / "other", records(5000))
    loader = ttr.Loader(ttr.TFRecordDataset(paths, ID, on_error="skip").shuffle(seed=0), 16, num_threads=0)
    with limit_with_room_for(room):
        seen, batches = ids_of(loader), iter(loader)
        seen += ids_of([next(batches), next(batches)])
        CHANGES[change](paths[2], other)
        with pytest.raises(ttr.CorruptRecordError, match="2: the file was cut, replaced or removed"):
            for batch in batches:
                seen += ids_of([batch])
    assert max(seen) < 5000


def test_chmod_and_a_new_link_change_nothing(tmp_path, engine):
    path = write(tmp_path / "data", [{"id": n} for n in range(1000)])
    batches = iter(ttr.Loader(ttr.TFRecordDataset(path, ID).shuffle(seed=0), 10, num_threads=0))
    first = ids_of([next(batches)])
    path.chmod(0o400)
    os.link(path, tmp_path / "link")
    assert sorted(first + ids_of(batches)) == list(range(1000))
