"""A mixture repeats nothing before its source is used up, through changes of weights, sources and ranks."""

import json
import re
import runpy
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ID, ids_of, write

import torch_tfrecord as ttr

SIZES = {0: 1500, 1: 130, 2: 23}


@pytest.fixture(scope="module", params=[None, "gzip"])
def sources(request, tmp_path_factory):
    """A record's source is its id // 10,000."""
    folder = tmp_path_factory.mktemp("sources")
    for source, size in SIZES.items():
        write(
            folder / str(source),
            ({"id": source * 10_000 + n} for n in range(size)),
            compression=request.param,
        )
    return {source: ttr.TFRecordDataset(folder / str(source), ID).shuffle(seed=source) for source in SIZES}


def mixed(sources, weights, **options):
    return ttr.mix([sources[source] for source in weights], list(weights.values()), seed=0, **options)


def train(dataset, ranks, steps, state=None, batch_size=5, **options):
    """The ids of each step over all ranks, and the state after the last."""
    shares, states = [], []
    for rank in range(ranks):
        loader = ttr.Loader(dataset.shard(rank, ranks), batch_size, num_threads=0, **options)
        if state:
            loader.load_state_dict(state, strict=False)
        shares.append([batch["id"].tolist() for batch in islice(loader, steps)])
        states.append(json.loads(json.dumps(loader.state_dict())))
    assert states == states[:1] * ranks
    return [[n for batch in step for n in batch] for step in zip(*shares)], states[0]


def assert_no_early_repeats(steps):
    seen = {source: Counter() for source in SIZES}
    for step in steps:
        for n in step:
            seen[n // 10_000][n] += 1
        for source, counts in seen.items():
            fewest = min(counts.values()) if len(counts) == SIZES[source] else 0
            assert max(counts.values(), default=0) <= fewest + 1


def test_an_unchanged_mixture_on_ranks(sources):
    steps, _ = train(mixed(sources, {0: 9, 1: 1}, num_records=4000), 4, 200)
    assert_no_early_repeats(steps)
    assert Counter(n // 10_000 for step in steps for n in step) == {0: 3600, 1: 400}


STAGES = st.tuples(
    st.dictionaries(st.sampled_from(list(SIZES)), st.integers(1, 9), min_size=1),
    st.sampled_from([40, 2000, None]),
    st.lists(st.tuples(st.integers(1, 4), st.integers(2, 40)), min_size=1, max_size=2),
)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.lists(STAGES, min_size=2, max_size=4))
def test_any_chain_of_changes(sources, stages):
    seen, state = [], None
    for weights, size, layouts in stages:
        dataset = mixed(sources, weights, num_records=size)
        for ranks, count in layouts:
            steps, state = train(dataset if size else dataset.repeat(), ranks, count, state)
            seen += steps
    assert_no_early_repeats(seen)


@pytest.mark.slow
def test_a_change_between_runs_with_workers(sources):
    def run(weights, state):
        loaders = [
            ttr.Loader(mixed(sources, weights).repeat().shard(n, 2), 9, num_workers=2) for n in range(2)
        ]
        for loader in loaders if state else ():
            loader.load_state_dict(state, strict=False)
        return [ids_of(step) for step in islice(zip(*loaders), 61)], loaders[0].state_dict()

    first, state = run({0: 3, 1: 1, 2: 1}, None)
    assert_no_early_repeats(first + run({1: 1, 0: 5}, state)[0])


def test_later_states_and_epochs_go_on_strictly(sources):
    steps, state = train(mixed(sources, {0: 1, 1: 1}), 2, 10)
    before = sum(n < 10_000 for step in steps for n in step)
    new = mixed(sources, {2: 1, 0: 8}, num_records=300)
    with pytest.raises(ValueError, match="strict=False"):
        ttr.Loader(new, 5).load_state_dict(state)
    (loader := ttr.Loader(new, 5, strict=False)).load_state_dict(state)
    assert loader.state_dict()["epoch"] == 1
    batches = iter(loader)
    list(islice(batches, 7))
    later, rest, next_epoch = loader.state_dict(), ids_of(batches), ids_of(loader)
    (resumed := ttr.Loader(mixed(sources, {2: 1, 0: 8}, num_records=300), 5)).load_state_dict(later)
    assert (ids_of(resumed), ids_of(resumed)) == (rest, next_epoch)
    assert [source.samples for source in resumed.stats().sources] == [67, before + 533]
    assert "Source 0: 67 samples, 2.91 passes" in str(resumed.stats())


def test_a_later_epoch_of_an_endless_mixture_begins_whole_cycles(sources):
    (dataset := mixed(sources, {0: 1, 1: 1}).repeat()).set_epoch(3)
    steps, _ = train(dataset, 2, 60)
    assert_no_early_repeats(steps)
    assert steps != train(mixed(sources, {0: 1, 1: 1}).repeat(), 2, 60)[0]


def test_a_state_that_cannot_tell_says_why(sources):
    shuffled, new = (
        mixed(sources, {0: 1, 1: 1}, num_records=100).shuffle(seed=0),
        mixed(sources, {0: 1, 2: 1}),
    )
    with pytest.raises(ValueError, match="a shuffle, filter"):
        train(new, 1, 5, train(shuffled, 1, 5)[1])
    first, state = train(shuffled, 1, 20)
    assert_no_early_repeats(first + train(new, 1, 50, state)[0])


def test_a_state_of_an_earlier_release_goes_through_its_own_mixture(sources):
    old, new = mixed(sources, {0: 1, 1: 1}, num_records=200), mixed(sources, {0: 1, 2: 1})
    state = train(old, 2, 0)[1]
    state |= {"version": 1, "data": state["data"].partition(";")[0], "layouts": [[2, 1, 5, "pad", 1]]}
    with pytest.raises(ValueError, match="Loader of the old mixture"):
        train(new, 2, 5, state)
    first, state = train(old, 2, 8, state)
    later = [n for step in first + train(new, 3, 100, state)[0] for n in step if n < 10_000]
    assert len(later) == len(set(later)) > 750


def test_the_example_changes_its_mixture(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pretrain_mixture.py"), run_name="__main__")
    assert re.search(r"stage 1: .* web 0\.[56], books 1\.[1-4], code 0\.[34]", capsys.readouterr().out)


@pytest.mark.slow
def test_a_data_module_changes_its_mixture_at_a_checkpoint(sources, tmp_path):
    lightning = pytest.importorskip("lightning")
    from torch_tfrecord.lightning import TFRecordDataModule

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            seen.append(batch["id"].tolist())
            return self.layer.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(weights, steps, checkpoint):
        other = ttr.TFRecordDataset(sources[1].files, ID)
        data = TFRecordDataModule(
            sources[0].files, ID, view=lambda own: ttr.mix([own, other], weights), batch_size=20, strict=False
        )
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_steps=steps, accelerator="cpu", **quiet)
        trainer.fit(Model(), data, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "last.ckpt")

    fit([9, 1], 30, None)
    fit([1, 1], 140, tmp_path / "last.ckpt")
    assert len(seen) == 140 and seen[0] != sorted(seen[0])
    assert_no_early_repeats(seen)
