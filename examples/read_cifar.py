"""Reads a folder's CIFAR-10 .bin files as float32 NHWC batches.

Usage: python read_cifar.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import torch_tfrecord as ttr


def main(folder):
    files = sorted(Path(folder).glob("*.bin"))
    dataset = ttr.CifarBinaryDataset(files)
    collate = ttr.Collate("NHWC", dtype=torch.float32)
    loader = ttr.Loader(dataset.with_ids(), batch_size=100, shuffle=True, num_threads=3, collate_fn=collate)
    ids, (images, labels) = next(iter(loader))
    where = dataset.locate(ids[0])
    print(f"{images.dtype} {list(images.shape)}; the first is record {where.record} of {where.path}")

    # The same by hand. The pixels are three planes, so a reshape straight to 32x32x3 would scramble them.
    record = ttr.FixedLengthRecordDataset(files, record_bytes=3073)[ids[0]]
    label, image = record[0], record[1:].reshape(3, 32, 32).permute(1, 2, 0).float()
    print("equal to the record split by hand:", bool(label == labels[0]) and image.equal(images[0]))


if len(sys.argv) > 1:
    main(sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as made_up:
        for number in (1, 2):
            records = np.random.default_rng(number).integers(0, 10, (150, 3073), np.uint8)
            records.tofile(Path(made_up, f"data_batch_{number}.bin"))
        main(made_up)
