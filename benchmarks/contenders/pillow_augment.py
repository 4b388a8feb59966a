"""The augmentation of one image with Pillow, as a `map` has it without `augment=`.

These are the calls that torchvision makes for a PIL image, without its dispatch. The blur is Pillow's own
filter, which is quicker than torchvision's convolution.
"""

import random

from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from .. import workloads


def _moved(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix)


def _shifted_hue(image: Image.Image, turn: float) -> Image.Image:
    hues = [(hue + int(turn * 255)) % 256 for hue in range(256)]
    return image.convert("HSV").point([*hues, *range(256), *range(256)]).convert("RGB")


_ENHANCERS = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
# Each takes an image and a sign. The strengths are those of magnitude 9 at 224 pixels.
_OPERATIONS = [
    lambda image, sign: image,
    lambda image, sign: _moved(image, 1, 0.09 * sign, 0, 0, 1, 0),
    lambda image, sign: _moved(image, 1, 0, 0, 0.09 * sign, 1, 0),
    lambda image, sign: _moved(image, 1, 0, 30 * sign, 0, 1, 0),
    lambda image, sign: _moved(image, 1, 0, 0, 0, 1, 30 * sign),
    lambda image, sign: image.rotate(9 * sign),
    *(
        lambda image, sign, enhancer=enhancer: enhancer(image).enhance(1 + 0.27 * sign)
        for enhancer in (*_ENHANCERS, ImageEnhance.Sharpness)
    ),
    lambda image, sign: ImageOps.posterize(image, 7),
    lambda image, sign: ImageOps.solarize(image, 179),
    lambda image, sign: ImageOps.autocontrast(image),
    lambda image, sign: ImageOps.equalize(image),
]


def randaugment(image: Image.Image) -> Image.Image:
    for operation in random.choices(_OPERATIONS, k=2):
        image = operation(image, random.choice((-1, 1)))
    return image


def two_views(image: Image.Image) -> Image.Image:
    if random.random() < workloads.JITTER_SHARE:
        for enhancer in random.sample([*_ENHANCERS, None], 4):
            change = random.uniform(-1, 1)
            if enhancer:
                image = enhancer(image).enhance(1 + workloads.JITTER * change)
            else:
                image = _shifted_hue(image, workloads.HUE * change)
    if random.random() < workloads.GREY_SHARE:
        image = image.convert("L").convert("RGB")
    if random.random() < workloads.BLUR_SHARE:
        image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))
    return image
