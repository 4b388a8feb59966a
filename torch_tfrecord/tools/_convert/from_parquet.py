"""Parquet files as a source: a record for each row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..._base.faults import RowFault
from ..._storage.files import File
from ...errors import FeatureError, FormatError
from .source import FileStream, Part, Source, payload_of, stored_numbers

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise ImportError("Parquet needs pyarrow: pip install pyarrow") from None

LIST_KEY = b"torch_tfrecord.feature_list.v1"
"""In a column's metadata: the key of the feature list that it holds, which a context feature may share."""
_BATCH_BYTES = 4 << 20


class ParquetSource(Source):
    has_random_access = False

    def __init__(self, files: Sequence[File], names: Sequence[str] | None, keep_float64: bool | None) -> None:
        self.files, self._names, self._keep_float64 = files, list(names) if names else None, keep_float64
        counts, self.size, doubles = [], 0, set()
        for file in files:
            with _opened(file) as parquet:
                metadata, schema = parquet.metadata, parquet.schema_arrow
            if unknown := [name for name in names or () if name not in schema.names]:
                raise ValueError(f"{file.name} has no columns {unknown}; it has {schema.names}")
            if len(set(schema.names)) < len(schema.names):
                raise FormatError(f"{file.name}: expected columns with distinct names, found {schema.names}")
            for name in names or schema.names:
                for key, kind in _leaf_types(file, name, schema.field(name).type):
                    doubles |= {key} if pa.types.is_float64(kind) and not keep_float64 else set()
            counts.append(metadata.num_rows)
            stored = sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
            self.size += stored + 20 * metadata.num_rows * len(names or schema.names)
        self._firsts = np.cumsum([0, *counts])
        self.count = int(self._firsts[-1])

    def part(self, ids: np.ndarray) -> Part:
        start, stop = (int(ids[0]), int(ids[-1]) + 1) if len(ids) else (0, 0)
        runs = [
            (file, max(start, first) - first, min(stop, end) - first)
            for file, (first, end) in zip(self.files, pairwise(self._firsts.tolist()))
            if max(start, first) < min(stop, end)
        ]
        return partial(_payloads, runs, self._names, self._keep_float64)

    def locate(self, record_id: int) -> str:
        number = int(self._firsts.searchsorted(record_id, "right")) - 1
        return f"{self.files[number].name}: row {record_id - self._firsts[number]}"


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    try:
        with pq.ParquetFile(
            FileStream(file), buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        ) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # The system's, not pyarrow's word for bad data.
            raise
        raise FormatError(f"{file.name}: not a sound Parquet file: {error}") from None


def _is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_text(kind: Any) -> bool:
    return "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]


def _leaf_types(file: File, key: str, kind: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaf_types(file, key, kind.storage_type)
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from _leaf_types(file, f"{key}/{field.name}", field.type)
    elif _is_list(kind) or pa.types.is_dictionary(kind):
        yield from _leaf_types(file, key, kind.value_type)
    elif pa.types.is_primitive(kind) or pa.types.is_null(kind) or _is_text(kind):
        yield key, kind
    else:
        raise FormatError(
            f"{file.name}: column {key!r}: an Example cannot hold {kind}; choose with features="
        )


def _payloads(
    runs: list[tuple[File, int, int]], names: list[str] | None, keep_float64: bool | None
) -> Iterator[bytes]:
    done = 0
    for batch in (batch for run in runs for batch in _batches(*run, names)):
        features: dict[str, list[Any]] = {}
        lists: dict[str, list[Any]] = {}
        try:
            for field, column in zip(batch.schema, batch.columns):
                name = (field.metadata or {}).get(LIST_KEY, field.name.encode()).decode()
                for key, rows, is_list in _leaves(name, column, [], keep_float64):
                    if (lists if is_list else features).setdefault(key, rows) is not rows:
                        raise RowFault(
                            0, FeatureError(f"feature {key!r}: expected the key once, found it twice")
                        )
        except RowFault as fault:
            raise RowFault(done + fault.row, fault.error) from None
        for row in range(len(batch)):
            steps = {key: rows[row] for key, rows in lists.items()}
            yield payload_of({key: rows[row] for key, rows in features.items()}, steps or None)
        done += len(batch)


def _batches(file: File, start: int, stop: int, names: list[str] | None) -> Iterator[Any]:
    with _opened(file) as parquet:
        first = 0
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            at, first = first, first + group.num_rows
            if first <= start:
                continue
            size = max(1, min(1024, _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)))
            for batch in parquet.iter_batches(size, [number], names, use_threads=False):
                if at + len(batch) > start:
                    # pyarrow also reads a name with a dot as a path into a struct.
                    yield (batch.select(names) if names else batch)[max(0, start - at) : stop - at]
                at += len(batch)
                if at >= stop:
                    return


def _leaves(
    key: str, array: Any, levels: list[tuple[np.ndarray, np.ndarray, bool]], keep_float64: bool | None
) -> Iterator[tuple[str, list[Any], bool]]:
    """Each key's plain value for every row, and whether it is a feature list.

    `levels` holds the offsets and nulls of the lists around `array`, and whether their size is fixed.
    """
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(key, array.storage, levels, keep_float64)
    elif pa.types.is_dictionary(kind):
        yield from _leaves(key, array.dictionary_decode(), levels, keep_float64)
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten()):
            yield from _leaves(f"{key}/{field.name}", child, levels, keep_float64)
    elif _is_list(kind):
        offsets = np.append(0, array.value_lengths().fill_null(0).to_numpy().cumsum())
        level = (offsets, _nulls(array), pa.types.is_fixed_size_list(kind))
        yield from _leaves(key, array.flatten(), [*levels, level], keep_float64)
    else:
        yield key, *_rows(key, array, levels, keep_float64)


def _rows(
    key: str, array: Any, levels: list[tuple[np.ndarray, np.ndarray, bool]], keep_float64: bool | None
) -> tuple[list[Any], bool]:
    is_list = len(levels) > 1 and not levels[1][2]
    own, *inner = levels[is_list:] or [(np.arange(len(array) + 1), _nulls(array), False)]
    offsets, nulls, _ = own
    for ends, _, is_fixed in inner:
        if not is_fixed:
            raise RowFault(
                0, FeatureError(f"feature {key!r}: expected at most two levels of lists, found more")
            )
        offsets = ends[offsets]
    starts = offsets[levels[0][0]] if is_list else offsets
    if levels and array.null_count:
        row = starts.searchsorted(_nulls(array).argmax(), "right") - 1
        raise RowFault(row, FeatureError(f"feature {key!r}: expected a list without nulls, found one"))
    is_raw = keep_float64 and pa.types.is_float64(array.type)
    if pa.types.is_null(array.type) or _is_text(array.type):
        values: Any = array.to_pylist()
    else:
        if pa.types.is_temporal(array.type):
            array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
        values = array.to_numpy(zero_copy_only=False) if not array.null_count else _without_nulls(array)
        values = values if is_raw else stored_numbers(key, values, keep_float64 is False, starts)
    rows = [values[start:end] for start, end in pairwise(offsets.tolist())]
    rows = [row.astype("<f8").tobytes() for row in rows] if is_raw else rows
    rows = [([] if is_list else None) if is_null else row for row, is_null in zip(rows, nulls.tolist())]
    if is_list:
        bounds = pairwise(levels[0][0].tolist())
        rows = [None if is_null else rows[start:end] for (start, end), is_null in zip(bounds, levels[0][1])]
    return rows, is_list


def _nulls(array: Any) -> np.ndarray:
    return array.is_null().to_numpy(zero_copy_only=False)


def _without_nulls(array: Any) -> np.ndarray:
    """With zeros in their place. pyarrow would make floats of integers."""
    present = array.drop_null().to_numpy(zero_copy_only=False)
    values = np.zeros(len(array), present.dtype)
    values[~_nulls(array)] = present
    return values
