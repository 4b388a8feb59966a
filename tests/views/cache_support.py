"""Datasets and functions for the tests of `cache`."""

import os
from pathlib import Path

from support import ID, write_ids
from view_support import write_shards

import torch_tfrecord as ttr

TEXT = {"text": ttr.FixedLenFeature((), "str")}


def texts(folder, count=200, **options):
    write_shards(folder, [{"text": "ab" * (n % 7) + str(n)} for n in range(count)], TEXT, **options)
    return ttr.TFRecordDataset(folder, TEXT)


def tokenise(batch, shift=0):
    return {"tokens": [[ord(letter) + shift for letter in text] for text in batch["text"]]}


def squared(sample, log=None):
    if log:
        with open(log, "a") as stream:
            print(os.getpid(), int(sample["id"]), file=stream)
    return {"id": sample["id"], "square": int(sample["id"]) ** 2}


def numbers(folder, count=640):
    folder.mkdir()
    return ttr.TFRecordDataset(write_ids(folder, count), ID)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("part-*")}
