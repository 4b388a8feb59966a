"""`with_columns` and `split(by=)`."""

import pickle
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from support import ID, ids_of, plain, write
from view_support import documents_of, samples, write_shards

import torch_tfrecord as ttr

COMMON = ID | {"steps": {"time": ttr.VarLenFeature("int64")}}
EXTRA = {
    "score": ttr.FixedLenFeature((), "float32"),
    "pair": ttr.FixedLenFeature((2,), "int32"),
    "word": ttr.FixedLenFeature((), "str"),
    "tokens": ttr.VarLenFeature("int64"),
    "steps/action": ttr.VarLenFeature("float32", shape=(2,)),
    "steps/said": ttr.VarLenFeature("bytes"),
}
EVERYTHING = ID | {name: spec for name, spec in EXTRA.items() if "/" not in name}
EVERYTHING["steps"] = COMMON["steps"] | {"action": EXTRA["steps/action"], "said": EXTRA["steps/said"]}


def stored(folder, compression=None):
    records = [
        {
            "id": n,
            "score": n / 4,
            "pair": [n, -n],
            "word": f"wörd {n % 6}",
            "tokens": tokens,
            "steps": {
                "time": list(range(n % 4)),
                "action": np.full((n % 4, 2), n) + np.arange(n % 4)[:, None],
                "said": [b"\0" * n] * (n % 4),
            },
        }
        for n, tokens in enumerate(documents_of([3, 0, 200, 5, 1] * 6))
    ]
    return ttr.TFRecordMapDataset(write_shards(folder, records, EVERYTHING, 3, compression), EVERYTHING)


USES = {
    "samples": lambda ds: ds,
    "batches": lambda ds: ds.shuffle(seed=0).batch(4),
    "select": lambda ds: ds.select(
        (ds.column("score") > 1) & (ds.lengths("tokens") > 1) & (ds.lengths("word") == 7)
    ),
    "windows": lambda ds: ds.windows({"steps": [-1, 0, 1], "steps/time": "last"}, edges="zero").batch(5),
    "packs": lambda ds: ds.pack({"tokens": 8}, overflow="split", separator=1),
    "packs of both": lambda ds: ds.pack({"steps/time": 8, "steps/action": 8}),
    "buckets": lambda ds: ds.batch_by_length("tokens", budget=400),
    "split": lambda ds: ds.split([0.5, 0.5], by="word")[0],
    "concatenate": lambda ds: ttr.concatenate([ds.skip(5), ds.take(3)]).windows({"steps/action": [0, 1]}),
}


@pytest.mark.parametrize("kind", ["arrays", "dataset"])
@pytest.mark.parametrize("part", ["all", "picked", "joined", "gzip"])
def test_added_fields_act_as_stored_ones(tmp_path, kind, part):
    whole = stored(tmp_path / "data", "gzip" if part == "gzip" else None)
    if part != "all":
        whole = (
            ttr.concatenate([whole.skip(20), whole.take(9)])
            if part == "joined"
            else whole.select(range(28, 3, -1))
        )
    if kind == "arrays":
        added = whole.with_features(COMMON).with_columns({name: whole.column(name) for name in EXTRA})
    else:
        other = whole.map(lambda each: {name: each[name] for name in EVERYTHING if name != "id"})
        added = whole.with_features(COMMON).with_columns(other.cache(tmp_path / "cache"))
    assert isinstance(added, ttr.MapDataset)
    for name, use in USES.items():
        assert samples(use(added)) == samples(use(whole)) != [], name
    for name in EXTRA:
        assert added.column(name).tolist() == whole.column(name).tolist()


def test_it_replaces_fields_and_keeps_their_padding(tmp_path):
    dataset = stored(tmp_path).with_features(ID | {"tokens": ttr.VarLenFeature("int64", pad=-1)}).take(2)
    replaced = dataset.with_columns({"tokens": [[7], [8, 9]], "id": [5, 6]}).with_columns(
        {"id": np.int8([1, 2])}
    )
    batch = next(iter(replaced.batch(2)))
    assert plain(batch) == {"id": [1, 2], "tokens": [[7, -1], [8, 9]]} and batch["id"].dtype == torch.int8
    assert samples(replaced.with_features(["score", "tokens"]))[1] == {
        "score": 0.25,
        "tokens": [8, 9],
        "id": 2,
    }


def test_rows_line_up_with_the_unshuffled_records(tmp_path):
    shuffled = stored(tmp_path).with_features(ID).split([0.5, 0.5])[0].shuffle(seed=3)
    added = shuffled.with_columns({"double": shuffled.column("id") * 2})
    found = samples(added)
    assert [each["id"] for each in found] == ids_of(shuffled)
    assert all(each["double"] == 2 * each["id"] for each in found)


def test_cifar_takes_other_labels_and_any_dataset_can_be_added(tmp_path):
    np.ones((3, 3073), np.uint8).tofile(tmp_path / "data_batch_1.bin")
    noisy = ttr.CifarBinaryDataset(tmp_path / "data_batch_1.bin").with_columns({"label": [4, 5, 6]})
    assert next(iter(noisy.batch(3)))[1].tolist() == noisy.column("label").tolist() == [4, 5, 6]
    dataset = stored(tmp_path / "data").with_features(ID).take(3)
    for other in [{"x": n} for n in range(3)], dataset.map(lambda each: {"x": int(each["id"])}):
        assert samples(dataset.with_columns(other).batch(3)) == [{"id": [0, 1, 2], "x": [0, 1, 2]}]
        with pytest.raises(TypeError, match="cache"):
            dataset.with_columns(other).column("x")


def test_the_dataset_holds_a_copy_and_a_state_notices_other_values(tmp_path):
    dataset, weights = stored(tmp_path).with_features(ID), np.zeros(30)
    first = dataset.with_columns({"weight": weights})
    state = ttr.Loader(first, 4).state_dict()
    first.column("weight")[:], first[0]["weight"][...], weights[17] = 2, 2, 1
    assert not first.column("weight").any()
    ttr.Loader(dataset.with_columns({"weight": np.zeros(30)}), 4).load_state_dict(state)
    with pytest.raises(ValueError, match="other data"):
        ttr.Loader(dataset.with_columns({"weight": weights}), 4).load_state_dict(state)


@pytest.mark.slow
def test_large_columns_are_mapped_by_workers(tmp_path, cache_folder):
    embeddings = np.random.default_rng(0).random((30, 1 << 14), np.float32)
    dataset = stored(tmp_path).with_features(ID).with_columns({"embedding": embeddings})
    assert len(pickle.dumps(dataset)) < 30_000
    (batch,) = ttr.Loader(dataset, 30, num_workers=1, multiprocessing_context="spawn")
    assert np.array_equal(batch["embedding"], embeddings)
    shutil.rmtree(cache_folder)
    assert np.array_equal(pickle.loads(pickle.dumps(dataset))[7]["embedding"], embeddings[7])


BOXES = {
    "image": ttr.ImageFeature(8),
    "boxes": ttr.BoxFeature("boxes", follows="image", rows=["labels"]),
    "labels": ttr.VarLenFeature("int64"),
}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ds: ds.with_columns({"x": np.zeros(29)}), ValueError, "each of 30 records.*'x' has 29"),
        (lambda ds: ds.with_columns(ds.skip(1)), ValueError, "each of 30 records.* has 29"),
        (lambda ds: ds.with_columns(ds.shuffle()), ValueError, "before shuffle"),
        (lambda ds: ds.with_columns(np.zeros(30)), TypeError, "names to arrays"),
        (lambda ds: ds.with_columns({"x": 1}), TypeError, "'x'"),
        (lambda ds: ds.with_columns({"x": ["a", None] * 15}), TypeError, "'x'"),
        (lambda ds: ds.with_columns({"steps": np.zeros(30)}), ValueError, "'steps' is a group"),
        (lambda ds: ds.with_columns({"id/x": np.zeros(30)}), ValueError, "'id' is no group"),
        (lambda ds: ds.select([1, 1]).with_columns({"x": [1, 2]}), ValueError, "before the select"),
        (lambda ds: ds.map(dict).with_columns({"x": np.zeros(30)}), ValueError, "before map"),
        (lambda ds: ds.pack({"tokens": 200}).with_columns({}), ValueError, "before windows or pack"),
        (lambda ds: ds.with_features(BOXES).with_columns({"labels": [[1]] * 30}), ValueError, "crop"),
        (
            lambda ds: ds.with_columns({"x": ttr.Ragged(torch.zeros(3), torch.arange(31))}),
            ValueError,
            "offsets",
        ),
        (
            lambda ds: ds.with_columns({"steps/x": [[1]] * 29 + [[]]}).windows({"steps": [0]}),
            ttr.FeatureError,
            "record 0 .*one length",
        ),
        (lambda ds: ds.split([15, 15], by="word"), ValueError, "fractions"),
        (lambda ds: ds.split([0.5, 0.5], by="tokens"), ValueError, "one value for each record"),
        (lambda ds: ds.windows({"tokens": [0]}).split([0.5, 0.5], by="id"), ValueError, "before windows"),
        (lambda ds: ttr.mix([ds], [1]).split([0.5, 0.5], by="id"), ValueError, "before mix"),
    ],
)
def test_bad_input_is_refused_at_once(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(stored(tmp_path))


def groups_of(parts):
    return [set(part.column("patient").tolist()) for part in parts]


def test_a_group_stays_on_its_side_as_data_is_added(tmp_path, engine):
    patients = np.random.default_rng(0).integers(0, 400, 2000)
    write_shards(tmp_path, [{"id": n, "patient": f"p{each}"} for n, each in enumerate(patients)])
    dataset = ttr.TFRecordDataset(tmp_path)
    parts = dataset.split([0.7, 0.2, 0.1], by="patient")
    assert sorted(n for part in parts for n in ids_of(part)) == list(range(2000))
    assert sum(map(len, groups_of(parts))) == len(set(patients))
    assert [part.num_records / 2000 for part in parts] == pytest.approx([0.7, 0.2, 0.1], abs=0.06)
    earlier = dataset.select([*range(300, 0, -1), 5, 5]).shuffle().split([0.7, 0.2, 0.1], by="patient")
    assert all(few < many for few, many in zip(groups_of(earlier), groups_of(parts)))
    assert groups_of(dataset.split([0.7, 0.2, 0.1], by="patient", seed=1)) != groups_of(parts)


def test_a_groups_side_depends_on_its_value_and_not_on_its_type():
    def held_out(values):
        dataset = ttr.from_tensor_slices({"id": np.arange(12), "patient": values})
        return ids_of(dataset.split([0.5, 0.5], by="patient")[1])

    # Users' validation sets depend on these, so they must never change.
    assert (
        held_out(np.arange(12))
        == held_out(np.arange(12, dtype=np.uint8))
        == held_out(np.arange(12.0))
        == [1, 2, 5, 6]
    )
    assert (
        held_out(list("abcdefghijkl"))
        == held_out([bytes([n]) for n in b"abcdefghijkl"])
        == [0, 1, 2, 5, 7, 8, 9]
    )
    with pytest.warns(ttr.TFRecordWarning, match="part [01] is empty"):
        held_out(["one"] * 12)


@pytest.mark.slow
def test_the_data_module_holds_out_whole_groups(tmp_path):
    pytest.importorskip("lightning")
    from torch_tfrecord.lightning import TFRecordDataModule

    write_shards(tmp_path, [{"id": n, "patient": n % 20} for n in range(100)])
    data = TFRecordDataModule(tmp_path, ID, val_size=0.3, split_by="patient")
    train, validation = ids_of(data.train_dataloader()), ids_of(data.val_dataloader())
    assert sorted(train + validation) == list(range(100)) and validation
    assert not {n % 20 for n in train} & {n % 20 for n in validation}
    with pytest.raises(ValueError, match="fraction"):
        TFRecordDataModule(tmp_path, ID, val_size=30, split_by="patient")


def patients(count=2000):
    return ttr.from_tensor_slices({"id": np.arange(count), "patient": np.arange(count) // 2})


def test_a_second_split_by_the_same_field_has_its_own_fractions(tmp_path):
    rest, _ = patients().split([0.9, 0.1], by="patient")
    for whole in rest, ttr.concatenate([rest]), rest.cache(tmp_path / "cache"):
        train, validation = whole.split([0.9, 0.1], by="patient")
        assert 0.07 < len(validation) / len(whole) < 0.13
        assert not set(train.column("patient")) & set(validation.column("patient"))


def test_a_split_by_a_field_that_a_map_may_have_changed_is_refused():
    with pytest.raises(ValueError, match="call split before map"):
        patients().map(dict).split([0.5, 0.5], by="patient")
    expected = len(patients().split([0.5, 0.5], by="patient")[0])
    computed = patients().with_columns(patients().map(lambda sample: {"double": 2 * sample["id"]}))
    for innocent in patients().as_tuple(), computed:
        assert len(innocent.split([0.5, 0.5], by="patient")[0]) == expected


def test_a_group_may_be_a_list_of_one_string(tmp_path):
    path = write(tmp_path / "data", [{"name": f"p{n % 20}"} for n in range(60)])
    datasets = (
        ttr.TFRecordMapDataset(path, {"name": ttr.FixedLenFeature(shape, "str")}) for shape in [(), (1,)]
    )
    assert len({len(each.split([0.5, 0.5], by="name")[0]) for each in datasets}) == 1


def test_floats_that_float32_would_merge_are_refused():
    dates = [20240101.0, 20240102.0]
    with pytest.raises(ValueError, match=r"np.array\(values\)"):
        patients(2).with_columns({"date": dates})
    assert patients(2).with_columns({"date": np.array(dates)}).column("date").tolist() == dates


def test_a_narrower_column_keeps_the_padding(tmp_path):
    path = write(tmp_path / "data", [{"x": [1]}, {"x": [1, 2]}])
    dataset = ttr.TFRecordDataset(path, {"x": ttr.VarLenFeature("int64", pad=-1)})
    (batch,) = dataset.with_columns({"x": [np.int32([3, 4]), np.int32([5])]}).batch(2)
    assert batch["x"].tolist() == [[3, 4], [5, -1]]


def test_added_boxes_beside_a_flip_are_refused(tmp_path):
    path = write(tmp_path / "data", [{"image": bytes(48)}])
    columns = {"boxes": np.ones((1, 4), np.float32), "score": [0.5]}

    def opened(**options):
        return ttr.TFRecordDataset(path, {"image": ttr.RawImageFeature((4, 4, 3), **options)})

    with pytest.raises(ValueError, match="unmoved="):
        opened(flip=True).with_columns(columns)
    for innocent in opened(), opened(flip=True, unmoved=["boxes"]):
        assert set(next(iter(innocent.with_columns(columns)))) == {"image", "boxes", "score"}


def test_a_source_with_new_values_goes_on_in_a_changed_mixture():
    def loader(weight):
        halves = patients(40).split([0.5, 0.5])
        parts = [half.with_columns({"weight": np.full(20, weight)}).shuffle(seed=0) for half in halves]
        return ttr.Loader(ttr.mix(parts, [1, 1], seed=0).repeat(), 4)

    first, second = loader(1.0), loader(2.0)
    seen = ids_of(islice(first, 3))
    with pytest.raises(ValueError, match="strict=False"):
        second.load_state_dict(first.state_dict())
    second.load_state_dict(first.state_dict(), strict=False)
    assert len(set(seen + ids_of(islice(second, 3)))) == 24
