"""Specs for an Example's own lists of numbers and strings, and for a SequenceExample's lists of those."""

import math
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from .._base.faults import RowFault
from ..errors import FeatureError
from .columns import Column, Groups
from .dtypes import TEXT, as_array, cast, dtype_name, numpy_dtype, widened
from .field_type import FieldType, Pad, Padding, fill_of
from .slots import (
    KIND_DTYPES,
    Context,
    Dense,
    Kind,
    Parsed,
    Slot,
    Values,
    in_part,
    misfit,
    require_equal_rows,
)
from .spec import Plain, Spec, Wrapper, checked_shape
from .values import array_of, fitted, items_of


@dataclass(frozen=True, repr=False)
class FixedLenFeature(Spec):
    """A list that has the same length in every record, given `shape`.

    A sample is a tensor, or text in nested lists. A batch is the stacked tensor, or a list.

    Args:
        shape: The shape of one record's values; `()` for one value.
        dtype: A string, torch or NumPy dtype, or "bytes" or "str" (UTF-8). A type narrower than the stored
            one raises on overflow, and a float one also reads integers.
        default_value: Stands in for an absent key, an unset kind and an empty list. A scalar is broadcast.
        key: The stored name, where it differs from the field's.

    Example:
        >>> features = {"y": ttr.FixedLenFeature((), "int64", key="label")}
        >>> next(iter(ttr.TFRecordDataset("data.tfrecord", features).batch(3)))
        {'y': tensor([0, 1, 2])}
    """

    shape: Any
    dtype: Any
    default_value: Any = None
    _only_copies = True

    def __post_init__(self) -> None:
        shape, dtype = checked_shape(self.shape), dtype_name(self.dtype)
        count = math.prod(shape)
        kind_for(dtype)
        self._set(shape=shape, dtype=dtype, _default=None)
        if self.default_value is not None:
            given, stored = _checked_constant("default_value", self.default_value, dtype)
            if stored.size not in (1, count):
                raise ValueError(f"default_value has {stored.size} values, but the shape {shape} has {count}")
            self._set(default_value=given, _default=np.resize(stored, count))
        self._set(_plain_types=() if shape else _PLAIN_SCALARS.get(dtype, ()))

    @property
    def _type(self) -> FieldType:
        return FieldType(self.dtype, self.shape)

    def _slots(self, key: str) -> list[Slot]:
        kind, default = kind_for(self.dtype), vars(self)["_default"]
        slot = Slot(key, kind, width=math.prod(self.shape), is_optional=default is not None)
        if kind == Kind.BYTES or 0 in self.shape:
            return [slot]
        dtype = np.dtype(KIND_DTYPES[kind])
        dense = Dense(self.shape, dtype, b"" if default is None else default.astype(dtype).tobytes())
        return [replace(slot, dense=dense, is_column=self.dtype == dtype.name)]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        values, count, default = parsed[0], math.prod(self.shape), vars(self)["_default"]
        if isinstance(values, np.ndarray):
            return narrowed(values, self.dtype)
        full = values.require(count, or_none=default is not None)
        if self.dtype not in TEXT:
            return np.empty((len(full), *self.shape), numpy_dtype(self.dtype))
        texts = decoded_texts(values, self.dtype)
        if not full.all():
            fill, given = [text.decode() if self.dtype == "str" else text for text in default], iter(texts)
            texts = [
                text for is_full in full.tolist() for text in (islice(given, count) if is_full else fill)
            ]
        return _nested(texts, (len(full), *self.shape))

    def _encode(self, value: object) -> Plain:
        if type(value) in self._plain_types:
            return value
        if value is None and self.default_value is not None:
            return None
        stored = stored_array(value, self.dtype)
        if stored.size != math.prod(self.shape) or (
            stored.ndim > 1 < len(self.shape) and stored.shape != self.shape
        ):
            raise FeatureError(f"expected the shape {self.shape}, found {stored.shape}")
        return flattened(stored)


@dataclass(frozen=True, repr=False)
class VarLenFeature(Spec):
    """A list of any length, as `[n, *shape]`. An absent key is empty.

    A batch is `Ragged`, or for text a list of lists.

    Args:
        dtype: As in `FixedLenFeature`.
        shape: The shape of each of the `n` items.
        pad: A value that fills up each row of a batch to the longest, or a `Pad`.
        optional: Allows files in which no record has the key. Otherwise that is taken for a mistake.
        key: The stored name, where it differs from the field's.

    Example:
        >>> features = {"tokens": ttr.VarLenFeature("int64", pad=-1)}
        >>> next(iter(ttr.TFRecordDataset("data.tfrecord", features).batch(2)))["tokens"].tolist()
        [[0, -1], [1, 1]]
    """

    dtype: Any
    _: KW_ONLY
    shape: Any = ()
    pad: Padding = None
    optional: bool = False
    _only_copies = True

    def __post_init__(self) -> None:
        self._set(shape=checked_shape(self.shape), dtype=dtype_name(self.dtype))
        kind_for(self.dtype)
        if 0 in self.shape:
            raise ValueError(f"rows of the shape {self.shape} cannot be counted")
        if self.pad is not None:
            self._set(pad=checked_pad(self.pad, self.dtype))

    @property
    def _type(self) -> FieldType:
        return FieldType(self.dtype, self.shape).sequence(self.pad)

    def _slots(self, key: str) -> list[Slot]:
        width = math.prod(self.shape)
        return [Slot(key, kind_for(self.dtype), width=width, is_repeated=True, is_optional=self.optional)]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        values, size = parsed[0], math.prod(self.shape)
        offsets = values.offsets
        if size > 1:
            if (uneven := np.flatnonzero(values.counts % size)).size:
                raise misfit(uneven[0], f"a multiple of {size} values", values.counts[uneven[0]])
            offsets = offsets // size
        shape = (int(offsets[-1]), *self.shape)
        if self.dtype in TEXT:
            return Groups(_nested(decoded_texts(values, self.dtype), shape), offsets)
        try:
            return Groups(narrowed(values.numbers, self.dtype).reshape(shape), offsets)
        except RowFault as fault:
            raise RowFault(values.row_of(fault.row), fault.error) from None

    def _encode(self, value: object) -> Plain:
        if value is None:
            return None
        stored = stored_array(value, self.dtype)
        if stored.size % math.prod(self.shape) or (stored.ndim > 1 and stored.shape[1:] != self.shape):
            raise FeatureError(f"expected {self._type}, found the shape {stored.shape}")
        return flattened(stored)


@dataclass(frozen=True, repr=False)
class FeatureList(Wrapper):
    """One of a SequenceExample's feature lists, as `[steps, ...]`. An absent key has no steps.

    A batch is `Ragged`. For a list in an ordinary Example, use `VarLenFeature` or `RepeatedFeature`.

    Args:
        spec: Reads one step.
        pad: A value that fills up each row of a batch to the most steps, or a `Pad`.
        optional: Allows files in which no record has the key. Otherwise that is taken for a mistake.
        key: The stored name, where it differs from the field's, as when a context feature has the same one.

    Example:
        >>> features = {"moves": ttr.FeatureList(ttr.FixedLenFeature((2,), "int64"), pad=0)}
        >>> with ttr.TFRecordWriter("games", features) as writer:
        ...     writer.write({"moves": [[1, 2], [3, 4]]})
        ...     writer.write({"moves": [[5, 6]]})
        >>> next(iter(ttr.TFRecordDataset("games", features).batch(2)))["moves"].tolist()
        [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]
    """

    _: KW_ONLY
    pad: Padding = None
    optional: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.spec, Spec) or self.spec._slots("")[0].is_list:
            raise TypeError(f"FeatureList takes the spec of one step, found {self.spec!r}")
        self._set(_is_random=self.spec._is_random, _only_copies=self.spec._only_copies)
        self._set(pad=checked_outer_pad(self.pad, self.spec))
        if (inner := self.spec._type.pad) and inner.mask is not None:
            raise ValueError("a mask is for the steps of a FeatureList, not for the values within a step")

    @property
    def _type(self) -> FieldType:
        return self._sequence_type(self.pad)

    def _slots(self, key: str) -> list[Slot]:
        return [
            slot if slot.is_shared else replace(slot, is_list=True, is_optional=self.optional)
            for slot in self.spec._slots(key)
        ]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        own, *others = parsed
        own, steps = (own.values, own.offsets) if isinstance(own, Groups) else (own, own.steps)
        for other, slot in zip(others, self._slots("")[1:]):
            if slot.is_list:
                require_equal_rows(steps, other.steps, f"steps of the first list in {slot.key!r}")
        others = [other if isinstance(other, Values) else other.repeat(np.diff(steps)) for other in others]
        try:
            column = self.spec._decode([own, *others], context.repeated(steps))
            if isinstance(column, Groups) and (pad := self.spec._type.pad):
                pad._check(np.diff(column.offsets))
            return Groups(column, steps)
        except RowFault as fault:
            raise in_part(fault, steps, "step") from None

    def _encode(self, value: object) -> Plain:
        if value is None:
            return None
        return [[] if step is None else step for step in map(self.spec._encode, items_of(value))]

    def _write(self, key: str, value: object, features: dict[str, Plain], lists: dict[str, Plain]) -> None:
        lists[key] = self._encode(value)
        self._write_sizes(value, features)


_PLAIN_SCALARS: dict[str, tuple[type, ...]] = {
    "int64": (int, np.int64),
    "float32": (float, np.float32),
    "bytes": (bytes, str),
    "str": (str,),
    "bool": (bool,),
}


def kind_for(dtype: str) -> Kind:
    if dtype in TEXT:
        return Kind.BYTES
    if dtype.startswith(("complex", "float8")):
        raise ValueError(f"an Example's lists cannot hold {dtype}; use RawFeature or TensorFeature")
    return Kind.DOUBLE if dtype == "float64" else Kind.FLOAT if "float" in dtype else Kind.INT64


def narrowed(array: np.ndarray, dtype: str) -> np.ndarray:
    """Stored numbers in the spec's dtype. uint64 is stored as the int64 with the same bits."""
    if dtype == "uint64":
        return array.view(np.uint64)
    result, lost = cast(array, dtype)
    if lost is not None:
        raise misfit(np.argwhere(lost)[0, 0], f"values that fit {dtype}", array[lost][0])
    return result


def decoded_texts(values: Values, dtype: str) -> list:
    with suppress(UnicodeDecodeError):  # Decoding them one by one finds the row.
        return values.strings.texts(dtype == "str")
    texts: list[str] = []
    try:
        texts.extend(str(view, "utf-8") for view in values.strings.views())
    except UnicodeDecodeError as error:
        found = f'an invalid byte at {error.start}; use "bytes" for that'
        raise misfit(values.row_of(len(texts)), "UTF-8 text", found) from None
    return texts


def stored_array(value: object, dtype: str) -> np.ndarray:
    """A value as int64, float32 or bytes objects, in its own shape. It must read back the same."""
    if dtype in TEXT:
        return stored_texts(array_of(value), dtype)
    result = fitted(array_of(value), dtype)
    if kind_for(dtype) == Kind.INT64:
        return result.astype(np.int64, copy=False)
    with np.errstate(over="ignore"):
        stored = widened(result).astype(np.float32, copy=False)
    if dtype == "float64" and not np.array_equal(stored, result, equal_nan=True):
        if (np.abs(result) < 2**63).all() and (result % 1 == 0).all():
            return result.astype(np.int64)
        raise FeatureError("an Example's floats have 32 bits; use float32, or RawFeature to keep all 64")
    return stored


def stored_texts(array: np.ndarray, dtype: str) -> np.ndarray:
    if array.dtype != object and array.size:
        is_nan = array.dtype.kind == "f" and np.isnan(array).all()
        raise FeatureError(
            f"expected {dtype}, found " + ("NaN; write None for a missing value" if is_nan else "numbers")
        )
    texts = [text.encode() if isinstance(text, str) else text for text in array.ravel().tolist()]
    if dtype == "str":
        for text in texts:
            text.decode()  # Refuses what could not be read back.
    return np.array(texts, object).reshape(array.shape)


def flattened(stored: np.ndarray) -> Plain:
    return stored.ravel().tolist() if stored.dtype == object else stored.ravel()


def _checked_constant(name: str, value: object, dtype: str) -> tuple[Any, np.ndarray]:
    """The value as plain Python, and as stored."""
    try:
        # An integer that stands in for floats may be rounded as they are.
        wide = np.asarray(widened(as_array(value)), np.float64) if "float" in dtype else value
        stored = np.asarray(wide) if dtype == "float64" else stored_array(wide, dtype)
    except (FeatureError, ValueError) as error:
        raise ValueError(f"{name}={value!r} does not suit {dtype}: {error}") from None
    return (np.array(value, object) if dtype in TEXT else widened(as_array(value))).tolist(), stored


def checked_pad(pad: object, dtype: str) -> Padding:
    if isinstance(pad, Pad):
        return replace(pad, value=checked_pad(fill_of(pad), dtype))
    given, stored = _checked_constant("pad", pad, dtype)
    if stored.ndim:
        raise ValueError(f"pad must be a scalar, found {pad!r}")
    return given if dtype not in TEXT else stored.item().decode() if dtype == "str" else stored.item()


def checked_outer_pad(pad: Padding, item: Spec) -> Padding:
    """For rows of whatever `item` reads."""
    dtype = item._type.dtype
    can_check = pad is not None and dtype and not dtype.startswith(("complex", "float8", "PIL"))
    return checked_pad(pad, str(dtype)) if can_check else pad


def _nested(texts: list, shape: tuple[int, ...]) -> list:
    return texts if len(shape) == 1 else np.array(texts, object).reshape(shape).tolist()
