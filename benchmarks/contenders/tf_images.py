"""What tf.data does to each sample's images: the fast inverse DCT, only the crop decoded, no antialiasing."""

import tensorflow as tf

from .. import synthetic, workloads
from ..workloads import Workload
from . import tf_augment

Tensors = dict[str, tf.Tensor]
_FAST = {"channels": 3, "fancy_upscaling": False, "dct_method": "INTEGER_FAST"}
_MOST_BOXES = 20


def decode(jpeg: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_jpeg(jpeg, **_FAST)


def _scaled(image: tf.Tensor, size: tuple[int, ...] | tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.image.resize(image, size), tf.uint8)


def _window(shape: tf.Tensor, area: tuple[float, float] = (0.08, 1.0)) -> tf.Tensor:
    """The top, left, height and width of a random resized crop, drawn as TensorFlow's own models do."""
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros((0, 0, 4)),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=area,
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([corner[:2], size[:2]], 0)


def _cut(image: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    return image[window[0] : window[0] + window[2], window[1] : window[1] + window[3]]


def _coin() -> tf.Tensor:
    return tf.random.uniform(()) < 0.5


def _flip(image: tf.Tensor, flip: tf.Tensor) -> tf.Tensor:
    return tf.cond(flip, lambda: tf.reverse(image, [1]), lambda: image)


def resize(workload: Workload, jpeg: tf.Tensor) -> Tensors:
    return {"image": _scaled(decode(jpeg), workload.fields["image"][0][:2])}


def png(workload: Workload, data: tf.Tensor) -> Tensors:
    return {"image": tf.io.decode_png(data, 3)}


def _resized_crop(jpeg: tf.Tensor) -> tf.Tensor:
    image = tf.io.decode_and_crop_jpeg(jpeg, _window(tf.io.extract_jpeg_shape(jpeg)), **_FAST)
    return tf.image.resize(_flip(image, _coin()), (224, 224))


def _normalised(image: tf.Tensor) -> tf.Tensor:
    # Constants of the image's whole shape are several times faster than a broadcast over three channels.
    scale, offset = 1 / (255 * tf.constant(workloads.STD)), tf.divide(workloads.MEAN, workloads.STD)
    return image * tf.broadcast_to(scale, (224, 224, 3)) - tf.broadcast_to(offset, (224, 224, 3))


def imagenet(workload: Workload, jpeg: tf.Tensor) -> Tensors:
    return {"image": _normalised(_resized_crop(jpeg))}


def randaugment(workload: Workload, jpeg: tf.Tensor) -> Tensors:
    image = tf_augment.randaugment(tf.cast(_resized_crop(jpeg), tf.uint8))
    return {"image": _normalised(tf.cast(image, tf.float32))}


def two_views(workload: Workload, jpeg: tf.Tensor) -> Tensors:
    image = decode(jpeg)
    crops = (_flip(_cut(image, _window(tf.shape(image))), _coin()) for _ in range(2))
    return {"views": tf.stack([tf_augment.two_views(tf.image.resize(crop, (224, 224))) for crop in crops])}


def views(workload: Workload, jpeg: tf.Tensor) -> Tensors:
    image = decode(jpeg)

    def crops(name: str) -> tf.Tensor:
        count, height, width, _ = workload.fields[name][0]
        windows = (_window(tf.shape(image), workloads.VIEW_AREAS[name]) for _ in range(count))
        return tf.stack([_flip(_scaled(_cut(image, window), (height, width)), _coin()) for window in windows])

    return {name: crops(name) for name in workloads.VIEW_AREAS}


def segmentation(sample: Tensors) -> Tensors:
    window, flip = _window(tf.io.extract_jpeg_shape(sample["image"])), _coin()
    image = _flip(tf.io.decode_and_crop_jpeg(sample["image"], window, **_FAST), flip)
    mask = _flip(_cut(tf.io.decode_png(sample["mask"], 3), window)[..., :1], flip)
    return sample | {
        "image": _scaled(image, (512, 512)),
        "mask": tf.image.resize(mask, (512, 512), "nearest")[..., 0],
    }


def detection(payload: tf.Tensor, side: int = 640) -> Tensors:
    """Decodes and resizes only the part that stays in view. Boxes are padded with empty ones."""
    features = {
        "image/encoded": tf.io.FixedLenFeature((), tf.string),
        "label": tf.io.FixedLenFeature((), tf.int64),
        "image/object/class/label": tf.io.FixedLenSequenceFeature((), tf.int64, True),
        **dict.fromkeys(synthetic.BOX_KEYS, tf.io.FixedLenSequenceFeature((), tf.float32, True)),
    }
    sample = tf.io.parse_single_example(payload, features)
    jpeg, flip = sample["image/encoded"], _coin()
    stored = tf.cast(tf.io.extract_jpeg_shape(jpeg)[:2], tf.float32)
    scale = tf.random.uniform((), 0.1, 2.0) * side / tf.reduce_max(stored)
    shown = tf.minimum(tf.round(stored * scale), side)
    extent = tf.minimum(tf.round(shown / scale), stored)
    corner = tf.floor(tf.random.uniform((2,)) * (stored - extent))
    image = tf.io.decode_and_crop_jpeg(jpeg, tf.cast(tf.concat([corner, extent], 0), tf.int32), **_FAST)
    size = tf.cast(shown, tf.int32)
    image = tf.reshape(_scaled(_flip(image, flip), size), (size[0], -1))
    image = tf.pad(image, [[0, side - size[0]], [0, 3 * (side - size[1])]])

    points = tf.reshape(tf.stack([sample[key] for key in synthetic.BOX_KEYS], 1), (-1, 2, 2))
    points = tf.clip_by_value((points * stored - corner) * shown / extent, 0, shown)
    top, left, bottom, right = tf.unstack(tf.reshape(points, (-1, 4)), axis=1)
    left, right = tf.where(flip, shown[1] - right, left), tf.where(flip, shown[1] - left, right)
    kept = tf.where((right > left) & (bottom > top))[:, 0]
    missing = _MOST_BOXES - tf.size(kept)
    return {
        "boxes": tf.pad(tf.gather(tf.stack([left, top, right, bottom], 1), kept), [[0, missing], [0, 0]]),
        "classes": tf.pad(tf.gather(sample["image/object/class/label"], kept), [[0, missing]]),
        "image": tf.reshape(image, (side, side, 3)),
        "label": sample["label"],
    }


def clip(video: Tensors) -> Tensors:
    start = tf.random.uniform((), 0, tf.size(video["frames"], tf.int64) - workloads.CLIP[-1], tf.int64)
    jpegs = tf.unstack(tf.gather(video["frames"], start + list(workloads.CLIP)))
    window = _window(tf.io.extract_jpeg_shape(jpegs[0]))
    frames = [_scaled(tf.io.decode_and_crop_jpeg(jpeg, window, **_FAST), (224, 224)) for jpeg in jpegs]
    return {"frames": tf.stack(frames), "start": start, "label": video["label"]}
