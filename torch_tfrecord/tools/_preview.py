"""Draws a contact sheet: of stored records, or of a batch as a model would get it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.limits import DEFAULT_LIMITS, Limits
from .._media.images import Augment, augment_images, checked_augment
from .._order.hashing import keys_for
from .._storage.paths import PathLike, Paths, StorageOptions, warn_of_unused_options
from .._storage.places import Storage, is_same_file, resolved, shown
from ..errors import FeatureError, FormatError
from ._drawing import Box, Cell, draw_cell, sheet_of
from ._examples import Example, parse_example
from ._head import payloads_from
from ._kinds import identify
from ._pictures import LabelNames, Picker, keypoints_of, load_label_names

if TYPE_CHECKING:
    from PIL import Image

Name = str | int | None
_Row = np.ndarray | None


def preview(
    files: Paths,
    output: PathLike | None = None,
    *,
    n: int = 24,
    at: int = 0,
    size: int = 192,
    split: str | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: Sequence[int] | None = None,
    label_names: LabelNames = None,
    augment: Augment = (),
    force: bool = False,
    storage_options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> "Image.Image":
    """Draws a contact sheet of records' images, with their labels, boxes, masks and keypoints.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these.
        output: Where to save it as a PNG.
        n: How many records.
        at: The first one's number. A negative one counts from the end.
        size: The side of each picture, in pixels.
        split: Of a CIFAR or TFDS folder. The default is "train".
        image_key: The feature that holds the picture, if that is not evident.
        label_key: The feature that holds the label, if that is not evident.
        shape: Of raw pixels, where records do not say: `(H, W, C)`, `(C, H, W)` or `(H, W)`.
        label_names: The classes in order: a list, or a text file with a name on each line.
        augment: Objects from `ttr.augment`, to see what they do to each picture at its stored size. Beside
            one that moves pixels, no boxes, masks or keypoints are drawn.
        force: Whether `output` may be overwritten.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> from torch_tfrecord import tools
        >>> with ttr.TFRecordWriter("digits.tfrecord") as writer:
        ...     writer.write({"image": bytes(28 * 28), "label": 3})
        >>> tools.preview("digits.tfrecord", "digits.png", shape=(28, 28)).mode
        'RGB'
    """
    if n < 1 or size < 16:
        raise ValueError(f"expected at least 1 record and a size of at least 16, found {n} and {size}")
    augment = checked_augment(augment, 3)
    warn_of_unused_options(storage_options, files, output, label_names)
    found, storage = identify(files, storage_options, limits), Storage(storage_options)
    if output is not None:
        storage.require_free(resolved(output), force)
        if any(is_same_file(file.name, resolved(output)) for file in found.files):
            raise ValueError(f"{shown(resolved(output))} is one of the files to read; name another")
    names = load_label_names(label_names, storage_options)
    if found.kind == "tfds" and not names:
        known = found.tfds().class_names
        names = tuple(known.get(label_key or "label") or known.get("objects/label") or ())
    picker = Picker(limits, image_key, label_key, tuple(shape) if shape else None, names)
    errors, cells = [], list["Image.Image"]()
    for number, payload in enumerate(payloads_from(found, split, at, n), at):
        limits.check("image_pixels", (len(cells) + 1) * size * size, "the sheet's pixel count")
        try:
            cell = _cell_of(parse_example(payload), picker)
            cell = _augmented(cell, augment, number) if augment else cell
        except (FeatureError, FormatError) as error:
            errors.append(type(error)(f"{shown(found.paths[0])}: record {number}: {error}"))
            cell = Cell("no readable image")
        cells.append(draw_cell(cell._replace(caption=f"#{number}  {cell.caption}"), size))
    if len(errors) == len(cells):
        raise errors[0] if errors else FormatError(f"{shown(found.paths[0])}: there are no records to draw")
    sheet = sheet_of(cells)
    if output is not None:
        with storage.writing(resolved(output)) as stream:
            sheet.save(stream, "PNG")
    return sheet


def _augmented(cell: Cell, augment: Augment, number: int) -> Cell:
    assert cell.pixels is not None
    image, keys = cell.pixels.transpose(2, 0, 1)[None], keys_for(0, np.array([number]))
    (image,) = augment_images(image, size=image.shape[2:], crop=None, flip=False, keys=keys, augment=augment)
    labelled = Cell(cell.caption) if any(each._moves_pixels for each in augment) else cell
    return labelled._replace(pixels=image.transpose(1, 2, 0))


def _cell_of(example: Example, picker: Picker) -> Cell:
    pixels, (label, name) = picker.pixels(picker.pictures(example, guess=True)[0]), picker.label(example)
    caption = (
        f"{name} ({label})"
        if name and label is not None
        else name or ("" if label is None else f"label {label}")
    )
    return Cell(caption, pixels, picker.boxes(example), picker.masks(example), keypoints_of(example))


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


def _leaves(value: object, name: str = "") -> Iterator[tuple[str, Any]]:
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
