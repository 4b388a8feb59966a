"""Samples for a filter, which cost only the fields that it looks up.

C code reads a dict's entries directly, and would miss those that are not made yet. So such a sample goes only
to a function whose code shows that it never hands the sample on.
"""

import dis
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from operator import attrgetter
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from .._schema.columns import Columns, joined, taken
from .._schema.field_type import Schema
from .gathering import gather_field
from .samples import Stated, cut
from .trees import Path

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CONST", "LOAD_GLOBAL", "LOAD_SMALL_INT")


class _Table(dict):
    """For each field that was asked for, a function from a row's number to its value."""

    def __init__(self, columns: dict[str, Columns], schema: Schema, count: int) -> None:
        self.columns, self.schema, self.count = columns, schema, count
        self.stated: dict[Path, Stated] = {}

    def __missing__(self, name: str) -> Callable[[int], object]:
        column, field = self.columns[name], self.schema[name]
        if type(column) is np.ndarray and column.ndim < 4 and field.is_plain:
            return self.setdefault(name, lambda number: torch.from_numpy(column[number, ...]))
        return self.setdefault(name, cut(column, field, self.count, self.stated, (name,)).__getitem__)


class Row(dict):
    """Holds the fields that were looked up. It is good for `row[name]`, `get` and `in`, and nothing else."""

    __slots__ = ("number", "table")
    table: _Table
    number: int

    def __missing__(self, name: str) -> object:
        return self.setdefault(name, self.table[name](self.number))

    def __contains__(self, name: object) -> bool:
        return name in self.table.columns

    def get(self, name: str, default: object = None) -> object:
        return self[name] if name in self else default  # noqa: SIM401


def only_looks_up(function: object) -> bool:
    """Whether a function of one sample uses it only as a `Row` allows. When in doubt, it does not."""
    place = 0
    if type(function) is partial:
        function, place = function.func, len(function.args)
    if not isinstance(function, FunctionType | MethodType) and callable(function):
        function = function.__call__
    if isinstance(function, MethodType):
        function, place = function.__func__, place + 1
    if not isinstance(function, FunctionType) or function.__code__.co_argcount <= place:
        return False
    return _only_looks_up(function.__code__, function.__code__.co_varnames[place])


def _only_looks_up(code: CodeType, name: str) -> bool:
    steps: list[tuple[str, Any]] = []
    for step in dis.get_instructions(code):
        is_subscript = step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")
        # Since Python 3.13, one instruction may load two variables.
        arguments = step.argval if "FAST" in step.opname and type(step.argval) is tuple else [step.argval]
        steps += [("SUBSCRIPT" if is_subscript else step.opname, argument) for argument in arguments]
    for (operation, argument), second, third in zip(steps, steps[1:], [*steps[2:], ("", None)]):
        if (
            operation.startswith("LOAD")
            and ("FAST" in operation or "DEREF" in operation)
            and argument == name
        ):
            is_indexed = second[0].startswith(_LOADS) and third[0] == "SUBSCRIPT"
            is_asked = second in (("LOAD_METHOD", "get"), ("LOAD_ATTR", "get")) or second[0] == "CONTAINS_OP"
            if not (is_indexed or is_asked):
                return False
    inner = [each for each in code.co_consts if isinstance(each, CodeType) and name in each.co_freevars]
    reaches_variables = {"locals", "vars", "eval", "exec"} & {*code.co_names}
    return not reaches_variables and all(_only_looks_up(each, name) for each in inner)


def rows_of(columns: dict[str, Columns], schema: Schema, count: int) -> Iterator[Row]:
    """One at a time, since objects that are made long before their use cost full garbage collections."""
    table = _Table(columns, schema, count)
    for number in range(count):
        row = Row()
        row.table, row.number = table, number
        yield row


def gather_rows(rows: list[Row]) -> tuple[Columns, Schema]:
    """Fields that no filter saw come straight from their columns. The others may have been changed."""
    seen = set().union(*map(dict.keys, rows))
    runs = []
    for _, run in groupby(rows, lambda row: id(row.table)):
        own = list(run)
        runs.append((own[0].table, np.fromiter(map(attrgetter("number"), own), np.int64, len(own))))
    first = runs[0][0]
    columns, schema = {}, dict(first.schema)
    for name in first.columns:
        if name in seen:
            columns[name], schema[name] = gather_field([row[name] for row in rows], [first.stated], (name,))
        else:
            columns[name] = joined([taken(table.columns[name], numbers) for table, numbers in runs])
    return columns, schema
