import gzip
import io
import json
import os
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from layouts import add_tfds_metadata
from PIL import Image
from support import ID, ids_of, write, write_ids, write_mixed

import torch_tfrecord as ttr
from torch_tfrecord import tools

AS_SAVED = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "bom": lambda text: b"\xef\xbb\xbf" + text,
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
}


def png(colour, size=(40, 20)):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, "PNG")
    return file.getvalue()


def loaded(code):
    names = {}
    exec(code, names)
    return names["dataset"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_printed_code_reads_every_corpus_file_and_case(corpus, cases):
    expected = {cases / c["file"]: c for c in json.loads((cases / "cases.json").read_text())}
    files = [
        p for p in corpus.rglob("*") if p.is_file() and p.suffix not in (".json", ".txt", ".md", ".index")
    ]
    folders = [p for p in corpus.iterdir() if p.is_dir() and p.name != "tfds-metadata"]
    for path in [*files, *folders, *expected]:
        if expected.get(path, {}).get("error") == "not_tfrecord":
            with pytest.raises(ttr.FormatError):
                tools.inspect(path)
            continue
        report = tools.inspect(path)
        in_files = [text for text in report.damage if not re.search("of the .* shards|come twice", text)]
        assert bool(in_files) == ("error" in expected.get(path, {})), path  # Some folders have a few shards.
        count = sum(1 for _ in loaded(report.code))
        assert report.damage or count == report.splits.get("train", report.records), path


def test_inspect_tells_what_bytes_hold(tmp_path):
    spec = {"t": ttr.TensorFeature(), "raw": ttr.RawFeature(("height", "width", 3), "uint8")}
    spec |= dict.fromkeys(["png", "text", "odd"], ttr.FixedLenFeature((), "bytes"))
    record = {
        "t": np.eye(2),
        "raw": np.ones((4, 5, 3), "u1"),
        "png": png("red"),
        "text": b"hi",
        "odd": b"\xff",
    }
    report = tools.inspect(write(tmp_path / "a", [record], spec))
    assert {f.name: f.looks_like for f in report.features if f.kind == "bytes"} == {
        "t": ["tensor"], "raw": ["raw pixels"], "png": ["PNG"], "text": ["text"], "odd": ["binary"]
    }  # fmt: skip
    (sample,) = loaded(report.code)
    assert (sample["png"].shape, sample["raw"].shape, sample["t"].shape) == ((3, 20, 40), (3, 4, 5), (2, 2))


def test_inspect_survives_a_key_of_mixed_kinds(tmp_path):
    report = tools.inspect(write_mixed(tmp_path / "a", [{"id": 0, "x": 1}, {"id": 1, "x": "a"}]))
    assert report.features[1].kind == "bytes+int64" and ids_of(loaded(report.code)) == [0, 1]


@pytest.mark.parametrize("saved", AS_SAVED.values(), ids=AS_SAVED)
def test_names_and_json_read_however_they_were_saved(corpus, tmp_path, saved):
    for name, pattern in [("cifar100-fake-tfds", "*.txt"), ("tfds-rlds-octo", "*.json")]:
        copy = shutil.copytree(corpus / name, tmp_path / name, copy_function=shutil.copyfile)
        clean = tools.inspect(copy)
        for path in copy.rglob(pattern):
            path.write_bytes(saved(path.read_bytes()))
        assert tools.inspect(copy) == clean and clean.splits
    (tmp_path / "names").write_bytes(saved(b"cat\ndog\n"))
    path = write(tmp_path / "a", [{"image": png("red"), "label": 1}])
    if saved is AS_SAVED["blank lines"]:  # With no count of classes, they might stand for unnamed ones.
        with pytest.raises(ttr.FormatError, match=r"line 1: .* a blank line"):
            tools.preview(path, label_names=tmp_path / "names")
    else:
        named = tools.preview(path, label_names=["cat", "dog"])
        assert tools.preview(path, label_names=tmp_path / "names") == named
    assert tools.preview(path, label_names=["cat", "dog"]) != tools.preview(path)


def test_preview_draws_boxes_where_they_are(tmp_path):
    box = {"xmin": 0.5, "xmax": 0.75, "ymin": 0.25, "ymax": 1.0}
    path = write(tmp_path / "a", [{"image": {"encoded": png("red"), "object": {"bbox": box}}}])
    tools.preview(path, tmp_path / "p.png", size=200)
    pixels = np.asarray(Image.open(tmp_path / "p.png"))
    rows, columns = np.nonzero((pixels == (0, 224, 0)).all(2))
    top, left = np.argwhere((pixels == (255, 0, 0)).all(2))[0]
    found = [columns.min() - left, columns.max() - left, rows.min() - top, rows.max() - top]
    assert found == pytest.approx([100, 150, 25, 100], abs=1)
    with pytest.raises(FileExistsError):
        tools.preview(path, tmp_path / "p.png")


def test_verify_finds_each_case_where_it_is(cases):
    for case in json.loads((cases / "cases.json").read_text()):
        report = tools.verify(cases / case["file"])
        assert report.ok == ("error" not in case), case["file"]
        if "record" in case:
            assert (report.faults[0].record, report.faults[0].offset) == (case["record"], case["offset"]), (
                case
            )


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_verify_and_repair_go_on_after_damage(tmp_path, pack):
    payloads = [bytes([n]) * 84 for n in range(10)]
    data = bytearray(write(tmp_path / "a", payloads).read_bytes())
    data[150] ^= 1
    data[400:412] = b"\xaa" * 12
    data[650] ^= 1
    (tmp_path / "a").write_bytes(damaged := pack(data[:-5]))
    report = tools.verify(tmp_path / "a")
    assert [(fault.record, fault.offset) for fault in report.faults] == [
        (1, 100),
        (4, 400),
        (6, 600),
        (9, 900),
    ]
    repaired = tools.repair(tmp_path / "a", tmp_path / "b")
    assert (repaired.records, repaired.lost) == (6, report.faults)
    assert list(ttr.read_records(tmp_path / "b")) == [payloads[n] for n in (0, 2, 3, 5, 7, 8)]
    (tmp_path / "link").hardlink_to(tmp_path / "a") if os.name == "nt" else (tmp_path / "link").symlink_to(
        "a"
    )
    with pytest.raises(ValueError, match="is the source"):
        tools.repair(tmp_path / "a", tmp_path / "link", force=True)
    assert (tmp_path / "a").read_bytes() == damaged


def test_verify_decodes_images(tmp_path):
    images = [b"<html>", png("red"), png("red")[:50], png("blue")]
    path = write(tmp_path / "a", ({"image": image, "name": "x"} for image in images))
    report = tools.verify(path, images=True)
    assert tools.verify(path).ok and (report.images, [fault.record for fault in report.faults]) == (2, [0, 2])


def test_sidecars_equal_those_of_other_tools(corpus, tmp_path):
    folder = corpus / "bert-with-index-graphcore"
    tools.index(folder, folder=tmp_path)
    assert (tmp_path / "sample_text.tfrecord.idx").read_bytes() == (folder / "sample_text.index").read_bytes()


def test_index_fills_the_cache_and_goes_on_after_damage(tmp_path, cache_folder):
    write_ids(tmp_path, [3, 4, 5])
    (tmp_path / "part-00000").write_bytes((tmp_path / "part-00000").read_bytes()[:-1])
    with pytest.raises(ttr.CorruptRecordError, match="part-00000: record 2"):
        tools.index(tmp_path)
    assert sum(path.is_file() for path in (cache_folder / "indexes").iterdir()) == 2
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("saved", AS_SAVED.values(), ids=AS_SAVED)
def test_an_index_reads_however_it_was_saved(tmp_path, saved):
    tools.index(write_ids(tmp_path, 7), sidecar=True)
    sidecar = tmp_path / "part-00000.idx"
    sidecar.write_bytes(saved(sidecar.read_bytes()))
    assert ids_of(ttr.TFRecordDataset(tmp_path, ID, index=sidecar)) == list(range(7))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_sidecar_beside_the_data_is_used_until_it_is_stale(tmp_path, monkeypatch, compression):
    with warnings.catch_warnings(action="ignore"):
        (entry,) = tools.index(write_ids(tmp_path, 7, compression), sidecar=True)
    monkeypatch.setenv("TORCH_TFRECORD_CACHE", str(tmp_path / ".other"))
    with warnings.catch_warnings(action="error"):
        assert ids_of(ttr.TFRecordDataset(tmp_path, ID)) == list(range(7))
    shutil.copy(write_ids(tmp_path / ".new", 9, compression) / "part-00000", tmp_path)
    with pytest.warns(UserWarning, match="not an index of"):
        assert ids_of(ttr.TFRecordDataset(tmp_path, ID)) == list(range(9))
    with pytest.raises(ttr.FormatError, match="not an index of"):
        ttr.TFRecordDataset(tmp_path, ID, index=entry.sidecar)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Remote files")
def test_tools_work_on_s3(make_store, corpus, tmp_path):
    store, source = make_store("s3"), write_ids(tmp_path, [30, 20])
    options = {"storage_options": store.options}
    tools.convert(source, f"{store.url}/a/x", shards=3, **options)
    done = tools.convert(source, f"{store.url}/a/x", shards=2, force=True, **options)
    assert [entry.records for entry in tools.index(f"{store.url}/a", sidecar=True, **options)] == [25, 25]
    assert tools.repair(done.paths[0], f"{store.url}/b", **options).records == 25
    assert list(ttr.read_records(f"{store.url}/a", **options)) == list(ttr.read_records(source))
    shutil.copytree(corpus / "cifar10-fake-tfds" / "cifar-10-batches-bin", store.folder / "cifar")
    shutil.copytree(corpus / "tfds-rlds-octo" / "bridge_dataset" / "1.0.0", store.folder / "tfds")
    store.publish()
    assert tools.inspect(f"{store.url}/cifar", **options).splits == {"train": 10, "test": 2}
    assert tools.inspect(f"{store.url}/tfds", **options).splits == {"train": 25, "val": 25}


def test_inspect_reads_tfds_metadata_alone(corpus):
    reports = {path.name: tools.inspect(path) for path in (corpus / "tfds-metadata").iterdir()}
    assert all(report.features for report in reports.values())
    specs = {feature.name: feature.spec for feature in reports["mnist_3.0.1.features.json"].features}
    assert specs == {"image": "uint8[1, 28, 28]", "label": "int64"}


def test_base64_pixels_are_not_taken_for_rgba(corpus):
    report = tools.inspect(corpus / "beam-images-tfrecorder")
    assert (report.features[0].name, report.features[0].looks_like) == ("image", ["text"])


def test_a_cifar_archive_is_detected(corpus, tmp_path):
    archive = shutil.make_archive(
        tmp_path / "a", "gztar", corpus / "cifar10-fake-tfds", "cifar-10-batches-bin"
    )
    report = tools.inspect(archive)
    assert report.splits == {"train": 10, "test": 2} and len(loaded(report.code)) == 10
    assert tools.convert(archive, tmp_path / "x", split="test", shuffle=True).records == 2


def test_an_empty_file_of_names_is_refused(tmp_path):
    (tmp_path / "names").write_text("\n")
    with pytest.raises(ttr.FormatError, match="found none"):
        tools.preview(write(tmp_path / "a", [{"image": png("red")}]), label_names=tmp_path / "names")


def test_a_picture_among_shards_does_not_make_an_image_folder(tmp_path):
    (write_ids(tmp_path / "in", 3, "gzip") / "a.png").write_bytes(png("red"))
    done = tools.convert(tmp_path / "in", tmp_path / "x")
    assert (done.kind, done.records) == ("tfrecord", 3)


@pytest.mark.filterwarnings("ignore:only 3 of the shards")
def test_verify_reports_a_missing_shard(tmp_path):
    done = tools.convert(write(tmp_path / "data", [{"id": n} for n in range(8)]), tmp_path / "sh/t", shards=4)
    assert tools.verify(tmp_path / "sh/t-0000[01]*").ok
    os.remove(done.paths[1])
    for files in tmp_path / "sh", tmp_path / "sh/t-*":
        report = tools.verify(files)
        assert report.records == 6 and [Path(fault.path) for fault in report.faults] == [Path(done.paths[1])]
    assert tools.verify(done.paths[0]).ok


def test_verify_goes_on_past_a_shard_that_tfds_lacks(tmp_path):
    write_ids(tmp_path / "set", [2, 3, 4])
    add_tfds_metadata(tmp_path / "set", [2, 3, 4])
    os.remove(gone := next((tmp_path / "set").glob("*00001*")))
    report = tools.verify(tmp_path / "set")
    assert report.records == 6 and [fault.path for fault in report.faults] == [str(gone)]


def test_zeros_are_not_taken_for_cifar(tmp_path):
    (tmp_path / "zeros.tfrecord").write_bytes(bytes(3073 * 4))
    assert not tools.verify(tmp_path / "zeros.tfrecord").ok
