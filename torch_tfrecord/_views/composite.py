"""A source whose records are those of several datasets."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._base.faults import Location, RowFault
from .._batching.trees import leaf_paths
from .._engine.plan.plan import Plan
from .._engine.running.items import rearranged, samples_of
from .._engine.running.loading import Loaded
from .._engine.sources.skipping import SkipCounter
from .._engine.sources.source import Decoded, Source
from .._formats.read_ahead import Fetched, ReadAhead
from .._schema.columns import Columns, Groups, joined, taken
from .._schema.field_type import WIDENED, Schema, merged


@dataclass
class Parts:
    """Row `i` is row `rows[i]` of the part `owners[i]`."""

    parts: dict[int, tuple[np.ndarray, Fetched]]
    """The ids that each part's source knows its rows by, and what it fetched for them."""
    owners: np.ndarray
    rows: np.ndarray

    def __getitem__(self, rows: slice | np.ndarray) -> "Parts":
        return Parts(self.parts, self.owners[rows], self.rows[rows])

    def of_part(self, part: int, places: slice | np.ndarray = slice(None)) -> tuple[np.ndarray, Fetched]:
        """For the rows at these places, which must be that part's: its ids, and what it fetched."""
        (ids, fetched), rows = self.parts[part], self.rows[places]
        return ids[rows], fetched[rows]


class Composite(Source):
    def __init__(self, plans: list[Plan]) -> None:
        self.plans = self.parts = plans
        sources = [plan.source for plan in plans]
        self.schema = merged([plan.schema for plan in plans])
        dtypes = [{path: each.dtype for path, each in leaf_paths(plan.schema or {})} for plan in plans]
        self._widens = any(each != dtypes[0] for each in dtypes)
        self.record_bytes = max(source.record_bytes for source in sources)
        self.block_bytes = max(source.block_bytes for source in sources)
        self.is_random = any(plan.is_random for plan in plans)
        self.runs_user_code = any(source.runs_user_code for source in sources)
        self.defers_user_code = any(plan.runs_user_code for plan in plans)
        self.skip_counters = tuple({counter: None for source in sources for counter in source.skip_counters})
        self.keeps_count = any(source.keeps_count for source in sources)
        if not self.defers_user_code and all(source.copied_bytes is not None for source in sources):
            self.copied_bytes = max(source.copied_bytes or 0 for source in sources)

    def fetch(self, ids: np.ndarray, ahead: ReadAhead | None = None) -> Parts:
        owners, own_ids = self.origins(ids)
        parts, rows = {}, np.empty_like(ids)
        for owner in np.unique(owners).tolist():
            plan, own = self.plans[owner], own_ids[places := np.flatnonzero(owners == owner)]
            own_ahead = ahead and ahead.in_windows(plan.window, plan.order.stretched_window)
            fetched = plan.source.fetch(own, own_ahead)
            parts[owner], rows[places] = (own, fetched), np.arange(len(own))
        return Parts(parts, owners, rows)

    def decode(self, records: Parts, keys: np.ndarray | None) -> Decoded:
        """Whole columns where the parts agree in theirs, and otherwise samples."""
        parts: dict[int, tuple[Plan, Loaded]] = {}
        for owner in np.unique(records.owners).tolist():
            places = np.flatnonzero(records.owners == owner)
            plan, (ids, fetched) = self.plans[owner], records.of_part(owner, places)
            own_keys = None if keys is None else keys[places] + np.uint64(plan.seed % 2**63 + 1)
            try:
                parts[owner] = plan, Loaded(plan.source.decode(fetched, own_keys), ids, own_keys)
            except RowFault as fault:
                raise RowFault(places[fault.row], fault.error) from None
        if self.schema is None:
            return _in_turn(parts, records.owners.tolist())
        of_parts = [rearranged(own, plan.stages) for plan, own in parts.values()]
        columns = joined([_in_dtypes(self.schema, own) for own in of_parts] if self._widens else of_parts)
        return taken(columns, records.owners.argsort(kind="stable").argsort()) if len(parts) > 1 else columns

    def _origin(self, record_id: int) -> tuple[Source, int]:
        owners, ids = self.origins(np.array([record_id]))
        return self.plans[owners[0]].source, int(ids[0])

    def counter_for(self, record_id: int) -> SkipCounter | None:
        source, own_id = self._origin(record_id)
        return source.counter_for(own_id)

    def locate(self, record_id: int) -> Location:
        source, own_id = self._origin(record_id)
        return source.locate(own_id)

    def fingerprint(self) -> object:
        return [plan.fingerprint for plan in self.plans]

    def stored_fingerprint(self) -> object:
        return [plan.digest_with(plan.source.stored_fingerprint()) for plan in self.plans]


def _in_dtypes(schema: Schema, columns: Columns) -> Columns:
    """A part's numbers in the wider dtypes that they share with the other parts."""
    if isinstance(schema, dict):
        return {name: _in_dtypes(schema[name], child) for name, child in columns.items()}
    if isinstance(schema, tuple):
        return tuple(map(_in_dtypes, schema, columns))
    if isinstance(columns, Groups):
        return Groups(_in_dtypes(schema, columns.values), columns.offsets)
    if isinstance(columns, list):
        return [_in_dtypes(schema, row) for row in columns]
    is_widened = isinstance(columns, np.ndarray) and schema.dtype in WIDENED
    return columns.astype(schema.dtype, copy=False) if is_widened else columns


def _in_turn(parts: dict[int, tuple[Plan, Loaded]], owners: list[int]) -> Iterator[object]:
    samples = {owner: samples_of(*part) for owner, part in parts.items()}
    for owner in owners:
        yield next(samples[owner])
