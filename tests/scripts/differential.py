"""Trains on seeded combinations of wrappers and Trainer options, beside a stock loader over a list.

As a script it takes the range of cases, and runs them on the ranks that torchrun started.
"""

import copy
import os
import random
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import lightning
import torch
from lightning.pytorch.callbacks import Callback
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, RandomSampler, StackDataset, Subset

import torch_tfrecord as ttr

TOTAL, SIZE = 36, 3  # Two ranks get whole batches, so that a DistributedSampler repeats no record.
ID = {"id": ttr.FixedLenFeature((), "int64")}
RANKS = int(os.environ.get("WORLD_SIZE", 1))
CHOICES = {
    "kind": [
        "plain",
        "gzip",
        "map",
        "subset",
        "concat",
        "stack",
        "copy",
        "sampler",
        "batch sampler",
        "filter",
    ],
    "shuffles": [True, True, False],
    "beside": [None, None, "max_size_cycle", "min_size", "max_size"],
    "cut": [{}, {}, {"limit_train_batches": 3}, {"overfit_batches": 2}, {"max_steps": 7}],
    "validation": [{}, {"val_check_interval": 2}, {"check_val_every_n_epoch": 2}, {"limit_val_batches": 0}],
    "extra": [{}, {}, {"reload_dataloaders_every_n_epochs": 1}, {"accumulate_grad_batches": 2}],
    "habit": [None, None, "peeks", "validates on it", "loops in a hook", "estimates", "tunes", "takes two"],
}


def new_case(number):
    choose = random.Random(number).choice
    case = SimpleNamespace(number=number, **{name: choose(values) for name, values in CHOICES.items()})
    if case.kind == "filter" and (RANKS > 1 or case.beside or case.habit in ("estimates", "takes two")):
        case.kind = "gzip"  # Lightning needs a length for these.
    if case.kind == "batch sampler" and case.beside and "overfit_batches" in case.cut:
        case.beside = None
    return case


def write_files(folder):
    for name, compression in [("plain", None), ("gzip", "gzip")]:
        ttr.write_dataset([{"id": n} for n in range(TOTAL)], folder / name, compression=compression)


def training_loader(case, folder, is_ours):
    """Of either kind, over the same records."""
    whole = ttr.TFRecordMapDataset(folder / "plain", ID) if is_ours else [{"id": n} for n in range(TOTAL)]
    make, options = ttr.Loader if is_ours else DataLoader, {"batch_size": SIZE, "shuffle": case.shuffles}
    if case.kind in ("plain", "gzip", "filter") and is_ours:
        dataset = ttr.TFRecordDataset(folder / ("gzip" if case.kind == "gzip" else "plain"), ID)
        dataset = dataset.shuffle() if case.shuffles else dataset
        return make(
            dataset.filter(lambda sample: sample["id"] < 30) if case.kind == "filter" else dataset, SIZE
        )
    if case.kind == "sampler":
        options = {"batch_size": SIZE, "sampler": RandomSampler(whole)}
    elif case.kind == "batch sampler" and is_ours:
        options = {"batch_sampler": BatchSampler(RandomSampler(whole), SIZE, False)}
    dataset = {
        "filter": lambda: Subset(whole, range(30)),
        "subset": lambda: Subset(whole, list(range(TOTAL - 1, 5, -1))),
        "concat": lambda: ConcatDataset([Subset(whole, range(20, TOTAL)), Subset(whole, range(14))]),
        "stack": lambda: StackDataset(id=list(range(TOTAL)), other=whole),
        "copy": lambda: copy.copy(whole),
    }.get(case.kind, lambda: whole)()
    return make(dataset, **options)


class Model(lightning.LightningModule):
    def __init__(self, case, folder, is_ours):
        super().__init__()
        self.case, self.folder, self.is_ours = case, folder, is_ours
        self.weight, self.lr = torch.nn.Parameter(torch.ones(())), 0.01
        self.trained, self.validated = [], []

    def other(self, count, shuffles):
        if self.is_ours:
            dataset = ttr.TFRecordMapDataset(self.folder / "plain", ID).take(count)
            return ttr.Loader(dataset, SIZE, shuffle=shuffles)
        return DataLoader([{"id": n} for n in range(count)], SIZE, shuffle=shuffles)

    def train_dataloader(self):
        self.loader = training_loader(self.case, self.folder, self.is_ours)
        return (
            CombinedLoader([self.loader, self.other(12, True)], self.case.beside)
            if self.case.beside
            else self.loader
        )

    def val_dataloader(self):
        if self.case.habit != "validates on it":
            return self.other(6, False)
        return (
            self.loader if hasattr(self, "loader") else training_loader(self.case, self.folder, self.is_ours)
        )

    def note(self, batch):
        parts = batch if self.case.beside else [batch]
        self.trained.append(
            [self.current_epoch, *([] if part is None else part["id"].tolist() for part in parts)]
        )

    def training_step(self, batch):
        self.note(batch)
        return self.weight**2

    def validation_step(self, batch):
        self.validated.append([self.current_epoch, batch["id"].tolist()])

    def on_train_batch_start(self, batch, number):
        if self.case.habit == "peeks":
            next(iter(self.loader))
        elif self.case.habit == "loops in a hook" and number == 1:
            list(self.loader)

    def configure_optimizers(self):
        assert self.case.habit != "estimates" or self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), self.lr)


class TakesTwo(Model):
    def training_step(self, dataloader_iter):
        for _ in range(2):
            self.note(next(dataloader_iter)[0])
        return self.weight**2


class Saver(Callback):
    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def save(self, trainer, model, *_):
        trainer.save_checkpoint(path := self.folder / f"{len(self.saved)}.ckpt")
        self.saved.append((len(model.trained), path))

    on_train_batch_end = on_validation_end = on_train_epoch_end = on_train_end = save


def fit(case, folder, is_ours, saver=None, checkpoint=None):
    model = (TakesTwo if case.habit == "takes two" else Model)(case, folder, is_ours)
    options = {"max_epochs": 3, "num_sanity_val_steps": 0, **case.cut, **case.validation, **case.extra}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    ranks = {"strategy": "ddp", "devices": RANKS} if RANKS > 1 else {}
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=saver,
        enable_checkpointing=False,
        default_root_dir=folder,
        **(quiet | ranks | options),
    )
    if case.habit == "tunes" and not checkpoint:
        Tuner(trainer).lr_find(model, num_training=3, update_attr=False, early_stop_threshold=None)
        model.trained.clear()
        model.validated.clear()
    trainer.fit(model, ckpt_path=checkpoint)
    return model


def of_all_ranks(rows):
    if RANKS == 1:
        return rows
    torch.distributed.all_gather_object(parts := [None] * RANKS, rows)
    return [row for part in parts for row in part]


def by_epoch(rows, column=1):
    epochs = sorted({row[0] for row in rows})
    return [sorted(n for row in rows if row[0] == epoch for n in row[column]) for epoch in epochs]


def check(number, folder):
    case = new_case(number)
    (checkpoints := folder / str(number)).mkdir(exist_ok=True)
    ours, stock = fit(case, folder, True, saver := Saver(checkpoints)), fit(case, folder, False)
    trained, due = of_all_ranks(ours.trained), of_all_ranks(stock.trained)
    assert [list(map(len, row[1:])) for row in trained] == [list(map(len, row[1:])) for row in due], case
    assert [row[0] for row in trained] == [row[0] for row in due], case
    for column in (1, 2) if case.beside else (1,):
        for records, expected in zip(by_epoch(trained, column), by_epoch(due, column), strict=True):
            # Which records an epoch holds that was cut short, or that cycles, is up to each one's shuffle.
            is_whole = (
                len(expected) in ((30, TOTAL) if column == 1 else (12, 24, 36)) and case.beside != "min_size"
            )
            assert (
                records == expected if is_whole and not case.cut else len(set(records)) == len(set(expected))
            ), case
    if "overfit_batches" in case.cut:
        assert len({tuple(records) for records in by_epoch(trained)}) == 1, case
    validated, due = (by_epoch(of_all_ranks(model.validated)) for model in (ours, stock))
    if case.habit == "validates on it" and "overfit_batches" in case.cut:
        validated, due = list(map(len, validated)), list(map(len, due))
    assert validated == due, case
    for done, path in random.Random(number).sample(saver.saved, 4):
        assert fit(case, folder, True, checkpoint=path).trained == ours.trained[done:], (case, done, path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        check(number, Path.cwd())
