"""`concatenate`, and `mix` of views."""

import numpy as np
import pytest
import torch
from support import ID, ids_of
from view_support import TOKENS, documents_of, flip_byte, samples, write_shards

import torch_tfrecord as ttr

SPEC = ID | TOKENS
RECORDS = [{"id": n, "tokens": tokens} for n, tokens in enumerate(documents_of([3, 0, 7, 200, 1, 5] * 4))]


def halves(folder, kind=ttr.TFRecordDataset, compression=None, **options):
    first = write_shards(folder / "a", RECORDS[:10], SPEC, 2)
    second = write_shards(folder / "b", RECORDS[10:], SPEC, 2, compression)
    return [kind(first, SPEC, **options), kind(second, SPEC, **options)]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_concatenation_is_like_one_dataset_of_all_its_records(tmp_path, compression):
    first, second = halves(tmp_path, compression=compression)
    joined = ttr.concatenate([first.skip(1), ttr.concatenate([second.take(0), second])]).select(
        range(20, 0, -1)
    )
    whole = ttr.TFRecordDataset(write_shards(tmp_path / "c", RECORDS, SPEC), SPEC).select(range(21, 1, -1))
    for view in (
        lambda ds: ds,
        lambda ds: ds.batch(7),
        lambda ds: ds.with_features(["id"]),
        lambda ds: ds.select(ds.lengths("tokens") > 4),
        lambda ds: ds.windows({"tokens": [-1, 0, 2]}).batch(50),
        lambda ds: ds.pack({"tokens": 8}, method="concat", seed=None).batch(50),
    ):
        assert samples(view(joined)) == samples(view(whole))
    assert joined.column("tokens").tolist() == whole.column("tokens").tolist()
    for batches in joined.shuffle().batch(4), joined.shuffle().batch_by_length("tokens", budget=200):
        assert sorted(ids_of(batches)) == list(range(2, 22))


def test_it_is_map_style_if_all_parts_are(tmp_path):
    first, second = halves(tmp_path, ttr.TFRecordMapDataset)
    joined = ttr.concatenate([second, first.map(lambda sample: sample | {"id": -sample["id"]})])
    assert (len(joined), int(joined[0]["id"]), int(joined[-1]["id"])) == (24, 10, -9)
    assert sorted(ids_of(torch.utils.data.DataLoader(joined, shuffle=True))) == [
        *range(-9, 1),
        *range(10, 24),
    ]
    assert isinstance(ttr.concatenate([first, second.shuffle()]), ttr.IterableDataset)


def test_shuffled_parts_stay_apart_and_follow_set_epoch(tmp_path):
    first, second = halves(tmp_path)
    joined = ttr.concatenate([first.shuffle(), second.shuffle(4)])
    one, two = ids_of(joined), ids_of(joined)
    assert one != two and sorted(one[:10]) + sorted(one[10:]) == list(range(24))
    first.set_epoch(0)
    assert ids_of(joined) == one
    with pytest.raises(ValueError, match="before shuffle"):
        joined.split([0.5, 0.5])


def test_cifar_and_arrays_concatenate(tmp_path):
    np.full((2, 3073), 4, np.uint8).tofile(tmp_path / "data_batch_1.bin")
    cifar = ttr.CifarBinaryDataset(tmp_path / "data_batch_1.bin")
    assert ttr.concatenate([cifar, cifar.take(1)]).column("label").tolist() == [4, 4, 4]
    arrays = ttr.concatenate([ttr.from_tensor_slices({"id": np.arange(n)}) for n in (2, 3)])
    assert ids_of(arrays.select(arrays.column("id") > 0).batch(8)) == [1, 1, 2]


@pytest.mark.parametrize("view", [lambda ds: ds, lambda ds: ds.windows({"tokens": 0})])
def test_damage_is_located_in_its_part(tmp_path, view):
    dataset = view(ttr.concatenate(halves(tmp_path)))
    last = RECORDS[-1]["tokens"][0]
    flip_byte(tmp_path / "b" / "part-00001", bytes([last & 127 | 128, last >> 7 & 127 | 128, last >> 14]))
    with pytest.raises(ttr.CorruptRecordError, match=r"b.part-00001: record 6 "):
        list(dataset.batch(1000))


def test_a_mixture_weighs_the_samples_of_views(tmp_path):
    first, second = (part.windows({"tokens": [0, 1]}).shuffle() for part in halves(tmp_path))
    batch = next(iter(ttr.mix([first, second], [3, 1], num_records=40).batch(40)))
    assert batch["tokens"].shape == (40, 2) and int((batch["id"] < 10).sum()) == 30


def test_views_need_parts_of_one_spec(tmp_path):
    first, second = halves(tmp_path)
    other = second.with_features({**ID, "tokens": ttr.VarLenFeature("int32")})
    with pytest.raises(ttr.FeatureError, match="expected one spec"):
        ttr.concatenate([first, other]).pack({"tokens": 256})
    with pytest.raises(ValueError, match="before map"):
        ttr.concatenate([first, second.map(dict)]).windows({"tokens": 0})
    with pytest.raises(ValueError, match="before mix"):
        ttr.concatenate([ttr.mix([first], [1])])
