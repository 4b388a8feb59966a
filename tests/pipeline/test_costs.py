"""Work and memory grow no faster than the job. Work is counted in calls and bytes, never timed."""

import random
import shutil
import zlib

import numpy as np
import pytest
from support import write

import torch_tfrecord as ttr
from torch_tfrecord._engine.running import tasks
from torch_tfrecord._engine.sources.stored import StoredSource
from torch_tfrecord._formats.indexed import IndexedContainer
from torch_tfrecord._formats.read_ahead import ReadAhead
from torch_tfrecord._formats.tfrecord import container, sequential
from torch_tfrecord._order.mixture import Draws
from torch_tfrecord._storage.files import MemoryFile

MIB = 1 << 20


def spy(monkeypatch, owner, name, note=lambda *arguments: arguments):
    notes, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: notes.append(note(*a)) or original(*a, **k))
    return notes


def gzipped(path, size, per_member, members):
    """Members are whole records, so that a large file is quick to make."""
    path.write_bytes(write(path, [bytes(size)] * per_member, compression="gzip").read_bytes() * members)
    return path


@pytest.fixture
def large(tmp_path):
    return gzipped(tmp_path / "large", 256 << 10, 4, 96)


@pytest.fixture
def small(tmp_path):
    return gzipped(tmp_path / "small", 8, 1000, 50)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["alone", "before small records", "mixed", "mixed with small records"])
def test_read_ahead_is_bounded_in_bytes(kind, large, small, monkeypatch):
    def opened(files):
        return ttr.TFRecordDataset(files, parse=len)

    dataset = {
        "alone": lambda: opened(large),
        "before small records": lambda: opened([large, small]),
        "mixed": lambda: ttr.mix([opened(large), opened(large)], [1, 1]),
        "mixed with small records": lambda: ttr.mix([opened(large), opened(small)], [1, 1]),
    }[kind]()
    monkeypatch.setattr(tasks, "_AHEAD_BYTES", 8 * MIB)
    monkeypatch.setattr(tasks, "_CHUNK_BYTES", MIB)
    started = spy(monkeypatch, ReadAhead, "_load", lambda ahead, store, visits: visits)
    next(iter(dataset.batch(2)))
    assert 4 <= len({id(visit) for visits in started for visit in visits}) <= 10  # Blocks of about 2 MiB.


@pytest.mark.parametrize("batch_size", [None, 2])
def test_large_records_among_small_ones_are_not_read_many_at_once(batch_size, tmp_path, monkeypatch):
    records = [{"x": bytes(256 << 10)}] * 64 + [{"x": b"x"}] * 20_000
    dataset = ttr.TFRecordDataset(write(tmp_path / "skewed", records), {"x": ttr.RawFeature((-1,), "uint8")})
    sizes = spy(monkeypatch, StoredSource, "decode", lambda _, frames, keys: frames.spans[:, 2].sum())
    assert sum(1 for _ in ttr.Loader(dataset.take(400), batch_size)) == 400 // (batch_size or 1)
    assert max(sizes) <= 4 * MIB


@pytest.mark.slow
def test_cutting_by_bytes_changes_neither_order_nor_randomness(large, small, monkeypatch):
    dataset = ttr.TFRecordDataset([large, small], parse=len).take(500).with_ids()
    dataset = dataset.map(lambda pair, rng: (pair[0], int(rng.integers(1 << 30))), rng=True).repeat(2)
    whole = list(dataset)
    monkeypatch.setattr(tasks, "_CHUNK_BYTES", MIB)
    dataset.set_epoch(0)
    assert list(dataset) == whole and [n for n, _ in whole] == [*range(500)] * 2


def test_a_mixture_loads_each_block_about_once(tmp_path, monkeypatch):
    parts = [ttr.TFRecordDataset(gzipped(tmp_path / name, 8, 1000, 60), parse=len) for name in "ab"]
    monkeypatch.setattr(tasks, "_AHEAD_RECORDS", 1000)
    loads = spy(monkeypatch, IndexedContainer, "load")
    assert sum(map(len, ttr.mix(parts, [1, 1]).batch(1000))) == 120_000
    assert len(loads) == 2


def test_a_shuffled_mixture_works_out_each_period_once_and_few_at_first(monkeypatch):
    parts = [ttr.from_tensor_slices(np.zeros(200_000, np.uint8))] * 2
    periods = spy(monkeypatch, Draws, "_period")
    batches = iter(ttr.mix(parts, [1, 2]).shuffle().batch(8))
    next(batches)
    assert len(periods) <= 8
    for _ in range(3000):
        next(batches)
    assert len(periods) == len(set(periods))


@pytest.mark.parametrize("loss", ["deleted", "damaged"])
@pytest.mark.posix
def test_gzip_is_not_inflated_from_its_start_once_the_cache_is_lost(
    loss, tmp_path, cache_folder, monkeypatch
):
    records = [random.Random(n).randbytes(32 << 10).hex().encode() for n in range(16)]
    path = write(tmp_path / "data", records, compression="gzip")
    path.write_bytes(path.read_bytes() * 24)
    dataset = ttr.TFRecordDataset(path, parse=zlib.crc32)
    if loss == "deleted":
        shutil.rmtree(cache_folder)
    else:
        (index,) = (path for path in (cache_folder / "indexes").iterdir() if path.is_file())
        index.write_bytes(index.read_bytes()[:8192].ljust(index.stat().st_size, b"?"))
    from_start = []
    monkeypatch.setattr(
        container,
        "unpacked",
        lambda *a, **k: from_start.append(not k["window"]) or sequential.unpacked(*a, **k),
    )
    assert list(dataset) == list(map(zlib.crc32, records)) * 24
    assert sum(from_start) == 1


@pytest.mark.slow
@pytest.mark.parametrize("junk", [lambda n: random.Random(n).randbytes(40), lambda n: bytes(40)])
def test_much_damage_is_passed_with_linear_reading(junk, tmp_path, monkeypatch):
    record = write(tmp_path / "one", [b"x" * 44]).read_bytes()
    sizes = spy(monkeypatch, MemoryFile, "read", lambda file, start, size: min(size, file.size - start))

    def cost(pieces):
        sizes.clear()
        data = record * 10 + b"".join(record + junk(n) for n in range(pieces)) + record * 10
        assert len(sequential.index_plain(MemoryFile("damaged", data), lenient=True).offsets) > 20
        return np.array([len(sizes), sum(sizes)])

    assert (cost(1600) < 6 * cost(400)).all()
