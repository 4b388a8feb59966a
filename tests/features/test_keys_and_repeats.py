"""`key=`, RepeatedFeature, `parse_examples`, and specs or payloads of the wrong kind."""

import numpy as np
import pytest
import torch
from support import plain, write

import torch_tfrecord as ttr

pytestmark = pytest.mark.usefixtures("engine")

NUMBER = ttr.FixedLenFeature((), "int64")


def test_every_spec_writes_and_reads_its_key(tmp_path):
    pixels = torch.arange(12, dtype=torch.uint8).reshape(3, 2, 2)
    fields = {
        "fixed": (ttr.FixedLenFeature((), "int64", key="a/0"), 2),
        "varying": (ttr.VarLenFeature("str", key=""), ["é"]),
        "raw": (ttr.RawFeature(("a/0",), "int16", key="a/2"), [1, 2]),
        "pixels": (ttr.RawImageFeature((2, 2, 3), key="a/3"), pixels),
        "image": (ttr.ImageFeature(key="a/4"), pixels),
        "tensor": (ttr.TensorFeature(key="a/5"), pixels),
        "repeated": (ttr.RepeatedFeature(ttr.RawFeature(1, "int8", key="a/6")), [[1], [2]]),
        "steps": (ttr.FeatureList(ttr.FixedLenFeature((), "int64", key="inner"), key="a/0"), [3, 4]),
    }
    features, sample = ({"group": {name: pair[n] for name, pair in fields.items()}} for n in (0, 1))
    path = write(tmp_path / "data", [sample], features)
    assert plain(list(ttr.TFRecordDataset(path, features))) == [plain(sample)]
    record = ttr.proto.SequenceExample.FromString(next(iter(ttr.read_records(path))))
    assert sorted(record.context.feature) == ["", "a/0", "a/2", "a/3", "a/4", "a/5", "a/6"]
    assert list(record.feature_lists.feature_list) == ["a/0"]
    assert eval(repr(features), vars(ttr)) == features


def test_two_fields_may_read_one_key_but_not_write_it(tmp_path):
    features = {"x": NUMBER, "y": ttr.FixedLenFeature((), "float32", key="x")}
    path = write(tmp_path / "data", [{"y": 3}], {"y": ttr.FixedLenFeature((), "int64", key="x")})
    assert plain(list(ttr.TFRecordDataset(path, features))) == [{"x": 3, "y": 3.0}]
    with pytest.raises(ValueError, match="'x' and 'y' would both be written as 'x'"):
        ttr.TFRecordWriter(tmp_path / "other", features)
    with pytest.raises(TypeError, match="key must be a str"):
        ttr.TFRecordDataset(path, {"x": ttr.VarLenFeature("int64", key=b"x")})


@pytest.mark.parametrize(
    ("item", "shape"),
    [
        (ttr.RawFeature((2, 3), "uint8"), (2, 3)),
        (ttr.RawImageFeature((4, 5, 3)), (3, 4, 5)),
        (ttr.ImageFeature((4, 5)), (3, 4, 5)),
    ],
)
def test_repeated_values_in_samples_and_batches(tmp_path, item, shape):
    rows = [torch.full((count, *shape), count, dtype=torch.uint8) for count in (2, 0, 1)]
    path = write(tmp_path / "data", [{"x": row} for row in rows], {"x": ttr.RepeatedFeature(item)})
    dataset = ttr.TFRecordDataset(path, {"x": ttr.RepeatedFeature(item)})
    assert all(torch.equal(sample["x"], row) for sample, row in zip(dataset, rows, strict=True))
    assert [plain(batch["x"]) for batch in dataset.batch(1)] == [[row.tolist()] for row in rows]
    assert isinstance(next(iter(dataset.batch(3)))["x"], ttr.Ragged)
    (batch,) = ttr.TFRecordDataset(path, {"x": ttr.RepeatedFeature(item, pad=9)}).batch(3)
    assert batch["x"].shape == (3, 2, *shape)
    assert batch["x"].flatten(2).amax(2).tolist() == [[2, 2], [9, 9], [1, 9]]


def test_repeated_values_share_named_sizes_and_a_crop(tmp_path):
    features = {"x": ttr.RepeatedFeature(ttr.RawFeature(("n",), "int16"))}
    path = write(tmp_path / "data", [{"x": [[1, 2], [3, 4]]}], features)
    assert plain(list(ttr.TFRecordDataset(path, features | {"n": NUMBER}))) == [
        {"x": [[1, 2], [3, 4]], "n": 2}
    ]
    frame = np.arange(64, dtype=np.uint8).tobytes()
    cropped = ttr.RawImageFeature((8, 8), size=2, crop=ttr.RandomCrop())
    path = write(tmp_path / "clips", [{"x": [frame] * 3}] * 20)
    clips = [sample["x"] for sample in ttr.TFRecordDataset(path, {"x": ttr.RepeatedFeature(cropped)})]
    assert all((clip == clip[0]).all() for clip in clips) and len({int(clip.min()) for clip in clips}) > 5


def test_a_bad_repeated_value_is_located(tmp_path):
    path = write(tmp_path / "data", [{"x": [b"ab"]}, {"x": []}, {"x": [b"ab", b"abc"]}])
    with pytest.raises(ttr.FeatureError, match=r"record 2 .*feature 'x': item 1: expected 2 bytes, found 3"):
        list(ttr.TFRecordDataset(path, {"x": ttr.RepeatedFeature(ttr.RawFeature(2, "uint8"))}))
    for spec in (NUMBER, ttr.VarLenFeature("bytes"), ttr.FeatureList(ttr.TensorFeature()), "bytes"):
        with pytest.raises(TypeError, match="one bytes value"):
            ttr.RepeatedFeature(spec)


def test_parse_examples_gives_the_datasets_batch(tmp_path):
    features = {
        "a": {"n": NUMBER, "words": ttr.VarLenFeature("str")},
        "image": ttr.RawImageFeature((2, 4, 3)),
        "steps": ttr.FeatureList(NUMBER, pad=-1),
    }
    image = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    records = [{"a": {"n": n, "words": ["é"] * n}, "image": image, "steps": [n] * n} for n in range(3)]
    path = write(tmp_path / "data", records, features)
    first, second, third = ttr.read_records(path)
    (expected,) = ttr.TFRecordDataset(path, features).batch(3, collate_fn=ttr.collate_nhwc)
    payloads = iter([first, bytearray(second), np.frombuffer(third, np.uint8)])
    assert plain(ttr.parse_examples(payloads, features, collate_fn=ttr.collate_nhwc)) == plain(expected)
    assert ttr.parse_examples([], features)["image"].shape == (0, 3, 2, 4)
    with pytest.raises(ttr.FormatError, match="payload 1: the payload is not an Example"):
        ttr.parse_examples([first, b"\xff"], features)
    with pytest.raises(ttr.FeatureError, match="payload 1: feature 'a/n': expected 1 value"):
        ttr.parse_examples([first, b""], features)
    with pytest.raises(ttr.LimitError, match="payload 1"):
        ttr.parse_examples([first, third], features, limits=ttr.Limits(record_bytes=len(first)))
    for wrong in (first, [5]):
        with pytest.raises(TypeError, match="expected a"):
            ttr.parse_examples(wrong, features)
    flipped = {"image": ttr.RawImageFeature((2, 4, 3), flip=True)}
    with pytest.raises(ValueError, match="rng="):
        ttr.parse_examples([first], flipped)
    images = ttr.parse_examples([first] * 20, flipped, rng=np.random.default_rng(0))["image"]
    assert set(images[:, 0, 0, 0].tolist()) == {0, 9}


@pytest.mark.parametrize(
    ("stored", "spec", "advice"),
    [
        (ttr.VarLenFeature("int64"), ttr.FeatureList(NUMBER), "VarLenFeature"),
        (ttr.FeatureList(NUMBER), ttr.VarLenFeature("int64"), "in a FeatureList"),
        (ttr.FeatureList(NUMBER), ttr.FixedLenFeature((), "int64", 0), "in a FeatureList"),
    ],
)
def test_a_key_in_the_other_half_of_the_record_is_refused(tmp_path, stored, spec, advice):
    path = write(tmp_path / "data", [{"x": None}] * 2 + [{"x": [1, 2]}] * 20, {"x": stored})
    with pytest.raises(ttr.FeatureError, match=f"feature 'x' is .*{advice}"):
        list(ttr.TFRecordDataset(path, {"x": spec}).batch(2))
    assert len(list(ttr.TFRecordDataset(path, {"x": stored}))) == 22


@pytest.mark.parametrize("payload", ["0a04 1001 1802 1807", "0807 1204 1001 1802", "1807 2202 6162"])
@pytest.mark.parametrize("features", [None, {"x": ttr.VarLenFeature("int64")}])
def test_other_messages_are_not_empty_examples(tmp_path, payload, features):
    with pytest.raises(ttr.FormatError, match="parse="):
        list(ttr.TFRecordDataset(write(tmp_path / "data", [bytes.fromhex(payload)]), features))
    assert len(list(ttr.TFRecordDataset(write(tmp_path / "empty", [b"", b"\n\0"])))) == 2
