"""Whatever is written comes back equal, through our reader and through TensorFlow's, or is refused."""

import array
import dataclasses
import datetime
import decimal
import enum
import io
import sqlite3
import subprocess
from collections import namedtuple
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image
from support import plain, write

import torch_tfrecord as ttr
from torch_tfrecord import tools

pd = pytest.importorskip("pandas")
pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

ROWS = 3
DTYPES = ["bool", "uint8", "int8", "int16", "uint16", "int32", "int64", "float16", "float32", "float64"]
HOLDERS = {
    "array": lambda row: row,
    "list": lambda row: row.tolist(),
    "tuple": lambda row: tuple(row.tolist()),
    "NumPy scalars": list,
    "strided": lambda row: row.repeat(2)[::2],
    "big-endian": lambda row: row.astype(row.dtype.newbyteorder(">")),
    "objects": lambda row: row.astype(object),
    "unmasked": np.ma.array,
    "tensor": torch.tensor,
    "tensors": lambda row: list(torch.tensor(row)),
    "Series": lambda row: pd.Series(row, index=range(len(row), 0, -1)),
    "nullable": lambda row: pd.array(row.tolist()),
    "memoryview": lambda row: row if row.dtype == np.uint8 else memoryview(row),
}
Level = enum.IntEnum("Level", {"HIGH": 7})


class Colour(str, enum.Enum):  # noqa: UP042
    RED = "red"


class Case(NamedTuple):
    name: str
    values: list
    meaning: list | None
    """The flat values of each record, or None if no Example has that meaning."""
    way: str
    spec: object = None
    may_be_refused: bool = False
    column: object = None
    """The same values as an array, for `convert`."""


def numbers(rng, dtype, length):
    if dtype == "bool":
        return rng.random((ROWS, length)) < 0.5
    if "int" in dtype:
        ends = np.iinfo(dtype)
        return rng.integers(ends.min, ends.max, (ROWS, length), dtype, endpoint=True) >> rng.integers(6)
    floats = rng.normal(size=(ROWS, length)) * 10.0 ** rng.integers(-3, 4)
    floats[rng.integers(ROWS), 0] = rng.choice([np.inf, -0.0, 1024.0])
    return floats.astype(dtype)


def number_cases(rng):
    for dtype in DTYPES:
        way = "float32" if "float" in dtype else "int64"
        for name, hold in HOLDERS.items():
            rows = numbers(rng, dtype, rng.integers(1, 6))
            values, stored = list(map(hold, rows)), rows.astype(way).tolist()
            yield Case(f"{dtype} {name}", values, stored, way)
            if rng.random() < 0.5:
                spec = ttr.VarLenFeature(way if dtype == "float64" else dtype)
                yield Case(f"{dtype} {name} as a list", values, stored, way, spec)
            else:
                spec = ttr.RawFeature((-1,), dtype)
                yield Case(f"{dtype} {name} as bytes", values, rows.tolist(), f"raw {dtype}", spec)
        rows = np.asfortranarray(numbers(rng, dtype, 6).reshape(ROWS, 2, 3))
        stored = rows.reshape(ROWS, 6).astype(way).tolist()
        yield Case(f"{dtype} matrix", list(rows), stored, way, column=rows)
        yield Case(f"{dtype} nested lists", rows.tolist(), stored, way, column=rows.reshape(ROWS, 6))
        yield Case(
            f"{dtype} scalar", list(rows[:, 0, 0]), [row[:1] for row in stored], way, column=rows[:, 0, 0]
        )


def text_cases(rng):
    letters = ["a", " ", "é", "測", "😀", "\n", "\0a"]
    for hold in list, tuple, np.array, pd.Series, pd.Categorical, pd.Index:
        rows = [["".join(letters[n] for n in rng.integers(7, size=3)) for _ in range(2)] for _ in range(ROWS)]
        stored = [[text.encode() for text in row] for row in rows]
        for spec in None, ttr.VarLenFeature("str"):
            yield Case(f"text {hold}", list(map(hold, rows)), stored, "bytes", spec, column=np.array(rows))
    for hold in bytes, bytearray, memoryview:
        rows = [rng.bytes(5) + b"\0" for _ in range(ROWS)]
        yield Case(f"bytes {hold}", list(map(hold, rows)), [[row] for row in rows], "bytes")


def image_cases(rng):
    for mode in "1", "L", "P", "RGB", "RGBA", "CMYK", "YCbCr", "HSV":
        pixels = rng.integers(0, 256, (ROWS, *rng.integers(1, 7, 2), 3), np.uint8)
        images = [Image.fromarray(each).convert(mode) for each in pixels]
        colours = [np.array(image.convert("RGB")).ravel().tolist() for image in images]
        for spec in None, ttr.ImageFeature(), ttr.ImageFeature(mode=None):
            yield Case(f"{mode} image", images, colours, "image", spec)
    for height in range(1, 7):
        pixels = rng.integers(0, 256, (ROWS, height, rng.integers(1, 7), 3), np.uint8)
        colours, spec = pixels.reshape(ROWS, -1).tolist(), ttr.ImageFeature()
        tensors = list(torch.tensor(pixels).permute(0, 3, 1, 2))
        yield Case("CHW tensor", tensors, colours, "image", spec)
        yield Case("HWC array", list(pixels), colours, "image", spec, may_be_refused=height == 3)
        yield Case("CHW array", [each.numpy() for each in tensors], colours, "image", spec, True)


def near_misses(rng):
    time, large = float(rng.integers(2**30, 2**31) | 1), int(rng.integers(2**62, 2**63)) | 1
    for values, meaning, way in [
        ([0.5, 2, True], [[0.5], [2.0], [1.0]], "float32"),
        ([1, 2.0, Level.HIGH], [[1], [2], [7]], "int64"),
        ([None, pd.NA, np.ma.masked, pd.NaT, 4], [[], [], [], [], [4]], "int64"),
        ([np.array([]), [], range(2), array.array("h", [-1])], [[], [], [0, 1], [-1]], "int64"),
        ([Colour.RED, [Colour.RED], np.str_("a"), np.array([])], [[b"red"], [b"red"], [b"a"], []], "bytes"),
        ([[np.uint64(large), np.int64(-1)]], [[large, -1]], "int64"),
        ([2.0**70, float("nan")], [[2.0**70], [float("nan")]], "float32"),
    ]:
        yield Case(repr(values), values, meaning, way)
    refused = [
        *[time, [0.5, time], np.array([time]), [int(time), 0.5], (2 * large, 1), [2 * large, -1], 1e39, 1j],
        *[np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1], np.float32, mask=[1]), [1, None], ["a", np.nan]],
        *[pd.array([1, None]), pd.Series([0.5, None], dtype="Float64"), pd.Series(["a", None]), [1, "a"]],
        *[
            {1, 2},
            iter([1]),
            decimal.Decimal("0.1"),
            datetime.date(2020, 1, 1),
            np.datetime64("2020"),
            Path(),
        ],
        *[np.array([1], "m8[s]"), pd.Timestamp(0), torch.eye(2).to_sparse(), [[1], [2, 3]], [{"a": 1}]],
        *[pd.DataFrame({"a": [1]}), np.zeros(1, "i4,i4"), "\ud800", Image.new("F", (2, 2), 0.5)],
    ]
    for value in refused:
        first = "a" if "'a'" in repr(value) else 0.5 if "." in repr(value) else 1
        for values in [value], [first, value]:  # The C core takes over once a key has its kind.
            yield Case(repr(values), values, None, "int64", may_be_refused=True)
    for values in [1, 0.5], [0.5, large], ["a", np.nan], [np.nan, "a"], [1, b"a"], [np.float32(1), "a"]:
        yield Case(repr(values), values, None, "int64", may_be_refused=True)
    for values, dtype in [([large], "float32"), ([large], "float64"), ([0.5, int(time)], "float64")]:
        yield Case(repr(values), values, None, "float32", ttr.VarLenFeature(dtype), True)
    for column in np.array([0.5, time]), np.array([[1e39]]):
        yield Case(repr(column), list(column), None, "float32", may_be_refused=True, column=column)


def written(case, path):
    """The file of each way in that took the values."""
    features, records = case.spec and {"x": case.spec}, [{"x": value} for value in case.values]
    ways = {
        "writer": lambda to: write(to, records, features),
        "dataset": lambda to: ttr.write_dataset(records, to, features)[0],
    }
    if case.column is not None:
        np.savez(f"{path}.npz", x=case.column)
        ways["npz"] = lambda to: tools.convert(f"{path}.npz", to).paths[0]
        if case.column.ndim < 3:
            pq.write_table(pa.table({"x": list(case.column)}), f"{path}.parquet")
            ways["parquet"] = lambda to: tools.convert(f"{path}.parquet", to).paths[0]
    for name, way in ways.items():
        try:
            yield str(way(f"{path}-{name}"))
        except ttr.FeatureError as error:
            assert case.may_be_refused, (case.name, name, error)
            assert error.args[0].count("feature 'x'") == 1 and (
                "sample " in str(error) or "row " in str(error)
            )


def read(path, way):
    if way == "image":
        samples = ttr.TFRecordDataset(path, {"x": ttr.ImageFeature()})
        return [sample["x"].permute(1, 2, 0).ravel().tolist() for sample in samples]
    spec = ttr.RawFeature((-1,), way[4:]) if way.startswith("raw ") else ttr.VarLenFeature(way)
    return [plain(sample["x"]) for sample in ttr.TFRecordDataset(path, {"x": spec})]


def files_and_meanings(folder, seed):
    rng = np.random.default_rng(seed)
    cases = [*number_cases(rng), *text_cases(rng), *image_cases(rng), *near_misses(rng)]
    for number, case in enumerate(cases):
        for path in written(case, folder / str(number)):
            is_raw = "npz" in path and case.column.dtype == np.uint8 and case.column.ndim > 2
            yield path, "raw uint8" if is_raw else case.way, case


@pytest.mark.slow
def test_values_come_back_or_are_refused(tmp_path, engine):
    for path, way, case in files_and_meanings(tmp_path, seed=int(engine == "native")):
        assert ascii(read(path, way)) == ascii(case.meaning), (case.name, path)


@pytest.mark.slow
def test_tensorflow_reads_the_same_values(tmp_path, tensorflow_python):
    files = list(files_and_meanings(tmp_path, seed=2))
    script = Path(__file__).parents[1] / "scripts" / "tensorflow_values.py"
    asked = ascii([(path, way) for path, way, _ in files])
    run = subprocess.run([tensorflow_python, script], input=asked, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for line, (path, _, case) in zip(run.stdout.splitlines(), files, strict=True):
        assert line == ascii(case.meaning), (case.name, path)


Point = namedtuple("Point", ["user", "item"])
Pair = dataclasses.make_dataclass("Pair", ["user", "item"])
INT = ttr.FixedLenFeature((), "int64")


def database_row():
    (connection := sqlite3.connect(":memory:")).row_factory = sqlite3.Row
    return connection.execute("select 1 as user, 500 as item").fetchone(), connection.close()


@pytest.mark.parametrize("features", [None, {"item": INT, "user": INT}])
def test_values_keep_their_names(tmp_path, features):
    record = np.array([(1, 500)], [("user", "i4"), ("item", "i4")])[0]
    rows = [Point(1, 500), Pair(1, 500), record, pd.Series({"user": 1, "item": 500}), database_row()[0]]
    path = write(tmp_path / "data", rows, features)
    assert plain(list(ttr.TFRecordDataset(path))) == [{"item": 500, "user": 1}] * 5


def test_rows_of_pandas_that_have_lost_their_names_are_refused(tmp_path):
    table = pd.DataFrame({"a": [1], "b c": [2]})
    with pytest.raises(ttr.FeatureError, match="itertuples"):
        write(tmp_path / "data", table.itertuples())
    with pytest.raises(TypeError, match="iterrows"):
        write(tmp_path / "data", table.iterrows(), {"a": INT, "b c": ttr.VarLenFeature("int64")})


def test_a_named_tuple_goes_by_position_only_without_the_specs_names(tmp_path):
    path = write(tmp_path / "data", [Point(1, 500)], {"a": INT, "b": INT})
    assert plain(list(ttr.TFRecordDataset(path))) == [{"a": 1, "b": 500}]
    with pytest.raises(ttr.FeatureError, match="'user': expected no such key"):
        write(tmp_path / "data", [Point(1, 500)], {"item": INT, "b": INT})


@pytest.mark.parametrize(
    ("value", "spec", "message"),
    [
        ([1, None], None, "without gaps, found a missing value"),
        (1_760_000_001.0, None, r'RawFeature\(\(\), "float64"\).*FixedLenFeature\(\(\), "float32"\)'),
        (datetime.datetime(2020, 1, 1), None, "found datetime; write it as a number"),
        (np.nan, ttr.VarLenFeature("str"), "write None"),
        (iter([1]), ttr.FeatureList(INT), "write a list"),
        ({"a": b"1"}, ttr.RepeatedFeature(ttr.FixedLenFeature((), "bytes")), "write a list"),
        (np.zeros((3, 9, 3), np.uint8), ttr.ImageFeature(), "both CHW and HWC"),
        (np.zeros((3, 9, 9), np.uint8), ttr.RawImageFeature(("h", "w", "c")), "both CHW and HWC"),
        (Image.new("CMYK", (2, 2)), ttr.RawImageFeature((2, 2, 4)), r'convert\("RGB"\)'),
        (Image.new("I", (2, 2), 300), ttr.ImageFeature(), "32-bit"),
        (np.zeros((3, 9, 1), np.uint8), ttr.ImageFeature(), "both CHW and HWC"),
        (torch.zeros(9, 9, 3, dtype=torch.uint8), ttr.ImageFeature(), "a CHW tensor"),
        ("photo.png", ttr.ImageFeature(), "found text.*a file's bytes"),
        (b"\x89PNG\r\n\x1a\n\0", ttr.RawImageFeature((-1, 3, 3)), "use ImageFeature"),
        ([[300]], ttr.MaskFeature(dtype="uint8"), "fit uint8"),
        (bytes(7), ttr.RawFeature(("n", 2), "uint8"), "found 7 bytes"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_refusal_names_the_sample_the_field_and_the_remedy(tmp_path, engine, value, spec, message):
    with pytest.raises(ttr.FeatureError, match=f"sample 1: feature 'x': .*{message}"):
        write(tmp_path / "data", [b"payload", {"x": value}], spec and {"x": spec})


def test_images_keep_their_depth_palette_and_layout(tmp_path):
    deep = np.array([[0, 300, 65535]], np.uint16)
    images = [
        Image.fromarray(deep.astype(np.int32)),
        Image.frombytes("I;16B", (3, 1), deep.byteswap().tobytes()),
    ]
    palette = Image.frombytes("P", (3, 1), bytes([2, 0, 1]))
    palette.putpalette([9, 9, 9, 50, 0, 0, 0, 70, 0])
    features = {"x": ttr.ImageFeature(mode=None)}
    path = write(tmp_path / "data", [{"x": image} for image in [*images, palette]], features)
    found = [sample["x"].ravel().tolist() for sample in ttr.TFRecordDataset(path, features)]
    assert found == [[0, 300, 65535], [0, 300, 65535], [2, 0, 1]]
    pixels = np.arange(27, dtype=np.uint8).reshape(3, 3, 3)
    for layout in "HWC", "CHW":
        features = {"x": ttr.RawImageFeature((3, 3, 3), layout)}
        (sample,) = ttr.TFRecordDataset(write(path, [{"x": Image.fromarray(pixels)}], features), features)
        assert sample["x"].permute(1, 2, 0).tolist() == pixels.tolist()


def test_an_animation_is_refused_and_a_list_of_frames_is_not(tmp_path):
    first, second = (Image.new("L", (2, 2), level) for level in (0, 200))
    first.save(gif := io.BytesIO(), "GIF", save_all=True, append_images=[second])
    with pytest.raises(ttr.FeatureError, match="several frames"):
        write(tmp_path / "data", [{"x": Image.open(gif)}])
    features = {"x": ttr.RepeatedFeature(ttr.ImageFeature(2, mode="L"))}
    (sample,) = ttr.TFRecordDataset(write(tmp_path / "data", [{"x": [first, second]}]), features)
    assert sample["x"][:, 0, 0, 0].tolist() == [0, 200]


def test_a_refused_record_gives_no_key_its_kind(tmp_path, engine):
    with ttr.TFRecordWriter(tmp_path / "data", max_shard_bytes=1) as writer:
        with pytest.raises(ttr.FeatureError):
            writer.write({"x": "text", "y": ...})
        writer.write({"x": 1})
        writer.write({"x": 2})
        with pytest.raises(ttr.FeatureError, match="sample 3: feature 'x': expected integers"):
            writer.write({"x": "text"})
    assert plain(list(ttr.TFRecordDataset(writer.paths))) == [{"x": 1}, {"x": 2}]


def test_the_engines_write_the_same_bytes_for_keys_of_any_length(tmp_path, monkeypatch):
    record = {
        "k" * length: value for length in range(95, 135) for value in [[-1, 0.5, 2**63 - 1][length % 3]]
    }
    features = {key: ttr.FixedLenFeature((), type(value).__name__) for key, value in record.items()}
    found = [write(tmp_path / "data", [record] * 2, spec).read_bytes() for spec in (None, features)]
    monkeypatch.setattr("torch_tfrecord._native.core", None)
    assert found == [write(tmp_path / "data", [record] * 2).read_bytes()] * 2
