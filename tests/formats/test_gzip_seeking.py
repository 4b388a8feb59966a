"""Compressed files are entered at seek points, not inflated from their start."""

import shutil
import zlib
from itertools import pairwise

import numpy as np
import pytest
from layouts import add_sidecars
from support import ID, ids_of, write, write_ids

import torch_tfrecord as ttr
from torch_tfrecord._formats.tfrecord import container as ranges

COUNT, NOISE = 4000, 10_000
SIZE = COUNT * NOISE


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return (write_ids(tmp_path_factory.mktemp("plain"), COUNT, noise=NOISE) / "part-00000").read_bytes()


@pytest.fixture(scope="module")
def large(plain, tmp_path_factory):
    """With a sidecar, which spares each test a scan."""
    path = tmp_path_factory.mktemp("large") / "part-00000"
    path.write_bytes(zlib.compress(plain, 1, 31))
    add_sidecars(path.parent)
    return path


@pytest.fixture
def inflated(monkeypatch):
    """The size of every piece that reading inflates."""
    sizes, inflate, between = [], ranges.unpacked, ranges.inflate_between

    def counted(*arguments, **options):
        for piece in inflate(*arguments, **options):
            sizes.append(len(piece))
            yield piece

    def counted_between(window, data, bits, next_bits, size):
        sizes.append(size if data else 0)
        return between(window, data, bits, next_bits, size)

    monkeypatch.setattr(ranges, "unpacked", counted)
    monkeypatch.setattr(ranges, "inflate_between", counted_between)
    return sizes


def members(data):
    cuts = [0, 1_000_001, 1_000_001, 3_500_000, 3_500_017, len(data)]
    return b"".join(zlib.compress(data[start:end], 1, 31) for start, end in pairwise(cuts))


def flushed(data):
    stream, step = zlib.compressobj(1, wbits=31), 300_000
    parts = [
        stream.compress(data[at : at + step]) + stream.flush(zlib.Z_SYNC_FLUSH)
        for at in range(0, len(data), step)
    ]
    return b"".join(parts) + stream.flush()


def fixed_codes(data):
    stream = zlib.compressobj(1, wbits=31, strategy=zlib.Z_FIXED)
    return stream.compress(data) + stream.flush()


ENCODINGS = {
    "gzip": lambda data: zlib.compress(data, 1, 31),
    "zlib": lambda data: zlib.compress(data, 1),
    "stored": lambda data: zlib.compress(data, 0, 31),
    "members": members,
    "flushed": flushed,
    "fixed codes": fixed_codes,
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_random_access_gives_the_plain_files_records(encoding, tmp_path, inflated):
    source = write_ids(tmp_path, 900, noise=NOISE) / "part-00000"
    payloads, path = list(ttr.read_records(source)), tmp_path / "compressed"
    path.write_bytes(ENCODINGS[encoding](source.read_bytes()))
    dataset = ttr.TFRecordMapDataset(path, parse=bytes)
    assert dataset[-1] == payloads[-1]
    assert sum(inflated) < 900 * NOISE / 2
    order = np.random.default_rng(0).permutation(900).tolist()
    assert dataset.__getitems__(order) == [payloads[n] for n in order]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_repetitive_data_is_inflated_once_from_any_bit(encoding, tmp_path, inflated):
    rng = np.random.default_rng(0)
    words = rng.integers(16, size=(100, 50), dtype=np.uint8)
    payloads = [words[rng.integers(100, size=200)].tobytes() for _ in range(5000)]
    data = write(tmp_path / "plain", payloads).read_bytes()
    (tmp_path / "compressed").write_bytes(ENCODINGS[encoding](data))
    dataset = ttr.TFRecordMapDataset(tmp_path / "compressed", parse=bytes)
    assert dataset.__getitems__(range(5000)) == payloads
    assert len(data) <= sum(inflated) < 1.5 * len(data)


@pytest.mark.slow
@pytest.mark.parametrize("buffer_size", [1000, None])
def test_four_readers_inflate_one_file_about_once(large, inflated, buffer_size):
    dataset = ttr.TFRecordDataset(large, ID).shuffle(buffer_size, seed=0)
    shares = [ids_of(ttr.Loader(dataset.shard(rank, 4), 50)) for rank in range(4)]
    assert [len(share) for share in shares] == [COUNT // 4] * 4
    assert sorted(n for share in shares for n in share) == list(range(COUNT))
    # By default each reader mixes 32 stretches, and on average inflates half a block to reach one.
    assert SIZE <= sum(inflated) <= (1.3 * SIZE if buffer_size else SIZE + 4 * 32 * 2**20)


@pytest.mark.parametrize("window", [None, 200])
def test_a_resume_does_not_inflate_from_the_start(large, inflated, window):
    dataset = ttr.TFRecordDataset(large, ID)
    loader = ttr.Loader(dataset.shuffle(window, seed=0) if window else dataset, 100)
    batches = iter(loader)
    for _ in range(36):
        next(batches)
    state, rest = loader.state_dict(), ids_of(batches)
    inflated.clear()
    loader.load_state_dict(state)
    assert ids_of(loader) == rest and len(rest) == 400
    assert sum(inflated) < 0.25 * SIZE


def test_with_a_cache_each_block_is_inflated_once(large, inflated, tmp_path):
    dataset = ttr.TFRecordMapDataset(large, ID, cache=ttr.ShardCache(tmp_path, max_bytes=2 * SIZE))
    assert ids_of(ttr.Loader(dataset, 500, num_threads=0)) == list(range(COUNT))
    assert sum(inflated) < 1.1 * SIZE
    inflated.clear()
    assert sorted(ids_of(ttr.Loader(dataset, 20, shuffle=True))) == list(range(COUNT))
    assert inflated == []


@pytest.mark.posix
def test_a_cleared_index_cache_costs_time_but_no_records(large, cache_folder):
    dataset = ttr.TFRecordMapDataset(large, ID)
    shutil.rmtree(cache_folder)
    assert ids_of([dataset[3000], dataset[5]]) == [3000, 5]


def test_damage_in_one_block_is_reported_and_spares_the_others(large, tmp_path):
    shutil.copytree(large.parent, tmp_path / "copy")
    data = bytearray(large.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 64] = b"\xff" * 64
    (tmp_path / "copy" / large.name).write_bytes(data)
    dataset = ttr.TFRecordMapDataset(tmp_path / "copy", ID)
    assert ids_of([dataset[0], dataset[-1]]) == [0, COUNT - 1]
    with pytest.raises(ttr.CorruptRecordError, match="part-00000"):
        list(ttr.Loader(dataset, 500))
    skipping = ttr.TFRecordDataset(tmp_path / "copy", ID, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped"):
        kept = ids_of(skipping)
    assert len(set(kept)) == len(kept) == COUNT - skipping.skipped
    assert 0 < skipping.skipped < 0.1 * COUNT
