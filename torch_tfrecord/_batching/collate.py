"""Makes batches, with images in the layout and dtype that a model wants."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .._base.faults import Location, RowFault, warn
from .._base.pickling import Picklable
from .._schema.columns import Columns, Groups, Images, Items
from .._schema.dtypes import dtype_name
from .._schema.pad import Pad, as_pad
from .padded_fields import with_masks, with_pads
from .pixels import UNCHANGED, PixelFormat
from .samples import Gatherer
from .tensors import to_batch
from .transfer import for_sending
from .trees import Path, leaf_paths, map_leaves

FieldName = str | int


class Collate(Picklable):
    """A `collate_fn` that lays out, casts and normalises images, in one pass over uint8 pixels.

    `collate_nchw` and `collate_nhwc` are its presets. It collates any samples: tensors, arrays and lists of
    numbers are stacked, or become `Ragged` if their lengths differ, and text and other objects become lists.

    Args:
        layout: "NCHW" or "NHWC". The batch is contiguous in it. A sample's image is always CHW.
        dtype: A cast keeps 0..255. With `scale`, `mean` or `std`, the default is float32.
        scale: Multiplies the pixels. It is usually `1 / 255`.
        mean: Is subtracted after `scale`: one number, or one for each channel in the output's order.
        std: Divides after that.
        channel_order: "RGB" or "BGR".
        memory_format: `torch.channels_last` gives NCHW shapes over NHWC memory.
        images: The image fields, by key, "a/b" path or tuple position. By default they are those that the
            source declares, or else the only 3-D field.
        pad: A value or a `Pad` for each field to pad, such as those that a `map` made.

    Example:
        >>> collate = ttr.Collate("NHWC", scale=1 / 255, mean=0.5, std=0.5)
        >>> batch = collate([torch.zeros(3, 8, 6, dtype=torch.uint8)] * 2)
        >>> batch.shape, batch.min()
        (torch.Size([2, 8, 6, 3]), tensor(-1.))
    """

    _pads: Mapping[FieldName, Pad] = {}  # The first release's pickles lack it.

    def __init__(
        self,
        layout: str = "NCHW",
        *,
        dtype: Any = None,
        scale: float | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        channel_order: str = "RGB",
        memory_format: torch.memory_format = torch.contiguous_format,
        images: FieldName | Sequence[FieldName] | None = None,
        pad: Mapping[Any, Any] | None = None,
    ) -> None:
        if layout not in ("NCHW", "NHWC") or channel_order not in ("RGB", "BGR"):
            raise ValueError(
                f'expected "NCHW" or "NHWC" and "RGB" or "BGR", found {layout!r} and {channel_order!r}'
            )
        channels_last = memory_format in (torch.channels_last, "channels_last")
        if memory_format != torch.contiguous_format and not (channels_last and layout == "NCHW"):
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
        self._pads = {name: as_pad(each) for name, each in (pad or {}).items()}
        self._has_work = self._format != UNCHANGED
        self._images = (
            (images,)
            if isinstance(images, str | int | np.integer)
            else None
            if images is None
            else tuple(images)
        )

    def __call__(self, samples: list[Any]) -> Any:
        if not isinstance(samples, list | tuple) or not samples:
            raise TypeError(
                f"expected a list of samples, found {type(samples).__name__ if samples else 'none'}; "
                "for a batched dataset, pass this as batch(size, collate_fn=...)"
            )
        return self._from_gathered(partial(Gatherer.gather, is_top=True), list(samples))

    def _from_gathered(self, gather: Callable[[Gatherer, list[Any]], Columns], samples: list[Any]) -> Any:
        gatherer = Gatherer()
        columns = gather(gatherer, samples)
        if gatherer.has_unknown_clips and self._has_work and self._images is None:
            raise ValueError(
                "a field of more than three dimensions may hold images; say which do with Collate(images=...)"
            )
        return self._from_columns(columns, gatherer.all_declared)

    def _from_columns(
        self,
        columns: Columns,
        all_declared: bool = True,
        locate: Callable[[int], Location | str] = "row {} of the batch".format,
    ) -> Any:
        if self._pads:
            found = dict(leaf_paths(columns))
            pads = {_path_named(name, found, columns, "pad"): pad for name, pad in self._pads.items()}
            columns = with_pads(columns, pads)
        try:
            columns = with_masks(columns)
        except RowFault as fault:
            raise fault.located(locate(fault.row)) from None
        if self._images or self._has_work:
            columns = self._with_images_marked(columns, all_declared)
        elif self._images is None:
            _warn_of_interleaved(columns)
        batch = self._converted(columns)
        return for_sending(batch) if get_worker_info() else batch

    def _converted(self, columns: Columns) -> Any:
        convert = self._format
        if type(columns) is not dict:
            return map_leaves(lambda column: to_batch(column, convert), columns)
        # Tables have hundreds of plain columns, and a batch's Python time is mostly spent here.
        return {
            name: torch.from_numpy(column)
            if type(column) is np.ndarray and not column.dtype.names
            else map_leaves(lambda c: to_batch(c, convert), column)
            for name, column in columns.items()
        }

    def _with_images_marked(self, columns: Columns, all_declared: bool) -> Columns:
        found = dict(leaf_paths(columns))
        declared = [path for path, column in found.items() if _is_declared(column)]
        if self._images is not None:
            chosen = [_path_named(name, found, columns) for name in self._images]
        elif declared and all_declared:
            if self._format.has_arithmetic and len(declared) > 1:
                _warn_of_scaled_labels({path: found[path] for path in declared})
            return columns
        else:
            chosen = [path for path, column in found.items() if path in declared or _sample_shape(column)]
            if len(chosen) != 1:
                raise ValueError(
                    f"expected one image field, found {[_name(path) for path in chosen] or 'none'}; "
                    "name the image fields with Collate(images=...)"
                )
            shape = _sample_shape(found[chosen[0]])
            if not declared and shape and _looks_interleaved(shape):
                raise ValueError(
                    f"sample images must be CHW, but {_name(chosen[0])!r} has the shape {shape}; "
                    "permute it, or confirm that it is CHW with Collate(images=...)"
                )
        marked = iter(
            _as_images(column, path)
            if path in chosen
            else to_batch(column, UNCHANGED)
            if path in declared
            else column
            for path, column in found.items()
        )
        return map_leaves(lambda _: next(marked), columns)

    def _arguments(self) -> dict[str, Any]:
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


def _path_named(name: FieldName, found: dict[Path, Any], columns: Columns, argument: str = "images") -> Path:
    if isinstance(name, int) and name < 0 and isinstance(columns, tuple):
        name += len(columns)
    matches = [path for path in found if _name(path) == name] or [
        path for path in found if path[-1:] == (name,)
    ]
    if len(matches) != 1:
        raise ValueError(f"{argument}= names {name!r}, but the fields are {[_name(path) for path in found]}")
    return matches[0]


def _is_declared(column: Any) -> bool:
    if isinstance(column, Groups):
        return _is_declared(column.values)
    return isinstance(column, Images) or (isinstance(column, Items) and column.is_image)


def _sample_shape(column: Any) -> tuple[int, ...] | None:
    """Of a 3-D field that no source declared an image."""
    if isinstance(column, Items) and column.arrays and all(array.ndim == 3 for array in column.arrays):
        return tuple(column.arrays[0].shape)
    return (
        tuple(column.shape[1:])
        if isinstance(column, np.ndarray | torch.Tensor) and column.ndim == 4
        else None
    )


def _looks_interleaved(shape: tuple[int, ...]) -> bool:
    return shape[0] > 4 and shape[2] in (1, 3, 4)


def _warn_of_interleaved(columns: Columns) -> None:
    is_tree = isinstance(columns, dict | tuple)
    for column in (columns.values() if isinstance(columns, dict) else columns) if is_tree else [columns]:
        is_candidate = getattr(column, "ndim", 0) == 4 or (type(column) is Items and not column.is_image)
        if is_candidate and (shape := _sample_shape(column)) and _looks_interleaved(shape):
            warn(
                f"a field of the shape {shape} looks like an HWC image, and stays so in this NCHW batch; "
                "make it CHW, or pass Collate(images=()) if it is no image"
            )


def _warn_of_scaled_labels(images: dict[Path, Any]) -> None:
    """Of what `ImageFeature(mode=None)` makes of a mask, or what is named like one, beside another image."""
    masks = [_name(path) for path, column in images.items() if _looks_like_labels(str(_name(path)), column)]
    if 0 < len(masks) < len(images):
        warn(
            f"scale, mean and std also change {masks}, which may hold labels; read masks with MaskFeature, "
            "or name the fields to normalise with Collate(images=...)"
        )


def _looks_like_labels(name: str, column: Any) -> bool:
    if isinstance(column, Groups):
        return _looks_like_labels(name, column.values)
    if isinstance(column, Items):
        return bool(column.arrays) and column.arrays[0].shape[-3] == 1
    return column.array.shape[-3] == 1 and any(word in name.lower() for word in ("mask", "seg", "label"))


def _as_images(column: Any, path: Path) -> Any:
    if _is_declared(column):
        return column
    if isinstance(column, Groups):
        return replace(column, values=_as_images(column.values, path))
    if isinstance(column, np.ndarray | torch.Tensor) and column.ndim > 4:
        return Images(column)
    if not _sample_shape(column):
        raise ValueError(f"images= names {_name(path)!r}, which is not a CHW tensor in each sample")
    return replace(column, is_image=True) if isinstance(column, Items) else Images(column)


collate_nchw = Collate("NCHW")
collate_nhwc = Collate("NHWC")
default_collate = Collate(images=())
"""For when the user asked for no layout, so that declared images come as NCHW and nothing is guessed."""
