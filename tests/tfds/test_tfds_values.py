"""How TFDS stores each kind of value: reading, batching, writing and misfits."""

import pickle
import sys
import zlib

import numpy as np
import pytest
import torch
from support import ids_of, plain, write
from tfds_support import TEXT, dimensions, flat, group, image, kinds, make, node, png, sequence, shard, tensor
from torch.utils.data import DataLoader

import torch_tfrecord as ttr
from torch_tfrecord._schema.tfds import open_folder


def check_batches(dataset, size):
    """Every way of batching gives one result, which holds the samples."""
    samples = [flat(sample) for sample in dataset]
    fast = list(ttr.Loader(dataset, size))
    stock = list(DataLoader(dataset, size, collate_fn=ttr.collate_nchw))
    assert plain(fast) == plain(stock)
    assert kinds(fast) == kinds(stock)
    for key in samples[0]:
        assert [row for batch in fast for row in plain(flat(batch)[key])] == [plain(s[key]) for s in samples]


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
