"""Knows how vision datasets are usually laid out, and turns plain specs into those that read them rightly."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from .._media.images.formats import PNG_GREY, PNG_PALETTE, png_kind
from .._schema.coordinate_specs import BoxFeature, KeypointFeature
from .._schema.image_spec import ImageFeature
from .._schema.list_specs import FeatureList, FixedLenFeature, VarLenFeature
from .._schema.mask_spec import MaskFeature
from .._schema.repeated_spec import RepeatedFeature
from ._stats import KeyStats

IMAGE_KEYS = ("image/encoded", "image", "image_raw", "image/bytes", "img", "img_raw")
_LABEL_NAME = re.compile(r"mask|seg|label|annotation|instance|panoptic|class", re.IGNORECASE)
_SIDES = ("ymin", "xmin", "ymax", "xmax")


def pixel_kind(image: bytes) -> str:
    """One of "palette", "grey", "deep grey", "deep" and "other". Deep is 16 bits."""
    bits, colour_type = png_kind(image) or (8, None)
    if bits == 16:
        return "deep grey" if colour_type == PNG_GREY else "deep"
    return {PNG_PALETTE: "palette", PNG_GREY: "grey", None: "other"}.get(colour_type, "other")


def holds_labels(key: str, kinds: Collection[str], is_main_image: bool) -> bool:
    if is_main_image or not set(kinds) <= {"palette", "grey", "deep grey"}:
        return False
    return bool(_LABEL_NAME.search(key)) or "grey" not in kinds


def main_image(kinds: dict[str, set[str]]) -> str | None:
    """Of the keys that hold images, the one that the others annotate."""
    photos = [key for key in kinds if not holds_labels(key, kinds[key], False)]
    unnamed = [key for key in kinds if not _LABEL_NAME.search(key)] if len(kinds) == 1 else []
    return next(iter([key for key in IMAGE_KEYS if key in kinds] + photos + unnamed), None)


@dataclass
class Sampled:
    """What the sampled records showed."""

    stats: dict[tuple[str, bool], KeyStats]
    lengths: list[dict[str, int]]
    """For each distinct layout of a record, the number of values under each key."""
    pixel_kinds: dict[str, set[str]]

    def with_layouts(self, specs: dict[str, Any]) -> dict[str, Any]:
        images = {
            name: self.pixel_kinds.get(name, {"other"}) for name in specs if specs[name]._item._is_image
        }
        main = main_image(images)
        specs = {
            name: self._picture(name, spec, main, specs.get(main or "")) if name in self.pixel_kinds else spec
            for name, spec in specs.items()
        }
        if main and specs[main]._is_image:
            for prefix, keys in self._box_keys(specs):
                specs = self._with_objects(specs, main, prefix, keys)
        return specs

    def _picture(self, name: str, spec: Any, main: str | None, main_spec: Any) -> Any:
        kinds, item = self.pixel_kinds[name], spec._item
        if not isinstance(item, ImageFeature):
            return spec
        if holds_labels(name, kinds, name == main):
            # A single mask or a list of them follows a single image, and a sequence one that is as long.
            can_follow = main_spec and (main_spec._is_image or type(main_spec) is type(spec))
            item = MaskFeature(follows=main if can_follow else None)
        elif kinds & {"deep", "deep grey"}:
            item = replace(item, mode=None)
        return replace(spec, spec=item) if isinstance(spec, FeatureList | RepeatedFeature) else item

    def _box_keys(self, specs: dict[str, Any]) -> list[tuple[str, list[str]]]:
        """Four lists, as the Object Detection API has, or TFDS's one. Each with its objects' prefix."""
        found = []
        for name in specs:
            if name.endswith(_SIDES[0]):
                stem = name.removesuffix(_SIDES[0])
                found.append((re.sub("[^/]*/?$", "", stem, count=1), [stem + side for side in _SIDES]))
            elif name.endswith("/bbox") and self._highest([name]) <= 2:  # Pixels would not say their order.
                found.append((name.removesuffix("bbox"), [name]))
        return [(prefix, keys) for prefix, keys in found if all(map(self._is_numbers, keys))]

    def _with_objects(self, specs: dict[str, Any], main: str, prefix: str, keys: list[str]) -> dict[str, Any]:
        counts = [lengths.get(keys[0], 0) * len(keys) / 4 for lengths in self.lengths]

        def per_box(key: str) -> int | None:
            """How many values the key has for each box, if that is the same in every record."""
            own = [lengths.get(key, 0) for lengths in self.lengths]
            each = int(sum(own) // max(1, sum(counts)))
            return each if each and own == [count * each for count in counts] else None

        name = keys[0] if len(keys) == 1 else keys[0].removesuffix(_SIDES[0]).rstrip("/_") or "boxes"
        if any(per_box(key) != 4 // len(keys) for key in keys) or (name in specs and name not in keys):
            return specs
        specs, rows = {key: spec for key, spec in specs.items() if key not in keys}, {}
        y, x, visibility = (f"{prefix}keypoint/{part}" for part in ("y", "x", "visibility"))
        if (points := per_box(y)) and per_box(x) == points and self._is_numbers(y) and self._is_numbers(x):
            shown = visibility if per_box(visibility) == points and self._is_numbers(visibility) else None
            normalized = self._highest([y, x]) <= 2
            options: dict[str, Any] = {"points": points, "normalized": normalized, "visibility": shown}
            rows[f"{prefix}keypoints"] = KeypointFeature((y, x), follows=main, **options)
            specs = {key: spec for key, spec in specs.items() if key not in (y, x, shown)}
        for key, spec in specs.items():
            if prefix and key.startswith(prefix) and key != main and per_box(key) == 1:
                rows[key] = _as_list(spec)
        box = BoxFeature(keys, follows=main, normalized=self._highest(keys) <= 2, rows=tuple(rows))
        return dict(sorted({**specs, **rows, name: box}.items()))

    def _is_numbers(self, key: str) -> bool:
        return (key, False) in self.stats and self.stats[key, False].kind_names in (["float"], ["int64"])

    def _highest(self, keys: list[str]) -> float:
        return max((self.stats[key, False].high for key in keys if (key, False) in self.stats), default=0)


def _as_list(spec: Any) -> Any:
    """The records that were sampled may all have had the same number of objects."""
    if isinstance(spec, FixedLenFeature):
        return VarLenFeature(spec.dtype)
    return spec if isinstance(spec, VarLenFeature | RepeatedFeature) else RepeatedFeature(spec)
