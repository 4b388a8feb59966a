"""Every view gives each sample once, with equal steps and an exact `len`, however it is run and resumed."""

import json
import os
import pickle
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import ID, ids_of
from torch.utils.data import DataLoader
from view_support import TOKENS, documents_of, samples, write_shards

import torch_tfrecord as ttr

SPEC = ID | TOKENS
VIEWS = {
    "select": lambda ds: ds.select(ds.lengths("tokens") % 3 > 0).shuffle().with_ids().batch(2),
    "concatenate": lambda ds: ttr.concatenate([ds.skip(3), ds.take(2)]).shuffle().with_ids().batch(3),
    "fit": lambda ds: ds.pack({"tokens": 8}, overflow="split").shuffle().with_ids().batch(2),
    "concat": lambda ds: ds.shuffle(4).pack({"tokens": 8}, method="concat").with_ids().batch(3),
    "windows": lambda ds: ds.windows({"tokens": [0, 1]}).shuffle().with_ids().batch(5),
    "drawn windows": lambda ds: ds.windows({"tokens": 0}, per_record=1).shuffle().with_ids().batch(2),
    "cache": lambda ds: (
        cached(ds.filter(is_short)).pack({"tokens": 8}, method="concat").shuffle().with_ids().batch(3)
    ),
    "with_columns": lambda ds: (
        with_doubles(ds.skip(1)).windows({"double": [0, 1]}).shuffle().with_ids().batch(5)
    ),
    "split by": lambda ds: (
        ttr.concatenate(with_doubles(ds).split([0.5, 0.5], by="group")).shuffle().with_ids().batch(3)
    ),
    "buckets": lambda ds: ds.shuffle().with_ids().batch_by_length("tokens", budget=40),
    "buffered buckets": lambda ds: ds.shuffle(6).with_ids().batch_by_length("tokens", size=4),
}
LENGTHS = [3, 0, 7, 20, 1, 5, 9, 2] * 3


def is_short(sample):
    return len(sample["tokens"]) < 10


def cached(dataset):
    return dataset.cache(tempfile.mkdtemp(dir=os.environ["TORCH_TFRECORD_CACHE"]))


def with_doubles(dataset):
    tokens = dataset.column("tokens")
    doubles = ttr.Ragged(tokens.values.repeat_interleave(2), tokens.offsets * 2)
    return dataset.with_columns({"double": doubles, "group": dataset.column("id") % 5})


def count_in(view, lengths):
    """How many samples there must be, where plain Python can say."""
    return {
        "select": sum(length % 3 > 0 for length in lengths),
        "concatenate": len(lengths[3:] + lengths[:2]),
        "concat": -(-sum(lengths) // 8),
        "windows": sum(lengths),
        "drawn windows": sum(map(bool, lengths)),
        "cache": -(-sum(length for length in lengths if length < 10) // 8),
        "with_columns": 2 * sum(lengths[1:]),
        "fit": None,
    }.get(view, len(lengths))


def written(folder, lengths, compression=None):
    records = [{"id": n, "tokens": tokens} for n, tokens in enumerate(documents_of(lengths))]
    return write_shards(Path(folder), records, SPEC, 3, compression)


def sample_ids(batches):
    return [n for ids, _ in batches for n in ids.tolist()]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:part . is empty")
@pytest.mark.parametrize("view", VIEWS)
@settings(max_examples=12)
@given(
    st.lists(st.integers(0, 20), max_size=30),
    st.sampled_from([None, "gzip"]),
    st.lists(st.tuples(st.integers(1, 4), st.floats(0, 0.9)), max_size=2),
    st.integers(1, 4),
)
def test_each_sample_once_through_changes_of_cluster(view, lengths, compression, stops, last_ranks):
    assume(view != "cache" or min(lengths, default=10) < 10)
    with tempfile.TemporaryDirectory() as folder:
        batches = VIEWS[view](ttr.TFRecordDataset(written(folder, lengths, compression), SPEC))
        expected = sample_ids(batches)
        assert len(set(expected)) == len(expected) == batches.num_records
        assert count_in(view, lengths) in (None, len(expected))
        seen, state = [], None
        for ranks, share in [*stops, (last_ranks, None)]:
            loaders = [ttr.Loader(batches.shard(rank, ranks), num_threads=rank % 2) for rank in range(ranks)]
            runs = []
            for loader in loaders:
                loader.load_state_dict(state) if state else loader.set_epoch(0)
                runs.append([(batch, json.dumps(loader.state_dict())) for batch in loader])
                assert state or len(runs[-1]) == len(loader)
            assert len({tuple(saved for _, saved in run) for run in runs}) == 1  # So the steps are equal.
            steps = len(runs[0]) if share is None else int(share * len(runs[0]))
            seen += [n for run in runs for n in sample_ids(batch for batch, _ in run[:steps])]
            state = json.loads(runs[0][steps - 1][1]) if steps else state
    assert set(seen) == set(expected)
    assert len(seen) - len(expected) < last_ranks  # Padding repeats a few, so that ranks come out even.


@pytest.mark.slow
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_workers_share_a_view_and_resume_it(tmp_path, view, compression):
    batches = VIEWS[view](ttr.TFRecordDataset(written(tmp_path, LENGTHS, compression), SPEC))
    expected = Counter(sample_ids(batches))
    batches.set_epoch(0)
    assert Counter(sample_ids(DataLoader(batches, batch_size=None, num_workers=2))) == expected
    batches.set_epoch(0)
    first, second = ttr.Loader(batches, num_workers=2), ttr.Loader(batches, num_workers=1)
    seen = sample_ids(islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert Counter(seen + sample_ids(second)) == expected


@pytest.mark.slow
def test_a_spawned_worker_maps_the_plans(tmp_path):
    dataset = ttr.TFRecordDataset(written(tmp_path, LENGTHS * 400), SPEC)
    parts = [
        dataset.pack({"tokens": 32}),
        dataset.windows({"tokens": range(32)}).with_ids().map(packed_window),
    ]
    for view in *parts, dataset.batch_by_length("tokens", size=4):
        assert len(pickle.dumps(view)) < len(pickle.dumps(dataset)) + 8000
    mixed = ttr.mix(parts, [1, 1], num_records=6)
    found = samples(ttr.Loader(mixed, 3, num_workers=1, multiprocessing_context="spawn"))
    mixed.set_epoch(0)
    assert found == samples(mixed.batch(3))


def packed_window(pair):
    return dict.fromkeys(["tokens", "tokens_segment_ids", "tokens_positions"], pair[1]["tokens"])


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.filterwarnings("ignore:Remote files", "ignore:Downloading")
def test_remote_files_give_the_samples_of_local_ones(make_store, compression):
    store = make_store("http")
    local = ttr.TFRecordDataset(written(store.folder, LENGTHS, compression), SPEC)
    remote = ttr.TFRecordDataset([f"{store.url}/part-{n:05d}" for n in range(3)], SPEC)
    for view in lambda ds: ds.windows({"tokens": [0, 3]}), lambda ds: ds.pack({"tokens": 20}, seed=None):
        assert samples(view(remote)) == samples(view(local))
    for view in VIEWS.values():
        assert len(set(sample_ids(view(remote)))) == view(remote).num_records > 0


def test_a_state_fits_only_its_own_view(tmp_path):
    dataset = ttr.TFRecordDataset(written(tmp_path, LENGTHS), SPEC)
    views = [
        *(dataset.pack({"tokens": 20}, seed=seed).batch(2) for seed in (0, 1)),
        *(dataset.windows({"tokens": 0}, where=np.arange(141) % 3 == n).batch(2) for n in (0, 1)),
        *(dataset.batch_by_length("tokens", budget=budget) for budget in (20, 40)),
    ]
    for one, other in zip(views[::2], views[1::2]):
        with pytest.raises(ValueError, match="from other data"):
            ttr.Loader(other).load_state_dict(ttr.Loader(one).state_dict())


@pytest.mark.slow
def test_the_lightning_data_module_splits_records_and_then_makes_views(tmp_path):
    pytest.importorskip("lightning")
    from torch_tfrecord.lightning import TFRecordDataModule

    folder = written(tmp_path, LENGTHS)
    steps = TFRecordDataModule(folder, SPEC, val_size=0.25, view=lambda ds: ds.windows({"tokens": [0, 1]}))
    train, validation = ids_of(steps.train_dataloader()), ids_of(steps.val_dataloader())
    assert Counter(train + validation) == +Counter(dict(enumerate(LENGTHS))) and not {*train} & {*validation}
    buckets = TFRecordDataModule(folder, SPEC, batch_by_length={"lengths": "tokens", "budget": 20})
    batches = list(buckets.train_dataloader())
    assert sorted(ids_of(batches)) == list(range(24))
    assert max(batch["tokens"].to_padded().numel() for batch in batches) == 20
