"""HashedFeature and VocabularyFeature."""

import json
import pickle
import subprocess

import numpy as np
import pytest
from support import plain, write, write_mixed
from tfds_support import group, make, sequence, tensor

import torch_tfrecord as ttr

pytestmark = pytest.mark.usefixtures("engine")

WORD, WORDS = ttr.FixedLenFeature((), "bytes"), ttr.VarLenFeature("bytes")
PRIME = 1_000_003
COUNTING = bytes(range(256)) * 4
# From tf.strings.to_hash_bucket_fast: the bucket of COUNTING's first bytes, at each edge of the algorithm.
BUCKETS = {0: 377723, 1: 802958, 4: 673884, 7: 787455, 8: 949714, 16: 898433, 17: 288136, 32: 700527}
BUCKETS |= {33: 885231, 64: 849313, 65: 559327, 128: 105633, 129: 457991, 200: 568369, 1000: 115690}


@pytest.fixture
def read(tmp_path, engine, monkeypatch):
    """One batch of these values of the key "x". The C core must manage it alone, unless it raises."""

    def read(values, spec, stored=None, *, fails=False):
        path = write_mixed(tmp_path / "data", [{"x": value} for value in values], stored and {"x": stored})
        with monkeypatch.context() as patch:
            if engine == "native" and not fails:
                patch.delattr("torch_tfrecord._schema.portable.parse")
            return plain(next(iter(ttr.TFRecordDataset(path, {"x": spec}).batch(len(values))))["x"])

    return read


def test_buckets_are_tensorflows(read):
    texts, expected = [b"\xff\xfe\x80", *(COUNTING[:size] for size in BUCKETS)], [299219, *BUCKETS.values()]
    assert read(texts, ttr.HashedFeature(WORD, PRIME)) == expected
    assert read([texts, []], ttr.HashedFeature(WORDS, PRIME)) == [expected, []]
    assert read([b""], ttr.HashedFeature(WORD, 2**62)) == [0x9AE16A3B2F90404F % 2**62]


@pytest.mark.slow
def test_every_length_against_tensorflow(read, tensorflow_python, engine):
    data = np.random.default_rng(0).bytes(400)
    texts = [data[size % 7 :][:size] for size in range(300)]
    code = (
        "import json, sys, tensorflow as tf; texts = [bytes.fromhex(text) for text in json.load(sys.stdin)];"
        "print(tf.strings.to_hash_bucket_fast(texts, 2**62 - 1).numpy().tolist())"
    )
    given = json.dumps([text.hex() for text in texts])
    printed = subprocess.check_output([tensorflow_python, "-c", code], input=given, text=True)
    assert read(texts, ttr.HashedFeature(WORD, 2**62 - 1)) == json.loads(printed)


def test_integers_are_hashed_as_decimal_text(read):
    numbers = [0, 7, -1, 10, 12345, 2**63 - 1, -(2**63)]
    expected = read(list(map(str, numbers)), ttr.HashedFeature(WORD, PRIME))
    assert read(numbers, ttr.HashedFeature(ttr.FixedLenFeature((), "int64"), PRIME)) == expected
    assert read([numbers * 9], ttr.HashedFeature(ttr.VarLenFeature("int64"), PRIME)) == [expected * 9]


def test_defaults_and_pads_are_values_like_any_other(read):
    def ids(spec, **options):
        return ttr.VocabularyFeature(spec, ["a", "b", "<pad>"], **options)

    pair = ttr.FixedLenFeature((1, 2), "str", ["b", "z"])
    assert read([["a", "b"], None], ids(pair)) == [[[0, 1]], [[1, 3]]]
    assert read([["a", "b"], []], ids(ttr.VarLenFeature("str", pad="<pad>"))) == [[0, 1], [2, 2]]
    left = ttr.VarLenFeature("str", pad=ttr.Pad("<pad>", length=2, side="left"))
    assert read([["a"]], ids(left)) == [[2, 0]]
    assert read([["a"], []], ids(WORDS, pad=-1)) == [[0], [-1]]
    assert (
        read([None, []], ttr.HashedFeature(ttr.FixedLenFeature((), "bytes", b""), PRIME)) == [BUCKETS[0]] * 2
    )
    with pytest.raises(ValueError, match="not in the vocabulary"):
        ids(pair, oov_buckets=0)


def test_feature_lists_inside_or_outside(read):
    rows, stored = [["a", "c"], [], ["b"]], ttr.FeatureList(WORD)
    for spec in (
        ttr.VocabularyFeature(stored, ["a", "b"]),
        ttr.FeatureList(ttr.VocabularyFeature(WORD, ["a", "b"])),
    ):
        assert read(rows, spec, stored) == [[0, 2], [], [1]]
    stored = ttr.FeatureList(WORDS)
    assert read([rows], ttr.VocabularyFeature(stored, ["a", "b"]), stored) == [[[0, 2], [], [1]]]


def test_unknown_values_follow_the_vocabulary(read):
    words = [f"w{n}" for n in range(5000)]
    spec = ttr.VocabularyFeature(WORDS, np.array(words), oov_buckets=PRIME)
    assert read([words[::-1], [b""]], spec) == [list(range(5000))[::-1], [5000 + BUCKETS[0]]]
    assert spec.num_ids == 5000 + PRIME
    assert read([-3, 9, 4], ttr.VocabularyFeature(ttr.FixedLenFeature((), "int64"), [9, -3])) == [1, 0, 2]
    with pytest.raises(ttr.FeatureError, match=r"record 1 .*feature 'x': expected values of the vocabulary"):
        read([["w1"], ["w2", "x"]], ttr.VocabularyFeature(WORDS, words, oov_buckets=0), fails=True)


@pytest.mark.parametrize(("value", "message"), [(1, "bytes_list"), (["a", "b"], "1 value"), (None, "absent")])
def test_records_that_do_not_fit(read, value, message):
    with pytest.raises(ttr.FeatureError, match=f"record 1 .*{message}"):
        read(["a", value], ttr.HashedFeature(WORD, 5), fails=True)


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize(("between", "end"), [("\n", ""), ("\n", "\n\n"), ("\r\n", "\r\n"), ("\r", "\r")])
def test_vocabulary_files_as_they_are_saved(tmp_path, read, start, between, end):
    words = ["é", " a", "\u2028", "a"]
    (path := tmp_path / "語彙 [1].TXT").write_bytes((start + between.join(words) + end).encode())
    spec = ttr.VocabularyFeature(WORDS, path)
    path.unlink()
    assert spec.vocabulary == tuple(words)
    assert read([[*words, "b"]], pickle.loads(pickle.dumps(spec))) == [[0, 1, 2, 3, 4]]
    assert eval(repr(spec), vars(ttr)) == spec


@pytest.mark.parametrize(
    ("content", "dtype", "message"),
    [
        (b"a\n\nb", "str", "line 2 is empty"),
        ("a\nb".encode("utf-16"), "str", "expected UTF-8"),
        (b"a\nb\na\n", "str", "'a' more than once"),
        (b"\n", "str", "is empty"),
        (b"a\nb\n   \n", "str", "line 3 holds only spaces"),
        (b"a\nb \n", "str", "line 2 begins or ends with a space"),
        (b"a\t3\nb\t2\n", "str", "line 1 holds a tab"),
        (b"word,count\na,3\nb,2\n", "str", "line 2 has a number after"),
        (b"a 3\nb 2\n", "str", "line 1 has a number after"),
        (b"0 a\n1 b\n", "str", "line 1 has a number before"),
        (b'"a",\n"b"\n', "str", "line 1 is in quotes"),
        (b"a,b,c", "str", "line 1 is the only one"),
        (b'[\n  "a",\n  "b"\n]', "str", "line 1 begins JSON"),
        (b'{"a": 0}', "str", "line 1 begins JSON"),
        ("a\nb".encode("utf-16-le"), "str", "line 1 holds a NUL|UTF-16"),
        (b"1\nb\n", "int64", "line 2 is no integer"),
        (b"1\n01\n", "int64", "1 more than once"),
        (b"9" * 20, "int64", "do not fit int64"),
    ],
)
def test_unclear_vocabulary_files_are_refused(tmp_path, content, dtype, message):
    (tmp_path / "words").write_bytes(content)
    with pytest.raises((ValueError, ttr.FormatError), match=f"words.*{message}"):
        ttr.VocabularyFeature(ttr.VarLenFeature(dtype), tmp_path / "words")


@pytest.mark.parametrize(
    "words",
    [
        ["[PAD]", "[UNK]", "##s"],
        ["class 1", "class 2", "class 3"],
        ["Route 66", "New York"],
        ["1", "2.5", "1,000"],
        ['"', "'", "{"],
    ],
)
def test_entries_that_only_look_odd_are_read(tmp_path, words):
    (tmp_path / "words").write_text("\n".join(words))
    assert ttr.VocabularyFeature(WORD, tmp_path / "words").vocabulary == tuple(words)


def test_large_vocabularies_that_differ_give_a_short_error(tmp_path):
    path, words = write(tmp_path / "data", [{"x": ["w1", "w2"]}]), [f"w{n}" for n in range(20_000)]
    same, alike, other = (
        ttr.TFRecordDataset(path, {"x": ttr.VocabularyFeature(WORDS, own)})
        for own in (words, words, words[1:])
    )
    assert [s["x"].tolist() for s in ttr.concatenate([same, alike]).pack({"x": 4})] == [[1, 2, 1, 2]]
    with pytest.raises(ttr.FeatureError, match="one spec") as caught:
        ttr.concatenate([same, other]).pack({"x": 4})
    assert len(str(caught.value)) < 800


def test_wrong_arguments():
    for spec in (ttr.FixedLenFeature((), "float32"), ttr.RawFeature(1, "int64"), "bytes"):
        with pytest.raises(TypeError, match="text or integers"):
            ttr.HashedFeature(spec, 5)
    for vocabulary in ({"a"}, {"a": 0}, [1]):
        with pytest.raises(TypeError):
            ttr.VocabularyFeature(WORD, vocabulary)
    for buckets in (0, 2**63):
        with pytest.raises(ValueError, match="buckets"):
            ttr.HashedFeature(WORD, buckets)
    with pytest.raises(ValueError, match="pad="):
        ttr.HashedFeature(WORD, 5, pad=0)


def test_the_writer_refuses_ids(tmp_path):
    for spec in (ttr.HashedFeature(WORD, 5), ttr.FeatureList(ttr.VocabularyFeature(WORD, ["a"]))):
        with pytest.raises(ValueError, match="'x' cannot be written"):
            ttr.TFRecordWriter(tmp_path / "data", {"x": spec})
    assert not list(tmp_path.iterdir())


def test_in_a_tfds_sequence(tmp_path):
    folder = make(tmp_path, group(tags=sequence(tensor((2,), "str"))), [{"tags": ["b", "a", "a", "z"]}])
    pairs = ttr.VocabularyFeature(ttr.FixedLenFeature((2,), "str", key="tags"), ["a", "b"])
    flat = ttr.VocabularyFeature(WORDS, ["a", "b"])
    assert plain(list(ttr.load_tfds(folder, features={"pairs": pairs, "tags": flat}))) == [
        {"tags": [1, 0, 0, 2], "pairs": [[1, 0], [0, 2]]}
    ]
    with pytest.raises(ttr.FeatureError, match="expected a key of"):
        ttr.load_tfds(folder, features={"other": ttr.VarLenFeature("str", key="tag")})


@pytest.mark.parametrize(
    "content", ["n01 cat\nn02 dog", "cat,dog", "cat,\ndog", "- cat\n- dog", "b'cat'\nb'dog'"]
)
def test_a_vocabulary_whose_lines_hold_more_than_the_values_is_refused(tmp_path, content):
    def ids(values):
        spec = {"word": ttr.VocabularyFeature(ttr.FixedLenFeature((), "str"), tmp_path / "words")}
        path = write(tmp_path / "data", [{"word": value} for value in values])
        return [int(sample["word"]) for sample in ttr.TFRecordDataset(path, spec)]

    (tmp_path / "words").write_text(content)
    with pytest.raises(ttr.FormatError, match="line 1 holds more than the entry 'cat'"):
        ids(["cat", "bird"])
    assert ids(["cat", content.split("\n")[0]])[1] == 0
