"""Samples for a filter, which cost only the fields that it looks at."""

from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from .._schema.columns import Columns
from .._schema.regrouping import joined, taken
from .samples import Gatherer, to_samples


class _Table(dict):
    """For each field that was asked for, a function from a row's number to its value."""

    def __init__(self, columns: dict[str, Columns], count: int) -> None:
        self.columns, self.count = columns, count

    def __missing__(self, name: str) -> Callable[[int], Any]:
        column = self.columns[name]
        if type(column) is np.ndarray and column.ndim < 4 and not column.dtype.names:
            return self.setdefault(name, lambda number: torch.from_numpy(column[number, ...]))
        return self.setdefault(name, to_samples(column, self.count).__getitem__)


class Row(dict):
    """A dict that holds only the fields that were looked up. Any other use fills it, and makes it plain."""

    __slots__ = ("_number", "_table")
    _table: _Table | None
    _number: int

    def __missing__(self, name: str) -> Any:
        if (table := self._table) is None:
            raise KeyError(name)
        return dict.setdefault(self, name, table[name](self._number))

    def __contains__(self, name: object) -> bool:
        return dict.__contains__(self if self._table is None else self._table.columns, name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (list(self.items()),)

    def _fill(self) -> None:
        if self._table is not None:
            fields = {name: self[name] for name in self._table.columns}
            self._table = None
            dict.clear(self)
            dict.update(self, fields)


def _after_filling(method: Callable[..., Any]) -> Callable[..., Any]:
    def filled(*arguments: Any, **keywords: Any) -> Any:
        for each in arguments:
            if type(each) is Row:
                each._fill()
        return method(*arguments, **keywords)

    return filled


_WHOLE_METHODS = (
    "__delitem__ __eq__ __ior__ __iter__ __len__ __ne__ __or__ __repr__ __reversed__ __ror__ __setitem__ "
    "clear copy items keys pop popitem setdefault update values"
)
for _name in _WHOLE_METHODS.split():
    setattr(Row, _name, _after_filling(getattr(dict, _name)))

_pytree.register_pytree_node(
    Row, lambda row: (list(row.values()), list(row)), lambda values, names: dict(zip(names, values))
)


def rows_of(columns: dict[str, Columns], count: int) -> Iterator[Row]:
    """One at a time, since objects that are made long before their use cost full garbage collections."""
    table = _Table(columns, count)
    for number in range(count):
        row = Row()
        row._table, row._number = table, number
        yield row


def gather_rows(gatherer: Gatherer, rows: list[Any]) -> Columns:
    """Fields that no filter saw come straight from their columns. The others may have been changed."""
    if any(type(row) is not Row or row._table is None for row in rows):
        return gatherer.gather(rows)
    seen = set().union(*map(dict.keys, rows))
    runs = []
    for _, run in groupby(rows, lambda row: id(row._table)):
        own = list(run)
        runs.append((own[0]._table.columns, np.fromiter(map(attrgetter("_number"), own), np.int64, len(own))))
    found = {}
    for name in runs[0][0]:
        column = None if name in seen else joined([taken(columns[name], at) for columns, at in runs])
        found[name] = gatherer.gather([row[name] for row in rows]) if column is None else column
    return found
