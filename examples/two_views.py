"""Self-supervised learning as in SimCLR: two augmented views of each JPEG, which is decoded once for both.

python examples/two_views.py [FILES] [--image KEY] [--size PIXELS] [--epochs N]

Without FILES it makes a few images. The model is tiny; put your own in its place.
"""

import argparse
import io
import tempfile

import numpy as np
import torch
from PIL import Image
from torch import nn

import torch_tfrecord as ttr


def make_data(path, key="image/encoded"):
    """Stripes of some direction and colour, so that two views of an image have something in common."""
    rng = np.random.default_rng(0)
    rows, columns = np.mgrid[:96, :128, :1][:2]
    with ttr.TFRecordWriter(path) as writer:
        for _ in range(128):
            down, across = rng.uniform(-0.5, 0.5, 2)
            pixels = rng.uniform(50, 205, 3) + 50 * np.sin(down * rows + across * columns)
            Image.fromarray(pixels.astype(np.uint8)).save(jpeg := io.BytesIO(), "JPEG")
            writer.write({key: jpeg.getvalue()})
    return path


def make_loader(files, key, size):
    augment = [
        ttr.augment.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1, p=0.8),
        ttr.augment.RandomGrayscale(p=0.2),
        ttr.augment.GaussianBlur(kernel_size=size // 20 * 2 + 1, p=0.5),
    ]
    crop = ttr.RandomResizedCrop(scale=(0.2, 1.0))
    views = ttr.ImageFeature(size, key=key, crop=crop, flip=True, augment=augment, views=2)
    dataset = ttr.TFRecordDataset(files, {"views": views}).shuffle(seed=0)
    return ttr.Loader(dataset, 32, collate_fn=ttr.Collate(scale=1 / 255, mean=0.5, std=0.25))


def contrastive_loss(embeddings, temperature=0.2):
    """Rows 2i and 2i + 1 are views of one image. Each must pick out the other among all the rest."""
    embeddings = nn.functional.normalize(embeddings)
    similarity = (embeddings @ embeddings.T / temperature).fill_diagonal_(-torch.inf)
    return nn.functional.cross_entropy(similarity, torch.arange(len(embeddings)) ^ 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="?")
    parser.add_argument("--image", default="image/encoded")
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(32), nn.Linear(32, 16)),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    with tempfile.TemporaryDirectory() as scratch:
        files = args.files or make_data(f"{scratch}/train.tfrecord", args.image)
        loader, means = make_loader(files, args.image, args.size), []
        for _ in range(args.epochs):
            losses = []
            for batch in loader:
                loss = contrastive_loss(model(batch["views"].flatten(0, 1)))  # From [N, 2, 3, H, W].
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            means.append(np.mean(losses))
    print(f"views of {list(batch['views'].shape[1:])}; the loss went from {means[0]:.1f} to {means[-1]:.1f}")


if __name__ == "__main__":
    main()
