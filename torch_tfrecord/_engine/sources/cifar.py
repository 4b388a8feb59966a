"""CIFAR's records as images and labels."""

from typing import Any

import numpy as np

from ..._formats import cifar
from ..._formats.record_spans import Frames
from ..._media.images import Augment, Crop, augment_images, checked_augment, to_pil
from ..._media.images.crops import refuse_border
from ..._schema.columns import Columns
from ..._schema.field_type import FieldType
from ..._schema.image_spec import is_random
from .stored import Decoder


class CifarDecoder(Decoder):
    def __init__(
        self, found: cifar.Cifar, labels: str, pil: bool, crop: Crop | None, flip: bool, augment: Augment
    ) -> None:
        self._store = found.store
        self._pil, self._crop, self._flip = pil, crop, flip
        self._augment = checked_augment(augment, 3)
        self._labels = found.labels if labels == "both" else found.labels[:, 0 if labels == "coarse" else -1]
        self.listed: list[Any] | None = None
        """The labels as a list, once the user has that and so may change it."""
        self.is_random = is_random(crop, flip, self._augment)
        refuse_border(crop, (32, 32))
        image = FieldType("PIL image", role="image") if pil else FieldType("uint8", (3, 32, 32), "image")
        self.schema = image, (FieldType("int"),) * 2 if labels == "both" else FieldType("int")
        self.copied_bytes = None if pil or self._augment else cifar.PIXELS
        classes = found.class_names[0 if labels == "coarse" else -1]
        self.attributes = {"classes": classes, "class_to_idx": {name: n for n, name in enumerate(classes)}}
        if found.variant is cifar.CIFAR100:
            self.attributes["coarse_classes"] = found.class_names[0]

    def targets(self) -> list[Any]:
        if self.listed is None:
            labels = self._labels.tolist()
            self.listed = labels if self._labels.ndim == 1 else list(map(tuple, labels))
        return self.listed

    def pixels(self, records: Frames) -> np.ndarray:
        return records.rows(self._store.record_bytes)[:, -cifar.PIXELS :].reshape(-1, 3, 32, 32)

    def decode(self, records: Frames, keys: np.ndarray | None) -> Columns:
        images = self.pixels(records)
        if self._crop or self._flip or self._augment:
            images = augment_images(
                images, size=(32, 32), crop=self._crop, flip=self._flip, keys=keys, augment=self._augment
            )
        ids = self._store.ids_of(records)
        found = self._labels[ids] if self.listed is None else [self.listed[n] for n in ids.tolist()]
        labels = np.array(found, np.int64)
        label = labels if labels.ndim == 1 else tuple(labels.T.copy())
        return list(map(to_pil, images)) if self._pil else images, label
