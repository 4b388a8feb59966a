"""Payloads as plain lists, and what a bytes value seems to hold."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._base.limits import Limits
from .._media.audio import audio_format
from .._media.images.formats import image_format
from .._schema.portable import kind_and_values, split_record
from .._schema.tensor_proto import parse_tensor
from ..errors import FeatureError, FormatError

IMAGE_FORMATS = ("JPEG", "PNG", "WebP", "GIF", "BMP")
AUDIO_FORMATS = ("WAV", "FLAC", "Ogg", "MP3")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_TENSOR_START = re.compile(
    rb"\x08[\x01-\x19]|[\x12\x18\x22\x2a\x32\x3a\x42\x52]"
)  # A TensorProto's usual fields.


class Example(NamedTuple):
    """Feature messages and FeatureList messages, by key."""

    features: dict[str, Any]
    lists: dict[str, Any]

    def values(self, key: str | None) -> Sequence[Any]:
        """A feature's values, or those of all a feature list's steps. An absent key has none."""
        if key in self.features:
            return kind_and_values(self.features[key])[1]
        steps = self.lists[key].feature if key in self.lists else ()
        return [value for step in steps for value in kind_and_values(step)[1]]

    def strings(self) -> Iterator[tuple[str, bytes]]:
        steps = [(key, step) for key, found in self.lists.items() for step in found.feature]
        for key, feature in (*self.features.items(), *steps):
            yield from ((key, value) for value in feature.bytes_list.value)


def parse_example(payload: bytes) -> Example:
    try:
        features, lists = split_record(payload)
    except FormatError:
        raise FormatError("the payload is not an Example or SequenceExample") from None
    return Example(features, lists)


def list_name(key: str, taken: Collection[str]) -> str:
    """A feature list's name beside context features, which may have the same key."""
    while key in taken:
        key += "_list"
    return key


def as_text(value: bytes) -> str | None:
    try:
        return None if _CONTROL.search(value) else value.decode()
    except UnicodeDecodeError:
        return None


def content_of(value: bytes, limits: Limits) -> str:
    """An image or audio format's name, "tensor", "text" or "binary"."""
    if found := image_format(value):
        return found
    if (found := audio_format(value)) and as_text(value) is None:
        return found
    if _TENSOR_START.match(value) and b"\x12" in value:  # The tag of its shape.
        with suppress(FeatureError):
            parse_tensor(memoryview(value), limits)
            return "tensor"
    return "binary" if as_text(value) is None else "text"
