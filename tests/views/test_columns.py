"""`column`, `lengths`, `select(mask)` and `with_features`."""

import tracemalloc

import numpy as np
import pytest
import torch
from support import ids_of
from view_support import samples, write_shards

import torch_tfrecord as ttr

STORED = {
    "id": ttr.FixedLenFeature((), "int64"),
    "score": ttr.FixedLenFeature((), "float32"),
    "pair": ttr.FixedLenFeature((2,), "int64"),
    "word": ttr.FixedLenFeature((), "str"),
    "tokens": ttr.VarLenFeature("int64"),
    "frames": ttr.FeatureList(ttr.FixedLenFeature((2,), "float32")),
}
RECORDS = [
    {
        "id": n,
        "score": n / 4,
        "pair": [n, -n],
        "word": f"wörd {n}",
        "tokens": list(range(n % 5)),
        "frames": [[n, step] for step in range(n % 3)],
    }
    for n in range(30)
]


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_column_is_what_iterating_gives(tmp_path, engine, compression):
    dataset = ttr.TFRecordDataset(write_shards(tmp_path, RECORDS, STORED, 3, compression), STORED)
    for part in dataset, dataset.select([20, 3, 3]), dataset.split([0.5, 0.5])[1], dataset.take(0):
        found = samples(part)
        for name in STORED:
            assert part.column(name).tolist() == [sample[name] for sample in found]
        for name in "tokens", "frames", "pair":
            assert part.lengths(name).tolist() == [len(sample[name]) for sample in found]


def test_a_column_may_be_outside_the_spec_and_ignores_shuffles_and_ranks(tmp_path, monkeypatch):
    dataset = ttr.TFRecordDataset(write_shards(tmp_path, RECORDS, STORED), ["id"]).shuffle(seed=1)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert dataset.column("score").tolist() == [n / 4 for n in range(30)]
    assert isinstance(dataset.column("tokens"), ttr.Ragged)
    chosen = ids_of(
        dataset.select((dataset.column("score") > 2) & (dataset.lengths("tokens") == 4)).shard(0, 1)
    )
    assert sorted(chosen) == [9, 14, 19, 24, 29] != chosen


def test_cifar_and_arrays_have_columns(tmp_path):
    rows = np.zeros((6, 3073), np.uint8)
    rows[:, 0] = [3, 1, 3, 2, 3, 0]
    rows.tofile(tmp_path / "data_batch_1.bin")
    cifar = ttr.CifarBinaryDataset(tmp_path / "data_batch_1.bin")
    assert [label for _, label in cifar.select(cifar.column("label") != 3)] == [1, 2, 0]
    arrays = ttr.from_tensor_slices({"x": np.arange(8).reshape(4, 2)}).skip(1)
    assert arrays.column("x").tolist() == [[2, 3], [4, 5], [6, 7]] and arrays.lengths("x").tolist() == [2] * 3


def test_with_features_keeps_the_records_and_the_kind(tmp_path):
    part = ttr.TFRecordMapDataset(write_shards(tmp_path, RECORDS, STORED), STORED).split([5, 25])[0]
    other = part.with_features({"number": ttr.FixedLenFeature((), "int64", key="id")})
    assert [int(other[n]["number"]) for n in range(len(other))] == ids_of(part)


def test_a_bad_record_is_located_or_has_an_empty_row(tmp_path, engine):
    write_shards(tmp_path, [{"x": [1, 2]}, {"x": [3]}, {"x": [4, 5]}], shards=1)
    spec = {"x": ttr.FixedLenFeature((2,), "int64")}
    with pytest.raises(ttr.FeatureError, match=r"record 1 .*feature 'x'"):
        ttr.TFRecordDataset(tmp_path, spec).column("x")
    with pytest.warns(UserWarning, match="empty in 1 bad records"):
        column = ttr.TFRecordDataset(tmp_path, spec, on_error="skip").column("x")
    assert column.tolist() == [[1, 2], [0, 0], [4, 5]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ds: ds.column("scor"), ttr.FeatureError, "scor.*found only"),
        (lambda ds: ds.select(np.ones(29, bool)), ValueError, "each of 30 records"),
        (lambda ds: ds.batch(2).column("id"), ValueError, "before batch"),
        (lambda ds: ds.shuffle().take(5).column("id"), ValueError, "before shuffle"),
        (lambda ds: ttr.mix([ds], [1]).lengths("id"), ValueError, "before mix"),
        (lambda ds: ds.pack({"tokens": 8}).column("id"), ValueError, "before windows or pack"),
    ],
)
def test_bad_input_is_refused_at_once(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(ttr.TFRecordDataset(write_shards(tmp_path, RECORDS, STORED), STORED))


def test_the_length_of_a_string_is_its_bytes(tmp_path, engine):
    texts = ["", "é", *("x" * size for size in (126, 127, 128, 129, 16383, 16384, 16385))]
    sizes = [len(text.encode()) for text in texts]
    write_shards(tmp_path, [{"text": text, "id": 0} for text in texts])
    for features in None, ["id"], {"text": ttr.FixedLenFeature((), "str")}:
        assert ttr.TFRecordDataset(tmp_path, features).lengths("text").tolist() == sizes
    assert ttr.from_tensor_slices({"text": texts}).lengths("text").tolist() == sizes
    as_list = ttr.TFRecordDataset(tmp_path, {"text": ttr.VarLenFeature("str")})
    assert as_list.lengths("text").tolist() == [1] * len(texts)


def test_an_absent_string_has_the_length_of_its_default(tmp_path):
    write_shards(tmp_path, [{"text": "abc"}, {"id": 0}], shards=1)
    dataset = ttr.TFRecordDataset(tmp_path, {"text": ttr.FixedLenFeature((), "str", default_value="é")})
    assert dataset.lengths("text").tolist() == [3, 2]
    with pytest.raises(ttr.FeatureError, match=r"record 1 .*expected 1 value, found 0"):
        dataset.with_features({"text": ttr.FixedLenFeature((), "str")}).lengths("text")


@pytest.mark.parametrize("dtype", ["str", "bytes"])
def test_a_column_of_text_acts_as_an_array_of_objects(tmp_path, dtype):
    words = [word if dtype == "str" else word.encode() for word in ("b", "é\0", "", "b", "a")]
    features = {"word": ttr.FixedLenFeature((), dtype)}
    dataset = ttr.TFRecordDataset(
        write_shards(tmp_path, [{"word": word} for word in words], features), features
    )
    column = dataset.column("word")
    assert list(column) == column.tolist() == np.array(column).tolist() == words
    assert (column[1], column[-1], column.shape, column.dtype) == (words[1], words[4], (5,), object)
    assert (
        column[column != words[0]].tolist()
        == column[torch.tensor([1, 2, 4])].tolist()
        == [*words[1:3], words[4]]
    )
    assert np.unique(column).tolist() == sorted(set(words)) and column.argsort()[0] == 2
    assert dataset.select(np.isin(column, words[3:])).column("word").tolist() == [words[0], *words[3:]]
    assert ttr.concatenate([dataset.skip(3), dataset]).column("word").tolist() == words[3:] + words


def test_a_column_of_text_takes_little_more_than_its_bytes(tmp_path):
    ttr.write_dataset(({"name": f"name {n:07}"} for n in range(50_000)), tmp_path / "names")
    dataset = ttr.TFRecordDataset(tmp_path, {"name": ttr.FixedLenFeature((), "str")})
    dataset.column("name")
    tracemalloc.start()
    column = dataset.column("name")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert column[49_999] == "name 0049999" and held < 50_000 * (12 + 20)


def test_text_that_is_not_utf8_is_located_or_blank(tmp_path):
    write_shards(tmp_path, [{"word": b"a"}, {"word": b"\xff"}, {"word": b"c"}], shards=1)
    features = {"word": ttr.FixedLenFeature((), "str")}
    with pytest.raises(ttr.FeatureError, match=r"record 1 .*UTF-8"):
        ttr.TFRecordDataset(tmp_path, features).column("word")
    with pytest.warns(ttr.TFRecordWarning, match="empty in 1 bad"):
        assert list(ttr.TFRecordDataset(tmp_path, features, on_error="skip").column("word")) == ["a", "", "c"]
