"""torch_tfrecord, through its public API and with its defaults."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import torch_tfrecord as ttr

from .. import synthetic, text, workloads
from ..synthetic import Row
from ..workloads import Workload
from . import Epoch, pillow_augment

PACKAGE = "torch-tfrecord"
Features = dict[str, Any]
_NORMALISE = ttr.Collate("NHWC", scale=1 / 255, mean=workloads.MEAN, std=workloads.STD)


def _features(workload: Workload, **special: Any) -> Features:
    """The special specs, and for the other fields what their delivered shape and dtype suggest."""

    def feature(name: str, shape: tuple[int, ...], dtype: str) -> Any:
        return ttr.RawImageFeature(shape) if name == "image" else ttr.FixedLenFeature(shape, dtype)

    return {name: special.get(name) or feature(name, *field) for name, field in workload.fields.items()}


def _open(workload: Workload, **special: Any) -> Any:
    return ttr.TFRecordDataset(workload.data.files, _features(workload, **special))


def _load(
    workload: Workload,
    dataset: Any,
    collate: Any = None,
    then: Callable[[Any], Any] = lambda dataset: dataset,
    *,
    form: str = "loader",
    workers: int = 0,
    buffer: int | None = None,
    threads: int | None = None,
) -> Epoch:
    dataset, size = then(dataset.shuffle(buffer, seed=0)), workload.batch_size
    if workload.threads:
        dataset, threads = dataset.repeat(), workload.threads
    if collate is None:
        has_images = any(shape[-1:] == (3,) for shape, _ in workload.fields.values())
        collate = ttr.collate_nhwc if has_images else ttr.Collate()
    if form == "loader":
        loader = ttr.Loader(
            dataset,
            size,
            collate_fn=collate,
            num_threads=threads,
            num_workers=workers,
            persistent_workers=workers > 0,
        )
    elif form == "batched":
        loader = DataLoader(dataset.batch(size, collate_fn=collate), batch_size=None)
    else:
        loader = DataLoader(
            dataset, size, collate_fn=collate, num_workers=workers, persistent_workers=workers > 0
        )
    return lambda: loader


def plain(workload: Workload, **settings: Any) -> Epoch:
    return _load(workload, _open(workload), **settings)


def cifar(workload: Workload, **settings: Any) -> Epoch:
    dataset = ttr.CifarBinaryDataset(workload.data.files)
    return _load(workload, dataset, ttr.Collate("NHWC", dtype=torch.float32), **settings)


def resize(workload: Workload, **settings: Any) -> Epoch:
    return _load(
        workload, _open(workload, image=ttr.ImageFeature(workload.fields["image"][0][:2])), **settings
    )


png = resize


def imagenet(workload: Workload, **options: bool) -> Epoch:
    image = ttr.ImageFeature((224, 224), crop=ttr.RandomResizedCrop(), flip=True, **options)
    return _load(workload, _open(workload, image=image), _NORMALISE)


def _augmented(
    workload: Workload,
    augment: Callable[[Any], list[Any]],
    collate: Any = None,
    in_map: bool = not hasattr(ttr, "augment"),  # As a baseline before 0.3.0 has to.
    workers: int = 0,
) -> Epoch:
    """`augment` makes the list from `ttr.augment`. In a `map`, Pillow runs on `workers` or threads."""
    name, (shape, _) = next(iter(workload.fields.items()))
    options = {
        "key": "image",
        "crop": ttr.RandomResizedCrop(),
        "flip": True,
        "views": 2 if shape[3:] else None,
    }
    if not in_map:
        image = ttr.ImageFeature(224, **options, augment=augment(ttr.augment))
        return _load(workload, _open(workload, **{name: image}), collate)
    change = getattr(pillow_augment, workload.job)

    def with_pillow(sample: Row) -> Row:
        for view in sample[name].view(-1, 3, 224, 224).permute(0, 2, 3, 1).numpy():
            view[...] = change(Image.fromarray(view))
        return sample

    dataset = _open(workload, **{name: ttr.ImageFeature(224, **options)})
    threads = None if workers else len(os.sched_getaffinity(0))
    return _load(
        workload, dataset, collate, lambda each: each.map(with_pillow), workers=workers, threads=threads
    )


def randaugment(workload: Workload, **settings: Any) -> Epoch:
    return _augmented(workload, lambda augment: [augment.RandAugment()], _NORMALISE, **settings)


def two_views(workload: Workload, **settings: Any) -> Epoch:
    def recipe(augment: Any) -> list[Any]:
        factors = dict.fromkeys(("brightness", "contrast", "saturation"), workloads.JITTER)
        return [
            augment.ColorJitter(**factors, hue=workloads.HUE, p=workloads.JITTER_SHARE),
            augment.RandomGrayscale(p=workloads.GREY_SHARE),
            augment.GaussianBlur(kernel_size=workloads.BLUR_KERNEL, p=workloads.BLUR_SHARE),
        ]

    return _augmented(workload, recipe, **settings)


def strings(workload: Workload) -> Epoch:
    hashed = ttr.HashedFeature(ttr.FixedLenFeature((), "bytes"), workloads.HASH_BUCKETS)
    return _load(workload, _open(workload, **dict.fromkeys(synthetic.CATEGORIES, hashed)))


def ragged(workload: Workload) -> Epoch:
    return _load(workload, _open(workload, tokens=ttr.VarLenFeature("int64", pad=0)))


def sequence(workload: Workload) -> Epoch:
    return _load(workload, _open(workload, frames=ttr.FeatureList(ttr.RawFeature((128,), "uint8"), pad=0)))


def _on_batches(workload: Workload, function: Callable[[Row], Row], size: int) -> Epoch:
    batches = _open(workload).shuffle(seed=0).batch(size, collate_fn=ttr.collate_nhwc)
    loader = ttr.Loader(batches.map(function))
    return lambda: loader


def add_one(workload: Workload, per_sample: bool = True) -> Epoch:
    def add(sample: Row) -> Row:
        return {**sample, "label": sample["label"] + 1}

    if not per_sample:
        return _on_batches(workload, add, workload.batch_size)
    return _load(workload, _open(workload), then=lambda dataset: dataset.map(add))


def keep_even(workload: Workload, per_sample: bool = True) -> Epoch:
    def even(sample: Row) -> Any:
        return sample["label"] % 2 == 0

    def masked(batch: Row) -> Row:
        rows = even(batch).nonzero()[:, 0]
        return {name: column.index_select(0, rows) for name, column in batch.items()}

    if not per_sample:
        return _on_batches(workload, masked, 2 * workload.batch_size)
    return _load(workload, _open(workload), then=lambda dataset: dataset.filter(even))


def wide(workload: Workload, filtered: bool = False) -> Epoch:
    def then(dataset: Any) -> Any:
        return dataset.filter(lambda sample: sample["label"] >= 0) if filtered else dataset

    return _load(
        workload, _open(workload, **dict.fromkeys(synthetic.LISTS, ttr.VarLenFeature("int64"))), then=then
    )


def pack(workload: Workload, method: str = "fit") -> Epoch:
    dataset = ttr.TFRecordDataset(workload.data.files, {"tokens": ttr.VarLenFeature("int64")})
    return _load(workload, dataset.pack({"tokens": synthetic.LONGEST_DOCUMENT}, method=method))


def buckets(workload: Workload) -> Epoch:
    dataset = _open(workload, tokens=ttr.VarLenFeature("int64", pad=0)).shuffle(seed=0)
    loader = ttr.Loader(dataset.batch_by_length("tokens", budget=workloads.TOKEN_BUDGET))
    return lambda: loader


def _episodes(workload: Workload) -> Any:
    features = {
        "steps/image": ttr.RepeatedFeature(ttr.ImageFeature(synthetic.CAMERA_SIZE)),
        "steps/action": ttr.VarLenFeature("float32", shape=(7,)),
    }
    return ttr.TFRecordDataset(workload.data.files, features)


def windows(workload: Workload, added: bool = False) -> Epoch:
    episodes = _episodes(workload)
    if added:
        episodes = episodes.with_columns({"steps/action": episodes.column("steps/action")})
    offsets = {"steps/image": workloads.HISTORY, "steps/action": workloads.ACTION_CHUNK}
    return _load(workload, episodes.windows(offsets))


def tokenise(workload: Workload, folder: str, workers: int = 2) -> Callable[[], Any]:
    function = partial(text.tokenise, tokeniser=text.tokeniser(workload.data, is_parallel=not workers))

    def run() -> Any:
        texts = ttr.TFRecordDataset(workload.data.files, {"text": ttr.FixedLenFeature((), "str")})
        return texts.batch(workload.batch_size).map(function).cache(folder, num_workers=workers)

    for name in ("TFRecordDataset", "TFRecordMapDataset", "write_dataset"):
        getattr(ttr, name)  # Imported ahead, as the peers are.
    return run


def reopen(workload: Workload) -> Callable[[], Any]:
    return tokenise(workload, f"{os.environ['TORCH_TFRECORD_CACHE']}-{workload.data.folder.name}")


def scan(workload: Workload) -> Callable[[], np.ndarray]:
    (name,) = workload.fields
    dataset = _open(workload, tokens=ttr.VarLenFeature("int64")) if name == "tokens" else _episodes(workload)
    return lambda: dataset.lengths(name)


def detection(workload: Workload) -> Epoch:
    dataset = _open(
        workload,
        image=ttr.ImageFeature((640, 640), key="image/encoded", crop=ttr.ScaleJitter(), flip=True),
        boxes=ttr.BoxFeature(synthetic.BOX_KEYS, follows="image", rows=["classes"]),
        classes=ttr.VarLenFeature("int64", key="image/object/class/label"),
    )
    return _load(workload, dataset)


def segmentation(workload: Workload) -> Epoch:
    image = ttr.ImageFeature((512, 512), crop=ttr.RandomResizedCrop(), flip=True)
    return _load(workload, _open(workload, image=image, mask=ttr.MaskFeature(follows="image")))


def clips(workload: Workload) -> Epoch:
    features = {
        "frames": ttr.FeatureList(ttr.ImageFeature((224, 224), crop=ttr.RandomResizedCrop())),
        "label": ttr.FixedLenFeature((), "int64"),
    }
    dataset = ttr.TFRecordDataset(workload.data.files, features)
    return _load(
        workload, dataset.windows({"frames": workloads.CLIP}, edges="drop", per_record=1, step="start")
    )


def views(workload: Workload) -> Epoch:
    def crops(draw: int, name: str) -> Any:
        count, *size, _ = workload.fields[name][0]
        crop = ttr.RandomResizedCrop(scale=workloads.VIEW_AREAS[name])
        return ttr.ImageFeature(tuple(size), key="image", crop=crop, flip=True, views=count, draw=draw)

    specs = {name: crops(draw, name) for draw, name in enumerate(workloads.VIEW_AREAS)}
    return _load(workload, _open(workload, **specs))


def write(workload: Workload, rows: Iterable[Row], spec: bool) -> None:
    features = None
    if spec:
        features = {
            name: (ttr.RawFeature if name == "image" else ttr.FixedLenFeature)(*field)
            for name, field in workload.fields.items()
        }
    elif "image" in workload.fields:
        rows = ({**row, "image": row["image"].tobytes()} for row in rows)
    with ttr.TFRecordWriter(workload.data.files[0], features) as writer:
        for row in rows:
            writer.write(row)


def _png_features(workload: Workload) -> Features:
    return _features(workload, image=ttr.ImageFeature(workload.fields["image"][0][:2]))


def write_png(workload: Workload, rows: list[Row], workers: int) -> None:
    path, features = workload.data.files[0], _png_features(workload)
    if workers:
        ttr.write_dataset(rows, path, features, num_workers=workers)
        return
    with ttr.TFRecordWriter(path, features) as writer:
        for row in rows:
            writer.write(row)


def read_back(workload: Workload) -> Iterable[Any]:
    features = _png_features(workload) if workload.job == "write_png" else _features(workload)
    return _load(workload, ttr.TFRecordDataset(workload.data.folder, features))()
