"""Damage raises or is skipped. It never gives a wrong value."""

import gc
import os
import shutil
import warnings

import numpy as np
import pytest
from support import ID, ids_of, resources, write, write_ids, write_mixed
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

pytestmark = pytest.mark.filterwarnings("ignore:Skipped a record")
PAYLOADS = [b"first", b"", bytes(range(40)), b"the last record"]
BOUNDS = np.cumsum([0, *(len(payload) + 16 for payload in PAYLOADS)]).tolist()


def flipped(data, at, bit=0):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def saved(folder, data):
    path = folder / f"file-{len(os.listdir(folder))}"
    path.write_bytes(data)
    return path


def skipping(path):
    dataset = ttr.TFRecordDataset(path, parse=bytes, on_error="skip")
    return list(dataset), dataset.skipped


def assert_refused(path):
    seen = []
    with pytest.raises(ttr.TFRecordError, match=path.name):
        seen.extend(ttr.read_records(path))
    assert seen == PAYLOADS[: len(seen)]
    with pytest.raises(ttr.TFRecordError, match=path.name):
        list(ttr.TFRecordDataset(path, parse=bytes))


@pytest.mark.slow
def test_plain_file_cut_at_every_byte(tmp_path, engine):
    data = write(tmp_path / "whole", PAYLOADS).read_bytes()
    for size in range(len(data)):
        path, whole = saved(tmp_path, data[:size]), sum(end <= size for end in BOUNDS[1:])
        if size in BOUNDS:
            assert list(ttr.TFRecordDataset(path, parse=bytes)) == PAYLOADS[:whole]
        else:
            assert_refused(path)
            assert skipping(path) == (PAYLOADS[:whole], 1)
            assert_refused(path)  # Also once the cache holds the lenient index.


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_compressed_file_cut_at_every_byte(compression, tmp_path, engine):
    data = write(tmp_path / "whole", PAYLOADS, compression=compression).read_bytes()
    for size in range(1, len(data)):
        assert_refused(path := saved(tmp_path, data[:size]))
        found, skipped = skipping(path)
        assert (found, skipped) == (PAYLOADS[: len(found)], 1)
    assert found == PAYLOADS


@pytest.mark.slow
def test_a_bit_flipped_in_every_byte(tmp_path, engine):
    data = write(tmp_path / "whole", PAYLOADS).read_bytes()
    for at in range(len(data)):
        path, hit = saved(tmp_path, flipped(data, at, at % 8)), sum(end <= at for end in BOUNDS[1:])
        with pytest.raises(ttr.CorruptRecordError, match=f"record {hit} at byte offset {BOUNDS[hit]}:"):
            list(ttr.read_records(path))
        assert_refused(path)
        assert skipping(path) == (PAYLOADS[:hit] + PAYLOADS[hit + 1 :], 1)


@pytest.mark.slow
def test_a_bit_flipped_in_every_byte_of_gzip(tmp_path):
    data = write(tmp_path / "whole", PAYLOADS, compression="gzip").read_bytes()
    for at in range(10, len(data)):
        path = saved(tmp_path, flipped(data, at, at % 8))
        try:
            assert list(ttr.TFRecordDataset(path, parse=bytes)) == PAYLOADS  # The bit was padding.
        except ttr.FormatError:
            continue
        except ttr.CorruptRecordError:
            assert set(skipping(path)[0]) <= set(PAYLOADS)


@pytest.mark.parametrize("fill", [b"\0", b"\xff", b"junk"])
@pytest.mark.parametrize("starts", [[0], [1000], [1000, 4990], [2040, 7990]])
def test_overwritten_stretches_lose_only_their_records(fill, starts, tmp_path):
    payloads = [n.to_bytes(2) * 12 for n in range(1, 201)]
    data = bytearray(write(tmp_path / "whole", payloads).read_bytes())
    for start in starts:
        data[start : start + 300] = (fill * 300)[: min(300, len(data) - start)]
    hit = {n for start in starts for n in range(start // 40, (start + 299) // 40 + 1)}
    assert skipping(saved(tmp_path, data))[0] == [p for n, p in enumerate(payloads) if n not in hit]


@pytest.mark.parametrize("damaged", [(0, 1), (9, 10), (0, 12), (0, 20)])
@pytest.mark.parametrize("after", [[b"after"], []])
@pytest.mark.parametrize("tail", [b"", b"more of the payload"])
def test_frames_inside_a_payload_are_not_records(damaged, after, tail, tmp_path):
    inner = write(tmp_path / "inner", [b"invented 1", b"invented 2"]).read_bytes()
    data = bytearray(
        write(tmp_path / "outer", [b"before", b"some prefix " + inner + tail, *after]).read_bytes()
    )
    start, stop = (22 + at for at in damaged)
    data[start:stop] = b"\x55" * (stop - start)
    assert skipping(saved(tmp_path, data)) == ([b"before", *after], 1)


def test_a_wrong_length_that_lands_on_a_later_header(tmp_path):
    payloads = [bytes([n]) * 16 for n in range(9)]
    data = bytearray(write(tmp_path / "whole", payloads).read_bytes())
    data[32] += 96
    assert skipping(saved(tmp_path, data)) == (payloads[:1] + payloads[2:], 1)


def cut(path, other):
    os.truncate(path, path.stat().st_size // 2)


def overwrite(path, other):
    shutil.copyfile(other, path)
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))


@pytest.mark.slow
@pytest.mark.parametrize(
    "change", [cut, overwrite, lambda path, other: other.replace(path), lambda p, _: p.unlink()]
)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_file_changed_during_an_epoch(change, on_error, tmp_path, engine):
    path = write(tmp_path / "data", [{"id": n} for n in range(1000)])  # Far more than is read ahead.
    other = write(tmp_path / "other", [{"id": 999 - n} for n in range(1000)])
    os.utime(other, ns=(0, 0))
    batches = iter(ttr.Loader(ttr.TFRecordDataset(path, ID, on_error=on_error), 4))
    seen = ids_of([next(batches)])
    change(path, other)
    with pytest.raises(ttr.CorruptRecordError, match="cut, replaced or removed"):
        for batch in batches:
            seen += ids_of([batch])
    assert seen == list(range(len(seen)))


@pytest.mark.parametrize("change", [cut, overwrite])
def test_a_gzip_file_changed_after_opening(change, tmp_path):
    path = write(tmp_path / "data", [{"id": 1}], compression="gzip")
    dataset = ttr.TFRecordDataset(path, ID)
    change(path, write(tmp_path / "other", [{"id": 2}], compression="gzip"))
    with pytest.raises(ttr.CorruptRecordError, match="cut, replaced or removed"):
        list(dataset)


@pytest.fixture
def partly_bad(tmp_path):
    bad = {3: {"id": [1, 2]}, 4: b"\xff not an Example", 5: {"id": 0.5}, 6: {}, 7: {"id": "text"}}
    return write_mixed(tmp_path / "data", [bad.get(n, {"id": n}) for n in range(21)])


GOOD = [n for n in range(21) if n not in range(3, 8)]


def test_skipping_warns_counts_and_shortens(partly_bad, engine):
    dataset = ttr.TFRecordDataset(partly_bad, ID, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped a record.*record 3 at byte offset"):
        assert [len(batch["id"]) for batch in dataset.batch(9)] == [4, 9, 3]
    assert dataset.skipped == 5
    assert ids_of(dataset) == GOOD
    assert dataset.skipped == 10


@pytest.mark.slow
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_skips_are_counted(context, partly_bad):
    dataset = ttr.TFRecordDataset(partly_bad, ID, on_error="skip")
    assert sorted(ids_of(DataLoader(dataset, 4, num_workers=2, multiprocessing_context=context))) == GOOD
    assert dataset.skipped == 5


@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_ranks_keep_equal_steps_when_skipping(batch_size, partly_bad):
    dataset = ttr.TFRecordDataset(partly_bad, ID, on_error="skip").take(12)
    shards = [dataset.shard(rank, 3) for rank in range(3)]
    steps = [list(shard.batch(batch_size) if batch_size else shard) for shard in shards]
    assert [len(each) for each in steps] == [4 // (batch_size or 1)] * 3
    assert {n for each in steps for n in ids_of(each)} == set(GOOD[:7])


def test_a_map_dataset_has_a_stand_in(partly_bad):
    dataset = ttr.TFRecordMapDataset(partly_bad, ID, on_error="skip")
    assert dataset[4]["id"].item() in GOOD
    assert ids_of(DataLoader(dataset, 9)) == GOOD
    with pytest.raises(ttr.CorruptRecordError, match="none of 2 others"):
        dataset.select([3, 4])[0]


def test_undecodable_images_and_failed_parses_are_skipped(tmp_path):
    features = {"image": ttr.ImageFeature(2), **ID}
    pixels = np.zeros((3, 2, 2), np.uint8)
    records = [{"image": b"\xff\xd8\xff\xe0cut" if n == 1 else pixels, "id": n} for n in range(3)]
    path = write(tmp_path / "images", records, features)
    assert ids_of(ttr.TFRecordDataset(path, features, on_error="skip").batch(3)) == [0, 2]
    with pytest.raises(ttr.FeatureError, match=r"record 1 .*feature 'image'"):
        list(ttr.TFRecordDataset(path, features).batch(3))
    path = write(tmp_path / "numbers", [b"1", b"x", b"3"])
    assert list(ttr.TFRecordDataset(path, parse=int, on_error="skip")) == [1, 3]
    with pytest.raises(ValueError) as caught:
        list(ttr.TFRecordDataset(path, parse=int))
    assert "record 1" in caught.value.__notes__[0]


def test_inference_passes_over_damage_when_skipping(tmp_path):
    path = write_ids(tmp_path, 10) / "part-00000"
    path.write_bytes(flipped(path.read_bytes(), 20))
    with warnings.catch_warnings(action="ignore"):
        assert ids_of(ttr.TFRecordDataset(path, on_error="skip")) == list(range(1, 10))


def test_a_workers_error_keeps_its_type_and_place(partly_bad):
    with pytest.raises(ttr.FeatureError, match="record 3 at byte offset"):
        list(DataLoader(ttr.TFRecordDataset(partly_bad, ID).take(4), 4, num_workers=1))


@pytest.mark.slow
def test_a_twin_put_in_its_place_is_noticed_but_chmod_is_not(tmp_path, engine):
    path, twin = write(tmp_path / "data", [{"id": 1}]), write(tmp_path / "twin", [{"id": 2}])
    os.utime(twin, ns=(0, path.stat().st_mtime_ns))
    dataset = ttr.TFRecordDataset(path, ID)
    path.chmod(0o400)
    assert ids_of(dataset) == [1]
    twin.replace(path)
    with pytest.raises(ttr.CorruptRecordError, match="replaced"):
        list(dataset)


@pytest.mark.slow
@pytest.mark.parametrize("change", [cut, overwrite, lambda path, _: os.truncate(path, 0)])
@pytest.mark.parametrize("during", [False, True])
def test_a_file_changed_in_a_later_epoch_when_it_is_mapped(change, during, tmp_path):
    path = write(tmp_path / "data", [{"id": n, "x": bytes(999)} for n in range(1000)])
    other = write(tmp_path / "other", [{"id": 999 - n, "x": bytes(999)} for n in range(1000)])
    loader = ttr.Loader(ttr.TFRecordDataset(path, ID).shuffle(), 4)
    gc.collect()
    before = resources()
    assert all(sorted(ids_of(loader)) == list(range(1000)) for _ in range(3))
    assert resources() <= before
    batches = iter(loader)
    if during:
        next(batches)
    change(path, other)
    with pytest.raises(ttr.CorruptRecordError, match="cut, replaced or removed"):
        list(batches)
