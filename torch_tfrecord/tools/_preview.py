"""Draws a contact sheet."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._base.limits import DEFAULT_LIMITS, Limits
from .._media.images import Augment, augment_images, checked_augment
from .._order.hashing import keys_for
from .._storage.paths import PathLike, Paths, StorageOptions, warn_of_unused_options
from .._storage.places import Storage, is_same_file, resolved, shown
from ..errors import FeatureError, FormatError
from ._drawing import Cell, draw_cell, sheet_of
from ._examples import Example, parse_example
from ._head import payloads_from
from ._kinds import identify
from ._pictures import LabelNames, Picker, keypoints_of, load_label_names

if TYPE_CHECKING:
    from PIL import Image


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
