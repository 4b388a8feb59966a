"""Records as the dicts of arrays that `tfrecord` returns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._schema.portable import kind_and_values, split_record

Description = Sequence[str] | Mapping[str, str | None] | None
Values = dict[str, Any]
"""A record's arrays and bytes, by key. A feature list has a list of them."""
KINDS = {"byte": "bytes_list", "float": "float_list", "int": "int64_list"}


def process_feature(feature: Any, typename: str | None, typename_mapping: Mapping[str, str], key: str) -> Any:
    """A 1-D int64 or float32 array, `bytes` for one bytes value, or a list for any other number of them.

    Args:
        feature: A `Feature` message.
        typename: The kind that it must have, or None.
        typename_mapping: From "byte", "float" and "int" to the names of a Feature's lists.
        key: Its name, for errors.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> feature = tfrecord.example_pb2.Feature(int64_list={"value": [7]})
        >>> tfrecord.process_feature(feature, "int", {"int": "int64_list"}, "label")
        array([7])
    """
    kind, values = kind_and_values(feature)
    wanted = None if typename is None else typename_mapping[typename]
    if kind and wanted and kind != wanted:
        found = next((name for name, each in typename_mapping.items() if each == kind), kind)
        raise TypeError(f"feature {key!r}: described as {typename!r}, but stored as {found!r}")
    if (kind or wanted) == "bytes_list":
        return values[0] if len(values) == 1 else list(values)
    return np.array(values, np.int64 if (kind or wanted) == "int64_list" else np.float32)


def extracted(
    found: Mapping[str, Any], is_list: bool, description: Description, kinds: Mapping[str, str]
) -> Values:
    wanted = (
        description
        if description and isinstance(description, Mapping)
        else dict.fromkeys(description or found)
    )
    result = {}
    for key, typename in wanted.items():
        if key not in found:
            raise KeyError(f"the record has no {key!r}; it has {sorted(found)}")
        if is_list:
            result[key] = [process_feature(step, typename, kinds, key) for step in found[key].feature]
        else:
            result[key] = process_feature(found[key], typename, kinds, key)
    return result


def parsed(
    payloads: Iterable[bytes], description: Description, sequence_description: Description
) -> Iterator[Any]:
    for payload in payloads:
        features, lists = split_record(payload)
        context = extracted(features, False, description, KINDS)
        if sequence_description is not None:
            yield context, extracted(lists, True, sequence_description, KINDS)
            continue
        if lists and not description:
            raise ValueError(
                f"these records have the feature lists {sorted(lists)}, which would be lost; pass "
                f"sequence_description=[] to read them, or description={sorted(features)} to leave them out"
            )
        yield context
