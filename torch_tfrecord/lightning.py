"""Lightning data modules. They need the extra `lightning`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

try:
    from lightning.pytorch import LightningDataModule
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "lightning":
        raise
    raise ModuleNotFoundError(
        "torch_tfrecord.lightning needs Lightning: pip install lightning", name=error.name
    ) from None

from ._media.images import Augment, Crop
from ._schema.spec import Features
from ._storage.paths import Paths
from ._torch.datasets.cifar import CifarBinaryDataset
from ._torch.datasets.tfrecord import TFRecordDataset
from ._torch.loader.loader import Loader

__all__ = ["CifarDataModule", "TFRecordDataModule"]

_Function = Callable[[Any], Any] | None
_Spec = Features | Sequence[str] | None


class _DataModule(LightningDataModule):
    """It has no state of its own: Lightning checkpoints that of the training `Loader`."""

    def __init__(
        self,
        val_size: float,
        batch_size: int,
        eval_batch_size: int | None,
        shuffle: bool | int,
        seed: int,
        split_seed: int,
        drop_last: bool,
        loader_options: dict[str, Any],
    ) -> None:
        super().__init__()
        if val_size < 0 or (isinstance(val_size, float) and not val_size < 1):
            raise ValueError(f"val_size must be a count, or a fraction below 1, found {val_size}")
        self.val_size, self.batch_size, self.eval_batch_size = val_size, batch_size, eval_batch_size
        self.shuffle, self.seed, self.split_seed, self.drop_last = shuffle, seed, split_seed, drop_last
        self.loader_options = loader_options

    def _split(self, dataset: Any) -> list[Any]:
        """The training and validation parts. They depend only on the record count and `split_seed`."""
        whole, size = dataset.num_records, self.val_size
        count = max(1, round(size * whole)) if isinstance(size, float) else size
        if count >= whole:
            raise ValueError(f"val_size={size} leaves none of the {whole:,} records for training")
        return dataset.split([whole - count, count], seed=self.split_seed)

    def _training_part(self, dataset: Any) -> Any:
        return self._split(dataset)[0] if self.val_size else dataset

    def _training_loader(self, dataset: Any) -> Loader:
        if self.shuffle:
            dataset = dataset.shuffle(None if self.shuffle is True else self.shuffle, seed=self.seed)
        options = {
            "seed": 0 if self.shuffle else self.seed,
            "drop_last": self.drop_last,
            **self.loader_options,
        }
        return self._loader(dataset, self.batch_size, options)

    def _evaluation_loader(self, dataset: Any) -> Loader:
        options = {**self.loader_options, "remainder": "keep"}  # Padding would count a record twice.
        return self._loader(dataset, self.eval_batch_size or self.batch_size, options)

    def _loader(self, dataset: Any, batch_size: int, options: dict[str, Any]) -> Loader:
        return Loader(dataset, batch_size, **options)


class TFRecordDataModule(_DataModule):
    """Serves TFRecord files to every stage of a Lightning `Trainer`.

    Only the files of the stages that run are needed. Evaluation sees each record exactly once, and a
    checkpoint resumes training where it stopped, on any number of ranks.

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
        seed: Of the shuffle, crops and flips.
        split_seed: Chooses the records that `val_size` holds out.
        drop_last: Whether training leaves out a last step of short batches.
        dataset_options: Further arguments for `TFRecordDataset`.
        **loader_options: Further arguments for `Loader`.

    Example:
        >>> from torch_tfrecord.lightning import TFRecordDataModule
        >>> data = TFRecordDataModule("data.tfrecord", val_size=0.2, batch_size=16)
        >>> len(data.train_dataloader()), len(data.val_dataloader())
        (5, 2)
    """

    def __init__(
        self,
        train: Paths | None = None,
        features: _Spec = None,
        *,
        val: Paths | None = None,
        test: Paths | None = None,
        predict: Paths | None = None,
        val_size: float = 0,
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
        seed: int = 0,
        split_seed: int = 0,
        drop_last: bool = False,
        dataset_options: Mapping[str, Any] | None = None,
        **loader_options: Any,
    ) -> None:
        super().__init__(
            val_size, batch_size, eval_batch_size, shuffle, seed, split_seed, drop_last, loader_options
        )
        if val_size and (val is not None or train is None):
            raise ValueError("val_size holds out part of train, so it needs train, and excludes val")
        self.files = {"train": train, "val": val, "test": test, "predict": predict}
        self.features, self.eval_features, self.predict_features = features, eval_features, predict_features
        self.transform, self.eval_transform = transform, eval_transform
        self.view, self.eval_view, self.batch_by_length = view, eval_view or view, batch_by_length
        self.dataset_options = dict(dataset_options or {})

    def prepare_data(self) -> None:
        """Indexes the files into the cache, where the other ranks of this machine find them."""
        stage = self.trainer.state.fn if self.trainer else None
        held_out = "train" if self.val_size else "val"
        needed = {"fit": ["train", "val"], "validate": [held_out], "test": ["test"], "predict": ["predict"]}
        for name in needed[stage.value] if stage else self.files:
            if (files := self.files[name]) is not None:
                TFRecordDataset(files, **{**self.dataset_options, "parse": bytes})

    def train_dataloader(self) -> Loader:
        """The training records, less those held out."""
        dataset = self._training_part(self._open("train", self.features))
        return self._training_loader(_prepared(dataset, self.view, self.transform))

    def val_dataloader(self) -> Loader | list[Loader]:
        """The validation records, or an empty list if there are none."""
        if self.val_size:
            return self._evaluation_loader(self._split(self._for_evaluation("train"))[1])
        return [] if self.files["val"] is None else self._evaluation_loader(self._for_evaluation("val"))

    def test_dataloader(self) -> Loader:
        """The test records, in order."""
        return self._evaluation_loader(self._for_evaluation("test"))

    def predict_dataloader(self) -> Loader:
        """The records to predict on, in order."""
        return self._evaluation_loader(self._for_evaluation("predict", self.predict_features))

    def _open(self, name: str, features: _Spec) -> TFRecordDataset:
        if (files := self.files[name]) is None:
            raise ValueError(f"this TFRecordDataModule has no {name} files; pass {name}=")
        return TFRecordDataset(files, features, **self.dataset_options)

    def _for_evaluation(self, name: str, features: _Spec = None) -> Any:
        features = features or self.eval_features
        dataset = self._open(name, features or self.features)
        if not features and dataset._plan.is_random:
            raise ValueError(
                "features crops, flips or augments at random, which evaluation must not; "
                "pass eval_features, with CenterCrop or no crop"
            )
        return dataset

    def _evaluation_loader(self, dataset: Any) -> Loader:
        return super()._evaluation_loader(_prepared(dataset, self.eval_view, self.eval_transform))

    def _loader(self, dataset: Any, batch_size: int, options: dict[str, Any]) -> Loader:
        if self.batch_by_length is None:
            return super()._loader(dataset, batch_size, options)
        return Loader(dataset.batch_by_length(**self.batch_by_length), None, **options)


def _prepared(dataset: Any, view: _Function, transform: _Function) -> Any:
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
        seed: Of the shuffle, crops and flips.
        split_seed: Chooses the records that `val_size` holds out.
        drop_last: Whether training leaves out a last step of short batches.
        dataset_options: Further arguments for `CifarBinaryDataset`.
        **loader_options: Further arguments for `Loader`.

    Example:
        >>> from torch_tfrecord.lightning import CifarDataModule
        >>> data = CifarDataModule("cifar", download=True, crop=ttr.RandomCrop(padding=4), flip=True)
        >>> trainer.fit(model, data)  # doctest: +SKIP
    """

    def __init__(
        self,
        root: Paths,
        *,
        download: bool | Literal["cifar10", "cifar100"] = False,
        val_size: float = 0.1,
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        crop: Crop | None = None,
        flip: bool = False,
        augment: Augment = (),
        transform: _Function = None,
        eval_transform: _Function = None,
        shuffle: bool | int = True,
        seed: int = 0,
        split_seed: int = 0,
        drop_last: bool = False,
        dataset_options: Mapping[str, Any] | None = None,
        **loader_options: Any,
    ) -> None:
        super().__init__(
            val_size, batch_size, eval_batch_size, shuffle, seed, split_seed, drop_last, loader_options
        )
        self.root, self.download, self.crop, self.flip = root, download, crop, flip
        self.augment = augment
        self.transform, self.eval_transform = transform, eval_transform
        self.dataset_options = dict(dataset_options or {})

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
            self.root, train, transform, download=self.download, **augmentation, **self.dataset_options
        )
