"""Crops mean one thing, and labels stay on their objects, or the program is refused."""

import io
import pickle

import numpy as np
import pytest
import tfds_support as tfds
from PIL import Image, ImageOps
from scenes_support import blank, encoded, read
from support import write

import torch_tfrecord as ttr
from torch_tfrecord import tools

FLOATS, INTS = ttr.VarLenFeature("float32"), ttr.VarLenFeature("int64")
NUMBER, BYTES = ttr.FixedLenFeature((), "int64"), ttr.FixedLenFeature((), "bytes")
FLIPPED = ttr.ImageFeature(8, flip=True)
SIDES = [f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: ttr.RandomCrop(32), "RandomCrop.padding=32"),
        (lambda: ttr.RandomCrop(32, padding=4), "size=32"),
        (lambda: ttr.RandomCrop(32, 4), "size=32"),
        (lambda: ttr.RandomCrop((8, 8)), r"size=\(8, 8\)"),
        (lambda: ttr.CenterCrop(224), "CenterCrop.resize=224"),
        (lambda: ttr.ImageFeature(384, crop=ttr.CenterCrop()), "resize= of at least 384"),
        (lambda: ttr.RawImageFeature((3, 32, 32), "CHW", crop=ttr.CenterCrop(resize=24)), "at least 32"),
        (lambda: ttr.RawImageFeature(("h", "w"), size=9, crop=ttr.CenterCrop(resize=8)), "border=True"),
    ],
)
def test_a_crop_that_could_mean_two_things_is_refused(make, advice):
    with pytest.raises(ValueError, match=advice):
        make()


def test_crops_that_mean_one_thing_are_not():
    assert [ttr.RandomCrop(n).padding for n in (0, 4)] == [0, 4] and ttr.RandomCrop(padding=32).padding == 32
    assert ttr.CenterCrop(None) == ttr.CenterCrop(resize=None)
    for size, resize in ((224, 224), ((256, 512), 256), (384, None)):
        assert ttr.ImageFeature(size, crop=ttr.CenterCrop(resize=resize)).crop.resize == resize


class Pickled:
    """Pickles as 0.2.0 did, by name and arguments, or as 0.1.0 did, by attributes."""

    def __init__(self, release, name, **arguments):
        self.release, self.name, self.arguments = release, name, arguments

    def __reduce__(self):
        if self.release == "0.2.0":
            return ttr.rebuild, (self.name, self.arguments)
        return object.__new__, (getattr(ttr, self.name),), self.arguments


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_pickled_crops_mean_what_they_meant(tmp_path, release):
    small = Pickled(release, "CenterCrop", resize=4)
    old = [
        Pickled(release, "RandomCrop", padding=32, pad_if_needed=False),
        Pickled(release, "ImageFeature", size=(8, 8), crop=small),
        Pickled(release, "RawImageFeature", shape=(8, 8, 3), layout="HWC", size=None, crop=small),
    ]
    crop, image, raw = pickle.loads(pickle.dumps(old))
    assert crop == ttr.RandomCrop(padding=32)
    assert image.crop == raw.crop == ttr.CenterCrop(resize=4, border=True)
    white = np.full((8, 8, 3), 255, np.uint8)
    (sample,) = read(tmp_path, [{"a": encoded(white), "b": white.tobytes()}], {"a": image, "b": raw})
    assert sample["a"][0].count_nonzero() == sample["b"][0].count_nonzero() == 16


@pytest.mark.parametrize(
    ("image", "name", "spec", "advice"),
    [
        (FLIPPED, "image/object/bbox/xmin", FLOATS, "BoxFeature"),
        (FLIPPED, "x_max", NUMBER, "BoxFeature"),
        (FLIPPED, "gtBoxes_xyxy", ttr.RawFeature((-1, 4), "float32"), "BoxFeature"),
        (FLIPPED, "target", ttr.VarLenFeature("float32", key="bbox"), "BoxFeature.'bbox'"),
        (ttr.ImageFeature(8, crop=ttr.Letterbox()), "objects/bbox", FLOATS, "BoxFeature"),
        (ttr.RawImageFeature((8, 8), crop=ttr.RandomCrop()), "boxes", ttr.FeatureList(FLOATS), "BoxFeature"),
        (FLIPPED, "image/object/keypoint/x", FLOATS, "KeypointFeature"),
        (FLIPPED, "landmarks/lefteye_x", NUMBER, "KeypointFeature"),
        (FLIPPED, "y", ttr.MaskFeature(), "MaskFeature"),
        (FLIPPED, "each", ttr.RepeatedFeature(ttr.MaskFeature()), "MaskFeature"),
        (FLIPPED, "label", ttr.ImageFeature(8, mode=None), "MaskFeature"),
        (FLIPPED, "mask", ttr.ImageFeature(8, mode=None, flip=True, draw=1), "MaskFeature"),
        (FLIPPED, "mask", ttr.RawFeature((8, 8), "uint8"), "MaskFeature"),
        (FLIPPED, "image/segmentation/class/encoded", BYTES, "MaskFeature"),
    ],
)
def test_labels_that_would_be_left_behind_are_refused(tmp_path, image, name, spec, advice):
    path = write(tmp_path / "data", [{"image": blank()}])
    for kind in (ttr.TFRecordDataset, ttr.TFRecordMapDataset):
        with pytest.raises(ValueError, match=f"{advice}.*follows='image'.*unmoved=..{name}"):
            kind(path, {"image": image, name: spec})
    with pytest.raises(ValueError, match="unmoved="):
        ttr.TFRecordDataset(path).with_features({"image": image, name: spec})
    allowed = ttr.rebuild(type(image).__name__, image._arguments() | {"unmoved": name.split("/")[0]})
    assert ttr.TFRecordDataset(path, {"image": allowed, name: spec}).num_records == 1


@pytest.mark.parametrize(
    "features",
    [
        {"box_office": FLOATS, "mailbox": FLOATS, "num_boxes": INTS, "box": NUMBER, "boxes_3d": FLOATS},
        {"image/object/bbox/label": INTS, "box_scores": FLOATS, "landmark": NUMBER, "landmark_id": INTS},
        {"attention_mask": ttr.FixedLenFeature((4, 4), "int64"), "mask": INTS, "image/depth": NUMBER},
        {"image/segmentation/class/format": BYTES, "label": BYTES, "wrist": ttr.ImageFeature(8)},
        {"mask": ttr.ImageFeature(4, mode=None, flip=True)},
        {"boxes": ttr.BoxFeature("bbox", follows="image"), "bbox": FLOATS},
        {"image": ttr.ImageFeature(8), "bbox": FLOATS, "mask": ttr.MaskFeature()},
        {"image": ttr.ImageFeature(flip=True, geometry="placed"), "bbox": FLOATS, "mask": ttr.MaskFeature()},
        {"whole": ttr.ImageFeature(key="image"), "bbox": FLOATS},
        {
            "image": ttr.ImageFeature(8, crop=ttr.RandomCrop()),
            "mask": ttr.ImageFeature(8, mode=None, crop=ttr.RandomCrop(fill=255)),
        },
    ],
    ids=" ".join,
)
def test_their_innocent_neighbours_are_not(tmp_path, features):
    assert read(tmp_path, [{"image": blank()}], {"image": FLIPPED} | features).num_records == 1


def test_parse_examples_refuses_them_too():
    with pytest.raises(ValueError, match="unmoved="):
        ttr.parse_examples([], {"image": FLIPPED, "bbox": FLOATS}, rng=np.random.default_rng(0))


def test_a_tfds_box_is_known_whatever_its_name(tmp_path):
    declared = tfds.group(image=tfds.image((-1, -1, 3)), head=tfds.node("BBoxFeature", "boundingBox"))
    folder = tfds.make(tmp_path / "toy", declared, [{"image": blank(), "head": [0.0, 0.0, 1.0, 1.0]}])
    with pytest.raises(ValueError, match=r"BoxFeature\('head'"):
        ttr.load_tfds(folder, features={"image": FLIPPED})
    for head in (None, ttr.BoxFeature("head", follows="image")):
        assert len(list(ttr.load_tfds(folder, features={"image": FLIPPED, "head": head}))) == 1


def test_classes_must_lose_the_rows_of_boxes_that_a_crop_drops(tmp_path):
    def dataset(rows=(), name="objects/label", **options):
        boxes = ttr.BoxFeature("bbox", follows="image", rows=rows)
        features = {"image": ttr.ImageFeature(8, **options), "boxes": boxes, name: INTS, "class": NUMBER}
        return read(tmp_path, [{"image": blank()}], features)

    with pytest.raises(ValueError, match=r"rows=\['objects/label'\]"):
        dataset(crop=ttr.RandomResizedCrop())
    dataset(["objects"], crop=ttr.RandomResizedCrop())
    dataset(name="tags", crop=ttr.RandomResizedCrop())
    dataset(crop=ttr.RandomResizedCrop(), unmoved=["objects/label"])
    dataset(crop=ttr.Letterbox(), flip=True)


def test_fractions_that_are_called_pixels_are_refused_at_their_record(tmp_path):
    boxes = [[0, 0, 5, 5], [], [0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5, 0, 0, 9, 9], [0.25, 0.25, 0.5, 0.5]]
    features = {"image": FLIPPED, "boxes": ttr.BoxFeature("bbox", follows="image", normalized=False)}
    dataset = read(tmp_path, [{"image": blank(), "bbox": np.float32(box)} for box in boxes], features)
    assert len(list(dataset.take(4))) == 4
    with pytest.raises(ttr.FeatureError, match=r"record 4.*normalized=True"):
        list(dataset)


def test_one_point_may_lie_in_the_first_pixel_but_not_every_point(tmp_path):
    point = ttr.KeypointFeature("at", follows="image", points=1, normalized=False)
    records = [{"image": blank(), "at": at} for at in [[9.0, 9.0]] + [[0.5, 0.5]] * 4]
    dataset = read(tmp_path, records, {"image": FLIPPED, "at": point})
    assert len(list(dataset.batch(5))) == 1
    with pytest.raises(ttr.FeatureError, match="normalized=True"):
        list(dataset.skip(1).batch(4))


def photograph(orientation, format="JPEG", shape=(24, 40, 3)):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(np.random.default_rng(0).integers(0, 256, shape, np.uint8), format, exif=exif)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WebP"])
def test_exif_rotations_are_applied_as_pillow_does(tmp_path, engine, format):
    files = [photograph(orientation, format) for orientation in range(10)]
    features = {exif: ttr.ImageFeature(key="image", exif=exif) for exif in ("ignore", "apply")}
    (batch,) = read(tmp_path, [{"image": file} for file in files], features).batch(10)
    for file, stored, upright in zip(files, batch["ignore"], batch["apply"], strict=True):
        image = Image.open(io.BytesIO(file))
        assert np.array_equal(stored.permute(1, 2, 0), image)
        assert np.array_equal(upright.permute(1, 2, 0), ImageOps.exif_transpose(image))


def inspected(tmp_path, records, **options):
    exec(tools.inspect(write(tmp_path / "data", records), **options).code, names := {})
    return names["dataset"]


def boxed(file, box=(0.0, 0.5, 0.25, 1.0), **more):
    return {"image/encoded": file, **{key: [side] for key, side in zip(SIDES, box)}, **more}


def test_inspect_turns_photographs_whose_records_state_the_upright_size(tmp_path):
    (sample,) = inspected(tmp_path, [boxed(photograph(6), height=40, width=24)])
    assert sample["image/encoded"].shape == (3, 40, 24)
    assert sample["image/object/bbox"].tolist() == [[12, 0, 24, 10]]


@pytest.mark.parametrize("most", [1, 1000])
def test_inspects_code_stops_at_a_rotation_that_it_cannot_explain(tmp_path, most):
    records = [boxed(photograph(3 if n == 70 else 1)) for n in range(100)]
    with pytest.raises(ttr.FeatureError, match=r'record 70.*exif="apply"'):
        list(inspected(tmp_path, records, sample=most))


@pytest.mark.parametrize("usual", [0, 1])
def test_inspects_code_stops_at_the_one_box_in_other_units(tmp_path, usual):
    boxes = (0.25, 0.25, 0.5, 0.5), (5.0, 5.0, 9.0, 9.0)
    records = [boxed(blank(), boxes[usual ^ (n == 70)]) for n in range(100)]
    with pytest.raises(ttr.FeatureError, match="record 70"):
        list(inspected(tmp_path, records))
