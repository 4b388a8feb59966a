"""Checks a sound file's framing, where libsndfile would pass over a missing or a further part in silence."""

import re

from ...errors import FeatureError

_MAGICS = {
    "WAV": rb"(RIFF|RIFX|RF64)....WAVE",
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS\0",
    "MP3": rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef]",
}
_UNKNOWN_WAV_SIZE = 0x7FFF0000
"""Programs that write to a pipe cannot go back to state the size, and put a huge one."""
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MOST_MP3_PADDING = 2 * 4095 + 1152
"""The samples that an encoder adds at both ends, and those of the frame that says so."""


def audio_format(data: bytes | memoryview) -> str | None:
    """One of "WAV", "FLAC", "Ogg" and "MP3", by the first bytes alone and without the library."""
    return next((name for name, magic in _MAGICS.items() if re.match(magic, data[:12], re.DOTALL)), None)


def checked_length(data: memoryview, stated: int, sample_rate: int) -> int:
    """How many samples the file must give. `stated` is libsndfile's count."""
    kind = audio_format(data)
    if kind == "WAV" and data[:4] == b"RIFF":
        _require_whole_wav(data)
    elif kind == "Ogg":
        _require_one_ogg_stream(data)
    return _mp3_length(data, stated, sample_rate) if kind == "MP3" else stated


def _require_whole_wav(data: memoryview) -> None:
    at = 12
    while at + 8 <= len(data):
        size, left = int.from_bytes(data[at + 4 : at + 8], "little"), len(data) - at - 8
        if data[at : at + 4] == b"data":
            if left < size < _UNKNOWN_WAV_SIZE:
                raise FeatureError(f"expected {size:,} bytes of WAV samples, found {left:,}; the file is cut")
            return
        at += 8 + size + size % 2


def _require_one_ogg_stream(data: memoryview) -> None:
    at, is_last = 0, False
    while data[at : at + 4] == b"OggS" and at + 27 <= len(data):
        if is_last:
            raise FeatureError("expected one Ogg stream, found several; encode the sound as one")
        is_last, segments = bool(data[at + 5] & 4), data[at + 26]
        at += 27 + segments + sum(data[at + 27 : at + 27 + segments])
    if not is_last or at > len(data):
        raise FeatureError("expected the end of the Ogg stream, found none; the file is cut")


def _mp3_length(data: memoryview, stated: int, sample_rate: int) -> int:
    """An MP3 states its length only in an optional first frame. Without that, libsndfile guesses."""
    at = 0
    while data[at : at + 3] == b"ID3":
        at += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(data[at + 6 : at + 10])))
    has_length = re.search(rb"Xing|Info", data[at : at + 44])
    step, kilobits = (1152, _MPEG1_KILOBITS) if sample_rate >= 32000 else (576, _MPEG2_KILOBITS)
    counted = 0
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] & 0xE6 == 0xE2:
        size = step * 125 * kilobits[data[at + 2] >> 4] // sample_rate + (data[at + 2] >> 1 & 1)
        if size < 4 or (at := at + size) > len(data):
            break
        counted += step
    return stated if not counted or (has_length and counted - stated <= _MOST_MP3_PADDING) else counted
