"""A folder of images, with a folder for each class, as a source. Their bytes pass through."""

import glob
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._media.images.formats import image_format, unread_format
from ..._schema.image_spec import ImageFeature
from ..._schema.list_specs import FixedLenFeature
from ..._storage.files import File, LocalFile
from ..._storage.names import is_url, shown, without_secrets
from ..._storage.paths import StorageOptions
from ..._storage.places import Storage
from ..._storage.splits import is_held_out, shared_length, split_named_in
from ...errors import FormatError
from .._kinds import Found
from .classes import Numbers, class_numbers
from .source import Part, Source, payload_of

_NO_CLASS = re.compile(r"(jpe?g)?(images?|imgs?)", re.IGNORECASE)
"""A lone folder of this name only holds the images."""
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|webp|gif|bmp|tiff?|p[bgpn]m|hei[cf]|avif|jp2|jxl|exr|dcm)$", re.I)
_FEW_STRAYS, _SMALL_SHARE = 2, 0.05


class _Entry(NamedTuple):
    name: str
    """Its path within the folder."""
    file: File | str
    """Or why it cannot be read."""
    folder: str | None
    """Its class's."""


class ImageSource(Source):
    def __init__(self, found: Found, label_names: tuple[str, ...], converted: dict[str, Numbers]) -> None:
        root, entries = _named(found, label_names) if found.files else _listed(found)
        images, lost, skipped = _sorted_out(entries)
        if not images:
            reason = f"; {skipped[0]}" if lost else ""
            raise FormatError(f"{shown(found.paths[0])}: expected images, found none{reason}")
        folders = {entry.folder for entry in images if entry.folder}
        if not found.files and not label_names:
            _require_classes(root, images, folders)
        if len(folders) == 1 and _NO_CLASS.fullmatch(min(folders)) and folders.isdisjoint(label_names):
            folders = set()
        if loose := [entry for entry in images if folders and not entry.folder]:
            images = [entry for entry in images if entry.folder]
            skipped += [f"{shown(root)}/{entry.name}: not in a class's folder" for entry in loose]
        _require_little_loss(root, images, lost, loose)
        earlier = _earlier_splits(root, found.options) if folders else ()
        self.numbers = class_numbers(folders, label_names, earlier, converted) if folders else {}
        if not found.files and not label_names:
            _require_no_empty_class(root, self.numbers)
        self._images = [
            (e.name, e.file, e.folder if folders else None) for e in images if isinstance(e.file, File)
        ]
        self.files = [file for _, file, _ in self._images]
        for file in self.files:
            found.limits.check("record_bytes", file.size, f"{file.name}: the size")
        self.count, self.size = len(self.files), sum(file.size + 128 for file in self.files)
        self.skipped, self.details = skipped, {name: self.numbers[name] for name in sorted(folders)}
        self.classes = label_names or sorted(self.numbers, key=self.numbers.__getitem__)
        self.features = {
            "image": ImageFeature(),
            **({"label": FixedLenFeature((), "int64")} if folders else {}),
        }

    def part(self, ids: np.ndarray) -> Part:
        return partial(_payloads, [self._images[number] for number in ids.tolist()], self.numbers)

    def locate(self, record_id: int) -> str:
        return self.files[record_id].name


def _payloads(images: list[tuple[str, File, str | None]], numbers: Mapping[str, int]) -> Iterator[bytes]:
    for name, file, folder in images:
        sample = {"image": file.read(0, file.size), "filename": os.fsencode(name)}
        labels = {} if folder is None else {"label": numbers[folder], "label_name": os.fsencode(folder)}
        yield payload_of({**sample, **labels})


def _listed(found: Found) -> tuple[str, list[_Entry]]:
    """The folder, and its files. Each subfolder is a class."""
    assert found.folder
    root = found.folder.rstrip("/") if is_url(found.folder) else os.path.abspath(found.folder)
    files = _files_in(root, found.options)
    return root, [_Entry(name, file, name.partition("/")[0] if "/" in name else None) for name, file in files]


def _named(found: Found, label_names: Sequence[str]) -> tuple[str, list[_Entry]]:
    """The folder that holds the classes of a glob or a list, and those files."""
    paths = [file.name.replace(os.sep, "/").split("/") for file in found.files]
    depth = shared_length([path[:-1] for path in paths])
    if all(len(path) == depth + 1 for path in paths):  # One folder, which is their class.
        is_matched = glob.has_magic(os.path.dirname(without_secrets(found.paths[0])))
        depth -= 2 if is_matched and _NO_CLASS.fullmatch(paths[0][-2]) else 1
    folders = [path[depth:-1] for path in paths]
    classes = [next((name for name in each if name in label_names), None) for each in folders]
    if None in classes:
        ends = {(each[0], each[-1]) for each in folders if each}
        tops, bottoms = map(set, zip(*ends))
        # A glob may join splits, in which the classes lie one level down.
        is_joined = all(map(split_named_in, tops)) and not any(map(_NO_CLASS.fullmatch, bottoms))
        if not is_joined and len(ends) > len(tops) and not all(map(_NO_CLASS.fullmatch, bottoms - tops)):
            raise ValueError(
                f"the classes could be the folders {sorted(tops)[:3]} or {sorted(bottoms)[:3]}; name "
                f"{'/'.join(paths[0][:depth])} for the former, or say which with label_names="
            )
        classes = [each[-1 if is_joined else 0] if each else None for each in folders]
    names = ["/".join(path[depth:]) for path in paths]
    return "/".join(paths[0][:depth]), list(map(_Entry, names, found.files, classes))


def _sorted_out(entries: list[_Entry]) -> tuple[list[_Entry], list[_Entry], list[str]]:
    """The images that we read; those that we cannot; and why each file but the first kind is left out."""
    images, lost, reasons = [], [], []
    for entry in entries:
        head = entry.file.read(0, 132) if isinstance(entry.file, File) else b""
        if image_format(head):
            images.append(entry)
            continue
        if unread_format(head) or _IMAGE_SUFFIX.search(entry.name):
            lost.append(entry)
        file = entry.file
        reasons.append(f"{file.name}: not a JPEG, PNG, WebP, GIF or BMP" if isinstance(file, File) else file)
    return images, lost, reasons


def _require_classes(root: str, images: list[_Entry], folders: set[str]) -> None:
    """Refuses a folder that lies one level above the classes."""
    inner = {tuple(entry.name.split("/")[:2]) for entry in images if entry.name.count("/") > 1}
    splits = {folder for folder in folders if len(split_named_in(folder)) == 1}
    nested = splits & {top for top, _ in inner}
    if len(nested) > 1 or (folders == splits and (len(splits) > 1 or nested)):
        raise ValueError(
            f"the folders {sorted(splits)} look like splits, but would become classes; convert each alone, "
            f"such as {shown(root)}/{min(splits)}, or if they are the classes, pass them as label_names="
        )
    if len(inner) > 1 and len(tops := {entry.folder for entry in images}) == 1:
        raise ValueError(
            f"{shown(root)} has one class, which has folders of its own; if those are the classes, convert "
            f"{shown(root)}/{tops.pop()}, and otherwise pass the one class as label_names="
        )


def _require_little_loss(root: str, kept: list[_Entry], unread: list[_Entry], loose: list[_Entry]) -> None:
    """A few strays are only listed. People delete the source after converting it."""
    counts, lost = Counter(entry.folder for entry in kept), unread + loose
    is_large = len(lost) > len(kept) or len(lost) > max(_FEW_STRAYS, _SMALL_SHARE * (len(kept) + len(lost)))
    by_class = Counter(entry.folder for entry in unread if entry.folder)
    classes = sorted(folder for folder, count in by_class.items() if count > counts[folder])
    if not (is_large or classes):
        return
    if not is_large:
        lost = [entry for entry in unread if entry.folder in classes]
    advice = "save them as JPEG, PNG, WebP, GIF or BMP, or move them away"
    if len(loose) > len(unread) and is_large:
        suffix = posixpath.splitext(loose[0].name)[1]
        lost, advice = (
            loose,
            f'they are in no class\'s folder; for those alone, name "{shown(root)}/*{suffix}"',
        )
    raise FormatError(
        f"{shown(root)}: {len(lost):,} images would be left out"
        + f", with all or most of the classes {classes[:10]}" * bool(classes)
        + f", such as {[entry.name for entry in lost[:5]]}; {advice}"
    )


def _require_no_empty_class(root: str, numbers: Numbers) -> None:
    """Whether an empty folder counts decides the numbers of the classes after it."""
    if is_url(root) or all(name == str(number) for name, number in numbers.items()):
        return
    paths = {name: os.path.join(root, name) for name in os.listdir(root) if not _is_hidden(name)}
    others = sorted(paths.keys() - numbers.keys())
    if empty := [name for name in others if os.path.isdir(paths[name]) and not os.listdir(paths[name])]:
        raise FormatError(
            f"{root}: the classes {empty[:10]} have no images; remove their folders, or number all the "
            "classes with label_names="
        )


def _earlier_splits(root: str, options: StorageOptions) -> Iterator[set[str]]:
    """The classes of the splits beside this one that come before it: train, then the others by name."""
    parent, own = os.path.split(root)
    above, inner = os.path.basename(parent), ""
    # The split may be named a level higher, as in `val/images` and `seg_test/seg_test`.
    if split_named_in(above) and (
        above == own or (split_named_in(above) == [above] and not split_named_in(own))
    ):
        parent, own, inner = os.path.dirname(parent), above, own
    if not split_named_in(own):
        return
    names_in = Storage(options).names_in
    with suppress(PermissionError):
        splits = [name for name in names_in(parent) if split_named_in(name) and not _is_hidden(name)]
        for split in sorted(splits, key=lambda name: (is_held_out(split_named_in(name)), name)):
            if split == own:
                return
            folder = f"{parent}/{split}/{split if inner == own else inner}".rstrip("/")
            if is_url(folder) or os.path.isdir(folder):
                names = (name for name in names_in(folder) if not _is_hidden(name))
                yield {name for name in names if _has_an_image(f"{folder}/{name}", options)}


def _has_an_image(folder: str, options: StorageOptions) -> bool:
    if _IMAGE_SUFFIX.search(folder) or not (is_url(folder) or os.path.isdir(folder)):
        return False
    return any(
        isinstance(file, File) and image_format(file.read(0, 32)) for _, file in _files_in(folder, options)
    )


def _files_in(folder: str, options: StorageOptions) -> Iterator[tuple[str, File | str]]:
    """Every file that is not hidden, or why it cannot be read, by its path within the folder."""
    if not is_url(folder):
        return _walk(folder, "", frozenset())
    from ..._storage import remote

    files = remote.walk_files(folder, options)
    return ((name, file) for name, file in files if not any(map(_is_hidden, name.split("/"))))


def _walk(folder: str, prefix: str, parents: frozenset[str]) -> Iterator[tuple[str, File | str]]:
    parents |= {os.path.realpath(folder)}
    for name in sorted(name for name in os.listdir(folder) if not _is_hidden(name)):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            yield prefix + name, LocalFile(path)
        elif os.path.isdir(path) and os.path.realpath(path) not in parents:
            yield from _walk(path, f"{prefix}{name}/", parents)
        else:
            yield prefix + name, f"{path}: a broken or circular link, or not a regular file"


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
