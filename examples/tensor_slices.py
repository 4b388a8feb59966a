"""Makes a dataset of arrays, in memory and memory-mapped."""

import tempfile
from pathlib import Path

import numpy as np

import torch_tfrecord as ttr

rng = np.random.default_rng(0)
features, labels = rng.random((6, 3)), rng.random((6, 1))

dataset = ttr.from_tensor_slices((features, labels))
print(dataset)
print(dataset[0])

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    np.save(Path(folder, "features.npy"), features)
    mapped = np.load(Path(folder, "features.npy"), mmap_mode="r")
    for batch, _ in ttr.from_tensor_slices((mapped, labels)).shuffle().batch(4):
        print("read from disk:", list(batch.shape))
