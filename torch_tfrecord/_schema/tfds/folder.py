"""Finds a dataset's folder, and reads what its metadata says."""

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from ..._base.concurrency import Pool
from ..._base.limits import DEFAULT_LIMITS, Limits
from ..._storage.files import File
from ..._storage.names import is_url, local_path, shown
from ..._storage.paths import PathLike, StorageOptions, open_file
from ..._storage.text import read_json, read_names
from ...errors import FormatError
from ..spec import Spec
from .leaves import Choice, Content, Leaf, choose, faults_named, read_leaves
from .specs import overridden, spec_of
from .splits import Split

_INFO = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_LEVELS = 3  # <name>/<config>/<version>


def open_folder(
    folder: PathLike, storage_options: StorageOptions = None, limits: Limits = DEFAULT_LIMITS
) -> "Folder":
    """`folder` is a path or URL: that of one version of a dataset, or a parent with only one below it."""
    text = os.fsdecode(folder)
    root = text if is_url(text) else os.path.abspath(local_path(text))
    try:
        info = open_file(_inside(root, _INFO), storage_options)
    except (FileNotFoundError, NotADirectoryError) as error:
        found = _versions_below(root, storage_options)
        if not found:
            raise FileNotFoundError(f"expected a TFDS folder, found no {_INFO}: {error}") from None
        if len(found) > 1:
            raise ValueError(f"the folder holds several datasets or versions; name one of {found}") from None
        root = _inside(root, found[0])
        info = open_file(_inside(root, _INFO), storage_options)
    return Folder(root, info, limits)


class Folder:
    def __init__(self, root: str, info_file: File, limits: Limits) -> None:
        self._info_file, self._limits = info_file, limits
        info = read_json(info_file)
        with faults_named(info_file.name):
            formats = [info.get("fileFormat") or "tfrecord", *info.get("alternativeFileFormats", ())]
            if not (suffix := next((name for name in ("tfrecord", "array_record") if name in formats), None)):
                raise FormatError(
                    f"expected the fileFormat 'tfrecord' or 'array_record', found {formats[0]!r}; "
                    "prepare the dataset with file_format='tfrecord'"
                )
            self.name = str(info["name"])
            self.splits = {
                split["name"]: _split(root, self.name, suffix, split) for split in info.get("splits", ())
            }
        features_file = info_file.beside("features.json")
        if features_file is None:
            raise FormatError(
                f"{info_file.name}: expected features.json beside it, found none; "
                "TFRecordDataset reads the shards without it"
            )
        self._features_name, self._leaves = features_file.name, read_leaves(features_file, limits)

    @cached_property
    def features(self) -> dict:
        return self.chosen_features(None)

    @cached_property
    def class_names(self) -> dict[str, list[str]]:
        return self.chosen_class_names(None)

    @property
    def box_keys(self) -> set[str]:
        return {leaf.key for leaf in self._leaves if leaf.kind == "boundingBox"}

    def chosen_features(self, choice: Choice) -> dict:
        """Nested specs. A feature that is left out or overridden need not be one that we can read."""
        features: dict = {}
        chosen = choose(self._leaves, choice)
        leaves = [leaf for leaf, _ in chosen]
        for leaf, override in chosen:
            parent = features
            for name in leaf.path[:-1]:
                parent = parent.setdefault(name, {})
            parent[leaf.path[-1]] = self._spec(leaf, override, leaves)
        return features

    def chosen_class_names(self, choice: Choice) -> dict[str, list[str]]:
        """For each chosen label that has a file of names."""
        labels = [leaf for leaf, _ in choose(self._leaves, choice) if _label_of(leaf) is not None]
        return {leaf.key: names for leaf in labels if (names := self._names(leaf))}

    def shards(self, paths: Iterable[str], storage_options: StorageOptions) -> list[File]:
        """Opens them. For one that is missing, the error names a slice of its split that can be read."""

        def opened(path: str) -> File | None:
            with suppress(FileNotFoundError):
                return open_file(path, storage_options)
            return None

        with Pool(16, "find") as pool:
            found = dict(zip(paths := list(paths), pool.map(opened, paths)))
        for name, split in self.splits.items():
            if missing := [path for path in split.paths if found.get(path, path) is None]:
                there = [
                    number
                    for number, path in enumerate(split.paths)
                    if found.get(path) or not split.counts[number]
                ]
                run = [number for place, number in enumerate(there) if number == there[0] + place]
                raise FileNotFoundError(
                    f"{shown(missing[0])}: no such shard. The folder lacks {len(missing):,} of the "
                    f"{len(split.paths):,} that {_INFO} lists for the split {name!r}; finish the download"
                    + (
                        f', or read a part with the split "{name}[{run[0]}:{run[-1] + 1}shard]"'
                        if run
                        else ""
                    )
                )
        return [file for file in found.values() if file]

    def _spec(self, leaf: Leaf, override: Spec | None, leaves: list[Leaf]) -> Spec:
        try:
            with faults_named(f"{self._features_name}: feature {leaf.key!r}"):
                own = spec_of(leaf, self._limits)
        except Exception:
            if override is None:
                raise
            return overridden(leaf, override, leaves)
        return own if override in (None, own) else overridden(leaf, override, leaves)

    def _names(self, leaf: Leaf) -> list[str]:
        name = "-".join(part.replace("/", ".") for part in leaf.path) + ".labels.txt"
        file = self._info_file.beside(name) if _stays_inside(name) else None
        if file is None:
            return []
        with faults_named(self._features_name):
            count = int(_label_of(leaf).get("numClasses") or 0)
        names = read_names(file, count or None)
        if count not in (0, len(names)):
            expected = f"expected {count:,} names, as features.json says"
            raise FormatError(f"{file.name}: {expected}; found {len(names):,}")
        return names


def _label_of(leaf: Leaf) -> Any:
    return leaf.content if leaf.kind == "classLabel" else leaf.content.get("label")


def _split(root: str, dataset: str, suffix: str, split: Content) -> Split:
    lengths = split.get("shardLengths", [])
    counts = [int(str(count)) for count in lengths] if isinstance(lengths, list) else [-1]
    if min(counts, default=0) < 0 or sum(counts) >= 2**63 or (not counts and int(split.get("numShards", 0))):
        raise FormatError(f"split {split['name']!r}: expected the number of records in each shard")
    digits, template = max(5, len(str(len(counts)))), split.get("filepathTemplate") or _TEMPLATE
    total = f"{len(counts):0{digits}}"
    variables = {"DATASET": dataset, "SPLIT": split["name"], "FILEFORMAT": suffix, "NUM_SHARDS": total}
    names = []
    for number in range(len(counts)):
        variables.update(SHARD_INDEX=f"{number:0{digits}}", SHARD_X_OF_Y=f"{number:0{digits}}-of-{total}")
        # Not str.format, which would let the file reach into attributes and ask for any width.
        names.append(re.sub(r"\{(\w*)\}", lambda match: variables[match[1]], template))
        if not _stays_inside(names[-1]):
            raise FormatError(f"expected a shard inside the dataset's folder, found {names[-1]!r}")
    if len(set(names)) < len(names):
        raise FormatError(f"expected a name for each shard, found the template {template!r}")
    return Split([_inside(root, name) for name in names], counts, int(str(split.get("numBytes", 0))))


def _stays_inside(name: str) -> bool:
    """As a path on any system and as part of a URL, and with nothing that a terminal would act on."""
    name = unquote(name)
    parts = {part.strip(". ") for part in re.split(r"[/\\]", name)}
    return name.isprintable() and "" not in parts and not re.search("::|[?#]", name)


def _inside(root: str, name: str) -> str:
    if not is_url(root):
        return os.path.join(root, name)
    base, mark, query = root.partition("?")
    return f"{base.rstrip('/')}/{name}{mark}{query}"


def _versions_below(root: str, storage_options: StorageOptions) -> list[str]:
    """Relative to `root`. TFDS marks those that it is still writing as incomplete."""
    found: set[str] = set()
    for depth in range(1, _LEVELS + 1):
        if is_url(root):
            from ..._storage import remote

            pattern = _inside(root, "*/" * depth + _INFO)
            paths = [file.name for file in remote.match(pattern, storage_options).files]
        else:
            paths = glob.glob("*/" * depth + _INFO, root_dir=root)
        found.update("/".join(path.replace(os.sep, "/").split("/")[-depth - 1 : -1]) for path in paths)
    return sorted(path for path in found if not re.search(r"(^|[./])incomplete", path))
