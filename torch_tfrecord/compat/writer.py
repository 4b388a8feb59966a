"""`tfrecord.writer`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .. import proto
from .._formats.tfrecord.framing import stored_crc
from .._schema.dtypes import is_tensor
from .._storage.paths import PathLike
from .._writing import writer as _writer
from ._values import KINDS

_Datum = Mapping[str, tuple[Any, str]]


class TFRecordWriter:
    """Writes Examples from `(value, type)` pairs.

    The file appears when the writer is closed. One that is dropped closes itself, unless its last `write`
    raised or its name is taken. `file` has the `tell`, `flush` and `close` of the file being written.

    Args:
        data_path: The file or URL to write.

    Example:
        >>> from torch_tfrecord import compat as tfrecord
        >>> writer = tfrecord.TFRecordWriter("pets.tfrecord")
        >>> writer.write({"label": (7, "int"), "name": (b"Rex", "byte")})
        >>> writer.close()
    """

    def __init__(self, data_path: PathLike) -> None:
        self.file = _File(data_path)

    def write(self, datum: _Datum, sequence_datum: _Datum | None = None) -> None:
        """Adds an Example, or with `sequence_datum` a SequenceExample.

        Args:
            datum: Maps each key to `(value, "byte" | "float" | "int")`.
            sequence_datum: The same, with a list that has a value for each step.

        Example:
            >>> from torch_tfrecord import compat as tfrecord
            >>> with tfrecord.TFRecordWriter("clips.tfrecord") as writer:
            ...     writer.write({"label": (7, "int")}, {"tokens": ([[1, 2], [3]], "int")})
        """
        self.file.writer._was_last_refused = True  # Until the write is through.
        if sequence_datum is None:
            self.file.writer.write(self.serialize_tf_example(datum))
        else:
            self.file.writer.write(self.serialize_tf_sequence_example(datum, sequence_datum))

    def close(self) -> None:
        """Gives the file its name.

        Example:
            >>> from torch_tfrecord import compat as tfrecord
            >>> tfrecord.TFRecordWriter("empty.tfrecord").close()
        """
        self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self.file.writer.__exit__(*failure)

    @staticmethod
    def masked_crc(data: bytes) -> bytes:
        """The four bytes of the checksum that a record stores.

        Args:
            data: A payload, or a packed length.

        Example:
            >>> from torch_tfrecord import compat as tfrecord
            >>> tfrecord.TFRecordWriter.masked_crc(b"").hex()
            'd8ea82a2'
        """
        return stored_crc(data)

    @staticmethod
    def serialize_tf_example(datum: _Datum) -> bytes:
        """An Example's payload.

        Args:
            datum: As for `write`.

        Example:
            >>> from torch_tfrecord import compat as tfrecord
            >>> len(tfrecord.TFRecordWriter.serialize_tf_example({"label": (7, "int")}))
            18
        """
        return proto.Example(features=_features(datum)).SerializeToString(deterministic=True)

    @staticmethod
    def serialize_tf_sequence_example(context_datum: _Datum, features_datum: _Datum) -> bytes:
        """A SequenceExample's payload.

        Args:
            context_datum: As `write`'s `datum`.
            features_datum: As `write`'s `sequence_datum`.

        Example:
            >>> from torch_tfrecord import compat as tfrecord
            >>> len(tfrecord.TFRecordWriter.serialize_tf_sequence_example({}, {"x": ([[1], [2]], "int")}))
            25
        """
        lists = {
            key: proto.FeatureList(feature=[_feature(step, typename) for step in steps])
            for key, (steps, typename) in features_datum.items()
        }
        message = proto.SequenceExample(
            context=_features(context_datum), feature_lists={"feature_list": lists}
        )
        return message.SerializeToString(deterministic=True)


class _Writer(_writer.TFRecordWriter):
    def __del__(self) -> None:
        """Programs for `tfrecord` drop a writer and then read its file."""
        if self._shards is not None and not self._shards.is_abandoned:
            self._settle()


class _File:
    def __init__(self, path: PathLike) -> None:
        self.name, self.writer = path, _Writer(path)
        self.flush, self.close = self.writer.flush, self.writer.close

    def tell(self) -> int:
        if self.writer._shards is None:
            raise ValueError("the writer is closed")
        return self.writer._shards.tell()


def _features(datum: _Datum) -> dict[str, object]:
    return {"feature": {key: _feature(*entry) for key, entry in datum.items()}}


def _feature(value: object, typename: str) -> object:
    return proto.Feature(**{KINDS[typename]: {"value": _flat(value)}})


def _flat(value: Any) -> list[object]:
    if isinstance(value, np.ndarray | np.number | np.bool_) or is_tensor(value):
        value = value.reshape(-1).tolist()
    if isinstance(value, list | tuple):
        is_flat = set(map(type, value)) <= {int, float, bytes}
        return list(value) if is_flat else [item for part in value for item in _flat(part)]
    if isinstance(value, str | bytearray | memoryview):
        return [value.encode() if isinstance(value, str) else bytes(value)]
    return [int(value) if isinstance(value, bool) else value]
