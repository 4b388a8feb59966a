"""How the user hears of a problem: a fault gets its file, record and offset, and text is safe to show."""

import warnings
from typing import NamedTuple, SupportsInt

from ..errors import CorruptRecordError, TFRecordError, TFRecordWarning
from ..errors import printable as printable


def warn(message: str, stacklevel: int = 1) -> None:
    """Only for what cannot make data wrong if it goes unseen. Anything else must be put right, or raise."""
    warnings.warn(printable(message), TFRecordWarning, stacklevel=stacklevel + 1)


class Location(NamedTuple):
    """Where a record lies, as `dataset.locate` gives it.

    Attributes:
        path: Its file.
        record: Its number in that file, from 0.
        offset: Where it begins there, in uncompressed bytes.

    Example:
        >>> where: ttr.Location = ttr.TFRecordDataset("data.tfrecord").locate(0)
        >>> where.record, where.offset
        (0, 0)
    """

    path: str
    record: int
    offset: int

    def __str__(self) -> str:
        return f"{printable(self.path)}: record {self.record} at byte offset {self.offset}"


class RowFault(Exception):
    """One row of a batch is bad. Whoever knows which record that is raises `located`."""

    def __init__(self, row: SupportsInt, error: Exception) -> None:
        super().__init__(row, error)
        self.row, self.error = int(row), error

    def located(self, where: Location | str) -> Exception:
        if not isinstance(self.error, TFRecordError):  # The user's own, which they may want to catch.
            self.error.add_note(f"While parsing {where}")
            return self.error
        return type(self.error)(f"{where}: {self.error}")


class FileChangedError(CorruptRecordError):
    """A file is no longer the one that was opened. `on_error="skip"` does not hide this."""

    @classmethod
    def about(cls, name: str) -> "FileChangedError":
        return cls(f"{name}: the file was cut, replaced or removed after it was opened; open it again")
