"""A record that is drawn several times in one epoch."""

import numpy as np
import pytest
import torch
from support import write
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

FEATURES = {"image": ttr.RawImageFeature((16, 16, 1), crop=ttr.RandomCrop(padding=7), flip=True)}
WAYS = {
    "select": lambda ds: ttr.Loader(ds.select([0] * 12), 4),
    "select twice": lambda ds: ttr.Loader(ds.select([0] * 3).select([0, 1, 2] * 4).shuffle(seed=0), 4),
    "joined": lambda ds: ttr.Loader(ttr.concatenate([ds.select([0] * 12), ds.take(0)]), 4),
    "sampler": lambda ds: ttr.Loader(ds, 4, sampler=[0] * 12),
    "batch sampler": lambda ds: ttr.Loader(ds, batch_sampler=[[0] * 4] * 3),
    "buckets": lambda ds: ds.select([0] * 12).batch_by_length(np.ones(12, int), size=4),
    "stock": lambda ds: DataLoader(ds, 4, sampler=[0] * 12),
    "stock select": lambda ds: DataLoader(ds.select([0] * 12), 4),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_draw_has_its_own_crop_and_the_first_keeps_the_records(tmp_path, way):
    def crops(batches):
        return [image.numpy().tobytes() for batch in batches for image in batch["image"]]

    def opened(name):  # Another file each time, since equal pipelines get other default seeds.
        image = torch.arange(256).to(torch.uint8).view(1, 16, 16)
        return ttr.TFRecordMapDataset(write(tmp_path / name, [{"image": image}], FEATURES), FEATURES)

    (alone,) = crops(ttr.Loader(opened("a"), 4))
    found = crops(WAYS[way](opened("b")))
    assert len(found) == 12 and len(set(found)) >= 11
    assert way == "joined" or (alone in found if way == "select twice" else alone == found[0])
    assert found == crops(WAYS[way](opened("c")))


def test_padding_has_crops_of_its_own(tmp_path):
    path = write(tmp_path / "data", [{"image": torch.arange(256).to(torch.uint8).view(1, 16, 16)}], FEATURES)
    dataset = ttr.TFRecordDataset(path, FEATURES).shuffle(seed=0)
    found = [sample["image"].numpy().tobytes() for rank in range(12) for sample in dataset.shard(rank, 12)]
    assert len(found) == 12 and len(set(found)) >= 11


@pytest.mark.parametrize("pick", ["random", "even"])
def test_a_window_that_per_record_takes_again_has_another_crop(tmp_path, pick):
    features = {"frames": ttr.FeatureList(FEATURES["image"])}
    frames = [torch.arange(256).to(torch.uint8).view(1, 16, 16)] * 2
    clips = ttr.TFRecordDataset(write(tmp_path / "data", [{"frames": frames}], features), features)
    found = [
        each["frames"].numpy().tobytes() for each in clips.windows({"frames": [0]}, per_record=12, pick=pick)
    ]
    assert len(found) == 12 and len(set(found)) >= 11
