"""The exceptions that bad data raises.

Each takes one message and keeps no other state, because PyTorch rebuilds a worker's exception from its
message alone. Messages name the file, the record and the byte offset, and never quote a payload.
"""

__all__ = ["CorruptRecordError", "FeatureError", "FormatError", "LimitError", "TFRecordError"]


class TFRecordError(Exception):
    """Base of every error about the contents of a file."""


class CorruptRecordError(TFRecordError):
    """Bytes are damaged or missing, or a file changed while it was being read."""


class FormatError(TFRecordError):
    """The file or payload is of another kind than the one asked for."""


class FeatureError(TFRecordError):
    """A record does not fit the feature spec."""


class LimitError(CorruptRecordError, FeatureError):
    """A record or value is larger than `Limits` allows.

    Damage and a wrong spec can both look like this, so it is caught as either.
    """
