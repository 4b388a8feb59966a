"""Pixel conversion gives NumPy's bits for every layout, and the C code refuses arrays that don't fit."""

import itertools

import numpy as np
import pytest

from torch_tfrecord import _native
from torch_tfrecord._media.images import Filter, augment_images, convert_pixels

SOURCES = ["planar", "interleaved", "records", "window", "interleaved window", "backwards", "broadcast"]


@pytest.fixture
def imaging():
    if _native.imaging is None:
        pytest.skip("the C extension is not built")
    yield _native.imaging
    _native.imaging.allow_vectors(True)


def blank(layout, shape, dtype):
    n, c, h, w = shape
    return (
        np.zeros(shape, dtype) if layout == "planar" else np.zeros((n, h, w, c), dtype).transpose(0, 3, 1, 2)
    )


def random_images(layout, shape):
    n, c, h, w = shape

    def noise(*shape):
        return np.random.default_rng(0).integers(0, 256, shape, np.uint8)

    return {
        "planar": lambda: noise(*shape),
        "interleaved": lambda: noise(n, h, w, c).transpose(0, 3, 1, 2),
        "records": lambda: noise(n, 1 + c * h * w)[:, 1:].reshape(shape),
        "window": lambda: noise(n, c, h + 2, w + 3)[:, :, 1:-1, 2:-1],
        "interleaved window": lambda: noise(n, h + 2, w + 3, c)[:, 1:-1, 2:-1].transpose(0, 3, 1, 2),
        "backwards": lambda: noise(*shape)[::-1, ::-1, ::-1, ::-1],
        "broadcast": lambda: np.broadcast_to(noise(1, 1, 1, w), shape),
    }[layout]()


def check_conversions(source_layout):
    for channels, (height, width), layout, reverse, kind in itertools.product(
        [1, 2, 3, 4, 5],
        [(1, 1), (7, 1), (3, 11), (32, 32), (2, 601)],
        ["planar", "interleaved"],
        [False, True],
        ["bytes", "floats", "scaled"],
    ):
        source = random_images(source_layout, (2, channels, height, width))
        target = blank(layout, source.shape, np.uint8 if kind == "bytes" else np.float32)
        expected = source[:, [2, 1, 0, *range(3, channels)]] if reverse and channels >= 3 else source
        multiply = add = None
        if kind == "scaled":
            multiply, add = np.random.default_rng(1).normal(size=(2, channels)).astype(np.float32)
            expected = expected * multiply[:, None, None] + add[:, None, None]
        convert_pixels(source, target, multiply, add, reverse)
        assert np.array_equal(target, expected), (source.shape, layout, reverse, kind)


@pytest.mark.parametrize("layout", SOURCES)
def test_conversion_equals_numpy(engine, layout):
    check_conversions(layout)


@pytest.mark.parametrize("layout", SOURCES)
def test_conversion_equals_numpy_without_vectors(imaging, layout):
    imaging.allow_vectors(False)
    check_conversions(layout)


@pytest.mark.parametrize("layout", SOURCES)
def test_resizing_and_flipping_give_the_same_bits_without_vectors(imaging, layout):
    for channels, shape, size in itertools.product(
        [1, 3, 4], [(9, 5), (33, 21), (70, 301)], [(9, 5), (33, 21), (17, 100)]
    ):
        images = random_images(layout, (4, channels, *shape))
        results = []
        for allowed in (True, False):
            imaging.allow_vectors(allowed)
            keys = np.arange(4, dtype=np.uint64)
            results.append(augment_images(images, size=size, crop=None, flip=True, keys=keys))
        assert np.array_equal(*results)


def test_conversion_writes_only_its_part_of_the_target(engine):
    source = random_images("planar", (2, 3, 5, 40))
    canvas = blank("interleaved", (2, 3, 7, 44), np.float32)
    convert_pixels(source, canvas[:, :, 1:-1, 2:-2], None, None, False)
    assert np.array_equal(canvas, np.pad(source, [(0, 0), (0, 0), (1, 1), (2, 2)]))


def test_an_empty_batch_converts(engine):
    target = np.empty((0, 3, 4, 4), np.float32)
    assert convert_pixels(np.empty(target.shape, np.uint8), target, None, None, True) is None


def test_conversion_refuses_what_does_not_fit(engine):
    source, ones = np.zeros((2, 3, 4, 4), np.uint8), np.ones(3, np.float32)
    floats = source.astype(np.float32)
    for arguments, message in [
        ((source, floats[:, :, :3], None, None), "one shape"),
        ((source, source.astype(np.float64), None, None), "not uint8 to float64"),
        ((floats, floats.copy(), None, None), "not float32 to float32"),
        ((source, source.copy(), ones, ones), "float32 target"),
        ((source, floats, ones[:2], ones), "each of 3 channels"),
        ((source, np.broadcast_to(floats, floats.shape), None, None), "read-only"),
    ]:
        with pytest.raises(ValueError, match=message):
            convert_pixels(*arguments, False)


def test_the_c_code_checks_conversions_itself(imaging):
    source, ones = np.zeros((2, 3, 4, 4), np.uint8), np.ones(3, np.float32)
    unaligned = np.zeros(4 * source.size + 1, np.uint8)[1:].view(np.float32).reshape(source.shape)
    for arguments, message in [
        ((source[0], source[0].copy(), ones, ones, False), r"\[N, C, H, W\]"),
        ((source, source[:1].copy(), ones, ones, False), "same shape"),
        ((source, source[..., :3].copy(), ones, ones, False), "same shape"),
        ((source, source[::-1], ones, ones, False), "overlap"),
        ((source, unaligned, ones, ones, False), "aligned"),
        ((source, source.copy(), ones[:2], ones, False), "each channel"),
        ((source[:, :1], source[:, :1].copy(), ones[:1], ones[:1], True), "three channels"),
    ]:
        with pytest.raises(ValueError, match=message):
            imaging.convert(*arguments)


def test_the_c_code_checks_cuts_itself(imaging):
    source, target = (
        blank("interleaved", (1, 3, 8, 99), np.uint8),
        blank("interleaved", (1, 3, 4, 4), np.uint8),
    )
    planes = np.ascontiguousarray(source)

    def cuts(*columns):
        return np.array([[0, 8, 8, 0, *columns, 0]], np.int64)

    def cut(source, target, plans, filter=Filter.BILINEAR):
        return imaging.cut(source, (target, plans, filter, (0,) * 4))[0]

    assert cut(source, target, cuts(0, 9, 9, 0))
    for columns in (
        (1, 99, 99, 0),
        (-1, 9, 9, 0),
        (0, 0, 9, 0),
        (0, 9, 0, 0),
        (0, 9, 9, 2**63 - 1),
        (0, 99, 3, 0),
    ):
        assert not cut(source, target, cuts(*columns))
    assert not cut(planes, target, cuts(0, 9, 9, 0))
    assert not cut(planes, target, cuts(0, 9, 4, 0))
    for pick, is_inside in (-2, False), (-1, True), (7, True), (8, False):
        assert cut(source, target, np.full((1, 8), pick, np.int32), Filter.NEAREST) == is_inside
    for arguments, message in [
        ((target, cuts(0, 9, 9, 0)[:, :8]), "dtype or shape"),
        ((target, cuts(0, 9, 9, 0).astype(np.int32)), "dtype or shape"),
        ((target, cuts(0, 9, 9, 0).repeat(2, axis=0)), "each target a plan"),
        ((target[..., ::2], cuts(0, 9, 9, 0)), "one run"),
    ]:
        with pytest.raises(ValueError, match=message):
            cut(source, *arguments)
