"""Snappy TFRecords in TensorFlow's framing and in Hadoop's."""

import sys
import tracemalloc

import pytest
from support import ID, ids_of, write_ids

import torch_tfrecord as ttr

cramjam = pytest.importorskip("cramjam", exc_type=ImportError)
pytestmark = pytest.mark.parametrize("framing", ["tensorflow", "hadoop"])
READERS = [ttr.read_records, lambda path: ttr.TFRecordDataset(path, parse=bytes)]


def compress(path, framing, block=1 << 18):
    """In place. Returns where each of the parts that decode alone ends."""
    data, parts, ends = path.read_bytes(), b"", []
    for at in range(0, len(data), 2 * block):
        group = data[at : at + 2 * block]
        parts += len(group).to_bytes(4) * (framing == "hadoop")
        for piece in filter(None, [group[:block], group[block:]]):
            packed = bytes(cramjam.snappy.compress_raw(piece))
            parts += len(packed).to_bytes(4) + packed
            ends.append(len(parts))
    path.write_bytes(parts)
    return ends


def test_sources_views_and_commands(tmp_path, engine, framing):
    (folder := tmp_path / "data").mkdir()
    for path in write_ids(folder, [60, 40], noise=100).iterdir():
        compress(path, framing, 1000)
    dataset = ttr.TFRecordDataset(folder)
    assert sorted(ids_of(ttr.Loader(dataset.shuffle(seed=0), 8))) == list(range(100))
    assert dataset.column("id").tolist() == list(range(100))
    assert ttr.tools.verify(folder).ok
    ttr.tools.convert(folder, tmp_path / "out" / "x")
    assert ids_of(ttr.TFRecordDataset(tmp_path / "out")) == list(range(100))


@pytest.mark.slow
def test_random_access_decodes_only_a_block(tmp_path, framing, monkeypatch):
    path = write_ids(tmp_path, 600, noise=50_000) / "part-00000"
    blocks, decoded = len(compress(path, framing)), []
    dataset, decode = ttr.TFRecordMapDataset(path, ID), cramjam.snappy.decompress_raw
    monkeypatch.setattr(cramjam.snappy, "decompress_raw", lambda data: decoded.append(1) or decode(data))
    assert int(dataset[590]["id"]) == 590
    assert 0 < len(decoded) < blocks / 3


@pytest.mark.slow
def test_a_cut_at_any_byte_raises(tmp_path, framing):
    path = write_ids(tmp_path, 6, noise=11) / "part-00000"
    compress(path, framing, 100)  # No block ends where a record does, which would be a shorter, sound file.
    data = path.read_bytes()
    for size in range(1, len(data)):
        (cut := tmp_path / f"cut-{size}").write_bytes(data[:size])
        for read in READERS:
            with pytest.raises(ttr.TFRecordError):
                list(read(cut))


@pytest.mark.slow
def test_a_flipped_byte_raises_or_does_not_matter(tmp_path, framing):
    path = write_ids(tmp_path, 6, noise=11) / "part-00000"
    payloads = list(ttr.read_records(path))
    compress(path, framing, 100)
    data, harmless = path.read_bytes(), 0
    for at in range(len(data)):
        (bad := tmp_path / f"bad-{at}").write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        for read in READERS:
            try:
                assert list(read(bad)) == payloads
                harmless += 1
            except ttr.TFRecordError:
                pass
    assert harmless < 10  # A copy may point at other bytes that are equal.


def test_a_declared_size_is_checked_before_allocating(tmp_path, framing):
    with ttr.TFRecordWriter(path := tmp_path / "data") as writer:
        writer.write(bytes(40 << 20))
    compress(path, framing, 41 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(ttr.LimitError, match="inflated_bytes"):
            list(ttr.read_records(path, limits=ttr.Limits(inflated_bytes=1 << 20)))
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_repair_keeps_the_framing(tmp_path, framing):
    path = write_ids(tmp_path, 50, noise=100) / "part-00000"
    compress(path, framing, 1000)
    path.write_bytes(path.read_bytes()[:-20])
    ttr.tools.repair(path, tmp_path / "repaired")
    assert ids_of(ttr.TFRecordDataset(tmp_path / "repaired")) == list(range(49))
    assert (tmp_path / "repaired").read_bytes()[:2] == bytes(2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Remote files are being downloaded")
def test_remote(store, framing):
    compress(write_ids(store.folder, 50, noise=100) / "part-00000", framing, 1000)
    store.publish()
    assert sorted(ids_of(store.dataset().shuffle(seed=0))) == list(range(50))


def test_a_missing_codec_gives_the_pip_line(tmp_path, framing, monkeypatch):
    compress(path := write_ids(tmp_path, 5) / "part-00000", framing)
    monkeypatch.setitem(sys.modules, "cramjam", None)
    with pytest.raises(ImportError, match="pip install cramjam"):
        list(ttr.read_records(path))
