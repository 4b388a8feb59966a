"""`augment=`: each operation's pixels, the distribution of its draws, and the promises around them."""

import io
import math
import pickle
import random
from collections import Counter
from itertools import islice, permutations

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from scenes_support import encoded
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

JITTER = ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1, p=0.8)
EVERY = [
    RandAugment(interpolation="bilinear", fill=(1, 2, 3)),
    TrivialAugmentWide(p=0.5),
    JITTER,
    RandomGrayscale(),
    RandomSolarize(threshold=128),
    GaussianBlur(kernel_size=(3, 5)),
    RandomErasing(value="random"),
]


def noise(*shape, seed=0):
    """Dark values are commoner, and the range is not full, so that every operation changes it."""
    return (20 + 220 * np.random.default_rng(seed).random(shape) ** 2).astype(np.uint8)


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
