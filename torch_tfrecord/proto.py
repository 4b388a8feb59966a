"""The messages of `tf.train`, without TensorFlow. They take the same arguments, and give the same bytes.

Example:
    >>> from torch_tfrecord import proto
    >>> example = proto.Example.FromString(next(ttr.read_records("data.tfrecord")))
    >>> example.features.feature["word"].bytes_list.value
    [b'w0']
    >>> label = proto.Feature(int64_list=proto.Int64List(value=[7]))
    >>> with ttr.TFRecordWriter("pets.tfrecord") as writer:
    ...     writer.write(proto.Example(features=proto.Features(feature={"label": label})))
"""

from typing import Any as _Any

from ._base.messages import build_examples as _build_examples

__all__ = [
    "BytesList",
    "Example",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FloatList",
    "Int64List",
    "SequenceExample",
]

_classes = _build_examples(with_maps=True)
for _class in _classes.values():
    _class.__module__ = __name__  # Lets messages be pickled.

BytesList: _Any = _classes["BytesList"]
Example: _Any = _classes["Example"]
Feature: _Any = _classes["Feature"]
FeatureList: _Any = _classes["FeatureList"]
FeatureLists: _Any = _classes["FeatureLists"]
Features: _Any = _classes["Features"]
FloatList: _Any = _classes["FloatList"]
Int64List: _Any = _classes["Int64List"]
SequenceExample: _Any = _classes["SequenceExample"]
