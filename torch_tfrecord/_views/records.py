"""A source's records as views see them: fields by name, their lengths and values, and parts of them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, TypeGuard

import numpy as np

from .._base.faults import RowFault, warn
from .._batching.trees import leaf_paths
from .._engine.sources.decoders import ExampleDecoder, PayloadDecoder
from .._engine.sources.source import Source
from .._engine.sources.stored import StoredSource
from .._formats.read_ahead import Fetched
from .._order.order import Order
from .._order.runs import expanded, offsets_from
from .._schema.columns import Columns, Groups, as_groups, nested, taken
from .._schema.field_type import FieldType, Schema
from .._schema.infer import survey
from .._schema.list_specs import FixedLenFeature, VarLenFeature
from .._schema.parser import Parser
from .._schema.slots import Context, Kind, about, misfit
from .columns import Compact, StoredValues, Texts, compact, listed, type_of, with_blanks
from .excerpts import Runs, StoredKey, excerpts
from .fields import Field, InMemory, fields_of
from .scan import Scanned, Scanner
from .scan_requests import BAD, Key, has_other_kind, require_kind

CHUNK = 1 << 16


def id_chunks(order: Order) -> Iterator[np.ndarray]:
    """The ids of an unshuffled order, a part at a time. There is always one part."""
    for start in range(0, max(1, order.size), CHUNK):
        yield order.ids(np.arange(start, min(start + CHUNK, order.size)), 0)


class Counted(NamedTuple):
    lengths: np.ndarray
    """int64, with a row for each record and a column for each field."""
    is_bad: np.ndarray
    """The records to skip, whose lengths are 0."""


class Lengths(NamedTuple):
    identity: object
    """Differs whenever any length may."""
    of: Callable[[np.ndarray], Counted]
    """For some ids. A bad record raises `RowFault`, unless it is to be skipped."""


class Reader(NamedTuple):
    schema: Schema
    read: Callable[[Fetched, np.ndarray, Runs | None, np.ndarray | None], Columns]
    """Takes what the source fetched, the ids, the items to read or None for all, and the random keys."""


class Records(ABC):
    source: Source

    @property
    @abstractmethod
    def fields(self) -> dict[str, Field]:
        """Those of a sample, by name."""

    @abstractmethod
    def field(self, name: str, *, to_measure: bool = False) -> Field:
        """One of `fields`, or else a stored feature as a list. `to_measure` leaves a single string one."""

    def scan(self, counted: Sequence[Field], in_pieces: Sequence[Field]) -> None:  # noqa: B027
        """Reads the files once for several calls of `lengths` and `reader` to come."""

    @abstractmethod
    def column(self, name: str, ids: np.ndarray | None) -> Compact:
        """For these records, or for all. The caller may keep it."""

    @abstractmethod
    def lengths(self, fields: Sequence[Field]) -> Lengths: ...

    @abstractmethod
    def reader(self, fields: Sequence[Field], *, in_pieces: bool, unseen: tuple[str, ...] = ()) -> Reader:
        """With `in_pieces` it reads no other bytes than those it is asked for, and only then takes runs.
        The images that `unseen` names are read only for the fields that follow them."""


class RecordsInMemory(Records):
    """Of a source that has its columns without a scan."""

    def __init__(self, source: Source, whole: Callable[[str], Compact] | None = None) -> None:
        """`whole` gives a column with no copy, where the source can."""
        self.source, self._whole = source, whole or self._copied
        self._copies: dict[str, Compact] = {}

    def _copied(self, name: str) -> Compact:
        if name not in self._copies:
            self._copies[name] = self.column(name, None)
        return self._copies[name]

    @cached_property
    def fields(self) -> dict[str, Field]:
        if not isinstance(self.source.schema, dict):
            raise TypeError("windows needs files of Examples or SequenceExamples, or a dict of arrays")
        return {"/".join(path): Field(path, InMemory(own)) for path, own in leaf_paths(self.source.schema)}

    def field(self, name: str, *, to_measure: bool = False) -> Field:
        known = self.fields if isinstance(self.source.schema, dict) else {}
        return known.get(name) or Field((name,), InMemory(type_of(self._whole(name))))

    def column(self, name: str, ids: np.ndarray | None) -> Compact:
        found = self.source.column(name, np.arange(self.source.count) if ids is None else ids)
        return compact(found, FieldType(None)) if isinstance(found, list) else found

    def lengths(self, fields: Sequence[Field]) -> Lengths:
        counted = partial(self._counted, [field.name for field in fields])
        return Lengths(
            hashlib.sha256(counted(np.arange(self.source.count)).lengths.data).hexdigest(), counted
        )

    def _counted(self, names: list[str], ids: np.ndarray) -> Counted:
        lengths = np.empty((len(ids), len(names)), np.int64)
        for number, column in enumerate(map(self._whole, names)):
            if isinstance(column, Groups):
                lengths[:, number] = column.offsets[ids + 1] - column.offsets[ids]
            elif isinstance(column, Texts):
                lengths[:, number] = column.sizes[ids]
            else:
                lengths[:, number] = (
                    list(map(len, column[ids])) if column.dtype == object else (*column.shape, 1)[1]
                )
        return Counted(lengths, np.zeros(len(ids), bool))

    def reader(self, fields: Sequence[Field], *, in_pieces: bool, unseen: tuple[str, ...] = ()) -> Reader:
        return Reader(nested({field.path: field.spec._type for field in fields}), partial(self._read, fields))

    def _read(
        self, fields: Sequence[Field], fetched: Fetched, ids: np.ndarray, runs: Runs | None, keys: object
    ) -> Columns:
        found = {}
        for field in fields:
            column = self._whole(field.name)
            if runs and field.whole:
                groups = as_groups(column)  # type: ignore[arg-type]
                items = taken(
                    groups.values, expanded(groups.offsets[ids][runs.rows] + runs.starts, runs.counts)
                )
                counts = np.bincount(runs.rows, runs.counts, len(ids)).astype(np.int64)
                found[field.path] = listed(Groups(items, offsets_from(counts)))
            else:
                found[field.path] = listed(taken(column, ids))
        return nested(found)


class ScannedRecords(Records):
    source: StoredSource

    @staticmethod
    def can_scan(source: Source) -> TypeGuard[StoredSource]:
        return isinstance(source, StoredSource) and isinstance(source.decoder, PayloadDecoder)

    def __init__(self, source: StoredSource, order: Order) -> None:
        """Files that `order` takes nothing from are not scanned."""
        self.source, self._lenient = source, bool(source.skip_counters)
        self._store = source.container
        first_ids = self._store.first_ids
        is_used = np.diff(first_ids) > 0
        if order.stages:
            is_seen = np.zeros_like(is_used)
            for ids in id_chunks(order):
                is_seen[first_ids.searchsorted(ids, "right") - 1] = True
                if (is_seen == is_used).all():
                    break
            is_used = is_seen
        fields = self.fields.values()
        axes = [field.axis for field in fields]
        extras = tuple(axis.counted for axis in axes if axis.varies and isinstance(axis.counted, Key))
        values = tuple(
            Key(slot.key, slot.is_list, field.axis.varies, slot.kind)
            for field in fields
            for slot in field.slots
        )
        numbers = tuple(np.flatnonzero(is_used).tolist())
        self._scanner = Scanner(self._store, self._lenient, numbers, extras, values)

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {field.name: field for field in fields_of(self.source.attributes["features"] or {})}

    def field(self, name: str, *, to_measure: bool = False) -> Field:
        if name in self.fields:
            return self.fields[name]
        field = self._suggested(name)
        return field if to_measure and field.axis.is_text else _as_list(field)

    def _suggested(self, name: str) -> Field:
        """A stored feature, with the spec that a sample of the records suggests for it."""
        return Field((name,), survey(self._store, [name], lenient=self._lenient).features()[name])

    def scan(self, counted: Sequence[Field], in_pieces: Sequence[Field]) -> None:
        pieces = [key for field in in_pieces for key, _ in field.piece_requests()]
        self._scanner.scanned([*(field.axis.counted for field in counted), *pieces])

    def lengths(self, fields: Sequence[Field]) -> Lengths:
        tables = self._scanner.scanned([field.axis.counted for field in fields])
        for field, table in zip(fields, tables):
            self._require_key(field, table["kinds"])
        counters = [(field, table, _counted_kind(field)) for field, table in zip(fields, tables)]
        identity = [
            (table.identity, field.axis.width, field.axis.is_text, kind) for field, table, kind in counters
        ]
        return Lengths(identity, partial(_counted, counters, self._lenient))

    def _require_key(self, field: Field, kinds: np.ndarray) -> None:
        """A misspelt key would make every record empty."""
        if isinstance(self.source.decoder, ExampleDecoder) and not (kinds[:64].any() or kinds[:].any()):
            self.source.decoder.key_search.require(field.slots[0])

    def reader(self, fields: Sequence[Field], *, in_pieces: bool, unseen: tuple[str, ...] = ()) -> Reader:
        decoder = self.source.decoder
        context = decoder.context if isinstance(decoder, ExampleDecoder) else Context(self._store.limits)
        parser = Parser(nested({field.path: field.spec for field in fields}), unseen=unseen)
        keys: dict[Key, StoredKey] = {}
        if in_pieces:
            self.scan([], fields)
        for field in fields if in_pieces else ():
            for key, width in field.piece_requests():
                steps = [field.whole.axis.counted] if field.whole and key.is_raw else []
                table, *counted = self._scanner.scanned([key, *steps])
                keys[key] = StoredKey(key, table, width, *counted)
        return Reader(parser.schema, partial(_read, parser, context, list(keys.values())))

    def column(self, name: str, ids: np.ndarray | None) -> Compact:
        suggested = None if name in self.fields else self._suggested(name)
        field = _as_list(suggested) if suggested else self.fields[name]
        if field.spec._type.role == "image":
            raise TypeError(f"{name!r} holds images, which are too large for a column; iterate over them")
        requests = [Key(slot.key, slot.is_list, values=slot.kind) for slot in field.slots]
        arrays = self._scanner.scanned(requests, writable=True)
        self._require_key(field, arrays[0]["kinds"])
        if suggested and isinstance(suggested.spec, FixedLenFeature):
            rows = slice(None) if ids is None else ids
            counts = arrays[0]["counts"][rows][arrays[0]["kinds"][rows] < BAD]
            field = suggested if (counts == np.prod(suggested.spec.shape)).all() else field
        values = StoredValues(field, arrays, self._store.limits)
        if self._lenient:
            ids = np.arange(self.source.count) if ids is None else ids
            warn_of_blanks(self.source, name, ids[~(fits := values.fitting(ids))])
            return with_blanks(values.column(ids[fits]), fits)
        try:
            return values.column(ids)
        except RowFault as fault:
            raise fault.located(
                self.source.locate(fault.row if ids is None else int(ids[fault.row]))
            ) from None


def _as_list(field: Field) -> Field:
    """Records that the sample lacked may have other lengths."""
    return (
        Field(field.path, VarLenFeature(field.spec.dtype))
        if isinstance(field.spec, FixedLenFeature)
        else field
    )


def _read(
    parser: Parser,
    context: Context,
    stored: list[StoredKey],
    fetched: Fetched,
    ids: np.ndarray,
    runs: Runs | None,
    keys: np.ndarray | None,
) -> Columns:
    return parser.parse(
        excerpts(fetched, ids, stored, runs) if stored else fetched, replace(context, keys=keys)
    )


def warn_of_blanks(source: Source, name: str, ids: np.ndarray) -> None:
    if len(ids):
        where = source.locate(int(ids[0]))
        warn(f"{name!r} counts as empty in {len(ids):,} bad records. The first is {where}")


def _counted(counters: list[tuple[Field, Scanned, Kind | None]], lenient: bool, ids: np.ndarray) -> Counted:
    lengths, is_bad = np.empty((len(ids), len(counters)), np.int64), np.zeros(len(ids), bool)
    for number, (field, table, kind) in enumerate(counters):
        kinds, counts, width = table["kinds"].take(ids), table["counts"].take(ids), field.axis.width
        lengths[:, number] = counts if width == 1 else counts // width
        faults = kinds >= BAD if kind is None else (kinds >= BAD) | has_other_kind(kind, kinds)
        is_bad |= faults if width == 1 else faults | (counts % width != 0)
        if field.axis.is_text:
            lengths[:, number] = _text_sizes(field, table, ids)
            is_bad |= (counts > 1) | (lengths[:, number] < 0)
        if is_bad.any() and not lenient:
            try:
                if kind:
                    require_kind(kind, kinds)
                expected = "1 value" if field.axis.is_text else f"a multiple of {width} values"
                raise misfit(int(is_bad.argmax()), expected, counts[is_bad.argmax()])
            except RowFault as fault:
                raise about(field.name, fault) from None
    if is_bad.any():
        lengths[is_bad] = 0
    return Counted(lengths, is_bad)


def _counted_kind(field: Field) -> Kind | None:
    """The kind of list that the counted key must hold. None where the spec itself did the counting."""
    if not isinstance(counted := field.axis.counted, Key):
        return None
    return next(slot.kind for slot in field.slots if slot.key == counted.key)


def _text_sizes(field: Field, table: Scanned, ids: np.ndarray) -> np.ndarray:
    """The bytes of each record's one string, or of the default. -1 where there is neither."""
    default = np.array(getattr(field.spec, "default_value", None), object).item()
    sizes = np.full(len(ids), -1 if default is None else Texts.of([default], False).sizes[0])
    is_stored = table["counts"].take(ids) > 0
    stored = table["pieces"].take(3 * table["piece_offsets"].take(ids[is_stored]) + 1).astype(np.int64)
    # A piece begins with a tag and the string's length, which takes a byte for every seven bits.
    sizes[is_stored] = stored - 2 - sum(stored >= (1 << 7 * extra) + extra + 2 for extra in range(1, 5))
    return sizes
