"""`Pad`, in specs and in `Collate`."""

import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plain, write
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

pytestmark = pytest.mark.usefixtures("engine")

ROWS = [[1, 2, 3], [], [4]]


def dataset(tmp_path, spec, rows=ROWS):
    return ttr.TFRecordDataset(
        write(tmp_path / "data", [{"x": row} for row in rows], {"x": spec}), {"x": spec}
    )


def every_way(data, size=3):
    """The first batch from columns, through a map, through a filter and from a stock DataLoader."""
    copied = data.map(lambda sample: {"x": sample["x"] + 0})
    ways = [data.batch(size), copied.batch(size), data.filter(lambda _: True).batch(size)]
    return [plain(next(iter(way))) for way in (*ways, DataLoader(data, size, collate_fn=ttr.Collate()))]


@pytest.mark.slow
@settings(max_examples=40)
@given(
    rows=st.lists(st.lists(st.integers(0, 99), max_size=6), min_size=1, max_size=4),
    size=st.sampled_from([{}, {"multiple": 4}, {"length": 1000}, {"length": 2, "truncate": True}]),
    side=st.sampled_from(["left", "right"]),
    dtype=st.sampled_from(["int64", "uint16", "bfloat16", "uint8"]),
    value=st.sampled_from([0, 100]),
)
def test_rows_and_masks(tmp_path, rows, size, side, dtype, value):
    pad = ttr.Pad(value, side=side, mask="own", **size)
    length = size.get("length") or -(-max(map(len, rows)) // pad.multiple) * pad.multiple

    def filled(row, fill):
        rest = [fill] * (length - len(row))
        return rest + row[:length] if side == "left" else row[:length] + rest

    (batch,) = dataset(tmp_path, ttr.VarLenFeature(dtype, pad=pad), rows).batch(4)
    assert (batch["x"].dtype, batch["own"].dtype) == (getattr(torch, dtype), torch.bool)
    assert batch["x"].tolist() == [filled(row, value) for row in rows]
    assert batch["own"].tolist() == [filled([True] * len(row), False) for row in rows]


def test_a_pad_gives_one_batch_on_every_path(tmp_path):
    data = dataset(tmp_path, ttr.VarLenFeature("int64", pad=ttr.Pad(-1, multiple=2, side="left", mask="own")))
    expected = [[-1, 1, 2, 3], [-1] * 4, [-1, -1, -1, 4]]
    assert every_way(data) == [{"x": expected, "own": (np.array(expected) > 0).tolist()}] * 4
    assert plain(list(data)) == [{"x": row} for row in ROWS]
    torch.save(list(data), file := io.BytesIO())
    assert b"Pad" not in file.getvalue()


def test_steps_and_their_values_have_a_pad_each(tmp_path):
    step = ttr.VarLenFeature("int64", pad=ttr.Pad(9, side="left"))
    data = dataset(tmp_path, ttr.FeatureList(step, pad=ttr.Pad(0, length=2)), [[[1], [2, 3]], [[4]]])
    assert every_way(data) == [{"x": [[[9, 1], [2, 3]], [[9, 4], [0, 0]]]}] * 4
    short = ttr.FeatureList(ttr.VarLenFeature("int64", pad=ttr.Pad(length=1)))
    with pytest.raises(ttr.FeatureError, match=r"record 0 .*step 1: expected a length of at most 1"):
        list(ttr.TFRecordDataset(data.files, {"x": short}))


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_end_of_a_long_row_can_be_kept(tmp_path, side):
    pad = ttr.Pad(-1, length=2, truncate=True, keep="last", side=side, mask="own")
    expected = [[2, 3], [-1, -1], [-1, 4] if side == "left" else [4, -1]]
    found = every_way(dataset(tmp_path, ttr.VarLenFeature("int64", pad=pad)))
    assert found == [{"x": expected, "own": (np.array(expected) > 0).tolist()}] * 4
    words = ttr.VarLenFeature("str", pad=ttr.Pad("", length=1, truncate=True, keep="last"))
    data = dataset(tmp_path, words, [["a", "b"], []])
    assert list(data.batch(2)) == list(data.map(dict).batch(2)) == [{"x": [["b"], [""]]}]
    with pytest.raises(ValueError, match="truncate=True"):
        ttr.Pad(length=2, keep="last")


def test_text(tmp_path):
    spec = ttr.VarLenFeature("str", pad=ttr.Pad(b"-", length=2, truncate=True, side="left", mask="own"))
    (batch,) = dataset(tmp_path, spec, [["a", "b", "c"], ["d"]]).batch(2)
    assert plain(batch) == {"x": [["a", "b"], ["-", "d"]], "own": [[True, True], [False, True]]}


def test_a_long_row_is_located_unless_a_map_shortens_it(tmp_path):
    data = dataset(tmp_path, ttr.VarLenFeature("int64", pad=ttr.Pad(length=2)), ROWS[::-1])
    with pytest.raises(ttr.FeatureError, match=r"record 2 .*feature 'x': expected a length of at most 2"):
        list(data.batch(3))
    with pytest.raises(ttr.FeatureError, match=r"row 2 of the batch: .*truncate=True"):
        ttr.Collate()(list(data))
    (batch,) = data.map(lambda sample: {"x": sample["x"][-2:]}).batch(3)
    assert batch["x"].tolist() == [[4, 0], [0, 0], [2, 3]]


@pytest.mark.parametrize("make", [list, torch.tensor, np.array])
@pytest.mark.parametrize("rows", [ROWS, [[1, 2], [3, 4]], [[], []]])
def test_collate_pads_fields_whatever_their_lengths(make, rows):
    collate = pickle.loads(pickle.dumps(ttr.Collate(pad={"a/x": ttr.Pad(7, length=3, mask="own")})))
    batch = collate([{"a": {"x": make(row)}, "n": 1} for row in rows])
    assert batch["a"]["x"].tolist() == [row + [7] * (3 - len(row)) for row in rows]
    assert batch["a"]["own"].sum(1).tolist() == list(map(len, rows))
    assert not any(rows) or batch["a"]["x"].dtype == torch.int64


def test_collate_pads_by_position_and_keeps_gradients():
    rows = [torch.ones(n, 2, requires_grad=True) for n in (1, 2)]
    padded, _ = ttr.Collate(pad={0: -1})([(row, 0) for row in rows])
    padded.sum().backward()
    assert padded.tolist() == [[[1, 1], [-1, -1]], [[1, 1], [1, 1]]] and rows[0].grad.tolist() == [[1, 1]]
    assert ttr.Collate(pad={"w": ""})([{"w": ["a"]}, {"w": []}]) == {"w": [["a"], [""]]}


@pytest.mark.parametrize(
    ("pad", "sample", "message"),
    [
        ({"y": 0}, {"x": [1]}, "pad= names 'y', but the fields are"),
        ({"x": 0}, {"x": 1}, "first size alone"),
        ({"x": 0.5}, {"x": [1]}, "does not suit 'x'"),
        ({"x": ttr.Pad(mask="y")}, {"x": [1], "y": 1}, "already has"),
        ({0: ttr.Pad(mask="y")}, ([1], 1), "must be dicts"),
    ],
)
def test_pads_that_cannot_apply(pad, sample, message):
    with pytest.raises(ValueError, match=message):
        ttr.Collate(pad=pad)([sample])


def test_wrong_arguments():
    wrong = [{"value": [1]}, {"length": 0}, {"length": 3, "multiple": 2}, {"side": "up"}, {"truncate": True}]
    for arguments in wrong:
        with pytest.raises(ValueError):
            ttr.Pad(**arguments)
    with pytest.raises(ValueError, match="does not suit uint8"):
        ttr.VarLenFeature("uint8", pad=ttr.Pad(-1))
    with pytest.raises(ValueError, match="within a step"):
        ttr.FeatureList(ttr.VarLenFeature("int64", pad=ttr.Pad(mask="own")))


def test_pads_that_compare_equal_keep_their_sign(engine, tmp_path):
    path = write(tmp_path / "data", [{"x": [1.0]}, {"x": [1.0, 2.0]}])
    for pad in 0, -0.0, 0.0:
        (batch,) = ttr.TFRecordDataset(path, {"x": ttr.VarLenFeature("float32", pad=pad)}).batch(2)
        assert batch["x"][0, 1].signbit() == np.signbit(pad)
