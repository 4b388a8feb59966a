"""Makes batches, with images in the layout and dtype that a model wants."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .._base.faults import Location, RowFault, warn
from .._base.pickling import Picklable
from .._schema.columns import Columns, Groups
from .._schema.dtypes import dtype_name
from .._schema.field_type import FieldType, Pad, Schema, as_pad, looks_interleaved
from ..errors import FeatureError
from .gathering import gather, holds
from .pixels import UNCHANGED, PixelFormat
from .ragged import own_places
from .tensors import Array, Gathered, grouped, to_batch
from .transfer import for_sending
from .trees import Path, leaf_paths, map_leaves, rebuilt

FieldName = str | int
Fields = dict[Path, tuple[Gathered, FieldType]]

_NEEDS_DICTS = "mask={!r} adds a field by name, so samples must be dicts; call as_tuple after batch"


class Collate(Picklable):
    """A `collate_fn` that lays out, casts and normalises images, in one pass over uint8 pixels.

    `collate_nchw` and `collate_nhwc` are its presets. A field of a spec is batched as that spec says. It also
    collates any other samples: tensors, arrays and lists of numbers are stacked, or become `Ragged` if their
    lengths differ, and text and other objects become lists.

    `scale`, `mean` and `std` leave masks alone: a `MaskFeature`, and a one-channel `mode=None` image beside
    another image. Pixels that are plainly on another scale than these expect are a `ValueError`.

    Args:
        layout: "NCHW" or "NHWC". The batch is contiguous in it. A sample's image is always CHW.
        dtype: A cast keeps 0..255. With `scale`, `mean` or `std`, the default is float32.
        scale: Multiplies the pixels. It is usually `1 / 255`.
        mean: Is subtracted after `scale`: one number, or one for each channel in the output's order.
        std: Divides after that.
        channel_order: "RGB" or "BGR".
        memory_format: `torch.channels_last`, or its name, gives NCHW shapes over NHWC memory.
        images: The image fields, by key, "a/b" path or tuple position. By default they are those that the
            source declares, or else the only field of three or more dimensions.
        pad: A value or a `Pad` for each field to pad, such as those that a `map` made. None makes the field
            `Ragged` in every batch, even where its lengths agree.

    Example:
        >>> collate = ttr.Collate("NHWC", scale=1 / 255, mean=0.5, std=0.5)
        >>> batch = collate([torch.zeros(3, 8, 6, dtype=torch.uint8)] * 2)
        >>> batch.shape, batch.min()
        (torch.Size([2, 8, 6, 3]), tensor(-1.))
    """

    _pads: Mapping[FieldName, Pad | None] = {}  # The first release's pickles lack it.

    def __init__(
        self,
        layout: str = "NCHW",
        *,
        dtype: object = None,
        scale: float | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        channel_order: str = "RGB",
        memory_format: Literal["channels_last"] | torch.memory_format | None = None,
        images: FieldName | Sequence[FieldName] | None = None,
        pad: Mapping[Any, object] | None = None,
    ) -> None:
        if layout not in ("NCHW", "NHWC") or channel_order not in ("RGB", "BGR"):
            raise ValueError(
                f'expected "NCHW" or "NHWC" and "RGB" or "BGR", found {layout!r} and {channel_order!r}'
            )
        channels_last = memory_format in (torch.channels_last, "channels_last")
        if memory_format not in (None, torch.contiguous_format) and not (channels_last and layout == "NCHW"):
            raise ValueError('memory_format must be contiguous_format, or channels_last with layout="NCHW"')
        dtype = None if dtype is None else getattr(torch, dtype_name(dtype))
        self._format = PixelFormat(
            layout, dtype, scale, _floats(mean), _floats(std), channel_order, channels_last
        )
        if self._format.has_arithmetic and dtype is not None and not dtype.is_floating_point:
            raise ValueError(f"scale, mean and std need a floating dtype, found {dtype}")
        if 0 in (self._format.std or ()):
            raise ValueError("std must not hold a zero")
        if not isinstance(pad, Mapping | None):
            raise TypeError(f"pad must map fields to values or Pads, as in {{'tokens': 0}}, found {pad!r}")
        self._pads = {name: None if each is None else as_pad(each) for name, each in (pad or {}).items()}
        self._has_work = self._format != UNCHANGED
        images = [images] if isinstance(images, str | int | np.integer) else images
        self._images = None if images is None else tuple(images)

    def __call__(self, samples: list) -> Any:
        if not isinstance(samples, list | tuple) or not samples:
            raise TypeError(
                f"expected a list of samples, found {type(samples).__name__ if samples else 'none'}; "
                "for a batched dataset, pass this as batch(size, collate_fn=...)"
            )
        return self._from_columns(*gather(list(samples)))

    def _from_columns(
        self,
        columns: Columns,
        schema: Schema,
        locate: Callable[[int], Location | str] = "row {} of the batch".format,
    ) -> Any:
        formats: dict[Path, PixelFormat] = {}
        if self._pads or self._images or self._has_work:
            found = self._fields(columns, schema)
            formats = self._formats(found) if self._images or self._has_work else {}
            types = (_as_images(f, path) if path in formats else f for path, (_, f) in found.items())
            schema = map_leaves(lambda _: next(types), schema)
        if self._images is None and not self._has_work:
            _warn_of_interleaved(schema)
        try:
            batch = self._batch(columns, schema, formats, ())
        except RowFault as fault:
            raise fault.located(locate(fault.row)) from None
        return for_sending(batch) if get_worker_info() else batch

    def _fields(self, columns: Columns, schema: Schema) -> Fields:
        """In the schema's order, and padded as `pad=` says."""
        by_path = dict(leaf_paths(columns))
        found = {path: (by_path[path], field) for path, field in leaf_paths(schema)}
        for name, pad in self._pads.items():
            path = _path_named(name, found, "pad")
            found[path] = found[path][0], _padded(found[path][1], pad, _name(path))
        return found

    def _batch(self, columns: Columns, schema: Schema, formats: dict[Path, PixelFormat], path: Path) -> Any:
        if isinstance(schema, tuple):
            if masks := [own.pad.mask for own in schema if getattr(own, "pad", None) and own.pad.mask]:
                raise ValueError(_NEEDS_DICTS.format(masks[0]))
            parts = [self._batch(columns[n], own, formats, (*path, n)) for n, own in enumerate(schema)]
            return rebuilt(schema, parts)
        if not isinstance(schema, dict):
            if not path and schema.pad and schema.pad.mask:
                raise ValueError(_NEEDS_DICTS.format(schema.pad.mask))
            return self._field(columns, schema, formats, path)
        batch, masked = {}, []
        for name, column in columns.items():
            field = schema[name]
            # Tables have hundreds of plain columns, and a batch's Python time is mostly spent here.
            if type(column) is np.ndarray and field.is_plain:
                batch[name] = torch.from_numpy(column)
                continue
            batch[name] = self._batch(column, field, formats, (*path, name))
            if type(field) is FieldType and field.pad and field.pad.mask is not None:
                masked.append((field.pad, _lengths(column)))
        for pad, lengths in masked:
            if pad.mask in batch:
                raise ValueError(f"mask={pad.mask!r} names a field that the batch already has")
            batch[pad.mask] = torch.from_numpy(own_places(lengths, pad))
        return batch

    def _field(self, column: Gathered, field: FieldType, formats: dict[Path, PixelFormat], path: Path) -> Any:
        try:
            if field.pad and field.pad.length:
                field.pad._check(_lengths(column))
            if field.is_image:
                return self._pixels(column, field, formats.get(path, UNCHANGED))
            return to_batch(column, field)
        except RowFault as fault:
            raise RowFault(fault.row, fault.located(f"feature {_name(path)!r}")) from None
        except FeatureError as error:
            raise FeatureError(f"feature {_name(path)!r}: {error}") from None

    def _pixels(self, column: Gathered, field: FieldType, convert: PixelFormat) -> object:
        return to_batch(column, field, convert)

    def _formats(self, found: Fields) -> dict[Path, PixelFormat]:
        """The image fields, and what becomes of each."""
        if self._images is not None:
            return {_path_named(name, found, "images"): self._format for name in self._images}
        chosen = _image_fields(found)
        formats = dict.fromkeys(chosen, self._format)
        if self._format.has_arithmetic and len(chosen) > 1:
            only_layout = replace(self._format, dtype=None, scale=None, mean=None, std=None)
            formats |= dict.fromkeys(_masks_among({path: found[path] for path in chosen}), only_layout)
        return formats

    def _arguments(self) -> dict[str, object]:
        arguments = {**self._format._arguments(), "images": self._images, "pad": self._pads or None}
        if arguments.pop("channels_last"):
            arguments["memory_format"] = "channels_last"  # torch.save cannot pickle a memory_format.
        return arguments

    def __repr__(self) -> str:
        values = {field.name: getattr(self._format, field.name) for field in fields(PixelFormat)[1:-1]}
        shown = [f"{name}={value!r}" for name, value in values.items() if value != getattr(UNCHANGED, name)]
        shown += ["memory_format=torch.channels_last"] * self._format.channels_last
        shown += [f"images={self._images!r}"] * (self._images is not None)
        shown += [f"pad={self._pads!r}"] * bool(self._pads)
        return f"Collate({', '.join([repr(self._format.layout), *shown])})"


def _floats(values: float | Sequence[float] | None) -> tuple[float, ...] | None:
    return None if values is None else tuple(np.asarray(values, np.float64).ravel().tolist())


def _name(path: Path) -> FieldName:
    return path[0] if len(path) == 1 else "/".join(map(str, path))


def _path_named(name: FieldName, found: Fields, argument: str) -> Path:
    if isinstance(name, int) and name < 0:
        name += len({path[:1] for path in found})
    matches = [path for path in found if _name(path) == name]
    matches = matches or [path for path in found if path[-1:] == (name,)]
    if len(matches) != 1:
        raise ValueError(f"{argument}= names {name!r}, but the fields are {[_name(path) for path in found]}")
    return matches[0]


def _lengths(column: Gathered) -> np.ndarray:
    if isinstance(column, list):
        return np.fromiter(map(len, column), np.int64, len(column))
    return np.diff(grouped(column).offsets)


def _padded(field: FieldType, pad: Pad | None, name: FieldName) -> FieldType:
    """The type of a field that `pad=` names."""
    item = field.element
    if (
        field.shape == ()
        or (field.form == "list" and item.form != "stack")
        or (item.is_image and item.rank < 3)
    ):
        raise ValueError(f"pad= names {name!r}, whose samples must differ in their first size alone")
    if pad and not holds(field.dtype, pad):
        raise ValueError(f"pad={pad.value!r} does not suit {name!r}, which holds {field.dtype}")
    if field.dtype is None and field.role == "unknown":  # Its lists are all empty.
        is_text = pad and isinstance(pad.value, str | bytes)
        item = FieldType("object" if is_text else np.array(pad.value if pad else 0).dtype.name)
    return item.sequence(pad)


def _image_fields(found: Fields) -> list[Path]:
    """Those that the source declares, or else the only field that could hold images."""
    declared = [path for path, (_, field) in found.items() if field.is_image]
    shapes = {path: _first_shape(column) for path, (column, field) in found.items() if not field.is_image}
    unknown = [path for path, shape in shapes.items() if len(shape) >= 3 and found[path][1].role == "unknown"]
    if declared and not unknown:
        return declared
    others = [path for path, shape in shapes.items() if len(shape) == 3 and not found[path][1].item]
    chosen = list(dict.fromkeys([*declared, *unknown, *others]))
    if len(chosen) != 1:
        raise ValueError(
            f"expected one image field, found {[_name(path) for path in chosen] or 'none'}; "
            "name the image fields with Collate(images=...)"
        )
    shape = shapes[chosen[0]]
    if looks_interleaved(shape) or (len(shape) > 3 and shape[-3] > 4):
        raise ValueError(
            f"sample images must be CHW, but {_name(chosen[0])!r} has the shape {shape}; "
            "permute it, or confirm that it is CHW with Collate(images=...)"
        )
    return chosen


def _masks_among(images: Fields) -> list[Path]:
    """The `mode=None` images that have one channel. Fields that may be either are refused."""
    masks = [
        path
        for path, (column, field) in images.items()
        if (field.shape or ())[-3:-2] == (-1,) and _first_shape(column)[-3:-2] == (1,)
    ]
    named = [path for path, (_, field) in images.items() if field.role == "image or mask"]
    if unclear := masks if len(masks) == len(images) else [path for path in named if path not in masks]:
        raise ValueError(
            f"scale, mean and std would change {[_name(path) for path in unclear]}, which may hold labels; "
            "read masks with MaskFeature, or name the fields to normalise with Collate(images=...)"
        )
    return masks


def _as_images(field: FieldType, path: Path) -> FieldType:
    if field.is_image:
        return field
    if not field.holds_arrays or (field.shape is not None and field.rank < 3):
        raise ValueError(f"images= names {_name(path)!r}, which is not a CHW tensor in each sample")
    if field.form == "ragged" and field.rank > 3:
        return _as_images(field.element, path).sequence(field.pad)
    return replace(
        field, role="image", form="stack" if field.form == "stack" else "list", pad=None, item=None
    )


def _first_shape(column: Gathered) -> tuple[int, ...]:
    """Of the first array in the column."""
    if isinstance(column, Array):
        return tuple(column.shape[1:])
    if isinstance(column, Groups):
        return _first_shape(column.values)
    first = next((row for row in column if not isinstance(row, list) or row), None)
    return _first_shape(first) if isinstance(first, list) else tuple(getattr(first, "shape", ()))


def _warn_of_interleaved(schema: Schema) -> None:
    for field in schema.values() if type(schema) is dict else schema if type(schema) is tuple else [schema]:
        if type(field) is FieldType and looks_interleaved(field.shape or ()) and not field.is_image:
            warn(
                f"a field of the shape {field.shape} looks like an HWC image, and stays so in this NCHW "
                "batch; make it CHW, or pass Collate(images=()) if it is no image"
            )


collate_nchw = Collate("NCHW")
collate_nhwc = Collate("NHWC")
default_collate = Collate(images=())
"""For when the user asked for no layout, so that declared images come as NCHW and nothing is guessed."""
