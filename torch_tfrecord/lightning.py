"""Lightning data modules. They need the extra `lightning`."""

from collections.abc import Callable, Mapping, Sequence
from multiprocessing.context import BaseContext
from typing import Any, Literal, TypedDict, Unpack

import torch

try:
    from lightning.pytorch import LightningDataModule
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "lightning":
        raise
    raise ModuleNotFoundError(
        "torch_tfrecord.lightning needs Lightning: pip install lightning", name=error.name
    ) from None

from ._adapters.hyperparameters import as_plain, from_plain, is_not_saved
from ._adapters.ranks import Group
from ._media.images import Augment, Crop
from ._order.dealing import Remainder
from ._schema.spec import Features
from ._storage.paths import Paths
from ._torch.datasets.cifar import CifarBinaryDataset
from ._torch.datasets.combining import with_shuffled_parts
from ._torch.datasets.datasets import AnyPipeline
from ._torch.datasets.tfrecord import TFRecordDataset
from ._torch.loader.loader import Loader

__all__ = ["CifarDataModule", "TFRecordDataModule"]

_Function = Callable[[Any], object] | None
_Spec = Features | Sequence[str] | None
_Dataset = AnyPipeline


class _LoaderOptions(TypedDict, total=False):
    """Spelt out, so that `LightningCLI` can offer them."""

    num_threads: int | None
    num_workers: int
    remainder: Remainder | None
    equal_batches: bool
    collate_fn: _Function
    device: str | int | torch.device | None
    pin_memory: bool
    prefetch_factor: int | None
    persistent_workers: bool
    in_order: bool
    multiprocessing_context: str | BaseContext | None
    worker_init_fn: Callable[[int], None] | None
    timeout: float
    strict: bool
    group: "Group | None"


class _DataModule(LightningDataModule):
    """Each argument is an attribute. The state in a checkpoint is that of the training `Loader`."""

    val_size: int | float
    batch_size: int
    eval_batch_size: int | None
    transform: _Function
    eval_transform: _Function
    shuffle: bool | int
    seed: int | None
    split_seed: int
    split_by: str | None
    drop_last: bool
    dataset_options: Mapping[str, Any] | None
    loader_options: dict[str, object]

    def __init__(self, variables: dict[str, Any]) -> None:
        """`variables` are the `locals()` of the subclass's constructor, before it has made any."""
        super().__init__()
        options = variables["loader_options"]
        named = {name: variables[name] for name in variables.keys() - {"self", "__class__", "loader_options"}}
        if lost := sorted(name for name, value in (named | options).items() if is_not_saved(value)):
            raise ValueError(
                f"a checkpoint does not hold functions or credentials, so pass {lost[0]}= and any others of "
                f"{lost} to load_from_checkpoint"
            )
        vars(self).update(from_plain(named), loader_options=from_plain(options))
        if self.val_size < 0 or (isinstance(self.val_size, float) and not self.val_size < 1):
            raise ValueError(f"val_size must be a count, or a fraction below 1, found {self.val_size}")
        if self.split_by is not None and not 0 < self.val_size < 1:
            raise ValueError(f"split_by needs a fraction as val_size, found {self.val_size}")
        if type(self).__init__ is variables["__class__"].__init__:  # Another constructor saves its own.
            self._save_arguments(named | options)

    def _save_arguments(self, arguments: dict[str, object]) -> None:
        self.save_hyperparameters(ignore=[*arguments, "variables"], logger=False)
        if self.hparams:  # They come from LightningCLI, which has them as plain values and can rebuild them.
            self.save_hyperparameters(logger=False)
        else:
            self.save_hyperparameters(
                {name: as_plain(arguments[name]) for name in sorted(arguments)}, logger=False
            )

    def _split(self, dataset: _Dataset) -> list[_Dataset]:
        """The training and validation parts. They are the same for every stage's spec."""
        if self.split_by is not None:
            return dataset.split([1 - self.val_size, self.val_size], by=self.split_by, seed=self.split_seed)
        whole, size = dataset.num_records or 0, self.val_size
        count = max(1, round(size * whole)) if isinstance(size, float) else size
        if count >= whole:
            raise ValueError(f"val_size={size} leaves none of the {whole:,} records for training")
        return dataset.split([whole - count, count], seed=self.split_seed)

    def _training_part(self, dataset: _Dataset) -> _Dataset:
        return self._split(dataset)[0] if self.val_size else dataset

    def _training_loader(self, dataset: _Dataset) -> Loader:
        options: dict[str, object] = {"drop_last": self.drop_last, **self.loader_options}
        buffer_size = None if self.shuffle is True else self.shuffle
        if self.shuffle and dataset._plan.is_mixed and options.get("strict") is False:
            dataset = with_shuffled_parts(dataset, buffer_size, self.seed)
        elif self.shuffle:
            dataset = dataset.shuffle(buffer_size, seed=self.seed)
        else:
            options |= {"seed": self.seed, "remainder": options.get("remainder") or "pad"}
        return self._loader(dataset, self.batch_size, options)

    def _evaluation_loader(self, dataset: _Dataset) -> Loader:
        # Padding would count a record twice, unless its rows are marked.
        remainder = None if self.loader_options.get("equal_batches") else "keep"
        options = {**self.loader_options, "remainder": remainder}
        return self._loader(dataset, self.eval_batch_size or self.batch_size, options)

    def _loader(self, dataset: _Dataset, batch_size: int, options: dict[str, Any]) -> Loader:
        return Loader(dataset, batch_size, **options)


class TFRecordDataModule(_DataModule):
    """Serves TFRecord files to every stage of a Lightning `Trainer`.

    Only the files of the stages that run are needed. Evaluation sees each record exactly once, and a
    checkpoint resumes training where it stopped, on any number of ranks. It also holds the arguments for
    `load_from_checkpoint`, which asks for those that are functions or have credentials.

    Args:
        train: What `TFRecordDataset` takes as `files`.
        features: The spec for training.
        val: Files to validate on.
        test: Files to test on.
        predict: Files to predict on.
        val_size: In place of `val`, a count or a fraction of `train` to hold out.
        batch_size: For each rank.
        eval_batch_size: For the other stages; by default `batch_size`.
        eval_features: The spec for the other stages. It defaults to `features`, and is required if that
            crops, flips or augments at random.
        predict_features: The spec for files that have no labels.
        view: Makes another dataset of each stage's records, as `lambda ds: ds.pack({"tokens": 2048})` does.
            It follows the split, so no record is shared with validation, and precedes `transform`.
        eval_view: For the other stages; by default `view`.
        batch_by_length: Arguments for that method, which then takes the place of the batch sizes.
        transform: Is applied to each training sample.
        eval_transform: Is applied to each sample of the other stages.
        shuffle: Whether to shuffle for training, or a buffer size.
        seed: Of the shuffle, crops and flips. The default is 0, or that of `seed_everything`.
        split_seed: Chooses the records that `val_size` holds out.
        split_by: A field whose values are held out whole, as `by` in `split`. `val_size` must be a fraction.
        drop_last: Whether training leaves out a last step of short batches.
        dataset_options: Further arguments for `TFRecordDataset`.
        **loader_options: Further arguments for each stage's `Loader`, such as `num_workers`, `collate_fn`
            and `equal_batches`.

    Example:
        >>> from torch_tfrecord.lightning import TFRecordDataModule
        >>> data = TFRecordDataModule("data.tfrecord", val_size=0.2, batch_size=16)
        >>> len(data.train_dataloader()), len(data.val_dataloader())
        (5, 2)
    """

    features: _Spec
    eval_features: _Spec
    predict_features: _Spec
    view: Callable[[_Dataset], _Dataset] | None
    eval_view: Callable[[_Dataset], _Dataset] | None
    batch_by_length: Mapping[str, Any] | None

    def __init__(
        self,
        train: Paths | None = None,
        features: _Spec = None,
        *,
        val: Paths | None = None,
        test: Paths | None = None,
        predict: Paths | None = None,
        val_size: int | float = 0,
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        eval_features: _Spec = None,
        predict_features: _Spec = None,
        view: _Function = None,
        eval_view: _Function = None,
        batch_by_length: Mapping[str, Any] | None = None,
        transform: _Function = None,
        eval_transform: _Function = None,
        shuffle: bool | int = True,
        seed: int | None = None,
        split_seed: int = 0,
        split_by: str | None = None,
        drop_last: bool = False,
        dataset_options: Mapping[str, Any] | None = None,
        **loader_options: Unpack[_LoaderOptions],
    ) -> None:
        super().__init__(dict(locals()))
        if val_size and (val is not None or train is None):
            raise ValueError("val_size holds out part of train, so it needs train, and excludes val")

    def prepare_data(self) -> None:
        """Indexes the files into the cache, where the other ranks of this machine find them."""
        stage = self.trainer.state.fn if self.trainer else None
        held_out = "train" if self.val_size else "val"
        needed = {"fit": ["train", "val"], "validate": [held_out], "test": ["test"], "predict": ["predict"]}
        for name in needed[stage.value] if stage else ["train", "val", "test", "predict"]:
            if (files := getattr(self, name)) is not None:
                TFRecordDataset(files, **{**(self.dataset_options or {}), "parse": bytes})

    def train_dataloader(self) -> Loader:
        """The training records, less those held out."""
        dataset = self._training_part(self._open("train", self.features))
        return self._training_loader(_prepared(dataset, self.view, self.transform))

    def val_dataloader(self) -> Loader | list[Loader]:
        """The validation records, or an empty list if there are none."""
        if self.val_size:
            return self._evaluation_loader(self._split(self._for_evaluation("train"))[1])
        return [] if vars(self)["val"] is None else self._evaluation_loader(self._for_evaluation("val"))

    def test_dataloader(self) -> Loader:
        """The test records, in order."""
        return self._evaluation_loader(self._for_evaluation("test"))

    def predict_dataloader(self) -> Loader:
        """The records to predict on, in order."""
        return self._evaluation_loader(self._for_evaluation("predict", self.predict_features))

    def _open(self, name: str, features: _Spec) -> TFRecordDataset:
        if (files := getattr(self, name)) is None:
            raise ValueError(f"this TFRecordDataModule has no {name} files; pass {name}=")
        return TFRecordDataset(files, features, **self.dataset_options or {})

    def _for_evaluation(self, name: str, features: _Spec = None) -> _Dataset:
        features = features or self.eval_features
        dataset = self._open(name, features or self.features)
        if not features and dataset._plan.is_random:
            raise ValueError(
                "features crops, flips or augments at random, which evaluation must not; "
                "pass eval_features, with CenterCrop or no crop"
            )
        return dataset

    def _evaluation_loader(self, dataset: _Dataset) -> Loader:
        return super()._evaluation_loader(
            _prepared(dataset, self.eval_view or self.view, self.eval_transform)
        )

    def _loader(self, dataset: _Dataset, batch_size: int, options: dict[str, Any]) -> Loader:
        if self.batch_by_length is None:
            return super()._loader(dataset, batch_size, options)
        return Loader(dataset.batch_by_length(**self.batch_by_length), None, **options)


def _prepared(
    dataset: _Dataset, view: Callable[[_Dataset], _Dataset] | None, transform: _Function
) -> _Dataset:
    dataset = view(dataset) if view else dataset
    return dataset.map(transform) if transform else dataset


class CifarDataModule(_DataModule):
    """Serves CIFAR-10 or CIFAR-100 to every stage of a Lightning `Trainer`.

    Test and predict both read the test set.

    Args:
        root: As for `CifarBinaryDataset`.
        download: Whether to fetch the archive if it is not there, or which one to fetch.
        val_size: A count or a fraction of the training set to hold out.
        batch_size: For each rank.
        eval_batch_size: For the other stages; by default `batch_size`.
        crop: Of training images, such as `RandomCrop(padding=4)`.
        flip: Whether to mirror half of the training images.
        augment: Objects from `ttr.augment`, applied to the training images after the flip.
        transform: Is applied to each training image.
        eval_transform: Is applied to each image of the other stages.
        shuffle: Whether to shuffle for training, or a buffer size.
        seed: Of the shuffle, crops and flips. The default is 0, or that of `seed_everything`.
        split_seed: Chooses the records that `val_size` holds out.
        split_by: A field whose values are held out whole, as `by` in `split`. `val_size` must be a fraction.
        drop_last: Whether training leaves out a last step of short batches.
        dataset_options: Further arguments for `CifarBinaryDataset`.
        **loader_options: Further arguments for each stage's `Loader`, such as `num_workers`, `collate_fn`
            and `equal_batches`.

    Example:
        >>> from torch_tfrecord.lightning import CifarDataModule
        >>> data = CifarDataModule("cifar", download=True, crop=ttr.RandomCrop(padding=4), flip=True)
        >>> trainer.fit(model, data)  # doctest: +SKIP
    """

    root: Paths
    download: bool | Literal["cifar10", "cifar100"]
    crop: Crop | None
    flip: bool
    augment: Augment

    def __init__(
        self,
        root: Paths,
        *,
        download: bool | Literal["cifar10", "cifar100"] = False,
        val_size: int | float = 0.1,
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        crop: Crop | None = None,
        flip: bool = False,
        augment: Augment = (),
        transform: _Function = None,
        eval_transform: _Function = None,
        shuffle: bool | int = True,
        seed: int | None = None,
        split_seed: int = 0,
        split_by: str | None = None,
        drop_last: bool = False,
        dataset_options: Mapping[str, Any] | None = None,
        **loader_options: Unpack[_LoaderOptions],
    ) -> None:
        super().__init__(dict(locals()))

    @property
    def classes(self) -> list[str]:
        """The name of each label."""
        return self._open(False).classes

    def prepare_data(self) -> None:
        """Downloads and indexes the data, if need be."""
        self._open(True)

    def train_dataloader(self) -> Loader:
        """The training records, less those held out."""
        dataset = self._open(True, self.transform, crop=self.crop, flip=self.flip, augment=self.augment)
        return self._training_loader(self._training_part(dataset))

    def val_dataloader(self) -> Loader | list[Loader]:
        """The validation records, or an empty list if there are none."""
        if not self.val_size:
            return []
        return self._evaluation_loader(self._split(self._open(True, self.eval_transform))[1])

    def test_dataloader(self) -> Loader:
        """The test records, in order."""
        dataset = self._open(False, self.eval_transform)
        if dataset._plan.fingerprint == self._open(True)._plan.fingerprint:
            raise ValueError(
                "root names the training files themselves; pass their folder, to find a test set"
            )
        return self._evaluation_loader(dataset)

    def predict_dataloader(self) -> Loader:
        """The records to predict on, in order."""
        return self.test_dataloader()

    def _open(self, train: bool, transform: _Function = None, **augmentation: Any) -> CifarBinaryDataset:
        # `download` also says which variant to read, and fetches nothing once the data is there.
        return CifarBinaryDataset(
            self.root, train, transform, download=self.download, **augmentation, **self.dataset_options or {}
        )
