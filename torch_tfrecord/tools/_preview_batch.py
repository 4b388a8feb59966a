"""Draws a batch as a model would get it."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._storage.paths import PathLike
from .._storage.places import Storage, resolved
from ._drawing import Box, Cell, draw_cell, sheet_of
from ._pictures import LabelNames, load_label_names

if TYPE_CHECKING:
    from PIL import Image

Name = str | int | None
_Row = np.ndarray | None


def preview_batch(
    batch: object,
    output: PathLike | None = None,
    *,
    image: Name = None,
    boxes: Name = None,
    masks: Name = None,
    keypoints: Name = None,
    labels: Name = None,
    label_names: LabelNames = None,
    n: int = 24,
    size: int = 192,
) -> "Image.Image":
    """Draws a batch's images with their boxes, masks and keypoints, to show what the augmentation does.

    Fields are named by key, as "a/b" if nested, or by position in a tuple. One that is not named is found
    by its shape and dtype. Normalised pixels are stretched back to a visible range, and a clip shows its
    first frame.

    Args:
        batch: From a `Loader` or `batch`, in either layout.
        output: Where to save it as a PNG. A file that is there is replaced.
        image: The field of images.
        boxes: The field of xyxy boxes in pixels, as `BoxFeature` gives.
        masks: The field with a mask for each image or for each object.
        keypoints: The field of x, y and visibility, as `KeypointFeature` gives.
        labels: The field with a class for each image or for each box.
        label_names: The classes in order: a list, or a text file with a name on each line.
        n: The most images to draw.
        size: The side of each picture, in pixels.

    Example:
        >>> from torch_tfrecord import tools
        >>> batch = {"image": torch.zeros(1, 3, 32, 32), "boxes": [torch.tensor([[4.0, 4, 20, 28]])]}
        >>> tools.preview_batch(batch, "batch.png").mode
        'RGB'
    """
    if n < 1 or size < 16:
        raise ValueError(f"expected at least 1 image and a size of at least 16, found {n} and {size}")
    fields = {
        name: [_array(value[row]) for row in range(min(n, len(value)))] for name, value in _leaves(batch)
    }

    def rows_of(name: Name, fits: Callable[[str, np.ndarray], bool]) -> list[np.ndarray]:
        if name is not None and str(name) not in fields:
            raise ValueError(f"the batch has no field {name!r}, only {list(fields)}")
        found = (key for key, rows in fields.items() if rows and fits(key.lower(), rows[0]))
        return fields.pop(str(next(found, None) if name is None else name), [])

    def is_image(name: str, row: np.ndarray) -> bool:
        is_pixels = row.ndim >= 3 and row.dtype.kind in "uf" and {1, 3, 4} & {row.shape[-3], row.shape[-1]}
        return bool(is_pixels) and not any(word in name for word in ("mask", "point"))

    if not (pictures := _visible([_first_frame(row) for row in rows_of(image, is_image)])):
        raise ValueError(f"expected a field of images, found only {list(fields)}; name one with image=")
    annotations = [
        rows_of(masks, lambda _, row: row.dtype.kind in "biu" and row.shape[-2:] == pictures[0].shape[:2]),
        rows_of(boxes, lambda _, row: row.dtype.kind == "f" and row.shape[1:] == (4,)),
        rows_of(keypoints, lambda _, row: row.dtype.kind == "f" and row.shape[2:] == (3,)),
        rows_of(labels, lambda name, row: row.ndim <= 1 and any(word in name for word in ("label", "class"))),
    ]
    names = load_label_names(label_names, None)
    cells = [
        draw_cell(
            _cell(f"#{row}", pixels, names, *(rows[row] if rows else None for rows in annotations)), size
        )
        for row, pixels in enumerate(pictures)
    ]
    sheet = sheet_of(cells)
    if output is not None:
        with Storage().writing(resolved(output)) as stream:
            sheet.save(stream, "PNG")
    return sheet


def _cell(
    caption: str,
    pixels: np.ndarray,
    names: tuple[str, ...],
    masks: _Row,
    boxes: _Row,
    points: _Row,
    labels: _Row,
) -> Cell:
    height, width, _ = pixels.shape
    classes = [] if labels is None else labels.ravel().tolist()
    texts = [names[each] if type(each) is int and 0 <= each < len(names) else str(each) for each in classes]
    sides = [] if boxes is None else (boxes.reshape(-1, 4) / [width, height, width, height]).tolist()
    is_by_box = boxes is not None and labels is not None and labels.ndim == 1
    return Cell(
        caption if is_by_box else "  ".join([caption, *texts]),
        pixels,
        [
            Box(left, top, right, bottom, text)
            for (left, top, right, bottom), text in zip(sides, texts * is_by_box + [""] * len(sides))
        ],
        [] if masks is None or not masks.size else list(masks.reshape(-1, *masks.shape[-2:])),
        []
        if points is None
        else [(x / width, y / height) for x, y, shown in points.reshape(-1, 3) if shown > 0],
    )


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | tuple):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(child, f"{name}/{key}".removeprefix("/"))
    elif hasattr(value, "__len__") and getattr(value, "ndim", None) != 0:
        yield name, value


def _array(row: Any) -> np.ndarray:
    if hasattr(row, "detach"):
        row = row.detach().cpu()
        return (row.float() if row.is_floating_point() else row).numpy()
    is_clip = isinstance(row, list) and row and hasattr(row[0], "detach")
    return (
        _array(row[0])
        if is_clip
        else np.asarray(
            row if isinstance(row, str | list | np.ndarray) else None,
            object if isinstance(row, list) else None,
        )
    )


def _first_frame(row: np.ndarray) -> np.ndarray:
    """As `[H, W, 3]`."""
    row = row.reshape(-1, *row.shape[-3:])[0] if row.ndim > 2 else row[None]
    pixels = row.transpose(1, 2, 0) if len(row) <= 4 else row
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, 2)


def _visible(pictures: list[np.ndarray]) -> list[np.ndarray]:
    """Each channel is stretched alike in all of them, which undoes a normalisation closely enough."""
    if all(picture.dtype == np.uint8 for picture in pictures):
        return pictures
    low = np.min([picture.min(axis=(0, 1)) for picture in pictures], axis=0)
    high = np.max([picture.max(axis=(0, 1)) for picture in pictures], axis=0)
    if low.min() >= 0:
        low, high = 0, 1 if high.max() <= 1 else max(255, high.max())
    return [
        ((picture - low) * (255 / np.maximum(high - low, 1e-9))).round().astype(np.uint8)
        for picture in pictures
    ]
