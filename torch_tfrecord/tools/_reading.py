"""Learns from sampled records what each key holds, and which spec reads it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from .._base.limits import Limits
from .._media.images.decoding import EncodedImage
from .._schema.audio_spec import AudioFeature
from .._schema.image_spec import ImageFeature
from .._schema.infer import Survey
from .._schema.list_specs import FeatureList, FixedLenFeature
from .._schema.raw_specs import RawImageFeature, TensorFeature
from .._schema.repeated_spec import RepeatedFeature
from .._schema.tensor_proto import parse_tensor
from ..errors import FeatureError, FormatError, TFRecordError
from ._examples import (
    AUDIO_FORMATS,
    IMAGE_FORMATS,
    Example,
    KeyStats,
    Layout,
    Stats,
    content_of,
    parse_example,
)
from ._layouts import Conventions, Sampled, pixel_kind
from ._pictures import raw_shape


@dataclass(frozen=True)
class FeatureSummary:
    """What the sampled records hold under one key.

    Example:
        >>> from torch_tfrecord import tools
        >>> tokens = tools.inspect("data.tfrecord").features[2]
        >>> tokens.name, tokens.kind, tokens.lengths
        ('tokens', 'int64', (1, 3))
    """

    name: str
    kind: str
    """"int64", "float", "bytes", several of those joined by "+", or "unset"."""
    lengths: tuple[int, int]
    """The fewest and the most values in a record, or in a step of a feature list."""
    missing: float
    """The share of records that have no value."""
    range: tuple[float, float] | None
    """Of the numbers, or of the sizes of the bytes values."""
    sample: list[Any]
    looks_like: list[str] = field(default_factory=list)
    """For bytes, commonest first: an image or audio format, "raw pixels", "tensor", "text" or "binary"."""
    steps: tuple[int, int] | None = None
    """The fewest and the most, for a SequenceExample's feature list."""
    spec: str | None = None
    """The dtype and shape that a TFDS or CIFAR folder declares."""


class Reading:
    """All that is learnt from the sampled records."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.stats = limits, Stats(limits)
        self.others: Counter[str] = Counter()
        self._survey = Survey(names=[])  # With no names of interest, it accepts any mix of kinds.
        self._layouts: set[frozenset[Layout]] = set()
        self._pixel_kinds: dict[str, set[str]] = {}
        self._conventions = Conventions()
        self._string_keys: list[str] = []
        self._tensor_shapes: dict[str, set[tuple[int, ...]]] = {}
        self._shapes: dict[str, set[Any]] = {}
        """For each key of images, their sizes or raw shapes; None for a value that has neither."""

    def add(self, payload: bytes) -> None:
        try:
            example = parse_example(payload)
        except FormatError:
            self.others[content_of(payload, self.limits)] += 1
            return
        if (layout := self.stats.add(example)) not in self._layouts:
            self._layouts.add(layout)
            self._survey.add(payload)
            self._string_keys = sorted({key for (key, _), stats in self.stats.keys.items() if stats.contents})
        self._conventions.add_coordinates(example)
        for key in self._string_keys:
            if any(
                "tensor" in getattr(self.stats.keys.get((key, own)), "contents", ()) for own in (False, True)
            ):
                with suppress(TFRecordError, TypeError):
                    found = (
                        parse_tensor(memoryview(each), self.limits).shape for each in example.values(key)
                    )
                    self._tensor_shapes.setdefault(key, set()).update(found)
            if None not in (shapes := self._shapes.setdefault(key, set())):
                values = example.values(key)
                shapes.update(self._shape(example, key, value) for value in values)
                if values and None not in shapes:
                    self._pixel_kinds.setdefault(key, set()).update(map(pixel_kind, values))

    def _shape(self, example: Example, key: str, value: object) -> tuple[Any, ...] | None:
        if not isinstance(value, bytes):
            return None
        with suppress(FeatureError):
            shape = EncodedImage(value, self.limits).shape
            self._conventions.add_image(example, key, value, shape)
            return shape
        raw = raw_shape(example, len(value))
        return raw and (*raw, example.values(raw[0])[0], example.values(raw[1])[0])

    def _raw_shapes(self, key: str) -> set[Any]:
        shapes = self._shapes.get(key, set())
        is_raw = all(shape and len(shape) == 5 for shape in shapes) and len({s[:3] for s in shapes}) == 1
        return shapes if is_raw else set()

    def summary(self, key: str, is_list: bool) -> FeatureSummary:
        stats = self.stats.keys[key, is_list]
        return FeatureSummary(
            key,
            "+".join(stats.kind_names) or "unset",
            (min(stats.lengths, default=0), max(stats.lengths, default=0)),
            1 - stats.filled / self.stats.records,
            (stats.low, stats.high) if stats.low <= stats.high else None,
            stats.sample,
            ["raw pixels"] if self._raw_shapes(key) else [name for name, _ in stats.contents.most_common()],
            (min(stats.steps), max(stats.steps)) if is_list else None,
        )

    def specs(self) -> dict[str, Any]:
        """The inferred specs, with bytes decoded where every sampled value allows it."""
        self._survey.names, specs = None, {}
        for name, spec in self._survey.features().items():
            is_list = isinstance(spec, FeatureList)
            key = (spec.key or name) if is_list else name
            stats = self.stats.keys[key, is_list]
            if "bytes" in stats.kind_names and len(stats.kind_names) > 1:
                continue  # No spec reads both bytes and numbers.
            better = self._decoding(key, spec.spec if is_list else spec, stats, is_list)
            specs[name] = replace(spec, spec=better) if is_list else better
        lengths = [{part[0]: part[2] for part in layout if len(part) == 3} for layout in self._layouts]
        return Sampled(self.stats.keys, lengths, self._pixel_kinds, self._conventions).with_layouts(specs)

    def _decoding(self, key: str, spec: Any, stats: KeyStats, is_step: bool) -> Any:
        contents, shapes = set(stats.contents), self._shapes.get(key, set())
        is_single = isinstance(spec, FixedLenFeature) and not spec.shape
        item: Any = None
        if is_single and (raw := self._raw_shapes(key)):
            *named, height, width = min(raw)
            item = RawImageFeature((height, width, named[2]) if len(raw) == 1 else tuple(named))
        elif contents and contents <= set(IMAGE_FORMATS) and None not in shapes:
            item = ImageFeature(min(shapes) if len(shapes) == 1 else None)
        elif contents and contents <= set(AUDIO_FORMATS):
            with suppress(ImportError):
                item = AudioFeature()
        elif contents == {"tensor"} and is_single:
            item = TensorFeature(shape=_varying_shape(self._tensor_shapes.get(key, set())))
        if item and (is_single or not is_step):
            return item if is_single else RepeatedFeature(item)
        return replace(spec, dtype="str") if contents == {"text"} else spec


def _varying_shape(shapes: set[tuple[int, ...]]) -> tuple[int, ...] | None:
    """With -1 for each size that differs. None if none does, or if no one shape fits them."""
    if len(shapes) < 2 or len(set(map(len, shapes))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*shapes))
