"""Gives ./plain to Accelerate and to the Hugging Face Trainer in every way, under torchrun."""

import sys

import torch
from launching import report
from torch.utils.data import DataLoader, IterableDataset
from torchrun_ranks import FORKED, ID, SPAWNED

import torch_tfrecord as ttr


class Wrapper(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        yield from self.dataset


def attempt(name, function, *arguments, **options):
    try:
        outcome = function(*arguments, **options)
    except (TypeError, ValueError) as error:
        outcome = f"{type(error).__name__}: {error}"
    report(name, torch.distributed.get_rank(), outcome)


def two_epochs(loader):
    return [[number for batch in loader for number in batch["id"].tolist()] for _ in range(2)]


def with_accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches

    def prepared(loader, **options):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
        return two_epochs(accelerator.prepare(loader))

    rank = Accelerator(cpu=True).process_index
    plain, indexed = ttr.TFRecordDataset("plain", ID), ttr.TFRecordMapDataset("plain", ID)
    each = {"dispatch_batches": False}
    for name, loader, options in [
        ("dispatched", DataLoader(plain.shuffle(), 8), {}),
        ("dispatched from a fork", DataLoader(plain.shuffle(), 8, **FORKED | {"num_workers": 1}), {}),
        ("dispatched from a spawn", DataLoader(Wrapper(plain.shuffle()), 8, **SPAWNED), {}),
        ("dispatched batches", DataLoader(plain.shuffle().batch(8), None, **FORKED), {}),
        ("dispatched and split", DataLoader(plain.shuffle(), 8), {"split_batches": True}),
        ("dispatched with state", DataLoader(plain.shuffle(), 8), {"use_stateful_dataloader": True}),
        ("read by each", DataLoader(plain.shuffle(), 8), each),
        ("read by each in workers", DataLoader(plain.shuffle(), 8, **FORKED, persistent_workers=True), each),
        ("read by each with state", DataLoader(plain.shuffle(), 8), each | {"use_stateful_dataloader": True}),
        ("wrapped", DataLoader(Wrapper(plain.shuffle()), 8), each),
        ("filtered", DataLoader(plain.shuffle().filter(bool), 8), {}),
        ("unsharded", DataLoader(plain.shuffle().shard(0, 1), 8), {}),
        ("map-style", DataLoader(indexed, 8, shuffle=True), {}),
        ("sharded", DataLoader(plain.shard(rank, 2), 8), {}),
        ("sharded and wrapped", DataLoader(Wrapper(plain.shard(rank, 2)), 8, **SPAWNED), {}),
        ("batches read by each", DataLoader(plain.batch(8), None), each),
        ("short batches of workers", DataLoader(plain, 8, **FORKED), {}),
        ("short batches of repeats", DataLoader(plain.batch(8).repeat(2), None), {}),
        ("iterable Loader", ttr.Loader(plain.shuffle(), 8), {}),
        ("map-style Loader", ttr.Loader(indexed, 8, shuffle=True), {}),
    ]:
        attempt(name, prepared, loader, **options)
    attempt("not prepared", two_epochs, ttr.Loader(indexed, 8, shuffle=True))

    def checkpointed():
        def start():
            accelerator, loader = Accelerator(cpu=True), ttr.Loader(plain.shuffle(), 8)
            accelerator.register_for_checkpointing(loader)
            return accelerator, loader

        accelerator, loader = start()
        before = next(iter(loader))["id"].tolist()
        accelerator.save_state("state")
        accelerator.wait_for_everyone()
        accelerator, loader = start()
        accelerator.load_state("state")
        rest, following = two_epochs(loader)
        return before + rest, following

    attempt("checkpointed", checkpointed)
    attempt("only skipped", two_epochs, skip_first_batches(DataLoader(plain.shuffle().batch(8), None), 0))
    attempt("skipped Loader", skip_first_batches, ttr.Loader(indexed, 8, shuffle=True), 1)


def with_trainer():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), []

        def forward(self, id):
            self.seen.append(id.tolist())
            return {"loss": self.layer(id[:, None] / 100).square().mean()}

    class LoaderTrainer(Trainer):
        def get_train_dataloader(self):
            return ttr.Loader(self.train_dataset, self.args.per_device_train_batch_size, shuffle=True)

    def train(dataset, kind=Trainer, checkpoint=None, **options):
        arguments = {"use_cpu": True, "ddp_backend": "gloo", "report_to": "none", "disable_tqdm": True}
        arguments |= {"per_device_train_batch_size": 8, "num_train_epochs": 2, "save_strategy": "no"}
        model = Model()
        trainer = kind(model, TrainingArguments("saved", **arguments | options), train_dataset=dataset)
        trainer.train(resume_from_checkpoint=checkpoint)
        torch.distributed.barrier()
        return model.seen

    plain, indexed = ttr.TFRecordDataset("plain", ID), ttr.TFRecordMapDataset("plain", ID)
    saving = {"save_strategy": "steps", "save_steps": 9}
    each = {"accelerator_config": {"dispatch_batches": False}}
    for name, make, options in [
        ("map-style", lambda: indexed, {"dataloader_num_workers": 2}),
        ("iterable", plain.shuffle, {"max_steps": 14}),
        ("read by each", plain.shuffle, {"max_steps": 14, **each}),
        ("endless", plain.shuffle().repeat, {"max_steps": 14, "dataloader_num_workers": 2}),
        ("own Loader", lambda: indexed, {"kind": LoaderTrainer}),
    ]:
        attempt(f"Trainer, {name}", train, make(), **options, **saving)
        attempt(f"Trainer, {name}, resumed", train, make(), checkpoint="saved/checkpoint-9", **options)
    attempt("Trainer, Loader as dataset", train, ttr.Loader(indexed, 8))
    attempt("Trainer, workers", train, plain.shuffle(), max_steps=14, dataloader_num_workers=2)


if __name__ == "__main__":
    with_accelerate()
    if "trainer" in sys.argv:
        with_trainer()
    torch.distributed.destroy_process_group()
