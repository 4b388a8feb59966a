"""Finds, checks and downloads CIFAR-10 and CIFAR-100 in their binary form."""

import hashlib
import io
import os
import posixpath
import tarfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np
from isal import igzip

from .._base.faults import warn
from .._base.limits import Limits
from .._storage.files import File, MemoryFile
from .._storage.folders import Selection
from .._storage.names import local_path, shown, without_secrets
from .._storage.paths import Paths, StorageOptions, select_files
from .._storage.places import Storage
from .._storage.splits import is_held_out, split_named_in
from .._storage.text import read_names
from ..errors import CorruptRecordError, FormatError
from .compression.inflate import LIBRARY_ERRORS
from .fixed_length import FixedLengthStore, uncompressed
from .format import looks_like

PIXELS = 3 * 32 * 32
_BASE_URL = "https://www.cs.toronto.edu/~kriz/"
_ARCHIVE_ERRORS: tuple[type[Exception], ...] = (tarfile.TarError, OSError, EOFError, *LIBRARY_ERRORS)
_PICKLED = "this is CIFAR's pickled Python version, which is never loaded; use the binary version"
_PICKLED_NAMES = {
    "cifar-10-batches-py",
    "cifar-100-python",
    "cifar-10-python.tar.gz",
    "cifar-100-python.tar.gz",
}
_PICKLED_NAMES |= {"data_batch_1", "test_batch", "batches.meta", "meta"}
_CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


@dataclass(frozen=True)
class Variant:
    name: str
    class_counts: tuple[int, ...]
    """For each label byte of a record."""
    name_files: tuple[str, ...]
    folder: str
    train_files: tuple[str, ...]
    test_file: str
    archive: str
    sha256: str

    @property
    def record_bytes(self) -> int:
        return len(self.class_counts) + PIXELS


CIFAR10 = Variant(
    "CIFAR-10",
    (10,),
    ("batches.meta.txt",),
    "cifar-10-batches-bin",
    tuple(f"data_batch_{number}.bin" for number in range(1, 6)),
    "test_batch.bin",
    "cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CIFAR100 = Variant(
    "CIFAR-100",
    (20, 100),
    ("coarse_label_names.txt", "fine_label_names.txt"),
    "cifar-100-binary",
    ("train.bin",),
    "test.bin",
    "cifar-100-binary.tar.gz",
    "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)
VARIANTS = (CIFAR10, CIFAR100)
BATCH_NAMES = {name for variant in VARIANTS for name in (*variant.train_files, variant.test_file)}


@dataclass(frozen=True)
class Cifar:
    variant: Variant
    store: FixedLengthStore
    labels: np.ndarray
    """uint8, `[records, 1]` or `[records, 2]` with the coarse label first."""
    class_names: list[list[str]]
    """For each column of `labels`."""


def open_cifar(root: Paths, train: bool, limits: Limits, storage_options: StorageOptions = None) -> Cifar:
    """`root` is the batch folder, its parent, the archive or a glob; or named files, which ignore `train`."""
    if isinstance(root, str | os.PathLike) and os.path.isdir(folder := local_path(os.fspath(root))):
        root = _paths_in(folder, train)
    selections = select_files(root, storage_options)
    files = [file for selection in selections for file in selection.files]
    if len(files) == 1 and (members := _archive_members(files[0], train, limits)) is not None:
        files = [members[name] for name in _split_names(list(members), train, shown(files[0].name))]
        beside = members.get
    else:
        if len(selections) == 1 and selections[0].kind != "file":
            files = _chosen(selections[0], train)
        elif not train and not any(map(is_test_file, files)):
            warn("train=False has no effect on files that are named", stacklevel=3)
        beside = files[0].beside  # type: ignore[assignment]
        files = [uncompressed(file, limits) for file in files]
    variant = _variant_of(files)
    store = FixedLengthStore(files, variant.record_bytes)
    labels = _checked_labels(store, variant)
    names = list(map(_class_names, map(beside, variant.name_files), variant.class_counts, labels.T))
    return Cifar(variant, store, labels, names)


def is_test_file(file: File) -> bool:
    """Whether its name has a word such as "test" or "val"."""
    return is_held_out(split_named_in(os.path.basename(file.name)))


def _chosen(selection: Selection, train: bool) -> list[File]:
    """The files of a glob or a remote folder that `train` means. If all are of one split, all are meant."""
    by_name, where = {os.path.basename(file.name): file for file in selection.files}, shown(selection.path)
    if selection.kind == "folder" and BATCH_NAMES.intersection(by_name):
        return [by_name[name] for name in _split_names(list(by_name), train, where)]
    if not train and by_name.keys() <= {*CIFAR10.train_files, *CIFAR100.train_files}:
        raise FileNotFoundError(f"{where} matches only training files; name their folder, or pass train=True")
    return [file for file in selection.files if is_test_file(file) != train] or selection.files


def is_present(root: str) -> bool:
    """Whether the folder holds either variant, unpacked or not."""
    names = [
        (variant.folder, variant.archive, variant.test_file, variant.train_files[0]) for variant in VARIANTS
    ]
    return any(os.path.exists(os.path.join(root, name)) for group in names for name in group)


def download(variant: Variant, path: str, base_url: str | None = None) -> None:
    """The archive appears at `path` only once its checksum is right."""
    from urllib.request import urlopen

    from tqdm import tqdm

    url, digest = f"{(base_url or _BASE_URL).rstrip('/')}/{variant.archive}", hashlib.sha256()
    if without_secrets(url) != url:  # `urlopen` takes neither, and would quote them in its error.
        raise ValueError(f"{shown(url)}: expected a mirror without a login or a query")
    with urlopen(url, timeout=60) as response, Storage().writing(os.path.abspath(path)) as stream:
        with tqdm(
            desc=variant.archive, total=response.length, unit="B", unit_scale=True, disable=None
        ) as bar:
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                bar.update(stream.write(chunk))
        if digest.hexdigest() != variant.sha256:
            raise CorruptRecordError(
                f"{variant.archive}: the download's checksum is wrong: "
                f"expected SHA-256 {variant.sha256}, found {digest.hexdigest()}"
            )


def _paths_in(folder: str, train: bool) -> list[str]:
    names = sorted(os.listdir(folder))
    if not BATCH_NAMES.intersection(names):
        found = [next((name for name in (v.folder, v.archive) if name in names), None) for v in VARIANTS]
        if all(found):
            raise ValueError(f"{shown(folder)} holds both {found[0]} and {found[1]}; name one of them")
        if inner := found[0] or found[1]:
            path = os.path.join(folder, inner)
            return _paths_in(path, train) if os.path.isdir(path) else [path]
    return [os.path.join(folder, name) for name in _split_names(names, train, shown(folder))]


def _split_names(names: Sequence[str], train: bool, where: str) -> list[str]:
    for variant in VARIANTS:
        wanted = variant.train_files if train else (variant.test_file,)
        if missing := [name for name in wanted if name not in names]:
            if len(missing) < len(wanted):
                raise FileNotFoundError(
                    f"{where} lacks {', '.join(missing)}; to read only some files, list them"
                )
            continue
        return list(wanted)
    if _PICKLED_NAMES.intersection(names):
        raise FormatError(f"{where}: {_PICKLED}")
    expected = " or ".join(variant.train_files[0] if train else variant.test_file for variant in VARIANTS)
    raise FileNotFoundError(f"{where} has no {expected}; pass download=True, or list the files to read")


def _archive_members(file: File, train: bool, limits: Limits) -> dict[str, File] | None:
    """The split's files and the name files, in memory. None if this is no tar archive."""
    head = file.read(0, 4096)
    is_gzip = False
    with suppress(zlib.error):
        head, is_gzip = zlib.decompressobj(31).decompress(head, 512), True
    if head[257:262] != b"ustar":
        return None
    wanted = {
        name for v in VARIANTS for name in (*v.name_files, *(v.train_files if train else [v.test_file]))
    }
    members: dict[str, File] = {}
    limits.check("inflated_bytes", file.size, f"{file.name}: the archive's size")
    stream: IO[bytes] = io.BytesIO(file.read_all())
    stream = igzip.open(stream) if is_gzip else stream
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                name = posixpath.basename(member.name)
                if name in _PICKLED_NAMES:
                    raise FormatError(f"{file.name}: {_PICKLED}")
                if name in wanted and member.isfile():
                    limits.check("inflated_bytes", member.size, f"{file.name}: the size of {name}")
                    members[name] = MemoryFile(f"{file.name}/{name}", archive.extractfile(member).read())  # type: ignore[union-attr]
        while stream.read(1 << 20):  # gzip checks its CRC at the end, and CIFAR has no other.
            pass
    except _ARCHIVE_ERRORS as error:
        raise CorruptRecordError(f"{file.name}: the archive is damaged ({error})") from None
    return members


def _variant_of(files: list[File]) -> Variant:
    for file in files:
        kind = looks_like(file.read(0, 512))
        if kind and not any(file.size % variant.record_bytes == 0 for variant in VARIANTS):
            raise FormatError(
                f"{file.name}: {_PICKLED if 'pickle' in kind else f'not CIFAR: it looks like {kind}'}"
            )
    fitting = [
        variant for variant in VARIANTS if all(file.size % variant.record_bytes == 0 for file in files)
    ]
    if len(fitting) == 2:  # The sizes fit both, but pixels make poor labels.
        head = np.frombuffer(files[0].read(0, 64 * CIFAR10.record_bytes), np.uint8)
        is_named_100 = os.path.basename(files[0].name) in (*CIFAR100.train_files, CIFAR100.test_file)
        return CIFAR100 if (head[:: CIFAR10.record_bytes] > 9).any() or is_named_100 else CIFAR10
    if fitting:
        return fitting[0]
    odd = next((file for file in files if all(file.size % v.record_bytes for v in VARIANTS)), None)
    if odd is None:
        raise FormatError(f"{files[0].name}: the files mix CIFAR-10 and CIFAR-100 records")
    raise FormatError(
        f"{odd.name}: wrong size: expected a multiple of 3073 bytes for CIFAR-10 "
        f"or 3074 for CIFAR-100, found {odd.size}"
    )


def _checked_labels(store: FixedLengthStore, variant: Variant) -> np.ndarray:
    width = len(variant.class_counts)
    labels = np.empty((store.count, width), np.uint8)
    for start in range(0, store.count, 256):
        ids = np.arange(start, min(store.count, start + 256))
        labels[ids] = store.frames(ids).rows(variant.record_bytes)[:, :width]
    store.close()
    for record, column in np.argwhere(labels >= variant.class_counts)[:1].tolist():
        raise CorruptRecordError(
            f"{store.locate(record)}: label out of range: expected 0 to {variant.class_counts[column] - 1} "
            f"for {variant.name}, found {labels[record, column]}; if there are more classes, read the "
            f"records with FixedLengthRecordDataset(files, record_bytes={variant.record_bytes})"
        )
    return labels


def _class_names(file: File | None, count: int, labels: np.ndarray) -> list[str]:
    if file is None:
        return list(_CIFAR10_CLASSES) if count == 10 else [str(label) for label in range(count)]
    names = read_names(file, count)
    if not labels.max(initial=0) < len(names) <= count:  # Other data in this layout may have fewer classes.
        raise FormatError(
            f"{file.name}: expected {count} lines with a class name each, found {len(names)}"
            + (f"; line 1 is {names[0][:40]!r}" if names else "")
        )
    return names
