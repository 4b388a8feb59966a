"""Our Trainer on ./plain and ./gzip, alone or under torchrun. `first` saves what `second` resumes."""

import sys

import torch
from transformers import TrainingArguments

import torch_tfrecord as ttr
from torch_tfrecord.transformers import Trainer

FEATURES = {"id": ttr.FixedLenFeature((), "int64"), "tokens": ttr.VarLenFeature("int64", pad=0)}
QUIET = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}


class Echo(torch.nn.Module):
    """Notes the ids that it trains on. Its logits are the ids, and its loss is their mean."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(())), []

    def forward(self, id, labels=None):
        self.seen += [id.tolist()] * self.training
        return {"loss": id.float().mean() + 0 * self.weight, "logits": id.float()}


def opened(name):
    return ttr.TFRecordDataset(name, FEATURES)


def labelled(sample):
    return {"id": sample["id"], "labels": sample["id"]}


def is_not_third(sample):
    return sample["id"] % 3 != 0


TRAINED = {
    "plain": (lambda: opened("plain"), {}),
    "map-style": (lambda: ttr.TFRecordMapDataset("plain", FEATURES), {"dataloader_num_workers": 2}),
    "gzip": (lambda: opened("gzip"), {}),
    "accumulated": (lambda: opened("plain"), {"gradient_accumulation_steps": 3}),
    "buckets": (lambda: opened("plain").shuffle(seed=0).batch_by_length("tokens", budget=20), {}),
    "by steps": (lambda: opened("plain"), {"max_steps": 30}),
    "endless": (lambda: opened("plain").shuffle(seed=0).repeat(), {"max_steps": 30}),
    "filtered": (lambda: opened("plain").shuffle(seed=0).filter(is_not_third), {"max_steps": 30}),
}
EVALUATED = {
    "plain": (lambda: opened("plain").map(labelled), {}),
    "workers": (lambda: opened("plain").map(labelled), {"dataloader_num_workers": 2}),
    "gzip": (lambda: opened("gzip").map(labelled), {"dataloader_num_workers": 2}),
    "buckets": (lambda: opened("plain").batch_by_length("tokens", budget=20).map(labelled), {}),
    "filtered": (lambda: opened("gzip").filter(is_not_third).map(labelled), {"dataloader_num_workers": 2}),
    "one sample": (lambda: opened("plain").skip(100).map(labelled), {}),
    "whole on each rank": (lambda: opened("plain").map(labelled).shard(0, 1), {}),
}


def train(name, output, checkpoint=None):
    make, options = TRAINED[name]
    save_steps = 7 if name == "accumulated" else 17  # In the second epoch of two ranks.
    options = {"per_device_train_batch_size": 4, "num_train_epochs": 3, "save_steps": save_steps, **options}
    trainer = Trainer(
        model := Echo(), TrainingArguments(f"{output}/{name}", **QUIET, **options), None, make()
    )
    try:
        trainer.train(checkpoint and f"{checkpoint}/{name}/checkpoint-{save_steps}")
        outcome = {"batches": model.seen, "steps": trainer.state.global_step, "of": trainer.state.max_steps}
    except ValueError as error:
        outcome = str(error)
    trainer.accelerator.wait_for_everyone()
    report(f"{output} {name}", trainer.args.process_index, outcome)


def evaluate(name):
    make, options = EVALUATED[name]
    arguments = TrainingArguments("unused", per_device_eval_batch_size=8, **QUIET, **options)
    trainer = Trainer(Echo(), arguments, compute_metrics=lambda results: {"ids": results.label_ids.tolist()})
    outcome = trainer.evaluate(make()) | {"predictions": trainer.predict(make()).predictions.tolist()}
    report(f"evaluated {name}", arguments.process_index, outcome)


if __name__ == "__main__":
    from launching import report  # Not above, since the tests import this file from another folder.

    for name in TRAINED:
        if sys.argv[1] == "first":
            train(name, "whole")
            train(name, "resumed", "whole")
        else:
            train(name, "elsewhere", "whole")
    for name in EVALUATED if sys.argv[1] == "first" else ():
        evaluate(name)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
