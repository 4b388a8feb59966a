"""ImageNet-style input: JPEGs decoded, cropped, augmented and normalised, a batch at a time.

python examples/imagenet_input.py [FILES] [--image KEY] [--label KEY]

Without FILES it makes a few images. TensorFlow's own ImageNet shards number their labels from 1.
"""

import argparse
import io
import tempfile

import numpy as np
import torch
from PIL import Image

import torch_tfrecord as ttr

NORMALISE = ttr.Collate(
    dtype=torch.float32,
    scale=1 / 255,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    memory_format=torch.channels_last,
)


def make_data(path, image_key="image/encoded", label_key="image/class/label"):
    rng = np.random.default_rng(0)
    with ttr.TFRecordWriter(path) as writer:
        for number in range(40):
            jpeg = io.BytesIO()
            image = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
            image.resize(rng.integers(200, 400, 2).tolist()).save(jpeg, "JPEG")
            writer.write({image_key: jpeg.getvalue(), label_key: number % 10})
    return path


def make_loader(files, image_key, label_key, *, train):
    crop = ttr.RandomResizedCrop() if train else ttr.CenterCrop(resize=256)
    augment = [ttr.augment.RandAugment(), ttr.augment.RandomErasing(p=0.1)] if train else []
    features = {
        image_key: ttr.ImageFeature(224, crop=crop, flip=train, augment=augment),
        label_key: ttr.FixedLenFeature((), "int64"),
    }
    dataset = ttr.TFRecordDataset(files, features).as_tuple(image_key, label_key)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return ttr.Loader(dataset.shuffle() if train else dataset, 32, collate_fn=NORMALISE, device=device)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="?")
    parser.add_argument("--image", default="image/encoded")
    parser.add_argument("--label", default="image/class/label")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        files = args.files or make_data(f"{scratch}/train.tfrecord", args.image, args.label)
        for name in ("train", "evaluate"):
            seen = 0
            for images, labels in make_loader(files, args.image, args.label, train=name == "train"):
                seen += len(labels)
                shape = list(images.shape[1:])
            print(f"{name}: {seen} images of {shape}")


if __name__ == "__main__":
    main()
