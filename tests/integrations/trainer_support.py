"""Data, arguments and tiny models for the tests of the Trainers."""

import numpy as np
import pytest
import torch

import torch_tfrecord as ttr

transformers = pytest.importorskip("transformers")
from scripts.trainer_ranks import FEATURES, QUIET, Echo  # noqa: E402

from torch_tfrecord.transformers import Trainer  # noqa: E402

ALL = list(range(101))
TOKENS = {"input_ids": ttr.VarLenFeature("int64"), "labels": ttr.VarLenFeature("int64")}
SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}


def write_numbers(path, **options):
    records = [{"id": n, "tokens": [1] * (n * 7 % 9 + 1)} for n in ALL]
    return ttr.write_dataset(records, path, FEATURES, **options)


@pytest.fixture
def numbers(tmp_path):
    return write_numbers(tmp_path / "numbers")


@pytest.fixture
def arguments(tmp_path):
    def make(kind=transformers.TrainingArguments, **options):
        return kind(str(tmp_path / "out"), **{**QUIET, "per_device_train_batch_size": 4, **options})

    return make


def flat(batches):
    return [number for batch in batches for number in batch]


def trained(dataset, arguments, kind=Trainer, checkpoint=None, **options):
    kind(model := Echo(), arguments, train_dataset=dataset, **options).train(checkpoint)
    return flat(model.seen)


@pytest.fixture
def documents(tmp_path):
    rng = np.random.default_rng(0)
    rows = [rng.integers(3, 50, rng.integers(3, 15)) for _ in range(23)]
    records = [{"input_ids": row, "labels": np.where(np.arange(len(row)) < 2, -100, row)} for row in rows]
    return ttr.TFRecordMapDataset(ttr.write_dataset(records, tmp_path / "chat", TOKENS), TOKENS)


def packs_of(documents):
    return documents.pack({"input_ids": 32, "labels": 32}, first={"labels": -100})


def llama(attention="sdpa"):
    torch.manual_seed(0)
    sizes = {**SIZES, "num_attention_heads": 2, "initializer_range": 0.5, "attn_implementation": attention}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval()


@torch.no_grad()
def loss_alone(model, documents):
    counts = [len(each["labels"]) - 2 for each in documents]
    losses = [model(**{name: value[None] for name, value in each.items()}).loss.item() for each in documents]
    return pytest.approx(np.average(losses, weights=counts), abs=1e-5)
