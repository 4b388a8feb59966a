"""Turns a sample into a framed Example or SequenceExample.

On the way, each value becomes a plain one: None for an absent key; an int, float, bytes or str, or a list of
one of those; an empty list for an unset kind; or a flat int64 or float32 array.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from .. import _native
from .._formats.tfrecord.framing import FRAMING_SIZE, frame
from ..errors import FeatureError
from .dtypes import name_of, widened
from .list_specs import flattened, stored_array, stored_texts
from .slots import Kind
from .spec import Features, Plain, Spec, leaves
from .values import array_of, as_float32, fields_of, fitted, is_instance, is_missing, png_of

_BAD_VALUE = (FeatureError, ValueError, TypeError, OverflowError, RecursionError)
_ARRAY_TYPES = (np.ndarray, np.int64, np.float32)
"""The buffer of exactly these holds all their meaning."""
_LEAF_TYPES = {int, float, bytes, str, list, *_ARRAY_TYPES}
_KIND_NAMES = {Kind.BYTES: "text", Kind.FLOAT: "floats", Kind.INT64: "integers"}
_MOST_BYTES = 2**31 - 1


class Encoder:
    """Encodes the samples of one set of files, in which each key keeps the kind that it first had.

    No spec reads a key that holds text in one record and numbers in another, and none of TensorFlow's reads
    both integers and floats.
    """

    def __init__(self, features: Features | None, kinds: Mapping[str, Kind] | None = None) -> None:
        self.kinds = dict(kinds or {})
        """Of the keys whose kind no spec decides."""
        self._left_unset: set[str] = set()
        self._features = features
        self._specs = None if features is None else _SpecWriter(features)
        self.quickly: Callable[[dict[str, object]], bytes | None] = lambda _: None
        """The C core's `framed`. It gives None for a dict that needs more than a look at types and shapes."""
        if _native.core and features is None:
            self.quickly = partial(_native.core.encode_known, self.kinds, _ARRAY_TYPES)
        elif _native.core and self._specs and (fields := self._specs.flat_fields):
            self.quickly = partial(_native.core.encode_fields, fields)

    def framed(self, sample: object, number: int) -> bytes:
        """Errors name the sample by `number`."""
        if type(sample) is dict and (encoded := self.quickly(sample)):
            return encoded
        if isinstance(sample, bytes | bytearray | memoryview):
            return frame(sample)
        if hasattr(sample, "SerializeToString"):
            return frame(sample.SerializeToString())
        try:
            return self._framed_fields(self._by_name(sample))
        except (FeatureError, TypeError) as error:
            raise type(error)(f"sample {number}: {error}") from None

    def learned(self) -> tuple[dict[str, Kind], set[str]]:
        """What `adopt` needs, in another process."""
        return self.kinds, self._left_unset

    def adopt(self, kinds: dict[str, Kind], left_unset: set[str]) -> bool:
        """Takes on what another encoder has learned, if this one would have given the same records."""
        if left_unset & self.kinds.keys() or any(
            self.kinds.get(key, kinds[key]) != kinds[key] for key in kinds
        ):
            return False
        self.kinds.update(kinds)
        return True

    def _by_name(self, sample: Any) -> Mapping[str, object]:
        fields = fields_of(sample)
        if fields is None and hasattr(sample, "keys") and getattr(sample, "ndim", 1) == 1:
            names = list(sample.keys())  # A row of pandas or of a database.
            if len(fields := {name: sample[name] for name in names}) < len(names):
                raise FeatureError(f"expected each key once, found {names}")
        is_sequence = isinstance(sample, tuple | list)
        # A named tuple goes by position only if the spec has none of its names.
        if fields is not None and not (
            is_sequence and self._features and fields.keys().isdisjoint(self._features)
        ):
            if is_sequence and (lost := [name for name in fields if name.startswith("_")]):
                raise FeatureError(
                    f"feature {lost[0]!r}: expected a name, found a number in the place of one that is no "
                    "identifier, as from itertuples; pass the DataFrame, or a dict"
                )
            return fields
        if is_sequence and len(sample) == 2 and _is_row(sample[1], self._features or ()):
            raise TypeError("expected a row, found an index and a row, as from iterrows; pass the DataFrame")
        if not is_sequence:
            raise TypeError(f"expected bytes, a protobuf message or a dict, found {type(sample).__name__}")
        if not self._features or len(sample) != len(self._features):
            raise TypeError(f"a tuple of {len(sample)} values needs features that name as many fields")
        return dict(zip(self._features, sample))

    def _framed_fields(self, sample: Mapping[str, object]) -> bytes:
        new: dict[str, Kind] = {}
        lists = None
        if self._specs:
            features, lists = self._specs.plain_values(sample)
            for key, is_list in self._specs.of_either_kind:
                if is_list and lists and lists.get(key):
                    lists[key] = [self._of_its_kind(key, step, new) for step in lists[key]]
                elif not is_list and features.get(key) is not None:
                    features[key] = self._of_its_kind(key, features[key], new)
        else:
            features = _flat(sample, ())
            if encoded := self.quickly(features):
                return encoded
            features = {key: self._of_its_kind(key, value, new) for key, value in features.items()}
        encoded = frame_of(features, lists)
        if any(self.kinds.setdefault(key, kind) != kind for key, kind in new.items()):
            return self._framed_fields(sample)  # Another thread has just given a key its kind.
        return encoded

    def _of_its_kind(self, key: str, value: object, new: dict[str, Kind]) -> Plain:
        """A value without a spec as a plain one. `new` gets the kind of a key that had none."""
        known = self.kinds.get(key) or new.get(key)
        if type(value) is list and not value:
            return value
        try:
            array = widened(array_of(value, png_of))
            kind = _kind_of(array)
            if not array.size and (known or kind) != Kind.INT64 and known != Kind.FLOAT:
                if not known:  # An empty array's dtype is a float when nobody chose one.
                    self._left_unset.add(key)
                return []
            if not known:
                new[key] = known = kind
            return _as_kind(array, kind, known)
        except _BAD_VALUE as error:
            raise FeatureError(f"feature {key!r}: {error}") from None


def _is_row(value: Any, names: Collection[str]) -> bool:
    return is_instance(value, "pandas", "Series") and any(name in value.index for name in names)


def _kind_of(array: np.ndarray) -> Kind:
    if array.dtype.kind not in "Obiuf":
        dtype = name_of(array)
        raise FeatureError(f"an Example's lists cannot hold {dtype}; use RawFeature(shape, {dtype!r})")
    return Kind.BYTES if array.dtype == object else Kind.FLOAT if array.dtype.kind == "f" else Kind.INT64


def _as_kind(array: np.ndarray, own: Kind, wanted: Kind) -> Plain:
    """Whole numbers change between the kinds of number where that is exact."""
    if own != wanted:
        try:
            return flattened(stored_array(array, {Kind.FLOAT: "float32", Kind.INT64: "int64"}[wanted]))
        except (FeatureError, KeyError):
            advice = "write None, not NaN, for a missing value, or give the values one type"
            if Kind.BYTES not in (own, wanted):
                advice = 'pass a spec: FixedLenFeature(shape, "float32"), or RawFeature(shape, "float64")'
            raise FeatureError(
                f"expected {_KIND_NAMES[wanted]}, as the key has so far, found {_KIND_NAMES[own]}; {advice}"
            ) from None
    if own == Kind.BYTES:
        return flattened(stored_texts(array, "bytes"))
    if own == Kind.INT64:
        if array.dtype == np.uint64 and array.max(initial=0) >= 2**63:
            raise FeatureError(
                f'expected values that fit int64, found {array.max()}; use VarLenFeature("uint64") or '
                'FixedLenFeature(shape, "uint64")'
            )
        return array.astype(np.int64, copy=False).ravel()
    floats, spoiled = as_float32(array)
    if spoiled is not None:
        raise FeatureError(
            f"expected values that fit float32, found {array[spoiled][0]}; use RawFeature({array.shape}, "
            f'"float64") to keep all 64 bits, or FixedLenFeature({array.shape}, "float32") to round'
        )
    return floats.ravel()


class _SpecWriter:
    """Has each spec make plain values of its field."""

    def __init__(self, features: Features) -> None:
        specs = [("/".join(path), spec) for path, spec in leaves(features)]
        _require_writable(specs)
        # Features that a raw shape names come first, so that the array's sizes are checked against them.
        specs.sort(key=lambda item: len(item[1]._slots("")) > 1)
        slots = [spec._slots(spec._stored_key(name)) for name, spec in specs]
        self._keys = {name for name, _ in specs}
        self._sizes = {slot.key for _, *others in slots for slot in others if slot.dense}
        self._unnamed_sizes = self._sizes - {own.key for own, *_ in slots if not own.is_list}
        """Those that no field writes. A sample may still state them."""
        self._has_lists = any(own.is_list for own, *_ in slots)
        self._specs = [(name, spec._stored_key(name), spec) for name, spec in specs]
        self._is_nested = not all(isinstance(spec, Spec) for spec in features.values())
        self.of_either_kind = [(own.key, own.is_list) for own, *_ in slots if own.kind == Kind.DOUBLE]
        """A float64 spec reads both floats and integers, and stores whichever is exact."""
        is_flat = not (self._is_nested or self._has_lists or self.of_either_kind) and all(
            [slot.key for slot in own] == [name] for own, (name, _) in zip(slots, specs)
        )
        self.flat_fields = tuple(
            (name, spec._plain_types, spec._encode, spec._stored_as_is) for name, spec in specs if is_flat
        )
        """For the C core, if each field is one key of its own name."""

    def plain_values(self, sample: Mapping[str, object]) -> tuple[dict[str, Plain], dict[str, Plain] | None]:
        """The features, and the feature lists."""
        if self._is_nested or not sample.keys() <= self._keys:
            sample = _flat(sample, self._keys)
            if extra := sample.keys() - self._keys - self._unnamed_sizes:
                raise FeatureError(
                    f"feature {min(extra)!r}: expected no such key, since the spec lacks it; "
                    "add a spec for it, or leave it out"
                )
        features: dict[str, Plain] = {}
        lists: dict[str, Plain] = {}
        try:
            for name in self._unnamed_sizes:
                if name in sample and name not in self._keys:
                    features[name] = stored_array(sample[name], "int64").ravel()
            for name, key, spec in self._specs:
                if name in sample or key not in self._sizes:
                    spec._write(
                        key, None if is_missing(value := sample.get(name)) else value, features, lists
                    )
        except _BAD_VALUE as error:
            raise FeatureError(f"feature {name!r}: {error}") from None
        if self._sizes and (missing := self._sizes - features.keys()):
            raise FeatureError(f"feature {min(missing)!r}: expected a value, found none")
        return features, lists if self._has_lists else None


def _require_writable(specs: list[tuple[str, Spec]]) -> None:
    fields: dict[tuple[str, bool], str] = {}
    for name, spec in specs:
        if spec._loss:
            raise ValueError(f"feature {name!r} cannot be written: {spec._loss}")
        slot = spec._slots(spec._stored_key(name))[0]
        if (other := fields.setdefault((slot.key, slot.is_list), name)) != name:
            raise ValueError(f"the fields {other!r} and {name!r} would both be written as {slot.key!r}")


def _flat(sample: Mapping[str, object], leaf_keys: Collection[str], prefix: str = "") -> dict[str, object]:
    """With the keys of groups joined by slashes, and without the values that are missing."""
    flat: dict[str, object] = {}
    for name, value in sample.items():
        if not isinstance(name, str):
            raise FeatureError(f"expected a str for a key, found {name!r}")
        key = "".join((prefix, name))  # Also makes a plain str of a subclass.
        group = None if type(value) in _LEAF_TYPES or key in leaf_keys else fields_of(value)
        for inner, item in [(key, value)] if group is None else _flat(group, leaf_keys, key + "/").items():
            if inner in flat:
                raise FeatureError(f"feature {inner!r}: expected the key once, found it twice")
            if not is_missing(item):
                flat[inner] = item
    return flat


def frame_of(features: dict[str, Plain], lists: dict[str, Plain] | None) -> bytes:
    if _native.core and (encoded := _native.core.encode(features, lists)):
        return encoded
    from .portable import serialize

    features = {key: _for_protobuf(key, value) for key, value in features.items()}
    lists = lists and {
        key: steps and [_for_protobuf(key, step) for step in steps] for key, steps in lists.items()
    }
    try:
        encoded = frame(serialize(features, lists))
    except UnicodeError as error:
        raise FeatureError(f"expected keys that UTF-8 can hold: {error}") from None
    if len(encoded) > _MOST_BYTES + FRAMING_SIZE:
        raise FeatureError(
            f"expected under 2 GiB, protobuf's limit, found {len(encoded):,} bytes; split it up"
        )
    return encoded


def _for_protobuf(key: str, value: Plain) -> Plain:
    """None, an empty list, a list of bytes, or a flat array. A spec lets scalars through unchecked."""
    if value is None or (isinstance(value, list) and not value):
        return value
    try:
        array = array_of(value)
        if array.dtype == object:
            return flattened(stored_texts(array, "bytes"))
        return fitted(array, "float32" if array.dtype.kind == "f" else "int64").ravel()
    except _BAD_VALUE as error:
        raise FeatureError(f"feature {key!r}: {error}") from None
