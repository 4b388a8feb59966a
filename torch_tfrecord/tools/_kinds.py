"""Tells what kind of dataset a path holds, and finds its files."""

import os
import zlib
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from .._base.limits import Limits
from .._formats import cifar
from .._formats.compression.inflate import compression_magic
from .._formats.tfrecord.detection import detect_compression
from .._formats.tfrecord.framing import payload_length
from .._media.images.formats import image_format
from .._storage.files import File, LocalFile
from .._storage.names import is_data_name, is_url, local_path
from .._storage.paths import Paths, StorageOptions, find_files, texts_of
from .._storage.places import Storage, shown
from ..errors import FormatError

Kind = Literal["tfrecord", "tfds", "cifar", "images", "npz", "parquet"]
_CIFAR_NAMES = {name for v in cifar.VARIANTS for name in (*v.train_files, v.test_file)}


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

    @property
    def has_splits(self) -> bool:
        return self.kind == "tfds" or (
            self.kind == "cifar" and (not self.files or _is_archive(self.files[0]))
        )

    def tfds(self) -> Any:
        from .._schema.tfds import open_folder

        assert self.folder
        return open_folder(self.folder, self.options, self.limits)

    def cifar_split(self, split: str | None) -> cifar.Cifar:
        self.check_split(split)
        if split not in (None, "train", "test"):
            raise ValueError(f"CIFAR's splits are train and test, found {split!r}")
        return cifar.open_cifar(self.cifar_root(split), split != "test", self.limits, self.options)

    def cifar_root(self, split: str | None) -> str | list[str]:
        if self.folder and is_url(self.folder) and not self.files:
            names = {os.path.basename(file.name) for file in find_files(self.folder, self.options)}
            variant = next(v for v in cifar.VARIANTS if names & {*v.train_files, v.test_file})
            wanted = [variant.test_file] if split == "test" else variant.train_files
            return [f"{self.folder.rstrip('/')}/{name}" for name in wanted]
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
        """The TFRecord files. Of a TFDS folder's splits, there is a default."""
        self.check_split(split)
        if self.kind == "tfrecord":
            return self.files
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
        splits = self.tfds().splits
        names = list(splits) if every_split and not split else [split or self.default_split(splits)]
        if not set(names) <= splits.keys():
            raise ValueError(f"expected one of the splits {list(splits)}, found {names[0]!r}")
        paths = [path for name in names for path in splits[name].paths]
        return find_files(paths, self.options) if paths else []

    def default_split(self, splits: dict[str, Any]) -> str:
        """Train or else the first, among the splits that were downloaded."""
        names = sorted(splits, key=lambda name: name != "train") or ["train"]
        exists = Storage(self.options).exists
        return next((name for name in names if splits and any(map(exists, splits[name].paths[:1]))), names[0])

    def check_split(self, split: str | None) -> None:
        if split and not self.has_splits:
            raise ValueError("only CIFAR and TFDS folders have splits; name the files instead")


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
        found = find_files(paths, options)
    except FileNotFoundError:
        if kind is None and folder and is_url(folder) and _has_remote_classes(folder, options):
            return Found("images", [], folder, paths, options, limits)
        raise
    is_guess, kind = not kind, kind or _kind_of(next((file for file in found if file.size), found[0]))
    if folder and is_url(folder) and os.path.dirname(found[0].name) == shown(folder).rstrip("/"):
        has_only_strays = (
            is_guess and kind == "tfrecord" and not any(_is_tfrecord(file) for file in found[:8] if file.size)
        )
        if kind == "images" or (has_only_strays and _has_remote_classes(folder, options)):
            return Found("images", [], folder, paths, options, limits)
        if kind == "cifar" and _CIFAR_NAMES.intersection(os.path.basename(file.name) for file in found):
            found = []
        elif kind == "tfrecord" and found[0].beside("features.json") and found[0].beside("dataset_info.json"):
            kind, found = "tfds", []
    if kind == "images" and folder and not is_url(folder):  # A stray among records, which they will report.
        kind = "tfrecord"
    if kind == "tfds" and found:
        raise FormatError(f"{shown(paths[0])}: expected a folder with dataset_info.json and features.json")
    return Found(kind, found, folder, paths, options, limits)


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
        detect_compression(file)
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
        or os.path.basename(file.name).removesuffix(".gz") in _CIFAR_NAMES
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
