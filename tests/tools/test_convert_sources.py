"""`convert` reads a source as its own library does, and loses none of it."""

import gzip
import io
import uuid

import fsspec
import numpy as np
import pytest
from PIL import Image
from support import write

import torch_tfrecord as ttr
from torch_tfrecord import tools


def photos(folder, *names):
    """An image, in the format of its suffix, for each name. One that ends in a slash is an empty folder."""
    for name in names:
        (folder / name if name.endswith("/") else (folder / name).parent).mkdir(parents=True, exist_ok=True)
        if name.endswith((".xml", ".db")):
            (folder / name).write_text("<notes/>")
        elif not name.endswith("/"):
            Image.new("RGB", (4, 4)).save(folder / name)
    return folder


def labels(source, dest, **options):
    records = tools.head(tools.convert(source, dest, **options).paths, 999)
    return {r["label_name"][0].decode(): r["label"][0] for r in records if "label" in r}


def rows(source, dest, **options):
    """A scalar for each key that has a value."""
    records = tools.head(tools.convert(source, dest, **options).paths, 10**6)
    return [{k: v[0].decode() if isinstance(v[0], bytes) else v[0] for k, v in r.items()} for r in records]


TRAIN, VAL = ["bird/0.png", "cat/0.png", "dog/0.png"], ["cat/0.png", "dog/0.png", "ant/0.png"]


@pytest.mark.parametrize("pattern", ["", "/*/*.png"])
@pytest.mark.parametrize("is_remote", [False, True])
def test_splits_beside_each_other_share_their_numbers_in_any_order(tmp_path, pattern, is_remote):
    photos(tmp_path / "in" / "train2017", *TRAIN, "annotations/0.xml")
    photos(tmp_path / "in" / "val2017", *VAL)
    root = f"memory://{uuid.uuid4().hex}" if is_remote else tmp_path / "in"
    if is_remote:
        fsspec.filesystem("memory").put(str(tmp_path / "in"), root, recursive=True)
    assert labels(f"{root}/val2017{pattern}", tmp_path / "v" / "x") == {"ant": 3, "cat": 1, "dog": 2}
    assert labels(f"{root}/train2017{pattern}", tmp_path / "t" / "x") == {"bird": 0, "cat": 1, "dog": 2}


def test_conversions_to_one_folder_share_their_numbers(tmp_path):
    out, second = tmp_path / "out", photos(tmp_path / "b", *VAL)
    assert labels(photos(tmp_path / "a", *TRAIN), out / "train") == {"bird": 0, "cat": 1, "dog": 2}
    assert labels(second, out / "val") == {"ant": 3, "cat": 1, "dog": 2}
    assert tools.convert(second, out / "val", force=True).classes == ["bird", "cat", "dog", "ant"]
    with pytest.raises(ValueError, match="numbers these classes otherwise"):
        tools.convert(second, out / "test", label_names=["ant", "cat", "dog"])
    other = photos(tmp_path / "c", "car/0.png", "cat/0.png", "bus/0.png")
    assert labels(other, out / "vehicles") == {"bus": 0, "car": 1, "cat": 2}
    for shard in [*out.glob("train-*"), *out.glob("val-*")]:
        shard.unlink()
    assert labels(second, out / "test") == {"ant": 0, "cat": 1, "dog": 2}


@pytest.mark.parametrize(
    ("names", "pattern", "expected"),
    [
        (["a/images/0.png", "b/images/0.png", "a/boxes.xml"], "", {"a": 0, "b": 1}),
        (["a/images/0.png", "b/images/0.png"], "/*/images/*.png", {"a": 0, "b": 1}),
        (["a/images/0.png"], "/*/images/*.png", {"a": 0}),
        (["a/0.png", "b/0.png"], "/b/*.png", {"b": 0}),
        (["train/a/0.png", "train/b/0.png", "val/b/0.png"], "/*/*/*.png", {"a": 0, "b": 1}),
        (["images/0.png", "images/1.png", "notes.xml"], "", {}),
        (["car/0.png", "train/0.png", "test_tube/0.png"], "", {"car": 0, "test_tube": 1, "train": 2}),
        (["7/0.png", "10/0.png", "8/"], "", {"7": 7, "10": 10}),
        (["train/a/0.png", "val/a/0.png", "extra/0.png"], "", "look like splits"),
        (["train/0.png", "test/0.png"], "", "look like splits"),
        (["flowers/a/0.png", "flowers/b/0.png"], "", "has one class"),
        (["x/a/0.png", "x/b/0.png", "y/a/0.png"], "/*/*/*.png", "classes could be"),
        (["a/0.png", "b/", "c/0.png"], "", r"\['b'\] have no images"),
        ([*(f"a/{n}.png" for n in range(30)), "b/0.tif"], "", r"classes \['b'\]"),
        ([*(f"a/{n}.png" for n in range(9)), "a/0.tif", "a/1.tif", "a/2.ppm"], "", "3 images would be left"),
        (["0.png", "1.png", "small/0.png"], "", r"/\*\.png"),
    ],
)
def test_the_classes_of_a_layout(tmp_path, names, pattern, expected):
    source = f"{photos(tmp_path / 'in', *names)}{pattern}"
    if isinstance(expected, dict):
        assert labels(source, tmp_path / "out") == expected
        return
    with pytest.raises((ValueError, ttr.FormatError), match=expected):
        tools.convert(source, tmp_path / "out")


def test_label_names_settle_what_a_layout_leaves_open(tmp_path):
    source = photos(tmp_path / "in", "x/a/0.png", "x/b/0.png", "y/a/0.png", "empty/")
    assert labels(f"{source}/*/*/*", tmp_path / "1" / "x", label_names=["b", "a"]) == {"a": 1, "b": 0}
    assert labels(source, tmp_path / "2" / "x", label_names=["empty", "x", "y"]) == {"x": 1, "y": 2}


def test_cifar_splits_share_their_file_of_names(tmp_path):
    Image.new("RGB", (32, 32)).save(png := io.BytesIO(), "PNG")

    def convert(dest, label, name):
        source = write(tmp_path / "source", [{"image": png.getvalue(), "label": label, "label_name": name}])
        tools.convert(source, tmp_path / "out" / dest, to="cifar")

    convert("test_batch.bin", 0, "ant")
    convert("data_batch_1.bin", 2, "cat")
    assert ttr.CifarBinaryDataset(tmp_path / "out", train=False).classes[:3] == ["ant", "1", "cat"]
    with pytest.raises(FileExistsError, match="calls class 0 'ant'"):
        convert("data_batch_2.bin", 0, "bee")
    assert not (tmp_path / "out" / "data_batch_2.bin").exists()


@pytest.fixture
def pa():
    pytest.importorskip("pyarrow.dataset"), pytest.importorskip("pyarrow.parquet")
    return pytest.importorskip("pyarrow")


@pytest.mark.parametrize("pattern", ["", "/*/*/*.parquet"])
def test_partitions_are_columns_as_in_pyarrow(pa, tmp_path, pattern):
    table = pa.table({"id": range(6), "label": [0, 7, None, 7, 0, -1], "city": ["a/b", "é 1", "007"] * 2})
    folder = tmp_path / "run=1" / "table"
    pa.parquet.write_to_dataset(table, folder, ["label", "city"], metadata_collector=(parts := []))
    pa.parquet.write_metadata(table.select(["id"]).schema, folder / "_metadata", parts)
    theirs = pa.dataset.dataset(folder, partitioning="hive").to_table().to_pylist()
    expected = [{key: value for key, value in row.items() if value is not None} for row in theirs]
    assert rows(f"{folder}{pattern}", tmp_path / "x", shards=4) == expected
    assert rows(folder, tmp_path / "y", features=["city"]) == [{"city": row["city"]} for row in theirs]


def test_the_files_of_a_table_get_one_schema(pa, tmp_path):
    (folder := tmp_path / "table").mkdir()
    parts = [
        {"x": [1], "time": pa.array([2], pa.timestamp("ms")), "kind": pa.array(["a"]).dictionary_encode()},
        {"x": [0.5], "time": pa.array([3], pa.timestamp("us")), "kind": ["b"], "late": [4]},
    ]
    for number, part in enumerate(parts):
        pa.parquet.write_table(pa.table(part), folder / f"{number}.parquet")
    assert repr(rows(folder, tmp_path / "x")) == repr(
        [{"kind": "a", "time": 2000, "x": 1.0}, {"kind": "b", "late": 4, "time": 3, "x": 0.5}]
    )
    pa.parquet.write_table(pa.table({"x": ["text"]}), folder / "2.parquet")
    with pytest.raises(ttr.FormatError, match=r"2\.parquet.* x .*features="):
        tools.convert(folder, tmp_path / "y")
    assert rows(folder, tmp_path / "y", features=["late"]) == [{}, {"late": 4}, {}]


@pytest.mark.parametrize("name", ["user", None])
def test_a_named_index_is_a_column(pa, tmp_path, name):
    pd = pytest.importorskip("pandas")
    index = pd.RangeIndex(100, 6100, 2, name=name)
    pd.DataFrame({"x": range(3000)}, index).to_parquet(tmp_path / "a.parquet", row_group_size=700)
    found = rows(tmp_path / "a.parquet", tmp_path / "x", shards=3)
    assert found == [{"x": n, **({name: index[n]} if name else {})} for n in range(3000)]


def test_float64_is_rounded_unless_that_would_merge_times(tmp_path):
    np.savez(tmp_path / "a.npz", small=[0.1, 2.0**40], time=[1_760_000_000.0, 1_760_000_001.0])
    assert rows(tmp_path / "a.npz", tmp_path / "x", features=["small"])[1] == {"small": 2**40}
    with pytest.raises(ttr.FeatureError, match=r"row 1: feature 'time'.*keep_float64=True.*=False"):
        tools.convert(tmp_path / "a.npz", tmp_path / "y")
    assert rows(tmp_path / "a.npz", tmp_path / "y", keep_float64=False)[1]["time"] == 1_760_000_000


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a.json", b"", "is empty"), ("a.txt", "a,b\n1,2\n".encode("utf-16"), "UTF-16 text")],
)
def test_an_empty_or_utf16_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ttr.FormatError, match=cause):
        tools.convert(tmp_path / name, tmp_path / "out")


def test_the_prefix_of_written_shards_leads_to_their_glob(tmp_path):
    ttr.write_dataset([{"id": 1}] * 2, tmp_path / "out", num_shards=2)
    with pytest.raises(FileNotFoundError, match=r"its shards are .*out-\*"):
        ttr.TFRecordDataset(tmp_path / "out")


TEXT = "id,name\r\n1,é\r\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", TEXT.encode("utf-8-sig")),
        ("a.CSV", TEXT.encode("utf-16")),
        ("a.csv.gz", gzip.compress(TEXT.encode())),
        ("a.csv", TEXT.encode().ljust(3073, b"\n")),
        ("a.jsonl", b'{"id": 1}\n'),
    ],
    ids=["BOM", "UTF-16", "gzip", "the size of CIFAR", "JSON lines"],
)
@pytest.mark.parametrize("is_folder", [False, True])
def test_a_table_of_text_is_named_with_the_way_to_write_it(tmp_path, name, content, is_folder):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_bytes(content)
    with pytest.raises(ttr.FormatError, match=r"(CSV|JSONL) text.*write_dataset\(pandas.read_"):
        tools.convert(tmp_path / "in" / ("" if is_folder else name), tmp_path / "out")


@pytest.mark.parametrize(
    "splits", [("train/images", "val/images"), ("seg_train/seg_train", "seg_test/seg_test")]
)
def test_splits_that_are_named_a_level_higher_number_their_classes_alike(tmp_path, splits):
    names = [f"{split}/{name}/0.png" for split, own in zip(splits, ["abc", "ac"]) for name in own]
    source = photos(tmp_path / "in", *names)
    assert labels(source / splits[1], tmp_path / "out" / "x") == {"a": 0, "c": 2}
