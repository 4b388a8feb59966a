"""A source for files: a container gives the records' bytes, and a decoder makes columns of them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..._base.faults import Location
from ..._formats.container import Container
from ..._formats.read_ahead import Fetched, ReadAhead
from ..._formats.record_spans import Frames
from ..._schema.field_type import Schema
from ..._schema.spec import FeatureChoice
from .skipping import SkipCounter
from .source import Decoded, Source


class Decoder(ABC):
    """The half of a `Source` that depends on what a record holds. Its members are described there."""

    schema: Schema | None = None
    copied_bytes: int | None = None
    is_random = False
    runs_user_code = defers_user_code = False
    attributes: dict[str, Any] = {}  # noqa: RUF012

    @abstractmethod
    def decode(self, records: Frames, keys: np.ndarray | None) -> Decoded: ...

    def targets(self) -> list[object] | None:
        return None

    def with_features(self, container: Any, features: FeatureChoice, lenient: bool) -> "Decoder":
        raise TypeError("with_features needs files of Examples or SequenceExamples")


class StoredSource(Source):
    def __init__(self, container: Container, decoder: Decoder, *, lenient: bool = False) -> None:
        self.container, self.decoder, self.schema = container, decoder, decoder.schema
        self.count, self.record_bytes = container.count, container.record_bytes
        self.block_starts, self.block_bytes = container.block_starts, container.block_bytes
        self.can_split_blocks = container.can_split_blocks
        self.copied_bytes, self.is_random = decoder.copied_bytes, decoder.is_random
        self.runs_user_code, self.defers_user_code = decoder.runs_user_code, decoder.defers_user_code
        self.skip_counters = (SkipCounter(),) if lenient else ()
        self.attributes = {"files": [file.name for file in container.files], **decoder.attributes}

    def with_features(self, features: FeatureChoice) -> "StoredSource":
        decoder = self.decoder.with_features(self.container, features, bool(self.skip_counters))
        source = StoredSource(self.container, decoder)
        source.skip_counters = self.skip_counters
        return source

    def sizes(self, ids: np.ndarray) -> np.ndarray | None:
        return self.container.sizes(ids)

    def fetch(self, ids: np.ndarray, ahead: ReadAhead | None = None) -> Fetched:
        return ahead.stage(self.container, ids) if ahead else self.container.frames(ids)

    def fingerprint(self) -> object:
        return self.container.fingerprint

    def locate(self, record_id: int) -> Location:
        return self.container.locate(record_id)

    def decode(self, records: Frames, keys: np.ndarray | None) -> Decoded:
        return self.decoder.decode(records, keys)

    def targets(self) -> list[object] | None:
        return self.decoder.targets()
