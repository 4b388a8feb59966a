"""Finds the specs under which computed samples come back with their fields, dtypes and shapes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._schema.dtypes import TEXT, as_array, is_tensor, name_of, numpy_dtype
from .._schema.field_type import FieldType, looks_interleaved
from .._schema.list_specs import FeatureList, FixedLenFeature, VarLenFeature
from .._schema.raw_specs import RawFeature, RawImageFeature
from .._schema.repeated_spec import RepeatedFeature
from .._schema.spec import Spec
from ..errors import FeatureError

Path = tuple[str, ...]
Row = dict[str, Any]
"""A sample's values by their flat names, as in "a/b"."""

_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float32", str: "str", bytes: "bytes"}
_REMEDY = "give the field a spec in features="


class ValueType(NamedTuple):
    """What the values of one field have in common."""

    dtype: str | None
    """None while there have been only empty lists."""
    shape: tuple[int, ...]
    """With -1 for a size that varies."""
    is_nested: bool = False
    """Whether a value is itself rows of different lengths."""

    @classmethod
    def of(cls, value: object) -> "ValueType":
        if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
            value = value.tolist()
        if kind := next((kind for kind in (str, bytes) if isinstance(value, kind)), None):
            return cls(kind.__name__, ())
        if isinstance(value, np.ndarray | np.generic) or is_tensor(value):
            return cls(name_of(array := as_array(value)), array.shape)
        if type(value) in _PYTHON_DTYPES:
            return cls(_PYTHON_DTYPES[type(value)], ())
        if not (isinstance(value, list | tuple) or hasattr(value, "offsets")):
            raise FeatureError(f"expected numbers, arrays or text, found {type(value).__name__}; {_REMEDY}")
        items: list[Any] = list(value)  # type: ignore[call-overload]
        if not items:
            return cls(None, (0,))
        kinds = set(map(type, items))
        if kinds <= {bool, int, float}:
            return cls("float32" if float in kinds else "int64" if int in kinds else "bool", (len(items),))
        inner = cls.common(list(map(cls.of, items)))
        if inner.is_nested or -1 in inner.shape[1:]:
            raise FeatureError(f"expected items of one shape but for their length; {_REMEDY}")
        return cls(inner.dtype, (len(items), *inner.shape), -1 in inner.shape or hasattr(value, "offsets"))

    @classmethod
    def common(cls, types: Sequence["ValueType"]) -> "ValueType":
        """An empty list fits any sequence."""
        known = [each for each in types if each.dtype] or types
        dtypes = {each.dtype for each in known}
        if len({len(each.shape) for each in known}) > 1 or (
            len(dtypes) > 1 and dtypes != {"int64", "float32"}
        ):
            found = sorted({f"{each.dtype}{list(each.shape)}" for each in known})[:4]
            raise FeatureError(f"expected one dtype and number of axes, found {found}; {_REMEDY}")
        shape = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*(each.shape for each in known))]
        if len(known) < len(types) and shape:
            shape[0] = -1
        dtype = "float32" if len(dtypes) > 1 else known[0].dtype
        return cls(dtype, tuple(shape), any(each.is_nested for each in types))

    def spec(self, name: str, like: FieldType | None, *, for_writing: bool) -> Spec:
        """What is written does not depend on the sizes, since only the last sample settles which vary.

        `like` is the source's field of this name, whose padding and role as an image are kept.
        """
        dtype, shape = self.dtype or "int64", self.shape
        like = like if like and like.shape is not None and len(like.shape) == len(shape) else None
        if shape and (for_writing or not shape[0] or (like and like.shape and like.shape[0] == -1)):
            shape = (-1, *shape[1:])
        pad = like.pad_for(dtype) if like else None
        if self.is_nested or (dtype in TEXT and -1 in shape[1:]):
            return FeatureList(VarLenFeature(dtype, shape=shape[2:]), pad=pad)
        fits_a_list = dtype != "float64" and not dtype.startswith(("complex", "float8"))
        is_padded = pad is not None and -1 not in shape[1:] and not (like and like.is_image)
        if dtype in TEXT or (fits_a_list and (len(shape) < 2 or is_padded)):
            if shape[:1] == (-1,):
                return VarLenFeature(dtype, shape=shape[1:], pad=pad)
            return FixedLenFeature(shape, dtype)
        sizes = [
            f"{name}.size{axis}" if for_writing or size == -1 else size for axis, size in enumerate(shape)
        ]
        if like and like.role == "image" and len(shape) in (3, 4) and not looks_interleaved(self.shape[-3:]):
            image = RawImageFeature(sizes[-3:], "CHW", dtype)
            return image if len(shape) == 3 else RepeatedFeature(image, pad=pad)
        return RawFeature(sizes, dtype)


def fields_in(sample: object, given: Collection[str], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The values of a dict of dicts. The top level may be a tuple, with the fields "0", "1" and so on."""
    if isinstance(sample, tuple) and not path:
        sample = {str(position): value for position, value in enumerate(sample)}
    if not isinstance(sample, Mapping):
        raise TypeError(f"cache needs dicts or tuples, found {type(sample).__name__}; return one from map")
    for name, value in sample.items():
        if not isinstance(name, str):
            raise TypeError(f"cache needs fields named by strings, found {name!r}")
        if isinstance(value, Mapping) and "/".join((*path, name)) not in given:
            yield from fields_in(value, given, (*path, name))
        else:
            yield (*path, name), value


def types_in(rows: Sequence[Row], given: Collection[str]) -> dict[str, ValueType]:
    """Of the fields that the user has `given` no spec for."""
    types = {}
    for name in (name for name in rows[0] if name not in given):
        try:
            types[name] = ValueType.common([ValueType.of(row.get(name)) for row in rows])
        except FeatureError as error:
            raise FeatureError(f"feature {name!r}: {error}") from None
    return types


class ShapeTracker:
    """Notes which sizes vary among the rows that are written, and refuses those of another dtype."""

    def __init__(self, types: dict[str, ValueType]) -> None:
        self.types = dict(types)

    def passed(self, row: Row) -> Row:
        for name, known in self.types.items():
            value = row.get(name)
            # The writer checks each item of a flat list, so only its length is of interest.
            if type(value) is list and len(known.shape) == 1:
                if known.shape[0] not in (-1, len(value)):
                    self.types[name] = known._replace(shape=(-1,))
                continue
            try:
                if (own := ValueType.of(value)) != known:
                    self.types[name] = self._widened(known, own)
            except FeatureError as error:
                raise FeatureError(f"feature {name!r}: {error}") from None
            if not own.dtype and not known.is_nested and known.dtype not in TEXT:
                row[name] = np.empty(
                    [0, *(max(0, size) for size in known.shape[1:])], numpy_dtype(known.dtype or "int64")
                )
        return row

    @staticmethod
    def _widened(known: ValueType, own: ValueType) -> ValueType:
        both = ValueType.common([known, own])
        if (both.dtype, both.is_nested) != (known.dtype, known.is_nested):
            found = "rows of different lengths" if both.dtype == known.dtype else own.dtype
            raise FeatureError(f"expected {known.dtype} as in the first samples, found {found}; {_REMEDY}")
        return both
