"""CIFAR's binary files as a source and as a target: CIFAR-100's where there is a `coarse_label`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from crc32c import crc32c

from ..._base.faults import printable
from ..._formats.cifar import CIFAR10, CIFAR100, PIXELS, Cifar, Variant
from ..._formats.format import Progress
from ..._schema.list_specs import FixedLenFeature
from ..._schema.raw_specs import RawImageFeature
from ..._storage.names import shown
from ..._storage.paths import StorageOptions, open_file
from ..._storage.places import Storage
from ..._storage.text import read_names
from ...errors import FeatureError
from .._examples import Example
from .._pictures import Picker
from .source import Part, Shard, Source, Survey, Target, payload_of

LABEL_KEYS = ("coarse_label", "label")


class CifarSource(Source):
    def __init__(self, cifar: Cifar) -> None:
        self._cifar, self.files, self.count = cifar, cifar.store.files, cifar.store.count
        self.size, self.classes = self.count * (PIXELS + 128), cifar.class_names[-1]
        # An archive's members have no version, and CIFAR is small enough to stand for itself.
        self.details = cifar.class_names, [file.version or crc32c(file.read_all()) for file in self.files]
        self.features = {"image": RawImageFeature((32, 32, 3))}
        self.features |= dict.fromkeys(LABEL_KEYS[-len(cifar.class_names) :], FixedLenFeature((), "int64"))

    def part(self, ids: np.ndarray) -> Part:
        return partial(_payloads, self._cifar, ids)

    def locate(self, record_id: int) -> str:
        return str(self._cifar.store.locate(record_id))


def _payloads(cifar: Cifar, ids: np.ndarray) -> Iterator[bytes]:
    keys = LABEL_KEYS[-len(cifar.class_names) :]
    for start in range(0, len(ids), 1024):
        rows = cifar.store.frames(ids[start : start + 1024]).rows(cifar.variant.record_bytes)
        images = np.stack(np.split(rows[:, -PIXELS:], 3, axis=1), axis=2)
        for labels, image in zip(rows[:, :-PIXELS].tolist(), images):
            sample = {"image": image.tobytes(), "height": 32, "width": 32, "channels": 3}
            for key, label, names in zip(keys, labels, cifar.class_names):
                sample |= {key: label, f"{key}_name": names[label] if label < len(names) else str(label)}
            yield payload_of(sample)


_Labels = list[tuple[int, str | None]]


@dataclass
class CifarTarget(Target):
    picker: Picker
    folder: str
    options: StorageOptions = field(repr=False)
    force: bool
    _names: list[dict[int, str]] = field(default_factory=list, repr=False)
    """For each label byte."""

    def prepare(self, survey: Survey) -> None:
        found = set().union(*survey(self._labels_in))
        if len(widths := {len(labels) for labels in found} or {1}) > 1:
            raise FeatureError("expected a 'coarse_label' in all records or in none, found it in some")
        self._names = [{} for _ in range(widths.pop())]
        for labels in sorted(found, key=repr):
            for names, (label, name) in zip(self._names, labels):
                if name and name.strip():
                    names[label] = printable(name)
        self._names[-1] |= dict(enumerate(self.picker.label_names))
        self._names = list(map(self._joined, _variant(len(self._names)).name_files, self._names))

    def _joined(self, file: str, names: dict[int, str]) -> dict[int, str]:
        """With the names that another split has left in that file, or none if the file has them all."""
        try:
            present = dict(enumerate(read_names(open_file(f"{self.folder}/{file}", self.options))))
        except FileNotFoundError:
            return names
        # A class whose name is not known goes by its number.
        theirs, ours = ({n: name for n, name in each.items() if name != str(n)} for each in (present, names))
        for label in sorted(theirs.keys() & ours.keys()):
            if theirs[label] != ours[label]:
                if self.force:
                    return names
                raise FileExistsError(
                    f"{shown(self.folder)}/{file} calls class {label} {theirs[label]!r}, and these records "
                    f"call it {ours[label]!r}; name another folder, or pass force=True to overwrite it"
                )
        return {} if ours.keys() <= theirs.keys() else theirs | ours

    def write(self, shard: Shard, storage: Storage, progress: Progress) -> None:
        with storage.writing(shard.path) as stream:
            stream.writelines(shard.map(progress, self._record))

    def extras(self) -> dict[str, bytes]:
        variant = _variant(len(self._names))
        return {
            file: "".join(f"{names.get(label, label)}\n" for label in range(count)).encode()
            for file, count, names in zip(variant.name_files, variant.class_counts, self._names)
            if names
        }

    def _labels_in(self, shard: Shard, progress: Progress) -> set[tuple[tuple[int, str | None], ...]]:
        return set(map(tuple, shard.map(progress, self._labels)))

    def _labels(self, example: Example) -> _Labels:
        pickers = [self.picker]
        if "coarse_label" in example.features:
            pickers.insert(0, replace(self.picker, label_key="coarse_label", label_names=()))
        variant, labels = _variant(len(pickers)), []
        for picker, count in zip(pickers, variant.class_counts):
            label, name = picker.label(example)
            if label is None:
                raise FeatureError("expected one integer label, found none; choose with label_key=")
            if not 0 <= label < count:
                raise FeatureError(
                    f"expected a label from 0 to {count - 1} for {variant.name}, found {label}"
                )
            labels.append((label, name))
        return labels

    def _record(self, example: Example) -> bytes:
        first, *others = self.picker.pictures(example)
        pixels = self.picker.pixels(first)
        if others or pixels.shape[:2] != (32, 32):
            height, width, _ = pixels.shape
            raise FeatureError(f"expected one 32x32 image, found {1 + len(others)} of {height}x{width}")
        return bytes(label for label, _ in self._labels(example)) + pixels.transpose(2, 0, 1).tobytes()


def _variant(label_bytes: int) -> Variant:
    return CIFAR100 if label_bytes == 2 else CIFAR10
