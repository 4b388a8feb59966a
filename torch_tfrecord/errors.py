"""The exceptions that bad data raises, and the category of our warnings.

Each takes one message and keeps no other state, because PyTorch rebuilds a worker's exception from its
message alone. Messages name the file, the record and the byte offset, and never quote a payload.
"""

__all__ = [
    "CorruptRecordError",
    "FeatureError",
    "FormatError",
    "LimitError",
    "TFRecordError",
    "TFRecordWarning",
]


def printable(text: str) -> str:
    """With control characters escaped, so that a file cannot send commands to a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class TFRecordError(Exception):
    """Base of every error about the contents of a file.

    Example:
        >>> with open("data.tfrecord", "ab") as file:
        ...     _ = file.write(b"junk")
        >>> try:
        ...     list(ttr.read_records("data.tfrecord"))
        ... except ttr.TFRecordError as error:
        ...     print(error)
        /...data.tfrecord: record 100 at byte offset ...
    """

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class CorruptRecordError(TFRecordError):
    """Bytes are damaged or missing, or a file changed while it was being read.

    Example:
        >>> with open("data.tfrecord", "ab") as file:
        ...     _ = file.write(b"junk")
        >>> try:
        ...     ttr.TFRecordDataset("data.tfrecord")
        ... except ttr.CorruptRecordError as error:
        ...     print(error)
        /...data.tfrecord: record 100 at byte offset ...
    """


class FormatError(TFRecordError):
    """The file or payload is of another kind than the one asked for.

    Example:
        >>> np.save("array.npy", np.arange(9))
        >>> try:
        ...     ttr.TFRecordDataset("array.npy")
        ... except ttr.FormatError as error:
        ...     print(error)
        /...: not a TFRecord file: it looks like a NumPy array
    """


class FeatureError(TFRecordError):
    """A record does not fit the feature spec.

    Example:
        >>> try:
        ...     ttr.TFRecordMapDataset("data.tfrecord", {"word": ttr.FixedLenFeature((), "int64")})[0]
        ... except ttr.FeatureError as error:
        ...     print(error)
        /...data.tfrecord: record 0 at byte offset 0: feature 'word': ...
    """


class LimitError(CorruptRecordError, FeatureError):
    """A record or value is larger than `Limits` allows.

    Damage and a wrong spec can both look like this, so it is caught as either.

    Example:
        >>> try:
        ...     next(ttr.read_records("data.tfrecord", limits=ttr.Limits(record_bytes=10)))
        ... except ttr.LimitError as error:
        ...     print(error)
        /...past the limit of 10...
    """


class TFRecordWarning(UserWarning):
    """The category of every warning of ours.

    Warnings are about speed, an argument without effect, or what you asked for, such as `on_error="skip"`.
    Whatever would make data wrong raises instead.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=ttr.TFRecordWarning):
        ...     dataset = ttr.TFRecordDataset("data.tfrecord", storage_options={"anon": True})
    """
