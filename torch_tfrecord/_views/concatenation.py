"""Several datasets, one after the other, and their records as views see them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from .._base.faults import RowFault
from .._engine.plan.plan import Plan
from .._order.chain import Chain
from .._order.order import Order
from .._order.runs import offsets_from
from .._order.stages import Pick
from .._schema.columns import Columns, joined, taken
from .._schema.spec import FeatureChoice, is_same, shortened
from ..errors import FeatureError
from .columns import Compact, concatenated
from .composite import Composite, Parts
from .excerpts import Runs
from .fields import Field
from .records import Counted, Lengths, Reader, Records

_BLOCK_BYTES = 1 << 20


class Concatenation(Composite):
    """Its records are all those of each part's source in turn. `order` picks those that the parts hold."""

    def __init__(self, plans: list[Plan]) -> None:
        super().__init__(plans)
        sources = [plan.source for plan in plans]
        self.first_ids = offsets_from(np.array([source.count for source in sources]))
        self.count = int(self.first_ids[-1])
        self.can_split_blocks = all(source.can_split_blocks for source in sources)
        if any(source.block_starts is not None for source in sources):
            starts = [
                np.arange(0, source.count, max(1, _BLOCK_BYTES // source.record_bytes))
                if source.block_starts is None
                else source.block_starts
                for source in sources
            ]
            self.block_starts = np.unique(
                np.concatenate([self.first_ids, *(own + first for own, first in zip(starts, self.first_ids))])
            )
        attributes = [source.attributes for source in sources]
        self.attributes = {
            name: value
            for name, value in attributes[0].items()
            if all(name in own and is_same(own[name], value) for own in attributes)
        }
        if all("files" in own for own in attributes):
            self.attributes["files"] = list({name: None for own in attributes for name in own["files"]})

    @property
    def order(self) -> Order:
        orders = [plan.order for plan in self.plans]
        stages = (Chain(orders),) if any(order.stages for order in orders) else ()
        return Order(self.count, self.block_starts, stages)

    def with_parts(self, change: Callable[[Plan], Plan]) -> "Concatenation":
        return Concatenation(list(map(change, self.plans)))

    def origins(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        owners = self.first_ids.searchsorted(ids, "right") - 1
        return owners, ids - self.first_ids[owners]

    def parts_under(self, order: Order) -> list[Plan]:
        """Each part with only the records that `order` takes from it."""
        if order.signature() == self.order.signature():
            return self.plans
        owners, ids = self.origins(order.ids(np.arange(order.size), 0))
        return [
            replace(plan, order=Plan.of(plan.source).order.then(Pick(ids[owners == owner])))
            for owner, plan in enumerate(self.plans)
        ]

    def with_features(self, features: FeatureChoice) -> "Concatenation":
        return Concatenation(
            [replace(plan, source=plan.source.with_features(features)) for plan in self.plans]
        )

    def targets(self) -> list[object] | None:
        parts = [plan.source.targets() for plan in self.plans]
        if any(part is None for part in parts):
            return None
        return [each for part in parts for each in part or ()]


class JoinedRecords(Records):
    source: Concatenation

    def __init__(self, source: Concatenation, parts: list[Records]) -> None:
        self.source, self._parts = source, parts

    @cached_property
    def fields(self) -> dict[str, Field]:
        _require_one([part.fields for part in self._parts])
        return self._parts[0].fields

    def field(self, name: str, *, to_measure: bool = False) -> Field:
        fields = [part.field(name, to_measure=to_measure) for part in self._parts]
        if not to_measure:
            _require_one([{name: field} for field in fields])
        return fields[0]

    def scan(self, counted: Sequence[Field], in_pieces: Sequence[Field]) -> None:
        for part in self._parts:
            part.scan(counted, in_pieces)

    def column(self, name: str, ids: np.ndarray | None) -> Compact:
        owners, own_ids = self.source.origins(np.arange(self.source.count) if ids is None else ids)
        parts = [self._parts[n].column(name, own_ids[owners == n]) for n in np.unique(owners).tolist() or [0]]
        if (whole := concatenated(parts)) is None:
            raise FeatureError(
                f"feature {name!r}: expected one dtype and shape in all the concatenated datasets"
            )
        return taken(whole, owners.argsort(kind="stable").argsort())

    def lengths(self, fields: Sequence[Field]) -> Lengths:
        """Each part counts by its own spec."""
        parts = [
            part.lengths([part.field(field.name, to_measure=field.axis.is_text) for field in fields])
            for part in self._parts
        ]
        return Lengths([part.identity for part in parts], partial(self._counted, parts, len(fields)))

    def _counted(self, parts: list[Lengths], width: int, ids: np.ndarray) -> Counted:
        found = Counted(np.empty((len(ids), width), np.int64), np.empty(len(ids), bool))
        owners, own_ids = self.source.origins(ids)
        for owner in np.unique(owners).tolist():
            with _rows_at(places := np.flatnonzero(owners == owner)):
                found.lengths[places], found.is_bad[places] = parts[owner].of(own_ids[places])
        return found

    def reader(self, fields: Sequence[Field], *, in_pieces: bool, unseen: tuple[str, ...] = ()) -> Reader:
        parts = [part.reader(fields, in_pieces=in_pieces, unseen=unseen) for part in self._parts]
        return Reader(parts[0].schema, partial(_read_parts, parts))


def _read_parts(
    parts: list[Reader], fetched: Parts, ids: np.ndarray, runs: Runs | None, keys: np.ndarray | None
) -> Columns:
    columns = []
    for owner in np.unique(fetched.owners).tolist():
        places, own_runs = np.flatnonzero(is_own := fetched.owners == owner), None
        if runs:
            kept = is_own[runs.rows]
            own_runs = Runs(places.searchsorted(runs.rows[kept]), runs.starts[kept], runs.counts[kept])
        own_ids, records = fetched.of_part(owner, places)
        with _rows_at(places):
            columns.append(
                parts[owner].read(records, own_ids, own_runs, None if keys is None else keys[places])
            )
    return taken(joined(columns), fetched.owners.argsort(kind="stable").argsort())


def _require_one(parts: list[dict[str, Field]]) -> None:
    first, *others = ({name: field.spec for name, field in fields.items()} for fields in parts)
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
