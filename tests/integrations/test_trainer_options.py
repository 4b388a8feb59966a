"""The Trainer options that touch data, stock loaders under a Trainer, and Fabric."""

from contextlib import nullcontext
from itertools import islice

import numpy as np
import pytest
import torch
from support import ID, ids_of, write, write_ids
from torch.utils.data import DataLoader, Subset, WeightedRandomSampler

import torch_tfrecord as ttr

pytest.importorskip("lightning")
from lightning.fabric import Fabric
from lightning.pytorch.callbacks import BasePredictionWriter, LambdaCallback, LearningRateFinder
from lightning.pytorch.tuner import Tuner
from scripts.training import Model, SaveAll, ids_in, make_trainer

from torch_tfrecord.lightning import TFRecordDataModule

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:::lightning", "ignore::FutureWarning", "ignore:::torchdata"),
]
NUMBERS = ttr.from_tensor_slices({"id": np.arange(20)})
ALL = list(range(20))


def fit(data, checkpoint=None, *callbacks, **options):
    make_trainer(*callbacks, **options).fit(model := Model(), data, ckpt_path=checkpoint)
    return model.seen["train"]


def check_every_resume(new, folder, **options):
    whole = fit(new(), None, saver := SaveAll(folder), **options)
    for done, path in saver.saved:
        assert fit(new(), path, **options) == whole[done:], path
    return whole


@pytest.mark.parametrize("way", ["lr_find", "callback", "scale_batch_size"])
def test_tuning_leaves_no_trace_in_the_training_that_follows(tmp_path, way):
    data, model = TFRecordDataModule(write_ids(tmp_path / "data", 20), ID, batch_size=4), Model()
    model.lr = 0.1
    callbacks = [LearningRateFinder(num_training_steps=7, update_attr=False)] * (way == "callback")
    forget = LambdaCallback(on_train_start=lambda *_: model.seen["train"].clear())
    trainer = make_trainer(forget, *callbacks, max_epochs=2, default_root_dir=tmp_path)
    if way == "lr_find":
        Tuner(trainer).lr_find(model, data, num_training=7, update_attr=False)
    elif way == "scale_batch_size":
        assert Tuner(trainer).scale_batch_size(model, datamodule=data, max_trials=3) == data.batch_size == 8
    trainer.fit(model, data)
    assert model.seen["train"] == fit(data, max_epochs=2)


STOCK = {"stock": DataLoader, "ours": ttr.Loader}


@pytest.mark.parametrize("kind", STOCK)
@pytest.mark.parametrize("endless", [False, True])
def test_overfitting_has_the_same_records_in_each_epoch(kind, endless):
    dataset = NUMBERS.shuffle().repeat(None if endless else 1)
    seen = fit(STOCK[kind](dataset, 4), max_epochs=3, overfit_batches=1)
    assert [ids for _, ids in seen] == [seen[0][1]] * 3


@pytest.mark.parametrize(("kind", "reloads"), [("ours", 0), ("ours", 1), ("stock", 0)])
def test_an_endless_stream_goes_on_over_short_epochs(tmp_path, kind, reloads):
    class Data(TFRecordDataModule):
        def train_dataloader(self):
            return STOCK[kind](NUMBERS.repeat(), 2)

    options = {"max_epochs": 5, "limit_train_batches": 2, "reload_dataloaders_every_n_epochs": reloads}
    if kind == "ours":
        assert ids_in(check_every_resume(Data, tmp_path, **options)) == ALL
        return
    assert ids_in(fit(Data(), None, SaveAll(tmp_path), **options)) == ALL
    with pytest.raises(ValueError, match=r"ttr\.Loader"):
        fit(Data(), tmp_path / "4-epoch.ckpt", **options)


def test_a_second_fit_goes_on_with_an_endless_stream():
    trainer, model, loader = make_trainer(max_steps=3), Model(), ttr.Loader(NUMBERS.repeat(), 2)
    trainer.fit(model, loader)
    (resumed := ttr.Loader(NUMBERS.repeat(), 2)).load_state_dict(loader.state_dict())
    trainer.fit_loop.epoch_loop.max_steps = 10
    trainer.fit(model, loader)
    assert ids_in(model.seen["train"]) == ALL and ids_of(islice(resumed, 1)) == [6, 7]


def test_a_state_that_the_user_loads_is_where_training_begins():
    list(islice(first := ttr.Loader(NUMBERS, 4), 2))
    (second := ttr.Loader(NUMBERS, 4)).load_state_dict(first.state_dict())
    assert ids_in(fit(second, max_epochs=2)) == ALL[8:] + ALL


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stock_loader_resumes_between_epochs_and_is_refused_within_one(tmp_path, workers):
    def new():
        return DataLoader(NUMBERS.shuffle(), 5, num_workers=workers)

    whole = fit(new(), None, SaveAll(tmp_path), max_epochs=3)
    for name in ("4-epoch", "4-batch"):
        assert fit(new(), tmp_path / f"{name}.ckpt", max_epochs=3) == whole[4:]
    with pytest.raises(ValueError, match=r"a DataLoader keeps no position.*ttr\.Loader"):
        fit(new(), tmp_path / "6-batch.ckpt", max_epochs=3)
    with pytest.raises(ValueError, match=r"no state of a Loader.*strict=False"):
        fit(ttr.Loader(NUMBERS.shuffle(), 5), tmp_path / "6-batch.ckpt", max_epochs=3)
    seen = fit(ttr.Loader(NUMBERS.shuffle(), 5, strict=False), tmp_path / "6-batch.ckpt", max_epochs=3)
    assert sorted(ids_in(seen)) == sorted(ids_in(seen, 2)) == ALL


@pytest.mark.parametrize("batched", [False, True])
def test_a_stateful_dataloader_resumes_from_every_checkpoint(tmp_path, batched):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

    def new():
        return kind(NUMBERS.shuffle().batch(5), None) if batched else kind(NUMBERS.shuffle(), 5)

    whole = check_every_resume(new, tmp_path, max_epochs=2)
    assert sorted(ids_in(whole, 0)) == sorted(ids_in(whole, 1)) == ALL


def test_a_subset_that_grows_is_read_whole_and_resumes(tmp_path):
    class Data(TFRecordDataModule):
        def train_dataloader(self):
            self.subset = getattr(self, "subset", Subset(NUMBERS, []))
            self.subset.indices = list(range(4 * self.trainer.fit_loop.epoch_progress.current.processed + 4))
            self.loader = getattr(self, "loader", None) or ttr.Loader(self.subset, 2, shuffle=True)
            return self.loader

    options = {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1}
    whole = check_every_resume(Data, tmp_path, **options)
    assert [sorted(ids_in(whole, epoch)) for epoch in range(3)] == [ALL[:4], ALL[:8], ALL[:12]]


def test_other_data_may_follow_a_whole_epoch_but_not_half_of_one(tmp_path):
    fit(ttr.Loader(NUMBERS, 5), None, SaveAll(tmp_path), max_epochs=1)
    assert ids_in(fit(ttr.Loader(NUMBERS.take(5), 5), tmp_path / "4-epoch.ckpt", max_epochs=2)) == ALL[:5]
    with pytest.raises(ValueError, match="from other data"):
        fit(ttr.Loader(NUMBERS.take(5), 5), tmp_path / "2-batch.ckpt", max_epochs=2)


class Writer(BasePredictionWriter):
    def __init__(self):
        super().__init__("batch_and_epoch")
        self.by_batch = {}

    def write_on_batch_end(self, trainer, model, prediction, indices, *_):
        self.by_batch.update(zip(indices, prediction, strict=True))

    def write_on_epoch_end(self, trainer, model, predictions, indices):
        self.by_epoch = dict(zip(sum(indices[0], []), sum(predictions, []), strict=True))  # noqa: RUF017


@pytest.mark.parametrize(
    "way", ["in order", "selected", "shuffled", "sampled", "buckets", "skipping", "workers"]
)
def test_a_prediction_writer_gets_each_records_index(tmp_path, way):
    records = [{"id": [] if way == "skipping" and n == 5 else n, "text": [1] * (n % 4 + 1)} for n in ALL]
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", records, compression="gzip"), ID, on_error="skip")
    loader, expected = {
        "selected": lambda: (ttr.Loader(NUMBERS.select([9, 3, 7]), 2), {0: 9, 1: 3, 2: 7}),
        "shuffled": lambda: (ttr.Loader(dataset.skip(17).shuffle(), 2), {0: 17, 1: 18, 2: 19}),
        "sampled": lambda: (ttr.Loader(NUMBERS, 2, sampler=[4, 1, 8]), {1: 1, 4: 4, 8: 8}),
        "buckets": lambda: (ttr.Loader(dataset.batch_by_length("text", budget=8)), None),
        "skipping": lambda: (ttr.Loader(dataset, 3), {n: n for n in ALL if n != 5}),
        "workers": lambda: (ttr.Loader(dataset, 3, num_workers=2), None),
    }.get(way, lambda: (ttr.Loader(dataset, 3), None))()
    with pytest.warns(ttr.TFRecordWarning) if way == "skipping" else nullcontext():
        make_trainer(writer := Writer()).predict(Model(), loader)
    assert writer.by_batch == writer.by_epoch == (expected or dict(zip(ALL, ALL)))


def test_a_prediction_writer_that_needs_indices_after_a_filter_is_refused():
    with pytest.raises(ValueError, match="with_ids"):
        make_trainer(Writer()).predict(Model(), ttr.Loader(NUMBERS.filter(bool), 3))


@pytest.mark.parametrize("kind", STOCK)
def test_predictions_keep_their_order_where_workers_could_not(kind):
    with pytest.warns(ttr.TFRecordWarning, match="predicting on one worker"):
        batches = make_trainer().predict(Model(), STOCK[kind](NUMBERS.filter(bool), 3, num_workers=2))
    assert [number for batch in batches for number in batch] == ALL


def test_fabric_resumes_and_keeps_the_users_sampler(tmp_path):
    fabric, sampler = Fabric(accelerator="cpu"), WeightedRandomSampler(torch.ones(20), 20, replacement=False)
    whole, stopped, resumed = (
        fabric.setup_dataloaders(ttr.Loader(NUMBERS, 4, sampler=sampler, seed=1)) for _ in range(3)
    )
    assert whole.sampler is sampler
    epochs = [ids_of(whole) for _ in range(3)]
    seen = ids_of(stopped) + ids_of(islice(stopped, 2))
    fabric.save(tmp_path / "saved.ckpt", {"loader": stopped})
    fabric.load(tmp_path / "saved.ckpt", {"loader": resumed})
    assert seen + ids_of(resumed) + ids_of(resumed) == sum(epochs, []) != epochs[0] * 3  # noqa: RUF017


def test_fabrics_strategy_gives_the_data_rank(monkeypatch):
    fabric = Fabric(accelerator="cpu")
    monkeypatch.setattr(
        fabric.strategy, "distributed_sampler_kwargs", {"num_replicas": 2, "rank": 1}, raising=False
    )
    for dataset in (NUMBERS.take(8), NUMBERS.take(8).repeat(1)):
        assert ids_of(fabric.setup_dataloaders(ttr.Loader(dataset, 2))) == [2, 3, 6, 7]
