"""CIFAR's binary files as a dataset."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import numpy as np

from ..._base.faults import warn
from ..._base.limits import DEFAULT_LIMITS, Limits
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Map
from ..._engine.sources.cifar import CifarDecoder
from ..._engine.sources.stored import StoredSource
from ..._formats import cifar
from ..._media import images
from ..._storage.names import local_path
from ..._storage.paths import Paths, StorageOptions, warn_of_unused_options
from .datasets import MapDataset

_Transform = Callable[[Any], object] | None


class CifarBinaryDataset(MapDataset[Any]):
    """CIFAR-10 or CIFAR-100, as `(image, label)`: a uint8 CHW tensor, or a PIL image with `pil`, and an int.

    The two are told apart by the size of a record. The dataset has `classes`, `class_to_idx`, `targets`,
    `data`, and for CIFAR-100 `coarse_classes`. An archive is read in place, and its files are held in memory.

    Args:
        root: The batch folder, its parent, the `.tar.gz`, or one or more files, which ignore `train`.
        train: Whether to read the training set or the test set.
        transform: Applied to each image.
        target_transform: Applied to each label.
        download: Fetches the archive into `root`, unless the data is there, and checks its SHA-256. True
            means CIFAR-10, unless `root` is named after CIFAR-100 or coarse labels are asked for.
        labels: For CIFAR-100: "fine", "coarse", or "both" for `(coarse, fine)`.
        pil: Whether images are PIL images.
        crop: Crops whole batches, which is much faster than a `transform`.
        flip: Whether to mirror half of the images at random, in the same way.
        augment: Objects from `ttr.augment`, applied in order after the flip, in the same way.
        mirror: The URL of another folder that holds the archive.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> np.ones((3, 3073), np.uint8).tofile("data_batch_1.bin")
        >>> image, label = ttr.CifarBinaryDataset("data_batch_1.bin", crop=ttr.RandomCrop(4), flip=True)[0]
        >>> image.shape, label
        (torch.Size([3, 32, 32]), 1)
    """

    def __init__(
        self,
        root: Paths,
        train: bool = True,
        transform: _Transform = None,
        target_transform: _Transform = None,
        download: bool | Literal["cifar10", "cifar100"] = False,
        *,
        labels: Literal["fine", "coarse", "both"] = "fine",
        pil: bool = False,
        crop: images.Crop | None = None,
        flip: bool = False,
        augment: images.Augment = (),
        mirror: str | None = None,
        storage_options: StorageOptions = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        if labels not in ("fine", "coarse", "both"):
            raise ValueError(f'labels must be "fine", "coarse" or "both", found {labels!r}')
        self.root, self.train, self.transform, self.target_transform = (
            root,
            train,
            transform,
            target_transform,
        )
        warn_of_unused_options(storage_options, root)
        if download:
            root = _downloaded(root, download, labels != "fine", mirror)
        elif mirror:
            warn("mirror= has no effect without download=True", stacklevel=2)
        found = cifar.open_cifar(root, train, limits, storage_options)
        if labels != "fine" and found.variant is cifar.CIFAR10:
            raise ValueError(f"labels={labels!r} needs CIFAR-100, but these files are CIFAR-10")
        self._decoder = CifarDecoder(found, labels, pil, crop, flip, augment)
        self._data: np.ndarray | None = None
        super().__init__(Plan.of(StoredSource(found.store, self._decoder)))

    @property
    def targets(self) -> list[Any]:
        """Every record's label, before `target_transform`. Changing it changes the samples.

        Example:
            >>> np.ones((3, 3073), np.uint8).tofile("data_batch_1.bin")
            >>> dataset = ttr.CifarBinaryDataset("data_batch_1.bin")
            >>> dataset.targets[0] = 7
            >>> dataset[0][1]
            7
        """
        return self._decoder.targets()

    @targets.setter
    def targets(self, labels: Any) -> None:
        if len(labels) != self._plan.source.count:
            raise ValueError(f"expected {self._plan.source.count} labels, found {len(labels)}")
        self._decoder.listed = np.asarray(labels).tolist()

    @property
    def data(self) -> np.ndarray:
        """Every image as it is stored, in one read-only uint8 array of `[N, 32, 32, 3]`, as in torchvision.

        Example:
            >>> np.ones((3, 3073), np.uint8).tofile("data_batch_1.bin")
            >>> ttr.CifarBinaryDataset("data_batch_1.bin").data.mean(axis=(0, 1, 2))
            array([1., 1., 1.])
        """
        if self._data is None:
            source = self._plan.source
            self._data = (
                self._decoder.pixels(source.fetch(np.arange(source.count))).transpose(0, 2, 3, 1).copy()
            )
            self._data.flags.writeable = False
        return self._data

    @data.setter
    def data(self, _: object) -> None:
        raise ValueError(
            "samples are read from the files, so data cannot be replaced; for a part use select(indices), "
            "and for other pixels a transform or from_tensor_slices"
        )

    def __copy__(self) -> Self:
        """The copy has labels of its own."""
        twin = super().__copy__()
        twin._decoder = copy.copy(self._decoder)
        twin._decoder.listed = copy.copy(self._decoder.listed)
        source = cast(StoredSource, self._plan.source)
        twin._plan = Plan.of(StoredSource(source.container, twin._decoder))
        return twin

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_data": None}

    def _own_plan(self) -> Plan:
        # Made on each use, since torchvision's users assign to these attributes.
        if self.transform is None and self.target_transform is None:
            return self._plan
        return self._plan.then(Map(_Transforms(self.transform, self.target_transform)))


@dataclass(frozen=True)
class _Transforms:
    of_image: _Transform
    of_label: _Transform

    def __call__(self, sample: tuple[Any, Any]) -> tuple[Any, Any]:
        image, label = sample
        return (
            image if self.of_image is None else self.of_image(image),
            label if self.of_label is None else self.of_label(label),
        )


def _downloaded(root: object, choice: bool | str, needs_coarse: bool, mirror: str | None) -> str:
    """The path to read, once the data is there."""
    if not isinstance(root, str | os.PathLike) or choice not in (True, "cifar10", "cifar100"):
        raise ValueError('download must be True, "cifar10" or "cifar100", and root one folder')
    path = local_path(os.fspath(root))
    name = os.path.basename(os.path.normpath(path)).lower().replace("-", "").replace("_", "")
    is_100 = choice == "cifar100" or (choice is True and (needs_coarse or "cifar100" in name))
    variant = cifar.CIFAR100 if is_100 else cifar.CIFAR10
    if os.path.isfile(path):
        return path
    archive = path if path.endswith(".tar.gz") else os.path.join(path, variant.archive)
    for place in (os.path.join(path, variant.folder), archive):
        if os.path.exists(place):
            return place
    is_unpacked_here = os.path.exists(os.path.join(path, variant.test_file))
    if is_unpacked_here or (choice is True and not is_100 and cifar.is_present(path)):
        return path
    cifar.download(variant, archive, mirror)
    return archive
