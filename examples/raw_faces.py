"""Reads raw 144x144 RGB faces as BGR batches, and times that beside a stock DataLoader."""

import tempfile
import time
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

features = {"image": ttr.RawImageFeature((144, 144, 3)), "label": ttr.FixedLenFeature((), "int64")}
to_bgr = ttr.Collate("NHWC", channel_order="BGR")


def report(name, batches):
    start = time.perf_counter()
    shapes = [list(batch["image"].shape) for batch in batches]
    print(f"{name}: {len(shapes)} batches of {shapes[0]} in {time.perf_counter() - start:.3f} s")


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "人臉資料", "faces.tfrecord")
    rng = np.random.default_rng(0)
    with ttr.TFRecordWriter(path, features) as writer:
        for number in range(500):
            writer.write({"image": rng.integers(0, 256, (144, 144, 3), np.uint8), "label": number % 10})

    faces = ttr.TFRecordDataset(path, features)
    report("pipeline", faces.shuffle(10).batch(10, collate_fn=to_bgr).repeat(2))
    report("DataLoader", DataLoader(faces.shuffle(10).repeat(2), batch_size=10, collate_fn=to_bgr))
