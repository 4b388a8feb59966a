"""What every feature spec provides."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._base.pickling import Picklable
from .columns import Column
from .slots import Context, Slot

if TYPE_CHECKING:
    from .._media.images import Geometry


@dataclass(frozen=True, repr=False)
class Spec(Picklable, ABC):
    """How one feature is read and written. Specs are frozen dataclasses, and their repr is valid code."""

    key: Any = field(default=None, kw_only=True)
    """The whole stored name, where it differs from the field's. Every spec inherits this argument."""

    _is_random = False
    """Whether `_decode` needs `Context.keys`."""
    _is_direct = False
    """Whether the array of the only slot is already the column, so that `_decode` can be skipped."""
    _only_copies = False
    """Whether decoding is cheap and makes little more than was stored, so that batches can share a call."""
    _is_image = False
    """Whether other fields may follow it. If so, `_decode` shows its geometry to `Context.scene`."""
    _plain_types = cast(tuple[type, ...], ())
    """Values of exactly these types need no `_encode`."""

    def _stored_key(self, name: str) -> str:
        """The key for `_slots` and `_write`, in a field of this name."""
        return self.key if isinstance(self.key, str) else name

    @abstractmethod
    def _slots(self, key: str) -> list[Slot]: ...

    @abstractmethod
    def _decode(self, parsed: list[Any], context: Context) -> Column:
        """From the result for each slot. A row that does not fit raises `RowFault`."""

    @abstractmethod
    def _encode(self, value: Any) -> Any:
        """A sample's value as a plain one (see `encode.py`). One that does not fit raises `FeatureError`."""

    def _write(self, key: str, value: Any, features: dict[str, Any], lists: dict[str, Any]) -> None:
        features[key] = self._encode(value)

    @property
    def _form(self) -> "Spec":
        """The spec whose class and `shape` say how many stored values make a sample."""
        return self

    @property
    def _for_lengths(self) -> "Spec":
        """A spec whose rows are as long, and which may find that out more cheaply."""
        return self

    @property
    def _item(self) -> "Spec":
        """The spec inside all sequences."""
        return self

    @property
    def _slots_per_step(self) -> int:
        """In a `FeatureList`, this many of the slots are feature lists. The rest hold for every step."""
        return 1

    @property
    def _loss(self) -> str | None:
        """Why the writer refuses this spec, if its samples do not tell what was stored."""
        return None

    @property
    def _stored_as_is(self) -> tuple[type, str, tuple[int, ...]] | None:
        """The type, buffer format and shape of an array whose bytes are the stored value."""
        return None

    @abstractmethod
    def _describe(self) -> str:
        """A sample's dtype and shape, as in `float32[?, 4]`."""

    def _set(self, **values: Any) -> None:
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

    def _write_sizes(self, parts: Any, features: dict[str, Any]) -> None:
        """Stores the sizes that the shape of a raw `spec` names, on which a record's parts must agree."""
        for part in () if parts is None or len(self.spec._slots("")) == 1 else parts:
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


def as_code(value: Any) -> str:
    """The call that makes a dataclass's value, without the arguments that have their defaults."""
    shown = [
        _literal(given) if each.default is MISSING and not each.kw_only else f"{each.name}={_literal(given)}"
        for each in sorted(
            fields(value), key=lambda each: (each.kw_only, each.kw_only and each.name == "key")
        )
        if repr(given := getattr(value, each.name)) != repr(each.default)
    ]
    return f"{type(value).__name__}({', '.join(shown)})"


Features = Mapping[str, Any]
"""Names to specs, or to `Features` whose keys in the file are joined by slashes."""


def leaves(features: Features, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Spec]]:
    for name, spec in features.items():
        if isinstance(name, str) and isinstance(spec, Mapping):
            yield from leaves(spec, (*path, name))
        elif isinstance(name, str) and isinstance(spec, Spec):
            if not isinstance(spec.key, str | None) and spec.__dataclass_fields__["key"].kw_only:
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


def described(dtype: str, shape: tuple[Any, ...]) -> str:
    sizes = ", ".join(str(size) if isinstance(size, int) and size >= 0 else "?" for size in shape)
    return f"{dtype}[{sizes}]" if shape else dtype


def with_outer_size(description: str) -> str:
    dtype, _, sizes = description.partition("[")
    return f"{dtype}[?, {sizes}" if sizes else f"{dtype}[?]"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return f"float('{value}')" if isinstance(value, float) and value - value != 0 else repr(value)
