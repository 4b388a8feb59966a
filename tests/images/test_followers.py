"""The rules of masks, boxes and keypoints, and what becomes of bad ones."""

import pickle

import numpy as np
import pytest
import torch
from scenes_support import LABELS, blank, encoded, read
from support import write

import torch_tfrecord as ttr

IMAGE = {"image": ttr.ImageFeature()}
NAN = float("nan")


def boxes(key="bbox", **options):
    return {"boxes": ttr.BoxFeature(key, follows="image", **options)}


def points(key="points", **options):
    return {"points": ttr.KeypointFeature(key, follows="image", points=2, **options)}


def one(tmp_path, record, features):
    return next(iter(read(tmp_path, [{"image": blank(), **record}], IMAGE | features)))


@pytest.mark.parametrize(
    ("order", "stored"),
    [("yxyx", [2, 3, 10, 9]), ("xyxy", [3, 2, 9, 10]), ("xywh", [3, 2, 6, 8]), ("cxcywh", [6, 6, 6, 8])],
)
def test_orders_of_boxes(tmp_path, engine, order, stored):
    record = {"bbox": stored, **{name: [float(value)] for name, value in zip("abcd", stored)}}
    for key in ("bbox", list("abcd")):
        found = one(tmp_path, record, boxes(key, order=order, normalized=False))["boxes"]
        assert found.tolist() == [[3, 2, 9, 10]] and found.dtype == torch.float32


def test_rows_go_with_their_boxes(tmp_path, engine):
    record = {
        "bbox": [0, 0, 0, 1, 0.5, 0.5, 1.1, 1.1, 1.1, 0, 1.2, 1],
        "visible": [0.0] * 12,
        "object/name": ["flat", "kept", "outside"],
        "object/raw": np.arange(6, dtype=np.uint8).tobytes(),
    }
    features = {
        **boxes(rows=["object", "visible"]),
        "visible": ttr.BoxFeature("visible", follows="image"),
        "object": {"name": ttr.VarLenFeature("str"), "raw": ttr.RawFeature((-1, 2), "uint8")},
    }
    sample = one(tmp_path, record, features)
    assert sample["boxes"].tolist() == [[15, 10, 30, 20]] and sample["visible"].shape == (1, 4)
    assert sample["object"]["name"] == ["kept"] and sample["object"]["raw"].tolist() == [[2, 3]]


def test_forms_of_keypoints(tmp_path, engine):
    expected = [[[3, 2, 2], [0, 0, 0]]]
    record = {"x": [0.1, NAN], "y": [0.1, NAN], "seen": [2, 0], "coco": [3, 2, 2, 0, 0, 0]}
    found = one(tmp_path, record, points(["y", "x"], visibility="seen"))["points"]
    assert found.tolist() == expected
    assert one(tmp_path, record, points("coco", order="xyv", normalized=False))["points"].tolist() == expected


BAD = {
    "a multiple": ({"bbox": [0.1] * 5}, boxes(), "4 values for each box, found 5"),
    "unequal": ({"a": [0.1], "b": [0.1], "c": [0.2]}, boxes(list("abcd")), "1 values in 'd'"),
    "nan": ({"bbox": [0.1, NAN, 0.2, 0.2]}, boxes(), "finite coordinates, found nan"),
    "pixels": ({"bbox": [1.0, 2, 15, 18]}, boxes(), "found 15; pass normalized=False"),
    "reversed": ({"bbox": [0.5, 0.5, 0.2, 0.6]}, boxes(), "ends before it begins"),
    "labels": (
        {"bbox": [0, 0, 0.5, 0.5], "labels": [1, 2]},
        boxes(rows="labels") | {"labels": LABELS},
        "'labels': expected one for each of the 1 boxes of 'boxes', found 2",
    ),
    "count": ({"points": [0.5] * 6}, points(), "4 values for each object of 2 points, found 6"),
    "infinite point": ({"points": [0.5, 0.5, 0.5, float("inf")]}, points(), "finite"),
    "point in pixels": ({"points": [0.5, 0.5, 0.5, 12]}, points(), "normalized=False"),
    "visibility": ({"points": [0.5] * 4, "seen": [1]}, points(visibility="seen"), "2 values in 'seen'"),
    "colours": (
        {"masks": [encoded(np.uint8([[[1, 2, 3]]]))]},
        {"masks": ttr.RepeatedFeature(ttr.MaskFeature(follows="image"))},
        "item 0: expected a palette, grey or 16-bit image, found one in colour",
    ),
    "deep": (
        {"masks": [encoded(np.uint16([[300]]))]},
        {"masks": ttr.RepeatedFeature(ttr.MaskFeature(dtype="uint8"))},
        "labels that fit uint8, found 300",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_located_and_can_be_skipped(tmp_path, engine, case):
    record, features, message = BAD[case]
    records = [
        {"image": blank(), "d": []},
        {"image": blank()},
        {"image": blank(), **record},
        {"image": blank()},
    ]
    with pytest.raises(ttr.FeatureError, match=f"data: record 2 at byte offset .*feature .*{message}"):
        list(read(tmp_path, records, IMAGE | features).batch(4))
    dataset = ttr.TFRecordDataset(tmp_path / "data", IMAGE | features, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped a record"):
        (batch,) = dataset.batch(4)
    assert len(batch["image"]) == 3 and dataset.skipped == 1


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (
            {"mask": ttr.MaskFeature(follows="photo")},
            r"follows 'photo', but the image fields are \['image'\]",
        ),
        (boxes(rows=["lables"]), "name 'lables', but the fields are"),
        (boxes(rows=["label"]) | {"label": ttr.FixedLenFeature((), "int64")}, "a length that varies"),
        (boxes() | {"image": ttr.ImageFeature(8, views=2)}, "cannot follow several views"),
        ({"image": ttr.ImageFeature(geometry="labels"), "labels": LABELS}, "is there already"),
        (
            boxes(rows="labels") | {"more": boxes(rows="labels")["boxes"], "labels": LABELS},
            "among the rows of both",
        ),
    ],
)
def test_a_wrong_link_is_refused_at_once(tmp_path, features, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, [{"image": blank()}], IMAGE | features)


@pytest.mark.parametrize(
    "make",
    [
        lambda: boxes(["a", "b"]),
        lambda: boxes(order="xxyy"),
        lambda: points(flip_pairs=[(0, 2)]),
        lambda: points(flip_pairs=[(1, 1)]),
        lambda: points(order="xyv", visibility="seen"),
        lambda: ttr.MaskFeature(fill=-1, dtype="uint8"),
    ],
)
def test_wrong_arguments(make):
    with pytest.raises(ValueError):
        make()


@pytest.mark.parametrize(
    "spec",
    [
        *boxes(list("abcd"), rows=["x"]).values(),
        *points(visibility="seen", flip_pairs=[[0, 1]]).values(),
        ttr.MaskFeature(follows="image", fill=-100, dtype=torch.int64, key="m"),
        ttr.ImageFeature(8, crop=ttr.ScaleJitter(fill=3), geometry="g", interpolation="bicubic"),
        ttr.ImageFeature(8, crop=ttr.Letterbox((1, 2, 3))),
    ],
)
def test_specs_survive_repr_and_pickle(spec):
    assert eval(repr(spec), {name: getattr(ttr, name) for name in ttr.__all__}) == spec
    assert pickle.loads(pickle.dumps(spec)) == spec


@pytest.mark.parametrize("features", [boxes(), points(), {"steps": ttr.FeatureList(boxes()["boxes"])}])
def test_the_writer_refuses_coordinates(tmp_path, features):
    with pytest.raises(ValueError, match="cannot be written"):
        ttr.TFRecordWriter(tmp_path / "data", IMAGE | features)


def test_kinds_of_mask_file(tmp_path, engine):
    labels = np.uint8([[0, 1, 1], [1, 0, 1]])
    files = [
        encoded(labels),
        encoded(labels, palette=True),
        encoded(labels, palette=True, bits=2),
        encoded(labels, "GIF", palette=True, optimize=False),
        encoded(labels.astype(bool)),
        encoded(labels[..., None].repeat(3, 2)),
        encoded(labels.astype(np.uint16)),
    ]
    records = [{"image": blank(4, 6), "mask": file} for file in files]
    features = {
        "image": ttr.ImageFeature(3, crop=ttr.Letterbox()),
        "mask": ttr.MaskFeature(follows="image", fill=-1),
    }
    (batch,) = read(tmp_path, records, features).batch(len(files))
    assert batch["mask"].tolist() == [[*labels.tolist(), [-1] * 3]] * len(files)


@pytest.mark.parametrize(
    ("most", "dtype", "expected"),
    [
        (255, None, torch.uint8),
        (65535, None, torch.int32),
        (9, "int64", torch.int64),
        (1, "bool", torch.bool),
    ],
)
def test_masks_are_written_and_read_back(tmp_path, engine, most, dtype, expected):
    features = {"mask": ttr.MaskFeature(dtype=dtype)}
    path = write(tmp_path / "data", [{"mask": torch.tensor([[0, most]])}], features)
    (batch,) = ttr.TFRecordDataset(path, features).batch(1)
    assert batch["mask"][0].tolist() == [[0, most]] and batch["mask"][0].dtype == expected
    with pytest.raises(ttr.FeatureError, match="from 0 to 65,535"):
        write(tmp_path / "bad", [{"mask": [[-1]]}], features)


def test_normalising_a_mask_that_is_read_as_an_image_leaves_it_alone(tmp_path):
    features = {"image": ttr.ImageFeature(4), "classes": ttr.ImageFeature(4, mode=None)}
    dataset = read(tmp_path, [{"image": blank(), "classes": encoded(np.uint8([[2]]))}], features)
    for images in None, "image":
        (batch,) = dataset.batch(1, collate_fn=ttr.Collate(scale=1 / 255, images=images))
        assert batch["classes"].unique().tolist() == [2] and batch["image"].dtype == torch.float32
