"""Stores samples so that they come back exactly."""

import io
import struct

import numpy as np

from ...errors import FeatureError
from .decoding import require_library

_FLAC_CHANNELS, _FLAC_RATE = 8, 65535
_FLOAT_WAV = struct.Struct("<4sI4s4sIHHIIHH4sI")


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
