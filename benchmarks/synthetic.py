"""The values of each dataset, drawn from a fixed seed.

Each function gives `count` records as dicts. Scalars are Python numbers, and a uint8 array is stored as
its bytes.
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import photos

Row = dict[str, Any]

DENSE = [f"dense_{i}" for i in range(13)]
CATEGORIES = [f"category_{i}" for i in range(26)]
LISTS = [f"list_{i}" for i in range(200)]
LONGEST_DOCUMENT = 2048
JPEG_SIZE, DETECTION_SIZE, CAMERA_SIZE, VIDEO_SIZE = (375, 500), (480, 640), (224, 224), (256, 340)
BOX_KEYS = [f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax")]
VIDEO_FRAMES = 250


class Steps(list[bytes]):
    """A feature list of a SequenceExample."""


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def tabular(count: int) -> Iterator[Row]:
    """A click log: skewed measurements, and category ids from 10 to 10 million distinct values."""
    rng = _rng()
    columns = [rng.lognormal(size=count).astype(np.float32) for _ in DENSE]
    columns += [rng.integers(int(distinct), size=count) for distinct in np.geomspace(10, 1e7, 26)]
    columns.append(rng.integers(2, size=count))
    for start in range(0, count, 4096):
        for values in zip(*(column[start : start + 4096].tolist() for column in columns)):
            yield dict(zip([*DENSE, *CATEGORIES, "label"], values))


def strings(count: int) -> Iterator[Row]:
    """The click log with each category as eight hexadecimal digits, as Criteo has them."""
    for row in tabular(count):
        yield row | {name: b"%08x" % ((row[name] + 1) * 2654435761 % 2**32) for name in CATEGORIES}


def _words(rng: np.random.Generator, count: int, first: int, last: int) -> np.ndarray:
    return np.exp(rng.uniform(np.log(first), np.log(last), count)).astype(np.int64)


def tokens(count: int) -> Iterator[Row]:
    """BERT sentence pairs: [CLS] a [SEP] b [SEP], with common words most often, half of them padded."""
    rng, position = _rng(), np.arange(512)
    for _ in range(count):
        length = min(rng.integers(64, 960), 512)
        second = rng.integers(8, length - 8)
        ids = _words(rng, 512, 1000, 30522)
        ids[[0, second - 1, length - 1]] = 101, 102, 102
        mask = (position < length).astype(np.int64)
        yield {
            "input_ids": ids * mask,
            "input_mask": mask,
            "segment_ids": (position >= second) * mask,
            "label": int(rng.integers(2)),
        }


def documents(count: int, median: int = 200) -> Iterator[Row]:
    """Token lists of log-normal length. No token is 0, which is the padding."""
    rng = _rng()
    for length in rng.lognormal(np.log(median), 1, count).round().clip(1, LONGEST_DOCUMENT):
        yield {"tokens": _words(rng, int(length), 10, 50257)}


def texts(count: int, median: int = 200) -> Iterator[Row]:
    """Made-up words, the short ones most often. A text has as many as one of `documents` has tokens."""
    rng = _rng()
    syllables = [consonant + vowel for consonant in "bcdfghklmnprstvw" for vowel in "aeiou"]
    words = ["".join(rng.choice(syllables, 1 + len(str(rank)) // 2)) for rank in range(50257)]
    for row in documents(count, median):
        yield {"text": " ".join(words[rank] for rank in row["tokens"]).encode()}


def sequences(count: int) -> Iterator[Row]:
    """Quantised audio embeddings: 5 to 60 frames of 128 bytes."""
    rng = _rng()
    for number in range(count):
        frames = rng.integers(1, 256, (rng.integers(5, 61), 128), np.uint8)
        yield {"frames": Steps(map(bytes, frames)), "label": number % 10}


def wide(count: int) -> Iterator[Row]:
    """200 lists of up to five ids."""
    rng = _rng()
    for number in range(count):
        ids, lengths = rng.integers(1, 100_000, (len(LISTS), 5)), rng.integers(6, size=len(LISTS))
        yield {name: row[:length] for name, row, length in zip(LISTS, ids, lengths)} | {"label": number % 10}


def _scene(rng: np.random.Generator) -> np.ndarray:
    """The statistics of a photograph: a 1/f spectrum, sharp-edged regions, colour smoother than light."""
    field = photos.noise(rng, 2048, 512)
    light = field(1.2) + 0.6 * (np.floor(2 * field(2.0)) % 3)
    return np.stack([light + 0.4 * field(1.6) for _ in "RGB"], axis=-1).astype(np.float32)


def images(count: int, side: int = 32) -> Iterator[Row]:
    """Crops of one large scene, each with its own exposure and tint."""
    rng = _rng()
    scene = _scene(rng)
    for number in range(count):
        top, left = rng.integers(len(scene) - side), rng.integers(len(scene) - side)
        crop = scene[top : top + side, left : left + side]
        level = rng.normal(120, 20) + rng.normal(0, 12, 3)
        pixels = (crop - crop.mean()) * (rng.uniform(35, 65) / crop.std()) + level.astype(np.float32)
        yield {"image": pixels.clip(0, 255).astype(np.uint8), "label": number % 10}


def tiles(count: int) -> Iterator[Row]:
    """Different 32x32 crops of one scene, which are quicker to make than `images`."""
    rng = _rng()
    scene = (100 + 40 * _scene(rng)).clip(0, 255).astype(np.uint8)
    places = len(scene) - 32
    for number, place in enumerate(rng.choice(places**2, count, replace=False).tolist()):
        top, left = divmod(place, places)
        yield {"image": scene[top : top + 32, left : left + 32], "label": number % 10}


# From here on a record's label is its number, which tells the check what pixels to expect.


def jpegs(count: int, size: tuple[int, int] = JPEG_SIZE) -> Iterator[Row]:
    for number in range(count):
        yield {"image": photos.jpeg(number, size), "label": number}


def imagenet(count: int, quality: int = 90) -> Iterator[Row]:
    for number in range(count):
        yield {"image": photos.jpeg(number, photos.varied_size(number), quality=quality), "label": number}


def detection(count: int) -> Iterator[Row]:
    """In the layout of the TensorFlow Object Detection API."""
    for number in range(count):
        boxes, classes = photos.objects(number)
        yield {
            "image/encoded": photos.jpeg(number, DETECTION_SIZE),
            **dict(zip(BOX_KEYS, boxes.T[[1, 0, 3, 2]])),
            "image/object/class/label": classes,
            "label": number,
        }


def segmentation(count: int) -> Iterator[Row]:
    for row in imagenet(count):
        file = io.BytesIO()
        photos.mask(row["label"]).save(file, "PNG")
        yield row | {"mask": file.getvalue()}


def videos(count: int) -> Iterator[Row]:
    for number in range(count):
        frames = Steps(photos.jpeg(number, VIDEO_SIZE, frame, quality=75) for frame in range(VIDEO_FRAMES))
        yield {"frames": frames, "label": number}


def actions(episode: int) -> np.ndarray:
    """Seven for each of 40 to 160 steps. The first two are the episode and the step."""
    rng = np.random.default_rng(episode)
    values = rng.normal(size=(rng.integers(40, 161), 7)).astype(np.float32)
    values[:, 0], values[:, 1] = episode, np.arange(len(values))
    return values


def episodes(count: int) -> Iterator[Row]:
    """As TFDS stores RLDS: an Example with a list for each field of the steps."""
    for number in range(count):
        steps = range(len(actions(number)))
        yield {
            "steps/image": [photos.jpeg(number, CAMERA_SIZE, step, quality=79) for step in steps],
            "steps/wrist": [photos.jpeg(count + number, CAMERA_SIZE, step, quality=79) for step in steps],
            "steps/action": actions(number).ravel(),
        }
