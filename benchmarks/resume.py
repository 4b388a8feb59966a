"""Time to the first step of Hugging Face's Trainer and of ours: fresh, and resumed after a million samples.

python -m benchmarks.resume [--samples N] [--rounds N]
"""

import argparse
import os
import statistics
import tempfile
import time

import torch
import transformers

import torch_tfrecord as ttr
from torch_tfrecord.transformers import Trainer

BATCH = 1000
FEATURES = {"input_ids": ttr.FixedLenFeature((16,), "int64")}


class Trivial(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.first_step = torch.nn.Parameter(torch.ones(())), 0.0

    def forward(self, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        self.first_step = self.first_step or time.perf_counter()
        return {"loss": self.weight**2}


def first_step(kind: type, folder: str, steps: int, save_steps: int, checkpoint: str | None = None) -> float:
    """Seconds from opening the dataset to the first forward pass."""
    began = time.perf_counter()
    dataset = ttr.TFRecordDataset(f"{folder}/data", FEATURES).shuffle(seed=0)
    arguments = transformers.TrainingArguments(
        f"{folder}/{kind.__module__}",
        per_device_train_batch_size=BATCH,
        max_steps=steps,
        save_steps=save_steps,
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = kind(model := Trivial(), arguments, train_dataset=dataset)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(checkpoint)
    return model.first_step - began


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.resume", description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    steps = options.samples // BATCH
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCH_TFRECORD_CACHE"] = f"{folder}/cache"
        rows = torch.randint(50_000, (options.samples + 10 * BATCH, 16))
        ttr.write_dataset(ttr.from_tensor_slices({"input_ids": rows}), f"{folder}/data", FEATURES)
        print("| Trainer | Fresh | Resumed |\n|---|--:|--:|")
        for name, kind in ("Ours", Trainer), ("Stock", transformers.Trainer):
            first_step(kind, folder, steps, steps)
            checkpoint = f"{folder}/{kind.__module__}/checkpoint-{steps}"
            rounds = [
                (first_step(kind, folder, 1, steps), first_step(kind, folder, steps + 1, steps, checkpoint))
                for _ in range(options.rounds)
            ]
            fresh, resumed = map(statistics.median, zip(*rounds))
            print(f"| {name} | {fresh:.3f} s | {resumed:.3f} s |", flush=True)


if __name__ == "__main__":
    main()
