"""`pack`, against what plain Python makes of the same documents."""

import itertools
import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plain
from view_support import TOKENS, documents_of, flip_byte, samples, write_documents, write_shards

import torch_tfrecord as ttr
from torch_tfrecord import _native


def segments_of(pack, name="tokens", pad=0):
    """The pack's segments by id, after checking its form."""
    found, at = {}, 0
    for number, run in itertools.groupby(pack[f"{name}_segment_ids"]):
        size = len(list(run))
        assert pack[f"{name}_positions"][at : at + size] == list(range(size))
        assert number > max(found, default=0) if number else pack[name][at:] == [pad] * size
        found |= {number: pack[name][at : at + size]} if number else {}
        at += size
    return found


def cut(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 30) | st.sampled_from([300, 700]), max_size=25),
    st.integers(1, 24),
    st.sampled_from(["split", "truncate", "drop", "concat"]),
    st.sampled_from([None, -5]),
    st.sampled_from([None, 0, 3]),
    st.sampled_from([None, "gzip"]),
)
def test_packs_hold_each_document_once(lengths, size, way, separator, seed, compression):
    with tempfile.TemporaryDirectory() as folder:
        documents = write_documents(Path(folder), lengths, compression=compression)
        options = {"method": way} if way == "concat" else {"overflow": way}
        dataset = ttr.TFRecordDataset(folder, TOKENS)
        packs = dataset.pack({"tokens": size}, separator=separator, pad=-1, seed=seed, **options)
        found = samples(packs)
    assert len(found) == packs.num_records
    rows = [list(segments_of(pack, pad=-1).values()) for pack in found]
    segments = [segment for row in rows for segment in row]
    whole = [tokens + [separator] * bool(separator) for tokens in documents if tokens]
    if way == "concat":
        stream = [token for segment in segments for token in segment]
        assert len(found) == -(-len(stream) // size)
        assert seed is not None or stream == [token for tokens in whole for token in tokens]
        for tokens in whole:
            assert stream[(at := stream.index(tokens[0])) : at + len(tokens)] == tokens
        ends = {*itertools.accumulate(map(len, segments))} - {*range(size, len(stream), size)}
        assert len(stream) == sum(map(len, whole)) and len(ends) <= len(whole) <= len(segments)
        return
    expected = {
        "split": [part for tokens in whole for part in cut(tokens, size)],
        "truncate": [tokens[:size] for tokens in whole],
        "drop": [tokens for tokens in whole if len(tokens) <= size],
    }[way]
    assert sorted(segments) == sorted(expected)
    rooms = []
    for length in sorted(map(len, expected), reverse=True):
        best = min((room for room in rooms if room >= length), default=None)
        if best is not None:
            rooms.remove(best)
        rooms.append((size if best is None else best) - length)
    assert sorted(size - sum(map(len, row)) for row in rows) == sorted(rooms)


@pytest.mark.parametrize("method", ["fit", "concat"])
def test_engines_make_the_same_packs(tmp_path, monkeypatch, method):
    rng = np.random.default_rng(0)
    features = {"x": ttr.VarLenFeature("int32"), "y": ttr.VarLenFeature("float32", shape=(2,))}
    sizes = rng.integers(0, 40, (400, 2))[:, [0, int(method == "fit")]]
    write_shards(tmp_path / "a", [{"x": np.arange(x), "y": np.ones((y, 2))} for x, y in sizes], features)
    options = {"separator": {"x": 7, "y": [1, 2]}, "first": {"y": -1}, "pad": {"x": 9}, "method": method}

    def packs(cache):
        monkeypatch.setenv("TORCH_TFRECORD_CACHE", str(tmp_path / cache))
        return samples(ttr.TFRecordDataset(tmp_path / "a", features).pack({"x": 64, "y": 64}, **options))

    first = packs("native")
    monkeypatch.setattr(_native, "core", None)
    assert packs("portable") == first


def test_labels_are_cut_with_their_tokens_and_begin_with_first(tmp_path, engine):
    write_documents(tmp_path, [3, 11, 2, 400])
    features = {**TOKENS, "labels": ttr.VarLenFeature("int64", key="tokens")}
    packs = ttr.TFRecordMapDataset(tmp_path, features).pack(
        {"tokens": 8, "labels": 8}, overflow="split", first={"labels": -100}, pad={"labels": -100}
    )
    batch = next(iter(packs.batch(len(packs))))
    is_ignored = (batch["tokens_positions"] == 0) | (batch["tokens_segment_ids"] == 0)
    assert torch.equal(batch["labels"], batch["tokens"].masked_fill(is_ignored, -100))
    assert torch.equal(batch["labels_segment_ids"], batch["tokens_segment_ids"])
    assert plain(packs[-1]) == {name: rows[-1] for name, rows in plain(batch).items()}


def test_raw_tokens_and_feature_lists_pack(tmp_path, engine):
    features = {
        "a": {"raw": ttr.RawFeature((-1,), "uint16")},
        "list": ttr.FeatureList(ttr.FixedLenFeature((), "int64")),
    }
    documents = documents_of([3, 5, 1, 4])
    write_shards(
        tmp_path, [{"a": {"raw": np.uint16(tokens)}, "list": tokens} for tokens in documents], features
    )
    for pack in ttr.TFRecordDataset(tmp_path, features).pack({"a/raw": 6, "list": 6}):
        assert pack["a"]["raw"].dtype == torch.uint16
        assert segments_of(plain(pack["a"]), "raw") == segments_of(plain(pack), "list") != {}


def test_seed_chooses_the_packs_and_shuffle_only_orders_them(tmp_path):
    write_documents(tmp_path, np.random.default_rng(0).integers(1, 20, 300))
    dataset = ttr.TFRecordDataset(tmp_path, TOKENS)
    packs = dataset.pack({"tokens": 32})
    after = packs.shuffle(seed=4)
    epochs = [[pack["tokens"] for pack in samples(after)] for _ in range(2)]
    assert epochs[0] != epochs[1] and sorted(epochs[0]) == sorted(epochs[1])
    assert [pack["tokens"] for pack in samples(dataset.shuffle(seed=4).pack({"tokens": 32}))] == epochs[0]
    assert sorted(pack["tokens"] for pack in samples(dataset.pack({"tokens": 32}, seed=1))) != sorted(
        epochs[0]
    )
    number, pack = next(iter(after.with_ids()))
    record = int(np.flatnonzero([row[0] == pack["tokens"][0] for row in dataset.column("tokens")])[0])
    assert after.locate(number) == dataset.locate(record)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fit", "concat"])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_more_records_than_one_group(tmp_path, method, compression):
    lengths = np.random.default_rng(0).integers(1, 9, 70_000)
    with ttr.TFRecordWriter(tmp_path / "a", TOKENS, compression=compression) as writer:
        for number, length in enumerate(lengths):
            writer.write({"tokens": np.full(length, number + 1)})
    packs = ttr.TFRecordDataset(tmp_path / "a", TOKENS).pack({"tokens": 64}, method=method)
    tokens = torch.cat([batch["tokens"] for batch in ttr.Loader(packs.shuffle(), batch_size=512)])
    counts = tokens.flatten().bincount().numpy()
    assert (counts[1:] == lengths).all() and counts[0] < (64 if method == "concat" else tokens.numel() / 100)


def test_damage_after_the_scan_names_its_record_or_becomes_padding(tmp_path, engine):
    documents = [[n, 60 + n, 61 + n] for n in range(1, 7)]
    write_shards(tmp_path, [{"tokens": tokens} for tokens in documents], TOKENS, shards=1)
    strict, lenient = (
        ttr.TFRecordDataset(tmp_path, TOKENS, on_error=choice).pack({"tokens": 9}, seed=None)
        for choice in ("raise", "skip")
    )
    flip_byte(tmp_path / "part-00000", bytes(documents[4]))
    with pytest.raises(ttr.CorruptRecordError, match="record 4 at"):
        list(strict)
    with pytest.warns(UserWarning, match="Skipped"):
        found = [list(segments_of(pack).values()) for pack in samples(lenient)]
    assert found == [documents[:3], [documents[3], documents[5]]] and lenient.skipped == 1

    with pytest.warns(UserWarning, match="record 4 at"):
        rescanned = ttr.TFRecordDataset(tmp_path, TOKENS, on_error="skip").pack(
            {"tokens": 1}, method="concat", separator=0
        )
    assert rescanned.num_records == 20 and rescanned.skipped == 1


@pytest.mark.parametrize(
    ("lengths", "options", "error", "message"),
    [
        ({"x": 4}, {}, ttr.FeatureError, "record 1 at .* at most 4 items to pack, found 5; pass overflow"),
        ({"x": 5}, {"separator": 1}, ttr.FeatureError, "found 6 with the separator"),
        ({"x": 4, "y": 4}, {"method": "concat"}, ttr.FeatureError, "record 1 at .*'x': 5, 'y': 1"),
        ({"x": 4, "y": 8}, {"overflow": "split"}, ValueError, "need one length"),
        ({"x": 8, "y": 8}, {"separator": 1}, ValueError, "must be a dict by field"),
        ({"x": 8}, {"first": {"z": 1}}, ValueError, r"first names \['z'\]"),
        ({"x": 8}, {"pad": -100}, ValueError, "pad=-100 does not suit 'x'"),
        ({"x": 0}, {}, ValueError, "from 1 to"),
        ({"x": 8}, {"method": "best"}, ValueError, "method must be"),
        ({"z": 8}, {}, ttr.FeatureError, "'z'"),
        ({"word": 8}, {}, TypeError, "sequences of numbers"),
        (8, {}, TypeError, "a length for each field"),
    ],
)
def test_bad_input_is_refused_at_once(tmp_path, lengths, options, error, message):
    features = {
        "x": ttr.VarLenFeature("uint8"),
        "y": ttr.VarLenFeature("int64"),
        "word": ttr.VarLenFeature("str"),
    }
    write_shards(tmp_path, [{"x": [1] * n, "y": [1], "word": ["a"]} for n in (1, 5)], features, shards=1)
    with pytest.raises(error, match=message):
        ttr.TFRecordDataset(tmp_path, features).pack(lengths, **options)


def test_source_and_target_of_a_translation_corpus(corpus):
    features = dict.fromkeys(["source_id", "target_id"], ttr.VarLenFeature("int64"))
    dataset = ttr.TFRecordDataset(corpus / "tokens-lingvo", features)
    pairs = []
    for pack in samples(dataset.pack({"source_id": 256, "target_id": 256})):
        sources, targets = segments_of(pack, "source_id"), segments_of(pack, "target_id")
        assert list(sources) == list(targets) == list(range(1, len(sources) + 1))
        pairs += zip(sources.values(), targets.values())
    assert sorted(pairs) == sorted((each["source_id"], each["target_id"]) for each in samples(dataset))


@pytest.mark.slow
def test_packs_have_the_form_of_grains(tmp_path):
    documents = [[1, 2, 3], [4, 5], [6]]
    features = {"x": ttr.VarLenFeature("int64")}
    dataset = ttr.TFRecordDataset(
        ttr.write_dataset([{"x": each} for each in documents], tmp_path / "data"), features
    )
    (ours,) = dataset.pack({"x": 8}, seed=None)
    if not find_spec("grain"):
        pytest.skip("grain is not installed")
    script = f"""
import json, grain, numpy as np
source = grain.MapDataset.source([{{"x": np.array(each)}} for each in {documents}]).to_iter_dataset()
(pack,) = grain.experimental.FirstFitPackIterDataset(source, length_struct={{"x": 8}}, num_packing_bins=1)
print(json.dumps({{name: values.tolist() for name, values in pack.items()}}))
"""
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    # Grain leaves the positions at 0 throughout the padding, where ours count on as in a segment.
    theirs["x_positions"][-1] = 1
    assert {name: values.tolist() for name, values in ours.items()} == theirs


LABELLED = dict.fromkeys(["ids", "labels"], ttr.VarLenFeature("int64"))


def labelled(folder, pairs, **options):
    write_shards(folder, [{"ids": ids, "labels": labels} for ids, labels in pairs], LABELLED, shards=1)
    return ttr.TFRecordDataset(folder, LABELLED, **options)


@pytest.mark.parametrize(
    ("options", "padding"),
    [
        ({"first": {"labels": -100}}, (0, -100)),
        ({"first": {"labels": -100}, "pad": 0}, (0, -100)),
        ({"first": {"labels": -1}, "pad": {"ids": 3}}, (3, -1)),
        ({"first": {"labels": -100}, "pad": {"labels": 0}}, (0, 0)),
        ({"first": {"ids": 1, "labels": 1}}, (0, 0)),
    ],
)
def test_labels_are_padded_with_a_negative_first(tmp_path, options, padding):
    (pack,) = labelled(tmp_path, [([5, 6], [5, 6])]).pack({"ids": 4, "labels": 4}, **options)
    assert (pack["ids"][-1], pack["labels"][-1]) == padding


@pytest.mark.parametrize("method", ["fit", "concat"])
def test_empty_records_get_no_separator(tmp_path, method):
    dataset = labelled(tmp_path, [([], []), ([1, 2], [1, 2]), ([], []), ([3], [3])])
    (pack,) = samples(dataset.pack({"ids": 6}, separator=9, seed=None, method=method))
    assert pack["ids"] == [1, 2, 9, 3, 9, 0]


def test_a_record_that_is_empty_in_one_field_keeps_its_segment_in_both(tmp_path):
    dataset = labelled(tmp_path, [([], [4]), ([1, 2], [3])])
    (pack,) = samples(dataset.pack({"ids": 4, "labels": 4}, separator={"ids": 9, "labels": 9}, seed=None))
    assert (pack["ids_segment_ids"], pack["labels_segment_ids"]) == ([1, 2, 2, 2], [1, 1, 2, 2])


def test_a_record_that_would_shift_its_neighbours_labels_is_refused(tmp_path):
    pairs = [([n, n], [n] * (1 if n == 7 else 2)) for n in range(1, 21)]
    dataset, lengths = labelled(tmp_path, pairs), {"ids": 8, "labels": 8}
    with pytest.raises(ttr.FeatureError, match=r"record 6 .*different lengths.*'ids': 2, 'labels': 1"):
        dataset.pack(lengths)
    sound = dataset.select(dataset.lengths("ids") == dataset.lengths("labels"))
    with pytest.raises(ValueError, match="give both a separator"):
        sound.pack(lengths, separator={"ids": 99})
    with pytest.warns(ttr.TFRecordWarning, match="record 6"):
        skipping = ttr.TFRecordDataset(tmp_path, LABELLED, on_error="skip").pack(lengths)
    for packs in sound.pack(lengths), skipping:
        assert [pack["ids"] == pack["labels"] for pack in samples(packs)] == [True] * 5
    assert dataset.pack({"ids": 8, "labels": 9}).num_records == 5


def test_sources_and_targets_may_differ_in_length(tmp_path):
    dataset = labelled(tmp_path, [([1] * 2, [1] * (2 + (n % 3 == 0))) for n in range(30)])
    packs = samples(dataset.pack({"ids": 8, "labels": 8}, separator={"labels": 1}))
    assert sum(sum(pack["labels"]) for pack in packs) == 100


@pytest.mark.parametrize("options", [{"first": {"labels": -100}}, {"pad": {"labels": -100}}])
def test_truncation_leaves_out_a_record_that_keeps_no_label(tmp_path, engine, options):
    pairs = [([n] * (n + 2), [-100] * n + [n, n]) for n in (4, 20, 7, 8, 3)]
    with pytest.warns(ttr.TFRecordWarning, match="leaves out 2 records"):
        packs = labelled(tmp_path, pairs).pack({"ids": 8, "labels": 8}, overflow="truncate", **options)
    assert sorted(max(pack["labels"]) for pack in samples(packs)) == [3, 4, 7]
    unlabelled = ttr.TFRecordDataset(tmp_path, LABELLED).pack({"ids": 8}, overflow="truncate", pad=-1)
    assert unlabelled.num_records == 5


@pytest.mark.filterwarnings("ignore::torch_tfrecord.TFRecordWarning")
@pytest.mark.parametrize("seed", [0, None])
def test_a_state_moves_to_a_store_only_with_the_same_packs(tmp_path, seed):
    write_documents(tmp_path, [n % 9 + 1 for n in range(2000)], shards=1)
    url = f"memory://{tmp_path.name}/part"
    fsspec.filesystem("memory").pipe(url, (tmp_path / "part-00000").read_bytes())
    places = [ttr.TFRecordDataset(place, TOKENS).pack({"tokens": 64}, seed=seed) for place in (tmp_path, url)]
    for here, there in places, places[::-1]:
        before, after = ttr.Loader(here, 4), ttr.Loader(there, 4)
        before.set_epoch(0)
        seen = samples(itertools.islice(before, 5))
        if seed is None:
            after.load_state_dict(before.state_dict())
            before.set_epoch(0)
            assert seen + samples(after) == samples(before)
        else:
            with pytest.raises(ValueError, match="other data"):
                after.load_state_dict(before.state_dict())


@pytest.mark.filterwarnings("ignore:pack leaves out")
@pytest.mark.parametrize(
    ("view", "digest", "batch", "still_to_come"),
    [
        (
            lambda ds: ds.pack({"ids": 10}, separator=99).shuffle(seed=0).batch(4),
            "17ba4249661164adc22e952fce32bacd",
            4,
            "0 2 4 5 6 7 8 10 11 15 17 19 20 22 24 25 28 29 33 34 37 38 39 99",
        ),
        (
            lambda ds: (
                ds.pack({"ids": 5, "labels": 5}, overflow="truncate", first={"labels": -100})
                .shuffle(seed=0)
                .batch(4)
            ),
            "7e7123e5c6fc2c5250ed9fc291671cdd",
            4,
            "1 4 6 7 8 10 11 14 15 17 19 21 22 23 24 25 29 30 32 33 34 35 40",
        ),
        (
            lambda ds: ds.shuffle(seed=0).batch_by_length(
                "text", size=8, collate_fn=ttr.Collate(pad={"ids": 0})
            ),
            "f9970bd2b7c880c06fe4ab4141adcc52",
            1,
            "0 1 2 4 5 12 13 14 15 19 22 23 24 25 26 30 31 32 37 38 39 40",
        ),
    ],
)
def test_a_state_of_0_2_0_finishes_its_epoch_with_the_samples_of_then(
    tmp_path, view, digest, batch, still_to_come
):
    records = [
        {
            "ids": [n] * (n % 9),
            "labels": [-100 if k < 5 else n for k in range(n % 9)],
            "text": "x" * n,
            "id": n,
        }
        for n in range(1, 41)
    ]
    loader = ttr.Loader(view(ttr.TFRecordDataset(write_shards(tmp_path, records, shards=1), LABELLED)))
    loader.load_state_dict(
        {"version": 1, "data": digest, "epoch": 0, "round": 0, "layouts": [[1, 1, batch, "pad", 2]]}
    )
    assert {n for each in loader for n in each["ids"].flatten().tolist()} == set(
        map(int, still_to_come.split())
    )
