"""Crops, flips and resizing, against Pillow and torchvision's definitions."""

import itertools
import pickle

import numpy as np
import pytest
from PIL import Image

from torch_tfrecord._base.limits import Limits
from torch_tfrecord._media.images import (
    CenterCrop,
    EncodedImages,
    RandomCrop,
    RandomResizedCrop,
    Request,
    augment_images,
    decode_views,
    encode_image,
    plan_geometry,
)
from torch_tfrecord._media.images.geometry import LENGTH, START, plan_cuts
from torch_tfrecord._order.hashing import keys_for
from torch_tfrecord.errors import FeatureError

CROPS = [None, RandomResizedCrop(), CenterCrop(resize=30), CenterCrop(None), RandomCrop()]


def keys(count):
    return keys_for(7, np.arange(count))


def noise(count, channels, height, width, layout="planar"):
    images = np.random.default_rng(0).integers(1, 256, (count, channels, height, width), np.uint8)
    return images if layout == "planar" else images.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


def augment(images, size, crop=None, flip=False):
    return augment_images(images, size=size, crop=crop, flip=flip, keys=keys(len(images)))


def pillow_resized(image, size):
    return np.stack([Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR) for plane in image])


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(np.float64) - b).max()


@pytest.mark.parametrize("layout", ["planar", "interleaved"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7])
def test_resizing_is_within_one_level_of_pillow(engine, channels, layout):
    shapes = [(1, 1), (2, 3), (17, 16), (64, 96), (95, 131)]
    for shape, size in itertools.product(shapes, shapes):
        images = noise(1, channels, *shape, layout)
        assert distance(augment(images, size)[0], pillow_resized(images[0], size)) <= 1, (shape, size)


@pytest.mark.parametrize("side", [7, 50, 223, 224, 225, 1000])
def test_every_flat_colour_survives_resizing(engine, side):
    images = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None, None], (256, 1, 32, side))
    assert (augment(images, (1, 7)) == images[:, :, :1, :1]).all()


def test_resizing_does_not_shift_brightness(engine):
    images = noise(1, 3, 375, 500)
    difference = augment(images, (224, 224))[0].astype(int) - pillow_resized(images[0], (224, 224))
    assert abs(difference.mean()) < 0.02


@pytest.mark.parametrize("layout", ["planar", "interleaved"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_flips_are_exact_at_every_width(engine, channels, layout):
    for width in [*range(2, 40), 300]:
        images = noise(8, channels, 2, width, layout)
        result = augment(images, (2, width), flip=True)
        flipped = (result == images[..., ::-1]).all(axis=(1, 2, 3))
        assert flipped.any()
        assert np.array_equal(result[~flipped], images[~flipped])


@pytest.mark.parametrize("layout", ["planar", "interleaved"])
def test_random_crops_are_the_windows_of_the_padded_image_equally_often(engine, layout):
    image = noise(1, 3, 20, 22, layout)
    padded = np.pad(image[0], [(0, 0), (2, 2), (2, 2)])
    counts = {
        padded[:, top : top + 20, left : left + 21][..., ::step].tobytes(): 0
        for top, left, step in itertools.product(range(5), range(6), [1, -1])
    }
    for window in augment(np.broadcast_to(image, (6000, 3, 20, 22)), (20, 21), RandomCrop(2), flip=True):
        counts[window.tobytes()] += 1
    assert 60 < min(counts.values()) <= max(counts.values()) < 140


def test_a_random_crop_may_hold_only_padding(engine):
    result = augment(noise(200, 3, 2, 2), (2, 2), RandomCrop(padding=5), flip=True)
    assert 150 < sum(not image.any() for image in result) < 200


def test_a_random_crop_larger_than_the_image_is_refused(engine):
    with pytest.raises(FeatureError, match=r"crop of 32x41 with padding=4, found one of 32x32"):
        augment(noise(2, 3, 32, 32), (32, 41), RandomCrop())


@pytest.mark.parametrize(
    ("shape", "resize", "resized", "corner"),
    [
        ((375, 500), 256, (256, 341), (16, 58)),
        ((500, 333), 256, (384, 256), (80, 16)),
        ((100, 134), 256, (256, 343), (16, 60)),
        ((225, 227), None, (225, 227), (0, 2)),
    ],
)
def test_centre_crops_round_as_torchvision_does(engine, shape, resize, resized, corner):
    images, (top, left) = noise(1, 3, *shape), corner
    expected = pillow_resized(images[0], resized)[:, top : top + 224, left : left + 224]
    assert distance(augment(images, (224, 224), CenterCrop(resize=resize))[0], expected) <= (
        1 if resize else 0
    )


def test_a_centre_crop_pads_a_small_image(engine):
    images = noise(1, 3, 10, 20)
    expected = np.pad(images[0], [(0, 0), (1, 2), (0, 0)])[:, :, 4:17]
    assert np.array_equal(augment(images, (13, 13), CenterCrop(None))[0], expected)
    expected = np.pad(pillow_resized(images[0], (5, 10)), [(0, 0), (4, 4), (1, 2)])
    assert distance(augment(images, (13, 13), CenterCrop(resize=5))[0], expected) <= 1


def test_a_centre_crop_of_a_sliver_resizes_only_what_it_keeps(engine):
    sliver = np.full((1, 3, 1, 1_000_000), 9, np.uint8)
    assert (augment(sliver, (224, 224), CenterCrop()) == 9).all()


def test_a_random_resized_crop_is_its_box_resized(engine):
    images, crop = noise(20, 3, 60, 80), RandomResizedCrop()
    cuts = plan_cuts(np.full((20, 2), (60, 80)), (24, 32), crop, False, keys(20))
    for image, result, cut in zip(images, augment(images, (24, 32), crop), cuts):
        (top, left), (height, width) = cut[START], cut[LENGTH]
        assert (
            distance(result, pillow_resized(image[:, top : top + height, left : left + width], (24, 32))) <= 1
        )


def test_random_boxes_follow_scale_and_ratio():
    crop = RandomResizedCrop(scale=(0.1, 0.4), ratio=(0.5, 2))
    cuts = plan_cuts(np.full((20_000, 2), 1000), (8, 8), crop, False, keys(20_000))
    boxes, quartiles = cuts[:, LENGTH], np.linspace(0, 1, 5)
    assert np.quantile(boxes.prod(axis=1) / 1e6, quartiles) == pytest.approx(0.1 + 0.3 * quartiles, abs=0.005)
    assert np.quantile(np.log2(boxes[:, 1] / boxes[:, 0]), quartiles) == pytest.approx(
        2 * quartiles - 1, abs=0.03
    )
    positions = cuts[:, START] / (1000 - boxes)
    assert np.quantile(positions, quartiles) == pytest.approx(quartiles, abs=0.02)
    assert abs(np.corrcoef(positions.T)[0, 1]) < 0.03


def test_when_no_box_fits_the_central_one_is_used():
    shapes = np.array([(30, 900), (900, 30), (1, 1)])
    cuts = plan_cuts(shapes, (8, 8), RandomResizedCrop(scale=(0.9, 1)), False, keys(3))
    assert cuts[:, LENGTH].tolist() == [[30, 40], [40, 30], [1, 1]]
    assert cuts[:, START].tolist() == [[0, 430], [430, 0], [0, 0]]


@pytest.mark.parametrize("crop", CROPS, ids=repr)
def test_a_record_is_cut_the_same_in_any_batch_raw_or_encoded(engine, crop):
    images = noise(6, 3, 40, 50)
    untouched = images.copy()
    together = augment(images, (24, 28), crop, flip=True)
    assert np.array_equal(images, untouched)
    assert together.flags.writeable
    for image, key, expected in zip(images, keys(6)[:, None], together):
        options = {"size": (24, 28), "crop": crop, "flip": True, "keys": key}
        assert np.array_equal(augment_images(image[None], **options)[0], expected)
        encoded = EncodedImages.join([encode_image(image)], Limits())
        (decoded,) = decode_views(encoded, "RGB", [Request(plan_geometry(encoded.shapes, **options))])
        assert np.array_equal(decoded[0, 0], expected)


@pytest.mark.parametrize("crop", CROPS, ids=repr)
@pytest.mark.parametrize("dtype", ["uint16", "int32", "float16", "float32", "float64"])
def test_other_dtypes_are_cut_like_uint8(engine, dtype, crop):
    images = noise(4, 2, 40, 50, "interleaved")
    result = augment(images.astype(dtype), (24, 60 if crop is None else 28), crop, flip=True)
    assert result.dtype == dtype
    assert distance(result, augment(images, result.shape[2:], crop, flip=True)) <= 1.1


def test_floats_are_resized_without_rounding():
    images = np.random.default_rng(0).normal(size=(1, 2, 30, 20)).astype(np.float32)
    assert distance(augment(images, (11, 33))[0], pillow_resized(images[0], (11, 33))) < 1e-6


@pytest.mark.parametrize("crop", CROPS, ids=repr)
def test_an_empty_batch_stays_empty(engine, crop):
    assert augment(noise(0, 3, 8, 8), (4, 6), crop, flip=True).shape == (0, 3, 4, 6)


@pytest.mark.parametrize("crop", [*CROPS[1:], RandomResizedCrop([0.5, 1]), RandomCrop(np.int64(2))], ids=repr)
def test_crops_are_values(crop):
    assert eval(repr(crop)) == pickle.loads(pickle.dumps(crop)) == crop
    assert crop in {crop}


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: RandomResizedCrop(224), TypeError, "scale must be a pair"),
        (lambda: RandomResizedCrop((224, 224)), ValueError, "fraction of the image's area"),
        (lambda: RandomResizedCrop((1.0, 0.5)), ValueError, "lower bound first"),
        (lambda: RandomResizedCrop(ratio=(0, 1)), ValueError, "ratio must be above 0"),
        (lambda: RandomResizedCrop(ratio=(1, float("nan"))), ValueError, "finite"),
        (lambda: CenterCrop(resize=0), ValueError, "resize must be from 1"),
        (lambda: CenterCrop(resize=(256, 256)), TypeError, "whole number"),
        (lambda: RandomCrop(-1), ValueError, "padding must be from 0"),
        (lambda: RandomCrop(True), TypeError, "whole number"),
    ],
)
def test_bad_arguments_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
