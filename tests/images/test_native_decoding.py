"""The C decoders give Pillow's pixels for what they accept, and leave the rest to Pillow."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import torch_tfrecord as ttr
from torch_tfrecord import _native
from torch_tfrecord._base.faults import RowFault
from torch_tfrecord._media.images import (
    EncodedImages,
    Filter,
    Letterbox,
    Request,
    ScaleJitter,
    batches,
    decode_views,
    plan_geometry,
)
from torch_tfrecord._media.images.encoded import link_decoders

CROPS = [
    None,
    ttr.RandomResizedCrop((0.0, 1.0), (0.1, 10)),
    ttr.RandomCrop(3, pad_if_needed=True, fill=9),
    ttr.CenterCrop(resize=70),
    ScaleJitter((0.5, 5)),
]


@pytest.fixture(autouse=True)
def decoders():
    if _native.imaging is None or not all(link_decoders()):
        pytest.skip("the C decoders are not available")
    yield
    _native.imaging.allow_vectors(True)


@pytest.fixture
def only_native(monkeypatch):
    monkeypatch.setattr(batches, "_decode_one", lambda *_: pytest.fail("the C code declined an image"))


def noise(rng, height, width):
    return Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8))


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def views(files, size=None, crop=None, mode="RGB", filter=Filter.BILINEAR, fast=False):
    images = EncodedImages.join(files, ttr.Limits())
    geometry = plan_geometry(images.shapes, size, crop, bool(crop), np.arange(len(files), dtype=np.uint64))
    return decode_views(images, mode, [Request(geometry, filter)], fast)[0]


def chw(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def chunk(name, body):
    return struct.pack(">I4s", len(body), name) + body + struct.pack(">I", zlib.crc32(name + body))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"subsampling": s} for s in (0, 1, 2)] + [{"progressive": True}, {"restart_marker_blocks": 3}, {}],
    ids=str,
)
def test_decoding_only_the_crop_of_a_jpeg_changes_no_pixel(options, only_native):
    rng = np.random.default_rng(0)
    images = [noise(rng, *rng.integers(1, 150, 2)).convert("RGB" if options else "L") for _ in range(60)]
    files = [saved(image, "JPEG", **options) for image in images]
    whole = [saved(Image.open(io.BytesIO(file)), "PNG", compress_level=0) for file in files]
    for crop in CROPS:
        for filter in Filter:
            assert np.array_equal(*(views(each, (21, 17), crop, filter=filter) for each in (files, whole)))


@pytest.mark.parametrize("vectors", [True, False])
@pytest.mark.parametrize(("type", "pixel"), [(0, 1), (0, 2), (4, 2), (2, 3), (6, 4)])
def test_every_png_filter_is_undone(type, pixel, vectors, only_native):
    _native.imaging.allow_vectors(vectors)
    rng, files = np.random.default_rng(0), []
    for number in range(80):
        height, width = rng.integers(1, 70, 2).tolist()
        rows = rng.integers(256, size=(height, 1 + width * pixel), dtype=np.uint8)
        rows[:, 0] = rng.choice(5, height, p=[0.02] * 4 + [0.92] if number % 2 else None)
        stream, cut = zlib.compress(rows.tobytes()), rng.integers(12)
        header = struct.pack(">IIBB3x", width, height, 16 if (type, pixel) == (0, 2) else 8, type)
        chunks = (b"IHDR", header), (b"IDAT", stream[:cut]), (b"IDAT", stream[cut:]), (b"IEND", b"")
        files.append(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks))
    for file, found in zip(files, views(files, mode=None)):
        assert np.array_equal(found[0], chw(Image.open(io.BytesIO(file))))


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", None])
def test_pngs_are_converted_as_pillow_converts_them(mode, only_native):
    image = noise(np.random.default_rng(0), 19, 23)
    clear = Image.merge("RGBA", [*image.split(), image.convert("L")])
    stored = [image, image.convert("L"), clear, clear.convert("LA"), *map(image.quantize, (2, 4, 16, 200))]
    for each, found in zip(stored, views([saved(each, "PNG", dpi=(72, 72)) for each in stored], mode=mode)):
        assert np.array_equal(found[0], chw(each.convert(mode) if mode else each))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_damage_gives_the_same_result_in_both_engines_wherever_the_crop_lies(format, monkeypatch):
    rng = np.random.default_rng(0)
    sound = saved(noise(rng, 90, 20), format)
    files = [sound[:-cut] for cut in (1, 2, 3, 12, 13, 17, 30, 300)]
    for place in rng.integers(2, len(sound), 400).tolist():
        damage = rng.choice([b"", b"\xff", b"\xff\xd9", b"\xff\xc0\0\0", rng.bytes(1)])
        files.append(sound[:place] + damage + sound[place + 1 :])

    def outcome(file):
        try:
            return views([file], (4, 4), ttr.CenterCrop(None)).tobytes()
        except RowFault as fault:
            return repr(fault.error)

    native = list(map(outcome, files))
    monkeypatch.setattr(_native, "imaging", None)
    assert native == list(map(outcome, files))
    assert {bytes, str} == set(map(type, native))
    monkeypatch.undo()


def test_a_jpeg_without_huffman_tables_gets_the_standard_ones_after_one_with_its_own(only_native):
    image = noise(np.random.default_rng(0), 100, 100)
    standard, own = saved(image, "JPEG", quality=95), saved(image, "JPEG", quality=95, optimize=True)
    bare = standard[: standard.index(b"\xff\xc4")] + standard[standard.index(b"\xff\xda") :]
    for found in views([own, bare, bare, own, standard, bare]):
        assert np.array_equal(found[0], chw(Image.open(io.BytesIO(standard))))


def test_a_jpeg_does_not_borrow_the_tables_of_the_one_before():
    sound = saved(noise(np.random.default_rng(0), 16, 16), "JPEG")
    with pytest.raises(RowFault) as caught:
        views([sound, sound.replace(b"\xff\xdb", b"\xff\xfe")], (8, 8))
    assert caught.value.row == 1


@pytest.mark.parametrize(
    "crop", [None, ttr.RandomResizedCrop(), ttr.CenterCrop(resize=40), Letterbox()], ids=repr
)
@pytest.mark.parametrize("filter", [Filter.BILINEAR, Filter.BICUBIC])
def test_fast_decoding_shows_the_same_part_of_the_image(crop, filter, only_native):
    rng = np.random.default_rng(0)
    smooth = [noise(rng, 6, 6).resize(rng.integers(60, 600, 2).tolist(), Image.BICUBIC) for _ in range(20)]
    files = [saved(image, "JPEG", quality=90) for image in smooth]
    exact, fast = (
        views(files, (32, 32), crop, filter=filter, fast=fast).astype(int) for fast in (False, True)
    )
    assert 0 < np.abs(exact - fast).mean() < 1.5
