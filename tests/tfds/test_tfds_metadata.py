"""features.json and label files: real ones, every form, and bad ones."""

import io
import json
import math
import subprocess
import sys
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from support import plain, write
from tfds_support import (
    TEXT,
    dimensions,
    flat,
    group,
    image,
    kinds,
    label,
    make,
    node,
    png,
    sequence,
    shard,
    tensor,
)

import torch_tfrecord as ttr
from torch_tfrecord._schema.tfds import open_folder


def test_rlds_episodes_equal_what_protobuf_and_pillow_read(corpus, engine):
    dataset = ttr.load_tfds(corpus / "tfds-rlds-octo", "val[:3]")
    payloads = ttr.read_records(corpus / "tfds-rlds-octo/bridge_dataset/1.0.0/*-val.*")
    assert dataset.num_records == 3
    for episode, payload in zip(dataset, payloads):
        stored, found = ttr.proto.Example.FromString(payload).features.feature, flat(episode)
        length = len(stored["steps/reward"].float_list.value)
        assert found.keys() == set(stored)
        assert kinds(found["steps/action"]) == (torch.float32, (length, 7))
        assert kinds(found["steps/is_last"]) == (torch.bool, (length,))
        assert kinds(found["episode_metadata/episode_id"]) == (torch.int32, ())
        for key, value in found.items():
            expected = list(getattr(stored[key], stored[key].WhichOneof("kind")).value)
            if "observation/image" in key:
                frames = np.stack([Image.open(io.BytesIO(data)).convert("RGB") for data in expected])
                assert np.array_equal(value, frames.transpose(0, 3, 1, 2))
            elif isinstance(value, torch.Tensor):
                assert value.ravel().tolist() == expected
            else:
                assert np.ravel(value).tolist() == [text.decode() for text in expected]


def made_up(description, rng):
    """A value for a description such as `float32[?, 4]`. Rows of integers differ in length."""
    dtype, _, sizes = description.rstrip("]").partition("[")
    sizes = sizes.split(", ") if sizes else []
    if sizes == ["?", "?"] and dtype != "uint8":
        return [made_up(f"{dtype}[?]", rng) for _ in range(rng.integers(3))]
    shape = [int(rng.integers(1, 4)) if size == "?" else int(size) for size in sizes]
    if dtype in ("str", "bytes"):
        texts = [
            f"é{n}" if dtype == "str" else b"\xff%d" % n for n in rng.integers(99, size=math.prod(shape))
        ]
        return np.array(texts, object).reshape(shape).tolist()
    values = (
        rng.normal(size=shape) if "float" in dtype else rng.integers(2 if dtype == "bool" else 99, size=shape)
    )
    return torch.tensor(values).to(getattr(torch, dtype))


@pytest.mark.slow
def test_all_real_metadata_round_trips(corpus, tmp_path, engine):
    rng, files = np.random.default_rng(0), sorted((corpus / "tfds-metadata").glob("*.json"))
    assert len(files) >= 17
    for file in files:
        folder = make(tmp_path / file.stem, json.loads(file.read_text()), [b""] * 2)
        features = open_folder(folder).features
        records = [
            {key: made_up(str(spec._type), rng) for key, spec in flat(features).items()} for _ in range(2)
        ]
        write(shard(folder), records, features)
        dataset = ttr.load_tfds(folder)
        for sample, record in zip(dataset, records, strict=True):
            assert flat(sample).keys() == record.keys()
            for key, found in flat(sample).items():
                expected = record[key]
                if isinstance(expected, torch.Tensor):
                    expected = expected.float().double() if expected.dtype == torch.float64 else expected
                    assert found.dtype == expected.dtype and torch.equal(found, expected), (file.name, key)
                else:
                    assert plain(found) == plain(expected), (file.name, key)
        assert sum(1 for _ in ttr.Loader(dataset, 2)) == 1


def old(name, **content):
    return {"type": f"tensorflow_datasets.core.features.module.{name}", "content": content}


OLD = old(
    "FeaturesDict",
    is_ok=old("Tensor", shape=[], dtype="bool"),
    clip=old("Video", shape=[None, 2, 3, 3], encoding_format="png", ffmpeg_extra_args=[]),
    rows=old("Sequence", feature=old("Tensor", shape=[2], dtype="uint8", encoding="ZLIB"), length=None),
    pair=old("TranslationVariableLanguages", languages=["de", "en"]),
    box=old("BBoxFeature"),
)
CURRENT = group(
    is_ok=tensor((), "bool", encoding="NONE"),
    clip=node("Video", "video", shape=dimensions((-1, 2, 3, 3)), dtype="uint8"),
    rows=sequence(tensor((2,), "uint8", encoding="zlib")),
    pair=node("TranslationVariableLanguages", "translation", variableLanguagesPerExample=True),
    box=node("BBoxFeature", "boundingBox", shape=dimensions((4,)), dtype="float32"),
)
TRANSITIONAL = {"type": OLD["type"], "content": CURRENT["featuresDict"], "proto_cls": "x.FeaturesDict"}


@pytest.mark.parametrize(
    "features",
    [
        CURRENT,
        OLD,
        TRANSITIONAL,
        {**TRANSITIONAL, "content": json.dumps(TRANSITIONAL["content"])},
        node("FeaturesDict", "jsonFeature", json=json.dumps(OLD["content"])),
    ],
)
def test_every_form_gives_the_same_samples(tmp_path, features):
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    same = {"pair": {"language": ["de"], "translation": ["schön"]}, "box": [0.0, 0.25, 0.5, 1.0]}
    record = {"is_ok": 1, "clip": [png(pixels)] * 2, "rows": [zlib.compress(b"\1\2")], **same}
    expected = {"is_ok": True, "clip": [pixels.transpose(2, 0, 1).tolist()] * 2, "rows": [[1, 2]], **same}
    assert plain(list(ttr.load_tfds(make(tmp_path, features, [record])))) == [expected]


def test_metadata_as_editors_save_it(tmp_path):
    features = group(**{"a/b": label(2), "in": sequence(group(kind=label(1))), "bare": label(3)})
    folder = make(tmp_path / "données [1]", features, [{"a/b": 1, "in/kind": [0], "bare": -1}])
    for name in ("features.json", "dataset_info.json"):
        text = json.dumps(json.loads((folder / name).read_text()), indent=1)
        (folder / name).write_text(f"\n{text}\n\n", "utf-8-sig", newline="\r\n")
    (folder / "a.b.labels.txt").write_text("café\n\ntwo words\n\n", "utf-8-sig", newline="\r\n")
    (folder / "in-kind.labels.txt").write_text("only")
    dataset = ttr.load_tfds(tmp_path).shuffle()
    assert dataset.class_names == {"a/b": ["café", "two words"], "in/kind": ["only"]}
    assert plain(list(dataset)) == [{"a/b": 1, "in": {"kind": [0]}, "bare": -1}]
    (folder / "in-kind.labels.txt").write_text("one\ntoo many")
    with pytest.raises(ttr.FormatError, match=r"in-kind\.labels\.txt: expected 1 names.*found 2"):
        ttr.load_tfds(folder)
    assert list(ttr.load_tfds(folder, features=["a/b"]).class_names) == ["a/b"]


@pytest.mark.parametrize(
    "features",
    [
        [],
        {},
        TEXT,
        group(x=3),
        group(x=tensor((-2,))),
        group(x=tensor((), "float99")),
        group(x=tensor((-1, -1))),
        group(x=sequence(tensor((-1,)))),
        group(x=tensor((1,), encoding="zstd")),
        group(x=image((4, 4))),
        group(a=group(b=tensor()), **{"a/b": TEXT}),
    ],
)
def test_bad_features(tmp_path, features):
    with pytest.raises(ttr.FormatError, match=r"features\.json"):
        ttr.load_tfds(make(tmp_path, features, [b""]))


def test_cut_or_absent_metadata(numbered):
    (numbered / "features.json").write_text('{"pythonClassName": ')
    with pytest.raises(ttr.FormatError, match=r"features\.json.*line 1"):
        ttr.load_tfds(numbered)
    (numbered / "features.json").unlink()
    with pytest.raises(ttr.FormatError, match="TFRecordDataset"):
        ttr.load_tfds(numbered)


def test_metadata_is_read_without_torch(numbered):
    code = "import sys; from torch_tfrecord._schema.tfds import open_folder as o; o(sys.argv[1]).features; "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules", numbered], check=True)
