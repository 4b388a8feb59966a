"""`inspect` on arrays that are stored as bytes or as flat lists."""

import json

import numpy as np
import pytest
from support import write

import torch_tfrecord as ttr
from torch_tfrecord import tools

RNG = np.random.default_rng(0)


def first_sample(path):
    exec(tools.inspect(path).code, names := {})
    return {name: np.asarray(value) for name, value in next(iter(names["dataset"])).items()}


def same(found, wanted):
    return found.dtype == wanted.dtype and np.array_equal(found, wanted)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_meta_json_states_the_shapes(tmp_path, encoding):
    arrays = {
        "cells": RNG.integers(9, size=(1, 5, 3), dtype=np.int32),
        "velocity": RNG.random((6, 7, 2), np.float32),
        "sizing": RNG.random((9, 3), np.float32),
        "length_sizing": np.array([4, 5], np.int32),
    }
    features = {
        "cells": {"type": "static", "shape": [1, -1, 3], "dtype": "int32"},
        "velocity": {"type": "dynamic", "shape": [6, -1, 2], "dtype": "float32"},
        "sizing": {"type": "dynamic_varlen", "shape": [-1, 3], "dtype": "<dtype: 'float32'>"},
    }
    (tmp_path / "meta.json").write_text(json.dumps({"features": features}), encoding)
    for split in "train", "valid":
        write(tmp_path / f"{split}.tfrecord", [{key: each.tobytes() for key, each in arrays.items()}])
    sample = first_sample(tmp_path)
    assert all(same(sample[key], each) for key, each in arrays.items())


def test_metadata_that_is_wrong_or_unreadable_is_named_and_left_out(tmp_path):
    path = write(tmp_path / "data", [{"x": np.ones(30, np.float32).tobytes()}])
    stated = {"features": {"x": {"shape": [-1, 4], "dtype": "float32"}}}
    for content, cause in [
        (json.dumps(stated).encode(), "that fit its bytes"),
        (json.dumps(stated).encode("utf-16"), "UTF-16"),
        (b"", "an empty file"),
    ]:
        (tmp_path / "meta.json").write_bytes(content)
        with pytest.warns(ttr.TFRecordWarning, match=cause):
            assert "-1, 4" not in tools.inspect(path).code
    for other in ([], {"features": ["x"]}):
        (tmp_path / "meta.json").write_text(json.dumps(other))
        assert tools.inspect(path).records == 1


@pytest.mark.parametrize("margin", [0, 4])
@pytest.mark.parametrize("mixer", ["export-mixer.json", "mixer.json", "export.json"])
def test_the_mixer_gives_bands_their_shape(tmp_path, mixer, margin):
    shape = 6 + margin, 8 + margin
    bands = {name: RNG.random(shape, np.float32) for name in ("B2", "B10", "B3")}
    cover = RNG.integers(9, size=shape).astype(np.float32)
    record = {name: each.ravel() for name, each in {**bands, "cover": cover}.items()}
    write(tmp_path / "export-00000.tfrecord.gz", [record | {"year": 2020.0}], compression="gzip")
    (tmp_path / mixer).write_text(json.dumps({"patchDimensions": [8, 6], "totalPatches": 1}))
    sample = first_sample(tmp_path)
    assert sorted(sample) == ["cover", "image", "year"] and same(sample["cover"], cover)
    assert same(sample["image"], np.stack([bands["B2"], bands["B3"], bands["B10"]]))


@pytest.mark.parametrize(
    ("array", "others"),
    [
        (RNG.integers(256, size=(32, 32, 3), dtype=np.uint8), {}),
        (RNG.integers(256, size=(28, 28), dtype=np.uint8), {}),
        (RNG.normal(size=768).astype(np.float32), {}),
        (RNG.normal(size=100), {}),
        (np.arange(1.0, 41), {}),
        (RNG.integers(50_000, size=64, dtype=np.int32), {}),
        (RNG.integers(50_000, size=64), {}),
        (RNG.normal(size=(3, 4, 5)).astype(np.float32), {"x_shape": [3, 4, 5]}),
        (RNG.normal(size=(5, 6, 7)).astype(np.float32), {"height": 5, "width": 6, "depth": 7}),
    ],
    ids=lambda each: f"{each.dtype}{each.shape}" if isinstance(each, np.ndarray) else "",
)
def test_bytes_that_fit_a_shape_are_a_marked_guess(tmp_path, array, others):
    path = write(tmp_path / "data", [{"x": array.tobytes(), **others}] * 3)
    assert same(first_sample(path)["x"], array)
    assert "# A guess" in tools.inspect(path).code


def test_hashes_and_random_bytes_stay_bytes(tmp_path):
    starts_like_mp3 = b"\xff\xfb\x90\x00"
    records = [{"hash": RNG.bytes(64), "noise": starts_like_mp3 + RNG.bytes(3000 + n)} for n in range(20)]
    report = tools.inspect(write(tmp_path / "data", records))
    assert [feature.looks_like for feature in report.features] == [["binary"]] * 2
    assert "Raw" not in report.code and "Audio" not in report.code
