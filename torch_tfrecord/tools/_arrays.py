"""Finds the shapes of arrays that are stored as bytes or flat lists, from their metadata or their sizes."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .._base.faults import warn
from .._schema.dtypes import numpy_dtype
from .._schema.list_specs import FixedLenFeature
from .._schema.raw_specs import RawFeature, RawImageFeature
from .._schema.spec import Spec
from .._storage.files import File
from .._storage.text import read_json
from ..errors import FormatError, LimitError
from ._examples import KeyStats
from ._layouts import LABEL_NAME, SIZE_PREFIXES

_FEWEST_VALUES = 16
_SMALLEST_SIDE = 16
"""Fewer bytes than either are more likely an id or a hash than an array."""
_BAND_NAME = re.compile(r"(SR_)?B\d+A?|[RGBN]")
_MOST_CLASSES = 256


@dataclass
class Arrays:
    """Improves `specs` in place, and leaves a remark for each field that the user should check."""

    specs: dict[str, Spec]
    stats: dict[str, KeyStats]
    remarks: dict[str, str]

    def add_shapes(self, file: File) -> None:
        """`file` is one of the data's, beside which the metadata lies."""
        stated = self._from_meta(file)
        self._from_mixer(file)
        for key, spec in self.specs.items():
            is_binary = key in self.stats and set(self.stats[key].contents) == {"binary"}
            if is_binary and key not in stated and spec == FixedLenFeature((), "bytes"):
                guess = next(self._guesses(key), None)
                if guess:
                    self.specs[key], self.remarks[key] = guess, "A guess from its bytes: check it."

    def _from_meta(self, file: File) -> set[str]:
        """DeepMind's simulations, such as MeshGraphNets', state each key's shape and dtype in meta.json."""
        stated = _entry_beside(file, "meta.json", "features")
        fields = stated if isinstance(stated, dict) else {}
        for key in [key for key in fields if key in self.specs]:
            # A field whose steps differ in size has their sizes under a key of its own.
            if self._is_one_value(lengths := f"length_{key}"):
                self.specs[lengths] = RawFeature((-1,), "int32")
            if self._is_one_value(key):
                spec = _stated_spec(fields[key])
                if spec and self._fits(key, spec):
                    self.specs[key] = spec
                else:
                    warn(f"meta.json states no shape and dtype for {key!r} that fit its bytes", 4)
        return {*fields, *(f"length_{key}" for key in fields)}

    def _from_mixer(self, file: File) -> None:
        """Earth Engine exports each band of a patch as a float list, and the patches' size in mixer.json."""
        prefix = re.sub(r"-?\d{5}$", "", re.split(r"[/\\]", file.name)[-1].partition(".tfrecord")[0])
        names = (f"{prefix}-mixer.json", f"{prefix}mixer.json", "mixer.json", f"{prefix}.json")
        match next(filter(None, (_entry_beside(file, name, "patchDimensions") for name in names)), None):
            case [int(width), int(height)] if min(width, height) > 0:
                shapes = {key: self._patch_shape(key, height, width) for key in self.specs}
            case _:
                return
        bands = sorted((key for key in shapes if shapes[key] and not self._has_classes(key)), key=_numbered)
        for key, shape in shapes.items():
            if shape:
                self.specs[key] = FixedLenFeature(shape, "float32")
        if bands and "image" not in self.specs and len({shapes[key] for key in bands}) == 1:
            self.specs["image"] = RawImageFeature(shapes[bands[0]], dtype="float32", key=bands)
            self.remarks["image"] = "Take out any band that is a label."
            for key in bands:
                del self.specs[key]

    def _patch_shape(self, key: str, height: int, width: int) -> tuple[int, int] | None:
        """With the margin that an export's `kernelSize` adds, which the mixer does not state."""
        stats = self.stats.get(key)
        if not stats or stats.kind_names != ["float"] or len(stats.lengths) != 1:
            return None
        (count,) = stats.lengths
        margin = (math.isqrt((height - width) ** 2 + 4 * count) - height - width) // 2
        shape = height + margin, width + margin
        return shape if margin >= 0 and math.prod(shape) == count else None

    def _has_classes(self, key: str) -> bool:
        stats = self.stats[key]
        are_small_and_whole = stats.high < _MOST_CLASSES and all(each.is_integer() for each in stats.sample)
        return bool(LABEL_NAME.search(key)) or (are_small_and_whole and not _BAND_NAME.fullmatch(key))

    def _is_one_value(self, key: str) -> bool:
        stats = self.stats.get(key)
        return bool(stats and stats.kind_names == ["bytes"] and stats.lengths == {1} and key in self.specs)

    def _fits(self, key: str, spec: RawFeature) -> bool:
        stats = self.stats[key]
        size = abs(math.prod(spec.shape)) * numpy_dtype(spec.dtype).itemsize
        return size > 0 and stats.divisor % size == 0 if -1 in spec.shape else stats.low == stats.high == size

    def _guesses(self, key: str) -> Iterator[RawFeature]:
        stats, first = self.stats[key], self.stats[key].sample[0]
        dtypes = _dtypes_of(first)
        for shape, count in self._stated_shapes(key):
            for dtype in [*dtypes, "uint8", "int16"]:
                is_named = any(isinstance(size, str) for size in shape)
                if count * np.dtype(dtype).itemsize == len(first) and (is_named or stats.low == stats.high):
                    yield RawFeature(shape, dtype)
        for dtype in dtypes:
            size = np.dtype(dtype).itemsize
            if stats.divisor % size == 0 and len(first) >= _FEWEST_VALUES * size:
                yield RawFeature((len(first) // size if stats.low == stats.high else -1,), dtype)
        for channels in (3, 1):
            side = math.isqrt(len(first) // channels)
            if side >= _SMALLEST_SIDE and stats.low == stats.high == side * side * channels:
                yield RawFeature((side, side, 3) if channels == 3 else (side, side), "uint8")

    def _stated_shapes(self, key: str) -> Iterator[tuple[tuple[int | str, ...], int]]:
        """Those that other keys give, each with the number of values in the first record."""
        integers = {name: own for name, own in self.stats.items() if own.kind_names == ["int64"]}
        for name in (f"{key}_shape", f"{key}/shape", "shape"):
            if name in integers and min(sizes := integers[name].sample, default=0) > 0:
                yield tuple(sizes), math.prod(sizes)
                if self.stats[key].divisor % math.prod(sizes[1:]) == 0:
                    yield (-1, *sizes[1:]), math.prod(sizes)
        for prefix in (f"{key}_", f"{key}/", *SIZE_PREFIXES):
            names = [prefix + side for side in ("height", "width", "depth", "channels")]
            names = [name for name in names if name in integers and integers[name].lengths == {1}]
            for shape in (names, names[:2]) if len(names) >= 2 else ():
                yield tuple(shape), math.prod(integers[name].sample[0] for name in shape)


def _entry_beside(file: File, name: str, entry: str) -> object:
    """None if there is no such file, or if it is some other program's."""
    try:
        content = read_json(found) if (found := file.beside(name)) else None
    except (FormatError, LimitError) as error:
        warn(f"{error}, so it is left out", 5)
        return None
    return content.get(entry) if isinstance(content, dict) else None


def _stated_spec(field: object) -> RawFeature | None:
    match field:
        case {"shape": list(shape), "dtype": str(dtype)} if all(isinstance(size, int) for size in shape):
            with suppress(TypeError, ValueError):
                return RawFeature(shape, dtype.removeprefix("<dtype: ").strip("'>"))
    return None


def _dtypes_of(data: bytes) -> list[str]:
    """Those in which the bytes are numbers of an everyday size, the likeliest first."""

    def is_everyday(dtype: str, least: float, most: float) -> bool:
        if len(data) % np.dtype(dtype).itemsize:
            return False
        with np.errstate(invalid="ignore"):
            sizes = np.abs(np.frombuffer(data, dtype).astype(np.float64))
        return bool(sizes.any() and ((sizes == 0) | ((least <= sizes) & (sizes <= most))).all())

    ranges = {"int64": (1, 2**31), "int32": (1, 2**20), "float32": (1e-12, 1e12), "float64": (1e-12, 1e12)}
    found = [dtype for dtype, bounds in ranges.items() if is_everyday(dtype, *bounds)]
    # Round float64 values read as float32 have a zero in every other place.
    is_wide = "float64" in found and not np.frombuffer(data, np.int32)[::2].any()
    return ["float64"] if is_wide else found


def _numbered(name: str) -> list[str]:
    """A key that sorts B2 before B10."""
    return [part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
