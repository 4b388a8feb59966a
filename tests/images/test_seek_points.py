"""Our Huffman decoder gives Pillow's pixels in every epoch, whatever has happened to its seek points."""

import io
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import write
from torch.utils.data import DataLoader

import torch_tfrecord as ttr
from torch_tfrecord import _native, tools
from torch_tfrecord._media.images import batches, seek_points
from torch_tfrecord._media.images.encoded import link_decoders
from torch_tfrecord._storage.array_file import ArrayReader, encode_arrays

CROP = ttr.ImageFeature(24, crop=ttr.RandomResizedCrop((0.01, 0.5)), flip=True)


@pytest.fixture(autouse=True)
def decoder():
    if _native.imaging is None or not link_decoders().jpeg:
        pytest.skip("the C decoder is not available")
    assert link_decoders().seek_points, "the Huffman decoder failed its self-test"
    yield
    _native.imaging.allow_vectors(True)


def photo(rng, height=200, width=260, mode="RGB", grain=30, **options):
    coarse = Image.fromarray(rng.integers(256, size=(7, 7, 3), dtype=np.uint8))
    pixels = np.asarray(coarse.resize((width, height))) + rng.normal(0, grain, (height, width, 3))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert(mode)
    image.save(file := io.BytesIO(), "JPEG", **{"quality": 90} | options)
    return file.getvalue()


def photos(seed, count=12):
    rng = np.random.default_rng(seed)
    return [photo(rng) for _ in range(count)]


def stored(path, files):
    write(path, [{"image": file} for file in files])
    return path


def through_pillow(path, files):
    """The same pixels in a format that has no Huffman decoder of ours."""
    pngs = [io.BytesIO() for _ in files]
    for file, png in zip(files, pngs):
        Image.open(io.BytesIO(file)).save(png, "PNG", compress_level=0)
    return stored(path, [png.getvalue() for png in pngs])


def epoch(path, seed=0, spec=CROP, **options):
    dataset = ttr.TFRecordDataset(path, {"image": spec}).shuffle(seed=seed)
    return torch.cat([batch["image"] for batch in ttr.Loader(dataset, 5, **options)])


def table_in(cache_folder):
    (table,) = (path for path in (cache_folder / "seeks").iterdir() if path.is_file())
    return table


@pytest.fixture
def twins(tmp_path):
    files = photos(0)
    return stored(tmp_path / "jpegs", files), through_pillow(tmp_path / "pngs", files)


@pytest.mark.parametrize("vectors", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_random_jpegs_give_pillows_pixels_in_every_epoch(tmp_path, monkeypatch, cache_folder, seed, vectors):
    monkeypatch.setattr(batches, "_decode_one", lambda *_: pytest.fail("the C code declined an image"))
    _native.imaging.allow_vectors(vectors)
    rng, files = np.random.default_rng([seed, vectors]), []
    for _ in range(40):
        options = {
            "mode": rng.choice(["RGB", "RGB", "RGB", "L"]),
            "grain": rng.choice([0, 5, 30, 200]),
            "quality": int(rng.choice([1, 30, 75, 95, 100, 100])),
            "subsampling": int(rng.integers(3)),
            "restart_marker_blocks": int(rng.choice([0, 0, 0, 1, 7, 16, 5000])),
        }
        options["optimize"] = bool(options["grain"] < 30) and rng.random() < 0.5
        files.append(photo(rng, *(rng.integers(1, 280, 2) if rng.random() < 0.5 else (200, 256)), **options))
    paths = stored(tmp_path / "jpegs", files), through_pillow(tmp_path / "pngs", files)
    specs = [
        CROP,
        ttr.ImageFeature((9, 40), crop=ttr.RandomCrop(padding=2, pad_if_needed=True)),
        ttr.ImageFeature(16, crop=ttr.RandomResizedCrop((0, 0.1)), views=2, interpolation="bicubic"),
        ttr.ImageFeature(20, crop=ttr.CenterCrop(resize=64), mode="RGBA"),
        ttr.ImageFeature(64),
    ]
    for number, spec in enumerate(specs * 2):
        assert torch.equal(*(epoch(path, number, spec) for path in paths)), spec
    assert 1000 < table_in(cache_folder).stat().st_size < 0.02 * paths[0].stat().st_size


def test_fast_decoding_is_the_same_with_seek_points(twins, monkeypatch):
    spec = ttr.ImageFeature(12, crop=ttr.RandomResizedCrop((0.01, 0.5)), fast=True)
    found = [epoch(twins[0], seed, spec) for seed in range(5)]
    monkeypatch.setenv("TORCH_TFRECORD_CACHE_BYTES", "0")
    assert all(torch.equal(each, epoch(twins[0], seed, spec)) for seed, each in enumerate(found))


@pytest.mark.slow
def test_points_are_found_again_by_other_processes_and_noted_once(twins, cache_folder):
    dataset = ttr.TFRecordDataset(twins[0], {"image": ttr.ImageFeature(8, crop=ttr.CenterCrop(resize=32))})
    list(DataLoader(pickle.loads(pickle.dumps(dataset)), 4, num_workers=2))
    noted = table_in(cache_folder).read_bytes()
    assert len(noted) > 0.01 * twins[0].stat().st_size
    list(ttr.Loader(dataset, 4))
    assert table_in(cache_folder).read_bytes() == noted  # An image that had no entry would add one.


def test_images_that_are_not_cropped_or_are_small_store_nothing(tmp_path, twins, cache_folder):
    epoch(twins[0], spec=ttr.ImageFeature(24, flip=True))
    epoch(twins[1])
    epoch(stored(tmp_path / "small", [photo(np.random.default_rng(0), 32, 32)] * 50))
    assert not (cache_folder / "seeks").exists()


def test_a_damaged_cut_or_deleted_table_changes_no_pixel(twins, cache_folder):
    dataset = ttr.TFRecordDataset(twins[0], {"image": CROP}).shuffle(seed=1)
    loader, rng = ttr.Loader(dataset, 5), np.random.default_rng(0)
    expected = ttr.Loader(ttr.TFRecordDataset(twins[1], {"image": CROP}).shuffle(seed=1), 5)

    def check():
        assert all(torch.equal(a["image"], b["image"]) for a, b in zip(loader, expected, strict=True))

    for _ in range(4):
        check()
    table = table_in(cache_folder)
    sound = np.fromfile(table, np.uint8)
    for share in [0.001, 0.01, 0.1, 1] * 4:
        is_hit = rng.random(len(sound)) < share
        (sound ^ (is_hit * 2 ** rng.integers(8, size=len(sound))).astype(np.uint8)).tofile(table)
        check()
    for size in rng.integers(len(sound), size=4):
        sound[:size].tofile(table)
        check()
    shutil.rmtree(cache_folder)
    check()


def test_a_table_is_made_again_after_it_was_deleted(twins, cache_folder, monkeypatch):
    monkeypatch.setattr(seek_points, "_RENEWAL_SECONDS", 0)
    loader = ttr.Loader(ttr.TFRecordDataset(twins[0], {"image": CROP}), 5)
    list(loader)
    shutil.rmtree(cache_folder)
    list(loader)
    assert table_in(cache_folder).stat().st_size > 0.01 * twins[0].stat().st_size


def test_the_points_of_an_image_do_not_serve_an_edited_copy(tmp_path):
    files = photos(0)
    # The first coded bytes hold a DC value, on which every later block of the image builds.
    edited = [bytearray(file) for file in files]
    for file in edited:
        file[file.index(b"\xff\xda") + 14] ^= 1
    files += map(bytes, edited)
    paths = stored(tmp_path / "jpegs", files), through_pillow(tmp_path / "pngs", files)
    for seed in range(4):
        assert torch.equal(*(epoch(path, seed) for path in paths))


@pytest.mark.parametrize("cap", [0, 1000, 40_000])
def test_the_table_stays_under_the_cap(tmp_path, cache_folder, monkeypatch, cap):
    monkeypatch.setenv("TORCH_TFRECORD_CACHE_BYTES", str(cap))
    monkeypatch.setattr(seek_points, "_RENEWAL_SECONDS", 0)
    epoch(stored(tmp_path / "jpegs", photos(0, 80)))
    size = sum(path.stat().st_size for path in cache_folder.glob("seeks/*") if path.is_file())
    assert cap // 8 <= size + 200 <= cap // 2 + 200


def test_a_table_on_a_slow_disk_is_left_alone(twins, cache_folder, monkeypatch):
    decode, tables = _native.imaging.decode, []
    monkeypatch.setattr(_native.imaging, "decode", lambda *a: (tables.append(a[-1]), (decode(*a)[0], 1.0))[1])
    epoch(twins[0], num_threads=0)
    assert list(map(bool, tables)) == [True, False, False]


def test_a_sidecar_gives_a_new_machine_all_the_points(tmp_path, cache_folder, monkeypatch):
    (folder := tmp_path / "data").mkdir()
    files = photos(0, 15)
    for number in range(3):
        stored(folder / f"part-{number}", files[5 * number : 5 * number + 5])
    paths = [entry.seek_sidecar for entry in tools.index(folder, sidecar=True)]
    assert sum(map(os.path.getsize, paths)) < 0.02 * sum(map(len, files))
    assert torch.equal(epoch(folder, num_threads=0), epoch(through_pillow(tmp_path / "pngs", files)))
    taken = table_in(cache_folder).read_bytes()
    for seed in range(1, 6):  # Crops that reach further down would add to an entry that lacked points.
        epoch(folder, seed)
    assert table_in(cache_folder).read_bytes() == taken


def test_sidecars_are_only_for_jpegs_and_can_be_declined(twins):
    assert tools.index(twins[1], sidecar=True)[0].seek_sidecar is None
    assert tools.index(twins[0], sidecar=True, seek_points=False)[0].seek_sidecar is None
    assert not list(twins[0].parent.glob("*.seek.index"))


@pytest.mark.parametrize("field", [1 << 2, 1 << 13, 1 << 24, 1 << 33, 1 << 60])
def test_a_forged_sidecar_with_right_checksums_changes_no_pixel(twins, field):
    sidecar = tools.index(twins[0], sidecar=True)[0].seek_sidecar
    stamp = seek_points._stamp(seek_points._secret_key())
    with open(sidecar, "r+b") as stream:
        words = ArrayReader.of_bytes(stream.read(), stamp).array("entries").copy()
        at = 0
        while at < len(words):  # A tag, a name, the counts, then the points.
            end = at + 3 + (int(words[at + 2]) >> 32)
            words[at + 3 : end] += np.uint64(field)
            at = end
        stream.seek(0)
        stream.write(encode_arrays({"entries": words}, stamp, {}))
    assert torch.equal(*map(epoch, twins))


def test_a_sidecar_under_another_key_is_ignored_with_a_warning(twins, monkeypatch):
    tools.index(twins[0], sidecar=True)
    monkeypatch.setenv("TORCH_TFRECORD_SEEK_KEY", "another")
    with pytest.warns(ttr.TFRecordWarning, match="another TORCH_TFRECORD_SEEK_KEY"):
        assert torch.equal(*map(epoch, twins))


def test_the_key_is_made_once_and_is_private(tmp_path, twins, cache_folder, monkeypatch):
    monkeypatch.delenv("TORCH_TFRECORD_SEEK_KEY")
    monkeypatch.setattr("platformdirs.user_config_dir", lambda name: str(tmp_path / "settings"))
    epoch(twins[0])
    epoch(twins[0])
    assert table_in(cache_folder)  # Another key would have made a second one.
    assert (tmp_path / "settings/seek-key").stat().st_mode & 0o077 == 0


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [0, 5])
def test_damaged_data_gives_pillows_pixels_or_its_refusal_in_every_epoch(tmp_path, monkeypatch, restarts):
    rng = np.random.default_rng(restarts)
    sound = photo(rng, 120, 140, restart_marker_blocks=restarts)
    files = []
    for place in rng.integers(sound.index(b"\xff\xda") + 14, len(sound), 150).tolist():
        damage = rng.choice(
            [b"", b"\xff", b"\xff\xd9", b"\xff\xd3", b"\xff\0" * 3, rng.bytes(1), rng.bytes(2)]
        )
        files.append(sound[:place] + damage + sound[place + 1 :])
    path = stored(tmp_path / "damaged", files)

    def outcomes(seed):
        spec = ttr.ImageFeature(16, crop=ttr.RandomCrop(padding=0))
        dataset = ttr.TFRecordDataset(path, {"image": spec}, on_error="skip").shuffle(seed=seed)
        with pytest.warns(ttr.TFRecordWarning):
            return torch.stack([sample["image"] for sample in dataset])

    native = list(map(outcomes, range(3)))
    monkeypatch.setattr(_native, "imaging", None)
    assert all(torch.equal(found, outcomes(seed)) for seed, found in enumerate(native))
    monkeypatch.undo()
