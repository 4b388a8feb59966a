import inspect
import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from support import ids_of, write, write_ids
from torch.utils.data import DataLoader

import torch_tfrecord as ttr
from torch_tfrecord import compat
from torch_tfrecord.compat.torch.dataset import MultiTFRecordDataset, TFRecordDataset


@pytest.fixture
def theirs():
    return pytest.importorskip("tfrecord")


@pytest.fixture
def path(tmp_path):
    return write_ids(tmp_path, 11) / "part-00000"


def assert_same(ours, other):
    if isinstance(other, np.ndarray) and other.dtype.kind == "S":  # Which drops trailing NULs.
        assert [value.rstrip(b"\0") for value in ours] == other.tolist()
        return
    assert type(ours) is type(other)
    if isinstance(other, dict):
        assert ours.keys() == other.keys()
        ours, other = [ours[key] for key in other], list(other.values())
    if isinstance(other, list | tuple):
        for pair in zip(ours, other, strict=True):
            assert_same(*pair)
    elif isinstance(other, np.ndarray):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (other.dtype, other.shape, other.tobytes())
    else:
        assert ours == other


def test_values_equal_theirs_on_the_corpus(theirs, corpus):
    compared = 0
    unread_by_them = ("elwc-tf-ranking", "plain-strings-magenta", "arrayrecord", "snappy", "other-protobuf")
    for path in sorted(corpus.rglob("*")):
        is_other = path.suffix in (".json", ".txt", ".md", ".index", ".bin", ".zlib") or not path.is_file()
        if is_other or path.suffix == ".spec" or path.parent.name.startswith(unread_by_them):
            continue
        for lists in (None, []):
            arguments = (str(path), None, None, None, lists, "gzip" if path.suffix == ".gz" else None)
            try:
                expected = list(theirs.tfrecord_loader(*arguments))
            except IndexError:  # A feature with no kind.
                assert list(compat.sequence_loader(path, None))
                continue
            if lists is None and any(steps for _, steps in compat.sequence_loader(path, None)):
                continue  # Refused, since their loader drops the feature lists.
            assert_same(list(compat.tfrecord_loader(*arguments)), expected)
            compared += 1
    assert compared >= 30


def test_signatures_equal_theirs(theirs):
    names = [name for name in compat.__all__ if callable(getattr(compat, name))]
    for name in names:
        functions = getattr(compat, name), getattr(theirs.torch if "Dataset" in name else theirs, name)
        found = [inspect.signature(function).parameters.values() for function in functions]
        ours, other = ([(p.name, p.default) for p in each if p.kind != p.KEYWORD_ONLY] for each in found)
        assert ours == other, name


def test_written_files_and_indexes_equal_theirs(theirs, tmp_path):
    datum = {"b": (b"x", "byte"), "f": (np.arange(3.0), "float"), "i": ([1, -2], "int")}
    read = []
    for module in (compat, theirs):
        data, index = str(tmp_path / module.__name__), str(tmp_path / f"{module.__name__}.i")
        writer = module.TFRecordWriter(data)
        for _ in range(3):
            writer.write(datum, {"s": ([[1], [2, 3]], "int")})
        writer.close()
        module.tools.create_index(data, index)
        read.append(list(theirs.sequence_loader(data, index, shard=(1, 2))))
    assert_same(*read)
    assert_same(list(compat.sequence_loader(data, index, shard=(1, 2))), read[0])
    assert len({path.read_bytes() for path in tmp_path.glob("*.i")}) == 1


def test_the_writer_takes_text_and_matrices_and_closes_itself(tmp_path):
    compat.TFRecordWriter(tmp_path / "a").write(
        {"s": (["é", b"a\0"], "byte"), "m": (np.eye(2, dtype=int), "int")}
    )
    (sample,) = compat.example_loader(tmp_path / "a", None)
    assert (sample["s"], sample["m"].tolist()) == (["é".encode(), b"a\0"], [1, 0, 0, 1])


def test_workers_split_without_an_index_and_reshuffle(path):
    dataset = pickle.loads(pickle.dumps(TFRecordDataset(path, None, ["id"], shuffle_queue_size=8)))
    torch.manual_seed(0)
    loader = DataLoader(dataset, 3, num_workers=2, persistent_workers=True)
    first, second = ids_of(loader), ids_of(loader)
    assert first != second and sorted(first) == sorted(second) == list(range(11))


def test_an_index_keeps_the_order_and_payloads_are_separate(path):
    compat.tools.create_index(path, f"{path}.idx")
    assert list(map(bytes, list(compat.tfrecord_iterator(path, f"{path}.idx")))) == list(
        ttr.read_records(path)
    )


def test_errors(path):
    with pytest.raises(KeyError):
        next(compat.example_loader(path, None, ["nope"]))
    with pytest.raises(TypeError, match="stored as 'int'"):
        next(compat.example_loader(path, None, {"id": "float"}))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(RuntimeError, match="record 10"):
        list(compat.example_loader(path, None))
    with pytest.raises(ttr.CorruptRecordError):
        compat.tools.create_index(path, f"{path}.idx")


def test_feature_lists_are_not_dropped_silently(corpus):
    path = corpus / "torchdata" / "sequence_example.tfrecord"
    with pytest.raises(ValueError, match="sequence_description"):
        next(compat.example_loader(path, None))
    context, lists = next(compat.sequence_loader(path, None))
    assert lists and next(compat.example_loader(path, None, list(context))).keys() == context.keys()


def test_mixing_follows_the_weights(tmp_path):
    for name, ids in [("a", [0, 0]), ("b", [1]), ("empty", [])]:
        write(tmp_path / name, ({"id": n} for n in ids))
    arguments = (str(tmp_path / "{}"), None, {"a": 1, "b": 3, "empty": 1})
    np.random.seed(0)
    assert np.mean(ids_of(islice(MultiTFRecordDataset(*arguments), 600))) == pytest.approx(0.75, abs=0.06)
    assert sorted(ids_of(MultiTFRecordDataset(*arguments, infinite=False))) == [0, 0, 1]
