"""A field keeps its way of batching through the user's functions."""

import pytest
import torch
from support import plain, write
from torch.nn.functional import pad
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

ROWS = [[1, 2], [3, 4], [5], [6, 7, 8], [9], [10]]


def stock(dataset, size):
    return DataLoader(dataset, size, collate_fn=ttr.Collate())


@pytest.fixture(params=[ttr.Loader, stock])
def batches(request, tmp_path):
    def make(function, spec, verb="map"):
        path = write(tmp_path / "data", [{"text/tokens": row} for row in ROWS])
        dataset = ttr.TFRecordDataset(path, {"text": {"tokens": spec}})

        def changed(sample):
            result = {"text": {"tokens": function(sample["text"]["tokens"])}}
            return result if verb == "map" else [result]

        return [batch["text"]["tokens"] for batch in request.param(getattr(dataset, verb)(changed), 2)]

    return make


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_ragged_stays_ragged_whatever_the_lengths(batches, verb):
    found = batches(lambda tokens: tokens + 0, ttr.VarLenFeature("int64"), verb)
    assert all(isinstance(batch, ttr.Ragged) for batch in found)
    assert [row for batch in plain(found) for row in batch] == ROWS


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_padding_is_kept(batches, verb):
    found = batches(lambda tokens: tokens[:2] * 2.0, ttr.VarLenFeature("int64", pad=-1), verb)
    assert plain(found) == [[[2, 4], [6, 8]], [[10, -1], [12, 14]], [[18], [20]]]
    assert all(isinstance(batch, torch.Tensor) for batch in found)


def test_a_map_to_one_length_gives_a_tensor_only_with_a_pad(batches):
    def to_three(tokens):
        return pad(tokens, (0, 3 - len(tokens)))

    first, *others = batches(to_three, ttr.VarLenFeature("int64"))
    assert all(isinstance(batch, ttr.Ragged) for batch in (first, *others))
    with pytest.raises(TypeError, match="pad=0"):
        torch.nn.Embedding(9, 2)(first)
    found = batches(to_three, ttr.VarLenFeature("int64", pad=0))
    assert [(type(batch), batch.shape) for batch in found] == [(torch.Tensor, (2, 3))] * 3


def test_a_map_that_cuts_gives_one_type_in_every_batch(batches):
    assert {type(batch) for batch in batches(lambda tokens: tokens[:1], ttr.VarLenFeature("int64"))} == {
        ttr.Ragged
    }


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]["x"], index


@pytest.mark.parametrize("make", [ttr.Loader, stock])
def test_a_field_that_is_only_moved_keeps_its_type(make, tmp_path):
    path = write(tmp_path / "data", [{"x": row} for row in ROWS])
    data = ttr.TFRecordMapDataset(path, {"x": ttr.VarLenFeature("int64", pad=-1)})
    assert type(data[0]) is dict and not vars(data[0]["x"])
    for moved, place in [
        (data.map(lambda s: (0, s["x"])), 1),
        (data.map(lambda s: [s["x"], "text"]), 0),
        (data.map(lambda s: s["x"]), slice(None)),
        (data.map(lambda s: {"y": s["x"]}).map(lambda s: {"y": s["y"] + 0}).as_tuple(), 0),
        (Wrapper(data), 0),
    ]:
        assert list(make(moved, 2))[1][place].tolist() == [[5, -1, -1], [6, 7, 8]]


@pytest.mark.parametrize("make", [ttr.Loader, stock])
@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        (ttr.RawFeature((-1, 2), "uint8"), ttr.Ragged),
        (ttr.RawFeature(("rows", "columns"), "uint8"), list),
        (ttr.RawImageFeature(("rows", "columns")), list),
        (ttr.TensorFeature(shape=(-1, 2)), ttr.Ragged),
        (ttr.TensorFeature(shape=(-1, -1)), list),
        (ttr.RepeatedFeature(ttr.RawFeature((-1,), "uint8")), ttr.Ragged),
    ],
    ids=repr,
)
def test_the_spec_alone_decides_the_type_of_a_batch(make, spec, kind, tmp_path):
    records = [{"x": torch.ones(len(row), 2, dtype=torch.uint8)} for row in ROWS]
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", records, {"x": spec}), {"x": spec})
    for each in dataset, dataset.map(lambda s: {"x": s["x"]}), dataset.filter(lambda s: len(s["x"])):
        assert [type(batch["x"]) for batch in make(each, 2)] == [kind] * 3


@pytest.mark.parametrize("make", [ttr.Loader, stock])
def test_tensors_of_no_stated_shape_must_stack(make, tmp_path):
    features = {"x": ttr.TensorFeature()}
    path = write(tmp_path / "data", [{"x": torch.tensor(row)} for row in ROWS], features)
    batches = iter(make(ttr.TFRecordDataset(path, features), 2))
    assert next(batches)["x"].tolist() == ROWS[:2]
    with pytest.raises(ttr.FeatureError, match=r"feature 'x': .*TensorFeature\(shape="):
        next(batches)
    assert "TensorFeature(shape=(-1,))" in ttr.tools.inspect(path).code


def test_joined_datasets_have_one_type(tmp_path):
    parts = [ttr.TFRecordDataset(write(tmp_path / str(n), [{"x": [n] * n}] * 3)) for n in (2, 3)]
    found = [batch["x"] for batch in ttr.concatenate(parts).batch(2)]
    assert {type(batch) for batch in found} == {ttr.Ragged} and found[1].tolist() == [[2, 2], [3, 3, 3]]


def test_collate_makes_a_new_field_ragged_on_request():
    assert isinstance(ttr.Collate(pad={"x": None})([{"x": [1, 2]}, {"x": [3, 4]}])["x"], ttr.Ragged)


def test_a_form_that_no_longer_fits_is_dropped(batches):
    assert plain(batches(torch.sum, ttr.VarLenFeature("int64", pad=-1))) == [[3, 7], [5, 21], [9, 10]]
    narrowed = batches(lambda tokens: tokens.to(torch.uint8), ttr.VarLenFeature("int64", pad=-1))
    assert plain(narrowed[1]) == [[5], [6, 7, 8]]
    turned = batches(lambda tokens: tokens.T, ttr.VarLenFeature("int64", shape=(1,)))
    assert plain(turned[1]) == [[[5]], [[6, 7, 8]]]


@pytest.mark.parametrize("make", [ttr.Loader, stock])
def test_images_of_any_size_stay_a_list_until_a_map_resizes_them(make, tmp_path):
    features = {"image": ttr.ImageFeature()}
    records = [{"image": torch.zeros(3, size, 4, dtype=torch.uint8)} for size in (4, 4, 5, 6)]
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", records, features), features)
    cast = dataset.map(lambda sample: {"image": sample["image"].float()})
    assert [type(batch["image"]) for batch in make(cast, 2)] == [list, list]
    cut = dataset.map(lambda sample: {"image": sample["image"][:, :2]})
    assert [batch["image"].shape for batch in make(cut, 2)] == [(2, 3, 2, 4)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("make", [ttr.Loader, DataLoader])
def test_a_workers_columns_are_plain_tensors_that_share_nothing(make, tmp_path):
    features = {
        "a": ttr.FixedLenFeature((), "int64"),
        "b": ttr.FixedLenFeature((), "int64"),
        "half": ttr.FixedLenFeature((), "bfloat16"),
        "ragged": ttr.VarLenFeature("int64"),
        "large": ttr.FixedLenFeature((10_000,), "int64"),
    }
    records = [{"a": n, "b": -n, "half": n / 2, "ragged": [n] * n, "large": [n] * 10_000} for n in range(4)]
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", records), features)
    (batch,) = make(dataset, 4, collate_fn=ttr.Collate(), num_workers=1)
    assert plain(batch) == {key: [record[key] for record in records] for key in features}
    tensors = [*(batch[name] for name in ("a", "b", "half", "large")), batch["ragged"].values]
    assert {type(tensor) for tensor in tensors} == {torch.Tensor} and batch["half"].dtype == torch.bfloat16
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in tensors)
    assert len({tensor.data_ptr() for tensor in tensors}) == len(tensors)
