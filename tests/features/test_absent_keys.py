"""A spec whose key no record has is refused, and one whose key is only rare is not."""

import pytest
import torch
from support import ID, write
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

pytestmark = pytest.mark.usefixtures("engine")

LIST, NUMBER = ttr.VarLenFeature("int64"), ttr.FixedLenFeature((), "int64", -1)
READERS = {
    "samples": list,
    "batches": lambda dataset: list(ttr.Loader(dataset, 7)),
    "one rank of many": lambda dataset: list(dataset.shard(5, 50).batch(2)),
    "stock": lambda dataset: list(DataLoader(dataset, 7, collate_fn=ttr.Collate())),
    "index": lambda dataset: dataset[0],
    "lengths": lambda dataset: dataset.lengths("lables"),
    "column": lambda dataset: dataset.column("lables"),
    "pack": lambda dataset: dataset.pack({"lables": 8}),
}


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_misspelt_key_is_refused_with_the_nearest(tmp_path, read, on_error):
    path = write(tmp_path / "data", [{"id": n, "labels": [n], "other": 0} for n in range(100)])
    dataset = ttr.TFRecordMapDataset(path, ID | {"lables": LIST}, on_error=on_error)
    with pytest.raises(
        ttr.FeatureError, match=r"'lables': .*no record.*\['labels', 'other'\].*optional=True"
    ):
        READERS[read](dataset)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("value", [[1], []])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_key_of_one_record_counts_even_if_it_is_empty(tmp_path, read, value, compression):
    records = [{"id": n, "lables": value if n == 4999 else None} for n in range(5000)]
    dataset = ttr.TFRecordMapDataset(
        write(tmp_path / "data", records, compression=compression), ID | {"lables": LIST}
    )
    READERS[read](dataset.take(100))
    assert dataset[4999]["lables"].tolist() == value


def test_a_large_dataset_is_refused_within_its_first_pass(tmp_path, monkeypatch):
    monkeypatch.setattr("torch_tfrecord._schema.first_look._LEAST_BYTES", 0)
    path = write(tmp_path / "data", [{"id": n} for n in range(20_000)])
    batches = iter(ttr.TFRecordDataset(path, ID | {"x": LIST}).batch(4))
    next(batches)
    with pytest.raises(ttr.FeatureError, match="no record"):
        list(batches)


@pytest.mark.parametrize(
    "make",
    [
        lambda **own: ttr.VarLenFeature("str", **own),
        lambda **own: ttr.HashedFeature(ttr.VarLenFeature("str", **own), 9),
        lambda **own: ttr.FeatureList(NUMBER, **own),
        lambda **own: ttr.RepeatedFeature(ttr.ImageFeature(2), **own),
        lambda **own: ttr.BoxFeature("x", follows="image", **own),
    ],
)
def test_every_list_spec_can_be_optional(tmp_path, make):
    image = {"image": ttr.ImageFeature()}
    path = write(tmp_path / "data", [{"image": torch.zeros(3, 2, 2, dtype=torch.uint8)}], image)
    with pytest.raises(ttr.FeatureError, match="optional=True"):
        list(ttr.TFRecordDataset(path, image | {"x": make()}))
    assert [len(sample["x"]) for sample in ttr.TFRecordDataset(path, image | {"x": make(optional=True)})] == [
        0
    ]


def test_a_default_is_exempt_unless_no_key_matches(tmp_path):
    path = write(tmp_path / "data", [{"id": -1}] * 3)
    assert [int(sample["x"]) for sample in ttr.TFRecordDataset(path, {"id": NUMBER, "x": NUMBER})] == [-1] * 3
    with pytest.raises(ttr.FeatureError, match=r"\['id'\].*parse="):
        list(ttr.TFRecordDataset(path, {"y": NUMBER, "x": NUMBER}))


@pytest.mark.parametrize("features", [None, {"relevance": NUMBER}])
def test_lists_of_examples_are_no_examples(tmp_path, features):
    example = ttr.proto.Example()
    example.features.feature["relevance"].int64_list.value.append(1)
    item = b"\n" + bytes([example.ByteSize()]) + example.SerializeToString()
    with pytest.raises(ttr.FormatError, match="parse="):
        list(ttr.TFRecordDataset(write(tmp_path / "data", [item * 2]), features))
