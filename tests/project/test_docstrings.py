"""Every public name explains its arguments, and has an example that runs."""

import doctest
import inspect
import re
from importlib import import_module

import numpy as np
import pytest
import torch
from support import write

import torch_tfrecord as ttr


def public_objects():
    """Each once: an inherited method goes by the first class that has it."""
    found = {}
    for path in ("", ".augment", ".tools", ".lightning", ".transformers", ".proto", ".compat"):
        module = import_module(f"torch_tfrecord{path}")
        found[id(module)] = f"ttr{path}", module
        own = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", own) if path != ".proto" else ():
            value = getattr(module, name)
            if name[0] != "_" and (inspect.isclass(value) or inspect.isroutine(value)):
                found.setdefault(id(value), (f"ttr{path}.{name}", value))
                for member_name, member in members(value):
                    found.setdefault(id(member), (f"ttr{path}.{name}.{member_name}", member))
    return dict(found.values())


def members(value):
    for owner in getattr(value, "__mro__", ()):
        for name, member in vars(owner).items() if owner.__module__.startswith("torch_tfrecord") else ():
            if name[0] != "_" and (inspect.isroutine(member) or isinstance(member, property)):
                yield name, member


PUBLIC = public_objects()


@pytest.mark.parametrize("name", [name for name in PUBLIC if ".compat" not in name])
def test_it_explains_its_arguments_and_exported_names_have_an_example(name):
    value = PUBLIC[name]
    assert (text := inspect.getdoc(value))
    if name.removeprefix("ttr.").removeprefix("tools.").removeprefix(
        "augment."
    ).isidentifier() and not inspect.ismodule(value):
        assert ">>>" in text
    is_result = name.startswith("ttr.tools.") and inspect.isclass(value)
    if (
        callable(value)
        and not is_result
        and not name.endswith(("Error", "Warning", ".MapDataset", ".IterableDataset"))
    ):
        for argument in set(inspect.signature(value).parameters) - {"self"}:
            assert re.search(rf"^ +\**{argument}: ", text, re.MULTILINE), argument


@pytest.mark.filterwarnings("ignore:Skipped a record")
@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")])
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = (
        {"id": n, "label": n % 10, "tokens": [n] * (n % 3 + 1), "word": b"w%d" % (n % 5)} for n in range(100)
    )
    write("data.tfrecord", records)
    names = {"ttr": ttr, "torch": torch, "np": np, "__name__": "__main__"}
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append).failed, "".join(report)
