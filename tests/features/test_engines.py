"""The C core against protobuf."""

import contextlib
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plain, write, write_mixed

import torch_tfrecord as ttr
from torch_tfrecord import _native, proto

pytestmark = pytest.mark.skipif(ttr.engine() != "native", reason="the C core is not built")

WIDTHS = st.sampled_from([1, 7, 8, 14, 21, 28, 29, 35, 56, 63])
INTEGERS = WIDTHS.flatmap(lambda bits: st.integers(0, 2**bits - 1)) | st.integers(-(2**63), -1)
KINDS = {
    "int64": st.lists(INTEGERS, max_size=4)
    | st.builds(lambda run, n: run * n, st.lists(INTEGERS), st.integers(1, 70)),
    "float32": st.lists(st.floats(width=32, allow_nan=False), max_size=4),
    "bytes": st.lists(st.binary(max_size=200), max_size=3),
}
SPECS = {
    "i": ttr.VarLenFeature("int64"),
    "測": ttr.VarLenFeature("float64"),
    "a/rather/long/key": ttr.VarLenFeature("bytes"),
    "": ttr.FixedLenFeature((2,), "float32", default_value=-1),
    "list": ttr.FeatureList(ttr.VarLenFeature("int64")),
}


@contextlib.contextmanager
def portable():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_native, "core", None)
        yield


@pytest.fixture(params=[0, 1, 2], ids=["plain", "narrow", "wide"])
def vectors(request):
    """Runs a test on each of the C core's paths. A processor that lacks one takes the next below."""
    _native.core.limit_vectors(request.param)
    yield
    _native.core.limit_vectors(2)


def outcome(path, features):
    try:
        return repr(plain(list(ttr.TFRecordDataset(path, features).batch(3))))
    except ttr.TFRecordError as error:
        return type(error), str(error)


@pytest.mark.slow
@given(st.lists(st.dictionaries(st.text(max_size=9), st.one_of(*KINDS.values())), max_size=4))
def test_engines_write_the_same_bytes_that_protobuf_reads(tmp_path, records):
    # A key must keep its kind, so each record has its own keys.
    records = [{f"{key}{n}": value for key, value in record.items()} for n, record in enumerate(records)]
    native = write(tmp_path / "native", records).read_bytes()
    with portable():
        assert write(tmp_path / "portable", records).read_bytes() == native
    for record, payload in zip(records, ttr.read_records(tmp_path / "native"), strict=True):
        features = proto.Example.FromString(payload).features.feature
        found = {
            key: list(getattr(f, f.WhichOneof("kind") or "int64_list").value) for key, f in features.items()
        }
        assert found == record


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


@st.composite
def features(draw, kind):
    """A Feature in any of the encodings that protobuf allows."""
    body = b""
    for run in draw(st.lists(KINDS[kind], max_size=2)):
        items = [
            varint(v) if kind == "int64" else struct.pack("<f", v) if kind == "float32" else v for v in run
        ]
        if kind == "bytes":
            body += b"".join(field(1, item) for item in items)
        elif draw(st.booleans()):
            body += field(1, b"".join(items))
        else:
            body += b"".join((b"\x08" if kind == "int64" else b"\x0d") + item for item in items)
    return field(["bytes", "float32", "int64"].index(kind) + 1, body) * draw(
        st.sampled_from([1, 1, 1, 1, 0, 2])
    )


@st.composite
def payloads(draw):
    kinds = {"i": "int64", "測": draw(st.sampled_from(["int64", "float32"])), "a/rather/long/key": "bytes"}
    kinds |= {"unread": "bytes"} | ({"": "float32"} if draw(st.integers(0, 9)) == 5 else {})
    parts = []
    for key in draw(st.lists(st.sampled_from(sorted(kinds)), max_size=5)):
        halves = draw(st.permutations([field(1, key.encode()), field(2, draw(features(kinds[key])))]))
        parts.append(field(1, field(1, b"".join(halves) + draw(st.sampled_from([b""] * 9 + [b"\x18\x01"])))))
    steps = b"".join(field(1, step) for step in draw(st.lists(features("int64"), max_size=3)))
    return b"".join(
        draw(st.permutations([*parts, field(2, field(1, field(1, b"list") + field(2, steps))), b"\x28\x01"]))
    )


@pytest.mark.slow
@settings(max_examples=200)
@given(st.lists(payloads(), min_size=1, max_size=4))
def test_engines_agree_on_any_well_formed_record(tmp_path, records):
    path = write(tmp_path / "data", records)
    native = outcome(path, SPECS)
    with portable():
        assert outcome(path, SPECS) == native


@pytest.mark.slow
@given(KINDS["int64"])
def test_dense_integers(tmp_path, vectors, values):
    path = write(tmp_path / "data", [{"x": values}] * 2)
    assert outcome(path, {"x": ttr.FixedLenFeature(len(values), "int64")}) == repr([{"x": [values] * 2}])


@pytest.mark.parametrize("bits", [7, 14, 21, 28, 35, 56, 63])
def test_integer_lists_of_every_length_and_mix_of_widths(bits, tmp_path, monkeypatch, vectors):
    rng = np.random.default_rng(bits)
    runs = [(rng.integers(2**bits, size=n) >> rng.integers(bits, size=n)).tolist() for n in range(1, 200)]
    spec = {"x": ttr.VarLenFeature("int64")}
    for run in runs:
        unfinished = field(2, field(3, field(1, b"".join(map(varint, run)) + b"\x80")))
        with pytest.raises(ttr.FormatError):
            ttr.parse_examples([field(1, field(1, field(1, b"x") + unfinished))], spec)
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", [{"x": run} for run in runs]), spec)
    monkeypatch.delattr("torch_tfrecord._schema.portable.parse")
    assert plain(list(dataset)) == [{"x": run} for run in runs]


def test_checksums_agree_at_every_length(tmp_path, vectors):
    data = np.random.default_rng(0).bytes(7000)
    records = [data[size % 8 :][:size] for size in [*range(800), *range(3060, 3480), 6144, 6990]]
    path = write(tmp_path / "data", records)
    with portable():
        assert list(ttr.read_records(path)) == records
    assert write(path, [b"foo"]).read_bytes().hex() == "0300000000000000b099490e666f6f618abefe"


def test_scalars_of_every_width_under_keys_of_every_length(tmp_path, monkeypatch):
    values = [0, -1, *(2**bits - less for bits in range(1, 63) for less in (0, 1))]
    record = {"k" * (n // 3) + "x" * (n % 3) + "y": value for n, value in enumerate(values)}
    record |= {key.replace("y", "z"): value for key, value in zip(record, reversed(values))}
    dataset = ttr.TFRecordDataset(write(tmp_path / "data", [record]))
    monkeypatch.delattr("torch_tfrecord._schema.portable.parse")
    assert plain(list(dataset)) == [record]


def test_keys_may_change_their_order_and_come_twice(tmp_path, monkeypatch):
    keys = ["", "a", "ab", "b", "k" * 12, "k" * 13, "k" * 14, "k" * 13 + "x"]
    rng, records, expected = np.random.default_rng(0), [], []
    for number in range(300):
        if number % 3 == 0:
            order = [*rng.permutation(keys), *rng.choice([*keys, "unread"], 2)]
        entries = [(str(key), rng.integers(100, size=rng.choice([1, 100, 120])).tolist()) for key in order]
        encoded = (field(1, key.encode()) + field(2, field(3, field(1, bytes(run)))) for key, run in entries)
        records.append(field(1, b"".join(field(1, entry) for entry in encoded)))
        expected.append({key: dict(entries)[key] for key in keys})
    dataset = ttr.TFRecordDataset(
        write(tmp_path / "data", records), dict.fromkeys(keys, ttr.VarLenFeature("int64"))
    )
    monkeypatch.delattr("torch_tfrecord._schema.portable.parse")
    assert plain(list(dataset)) == expected


def test_engines_write_and_refuse_the_same_with_a_spec(tmp_path):
    features = {
        "raw": ttr.RawFeature((2, 3), "int16"),
        "n": ttr.FixedLenFeature((), "int64", default_value=0),
        "text": ttr.VarLenFeature("str"),
    }
    raw = np.arange(6, dtype=np.int16).reshape(2, 3)
    raws = [raw, raw.T, np.asfortranarray(raw), raw.astype(">i2"), raw.astype(np.uint16), raw + 0.5, raw[:1]]
    good = {"raw": raw, "n": 1, "text": ["é"]}
    records = [
        *({**good, "raw": value} for value in [*raws, raw.astype(np.float16), raw.tobytes(), None]),
        *({**good, "n": value} for value in [np.int64(5), None, 2**63, 1.5, True, "1"]),
        dict(reversed(good.items())),
        {"raw": raw, "n": 1},
        {"raw": raw, "n": 1, "other": []},
    ]

    def written(record):
        try:
            return write(tmp_path / "data", [record], features).read_bytes()
        except ttr.FeatureError as error:
            return str(error)

    native = list(map(written, records))
    with portable():
        assert list(map(written, records)) == native
    assert native[2:5] == [native[0]] * 3 and "shape" in native[1]


def test_a_batch_of_many_megabytes_keeps_its_rows_and_locates_a_fault(engine, tmp_path):
    rows = [{"data": bytes([n]) * 200_000, "id": n} for n in range(40)]
    features = {"data": ttr.RawFeature((200_000,), "uint8"), "id": ttr.FixedLenFeature((), "int64")}
    (batch,) = ttr.TFRecordDataset(write(tmp_path / "good", rows), features).batch(40)
    assert batch["id"].tolist() == list(range(40)) and (batch["data"] == batch["id"][:, None]).all()
    rows[33]["id"] = b"text"
    with pytest.raises(ttr.FeatureError, match="record 33 "):
        list(ttr.TFRecordDataset(write_mixed(tmp_path / "bad", rows), features).batch(40))


def test_long_rows_of_integers_round_to_floats_as_short_ones_do(engine, tmp_path):
    awkward = 2**60 + 2**36 + 1  # Rounds up directly, and down by way of float64.
    for length in 1, 100:
        path = write_mixed(
            tmp_path / str(length), [{"x": [awkward] * length}, {"x": []}, {"x": [0.5] * length}]
        )
        (batch,) = ttr.TFRecordDataset(path, {"x": ttr.VarLenFeature("float32")}).batch(3)
        assert batch["x"].values.tolist() == [2.0**60] * length + [0.5] * length
