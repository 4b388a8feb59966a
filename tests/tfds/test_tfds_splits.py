"""Split names and slices."""

import pytest
from support import ids_of, write
from tfds_support import shard
from torch.utils.data import DataLoader

import torch_tfrecord as ttr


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
    with pytest.raises(FileNotFoundError, match=r"00003-of-00004.* 1 of the 4 .*train\[0:3shard\]"):
        ttr.load_tfds(numbered)
    assert ttr.load_tfds(numbered, "train[0:3shard]").num_records < 50
    with pytest.raises(FileNotFoundError, match=r"dataset_info\.json lists"):
        ttr.tools.inspect(numbered)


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


def test_a_slice_that_rounds_to_nothing_is_alike_from_either_end(numbered):
    for split in "train[-0.5%:]", "train[99.5%:]":
        with pytest.raises(ValueError, match="holds no records"):
            ttr.load_tfds(numbered, split)
    assert ttr.load_tfds(numbered, "train[:-0.5%]").num_records == 50
