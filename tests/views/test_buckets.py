"""`batch_by_length`."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ID, ids_of
from view_support import write_shards

import torch_tfrecord as ttr

PADDED = {**ID, "tokens": ttr.VarLenFeature("int64", pad=0)}


def dataset_of(folder, lengths, compression=None, shards=3):
    records = [{"id": n, "tokens": [1] * length} for n, length in enumerate(lengths)]
    return ttr.TFRecordDataset(write_shards(Path(folder), records, PADDED, shards, compression), PADDED)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 40), max_size=60),
    st.sampled_from([(40, None), (100, None), (None, 4), (90, 3)]),
    st.sampled_from([None, [], [20, 5]]),
    st.sampled_from(["none", None, 8]),
    st.sampled_from([None, "gzip"]),
)
def test_batches_keep_their_limits_and_hold_each_record_once(
    lengths, limits, boundaries, buffer, compression
):
    budget, size = limits
    with tempfile.TemporaryDirectory() as folder:
        dataset = dataset_of(folder, lengths, compression)
        dataset = dataset if buffer == "none" else dataset.shuffle(buffer)
        batches = dataset.batch_by_length("tokens", budget=budget, size=size, boundaries=boundaries)
        epochs = [list(batches), list(batches)]
    for found in epochs:
        assert sorted(ids_of(found)) == list(range(len(lengths))) and len(found) == len(batches)
        for batch in found:
            assert batch["tokens"].numel() <= (budget or np.inf) and len(batch["id"]) <= (size or np.inf)
            assert len({sum(lengths[n] > edge for edge in boundaries or ()) for n in ids_of([batch])}) == 1


def test_little_padding_full_batches_and_new_ones_in_each_epoch(tmp_path):
    lengths = np.random.default_rng(0).lognormal(np.log(30), 0.8, 4000).clip(1, 256).astype(int)
    batches = dataset_of(tmp_path, lengths).shuffle(seed=0).batch_by_length("tokens", budget=1024)
    first, second = list(batches), list(batches)
    room = sum(batch["tokens"].numel() for batch in first)
    assert lengths.sum() > 0.9 * room > 0.9 * 0.75 * 1024 * len(first)
    members = [{frozenset(ids_of([batch])) for batch in found} for found in (first, second)]
    assert len(members[0] & members[1]) < len(first) / 5


def test_an_array_lines_up_with_the_unshuffled_records_and_a_map_may_precede(tmp_path):
    dataset = dataset_of(tmp_path, [1] * 12).skip(2).shuffle().map(lambda sample: int(sample["id"]))
    batches = dataset.batch_by_length([5, 50] * 5, budget=250, boundaries=[5], collate_fn=sorted)
    assert sorted(batches) == [[2, 4, 6, 8, 10], [3, 5, 7, 9, 11]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ds: ds.batch_by_length("tokens"), ValueError, "a budget or a size"),
        (
            lambda ds: ds.batch_by_length("tokens", budget=8),
            ttr.FeatureError,
            "part-00001: record 0 .*found 9",
        ),
        (lambda ds: ds.batch_by_length([1, 2], size=2), ValueError, "each of 3 records"),
        (lambda ds: ds.batch_by_length([1, 2, -3], size=2), ValueError, "at least 0"),
        (lambda ds: ttr.mix([ds], [1]).batch_by_length("tokens", size=2), ValueError, "before mix"),
        (lambda ds: ds.batch_by_length("tokens", size=2).batch(2), ValueError, "already batched"),
    ],
)
def test_bad_input_is_refused_at_once(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(dataset_of(tmp_path, [3, 9, 2]))


def test_a_budget_bounds_the_bytes_of_raw_text(tmp_path):
    write_shards(tmp_path, [{"text": "word " * (n + 1), "words": n + 1} for n in range(60)])
    dataset = ttr.TFRecordDataset(tmp_path)
    batches = [batch["text"] for batch in dataset.batch_by_length("text", budget=1000)]
    assert 900 < max(len(texts) * max(map(len, texts)) for texts in batches) <= 1000
    with pytest.raises(ValueError, match=r"pass dataset.column\('words'\)"):
        dataset.batch_by_length("words", budget=1000)


def test_lists_of_one_item_have_a_length(tmp_path):
    assert len(dataset_of(tmp_path, [1] * 6).batch_by_length("tokens", budget=3)) == 2
