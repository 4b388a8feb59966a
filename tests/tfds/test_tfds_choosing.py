"""Choosing and overriding features."""

import sys

import numpy as np
import pytest
import torch
from support import plain
from tfds_support import flat, group, image, kinds, make, png, sequence, tensor

import torch_tfrecord as ttr


@pytest.fixture
def episodes(tmp_path):
    frames = [png(np.arange(64, dtype=np.uint8).reshape(8, 8))] * 3
    cameras = group(good=image((8, 8, 1)), broken=image((8, 8, 1)))
    features = group(steps=sequence(group(seen=cameras, reward=tensor())), **{"steps/count": tensor()})
    record = {"steps": {"seen": {"good": frames, "broken": [b"?"] * 3}, "reward": [1, 2, 3], "count": 3}}
    return make(tmp_path, features, [record] * 8)


@pytest.mark.parametrize(
    ("features", "keys"),
    [
        ("steps/count", ["steps/count"]),
        (["steps/reward", "steps/seen/good"], ["steps/seen/good", "steps/reward"]),
        (["steps", {"steps/seen": None}], ["steps/reward"]),
        ({"steps": {"seen": {"broken": None}}}, ["steps/seen/good", "steps/reward", "steps/count"]),
        ([{"steps/seen/broken": ttr.FixedLenFeature((), "bytes")}], ["steps/seen/broken"]),
    ],
)
def test_what_is_left_out_is_not_decoded(episodes, features, keys):
    dataset = ttr.load_tfds(episodes, features=features)
    assert list(flat(next(iter(dataset)))) == list(flat(dataset.features)) == keys


def test_an_override_reads_each_item_of_a_sequence(episodes):
    camera = ttr.ImageFeature(4, mode="L", crop=ttr.RandomCrop(padding=0))
    overrides = {"seen": {"good": camera, "broken": None}, "reward": ttr.FixedLenFeature((), "float32")}
    samples = [sample["steps"] for sample in ttr.load_tfds(episodes, features={"steps": overrides})]
    assert kinds(samples[0]) == {
        "seen": {"good": (torch.uint8, (3, 1, 4, 4))},
        "reward": (torch.float32, (3,)),
    }
    clips = torch.stack([sample["seen"]["good"] for sample in samples])
    assert (clips == clips[:, :1]).all()
    assert not (clips == clips[:1]).all()


def test_a_padded_override(tmp_path):
    make(tmp_path, group(x=sequence(tensor())), [{"x": [1]}, {"x": [2, 3]}])
    dataset = ttr.load_tfds(tmp_path, features={"x": ttr.VarLenFeature("int32", pad=-1)})
    assert plain(list(dataset.batch(2))) == [{"x": [[1, -1], [2, 3]]}]


def test_bad_choices(episodes):
    with pytest.raises(ttr.FeatureError, match=r"'steps/see'.*steps/seen/good"):
        ttr.load_tfds(episodes, features=["steps/see"])
    with pytest.raises(ValueError, match="is a group"):
        ttr.load_tfds(episodes, features={"steps/seen": ttr.ImageFeature()})
    with pytest.raises(TypeError, match="names to specs"):
        ttr.load_tfds(episodes, features={"steps/reward": "int64"})
    with pytest.raises(ValueError, match="spec of one item"):
        ttr.load_tfds(episodes, features={"steps/reward": ttr.FeatureList(ttr.FixedLenFeature((), "int64"))})


def test_a_custom_class_is_never_imported_and_can_be_left_out(tmp_path):
    make(tmp_path, group(id=tensor(), odd={"type": "this.Custom", "content": {}}), [{"id": 1, "odd": 2}])
    with pytest.raises(ttr.FormatError, match=r"feature 'odd'.*Custom.*features="):
        ttr.load_tfds(tmp_path)
    assert "this" not in sys.modules
    assert plain(list(ttr.load_tfds(tmp_path, features={"odd": None}))) == [{"id": 1}]
    dataset = ttr.load_tfds(tmp_path, features={"odd": ttr.FixedLenFeature((), "int64")})
    assert plain(list(dataset)) == [{"id": 1, "odd": 2}]


@pytest.mark.parametrize("name", ["steps/wrist", "steps/observation/wrist_image"])
@pytest.mark.parametrize("action", [True, False])
def test_a_camera_that_the_dataset_lacks_is_black_at_every_step(tmp_path, engine, name, action):
    red = png(np.full((4, 4, 3), (255, 0, 0), np.uint8))
    step = group(
        observation=group(image=image((4, 4, 3))), **{"action": tensor((7,), "float32")} if action else {}
    )
    records = [{"steps/observation/image": [red] * n, "steps/action": [0.5] * 7 * n, "id": n} for n in (2, 3)]
    folder = make(tmp_path, group(steps=sequence(step), id=tensor()), records)
    wrist = ttr.ImageFeature(4, key="steps/observation/wrist_image", missing="zeros")
    seen = {"steps/observation/image": ttr.ImageFeature(4, missing="zeros")}
    episodes = ttr.load_tfds(
        folder, features=[{name: wrist, "goal": ttr.ImageFeature(2, missing="zeros")}, seen]
    )
    for count, sample in zip((2, 3), map(flat, episodes), strict=True):
        assert sample[name].shape == (count, 3, 4, 4) and sample["goal"].shape == (3, 2, 2)
        assert not sample[name].any() and sample["steps/observation/image"][:, 0].all()
    (batch,) = episodes.windows({"steps": [-1, 0]}).batch(5)
    assert flat(batch)[name].shape == (5, 2, 3, 4, 4) and not flat(batch)[name].any()
    with pytest.raises(ttr.FeatureError, match="expected"):
        ttr.load_tfds(folder, features={name: ttr.ImageFeature(4, key="steps/observation/wrist_image")})
