"""Sound files to samples and back, on libsndfile."""

from .decoding import Header, decode_into, header_of, require_library
from .encoding import encode_audio
from .formats import audio_format

__all__ = ["Header", "audio_format", "decode_into", "encode_audio", "header_of", "require_library"]
