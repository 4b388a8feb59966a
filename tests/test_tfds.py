"""load_tfds, on real metadata and on folders whose records are laid out by hand as TFDS stores them."""

import io
import json
import math
import pickle
import subprocess
import sys
import zlib

import fsspec
import numpy as np
import pytest
import torch
from PIL import Image
from servers import http_server
from support import ids_of, plain, write
from torch.utils.data import DataLoader

import torch_tfrecord as ttr
from torch_tfrecord._tfds import open_folder


def node(name, key, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.module.{name}", key: content}


def dimensions(shape):
    return {"dimensions": list(map(str, shape))} if shape else {}


def tensor(shape=(), dtype="int64", **more):
    return node("Tensor", "tensor", shape=dimensions(shape), dtype=dtype, **more)


def image(shape, dtype="uint8"):
    return node("Image", "image", shape=dimensions(shape), dtype=dtype)


def sequence(feature, length=-1):
    return node("Sequence", "sequence", feature=feature, length=str(length))


def group(**features):
    return node("FeaturesDict", "featuresDict", features=features)


def label(count):
    return node("ClassLabel", "classLabel", numClasses=str(count))


TEXT = node("Text", "text")


def shard(folder, split="train", number=0, count=1):
    return folder / f"toy-{split}.tfrecord-{number:05}-of-{count:05}"


def make(folder, features, records=(), splits=None, **info):
    """`splits` maps each name to the records of each shard."""
    folder.mkdir(parents=True, exist_ok=True)
    splits = splits or {"train": [records]}
    for name, shards in splits.items():
        for number, each in enumerate(shards):
            write(shard(folder, name, number, len(shards)), each)
    entries = [{"name": name, "shardLengths": [str(len(s)) for s in each]} for name, each in splits.items()]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": entries, **info}))
    (folder / "features.json").write_text(json.dumps(features))
    return folder


def edit_split(folder, **entries):
    info = json.loads((folder / "dataset_info.json").read_text())
    info["splits"][0].update(entries)
    (folder / "dataset_info.json").write_text(json.dumps(info))


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def flat(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {
        key: leaf for name, child in tree.items() for key, leaf in flat(child, f"{prefix}{name}/").items()
    }


def kinds(value):
    """The containers and dtypes of a batch's value."""
    if isinstance(value, ttr.Ragged):
        return "ragged", kinds(value.values)
    if isinstance(value, dict):
        return {name: kinds(child) for name, child in value.items()}
    if isinstance(value, list):
        return list(map(kinds, value))
    return (value.dtype, value.shape) if isinstance(value, torch.Tensor) else type(value)


def check_batches(dataset, size):
    """Every way of batching gives one result, which holds the samples."""
    samples = [flat(sample) for sample in dataset]
    fast = list(ttr.Loader(dataset, size))
    stock = list(DataLoader(dataset, size, collate_fn=ttr.collate_nchw))
    assert plain(fast) == plain(stock)
    assert kinds(fast) == kinds(stock)
    for key in samples[0]:
        assert [row for batch in fast for row in plain(flat(batch)[key])] == [plain(s[key]) for s in samples]


# Real metadata.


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


def test_all_real_metadata_round_trips(corpus, tmp_path, engine):
    rng, files = np.random.default_rng(0), sorted((corpus / "tfds-metadata").glob("*.json"))
    assert len(files) >= 17
    for file in files:
        folder = make(tmp_path / file.stem, json.loads(file.read_text()), [b""] * 2)
        features = open_folder(folder).features
        records = [
            {key: made_up(spec._describe(), rng) for key, spec in flat(features).items()} for _ in range(2)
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


# The forms of features.json.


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


# How values are stored: a feature, then for each record what it holds (by key suffix) and what that reads as.

FLOATS = np.array([[1.5, -2.25, 1e-30]], np.float32)
GREY = np.array([[0, 1, 255]], np.uint8)
DEEP = np.array([[0, 300, 65535]], np.uint16)
RAGGED = "/ragged_flat_values", "/ragged_row_lengths_0", "/ragged_row_lengths_1"


def ragged(*lists, prefix=""):
    return {prefix + key: values for key, values in zip(RAGGED, lists)}


LAYOUTS = {
    "uint64": (tensor((1,), "uint64"), [(-1, [2**64 - 1]), (1, [1])]),
    "float64": (tensor((-1,), "float64"), [([0.5], [0.5]), ([], [])]),
    "strings": (tensor((2, -1), "string"), [([b"a", b"b"], [[b"a"], [b"b"]]), ([], [[], []])]),
    "inner unknown": (tensor((2, -1), "int32"), [([1, 2, 3, 4], [[1, 2], [3, 4]]), ([], [[], []])]),
    "optional": (tensor((2,), "int8", optional=True), [(None, [-128, -128]), ([1, 2], [1, 2])]),
    "optional float64": (tensor((), "float64", optional=True), [(None, -sys.float_info.max), (0.5, 0.5)]),
    "bytes": (tensor((1,), "float64", encoding="bytes"), [(np.float64(0.1).tobytes(), [0.1])] * 2),
    "zlib rows": (
        tensor((-1, 2), "bool", encoding="zlib"),
        [(zlib.compress(b""), []), (zlib.compress(b"\0\2"), [[False, True]])],
    ),
    "own shape": (
        tensor((-1, -1), "uint8", encoding="zlib"),
        [
            ({"/value": zlib.compress(b"\1\2"), "/shape": [2, 1]}, [[1], [2]]),
            ({"/value": zlib.compress(b""), "/shape": [0, 5]}, []),
        ],
    ),
    "own shapes in a sequence": (
        sequence(tensor((-1, -1), "uint8", encoding="bytes")),
        [({"/value": [b"\1\2", b"\3"], "/shape": [1, 2, 1, 1]}, [[[1, 2]], [[3]]]), ({}, [])],
    ),
    "own shapes in two sequences": (
        sequence(sequence(tensor((-1, -1), "uint8", encoding="bytes"))),
        [(ragged([b"\7"], [0, 1], prefix="/value") | ragged([1, 1], [0, 1], prefix="/shape"), [[], [[[7]]]])]
        * 2,
    ),
    "fixed sequence": (sequence(tensor((2,)), 2), [([1, 2, 3, 4], [[1, 2], [3, 4]])] * 2),
    "two levels": (
        sequence(sequence(tensor((2,), "int32"))),
        [({}, []), (ragged([1, 2, 3, 4], [0, 2]), [[], [[1, 2], [3, 4]]])],
    ),
    "three levels": (
        sequence(sequence(sequence(tensor()))),
        [(ragged([1, 2, 3], [2, 0, 1], [1, 0, 2]), [[[1], []], [], [[2, 3]]]), (ragged([], [0], []), [[]])],
    ),
    "fixed inner level": (
        sequence(sequence(tensor(), 2)),
        [({}, []), (ragged([1, 2], [2]), [[1, 2]])],
    ),
    "ragged text": (sequence(sequence(TEXT)), [(ragged(["é", ""], [2, 0]), [["é", ""], []]), ({}, [])]),
    "float image": (
        image((1, 3, 1), "float32"),
        [(png(FLOATS[..., None].view(np.uint8)), [FLOATS.tolist()])] * 2,
    ),
    "deep image": (
        image((-1, -1, 1), "uint16"),
        [(png(DEEP), [DEEP.tolist()]), (png(GREY), [[[0, 257, 65535]]])],
    ),
    "grey file in a colour image": (image((1, 3, 3)), [(png(GREY), [GREY.tolist()] * 3)] * 2),
    "frames": (sequence(image((1, 3, 1))), [([], []), ([png(GREY)] * 2, [[GREY.tolist()]] * 2)]),
    "frames of any size": (
        sequence(image((-1, -1, 1))),
        [([png(GREY)], [[GREY.tolist()]]), ([png(GREY.T)], [[GREY.T.tolist()]])],
    ),
    "fixed number of frames": (sequence(image((1, 3, 1)), 2), [([png(GREY)] * 2, [[GREY.tolist()]] * 2)] * 2),
    "clips": (
        sequence(node("Video", "video", shape=dimensions((-1, 1, 3, 1)), dtype="uint8")),
        [(ragged([png(GREY)], [1, 0]), [[[GREY.tolist()]], []]), ({}, [])],
    ),
    "audio": (node("Audio", "audio", shape=dimensions((-1,)), dtype="int16"), [([-3, 4], [-3, 4]), ([], [])]),
    "lazy audio": (
        node("Audio", "audio", shape=dimensions((-1,)), dtype="int16", lazyDecode=True),
        [(b"fLaC", b"fLaC")] * 2,
    ),
}  # fmt: skip


def stored_as(stored):
    return {
        f"x{suffix}": value
        for suffix, value in (stored if isinstance(stored, dict) else {"": stored}).items()
    }


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_is_read_batched_and_written(tmp_path, engine, name):
    feature, rows = LAYOUTS[name]
    dataset = ttr.load_tfds(make(tmp_path, group(x=feature), [stored_as(stored) for stored, _ in rows]))
    expected = [{"x": value} for _, value in rows]
    assert plain(list(dataset)) == expected
    check_batches(dataset, 2)
    features = pickle.loads(pickle.dumps(dataset.features))
    write(shard(tmp_path), list(dataset), features)
    assert plain(list(ttr.load_tfds(tmp_path, features=features))) == expected


def test_batch_forms(tmp_path):
    features = group(
        fixed=sequence(image((1, 3, 1)), 2),
        any=sequence(image((1, 3, 1))),
        one=image((1, 3, 1)),
        own=image((-1, -1, 1)),
    )
    record = {"fixed": [png(GREY)] * 2, "any": [png(GREY)] * 5, "one": png(GREY), "own": png(GREY)}
    (batch,) = ttr.Loader(
        ttr.load_tfds(make(tmp_path, features, [record] * 4)), 4, collate_fn=ttr.collate_nhwc
    )
    assert kinds(batch) == {
        "fixed": (torch.uint8, (4, 2, 1, 3, 1)),
        "any": ("ragged", (torch.uint8, (20, 1, 3, 1))),
        "one": (torch.uint8, (4, 1, 3, 1)),
        "own": [(torch.uint8, (1, 3, 1))] * 4,
    }


def test_clips_within_a_sequence_are_images_to_collate(tmp_path):
    features = group(one=image((1, 3, 1)), x=sequence(sequence(image((1, 3, 1)))))
    records = [{"one": png(GREY), **stored_as(each)} for each in ({}, ragged([png(GREY)] * 2, [2, 0]))]
    dataset = ttr.load_tfds(make(tmp_path, features, records))
    for loader in (ttr.Loader, DataLoader):
        (batch,) = loader(dataset, 2, collate_fn=ttr.collate_nhwc)
        assert kinds(batch["x"]) == ("ragged", ("ragged", (torch.uint8, (2, 1, 3, 1))))


@pytest.mark.parametrize("flip", [1, -1])
def test_clips_of_differing_frames_are_images_to_collate(flip, tmp_path):
    features = group(one=image((1, 3, 1)), x=sequence(sequence(image((-1, -1, 1)))))
    clips = [ragged([png(GREY), png(GREY.T)], [2, 0]), ragged([png(GREY)], [1])][::flip]
    dataset = ttr.load_tfds(make(tmp_path, features, [{"one": png(GREY), **stored_as(c)} for c in clips]))
    for loader in (ttr.Loader, DataLoader):
        (batch,) = loader(dataset, 2, collate_fn=ttr.collate_nhwc)
        shapes = [[[tuple(frame.shape) for frame in clip] for clip in record] for record in batch["x"]]
        assert shapes == [[[(1, 3, 1), (3, 1, 1)], []], [[(1, 3, 1)]]][::flip]


ZLIB = tensor((2,), "uint8", encoding="zlib")
OWN_SHAPE = tensor((-1, -1, 1), "uint8", encoding="bytes")
TWO_LEVELS = sequence(sequence(tensor()))
MISFITS = [
    (image((1, 3, 1)), png(GREY), png(GREY.T), r"uint8\[1, 1, 3\], found one of \[1, 3, 1\]"),
    (sequence(image((1, -1, 1))), [png(GREY)] * 2, [png(GREY), b"text"], "item 1: expected an image"),
    (sequence(image((1, 3, 1)), 1), [png(GREY)], [], "expected 1 items in the sequence, found 0"),
    (ZLIB, zlib.compress(b"ab"), zlib.compress(b"a"), "expected 2 bytes, found 1"),
    (ZLIB, zlib.compress(b"ab"), zlib.compress(b"abc"), "expected 2 bytes, found more"),
    (ZLIB, zlib.compress(b"ab"), zlib.compress(b"ab")[:-1], "expected a zlib stream"),
    (ZLIB, zlib.compress(b"ab"), zlib.compress(b"ab")[:-1] + b"?", "expected a zlib stream"),
    (ZLIB, zlib.compress(b"ab"), zlib.compress(b"ab") + b"?", "expected a zlib stream"),
    (ZLIB, zlib.compress(b"ab"), zlib.compress(b"ab") + bytes(10_000), "expected a zlib stream"),
    (ZLIB, zlib.compress(b"ab"), None, "expected 1 value"),
    *(
        (OWN_SHAPE, {"/value": b"a", "/shape": [1, 1, 1]}, {"/value": b"ab", "/shape": shape}, message)
        for shape, message in [
            ([-1, 2, 1], "found the shape"),
            ([1, 1, 2], "found the shape"),
            ([3, 1, 1], "expected 3 bytes"),
            ([2**62, 2**62, 1], "tensor_bytes"),
            ([2, 1], "expected 3 values"),
        ]
    ),
    (TWO_LEVELS, ragged([1], [1]), ragged([1, 2], [1]), "expected 1 items, by the row lengths, found 2"),
    (TWO_LEVELS, ragged([1], [1]), ragged([1], [2, -1]), "a length of -1"),
    (TWO_LEVELS, ragged([1], [1]), ragged([], [2**62] * 4), "row lengths that match"),
    (sequence(sequence(tensor((2,)))), ragged([1, 2], [1]), ragged([1, 2, 3], [1]), "whole items, found 3"),
    (sequence(sequence(tensor((), "uint8"))), ragged([1], [1]), ragged([1, 256], [2]), "item 1.*fit uint8"),
]


@pytest.mark.parametrize(("feature", "good", "bad", "message"), MISFITS, ids=range(len(MISFITS)))
def test_a_misfit_is_located_or_skipped(tmp_path, feature, good, bad, message):
    records = [{"id": n, **stored_as(stored)} for n, stored in enumerate([good, bad, good])]
    make(tmp_path, group(id=tensor(), x=feature), records)
    with pytest.raises(ttr.FeatureError, match=f"record 1 at .*feature 'x'.*{message}"):
        list(ttr.load_tfds(tmp_path))
    dataset = ttr.load_tfds(tmp_path, on_error="skip")
    with pytest.warns(UserWarning, match="Skipped"):
        assert ids_of(dataset.batch(3)) == [0, 2]
    assert dataset.skipped == 1


@pytest.mark.parametrize(
    ("feature", "value"),
    [
        (image((1, 3, 1)), torch.zeros(1, 2, 2, dtype=torch.uint8)),
        (image((1, 3, 1)), torch.full((1, 1, 3), 0.5)),
        (image((1, 3, 1)), None),
        (ZLIB, [1, 2, 3]),
        (ZLIB, [1, 256]),
        (tensor((2, -1)), [[1, 2]]),
        (sequence(ZLIB, 2), [[1, 2]]),
        (sequence(sequence(TEXT)), ["not a row"]),
        (TWO_LEVELS, [1, 2]),
    ],
)
def test_the_writer_refuses_what_would_not_come_back(tmp_path, feature, value):
    features = open_folder(make(tmp_path, group(x=feature))).features
    with pytest.raises(ttr.FeatureError, match="feature 'x'"):
        write(tmp_path / "out", [{"x": value}], features)


# Splits.


@pytest.fixture
def numbered(tmp_path):
    """train holds 0 to 49 and test 100 to 104."""
    shards = {"train": [range(20), [], range(20, 30), range(30, 50)], "test": [range(100, 105)]}
    splits = {name: [[{"id": n} for n in ids] for ids in each] for name, each in shards.items()}
    return make(tmp_path / "toy" / "1.0.0", group(id=tensor()), splits=splits)


@pytest.mark.parametrize(
    ("split", "runs"),
    [
        ("train", [(0, 50)]),
        ("all", [(0, 50), (100, 105)]),
        ("test + train[:2]", [(100, 105), (0, 2)]),
        ("train[:95%]", [(0, 48)]),  # 47.5 and 42.5 both round to the even number.
        ("train[85%:]", [(42, 50)]),
        ("train[10:12.5%]", [(5, 6)]),
        ("train[-10%:]+train[:1_0]", [(45, 50), (0, 10)]),
        ("train[15:-15]", [(15, 35)]),
        ("train[:3]+train[1:4]", [(0, 3), (1, 4)]),
        ("train[2shard]", [(20, 30)]),
        ("train[-1shard]", [(30, 50)]),
        ("train[:-1shard]", [(0, 30)]),
        ("train[1shard:9shard]", [(20, 50)]),
    ],
)
def test_split_slices(numbered, split, runs):
    expected, dataset = [n for run in runs for n in range(*run)], ttr.load_tfds(numbered, split)
    assert ids_of(dataset) == expected
    assert dataset.num_records == len(expected)
    ranks = [dataset.shuffle().shard(rank, 2, remainder="keep") for rank in range(2)]
    assert sorted(n for rank in ranks for n in ids_of(rank)) == sorted(expected)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("val", r"\['train', 'test'\].*found 'val'"),
        ("train+", "one of the splits"),
        ("all[:5]", "one of the splits"),
        ("train[:51]", "reaches past"),
        ("train[:101%]", "reaches past"),
        ("train[5:5]", "no records"),
        *((f"train[{text}]", "a slice such as") for text in ("3", "1:2:3", "1.5:", "a:", "1%:2shard", " ")),
    ],
)
def test_bad_splits(numbered, split, message):
    with pytest.raises(ValueError, match=message):
        ttr.load_tfds(numbered, split)


def test_a_slice_needs_only_its_own_shards(numbered):
    shard(numbered, "train", 3, 4).unlink()
    assert ids_of(ttr.load_tfds(numbered, "train[:30]")) == list(range(30))
    with pytest.raises(FileNotFoundError, match="00003-of-00004"):
        ttr.load_tfds(numbered)


def test_a_shard_that_lost_records(numbered):
    write(shard(numbered, "train", 0, 4), [{"id": n} for n in range(12)])
    with pytest.raises(ttr.CorruptRecordError, match=r"00000-of-00004: expected 20 records.*found 12"):
        ttr.load_tfds(numbered)
    with pytest.warns(UserWarning, match="expected 20 records"):
        parts = [
            ttr.load_tfds(numbered, f"train[{part}]", on_error="skip") for part in (":15", "15:18", "18:")
        ]
    assert list(map(ids_of, parts)) == [list(range(12)), [], list(range(20, 50))]


def test_workers_share_a_slice(numbered):
    loader = DataLoader(ttr.load_tfds(numbered, "train[5:45]").shuffle(), 4, num_workers=2)
    assert sorted(ids_of(loader)) == list(range(5, 45))


# Choosing features.


@pytest.fixture
def episodes(tmp_path):
    frames = [png(np.arange(64, dtype=np.uint8).reshape(8, 8))] * 3
    cameras = group(good=image((8, 8, 1)), broken=image((8, 8, 1)))
    features = group(steps=sequence(group(seen=cameras, reward=tensor())), **{"steps/count": tensor()})
    record = {"steps": {"seen": {"good": frames, "broken": [b"?"] * 3}, "reward": [1, 2, 3], "count": 3}}
    return make(tmp_path, features, [record] * 8)


@pytest.mark.parametrize(
    ("features", "keys"),
    [
        ("steps/count", ["steps/count"]),
        (["steps/reward", "steps/seen/good"], ["steps/seen/good", "steps/reward"]),
        (["steps", {"steps/seen": None}], ["steps/reward"]),
        ({"steps": {"seen": {"broken": None}}}, ["steps/seen/good", "steps/reward", "steps/count"]),
        ([{"steps/seen/broken": ttr.FixedLenFeature((), "bytes")}], ["steps/seen/broken"]),
    ],
)
def test_what_is_left_out_is_not_decoded(episodes, features, keys):
    dataset = ttr.load_tfds(episodes, features=features)
    assert list(flat(next(iter(dataset)))) == list(flat(dataset.features)) == keys


def test_an_override_reads_each_item_of_a_sequence(episodes):
    camera = ttr.ImageFeature(4, mode="L", crop=ttr.RandomCrop(padding=0))
    overrides = {"seen": {"good": camera, "broken": None}, "reward": ttr.FixedLenFeature((), "float32")}
    samples = [sample["steps"] for sample in ttr.load_tfds(episodes, features={"steps": overrides})]
    assert kinds(samples[0]) == {
        "seen": {"good": (torch.uint8, (3, 1, 4, 4))},
        "reward": (torch.float32, (3,)),
    }
    clips = torch.stack([sample["seen"]["good"] for sample in samples])
    assert (clips == clips[:, :1]).all()
    assert not (clips == clips[:1]).all()


def test_a_padded_override(tmp_path):
    make(tmp_path, group(x=sequence(tensor())), [{"x": [1]}, {"x": [2, 3]}])
    dataset = ttr.load_tfds(tmp_path, features={"x": ttr.VarLenFeature("int32", pad=-1)})
    assert plain(list(dataset.batch(2))) == [{"x": [[1, -1], [2, 3]]}]


def test_bad_choices(episodes):
    with pytest.raises(ttr.FeatureError, match=r"'steps/see'.*steps/seen/good"):
        ttr.load_tfds(episodes, features=["steps/see"])
    with pytest.raises(ValueError, match="is a group"):
        ttr.load_tfds(episodes, features={"steps/seen": ttr.ImageFeature()})
    with pytest.raises(TypeError, match="names to specs"):
        ttr.load_tfds(episodes, features={"steps/reward": "int64"})
    with pytest.raises(ValueError, match="spec of one item"):
        ttr.load_tfds(episodes, features={"steps/reward": ttr.FeatureList(ttr.FixedLenFeature((), "int64"))})


def test_a_custom_class_is_never_imported_and_can_be_left_out(tmp_path):
    make(tmp_path, group(id=tensor(), odd={"type": "this.Custom", "content": {}}), [{"id": 1, "odd": 2}])
    with pytest.raises(ttr.FormatError, match=r"feature 'odd'.*Custom.*features="):
        ttr.load_tfds(tmp_path)
    assert "this" not in sys.modules
    assert plain(list(ttr.load_tfds(tmp_path, features={"odd": None}))) == [{"id": 1}]
    dataset = ttr.load_tfds(tmp_path, features={"odd": ttr.FixedLenFeature((), "int64")})
    assert plain(list(dataset)) == [{"id": 1, "odd": 2}]


# Folders.


def test_a_parent_opens_when_it_holds_one_version(numbered, tmp_path):
    make(numbered.parent / "incomplete.A1B2_2.0.0", group(id=tensor()))
    assert ttr.load_tfds(tmp_path).num_records == ttr.load_tfds(numbered.parent).num_records == 50
    make(numbered.parent / "2.0.0", group(id=tensor()))
    with pytest.raises(ValueError, match=r"\['toy/1.0.0', 'toy/2.0.0'\]"):
        ttr.load_tfds(tmp_path)
    for wrong in (tmp_path / "absent", numbered / "features.json"):
        with pytest.raises(FileNotFoundError, match="expected a TFDS folder"):
            ttr.load_tfds(wrong)


@pytest.mark.parametrize("ranges", [True, False])
def test_over_http(numbered, ranges):
    pytest.importorskip("aiohttp")
    make(numbered, group(id=label(3)), [{"id": n} for n in range(3)])
    (numbered / "id.labels.txt").write_text("a\nb\nc\n")
    with http_server(numbered.parent, ranges=ranges) as port:
        dataset = ttr.load_tfds(f"http://127.0.0.1:{port}/1.0.0", "train[1:]")
        assert ids_of(dataset) == [1, 2]
        assert dataset.class_names == {"id": ["a", "b", "c"]}


def test_a_url(numbered):
    memory, root = fsspec.filesystem("memory"), f"memory://{numbered.parents[1].name}"
    memory.pipe({f"{root}/toy/1.0.0/{file.name}": file.read_bytes() for file in numbered.iterdir()})
    try:
        for url in (f"{root}/toy/1.0.0/", root):
            dataset = ttr.load_tfds(url, "train[15:35]+test")
            assert ids_of(dataset) == [*range(15, 35), *range(100, 105)]
            assert sorted(ids_of(ttr.Loader(dataset.shuffle(), 4))) == ids_of(dataset)
    finally:
        memory.rm(root, recursive=True)


@pytest.mark.parametrize("claimed", ["4", "6"])
def test_a_remote_shard_with_another_count(numbered, claimed):
    edit_split(make(numbered, group(id=tensor()), [{"id": n} for n in range(5)]), shardLengths=[claimed])
    memory, root = fsspec.filesystem("memory"), f"memory://{numbered.parents[1].name}"
    memory.pipe({f"{root}/{file.name}": file.read_bytes() for file in numbered.iterdir()})
    try:
        with pytest.raises(ttr.CorruptRecordError, match="00000-of-00001"):
            list(ttr.load_tfds(root))
    finally:
        memory.rm(root, recursive=True)


def test_another_file_format(tmp_path):
    make(tmp_path, group(id=tensor()), [{"id": 1}], fileFormat="array_record")
    with pytest.raises(ttr.FormatError, match="found 'array_record'"):
        ttr.load_tfds(tmp_path)
    make(tmp_path, group(id=tensor()), [{"id": 1}], fileFormat="parquet", alternativeFileFormats=["tfrecord"])
    assert ids_of(ttr.load_tfds(tmp_path)) == [1]


def test_a_template_of_its_own(tmp_path):
    make(tmp_path, group(id=tensor()), [{"id": 1}])
    (tmp_path / "train").mkdir()
    shard(tmp_path).rename(tmp_path / "train" / "00000.00001")
    edit_split(tmp_path, filepathTemplate="{SPLIT}/{SHARD_INDEX}.{NUM_SHARDS}")
    assert ids_of(ttr.load_tfds(tmp_path)) == [1]


@pytest.mark.parametrize(
    "entries",
    [
        *(
            {"filepathTemplate": f"{start}{{SHARD_INDEX}}"}
            for start in ("../", "/", "a\\..\\", "%2e%2e/", "a::")
        ),
        {"name": "x/../../y"},
        {"filepathTemplate": "{UNKNOWN}"},
        {"filepathTemplate": "one name"},
        {"shardLengths": ["-1"]},
        {"shardLengths": [1.5]},
        {"shardLengths": "12"},
        {"shardLengths": [], "numShards": "10"},
    ],
)
def test_bad_split_entries(numbered, entries):
    edit_split(numbered, **entries)
    with pytest.raises(ttr.FormatError, match=r"dataset_info\.json"):
        ttr.load_tfds(numbered, "all")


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


# Limits.


def test_nesting_limit(tmp_path):
    features = tensor()
    for _ in range(40):
        features = group(a=features)
    make(tmp_path, features, [{"/".join("a" * 40): 1}])
    with pytest.raises(ttr.LimitError, match="nesting="):
        ttr.load_tfds(tmp_path)
    assert list(flat(next(iter(ttr.load_tfds(tmp_path, limits=ttr.Limits(nesting=40))))).values()) == [1]
    (tmp_path / "features.json").write_text("[" * 1_000_000)
    with pytest.raises(ttr.LimitError, match="nesting"):
        ttr.load_tfds(tmp_path)


@pytest.mark.parametrize(
    ("shape", "name"), [((-1,), "inflated_bytes"), ((100,), "inflated_bytes"), ((100,), "tensor_bytes")]
)
def test_limits_are_exact_and_adjustable(tmp_path, shape, name):
    make(tmp_path, group(x=tensor(shape, "uint8", encoding="zlib")), [{"x": zlib.compress(bytes(100))}])
    assert plain(list(ttr.load_tfds(tmp_path, limits=ttr.Limits(**{name: 100})))) == [{"x": [0] * 100}]
    with pytest.raises(ttr.LimitError, match=f"{name}="):
        list(ttr.load_tfds(tmp_path, limits=ttr.Limits(**{name: 99})))


CAPPED = """
import resource, sys, torch_tfrecord as ttr
ttr.load_tfds
with open("/proc/self/statm") as status:
    cap = int(status.read().split()[0]) * resource.getpagesize() + (400 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name in sys.argv[2:]:
    try:
        list(ttr.load_tfds(sys.argv[1], features=name))
    except ttr.FeatureError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_huge_values_are_refused_before_allocating(tmp_path):
    deflater = zlib.compressobj()
    head, body = (deflater.compress(bytes(1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = head + body * 3000
    cases = {
        "unknown": (tensor((-1,), "uint8", encoding="zlib"), "inflated_bytes"),
        "small": (tensor((4,), "uint8", encoding="zlib"), "expected 4 bytes"),
        "large": (tensor((2**30,), "uint8", encoding="zlib"), "inflated_bytes"),
        "default": (tensor((10**6, 10**6), optional=True), "tensor_bytes"),
        "image": (image((10**6, 10**6, 3)), "tensor_bytes"),
    }
    make(tmp_path, group(**{name: case[0] for name, case in cases.items()}), [dict.fromkeys(cases, bomb)])
    run = subprocess.run([sys.executable, "-c", CAPPED, tmp_path, *cases], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for line, (_, message) in zip(run.stdout.splitlines(), cases.values(), strict=True):
        assert message in line


def test_metadata_is_read_without_torch(numbered):
    code = "import sys; from torch_tfrecord._tfds import open_folder as o; o(sys.argv[1]).features; "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules", numbered], check=True)
