"""Sound files to samples and back, on libsndfile.

It passes over a missing or a further part of a file in silence, so the framing is checked here.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._base.limits import DEFAULT_LIMITS, Limits
from ..errors import FeatureError

_UNKNOWN_LENGTH = 2**63 - 1
_BLOCK = 1 << 16

_FLAC_CHANNELS, _FLAC_RATE = 8, 65535
_FLOAT_WAV = struct.Struct("<4sI4s4sIHHIIHH4sI")

_MAGICS = {
    "WAV": rb"(RIFF|RIFX|RF64)....WAVE",
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS\0",
    "MP3": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef]",
}
_UNKNOWN_SIZE = 0x7F000000
"""Programs that write to a pipe cannot go back to state the size, and put a huge one."""
_CHUNKED = {
    b"RIFF": (12, "<4sI", b"data", 2),
    b"RIFX": (12, ">4sI", b"data", 2),
    b"FORM": (12, ">4sI", b"SSND", 2),
    b"caff": (8, ">4sq", b"data", 1),
    b"riff": (40, "<4s12xq", b"data", 8),
}
"""By a file's first bytes: where its chunks begin, their header, the one with the samples, and alignment."""
_CHECKED = ("WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "AU", "NIST")
_LEFT_TO_THE_DECODER = ("FLAC", "IRCAM", "PAF", "PVF")
"""libsndfile notices a cut FLAC file, and the others state no length."""
_MPEG1_RATES = (44100, 48000, 32000, 0)
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MOST_MP3_PADDING = 2 * 4095 + 1152
"""The samples that an encoder adds at both ends, and those of the frame that says so."""


class SoundHeader(NamedTuple):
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


def header_of(data: memoryview, limits: Limits = DEFAULT_LIMITS) -> SoundHeader:
    with _opened(data) as sound:
        length, channels, rate = sound.frames, sound.channels, sound.samplerate
        container = sound.format
        if length == _UNKNOWN_LENGTH:  # A FLAC that was written to a pipe has to be counted.
            length = 0
            while length * channels <= limits.audio_samples and (read := len(sound.read(_BLOCK, "int16"))):
                length += read
    length = checked_length(data, container, length)
    limits.check("audio_samples", length * channels, "the count of audio samples")
    return SoundHeader(length, channels, rate)


def decode_into(data: memoryview, header: SoundHeader, out: np.ndarray) -> None:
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


def encode_audio(samples: np.ndarray, sample_rate: int) -> bytes:
    """From `[length, channels]` of floats or int16: FLAC if 16 bits hold them, and otherwise float WAV."""
    if samples.dtype == np.int16:
        samples = samples / np.float32(32768)
    elif samples.dtype.kind != "f":
        raise FeatureError(f"expected float or int16 samples, found {samples.dtype}")
    samples = samples.astype("<f4", copy=False)
    if not np.isfinite(samples).all():
        raise FeatureError("expected finite samples, found NaN or infinity")
    levels, channels = np.rint(samples.clip(-1, 32767 / 32768) * 32768).astype(np.int16), samples.shape[1]
    suits_flac = len(samples) and channels <= _FLAC_CHANNELS and sample_rate <= _FLAC_RATE
    if suits_flac and np.array_equal(levels / np.float32(32768), samples):
        require_library().write(stream := io.BytesIO(), levels, sample_rate, "PCM_16", format="FLAC")
        return stream.getvalue()
    if samples.nbytes >= 2**31:
        raise FeatureError(f"expected samples that fit in a record, found {samples.nbytes:,} bytes")
    # libsndfile would put the time of day into a float WAV, so that no two runs wrote the same file.
    layout = 16, 3, channels, sample_rate, 4 * channels * sample_rate, 4 * channels, 32
    header = _FLOAT_WAV.pack(b"RIFF", 36 + samples.nbytes, b"WAVE", b"fmt ", *layout, b"data", samples.nbytes)
    return header + samples.tobytes()


def audio_format(data: bytes | memoryview) -> str | None:
    """One of "WAV", "FLAC", "Ogg" and "MP3", by the first bytes and without the library."""
    found = next((name for name, magic in _MAGICS.items() if re.match(magic, data[:12], re.DOTALL)), None)
    # One in 10,000 strings of random bytes begins as a frame does, but no further frames follow there.
    is_chance = found == "MP3" and data[0] == 0xFF and len(list(islice(_mp3_frames(data, 0), 3))) < 3
    return None if is_chance else found


def checked_length(data: memoryview, container: str, stated: int) -> int:
    """How many samples the file must give. `container` and `stated` are libsndfile's name and count."""
    if container == "MP3":
        return _mp3_length(data, stated)
    if container == "OGG":
        _require_one_ogg_stream(data)
    elif container == "NIST":
        count = re.search(rb"\nsample_count -i (\d{1,18})\s", data[:4096])
        if count and stated < int(count[1]):
            raise FeatureError(f"expected {int(count[1]):,} samples, found {stated:,}; the file is cut")
    elif container in _CHECKED:
        start, size = _stated_samples(data)
        if (left := len(data) - start) < size and (size < _UNKNOWN_SIZE or container in ("RF64", "CAF")):
            raise FeatureError(f"expected {size:,} bytes of samples, found {max(left, 0):,}; the file is cut")
    elif container not in _LEFT_TO_THE_DECODER:
        raise FeatureError(f"expected a format in which a cut shows, found {container}; convert it to FLAC")
    return stated


def _stated_samples(data: memoryview) -> tuple[int, int]:
    """Where the samples begin, and how many bytes the file says that they take."""
    magic = bytes(data[:4])
    if magic in (b".snd", b"dns."):
        return struct.unpack_from(">II" if magic == b".snd" else "<II", data, 4)
    at, layout, wanted, alignment = _CHUNKED.get(magic, _CHUNKED[b"RIFF"])
    header, long_size = struct.Struct(layout), None
    while at + header.size <= len(data):
        name, size = header.unpack_from(data, at)
        at += header.size
        size -= header.size * (magic == b"riff")  # Wave64 counts the chunk's header too.
        if name == b"ds64":  # RF64 keeps the size here.
            long_size = int.from_bytes(data[at + 8 : at + 16], "little")
        if name == wanted:
            return at, size if long_size is None else long_size
        at += max(0, size + -size % alignment)
    return 0, 0


def _require_one_ogg_stream(data: memoryview) -> None:
    at, is_last = 0, False
    while data[at : at + 4] == b"OggS" and at + 27 <= len(data):
        if is_last:
            raise FeatureError("expected one Ogg stream, found several; encode the sound as one")
        is_last, segments = bool(data[at + 5] & 4), data[at + 26]
        at += 27 + segments + sum(data[at + 27 : at + 27 + segments])
    if not is_last or at > len(data):
        raise FeatureError("expected the end of the Ogg stream, found none; the file is cut")


def _mp3_length(data: memoryview, stated: int) -> int:
    """An MP3 states its length only in an optional first frame. Without that, libsndfile guesses."""
    at = 0
    while data[at : at + 3] == b"ID3":
        at += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(data[at + 6 : at + 10])))
    has_length, counted = re.search(rb"Xing|Info", data[at : at + 44]), sum(_mp3_frames(data, at))
    return stated if not counted or (has_length and counted - stated <= _MOST_MP3_PADDING) else counted


def _mp3_frames(data: bytes | memoryview, at: int) -> Iterator[int]:
    """The samples of each whole frame from there on."""
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] & 0xE6 == 0xE2:
        # MPEG-2 has half the rates of MPEG-1, and MPEG-2.5 a quarter.
        rate = _MPEG1_RATES[data[at + 2] >> 2 & 3] // (4, 4, 2, 1)[data[at + 1] >> 3 & 3]
        samples, kilobits = (1152, _MPEG1_KILOBITS) if rate >= 32000 else (576, _MPEG2_KILOBITS)
        size = rate and samples * 125 * kilobits[data[at + 2] >> 4] // rate + (data[at + 2] >> 1 & 1)
        if size < 4 or (at := at + size) > len(data):
            return
        yield samples
