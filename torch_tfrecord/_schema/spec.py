"""What every feature spec provides."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._base.pickling import Picklable, as_code
from .columns import Column
from .field_type import FieldType, Padding
from .slots import Context, Parsed, Slot
from .values import items_of

if TYPE_CHECKING:
    from .._media.images import Geometry

Plain = Any
"""What is stored under a key, as `encode.py` describes it."""


@dataclass(frozen=True, repr=False)
class Spec(Picklable, ABC):
    """The base class of every feature spec, for annotations and `isinstance`.

    A spec says how one field is read, batched and written. It is frozen, and its repr is valid code.

    Args:
        key: The stored name, where it differs from the field's.

    Example:
        >>> features: dict[str, ttr.Spec] = {"label": ttr.FixedLenFeature((), "int64")}
        >>> isinstance(features["label"], ttr.Spec)
        True
    """

    key: Any = field(default=None, kw_only=True)
    """The whole stored name, where it differs from the field's. Every spec inherits this argument."""

    _is_random = False
    """Whether `_decode` needs `Context.keys`."""
    _only_copies = False
    """Whether decoding is cheap and makes little more than was stored, so that batches can share a call."""
    _plain_types = cast(tuple[type, ...], ())
    """Values of exactly these types need no `_encode`."""

    def _stored_key(self, name: str) -> str:
        """The key for `_slots` and `_write`, in a field of this name."""
        return self.key if isinstance(self.key, str) else name

    @property
    @abstractmethod
    def _type(self) -> FieldType:
        """What a sample holds. Fields may follow an image, so its `_decode` must fill in `Context.scene`."""

    @abstractmethod
    def _slots(self, key: str) -> list[Slot]:
        """The stored keys to read."""

    @abstractmethod
    def _decode(self, parsed: Parsed, context: Context) -> Column:
        """From the result for each slot. A row that does not fit raises `RowFault`."""

    @abstractmethod
    def _encode(self, value: object) -> Plain:
        """A sample's value as it is stored. One that does not fit raises `FeatureError`."""

    def _write(self, key: str, value: object, features: dict[str, Plain], lists: dict[str, Plain]) -> None:
        features[key] = self._encode(value)

    @property
    def _item(self) -> "Spec":
        """The spec inside all sequences."""
        return self

    @property
    def _loss(self) -> str | None:
        """Why the writer refuses this spec, if its samples do not tell what was stored."""
        return None

    @property
    def _stored_as_is(self) -> tuple[type, str, tuple[int, ...]] | None:
        """The type, buffer format and shape of an array whose bytes are the stored value."""
        return None

    def _set(self, **values: object) -> None:
        vars(self).update(values)

    def __repr__(self) -> str:
        return as_code(self)


@dataclass(frozen=True, repr=False)
class Wrapper(Spec):
    """A spec around another, whose `key` it takes if it has none of its own."""

    spec: Spec

    def _stored_key(self, name: str) -> str:
        return super()._stored_key(self.spec._stored_key(name))

    @property
    def _item(self) -> Spec:
        return self.spec._item

    @property
    def _loss(self) -> str | None:
        return self.spec._loss

    def _sequence_type(self, pad: Padding) -> FieldType:
        """Of any number of the inner spec's values. Sizes that a raw shape names are one for all of them."""
        item, is_named = self.spec._type, any(slot.is_shared for slot in self.spec._slots(""))
        if is_named and pad is None and item.form != "stack" and -1 not in getattr(self.spec, "shape", ()):
            return replace(replace(item, form="list").sequence(), form="list")
        return item.sequence(pad)

    def _write_sizes(self, parts: object, features: dict[str, Plain]) -> None:
        """Stores the sizes that the shape of a raw `spec` names, on which a record's parts must agree."""
        for part in () if parts is None or len(self.spec._slots("")) == 1 else items_of(parts):
            sizes = dict(features)
            self.spec._write("", part, sizes, {})
            features.update((name, size) for name, size in sizes.items() if name)


@dataclass(frozen=True, repr=False)
class Follower(Spec):
    """A spec whose values take the crop, size and flip of the image field that it `follows`."""

    follows: str | None = field(default=None, kw_only=True)

    def _geometry(self, context: Context) -> "Geometry":
        """With an image for each row."""
        if context.scene is None:
            raise TypeError(
                f"a field that follows {self.follows!r} can only be read together with that image"
            )
        return context.scene.geometry_for(context.levels)


FeatureChoice = Mapping[str, Any] | Sequence[str] | None
"""What `features=` takes: specs, the names to infer specs for, or None to infer them all."""
Features = Mapping[str, Any]
"""Names to specs, or to `Features` whose keys in the file are joined by slashes."""


def leaves(features: Features, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Spec]]:
    for name, spec in features.items():
        if isinstance(name, str) and isinstance(spec, Mapping):
            yield from leaves(spec, (*path, name))
        elif isinstance(name, str) and isinstance(spec, Spec):
            reads_several = isinstance(spec.key, tuple) and spec._slots("")[0].key in spec.key
            if not (isinstance(spec.key, str | None) or reads_several):
                raise TypeError(f"key must be a str, found {spec.key!r} in the field {name!r}")
            yield (*path, name), spec
        else:
            raise TypeError(
                f"features must map names to specs such as FixedLenFeature((), 'int64'), "
                f"found {name!r}: {spec!r}"
            )


def checked_shape(shape: Any, *, is_raw: bool = False) -> tuple[Any, ...]:
    """A raw shape may also hold one -1 and the names of int64 features."""
    sizes = shape if isinstance(shape, list | tuple | np.ndarray) else (shape,)
    sizes = tuple(size if is_raw and isinstance(size, str) else operator.index(size) for size in sizes)
    if sizes.count(-1) > is_raw or any(isinstance(size, int) and size < -1 for size in sizes):
        remedy = "only one size may be -1" if is_raw else "use VarLenFeature for a length that varies"
        raise ValueError(f"{shape!r} is not a valid shape: {remedy}")
    return sizes


def fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    """Whether a shape has the declared sizes, of which -1 stands for any."""
    return len(shape) == len(declared) and all(own in (size, -1) for size, own in zip(shape, declared))


def is_same(first: object, second: object) -> bool:
    """For specs and `Features`: as quick as `==` for a large vocabulary, and true for defaults of NaN too."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return list(first) == list(second) and all(is_same(first[name], second[name]) for name in first)
    if first is second or first == second:
        return True
    if not isinstance(first, Spec) or type(first) is not type(second):
        return False
    pairs = [(getattr(first, each.name), getattr(second, each.name)) for each in fields(first)]
    return all(is_same(a, b) or (not isinstance(a, Spec | tuple) and repr(a) == repr(b)) for a, b in pairs)


def shortened(spec: Spec) -> str:
    """Its repr, without the middle of one that is too long for a message."""
    text = repr(spec)
    return text if len(text) <= 240 else f"{text[:160]} ... {text[-60:]}"
