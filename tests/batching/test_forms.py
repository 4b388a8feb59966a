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
