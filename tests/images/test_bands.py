"""Raw images in lists of numbers and in a key for each band, and the raw masks that follow them."""

import pickle

import numpy as np
import pytest
import torch
from support import write

import torch_tfrecord as ttr

pytestmark = pytest.mark.usefixtures("engine")

BANDS = ["B2", "B3", "B4", "B8", "B11"]
PLACES = np.arange(48).reshape(6, 8)
PIXELS = (PLACES + 1000 * np.arange(5)[:, None, None]).astype(np.float32)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16"])
def test_a_list_of_numbers_is_an_image(tmp_path, dtype):
    stored = np.arange(24).reshape(2, 4, 3).astype(dtype)
    path, features = (
        write(tmp_path / "data", [{"x": stored.ravel().tolist()}]),
        {"x": ttr.RawImageFeature((2, 4, 3), dtype=dtype)},
    )
    dataset = ttr.TFRecordDataset(path, features)
    for batch in next(iter(dataset.batch(1))), ttr.parse_examples(ttr.read_records(path), features):
        assert batch["x"].dtype == getattr(torch, dtype) and np.array_equal(
            batch["x"][0], stored.transpose(2, 0, 1)
        )
    assert write(tmp_path / "again", dataset, dataset.features).read_bytes() == path.read_bytes()
    with pytest.raises(ttr.FeatureError, match="expected 12 values, found 24"):
        list(ttr.TFRecordDataset(path, {"x": ttr.RawImageFeature((2, 2, 3), dtype=dtype)}))


@pytest.mark.parametrize("stored", [None, "bytes"])
def test_bands_come_from_a_key_each(tmp_path, stored):
    spec = ttr.RawImageFeature((6, 8), dtype="float32", key=BANDS, stored=stored)
    assert (
        pickle.loads(pickle.dumps(spec))
        == eval(repr(spec), vars(ttr) | {"RawImageFeature": ttr.RawImageFeature})
        == spec
    )
    path = write(tmp_path / "data", [{"x": PIXELS}, {"x": PIXELS.transpose(1, 2, 0)}], {"x": spec})
    assert sorted(ttr.infer_features(path)) == sorted(BANDS)
    dataset = ttr.TFRecordDataset(path, {"x": ttr.RawImageFeature((6, 8), dtype="float32", key=BANDS[::-1])})
    (batch,) = dataset.batch(2, collate_fn=ttr.Collate("NHWC", scale=1e-4))
    np.testing.assert_allclose(batch["x"], [PIXELS[::-1].transpose(1, 2, 0) / 1e4] * 2, rtol=1e-6)


@pytest.mark.parametrize("labels", [PLACES, PLACES.astype(np.float32), PLACES.astype(np.uint8).tobytes()])
@pytest.mark.parametrize("crop", [ttr.RandomCrop(padding=2), None])
def test_raw_masks_follow_the_bands(tmp_path, labels, crop):
    path = write(tmp_path / "data", [dict(zip(BANDS, PIXELS + 1)) | {"land": labels}] * 12)
    features = {
        "x": ttr.RawImageFeature((6, 8), dtype="float32", key=BANDS, size=crop and 4, crop=crop, flip=True),
        "land": ttr.MaskFeature(follows="x", shape=(6, 8), fill=-1, dtype="int64"),
    }
    (batch,) = ttr.TFRecordDataset(path, features).batch(12)
    assert batch["land"].equal(batch["x"][:, 0].long() - 1) and len(batch["land"].unique(dim=0)) > 1


def test_a_raw_mask_follows_images_of_any_size_or_none(tmp_path):
    features = {"x": ttr.ImageFeature(), "y": ttr.MaskFeature(shape=(1, 2))}
    records = [{"x": torch.zeros(3, 1, width, dtype=torch.uint8), "y": [[1, 2]]} for width in (2, 4)]
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", records, features), features)
    assert next(iter(dataset.batch(2)))["y"].tolist() == [[[1, 2]]] * 2
    (batch,) = dataset.with_features(features | {"y": ttr.MaskFeature(shape=(1, 2), follows="x")}).batch(2)
    assert [mask.tolist() for mask in batch["y"]] == [[[1, 2]], [[1, 1, 2, 2]]]


def test_what_does_not_fit_is_refused(tmp_path):
    path = write(tmp_path / "data", [{"B2": PIXELS[0], "land": PLACES - 0.5}])
    with pytest.raises(ttr.FeatureError, match="'B3': expected 48 values"):
        list(ttr.TFRecordDataset(path, {"x": ttr.RawImageFeature((6, 8), dtype="float32", key=BANDS)}))
    with pytest.raises(ttr.FeatureError, match=r"labels that fit uint8, found -0\.5"):
        list(ttr.TFRecordDataset(path, {"land": ttr.MaskFeature(shape=(6, 8))}))
    for shape, options in ((6, 8, 5), {"key": BANDS}), ((-1, 8), {"stored": "list"}), ((6, 8), {"key": []}):
        with pytest.raises(ValueError, match=r"needs"):
            ttr.RawImageFeature(shape, **options)
