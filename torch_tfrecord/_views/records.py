"""A source's records as views see them: fields by name, their lengths and values, and parts of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from .._base.faults import RowFault, warn
from .._engine.sources.decoders import ExampleDecoder, PayloadDecoder
from .._engine.sources.source import Source
from .._engine.sources.stored import StoredSource
from .._formats.read_ahead import Fetched
from .._order.order import Order
from .._schema.columns import Columns, Groups, nested
from .._schema.field_type import Schema
from .._schema.infer import survey
from .._schema.list_specs import FixedLenFeature, VarLenFeature
from .._schema.parser import Parser
from .._schema.slots import Context, Kind, misfit
from .._storage.array_cache import Table
from ..errors import CorruptRecordError
from .columns import StoredValues, has_other_kind, plain_column, require_kind, with_blanks
from .excerpts import Runs, StoredKey, excerpts
from .fields import Field, fields_of
from .scan import Scanner
from .scan_requests import BAD, Key, Wanted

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


class Lengths(ABC):
    identity: Any
    """Differs whenever any length may."""

    @abstractmethod
    def of(self, ids: np.ndarray) -> Counted:
        """A bad record raises `RowFault`, unless it is to be skipped."""


class Reader(ABC):
    schema: Schema

    @abstractmethod
    def read(self, fetched: Fetched, ids: np.ndarray, runs: Runs | None, keys: np.ndarray | None) -> Columns:
        """Of what the source fetched for these records: the items of `runs`, or else whole fields."""


class Records(ABC):
    source: Source

    @property
    @abstractmethod
    def fields(self) -> list[Field]:
        """Those of the spec."""

    @abstractmethod
    def field(self, name: str | int) -> Field:
        """One of the spec, or else a stored feature."""

    @abstractmethod
    def scan(self, counted: Sequence[Field], in_pieces: Sequence[Field]) -> None:
        """Reads the files once for several calls of `lengths` and `reader` to come."""

    @abstractmethod
    def lengths(self, fields: Sequence[Field]) -> Lengths: ...

    @abstractmethod
    def reader(self, fields: Sequence[Field], *, in_pieces: bool, unseen: tuple[str, ...] = ()) -> Reader:
        """With `in_pieces` it reads no other bytes than those it is asked for, and only then takes `runs`.
        The images that `unseen` names are read only for the fields that follow them."""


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
        axes = [field.axis for field in self.fields]
        extras = tuple(axis.counted for axis in axes if axis.varies and isinstance(axis.counted, Key))
        values = tuple(
            Key(slot.key, slot.is_list, axis.varies, slot.kind)
            for field, axis in zip(self.fields, axes)
            for slot in field.slots
        )
        numbers = tuple(np.flatnonzero(is_used).tolist())
        self._scanner = Scanner(self._store, self._lenient, numbers, extras, values)

    @property
    def fields(self) -> list[Field]:
        return fields_of(self.source.attributes["features"] or {})

    def field(self, name: str | int) -> Field:
        if not isinstance(name, str):
            raise TypeError(f"expected a field's name, found {name!r}")
        return next((field for field in self.fields if field.name == name), None) or self._stored(name)[0]

    def _stored(self, name: str) -> tuple[Field, Any]:
        """A stored feature as a sequence, and the spec that a sample of the records suggests for it."""
        spec = survey(self._store, [name], lenient=self._lenient).features()[name]
        return Field((name,), VarLenFeature(spec.dtype) if isinstance(spec, FixedLenFeature) else spec), spec

    def measured(self, name: str | int) -> Field:
        """The field whose length `lengths` gives. A stored feature of one string is no list of them."""
        if not isinstance(name, str) or any(field.name == name for field in self.fields):
            return self.field(name)
        field, suggested = self._stored(name)
        return single if (single := replace(field, spec=suggested)).axis.is_text else field

    def scan(self, counted: Sequence[Field], in_pieces: Sequence[Field]) -> None:
        self._scanner.tables([*(field.axis.counted for field in counted), *_piece_requests(in_pieces)])

    def lengths(self, fields: Sequence[Field]) -> Lengths:
        tables = self._scanner.tables([field.axis.counted for field in fields])
        for field, table in zip(fields, tables):
            self._require_key(field, table["kinds"])
        return _ScannedLengths(fields, tables, self._lenient)

    def _require_key(self, field: Field, kinds: np.ndarray) -> None:
        """A misspelt key would make every record empty."""
        if isinstance(self.source.decoder, ExampleDecoder) and not (kinds[:64].any() or kinds[:].any()):
            self.source.decoder.key_search.require(field.slots[0])

    def reader(self, fields: Sequence[Field], *, in_pieces: bool, unseen: tuple[str, ...] = ()) -> Reader:
        decoder = self.source.decoder
        context = decoder.context if isinstance(decoder, ExampleDecoder) else Context(self._store.limits)
        parser = Parser(nested({field.path: field.spec for field in fields}), unseen=unseen)
        if not in_pieces:
            return _Reader(parser, context, None)
        widths = {
            (slot.key, slot.is_list): width
            for field in fields
            for slot, width in zip(
                field.slots, field.axis.widths if field.axis.part_spec else [0] * len(field.slots)
            )
        }
        tables = self._scanner.tables([Key(*key, pieces=True) for key in widths])
        keys = [StoredKey(*key, width, table) for (key, width), table in zip(widths.items(), tables)]
        return _Reader(parser, context, keys)

    def column(self, name: str, ids: np.ndarray | None) -> np.ndarray | Groups:
        """For these records, or for all."""
        is_in_spec = any(field.name == name for field in self.fields)
        field, suggested = (self.field(name), None) if is_in_spec else self._stored(name)
        limits = self._store.limits
        requests = [Key(slot.key, slot.is_list, values=slot.kind) for slot in field.slots]
        if field.spec._type.role == "image":
            raise TypeError(f"{name!r} holds images, which are too large for a column; iterate over them")
        arrays = [table.load() for table in self._scanner.tables(requests, writable=True)]
        self._require_key(field, arrays[0]["kinds"])
        rows = slice(None) if ids is None else ids
        if isinstance(suggested, FixedLenFeature):
            counts = arrays[0]["counts"][rows][arrays[0]["kinds"][rows] < BAD]
            field = replace(field, spec=suggested) if (counts == np.prod(suggested.shape)).all() else field
        values = StoredValues(field, arrays, limits)
        if self._lenient:
            ids = np.arange(self.source.count) if ids is None else ids
            warn_of_blanks(self.source, name, ids[~(fits := values.fitting(ids))])
            return with_blanks(plain_column(values.decoded(ids[fits]), field.spec._type), fits)
        try:
            return plain_column(values.decoded(ids), field.spec._type)
        except RowFault as fault:
            raise fault.located(
                self.source.locate(fault.row if ids is None else int(ids[fault.row]))
            ) from None


def warn_of_blanks(source: Source, name: str, ids: np.ndarray) -> None:
    if len(ids):
        where = source.locate(int(ids[0]))
        warn(f"{name!r} counts as empty in {len(ids):,} bad records. The first is {where}")


def skipped_error(source: Source, record_id: int) -> Exception:
    return CorruptRecordError(f"{source.locate(record_id)}: it is damaged, or does not fit the spec")


def _piece_requests(fields: Sequence[Field]) -> list[Wanted]:
    return [Key(slot.key, slot.is_list, pieces=True) for field in fields for slot in field.slots]


class _ScannedLengths(Lengths):
    def __init__(self, fields: Sequence[Field], tables: list[Table], lenient: bool) -> None:
        self._fields, self._tables, self._lenient = fields, tables, lenient
        self._kinds = [_counted_kind(field) for field in fields]
        self.identity = [(t.stamp, f.axis.width, kind) for t, f, kind in zip(tables, fields, self._kinds)]

    def of(self, ids: np.ndarray) -> Counted:
        lengths, is_bad = np.empty((len(ids), len(self._fields)), np.int64), np.zeros(len(ids), bool)
        for number, (field, table, kind) in enumerate(zip(self._fields, self._tables, self._kinds)):
            kinds, counts, width = table["kinds"].take(ids), table["counts"].take(ids), field.axis.width
            lengths[:, number] = counts if width == 1 else counts // width
            faults = kinds >= BAD if kind is None else (kinds >= BAD) | has_other_kind(kind, kinds)
            is_bad |= faults if width == 1 else faults | (counts % width != 0)
            expected = f"a multiple of {width} values"
            if field.axis.is_text:
                lengths[:, number], expected = _text_sizes(field, table, ids), "1 value"
                is_bad |= (counts > 1) | (lengths[:, number] < 0)
            if is_bad.any() and not self._lenient:
                try:
                    if kind:
                        require_kind(kind, kinds)
                    raise misfit(int(is_bad.argmax()), expected, counts[is_bad.argmax()])
                except RowFault as fault:
                    raise RowFault(fault.row, fault.located(f"feature {field.name!r}")) from None
        if is_bad.any():
            lengths[is_bad] = 0
        return Counted(lengths, is_bad)


def _counted_kind(field: Field) -> Kind | None:
    """The kind of list that the counted key must hold. None where the spec itself did the counting."""
    counted = field.axis.counted
    return (
        next(slot.kind for slot in field.slots if slot.key == counted.key)
        if isinstance(counted, Key)
        else None
    )


def _text_sizes(field: Field, table: Table, ids: np.ndarray) -> np.ndarray:
    """The bytes of each record's one string, or of the default. -1 where there is neither."""
    default = np.array(getattr(field.spec, "default_value", None), object).item()
    sizes = np.full(len(ids), -1 if default is None else text_size(default))
    is_stored = table["counts"].take(ids) > 0
    stored = table["pieces"].take(3 * table["piece_offsets"].take(ids[is_stored]) + 1).astype(np.int64)
    # A piece begins with a tag and the string's length, which takes a byte for every seven bits.
    sizes[is_stored] = stored - 2 - sum(stored >= (1 << 7 * extra) + extra + 2 for extra in range(1, 5))
    return sizes


def text_size(text: str | bytes) -> int:
    return len(text.encode() if isinstance(text, str) else text)


class _Reader(Reader):
    def __init__(self, parser: Parser, context: Context, keys: list[StoredKey] | None) -> None:
        self._parser, self._context, self._keys = parser, context, keys
        self.schema = parser.schema

    def read(self, fetched: Fetched, ids: np.ndarray, runs: Runs | None, keys: np.ndarray | None) -> Columns:
        frames = fetched if self._keys is None else excerpts(fetched, ids, self._keys, runs)
        return self._parser.parse(frames, replace(self._context, keys=keys))
