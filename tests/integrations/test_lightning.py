"""Lightning in one process. tests/test_distributed.py has the runs on several."""

import hashlib
import importlib
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ID, ids_of, write, write_ids

import torch_tfrecord as ttr

pytest.importorskip("lightning")
from lightning.pytorch.callbacks import OnExceptionCheckpoint
from scripts.training import Model, SaveAll, Writer, ids_in, make_trainer

from torch_tfrecord._formats.cifar import CIFAR10
from torch_tfrecord.lightning import CifarDataModule, TFRecordDataModule

TOTAL = 29
ALL = list(range(TOTAL))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::UserWarning:lightning", "ignore::FutureWarning", "ignore:You defined a"
    ),
]


@pytest.fixture
def files(tmp_path):
    return write_ids(tmp_path / "data", [12, 17])


def loader_of(kind, files, shuffle=False, **options):
    if kind == "map-style":
        return ttr.Loader(ttr.TFRecordMapDataset(files, ID), 8, shuffle=shuffle, **options)
    dataset = ttr.TFRecordDataset(files, ID)
    return ttr.Loader(dataset.shuffle() if shuffle else dataset, 8, **options)


def fit(loaders, checkpoint=None, *callbacks, schedules=False, **options):
    model = Model(schedules)
    make_trainer(*callbacks, **options).fit(model, *loaders, ckpt_path=checkpoint)
    return model


def check_every_resume(make_loaders, folder, **options):
    saver = SaveAll(folder)
    whole = fit(make_loaders(), None, saver, **options)
    for done, path in saver.saved:
        resumed = fit(make_loaders(), path, **options)
        assert resumed.seen["train"] == whole.seen["train"][done:], path
        assert resumed.weights() == whole.weights(), path
    return whole


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["iterable", "map-style"])
def test_a_loader_serves_every_stage(files, kind, workers):
    model, writer = Model(), Writer()
    trainer = make_trainer(writer, max_epochs=2, num_sanity_val_steps=1)
    evaluation = loader_of(kind, files, num_workers=workers)
    trainer.fit(model, loader_of(kind, files, True, num_workers=workers), evaluation)
    first, second = (ids_in(model.seen["train"], epoch) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == ALL != first != second
    trainer.validate(model, evaluation, verbose=False)
    assert ids_in(model.seen["val"]) == ALL[:8] + ALL * 3
    trainer.test(model, evaluation, verbose=False)
    assert ids_in(model.seen["test"]) == ALL
    assert trainer.predict(model, evaluation) == [ALL[at : at + 8] for at in range(0, TOTAL, 8)]
    assert writer.by_batch == writer.by_epoch == ALL


def test_predict_keeps_the_options_of_the_loader_that_it_rebuilds(files):
    def collate(samples):
        return {"id": -torch.stack([sample["id"] for sample in samples])}

    dataset = ttr.TFRecordMapDataset(files, ID)
    for options in (
        {"batch_size": 2, "sampler": [5, 3, 1]},
        {"batch_size": 2, "shuffle": True, "seed": 4},
        {"batch_sampler": [[4], [2, 0]], "device": "cpu"},
    ):
        expected = [batch["id"].tolist() for batch in ttr.Loader(dataset, collate_fn=collate, **options)]
        loader = ttr.Loader(dataset, collate_fn=collate, **options)
        assert make_trainer().predict(Model(), loader) == expected
    assert len(make_trainer().predict(Model(), ttr.Loader(dataset, 8, drop_last=True))) == 4


@pytest.mark.parametrize(
    ("kind", "validates", "options"),
    [
        ("iterable", True, {"max_epochs": 3}),
        ("map-style", True, {"max_epochs": 2, "val_check_interval": 2}),
        ("iterable", False, {"max_epochs": 2, "schedules": True}),
        ("iterable", True, {"max_steps": 10}),
        ("map-style", False, {"max_steps": 10, "schedules": True}),
        ("iterable", True, {"max_epochs": 3, "limit_train_batches": 2}),
        ("iterable", False, {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1}),
    ],
    ids=str,
)
def test_every_checkpoint_resumes_to_the_same_weights(files, tmp_path, kind, validates, options):
    def make_loaders():
        return [loader_of(kind, files, True), *[loader_of(kind, files)] * validates]

    assert len(check_every_resume(make_loaders, tmp_path, **options).seen["train"]) >= 6


@pytest.mark.parametrize(
    "options",
    [{"max_steps": 6}, {"max_steps": 6, "schedules": True}, {"max_epochs": 2, "limit_train_batches": 3}],
    ids=str,
)
def test_an_endless_loader_resumes_although_lightning_fetches_ahead(files, tmp_path, options):
    def make_loaders():
        return [ttr.Loader(ttr.TFRecordDataset(files, ID).shuffle().repeat(), 8)]

    assert len(check_every_resume(make_loaders, tmp_path, **options).seen["train"]) == 6


def test_two_training_loaders_resume_together(files, tmp_path, monkeypatch):
    def join(self, batch, dataloader_idx):
        return {"id": torch.cat([part["id"] for part in batch])}

    def make_loaders():
        other = ttr.Loader(ttr.TFRecordMapDataset(files, ID), 9, shuffle=True, seed=1)
        return [[loader_of("iterable", files, True), other]]

    monkeypatch.setattr(Model, "on_before_batch_transfer", join)
    assert len(check_every_resume(make_loaders, tmp_path, max_epochs=2).seen["train"]) == 8


@pytest.mark.parametrize("first", ["2-batch", "4-batch", "4-validation", "4-epoch"])
def test_a_resumed_run_can_be_resumed_again(files, tmp_path, first):
    def run(checkpoint=None, *callbacks):
        loaders = [loader_of("iterable", files, True), loader_of("iterable", files)]
        return fit(loaders, checkpoint, *callbacks, max_epochs=3)

    whole = run(None, SaveAll(tmp_path))
    run(tmp_path / f"{first}.ckpt", SaveAll(tmp_path / "again"))
    for second, done in [("6-batch", 6), ("8-batch", 8), ("8-epoch", 8)]:
        resumed = run(tmp_path / "again" / f"{second}.ckpt")
        assert resumed.seen["train"] == whole.seen["train"][done:]
        assert resumed.weights() == whole.weights()


@pytest.mark.parametrize("stop", [3, 4, 6])
@pytest.mark.parametrize("repeats", [1, None])
def test_a_run_that_max_steps_stopped_goes_on_from_there(files, tmp_path, repeats, stop):
    def make_loader():
        return ttr.Loader(ttr.TFRecordDataset(files, ID).shuffle().repeat(repeats), 8)

    trainer = make_trainer(max_steps=stop)
    trainer.fit(Model(), make_loader())
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    resumed = fit([make_loader()], tmp_path / "end.ckpt", max_steps=11)
    assert resumed.seen["train"] == fit([make_loader()], max_steps=11).seen["train"][stop:]


@pytest.mark.parametrize("failing_step", [5, 7])
def test_a_batch_whose_step_failed_comes_again(files, tmp_path, failing_step):
    class Failing(Model):
        def training_step(self, batch):
            if self.global_step == failing_step:
                raise MemoryError
            return super().training_step(batch)

    with pytest.raises(MemoryError):
        trainer = make_trainer(OnExceptionCheckpoint(tmp_path), max_epochs=3, enable_checkpointing=True)
        trainer.fit(Failing(), loader_of("iterable", files, True))
    resumed = fit([loader_of("iterable", files, True)], tmp_path / "on_exception.ckpt", max_epochs=3)
    whole = fit([loader_of("iterable", files, True)], max_epochs=3)
    assert resumed.seen["train"] == whole.seen["train"][failing_step:]


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (3, 2)])
def test_a_checkpoint_resumes_on_another_number_of_ranks(tmp_path, before, after):
    dataset = ttr.TFRecordDataset(write_ids(tmp_path / "data", [14, 17], "gzip"), ID)

    def run(rank, ranks, checkpoint=None, *callbacks, epochs):
        loaders = [ttr.Loader(dataset.shuffle().shard(rank, ranks), 4), ttr.Loader(dataset.take(1), 1)]
        return fit(loaders, checkpoint, *callbacks, max_epochs=epochs).seen

    saver = SaveAll(tmp_path)
    earlier = [run(rank, before, None, *[saver] * (rank == 0), epochs=1)["train"] for rank in range(before)]
    for done, path in saver.saved:
        later = [run(rank, after, path, epochs=2) for rank in range(after)]
        batches = [batch for own in earlier for batch in own[:done]]
        batches += [batch for seen in later for batch in seen["train"]]
        assert sorted(ids_in(batches, 0)) == sorted(ids_in(batches, 1)) == list(range(31)), path
        if done < len(earlier[0]):
            assert [epoch for epoch, _ in later[0]["val"]] == [0, 1], path


def test_a_filtered_loader_resumes_from_every_checkpoint(files, tmp_path):
    def make_loader(**options):
        return ttr.Loader(
            ttr.TFRecordDataset(files, ID).shuffle().filter(lambda sample: sample["id"] % 2), 4, **options
        )

    whole = check_every_resume(lambda: [make_loader()], tmp_path, max_epochs=3).seen["train"]
    with pytest.raises(ValueError, match=r"workers=2.*strict=False"):
        fit([make_loader(num_workers=2)], tmp_path / "6-batch.ckpt", max_epochs=3)
    seen = fit([make_loader(num_workers=2, strict=False)], tmp_path / "6-batch.ckpt", max_epochs=3).seen
    assert sorted(ids_in(seen["train"])) == sorted(ids_in(seen["train"], 2)) == sorted(ids_in(whole, 2))


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(("val_size", "count"), [(7, 7), (0.2, 6), (0.001, 1)])
def test_the_validation_split_is_fixed_and_disjoint(tmp_path, compression, val_size, count):
    files, held_out = write_ids(tmp_path, [12, 17], compression), []
    for seed in (0, 1):
        seen = fit(
            [TFRecordDataModule(files, ID, val_size=val_size, batch_size=4, seed=seed)], max_epochs=2
        ).seen
        assert ids_in(seen["train"], 0) != ids_in(seen["train"], 1)
        for epoch in (0, 1):
            held_out.append(ids_in(seen["val"], epoch))
            assert sorted(held_out[-1] + ids_in(seen["train"], epoch)) == ALL
    assert held_out == [held_out[0]] * 4 and len(held_out[0]) == count


def test_a_data_module_serves_every_stage_from_its_own_files(files, tmp_path):
    val, test, predict = (write_ids(tmp_path / str(count), count) for count in (5, 9, 11))
    data = TFRecordDataModule(
        files, val=val, test=test, predict=predict, batch_size=4, eval_batch_size=6, drop_last=True
    )
    model, trainer = Model(), make_trainer(max_epochs=1)
    trainer.fit(model, data)
    trainer.validate(model, data, verbose=False)
    trainer.test(model, data, verbose=False)
    assert len(set(ids_in(model.seen["train"]))) == 28
    assert (ids_in(model.seen["val"]), ids_in(model.seen["test"])) == (ALL[:5] * 2, ALL[:9])
    assert trainer.predict(model, data) == [ALL[:6], ALL[6:11]]


def test_a_data_module_needs_only_the_files_of_the_stage(files, tmp_path):
    data = TFRecordDataModule(files, ID, test=tmp_path / "not yet written")
    assert sorted(ids_in(fit([data], max_epochs=1).seen["train"])) == ALL
    with pytest.raises(ValueError, match="pass predict="):
        make_trainer().predict(Model(), data)


def test_a_data_module_resumes_from_every_checkpoint(files, tmp_path):
    whole = check_every_resume(
        lambda: [TFRecordDataModule(files, ID, val_size=5, batch_size=8)], tmp_path, max_epochs=2
    )
    assert len(whole.seen["train"]) == 6
    with pytest.raises(ValueError, match="from other data"):
        other = TFRecordDataModule(files, ID, val_size=5, split_seed=1)
        fit([other], tmp_path / "2-batch.ckpt", max_epochs=2)


def test_prepare_data_builds_all_the_indexes(tmp_path, cache_folder):
    def cached():
        return {path: path.stat().st_mtime_ns for path in cache_folder.rglob("*") if path.is_file()}

    train, test = (write_ids(tmp_path / name, [3000, 2000], "gzip", noise=100) for name in ("train", "test"))
    data = TFRecordDataModule(train, ID, test=test, val_size=10)
    data.prepare_data()
    prepared = cached()
    loaders = [data.train_dataloader(), data.val_dataloader(), data.test_dataloader()]
    assert [len(ids_of(loader)) for loader in loaders] == [4990, 10, 5000]
    assert prepared and cached() == prepared


def test_evaluation_never_gets_the_training_augmentation(tmp_path):
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    path = write(tmp_path / "images", [{"image": pixels.tobytes()}] * 40)
    flipping, still = ({"image": ttr.RawImageFeature((2, 2, 3), flip=flip)} for flip in (True, False))
    options = {"val_size": 0.5, "test": path, "transform": lambda sample: {"image": sample["image"] + 100}}

    def images(loader):
        return {tuple(image.flatten().tolist()) for batch in loader for image in batch["image"]}

    data = TFRecordDataModule(path, flipping, eval_features=still, **options)
    assert [min(image) for image in images(data.train_dataloader())] == [100, 100]
    stored = {tuple(pixels.transpose(2, 0, 1).flatten().tolist())}
    assert images(data.val_dataloader()) == images(data.test_dataloader()) == stored
    data = TFRecordDataModule(path, still, eval_transform=lambda sample: {"image": torch.ones(1)}, **options)
    assert images(data.val_dataloader()) == {(1,)}
    with pytest.raises(ValueError, match="pass eval_features"):
        TFRecordDataModule(path, flipping, **options).val_dataloader()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val_size": 1.0}, "fraction below 1"),
        ({"val_size": -1}, "fraction below 1"),
        ({"val_size": TOTAL}, "leaves none of the 29"),
        ({"val_size": 3, "val": "other"}, "excludes val"),
    ],
)
def test_an_impossible_split_is_refused(files, options, message):
    with pytest.raises(ValueError, match=message):
        TFRecordDataModule(files, ID, **options).train_dataloader()


@pytest.fixture
def cifar(tmp_path):
    """The first pixel of each image is its number: 0 to 49 for training, and 50 to 59 for testing."""
    rows = np.random.default_rng(0).integers(0, 10, (60, 3073), np.uint8)
    rows[:, 1] = np.arange(60)
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    (folder := tmp_path / "cifar-10-batches-bin").mkdir()
    for name, part in zip(names, np.split(rows, 6)):
        part.tofile(folder / name)
    return tmp_path


class CifarModel(Model):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        return {"id": batch[0][:, 0, 0, 0].long()}


def test_cifar_serves_every_stage_and_resumes(cifar):
    data, model = CifarDataModule(cifar, batch_size=8), CifarModel()
    trainer = make_trainer(SaveAll(cifar), max_epochs=2)
    trainer.fit(model, data)
    trainer.test(model, data, verbose=False)
    train, val = model.seen["train"], model.seen["val"]
    assert ids_in(val, 0) == ids_in(val, 1) and len(ids_in(val, 0)) == 5
    assert sorted(ids_in(train, 1) + ids_in(val, 1)) == list(range(50))
    assert ids_in(train, 0) != ids_in(train, 1)
    assert [ids_in(model.seen["test"])] == [list(range(50, 60))]
    assert trainer.predict(model, data) == [list(range(50, 58)), [58, 59]]
    assert data.classes[:2] == ["airplane", "automobile"]
    resumed = CifarModel()
    make_trainer(max_epochs=2).fit(
        resumed, CifarDataModule(cifar, batch_size=8), ckpt_path=cifar / "8-batch.ckpt"
    )
    assert (resumed.seen["train"], resumed.weights()) == (train[8:], model.weights())


def test_cifar_augments_only_for_training(cifar):
    data = CifarDataModule(
        cifar, crop=ttr.RandomCrop(padding=4), flip=True, transform=lambda image: image + 1
    )
    stored = ttr.CifarBinaryDataset(cifar)
    ((images, _),) = data.val_dataloader()
    assert all(torch.equal(image, stored[int(image[0, 0, 0])][0]) for image in images)
    ((images, _),) = islice(data.train_dataloader(), 1)
    originals = {(image + 1).numpy().tobytes() for image, _ in stored}
    assert images.min() == 1 and sum(image.numpy().tobytes() in originals for image in images) < 3


def test_cifar_is_downloaded_once_in_prepare_data(cifar, monkeypatch):
    archive = Path(shutil.make_archive(cifar / "cifar-10-binary", "gztar", cifar, "cifar-10-batches-bin"))
    monkeypatch.setitem(vars(CIFAR10), "sha256", hashlib.sha256(archive.read_bytes()).hexdigest())
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=cifar)) as server:
        server.timeout = 30
        (thread := threading.Thread(target=server.handle_request)).start()
        options = {"mirror": f"http://127.0.0.1:{server.server_port}"}
        data = CifarDataModule(cifar / "new", download=True, dataset_options=options)
        data.prepare_data()
        thread.join()
    model = CifarModel()
    make_trainer(max_epochs=1).fit(model, data)
    assert sorted(ids_in(model.seen["train"] + model.seen["val"])) == list(range(50))


def test_cifar_never_tests_on_its_training_files(cifar):
    with pytest.raises(ValueError, match="pass their folder"):
        CifarDataModule(cifar / "cifar-10-batches-bin" / "data_batch_1.bin").test_dataloader()


def test_a_missing_lightning_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch_tfrecord.lightning")
    monkeypatch.setitem(sys.modules, "lightning.pytorch", None)
    with pytest.raises(ImportError, match=r"pip install lightning"):
        importlib.import_module("torch_tfrecord.lightning")
