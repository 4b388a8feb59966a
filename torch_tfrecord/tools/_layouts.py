"""Knows how vision datasets are usually laid out, and turns plain specs into those that read them rightly."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from .._media.images.formats import FIRST_SIDEWAYS, PNG_GREY, PNG_PALETTE, UPRIGHT, orientation_of, png_kind
from .._schema.coordinate_specs import BoxFeature, KeypointFeature
from .._schema.image_spec import ImageFeature
from .._schema.list_specs import FeatureList, FixedLenFeature, VarLenFeature
from .._schema.mask_spec import MaskFeature
from .._schema.repeated_spec import RepeatedFeature
from .._schema.spec import Spec
from ._examples import Example, KeyStats

IMAGE_KEYS = ("image/encoded", "image", "image_raw", "image/bytes", "img", "img_raw")
LABEL_NAME = re.compile(r"mask|seg|label|annotation|instance|panoptic|class", re.IGNORECASE)
_SIDES = ("ymin", "xmin", "ymax", "xmax")
_COORDINATES = (*_SIDES, "/bbox", "keypoint/x", "keypoint/y")
SIZE_PREFIXES = ("", "image/", "image_")


def pixel_kind(image: bytes) -> str:
    """One of "palette", "grey", "deep grey", "deep" and "other". Deep is 16 bits."""
    bits, colour_type = png_kind(image) or (8, None)
    if bits == 16:
        return "deep grey" if colour_type == PNG_GREY else "deep"
    return {PNG_PALETTE: "palette", PNG_GREY: "grey", None: "other"}.get(colour_type, "other")


def holds_labels(key: str, kinds: Collection[str], is_main_image: bool) -> bool:
    if is_main_image or not set(kinds) <= {"palette", "grey", "deep grey"}:
        return False
    return bool(LABEL_NAME.search(key)) or "grey" not in kinds


def main_image(kinds: dict[str, set[str]]) -> str | None:
    """Of the keys that hold images, the one that the others annotate."""
    photos = [key for key in kinds if not holds_labels(key, kinds[key], False)]
    unnamed = [key for key in kinds if not LABEL_NAME.search(key)] if len(kinds) == 1 else []
    return next(iter([key for key in IMAGE_KEYS if key in kinds] + photos + unnamed), None)


@dataclass
class Conventions:
    """What the sampled records say about how their labels were drawn. An outlier does not decide it."""

    in_pixels: Counter[str] = field(default_factory=Counter)
    """For each key of coordinates, the records that have pixels less those that have fractions."""
    stated_upright: dict[str, set[bool]] = field(default_factory=dict)
    """For each key of EXIF-rotated images, whether their records state the size that a viewer shows."""

    def add_coordinates(self, example: Example) -> None:
        for key in example.features:
            values = example.values(key) if key.endswith(_COORDINATES) else ()
            if values and not isinstance(values[0], bytes) and (highest := max(values)) > 0:
                self.in_pixels[key] += 1 if highest > 2 else -1

    def add_image(self, example: Example, key: str, image: bytes, shape: tuple[int, ...]) -> None:
        if (orientation := orientation_of(image)) == UPRIGHT:
            return
        found = self.stated_upright.setdefault(key, set())
        if orientation >= FIRST_SIDEWAYS and shape[0] != shape[1]:
            stated = ((*example.values(f"{p}width"), *example.values(f"{p}height")) for p in SIZE_PREFIXES)
            found.add(shape in stated)


@dataclass
class Sampled:
    """What the sampled records showed."""

    stats: dict[tuple[str, bool], KeyStats]
    lengths: list[dict[str, int]]
    """For each distinct layout of a record, the number of values under each key."""
    pixel_kinds: dict[str, set[str]]
    conventions: Conventions

    def with_layouts(self, specs: dict[str, Spec]) -> dict[str, Spec]:
        images = {
            name: self.pixel_kinds.get(name, {"other"}) for name in specs if specs[name]._type.role == "image"
        }
        main = main_image(images)
        specs = {
            name: self._picture(name, spec, main, specs.get(main or "")) if name in self.pixel_kinds else spec
            for name, spec in specs.items()
        }
        if main and specs[main] is specs[main]._item:
            for prefix, keys in self._box_keys(specs):
                specs = self._with_objects(specs, main, prefix, keys)
        if main and any(getattr(spec._item, "follows", None) == main for spec in specs.values()):
            specs[main] = self._annotated(main, specs[main])
        return specs

    def _annotated(self, name: str, spec: Any) -> Any:
        """Labels may have been drawn on a photograph as it is stored, or as its EXIF rotation shows it."""
        item, stated = spec._item, self.conventions.stated_upright.get(name)
        has_photographs = any(s.contents["JPEG"] for (key, _), s in self.stats.items() if key == name)
        if not isinstance(item, ImageFeature) or (stated is None and not has_photographs):
            return spec
        item = replace(item, exif="apply", size=None) if stated == {True} else replace(item, exif="raise")
        return replace(spec, spec=item) if isinstance(spec, FeatureList | RepeatedFeature) else item

    def _picture(self, name: str, spec: Any, main: str | None, main_spec: Any) -> Any:
        kinds, item = self.pixel_kinds[name], spec._item
        if not isinstance(item, ImageFeature):
            return spec
        if holds_labels(name, kinds, name == main):
            # A single mask or a list of them follows a single image, and a sequence one that is as long.
            can_follow = main_spec and (main_spec is main_spec._item or type(main_spec) is type(spec))
            item = MaskFeature(follows=main if can_follow else None)
        elif kinds & {"deep", "deep grey"}:
            item = replace(item, mode=None)
        return replace(spec, spec=item) if isinstance(spec, FeatureList | RepeatedFeature) else item

    def _box_keys(self, specs: dict[str, Spec]) -> list[tuple[str, list[str]]]:
        """Four lists, as the Object Detection API has, or TFDS's one. Each with its objects' prefix."""
        found = []
        for name in specs:
            if name.endswith(_SIDES[0]):
                stem = name.removesuffix(_SIDES[0])
                found.append((re.sub("[^/]*/?$", "", stem, count=1), [stem + side for side in _SIDES]))
            elif name.endswith("/bbox") and self._are_fractions([name]):  # Pixels would not say their order.
                found.append((name.removesuffix("bbox"), [name]))
        return [(prefix, keys) for prefix, keys in found if all(map(self._is_numbers, keys))]

    def _with_objects(
        self, specs: dict[str, Spec], main: str, prefix: str, keys: list[str]
    ) -> dict[str, Spec]:
        counts = [lengths.get(keys[0], 0) * len(keys) / 4 for lengths in self.lengths]

        def per_box(key: str) -> int | None:
            """How many values the key has for each box, if that is the same in every record."""
            own = [lengths.get(key, 0) for lengths in self.lengths]
            each = int(sum(own) // max(1, sum(counts)))
            return each if each and own == [count * each for count in counts] else None

        name = keys[0] if len(keys) == 1 else keys[0].removesuffix(_SIDES[0]).rstrip("/_") or "boxes"
        if any(per_box(key) != 4 // len(keys) for key in keys) or (name in specs and name not in keys):
            return specs
        specs, rows = {key: spec for key, spec in specs.items() if key not in keys}, dict[str, Spec]()
        y, x, visibility = (f"{prefix}keypoint/{part}" for part in ("y", "x", "visibility"))
        if (points := per_box(y)) and per_box(x) == points and self._is_numbers(y) and self._is_numbers(x):
            shown = visibility if per_box(visibility) == points and self._is_numbers(visibility) else None
            normalized = self._are_fractions([y, x])
            options: dict[str, Any] = {"points": points, "normalized": normalized, "visibility": shown}
            rows[f"{prefix}keypoints"] = KeypointFeature((y, x), follows=main, **options)
            specs = {key: spec for key, spec in specs.items() if key not in (y, x, shown)}
        for key, spec in specs.items():
            if prefix and key.startswith(prefix) and key != main and per_box(key) == 1:
                rows[key] = _as_list(spec)
        box = BoxFeature(keys, follows=main, normalized=self._are_fractions(keys), rows=tuple(rows))
        return dict(sorted({**specs, **rows, name: box}.items()))

    def _is_numbers(self, key: str) -> bool:
        return (key, False) in self.stats and self.stats[key, False].kind_names in (["float"], ["int64"])

    def _are_fractions(self, keys: list[str]) -> bool:
        return all(self.conventions.in_pixels[key] <= 0 for key in keys)


def _as_list(spec: Spec) -> Spec:
    """The records that were sampled may all have had the same number of objects."""
    if isinstance(spec, FixedLenFeature):
        return VarLenFeature(spec.dtype)
    return spec if isinstance(spec, VarLenFeature | RepeatedFeature) else RepeatedFeature(spec)
