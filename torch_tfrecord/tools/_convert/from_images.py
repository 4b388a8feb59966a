"""A folder of images, with a folder for each class, as a source. Their bytes pass through."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..._base.faults import warn
from ..._media.images.formats import image_format
from ..._schema.image_spec import ImageFeature
from ..._schema.list_specs import FixedLenFeature
from ..._storage.files import File, LocalFile
from ..._storage.names import is_url
from ..._storage.places import shown
from ...errors import FormatError
from .._kinds import Found
from .source import Part, Source, payload_of

_SPLITS = {"train", "val", "valid", "validation", "test"}
_Entry = tuple[File, str, int | None, str | None]
"""A file, its path within the folder, and its class's number and name."""


class ImageSource(Source):
    def __init__(self, found: Found, label_names: tuple[str, ...]) -> None:
        images, skipped = [], []
        for name, file in _listing(found):
            if isinstance(file, File) and image_format(file.read(0, 32)):
                found.limits.check("record_bytes", file.size, f"{file.name}: the size")
                images.append((name, file))
            else:
                skipped.append(
                    f"{file.name}: not a JPEG, PNG, WebP, GIF or BMP" if isinstance(file, File) else file
                )
        if not images:
            raise FormatError(f"{shown(found.paths[0])}: expected images, found none")
        labels = _labels({name.partition("/")[0] for name, _ in images if "/" in name}, label_names)
        if (
            labels
            and {name.lower() for name in labels} <= _SPLITS
            and all(name.count("/") > 1 for name, _ in images)
        ):
            warn(f"the folders {sorted(labels)} look like splits, but become classes; convert each alone")
        self._entries: list[_Entry] = []
        for name, file in images:
            folder = name.partition("/")[0] if "/" in name else None
            if labels and folder is None:
                skipped.append(f"{file.name}: not in a class's folder")
            else:
                self._entries.append((file, name, labels.get(folder or ""), folder))
        self.files = [entry[0] for entry in self._entries]
        self.count, self.size = len(self.files), sum(file.size + 128 for file in self.files)
        self.details, self.skipped = labels, skipped
        self.classes = label_names or sorted(labels, key=labels.__getitem__)
        self.features = {
            "image": ImageFeature(),
            **({"label": FixedLenFeature((), "int64")} if labels else {}),
        }

    def part(self, ids: np.ndarray) -> Part:
        return partial(_payloads, [self._entries[number] for number in ids.tolist()])

    def locate(self, record_id: int) -> str:
        return self.files[record_id].name


def _labels(folders: set[str], names: tuple[str, ...]) -> dict[str, int]:
    if all(name.isascii() and name.isdigit() and len(name) < 7 for name in folders - set(names)):
        numbers = {name: int(name) for name in sorted(folders - set(names))}
        if len(set(numbers.values())) == len(folders):
            return numbers
    if names and (unknown := sorted(folders - set(names))):
        raise ValueError(f"the label names lack the folders {unknown}")
    return {name: number for number, name in enumerate(names or sorted(folders)) if name in folders}


def _listing(found: Found) -> list[tuple[str, File | str]]:
    """Every file that is not hidden, or why it cannot be read, by its path within the folder."""
    if found.files:  # Named one by one, so each one's own folder is its class.
        return [("/".join(file.name.replace(os.sep, "/").split("/")[-2:]), file) for file in found.files]
    assert found.folder
    if not is_url(found.folder):
        return list(_walk(found.folder, "", frozenset()))
    from ..._storage import remote

    files = remote.walk_files(found.folder, found.options)
    return [(name, file) for name, file in files if not any(map(_is_hidden, name.split("/")))]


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


def _payloads(entries: list[_Entry]) -> Iterator[bytes]:
    for file, name, label, folder in entries:
        sample = {"image": file.read(0, file.size), "filename": os.fsencode(name)}
        yield payload_of(
            sample if folder is None else {**sample, "label": label, "label_name": os.fsencode(folder)}
        )
