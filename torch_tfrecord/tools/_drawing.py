"""Draws pictures with their boxes, masks and keypoints, side by side on a sheet."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._base.faults import printable

if TYPE_CHECKING:
    from PIL import Image, ImageFont

_MARGIN, _CAPTION, _FONT_SIZE = 6, 18, 13
_COLOURS = [
    (0, 224, 0),
    (255, 64, 255),
    (0, 224, 255),
    (255, 224, 0),
    (255, 128, 0),
    (80, 80, 255),
    (255, 48, 48),
]
_IGNORED = 255
"""The label that usually stands for padding and for outlines."""


class Box(NamedTuple):
    """In fractions of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float
    name: str


class Cell(NamedTuple):
    caption: str
    pixels: np.ndarray | None = None
    """uint8 `[H, W, 3]`."""
    boxes: Sequence[Box] = ()
    masks: Sequence[np.ndarray] = ()
    """Labels of any resolution. Each mask's colours are shifted, so that instances differ."""
    points: Sequence[tuple[float, float]] = ()
    """x and y, as fractions."""


def draw_cell(cell: Cell, size: int) -> "Image.Image":
    from PIL import Image, ImageDraw, ImageFont

    font, drawn = ImageFont.load_default(_FONT_SIZE), Image.new("RGB", (size, size + _CAPTION), "white")
    if cell.pixels is not None:
        tile = _with_masks(_tile(cell.pixels, size), cell.masks)
        _draw_boxes(tile, cell.boxes, font)
        for x, y in cell.points:
            x, y = x * tile.width, y * tile.height
            ImageDraw.Draw(tile).ellipse((x - 3, y - 3, x + 3, y + 3), "red", "white")
        drawn.paste(tile, ((size - tile.width) // 2, size - tile.height))
    ImageDraw.Draw(drawn).text((0, size + 1), printable(cell.caption[:200]), "black", font)
    return drawn


def sheet_of(cells: list["Image.Image"]) -> "Image.Image":
    from PIL import Image

    columns = min(len(cells), math.ceil(math.sqrt(1.5 * len(cells))))
    width, height = cells[0].width + _MARGIN, cells[0].height + _MARGIN
    sheet = Image.new(
        "RGB", (columns * width + _MARGIN, -(-len(cells) // columns) * height + _MARGIN), "white"
    )
    for place, cell in enumerate(cells):
        sheet.paste(cell, (_MARGIN + place % columns * width, _MARGIN + place // columns * height))
    return sheet


def _tile(pixels: np.ndarray, size: int) -> "Image.Image":
    from PIL import Image

    image = Image.fromarray(np.ascontiguousarray(pixels))
    scale = size / max(image.size)
    # Small images are shown as the pixels that they are.
    how = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), how)


def _with_masks(tile: "Image.Image", masks: Sequence[np.ndarray]) -> "Image.Image":
    from PIL import Image

    pixels = np.array(tile)
    for number, mask in enumerate(masks):
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(pixels.shape, mask.shape)
        )
        labels = mask[rows][:, columns].astype(np.int64)
        # In a mask of nothing but 0 and 255, the latter is the object.
        is_shown = (labels > 0) & ((labels != _IGNORED) | np.isin(labels, (0, _IGNORED)).all())
        colours = np.array(_COLOURS)[(labels[is_shown] - 1 + number) % len(_COLOURS)]
        pixels[is_shown] = (pixels[is_shown] + colours) // 2
    return Image.fromarray(pixels)


def _draw_boxes(
    tile: "Image.Image", boxes: Sequence[Box], font: "ImageFont.FreeTypeFont | ImageFont.ImageFont"
) -> None:
    from PIL import ImageDraw

    draw, names = ImageDraw.Draw(tile), sorted({box.name for box in boxes})
    for box in boxes:
        colour = _COLOURS[names.index(box.name) % len(_COLOURS)]
        left, right = sorted(np.clip([box.left, box.right], 0, 1) * (tile.width - 1))
        top, bottom = sorted(np.clip([box.top, box.bottom], 0, 1) * (tile.height - 1))
        draw.rectangle((left, top, right, bottom), outline=colour, width=2)
        draw.text(
            (left + 3, top + 1), printable(box.name[:60]), colour, font, stroke_width=1, stroke_fill="black"
        )
