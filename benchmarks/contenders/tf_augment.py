"""The augmentation of one 224x224 image in TensorFlow's own operations, for tf.data has none ready-made."""

import math

import tensorflow as tf

from .. import workloads

_SHAPE = (224, 224, 3)


def _floats(image: tf.Tensor) -> tf.Tensor:
    return tf.cast(image, tf.float32)


def _bytes(image: tf.Tensor) -> tf.Tensor:
    return tf.saturate_cast(image, tf.uint8)


def _grey(image: tf.Tensor) -> tf.Tensor:
    """Of floats, in all three channels. A matrix product is quicker than a broadcast over three values."""
    return tf.reshape(tf.reshape(image, (-1, 3)) @ [[0.299] * 3, [0.587] * 3, [0.114] * 3], _SHAPE)


def _filtered(image: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Of floats. With the channels of a row side by side, each tap is one slice."""
    radius = len(kernel) // 2
    rows = tf.reshape(tf.pad(image, [[radius] * 2, [radius] * 2, [0, 0]], "REFLECT"), (224 + 2 * radius, -1))
    rows = tf.add_n([kernel[tap] * rows[tap : tap + 224] for tap in range(len(kernel))])
    return tf.reshape(
        tf.add_n([kernel[tap] * rows[:, 3 * tap : 3 * tap + 672] for tap in range(len(kernel))]), _SHAPE
    )


def _moved(image: tf.Tensor, *matrix: float | tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=[[*matrix, 0, 0]],
        output_shape=_SHAPE[:2],
        fill_value=0,
        interpolation="NEAREST",
    )[0]


def _rotated(image: tf.Tensor, sine: tf.Tensor, cosine: float, centre: float = 111.5) -> tf.Tensor:
    across, down = centre * (1 - cosine + sine), centre * (1 - cosine - sine)
    return _moved(image, cosine, -sine, across, sine, cosine, down)


def _stretched(image: tf.Tensor) -> tf.Tensor:
    rows = tf.reshape(image, (224, 672))
    low, high = (
        tf.tile(_floats(reduce(tf.reshape(reduce(rows, 0), (224, 3)), 0)), [224])
        for reduce in (tf.reduce_min, tf.reduce_max)
    )
    return tf.reshape(_bytes((_floats(rows) - low) * (255 / tf.maximum(high - low, 1))), _SHAPE)


def _equalized(image: tf.Tensor) -> tf.Tensor:
    places = tf.cast(image, tf.int32) + tf.broadcast_to([0, 256, 512], _SHAPE)
    counts = tf.reshape(tf.raw_ops.Bincount(arr=places, size=768, weights=tf.zeros(0)), (3, 256))
    return tf.gather(_bytes(tf.reshape(tf.cumsum(counts, 1, exclusive=True), [-1]) * (255 / 224**2)), places)


def _one_operation(image: tf.Tensor) -> tf.Tensor:
    sign = tf.where(tf.random.uniform(()) < 0.5, -1.0, 1.0)

    def blended(base: tf.Tensor | float) -> tf.Tensor:
        return _bytes(base + (1 + 0.27 * sign) * (_floats(image) - base))

    operations = [
        lambda: image,
        lambda: _moved(image, 1, 0.09 * sign, 0, 0, 1, 0),
        lambda: _moved(image, 1, 0, 0, 0.09 * sign, 1, 0),
        lambda: _moved(image, 1, 0, 30 * sign, 0, 1, 0),
        lambda: _moved(image, 1, 0, 0, 0, 1, 30 * sign),
        lambda: _rotated(image, math.sin(math.radians(9)) * sign, math.cos(math.radians(9))),
        lambda: blended(0.0),
        lambda: blended(tf.reduce_mean(_floats(image))),
        lambda: blended(_grey(_floats(image))),
        lambda: blended((9 * _filtered(_floats(image), tf.fill([3], 1 / 3)) + 4 * _floats(image)) / 13),
        lambda: image & 0xFE,
        lambda: tf.where(image < 179, image, ~image),
        lambda: _stretched(image),
        lambda: _equalized(image),
    ]
    return tf.reshape(tf.switch_case(tf.random.uniform((), 0, len(operations), tf.int32), operations), _SHAPE)


def randaugment(image: tf.Tensor) -> tf.Tensor:
    return _one_operation(_one_operation(image))


def two_views(image: tf.Tensor) -> tf.Tensor:
    """From floats to bytes. The jitter has a fixed order, and the blur only the taps that matter."""

    def jittered() -> tf.Tensor:
        brightness, contrast, saturation = tf.unstack(1 + workloads.JITTER * tf.random.uniform([3], -1, 1))
        result = tf.image.adjust_saturation(
            tf.image.adjust_contrast(image * brightness, contrast), saturation
        )
        return tf.image.random_hue(result, workloads.HUE)

    def blurred() -> tf.Tensor:
        return _filtered(
            image, tf.nn.softmax(-0.5 * tf.square(tf.range(-5.0, 6) / tf.random.uniform((), 0.1, 2)))
        )

    image = tf.cond(tf.random.uniform(()) < workloads.JITTER_SHARE, jittered, lambda: image)
    image = tf.cond(tf.random.uniform(()) < workloads.GREY_SHARE, lambda: _grey(image), lambda: image)
    return _bytes(tf.cond(tf.random.uniform(()) < workloads.BLUR_SHARE, blurred, lambda: image))
