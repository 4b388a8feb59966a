"""Converts CIFAR binary files to TFRecord shards, trains a small CNN on them and saves a picture of a batch.

Without --data, it first draws a dataset of ten shapes in CIFAR-10's binary layout.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from tqdm import tqdm

import torch_tfrecord as ttr

SHAPES = ["disc", "ring", "square", "frame", "triangle", "plus", "cross", "dash", "pole", "dots"]
LABEL = ttr.FixedLenFeature((), "int64")


def draw_shape(name, rng):
    picture = Image.fromarray((rng.integers(0, 70, 3) + rng.integers(0, 40, (32, 32, 3))).astype(np.uint8))
    pen, colour = ImageDraw.Draw(picture), tuple(rng.integers(130, 256, 3).tolist())
    (x, y), r = rng.integers(13, 20, 2).tolist(), int(rng.integers(7, 12))
    box, dash, pole = [x - r, y - r, x + r, y + r], [x - r, y, x + r, y], [x, y - r, x, y + r]
    lines = {
        "dash": [dash],
        "pole": [pole],
        "plus": [dash, pole],
        "cross": [box, [x - r, y + r, x + r, y - r]],
    }
    for line in lines.get(name, []):
        pen.line(line, colour, 3)
    if name in ("disc", "ring", "square", "frame"):
        draw = pen.ellipse if name in ("disc", "ring") else pen.rectangle
        draw(box, colour if name in ("disc", "square") else None, colour, 2)
    if name == "triangle":
        pen.polygon([x, y - r, x + r, y + r, x - r, y + r], colour)
    if name == "dots":
        for left, top in rng.integers(3, 26, (6, 2)).tolist():
            pen.ellipse([left, top, left + 3, top + 3], colour)
    return np.asarray(picture).transpose(2, 0, 1)


def draw_dataset(folder, per_file):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for name in [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]:
        labels = rng.integers(0, len(SHAPES), per_file).tolist()
        records = (bytes([label]) + draw_shape(SHAPES[label], rng).tobytes() for label in labels)
        (folder / name).write_bytes(b"".join(records))
    (folder / "batches.meta.txt").write_text("\n".join(SHAPES))
    return folder


def convert(cifar, prefix):
    features = {"image": ttr.RawImageFeature((32, 32, 3)), "label": LABEL}
    with ttr.TFRecordWriter(prefix, features, max_shard_bytes=4 << 20) as writer:
        for image, label in cifar:
            writer.write({"image": image, "label": label})
    print(f"Wrote {len(cifar):,} records to {prefix}-*-of-{len(writer.paths):05d}")
    return writer.paths


def load(shards, **augmentation):
    features = {"image": ttr.RawImageFeature((32, 32, 3), **augmentation), "label": LABEL}
    return ttr.TFRecordDataset(shards, features).as_tuple("image", "label")


def small_cnn(classes):
    layers = []
    for inputs, outputs in (3, 16), (16, 32), (32, 64):
        layers += [
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, classes))


def save_picture(images, captions, path):
    sheet = Image.new("RGB", (8 * 104, -(-len(images) // 8) * 120), "white")
    for number, (image, caption) in enumerate(zip(images, captions)):
        left, top = number % 8 * 104 + 4, number // 8 * 120 + 4
        sheet.paste(Image.fromarray(image.numpy()).resize((96, 96), Image.Resampling.NEAREST), (left, top))
        ImageDraw.Draw(sheet).text((left, top + 98), caption, "black")
    sheet.save(path)
    print(f"Saved a batch to {path}")


def main(data, output, epochs, per_file):
    root = data or draw_dataset(output / "cifar-10-batches-bin", per_file)
    cifar = ttr.CifarBinaryDataset(root)
    train_shards = convert(cifar, output / "shards" / "train")
    test = load(convert(ttr.CifarBinaryDataset(root, train=False), output / "shards" / "test"))
    train = load(train_shards, crop=ttr.RandomCrop(padding=4), flip=True).shuffle(seed=0)

    images, labels = next(iter(train.batch(32, collate_fn=ttr.collate_nhwc)))
    save_picture(images, [cifar.classes[label] for label in labels], output / "batch.png")

    torch.manual_seed(0)
    model = small_cnn(len(cifar.classes))
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    collate = ttr.Collate(scale=1 / 255, mean=0.5, std=0.25, memory_format=torch.channels_last)
    loader = ttr.Loader(train, batch_size=64, collate_fn=collate)
    for epoch in range(1, epochs + 1):
        model.train()
        for images, labels in (bar := tqdm(loader, f"Epoch {epoch}")):
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
        model.eval()
        with torch.no_grad():
            right = sum(
                (model(x).argmax(1) == y).sum().item() for x, y in test.batch(256, collate_fn=collate)
            )
        print(f"Test accuracy: {right / test.num_records:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a CIFAR-10 or CIFAR-100 binary folder or archive")
    parser.add_argument("--output", type=Path, default=Path("demo-output"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--per-file", type=int, default=1000, help="how many records to draw in each file")
    try:
        main(**vars(parser.parse_args()))
    except (ttr.TFRecordError, FileNotFoundError) as error:
        sys.exit(f"error: {error}")
