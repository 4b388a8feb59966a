"""The records of a concatenation, as windows and packs see them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from .._base.faults import RowFault
from .._schema.columns import Columns, joined, taken
from .._schema.spec import is_same, shortened
from ..errors import FeatureError
from .composite import Parts
from .concatenation import Concatenation
from .excerpts import Runs
from .fields import Field
from .records import Counted, Lengths, Reader, Records


class JoinedRecords(Records):
    source: Concatenation

    def __init__(self, source: Concatenation, parts: list[Records]) -> None:
        self.source, self._parts = source, parts

    @property
    def fields(self) -> list[Field]:
        _require_one([part.fields for part in self._parts])
        return self._parts[0].fields

    def field(self, name: str | int) -> Field:
        fields = [part.field(name) for part in self._parts]
        _require_one([[field] for field in fields])
        return fields[0]

    def scan(self, counted: Sequence[Field], in_pieces: Sequence[Field]) -> None:
        for part in self._parts:
            part.scan(counted, in_pieces)

    def lengths(self, fields: Sequence[Field]) -> Lengths:
        return _JoinedLengths(self.source, [part.lengths(fields) for part in self._parts], len(fields))

    def reader(self, fields: Sequence[Field], *, in_pieces: bool, unseen: tuple[str, ...] = ()) -> Reader:
        return _JoinedReader(
            [part.reader(fields, in_pieces=in_pieces, unseen=unseen) for part in self._parts]
        )


def _require_one(parts: list[list[Field]]) -> None:
    first, *others = ({field.name: field.spec for field in fields} for fields in parts)
    for other in others:
        for name in first | other:
            if not is_same(first.get(name), other.get(name)):
                found = " and ".join(
                    shortened(own[name]) if name in own else "none" for own in (first, other)
                )
                raise FeatureError(
                    f"feature {name!r}: expected one spec in all concatenated datasets, found {found}; "
                    "use with_features, or make the windows or packs of each before concatenate"
                )


@contextmanager
def _rows_at(places: np.ndarray) -> Iterator[None]:
    """Turns a fault's row in a part into its row in the whole."""
    try:
        yield
    except RowFault as fault:
        raise RowFault(places[fault.row], fault.error) from None


class _JoinedLengths(Lengths):
    def __init__(self, source: Concatenation, parts: list[Lengths], width: int) -> None:
        self._source, self._parts, self._width = source, parts, width
        self.identity = [part.identity for part in parts]

    def of(self, ids: np.ndarray) -> Counted:
        found = Counted(np.empty((len(ids), self._width), np.int64), np.empty(len(ids), bool))
        owners, own_ids = self._source.origins(ids)
        for owner in np.unique(owners).tolist():
            with _rows_at(places := np.flatnonzero(owners == owner)):
                found.lengths[places], found.is_bad[places] = self._parts[owner].of(own_ids[places])
        return found


class _JoinedReader(Reader):
    def __init__(self, parts: list[Reader]) -> None:
        self._parts, self.schema = parts, parts[0].schema

    def read(self, fetched: Parts, ids: np.ndarray, runs: Runs | None, keys: np.ndarray | None) -> Columns:
        columns = []
        for owner in np.unique(fetched.owners).tolist():
            places = np.flatnonzero(is_own := fetched.owners == owner)
            (own_ids, records), rows, own_runs = fetched.parts[owner], fetched.rows[places], None
            if runs:
                kept = is_own[runs.rows]
                own_runs = Runs(places.searchsorted(runs.rows[kept]), runs.starts[kept], runs.counts[kept])
            with _rows_at(places):
                own_keys = None if keys is None else keys[places]
                columns.append(self._parts[owner].read(records[rows], own_ids[rows], own_runs, own_keys))
        return taken(joined(columns), fetched.owners.argsort(kind="stable").argsort())
