"""One geometry for a sample, through feature lists, windows and TFDS's sequences."""

import numpy as np
import pytest
import tfds_support as tfds
import torch
from scenes_support import LABELS, assert_agrees, scene
from support import write

import torch_tfrecord as ttr

OPTIONS = {"crop": ttr.RandomResizedCrop((0.3, 1)), "flip": True, "interpolation": "nearest"}
IMAGE = ttr.ImageFeature(32, geometry="geometry", **OPTIONS)
BYTES, FLOATS = ttr.FixedLenFeature((), "bytes"), ttr.VarLenFeature("float32")
STORED = {"image": BYTES, "mask": BYTES, "bbox": FLOATS, "labels": LABELS}
PER_FRAME = {
    "image": ttr.FeatureList(IMAGE),
    "mask": ttr.FeatureList(ttr.MaskFeature(follows="image")),
    "boxes": ttr.FeatureList(ttr.BoxFeature("bbox", follows="image", rows=["labels"])),
    "labels": ttr.FeatureList(LABELS),
}


def clips(count=4, steps=5):
    rng = np.random.default_rng(0)
    found = [[scene(rng, (48, 64)) for _ in range(steps)] for _ in range(count)]
    return [{name: [frame[name] for frame in clip] for name in STORED} for clip in found]


def write_clips(path, records):
    return write(path, records, {name: ttr.FeatureList(STORED.get(name, FLOATS)) for name in records[0]})


def assert_frames_agree(sample):
    for frame in zip(*(sample[name] for name in PER_FRAME), strict=True):
        assert_agrees(*frame)


def test_each_frame_has_its_own_annotations(tmp_path, engine):
    for sample in ttr.TFRecordDataset(write_clips(tmp_path / "data", clips()), PER_FRAME):
        assert_frames_agree(sample)
        assert (
            sample["geometry"]["offset"].shape == (5, 2)
            and len(sample["geometry"]["offset"].unique(dim=0)) == 1
        )


def test_a_clip_has_the_boxes_of_its_first_frame(tmp_path, engine):
    records = [{**{name: clip[name][0] for name in STORED}, "image": clip["image"]} for clip in clips()]
    features = {name: spec.spec for name, spec in PER_FRAME.items()} | {"image": ttr.RepeatedFeature(IMAGE)}
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", records), features)
    for sample in dataset:
        assert_agrees(sample["image"][0], sample["mask"], sample["boxes"], sample["labels"])
    for sample in dataset.windows({"image": [0, 1]}, stride=5):
        assert_agrees(sample["image"][0], sample["mask"], sample["boxes"], sample["labels"])


def test_the_frames_of_a_window_share_a_crop_that_no_other_window_has(tmp_path, engine):
    dataset = ttr.TFRecordDataset(write_clips(tmp_path / "data", clips()), PER_FRAME)
    crops = set()
    for sample in dataset.windows(dict.fromkeys(PER_FRAME, (-1, 0, 1))).shuffle(seed=0):
        assert_frames_agree(sample)
        crops.add(str(torch.cat([sample["geometry"][part] for part in ("scale", "offset")], 1).unique(dim=0)))
    assert len(crops) == 20


def test_annotations_may_have_other_offsets_than_their_frames(tmp_path, engine):
    dataset = ttr.TFRecordDataset(write_clips(tmp_path / "data", clips()), PER_FRAME)
    for sample in dataset.windows({"image": [-1, 0], "mask": 0, "boxes": [0], "labels": [0]}):
        assert_agrees(sample["image"][1], sample["mask"], sample["boxes"][0], sample["labels"][0])
    with pytest.raises(ValueError, match="both need the same offsets"):
        dataset.windows({"image": [0], "boxes": [0], "labels": [0, 1]})
    with pytest.raises(TypeError, match="together with that image"):
        dataset.column("boxes")


def test_unequal_steps_are_located(tmp_path, engine):
    records = clips()
    records[2]["mask"].pop()
    with pytest.raises(ttr.FeatureError, match=r"record 2 .*'mask': .* the 5 images in 'image', found 4"):
        list(ttr.TFRecordDataset(write_clips(tmp_path / "data", records), PER_FRAME))

    records = [{"image": clip["image"], "x": [[0.5]] * 5, "y": [[0.25]] * 5} for clip in clips()]
    records[2]["x"] = [[0.5]] * 4
    points = ttr.KeypointFeature(["y", "x"], follows="image", points=1)
    features = {"image": ttr.FeatureList(ttr.ImageFeature(8)), "points": ttr.FeatureList(points)}
    dataset = ttr.TFRecordDataset(write_clips(tmp_path / "points", records), features)
    assert next(iter(dataset.take(1)))["points"].tolist() == [[[[4, 2, 1]]]] * 5
    for view in (dataset, dataset.windows({"image": 0, "points": 0})):
        with pytest.raises(ttr.FeatureError, match=r"record 2 .*'x'"):
            list(view)


BBOX = tfds.node("BBoxFeature", "boundingBox")


def test_tfds_objects(tmp_path, engine):
    rng = np.random.default_rng(0)
    layout = tfds.group(
        image=tfds.image((-1, -1, 3)),
        mask=tfds.image((-1, -1, 1)),
        objects=tfds.sequence(tfds.group(bbox=BBOX, label=tfds.label(5), mask=tfds.image((-1, -1, 1)))),
    )
    keys = {"bbox": "objects/bbox", "labels": "objects/label", "instances": "objects/mask"}
    records = [{keys.get(name, name): value for name, value in scene(rng).items()} for _ in range(8)]
    features = {
        "image": IMAGE,
        "mask": ttr.MaskFeature(follows="image"),
        "objects/bbox": ttr.BoxFeature("objects/bbox", follows="image", rows=["objects"]),
        "objects/mask": ttr.MaskFeature(follows="image"),
    }
    folder = tfds.make(tmp_path / "toy", layout, records)
    for sample in ttr.load_tfds(folder, features=features):
        objects = sample["objects"]
        assert_agrees(sample["image"], sample["mask"], objects["bbox"], objects["label"])
        assert torch.equal(objects["mask"].bool(), sample["mask"] == objects["label"][:, None, None])
    with pytest.raises(ValueError, match=r"objects/bbox.*unmoved="):
        ttr.load_tfds(folder, features={"image": ttr.ImageFeature(flip=True)})


@pytest.mark.parametrize("image", [IMAGE, None])
def test_tfds_steps(tmp_path, engine, image):
    step = tfds.group(
        image=tfds.image((48, 64, 3)),
        mask=tfds.image((48, 64, 1)),
        bbox=tfds.sequence(BBOX),
        labels=tfds.sequence(tfds.label(5)),
        whole=BBOX,
    )
    records = []
    for clip in clips():
        record = {"steps/image": clip["image"], "steps/mask": clip["mask"], "steps/whole": [0.0, 0, 1, 1] * 5}
        for name in ("bbox", "labels"):
            record[f"steps/{name}/ragged_flat_values"] = np.concatenate(clip[name])
            record[f"steps/{name}/ragged_row_lengths_0"] = list(map(len, clip["labels"]))
        records.append(record)
    features = {
        "steps/mask": ttr.MaskFeature(follows="steps/image"),
        "steps/bbox": ttr.BoxFeature("steps/bbox", follows="steps/image", rows=["steps/labels"]),
        "steps/whole": ttr.BoxFeature("steps/whole", follows="steps/image"),
        **({"steps/image": image} if image else {}),
    }
    folder = tfds.make(tmp_path / "toy", tfds.group(steps=tfds.sequence(step)), records)
    dataset = ttr.load_tfds(folder, features=features)
    for sample in [*dataset, *dataset.windows({"steps": [0, 2]})]:
        steps = sample["steps"]
        assert_frames_agree({**steps, "boxes": steps["bbox"]})
        height, width = steps["mask"].shape[1:]
        assert steps["whole"].tolist() == [[[0, 0, width, height]]] * len(steps["image"])
