"""`tfrecord.reader`. Records come in file order, with both CRCs checked; `shard` works without an index."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._storage.paths import PathLike
from ._payloads import Share, check_compression, mixed_payloads, payloads
from ._values import Description, Values, extracted, parsed, process_feature

__all__ = [
    "example_loader", "extract_feature_dict", "multi_tfrecord_loader", "process_feature", "sequence_loader",
    "tfrecord_iterator", "tfrecord_loader",
]  # fmt: skip

_Shard = tuple[int, int] | None


def tfrecord_iterator(
    data_path: PathLike,
    index_path: PathLike | None = None,
    shard: _Shard = None,
    compression_type: str | None = None,
) -> Iterator[memoryview]:
    """Payloads, each in memory of its own.

    Args:
        data_path: The file or URL.
        index_path: Its text index, or None. None is as good.
        shard: `(index, count)`, to read one contiguous part.
        compression_type: "gzip", "zlib" or None. The file's content decides all the same.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> len(list(tfrecord.tfrecord_iterator("data.tfrecord", shard=(0, 4))))
        25
    """
    check_compression(compression_type)
    return map(memoryview, payloads(data_path, index_path, Share(*shard or ())))


def extract_feature_dict(
    features: Any, description: Description, typename_mapping: Mapping[str, str]
) -> Values:
    """The values of a `Features` or `FeatureLists` message, by key.

    Args:
        features: The message.
        description: A list of keys, or a dict from each to "byte", "float", "int" or None. Empty means all.
        typename_mapping: From "byte", "float" and "int" to the names of a Feature's lists.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> example = tfrecord.example_pb2.Example.FromString(next(ttr.read_records("data.tfrecord")))
        >>> tfrecord.extract_feature_dict(example.features, {"id": "int"}, {"int": "int64_list"})
        {'id': array([0])}
    """
    kind = type(features).__name__
    if kind not in ("Features", "FeatureLists"):
        raise TypeError(f"expected a Features or FeatureLists message, found {kind}")
    is_list = kind == "FeatureLists"
    return extracted(
        features.feature_list if is_list else features.feature, is_list, description, typename_mapping
    )


def example_loader(
    data_path: PathLike,
    index_path: PathLike | None,
    description: Description = None,
    shard: _Shard = None,
    compression_type: str | None = None,
) -> Iterator[Values]:
    """Each Example as a dict of arrays and bytes.

    Args:
        data_path: The file or URL.
        index_path: Its text index, or None. None is as good.
        description: A list of keys, or a dict from each to "byte", "float", "int" or None. Empty means all.
        shard: `(index, count)`, to read one contiguous part.
        compression_type: "gzip", "zlib" or None. The file's content decides all the same.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> next(tfrecord.example_loader("data.tfrecord", None, ["id", "word"]))
        {'id': array([0]), 'word': b'w0'}
    """
    return tfrecord_loader(data_path, index_path, description, shard, None, compression_type)


def sequence_loader(
    data_path: PathLike,
    index_path: PathLike | None,
    context_description: Description = None,
    features_description: Description = None,
    shard: _Shard = None,
    compression_type: str | None = None,
) -> Iterator[tuple[Values, Values]]:
    """Each SequenceExample's context, and its feature lists with a value for each step.

    Args:
        data_path: The file or URL.
        index_path: Its text index, or None. None is as good.
        context_description: The context's keys, as `example_loader`'s `description`.
        features_description: The feature lists' keys, in the same way.
        shard: `(index, count)`, to read one contiguous part.
        compression_type: "gzip", "zlib" or None. The file's content decides all the same.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> with tfrecord.TFRecordWriter("clips.tfrecord") as writer:
        ...     writer.write({"label": (7, "int")}, {"tokens": ([[1, 2], [3]], "int")})
        >>> next(tfrecord.sequence_loader("clips.tfrecord", None))
        ({'label': array([7])}, {'tokens': [array([1, 2]), array([3])]})
    """
    return tfrecord_loader(
        data_path, index_path, context_description, shard, features_description or [], compression_type
    )


def tfrecord_loader(
    data_path: PathLike,
    index_path: PathLike | None,
    description: Description = None,
    shard: _Shard = None,
    sequence_description: Description = None,
    compression_type: str | None = None,
) -> Iterator[Any]:
    """`sequence_loader` if there is a `sequence_description`, even an empty one, else `example_loader`.

    Args:
        data_path: The file or URL.
        index_path: Its text index, or None. None is as good.
        description: A list of keys, or a dict from each to "byte", "float", "int" or None. Empty means all.
        shard: `(index, count)`, to read one contiguous part.
        sequence_description: The feature lists' keys, in the same way, for SequenceExamples.
        compression_type: "gzip", "zlib" or None. The file's content decides all the same.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> next(tfrecord.tfrecord_loader("data.tfrecord", None, {"label": "int"}))
        {'label': array([0])}
    """
    check_compression(compression_type)
    return parsed(payloads(data_path, index_path, Share(*shard or ())), description, sequence_description)


def multi_tfrecord_loader(
    data_pattern: str,
    index_pattern: str | None,
    splits: Mapping[str, float],
    description: Description = None,
    sequence_description: Description = None,
    compression_type: str | None = None,
    infinite: bool = True,
    shard: _Shard = None,
) -> Iterator[Any]:
    """Draws from the files `data_pattern.format(name)`, with the weight that `splits` gives each name.

    Args:
        data_pattern: The path of a file, with `{}` for its name.
        index_pattern: The same for its index, or None.
        splits: The weight of each name.
        description: A list of keys, or a dict from each to "byte", "float", "int" or None. Empty means all.
        sequence_description: The feature lists' keys, in the same way, for SequenceExamples.
        compression_type: "gzip", "zlib" or None. The file's content decides all the same.
        infinite: Whether a file starts again when it runs out.
        shard: `(index, count)`, to read one contiguous part.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> next(tfrecord.multi_tfrecord_loader("{}.tfrecord", None, {"data": 1.0}, ["id"]))
        {'id': array([0])}
    """
    check_compression(compression_type)
    mixed = mixed_payloads(data_pattern, index_pattern, splits, infinite, Share(*shard or ()))
    return parsed(mixed, description, sequence_description)
