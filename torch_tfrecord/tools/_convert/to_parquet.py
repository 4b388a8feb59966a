"""Parquet files as a target. Every record is read first, so that all the files share one schema."""

from dataclasses import dataclass, field
from functools import partial

from ..._base.limits import Limits
from ..._formats.format import Progress
from ..._schema.portable import kind_and_values
from ..._storage.places import Storage
from ...errors import FeatureError
from .._examples import Example, KeyStats, Stats, list_name
from .from_parquet import LIST_KEY, pa, pq
from .source import Shard, Survey, Target

_GROUP_BYTES = 16 << 20
_BYTES_PER_OBJECT = 32


@dataclass
class ParquetTarget(Target):
    limits: Limits
    _columns: list[tuple[str, bool, pa.Field]] = field(default_factory=list, repr=False)
    """Each one's key, whether that is a feature list's, and its Arrow field."""

    def prepare(self, survey: Survey) -> None:
        stats = Stats(self.limits)
        for part in survey(partial(_stats_of, self.limits)):
            stats.merge(part)
        if not stats.keys:
            raise FeatureError("expected features to make columns of, found none")
        taken = {key for key, is_list in stats.keys if not is_list}
        for (key, is_list), seen in sorted(stats.keys.items()):
            kind = _type_of(key, seen)
            if is_list:
                taken.add(name := list_name(key, taken))
                column = pa.field(name, pa.list_(pa.list_(kind)), metadata={LIST_KEY: key})
            else:
                column = pa.field(key, kind if seen.lengths <= {1} else pa.list_(kind))
            self._columns.append((key, is_list, column))

    def write(self, shard: Shard, storage: Storage, progress: Progress) -> None:
        schema = pa.schema([column for _, _, column in self._columns])
        plan = [(key, is_list, pa.types.is_list(column.type)) for key, is_list, column in self._columns]
        with (
            storage.writing(shard.path) as stream,
            pq.ParquetWriter(stream, schema, write_page_checksum=True) as writer,
        ):
            rows, size = [], 0
            for row, row_size in shard.map(progress, partial(_row, plan)):
                rows.append(row)
                size += row_size
                if size > _GROUP_BYTES:
                    writer.write_table(_table(rows, schema))
                    rows, size = [], 0
            if rows:
                writer.write_table(_table(rows, schema))


def _stats_of(limits: Limits, shard: Shard, progress: Progress) -> Stats:
    stats = Stats(limits)
    for _ in shard.map(progress, stats.add):
        pass
    return stats


def _type_of(key: str, seen: KeyStats) -> pa.DataType:
    match seen.kind_names:
        case []:
            return pa.null()
        case ["int64"]:
            return pa.int64()
        case ["float"]:
            return pa.float32()
        case ["bytes"]:
            return pa.string() if seen.contents.keys() == {"text"} else pa.binary()
        case ["float", "int64"] if max(-seen.low, seen.high) <= 2**53:
            return pa.float64()
    raise FeatureError(f"feature {key!r}: expected values that fit one column, found {seen.kind_names}")


def _row(plan: list[tuple[str, bool, bool]], example: Example) -> tuple[list[object], int]:
    """And about the memory that it takes."""
    row, size = list[object](), 0
    for key, is_list, is_long in plan:
        found, steps = (example.lists if is_list else example.features).get(key), []
        for feature in () if found is None else found.feature if is_list else (found,):
            kind, values = kind_and_values(feature)
            steps.append(values[:] if kind else None)
            size += _BYTES_PER_OBJECT * len(values) + (sum(map(len, values)) if kind == "bytes_list" else 0)
        value = None if found is None else steps if is_list else steps[0]
        row.append(value if is_long or value is None else value[0])
    return row, size + _BYTES_PER_OBJECT * len(row)


def _table(rows: list[list[object]], schema: pa.Schema) -> pa.Table:
    return pa.table(
        [pa.array(values, column.type) for values, column in zip(zip(*rows), schema)], schema=schema
    )
