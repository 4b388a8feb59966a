import dataclasses
import functools
import gzip
import hashlib
import http.server
import os
import pickle
import tarfile
import threading
import zlib

import fsspec
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import torch_tfrecord as ttr
from torch_tfrecord._formats import cifar


def records(*labels):
    pixels = np.random.default_rng(0).integers(0, 256, (len(labels), 3072))
    return np.column_stack([labels, pixels]).astype(np.uint8)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "données" / "cifar-10-batches-bin"
    folder.mkdir(parents=True)
    for number in range(1, 6):
        records(number, 0).tofile(folder / f"data_batch_{number}.bin")
    records(9).tofile(folder / "test_batch.bin")
    (folder / "batches.meta.txt").write_bytes(
        ("\ufeff" + "".join(f"é{n} \r\n\r\n" for n in range(10))).encode()
    )
    return folder


def archive_of(folder, path):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    return path


def test_every_kind_of_root(folder, tmp_path, engine):
    archive = archive_of(folder, tmp_path / "packed" / "cifar-10-binary.tar.gz")
    renamed = archive_of(folder, tmp_path / "download (1)")
    for root in folder, str(folder.parent), archive, archive.parent, renamed, sorted(folder.glob("data*")):
        dataset = pickle.loads(pickle.dumps(ttr.CifarBinaryDataset(root)))
        assert dataset.targets == [label for _, label in dataset] == [1, 0, 2, 0, 3, 0, 4, 0, 5, 0]
        assert dataset.classes == [f"é{n}" for n in range(10)]
        assert np.array_equal(dataset[1][0], records(1, 0)[1, 1:].reshape(3, 32, 32))
    assert ttr.CifarBinaryDataset(archive, train=False).targets == [9]
    assert ttr.CifarBinaryDataset(folder / "test_batch.bin", train=True).targets == [9]
    assert os.listdir(archive.parent) == [archive.name]


def test_cifar_100(tmp_path):
    records((19, 99), (1, 2)).tofile(tmp_path / "train.bin")
    for labels, expected in ("fine", [99, 2]), ("coarse", [19, 1]):
        ((_, found),) = ttr.CifarBinaryDataset(tmp_path, labels=labels).batch(2)
        assert found.tolist() == expected
    assert ttr.CifarBinaryDataset(tmp_path, labels="both")[0][1] == (19, 99)


def test_a_size_that_fits_both_is_told_by_its_labels(tmp_path):
    records(*[(1, 2)] * 3073).tofile(tmp_path / "a")
    records(*[1] * 3074).tofile(tmp_path / "b")
    assert [len(ttr.CifarBinaryDataset(tmp_path / name)) for name in "ab"] == [3073, 3074]


def test_transforms(folder):
    dataset = ttr.CifarBinaryDataset(folder, True, lambda image: image.size, str, pil=True)
    assert dataset[0] == ((32, 32), "1")
    dataset.transform = lambda image: torch.tensor(np.array(image)).permute(2, 0, 1)
    images, labels = next(iter(ttr.Loader(dataset, 2, collate_fn=ttr.collate_nchw)))
    assert images.flatten(1).tolist() == records(1, 0)[:, 1:].tolist() and labels == ["1", "0"]


def test_standard_augmentation_stays_on_the_fast_path(folder, monkeypatch):
    dataset = ttr.CifarBinaryDataset(folder, crop=ttr.RandomCrop(4), flip=True)
    ((stock, _),) = DataLoader(dataset, 10)
    monkeypatch.delattr("torch_tfrecord._engine.running.items.to_samples")
    ((fast, _),) = ttr.Loader(dataset, 10)
    assert fast.equal(stock)
    assert not fast.equal(next(iter(ttr.CifarBinaryDataset(folder).batch(10)))[0])


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (records(1).tobytes()[:-1], ttr.FormatError, "wrong size.*3073.*found 3072"),
        (
            records(1, 10).tobytes(),
            ttr.CorruptRecordError,
            "record 1 at byte offset 3073: label out of range.*found 10.*FixedLengthRecordDataset",
        ),
        (records((20, 1)).tobytes(), ttr.CorruptRecordError, "label out of range.*found 20"),
        (pickle.dumps({"data": [1]}, 2), ttr.FormatError, "pickled"),
        (b"<html>Not Found</html>", ttr.FormatError, "HTML"),
    ],
    ids=["size", "label", "coarse", "pickle", "html"],
)
def test_a_wrong_file_says_why(content, error, message, tmp_path):
    (tmp_path / "data.bin").write_bytes(content)
    with pytest.raises(error, match=f"data.bin: .*{message}"):
        ttr.CifarBinaryDataset(tmp_path / "data.bin")


def test_a_wrong_folder_or_archive_says_why(folder, tmp_path):
    pickled = tmp_path / "python" / "cifar-10-batches-py"
    pickled.mkdir(parents=True)
    (pickled / "data_batch_1").write_bytes(pickle.dumps({}, 2))
    for root in pickled, pickled.parent, archive_of(pickled, tmp_path / "python.tar.gz"):
        with pytest.raises(ttr.FormatError, match="pickled"):
            ttr.CifarBinaryDataset(root)
    archive = archive_of(folder, tmp_path / "cut.tar.gz")
    archive.write_bytes(archive.read_bytes()[:-6])
    with pytest.raises(ttr.CorruptRecordError, match="archive is damaged"):
        ttr.CifarBinaryDataset(archive)
    with pytest.raises(ValueError, match="CIFAR-100"):
        ttr.CifarBinaryDataset(folder, labels="coarse")
    (folder / "data_batch_3.bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"data_batch_3\.bin"):
        ttr.CifarBinaryDataset(folder)


@pytest.fixture
def mirror(folder, tmp_path):
    archive = archive_of(folder, tmp_path / "site" / "cifar-10-binary.tar.gz")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}", archive
        server.shutdown()
        thread.join()


def test_download(mirror, tmp_path, monkeypatch):
    (url, served), root = mirror, tmp_path / "root"
    with pytest.raises(ttr.CorruptRecordError, match="checksum"):
        ttr.CifarBinaryDataset(root, download=True, mirror=url)
    assert not os.listdir(root)
    digest = hashlib.sha256(served.read_bytes()).hexdigest()
    monkeypatch.setattr(cifar, "CIFAR10", dataclasses.replace(cifar.CIFAR10, sha256=digest))
    assert len(ttr.CifarBinaryDataset(root, download=True, mirror=url)) == 10
    served.unlink()
    assert len(ttr.CifarBinaryDataset(root, False, download=True, mirror=url)) == 1


def test_fixed_length_records(tmp_path, engine):
    body = b"\x78\x9c" + bytes(range(10))
    (tmp_path / "a").write_bytes(b"HD" + body + b"F")
    (tmp_path / "b").write_bytes(gzip.compress(b"HD" + body[:4] + b"F"))
    dataset = ttr.FixedLengthRecordDataset(tmp_path, 4, header_bytes=2, footer_bytes=1)
    assert b"".join(bytes(record.tolist()) for record in dataset) == body + body[:4]
    assert dataset.locate(2) == (str(tmp_path / "a"), 2, 10)
    with pytest.raises(ttr.FormatError, match="multiple of 4"):
        ttr.FixedLengthRecordDataset(tmp_path / "a", 4)
    (tmp_path / "b").write_bytes((tmp_path / "b").read_bytes()[:-4])
    with pytest.raises(ttr.CorruptRecordError):
        ttr.FixedLengthRecordDataset(tmp_path / "b", 1)
    for start in body, b"\x1f\x8b" + body[2:], b"\x08\x1d" + body[2:]:  # Plain records that look compressed.
        (tmp_path / "c").write_bytes(start)
        assert ttr.FixedLengthRecordDataset(tmp_path / "c", 12)[0].tolist() == list(start)


def test_a_cut_zlib_file_is_not_taken_for_records(tmp_path):
    (tmp_path / "data").write_bytes(zlib.compress(records(1).tobytes())[:500])
    with pytest.raises(ttr.CorruptRecordError):
        ttr.FixedLengthRecordDataset(tmp_path / "data", 10)


def test_torchvision_habits_work_or_raise(folder):
    dataset = ttr.CifarBinaryDataset(folder)
    loader, part = ttr.Loader(dataset, 2), dataset.skip(8)
    dataset.targets[0] = 7
    dataset.target_transform = str
    assert next(iter(loader))[1] == ["7", "0"]
    dataset.targets = np.arange(10)
    assert part.targets == [label for _, label in part] == [8, 9]
    with pytest.raises(AttributeError, match="use map"):
        part.transform = abs


def test_a_subset_resumes_with_the_same_crops(folder):
    def halves():
        dataset = ttr.CifarBinaryDataset(folder, crop=ttr.RandomCrop(4))
        parts = torch.utils.data.random_split(dataset, [5, 5], torch.Generator().manual_seed(0))
        return [ttr.Loader(part, np.int64(5), shuffle=True) for part in parts]

    (loader, _), (resumed, other) = halves(), halves()
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="other data"):
        other.load_state_dict(loader.state_dict())
    assert next(iter(loader))[0].equal(next(iter(resumed))[0])


@pytest.fixture
def marked(tmp_path):
    """Batch files whose label says whether a record is of the test set."""
    (folder := tmp_path / "marked").mkdir()
    for name in [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]:
        np.full((2, 3073), name.startswith("test"), np.uint8).tofile(folder / name)
    return folder


def test_train_chooses_among_the_files_of_a_glob_or_a_remote_folder(marked):
    fsspec.filesystem("memory").put(str(marked), remote := f"memory://{marked.parent.name}", recursive=True)
    for root in f"{marked}/*.bin", f"{remote}/*.bin", remote:
        assert ttr.CifarBinaryDataset(root).targets == [0] * 10
        assert ttr.CifarBinaryDataset(root, train=False).targets == [1] * 2
        assert ttr.tools.inspect(root).splits == {"train": 10, "test": 2}
    assert ttr.CifarBinaryDataset(f"{marked}/data_batch_[12].bin").targets == [0] * 4
    assert ttr.CifarBinaryDataset(f"{marked}/test*").targets == [1] * 2
    assert ttr.CifarBinaryDataset(sorted(marked.iterdir())).targets == [0] * 10 + [1] * 2
    with pytest.raises(FileNotFoundError, match="only training files"):
        ttr.CifarBinaryDataset(f"{marked}/data_*", train=False)


TEN = [f"class{n}" for n in range(10)]


@pytest.mark.parametrize("lines", [[*TEN, "", " "], ["\ufeff" + TEN[0], *TEN[1:]], ["", *TEN], TEN[:2]])
def test_class_names_as_people_save_them(marked, lines):
    (marked / "batches.meta.txt").write_bytes("\r\n".join(lines).encode())
    assert ttr.CifarBinaryDataset(marked, train=False).classes[:2] == TEN[:2]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["# names", *TEN], "line 1: .* a comment"),
        (["name", *TEN], "found 11; line 1 is 'name'"),
        ([TEN[0], "", *TEN[2:]], "line 2: .* a blank line"),
        (TEN[:1], "found 1"),
    ],
)
def test_class_names_that_would_shift_are_refused(marked, lines, cause):
    (marked / "batches.meta.txt").write_text("\n".join(lines))
    with pytest.raises(ttr.FormatError, match=cause):
        ttr.CifarBinaryDataset(marked, train=False)
