"""Writers and conversions that are interrupted, forked, doubled or pointed at the wrong thing."""

import errno
import gc
import os
import stat
import subprocess
import sys
import tempfile
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import fsspec
import pytest
from support import write, write_ids

import torch_tfrecord as ttr
from torch_tfrecord import compat, tools
from torch_tfrecord._storage import claims, drafts
from torch_tfrecord._storage.drafts import Draft


@pytest.fixture(params=["disk", "store"])
def folder(request, tmp_path):
    return str(tmp_path / "out") if request.param == "disk" else f"memory://{uuid.uuid4().hex}/out"


def names_in(folder):
    return sorted(map(os.path.basename, fsspec.core.url_to_fs(folder)[0].find(folder)))


def as_another_process():
    """Claims made from now on know nothing of the earlier ones but what the file system tells."""
    claims._open.clear()


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_nothing_is_published_after_an_exception_in_write(error, tmp_path, monkeypatch):
    class Failing:
        def compress(self, _):
            raise error

    monkeypatch.setattr(zlib, "compressobj", lambda **_: Failing())
    writer = ttr.TFRecordWriter(tmp_path / "data", compression="gzip")
    with pytest.raises(error):
        writer.write(b"record")
    with pytest.raises(OSError, match="earlier write failed"):
        writer.close()
    assert not os.listdir(tmp_path)


def test_a_dropped_compat_writer_publishes_unless_its_last_write_raised(tmp_path):
    sound, failed = compat.TFRecordWriter(tmp_path / "sound"), compat.TFRecordWriter(tmp_path / "failed")
    sound.write({"label": (7, "int")})
    sound.file.flush()
    size = sound.file.tell()
    with pytest.raises(KeyError):
        failed.write({"label": (7, "integer")})
    with pytest.warns(UserWarning, match="never closed, and an exception may have cut it short"):
        del sound, failed
        gc.collect()
    assert not (tmp_path / "failed").exists() and os.path.getsize(tmp_path / "sound") == size


@pytest.mark.slow
def test_a_forked_child_neither_flushes_nor_publishes(tmp_path):
    program = """
import os, sys, torch_tfrecord as ttr
with ttr.TFRecordWriter(sys.argv[1]) as writer:
    writer.write(b"before")
    if not os.fork():
        try:
            writer.close()
        except RuntimeError:
            sys.exit(0)
        os._exit(1)
    assert os.wait()[1] == 0 and not os.path.exists(sys.argv[1])
    writer.write(b"after")
"""
    subprocess.run([sys.executable, "-W", "error", "-c", program, tmp_path / "data"], check=True)
    assert list(ttr.read_records(tmp_path)) == [b"before", b"after"]


@pytest.mark.parametrize("shard_bytes", [None, 1])
def test_in_one_process_the_earlier_writer_gives_way(folder, shard_bytes):
    earlier = ttr.TFRecordWriter(f"{folder}/x", max_shard_bytes=shard_bytes)
    earlier.write(b"earlier")
    with ttr.TFRecordWriter(f"{folder}/x", max_shard_bytes=shard_bytes) as later:
        later.write(b"later")
        with pytest.raises(FileExistsError, match="another writer"):
            earlier.close()
    assert list(ttr.read_records(folder)) == [b"later"] and len(names_in(folder)) == 1


@pytest.mark.parametrize("shard_bytes", [None, 1])
def test_of_two_processes_one_is_refused(folder, shard_bytes):
    first = ttr.TFRecordWriter(f"{folder}/x", max_shard_bytes=shard_bytes)
    first.write(b"first")
    as_another_process()
    with (
        pytest.raises(FileExistsError, match="another writer"),
        ttr.TFRecordWriter(f"{folder}/x", max_shard_bytes=shard_bytes) as second,
    ):
        second.write(b"second")
        first.close()
    first.close()
    assert list(ttr.read_records(folder)) == [b"first"] and len(names_in(folder)) == 1


def test_a_writer_is_refused_while_another_uploads(monkeypatch):
    folder, publish = f"memory://{uuid.uuid4().hex}", Draft.publish

    def publish_after_a_rival(draft, path, options):
        if path.endswith("00000-of-00002"):
            as_another_process()
            with pytest.raises(FileExistsError, match="no longer running"):
                write(f"{folder}/x", [b"rival"], max_shard_bytes=1)
        publish(draft, path, options)

    monkeypatch.setattr(Draft, "publish", publish_after_a_rival)
    monkeypatch.setattr(claims.time, "sleep", float)
    write(f"{folder}/x", [b"a", b"b"], max_shard_bytes=1)
    assert list(ttr.read_records(folder)) == [b"a", b"b"] and len(names_in(folder)) == 2


class Meanwhile(ThreadPoolExecutor):
    """Calls a function just before its first task."""

    def __init__(self, function):
        super().__init__(1)
        self.pending = [function]

    def submit(self, task, *arguments):
        if self.pending:
            self.pending.pop()()
        return super().submit(task, *arguments)


@pytest.mark.parametrize("force", [False, True])
def test_of_two_conversions_one_is_refused(folder, force, tmp_path, monkeypatch):
    monkeypatch.setattr(claims.time, "sleep", float)
    sources, refused = [write_ids(tmp_path / "a", 4), write_ids(tmp_path / "b", 6)], []
    tools.index(sources)

    def convert(number, **options):
        as_another_process()
        try:
            tools.convert(sources[number], f"{folder}/x", shards=2, **options)
        except FileExistsError:
            refused.append(number)

    with Meanwhile(lambda: convert(1, force=force)) as executor:
        convert(0, executor=executor)
    assert refused == [0 if force and "://" in folder else 1]
    assert list(ttr.read_records(folder)) == list(ttr.read_records(sources[1 - refused[0]]))
    assert len(names_in(folder)) == 2


def test_a_new_set_replaces_the_old_one_and_its_sidecars(folder):
    write(f"{folder}/x", [b"old"] * 3, max_shard_bytes=1)
    write(f"{folder}/x-other", [b"other"], max_shard_bytes=1)
    tools.index(f"{folder}/x-0*", sidecar=True)
    with pytest.warns(UserWarning, match="3 older shards"):
        write(f"{folder}/x", [b"new"], max_shard_bytes=1)
    assert names_in(folder) == ["x-00000-of-00001", "x-other-00000-of-00001"]


@pytest.mark.parametrize("old_count", [2, 3])
def test_a_close_that_fails_midway_leaves_no_new_shard(folder, old_count, monkeypatch):
    write(f"{folder}/x", [b"old"] * old_count, max_shard_bytes=1)
    publish = Draft.publish

    def fail_on_the_last(draft, path, options):
        if path.endswith("00002-of-00003"):
            raise OSError("the disk is gone")
        publish(draft, path, options)

    monkeypatch.setattr(Draft, "publish", fail_on_the_last)
    with pytest.raises(OSError, match="disk is gone"):
        write(f"{folder}/x", [b"new"] * 3, max_shard_bytes=1)
    if "://" in folder and old_count == 3:
        assert not names_in(folder)
    else:
        assert list(ttr.read_records(folder)) == [b"old"] * old_count and len(names_in(folder)) == old_count


WRITERS = {
    "file": lambda source, path: write(path, [b"a"]),
    "shards": lambda source, path: write(path.parent / "x", [b"a"], max_shard_bytes=9),
    "repair": lambda source, path: tools.repair(source, path, force=True),
    "convert": lambda source, path: tools.convert(source, path.parent / "x", force=True),
}


@pytest.mark.parametrize("how", WRITERS)
@pytest.mark.posix
def test_the_mode_is_kept_the_data_synced_and_a_pipe_left_alone(how, tmp_path, monkeypatch):
    source, path = write(tmp_path / "source", [b"a"]), write(tmp_path / "out" / "x-00000-of-00001", [])
    path.chmod(0o660)
    synced = {}
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: os.fstat(fd).st_size}))
    WRITERS[how](source, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o660 and synced[path.stat().st_ino] == 17
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(FileExistsError, match="pipe"):
        WRITERS[how](source, path)
    assert path.is_fifo() and os.listdir(path.parent) == [path.name]


@pytest.mark.posix
def test_a_file_system_without_locks_can_be_written_to(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    write(tmp_path / "data", [b"a"])
    assert os.listdir(tmp_path) == ["data"]


UNCLOSED = """
import gc, multiprocessing, os, sys, torch_tfrecord as ttr
from torch_tfrecord import compat
os.chdir(sys.argv[1])

def unclosed(name, **options):
    writer = ttr.TFRecordWriter(name, **options)
    writer.write(b"new")
    return writer

kept, taken = unclosed("kept", compression="gzip"), unclosed("taken")
unclosed("dropped", max_shard_bytes=9)
cycle = unclosed("cycle")
cycle.itself = cycle
del cycle
gc.collect()
unclosed("retried")
assert not os.path.exists("retried")
with ttr.TFRecordWriter("retried") as writer:
    writer.write(b"again")
theirs = compat.TFRecordWriter("theirs")
if sys.argv[2] == "raises":
    raise KeyError
child = multiprocessing.get_context("fork").Process(target=unclosed, args=["child"])
child.start()
child.join()
"""


@pytest.mark.slow
@pytest.mark.parametrize("end", ["returns", "raises"])
def test_an_unclosed_writer_publishes_at_a_clean_exit_and_replaces_nothing(tmp_path, end):
    write(tmp_path / "taken", [b"old"])
    done = subprocess.run([sys.executable, "-c", UNCLOSED, tmp_path, end], capture_output=True, text=True)
    found = {path.name: list(ttr.read_records(path)) for path in tmp_path.glob("[!.]*")}
    expected = {"taken": [b"old"], "retried": [b"again"]}
    if end == "raises":
        assert found == expected and len(os.listdir(tmp_path)) == 2
        return
    published = dict.fromkeys(["kept", "dropped-00000-of-00001", "cycle", "child"], [b"new"])  # noqa: RUF024
    assert (done.returncode, found) == (0, {**expected, **published, "theirs": []})
    (draft,) = tmp_path.glob(".*.tmp")
    assert str(draft) in done.stderr and list(ttr.read_records(draft)) == [b"new"]


KILLED = """
import os, signal, sys, torch_tfrecord as ttr
writers = [ttr.TFRecordWriter(path, max_shard_bytes=1) for path in sys.argv[1:]]
for writer in writers * 3:
    writer.write(b"record")
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_killed_writers_drafts_go_and_a_live_ones_stay(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    out, bucket = tmp_path / "out", f"memory://{uuid.uuid4().hex}"
    subprocess.run([sys.executable, "-c", KILLED, out / "x", f"{bucket}/x"])
    assert len(os.listdir(out)) == len(os.listdir(temporary)) == 4
    with ttr.TFRecordWriter(out / "live") as near, ttr.TFRecordWriter(f"{bucket}/live") as far:
        for place, live in [(out, near), (bucket, far)]:
            live.write(b"live")
            write(f"{place}/x", [b"new"], max_shard_bytes=1)
    assert sorted(os.listdir(out)) == names_in(bucket) == ["live", "x-00000-of-00001"]
    assert not os.listdir(temporary)


@pytest.mark.parametrize("how", WRITERS)
def test_outdated_sidecars_are_removed(how, tmp_path):
    source, path = (
        write(tmp_path / "source", [b"a"]),
        write(tmp_path / "out" / "x-00000-of-00001", [{"id": 1}]),
    )
    tools.index(path, sidecar=True, fields=["id"])
    assert len(os.listdir(path.parent)) == 3
    WRITERS[how](source, path)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("mode", [0o600, 0o640])
@pytest.mark.posix
def test_a_sidecar_is_no_more_readable_than_its_data(mode, tmp_path):
    path = write(tmp_path / "data", [{"id": 1}])
    for each in 0o644, mode:
        path.chmod(each)
        compat.tools.create_index(path, tmp_path / "data.tfindex")
    assert {stat.S_IMODE(each.stat().st_mode) & ~mode for each in tmp_path.iterdir()} == {0}


def refuse(monkeypatch, name, number, applies):
    """Makes a function of `os` fail as it does on another system, where `applies` to its arguments."""
    function = getattr(os, name)

    def call(*paths, **named):
        if applies(*map(str, paths)):
            raise OSError(number, os.strerror(number))
        return function(*paths, **named)

    monkeypatch.setattr(os, name, call)


@pytest.mark.parametrize("how", WRITERS)
def test_a_mount_without_rename(how, tmp_path, monkeypatch):
    source, path = write(tmp_path / "source", [b"a"]), write(tmp_path / "out" / "x-00000-of-00001", [b"old"])
    refuse(monkeypatch, "replace", errno.ENOSYS, lambda _, target: target.startswith(str(path.parent)))
    WRITERS[how](source, path)
    assert os.listdir(path.parent) == [path.name] and list(ttr.read_records(path)) == [b"a"]


@pytest.mark.posix
def test_a_mount_that_removes_nothing_refuses_to_replace_at_once(tmp_path, monkeypatch):
    refuse(monkeypatch, "replace", errno.ENOSYS, lambda *_: True)
    refuse(monkeypatch, "unlink", errno.EPERM, os.path.exists)
    write(tmp_path / "data", [b"new"])
    with pytest.raises(FileExistsError, match="no file can be removed"):
        ttr.TFRecordWriter(tmp_path / "data")
    assert list(ttr.read_records(tmp_path)) == [b"new"]


def is_open(path):
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError):
            if os.path.samestat(os.fstat(int(descriptor)), os.stat(path)):
                return True
    return False


def test_a_conversion_closes_its_copies_before_it_removes_them(tmp_path, monkeypatch):
    source, unlink, busy = write_ids(tmp_path / "in", 50, "gzip"), os.unlink, []

    def remove(name, **named):
        busy.extend(filter(is_open, (tmp_path / "out").rglob("spool-*")) if name.startswith("spool") else ())
        unlink(name, **named)

    monkeypatch.setattr(os, "unlink", remove)
    tools.convert(source, tmp_path / "out" / "x", shuffle=True)
    assert not busy and os.listdir(tmp_path / "out") == ["x-00000-of-00001"]


@pytest.mark.posix
def test_rewriting_an_open_file_on_windows(tmp_path, monkeypatch):
    path, locked = write(tmp_path / "data", [b"old"]), set()
    monkeypatch.setattr(drafts, "sys", SimpleNamespace(platform="win32"))
    refuse(monkeypatch, "replace", errno.EACCES, lambda source, target: source in locked or is_open(target))
    with open(path, "rb"):
        write(path, [b"new"])
    locked.add(str(path))
    with open(path, "rb"), pytest.raises(PermissionError, match="another program has it open"):
        write(path, [b"lost"])
    assert os.listdir(tmp_path) == ["data"] and list(ttr.read_records(path)) == [b"new"]
