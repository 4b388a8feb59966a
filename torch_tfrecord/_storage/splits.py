"""Tells the splits in a folder apart by the names of its files."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

from .files import File
from .folders import Selection
from .names import shown, without_secrets

UNNAMED = "other"
"""The split of the files that have no such word."""

_EMPTY_BYTES = 20  # What gzip makes of no records.
_SPLIT_WORD = re.compile(
    r"train(ing|val)?|(mini)?val|valid(ate|ation)?|test(ing)?|dev|eval(uation)?|h[eo]ldout"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Split(NamedTuple):
    files: list[File]
    paths: list[str]
    """What names just these: one glob, or where none does, each file."""


def split_named_in(name: str) -> list[str]:
    """The whole words in a file's name that name splits: "val" in `coco_val2017`, and none in `interval`."""
    return [word for word in map(str.lower, _WORD.findall(unquote(name))) if _SPLIT_WORD.fullmatch(word)]


def is_held_out(words: list[str]) -> bool:
    return bool(words) and not words[-1].startswith("train")


def splits_in(selection: Selection) -> dict[str, Split]:
    """A folder's splits by name, or none if it has only one. A glob or a list is meant as it is."""
    if selection.kind != "folder":
        return {}
    root = without_secrets(selection.path).rstrip("/")
    folder = os.path.abspath(root) if selection.files[0].is_local else root
    start = shared_length([folder, selection.files[0].name]) + 1
    names = {file: file.name[start:].replace(os.sep, "/") for file in selection.files}
    groups: dict[tuple[str, ...], list[File]] = defaultdict(list)
    for file, name in names.items():
        groups[tuple(split_named_in(name))].append(file)
    groups = {words: own for words, own in groups.items() if any(file.size > _EMPTY_BYTES for file in own)}
    if len(groups) == 2 and () in groups:
        (words,) = filter(None, groups)
        # Beside "train", other parts are more to train on. `testab` is of the same split as `test01`.
        if not is_held_out(list(words)) or all(words[-1] in names[file].lower() for file in groups[()]):
            return {}
    if len(groups) < 2:
        return {}
    shared = shared_length([words[:-1] for words in groups])  # As in a dataset called "my_test".
    splits = {}
    for words, files in groups.items():
        pattern = _glob_of([names[file] for file in files], list(names.values()), words)
        paths = [f"{glob.escape(root)}/{pattern}"] if pattern else [file.name for file in files]
        splits["-".join(words[shared:]) or UNNAMED] = Split(files, paths)
    return splits


def check_one_split(selection: Selection) -> None:
    if splits := splits_in(selection):
        listed = "; ".join(f"{name}: {_quoted(split.paths)}" for name, split in splits.items())
        raise ValueError(
            f"{shown(selection.path)} holds several splits, which must not be mixed by mistake. "
            f'Name one ({listed}), or to join them, "{shown(selection.path).rstrip("/")}/**"'
        )


def shared_length(items: Sequence[Sequence[str]]) -> int:
    """Of the start that they all have."""
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*items)))


def _quoted(paths: list[str]) -> str:
    quoted = ", ".join(f'"{shown(path)}"' for path in paths[:3]) + ", ..." * (len(paths) > 3)
    return quoted if len(paths) == 1 else f"[{quoted}]"


def _glob_of(own: list[str], everyone: list[str], words: tuple[str, ...]) -> str | None:
    """A glob that matches these relative paths and none of the others, if a simple one does."""
    if any("/" in name for name in everyone):  # In partitions, such as `split=train`.
        candidates = [f"**/{glob.escape(part)}/**" for part in own[0].split("/")[:-1] if split_named_in(part)]
        candidates += [f"**/*{word}*" for word in words]
    else:
        prefix = glob.escape(re.sub(r"\d+$", "", own[0][: shared_length(own)]))
        stem = glob.escape(re.sub(r"\d+[-_]of[-_]\d+.*", "", own[0]))
        candidates = [glob.escape(own[0])] if len(own) == 1 and stem == own[0] else [f"{stem}*", f"{prefix}*"]
        candidates += [f"*{word}*" for word in words]
    for pattern in candidates:
        flat = pattern.replace("**/", "*/") if "/" in pattern else f"/{pattern}"
        if [name for name in everyone if fnmatchcase(f"/{name}", flat)] == own:
            return pattern
    return None
