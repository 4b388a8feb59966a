"""`write_dataset`."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import ID, ids_of, write

import torch_tfrecord as ttr
from torch_tfrecord import tools

ROWS = [{"id": n} for n in range(103)]
FEATURES = {"image": ttr.ImageFeature(), "label": ttr.FixedLenFeature((), "int64")}


def contents(paths):
    return [Path(path).read_bytes() for path in paths]


@pytest.mark.parametrize(
    "samples", [list, iter, lambda rows: ttr.from_tensor_slices({"id": np.arange(103)}).repeat(1)]
)
@pytest.mark.parametrize("shards", [1, 4, 200])
def test_shards_are_even_and_in_order(tmp_path, samples, shards):
    paths = ttr.write_dataset(
        samples(ROWS), tmp_path / "out" / "train", ID, num_shards=shards, compression="gzip"
    )
    assert sorted(os.listdir(tmp_path / "out")) == [f"train-{n:05d}-of-{shards:05d}" for n in range(shards)]
    assert ids_of(ttr.TFRecordDataset(paths, ID)) == list(range(103))
    assert {len(list(ttr.read_records(path))) for path in paths} <= {103 // shards, 103 // shards + 1}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_shards": 3}, {"max_shard_bytes": 500}], ids=str)
def test_workers_write_the_same_bytes(tmp_path, options):
    alone, shared = (ttr.write_dataset(ROWS, tmp_path / f"by{n}", num_workers=n, **options) for n in (0, 2))
    assert contents(alone) == contents(shared)
    assert max(map(len, contents(shared))) <= options.get("max_shard_bytes", 10_000)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_bad_sample_is_named_and_nothing_is_published(tmp_path, workers):
    with pytest.raises(ttr.FeatureError, match="sample 103: feature 'id'"):
        ttr.write_dataset([*ROWS, {"id": "text"}], tmp_path / "train", ID, num_shards=3, num_workers=workers)
    assert not os.listdir(tmp_path)


def test_tuples_take_the_names_of_the_features(tmp_path):
    images = torch.randint(256, (5, 3, 4, 6), dtype=torch.uint8)
    pairs = torch.utils.data.TensorDataset(images, torch.arange(5))
    samples = list(ttr.TFRecordDataset(ttr.write_dataset(pairs, tmp_path / "data", FEATURES), FEATURES))
    assert torch.stack([sample["image"] for sample in samples]).equal(images)
    with pytest.raises(TypeError, match="sample 0: a tuple of 2 values needs features"):
        ttr.write_dataset(pairs, tmp_path / "other")


@pytest.mark.slow
@pytest.mark.parametrize("features", [FEATURES, None], ids=["spec", "no spec"])
def test_a_hugging_face_dataset(tmp_path, features):
    datasets = pytest.importorskip("datasets")
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 9, 3), np.uint8)
    table = datasets.Dataset.from_dict(
        {"image": list(map(Image.fromarray, pixels)), "label": list(range(20))}
    )
    paths = ttr.write_dataset(table, tmp_path / "train", features, num_shards=2, num_workers=2)
    samples = list(ttr.TFRecordDataset(paths, FEATURES))
    assert [int(sample["label"]) for sample in samples] == list(range(20))
    assert np.array_equal([sample["image"].permute(1, 2, 0) for sample in samples], pixels)
    assert contents(
        ttr.write_dataset(table.to_iterable_dataset(), tmp_path / "b", features, num_shards=2)
    ) == contents(paths)
    with pytest.raises(TypeError, match="of several splits, pass one"):
        ttr.write_dataset(datasets.DatasetDict(train=table), tmp_path / "c")


def test_arguments_that_cannot_have_their_effect(tmp_path):
    with pytest.raises(ValueError, match="not both"):
        ttr.write_dataset(ROWS, tmp_path / "a", num_shards=2, max_shard_bytes=100)
    with pytest.warns(UserWarning, match="num_workers has no effect"):
        ttr.write_dataset(iter(ROWS), tmp_path / "a", num_workers=2)


class Rows:
    def __init__(self, count, get):
        self.count, self.get = count, get

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.get(index)


def written(samples, tmp_path, features=None, **options):
    paths = ttr.write_dataset(samples, tmp_path / "out" / "x", features, **options)
    return list(tools.head(paths, 10**6))


WORKERS = [0, pytest.param(2, marks=pytest.mark.slow)]


@pytest.mark.parametrize("workers", WORKERS)
def test_a_stray_stop_iteration_publishes_nothing(tmp_path, workers):
    rows = Rows(99, lambda index: next({"id": n} for n in range(99) if n == index != 50))
    with pytest.raises(RuntimeError, match="sample 50"):
        written(rows, tmp_path, num_workers=workers)
    assert not os.listdir(tmp_path / "out")


@pytest.mark.parametrize("stated", [2, 4])
@pytest.mark.parametrize("shards", [None, 2])
def test_the_count_must_be_the_one_that_len_gave(tmp_path, stated, shards):
    class Stream(torch.utils.data.IterableDataset):
        def __len__(self):
            return stated

        def __iter__(self):
            return iter(ROWS[:3])

    with pytest.raises(ValueError, match=f"the {stated} samples that len.. promised, found 3"):
        written(Stream(), tmp_path, num_shards=shards)
    assert not os.listdir(tmp_path / "out")
    assert len(written((sample for sample in Stream()), tmp_path, num_shards=shards)) == 3


def test_a_sample_is_encoded_before_its_buffer_is_used_again(tmp_path):
    buffer = np.zeros(1, np.int64)
    rows = torch.utils.data.Subset(Rows(99, lambda index: buffer.fill(index) or {"id": buffer}), range(99))
    assert written(rows, tmp_path) == [{"id": [n]} for n in range(99)]


def test_a_wrappers_own_getitem_is_used(tmp_path):
    class Doubled(Rows):
        def __getattr__(self, name):
            return getattr(inner, name)

    inner = ttr.from_tensor_slices({"id": np.arange(50)})
    assert written(Doubled(50, lambda index: {"id": 2 * inner[index]["id"]}), tmp_path)[49] == {"id": [98]}


def test_skipped_records_have_no_stand_ins(tmp_path):
    source = write(tmp_path / "source", [{"id": [1, 2]}, {"id": 5}, {"id": [3, 4]}, {"id": 6}])
    with pytest.warns(ttr.TFRecordWarning, match="Skipped"):
        found = written(ttr.TFRecordMapDataset(source, ID, on_error="skip"), tmp_path, num_shards=2)
    assert found == [{"id": [5]}, {"id": [6]}]


@pytest.mark.parametrize("workers", WORKERS)
def test_a_data_frame_is_written_in_its_order_with_its_types_and_gaps(tmp_path, workers):
    pd = pytest.importorskip("pandas")
    columns = {"big": [2**60 + 1, 2], "x": [0.5, np.nan], "city": [None, "Oslo"], "n": pd.array([None, 3])}
    table = pd.DataFrame(columns, pd.Index([7, 0], name="user"))
    assert repr(written(table, tmp_path, num_workers=workers)) == repr(
        [
            {"big": [2**60 + 1], "user": [7], "x": [0.5]},
            {"big": [2], "city": [b"Oslo"], "n": [3], "user": [0], "x": [np.nan]},
        ]
    )
    counts = pd.DataFrame({"n": [np.nan, 3.0]}, table.index)
    assert written(counts, tmp_path, {"n": ttr.VarLenFeature("int64")}) == [{}, {"n": [3]}]
    assert written(pd.Series(ROWS).iloc[[4, 0, 2]], tmp_path) == [{"id": [4]}, {"id": [0]}, {"id": [2]}]


@pytest.mark.slow
def test_workers_agree_on_the_kind_of_a_key(tmp_path):
    rows = [{"x": n or 0.5, "y": np.zeros(int(n % 7 == 1), np.float32)} for n in range(200)]
    alone, shared = (ttr.write_dataset(rows, tmp_path / f"by{n}", num_workers=n) for n in (0, 2))
    assert contents(alone) == contents(shared)
    with pytest.raises(ttr.FeatureError, match="sample 1: feature 'x': expected integers"):
        ttr.write_dataset([{"x": 1}, *[{"x": "text"}] * 50], tmp_path / "mixed", num_workers=2)


def test_batches_are_not_taken_for_samples(tmp_path):
    dataset = ttr.from_tensor_slices({"id": np.arange(4)})
    for batches in dataset.batch(2), ttr.Loader(dataset, 2), torch.utils.data.DataLoader(ROWS, 2):
        with pytest.raises(ValueError, match="found batches"):
            written(batches, tmp_path)
    assert written(dataset.batch(2), tmp_path, {"id": ttr.VarLenFeature("int64")})[1] == {"id": [2, 3]}


def test_an_index_that_would_be_lost_is_refused(tmp_path):
    pandas = pytest.importorskip("pandas")
    by_file = pandas.DataFrame({"label": [1, 0]}, index=["cat.jpg", "dog.jpg"])
    for table in by_file, by_file.rename_axis("label"):
        with pytest.raises(ValueError, match="reset_index"):
            ttr.write_dataset(table, tmp_path / "data")
    for table in by_file.reset_index(drop=True), by_file.set_index("label", drop=False):
        assert ttr.TFRecordDataset(ttr.write_dataset(table, tmp_path / "data")).num_records == 2


def test_batches_inside_a_stock_loader_are_refused(tmp_path):
    dataset, stock = ttr.from_tensor_slices({"id": np.arange(4)}), torch.utils.data.DataLoader
    for loader in stock(dataset.batch(2), None), stock(dataset, batch_sampler=[[0, 1], [2, 3]]):
        with pytest.raises(ValueError, match="found batches"):
            ttr.write_dataset(loader, tmp_path / "data")
    assert ttr.TFRecordDataset(ttr.write_dataset(stock(dataset, None), tmp_path / "data")).num_records == 4


def test_a_stop_iteration_in_a_mapped_function_publishes_nothing(tmp_path):
    with pytest.raises(RuntimeError, match="StopIteration"):
        ttr.write_dataset(map(lambda n: {"id": next(iter([n] * (n != 3)))}, range(9)), tmp_path / "data")  # noqa: C417
    assert not list(tmp_path.iterdir())
