"""ArrayRecord files, with the official writer and reader as the reference."""

import json
import struct
import sys

import numpy as np
import pytest
from layouts import add_tfds_metadata
from support import ID, ids_of, write

import torch_tfrecord as ttr
from torch_tfrecord._formats.arrayrecord.highway_hash import hashes_of

official = pytest.importorskip("array_record.python.array_record_module")
CODECS = ["uncompressed", "zstd:3", "brotli:2", "snappy"]
TOKENS = {**ID, "tokens": ttr.VarLenFeature("int64")}


def write_payloads(path, payloads, options="group_size:1"):
    writer = official.ArrayRecordWriter(str(path), options)
    for payload in payloads:
        writer.write(payload)
    writer.close()
    return path


def examples(tmp_path, ids):
    records = ({"id": n, "tokens": np.arange(n % 7 + 1) + n} for n in ids)
    payloads = list(ttr.read_records(write(tmp_path / ".plain", records, TOKENS)))
    (tmp_path / ".plain").unlink()
    return payloads


def test_hash_vectors(engine):
    found = hashes_of([bytes(range(size)) for size in (0, 3, 19, 100)])
    assert found == [0x72C3B1E9C0139FE1, 0x3BBB8DA470C80319, 0x357ED62531A86044, 0xE809487465A44F74]


@pytest.mark.slow
@pytest.mark.parametrize("group", [1, 7, 65536])
@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_and_group_size(tmp_path, engine, codec, group):
    rng = np.random.default_rng(0)
    sizes = [0, 1, 70_000, 0, *rng.integers(0, 3000, 100), 140_000]  # Chunks cross the edges of blocks.
    payloads = [rng.integers(0, 99, size, np.uint8).tobytes() for size in sizes]
    path = write_payloads(tmp_path / "data", payloads, f"group_size:{group},{codec}")
    reader = official.ArrayRecordReader(str(path), "readahead_buffer_size:0,max_parallelism:0")
    order = rng.permutation(len(payloads)).tolist()
    assert ttr.TFRecordMapDataset(path, parse=bytes).__getitems__(order) == reader.read(order)
    assert list(ttr.read_records(path)) == list(ttr.TFRecordDataset(path, parse=bytes)) == payloads


@pytest.mark.parametrize("before", range(0, 70, 3))
def test_a_chunk_that_starts_near_the_edge_of_a_block(tmp_path, before):
    payloads = [bytes(65536 - 64 - 45 - before), b"second", b"third"]
    path = write_payloads(tmp_path / "data", payloads, "group_size:1,uncompressed")
    assert list(ttr.TFRecordDataset(path, parse=bytes)) == list(ttr.read_records(path)) == payloads


@pytest.mark.parametrize("group", [1, 16])
def test_sources_views_and_commands(tmp_path, engine, group):
    (folder := tmp_path / "data").mkdir()
    for number, ids in enumerate([range(60), [], range(60, 100)]):
        write_payloads(folder / f"part-{number:05d}", examples(tmp_path, ids), f"group_size:{group}")
    dataset = ttr.TFRecordDataset(folder)
    assert sorted(ids_of(ttr.Loader(dataset.shuffle(seed=0), 8))) == list(range(100))
    assert dataset.column("id").tolist() == list(range(100))
    tokens = dataset.column("tokens").values.tolist()
    packs = dataset.pack({"tokens": 16}, method="concat", seed=None)
    assert [n for pack in packs for n in pack["tokens"].tolist()][: len(tokens)] == tokens
    assert [int(window["tokens"]) for window in dataset.windows({"tokens": 0})] == tokens
    assert ttr.tools.verify(folder).ok
    assert ttr.tools.inspect(folder).records == 100
    ttr.tools.convert(folder, tmp_path / "out" / "x")
    assert ids_of(ttr.TFRecordDataset(tmp_path / "out")) == list(range(100))


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers(tmp_path, start):
    dataset = ttr.TFRecordDataset(write_payloads(tmp_path / "data", examples(tmp_path, range(100))), ID)
    assert ids_of(dataset) == list(range(100))
    loader = ttr.Loader(dataset.shuffle(seed=0), 8, num_workers=2, multiprocessing_context=start)
    assert sorted(ids_of(loader)) == list(range(100))


def write_tfds(folder):
    for number, ids in enumerate([range(20), range(20, 50)]):
        write_payloads(folder / f"part-{number:05d}", examples(folder, ids))
    info = json.loads((add_tfds_metadata(folder, [20, 30]) / "dataset_info.json").read_text())
    del info["splits"][0]["filepathTemplate"]
    (folder / "dataset_info.json").write_text(json.dumps({**info, "fileFormat": "array_record"}))
    for number in range(2):
        (folder / f"part-{number:05d}").rename(folder / f"ids-train.array_record-{number:05d}-of-00002")


def test_tfds(tmp_path):
    write_tfds(tmp_path)
    assert ids_of(ttr.load_tfds(tmp_path, "train[10:]")) == list(range(10, 50))


@pytest.mark.slow
def test_remote_tfds(store):
    write_tfds(store.folder)
    store.publish()
    assert ids_of(ttr.load_tfds(store.url, "train", storage_options=store.options)) == list(range(50))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("store", ["s3", "http"], indirect=True)
def test_a_remote_file_is_opened_without_a_scan(store):
    rng = np.random.default_rng(0)
    payloads = [rng.bytes(3000) for _ in range(1000)]
    write_payloads(store.folder / "data", payloads)
    store.publish()
    dataset = ttr.TFRecordDataset(store.url, parse=bytes, storage_options=store.options)
    assert store.proxy.bytes_sent < 200_000
    assert sorted(dataset.shuffle(seed=0)) == sorted(payloads)


def small_file(tmp_path, options):
    payloads = [bytes([n]) * 20 for n in range(4)]
    data = write_payloads(tmp_path / "data.array_record", payloads, options).read_bytes()
    used = len(data[:65536].rstrip(b"\0")) - 40  # A chunk of padding follows the footer.
    return payloads, data, [*range(used), *range(65536, 65536 + 110)]


READERS = [ttr.read_records, lambda path: ttr.TFRecordDataset(path, parse=bytes)]


def test_a_cut_file_raises(tmp_path):
    _, data, places = small_file(tmp_path, "group_size:1")
    for size in [*places, *range(0, len(data), 4096), len(data) - 1]:
        (path := tmp_path / f"{size}.array_record").write_bytes(data[:size])
        for read in READERS:
            with pytest.raises(ttr.TFRecordError):
                list(read(path))
        path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("options", ["group_size:1,uncompressed", "group_size:1,zstd", "group_size:3,snappy"])
def test_a_flipped_byte_raises_or_does_not_matter(tmp_path, engine, options):
    payloads, data, places = small_file(tmp_path, options)
    raised = set()
    for at in places[:: 1 if engine == "native" else 7]:
        (path := tmp_path / f"{at}.array_record").write_bytes(
            data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        )
        for read in READERS:
            try:
                assert list(read(path)) == payloads
            except ttr.TFRecordError:
                raised.add(at)
        path.unlink()
    assert raised >= {at for at in places[:: 1 if engine == "native" else 7] if 64 <= at < 200}


def test_damage_is_located_skipped_and_repaired(tmp_path, engine):
    payloads, data, _ = small_file(tmp_path, "group_size:1,uncompressed")
    (path := tmp_path / "damaged").write_bytes(data.replace(payloads[2], b"x" * 20))
    with pytest.raises(ttr.CorruptRecordError, match=r"damaged: record 2 at byte offset \d+: the hash"):
        list(ttr.TFRecordDataset(path, parse=bytes))
    with pytest.warns(UserWarning, match="Skipped"):
        assert list(ttr.TFRecordDataset(path, parse=bytes, on_error="skip")) == payloads[:2] + payloads[3:]
    path.write_bytes(data[: data.index(payloads[3])])
    ttr.tools.repair(path, tmp_path / "repaired")
    assert list(ttr.read_records(tmp_path / "repaired")) == payloads[:3]


@pytest.mark.parametrize(("group", "limit"), [(1, "record_bytes"), (2, "inflated_bytes")])
def test_declared_sizes_are_checked_first(tmp_path, engine, group, limit):
    path = write_payloads(tmp_path / "data", [bytes(1 << 20)] * 2, f"group_size:{group},zstd")
    with pytest.raises(ttr.LimitError, match=limit):
        list(ttr.TFRecordDataset(path, parse=bytes, limits=ttr.Limits(**{limit: 1 << 16})))


def test_transposed_chunks_and_plain_riegeli_are_refused_by_name(tmp_path):
    path = write_payloads(tmp_path / "data", examples(tmp_path, range(5)), "group_size:2,transpose")
    with pytest.raises(ttr.FormatError, match="transposed"):
        list(ttr.TFRecordDataset(path))
    data = write_payloads(path, [b"one"]).read_bytes()
    path.write_bytes(data[: 64 + 40 + struct.unpack_from("<Q", data, 72)[0]])
    with pytest.raises(ttr.FormatError, match="Riegeli"):
        ttr.TFRecordDataset(path)


def test_a_missing_codec_gives_the_pip_line(tmp_path, monkeypatch):
    path = write_payloads(tmp_path / "data", [b"one"])
    monkeypatch.setitem(sys.modules, "zstandard", None)
    with pytest.raises(ImportError, match="pip install zstandard"):
        list(ttr.read_records(path))


@pytest.mark.parametrize("group", [1, 4])
def test_a_large_zstd_window_is_read(tmp_path, engine, group):
    payloads = [bytes([n]) * 5000 for n in range(20)]
    path = write_payloads(tmp_path / "data", payloads, f"group_size:{group},zstd:1,window_log:30")
    assert list(ttr.TFRecordDataset(path, parse=bytes)) == payloads


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def chunk(records):
    sizes = b"".join(varint(len(record)) for record in records)
    data = b"\0" + varint(len(sizes)) + sizes + b"".join(records)
    fields = len(data), *hashes_of([data]), len(records) << 8 | ord("r"), sum(map(len, records))
    header = struct.pack("<4Q", *fields)
    return struct.pack("<Q", *hashes_of([header])) + header + data


UNKNOWN = b"\x4d\1\2\3\4" + b"\x52\2hi" + b"\x59" + bytes(8)
SPELLINGS = {
    "reversed": lambda fields: b"".join(fields[::-1]),
    "unknown between": lambda fields: UNKNOWN.join([b"", *fields]),
    "repeated": lambda fields: fields[-1][:1] + b"\x07" + b"".join(fields),
}


@pytest.mark.parametrize("spelled", SPELLINGS.values(), ids=SPELLINGS)
def test_the_index_is_read_whatever_the_order_of_its_fields(tmp_path, spelled):
    def message(*numbers):
        return spelled([bytes([field << 3]) + varint(number) for field, number in enumerate(numbers, 1)])

    original = write_payloads(tmp_path / "data", []).read_bytes()
    first, second = chunk([b"a", b"bc"]), chunk([b"def"])
    summary = message(1, 2, 3)
    entries = [message(64, 3, 2), message(64 + len(first), 3, 1)]
    footer = chunk([UNKNOWN + b"\x0a" + varint(len(summary)) + summary, *entries])
    postscript = chunk([message(64 + len(first + second), 0x71930E704FDAE05E)] * 3)
    blocks = original[:64] + first + second + footer, original[65536:][:24] + postscript
    (tmp_path / "data").write_bytes(b"".join(block.ljust(65536, b"\0") for block in blocks))
    for read in READERS:
        assert list(read(tmp_path / "data")) == [b"a", b"bc", b"def"]
