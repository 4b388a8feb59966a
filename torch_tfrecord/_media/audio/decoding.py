"""Reads the header and the samples of a sound file that is in memory."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..._base.limits import DEFAULT_LIMITS, Limits
from ...errors import FeatureError
from .formats import audio_format, checked_length

_UNKNOWN_LENGTH = 2**63 - 1
_BLOCK = 1 << 16


class Header(NamedTuple):
    length: int
    """Samples in each channel."""
    channels: int
    sample_rate: int


def require_library() -> Any:
    try:
        import soundfile
    except (ImportError, OSError) as error:  # The second where libsndfile itself is missing.
        raise ImportError(f"AudioFeature needs soundfile: pip install soundfile ({error})") from None
    return soundfile


def header_of(data: memoryview, limits: Limits = DEFAULT_LIMITS) -> Header:
    with _opened(data) as sound:
        length, channels, rate = sound.frames, sound.channels, sound.samplerate
        container = sound.format
        if length == _UNKNOWN_LENGTH:  # A FLAC that was written to a pipe has to be counted.
            length = 0
            while length * channels <= limits.audio_samples and (read := len(sound.read(_BLOCK, "int16"))):
                length += read
    length = checked_length(data, container, length, rate)
    limits.check("audio_samples", length * channels, "the count of audio samples")
    return Header(length, channels, rate)


def decode_into(data: memoryview, header: Header, out: np.ndarray) -> None:
    """`out` is float32 `[length, channels]`, or `[length]` for the mean of the channels."""
    is_mixed = out.ndim == 1 and header.channels > 1
    samples = np.empty((header.length, header.channels), np.float32) if is_mixed else out
    with _opened(data) as sound:
        found = len(sound.read(header.length, out=samples)) + len(sound.read(1))
    if found != header.length:
        raise FeatureError(
            f"expected the {header.length:,} samples that the header states, found "
            f"{'more' if found > header.length else f'{found:,}'}; the file is cut or damaged, "
            "or is an MP3 that has to be encoded again"
        )
    if is_mixed:  # A channel at a time, which is several times quicker than `mean` along so short an axis.
        np.add(samples[:, 0], samples[:, 1], out=out)
        for channel in range(2, header.channels):
            out += samples[:, channel]
        out /= header.channels


@contextmanager
def _opened(data: memoryview) -> Iterator[Any]:
    try:
        with _reader()(_as_file(data)) as sound:
            yield sound
    except require_library().SoundFileError:
        if kind := audio_format(data):
            raise FeatureError(f"expected audio that decodes, found a cut or damaged {kind} file") from None
        raise FeatureError(
            f"expected a WAV, FLAC, Ogg or MP3 file, found {len(data):,} other bytes; "
            "RawFeature reads samples that have no header"
        ) from None


def _as_file(data: memoryview) -> int | io.BytesIO:
    """libsndfile reads a descriptor by itself, and closes it. For a stream it keeps needing the GIL."""
    with suppress(AttributeError, OSError):  # Only Linux has files in memory.
        descriptor = os.memfd_create("audio")
        with suppress(OSError):
            if os.pwrite(descriptor, data, 0) == len(data):
                return descriptor
        os.close(descriptor)
    return io.BytesIO(data)


@cache
def _reader() -> Any:
    base: Any = require_library().SoundFile

    class Reader(base):
        # soundfile's lock only guards the text of an error, and a fork could leave it held for ever.
        _sf_error_lock = nullcontext()

        def seekable(self) -> bool:
            """Spares a seek after each read, which decodes again, and fails where no length is stated."""
            return False

    return Reader
