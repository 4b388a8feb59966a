"""Lays a field's items out in packs, with their segment ids and positions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._base import buffers
from .._order.runs import expanded, offsets_from
from .._schema.dtypes import as_array, cast, numpy_dtype
from .fields import Field

_IGNORE_INDEX = -100  # The default of torch's losses.


@dataclass(frozen=True)
class RowFormat:
    length: int
    pad: np.ndarray
    separator: np.ndarray
    first: np.ndarray
    """These three are arrays of one item. The last two may be of none."""

    @classmethod
    def of(cls, field: Field, length: int, **constants: Any) -> "RowFormat":
        own = field.spec._type
        dtype, shape = own.dtype, (own.shape or ())[1:]
        if (
            not (dtype and own.rank and own.holds_arrays)
            or min(shape, default=1) < 1
            or field.spec._is_random
        ):
            raise TypeError(
                f"pack needs sequences of numbers or of equal arrays, but {field.name!r} is {own}"
            )
        if constants["pad"] is None:
            first = constants["first"]
            constants["pad"] = first if first is not None and (as_array(first) < 0).all() else 0
        items = {}
        for name, value in constants.items():
            items[name] = np.empty((int(value is not None), *shape), numpy_dtype(dtype))
            if value is not None:
                item, lost = cast(as_array(value), dtype)
                if lost is not None or item.shape not in ((), shape):
                    raise ValueError(f"{name}={value!r} does not suit {field.name!r}, which is {own}")
                items[name][0] = item
        return cls(length, **items)

    @property
    def ignored(self) -> int | None:
        """For a field of labels, the value that a loss ignores: a negative `first`, or a `pad` of -100."""
        if self.pad.ndim > 1 or self.pad.dtype.kind != "i":
            return None
        return (
            int(self.first[0])
            if (self.first < 0).any()
            else _IGNORE_INDEX
            if self.pad == _IGNORE_INDEX
            else None
        )

    def rows(
        self, values: np.ndarray, segments: np.ndarray, offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The items, segment ids and positions of packs that have the segments between these `offsets`.

        A segment is a row of: its start in `values`, how many items to copy, and its size with a separator.
        """
        shape = len(offsets) - 1, self.length
        items = buffers.empty((*shape, *self.pad.shape[1:]), self.pad.dtype)
        ids, positions = buffers.empty(shape, np.int64), buffers.empty(shape, np.int64)
        values = np.ascontiguousarray(values, self.pad.dtype)
        if _native.core:
            _native.core.fill_packs(
                values, self.pad, self.separator, self.first, segments, offsets, items, ids, positions
            )
            return items, ids, positions
        starts, copied, sizes = segments.T
        counts, ends = np.diff(offsets), offsets_from(sizes)
        places = ends[:-1] + (np.arange(len(counts)) * self.length - ends[offsets[:-1]]).repeat(counts)
        filled, flat = expanded(places, sizes), items.reshape(-1, *self.pad.shape[1:])
        flat[:], ids[:] = self.pad, 0
        flat[expanded(places, copied)] = values[expanded(starts, copied)]
        if len(self.separator):
            flat[(places + copied)[copied < sizes]] = self.separator
        if len(self.first):
            flat[places[sizes > 0]] = self.first
        ids.reshape(-1)[filled] = expanded(np.ones_like(counts), counts).repeat(sizes)
        positions[:] = np.arange(self.length) - np.diff(ends[offsets])[:, None]
        positions.reshape(-1)[filled] = filled - places.repeat(sizes)
        return items, ids, positions
