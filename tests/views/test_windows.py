"""`windows`, against slices of whole records."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plain
from torch.utils.data import DataLoader
from view_support import flip_byte, samples, write_shards

import torch_tfrecord as ttr

EPISODE = {
    "id": ttr.FixedLenFeature((), "int64"),
    "tags": ttr.VarLenFeature("int64"),
    "steps": {
        "ints": ttr.VarLenFeature("int64", shape=(50,)),
        "floats": ttr.VarLenFeature("float32", shape=(70,)),
        "text": ttr.VarLenFeature("str"),
        "list": ttr.FeatureList(ttr.FixedLenFeature((2,), "int64")),
        "raw": ttr.RawFeature((-1, 2), "int16"),
        "repeated": ttr.RepeatedFeature(ttr.RawFeature((3,), "uint8")),
    },
}
X = {"id": ttr.FixedLenFeature((), "int64"), "x": ttr.VarLenFeature("int64")}


def episode(number, steps):
    rng = np.random.default_rng(number)
    own = {
        "ints": rng.integers(-2, 2**40, (steps, 50)) >> rng.integers(0, 41, (steps, 50)),
        "floats": rng.normal(size=(steps, 70)).astype(np.float32),
        "text": ["é" * (step * 40) for step in range(steps)],
        "list": rng.integers(1, 300, (steps, 2)),
        "raw": rng.integers(1, 300, (steps, 2), np.int16),
        "repeated": rng.integers(1, 255, (steps, 3), np.uint8),
    }
    return {"id": number, "tags": [number] * (number % 3), "steps": own}


def counting(folder, lengths, **options):
    records = [{"id": number, "x": 100 * number + np.arange(steps)} for number, steps in enumerate(lengths)]
    return write_shards(folder, records, X, **options)


def zero_like(item):
    return list(map(zero_like, item)) if isinstance(item, list) else type(item)()


def expected_windows(record, rules, stride, edges, where):
    """`rules` has one for each field under "steps"."""
    steps = len(record["steps"]["text"])
    offsets = [
        0,
        *(n for rule in rules.values() if isinstance(rule, int | list) for n in np.ravel(rule).tolist()),
    ]
    times = list(range(0, steps, stride))
    if edges in ("drop", "loop"):
        times = [t for t in times if t + min(offsets) >= 0 and t + max(offsets) < steps]
    if edges == "loop" and steps and not times:
        times = [-min(offsets) % steps]

    def item(items, at):
        if edges == "loop" or 0 <= at < steps:
            return items[at % steps]
        return zero_like(items[0]) if edges == "zero" else items[0 if at < 0 else -1]

    def field(items, rule, t):
        if rule is None or isinstance(rule, str):
            return {None: items, "first": items[0], "last": items[-1]}[rule]
        return [item(items, t + n) for n in rule] if isinstance(rule, list) else item(items, t + rule)

    for t in filter(where.__getitem__, times):
        yield record | {
            "t": t,
            "steps": {name: field(record["steps"][name], rules[name], t) for name in rules},
        }


OFFSETS = st.lists(st.integers(-4, 7), min_size=1, max_size=4)
RULES = OFFSETS | st.integers(-3, 3) | st.sampled_from(["first", "last", None])


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.lists(st.integers(0, 12), max_size=5),
    OFFSETS,
    st.dictionaries(st.sampled_from(["ints", "floats", "list", "raw", "repeated"]), RULES),
    st.booleans(),
    st.integers(1, 3),
    st.sampled_from(["repeat", "zero", "drop", "loop"]),
    st.booleans(),
    st.sampled_from([None, "gzip"]),
)
def test_windows_are_slices_of_their_records(
    lengths, main, named, as_group, stride, edges, masked, compression
):
    records = [episode(number, steps) for number, steps in enumerate(lengths)]
    offsets = {"steps" if as_group else "steps/text": main} | {
        f"steps/{name}": rule for name, rule in named.items()
    }
    rules = dict.fromkeys(EPISODE["steps"], main if as_group else 0) | {"text": main} | named
    where = np.random.default_rng(0).random(sum(lengths)) < (0.6 if masked else 1)
    with tempfile.TemporaryDirectory() as folder:
        dataset = ttr.TFRecordDataset(write_shards(Path(folder), records, EPISODE, 2, compression), EPISODE)
        windows = dataset.windows(
            offsets, stride=stride, edges=edges, where=where if masked else None, step="t"
        )
        found = samples(windows)
    flags = np.split(where, np.cumsum(lengths, dtype=int))
    expected = [
        w
        for each, own in zip(records, flags)
        for w in expected_windows(plain(each), rules, stride, edges, own)
    ]
    for window in expected if edges in ("repeat", "zero") else ():
        window["is_pad"] = {
            name: [not 0 <= window["t"] + n < lengths[window["id"]] for n in rule]
            for name, rule in offsets.items()
            if isinstance(rule, list)
        }
    assert found == expected and windows.num_records == len(expected)


def test_either_engine_reads_the_scan_of_either(tmp_path, engine, monkeypatch):
    from torch_tfrecord import _native

    records = [episode(number, 9) for number in range(3)]
    windows = ttr.TFRecordDataset(write_shards(tmp_path, records, EPISODE), EPISODE).windows(
        {"steps": [-1, 2]}, edges="drop", step="t"
    )
    rules = {name: [-1, 2] for name in EPISODE["steps"]}
    expected = [w for each in records for w in expected_windows(plain(each), rules, 1, "drop", [True] * 9)]
    assert samples(windows) == expected
    monkeypatch.undo() if engine == "portable" else monkeypatch.setattr(_native, "core", None)
    assert samples(windows) == expected


def test_numbers_that_are_not_packed(tmp_path, engine):
    def field(tag, body):
        return bytes([tag, len(body)]) + body

    unpacked = field(0x1A, b"".join(bytes([0x08, n]) for n in (5, 6, 7)))
    with ttr.TFRecordWriter(tmp_path / "a") as writer:
        writer.write(field(0x0A, field(0x0A, field(0x0A, b"x") + field(0x12, unpacked))))
        writer.write({"x": [300, 9]})
    windows = ttr.TFRecordDataset(tmp_path / "a", {"x": X["x"]}).windows({"x": [0, 1]}, edges="drop")
    assert next(iter(windows.batch(3)))["x"].tolist() == [[5, 6], [6, 7], [300, 9]]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_per_record_draws_without_replacement_and_anew(tmp_path, compression):
    dataset = ttr.TFRecordDataset(counting(tmp_path, [50, 0, 3, 4], compression=compression), X)
    drawn = dataset.windows({"x": 0}, per_record=4).shuffle(seed=1)
    epochs = [sorted(int(window["x"]) for window in drawn) for _ in range(30)]
    for epoch in epochs:
        assert (
            len({*epoch[:4]}) == 4 and {*epoch[4:8]} == {200, 201, 202} and epoch[8:] == [300, 301, 302, 303]
        )
    assert len({x for epoch in epochs for x in epoch[:4]}) > 40 and drawn.num_records == 12
    assert sorted(int(w["x"]) for w in dataset.shuffle(seed=1).windows({"x": 0}, per_record=4)) == epochs[0]
    assert sorted(int(w["x"]) for w in dataset.shuffle(seed=2).windows({"x": 0}, per_record=4)) != epochs[0]
    assert [int(w["x"]) for w in dataset.take(1).windows({"x": 0}, per_record=2, pick="even")] == [12, 37]


def test_a_map_style_draw_follows_the_epoch(tmp_path):
    clips = ttr.TFRecordMapDataset(counting(tmp_path, [90, 90]), X).windows({"x": [0, 1]}, per_record=1)
    assert len(clips) == 2 and len({int(clips[1]["x"][0]) for _ in range(10)}) > 5
    clips.set_epoch(3)
    assert plain(clips[1]) == plain(clips[1])


def test_future_is_any_later_step(tmp_path):
    features = {**X, "goal": ttr.VarLenFeature("int64", key="x")}
    windows = ttr.TFRecordDataset(counting(tmp_path, [4]), features).windows({"x": 0, "goal": "future"})
    pairs = Counter((int(w["x"]), int(w["goal"])) for w in windows.repeat(60))
    assert (
        pairs.keys() == {(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3), (3, 3)} and min(pairs.values()) > 8
    )


def test_a_buffer_counts_records(tmp_path):
    dataset = ttr.TFRecordDataset(counting(tmp_path, [50] * 40, shards=40, compression="gzip"), X)
    after = samples(dataset.windows({"x": 0}).shuffle(4, seed=1))
    assert after == samples(dataset.shuffle(4, seed=1).windows({"x": 0}))
    assert len({window["id"] for window in after[:40]}) in (4, 5)


@pytest.mark.parametrize("wrapper", [ttr.FeatureList, ttr.RepeatedFeature])
def test_clips_decode_only_their_frames_and_share_a_crop(tmp_path, wrapper, engine):
    frame = torch.randint(0, 256, (3, 32, 32), dtype=torch.uint8, generator=torch.manual_seed(0))
    undecodable = b"\xff\xd8\xff\xe0 no image"
    write_shards(tmp_path, [{"frames": [frame, undecodable] * 6}], {"frames": wrapper(ttr.ImageFeature())})
    features = {"frames": wrapper(ttr.ImageFeature(8, crop=ttr.RandomResizedCrop()))}
    clips = ttr.TFRecordDataset(tmp_path, features).windows({"frames": [0, 2]}, stride=2, edges="zero")
    collate = ttr.Collate("NHWC", dtype=torch.float32)
    fast = next(iter(ttr.Loader(clips.shuffle(), batch_size=6, collate_fn=collate)))
    assert plain(fast) == plain(next(iter(DataLoader(clips.shuffle(), batch_size=6, collate_fn=collate))))
    frames, is_pad = fast["frames"], fast["is_pad"]["frames"][:, 1]
    assert frames.shape == (6, 2, 8, 8, 3) and not frames[is_pad, 1].any() and is_pad.sum() == 1
    assert torch.equal(frames[~is_pad, 0], frames[~is_pad, 1]) and len(frames[:, 0].unique(dim=0)) == 6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["floats", "text", "list", "raw"])
def test_a_byte_changed_inside_a_piece_raises(tmp_path, engine, name):
    record = episode(1, 12)
    record["steps"]["text"][11], record["steps"]["list"][11] = "needle", [101, 102]
    write_shards(tmp_path, [episode(0, 3), record], EPISODE, shards=1)
    strict, lenient = (
        ttr.TFRecordMapDataset(tmp_path, EPISODE, on_error=choice).windows({"steps": 0})
        for choice in ("raise", "skip")
    )
    before = plain(strict[3])
    needle = {"text": b"needle", "list": b"\x02ef"}.get(name) or record["steps"][name][11].tobytes()
    flip_byte(tmp_path / "part-00000", needle)
    with pytest.raises(ttr.CorruptRecordError, match=f"record 1 at .*'steps/{name}'"):
        strict[14]
    assert name == "raw" or plain(strict[3]) == before  # Other windows never read that byte.
    with pytest.warns(UserWarning, match="Skipped"):
        assert [len(batch["id"]) for batch in ttr.Loader(lenient, batch_size=5)] == [5, 5, 5]


@pytest.mark.parametrize(
    ("offsets", "options", "error", "message"),
    [
        ({"x": 0, "y": 0}, {}, ttr.FeatureError, "record 1 at .*'x': 5, 'y': 1"),
        ({"z": 0}, {}, ttr.FeatureError, "names 'z', but the fields are"),
        ({"id": [0]}, {}, TypeError, "there is none in 'id'"),
        ({"x": None}, {}, ValueError, "at least one field"),
        ({"x": []}, {}, ValueError, "the offsets of 'x'"),
        ({"x": "next"}, {}, ValueError, "the offsets of 'x'"),
        ({"x": [0.5]}, {}, ValueError, "the offsets of 'x'"),
        ({"x": 0}, {"where": [True] * 2}, ValueError, "each of the 6 steps"),
        ({"x": 0}, {"where": [1] * 6}, ValueError, "found int64"),
        ({"x": 0}, {"stride": 0}, ValueError, "at least 1"),
        ({"x": 0}, {"edges": "pad"}, ValueError, "edges must be"),
        ({"x": 0}, {"pick": "even"}, ValueError, "with per_record"),
        ({"x": 0}, {"step": "id"}, ValueError, "there already"),
    ],
)
def test_bad_input_is_refused_at_once(tmp_path, offsets, options, error, message):
    features = {**X, "y": X["x"]}
    write_shards(tmp_path, [{"id": 0, "x": [1] * n, "y": [1]} for n in (1, 5)], features, shards=1)
    with pytest.raises(error, match=message):
        ttr.TFRecordDataset(tmp_path, features).windows(offsets, **options)


def test_rlds_windows_are_slices_of_episodes(corpus):
    episodes = ttr.load_tfds(corpus / "tfds-rlds-octo").take(3)
    windows = iter(episodes.windows({"steps/observation": [-1, 0], "steps/action": range(4)}))
    for whole in episodes:
        steps = whole["steps"]
        last = len(steps["action"]) - 1
        for t, window in zip(range(last + 1), windows):
            assert torch.equal(
                window["steps"]["action"], steps["action"][[min(t + n, last) for n in range(4)]]
            )
            for name, items in steps["observation"].items():
                assert torch.equal(window["steps"]["observation"][name], items[[max(t - 1, 0), t]])
            assert window["steps"]["language_instruction"] == steps["language_instruction"][t]
            assert window["steps"]["is_last"] == steps["is_last"][t]
            assert plain(window["episode_metadata"]) == plain(whole["episode_metadata"])
    assert next(windows, None) is None


def test_video_clips_are_slices_of_videos(corpus):
    videos = ttr.TFRecordDataset(
        corpus / "video-sequence-starcraft", {"rgb_screen": ttr.FeatureList(ttr.ImageFeature(64))}
    )
    found = [
        clip["rgb_screen"] for clip in videos.windows({"rgb_screen": range(0, 8, 2)}, stride=5, edges="drop")
    ]
    frames = [video["rgb_screen"] for video in videos]
    expected = [own[t : t + 8 : 2] for own in frames for t in range(0, len(own) - 6, 5)]
    assert len(found) > 1 and torch.equal(torch.stack(found), torch.stack(expected))


@pytest.mark.parametrize(
    ("shape", "inner"),
    [
        ((-1, 700), (700,)),
        ((5, -1, 2), (None, 2)),
        (("t", "h", "w"), (None, None)),
        ((5, 3), (3,)),
        ((-1,), ()),
    ],
)
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_windows_of_a_raw_array(tmp_path, engine, shape, inner, compression):
    rng, features = np.random.default_rng(0), {"x": ttr.RawFeature(shape, "int16")}
    sizes = [(5 if shape[0] == 5 else steps, *(size or 30 * steps for size in inner)) for steps in (1, 7, 4)]
    arrays = [rng.integers(1, 999, size, np.int16) for size in sizes]
    dataset = ttr.TFRecordDataset(
        write_shards(tmp_path, [{"x": x} for x in arrays], features, 2, compression), features
    )
    steps = [(x, t) for x in arrays for t in range(len(x))]
    expected = [x[np.clip([t - 1, t + 2, t], 0, len(x) - 1)].tolist() for x, t in steps]
    windows = dataset.windows({"x": [-1, 2, 0]})
    assert [each["x"] for each in samples(windows)] == expected
    assert [row for batch in samples(windows.batch(4)) for row in batch["x"]] == expected
    assert [each["x"] for each in samples(dataset.windows({"x": "last"}))] == [
        x[-1].tolist() for x, _ in steps
    ]


def test_a_piece_of_a_raw_array_is_read_and_checked_by_itself(tmp_path, engine):
    tokens, features = np.arange(40_000, dtype=np.int32), {"x": ttr.RawFeature((-1,), "int32")}
    dataset = ttr.TFRecordMapDataset(write_shards(tmp_path, [{"x": tokens}], features, 1), features)
    views = dataset.windows({"x": range(100)}, stride=100), dataset.pack({"x": 100}, method="concat")
    flip_byte(tmp_path / "part-00000", tokens[30_050:30_052].tobytes())
    for view in views:
        assert [view[n]["x"].tolist() for n in (0, 10, 399)] == tokens.reshape(-1, 100)[[0, 10, 399]].tolist()
        with pytest.raises(ttr.CorruptRecordError, match="record 0 "):
            view[300]


def test_many_fields_share_a_few_cache_entries(tmp_path, cache_folder):
    features = {"steps": {f"f{n}": ttr.VarLenFeature("int64") for n in range(200)}}
    write_shards(tmp_path, [{"steps": {f"f{n}": [n, -n] for n in range(200)}}] * 2, features, 2)
    window = next(iter(ttr.TFRecordDataset(tmp_path, features).windows({"steps": [1]})))
    assert [value.item() for value in window["steps"].values()] == [-n for n in range(200)]
    assert len(list((cache_folder / "columns").iterdir())) < 10
