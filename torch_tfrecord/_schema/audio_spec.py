"""The spec for encoded sound."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from .._base import buffers
from .._base.faults import RowFault
from .._base.limits import DEFAULT_LIMITS, Limits
from .._media.audio import SoundHeader, decode_into, encode_audio, header_of, require_library
from .._order.runs import offsets_from
from ..errors import FeatureError, TFRecordError
from .columns import Column, Groups
from .dtypes import widened
from .field_type import FieldType, Padding
from .list_specs import checked_pad
from .slots import Context, Kind, Parsed, Slot, Values
from .spec import Plain, Spec
from .values import array_of, bytes_of

_MOST_WRITTEN_CHANNELS = 64


@dataclass(frozen=True, repr=False)
class AudioFeature(Spec):
    """A sound file, decoded to float32 with time first. It needs the `audio` extra.

    It reads WAV in all its forms, FLAC, Ogg, MP3, AIFF, AU, CAF and NIST SPHERE.

    Integer samples are scaled to lie between -1 and 1. A batch is `Ragged`, and `dataset.lengths` counts the
    samples by the headers, without decoding. A file that is cut, or does not decode, is a `FeatureError`.
    One whose header states more than `Limits.audio_samples` is a `LimitError`.

    The writer takes a file's bytes as they are. With a `sample_rate` it also takes float or int16 samples,
    and keeps them exactly as float32: in FLAC if 16 bits hold them, and otherwise in WAV.

    Args:
        sample_rate: A file of another rate is a `FeatureError`, since nothing is resampled. By default it
            is the rate of the dataset's first files, which `dataset.features` shows. "any" reads every rate.
        mono: True gives `[samples]`, the mean of the channels. False gives `[samples, channels]`, and the
            files of a batch must then agree in their channels.
        pad: A value that fills up each row of a batch to the longest, or a `Pad`.
        key: The stored name, where it differs from the field's.

    Example:
        >>> features = {"speech": ttr.AudioFeature(sample_rate=16000, pad=0)}
        >>> with ttr.TFRecordWriter("speech", features) as writer:
        ...     writer.write({"speech": [0.5, -0.25]})
        ...     writer.write({"speech": [0.75]})
        >>> next(iter(ttr.TFRecordDataset("speech", features).batch(2)))["speech"].tolist()
        [[0.5, -0.25], [0.75, 0.0]]
    """

    _: KW_ONLY
    sample_rate: int | Literal["any"] | None = None
    mono: bool = True
    pad: Padding = None

    def __post_init__(self) -> None:
        require_library()
        if self.sample_rate is not None and self.sample_rate != "any":
            self._set(sample_rate=operator.index(self.sample_rate))
            if not 0 < self.sample_rate < 2**23:
                raise ValueError(f"sample_rate must be samples a second, found {self.sample_rate}")
        if self.pad is not None:
            self._set(pad=checked_pad(self.pad, self.dtype))

    @property
    def dtype(self) -> str:
        """The type of the samples."""
        return "float32"

    @property
    def _type(self) -> FieldType:
        step = FieldType(self.dtype, () if self.mono else (-1,), form="stack", sample_rate=self._rate)
        return step.sequence(self.pad)

    @property
    def _rate(self) -> int | None:
        return self.sample_rate if isinstance(self.sample_rate, int) else None

    def _slots(self, key: str) -> list[Slot]:
        return [Slot(key, Kind.BYTES)]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        headers = self._headers(parsed[0], context.limits)
        offsets = offsets_from(np.array([header.length for header in headers], np.int64))
        if context.only_lengths:
            return Groups(np.empty((offsets[-1], 0)), offsets)
        steps = {(header.channels,) * (not self.mono) for header in headers} or {(1,) * (not self.mono)}
        column: Column
        if len(steps) == 1:
            column = Groups(buffers.empty((int(offsets[-1]), *steps.pop()), np.float32), offsets)
            rows = np.split(column.values, offsets[1:-1])
        else:
            column = rows = [np.empty((header.length, header.channels), np.float32) for header in headers]
        for row, (data, header) in enumerate(zip(parsed[0].strings.views(), headers)):
            with _in_row(row):
                decode_into(data, header, rows[row])
        return column

    def _headers(self, values: Values, limits: Limits) -> list[SoundHeader]:
        values.require(1)
        headers: list[SoundHeader] = []
        for row, data in enumerate(values.strings.views()):
            with _in_row(row):
                headers.append(self._header(data, limits, headers[0] if headers else None))
        return headers

    def _header(self, data: memoryview, limits: Limits, first: SoundHeader | None = None) -> SoundHeader:
        header = header_of(data, limits)
        expected = self.sample_rate or (first or header).sample_rate
        if expected not in ("any", header.sample_rate):
            raise FeatureError(
                f"expected audio of {expected} Hz, found {header.sample_rate} Hz, and nothing is resampled; "
                'to do that in a map, pass AudioFeature(sample_rate="any")'
            )
        return header

    def _encode(self, value: object) -> Plain:
        if value is None:
            raise FeatureError("expected a value, found none")
        if (data := bytes_of(value)) is not None:
            self._header(memoryview(data), replace(DEFAULT_LIMITS, audio_samples=2**40))
            return data
        if self._rate is None:
            raise FeatureError("expected the bytes of a sound file; to write samples, give a sample_rate")
        samples = widened(array_of(value))
        samples = samples[:, None] if samples.ndim == 1 else samples
        if samples.ndim != 2 or not 0 < samples.shape[1] <= _MOST_WRITTEN_CHANNELS:
            raise FeatureError(f"expected [samples] or [samples, channels], found the shape {samples.shape}")
        return encode_audio(samples, self._rate)


@contextmanager
def _in_row(row: int) -> Iterator[None]:
    try:
        yield
    except TFRecordError as error:
        raise RowFault(row, error) from None
