"""`augment=` in datasets: the promises around it, and what is refused."""

import io
import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from augment_support import EVERY, JITTER, noise
from PIL import ImageOps
from scenes_support import encoded
from support import write

import torch_tfrecord as ttr
from torch_tfrecord.augment import (
    ColorJitter,
    GaussianBlur,
    RandAugment,
    RandomErasing,
    RandomGrayscale,
    RandomSolarize,
    TrivialAugmentWide,
)


@pytest.fixture
def photos(tmp_path):
    """In formats that the C code decodes, and in one that it leaves to Pillow."""
    files = [encoded(noise(30 + n % 3, 40, 3, seed=n), ("JPEG", "PNG", "BMP")[n % 3]) for n in range(24)]
    return write(tmp_path / "photos", [{"image": file, "id": n} for n, file in enumerate(files)])


def read(path, **features):
    return ttr.TFRecordDataset(path, {"id": ttr.FixedLenFeature((), "int64"), **features}).shuffle(seed=0)


def by_id(*loaders):
    return {
        int(n): x.numpy().tobytes() for each in loaders for b in each for n, x in zip(b["id"], b["image"])
    }


@pytest.mark.parametrize(
    "options", [{}, {"size": 16, "crop": ttr.RandomResizedCrop(), "flip": True}, {"mode": "L"}]
)
def test_it_comes_after_the_crop_and_does_not_change_it(photos, engine, options):
    invert = [RandomSolarize(threshold=0, p=1)]
    plain, inverted, pil = (
        ttr.ImageFeature(key="image", **options, **more)
        for more in ({}, {"augment": invert}, {"augment": invert, "pil": True})
    )
    for sample in read(photos, plain=plain, inverted=inverted, pil=pil):
        assert torch.equal(sample["inverted"], 255 - sample["plain"])
        assert np.array_equal(np.atleast_3d(sample["pil"]), sample["inverted"].permute(1, 2, 0))


IMAGE = ttr.ImageFeature(16, crop=ttr.RandomResizedCrop(), flip=True, augment=EVERY, views=2)


def test_batches_are_the_same_on_any_threads_and_ranks_and_after_a_resume(photos):
    def loader(size=4, shard=(0, 1), **options):
        return ttr.Loader(read(photos, image=IMAGE).shard(*shard), size, **options)

    expected = by_id(whole := loader())
    assert by_id(loader(5, num_threads=0)) == by_id(loader(1, num_threads=3)) == expected
    assert by_id(*(loader(shard=(rank, 3)) for rank in range(3))) == expected
    assert not by_id(whole).items() & expected.items()

    begun = by_id(islice(stopped := loader(), 2))
    resumed = [loader(shard=(rank, 2)) for rank in range(2)]
    for each in resumed:
        each.load_state_dict(stopped.state_dict())
    assert len(rest := by_id(*resumed)) == 16 and begun | rest == expected


@pytest.mark.slow
def test_batches_are_the_same_on_workers(photos):
    expected = by_id(ttr.Loader(read(photos, image=IMAGE), 4))
    assert by_id(ttr.Loader(read(photos, image=IMAGE), 4, num_workers=2)) == expected
    assert by_id(torch.utils.data.DataLoader(read(photos, image=IMAGE), 4, num_workers=2)) == expected


def test_frames_share_their_draws_and_views_do_not(tmp_path, engine):
    file, augment = encoded(noise(12, 12, 3)), [RandAugment(), ColorJitter(brightness=0.5, hue=0.5)]
    path = write(tmp_path / "clips", [{"id": n, "clip": [file] * 3, "image": file} for n in range(8)])
    frame = ttr.ImageFeature(12, augment=augment)
    views = ttr.ImageFeature(12, augment=augment, views=2, key="image")
    other = ttr.ImageFeature(12, augment=augment, draw=1, key="image")
    for sample in read(path, clip=ttr.RepeatedFeature(frame), image=frame, views=views, other=other):
        assert (sample["clip"] == sample["image"]).all()
        assert len({each.numpy().tobytes() for each in (*sample["views"], sample["other"])}) == 3


def test_an_absent_image_stays_black(tmp_path, engine):
    image = ttr.ImageFeature(4, missing="zeros", augment=[RandomSolarize(threshold=0, p=1)])
    path = write(tmp_path / "data", [{"id": 0}, {"id": 1, "image": encoded(np.zeros((4, 4, 3), np.uint8))}])
    assert {int(each["id"]): int(each["image"].max()) for each in read(path, image=image)} == {0: 0, 1: 255}


@pytest.fixture
def cifar(tmp_path):
    for name in [f"data_batch_{n}.bin" for n in range(1, 6)] + ["test_batch.bin"]:
        np.ones((4, 3073), np.uint8).tofile(tmp_path / name)
    return tmp_path


def test_cifar_takes_it(cifar, engine):
    dataset = ttr.CifarBinaryDataset(cifar, augment=[RandomSolarize(threshold=0)])
    images, _ = next(iter(ttr.Loader(dataset, 20)))
    assert set(images.flatten(1).float().mean(1).tolist()) == {1, 254}


@pytest.mark.slow
def test_the_cifar_data_module_augments_training_alone(cifar):
    from torch_tfrecord.lightning import CifarDataModule

    data = CifarDataModule(cifar, augment=[RandomSolarize(threshold=0, p=1)])
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [next(iter(each))[0].unique().tolist() for each in loaders] == [[254], [1], [1]]


def test_the_writer_stores_pixels_as_they_are_given(tmp_path):
    pixels = torch.tensor(noise(3, 8, 8))
    features = {"a": ttr.ImageFeature(augment=EVERY), "b": ttr.RawImageFeature((8, 8, 3), augment=EVERY)}
    path = write(tmp_path / "data", [{"a": pixels, "b": pixels}], features)
    (sample,) = ttr.TFRecordDataset(path, {"a": ttr.ImageFeature(), "b": ttr.RawImageFeature((8, 8, 3))})
    assert torch.equal(sample["a"], pixels) and torch.equal(sample["b"], pixels)


def test_preview_shows_it_and_draws_no_boxes_on_a_warp(tmp_path):
    def colours(pixels, augment, box=(0.2, 0.2, 0.8, 0.8)):
        record = {"image": encoded(np.full((9, 9, 3), pixels, np.uint8)), "objects/bbox": np.float32(box)}
        return ttr.tools.preview(write(tmp_path / "data", [record]), augment=augment).tobytes()

    assert colours(55, [RandomSolarize(threshold=0, p=1)]) == colours(200, []) != colours(200, [], box=())
    assert colours(200, [RandAugment(num_ops=0)]) == colours(200, [], box=())


def test_they_are_values_that_go_into_checkpoints():
    specs = [IMAGE, ttr.RawImageFeature((8, 8, 3), augment=EVERY)]
    torch.save(specs, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == specs
    assert b"torch_tfrecord." not in pickle.dumps(specs)
    for each in EVERY:
        assert eval(repr(each)) == each and each in {each}


@pytest.mark.parametrize("warp", [RandAugment(), TrivialAugmentWide()], ids=repr)
def test_labels_cannot_follow_a_warp_or_be_left_behind_by_it(photos, warp):
    followers = [
        ttr.MaskFeature(follows="image"),
        ttr.BoxFeature("bbox", follows="image"),
        ttr.KeypointFeature("points", follows="image", points=2),
    ]
    for follower in followers:
        with pytest.raises(ValueError, match=f"cannot follow 'image', since {type(warp).__name__}"):
            read(photos, image=ttr.ImageFeature(8, augment=[JITTER, warp]), label=follower)
        read(photos, image=ttr.ImageFeature(8, augment=EVERY[2:]), label=follower)
    with pytest.raises(ValueError, match="unmoved="):
        read(photos, image=ttr.ImageFeature(8, augment=[warp]), bbox=ttr.VarLenFeature("float32"))
    read(photos, image=ttr.ImageFeature(8, augment=EVERY[2:]), bbox=ttr.VarLenFeature("float32"))
    with pytest.raises(ValueError, match="geometry="):
        ttr.ImageFeature(8, augment=[warp], geometry="placed")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ttr.ImageFeature(mode="RGBA", augment=[JITTER]), ValueError, 'mode="RGB" or "L"'),
        (lambda: ttr.ImageFeature(mode=None, augment=[JITTER]), ValueError, 'mode="RGB" or "L"'),
        (lambda: ttr.ImageFeature(mode="L", augment=EVERY), ValueError, "three values"),
        (lambda: ttr.ImageFeature(augment=[ImageOps.invert]), TypeError, "in a map"),
        (lambda: ttr.ImageFeature(augment=[RandAugment]), TypeError, "objects from ttr.augment"),
        (lambda: ttr.RawImageFeature((4, 4, 4), augment=[JITTER]), ValueError, "grey or RGB"),
        (lambda: ttr.RawImageFeature((4, 4), dtype="uint16", augment=[JITTER]), ValueError, "uint8"),
        (lambda: RandAugment(2, 9), TypeError, "positional"),
        (lambda: RandAugment(magnitude=31), ValueError, "from 0 to 30"),
        (lambda: RandAugment(interpolation="lanczos"), ValueError, "bilinear"),
        (lambda: TrivialAugmentWide(fill=256), ValueError, "up to 255"),
        (lambda: TrivialAugmentWide(num_magnitude_bins=1), ValueError, "from 2"),
        (lambda: ColorJitter(hue=0.6), ValueError, "from -0.5 to 0.5"),
        (lambda: ColorJitter(brightness=-1), ValueError, "brightness"),
        (lambda: ColorJitter(contrast=(2, 1)), ValueError, "lower bound first"),
        (lambda: RandomGrayscale(p=float("nan")), ValueError, "probability"),
        (lambda: RandomSolarize(threshold=0.5), ValueError, "such as 128"),
        (lambda: GaussianBlur(kernel_size=4), ValueError, "odd"),
        (lambda: GaussianBlur(kernel_size=3, sigma=0), ValueError, "positive"),
        (lambda: RandomErasing(scale=(0.5, 2)), ValueError, "from 0 to 1"),
        (lambda: RandomErasing(value=0.5), TypeError, "value must be a whole number"),
    ],
)
def test_bad_arguments_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_record_that_states_other_channels_is_refused(tmp_path, engine):
    path = write(tmp_path / "data", [{"id": 0, "image": bytes(8), "channels": 2}])
    with pytest.raises(ttr.FeatureError, match="grey or RGB"):
        list(read(path, image=ttr.RawImageFeature((2, 2, "channels"), augment=[JITTER])))
