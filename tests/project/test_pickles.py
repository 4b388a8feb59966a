"""Checkpoints hold our objects, and must open in every later release."""

import copy
import inspect
import io
import pickle
import pickletools
import subprocess
import sys

import pytest
import torch
from conftest import shared_folder
from tfds_support import group, image, make, sequence, tensor

import torch_tfrecord as ttr
from torch_tfrecord._base import pickling


@pytest.fixture
def objects(tmp_path):
    declared = group(
        image=image((4, 4, 3)),
        clip=sequence(image((4, 4, 3))),
        double=tensor((2,), "float64"),
        doubles=tensor((-1,), "float64"),
        inner=tensor((2, -1)),
        packed=tensor((2,), encoding="zlib"),
        steps=sequence(group(reward=tensor())),
    )
    folder, absent = make(tmp_path, declared, [{}]), {"steps/wrist": ttr.ImageFeature(4, missing="zeros")}
    return [
        *ttr.load_tfds(folder, features={"steps": None}).features.values(),
        ttr.load_tfds(folder, features=[absent]).features["steps"]["wrist"].item,
        ttr.FixedLenFeature((2,), "float32", 1.5),
        ttr.FeatureList(ttr.VarLenFeature("int64", pad=0), key="steps"),
        ttr.RawFeature((4, "n"), "uint8"),
        ttr.RawImageFeature((6, 6, 3), crop=ttr.RandomCrop(2), flip=True),
        ttr.ImageFeature(8, crop=ttr.RandomResizedCrop((0.5, 1))),
        ttr.TensorFeature(),
        ttr.CenterCrop(resize=9),
        ttr.Limits(nesting=3),
        ttr.ShardCache(tmp_path, max_bytes=5),
        ttr.collate_nhwc,
        ttr.Collate(dtype="bfloat16", mean=[1, 2, 3], memory_format=torch.channels_last, images="a"),
        ttr.Ragged(ttr.Ragged(torch.arange(3), torch.tensor([0, 1, 3])), torch.tensor([0, 2])),
    ]


def modules_named(value):
    steps = pickletools.genops(pickle.dumps(value, 2))
    return {text.split()[0] for step, text, _ in steps if step.name == "GLOBAL" and "tfrecord" in text}


def test_pickles_name_only_the_package(objects):
    functions = [value for name in ttr.__all__ if inspect.isfunction(value := getattr(ttr, name))]
    assert {name for names in pickling._INNER.values() for name in names} - {"PixelFormat"} <= {
        type(each).__name__ for each in objects
    }
    for value in objects + functions:
        assert modules_named(value) == {"torch_tfrecord"}, value
        assert repr(pickle.loads(pickle.dumps(value))) == repr(copy.deepcopy(value)) == repr(value)


def test_torch_loads_them_as_weights(objects):
    torch.save(objects, file := io.BytesIO())
    assert repr(torch.load(io.BytesIO(file.getvalue()), weights_only=True)) == repr(objects)


@pytest.mark.parametrize("name", ["TFRecordWriter", "load_tfds", "_sys", "Unknown"])
def test_rebuild_makes_nothing_that_acts(name):
    with pytest.raises(ValueError, match="no class"):
        ttr.rebuild(name, {})


class Labelled(ttr.Collate):
    def __init__(self, label):
        super().__init__("NHWC")
        self.label = label


def test_a_subclass_keeps_its_type_and_attributes():
    found = pickle.loads(pickle.dumps(Labelled("x")))
    assert (type(found), found.label, repr(found)) == (Labelled, "x", "Collate('NHWC')")
    assert modules_named(found) == {"torch_tfrecord"}


def test_every_name_in_the_first_releases_pickles_is_found():
    for home, names in pickling._RELEASED.items():
        for name in names.split():
            found = pickle.loads(f"ctorch_tfrecord.{home}\n{name}\n.".encode())
            assert found is getattr(ttr, name, found) and found.__name__ == name


@pytest.mark.skipif(torch.__version__ < (2, 6), reason="torch cannot know a class by a former name")
def test_a_first_release_checkpoint_loads_as_weights():
    class AsReleased:
        def __reduce__(self):
            return ttr.VarLenFeature, ("bytes",), {"dtype": "int64", "shape": (), "pad": 0}

    torch.save(AsReleased(), file := io.BytesIO(), _use_new_zipfile_serialization=False)
    stored = file.getvalue().replace(
        ttr.VarLenFeature.__module__.encode(), b"torch_tfrecord._schema.list_specs"
    )
    assert torch.load(io.BytesIO(stored), weights_only=True) == ttr.VarLenFeature("int64", pad=0)


def test_the_source_of_public_names_is_found():
    for name in ttr.__all__:
        if inspect.isclass(value := getattr(ttr, name)) or inspect.isfunction(value):
            assert f" {name}" in inspect.getsource(value)


@pytest.mark.slow
def test_what_each_release_offered_and_stored_is_kept():
    run = subprocess.run(
        [sys.executable, shared_folder("released") / "check.py"], capture_output=True, text=True
    )
    assert run.returncode == 0 and "broken: none" in run.stdout, run.stdout + run.stderr


def test_a_first_release_dataset_says_why_it_cannot_open():
    with pytest.raises(ImportError, match="holds a dataset"):
        pickle.loads(b"ctorch_tfrecord._datasets.plan\nPlan\n.")
