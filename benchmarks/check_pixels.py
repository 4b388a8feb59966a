"""Checks of images that were cropped at random or resized, and of the masks and boxes that follow them."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from . import photos, synthetic
from .check import Check, Columns, Fields, Notes, require
from .datasets import Dataset

# Mean difference of a batch from the pictures expected, out of 255, on a coarse grid. It admits a fast
# decoder and any resampling. Other pictures differ by about 25.
TOLERANCE = 5
_GRID = 6
_TINTS = 0, -1, 1, -2, 2  # Out of 255.
_MOST_STEPS = 1000


class Crop:
    """Where a delivered image lies in the stored one, read from its colours. See `photos`."""

    def __init__(self, image: np.ndarray) -> None:
        filled = image[..., 1] > 25  # Padding is black.
        rows, columns = np.flatnonzero(filled.any(1)), np.flatnonzero(filled.any(0))
        self.shown = image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(np.float32)
        # Lines from a pixel's x or y to the fraction of the stored width or height.
        self.x = _line(columns, (self.shown[..., 0] - self.shown[..., 1]).mean(0))
        self.y = _line(rows, (self.shown[..., 2] - self.shown[..., 1]).mean(1))
        self.left, self.right = self.x([columns[0], columns[-1] + 1])
        self.top, self.bottom = self.y([rows[0], rows[-1] + 1])
        self.area = abs(self.right - self.left) * (self.bottom - self.top)
        self.flipped = bool(self.left > self.right)
        self._shift = np.zeros(2)

    def cut(self, stored: np.ndarray, size: int, method: Image.Resampling) -> np.ndarray:
        """The same part of `stored`, as a square."""
        left, right = sorted((self.left, self.right))
        box = np.add([left, self.top, right, self.bottom], np.tile(self._shift, 2))
        box = box.clip(0, 1) * np.tile(stored.shape[::-1], 2)
        part = np.asarray(Image.fromarray(stored).resize((size, size), method, tuple(box)))
        return part[:, ::-1] if self.flipped else part

    def difference(self, picture: np.ndarray) -> float:
        """At the best of a few places. A fast decoder tints the colours, which moves the estimate."""
        found = np.asarray(Image.fromarray(self.shown[..., 1]).resize((_GRID, _GRID), Image.Resampling.BOX))
        green = np.ascontiguousarray(picture[..., 1])

        def difference_at(shift: np.ndarray) -> float:
            self._shift = shift
            return np.abs(self.cut(green, _GRID, Image.Resampling.BOX) - found).mean()

        best = np.zeros(2)
        for axis in np.eye(2):
            best = min((best + axis * tint / photos.RAMP for tint in _TINTS), key=difference_at)
        return difference_at(best)


def _line(pixels: np.ndarray, levels: np.ndarray) -> np.poly1d:
    return np.poly1d(np.polyfit(pixels + 0.5, levels / photos.RAMP + 0.5, 1))


def _compare(crops: list[Crop], pictures: Iterable[np.ndarray], notes: Notes) -> None:
    difference = np.mean([crop.difference(picture) for crop, picture in zip(crops, pictures)])
    require(difference < TOLERANCE, f"images are off by {difference:.1f} of 255 on average")
    notes["area"] += [crop.area for crop in crops]
    flips = notes["flipped"]
    flips += [crop.flipped for crop in crops]


def _require_flips(notes: Notes) -> None:
    flips = notes["flipped"]
    require(len(flips) < 32 or 0 < sum(flips) < len(flips), "images are not flipped at random")


def _require_whole(crops: list[Crop]) -> None:
    require(all(crop.area > 0.9 and not crop.flipped for crop in crops), "an image was cropped or flipped")


class _Numbered(Check):
    def expected(self, data: Dataset, fields: Fields) -> Iterable[int]:
        return range(data.records)


class Resized(_Numbered):
    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        crops, labels = list(map(Crop, columns["image"])), columns["label"]
        _require_whole(crops)
        _compare(crops, (photos.unramped(label, synthetic.JPEG_SIZE) for label in labels), notes)
        return labels


class Whole(_Numbered):
    """Pictures at their stored size."""

    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        green, labels = columns["image"][..., 1].astype(int), columns["label"]
        difference = np.abs(green - [photos.unramped(n, green.shape[1:])[..., 1] for n in labels]).mean()
        require(difference < TOLERANCE, f"images are off by {difference:.1f} of 255 on average")
        return labels


class Crops(_Numbered):
    """Each field but the label has one or more crops of the record's picture."""

    def __init__(self, mean: Sequence[float] = (0,), std: Sequence[float] = (1 / 255,)) -> None:
        self.scale, self.offset = 255 * np.float32(std), 255 * np.float32(mean)

    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        labels = columns.pop("label")
        for column in columns.values():
            images = column.reshape(-1, *column.shape[-3:])
            numbers = labels.repeat(len(images) // len(labels))
            crops = [Crop(image * self.scale + self.offset) for image in images]
            _compare(crops, (photos.unramped(n, photos.varied_size(n)) for n in numbers), notes)
        _require_flips(notes)
        return labels


def _require_share(found: list[float], share: float, what: str, slack: float = 0) -> None:
    margin = slack + 4.5 * np.sqrt(share * (1 - share) / len(found))
    require(
        abs(np.mean(found) - share) < margin, f"{np.mean(found):.0%} of the images {what}, not {share:.0%}"
    )


class Warped(Crops):
    """Augmented pictures cannot be traced back, but five of RandAugment's operations leave black edges."""

    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        images = columns["image"][:, ::4, ::4] * self.scale + self.offset
        notes["warped"] += ((images.max(3) < 1).mean((1, 2)) > 0.02).tolist()
        _require_share(notes["warped"], 1 - (9 / 14) ** 2, "were warped", slack=0.1)
        require(images.std((1, 2)).min() > 0, "an image is blank")
        return columns["label"]


class Greyed(_Numbered):
    """The views of a record differ, and the given share of them is grey."""

    def __init__(self, share: float) -> None:
        self.share = share

    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        views = columns["views"][:, :, ::4, ::4]
        notes["grey"] += (np.ptp(views, axis=4).max((2, 3)) <= 1).ravel().tolist()
        _require_share(notes["grey"], self.share, "are grey")
        require((views[:, 0] != views[:, 1]).any((1, 2, 3)).all(), "the two views of a record are equal")
        return columns["label"]


class Masks(_Numbered):
    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        crops, labels = list(map(Crop, columns["image"])), columns["label"]
        _compare(crops, (photos.unramped(n, photos.varied_size(n)) for n in labels), notes)
        _require_flips(notes)
        agreement = np.mean(
            [
                crop.cut(np.asarray(photos.mask(label)), len(mask), Image.Resampling.NEAREST) == mask
                for crop, label, mask in zip(crops, labels, columns["mask"])
            ]
        )
        require(agreement > 0.92, f"only {agreement:.0%} of the masks agrees with the images")
        return labels


class Boxes(_Numbered):
    """Boxes are xyxy in pixels. Those with no area, which are padding or were cropped away, are ignored."""

    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        crops, labels = list(map(Crop, columns["image"])), columns["label"]
        _compare(crops, (photos.unramped(label, synthetic.DETECTION_SIZE) for label in labels), notes)
        _require_flips(notes)
        for crop, label, boxes, classes in zip(crops, labels, columns["boxes"], columns["classes"]):
            kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
            xs, ys = np.sort(crop.x(boxes[kept, ::2])), crop.y(boxes[kept, 1::2])
            stored, stored_classes = photos.objects(label)
            stored_xs = stored[:, ::2].clip(*sorted((crop.left, crop.right)))
            stored_ys = stored[:, 1::2].clip(crop.top, crop.bottom)
            near = np.abs(np.hstack([xs, ys])[:, None] - np.hstack([stored_xs, stored_ys])).max(2) < 0.04
            near &= classes[kept, None] == stored_classes
            visible = np.minimum(np.ptp(stored_xs, 1), np.ptp(stored_ys, 1)) > 0.04
            require(near.any(1).all() and near.any(0)[visible].all(), f"the boxes of image {label} are wrong")
        return labels


class Clips(_Numbered):
    def __init__(self, offsets: Sequence[int]) -> None:
        self.offsets = offsets

    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        for frames, start, label in zip(*columns.values()):
            crops = list(map(Crop, frames))
            pictures = (
                photos.unramped(label, synthetic.VIDEO_SIZE, start + offset) for offset in self.offsets
            )
            _compare(crops, pictures, notes)
            spread = np.ptp([(crop.left, crop.top) for crop in crops], axis=0).max()
            require(spread < 0.08, f"the frames of clip {label} have different crops")
        return columns["label"]


class Windows(Check):
    """A sample for each step. Past either end of an episode, its first or last step is repeated."""

    def __init__(self, frames: Sequence[int], actions: Sequence[int]) -> None:
        self.frames, self.actions = np.array(frames), np.array(actions)

    def expected(self, data: Dataset, fields: Fields) -> Iterable[int]:
        for episode in range(data.records):
            yield from episode * _MOST_STEPS + np.arange(len(synthetic.actions(episode)))

    def keys(self, columns: Columns, notes: Notes) -> Iterable[int]:
        for frames, actions in zip(*columns.values()):
            episode, step = map(int, actions[0, :2])
            stored = synthetic.actions(episode).take(step + self.actions, 0, mode="clip")
            require(
                np.array_equal(actions, stored), f"the actions at step {step} of episode {episode} are wrong"
            )
            crops, shown = list(map(Crop, frames)), np.maximum(step + self.frames, 0)
            _require_whole(crops)
            _compare(crops, (photos.unramped(episode, synthetic.CAMERA_SIZE, each) for each in shown), notes)
            yield episode * _MOST_STEPS + step
