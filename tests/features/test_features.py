"""Specs, read and written on both engines."""

import io
import pickle
from itertools import permutations

import numpy as np
import pytest
import torch
from PIL import Image
from support import plain, write, write_mixed
from torch.utils.data import DataLoader

import torch_tfrecord as ttr
from torch_tfrecord import (
    FeatureList,
    FixedLenFeature,
    ImageFeature,
    RawFeature,
    RawImageFeature,
    TensorFeature,
    VarLenFeature,
    proto,
)

pytestmark = pytest.mark.usefixtures("engine")


def noise(*shape, dtype=torch.uint8):
    return torch.from_numpy(np.random.default_rng(shape).integers(0, 100, shape)).to(dtype)


def tensors(dtype, *rows):
    return [torch.tensor(row, dtype=dtype) for row in rows]


ROUND_TRIPS = [
    (FixedLenFeature((), "int64"), tensors(torch.int64, -(2**63), 2**63 - 1)),
    (FixedLenFeature((2, 2), torch.int16), tensors(torch.int16, [[1, -2], [3, 4]], [[5, 6], [7, 8]])),
    (FixedLenFeature(2, np.bool_), tensors(torch.bool, [True, False], [False, True])),
    (FixedLenFeature((), "uint64"), tensors(torch.uint64, 2**64 - 1, 3)),
    (FixedLenFeature((1,), "float16"), tensors(torch.float16, [0.1], [-65504])),
    (FixedLenFeature((), torch.bfloat16), tensors(torch.bfloat16, 0.1, 3e38)),
    (FixedLenFeature((), "float64"), tensors(torch.float64, 0.5, 3)),
    (FixedLenFeature((), "float64"), tensors(torch.float64, 2**40 + 1, 3)),
    (FixedLenFeature((0,), "float32"), tensors(torch.float32, [], [])),
    (FixedLenFeature((), "bytes"), [b"a\0\0", b""]),
    (FixedLenFeature((2, 1), "str"), [[["測試"], [""]], [["a\0"], ["b"]]]),
    (VarLenFeature("int32"), tensors(torch.int32, [1, 2, 3], [], [4])),
    (VarLenFeature("int64"), tensors(torch.int64, [1, 2], [3, 4])),
    (VarLenFeature("uint16", pad=9), tensors(torch.uint16, [1, 2, 65535], [4])),
    (VarLenFeature("float32", shape=(2,), pad=-1), [noise(n, 2, dtype=torch.float32) for n in (2, 0, 1)]),
    (VarLenFeature("str"), [["a", "é"], [], [""]]),
    (RawFeature((2, 3), "float64"), [noise(2, 3, dtype=torch.float64) / n for n in (3, 7)]),
    (RawFeature((3,), "bfloat16"), [noise(3, dtype=torch.bfloat16)] * 2),
    (RawFeature((-1, 2), "int16"), [noise(n, 2, dtype=torch.int16) for n in (3, 0, 1)]),
    (
        RawFeature(("rows", "columns"), "complex64"),
        [noise(*s, dtype=torch.complex64) for s in [(1, 2), (2, 3)]],
    ),
    (RawImageFeature((4, 5, 3)), [noise(3, 4, 5), noise(3, 4, 5) + 1]),
    (RawImageFeature((3, 3, 3)), [noise(3, 3, 3)] * 2),
    (RawImageFeature((3, 4, 5), "CHW", "float32"), [noise(3, 4, 5, dtype=torch.float32)] * 2),
    (RawImageFeature((4, 5)), [noise(1, 4, 5)] * 2),
    (RawImageFeature(("height", "width", 3)), [noise(3, 4, 5), noise(3, 2, 3)]),
    (ImageFeature((4, 5)), [noise(3, 4, 5)] * 2),
    (ImageFeature(), [noise(3, 4, 5)] * 2),
    (ImageFeature(mode=None), [noise(1, 4, 5, dtype=torch.uint16), noise(4, 2, 2)]),
    (TensorFeature(), [noise(2, 3, dtype=torch.bfloat16)] * 2),
    (TensorFeature(), tensors(torch.bool, True, False)),
    (TensorFeature(shape=(-1, 2)), [noise(n, 2, dtype=torch.float64) for n in (0, 2)]),
    (TensorFeature(), [[[b"a\0"], [b""]], b"scalar"]),
    (FeatureList(FixedLenFeature((2,), "int8")), [noise(n, 2, dtype=torch.int8) for n in (3, 0, 1)]),
    (FeatureList(FixedLenFeature((), "float32"), pad=7), tensors(torch.float32, [1, 2], [3])),
    (FeatureList(FixedLenFeature((), "str")), [["a", "b"], []]),
    (FeatureList(VarLenFeature("bytes")), [[[b"a"], []], [[b"b", b"c"]]]),
    (FeatureList(VarLenFeature("int64")), [[[1, 2], []], [], [[3]]]),
    (FeatureList(VarLenFeature("int64", pad=0), pad=0), tensors(torch.int64, [[1, 2], [3, 4]], [[5]])),
    (FeatureList(RawFeature((4,), "uint8")), [noise(3, 4), noise(1, 4)]),
    (FeatureList(RawFeature(("size",), "uint8")), [noise(3, 4), noise(1, 4)]),
    (FeatureList(ImageFeature((4, 5))), [noise(2, 3, 4, 5), noise(1, 3, 4, 5)]),
    (FeatureList(ImageFeature()), [[noise(3, 4, 5), noise(3, 2, 2)], []]),
]


def structure(value):
    if isinstance(value, ttr.Ragged):
        return "ragged", structure(value.values), value.offsets.tolist()
    if isinstance(value, list):
        return list(map(structure, value))
    return (
        (value.dtype, value.shape, value.is_contiguous(), value.tolist()) if torch.is_tensor(value) else value
    )


@pytest.mark.parametrize(("spec", "values"), ROUND_TRIPS, ids=lambda value: str(value)[:60])
def test_the_spec_that_reads_also_writes(spec, values, tmp_path):
    assert eval(repr(spec), {name: getattr(ttr, name) for name in ttr.__all__ if name[0].isupper()}) == spec
    features = {"x": pickle.loads(pickle.dumps(spec))}
    dataset = ttr.TFRecordDataset(
        write(tmp_path / "data", [{"x": value} for value in values], features), features
    )
    for sample, value in zip(dataset, values, strict=True):
        assert type(sample) is dict
        assert (
            structure(sample["x"]) == structure(value)
            if torch.is_tensor(value)
            else plain(sample["x"]) == plain(value)
        )
    (fast,), (stock,) = ttr.Loader(dataset, 8), DataLoader(dataset, 8, collate_fn=ttr.collate_nchw)
    assert structure(fast["x"]) == structure(stock["x"])
    assert len(fast["x"]) == len(values)
    again = write(tmp_path / "again", dataset, features)
    assert again.read_bytes() == (tmp_path / "data").read_bytes()


@pytest.mark.parametrize("values", ["3a03 010203", "3801 3802 3803", "3801 f80107 3a02 0203"])
def test_a_tensors_fields_may_come_in_any_order(values, tmp_path):
    """An int32[1, 3] with its shape in two parts, its values packed or not, and a field that is unknown."""
    dtype, shape, unknown = "0803", ["1204 1202 0801", "1207 1205 120178 0803"], "a2060178"
    orders = [
        o for o in permutations([dtype, *shape, values, unknown]) if o.index(shape[0]) < o.index(shape[1])
    ]
    path = write(tmp_path / "data", [{"x": bytes.fromhex("".join(order))} for order in orders])
    (batch,) = ttr.TFRecordDataset(path, {"x": TensorFeature()}).batch(len(orders))
    assert batch["x"].dtype == torch.int32 and batch["x"].tolist() == [[[1, 2, 3]]] * 60


def batch_of(tmp_path, spec, values):
    (batch,) = ttr.TFRecordDataset(
        write_mixed(tmp_path / "data", [{"x": v} for v in values]), {"x": spec}
    ).batch(99)
    return batch["x"]


def test_defaults_cover_absent_unset_and_empty(tmp_path):
    values = [None, [], np.zeros(0, np.int64), [1, 2]]
    assert batch_of(tmp_path, FixedLenFeature(2, "int8", -1), values).tolist() == [[-1, -1]] * 3 + [[1, 2]]
    assert batch_of(tmp_path, FixedLenFeature(2, "float32", [3, 4]), values).tolist() == [[3, 4]] * 3 + [
        [1, 2]
    ]
    assert batch_of(tmp_path, FixedLenFeature((), "str", "none"), [None, "a", []]) == ["none", "a", "none"]
    assert batch_of(tmp_path, FixedLenFeature((), "bytes", ""), [None, "a"]) == [b"", b"a"]
    assert batch_of(tmp_path, FixedLenFeature((), "float32", float("nan")), [None, []]).isnan().all()


def test_variable_lengths(tmp_path):
    ragged = batch_of(tmp_path, VarLenFeature("int64"), [[1, 2], None, [3]])
    assert (ragged.values.tolist(), ragged.offsets.tolist()) == ([1, 2, 3], [0, 2, 2, 3])
    assert batch_of(tmp_path, VarLenFeature("int64", pad=9), [[1, 2], None]).tolist() == [[1, 2], [9, 9]]
    assert batch_of(tmp_path, VarLenFeature("str", pad=""), [["a", "b"], ["c"]]) == [["a", "b"], ["c", ""]]


@pytest.mark.parametrize(
    ("spec", "good", "bad", "message"),
    [
        (FixedLenFeature((), "int64"), 1, None, "expected 1 value, found none"),
        (FixedLenFeature(2, "int64", 0), [1, 2], [1, 2, 3], "expected 2 values, found 3"),
        (FixedLenFeature(70, "int64"), [1] * 70, [1] * 500, "expected 70 values, found 500"),
        (FixedLenFeature((), "int64"), 1, 1.0, "expected int64_list, found float_list"),
        (FixedLenFeature((), "float32"), 1.0, b"secret", "expected float_list, found bytes_list"),
        (FixedLenFeature((), "uint8"), 255, 256, "fit uint8, found 256"),
        (FixedLenFeature((), "bool"), 1, 2, "fit bool, found 2"),
        (FixedLenFeature((), "float16"), 1.0, 1e6, "fit float16"),
        (FixedLenFeature((), "str"), "é", b"secret\xff", "expected UTF-8"),
        (VarLenFeature("uint32"), [1, 2], [3, -1], "fit uint32, found -1"),
        (VarLenFeature("int64", shape=(2,)), [1, 2], [3], "a multiple of 2 values, found 1"),
        (RawFeature((4,), "uint8"), b"1234", b"secret", "expected 4 bytes, found 6"),
        (RawFeature((4,), "uint8"), b"1234", [b"12", b"34"], "expected 1 value, found 2"),
        (RawFeature((-1,), "int32"), b"1234", b"secret", "a multiple of 4 bytes, found 6"),
        (RawImageFeature((1, 1, 3)), b"123", b"\xff\xd8\xff\xe0secret", "JPEG; use ImageFeature"),
        (TensorFeature(), b"\x08\x01\x12\x00", b"secret", "expected a serialized tensor"),
    ],
    ids=str,
)
def test_a_misfit_is_named(spec, good, bad, message, tmp_path):
    with pytest.raises(
        ttr.FeatureError, match=rf"data: record 1 at byte offset \d+: feature 'x': .*{message}"
    ) as error:
        batch_of(tmp_path, spec, [good, bad, good])
    assert "secret" not in str(error.value)


def test_a_misfit_in_a_list_names_the_step(tmp_path):
    path = write(
        tmp_path / "data", [{"x": [[1]]}, {"x": [[1], [2, 3]]}], {"x": FeatureList(VarLenFeature("int64"))}
    )
    with pytest.raises(ttr.FeatureError, match=r"record 1 .*step 1: expected 1 value, found 2"):
        list(ttr.TFRecordDataset(path, {"x": FeatureList(FixedLenFeature((), "int64"))}))


def test_named_sizes_are_checked(tmp_path):
    features = {"x": RawFeature(("n", 2), "uint8"), "n": FixedLenFeature((), "int64")}
    for size in 3, -1:
        with pytest.raises(ttr.FeatureError, match="found 4"):
            list(ttr.TFRecordDataset(write(tmp_path / "data", [{"x": b"1234", "n": size}]), features))
    with pytest.raises(ttr.FeatureError, match="size 'n' is 2"):
        write(tmp_path / "data", [{"x": noise(2, 2), "n": 3}], features)
    (sample,) = ttr.TFRecordDataset(write(tmp_path / "data", [{"x": noise(2, 2)}], features), features)
    assert sample["n"] == 2


def test_raw_images_are_stored_in_their_layout(tmp_path):
    stored = noise(4, 5, 3).numpy()
    path = write(tmp_path / "data", [{"x": stored}], {"x": RawImageFeature((4, 5, 3))})
    assert next(iter(ttr.TFRecordDataset(path)))["x"] == stored.tobytes()
    assert batch_of(tmp_path, RawImageFeature((4, 5, 3)), [stored.tobytes()])[0].equal(
        noise(4, 5, 3).permute(2, 0, 1)
    )


def test_encoded_images_are_told_by_content(tmp_path):
    picture, encoded = Image.fromarray(noise(8, 6, 3).numpy()), []
    for kind in "JPEG", "PNG", "WEBP", "GIF", "BMP":
        picture.save(stream := io.BytesIO(), kind)
        encoded.append(stream.getvalue())
    expected = [
        np.array(Image.open(io.BytesIO(data)).convert("RGB")).transpose(2, 0, 1).tolist() for data in encoded
    ]
    assert plain(batch_of(tmp_path, ImageFeature(), encoded)) == expected
    assert batch_of(tmp_path, ImageFeature((4, 3), mode="L"), encoded).shape == (5, 1, 4, 3)
    assert [image.size for image in batch_of(tmp_path, ImageFeature(pil=True), encoded)] == [(6, 8)] * 5


def test_nested_specs_join_keys_with_slashes(tmp_path):
    features = {"a": {"b": FixedLenFeature((), "int64"), "c": {"d": VarLenFeature("str")}}}
    record = {"a": {"b": 1, "c": {"d": ["x"]}}}
    for spec in None, features:
        path = write(tmp_path / "data", [record], spec)
        assert list(ttr.infer_features(path)) == ["a/b", "a/c/d"]
        assert plain(list(ttr.TFRecordDataset(path, features))) == [record]


@pytest.mark.parametrize(
    "make",
    [
        lambda: FixedLenFeature((-1,), "int64"),
        lambda: FixedLenFeature((), "complex64"),
        lambda: FixedLenFeature((), "nonsense"),
        lambda: FixedLenFeature((), "uint8", 300),
        lambda: FixedLenFeature((3,), "int64", [1, 2]),
        lambda: VarLenFeature("int64", pad=0.5),
        lambda: FeatureList(FixedLenFeature((), "uint8"), pad=-1),
        lambda: RawFeature((-1, -1), "uint8"),
        lambda: RawFeature((1,), ">i4"),
        lambda: RawImageFeature((3, 3, 3), "NHWC"),
        lambda: ImageFeature(crop=ttr.RandomCrop()),
        lambda: ImageFeature(0),
    ],
)
def test_a_wrong_spec_is_refused(make):
    with pytest.raises(ValueError):
        make()


def test_inference(tmp_path):
    records = [
        {"one": 1, "two": [0.5, 1.0], "some": [1] * n, "text": "a", "rare": 1 if n else None} for n in (0, 2)
    ]
    path = write(tmp_path / "data", records)
    expected = {
        "one": FixedLenFeature((), "int64"),
        "rare": VarLenFeature("int64"),
        "some": VarLenFeature("int64"),
        "text": FixedLenFeature((), "bytes"),
        "two": FixedLenFeature((2,), "float32"),
    }
    assert ttr.infer_features(path) == expected
    assert ttr.TFRecordDataset(path, ["two"]).features == {"two": expected["two"]}
    with pytest.raises(ttr.FeatureError, match=r"\['three'\].*'two'"):
        ttr.TFRecordDataset(path, ["three"])
    with pytest.raises(ttr.FeatureError, match=r"record 1 .*both bytes and numbers"):
        ttr.infer_features(write_mixed(path, [{"x": 1}, {"x": "a"}]))


@pytest.mark.parametrize("odd", [{"x": [1, 2]}, {"x": 1, "new": 2}, {"x": 0.5}, {}])
def test_a_record_outside_the_sample_is_reported_with_a_spec_that_fits(odd, tmp_path, monkeypatch):
    monkeypatch.setattr("torch_tfrecord._schema.infer._MOST_BYTES", 100)
    path = write_mixed(tmp_path / "data", [odd if n == 7 else {"x": 1} for n in range(500)])
    dataset = ttr.TFRecordDataset(path)
    with pytest.raises(ttr.FeatureError, match="record 7 ") as error:
        list(dataset)
    corrected = eval(str(error.value).partition("features=")[2])
    assert len(list(ttr.TFRecordDataset(path, corrected))) == 500


@pytest.mark.slow
def test_inference_sees_every_file(tmp_path):
    write(tmp_path / "a", [{"x": 1}] * 9000)
    write(tmp_path / "b", [{"x": 1, "y": 2}])
    write(tmp_path / "c", [{"x": 1}] * 10000)
    assert list(ttr.infer_features(tmp_path)) == ["x", "y"]


def test_inference_keeps_a_list_that_shares_its_name(tmp_path):
    message = proto.SequenceExample()
    message.context.feature["x"].int64_list.value.append(1)
    message.feature_lists.feature_list["x"].feature.add().float_list.value.extend([2, 3])
    path = write(tmp_path / "data", [pickle.loads(pickle.dumps(message))])
    assert plain(list(ttr.TFRecordDataset(path))) == [{"x": 1, "x_list": [[2, 3]]}]


@pytest.mark.parametrize("usual", [[], [0.5]])
def test_an_inferred_spec_never_rounds_integers(usual, tmp_path, monkeypatch):
    monkeypatch.setattr("torch_tfrecord._schema.infer._MOST_BYTES", 100)
    path = write_mixed(tmp_path / "data", [{"x": [2**40 + 1] if n == 7 else usual} for n in range(500)])
    with pytest.raises(ttr.FeatureError, match=r"record 7 .*features=.*(int|float)64"):
        list(ttr.TFRecordDataset(path))
