"""The data modules under `load_from_checkpoint` and `LightningCLI`."""

import inspect
import pickletools
import re
import zipfile

import numpy as np
import pytest
import torch
import yaml
from support import ID, ids_of, write_ids

import torch_tfrecord as ttr

pytest.importorskip("lightning")
from lightning.pytorch.cli import LightningCLI
from scripts.training import Model, make_trainer

from torch_tfrecord.lightning import CifarDataModule, TFRecordDataModule

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::UserWarning:lightning", "ignore::FutureWarning", "ignore:You defined a"
    ),
    pytest.mark.filterwarnings(
        "ignore:LightningCLI's args parameter", "ignore:::jsonargparse", "ignore:::lightning"
    ),
]


@pytest.fixture
def files(tmp_path):
    return write_ids(tmp_path / "data", [12, 17])


def checkpoint_of(data, folder, trainer=None, model=None):
    (trainer := trainer or make_trainer(max_steps=1)).fit(model or Model(), data)
    trainer.save_checkpoint(path := folder / "saved.ckpt")
    return path


def test_a_checkpoint_gives_the_module_back_and_opens_without_this_package(files, tmp_path):
    image = ttr.ImageFeature(
        8, crop=ttr.RandomResizedCrop(scale=(0.5, 1)), augment=[ttr.augment.RandAugment()]
    )
    options = {
        "val_size": 5,
        "batch_size": 4,
        "seed": 3,
        "num_threads": 1,
        "collate_fn": ttr.Collate(),
    }
    data = TFRecordDataModule(files, ID, predict_features={"a": {"image": image}}, **options)
    loaded = TFRecordDataModule.load_from_checkpoint(path := checkpoint_of(data, tmp_path), batch_size=6)
    assert (loaded.batch_size, loaded.predict_features) == (6, data.predict_features)
    assert repr(loaded.train_dataloader().collate_fn) == repr(ttr.Collate())
    assert ids_of(loaded.train_dataloader()) == ids_of(data.train_dataloader())
    with zipfile.ZipFile(path) as archive:
        stored = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    imported = [name for code, name, _ in pickletools.genops(stored) if code.name == "GLOBAL"]
    assert imported and not any("torch_tfrecord" in name for name in imported)


def test_functions_and_credentials_are_asked_for_again(files, tmp_path):
    secret = {"test": "s3://bucket/test?signature=hidden", "transform": lambda sample: sample}
    data = TFRecordDataModule(files, ID, **secret)
    assert "hidden" not in str(
        TFRecordDataModule(dataset_options={"storage_options": {"key": "hidden"}}).hparams
    )
    path = checkpoint_of(data, tmp_path)
    assert b"hidden" not in path.read_bytes()
    with pytest.raises(ValueError, match=r"\['test', 'transform'\] to load_from_checkpoint"):
        TFRecordDataModule.load_from_checkpoint(path)
    assert TFRecordDataModule.load_from_checkpoint(path, **secret).transform is secret["transform"]


def test_a_subclass_saves_its_own_arguments(files, tmp_path):
    class Mine(TFRecordDataModule):
        def __init__(self, folder, size=3):
            super().__init__(folder, ID, batch_size=size, transform=lambda sample: sample)
            self.save_hyperparameters()

    assert Mine.load_from_checkpoint(checkpoint_of(Mine(str(files), 5), tmp_path)).batch_size == 5


def from_cli(kind, settings, tmp_path):
    pytest.importorskip("jsonargparse")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "max_steps": 1}
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump({"data": settings, "trainer": quiet}))
    options = {"run": False, "save_config_callback": None, "seed_everything_default": False}
    return LightningCLI(Model, kind, args=[f"--config={path}"], **options)


def spec(name, **arguments):
    return {"class_path": f"torch_tfrecord.{name}", "init_args": arguments}


def test_the_cli_sets_every_argument(files, tmp_path):
    features = {"id": spec("FixedLenFeature", shape=[], dtype="int64")}
    settings = {
        "train": str(files),
        "test": [str(files)],
        "features": features,
        "eval_features": ["id"],
        "val_size": 10,
        "shuffle": 7,
        "transform": "copy.copy",
        "num_workers": 1,
        "multiprocessing_context": "fork",
        "device": "cpu",
        "equal_batches": True,
        "collate_fn": spec("Collate"),
        "dataset_options": {"on_error": "skip"},
    }
    cli = from_cli(TFRecordDataModule, settings, tmp_path)
    data, loader = cli.datamodule, cli.datamodule.train_dataloader()
    assert data.features == ID and data.val_dataloader().dataset.num_records == 10
    assert (loader.num_workers, loader.equal_batches, type(loader.collate_fn)) == (1, True, ttr.Collate)
    offered = set(re.findall(r"--data\.(\w+)", cli.parser.format_help()))
    of_loader = set(inspect.signature(ttr.Loader).parameters) - {
        "dataset",
        "sampler",
        "batch_sampler",
        "generator",
    }
    assert offered >= set(inspect.signature(TFRecordDataModule).parameters) - {"loader_options"}
    assert offered >= of_loader - {"group"}
    loaded = TFRecordDataModule.load_from_checkpoint(checkpoint_of(data, tmp_path, cli.trainer, cli.model))
    assert (loaded.features, loaded.val_size, loaded.transform) == (ID, 10, data.transform)


def test_the_cli_gives_cifar_a_fraction_a_crop_and_augmentations(tmp_path):
    np.ones((20, 3073), np.uint8).tofile(path := tmp_path / "data_batch_1.bin")
    settings = {"root": str(path), "val_size": 0.25, "crop": spec("RandomCrop", padding=4), "download": False}
    settings["augment"] = [spec("augment.RandomErasing", p=1.0)]
    data = from_cli(CifarDataModule, settings, tmp_path).datamodule
    assert (data.crop, data.val_dataloader().dataset.num_records) == (ttr.RandomCrop(padding=4), 5)
    ((images, _),) = data.train_dataloader()
    assert images.dtype == torch.uint8 and (images == 128).any()
