import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest
import torch
from support import ID, ids_of, plain, write

import torch_tfrecord as ttr
from torch_tfrecord import proto


def test_values_without_a_spec(tmp_path, engine):
    record = {
        "bool": True,
        "numpy": np.int16(-3),
        "matrix": np.arange(6, dtype=np.uint8).reshape(2, 3).T,
        "tensor": torch.tensor([0.5], dtype=torch.bfloat16, requires_grad=True),
        "mixed": [1, 2.5],
        "float": 0.25,
        "text": ["測試0", b"a\0"],
        "buffer": bytearray(b"ab"),
        "nested": {"tuple": (1, 2)},
        "unset": [],
        "absent": None,
    }
    (payload,) = ttr.read_records(write(tmp_path / "data", [record]))
    features = proto.Example.FromString(payload).features.feature
    found = {
        key: (kind := f.WhichOneof("kind")) and (kind[:-5], getattr(f, kind).value[:])
        for key, f in features.items()
    }
    assert found == {
        "bool": ("int64", [1]),
        "numpy": ("int64", [-3]),
        "matrix": ("int64", [0, 3, 1, 4, 2, 5]),
        "tensor": ("float", [0.5]),
        "mixed": ("float", [1, 2.5]),
        "float": ("float", [0.25]),
        "text": ("bytes", ["測試0".encode(), b"a\0"]),
        "buffer": ("bytes", [b"ab"]),
        "nested/tuple": ("int64", [1, 2]),
        "unset": None,
    }


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        *[(None, v) for v in (2**63, [1, 2**63], 1e39, ..., [1, "a"], [[1], [2, 3]], 1j, "\ud800", [None])],
        (ttr.FixedLenFeature((), "int64"), 0.5),
        (ttr.FixedLenFeature((), "int64"), 2**63),
        (ttr.FixedLenFeature((), "int64"), None),
        (ttr.FixedLenFeature((), "int64"), "1"),
        (ttr.FixedLenFeature((), "uint8"), -1),
        (ttr.FixedLenFeature((), "bfloat16"), 1e39),
        (ttr.RawFeature((1,), "float8_e4m3fn"), [1000.0]),
        (ttr.FixedLenFeature((2, 3), "int64"), np.zeros((3, 2), int)),
        (ttr.FixedLenFeature((), "float64"), 0.1),
        (ttr.FixedLenFeature((), "str"), b"\xff"),
        (ttr.RawFeature((2,), "uint8"), [1, 256]),
        (ttr.RawFeature((2,), "uint8"), b"123"),
        (ttr.RawImageFeature((4, 5, 3)), np.zeros((5, 4, 3), np.uint8)),
        (ttr.ImageFeature(), b"not an image"),
        (ttr.FeatureList(ttr.FixedLenFeature((), "str")), "steps"),
    ],
    ids=ascii,
)
def test_a_value_that_would_not_come_back_is_refused(spec, value, tmp_path, engine):
    with ttr.TFRecordWriter(tmp_path / "data", spec and {"x": spec}) as writer:
        with pytest.raises(ttr.FeatureError, match="feature 'x'"):
            writer.write({"x": value})
        writer.write(b"next")
    assert list(ttr.read_records(writer.paths)) == [b"next"]


def test_a_key_outside_the_spec_is_not_dropped(tmp_path):
    with pytest.raises(ttr.FeatureError, match="'extra'"):
        write(tmp_path / "data", [{"id": 1, "extra": 2}], ID)


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_shards(compression, tmp_path):
    with ttr.TFRecordWriter(
        tmp_path / "new" / "train", ID, compression=compression, max_shard_bytes=128
    ) as writer:
        for number in range(10):
            writer.write({"id": number})
    assert [os.path.basename(path) for path in writer.paths] == [f"train-0000{n}-of-00003" for n in range(3)]
    assert len(os.listdir(tmp_path / "new")) == 3
    assert ids_of(ttr.TFRecordDataset(tmp_path / "new" / "train@3")) == list(range(10))


def test_older_shards_are_pointed_out(tmp_path):
    write(tmp_path / "train", [b"a", b"b"], max_shard_bytes=1)
    with pytest.warns(UserWarning, match="2 older shards"):
        write(tmp_path / "train", [b"a"], max_shard_bytes=1)


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    path = write(tmp_path / "data", [b"old"])
    with pytest.raises(KeyboardInterrupt), ttr.TFRecordWriter(path) as writer:
        writer.write(bytes(1 << 20))
        assert list(ttr.read_records(tmp_path)) == [b"old"]
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["data"]
    assert list(ttr.read_records(path)) == [b"old"]
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"late")


def test_a_failed_write_leaves_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    writer = ttr.TFRecordWriter(tmp_path / "data")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(OSError):
            writer.write(bytes(2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    with pytest.raises(OSError, match="earlier write failed"):
        writer.close()
    assert not os.listdir(tmp_path)


def test_threads_share_a_writer(tmp_path):
    with ttr.TFRecordWriter(tmp_path / "data", compression="gzip") as writer:
        threads = [
            threading.Thread(target=lambda: [writer.write({"id": n}) for n in range(500)]) for _ in range(3)
        ]
        for step in threading.Thread.start, threading.Thread.join:
            list(map(step, threads))
    assert sorted(ids_of(ttr.TFRecordDataset(writer.paths))) == sorted([*range(500)] * 3)


def test_an_empty_file_is_written(tmp_path):
    assert plain(list(ttr.TFRecordDataset(write(tmp_path / "data", [], compression="gzip")))) == []


@pytest.mark.parametrize("spec", [None, ttr.RawFeature((2,), "int64"), ttr.FixedLenFeature(2, "int64")])
def test_big_endian_arrays_keep_their_values(spec, tmp_path, engine):
    features = spec and {"x": spec}
    path = write(tmp_path / "data", [{"x": np.array([1, 2**24 + 1], ">i8")}], features)
    assert plain(list(ttr.TFRecordDataset(path, features))) == [{"x": [1, 2**24 + 1]}]


@pytest.mark.posix
def test_a_forked_child_cannot_use_the_writer(tmp_path):
    with ttr.TFRecordWriter(tmp_path / "data") as writer:
        child = multiprocessing.get_context("fork").Process(target=writer.write, args=(b"lost",))
        child.start()
        child.join()
    assert child.exitcode == 1


@pytest.mark.posix
def test_links_are_written_through_and_folders_refused(tmp_path):
    (tmp_path / "link").symlink_to(write(tmp_path / "target", [b"old"]))
    write(tmp_path / "link", [b"new"])
    assert list(ttr.read_records(tmp_path / "target")) == [b"new"]
    with pytest.raises(IsADirectoryError):
        ttr.TFRecordWriter(f"{tmp_path}/out/", max_shard_bytes=9)
