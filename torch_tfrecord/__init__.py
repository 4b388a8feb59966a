"""Read TFRecord and CIFAR binary files from PyTorch: every record checked, every record once."""

import sys as _sys
import typing as _typing
from importlib import import_module as _import_module
from types import FunctionType as _FunctionType

from ._base import pickling
from ._base.pickling import rebuild as rebuild  # Only for pickles, which name it.
from ._version import __version__ as __version__
from .errors import CorruptRecordError, FeatureError, FormatError, LimitError, TFRecordError

if _typing.TYPE_CHECKING:
    from . import compat as compat
    from . import proto
    from . import tools as tools
    from ._base.limits import Limits
    from ._batching.collate import Collate, collate_nchw, collate_nhwc
    from ._batching.examples import parse_examples
    from ._batching.images import decode_images
    from ._batching.ragged import Ragged
    from ._formats.tfrecord.sequential import read_records
    from ._media.images import CenterCrop, Letterbox, RandomCrop, RandomResizedCrop, ScaleJitter
    from ._native import engine
    from ._schema.audio_spec import AudioFeature
    from ._schema.coordinate_specs import BoxFeature, KeypointFeature
    from ._schema.id_specs import HashedFeature, VocabularyFeature
    from ._schema.image_spec import ImageFeature
    from ._schema.infer import infer_features
    from ._schema.list_specs import FeatureList, FixedLenFeature, VarLenFeature
    from ._schema.mask_spec import MaskFeature
    from ._schema.pad import Pad
    from ._schema.raw_specs import RawFeature, RawImageFeature, TensorFeature
    from ._schema.repeated_spec import RepeatedFeature
    from ._storage.shard_cache import ShardCache
    from ._torch.datasets.arrays import from_tensor_slices
    from ._torch.datasets.cifar import CifarBinaryDataset
    from ._torch.datasets.combining import concatenate, mix
    from ._torch.datasets.datasets import IterableDataset, MapDataset
    from ._torch.datasets.fixed_length import FixedLengthRecordDataset
    from ._torch.datasets.tfds import load_tfds
    from ._torch.datasets.tfrecord import TFRecordDataset, TFRecordMapDataset
    from ._torch.loader.loader import Loader
    from ._torch.loader.statistics import LoaderStats
    from ._torch.write_dataset import write_dataset
    from ._writing.writer import TFRecordWriter

__all__ = [
    "AudioFeature",
    "BoxFeature",
    "CenterCrop",
    "CifarBinaryDataset",
    "Collate",
    "CorruptRecordError",
    "FeatureError",
    "FeatureList",
    "FixedLenFeature",
    "FixedLengthRecordDataset",
    "FormatError",
    "HashedFeature",
    "ImageFeature",
    "IterableDataset",
    "KeypointFeature",
    "Letterbox",
    "LimitError",
    "Limits",
    "Loader",
    "LoaderStats",
    "MapDataset",
    "MaskFeature",
    "Pad",
    "Ragged",
    "RandomCrop",
    "RandomResizedCrop",
    "RawFeature",
    "RawImageFeature",
    "RepeatedFeature",
    "ScaleJitter",
    "ShardCache",
    "TFRecordDataset",
    "TFRecordError",
    "TFRecordMapDataset",
    "TFRecordWriter",
    "TensorFeature",
    "VarLenFeature",
    "VocabularyFeature",
    "collate_nchw",
    "collate_nhwc",
    "concatenate",
    "decode_images",
    "engine",
    "from_tensor_slices",
    "infer_features",
    "load_tfds",
    "mix",
    "parse_examples",
    "proto",
    "read_records",
    "write_dataset",
]

# Names are imported on first use, so that reading, writing and the command line never load torch.
_HOMES = {
    "_batching.collate": ("Collate", "collate_nchw", "collate_nhwc"),
    "_batching.ragged": ("Ragged",),
    "_pipeline.arrays": ("from_tensor_slices",),
    "_pipeline.cifar": ("CifarBinaryDataset",),
    "_pipeline.datasets": ("IterableDataset", "MapDataset"),
    "_pipeline.fixed_length": ("FixedLengthRecordDataset",),
    "_pipeline.combining": ("concatenate", "mix"),
    "_pipeline.tfds": ("load_tfds",),
    "_pipeline.tfrecord": ("TFRecordDataset", "TFRecordMapDataset"),
    "_images": ("CenterCrop", "Letterbox", "RandomCrop", "RandomResizedCrop", "ScaleJitter"),
    "_batching.images": ("decode_images",),
    "_features.coordinate_specs": ("BoxFeature", "KeypointFeature"),
    "_features.mask_spec": ("MaskFeature",),
    "_limits": ("Limits",),
    "_loader.loader": ("Loader",),
    "_loader.statistics": ("LoaderStats",),
    "_native": ("engine",),
    "_storage.shard_cache": ("ShardCache",),
    "_formats.tfrecord.sequential": ("read_records",),
    "_batching.examples": ("parse_examples",),
    "_features.audio_spec": ("AudioFeature",),
    "_features.id_specs": ("HashedFeature", "VocabularyFeature"),
    "_features.pad": ("Pad",),
    "_features.repeated_spec": ("RepeatedFeature",),
    "_features.image_spec": ("ImageFeature",),
    "_features.infer": ("infer_features",),
    "_features.list_specs": ("FeatureList", "FixedLenFeature", "VarLenFeature"),
    "_features.raw_specs": ("RawFeature", "RawImageFeature", "TensorFeature"),
    "_dataset_writer": ("write_dataset",),
    "_writer": ("TFRecordWriter",),
}
_sys.meta_path.append(pickling.FormerModules())
pickling.allow_in_checkpoints(rebuild)


def _on_first_use(name: str) -> _typing.Any:
    if name in ("proto", "tools", "compat"):
        return _import_module(f".{name}", __name__)
    for home, names in _HOMES.items():
        if name in names:
            value = getattr(_import_module(f".{home}", __name__), name)
            if isinstance(value, _FunctionType):
                value.__module__ = __name__  # For pickles. In a class, this would hide its source.
            pickling.allow_in_checkpoints(value)
            return globals().setdefault(name, value)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if not _typing.TYPE_CHECKING:  # A type checker would take any misspelt name for a lazy one.
    __getattr__ = _on_first_use


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
