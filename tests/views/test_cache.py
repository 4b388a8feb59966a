"""What `cache` stores, and what it refuses."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from cache_support import contents, numbers, squared, texts, tokenise
from support import ID, ids_of, write
from view_support import TOKENS, samples, write_shards

import torch_tfrecord as ttr


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_text_is_tokenised_once_and_then_packed(tmp_path, compression):
    pipeline = texts(tmp_path / "text", compression=compression).batch(16).map(tokenise)
    expected = [tokens for batch in pipeline for tokens in batch["tokens"]]
    cached = pipeline.cache(tmp_path / "tokens")
    assert isinstance(cached, ttr.MapDataset) and cached.features == TOKENS
    assert [cached[n]["tokens"].tolist() for n in range(len(cached))] == expected
    assert [each["tokens"] for each in samples(ttr.TFRecordDataset(tmp_path / "tokens"))] == expected
    packs = samples(cached.pack({"tokens": 32}, method="concat", seed=None))
    assert [token for pack in packs for token in pack["tokens"] if token] == [
        token for tokens in expected for token in tokens
    ]
    narrow = pipeline.cache(tmp_path / "narrow", {"tokens": ttr.RawFeature((-1,), "uint16")})
    assert narrow[7]["tokens"].dtype == torch.uint16 and samples(narrow) == samples(cached)


def varied(sample):
    n = int(sample["id"])
    return {
        "int": n,
        "float": n / 2,
        "flag": n % 2 == 0,
        "ints": list(range(n % 3)),
        "floats": [n, 0.5],
        "late": [1.5] * (n > 190),
        "text": f"é{n}",
        "bytes": b"\xff\0" * n,
        "words": ["a"] * (n % 2),
        "sentences": [[n] * size for size in range(n % 4)],
        "pairs": [[n, n]] * (n % 3),
        "group": {"double": np.float64(n / 3), "half": torch.full((2,), n, dtype=torch.bfloat16)},
        "picture": torch.full((3, 1 + n % 2, 2 + n % 3), n, dtype=torch.uint8),
        "steps": np.full((n % 4, 2), n, np.int16),
        "rare": np.zeros(2 + (n == 101), np.float32),
    }


def test_samples_keep_their_fields_dtypes_and_shapes(tmp_path, engine):
    pipeline = numbers(tmp_path / "ids", 200).map(varied)
    for _ in range(2):
        cached = pipeline.cache(tmp_path / "cache")
        assert samples(cached) == samples(pipeline)
    sample = cached[5]
    assert list(sample) == list(varied({"id": 5}))
    assert {
        name: str(value.dtype)[6:]
        for name, value in (sample | sample["group"]).items()
        if hasattr(value, "dtype")
    } == {
        **dict.fromkeys(["int", "ints", "sentences", "pairs"], "int64"),
        **dict.fromkeys(["float", "floats", "late", "rare"], "float32"),
        **{"flag": "bool", "double": "float64", "half": "bfloat16", "picture": "uint8", "steps": "int16"},
    }
    batch = next(iter(cached.batch(2)))
    assert batch["floats"].shape == (2, 2) and isinstance(batch["rare"], ttr.Ragged)


def test_fields_keep_their_padding_and_images_stay_images(tmp_path):
    features = {"image": ttr.ImageFeature(4), "tokens": ttr.VarLenFeature("int64", pad=-1)}
    records = [{"image": torch.full((3, 4, 4), 51, dtype=torch.uint8), "tokens": [1] * n} for n in range(4)]
    dataset = ttr.TFRecordDataset(write_shards(tmp_path / "data", records, features), features).as_tuple()
    collate = ttr.Collate("NHWC", scale=1 / 255)
    cached = dataset.cache(tmp_path / "cache")
    assert samples(cached.batch(4, collate_fn=collate)) == samples(dataset.batch(4, collate_fn=collate))


PIPELINES = {
    "filter": lambda ds: ds.filter(lambda sample: sample["id"] % 3 == 0),
    "filter and batch": lambda ds: ds.filter(lambda sample: sample["id"] % 3 == 0).batch(4),
    "filter and drop_last": lambda ds: ds.filter(lambda sample: sample["id"] % 3 == 0).batch(
        4, drop_last=True
    ),
    "filter and take": lambda ds: ds.filter(lambda sample: sample["id"] % 3 == 0).skip(2).take(20),
    "flat_map": lambda ds: ds.flat_map(lambda sample: [sample] * int(sample["id"] % 3)),
    "unbatched": lambda ds: ds.batch(7).flat_map(lambda batch: [{"id": batch["id"].sum()}]),
    "drop_last": lambda ds: ds.batch(7, drop_last=True).map(
        lambda batch: {"id": batch["id"].view(7).flip(0)}
    ),
    "repeat": lambda ds: ds.skip(90).repeat(2).batch(3).take(5),
    "split": lambda ds: ttr.concatenate(ds.split([0.3, 0.7])),
    "windows": lambda ds: ds.with_features(ID | TOKENS).windows({"tokens": [0, 1]}),
    "buckets": lambda ds: ds.batch_by_length("tokens", size=8),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_it_holds_what_a_loop_gives(tmp_path, name):
    write_shards(tmp_path / "data", [{"id": n, "tokens": [n] * (n % 3)} for n in range(100)], ID | TOKENS)
    pipeline = PIPELINES[name](ttr.TFRecordDataset(tmp_path / "data", ID))
    assert (
        ids_of(pipeline.cache(tmp_path / "cache"))
        == ids_of(pipeline)
        == ids_of(pipeline.cache(tmp_path / "cache"))
    )


def test_a_later_call_computes_only_a_few_dozen_samples(tmp_path):
    pipeline = numbers(tmp_path / "ids", 2000).map(partial(squared, log=tmp_path / "log"))
    pipeline.cache(tmp_path / "cache")
    (tmp_path / "log").unlink()
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()}
    assert len(pipeline.cache(tmp_path / "cache")) == 2000
    seen = [int(line.split()[1]) for line in (tmp_path / "log").read_text().splitlines()]
    assert len(seen) <= 64 and min(seen) < 100 and max(seen) > 1900
    assert before == {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()}


def chunked(batch, shift=0):
    """It gives no row for a few records, as a map that joins texts and cuts them into long rows does."""
    ids = (batch["id"] + shift).tolist()
    return {"ids": [ids[start : start + 50] for start in range(0, len(ids) - 49, 50)]}


def is_rare(sample):
    return sample["id"] % 307 == 300


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (
            lambda ds: ds.map(squared),
            lambda ds: ds.map(lambda each: squared(each) | {"square": 0}),
            "function",
        ),
        (lambda ds: ds.map(squared), lambda ds: ds, "function"),
        (lambda ds: ds, lambda ds: ds.map(lambda each: {"id": each["id"].clamp(max=600)}), "function"),
        (lambda ds: ds, lambda ds: ds.map(lambda each: {"id": each["id"].int()}), "function"),
        (
            lambda ds: ds.map(lambda each: {"x": each["id"] / 3}),
            lambda ds: ds.map(lambda each: {"x": each["id"] / 3.001}),
            "function",
        ),
        (lambda ds: ds.filter(lambda each: each["id"] < 300), lambda ds: ds.filter(is_rare), "function"),
        (lambda ds: ds.filter(is_rare), lambda ds: ds.filter(is_rare).map(squared), "function"),
        (
            lambda ds: ds.batch(100).map(chunked),
            lambda ds: ds.batch(100).map(partial(chunked, shift=1)),
            "function",
        ),
        (lambda ds: ds.skip(1), lambda ds: ds.skip(2), "other files or records"),
        (
            lambda ds: ds.filter(bool).take(5),
            lambda ds: ds.filter(bool).take(6),
            "other functions or arguments",
        ),
        (
            lambda ds: ds.with_columns({"x": np.zeros(640)}),
            lambda ds: ds.with_columns({"x": np.arange(640.0) == 333}),
            "other files or records",
        ),
        (
            lambda ds: ttr.from_tensor_slices({"x": np.zeros(5000, bool)}),
            lambda ds: ttr.from_tensor_slices({"x": np.arange(5000) == 333}),
            "other files or records",
        ),
    ],
)
def test_a_stale_result_is_never_served(tmp_path, first, second, cause):
    dataset = numbers(tmp_path / "ids")
    count = len(first(dataset).cache(tmp_path / "cache"))
    for _ in "finished", "killed before its receipt":
        with pytest.raises(ValueError, match=f"{cause}.*delete that folder, or name another"):
            second(dataset).cache(tmp_path / "cache")
        (tmp_path / "cache" / "cache.json").unlink(missing_ok=True)
    assert len(first(dataset).cache(tmp_path / "cache")) == count


def test_floats_may_differ_in_their_last_bits(tmp_path):
    dataset = numbers(tmp_path / "ids", 40)
    for factor in 1, 1 + 2e-7:
        scaled = dataset.map(lambda each, factor=factor: {"x": torch.arange(99) / 7 * each["id"] * factor})
        assert len(scaled.cache(tmp_path / "cache")) == 40


def test_an_edit_of_the_same_size_is_noticed_and_a_copy_is_not(tmp_path):
    def cached(labels, folder):
        if labels is not None:
            write_shards(folder, [{"id": label, "more": bytes(100)} for label in labels], shards=1)
        return ttr.TFRecordDataset(folder, ID).cache(tmp_path / "cache")

    labels = np.arange(1000) % 10
    cached(labels.tolist(), tmp_path / "data")
    assert len(cached(None, shutil.copytree(tmp_path / "data", tmp_path / "copy"))) == 1000
    labels[555] = 9
    with pytest.raises(ValueError, match="files that have changed"):
        cached(labels.tolist(), tmp_path / "data")


RANDOM = {"image": ttr.RawImageFeature((1, 1, 1), key="noise", flip=True)}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ds: ds.repeat(), ValueError, "has no end; call repeat on the result"),
        (lambda ds: ds.shuffle().take(5), ValueError, "is shuffled; call shuffle on the result"),
        (lambda ds: ds.filter(bool).shuffle(9), ValueError, "is shuffled"),
        (lambda ds: ttr.concatenate([ds.shuffle()]), ValueError, "is shuffled"),
        (lambda ds: ttr.mix([ds, ds], [1, 1]), ValueError, "is a mixture; cache each dataset"),
        (lambda ds: ds.map(lambda each, rng: each, rng=True), ValueError, r"map\(rng=True\); call that on"),
        (lambda ds: ds.with_features(RANDOM), ValueError, "crops, flips or windows at random; draw them"),
        (lambda ds: ds.shard(0, 2), ValueError, "one rank's share; call shard on the result"),
        (lambda ds: ds.map(lambda each: {"x": random.random()}), ValueError, "leave random draws"),
        (lambda ds: ds.filter(lambda each: False), ValueError, "no samples"),
        (lambda ds: ds.map(lambda each: each["id"]), TypeError, "dicts or tuples, found Tensor"),
        (lambda ds: ds.map(lambda each: {"x": None}), ttr.FeatureError, "'x'.*NoneType.*features="),
        (lambda ds: ds.batch(4).map(lambda each: each | {"x": 1}), ValueError, "a value for each row"),
        (
            lambda ds: ds.map(lambda each: {"x": each["id"].float() if each["id"] == 77 else each["id"]}),
            ttr.FeatureError,
            "'x'.*float32.*features=",
        ),
        (
            lambda ds: ds.map(lambda each: each | ({"x": 1} if each["id"] == 77 else {})),
            ttr.FeatureError,
            "'x'",
        ),
    ],
)
def test_what_cannot_be_cached_is_refused_with_a_remedy(tmp_path, call, error, message):
    with pytest.raises(error, match=message):
        call(numbers(tmp_path / "ids")).cache(tmp_path / "cache")
    assert not (tmp_path / "cache" / "cache.json").exists()


def test_bad_arguments_and_folders_are_refused(tmp_path):
    dataset, folder = numbers(tmp_path / "ids", 40), tmp_path / "cache"
    with pytest.raises(ValueError, match="holds 'part-00000', which is no part of this cache"):
        dataset.cache(tmp_path / "ids")
    with pytest.raises(ValueError, match=r"features names \['x'\]"):
        dataset.cache(folder, {"x": ttr.VarLenFeature("int64")})
    with ThreadPoolExecutor() as executor, pytest.raises(ValueError, match="not both"):
        dataset.cache(folder, num_workers=1, executor=executor)
    dataset.cache(folder)
    receipt = json.loads((folder / "cache.json").read_text())
    for content, message in [
        ("{", "no sound receipt"),
        (json.dumps(receipt | {"shards": {"../ids/part-00000": 40}}), "no sound receipt"),
        (
            json.dumps(receipt | {"shards": dict.fromkeys(receipt["shards"], 1)}),
            "40 records where its receipt",
        ),
        (json.dumps(receipt | {"version": 2}), "later release"),
    ]:
        (folder / "cache.json").write_text(content)
        with pytest.raises(ValueError, match=message):
            dataset.cache(folder)


def test_a_lost_shard_is_computed_again(tmp_path):
    pipeline = numbers(tmp_path / "ids", 64).map(squared)
    pipeline.cache(tmp_path / "cache")
    whole = contents(tmp_path / "cache")
    (tmp_path / "cache" / min(whole)).unlink()
    assert len(pipeline.cache(tmp_path / "cache")) == 64 and contents(tmp_path / "cache") == whole


def test_a_stage_that_touches_few_records_is_noticed(tmp_path):
    dataset = numbers(tmp_path / "data")
    dataset.cache(tmp_path / "cache")
    with pytest.raises(ValueError, match="other functions"):
        dataset.filter(lambda sample: sample["id"] != 8).cache(tmp_path / "cache")


def test_samples_of_one_record_are_split_only_by_a_field(tmp_path):
    dataset = ttr.from_tensor_slices({"id": np.arange(30), "x": np.ones((30, 4))})
    several = dataset.windows({"x": [0, 1]}), dataset.flat_map(lambda sample: [sample] * 2)
    for number, each in enumerate(several):
        for _ in "computed", "opened":
            with pytest.raises(ValueError, match="by="):
                (cached := each.cache(tmp_path / str(number))).split([0.5, 0.5])
        train, validation = cached.split([0.5, 0.5], by="id")
        assert not set(train.column("id")) & set(validation.column("id"))
    assert len(dataset.map(dict).cache(tmp_path / "one each").split([0.5, 0.5])[0]) == 15


@pytest.mark.parametrize(
    "compute",
    [
        lambda dataset: dataset,
        lambda dataset: dataset.map(lambda sample: {"x": sample["x"].int()}),
        lambda dataset: dataset.batch(1),
    ],
    ids=["as stored", "another dtype", "already padded"],
)
def test_padding_and_its_mask_survive(tmp_path, compute):
    path = write(tmp_path / "data", [{"x": [1, 2]}, {"x": [3, 4, 5, 6]}])
    spec = {"x": ttr.VarLenFeature("int64", shape=(2,), pad=ttr.Pad(-1, mask="is_real"))}
    (batch,) = compute(ttr.TFRecordDataset(path, spec)).cache(tmp_path / "cache").batch(2)
    assert batch["x"].tolist() == [[[1, 2], [-1, -1]], [[3, 4], [5, 6]]]
    assert batch["is_real"].tolist() == [[True, False], [True, True]]


def test_batches_of_nhwc_images_are_not_taken_for_chw(tmp_path):
    path = write(tmp_path / "data", [{"image": bytes(8 * 6 * 3)}] * 4)
    dataset = ttr.TFRecordDataset(path, {"image": ttr.RawImageFeature((8, 6, 3))})
    cached = dataset.batch(2, collate_fn=ttr.collate_nhwc).cache(tmp_path / "cache")
    assert next(iter(cached.batch(2)))["image"].shape == (2, 8, 6, 3)
    with pytest.raises(ValueError, match="must be CHW"):
        next(iter(cached.batch(2, collate_fn=ttr.collate_nhwc)))


def test_narrow_tokens_mix_with_wide_ones(tmp_path):
    wide = texts(tmp_path / "data").batch(50).map(tokenise).cache(tmp_path / "wide")
    narrow = wide.cache(tmp_path / "narrow", {"tokens": ttr.RawFeature((-1,), "uint16")})
    mixture = ttr.mix([each.pack({"tokens": 16}) for each in (wide, narrow)], [1, 1], seed=0)
    assert {batch["tokens"].dtype for batch in mixture.batch(2)} == {torch.int64}
    assert {batch["tokens"].values.dtype for batch in ttr.concatenate([narrow, wide]).batch(7)} == {
        torch.int64
    }
