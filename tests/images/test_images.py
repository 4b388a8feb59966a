"""Decoding every kind of image, against Pillow, and refusing what is not one."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from torch_tfrecord import TFRecordWriter
from torch_tfrecord._base.faults import RowFault
from torch_tfrecord._base.limits import Limits
from torch_tfrecord._media.images import (
    EncodedImages,
    RandomResizedCrop,
    Request,
    decode_image,
    decode_views,
    encode_image,
    image_format,
    open_image,
    plan_geometry,
    to_pil,
)
from torch_tfrecord.errors import FeatureError, LimitError

# Name -> the mode that is saved, the format and its options.
KINDS = {
    "jpeg 4:2:0": ("RGB", "JPEG", {}),
    "jpeg 4:2:2": ("RGB", "JPEG", {"subsampling": 1}),
    "jpeg 4:4:4": ("RGB", "JPEG", {"subsampling": 0, "quality": 98}),
    "jpeg progressive": ("RGB", "JPEG", {"progressive": True}),
    "jpeg without ycbcr": ("RGB", "JPEG", {"keep_rgb": True}),
    "jpeg grey": ("L", "JPEG", {}),
    "jpeg cmyk": ("CMYK", "JPEG", {}),
    "png": ("RGB", "PNG", {}),
    "png grey": ("L", "PNG", {}),
    "png alpha": ("RGBA", "PNG", {}),
    "png grey alpha": ("LA", "PNG", {}),
    "png palette": ("P", "PNG", {}),
    "png palette alpha": ("P", "PNG", {"transparency": bytes(range(200))}),
    "png one bit": ("1", "PNG", {}),
    "webp lossy": ("RGB", "WebP", {}),
    "webp lossless": ("RGB", "WebP", {"lossless": True}),
    "webp alpha": ("RGBA", "WebP", {}),
    "gif": ("P", "GIF", {}),
    "gif clear": ("P", "GIF", {"transparency": 3}),
    "bmp": ("RGB", "BMP", {}),
    "bmp palette": ("P", "BMP", {}),
}


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def sample(kind, height=37, width=53):
    mode, format, options = KINDS[kind]
    coarse = np.random.default_rng(0).integers(0, 256, (9, 9, 4), np.uint8)
    image = Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
    return saved((image if "A" in mode else image.convert("RGB")).convert(mode), format, **options)


def chw(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def pillow(data, mode):
    image = Image.open(io.BytesIO(data))
    if mode is None:
        return image.convert("L") if image.mode == "1" else image
    return (image.convert("RGBA") if image.mode == "P" else image).convert(mode)


def decode(data, mode="RGB", **limits):
    return decode_image(memoryview(data), mode=mode, limits=Limits(**limits))


def decode_batch(files, size, mode="RGB", crop=None, **limits):
    keys = np.arange(len(files), dtype=np.uint64)
    try:
        images = EncodedImages.join(files, Limits(**limits))
        (views,) = decode_views(
            images, mode, [Request(plan_geometry(images.shapes, size, crop, False, keys))]
        )
    except RowFault as fault:
        raise fault.error from None
    return views[:, 0] if isinstance(views, np.ndarray) else [each[0] for each in views]


def png_chunk(kind, body):
    return struct.pack(">I4s", len(body), kind) + body + struct.pack(">I", zlib.crc32(kind + body))


def png_header(height, width, bits=8, colour_type=0):
    return png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))


def png_file(header, rows):
    stream = zlib.compress(rows)
    data = png_chunk(b"IDAT", stream[:9]) + png_chunk(b"IDAT", stream[9:])
    return b"\x89PNG\r\n\x1a\n" + header + data + png_chunk(b"IEND", b"")


def deep_png(image):
    """Pillow cannot write 16-bit colour. Each row is stored as its difference from the one above."""
    channels, height, width = image.shape
    rows = image.transpose(1, 2, 0).astype(">u2", order="C").view(np.uint8).reshape(height, -1)
    filtered = b"".join(b"\2" + row.tobytes() for row in np.diff(rows, axis=0, prepend=np.uint8(0)))
    return png_file(png_header(height, width, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels]), filtered)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", None])
@pytest.mark.parametrize("kind", KINDS)
def test_pixels_equal_pillows(kind, mode):
    for shape in [(37, 53), (1, 1), (16, 3)]:
        data = sample(kind, *shape)
        expected, found = chw(pillow(data, mode)), decode(data, mode)
        assert image_format(data) == KINDS[kind][1]
        assert found.dtype == np.uint8
        assert found.flags.writeable
        assert np.array_equal(found, expected)
        assert np.array_equal(decode_batch([data], shape, mode)[0], expected)
        opened = open_image(memoryview(data), mode=mode, limits=Limits())
        assert np.array_equal(chw(opened.convert("L") if opened.mode == "1" else opened), expected)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_a_batch_of_mixed_kinds_and_sizes_is_within_one_level_of_pillow(engine, mode):
    files = [sample(kind, 20 + 7 * number, 150 - 5 * number) for number, kind in enumerate(KINDS)]
    files.append(sample("jpeg 4:2:0", 9, 2000))
    batch = decode_batch(files, (40, 48), mode)
    expected = np.stack(
        [chw(pillow(data, mode).resize((48, 40), Image.Resampling.BILINEAR)) for data in files]
    )
    assert batch.shape == expected.shape
    assert np.abs(batch.astype(int) - expected).max() <= 1


def test_a_jpeg_with_stray_bytes_decodes_as_in_pillow():
    data = sample("jpeg 4:2:0")
    tables = data.index(b"\xff\xdb")
    for odd in [
        data[:tables] + b"\0\1\2" + data[tables:],
        data[:-2] + b"\1" * 20 + data[-2:],
        data + b"tail",
    ]:
        assert np.array_equal(decode(odd), decode(data))


def test_exif_rotation_is_not_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(saved(Image.new("RGB", (8, 4)), "JPEG", exif=exif)).shape == (3, 4, 8)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WebP"])
def test_an_animation_gives_its_first_frame(format):
    first, second = (Image.new("RGB", (8, 4), colour) for colour in ("red", "blue"))
    data = saved(first, format, save_all=True, append_images=[second], lossless=True)
    assert np.array_equal(decode(data), chw(first))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_are_kept_or_scaled(engine, channels):
    image = np.random.default_rng(0).integers(0, 2**16, (channels, 9, 14), np.uint16)
    data = deep_png(image)
    for kept in decode(data, None), decode_batch([data], (9, 14), None)[0]:
        assert kept.dtype == np.uint16
        assert np.array_equal(kept, image)
    assert np.array_equal(decode(data), image[[0, 1, 2] if channels > 2 else [0, 0, 0]] >> 8)


@pytest.mark.parametrize("kind", ["palette", "grey", "16-bit"])
def test_masks_are_never_blended(engine, kind):
    labels = np.random.default_rng(0).choice([0, 7, 255], (30, 45)).astype(np.uint8)
    mask = Image.fromarray(labels.astype(np.uint16) * 257 if kind == "16-bit" else labels)
    if kind == "palette":
        mask.putpalette(bytes(range(256))[::-1] * 3)
    data = saved(mask, "PNG")
    for height, width in [(10, 10), (20, 30), (64, 77)]:
        expected = Image.fromarray(labels).resize((width, height), Image.Resampling.NEAREST)
        assert np.array_equal(decode_batch([data], (height, width), None)[0] & 255, chw(expected))
    cropped = decode_batch([data] * 8, (33, 33), None, RandomResizedCrop())
    assert np.array_equal(np.unique(cropped), np.unique(mask))


def test_images_of_one_batch_keep_their_own_channels(engine):
    files = [sample("png"), sample("png grey"), sample("png")]
    assert [len(image) for image in decode_batch(files, (8, 8), None)] == [3, 1, 3]


@pytest.mark.parametrize(
    "data", [b"", b"BMW is a secret", b"<html>secret</html>", saved(Image.new("L", (2, 2)), "TIFF")], ids=len
)
def test_other_content_is_refused_without_being_quoted(data):
    assert image_format(data) is None
    with pytest.raises(FeatureError, match="expected an image, found") as caught:
        decode(data)
    assert "secret" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_file_is_refused_unless_every_pixel_is_there(kind):
    data = sample(kind, 9, 12)
    whole, accepted = decode(data), []
    for end in range(len(data)):
        try:
            found = decode(data[:end])
        except FeatureError as error:
            assert str(error).startswith("expected an image, found")
        else:
            assert np.array_equal(found, whole), end
            accepted.append(end)
    assert len(accepted) < 30


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_byte_gives_an_image_or_our_error(kind):
    data, random, refused = sample(kind, 9, 12), np.random.default_rng(0), 0
    for position in range(min(len(data), 250)):
        changed = bytearray(data)
        changed[position] ^= int(random.integers(1, 256))
        try:
            assert decode_batch([changed], (8, 8), image_pixels=10_000).shape == (1, 3, 8, 8)
        except FeatureError:
            refused += 1
    assert refused


@pytest.mark.parametrize("kind", KINDS)
def test_the_pixel_limit_is_exact(kind):
    data = sample(kind, 20, 30)
    assert decode(data, image_pixels=600).shape == (3, 20, 30)
    with pytest.raises(LimitError, match=r"20x30 .* is 600, past the limit of 599.*image_pixels"):
        decode(data, image_pixels=599)


def test_huge_headers_are_refused_before_decoding():
    jpeg, gif, bmp, webp = (bytearray(sample(kind)) for kind in ["jpeg 4:2:0", "gif", "bmp", "webp alpha"])
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    struct.pack_into("<ii", bmp, 18, 60_000, -60_000)
    webp[24:30] = (60_000).to_bytes(3, "little") * 2
    frame = gif.replace(b",\0\0\0\0" + gif[6:10], b",\0\0\0\0" + b"\xff" * 4)
    gif[6:10] = b"\xff" * 4
    for data in [jpeg, gif, frame, bmp, webp, png_file(png_header(2**31 - 1, 2**31 - 1), b"")]:
        with pytest.raises(LimitError):
            decode_batch([data], (8, 8))


CAPPED = """
import glob, resource, sys, torch_tfrecord as ttr
from torch_tfrecord import Loader
with open("/proc/self/statm") as status:
    cap = int(status.read().split()[0]) * resource.getpagesize() + (3 << 29)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sorted(glob.glob(f"{sys.argv[1]}/*.tfrecord")):
    for spec in [ttr.ImageFeature(), ttr.ImageFeature(8), ttr.ImageFeature(pil=True), ttr.MaskFeature()]:
        try:
            list(Loader(ttr.TFRecordDataset(path, {"x": spec}), 32))
        except ttr.FeatureError as error:
            print("damaged, cut short" in str(error))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_cut_files_that_claim_large_sizes_are_refused_in_little_memory(tmp_path, engine):
    files = []
    for side in [11_500, 4_096]:  # Just under the limit, and where only a whole batch is too large.
        jpeg, gif, bmp, webp = map(bytearray, map(sample, ["jpeg progressive", "gif", "bmp", "webp alpha"]))
        struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc2") + 5, side, side)
        struct.pack_into("<ii", bmp, 18, side, side)
        webp[24:30] = (side - 1).to_bytes(3, "little") * 2
        gif[6:10] = struct.pack("<HH", side, side)
        png = png_file(png_header(side, side, 8, 2), np.random.default_rng(0).bytes(2000))
        files += [bytes(file[: len(file) * 2 // 3]) for file in [jpeg, gif, bmp, webp, png]]
    files.append(png_file(png_header(11_500, 11_500, 8, 2), bytes(100)))
    for number, file in enumerate(files):
        with TFRecordWriter(tmp_path / f"{number}.tfrecord") as writer:
            for _ in range(32):
                writer.write({"x": file})
    run = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True)
    assert run.stdout.split() == ["True"] * 4 * len(files), run.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_the_check_of_large_images_passes_sound_ones_however_small_their_files(kind, monkeypatch):
    monkeypatch.setattr("torch_tfrecord._media.images.decoding.LARGE_PIXELS", 0)
    mode, format, options = KINDS[kind]
    flat = saved(Image.new(mode, (600, 500)), format, optimize=True, **options)
    assert decode(flat).shape == decode(flat + bytes(200)).shape == (3, 500, 600)


def test_a_second_png_header_cannot_slip_past_the_limit():
    with pytest.raises(FeatureError, match="damaged"):
        decode(png_file(png_header(1, 1) + png_header(50, 50), bytes(51 * 50)), image_pixels=10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_pillows_own_limit_neither_applies_nor_changes(engine, kind, monkeypatch):
    data = sample(kind)
    expected = decode_batch([data], (8, 8), None, RandomResizedCrop())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(decode_batch([data], (8, 8), None, RandomResizedCrop()), expected)
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.parametrize(("channels", "dtype"), [(1, "u1"), (2, "u1"), (3, "u1"), (4, "u1"), (1, "u2")])
def test_encoding_is_lossless(channels, dtype):
    image = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (channels, 5, 7), dtype, endpoint=True)
    decoded = decode(encode_image(image), None)
    assert decoded.dtype == dtype
    assert np.array_equal(decoded, image)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((5, 4, 4), "u1"), ((3, 4, 4), "u2"), ((3, 4, 4), "f4"), ((4, 4), "u1"), ((3, 0, 4), "u1")],
)
def test_what_png_would_change_is_not_encoded(shape, dtype):
    with pytest.raises(ValueError, match=r"expected a \[C, H, W\] image"):
        encode_image(np.zeros(shape, dtype))


def test_a_pillow_image_does_not_follow_its_array():
    array = np.zeros((1, 4, 4), np.uint8)
    image = to_pil(array)
    array += 1
    assert image.getextrema() == (0, 0)


def test_naming_a_format_loads_no_decoder():
    code = (
        "import sys; from torch_tfrecord._media.images import image_format;"
        "print(image_format(b'GIF89a'), {'PIL', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "GIF set()"
