"""Pickles that outlive a release: checkpoints hold specs, a `Collate` and the like among hyperparameters."""

import inspect
import sys
from dataclasses import MISSING, fields
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGE = "torch_tfrecord"
_INNER = {
    "_batching.pixels": ["PixelFormat"],
    "_schema.tfds.sequences": ["Sequence"],
    "_schema.tfds.items": [
        "AbsentImage",
        "ShapedImage",
        "EncodedTensor",
        "FixedLenFloat64",
        "InnerVarLen",
        "VarLenFloat64",
    ],
}
"""Where to find the private classes that public objects hold. Pickles hold their names and arguments."""
_RELEASED = {
    "_batching.collate": "Collate",
    "_batching.pixels": "PixelFormat",
    "_batching.ragged": "Ragged",
    "_datasets.arrays": "from_tensor_slices",
    "_datasets.cifar": "CifarBinaryDataset",
    "_datasets.fixed_length": "FixedLengthRecordDataset",
    "_datasets.mixing": "mix",
    "_datasets.tfds": "load_tfds",
    "_datasets.tfrecord": "TFRecordDataset TFRecordMapDataset",
    "_images.crops": "CenterCrop RandomCrop RandomResizedCrop",
    "_limits": "Limits",
    "_records.shard_cache": "ShardCache",
    "_records.stream": "read_records",
    "_schema.image_spec": "ImageFeature",
    "_schema.infer": "infer_features",
    "_schema.list_specs": "FeatureList FixedLenFeature VarLenFeature",
    "_schema.raw_specs": "RawFeature RawImageFeature TensorFeature",
    "_tfds.images": "ShapedImage",
    "_tfds.sequences": "Sequence",
    "_tfds.tensors": "EncodedTensor FixedLenFloat64 InnerVarLen VarLenFloat64",
}
"""The modules that the first release's pickles name. These never change."""


class Picklable:
    """Pickled as its class's name and its constructor's arguments, so that its insides are free to change."""

    __slots__ = ()

    def _arguments(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in _parameters(type(self))}  # type: ignore[arg-type]

    @classmethod
    def _upgraded(cls, arguments: dict[str, object]) -> dict[str, Any]:
        """Pickled arguments, changed where this release needs others for the same meaning."""
        return arguments

    def __reduce_ex__(self, protocol: Any) -> Any:
        if _find(type(self).__name__) is not type(self):  # A user's subclass.
            return super().__reduce_ex__(protocol)
        return rebuild, (type(self).__name__, self._arguments())

    def __setstate__(self, state: object) -> None:
        """For subclasses, and for the first release, which pickled attributes."""
        for values in state if isinstance(state, tuple) else (state,):  # Slots come second in a pair.
            for name, value in (values or {}).items():
                object.__setattr__(self, name, value)
        if _find(type(self).__name__) is type(self):
            type(self).__init__(self, **self._upgraded(self._arguments()))


def rebuild(name: str, arguments: dict[str, Any]) -> Any:
    """What our pickles call. It makes only a `Picklable`, so `torch.load(weights_only=True)` may too."""
    found = _find(name)
    if not (isinstance(found, type) and issubclass(found, Picklable)):
        raise ValueError(f"{name!r} is no class that this release of torch_tfrecord can rebuild")
    return found(**found._upgraded(arguments))


rebuild.__module__ = _PACKAGE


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


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return f"float('{value}')" if isinstance(value, float) and value - value != 0 else repr(value)


def allow_in_checkpoints(value: Any) -> None:
    """Lets `torch.load` call `rebuild`, and know a class of ours by the name that it had once."""
    if allow := getattr(sys.modules.get("torch.serialization"), "add_safe_globals", None):
        allow([rebuild])
        # Earlier versions take a pair without complaint, and then fail every load with `weights_only`.
        if sys.modules["torch"].__version__ < (2, 6):
            return
        for home, names in _RELEASED.items():
            if isinstance(value, type) and issubclass(value, Picklable) and value.__name__ in names.split():
                allow([(value, f"{_PACKAGE}.{home}.{value.__name__}")])


@cache
def _parameters(cls: type) -> tuple[str, ...]:
    parameters = inspect.signature(cls).parameters.values()
    return tuple(each.name for each in parameters if each.kind != each.VAR_POSITIONAL)


def _find(name: str) -> Any:
    package = sys.modules[_PACKAGE]
    if name in package.__all__:
        return getattr(package, name)
    if name in package.augment.__all__:
        return getattr(package.augment, name)
    for home, names in _INNER.items():
        if name in names:
            return getattr(import_module(f"{_PACKAGE}.{home}"), name)
    return None


class FormerModules:
    """An importer of last resort, which stands in for those of `_RELEASED` that have moved."""

    _paths = frozenset(f"{_PACKAGE}.{path}" for home in _RELEASED for path in (home, home.partition(".")[0]))

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name.startswith(f"{_PACKAGE}._datasets.") and name not in self._paths:
            raise ImportError(
                "this pickle holds a dataset, which only the release that made it can open; "
                "keep the files and features among hyperparameters, and make the dataset from those"
            )
        return ModuleSpec(name, self, is_package=True) if name in self._paths else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = _RELEASED.get(module.__name__.partition(".")[2], "").split()
        vars(module).update({name: _find(name) for name in names})
