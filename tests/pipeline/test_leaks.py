"""Programs that would train on their validation records, or on the wrong ones, and their right neighbours."""

import numpy as np
import pytest
from support import ID, ids_of, write
from torch.utils.data import DataLoader, Subset

import torch_tfrecord as ttr

SPEC = {**ID, "flag": ttr.FixedLenFeature((), "int64"), "x": ttr.VarLenFeature("int64")}
JOINS = [ttr.concatenate, lambda parts: ttr.mix(parts, [1, 1])]


@pytest.fixture
def files(tmp_path):
    records = [{"id": n, "flag": n % 2, "x": [n] * 5} for n in range(40)]
    return [write(tmp_path / "first", records[:20], SPEC), write(tmp_path / "second", records[20:], SPEC)]


@pytest.fixture
def data(files):
    return ttr.TFRecordMapDataset(files, SPEC)


@pytest.mark.parametrize(
    "program",
    [
        lambda data: data.shuffle(seed=0).skip(5),
        lambda data: data.shuffle(8).map(dict).skip(5),
        lambda data: data.shuffle().select(range(5)),
        lambda data: data.shuffle().select(slice(5, None)),
        lambda data: data.shuffle().select([3, 4]),
        lambda data: data.shuffle().take(10).select(np.arange(10) < 5),
        lambda data: data.shuffle().filter(bool).skip(5),
        lambda data: data.filter(bool).shuffle(8).skip(5),
        lambda data: data.shuffle().pack({"x": 10}).skip(5),
        lambda data: ttr.concatenate([data.shuffle()]).skip(5),
        lambda data: ttr.Loader(Subset(data.shuffle(), [1, 2])),
        lambda data: ttr.mix([data], [1]).skip(5),
        lambda data: ttr.mix([data], [1]).select(np.arange(40) < 5),
    ],
)
def test_positions_that_change_with_the_epoch_cannot_be_selected(data, program):
    with pytest.raises(ValueError, match=r"use split.* before (shuffle|mix)"):
        program(data)


def test_a_shuffle_may_precede_take_and_a_mask(data):
    few = data.shuffle(seed=0).take(5)
    assert set(ids_of(few)) != set(ids_of(few))
    assert sorted(ids_of(data.shuffle().select(data.column("id") < 5))) == [0, 1, 2, 3, 4]
    assert sorted(ids_of(data.skip(37).shuffle().skip(0))) == [37, 38, 39]


def test_a_stored_flag_is_not_taken_for_positions(data):
    with pytest.raises(ValueError, match="== 1"):
        data.select(data.column("flag"))
    assert ids_of(data.select(data.column("flag") == 1)) == list(range(1, 40, 2))
    assert ids_of(data.take(2).select([1, 0])) == [1, 0]
    assert (
        ids_of(data.select([0, 1, 1])) == ids_of(ttr.Loader(Subset(data.take(3), [0, 1, 1]), 3)) == [0, 1, 1]
    )


@pytest.mark.parametrize(
    "program",
    [
        lambda data, files: data.windows({"x": [0, 1]}),
        lambda data, files: data.windows({"x": [0]}, per_record=2).shuffle(),
        lambda data, files: data.pack({"x": 8}, method="concat"),
        lambda data, files: data.select([1, 2, 3, 1]),
        lambda data, files: data.select([1, 2, 3, 1]).pack({"x": 5}),
        lambda data, files: ttr.concatenate([data, data.take(1).map(dict)]),
        lambda data, files: ttr.concatenate([data.skip(39), ttr.TFRecordDataset(files[1], SPEC)]),
        lambda data, files: ttr.TFRecordDataset([*files, files[0]], SPEC),
        lambda data, files: ttr.concatenate([ttr.from_tensor_slices(np.arange(4))] * 2),
    ],
)
def test_what_holds_a_record_twice_cannot_be_split(data, files, program):
    with pytest.raises(ValueError, match="split first"):
        program(data, files).split([0.5, 0.5])


@pytest.mark.parametrize(
    "program",
    [
        lambda data, files: data.windows({"x": [0]}, per_record=1),
        lambda data, files: data.pack({"x": 10}),
        lambda data, files: data.select([9, 2, 3, 1]),
        lambda data, files: ttr.concatenate([data.take(30), data.skip(30)]),
        lambda data, files: ttr.concatenate([data.take(20), ttr.TFRecordDataset(files[1], SPEC)]),
    ],
)
def test_what_holds_each_record_once_can_be_split(data, files, program):
    parts = program(data, files).split([0.5, 0.5])
    first, second = ({n for sample in part for n in sample["x"].tolist()} for part in parts)
    assert first and second and not first & second


@pytest.mark.parametrize("join", JOINS)
def test_parts_with_other_keys_cannot_share_a_batch(data, join):
    whole = join([data.take(4).with_features(ID), data.take(4).with_features(["id", "flag"])])
    for batches in (
        lambda: whole.batch(4),
        lambda: ttr.Loader(whole.shuffle(), 4),
        lambda: list(DataLoader(whole, 8)),
    ):
        with pytest.raises(ValueError, match=r"only one of datasets 0 and 1 has \['flag'\]"):
            batches()
    assert len(ids_of(whole)) == len(ids_of(DataLoader(whole))) == 8
    assert len(ids_of(whole.map(lambda sample: {"id": sample["id"]}).batch(8))) == 8
    assert len(next(iter(whole.as_tuple("id").batch(8)))[0]) == 8
    assert list(whole.batch(8, collate_fn=len)) == list(DataLoader(whole, 8, collate_fn=len)) == [8]


@pytest.mark.parametrize("join", JOINS)
def test_a_label_means_one_class_in_all_parts(tmp_path, join):
    def folder(name, classes):
        (tmp_path / name).mkdir()
        np.zeros((2, 3073), np.uint8).tofile(tmp_path / name / "data_batch_1.bin")
        (tmp_path / name / "batches.meta.txt").write_text("\n".join(classes))
        return ttr.CifarBinaryDataset(tmp_path / name / "data_batch_1.bin")

    first, same, other = folder("a", "abcdefghij"), folder("b", "abcdefghij"), folder("c", "acbdefghij")
    for parts in [first, other], [ttr.concatenate([first, same]), other.take(1)]:
        with pytest.raises(ValueError, match="class 1 is 'b' in one dataset and 'c' in another"):
            join(parts)
    assert join([first, same]).num_records == join([first, other.map(tuple)]).num_records == 4


def test_tuples_of_parts_that_list_their_fields_in_other_orders(data):
    first, second = (data.skip(38).with_features(names) for names in (["id", "flag"], ["flag", "id"]))
    whole = ttr.concatenate([first, second]).as_tuple()
    assert [tuple(map(int, sample)) for sample in whole] == [(38, 0), (39, 1)] * 2


def test_windows_are_skipped_only_by_whole_records():
    windows = ttr.from_tensor_slices({"x": np.ones((4, 10))}).windows({"x": [0, 1]})
    with pytest.raises(ValueError, match="split the records first"):
        windows.skip(13)
    assert len(windows.skip(10)) == 30 and len(windows.take(13)) == 13
