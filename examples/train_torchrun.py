"""Trains on any number of processes, and goes on from its checkpoint if there is one.

    torchrun --nproc-per-node 2 examples/train_torchrun.py

The files hold `image`, 8x8 raw RGB bytes, and `label`, 0 or 1. Without --files it writes some.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import torch_tfrecord as ttr

FEATURES = {"image": ttr.RawImageFeature((8, 8, 3)), "label": ttr.FixedLenFeature((), "int64")}


def write_sample_data(path):
    rng = np.random.default_rng(0)
    with ttr.TFRecordWriter(path) as writer:
        for label in rng.integers(0, 2, 1003).tolist():
            pixels = rng.integers(0, 156, (8, 8, 3), np.uint8) + 100 * label
            writer.write({"image": pixels.tobytes(), "label": label})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", help="a file, folder or glob")
    parser.add_argument("--output", type=Path, default=Path("torchrun_output"))
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    is_first, checkpoint = dist.get_rank() == 0, args.output / "checkpoint.pt"
    files = args.files or args.output / "sample.tfrecord"
    args.output.mkdir(parents=True, exist_ok=True)
    if is_first and not args.files:
        write_sample_data(files)
    dist.barrier()

    train, val = ttr.TFRecordDataset(files, FEATURES).as_tuple("image", "label").split([0.9, 0.1])
    collate = ttr.Collate(dtype=torch.float32, scale=1 / 255, mean=0.5, std=0.25)
    loader = ttr.Loader(train.shuffle(seed=0), batch_size=32, collate_fn=collate)
    val_loader = ttr.Loader(val, batch_size=32, collate_fn=collate, remainder="keep")

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(8 * 8 * 3, 2)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location=device).items():
            parts[name].load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    for epoch in range(loader.state_dict()["epoch"], args.epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(images.to(device)), labels.to(device)).backward()
            optimizer.step()
            if is_first:  # The loader's state is the same on every rank. A real job would save less often.
                torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}.new")
                os.replace(f"{checkpoint}.new", checkpoint)

        counts = torch.zeros(2, dtype=torch.int64, device=device)
        with torch.no_grad():
            for images, labels in val_loader:
                counts[0] += (model(images.to(device)).argmax(1) == labels.to(device)).sum()
                counts[1] += len(labels)
        dist.all_reduce(counts)
        if is_first:
            print(f"epoch {epoch}: {counts[0]} of {counts[1]} right")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
