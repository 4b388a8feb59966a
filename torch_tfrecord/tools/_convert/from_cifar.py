"""CIFAR's binary files as a source."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from crc32c import crc32c

from ..._formats.cifar import PIXELS, Cifar
from ..._schema.list_specs import FixedLenFeature
from ..._schema.raw_specs import RawImageFeature
from .source import Part, Source, payload_of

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
