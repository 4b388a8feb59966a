"""Augmentations and pixels for the tests of `augment=`."""

import numpy as np

from torch_tfrecord.augment import (
    ColorJitter,
    GaussianBlur,
    RandAugment,
    RandomErasing,
    RandomGrayscale,
    RandomSolarize,
    TrivialAugmentWide,
)

JITTER = ColorJitter(brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1, p=0.8)
EVERY = [
    RandAugment(interpolation="bilinear", fill=(1, 2, 3)),
    TrivialAugmentWide(p=0.5),
    JITTER,
    RandomGrayscale(),
    RandomSolarize(threshold=128),
    GaussianBlur(kernel_size=(3, 5)),
    RandomErasing(value="random"),
]


def noise(*shape, seed=0):
    """Dark values are commoner, and the range is not full, so that every operation changes it."""
    return (20 + 220 * np.random.default_rng(seed).random(shape) ** 2).astype(np.uint8)
