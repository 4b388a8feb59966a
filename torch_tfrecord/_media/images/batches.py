"""Makes batches of views, from encoded images or raw ones.

The C code does a whole batch in one call. What it leaves undone is then done here, image by image.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ... import _native
from ..._base import buffers
from ..._base.faults import RowFault
from ...errors import FeatureError, TFRecordError
from .crops import Crop, fill_of
from .cutting import Filter, Output, Request, has_transparency
from .decoding import EncodedImage
from .edits import Augment, checked_augment, plan_edits
from .encoded import CHANNELS, DECLINED, FORMAT, ITEM_SIZE, JPEG, EncodedImages
from .formats import UPRIGHT, orientation_of, turned_upright
from .geometry import LENGTH, RESIZED, Size, plan_geometry, unchanged
from .pixels import convert_pixels
from .seek_points import SeekPoints

Views = np.ndarray | list[np.ndarray]
"""The `[V, C, H, W]` views of each image: a list, unless they all came out in one shape and dtype."""

_MODE_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4}


def decode_views(
    images: EncodedImages,
    mode: str | None,
    requests: Sequence[Request],
    fast: bool = False,
    seek_points: SeekPoints | None = None,
) -> list[Views]:
    """Decodes each image once, and makes every request's views of it. A bad image raises `RowFault`."""
    if not len(images):
        shapes = [
            (r.geometry.cuts.shape[1], len(mode or "L"), *(r.geometry.size or (0, 0))) for r in requests
        ]
        return [np.empty((0, *shape), np.uint8) for shape in shapes]
    with suppress(MemoryError):
        return _decode_groups(images, mode, requests, fast, seek_points)
    # Memory is set aside for the sizes that headers claim, so the cause may be a damaged image.
    for row in np.flatnonzero(images.shapes[:, 0]).tolist():
        _decode_one(images, row, mode)
    raise MemoryError(
        f"no memory for a batch of {len(images)} images; use a smaller batch, or a smaller size="
    )


def _decode_groups(
    images: EncodedImages,
    mode: str | None,
    requests: Sequence[Request],
    fast: bool,
    seek_points: SeekPoints | None,
) -> list[Views]:
    groups = _alike(images, mode, requests)
    if groups is None:
        return list(_decode_alike(images, mode, requests, fast, seek_points))
    results: list[list] = [[None] * len(images) for _ in requests]
    for rows in groups:
        try:
            parts = [request[rows] for request in requests]
            batches = _decode_alike(images[rows], mode, parts, fast, seek_points)
        except RowFault as fault:
            raise RowFault(rows[fault.row], fault.error) from None
        for result, batch in zip(results, batches):
            for row, views in zip(rows.tolist(), batch):
                result[row] = views
    return list(results)


def decode_whole(images: EncodedImages, mode: str | None) -> Views:
    """Each image as it is: `[C, H, W]`, with no axis of views."""
    (views,) = decode_views(images, mode, [Request(unchanged(images.shapes))])
    return views[:, 0] if isinstance(views, np.ndarray) else [view[0] for view in views]


def _alike(images: EncodedImages, mode: str | None, requests: Sequence[Request]) -> list[np.ndarray] | None:
    """Groups of rows whose views will have one shape and dtype, or None if all will."""
    traits = [request.geometry.shapes for request in requests if request.geometry.size is None]
    if mode is None:
        is_unknown = images.headers[:, FORMAT] == DECLINED
        traits += [
            images.headers[:, [FORMAT, CHANNELS, ITEM_SIZE]],
            (is_unknown * is_unknown.cumsum())[:, None],
        ]
    if not traits or ((table := np.hstack(traits)) == table[0]).all():
        return None
    groups: dict[tuple, list[int]] = {}
    for row, trait in enumerate(table.tolist()):
        groups.setdefault(tuple(trait), []).append(row)
    return list(map(np.array, groups.values()))


def _decode_alike(
    images: EncodedImages,
    mode: str | None,
    requests: Sequence[Request],
    fast: bool,
    seek_points: SeekPoints | None,
) -> list[np.ndarray]:
    header, first = images.headers[0].tolist(), None
    channels, dtype, is_jpeg = (
        header[CHANNELS],
        np.dtype(f"u{header[ITEM_SIZE] or 1}"),
        header[FORMAT] == JPEG,
    )
    if mode is not None:
        channels, dtype = _MODE_CHANNELS[mode], np.dtype(np.uint8)
    elif header[FORMAT] == DECLINED:  # It is alone in its group, and only decoding tells what it holds.
        first = pixels, is_jpeg = _decode_one(images, 0, mode)
        channels, dtype = len(pixels), pixels.dtype
    holds_labels = mode is None and channels == 1 and not is_jpeg
    outputs = [request.output(images.shapes, channels, dtype, holds_labels) for request in requests]

    done = bytearray(len(images))
    if _native.imaging is not None:
        targets = tuple(output.native for output in outputs)
        table, began = seek_points and seek_points.table_for(images), time.perf_counter()
        done, table_seconds = _native.imaging.decode(
            images.data, images.spans, images.headers, targets, mode is None, fast, table
        )
        if seek_points:
            seek_points.charge(table_seconds, time.perf_counter() - began)
    for row in _undone(done):
        if not images.shapes[row, 0]:
            for output in outputs:
                output.target[row] = 0
            continue
        pixels, is_jpeg = first or _decode_one(images, row, mode)
        # A JPEG's fourth channel is ink, or opaque.
        weighs_alpha = not is_jpeg and has_transparency(pixels)
        for output in outputs:
            one = output[row : row + 1]
            if weighs_alpha or not _cut_natively(pixels[None], one)[0]:
                one.cut_portably(0, pixels, weighs_alpha)
    return [output.target for output in outputs]


def _decode_one(images: EncodedImages, row: int, mode: str | None) -> tuple[np.ndarray, bool]:
    """Its `[C, H, W]` pixels, and whether it is a JPEG."""
    try:
        image = EncodedImage(images.file(row), images.limits)
        orientation = orientation_of(image.data) if images.are_upright else UPRIGHT
        pixels = turned_upright(image.to_array(mode).transpose(2, 0, 1), orientation)
        if pixels.shape[1:] != tuple(images.shapes[row].tolist()):
            raise image.damaged()
        return pixels, image.format == "JPEG"
    except TFRecordError as error:
        raise RowFault(row, error) from None


def augment_images(
    images: np.ndarray,
    *,
    size: Size,
    crop: Crop | None,
    flip: bool,
    keys: np.ndarray | None,
    augment: Augment = (),
) -> np.ndarray:
    """Crop, resize, flip and edit `[N, C, H, W]` images into a new array. Each channel is resized alone."""
    count, channels, height, width = images.shape
    if not height * width:
        raise FeatureError(f"expected an image to crop or resize, found one of {height}x{width} pixels")
    try:
        geometry = plan_geometry(np.full((count, 2), (height, width)), size, crop, flip, keys)
        checked_augment(augment, channels)
    except RowFault as fault:  # The images have one shape, so the fault is no one row's.
        raise fault.error from None
    except ValueError as error:  # A record states its own number of channels.
        raise FeatureError(str(error)) from None
    cuts, edits = geometry.cuts, plan_edits(augment, geometry, keys)
    planar = images.strides[3] == images.itemsize
    if _native.imaging is not None and images.dtype == np.uint8:
        # The C code crops either layout, but resizes only interleaved pixels.
        planar = planar and not (cuts[..., LENGTH] != cuts[..., RESIZED]).any()
        if not planar and not (images.strides[3] == channels and (channels == 1 or images.strides[1] == 1)):
            interleaved = buffers.empty((count, height, width, channels), np.uint8).transpose(0, 3, 1, 2)
            convert_pixels(images, interleaved, None, None, False)
            images = interleaved
    output = Output.new(cuts, Filter.BILINEAR, fill_of(crop), edits, (channels, *size), images.dtype, planar)
    for row in _undone(_cut_natively(images, output)):
        output.cut_portably(row, images[row])
    return output.target[:, 0]


def _cut_natively(images: np.ndarray, output: Output) -> bytearray:
    if _native.imaging is None or images.dtype not in (np.uint8, np.uint16) or not images.size:
        return bytearray(len(images))
    return _native.imaging.cut(images, output.native)


def _undone(done: bytearray) -> list[int]:
    return [row for row, is_done in enumerate(done) if not is_done] if 0 in done else []
