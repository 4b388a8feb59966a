"""NVIDIA DALI on the CPU. Batches are DALI's own buffers, not copied into another framework's."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from nvidia.dali import fn, math, pipeline_def, tfrecord, types
from nvidia.dali.auto_aug.rand_augment import rand_augment

from .. import synthetic, workloads
from ..workloads import Workload
from . import SHUFFLE_BUFFER, Epoch, epochs_of

PACKAGE = "nvidia-dali-cuda120"
WRAPS = True  # The last batch of an epoch is filled from the next.

CHOICES = {
    "threads": [2, 1, 4],
    "prefetch": [2, 1, 4],
    "reader_prefetch": [1, 2, 4],
    "mmap": [True, False],
    "read_ahead": [False, True],
    "dynamic": [False, True],
}
SETTINGS: dict[str, dict[str, Any]] = {
    **{name: {"reader_prefetch": 2} for name in ("small", "cold-small", "startup", "shards")},
    **{name: {"reader_prefetch": 2, "prefetch": 4} for name in ("faces", "cold-faces")},
    "tokens": {"prefetch": 4},
}

Nodes = dict[str, Any]
Read = Callable[..., Nodes]
_KINDS = {"uint8": (tfrecord.string, ""), "int64": (tfrecord.int64, 0), "float32": (tfrecord.float32, 0.0)}
_BYTES = tfrecord.FixedLenFeature((), tfrecord.string, "")
_LABELLED = {"image": _BYTES, "label": tfrecord.FixedLenFeature((), tfrecord.int64, 0)}
_DECODE = {"device": "cpu", "output_type": types.RGB, "use_fast_idct": True}
_ASPECT = [3 / 4, 4 / 3]


def _job(graph: Callable[[Workload, Read], Nodes], branches: bool = False) -> Callable[..., Epoch]:
    """A job from a function that calls `read(features)` and gives a node for each field.

    With `branches`, an `if` in that function is decided for each sample.
    """

    def job(
        workload: Workload,
        threads: int = 2,
        prefetch: int = 2,
        reader_prefetch: int = 1,
        mmap: bool = True,
        read_ahead: bool = False,
        dynamic: bool = False,  # The older executor reuses its buffers, and is faster here.
    ) -> Epoch:
        def read(features: Nodes = _LABELLED) -> Nodes:
            return fn.readers.tfrecord(
                path=workload.data.files,
                index_path=workload.data.dali_indexes,
                features=features,
                random_shuffle=True,
                initial_fill=SHUFFLE_BUFFER,
                prefetch_queue_depth=reader_prefetch,
                dont_use_mmap=not mmap,
                read_ahead=read_ahead,
            )

        @pipeline_def(enable_conditionals=branches, prefetch_queue_depth=prefetch, exec_dynamic=dynamic)
        def outputs() -> tuple[Any, ...]:
            nodes = graph(workload, read)
            return tuple(nodes[name] for name in workload.fields)

        pipeline = outputs(batch_size=workload.batch_size, num_threads=threads, device_id=None)
        pipeline.build()

        def stream() -> Iterator[list[np.ndarray]]:
            while True:
                yield [np.asarray(output.as_tensor()) for output in pipeline.run()]

        return epochs_of(stream(), workload)

    return job


@_job
def plain(workload: Workload, read: Read) -> Nodes:
    sample = read(
        {
            name: _BYTES if name == "image" else tfrecord.FixedLenFeature(shape, *_KINDS[dtype])
            for name, (shape, dtype) in workload.fields.items()
        }
    )
    if "image" in sample:
        sample["image"] = fn.reshape(sample["image"], shape=workload.fields["image"][0])
    return sample


@_job
def ragged(workload: Workload, read: Read) -> Nodes:
    return {"tokens": fn.pad(read({"tokens": tfrecord.VarLenFeature(tfrecord.int64, 0)})["tokens"])}


@_job
def png(workload: Workload, read: Read) -> Nodes:
    sample = read()
    return sample | {"image": fn.decoders.image(sample["image"], **_DECODE)}


@_job
def resize(workload: Workload, read: Read) -> Nodes:
    sample = read()
    image = fn.decoders.image(sample["image"], **_DECODE)
    return sample | {"image": fn.resize(image, size=workload.fields["image"][0][:2], antialias=False)}


def _resized_crop(jpeg: Any) -> Any:
    image = fn.decoders.image_random_crop(
        jpeg, random_area=[0.08, 1.0], random_aspect_ratio=_ASPECT, **_DECODE
    )
    return fn.resize(image, size=(224, 224), antialias=False)


def _flipped_and_normalised(image: Any) -> Any:
    return fn.crop_mirror_normalize(
        image,
        mirror=fn.random.coin_flip(),
        mean=[255 * value for value in workloads.MEAN],
        std=[255 * value for value in workloads.STD],
        output_layout="HWC",
    )


@_job
def imagenet(workload: Workload, read: Read) -> Nodes:
    sample = read()
    return sample | {"image": _flipped_and_normalised(_resized_crop(sample["image"]))}


@partial(_job, branches=True)
def randaugment(workload: Workload, read: Read) -> Nodes:
    """DALI's own, which has inversion as a fifteenth operation."""
    sample = read()
    image = rand_augment(
        _resized_crop(sample["image"]), 2, 9, shape=(224, 224), fill_value=0, interp_type=types.INTERP_NN
    )
    return sample | {"image": _flipped_and_normalised(image)}


def _mirrored(size: Any, flip: Any) -> Any:
    """A size for `fn.resize`, which flips along an axis whose size is negative."""
    return size * fn.stack(types.Constant(np.float32(1)), 1.0 - 2.0 * flip)


def _constant(*values: float) -> Any:
    return types.Constant(np.float32(values))


def _view(image: Any, shape: Any, size: list[int], area: tuple[float, float]) -> Any:
    corner, extent = fn.random_crop_generator(shape, random_area=area, random_aspect_ratio=_ASPECT)
    return fn.resize(
        image,
        size=_mirrored(_constant(*size), fn.random.coin_flip()),
        roi_start=1.0 * corner,
        roi_end=1.0 * (corner + extent),
        antialias=False,
    )


@_job
def views(workload: Workload, read: Read) -> Nodes:
    sample = read()
    image, shape = fn.decoders.image(sample["image"], **_DECODE), fn.peek_image_shape(sample["image"])[:2]
    for name, area in workloads.VIEW_AREAS.items():
        count, *size, _ = workload.fields[name][0]
        sample[name] = fn.stack(*(_view(image, shape, size, area) for _ in range(count)))
    return sample


def _recoloured(view: Any) -> Any:
    """The jitter is one colour matrix, and the blur's kernel is no wider than its sigma needs."""
    if fn.random.coin_flip(probability=workloads.JITTER_SHARE):
        factors = {
            name: fn.random.uniform(range=(1 - workloads.JITTER, 1 + workloads.JITTER))
            for name in ("brightness", "contrast", "saturation")
        }
        view = fn.color_twist(
            view, hue=fn.random.uniform(range=(-360 * workloads.HUE, 360 * workloads.HUE)), **factors
        )
    if fn.random.coin_flip(probability=workloads.GREY_SHARE):
        view = fn.saturation(view, saturation=0)
    if fn.random.coin_flip(probability=workloads.BLUR_SHARE):
        view = fn.gaussian_blur(view, sigma=fn.random.uniform(range=(0.1, 2)))
    return view


@partial(_job, branches=True)
def two_views(workload: Workload, read: Read) -> Nodes:
    sample = read()
    image, shape = fn.decoders.image(sample["image"], **_DECODE), fn.peek_image_shape(sample["image"])[:2]
    views = [_recoloured(_view(image, shape, [224, 224], (0.08, 1.0))) for _ in range(2)]
    return sample | {"views": fn.stack(*views)}


@_job
def segmentation(workload: Workload, read: Read) -> Nodes:
    sample = read(_LABELLED | {"mask": _BYTES})
    shape = fn.peek_image_shape(sample["image"])[:2]
    corner, extent = fn.random_crop_generator(shape, random_area=[0.08, 1.0], random_aspect_ratio=_ASPECT)
    size = _mirrored(_constant(512, 512), fn.random.coin_flip())
    image, mask = (
        fn.decoders.image_slice(sample[name], corner, extent, axes=[0, 1], **_DECODE)
        for name in ("image", "mask")
    )
    mask = fn.resize(mask[:, :, 0:1], size=size, interp_type=types.INTERP_NN, antialias=False)
    return sample | {
        "image": fn.resize(image, size=size, antialias=False),
        "mask": fn.squeeze(mask, axes=[2]),
    }


@_job
def detection(workload: Workload, read: Read, side: int = 640) -> Nodes:
    """Decodes and resizes only the part that stays in view. A box cropped away stays, with no area."""
    sample = read(
        {
            "image/encoded": _BYTES,
            "label": _LABELLED["label"],
            "image/object/class/label": tfrecord.VarLenFeature(tfrecord.int64, 0),
            **{key: tfrecord.VarLenFeature(tfrecord.float32, 0.0) for key in synthetic.BOX_KEYS},
        }
    )
    jpeg, flip = sample["image/encoded"], fn.random.coin_flip()
    stored = fn.peek_image_shape(jpeg, dtype=types.FLOAT)[:2]
    scale = fn.random.uniform(range=(0.1, 2.0)) * side / fn.reductions.max(stored)
    shown = math.min(math.floor(stored * scale + 0.5), side)
    extent = math.min(math.floor(shown / scale + 0.5), stored)
    corner = math.floor(fn.random.uniform(range=(0, 1), shape=[2]) * (stored - extent))
    window = (fn.cast(each, dtype=types.INT32) for each in (corner, extent))
    image = fn.decoders.image_slice(jpeg, *window, axes=[0, 1], **_DECODE)
    image = fn.resize(image, size=_mirrored(shown, flip), antialias=False)

    top, left, bottom, right = (
        math.clamp((sample[key] * stored[axis] - corner[axis]) * shown[axis] / extent[axis], 0, shown[axis])
        for key, axis in zip(synthetic.BOX_KEYS, (0, 1, 0, 1))
    )
    shift = flip * (shown[1] - left - right)
    return {
        "boxes": fn.pad(fn.stack(left + shift, top, right + shift, bottom, axis=1)),
        "classes": fn.pad(sample["image/object/class/label"]),
        "image": fn.pad(image, axes=[0, 1], shape=[side, side]),
        "label": sample["label"],
    }
