"""What a filter sees, and how a pass goes on from a saved point after one."""

import copy
import json
import pickle
from functools import partial
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ID, plain, write, write_ids
from torch.utils._pytree import tree_leaves

import torch_tfrecord as ttr

FEATURES = ID | {
    "image": ttr.RawImageFeature((4, 4, 3)),
    "group": {"padded": ttr.VarLenFeature("int64", pad=-1), "text": ttr.VarLenFeature("str")},
    "steps": ttr.FeatureList(ttr.VarLenFeature("float32")),
    "raw": ttr.RawFeature((-1,), "uint8"),
}


@pytest.fixture
def dataset(tmp_path):
    records = [
        {
            "id": n,
            "image": np.full((4, 4, 3), n % 256, np.uint8),
            "group": {"padded": [n] * (n % 7), "text": ["a"] * (n % 5)},
            "steps": [[n] * (n % 2)] * (n % 3),
            "raw": bytes(1 + n % 4),
        }
        for n in range(300)
    ]
    return ttr.TFRecordDataset(write(tmp_path / "data", records, FEATURES), FEATURES)


@pytest.mark.parametrize("threads", [None, 0, 2])
def test_a_filter_gives_the_batches_of_select(threads, dataset):
    collate = ttr.Collate("NHWC", scale=1 / 255)
    filtered = ttr.Loader(dataset.filter(lambda s: s["id"] % 3), 7, num_threads=threads, collate_fn=collate)
    selected = dataset.select([n for n in range(300) if n % 3]).batch(7, collate_fn=collate)
    for found, expected in zip(filtered, selected, strict=True):
        assert plain(found) == plain(expected)
        assert list(map(type, found.values())) == list(map(type, expected.values()))


USES = [dict, list, len, repr, copy.copy, copy.deepcopy, tree_leaves, lambda s: {**s}, lambda s: s | {}]
USES += [lambda s: pickle.loads(pickle.dumps(s)), lambda s: list(s.items()), lambda s: (lambda **k: k)(**s)]
USES += [lambda s: json.dumps(s, default=str), lambda s: (len if s else is_above)(s)]
USES += [lambda s: (s.get("id"), s.get("none", 5), "raw" in s, "none" in s, isinstance(s, dict), bool(s))]


@pytest.mark.parametrize("use", USES)
def test_a_filter_sees_a_whole_dict(use, dataset):
    seen = []
    assert not list(dataset.take(3).filter(lambda sample: seen.append(use(sample))).batch(2))
    assert plain(seen) == plain([use(sample) for sample in dataset.take(3)])


def test_a_sample_that_is_passed_on_is_whole(dataset):
    def size(sample):
        return len(sample)

    for keep in (
        lambda s: size(s) == 5,
        lambda s: (size if s["id"] >= 0 else is_above)(s) == 5,
        lambda s: [*s],
    ):
        assert len(next(iter(dataset.filter(keep).batch(3)))["id"]) == 3


def test_a_filter_that_hands_its_sample_on_gets_a_plain_dict(dataset):
    texts, kinds = dataset.take(4).with_features({"id": ID["id"], "group/text": ttr.VarLenFeature("str")}), []

    def has_text(sample):
        kinds.append(type(sample))
        return '"a"' in json.dumps(sample, default=str)

    assert [batch["id"].tolist() for batch in texts.filter(has_text).batch(4)] == [[1, 2, 3]]
    assert kinds == [dict] * 4


class Above:
    def __call__(self, sample):
        return sample["id"] > 5


def is_above(sample, least):
    return sample["id"] > least


KEY = "id"
LOOK_UPS = [
    lambda s: s["id"] > 5,
    lambda s: s[KEY] > 5 and "raw" in s and s.get("none") is None,
    lambda s: all(s[key] > 5 for key in ["id"]),
    partial(lambda least, s: s["id"] > least, 5),
    Above(),
    lambda s: is_above(s, 5),
]


@pytest.mark.parametrize("keep", LOOK_UPS)
def test_a_filter_that_only_looks_fields_up_pays_for_no_others(keep, dataset, monkeypatch):
    monkeypatch.setattr("torch_tfrecord._batching.samples._values", None)
    assert [batch["id"].tolist() for batch in dataset.take(8).filter(keep).batch(4)] == [[6, 7]]


def test_what_a_filter_changes_arrives(dataset):
    def in_place(sample):
        sample["group"]["text"].append("b")
        return sample["id"].add_(10)

    def adding(sample):
        sample["twice"] = sample.pop("id") * 2
        return True

    (batch,) = dataset.take(2).filter(in_place).batch(2)
    assert batch["id"].tolist() == [10, 11] and batch["group"]["text"] == [["b"], ["a", "b"]]
    (batch,) = dataset.take(2).filter(adding).batch(2)
    assert batch["twice"].tolist() == [0, 2] and "id" not in batch


VERBS = {
    "filter": lambda ds, n: ds.filter(lambda value: value % (n + 2)),
    "flat_map": lambda ds, n: ds.flat_map(lambda value: [value * 4 + i for i in range((value + n) % 4)]),
    "map": lambda ds, n: ds.map(lambda value, rng: value + int(rng.integers(n + 1)), rng=True),
    "shuffle": lambda ds, n: ds.shuffle(n + 1, seed=n),
    "repeat": lambda ds, n: ds.repeat(n % 2 + 1),
    "take": lambda ds, n: ds.take(n * 9),
    "skip": lambda ds, n: ds.skip(n),
    "batch": lambda ds, n: ds.batch(n + 1, collate_fn=sum),
}


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.sampled_from(["filter", "flat_map"]),
    st.lists(st.tuples(st.sampled_from(list(VERBS)), st.integers(0, 5)), max_size=4),
    st.integers(0, 4),
    st.integers(1, 25),
)
def test_a_pass_goes_on_from_any_point(first, verbs, batch_size, stride):
    names = [name for name, _ in verbs]
    dataset = ttr.from_tensor_slices(np.arange(40)).map(int)
    if "skip" in names:  # It is refused after a shuffle.
        verbs = sorted(verbs, key=lambda verb: verb[0] != "skip")
    else:
        dataset = dataset.shuffle(seed=1)
    dataset = dataset.batch(batch_size, collate_fn=sum) if batch_size else dataset
    for name, number in [(first, 1), *verbs]:
        dataset = VERBS[name](dataset, number)
    dataset.set_epoch(3)
    expected, found, values = list(dataset), [], None
    dataset.set_epoch(3)
    state = iter(dataset).state_dict()
    while values != []:
        resumed = iter(dataset)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        values = list(islice(resumed, stride))
        found, state = found + values, resumed.state_dict()
    assert found == expected


def test_resuming_reads_little_again():
    seen = []
    dataset = ttr.from_tensor_slices(np.arange(5000)).filter(lambda n: seen.append(n) is None).shuffle(20)
    first, second = iter(dataset), iter(dataset)
    list(islice(first, 4000))
    second.load_state_dict(first.state_dict())
    seen.clear()
    value = next(second)
    assert len(seen) < 200 and value == next(first)


def test_another_rank_or_pipeline_refuses_the_state(tmp_path):
    dataset = ttr.TFRecordDataset(write_ids(tmp_path, 20), ID).filter(bool)
    state = iter(dataset.shard(0, 2, remainder="keep")).state_dict()
    with pytest.raises(ValueError, match="another rank"):
        iter(dataset.shard(1, 2, remainder="keep")).load_state_dict(state)
    with pytest.raises(ValueError, match="another pipeline"):
        iter(dataset.shuffle(4).shard(0, 2, remainder="keep")).load_state_dict(state)
