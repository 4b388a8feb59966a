"""Samples for a filter, which cost only the fields that it looks up.

C code reads a dict's entries directly, and would miss those that are not made yet. So such a sample goes only
to a function whose code shows that it hands the sample to nothing but other such functions.
"""

import dis
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby, takewhile
from operator import attrgetter
from types import CodeType, FunctionType, MethodType

import numpy as np
import torch

from .._schema.columns import Columns, joined, taken
from .._schema.field_type import Schema
from .gathering import gather_field
from .samples import Stated, cut
from .trees import Path

_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CONST", "LOAD_GLOBAL", "LOAD_SMALL_INT")
_GETS = (("LOAD_METHOD", "get"), ("LOAD_ATTR", "get"))
_MOST_DEPTH = 3

_Step = tuple[str, object]
"""The name of an instruction, and its argument."""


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


def only_looks_up(function: object, depth: int = 0) -> bool:
    """Whether a function uses its first argument only as a `Row` allows. When in doubt, it does not."""
    place = 0
    if isinstance(function, partial):
        place, function = len(function.args), function.func
    if not isinstance(function, FunctionType | MethodType) and callable(function):
        function = function.__call__
    if isinstance(function, MethodType):
        function, place = function.__func__, place + 1
    if (
        not isinstance(function, FunctionType)
        or function.__code__.co_argcount <= place
        or depth > _MOST_DEPTH
    ):
        return False
    code, cells = function.__code__, function.__closure__ or ()
    known: dict[_Step, object] = {
        ("LOAD_GLOBAL", name): function.__globals__.get(name) for name in code.co_names
    }
    with suppress(ValueError):  # A cell may still be empty.
        known |= {("LOAD_DEREF", name): cell.cell_contents for name, cell in zip(code.co_freevars, cells)}
    return _is_only_looked_up(
        code, code.co_varnames[place], lambda step: only_looks_up(known.get(step), depth + 1)
    )


def _is_only_looked_up(code: CodeType, name: str, takes_rows: Callable[[_Step], bool]) -> bool:
    """`takes_rows` says whether what a step loads is a function that a `Row` may be passed on to."""
    steps = [("START", None), *_steps_of(code), ("END", None), ("END", None)]
    for at, (operation, argument) in enumerate(steps):
        if "LOAD" in operation and ("FAST" in operation or "DEREF" in operation) and argument == name:
            loads = len(list(takewhile(lambda step: step[0].startswith(_LOADS), steps[at:])))
            following = steps[at + loads]
            is_indexed = loads == 2 and following[0] == "SUBSCRIPT"
            is_asked = loads == 1 and (following[0] == "CONTAINS_OP" or following in _GETS)
            is_passed_on = following == ("CALL", loads) and takes_rows(steps[at - 1])
            if not (is_indexed or is_asked or is_passed_on):
                return False
    inner = [each for each in code.co_consts if isinstance(each, CodeType) and name in each.co_freevars]
    reaches_variables = {"locals", "vars", "eval", "exec"} & {*code.co_names}
    return not reaches_variables and all(_is_only_looked_up(each, name, lambda _: False) for each in inner)


def _steps_of(code: CodeType) -> Iterator[_Step]:
    """Its instructions, without the differences between versions of Python."""
    for step in dis.get_instructions(code):
        if step.is_jump_target:
            yield "TARGET", None
        if step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]"):
            yield "SUBSCRIPT", None
        elif "FAST" in step.opname and type(step.argval) is tuple:  # One instruction for two variables.
            yield from ((step.opname, argument) for argument in step.argval)
        elif step.opname not in ("PRECALL", "PUSH_NULL", "EXTENDED_ARG"):
            yield step.opname, step.argval if isinstance(step.argval, str | int) else None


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
