"""Tells what kind of dataset a path holds, and finds its files."""

import os
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Literal

from .._base.limits import Limits
from .._formats import cifar
from .._formats.compression.inflate import compression_magic
from .._formats.opening import format_of
from .._formats.tfrecord.framing import payload_length
from .._media.images.formats import image_format
from .._storage.files import File, LocalFile
from .._storage.folders import Selection
from .._storage.names import is_data_name, is_url, local_path, shown, without_secrets
from .._storage.paths import Paths, StorageOptions, checked, select_files, texts_of
from .._storage.places import Storage
from .._storage.shard_sets import doubles_among
from .._storage.splits import Split, splits_in
from ..errors import CorruptRecordError, FormatError

if TYPE_CHECKING:
    from .._schema.tfds.folder import Folder

Kind = Literal["tfrecord", "tfds", "cifar", "images", "npz", "parquet"]


@dataclass(frozen=True)
class Found:
    kind: Kind
    files: list[File]
    """Empty for a folder of images, or one of CIFAR or TFDS splits."""
    folder: str | None
    paths: list[str]
    """As given."""
    options: StorageOptions
    limits: Limits
    selections: list[Selection] = field(default_factory=list)
    """What each of `paths` matched."""

    @cached_property
    def named_splits(self) -> dict[str, Split]:
        """Those of a folder of TFRecord files that has several."""
        return splits_in(self.selections[0]) if self.kind == "tfrecord" and len(self.selections) == 1 else {}

    @property
    def has_splits(self) -> bool:
        if self.kind == "cifar":
            return not self.files or _is_archive(self.files[0])
        return self.kind == "tfds" or bool(self.named_splits)

    def tfds(self) -> "Folder":
        from .._schema.tfds import open_folder

        assert self.folder
        return open_folder(self.folder, self.options, self.limits)

    def cifar_split(self, split: str | None) -> cifar.Cifar:
        self.check_split(split)
        if split not in (None, "train", "test"):
            raise ValueError(f"CIFAR's splits are train and test, found {split!r}")
        return cifar.open_cifar(self.cifar_root(split), split != "test", self.limits, self.options)

    def cifar_root(self, split: str | None) -> str | list[str]:
        if self.files and self.files[0].is_local and self.paths == [self.folder]:
            return [file.name for file in self.files]
        return self.paths[0] if len(self.paths) == 1 else self.paths

    def cifar_splits(self) -> dict[str | None, cifar.Cifar]:
        """The splits that are there, or the named files under None."""
        if not self.has_splits:
            return {None: self.cifar_split(None)}
        splits: dict[str | None, cifar.Cifar] = {}
        for split in ("train", "test"):
            try:
                splits[split] = self.cifar_split(split)
            except FileNotFoundError as error:
                if " lacks " in str(error) or (split == "test" and not splits):
                    raise
        return splits

    def record_files(self, split: str | None, *, every_split: bool = False) -> list[File]:
        """The TFRecord files, refused where a dataset would be. A TFDS folder has a default split."""
        self.check_split(split)
        if self.kind == "tfrecord":
            if split:
                return checked([self.selections[0]._replace(files=self.looked_at(split))])
            return self.files if every_split else checked(self.selections)
        if self.kind != "tfds":
            advice = {"cifar": "it needs no index or repair"}.get(
                self.kind, "`torch-tfrecord convert` reads that"
            )
            what = {
                "images": "images",
                "npz": "a zip archive",
                "parquet": "a Parquet file",
                "cifar": "CIFAR binary",
            }
            raise FormatError(
                f"{shown(self.paths[0])}: not TFRecord: it looks like {what[self.kind]}; {advice}"
            )
        splits = (folder := self.tfds()).splits
        names = list(splits) if every_split and not split else [self.chosen_split(split)]
        paths = [path for name in names for path in splits[name].paths]
        return folder.shards(paths, self.options)

    def looked_at(self, split: str | None) -> list[File]:
        """The TFRecord files to describe or show: those that are there, and of several splits, one."""
        if self.named_splits:
            return self.named_splits[self.chosen_split(split)].files
        return self.record_files(split, every_split=self.kind == "tfrecord")

    def readable_paths(self, split: str | None) -> tuple[list[str], list[str]]:
        """What to give a dataset for the files of `looked_at`, and what it would refuse about them."""
        if self.kind != "tfrecord":
            return self.paths, []
        split = self.chosen_split(split) if self.named_splits else None
        paths = self.named_splits[split].paths if split else self.paths
        try:
            self.record_files(split)
        except (CorruptRecordError, ValueError) as refusal:
            files = self.looked_at(split)
            doubles = {file for file, _, _ in doubles_among(files)}
            return [file.name for file in files if file not in doubles], [str(refusal)]
        return paths, []

    def chosen_split(self, split: str | None) -> str:
        """By default train or else the first, among the splits that were downloaded."""
        splits = self.named_splits or self.tfds().splits
        names = sorted(splits, key=lambda name: (name != "train", not name.startswith("train")))
        if split is None and names:
            exists = Storage(self.options).exists
            there = (name for name in names if self.named_splits or any(map(exists, splits[name].paths[:1])))
            return next(there, names[0])
        if split not in splits:
            raise ValueError(f"expected one of the splits {list(splits)}, found {split or 'train'!r}")
        return str(split)

    def check_split(self, split: str | None) -> None:
        if split and not self.has_splits:
            raise ValueError("only CIFAR, TFDS and folders with names such as train and test have splits")


def identify(files: Paths, options: StorageOptions, limits: Limits, kind: Kind | None = None) -> Found:
    """Files that are of no other kind count as TFRecord, whose readers say what is wrong with them."""
    paths, folder = texts_of(files), None
    if len(paths) == 1 and (is_url(paths[0]) or os.path.isdir(local_path(paths[0]))):
        folder = paths[0] if is_url(paths[0]) else local_path(paths[0])
    if folder and not is_url(folder):
        inner = _innermost(folder)
        if kind in (None, "tfds") and _is_tfds(inner):
            return Found("tfds", [], inner, paths, options, limits)
        if kind in (None, "cifar") and cifar.is_present(folder):
            return Found("cifar", [], folder, paths, options, limits)
        if kind == "images" or (kind is None and _is_image_folder(folder)):
            return Found("images", [], folder, paths, options, limits)
    elif folder and kind in ("images", "tfds"):
        return Found(kind, [], folder, paths, options, limits)
    try:
        selections = select_files(paths, options)
    except FileNotFoundError:
        if kind is None and folder and is_url(folder) and _has_remote_classes(folder, options):
            return Found("images", [], folder, paths, options, limits)
        raise
    found = [file for selection in selections for file in selection.files]
    is_guess, kind = not kind, kind or _kind_of(next((file for file in found if file.size), found[0]))
    if folder and is_url(folder) and os.path.dirname(found[0].name) == without_secrets(folder).rstrip("/"):
        has_only_strays = (
            is_guess and kind == "tfrecord" and not any(_is_tfrecord(file) for file in found[:8] if file.size)
        )
        if kind == "images" or (has_only_strays and _has_remote_classes(folder, options)):
            return Found("images", [], folder, paths, options, limits)
        if kind == "cifar" and cifar.BATCH_NAMES.intersection(os.path.basename(file.name) for file in found):
            found = []
        elif kind == "tfrecord" and found[0].beside("features.json") and found[0].beside("dataset_info.json"):
            kind, found = "tfds", []
    if kind == "images" and folder and not is_url(folder):  # A stray among records, which they will report.
        kind = "tfrecord"
    if kind == "tfds" and found:
        raise FormatError(f"{shown(paths[0])}: expected a folder with dataset_info.json and features.json")
    is_one_glob = [selection.kind for selection in selections] == ["glob"]
    if kind == "cifar" and is_one_glob and len(set(map(cifar.is_test_file, found))) > 1:
        found = []  # Both splits, between which `train` chooses.
    if kind in ("npz", "parquet"):
        checked(selections)
    return Found(kind, found, folder, paths, options, limits, selections)


def _innermost(folder: str) -> str:
    """TFDS keeps its files in name/config/version."""
    for _ in range(3):
        names = [name for name in os.listdir(folder) if is_data_name(name)]
        if len(names) != 1 or not os.path.isdir(os.path.join(folder, names[0])):
            break
        folder = os.path.join(folder, names[0])
    return folder


def _is_tfds(folder: str) -> bool:
    return all(os.path.isfile(os.path.join(folder, name)) for name in ("dataset_info.json", "features.json"))


def _is_image_folder(folder: str) -> bool:
    """Whether it has an image at any depth, and no records at its top."""
    has_image = False
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(filter(is_data_name, names))[:64]:
            if os.path.isfile(path := os.path.join(parent, name)):
                with open(path, "rb") as stream:
                    head = stream.read(32)
                is_records = payload_length(head) is not None or head.startswith(b"PAR1")
                if is_records or (
                    parent == folder and compression_magic(head) and _is_tfrecord(LocalFile(path))
                ):
                    return False
                has_image = has_image or bool(image_format(head))
        if has_image:
            return True
    return False


def _is_tfrecord(file: File) -> bool:
    try:
        format_of(file)
    except FormatError:
        return False
    return True


def _has_remote_classes(folder: str, options: StorageOptions) -> bool:
    from .._storage import remote

    inner = (file for name, file in remote.walk_files(folder, options) if "/" in name and is_data_name(name))
    return any(image_format(file.read(0, 32)) for file in islice(inner, 8))


def _kind_of(file: File) -> Kind:
    if _is_tfrecord(file):
        return "tfrecord"
    head = file.read(0, 1024)
    if head.startswith(b"PAR1"):
        return "parquet"
    if head.startswith(b"PK\x03\x04") and b".npy" in head:
        return "npz"
    if image_format(head):
        return "images"
    is_blank = not any(head) and not file.name.endswith(".bin")  # As a crash leaves a file.
    is_cifar = (
        (not is_blank and any(file.size % variant.record_bytes == 0 for variant in cifar.VARIANTS))
        or os.path.basename(file.name).removesuffix(".gz") in cifar.BATCH_NAMES
        or (_is_archive(file) and b"cifar" in _archive_head(file).lower())
    )
    return "cifar" if is_cifar else "tfrecord"


def _archive_head(file: File) -> bytes:
    """Enough for the first member's name, which an extended header may precede."""
    head = file.read(0, 4096)
    try:
        return zlib.decompressobj(31).decompress(head, len(head))
    except zlib.error:
        return head


def _is_archive(file: File) -> bool:
    return _archive_head(file)[257:262] == b"ustar"
