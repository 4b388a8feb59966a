"""A data module's arguments as the plain values that a checkpoint holds, and back."""

import os
import re
from collections.abc import Mapping
from typing import Any

import torch

from .._base.pickling import Picklable, rebuild

_NOT_SAVED = "<not saved in checkpoints>"


def as_plain(value: object) -> object:
    """A hyperparameter as values that `torch.load` opens without this package, or else `_NOT_SAVED`."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, Picklable) and (parts := value.__reduce_ex__(2))[0] is rebuild:
        value = {"class_path": f"torch_tfrecord.{parts[1][0]}", "init_args": parts[1][1]}
    if isinstance(value, Mapping):
        members = {name: as_plain(member) for name, member in value.items()}
        is_lost = value.get("storage_options") or any(map(is_not_saved, members.values()))
        return _NOT_SAVED if is_lost else members
    if isinstance(value, list | tuple):
        items = [as_plain(member) for member in value]
        return (
            _NOT_SAVED
            if any(map(is_not_saved, items))
            else items
            if isinstance(value, list)
            else tuple(items)
        )
    if isinstance(value, str) and re.search(r"://.*[@?]", value):  # A login or a signature.
        return _NOT_SAVED
    return value if type(value) in (type(None), bool, int, float, str, bytes, torch.dtype) else _NOT_SAVED


def is_not_saved(value: object) -> bool:
    return isinstance(value, str) and value == _NOT_SAVED


def from_plain(value: Any) -> Any:
    """Undoes `as_plain`. It makes only specs and the like, and imports nothing that a checkpoint names."""
    if type(value) in (list, tuple):
        return type(value)(map(from_plain, value))
    if type(value) is not dict:
        return value
    members = {name: from_plain(member) for name, member in value.items()}
    if not (path := str(value.get("class_path"))).startswith("torch_tfrecord."):
        return members
    return rebuild(path.removeprefix("torch_tfrecord."), members.get("init_args", {}))
