"""Folders as other programs leave them, on a disk and in a store."""

import json
import re
import uuid
from pathlib import Path

import fsspec
import pytest
from support import ID, ids_of, write

import torch_tfrecord as ttr
from torch_tfrecord import tools

pytestmark = pytest.mark.filterwarnings(
    "ignore:Remote files", "error::torch_tfrecord.TFRecordWarning:torch_tfrecord._storage"
)


@pytest.fixture(params=["disk", "store"])
def make(request, tmp_path):
    """Makes a folder from names and contents. A number stands for a shard with that one id."""
    root = str(tmp_path / "table") if request.param == "disk" else f"memory://{uuid.uuid4().hex}/table"

    def make(files):
        for name, content in files.items():
            if isinstance(content, int):
                content = Path(write(tmp_path / "shard", [{"id": content}])).read_bytes()
            with fsspec.open(f"{root}/{name}", "wb", auto_mkdir=True) as stream:
                stream.write(content.encode() if isinstance(content, str) else content)
        return root

    return make


def read(files):
    return ids_of(ttr.TFRecordDataset(files, ID))


def commit(added, removed=()):
    return json.dumps({"added": added, "removed": removed})


LAYOUTS = {
    "spark": {"part-0": 0, "part-1": 1, "_SUCCESS": "", ".part-0.crc": b"crc\0", "_temporary/0/part-2": 2},
    "partitions": {"day=1/h=0/part-0": 0, "day=2/h=0/part-0": 1, "day=3/_SUCCESS": "", "README.md": "# Days"},
    "beam": {"x-00000-of-00002": 0, "x-00001-of-00002": 1, "beam-temp-x-1f/a.x": 2, "schema.pbtxt": "a {}"},
    "roboflow": {
        "a.tfrecord": 0,
        "b.tfrecord": 1,
        "a_label_map.pbtxt": "item {}",
        "README.roboflow.txt": "Hi",
    },
    "tf-agents": {"a.tfrecord": 0, "a.tfrecord.spec": 7, "b.tfrecord": 1, "b.tfrecord.spec": 7},
    "hugging face": {
        "README.md": "# Pets",
        "pets.py": "pass",
        "data/a": 0,
        "data/b": 1,
        ".gitattributes": "*",
    },
    "documents": {
        "a": 0,
        "b": 1,
        "LICENSE": "Free\r\n",
        "README": "Grüße".encode("utf-16"),
        "cover.png": b"\x89PNG\r\n\x1a\n\0\0",
        "a.sha256": "00ff a",
        "docs/notes.md": "Notes",
    },
    "tfrecorder": {"discarded-data-0": "", "validation-0": 0, "validation-1": 1},
    "records under a document's name": {"a.csv": 0, "b": 1},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_reads_whole(make, layout):
    root = make(LAYOUTS[layout])
    assert read(root) == [0, 1]
    assert tools.verify(root).records == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [("b.tfrecord", "version https://git-lfs.github.com/spec/v1"), ("b.md", bytes(99)), ("b", "Not found")],
)
def test_what_may_be_damaged_data_is_not_left_out(make, name, content):
    with pytest.raises(ttr.TFRecordError, match=f"table.{name}"):
        read(make({"a": 0, name: content}))


def test_records_with_the_suffix_of_a_text_file_are_read(make):
    assert read(make({"a": 0, "b.txt": 1, "c.txt": "Notes on the data", "d.json": "{}"})) == [0, 1]


def test_only_the_parts_that_databricks_committed_are_read(make):
    names = [f"part-0-tid-{job}-c{attempt}" for job, attempt in [(1, 0), (2, 0), (2, 1), (3, 0), (4, 0)]]
    markers = {"_committed_1": commit(names[:1]), "_committed_2": commit(names[1:2], names[:1])}
    root = make({name: n for n, name in enumerate(names)} | markers | {"_started_2": "", "_started_3": ""})
    assert read(root) == [1, 4]
    with pytest.raises(ttr.FormatError, match=r"_committed_2.*glob"):
        read(make({"_committed_2": "{"}))


def test_data_in_subfolders_is_named_with_the_glob_that_reads_it(make):
    root = make({"README.md": "Splits", "test/a": 1, "train/deep/a": 2, "train/_temporary/a": 9})
    with pytest.raises(FileNotFoundError, match=r"table.test, or read them all with .*table/\*\*"):
        read(root)
    make({"a": 0})
    with pytest.raises(ValueError, match=r'subfolder .*table.test; name ".*table/\*" .* ".*table/\*\*"'):
        read(root)
    assert not tools.verify(root)
    assert read(f"{root}/*") == [0]
    assert read(f"{root}/**") == [0, 1, 2]
    assert read(f"{root}/train/_temporary/*") == [9]


def test_subfolders_of_other_things_are_no_obstacle(make):
    others = {"logs/v0/events.out.tfevents.1": 5, "logs/v0/last.ckpt": b"PK\3\4\0\0\x08\x08" + bytes(40)}
    assert read(make({"a.tfrecord": 0, "photos/cat.jpg": b"\xff\xd8\xff\xe0", **others})) == [0]


def quoted_in(refusal):
    return re.findall(r'"([^"]+)"', str(refusal.value))


@pytest.mark.parametrize(
    "names",
    [
        ["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"],
        ["pets-train.tfrecord-0", "pets-train.tfrecord-1", "pets-validation.tfrecord-0"],
        ["coco_train2017_0.gz", "coco_train2017_1.gz", "coco_val2017_0.gz"],
        ["0.train", "1.train", "0.dev"],
        ["PetsTrain0", "PetsTrain1", "PetsTest0"],
        ["my_test-train-0", "my_test-train-1", "my_test-test-0"],
        ["data-0", "data-1", "holdout"],
        ["split=train/part-0", "split=train/day=1/part-0", "split=test/part-0"],
    ],
)
def test_a_folder_of_several_splits_is_refused_with_a_glob_for_each(make, names):
    root = make({name: n for n, name in enumerate(names)})
    for use in read, ttr.TFRecordMapDataset, ttr.read_records, ttr.infer_features:
        with pytest.raises(ValueError, match="several splits") as refusal:
            use(root)
    assert sorted(sorted(read(glob)) for glob in quoted_in(refusal)) == [[0, 1], [0, 1, 2], [2]]


@pytest.mark.parametrize(
    "names",
    [
        ["train-a", "train-b"],
        ["train-0", "extra-0"],
        ["contest-0", "latest-0"],
        ["test01", "testab"],
        ["interval-0", "cats-0"],
        ["day=1/test-0", "day=2/test-0"],
    ],
)
def test_differently_named_parts_of_one_split_are_read(make, names):
    assert sorted(read(make({name: n for n, name in enumerate(names)}))) == [0, 1]


def test_tools_take_one_split_of_a_folder(make, tmp_path):
    root = make({"test-0": 2, "train-0": 0, "train-1": 1})
    assert read(f"{root}/*") == [2, 0, 1] == read([f"{root}/test-0", f"{root}/train-*"])
    report, names = tools.inspect(root), {}
    assert (report.splits, report.records, report.damage) == ({"test": 1, "train": 2}, 2, [])
    exec(report.code, names)
    assert ids_of(names["dataset"]) == [0, 1]
    assert list(tools.head(root)) == [{"id": [0]}, {"id": [1]}]
    assert list(tools.head(root, split="test")) == [{"id": [2]}]
    assert tools.verify(root).records == len(tools.index(root)) == 3
    with pytest.raises(ValueError, match="several splits"):
        tools.convert(root, tmp_path / "out" / "all")
    assert read(tools.convert(root, tmp_path / "out" / "test", split="test").paths) == [2]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["x-00000-of-00001.gz"], ["x-00000-of-00002.gz", "x-00001-of-00002.gz"]),
        (["x"], ["x-00000-of-00002", "x-00001-of-00002"]),
        (["x.rec"], ["x-0-of-2.rec", "x-1-of-2.rec"]),
        (["x.rec"], ["x.rec.gz"]),
    ],
)
def test_two_sets_of_one_name_are_refused_with_the_way_out(make, first, second):
    root = make(dict.fromkeys(first, 0) | dict.fromkeys(second, 1))
    for files in root, f"{root}/x*":
        with pytest.raises(ValueError, match="come twice") as refusal:
            read(files)
    assert sorted(map(read, quoted_in(refusal))) == [[0], [1] * len(second)]
    assert sorted(read(quoted_in(refusal))) == [0] + [1] * len(second)
    assert "come twice" in tools.inspect(root).damage[0]


def test_a_missing_shard_is_refused_with_the_list_of_those_that_are_there(make):
    root = make({f"x-0000{n}-of-00005": n for n in (0, 1, 2, 4)})
    for files in root, f"{root}/x-*", [root]:
        with pytest.raises(ttr.CorruptRecordError, match=r"only 4 of the 5 .* x-00003-of-00005") as refusal:
            read(files)
    assert read(quoted_in(refusal)) == [0, 1, 2, 4]
    assert read(f"{root}/x-0000[0-2]-*") == [0, 1, 2]
    assert [Path(fault.path) for fault in tools.verify(root).faults] == [Path(root, "x-00003-of-00005")]
    report, names = tools.inspect(root), {}
    exec(report.code, names)
    assert ids_of(names["dataset"]) == [0, 1, 2, 4] and "only 4" in report.damage[0]


def test_a_set_may_start_at_one_or_be_spread_over_folders(make):
    root = make({"a/x-01-of-03": 1, "a/x-02-of-03": 2, "a/x-03-of-03": 3, "b/y-0-of-2": 4, "c/y-1-of-2": 5})
    assert read(f"{root}/a") == [1, 2, 3] and read(f"{root}/a/x-0[0-2]*") == [1, 2]
    assert read(f"{root}/[bc]/y-*") == [4, 5] == read([f"{root}/b", f"{root}/c"])
    make({"c/y-0-of-2": 6})
    with pytest.raises(ttr.CorruptRecordError, match=r"b.y-"):
        read(f"{root}/[bc]/y-*")


def test_a_range_in_braces_gives_its_files_in_numeric_order(make):
    root = make({f"part-{n}": n for n in range(12)} | {f"d{n // 2}/x-{n % 2:03}.rec": n for n in range(4)})
    assert read(f"{root}/part-{{0..11}}") == list(range(12))
    assert read(f"{root}/part-*")[:4] == [0, 1, 10, 11]
    assert read(f"{root}/d{{0..1}}/x-{{000..001}}.rec") == [0, 1, 2, 3]
    assert read(f"{root}/d{{1..0}}/*") == [2, 3, 0, 1]
    with pytest.raises(FileNotFoundError, match="part-12"):
        read(f"{root}/part-{{0..12}}")
    with pytest.raises(ValueError, match="at most 1,000,000"):
        read(f"{root}/part-{{0..99999999999}}")


def test_a_local_name_is_taken_as_it_is_first(tmp_path):
    for n, name in enumerate(["a{0..1}", "b%20c", "d ü"]):
        write(path := tmp_path / name, [{"id": n}])
        assert read(path) == read(path.as_uri()) == read(f"file://{path}") == [n]
    assert read(f"file://localhost{tmp_path}/d*") == [2]


@pytest.mark.posix
def test_messages_escape_the_control_characters_of_a_name(make):
    root = make({"train\x1b[31m": 0, "test": 1, "sub\x1b/x\x1b-0-of-2": 2})
    wrong = {"id": ttr.FixedLenFeature((), "bytes")}
    for files in root, f"{root}/sub\x1b", f"{root}/no\x1b", f"{root}/tr*":
        with pytest.raises((ValueError, OSError, ttr.TFRecordError)) as refusal:
            list(ttr.TFRecordDataset(files, wrong))
        assert str(refusal.value).isprintable() and "\\x1b" in str(refusal.value)
    with pytest.raises(ZeroDivisionError) as own:
        list(ttr.TFRecordDataset(f"{root}/tr*", parse=lambda payload: 1 / 0))
    assert own.value.__notes__[0].isprintable()


@pytest.mark.posix
def test_two_dots_after_a_link_lead_where_the_system_says(tmp_path):
    (tmp_path / "real" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "real" / "inner")
    write(tmp_path / "data", [{"id": 0}]), write(f"{tmp_path}/link/../data", [{"id": 1}])
    for name in "real/data", "link/../data", "link/../d*", "l*/../data", "link/..":
        assert read(f"{tmp_path}/{name}") == [1]


def test_tools_show_the_tfds_split_that_was_downloaded(make):
    number = {"pythonClassName": "Tensor", "tensor": {"shape": {}, "dtype": "int64"}}
    features = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": {"id": number}}}
    info = {"name": "toy", "splits": [{"name": name, "shardLengths": ["1"]} for name in ("train", "test")]}
    metadata = {"features.json": json.dumps(features), "dataset_info.json": json.dumps(info)}
    root = make(metadata | {"toy-test.tfrecord-00000-of-00001": 7})
    assert list(tools.head(root)) == [{"id": [7]}]
    assert tools.inspect(root).name == "toy, split test"


def test_the_one_version_below_a_parent_is_found_whatever_its_shards(make):
    number = {"pythonClassName": "Tensor", "tensor": {"shape": {}, "dtype": "int64"}}
    features = {"pythonClassName": "FeaturesDict", "featuresDict": {"features": {"id": number}}}
    info = {"name": "toy", "fileFormat": "array_record", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    files = {"features.json": json.dumps(features), "dataset_info.json": json.dumps(info)}
    files["toy-train.array_record-00000-of-00001"] = 7
    assert ids_of(ttr.load_tfds(make({f"1.0.0/{name}": each for name, each in files.items()}))) == [7]


def test_no_message_shows_a_login_or_a_signature(tmp_path):
    base, word = "http://me:hidden@127.0.0.1:9", ttr.FixedLenFeature((), "str")
    fsspec.filesystem("memory").pipe("/me:hidden@host/words?sig=hidden", b"cat\ncat\n")
    for call in (
        lambda: ttr.TFRecordWriter(f"{base}/out/"),
        lambda: ttr.TFRecordWriter(f"{base}/out?sig=hidden"),
        lambda: ttr.CifarBinaryDataset(tmp_path, download=True, mirror=base),
        lambda: ttr.VocabularyFeature(word, "memory://me:hidden@host/words?sig=hidden"),
        lambda: ttr.TFRecordDataset("memory://me:hidden@host/none-*?sig=hidden"),
        lambda: ttr.TFRecordDataset(f"{base}/part-{{0..9999999}}?sig=hidden"),
    ):
        with pytest.raises((ValueError, OSError, ttr.TFRecordError)) as refusal:
            call()
        assert "hidden" not in str(refusal.value)
