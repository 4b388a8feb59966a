"""The edge cases and the public files in ../shared."""

import hashlib
import json
import struct

import numpy as np
import pytest
import torch
from conftest import SHARED
from support import plain

import torch_tfrecord as ttr
from torch_tfrecord import proto


def listed(path, keep=lambda entry: True):
    if not (SHARED / path).is_file():
        return [pytest.param(None, marks=pytest.mark.skip(f"../shared/{path} is absent"))]
    entries = filter(keep, json.loads((SHARED / path).read_text(encoding="utf-8")))
    return [pytest.param(entry, id=entry.get("file") or entry["path"]) for entry in entries]


@pytest.mark.parametrize("entry", listed("corpus/MORE.json"))
def test_file_of_another_container(entry, corpus, engine):
    path = corpus / entry["path"]
    payloads = list(ttr.read_records(path))
    assert len(payloads) == entry["records"]
    assert hashlib.sha256(b"".join(payloads)).hexdigest() == entry["records_sha256"]
    assert list(ttr.TFRecordDataset(path, parse=bytes)) == payloads
    dataset = ttr.TFRecordMapDataset(path, parse=bytes)
    assert dataset.__getitems__(range(len(payloads))[::-1]) == payloads[::-1]


def comparable(values):
    """A flat list, with floats as bits so that NaN and the sign of zero count."""
    values = plain(values)
    values = values if isinstance(values, list) else [values]
    return [struct.pack("<f", value) if isinstance(value, float) else value for value in values]


def expected_values(feature):
    convert = {"bytes": bytes.fromhex, "float": float, "int64": int}
    return comparable([convert[kind](value) for kind, values in feature.items() for value in values])


@pytest.mark.parametrize("case", listed("cases/cases.json", lambda case: "error" not in case))
def test_good_case(case, cases, engine):
    path = cases / case["file"]
    payloads = list(ttr.read_records(path))
    assert list(ttr.TFRecordDataset(path, parse=bytes)) == payloads
    if "payload_sha256" in case:
        assert len(payloads) == case["count"]
        assert hashlib.sha256(b"".join(payloads)).hexdigest() == case["payload_sha256"]
        return
    keys = {key for record in case["records"] for key in record}
    expected = [{key: expected_values(record.get(key, {})) for key in keys} for record in case["records"]]
    for dataset in ttr.TFRecordDataset(path), ttr.TFRecordMapDataset(path):
        assert dataset.num_records == len(expected)
        assert [{key: comparable(value) for key, value in sample.items()} for sample in dataset] == expected


@pytest.mark.parametrize("case", listed("cases/cases.json", lambda case: "records" in case))
def test_the_c_core_needs_no_help_with_good_case(case, cases, monkeypatch):
    if ttr.engine() != "native":
        pytest.skip("the C core is not built")
    dataset = ttr.TFRecordDataset(cases / case["file"])
    monkeypatch.delattr("torch_tfrecord._schema.portable.parse")
    assert len(list(dataset)) == len(case["records"])


@pytest.mark.parametrize("case", listed("cases/cases.json", lambda case: "error" in case))
@pytest.mark.parametrize("read", [ttr.read_records, ttr.TFRecordDataset, ttr.TFRecordMapDataset])
def test_bad_case(case, read, cases, engine):
    path = cases / case["file"]
    with pytest.raises(ttr.CorruptRecordError if case["error"] == "corrupt" else ttr.FormatError) as caught:
        list(read(path))
    assert str(path) in str(caught.value)
    if "record" in case:
        assert f"record {case['record']} at byte offset {case['offset']}:" in str(caught.value)


@pytest.mark.parametrize("entry", listed("corpus/MANIFEST.json", lambda entry: "records_sha256" in entry))
def test_corpus_hash(entry, corpus, engine):
    path = corpus / entry["path"]
    for payloads in list(ttr.read_records(path)), list(ttr.TFRecordDataset(path, parse=bytes)):
        assert len(payloads) == entry["records"]
        assert hashlib.sha256(b"".join(payloads)).hexdigest() == entry["records_sha256"]


def values_of(feature):
    kind = feature.WhichOneof("kind")
    return comparable(list(getattr(feature, kind).value)) if kind else []


@pytest.mark.slow
@pytest.mark.parametrize("entry", listed("corpus/MANIFEST.json", lambda entry: "Example" in entry["payload"]))
def test_corpus_equals_protobuf(entry, corpus, engine):
    path = corpus / entry["path"]
    for sample, payload in zip(ttr.TFRecordDataset(path), ttr.read_records(path), strict=True):
        message = proto.SequenceExample.FromString(payload)
        features, lists = message.context.feature, message.feature_lists.feature_list
        assert sample.keys() >= {*features, *lists}
        for key, value in sample.items():
            if key in lists:
                assert [comparable(step) for step in value] == [
                    values_of(step) for step in lists[key].feature
                ]
            else:
                assert comparable(value) == values_of(features[key])


@pytest.mark.parametrize("entry", listed("corpus/MANIFEST.json", lambda entry: entry["payload"] == "other"))
@pytest.mark.parametrize("features", [None, {"x": ttr.VarLenFeature("int64")}])
def test_other_payloads_name_parse(entry, features, corpus, engine):
    with pytest.raises(ttr.FormatError, match="parse="):
        list(ttr.TFRecordDataset(corpus / entry["path"], features))


def test_exports_that_differ_in_kind_read_exactly(corpus):
    files = sorted((corpus / "taxi-gzip-tfx").iterdir())  # One shard each of two exports.
    dataset = ttr.TFRecordDataset(files, ["dropoff_census_tract"])
    first = next(ttr.read_records(files))
    expected = proto.Example.FromString(first).features.feature["dropoff_census_tract"].int64_list.value
    assert next(iter(dataset))["dropoff_census_tract"].tolist() == list(expected)


@pytest.mark.parametrize("entry", listed("corpus/MANIFEST.json", lambda entry: "top_left_rgb" in entry))
def test_real_cifar_record(entry, corpus, engine):
    dataset = ttr.CifarBinaryDataset(corpus / entry["path"])
    for collate, axes in (ttr.collate_nchw, (1, 2, 0)), (ttr.collate_nhwc, (0, 1, 2)):
        for images, labels in collate([dataset[0]]), next(iter(ttr.Loader(dataset, 1, collate_fn=collate))):
            assert images.is_contiguous()
            image = images[0].permute(axes)
            assert image[0, 0].tolist() == entry["top_left_rgb"]
            assert image[-1, -1].tolist() == entry["bottom_right_rgb"]
            assert image.sum((0, 1)).tolist() == entry["channel_sums"]
            assert dataset.classes[labels[0]] == "airplane"


def test_real_images_repacked_as_cifar(corpus, tmp_path, engine):
    features = {"image": ttr.ImageFeature(32), "label": ttr.FixedLenFeature((), "uint8")}
    (batch,) = ttr.TFRecordDataset(corpus / "cifar10-real-png-tfx" / "*", features).batch(256)
    np.column_stack([batch["label"], batch["image"].flatten(1)]).tofile(tmp_path / "real.bin")
    ((images, labels),) = ttr.Loader(ttr.CifarBinaryDataset(tmp_path / "real.bin"), 256)
    assert len(images) == 256
    assert torch.equal(images, batch["image"])
    assert labels.tolist() == batch["label"].tolist()


def test_official_cifar_layouts(corpus):
    ten = ttr.CifarBinaryDataset(corpus / "cifar10-fake-tfds")
    assert (len(ten), ten.targets[:2], ten.classes[-1]) == (10, [8, 7], "truck")
    hundred = ttr.CifarBinaryDataset(corpus / "cifar100-fake-tfds", train=False, labels="both")
    assert [label for _, label in hundred] == hundred.targets == [(7, 40), (19, 3)]
    assert (len(hundred.classes), len(hundred.coarse_classes)) == (100, 20)
