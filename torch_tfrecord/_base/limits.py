"""Ceilings on what a few bytes of a file may make us allocate."""

from dataclasses import dataclass

from ..errors import LimitError
from .pickling import Picklable


@dataclass(frozen=True, kw_only=True)
class Limits(Picklable):
    """Input past one of these raises `LimitError` before memory is allocated for it.

    Args:
        record_bytes: One payload. The default is the most that protobuf can parse.
        image_pixels: Height times width of one encoded image.
        audio_samples: Samples times channels of one sound file.
        tensor_bytes: The size that a serialized tensor's shape declares.
        inflated_bytes: A compressed value, or a compressed file of fixed-length records, once inflated.
        nesting: Levels of features within features in TFDS metadata.

    Example:
        >>> ttr.TFRecordDataset("data.tfrecord", limits=ttr.Limits(image_pixels=2**30)).num_records
        100
    """

    record_bytes: int = 2**31 - 1
    image_pixels: int = 2**27
    audio_samples: int = 2**28
    tensor_bytes: int = 2**30
    inflated_bytes: int = 2**29
    nesting: int = 32

    def check(self, name: str, found: int, what: str) -> None:
        """Raises `LimitError` if a size is past its limit.

        Args:
            name: Which limit.
            found: The size.
            what: What has that size, for the message.

        Example:
            >>> ttr.Limits().check("image_pixels", 640 * 480, "the photo's pixel count")
        """
        limit = getattr(self, name)
        if found > limit:
            raise LimitError(
                f"{what} is {found:,}, past the limit of {limit:,}; "
                f"if that is right, pass limits=Limits({name}=...)"
            )


DEFAULT_LIMITS = Limits()
