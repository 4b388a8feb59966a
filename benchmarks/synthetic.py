"""The values of each workload, drawn from a fixed seed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .workloads import JPEG_SOURCE, Workload

SEED = 0
Row = dict[str, Any]


def rows(workload: Workload) -> Iterator[Row]:
    """One dict a record. Images are HWC uint8, at their stored size; scalars are Python numbers."""
    rng = np.random.default_rng(SEED)
    return {"tabular": _tabular, "tokens": _tokens}.get(workload.name, _images)(workload, rng)


def _tabular(workload: Workload, rng: np.random.Generator) -> Iterator[Row]:
    """A click log: skewed measurements, and category ids from 10 to 10 million distinct values."""
    count = workload.records
    columns = [rng.lognormal(size=count).astype(np.float32) for _ in range(13)]
    columns += [rng.integers(int(distinct), size=count) for distinct in np.geomspace(10, 1e7, 26)]
    columns.append(rng.integers(2, size=count))
    for values in zip(*(column.tolist() for column in columns)):
        yield dict(zip(workload.fields, values))


def _tokens(workload: Workload, rng: np.random.Generator) -> Iterator[Row]:
    """BERT sentence pairs: [CLS] a [SEP] b [SEP], with common words most often, half of them padded."""
    position = np.arange(512)
    for _ in range(workload.records):
        length = min(rng.integers(64, 960), 512)
        second = rng.integers(8, length - 8)
        ids = np.exp(rng.uniform(np.log(1000), np.log(30522), 512)).astype(np.int64)
        ids[[0, second - 1, length - 1]] = 101, 102, 102
        mask = (position < length).astype(np.int64)
        yield {
            "input_ids": ids * mask,
            "input_mask": mask,
            "segment_ids": (position >= second) * mask,
            "label": int(rng.integers(2)),
        }


def _images(workload: Workload, rng: np.random.Generator) -> Iterator[Row]:
    """Crops of one large scene, each with its own exposure and tint."""
    jpeg = workload.name == "jpeg"
    height, width = JPEG_SOURCE if jpeg else workload.fields["image"][0][:2]
    scene = _scene(rng)
    for number in range(workload.records):
        top, left = rng.integers(len(scene) - height), rng.integers(len(scene) - width)
        crop = scene[top : top + height, left : left + width]
        level = rng.normal(120, 20) + rng.normal(0, 12, 3)
        pixels = (crop - crop.mean()) * (rng.uniform(35, 65) / crop.std()) + level.astype(np.float32)
        # A JPEG's label is its number, which tells the check what pixels to expect.
        yield {"image": pixels.clip(0, 255).astype(np.uint8), "label": number if jpeg else number % 10}


def _scene(rng: np.random.Generator, side: int = 2048) -> np.ndarray:
    """The statistics of a photograph: a 1/f spectrum, sharp-edged regions, colour smoother than light."""
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)).clip(min=4 / side)

    def field(falloff: float) -> np.ndarray:
        values = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(side, side))) / frequency**falloff)
        return values / values.std()

    light = field(1.2) + 0.6 * (np.floor(2 * field(2.0)) % 3)
    return np.stack([light + 0.4 * field(1.6) for _ in "RGB"], axis=-1).astype(np.float32)
