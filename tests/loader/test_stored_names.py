"""The digests and names that stored states and scans hold. The values here are those of release 0.2.0."""

import numpy as np
import pytest
from support import write

import torch_tfrecord as ttr

SPEC = {"id": ttr.FixedLenFeature((), "int64"), "tokens": ttr.VarLenFeature("int64")}

PIPELINES = {
    "plain": lambda data: data,
    "select": lambda data: data.select([3, 1, 2]).skip(1),
    "split": lambda data: data.split([0.5, 0.5], seed=1)[1].shuffle(seed=2).repeat(3),
    "buffer": lambda data: data.shuffle(8, seed=0).batch(4).repeat(2).take(7),
    "windows": lambda data: data.windows({"tokens": [-1, 0, 2]}, stride=2, edges="drop"),
    "per record": lambda data: data.windows({"tokens": [0]}, per_record=2).shuffle(seed=0),
    "packs": lambda data: data.pack({"tokens": 16}, seed=3),
    "buckets": lambda data: data.shuffle(seed=0).batch_by_length("tokens", budget=32),
    "concatenate": lambda data: ttr.concatenate([data.skip(5), data]),
    "mix": lambda data: ttr.mix([data.shuffle(seed=1), data.take(9)], [3, 1], seed=4),
    "arrays": lambda data: ttr.from_tensor_slices({"n": np.arange(9), "text": ["a"] * 9}),
}
DIGESTS = {
    "plain": "05fd1af45e43bfd1468add4fd0c8ded9",
    "select": "d9cd1a5831c02003f2d56d4f410e6f51",
    "split": "cb413b77723a6e6f8bc72114ae8ceff2",
    "buffer": "20671c9201179fb29e63766fcae17e6c",
    "windows": "6d83d522448ee4afaa7ebf59a289e1a9",
    "per record": "d493a2994aebb4806d7df409c1d1b8ef",
    "packs": "f44883416cdcdcc87ec2778b143b6708",
    "buckets": "8b2823404c11e6188d6d5dad21855da0",
    "concatenate": "8bece9b79dd682412a52936878eb45f7",
    "mix": "2a875957dbe2f30198ee214a59a949a7",
    "arrays": "8d7ee696680e55254a9585429d912cef",
}


@pytest.fixture
def data(tmp_path):
    records = ({"id": n, "tokens": list(range(1 + n % 7))} for n in range(40))
    return ttr.TFRecordDataset(write(tmp_path / "data.tfrecord", records), SPEC)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_state_with_the_released_digest_loads(data, name):
    loader = ttr.Loader(PIPELINES[name](data))
    loader.load_state_dict({"version": 1, "data": DIGESTS[name], "epoch": 3, "round": 0, "layouts": []})
    assert loader.state_dict()["epoch"] == 3


def test_the_stages_that_a_state_names_after_a_filter(data):
    dataset = data.batch(2).filter(bool).flat_map(list).skip(2).shuffle(5, seed=1).take(9).repeat(2).repeat()
    assert iter(dataset).state_dict()["pipeline"] == (
        "batches of 2, Filter, FlatMap, Skip(size=2), BufferShuffle(size=5, seed=1), Take(size=9), "
        "Repeat(times=2), Repeat(times=None)"
    )


SPEC_NAMES = {
    "RawFeature((-1,), 'uint16')": ttr.RawFeature((-1,), "uint16"),
    "RawFeature((-1, 3), 'float32', key='points')": ttr.RawFeature((-1, 3), "float32", key="points"),
    "AudioFeature()": ttr.AudioFeature(),
}


@pytest.mark.parametrize("name", SPEC_NAMES)
def test_a_scan_names_the_lengths_of_a_field_by_the_repr_of_its_spec(name):
    assert repr(SPEC_NAMES[name]) == name
