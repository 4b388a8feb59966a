"""Builds TFDS folders by hand, and describes what is read from them."""

import io
import json

import pytest
import torch
from PIL import Image
from support import write

import torch_tfrecord as ttr


def node(name, key, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.module.{name}", key: content}


def dimensions(shape):
    return {"dimensions": list(map(str, shape))} if shape else {}


def tensor(shape=(), dtype="int64", **more):
    return node("Tensor", "tensor", shape=dimensions(shape), dtype=dtype, **more)


def image(shape, dtype="uint8"):
    return node("Image", "image", shape=dimensions(shape), dtype=dtype)


def sequence(feature, length=-1):
    return node("Sequence", "sequence", feature=feature, length=str(length))


def group(**features):
    return node("FeaturesDict", "featuresDict", features=features)


def label(count):
    return node("ClassLabel", "classLabel", numClasses=str(count))


TEXT = node("Text", "text")


def shard(folder, split="train", number=0, count=1):
    return folder / f"toy-{split}.tfrecord-{number:05}-of-{count:05}"


def make(folder, features, records=(), splits=None, **info):
    """`splits` maps each name to the records of each shard."""
    folder.mkdir(parents=True, exist_ok=True)
    splits = splits or {"train": [records]}
    for name, shards in splits.items():
        for number, each in enumerate(shards):
            write(shard(folder, name, number, len(shards)), each)
    entries = [{"name": name, "shardLengths": [str(len(s)) for s in each]} for name, each in splits.items()]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": entries, **info}))
    (folder / "features.json").write_text(json.dumps(features))
    return folder


def edit_split(folder, **entries):
    info = json.loads((folder / "dataset_info.json").read_text())
    info["splits"][0].update(entries)
    (folder / "dataset_info.json").write_text(json.dumps(info))


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def flat(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {
        key: leaf for name, child in tree.items() for key, leaf in flat(child, f"{prefix}{name}/").items()
    }


def kinds(value):
    """The containers and dtypes of a batch's value."""
    if isinstance(value, ttr.Ragged):
        return "ragged", kinds(value.values)
    if isinstance(value, dict):
        return {name: kinds(child) for name, child in value.items()}
    if isinstance(value, list):
        return list(map(kinds, value))
    return (value.dtype, value.shape) if isinstance(value, torch.Tensor) else type(value)


@pytest.fixture
def numbered(tmp_path):
    """train holds 0 to 49 and test 100 to 104."""
    shards = {"train": [range(20), [], range(20, 30), range(30, 50)], "test": [range(100, 105)]}
    splits = {name: [[{"id": n} for n in ids] for ids in each] for name, each in shards.items()}
    return make(tmp_path / "toy" / "1.0.0", group(id=tensor()), splits=splits)
