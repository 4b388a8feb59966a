"""`with_columns`: records with further fields, from arrays in memory or from another dataset."""

import hashlib
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np

from .._base.faults import RowFault
from .._batching.samples import handed_out
from .._batching.trees import Path, leaf_paths, rebuilt
from .._engine.plan.plan import Plan
from .._engine.running.items import samples_of
from .._engine.running.loading import Loaded
from .._engine.sources.source import Decoded, Source
from .._formats.read_ahead import ReadAhead
from .._order.order import Order
from .._schema.columns import Columns, nested, taken
from .._schema.field_type import Schema
from .._schema.links import Links, refuse_unmoved_labels
from .._schema.raw_specs import RawFeature
from .._schema.spec import FeatureChoice, Features, leaves
from .._storage.array_cache import CacheEntry
from .._storage.array_file import ArrayReader, Arrays
from .columns import Compact, listed, type_of
from .composite import Composite, Parts
from .excerpts import Runs
from .fields import Field
from .records import Counted, Lengths, Reader, Records, id_chunks

T = TypeVar("T")
_SMALLEST_MAPPED = 1 << 20
_are_sent_whole = ContextVar("are_sent_whole", default=False)


@contextmanager
def columns_sent_whole() -> Iterator[None]:
    """Within it a pickle holds added columns themselves, for machines that have another cache."""
    token = _are_sent_whole.set(True)
    try:
        yield
    finally:
        _are_sent_whole.reset(token)


class Mapped(Generic[T]):
    """A copy of an object that holds arrays. A large one lies in the cache, from where workers map it."""

    value: T

    def __init__(self, value: T) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self._outline = pickle.dumps(value, 5, buffer_callback=buffers.append)
        arrays = {str(number): np.frombuffer(each.raw(), np.uint8) for number, each in enumerate(buffers)}
        self.digest = [hashlib.sha256(array.data).hexdigest() for array in arrays.values()]
        self._entry = None
        if sum(map(len, arrays.values())) < _SMALLEST_MAPPED:
            self.value = deepcopy(value)
        else:
            self._entry = CacheEntry("columns", self.digest, None, [])
            self._adopt(self._entry.get(lambda: [arrays]))

    def _adopt(self, arrays: Arrays | None) -> None:
        if arrays is None:
            raise FileNotFoundError(
                "the values of with_columns are not in this machine's cache; call it here"
            )
        self.value = pickle.loads(self._outline, buffers=[arrays[str(n)] for n in range(len(arrays))])

    def __getstate__(self) -> dict[str, object]:
        if self._entry and not _are_sent_whole.get() and os.path.exists(self._entry.path):
            return {name: each for name, each in vars(self).items() if name != "value"}
        return {**vars(self), "_entry": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if self._entry:
            self._adopt(self._entry.load(ArrayReader.arrays))


class HeldColumns(Source):
    """The arrays that were given to `with_columns`."""

    def __init__(self, columns: dict[str, Compact], count: int) -> None:
        self.columns, self.count = Mapped(columns), count
        self.schema = {name: type_of(column) for name, column in columns.items()}
        self.copied_bytes = sum(map(_size_of, columns.values())) // max(1, count)

    def decode(self, records: np.ndarray, keys: np.ndarray | None) -> Columns:
        return {name: listed(taken(column, records)) for name, column in self.columns.value.items()}

    def column(self, name: str | int, ids: np.ndarray) -> Compact:
        return taken(self.whole(str(name)), ids)

    def whole(self, name: str) -> Compact:
        return self.columns.value[name]

    def fingerprint(self) -> object:
        types = [(name, str(type_of(column))) for name, column in self.columns.value.items()]
        return types, self.columns.digest


def _size_of(column: Compact) -> int:
    return column.nbytes if hasattr(column, "nbytes") else _size_of(column.values)


class AddedColumns(Composite):
    """Has the ids of `base`. The record at each position of `order` gets the sample at that of `added`."""

    def __init__(self, base: Source, order: Order, added: Plan) -> None:
        super().__init__([Plan(base, order), added])
        self.base, self.added, self.count = base, added, base.count
        self.block_starts, self.can_split_blocks = base.block_starts, base.can_split_blocks
        self.record_bytes, self.attributes = base.record_bytes, base.attributes
        self.positions: Mapped[tuple[np.ndarray, np.ndarray]] | None = None
        """The order's ids, sorted, and the position of each."""
        if order.stages:
            ids = np.concatenate(list(id_chunks(order)))
            places = ids.argsort()
            if not np.diff(ids := ids[places]).all():
                raise ValueError(
                    "a record has one value, so call with_columns before the select that repeats it"
                )
            self.positions = Mapped((ids, places))
        self.paths = {
            "/".join(path): self._path_for("/".join(path)) for path, _ in leaf_paths(added.schema or {})
        }
        """Where each added field goes in a sample."""
        self.schema = None
        if base.schema is not None and added.schema is not None:
            self.schema = self._merged(base.schema, added.schema)
            before = dict(leaf_paths(base.schema))
            for path, own in leaf_paths(self.schema):
                old = before.get(path, own)
                if old is not own and old.form == "ragged" and old.rank == own.rank:
                    kept = own if own.pad else own.element.sequence(old.pad_for(own.dtype))
                    self.schema = _inserted(self.schema, path, kept)
        self._refuse_labels(base.attributes.get("features") or {})

    def _refuse_labels(self, features: Features) -> None:
        """Added fields are not moved by an image's crop or flip."""
        links = Links(features)
        if moved := sorted(self.paths.keys() & {*links.rows, *links.followed, *links.followed.values()}):
            raise ValueError(
                f"{moved[0]!r} takes part in an image's crop, which an added field would not; "
                "add it under another name, or write the records again"
            )
        as_if_stored = {
            "/".join(path): RawFeature([max(1, size) for size in each.shape], "float32")
            for path, each in leaf_paths(self.added.schema or {})
            if each.holds_arrays and each.shape is not None and each.role != "image"
        }
        try:
            refuse_unmoved_labels({"/".join(path): spec for path, spec in leaves(features)} | as_if_stored)
        except ValueError as error:
            error.add_note("Fields from with_columns cannot follow an image; move them with its geometry=")
            raise

    def _path_for(self, name: str) -> Path:
        """A name with slashes goes into a group, unless that group's other fields have flat names too."""
        tree, path, rest = self.base.schema, list[str](), name
        if isinstance(tree, tuple):
            position = "1" if name == "label" and self.base.targets() is not None else name
            if not position.isdecimal() or int(position) > len(tree):
                raise ValueError(
                    f"the samples are tuples, so a column's name is a position up to {len(tree)}"
                )
            return (int(position),)
        while "/" in rest and not any(other.startswith(rest.partition("/")[0] + "/") for other in tree or ()):
            group, _, rest = rest.partition("/")
            path.append(group)
            if not isinstance(tree := (tree or {}).get(group, {}), dict):
                raise ValueError(f"{'/'.join(path)!r} is no group of fields, so it cannot hold {name!r}")
        if isinstance((tree or {}).get(rest), dict):
            raise ValueError(f"{name!r} is a group of fields; name one of them, as in '{name}/x'")
        return (*path, rest)

    def _merged(self, own: Columns, added: Columns) -> Columns:
        """For schemas, columns and samples alike."""
        if not isinstance(own, dict | tuple) or not isinstance(added, dict):
            raise TypeError(
                f"with_columns joins dicts, found {type(own).__name__} and {type(added).__name__}"
            )
        for path, value in leaf_paths(added):
            name = "/".join(map(str, path))
            own = _inserted(own, self.paths.get(name) or self._path_for(name), value)
        return own

    def added_ids(self, ids: np.ndarray) -> np.ndarray:
        if self.positions:
            in_order, places = self.positions.value
            ids = places[in_order.searchsorted(ids)]
        return self.added.order.ids(ids, 0)

    def stored_fingerprint(self) -> object:
        return self.base.stored_fingerprint()

    def origins(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros_like(ids), ids

    def sizes(self, ids: np.ndarray) -> np.ndarray | None:
        return self.base.sizes(ids)

    def fetch(self, ids: np.ndarray, ahead: ReadAhead | None = None) -> Parts:
        """Each row is in both parts."""
        both = enumerate([ids, self.added_ids(ids)])
        parts = {part: (own, self.parts[part].source.fetch(own, ahead)) for part, own in both}
        return Parts(parts, np.zeros_like(ids), np.arange(len(ids)))

    def decode(self, records: Parts, keys: np.ndarray | None) -> Decoded:
        (ids, own), (added_ids, added) = records.of_part(0), records.of_part(1)
        own = self.base.decode(own, keys)
        try:
            added = self.added.source.decode(added, keys)
        except RowFault as fault:
            where = self.added.source.locate(int(added_ids[fault.row]))
            raise RowFault(fault.row, fault.located(f"its added fields, {where}")) from None
        if self.schema is not None:
            return self._merged(own, added)
        both = zip(self.parts, [Loaded(own, ids, keys), Loaded(added, added_ids, keys)])
        return map(self._merged, *(map(handed_out, samples_of(*each)) for each in both))

    def with_features(self, features: FeatureChoice) -> "AddedColumns":
        """The added fields stay."""
        if not isinstance(features, Mapping | str | None):
            features = [name for name in features if not isinstance(name, str) or name not in self.paths]
        return AddedColumns(self.base.with_features(features), self.parts[0].order, self.added)


def _inserted(tree: Columns, path: Path, value: object) -> Columns:
    name, *rest = path
    if isinstance(tree, tuple):
        return rebuilt(tree, [*tree[:name], value, *tree[name + 1 :]])
    return {**tree, name: _inserted(tree.get(name, {}), tuple(rest), value) if rest else value}


class AddedRecords(Records):
    """Sends each field to the side that has it."""

    source: AddedColumns

    def __init__(self, source: AddedColumns, base: Records, added: Records) -> None:
        self.source, self._sides = source, (base, added)

    def _side_of(self, name: str) -> int:
        return int(name in self.source.paths)

    def _by_side(self, fields: Sequence[Field]) -> Iterator[tuple[int, list[Field]]]:
        for side in 0, 1:
            if own := [field for field in fields if self._side_of(field.name) == side]:
                yield side, own

    @cached_property
    def fields(self) -> dict[str, Field]:
        return self._sides[0].fields | {name: self.field(name) for name in self.source.paths}

    def field(self, name: str, *, to_measure: bool = False) -> Field:
        field = self._sides[side := self._side_of(name)].field(name, to_measure=to_measure)
        path = self.source.paths[name] if side else field.path
        return replace(field, path=path) if isinstance(path[0], str) else field

    def scan(self, counted: Sequence[Field], in_pieces: Sequence[Field]) -> None:
        own_counted = dict(self._by_side(counted))
        for side, own in self._by_side(in_pieces):
            self._sides[side].scan(own_counted.get(side, []), own)

    def column(self, name: str, ids: np.ndarray | None) -> Compact:
        if not self._side_of(name):
            return self._sides[0].column(name, ids)
        return self._sides[1].column(
            name, self.source.added_ids(np.arange(self.source.count) if ids is None else ids)
        )

    def lengths(self, fields: Sequence[Field]) -> Lengths:
        sides = np.array([self._side_of(field.name) for field in fields])
        found = {side: self._sides[side].lengths(own) for side, own in self._by_side(fields)}
        orders = [part.order.signature() for part in self.source.parts]
        identity = [each.identity for each in found.values()], sides.tolist(), orders
        return Lengths(identity, partial(self._counted, sides, found))

    def _counted(self, sides: np.ndarray, found: dict[int, Lengths], ids: np.ndarray) -> Counted:
        lengths, is_bad = np.empty((len(ids), len(sides)), np.int64), np.zeros(len(ids), bool)
        for side, each in found.items():
            own = each.of(self.source.added_ids(ids) if side else ids)
            lengths[:, sides == side], is_bad = own.lengths, is_bad | own.is_bad
        lengths[is_bad] = 0
        return Counted(lengths, is_bad)

    def reader(self, fields: Sequence[Field], *, in_pieces: bool, unseen: tuple[str, ...] = ()) -> Reader:
        readers = {
            side: self._sides[side].reader(
                own, in_pieces=in_pieces, unseen=tuple(name for name in unseen if self._side_of(name) == side)
            )
            for side, own in self._by_side(fields)
        }
        schema = _united([each.schema for each in readers.values()])
        if any(field.whole is None for field in fields):  # A replaced field keeps its padding.
            known = dict(leaf_paths(self.source.schema))
            schema = nested({path: known.get(path, own) for path, own in leaf_paths(schema)})
        return Reader(schema, partial(_read_both, readers))


def _read_both(
    readers: dict[int, Reader], fetched: Parts, ids: np.ndarray, runs: Runs | None, keys: np.ndarray | None
) -> Columns:
    parts = [(reader, *fetched.of_part(side)) for side, reader in readers.items()]
    return _united([reader.read(own, own_ids, runs, keys) for reader, own_ids, own in parts])


def _united(trees: list[Schema]) -> Schema:
    return nested({path: leaf for tree in trees for path, leaf in leaf_paths(tree)})
