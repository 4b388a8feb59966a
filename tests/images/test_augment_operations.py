"""Each augmentation's pixels, and the distribution of its draws."""

import math
import random
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
from augment_support import noise
from PIL import Image, ImageEnhance, ImageOps
from support import write

import torch_tfrecord as ttr
from torch_tfrecord import _native
from torch_tfrecord._media.images import cutting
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
def drawn(tmp_path):
    """Gives `count` augmented copies of HWC pixels, as `[count, H, W, C]`."""

    def draw(pixels, augment, count, layout="HWC"):
        stored = pixels if layout == "HWC" else pixels.transpose(2, 0, 1)
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tfrecord"
        features = {"image": ttr.RawImageFeature(stored.shape, layout, augment=augment)}
        dataset = ttr.TFRecordDataset(write(path, [{"image": stored.tobytes()}] * count), features)
        (batch,) = ttr.Loader(dataset, count, seed=0, collate_fn=ttr.collate_nhwc)
        return batch["image"].numpy()

    return draw


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).max()


def assert_shares(counts, shares):
    total = sum(counts.values())
    assert counts.keys() <= shares.keys()
    for name, share in shares.items():
        assert abs(counts[name] - total * share) <= 4.5 * math.sqrt(total * share * (1 - share)), name


def assert_same_distribution(found, expected):
    """By the largest gap between the two cumulative distributions."""
    found, expected = np.sort(found), np.sort(expected)
    at = np.concatenate([found, expected])
    gap = found.searchsorted(at, "right") / len(found) - expected.searchsorted(at, "right") / len(expected)
    assert np.abs(gap).max() < 2.2 * math.sqrt(1 / len(found) + 1 / len(expected))


ONE_STEP = [
    *(TrivialAugmentWide(interpolation=name, fill=77) for name in ("nearest", "bilinear", "bicubic")),
    *(RandAugment(num_ops=1, magnitude=magnitude) for magnitude in (0, 9, 30)),
    *(ColorJitter(**{name: 3}) for name in ("brightness", "contrast", "saturation")),
    ColorJitter(hue=0.5),
    RandomGrayscale(p=1),
    *(RandomSolarize(threshold=threshold) for threshold in (0, 100.5, 255, 256)),
    GaussianBlur(kernel_size=(23, 5), sigma=(0.1, 3)),
    GaussianBlur(kernel_size=511, sigma=100),
    RandomErasing(scale=(0, 1)),
    RandomErasing(value="random"),
]


@pytest.mark.skipif(_native.imaging is None, reason="the C extension is not built")
@pytest.mark.parametrize("augmentation", ONE_STEP, ids=repr)
def test_the_c_code_gives_pillows_pixels_on_each_vector_path(drawn, monkeypatch, augmentation):
    count = 100 if augmentation._moves_pixels else 6
    shapes = [(33, 47, 3), (24, 24, 1), (5, 300, 3), (1, 1, 3), (2, 1, 1), (3, 2, 3)]
    for number, shape in enumerate(shapes):
        arguments = noise(*shape, seed=number), [augmentation], count, ("HWC", "CHW")[number // 2 % 2]
        with monkeypatch.context() as patch:
            patch.setattr(_native, "imaging", None)
            expected = drawn(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(cutting, "edit_portably", lambda *_: pytest.fail("the C code declined an edit"))
            _native.imaging.allow_vectors(False)
            plain = drawn(*arguments)
            _native.imaging.allow_vectors(True)
            assert np.array_equal(drawn(*arguments), plain)
        assert distance(plain, expected) <= 1, shape


def test_hue_is_within_one_over_the_whole_colour_cube(drawn):
    levels = np.arange(0, 256, 3, dtype=np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels), axis=3).reshape(len(levels), -1, 3)
    hue, *others = Image.fromarray(cube).convert("HSV").split()
    expected = Image.merge("HSV", [hue.point(lambda value: (value - 51) % 256), *others]).convert("RGB")
    assert distance(drawn(cube, [ColorJitter(hue=(-0.2, -0.2))], 1)[0], np.asarray(expected)) <= 1


def policy_results(pixels, shear, across, down, degrees, factor, bits, threshold):
    """What the fourteen operations make of the pixels at one strength, each with its chance."""
    image, fill = Image.fromarray(pixels), (9, 8, 7)
    signed = []
    for sign in (1, -1):
        matrices = [(1, sign * shear, 0, 0, 1, 0), (1, 0, 0, sign * shear, 1, 0)]
        matrices += [(1, 0, sign * int(across), 0, 1, 0), (1, 0, 0, 0, 1, sign * int(down))]
        signed += [image.transform(image.size, Image.AFFINE, each, fillcolor=fill) for each in matrices]
        signed.append(image.rotate(sign * degrees, fillcolor=fill))
        for name in ("Brightness", "Color", "Contrast", "Sharpness"):
            signed.append(getattr(ImageEnhance, name)(image).enhance(1 + sign * factor))
    others = [image, ImageOps.posterize(image, bits), ImageOps.solarize(image, threshold)]
    others += [ImageOps.autocontrast(image), ImageOps.equalize(image)]
    return [(each, 1 / 28) for each in signed] + [(each, 1 / 14) for each in others]


def assert_drawn_from(images, results):
    shares = Counter()
    for image, share in results:
        shares[image.tobytes()] += share
    known = np.array([np.frombuffer(each, np.uint8) for each in shares], int)
    counts = Counter()
    for image, count in Counter(each.tobytes() for each in images).items():
        distances = np.abs(known - np.frombuffer(image, np.uint8))
        nearest = distances.sum(axis=1).argmin()
        assert distances[nearest].max() <= 1
        counts[nearest] += count
    assert_shares(counts, dict(enumerate(shares.values())))


def test_rand_augment_draws_torchvisions_operations_and_strengths(drawn):
    pixels = noise(30, 50, 3)
    images = drawn(pixels, [RandAugment(num_ops=1, fill=(9, 8, 7))], 2800)
    shift = 0.3 * 150 / 331
    assert_drawn_from(images, policy_results(pixels, 0.09, shift * 50, shift * 30, 9, 0.27, 7, 178.5))
    twice = drawn(pixels, [RandAugment()], 2800)
    assert len({each.tobytes() for each in twice}) > 400
    assert_shares(Counter((twice == pixels).all(axis=(1, 2, 3)).tolist()), {True: 1 / 196, False: 195 / 196})


def test_trivial_augment_draws_torchvisions_operations_and_strengths(drawn):
    pixels = noise(36, 40, 3)
    results = []
    for part, bits in ((0, 8), (0.5, 5), (1, 2)):
        strengths = 0.99 * part, 32 * part, 32 * part, 135 * part, 0.99 * part, bits, 255 * (1 - part)
        results += [(image, share / 3) for image, share in policy_results(pixels, *strengths)]
    assert_drawn_from(
        drawn(pixels, [TrivialAugmentWide(num_magnitude_bins=3, fill=(9, 8, 7))], 4000), results
    )


def test_jitter_draws_uniform_factors_in_every_order(drawn):
    factors = drawn(np.full((1, 1, 1), 100, np.uint8), [ColorJitter(brightness=1.5)], 3000).ravel()
    assert_same_distribution(factors, np.arange(250))

    pixels, results = noise(8, 8, 3), []
    for order in permutations([("Brightness", 2), ("Contrast", 0.5), ("Color", 3)]):
        image = Image.fromarray(pixels)
        for name, factor in order:
            image = getattr(ImageEnhance, name)(image).enhance(factor)
        results.append((image, 0.75 / 6))
    jitter = ColorJitter(brightness=(2, 2), contrast=(0.5, 0.5), saturation=(3, 3), hue=0, p=0.75)
    assert_drawn_from(drawn(pixels, [jitter], 1200), [*results, (pixels, 0.25)])


def test_each_has_a_chance_of_its_own(drawn):
    pixels = noise(4, 4, 3)
    image = Image.fromarray(pixels)
    grey = image.convert("L").convert("RGB")
    solarized = [ImageOps.solarize(each, 60) for each in (image, grey)]
    images = drawn(pixels, [RandomGrayscale(), RandomSolarize(threshold=60)], 3000)
    assert_drawn_from(images, zip([image, grey, *solarized], [0.45, 0.05, 0.45, 0.05]))


def test_blur_is_a_float_kernel_with_reflected_edges_and_a_uniform_sigma(drawn, engine):
    def blurred(pixels, sigma):
        across, down = (torch.softmax(-0.5 * (torch.arange(-r, r + 1) / sigma) ** 2, 0) for r in (5, 1))
        planes = torch.nn.functional.pad(
            torch.tensor(pixels).permute(2, 0, 1).float(), (5, 5, 1, 1), "reflect"
        )
        return (
            torch.conv2d(planes[:, None], torch.outer(down, across)[None, None])[:, 0]
            .permute(1, 2, 0)
            .numpy()
        )

    pixels = noise(9, 14, 3)
    for sigma in (0.1, 0.7, 4):
        (found,) = drawn(pixels, [GaussianBlur(kernel_size=(11, 3), sigma=sigma)], 1)
        assert np.abs(found - blurred(pixels, sigma)).max() < 0.55

    dot = np.zeros((3, 11, 1), np.uint8)
    dot[1, 5] = 255
    peaks = drawn(dot, [GaussianBlur(kernel_size=(11, 3))], 500)[:, 1, 5, 0]
    assert_same_distribution(
        peaks, [blurred(dot, sigma)[1, 5, 0].round() for sigma in np.linspace(0.1, 2, 300)]
    )


def test_erasing_draws_torchvisions_boxes(drawn):
    height, width, rng, expected = 20, 48, random.Random(0), []
    while len(expected) < 2000:
        area = height * width * rng.uniform(0.02, 0.33)
        ratio = math.exp(rng.uniform(math.log(0.3), math.log(3.3)))
        tall, wide = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if tall < height and wide < width:
            expected.append((rng.randint(0, height - tall), rng.randint(0, width - wide), tall, wide))
    images = drawn(np.zeros((height, width, 1), np.uint8), [RandomErasing()], 4000)[..., 0]
    assert set(np.unique(images)) == {0, 128}
    assert_shares(Counter(images.any(axis=(1, 2)).tolist()), {True: 0.5, False: 0.5})
    erased = images[images.any(axis=(1, 2))] > 0
    rows, columns = erased.any(axis=2), erased.any(axis=1)
    assert np.array_equal(erased, rows[:, :, None] & columns[:, None])
    found = rows.argmax(axis=1), columns.argmax(axis=1), rows.sum(axis=1), columns.sum(axis=1)
    for own, simulated in zip(found, np.transpose(expected), strict=True):
        assert_same_distribution(own, simulated)


def test_erasing_paints_noise_or_a_colour_or_gives_up(drawn):
    black = np.zeros((40, 40, 3), np.uint8)
    speckled = drawn(black, [RandomErasing(p=1, value="random")], 20)
    painted = speckled[speckled.any(axis=3)]
    assert_same_distribution(painted.ravel(), np.tile(np.arange(256), 100))
    assert np.abs(np.corrcoef(painted.T) - np.eye(3)).max() < 0.06
    coloured = drawn(black, [RandomErasing(p=1, value=(1, 2, 3))], 2)
    assert np.unique(coloured.reshape(-1, 3), axis=0).tolist() == [[0, 0, 0], [1, 2, 3]]
    assert not drawn(black, [RandomErasing(p=1, scale=(1, 1))], 9).any()
