"""Turns a dict into a framed Example or SequenceExample.

A plain value is None for an absent key; an int, float, bytes or str, or a list of one of those; an empty
list for an unset kind; or a flat int64 or float32 array.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .. import _native
from .._base.faults import warn
from .._formats.tfrecord.framing import frame
from ..errors import FeatureError
from .dtypes import as_array, cast, widened
from .list_specs import flattened, stored_array
from .spec import Features, Spec, leaves

_BAD_VALUE = (FeatureError, ValueError, TypeError, OverflowError)


def encoder_for(features: Features | None) -> Callable[[Mapping[str, Any]], bytes]:
    if features is None:
        return _encode_freely
    _require_writable(features)
    is_flat = all(
        isinstance(spec, Spec) and spec._writes_one_value and spec._stored_key(name) == name
        for name, spec in features.items()
    )
    return _flat_encoder(features) if is_flat and _native.core else _SpecEncoder(features)


def _require_writable(features: Features) -> None:
    fields: dict[tuple[str, bool], str] = {}
    for path, spec in leaves(features):
        name = "/".join(path)
        if spec._loss:
            raise ValueError(f"feature {name!r} cannot be written: {spec._loss}")
        slot = spec._slots(spec._stored_key(name))[0]
        if (other := fields.setdefault((slot.key, slot.is_list), name)) != name:
            raise ValueError(f"the fields {other!r} and {name!r} would both be written as {slot.key!r}")


def _encode_freely(sample: Mapping[str, Any]) -> bytes:
    return frame_of(sample if type(sample) is dict else dict(sample), None)


class _SpecEncoder:
    def __init__(self, features: Features) -> None:
        # Features that a raw shape names come first, so that the array's sizes are checked against them.
        specs = [("/".join(path), spec) for path, spec in leaves(features)]
        specs.sort(key=lambda item: len(item[1]._slots("")) > 1)
        slots = [spec._slots(spec._stored_key(name)) for name, spec in specs]
        self._keys = {name for name, _ in specs}
        self._sizes = {slot.key for _, *others in slots for slot in others if slot.dense}
        self._unnamed_sizes = self._sizes - {own.key for own, *_ in slots if not own.is_list}
        """Those that no field writes. A sample may still state them."""
        self._has_lists = any(own.is_list for own, *_ in slots)
        self._specs = [(name, spec._stored_key(name), spec) for name, spec in specs]
        self._is_nested = not all(isinstance(spec, Spec) for spec in features.values())

    def __call__(self, sample: Mapping[str, Any]) -> bytes:
        if self._is_nested or not sample.keys() <= self._keys:
            sample = _flat(sample, self._keys)
            if extra := sample.keys() - self._keys - self._unnamed_sizes:
                raise FeatureError(f"feature {min(extra)!r}: expected no such key, since the spec lacks it")
        features: dict[str, Any] = {}
        lists: dict[str, Any] = {}
        try:
            for name in self._unnamed_sizes:
                if name in sample and name not in self._keys:
                    features[name] = stored_array(sample[name], "int64").ravel()
            for name, key, spec in self._specs:
                if name in sample or key not in self._sizes:
                    spec._write(key, sample.get(name), features, lists)
        except _BAD_VALUE as error:
            raise FeatureError(f"feature {name!r}: {error}") from None
        if self._sizes and (missing := self._sizes - features.keys()):
            raise FeatureError(f"feature {min(missing)!r}: expected a value, found none")
        return frame_of(features, lists if self._has_lists else None)


def _flat_encoder(features: Features) -> Callable[[Mapping[str, Any]], bytes]:
    """The C core calls a spec only for values whose type and shape do not already show that they fit."""
    general, encode_fields = _SpecEncoder(features), _native.core.encode_fields
    fields = tuple(
        (key, spec._plain_types, spec._encode, spec._stored_as_is) for key, spec in features.items()
    )
    return lambda sample: (type(sample) is dict and encode_fields(sample, fields)) or general(sample)


def frame_of(features: dict[str, Any], lists: dict[str, Any] | None) -> bytes:
    if _native.core and (encoded := _native.core.encode(features, lists)):
        return encoded
    features = {key: _plain(key, value) for key, value in _flat(features, set()).items()}
    if lists:
        lists = {key: steps and [_plain(key, step) for step in steps] for key, steps in lists.items()}
    if _native.core and (encoded := _native.core.encode(features, lists)):
        return encoded
    from .portable import serialize

    return frame(serialize(features, lists))


def _flat(sample: Mapping[str, Any], leaf_keys: set[str], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in sample.items():
        if not isinstance(name, str):
            raise FeatureError(f"expected a str for a key, found {name!r}")
        key = prefix + name
        is_group = isinstance(value, Mapping) and key not in leaf_keys
        items = _flat(value, leaf_keys, key + "/") if is_group else {key: value}
        if twice := flat.keys() & items.keys():
            raise FeatureError(f"feature {min(twice)!r}: expected the key once, found it twice")
        flat.update(items)
    return flat


def _plain(key: str, value: Any) -> Any:
    """None, an empty list, a list of bytes, or a flat int64 or float32 array."""
    if value is None or (isinstance(value, list | tuple) and not value):
        return value if value is None else []
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            return [bytes(value)]
        array = widened(as_array(value))
        if array.dtype.kind in "SU" or (
            array.dtype == object and not all(type(v) is int for v in array.flat)
        ):
            return flattened(stored_array(value, "bytes"))
        is_integer = array.dtype.kind in "biuO" or (
            isinstance(value, list) and all(type(v) is int for v in value)
        )
        if array.dtype == np.float64 and array.ndim and not isinstance(value, list | tuple):
            warn(f"feature {key!r}: float64 is stored as float32; use RawFeature to keep it", stacklevel=2)
        dtype = "int64" if is_integer else "float32"
        result, lost = cast(array, dtype)
        if lost is not None:
            raise FeatureError(f"expected values that fit {dtype}, found {array.dtype.name} ones that do not")
        return result.ravel()
    except _BAD_VALUE as error:
        raise FeatureError(f"feature {key!r}: {error}") from None
