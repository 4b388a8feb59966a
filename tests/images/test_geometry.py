"""Masks, boxes and points agree with the pixels after every crop and flip."""

import numpy as np
import pytest
import torch
from PIL import Image
from scenes_support import COLOURS, assert_agrees, encoded, read, scene, scene_features
from support import plain

import torch_tfrecord as ttr
from torch_tfrecord import _native

CROPS = {
    "own size": (None, None),
    "stretched": ((50, 70), None),
    "resized": (48, ttr.RandomResizedCrop()),
    "centre": ((30, 44), ttr.CenterCrop(resize=36)),
    "centre, padded": (64, ttr.CenterCrop(None)),
    "window": (32, ttr.RandomCrop(padding=5)),
    "window, padded": (64, ttr.RandomCrop(0, pad_if_needed=True, fill=(1, 2, 3))),
    "letterbox": ((40, 64), ttr.Letterbox(114)),
    "jitter": (56, ttr.ScaleJitter((0.3, 3.0))),
}


def scenes(count=24, **options):
    rng = np.random.default_rng(0)
    return [scene(rng, **options) for _ in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize("crop", CROPS)
def test_everything_agrees_with_the_pixels(tmp_path, engine, crop):
    size, crop = CROPS[crop]
    image = ttr.ImageFeature(size, crop=crop, flip=True, interpolation="nearest", geometry="geometry")
    records, flips, visible = scenes(), set(), 0
    for sample, record in zip(read(tmp_path, records, scene_features(image)), records, strict=True):
        mask, geometry = sample["mask"].numpy(), sample["geometry"]
        assert_agrees(sample["image"], mask, sample["boxes"], sample["labels"])
        assert sample["instances"].shape == (len(sample["boxes"]), *mask.shape)
        for instance, points, label in zip(sample["instances"], sample["points"], sample["labels"].tolist()):
            assert np.array_equal(instance, mask == label)
            assert points[0, 0] < points[1, 0]  # The flip swapped them.
            for x, y, _ in points[points[:, 2] > 0].tolist():
                visible += 1
                assert label in mask[max(int(y) - 1, 0) : int(y) + 2, max(int(x) - 1, 0) : int(x) + 2]
        left, top, right, bottom = geometry["valid_box"].tolist()
        assert (
            (mask != 255).sum()
            == (mask[top:bottom, left:right] != 255).sum()
            == geometry["valid_size"].prod()
        )
        inside = (sample["points"][..., :2] - torch.tensor([left, top])) / torch.tensor(
            [right - left, bottom - top]
        )
        assert torch.equal(sample["points"][..., 2] > 0, ((inside >= 0) & (inside <= 1)).all(dim=2))

        # The geometry alone tells where the stored boxes go.
        stored = torch.tensor(record["bbox"]).reshape(-1, 2, 2) * geometry["original_size"]
        corners = stored.flip(2) * geometry["scale"] + geometry["offset"]
        if geometry["flip"]:
            corners[..., 0] = mask.shape[1] - corners[..., 0].flip(1)
        corners = corners.clamp(torch.tensor([left, top]), torch.tensor([right, bottom]))
        kept = np.isin(record["labels"], sample["labels"])
        assert torch.allclose(corners[kept].flatten(1), sample["boxes"], atol=1e-3)
        assert ((corners[~kept, 1] - corners[~kept, 0]).prod(dim=1) < 1e-2).all()
        flips.add(bool(geometry["flip"]))
    assert flips == {False, True} and visible > 20


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("crop", ["resized", "letterbox", "jitter"])
def test_a_mask_of_another_resolution_lies_on_blended_pixels(tmp_path, engine, crop, interpolation):
    size, crop = CROPS[crop]
    image = ttr.ImageFeature(size, crop=crop, flip=True, interpolation=interpolation)
    pure = 0
    for sample in read(tmp_path, scenes(12, mask_scale=3), scene_features(image)):
        pixels, mask = sample["image"].permute(1, 2, 0).numpy(), sample["mask"].numpy()
        assert set(np.unique(mask)) <= {0, 255, *sample["labels"].tolist()}
        for label in range(1, 5):
            is_pure = (pixels == COLOURS[label - 1]).all(axis=2)
            assert (mask[is_pure] == label).all()
            assert (np.abs(pixels[mask == label].astype(int) - COLOURS[label - 1]) <= 140).all()
            pure += is_pure.sum()
    assert pure > 500


@pytest.mark.parametrize("crop", ["own size", "jitter"])
def test_batches_are_the_same_by_every_route(tmp_path, crop, monkeypatch):
    size, crop = CROPS[crop]
    image = ttr.ImageFeature(size, crop=crop, flip=True, interpolation="nearest", geometry="geometry")
    dataset = read(tmp_path, scenes(6), scene_features(image))
    dataset.set_epoch(0)

    def batch(dataset):
        (found,) = dataset.batch(6, collate_fn=ttr.Collate(scale=1 / 255))
        return {name: type(value) for name, value in found.items()}, plain(found)

    types, values = batch(dataset)
    assert types["boxes"] is types["points"] is ttr.Ragged
    assert (types["mask"], types["instances"]) == ((torch.Tensor, ttr.Ragged) if size else (list, list))
    assert {label for row in values["mask"][0] for label in row} <= {0, 1, 2, 3, 4, 255}
    assert batch(dataset.map(dict)) == (types, values)
    monkeypatch.setattr(_native, "imaging", None)
    assert {**batch(dataset)[1], "image": 0} == {**values, "image": 0}


@pytest.mark.parametrize(("name", "most"), [("nearest", 0), ("bilinear", 1), ("bicubic", 1)])
def test_resizing_matches_pillow(tmp_path, engine, name, most):
    rng = np.random.default_rng(1)
    images = [rng.integers(0, 256, (*rng.integers(3, 120, 2), 3), np.uint8) for _ in range(20)]
    records = [{"image": encoded(pixels)} for pixels in images]
    dataset = read(tmp_path, records, {"image": ttr.ImageFeature((37, 45), interpolation=name)})
    for sample, pixels in zip(dataset, images):
        expected = np.asarray(Image.fromarray(pixels).resize((45, 37), Image.Resampling[name.upper()]), int)
        assert np.abs(sample["image"].permute(1, 2, 0).numpy() - expected).max() <= most


@pytest.mark.parametrize("shape", [(48, 60, 3), ("height", "width", 3)])
def test_raw_images_can_be_followed(tmp_path, shape):
    records = scenes(8, shape=(48, 60))
    for record in records:
        pixels = ttr.decode_images(record["image"], ttr.ImageFeature()).permute(1, 2, 0)
        record.update(image=pixels.numpy().tobytes(), height=48, width=60)
    features = scene_features(ttr.RawImageFeature(shape, crop=ttr.RandomCrop(padding=12), flip=True))
    for sample in read(tmp_path, records, features):
        assert_agrees(sample["image"], sample["mask"], sample["boxes"], sample["labels"])


def test_views_and_draws(tmp_path, engine):
    options = {"crop": ttr.RandomResizedCrop(), "flip": True, "interpolation": "nearest", "key": "image"}
    features = {
        "plain": ttr.ImageFeature(16, **options),
        "again": ttr.ImageFeature(16, **options),
        "other": ttr.ImageFeature(16, draw=1, **options),
        "views": ttr.ImageFeature(16, views=3, geometry="geometry", **options),
        "mask": ttr.MaskFeature(follows="views"),
    }
    (batch,) = read(tmp_path, scenes(8), features).batch(8)
    assert batch["views"].shape == (8, 3, 3, 16, 16) and batch["geometry"]["scale"].shape == (8, 3, 2)
    assert torch.equal(batch["plain"], batch["again"]) and not torch.equal(batch["plain"], batch["other"])
    assert len({*map(tuple, batch["geometry"]["offset"].flatten(0, 1).tolist())}) > 20
    is_red = (batch["views"].movedim(2, -1) == torch.tensor(COLOURS[0])).all(dim=-1)
    assert torch.equal(is_red, batch["mask"] == 1) and is_red.any()
    for name in ("plain", "other", "views"):  # Decoding together changes nothing.
        (alone,) = ttr.TFRecordDataset(tmp_path / "data", {name: features[name]}).batch(8)
        assert torch.equal(alone[name], batch[name])


def test_an_absent_image_is_zeros(tmp_path, engine):
    white = encoded(np.full((5, 5, 3), 255, np.uint8))
    spec = ttr.ImageFeature(4, crop=ttr.RandomResizedCrop(), missing="zeros")
    (batch,) = read(tmp_path, [{"n": 1}, {"image": white}, {"image": b""}], {"image": spec}).batch(3)
    assert batch["image"].flatten(1).float().mean(dim=1).tolist() == [0, 255, 0]


def test_decode_images(tmp_path, engine):
    noise = encoded(np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8))
    spec, rng = ttr.ImageFeature(8, crop=ttr.RandomResizedCrop()), np.random.default_rng(0)
    shared, own = (ttr.decode_images([noise] * 4, spec, rng=rng, independent=flag) for flag in (False, True))
    assert shared.shape == (4, 3, 8, 8) and len(shared.unique(dim=0)) == 1 and len(own.unique(dim=0)) == 4
    assert ttr.decode_images(noise, spec, rng=rng).shape == (3, 8, 8)
    assert ttr.decode_images([], spec, rng=rng).shape == (0, 3, 8, 8)
    assert [image.shape for image in ttr.decode_images([noise], ttr.ImageFeature())] == [(3, 30, 40)]
    with pytest.raises(ttr.FeatureError, match="image 1: expected an image"):
        ttr.decode_images([noise, b"text"], spec, rng=rng)
    with pytest.raises(ValueError, match="rng="):
        ttr.decode_images([noise], spec)
    with pytest.raises(TypeError, match="found str"):
        ttr.decode_images("cat.png", ttr.ImageFeature())

    def clip(sample, rng):
        return {"clip": ttr.decode_images(sample["frames"][::2], spec, rng=rng)}

    clips = read(tmp_path, [{"frames": [noise] * 4}] * 2, {"frames": ttr.VarLenFeature("bytes")})
    (batch,) = clips.map(clip, rng=True).batch(2, collate_fn=ttr.Collate("NHWC", scale=1 / 255))
    assert batch["clip"].shape == (2, 2, 8, 8, 3) and batch["clip"].max() <= 1
