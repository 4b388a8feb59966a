"""Trains with Lightning, and goes on from its last checkpoint if there is one.

    python examples/train_lightning.py --devices 2

The files hold `image`, 8x8 raw RGB bytes, and `label`, 0 or 1. Without --files it writes some.
"""

import argparse
from pathlib import Path

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import torch_tfrecord as ttr
from torch_tfrecord.lightning import TFRecordDataModule

LABEL = ttr.FixedLenFeature((), "int64")


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(8 * 8 * 3, 2))

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layers(batch["image"]), batch["label"])

    def validation_step(self, batch):
        right = self.layers(batch["image"]).argmax(1) == batch["label"]
        self.log("accuracy", right.float().mean(), batch_size=len(right), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def write_sample_data(path):
    rng = np.random.default_rng(0)
    with ttr.TFRecordWriter(path) as writer:
        for label in rng.integers(0, 2, 1003).tolist():
            pixels = rng.integers(0, 156, (8, 8, 3), np.uint8) + 100 * label
            writer.write({"image": pixels.tobytes(), "label": label})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", help="a file, folder or glob")
    parser.add_argument("--output", type=Path, default=Path("lightning_output"))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--devices", type=int, default=1)
    args = parser.parse_args()

    files = args.files or args.output / "sample.tfrecord"
    if not args.files and not files.exists():
        write_sample_data(files)
    data = TFRecordDataModule(
        files,
        {"image": ttr.RawImageFeature((8, 8, 3), flip=True), "label": LABEL},
        eval_features={"image": ttr.RawImageFeature((8, 8, 3)), "label": LABEL},
        val_size=0.1,
        batch_size=32,
        collate_fn=ttr.Collate(dtype=torch.float32, scale=1 / 255, mean=0.5, std=0.25),
    )
    lightning.seed_everything(0)
    saver = ModelCheckpoint(args.output, every_n_train_steps=10, save_last=True)
    trainer = lightning.Trainer(max_epochs=args.epochs, devices=args.devices, callbacks=saver, logger=False)
    last = args.output / "last.ckpt"
    trainer.fit(Classifier(), data, ckpt_path=last if last.exists() else None)
    trainer.print(f"after {trainer.global_step} steps:", trainer.callback_metrics)


if __name__ == "__main__":
    main()
