from collections import namedtuple

import numpy as np
import pytest
import torch
from support import plain, write
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

IMAGES = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (6, 3, 5, 7), np.uint8))
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
NORMAL = (IMAGES.flip(1) / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


@pytest.mark.parametrize("stored", ["HWC", "CHW"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, IMAGES),
        ({"channel_order": "BGR"}, IMAGES.flip(1)),
        ({"dtype": torch.float32}, IMAGES.float()),
        ({"dtype": "int64"}, IMAGES.long()),
        ({"dtype": torch.float64, "scale": 1 / 255}, IMAGES.double() / 255),
        ({"scale": 1 / 255, "mean": MEAN, "std": STD, "channel_order": "BGR"}, NORMAL),
        ({"dtype": torch.bfloat16, "mean": 128}, (IMAGES - 128.0).bfloat16()),
    ],
)
def test_every_path_gives_the_layout_asked_for(stored, layout, options, expected, tmp_path, engine):
    features = {"image": ttr.RawImageFeature((5, 7, 3) if stored == "HWC" else (3, 5, 7), stored)}
    dataset = ttr.TFRecordDataset(
        write(tmp_path / "data", [{"image": i} for i in IMAGES], features), features
    )
    collate = ttr.Collate(layout, **options)
    floats = dataset.map(lambda sample: {"image": sample["image"].float()})
    loaders = [ttr.Loader(dataset, 6, collate_fn=collate), DataLoader(dataset, 6, collate_fn=collate)]
    for (batch,) in loaders + [floats.batch(6, collate_fn=collate)] * (expected.dtype != torch.uint8):
        assert batch["image"].is_contiguous()
        torch.testing.assert_close(
            batch["image"], expected.permute(0, 2, 3, 1) if layout == "NHWC" else expected
        )


@pytest.mark.parametrize("count", [1, 3])
def test_large_images_from_samples(count, engine):
    images = torch.randint(0, 256, (count, 3, 120, 100), dtype=torch.uint8, generator=torch.manual_seed(0))
    assert ttr.collate_nhwc(list(images)).equal(images.permute(0, 2, 3, 1))
    assert ttr.Collate(scale=2, channel_order="BGR")(list(images)).equal(images.flip(1) * 2.0)


def test_channels_last():
    batch = ttr.Collate(memory_format=torch.channels_last)(list(IMAGES))
    assert batch.equal(IMAGES) and batch.is_contiguous(memory_format=torch.channels_last)


def test_statistics_for_another_range_are_refused():
    with pytest.raises(ValueError, match="scale=1/255"):
        ttr.Collate(mean=MEAN, std=STD)(list(IMAGES))


BYTE_STATISTICS = {"mean": (124, 116, 104), "std": (58, 57, 57)}


@pytest.mark.parametrize(
    ("images", "options", "is_right"),
    [
        (IMAGES / 255, {"scale": 1 / 255}, False),
        (IMAGES / 255, BYTE_STATISTICS, False),
        (NORMAL, {"scale": 1 / 255, "mean": MEAN, "std": STD}, False),
        (IMAGES.float(), {"mean": MEAN, "std": STD}, False),
        (IMAGES.int() * 257, {"mean": 0.5}, False),
        (IMAGES / 255, {"mean": MEAN, "std": STD}, True),
        (IMAGES.float(), {"scale": 1 / 255}, True),
        (IMAGES / 50, {"scale": 1 / 255}, True),
        (IMAGES * 0.0, {"scale": 1 / 255}, True),
        (IMAGES / 255, {"scale": 2, "mean": 1}, True),
        (IMAGES, BYTE_STATISTICS, True),
        (IMAGES % 2, {"scale": 1, "mean": 0.5}, True),
        (IMAGES, {"mean": 0, "std": 1}, True),
    ],
)
def test_pixels_on_another_scale_are_refused(images, options, is_right):
    if not is_right:
        with pytest.raises(ValueError, match="scale"):
            ttr.Collate(**options)(list(images))
        return
    mean, std = (
        torch.tensor(options.get(name, n)).reshape(-1, 1, 1) for n, name in enumerate(["mean", "std"])
    )
    expected = (images.float() * options.get("scale", 1) - mean) / std
    torch.testing.assert_close(ttr.Collate(**options)(list(images)), expected)


@pytest.mark.parametrize("make", [ttr.Loader, DataLoader])
def test_masks_keep_their_numbers(make, tmp_path):
    stored = {"rgb": ttr.ImageFeature(), "grey": ttr.ImageFeature(mode="L")}
    path = write(tmp_path / "data", [{"rgb": IMAGES[0], "grey": IMAGES[0, :1] % 3}] * 2, stored)

    def batch(**features):
        dataset = ttr.TFRecordDataset(path, features).as_tuple()
        return next(iter(make(dataset, 2, collate_fn=ttr.Collate("NHWC", scale=1 / 255))))

    grey, as_it_is = (ttr.ImageFeature((5, 7), mode=mode, key="grey") for mode in ("L", None))
    photo, classes, labels, depth = batch(
        rgb=stored["rgb"], x=as_it_is, y=ttr.MaskFeature(key="grey"), z=grey
    )
    assert (
        classes.shape == (2, 5, 7, 1)
        and classes.max() == labels[0].max() == 2
        and classes.dtype == torch.uint8
    )
    assert photo[0].max() <= 1 and depth.max() < 0.01 and batch(x=as_it_is)[0].max() < 0.01
    for unclear in {"rgb": stored["rgb"], "mask": grey}, {"x": as_it_is, "y": as_it_is}:
        with pytest.raises(ValueError, match="images="):
            batch(**unclear)


def test_image_fields_are_never_guessed():
    pairs = list(zip(IMAGES, IMAGES))
    for samples in pairs, [{"x": torch.zeros(4)}], [torch.zeros(32, 32, 3)]:
        with pytest.raises(ValueError, match="images="):
            ttr.collate_nhwc(samples)
    assert [x.shape[-1] for x in ttr.collate_nchw(pairs)] == [7, 7]
    assert [x.shape[-1] for x in ttr.Collate("NHWC", images=1)(pairs)] == [7, 3]
    assert ttr.Collate("NHWC", images=["a/b"])([{"a": {"b": IMAGES[0]}}])["a"]["b"].shape == (1, 5, 7, 3)
    with pytest.raises(ValueError, match="the fields are"):
        ttr.Collate(images="picture")([{"image": IMAGES[0]}])


def test_the_source_says_which_fields_are_images(tmp_path):
    features = {
        "left": ttr.RawImageFeature((5, 7, 3)),
        "own size": ttr.ImageFeature(),
        "clip": ttr.FeatureList(ttr.ImageFeature((5, 7))),
        "volume": ttr.RawFeature((3, 5, 7), "uint8"),
    }
    record = dict.fromkeys(features, IMAGES[0]) | {"clip": IMAGES}
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", [record] * 2, features), features)
    for make in ttr.Loader, DataLoader:
        (batch,) = make(dataset, 2, collate_fn=ttr.collate_nhwc)
        assert {name: value[0].shape[-1] for name, value in batch.items()} == dict.fromkeys(features, 3) | {
            "volume": 7
        }
    brighter = dataset.map(lambda sample: sample | {"left": sample["left"] + 1})
    assert next(iter(brighter.batch(2, collate_fn=ttr.collate_nhwc)))["left"].shape == (2, 5, 7, 3)
    for unknown in (lambda s: s | {"new": s["left"] + 1}, lambda s: s | {"left": s["left"].long()}):
        with pytest.raises(ValueError, match="images="):
            list(dataset.map(unknown).batch(2, collate_fn=ttr.collate_nhwc))


def test_any_samples_are_collated():
    Point = namedtuple("Point", "x y")
    samples = [
        {
            "ragged": torch.arange(n),
            "list": [1] * n,
            "array": np.ones(2),
            "point": Point(n, 0.5),
            "s": "a",
            "no": None,
        }
        for n in (1, 2)
    ]
    batch = ttr.collate_nchw(samples)
    assert isinstance(batch["ragged"], ttr.Ragged) and isinstance(batch["list"], ttr.Ragged)
    assert plain(batch.pop("point").x) == [1, 2]
    assert plain(batch) == {
        "ragged": [[0], [0, 1]],
        "list": [[1], [1, 1]],
        "array": [[1, 1]] * 2,
        "s": ["a"] * 2,
        "no": [None] * 2,
    }
    assert plain(ttr.collate_nchw([[torch.ones(1), 1], [torch.ones(1), 2]])) == ([[1], [1]], [1, 2])
    with pytest.raises(ValueError, match="'b'"):
        ttr.collate_nchw([{"a": 1}, {"a": 1, "b": 2}])
    with pytest.raises(TypeError, match="batch"):
        ttr.collate_nchw(batch)


def test_ragged():
    ragged = ttr.Ragged(torch.arange(6), torch.tensor([0, 2, 2, 5, 6]))
    rows = [[0, 1], [], [2, 3, 4], [5]]
    assert (len(ragged), ragged.lengths.tolist(), ragged[-1].tolist()) == (4, [2, 0, 3, 1], [5])
    for part in slice(1, 3), slice(None, None, -2), slice(3, 1), slice(9, None):
        assert ragged[part].tolist() == rows[part]
    assert ragged.to_padded(-1).tolist() == [[0, 1, -1], [-1] * 3, [2, 3, 4], [5, -1, -1]]
    assert ttr.Ragged(ragged, torch.tensor([0, 1, 4])).to_padded().shape == (2, 3, 3)
    assert (ragged.to(torch.float32).dtype, ragged.to(torch.float32).offsets.dtype) == (
        torch.float32,
        torch.int64,
    )
    with pytest.raises(IndexError):
        ragged[4]


def test_clips_and_hwc_fields_are_not_passed_through_silently():
    clips = [{"clip": IMAGES, "image": IMAGES[0]}]
    with pytest.raises(ValueError, match="images="):
        ttr.collate_nhwc(clips)
    assert ttr.Collate("NHWC", images="clip")(clips)["clip"].equal(IMAGES.permute(0, 2, 3, 1)[None])
    with pytest.warns(UserWarning, match="HWC"):
        ttr.collate_nchw([(torch.zeros(32, 32, 3), 1)])


def test_a_cast_never_wraps():
    for image, dtype in (IMAGES[0], "int8"), (IMAGES[0].int() + 300, "uint8"):
        with pytest.raises(ValueError, match="do not fit"):
            ttr.Collate(dtype=dtype)([image])


def test_padding_survives_a_map_of_some_samples(tmp_path):
    features = {"x": ttr.VarLenFeature("int64", pad=0)}
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", [{"x": [1, 2, 3]}, {"x": [4]}]), features)
    (batch,) = dataset.map(lambda sample: {"x": sample["x"][:2]} if len(sample["x"]) > 2 else sample).batch(2)
    assert batch["x"].tolist() == [[1, 2], [4, 0]]


def test_uneven_python_values():
    batch = ttr.collate_nchw(
        [{"a": [1], "b": (1,), "c": [[1], [2]]}, {"a": None, "b": (1, 2), "c": [[3], [4]]}]
    )
    assert (batch["a"], batch["b"].tolist(), batch["c"].shape) == ([[1], None], [[1], [1, 2]], (2, 2, 1))
    assert batch["b"][torch.tensor([False, True])].tolist() == batch["b"][[1]].tolist() == [[1, 2]]
