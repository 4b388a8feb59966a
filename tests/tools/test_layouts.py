"""`inspect` and the previews on detection, segmentation, video and audio data."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from support import write

import torch_tfrecord as ttr
from torch_tfrecord import tools

LABELS = np.array([[0, 1, 1, 1], [0, 0, 2, 2]], np.uint8).repeat(10, 0).repeat(10, 1)
DEPTH = LABELS.astype(np.uint16) * 20_000 + 5
GREY = (100, 100, 100)


def encoded(pixels, kind="PNG", palette=False):
    image = Image.fromarray(pixels)
    if palette:
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(stream := io.BytesIO(), kind)
    return stream.getvalue()


PHOTO = encoded(np.full((20, 40, 3), GREY, np.uint8), "JPEG")


def objects(count):
    sides = {"xmin": 0.25, "ymin": 0.0, "xmax": 1.0, "ymax": 0.5}
    own = {
        "bbox": {side: [value] * count for side, value in sides.items()},
        "class": {"label": [3] * count, "text": ["cat"] * count},
        "mask": [encoded(np.uint8(LABELS == 1))] * count,
        "keypoint": {"x": [0.125, 0.5] * count, "y": [0.75, 0.5] * count, "visibility": [2, 0] * count},
    }
    return {"image": {"encoded": PHOTO, "object": own}}


def loaded(path):
    exec(tools.inspect(path).code, names := {})
    return names["dataset"], names["batch"]


@pytest.mark.parametrize("counts", [[1, 1], [2, 2], [2, 0, 1]], ids=str)
def test_the_object_detection_api(tmp_path, counts):
    dataset, batch = loaded(write(tmp_path / "data", map(objects, counts)))
    assert batch["image/object/bbox"].tolist() == [[[10, 0, 40, 10]] * count for count in counts]
    assert batch["image/object/keypoints"][0][0].tolist() == [[5, 15, 2], [20, 10, 0]]
    assert batch["image/object/mask"][0].tolist() == [(LABELS == 1).tolist()] * counts[0]
    rows = {name.removeprefix("image/object/") for name in dataset.features["image/object/bbox"].rows}
    assert rows == {"class/label", "class/text", "mask", "keypoints"}


def test_boxes_in_pixels_and_in_one_list(tmp_path):
    records = [{"image": PHOTO, "xmin": [4], "ymin": [2], "xmax": [30], "ymax": [9]}]
    assert loaded(write(tmp_path / "a", records))[1]["boxes"].tolist() == [[[4, 2, 30, 9]]]
    records = [{"image": PHOTO, "objects": {"bbox": [0.0, 0.25, 0.5, 1.0], "label": [1]}}]
    assert loaded(write(tmp_path / "b", records))[1]["objects/bbox"].tolist() == [[[10, 0, 40, 10]]]


@pytest.mark.parametrize("folder", ["detection-raccoon", "boxes-datumaro"])
def test_public_detection_data(corpus, folder):
    dataset, _ = loaded(corpus / folder)
    stored = ttr.TFRecordDataset(dataset.files)
    for sample, plain in zip(dataset, stored, strict=True):
        height, width = sample["image/encoded"].shape[1:]
        sides = torch.stack(
            [plain[f"image/object/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")], 1
        )
        expected = sides.clamp(0, 1) * torch.tensor([width, height, width, height])
        expected = expected[(expected[:, 2:] > expected[:, :2]).all(1)]
        torch.testing.assert_close(sample["image/object/bbox"], expected)
        assert len(sample["image/object/class/label"]) == len(expected)


@pytest.mark.parametrize("beside", [{"photo": PHOTO}, {}], ids=["with a photograph", "alone"])
def test_palette_masks_and_depth_keep_their_values(tmp_path, beside):
    record = {
        "a": encoded(LABELS, palette=True),
        "segments": encoded(LABELS),
        "depth": encoded(DEPTH),
        **beside,
    }
    _, batch = loaded(write(tmp_path / "data", [record]))
    assert [batch[name][0].tolist() for name in ("a", "segments", "depth")] == [LABELS.tolist()] * 2 + [
        DEPTH.tolist()
    ]


def test_an_only_image_is_no_mask(tmp_path):
    assert loaded(write(tmp_path / "a", [{"x": encoded(LABELS, palette=True)}]))[1]["x"].shape == (
        1,
        3,
        20,
        40,
    )
    assert loaded(write(tmp_path / "b", [{"x": encoded(DEPTH)}]))[1]["x"][0, 0].tolist() == DEPTH.tolist()


def test_frame_lists_and_audio(tmp_path):
    pytest.importorskip("soundfile")
    features = {"frames": ttr.VarLenFeature("bytes"), "sound": ttr.AudioFeature(sample_rate=8000)}
    records = [{"frames": [PHOTO] * n, "sound": [0.5] * 100 * n} for n in (1, 3)]
    _, batch = loaded(write(tmp_path / "data", records, features))
    assert batch["frames"][1].shape == (3, 3, 20, 40)
    assert batch["sound"].lengths.tolist() == [100, 300]


def assert_annotated(sheet):
    """Of one picture of 200 by 100, whose corner is at (6, 106)."""

    def at(x, y):
        return np.array(sheet.getpixel((6 + round(x * 200), 106 + round(y * 100))))

    assert at(0.6, 0.3)[1] > at(0.6, 0.3)[0] + 80  # The mask's tint.
    assert at(0.25, 0.3).tolist() == [0, 224, 0]  # The box.
    assert at(0.125, 0.75).tolist() == [255, 0, 0]  # The visible point.
    assert np.abs(at(0.5, 0.8) - GREY).max() < 3


def test_preview_draws_masks_and_keypoints(tmp_path):
    assert_annotated(tools.preview(write(tmp_path / "data", [objects(1)]), size=200))


@pytest.mark.parametrize("collate", [None, ttr.Collate("NHWC", scale=1 / 255)], ids=repr)
def test_a_batch_is_drawn_alike(tmp_path, collate):
    dataset, _ = loaded(write(tmp_path / "data", [objects(1)]))
    (batch,) = dataset.batch(4, collate_fn=collate)
    assert_annotated(tools.preview_batch(batch, tmp_path / "batch.png", size=200))
    assert Image.open(tmp_path / "batch.png").size == (212, 230)
    with pytest.raises(ValueError, match="no field 'x'"):
        tools.preview_batch(batch, boxes="x")
