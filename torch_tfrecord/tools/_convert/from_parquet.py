"""Parquet files as a source: a record for each row.

They are one table, as `pyarrow.dataset` reads them: with one schema, and with the columns that are only in
the names of `key=value` folders. pandas adds an index that is only in the metadata. The files themselves are
read through our own storage, which has the user's options and retries.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from urllib.parse import unquote

import numpy as np

from ..._base.faults import RowFault
from ..._schema.encode import Plain
from ..._storage.files import File
from ..._storage.names import is_url, without_secrets
from ..._storage.splits import shared_length
from ...errors import FeatureError, FormatError
from .._kinds import Found
from .source import FileStream, Part, Source, payload_of, stored_numbers

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise ImportError("Parquet needs pyarrow: pip install pyarrow") from None

LIST_KEY = b"torch_tfrecord.feature_list.v1"
"""In a column's metadata: the key of the feature list that it holds, which a context feature may share."""
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class _Fragment:
    """One file of the table."""

    file: File
    partition: dict[str, pa.Scalar]
    index: dict[str, range]


class ParquetSource(Source):
    has_random_access = False

    def __init__(self, found: Found, names: Sequence[str] | None, keep_float64: bool | None) -> None:
        self.files = [
            file
            for selection in found.selections
            for file in selection.files
            # Spark and Dask leave `_metadata`, which lists the rows of all the other files again.
            if selection.kind == "file" or not os.path.basename(file.name).startswith("_")
        ]
        self._keep_float64, self.size, schemas, counts = keep_float64, 0, [], []
        for file in self.files:
            with _opened(file) as parquet:
                metadata, schema = parquet.metadata, parquet.schema_arrow
            if len(set(schema.names)) < len(schema.names):
                raise FormatError(f"{file.name}: expected columns with distinct names, found {schema.names}")
            schemas.append(schema)
            counts.append(metadata.num_rows)
            stored = sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
            self.size += stored + 20 * metadata.num_rows * len(names or schema.names)
        self._firsts = np.cumsum([0, *counts])
        self.count = int(self._firsts[-1])
        partitions = _partitions(found, self.files)
        indexes = [
            _range_index(schema, range(*ends), None if any(partitions) else self.count)
            for schema, ends in zip(schemas, pairwise(self._firsts.tolist()))
        ]
        self._fragments = list(map(_Fragment, self.files, partitions, indexes))
        self._schema = _one_schema(self._fragments, schemas, names)
        self.details = self._schema.names

    def part(self, ids: np.ndarray) -> Part:
        start, stop = (int(ids[0]), int(ids[-1]) + 1) if len(ids) else (0, 0)
        runs = [
            (fragment, max(start, first) - first, min(stop, end) - first)
            for fragment, (first, end) in zip(self._fragments, pairwise(self._firsts.tolist()))
            if max(start, first) < min(stop, end)
        ]
        return partial(_payloads, runs, self._schema, self._keep_float64)

    def locate(self, record_id: int) -> str:
        number = int(self._firsts.searchsorted(record_id, "right")) - 1
        return f"{self.files[number].name}: row {record_id - self._firsts[number]}"


def _partitions(found: Found, files: Sequence[File]) -> list[dict[str, pa.Scalar]]:
    """The values in each file's `key=value` folders, below the folder that was named."""
    folders = [file.name.replace(os.sep, "/").split("/")[:-1] for file in files]
    roots = []
    for selection in found.selections:
        path = without_secrets(selection.path) if is_url(selection.path) else os.path.abspath(selection.path)
        path = path.replace(os.sep, "/").rstrip("/")
        fixed = re.split(r"[*?[]", path)[0] if selection.kind == "glob" else path
        roots.append(fixed.split("/")[: None if selection.kind == "folder" else -1])
    depth = shared_length([*roots, *folders])
    pairs = ([part.partition("=") for part in each[depth:] if "=" in part] for each in folders)
    texts = [{unquote(key): unquote(value) for key, _, value in each} for each in pairs]
    columns = {}
    for key in dict.fromkeys(key for each in texts for key in each):
        values = [each.get(key) for each in texts]
        columns[key] = pa.array(
            [None if value == _NULL_PARTITION else value for value in values], pa.string()
        )
        with suppress(pa.ArrowInvalid):
            columns[key] = columns[key].cast(pa.int32())
    return [{key: column[number] for key, column in columns.items()} for number in range(len(files))]


def _range_index(schema: pa.Schema, rows: range, total: int | None) -> dict[str, range]:
    """pandas keeps evenly spaced ids in the metadata: those of this file's rows, or of all `total`."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") is not None:
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) in (len(rows), total):
                return {str(index["name"]): ids if len(ids) == len(rows) else ids[rows.start : rows.stop]}
    return {}


def _one_schema(
    fragments: list[_Fragment], schemas: list[pa.Schema], names: Sequence[str] | None
) -> pa.Schema:
    """Of the chosen columns. Each has a type that holds its values in every file."""
    joined, present = pa.schema([]), dict[str, None]()
    for fragment, schema in zip(fragments, schemas):
        fields = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in schema]
        added = {name: pa.int64() for name in fragment.index} | {
            k: v.type for k, v in fragment.partition.items()
        }
        fields += [pa.field(name, kind) for name, kind in added.items() if name not in schema.names]
        present |= dict.fromkeys(field.name for field in fields)
        chosen = [field for field in fields if not names or field.name in names]
        for field in chosen:
            _require_storable(fragment.file, field.name, field.type)
        try:
            joined = pa.unify_schemas([joined, pa.schema(chosen)], promote_options="permissive")
        except pa.ArrowException as error:
            raise FormatError(
                f"{fragment.file.name}: expected the column types of the files before it: {error}; "
                "choose with features="
            ) from None
    if unknown := [name for name in names or () if name not in present]:
        raise ValueError(f"{fragments[0].file.name} has no columns {unknown}; it has {list(present)}")
    return pa.schema([joined.field(name) for name in dict.fromkeys(names)]) if names else joined


@contextmanager
def _opened(file: File) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(
            FileStream(file), buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        ) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # The system's, not pyarrow's word for bad data.
            raise
        raise FormatError(f"{file.name}: not a sound Parquet file: {error}") from None


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_text(kind: pa.DataType) -> bool:
    return "string" in str(kind).partition("<")[0] or "binary" in str(kind).partition("<")[0]


def _require_storable(file: File, key: str, kind: pa.DataType) -> None:
    if isinstance(kind, pa.BaseExtensionType):
        _require_storable(file, key, kind.storage_type)
    elif pa.types.is_struct(kind):
        for field in kind:
            _require_storable(file, f"{key}/{field.name}", field.type)
    elif _is_list(kind) or pa.types.is_dictionary(kind):
        _require_storable(file, key, kind.value_type)
    elif not (pa.types.is_primitive(kind) or pa.types.is_null(kind) or _is_text(kind)):
        raise FormatError(
            f"{file.name}: column {key!r}: an Example cannot hold {kind}; choose with features="
        )


def _payloads(
    runs: list[tuple[_Fragment, int, int]], schema: pa.Schema, keep_float64: bool | None
) -> Iterator[bytes]:
    done = 0
    for batch in (batch for run in runs for batch in _batches(*run, schema)):
        features: dict[str, list[Plain]] = {}
        lists: dict[str, list[Plain]] = {}
        try:
            for field, column in zip(schema, batch.columns):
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


def _batches(fragment: _Fragment, start: int, stop: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """These rows of a file, with all the table's columns."""
    with _opened(fragment.file) as parquet:
        first, names = 0, [name for name in schema.names if name in parquet.schema_arrow.names]
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            at, first = first, first + group.num_rows
            if first <= start:
                continue
            size = max(1, min(1024, _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)))
            for batch in parquet.iter_batches(size, [number], names, use_threads=False):
                if rows := range(max(at, start), min(at + len(batch), stop)):
                    own = batch[rows.start - at : rows.stop - at]
                    yield pa.record_batch([_column(fragment, own, rows, f) for f in schema], schema.names)
                at += len(batch)
                if at >= stop:
                    return


def _column(fragment: _Fragment, batch: pa.RecordBatch, rows: range, field: pa.Field) -> pa.Array:
    if field.name in batch.schema.names:
        column = batch[field.name]
    elif field.name in fragment.index:
        column = pa.array(fragment.index[field.name][rows.start : rows.stop], pa.int64())
    elif field.name in fragment.partition:
        column = pa.repeat(fragment.partition[field.name], len(rows))
    else:
        return pa.nulls(len(rows))
    try:
        return column if column.type == field.type else column.cast(field.type)
    except pa.ArrowException as error:
        raise FormatError(
            f"{fragment.file.name}: column {field.name!r}: expected values that fit the other files' "
            f"{field.type}: {error}"
        ) from None


def _leaves(
    key: str, array: pa.Array, levels: list[tuple[np.ndarray, np.ndarray, bool]], keep_float64: bool | None
) -> Iterator[tuple[str, list[Plain], bool]]:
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
    key: str, array: pa.Array, levels: list[tuple[np.ndarray, np.ndarray, bool]], keep_float64: bool | None
) -> tuple[list[Plain], bool]:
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
        values: Plain = array.to_pylist()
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


def _nulls(array: pa.Array) -> np.ndarray:
    return array.is_null().to_numpy(zero_copy_only=False)


def _without_nulls(array: pa.Array) -> np.ndarray:
    """With zeros in their place. pyarrow would make floats of integers."""
    present = array.drop_null().to_numpy(zero_copy_only=False)
    values = np.zeros(len(array), present.dtype)
    values[~_nulls(array)] = present
    return values
