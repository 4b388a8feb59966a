import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from support import ID, ids_of, plain, write, write_ids
from torch.utils.data import DataLoader, IterableDataset

import torch_tfrecord as ttr


def numbers(count, first=0):
    return ttr.from_tensor_slices({"id": np.arange(first, first + count)})


def sizes_of(batches):
    return [len(batch["id"]) for batch in batches]


@pytest.fixture(params=[None, "gzip"])
def dataset(request, tmp_path):
    return ttr.TFRecordDataset(write_ids(tmp_path, [40, 0, 1, 59], request.param), ID)


class Together(IterableDataset):
    """Several datasets in turn, so that one start of the workers serves them all."""

    def __init__(self, datasets):
        self.datasets = datasets

    def __iter__(self):
        return (
            (number, ids_of([value])) for number, dataset in enumerate(self.datasets) for value in dataset
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "context"), [(0, None), (1, "fork"), (3, "fork"), (1, "spawn"), (3, "spawn")]
)
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_each_record_arrives_exactly_once(workers, context, tmp_path):
    datasets = []
    for compression in None, "gzip":
        for counts in [47], [20, 0, 1, 26]:
            source = ttr.TFRecordDataset(write_ids(tmp_path / str(len(datasets)), counts, compression), ID)
            datasets += [source, source.shuffle(), source.shuffle(8), source.shuffle().batch(5)]
    seen = [[] for _ in datasets]
    for number, ids in DataLoader(
        Together(datasets), None, num_workers=workers, multiprocessing_context=context
    ):
        seen[number] += ids
    assert [sorted(ids) for ids in seen] == [list(range(47))] * len(datasets)


def test_select_take_and_skip_count_over_the_whole_dataset(dataset):
    assert ids_of(dataset.select([5, -1, 5])) == [5, 99, 5]
    assert ids_of(dataset.select(slice(10, 0, -5))) == [10, 5]
    assert sorted(ids_of(DataLoader(dataset.skip(38).take(5), num_workers=2))) == [38, 39, 40, 41, 42]
    assert (dataset.take(1000).num_records, dataset.skip(1000).num_records) == (100, 0)
    assert sorted(ids_of(dataset.select([70, 3, 41]).shuffle())) == [3, 41, 70]
    assert len(set(ids_of(dataset.shuffle(16).take(30).batch(4)))) == 30
    with pytest.raises(IndexError):
        dataset.select([100])
    with pytest.raises(TypeError):
        dataset.select([0.5, 1.0])


def test_split(dataset):
    parts = dataset.split([0.7, 0.2, 0.1], seed=1)
    members = [sorted(ids_of(part)) for part in parts]
    assert list(map(len, members)) == [70, 20, 10]
    assert sorted(n for part in members for n in part) == list(range(100))
    assert members[2] != list(range(90, 100))
    assert members == [sorted(ids_of(part)) for part in numbers(100).split([70, 20, 10], seed=1)]
    train = dataset.shuffle().split([70, 20, 10], seed=1)[0]
    first, second = ids_of(train), ids_of(train)
    assert first != second and sorted(first) == sorted(second) == members[0]
    with pytest.raises(ValueError, match="add up"):
        dataset.split([50, 40])


@pytest.mark.parametrize("buffer_size", [None, 10])
def test_the_order_is_a_function_of_seed_and_epoch(buffer_size, dataset):
    shuffled = dataset.shuffle(buffer_size, seed=1)
    epochs = [ids_of(shuffled) for _ in range(3)]
    assert len({*map(tuple, epochs), tuple(ids_of(dataset.shuffle(buffer_size, seed=2)))}) == 4
    shuffled.set_epoch(1)
    assert ids_of(shuffled) == epochs[1]
    assert ids_of(pickle.loads(pickle.dumps(shuffled))) == epochs[2]
    assert ids_of(dataset.shuffle(buffer_size, seed=1).repeat(2).batch(7)) == epochs[0] + epochs[1]


def test_batch_and_repeat():
    ten = numbers(10)
    for dataset, expected in [
        (ten.batch(4), [4, 4, 2]),
        (ten.batch(4, drop_last=True), [4, 4]),
        (ten.repeat(2).batch(8), [8, 8, 4]),
        (ten.batch(8).repeat(2), [8, 2, 8, 2]),
        (ten.batch(4).take(2), [4, 4]),
        (ten.batch(4).take(1).repeat(2), [4, 4]),
        (ten.batch(4).repeat().take(5), [4, 4, 2, 4, 4]),
        (ten.batch(4).repeat(2).take(99), [4, 4, 2] * 2),
        (ten.repeat().batch(7).take(3), [7, 7, 7]),
        (ten.repeat().take(13).batch(7), [7, 6]),
        (ten.repeat(0).batch(3), []),
        (ten.take(0).repeat().batch(3), []),
        (ten.batch(11, drop_last=True).repeat(), []),
    ]:
        assert sizes_of(dataset) == expected
        assert len(dataset) == len(expected)
    assert ids_of(islice(ten.repeat(), 25)) == [*range(10), *range(10), *range(5)]


def test_lengths(dataset):
    with pytest.raises(TypeError, match=r"num_records.*batch.*Loader"):
        len(dataset)
    with pytest.raises(TypeError, match="endless"):
        len(dataset.repeat().batch(2))
    assert [len(dataset.shard(rank, 3).batch(8)) for rank in range(3)] == [5, 5, 5]
    assert dataset.shard(0, 3).num_records == 100
    assert repr(dataset.batch(8)).startswith("IterableDataset({'id': int64}, num_records=100, batch_size=8, ")


@pytest.mark.parametrize(
    "build",
    [
        lambda ds: ds.repeat(2).shuffle(),
        lambda ds: ds.batch(2).shuffle(),
        lambda ds: ds.batch(2).batch(2),
        lambda ds: ds.batch(2).skip(1),
        lambda ds: ds.filter(bool).select([0]),
        lambda ds: ds.filter(bool).shuffle(),
        lambda ds: ds.shuffle().take(5).split([3, 2]),
    ],
)
def test_an_impossible_order_names_a_possible_one(build):
    with pytest.raises(ValueError, match=r"before|order is"):
        build(numbers(10))


def test_map_style_stays_map_style(tmp_path):
    source = ttr.TFRecordMapDataset(write_ids(tmp_path, [3, 4]), ID)
    dataset = source.skip(1).map(lambda sample: {"id": sample["id"] * 10}).as_tuple("id").with_ids()
    assert not isinstance(dataset, IterableDataset)
    assert (len(dataset), plain(dataset[-1])) == (6, (6, (60,)))
    assert sorted(ids.item() for ids, _ in DataLoader(dataset, shuffle=True)) == [1, 2, 3, 4, 5, 6]
    assert dataset.locate(4)[:2] == (str(tmp_path / "part-00001"), 1)
    assert dataset.locate(4).offset == (tmp_path / "part-00001").stat().st_size // 4
    with pytest.raises(IndexError):
        dataset[6]


def test_tuples_and_ids_keep_the_fast_path(dataset, monkeypatch):
    monkeypatch.delattr("torch_tfrecord._engine.running.items.to_samples")
    ids, (values,) = next(iter(ttr.Loader(dataset.shuffle().as_tuple("id").with_ids().batch(9).map(tuple))))
    assert ids.equal(values)
    with pytest.raises(KeyError, match="'label'"):
        dataset.as_tuple("label")


def test_a_subclass_is_not_bypassed(tmp_path):
    class Doubled(ttr.TFRecordMapDataset):
        def __getitem__(self, index):
            return {"id": super().__getitem__(index)["id"] * 2}

    dataset = Doubled(write_ids(tmp_path, 3), ID)
    for values in dataset, DataLoader(dataset, 2), ttr.Loader(dataset, 2), dataset.batch(2), dataset.take(3):
        assert ids_of(values) == [0, 2, 4]


def test_stop_iteration_in_a_map_does_not_end_the_epoch():
    dataset = numbers(5).shuffle().map(lambda sample: next(iter(())))
    for values in (
        dataset,
        dataset.batch(2),
        ttr.Loader(dataset, 2),
        numbers(5).batch(2).map(lambda _: next(iter(()))),
    ):
        with pytest.raises(RuntimeError):
            list(values)


def draw(sample, rng):
    return {"id": sample["id"], "draws": [*sample.get("draws", []), rng.random()]}


def test_map_rng_is_keyed_by_seed_epoch_and_record():
    def draws(values):
        return {int(sample["id"]): tuple(sample["draws"]) for sample in values}

    def make(seed=0):
        return numbers(9).shuffle(seed=seed).map(draw, rng=True).map(draw, rng=True)

    dataset = make()
    first, second, other = draws(dataset), draws(dataset), draws(make(1))
    assert len({x for each in (first, second, other) for pair in each.values() for x in pair}) == 54
    assert draws(DataLoader(make(), None, num_workers=2)) == draws(make().filter(bool)) == first


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_crops_follow_the_epoch_on_every_path(workers, tmp_path):
    features = {"x": ttr.RawImageFeature((8, 8, 3), crop=ttr.RandomCrop(2), flip=True), **ID}
    image = np.random.default_rng(0).integers(0, 255, (8, 8, 3))
    path = write(tmp_path / "data", [{"x": image, "id": n} for n in range(12)], features)

    def epochs(loader):
        return [
            {int(n): x.tolist() for batch in loader for n, x in zip(batch["id"], batch["x"])}
            for _ in range(2)
        ]

    expected = epochs(ttr.Loader(ttr.TFRecordDataset(path, features).shuffle(seed=0), 5))
    assert expected[0] != expected[1] and expected[0][0] != expected[0][1]
    unshuffled = ttr.TFRecordDataset(path, features)
    unshuffled.set_epoch(0)  # So that `mapped`, an equal pipeline, does not get the next default seed.
    assert epochs(DataLoader(unshuffled, 4, num_workers=workers)) == expected
    mapped = ttr.TFRecordMapDataset(path, features)
    assert epochs(DataLoader(mapped, 3, shuffle=True, num_workers=workers)) == expected
    mapped.set_epoch(1)
    first, again = epochs(DataLoader(mapped, 3, num_workers=workers))
    assert first == expected[1] != again


def is_even(sample):
    return sample["id"] % 2 == 0


def twice(sample):
    return [sample, sample]


@pytest.mark.slow
def test_filter_and_flat_map(dataset):
    stream = dataset.filter(is_even).flat_map(twice).shuffle(16)
    expected = sorted([*range(0, 100, 2)] * 2)
    first, second = ids_of(stream), ids_of(stream)
    assert first != second and sorted(first) == sorted(second) == expected
    for loader in (
        ttr.Loader(stream, 8),
        ttr.Loader(stream, 8, num_workers=2),
        DataLoader(stream, 8, num_workers=2),
    ):
        assert sorted(ids_of(loader)) == expected
    assert sizes_of(stream.batch(30, drop_last=True)) == [30] * 3
    assert ids_of(dataset.filter(is_even).skip(1).take(2).repeat(2)) == [2, 4, 2, 4]
    assert list(dataset.filter(lambda _: False).repeat()) == []
    assert stream.num_records is None
    with pytest.raises(TypeError):
        len(ttr.Loader(stream, 8))


def test_a_filter_on_several_ranks(dataset):
    with pytest.raises(ValueError, match=r"endless repeat.*keep"):
        list(dataset.shard(0, 2).filter(is_even))
    kept = [ids_of(dataset.shard(rank, 3, remainder="keep").filter(is_even)) for rank in range(3)]
    assert sorted(n for ids in kept for n in ids) == list(range(0, 100, 2))
    for rank in range(2):  # One rank's share holds nothing that passes.
        endless = dataset.shard(rank, 2).repeat().filter(lambda sample: sample["id"] < 3)
        assert ids_of(endless.batch(2).take(6)) == [0, 1, 2] * 2


def test_mix(dataset):
    mixed = ttr.mix([dataset.shuffle(), numbers(7, 1000), numbers(0)], [3, 1, 0], num_records=60, seed=1)
    first, second = ids_of(mixed.batch(16).repeat(2))[:60], ids_of(mixed.batch(16).repeat(2))[60:]
    assert first == ids_of(mixed) and second == ids_of(ttr.Loader(mixed, 7))
    assert [n for n in first + second if n >= 1000] == [1000 + n % 7 for n in range(30)]
    assert [n for n in first + second if n < 1000] == ids_of(dataset.shuffle())[:90]
    shards = [ids_of(mixed.shard(rank, 4).batch(4)) for rank in range(4)]
    assert Counter(n for ids in shards for n in ids) == Counter(first)
    assert ttr.mix([dataset, numbers(7)], [1, 1]).num_records == 107
    with pytest.raises(ValueError, match="after mix"):
        ttr.mix([dataset.repeat()], [1])


def test_a_long_mix_keeps_its_proportions():
    ids = np.array(
        ids_of(ttr.mix([numbers(10**5), numbers(10**5, 10**6)], [0.9, 0.1], num_records=10_000).batch(999))
    )
    assert ids[ids < 10**6].tolist() == list(range(9000))
    assert 50 < (ids[:1000] >= 10**6).sum() < 150


def test_returned_tensors_are_yours_to_keep(tmp_path, engine):
    features = {"x": ttr.RawFeature((50_000,), "uint8"), "y": ttr.VarLenFeature("int64")}
    path = write(tmp_path / "data", [{"x": np.full(50_000, n), "y": [n]} for n in range(64)], features)
    dataset = ttr.TFRecordDataset(path, features)
    for _ in range(2):
        rows = [(batch["x"][1, :5], batch["y"].values[1:2]) for batch in ttr.Loader(dataset, 4)]
        assert plain(rows) == [([n] * 5, [n]) for n in range(1, 64, 4)]
        for x, y in rows:
            x.zero_(), y.zero_()
    assert len(pickle.dumps(next(iter(dataset)))) < 55_000


def test_from_tensor_slices(tmp_path):
    array, tensor = np.arange(12.0).reshape(6, 2), torch.arange(6)
    dataset = ttr.from_tensor_slices(({"a": array, "text": [b"a\0"] * 6}, tensor, [0.5] * 6))
    assert plain(dataset[1]) == ({"a": [2, 3], "text": b"a\0"}, 1, 0.5)
    assert "{'a': float64[2], 'text': object}, int64, float32" in repr(dataset)
    dataset[1][0]["a"].zero_(), dataset[1][1].zero_()
    array[1, 0] = -1
    assert plain(dataset[1][:2]) == ({"a": [-1, 3], "text": b"a\0"}, 1)
    np.save(tmp_path / "big.npy", np.arange(10**6, dtype=">i4"))
    stored = pickle.dumps(ttr.from_tensor_slices(np.load(tmp_path / "big.npy", mmap_mode="r")[10::2]))
    assert len(stored) < 10_000 and pickle.loads(stored)[1] == 12
    for bad in (array, tensor[:5]), (), 3:
        with pytest.raises(ValueError):
            ttr.from_tensor_slices(bad)


def test_other_overrides_are_honoured_or_refused(tmp_path):
    class Tail(ttr.TFRecordMapDataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return super().__getitem__(index + 3)

    class Own(ttr.TFRecordDataset):
        def __iter__(self):
            yield from super().__iter__()

    tail = Tail(write_ids(tmp_path, 5), ID)
    assert ids_of(tail) == ids_of(ttr.Loader(tail, 4)) == [3, 4]
    assert tail.take(1).features == ID
    for use in lambda dataset: dataset.batch(2), ttr.Loader:
        with pytest.raises(TypeError, match=r"bypass Own\.__iter__"):
            use(Own(tmp_path, ID))


def test_a_mixture_cannot_be_split():
    with pytest.raises(ValueError, match="before mix"):
        ttr.mix([numbers(9)], [1]).split([5, 4])


@pytest.mark.slow
def test_a_rare_record_does_not_end_an_endless_stream():
    rare = numbers(12).shuffle().filter(lambda sample: sample["id"] == 3).repeat().shard(0, 8)
    assert ids_of(islice(rare, 60)) == [3] * 60


def test_a_take_after_batch_leaves_the_same_records_on_any_ranks():
    taken = numbers(41).shuffle(8).batch(3).take(4)
    found = [sorted(n for r in range(ranks) for n in ids_of(taken.shard(r, ranks))) for ranks in (1, 2, 4)]
    assert found[0] == found[1] == found[2]


def test_ranks_trade_records_even_within_one_block(tmp_path):
    part = ttr.TFRecordDataset(write_ids(tmp_path, 40, "gzip"), ID).shuffle().shard(0, 2)
    assert len({frozenset(ids_of(part)) for _ in range(4)}) > 1


def test_objects_in_slices_are_copied():
    dataset = ttr.from_tensor_slices([{"a": 1}])
    dataset[0]["a"] = 2
    assert dataset[0] == {"a": 1}
