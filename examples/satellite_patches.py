"""Segments multi-band patches as Earth Engine exports them, and validates on regions that training never saw.

python examples/satellite_patches.py [FILES]

FILES hold 32 by 32 patches, with a float list for each band, "landcover" and a "region". Without them it
makes a few.
"""

import sys
import tempfile

import numpy as np
import torch

import torch_tfrecord as ttr

BANDS, SIDE, CLASSES = ["B2", "B3", "B4", "B8"], 32, 3


def make_data(path):
    def record(number):
        rng, region = np.random.default_rng(number), number % 24
        cover = rng.integers(CLASSES, size=(4, 4)).repeat(SIDE // 4, 0).repeat(SIDE // 4, 1).ravel()
        spectra = np.array([[0.1, 0.1, 0.1, 0.0], [0.1, 0.3, 0.1, 0.8], [0.5, 0.5, 0.6, 0.4]])
        pixels = spectra[cover] + 0.002 * region + rng.normal(0, 0.05, (SIDE * SIDE, len(BANDS)))
        bands = dict(zip(BANDS, pixels.T.astype(np.float32)))
        return {**bands, "landcover": cover.astype(np.float32), "region": f"region {region}"}

    return ttr.write_dataset(map(record, range(96)), path, compression="gzip")


def features(**augmentation):
    return {
        "image": ttr.RawImageFeature((SIDE, SIDE), dtype="float32", key=BANDS, **augmentation),
        "mask": ttr.MaskFeature(key="landcover", follows="image", shape=(SIDE, SIDE), dtype="int64"),
    }


def main(files=None):
    with tempfile.TemporaryDirectory() as scratch:
        files = files or make_data(f"{scratch}/patches.tfrecord.gz")
        patches = ttr.TFRecordDataset(files, features(size=24, crop=ttr.RandomCrop(), flip=True))
        # Neighbouring patches are nearly alike, so a split by record would flatter the model.
        train, validation = patches.split([0.75, 0.25], by="region")

        model = torch.nn.Conv2d(len(BANDS), CLASSES, 1)
        optimizer, loader = torch.optim.Adam(model.parameters(), 0.3), ttr.Loader(train.shuffle(seed=0), 8)
        for _ in range(5):
            for batch in loader:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(batch["image"]), batch["mask"]).backward()
                optimizer.step()

        whole_patches = ttr.Loader(validation.with_features(features()), 8)
        right = torch.cat([model(batch["image"]).argmax(1) == batch["mask"] for batch in whole_patches])
        regions = len(np.unique(validation.column("region")))
        print(f"{right.float().mean():.0%} of the pixels are right in {regions} regions that were held out")


if __name__ == "__main__":
    main(sys.argv[1:])
