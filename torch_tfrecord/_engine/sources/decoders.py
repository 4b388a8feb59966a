"""Decoders for Examples, for the user's own `parse`, and for rows of bytes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._base.faults import RowFault
from ..._formats.container import Container
from ..._formats.record_spans import Frames
from ..._media.images import SeekPoints
from ..._schema.columns import Columns
from ..._schema.field_type import FieldType
from ..._schema.first_look import KeySearch, first_payloads_of, settled
from ..._schema.infer import survey
from ..._schema.links import refuse_unmoved_labels
from ..._schema.parser import Parser
from ..._schema.slots import Context
from ..._schema.spec import FeatureChoice, Features
from ..._schema.tfds.folder import Folder
from ...errors import FeatureError
from .stored import Decoder


class PayloadDecoder(Decoder):
    """For records that may be Examples, and so can be scanned and read by a spec."""

    def with_features(self, container: Container, features: FeatureChoice, lenient: bool) -> Decoder:
        if not isinstance(features, Mapping | None):
            features = [features] if isinstance(features, str) else list(features)
        return ExampleDecoder(container, features, lenient)


class ExampleDecoder(PayloadDecoder):
    """Reads Examples and SequenceExamples by a spec. Without one, it infers it from a sample of `store`."""

    _box_keys: Collection[str] = ()
    """The keys that are known to hold boxes, whatever their names."""

    def __init__(self, store: Container, features: Features | Sequence[str] | None, lenient: bool) -> None:
        self._survey = None
        if isinstance(features, Mapping):
            spec = settled(features, partial(first_payloads_of, store))
        else:
            self._survey = survey(store, features, lenient=lenient)
            spec = self._survey.features()
        self._parser = Parser(spec, is_closed=features is None, is_inferred=bool(self._survey))
        refuse_unmoved_labels(spec, self._box_keys)
        self.schema = self._parser.schema
        self.key_search = KeySearch([] if self._survey else self._parser.slots, store)
        seek_points = SeekPoints(store.files, store.count * store.record_bytes)
        self.context = Context(store.limits, seek_points=seek_points)
        self.is_random, self.attributes = self._parser.is_random, {"features": spec}
        if self._parser.only_copies:
            self.copied_bytes = self._parser.dense_bytes

    def decode(self, records: Frames, keys: np.ndarray | None) -> Columns:
        context = self.context if keys is None else replace(self.context, keys=keys)
        try:
            return self._parser.parse(records, context, self.key_search.check if self.key_search else None)
        except RowFault as fault:
            if self._survey and type(fault.error) is FeatureError:
                advice = self._survey.advice(records[fault.row : fault.row + 1].payloads()[0])
                raise RowFault(fault.row, FeatureError(f"{fault.error}{advice}")) from None
            raise


class TfdsDecoder(ExampleDecoder):
    """Reads the features that were chosen from those of a TFDS folder."""

    def __init__(self, store: Container, folder: Folder, features: Any, class_names: object) -> None:
        self._box_keys = folder.box_keys
        super().__init__(store, features, lenient=False)
        self._folder, self.attributes["class_names"] = folder, class_names

    def with_features(self, container: Container, features: FeatureChoice, lenient: bool) -> Decoder:
        folder, choice = self._folder, list(features) if isinstance(features, Iterator) else features
        return TfdsDecoder(
            container, folder, folder.chosen_features(choice), folder.chosen_class_names(choice)
        )


class FunctionDecoder(PayloadDecoder):
    """A sample is what the user's function makes of a payload."""

    def __init__(self, parse: Callable[[bytes], object], lenient: bool) -> None:
        self._parse, self.attributes = parse, {"features": None}
        # To skip the records on which it fails, the function has to run before the batch is formed.
        self.runs_user_code, self.defers_user_code = lenient, not lenient

    def decode(self, records: Frames, keys: np.ndarray | None) -> Iterator[object]:
        samples = self._parsed(records.payloads())
        return samples if self.defers_user_code else iter(list(samples))

    def _parsed(self, payloads: list[bytes]) -> Iterator[object]:
        for row, payload in enumerate(payloads):
            try:
                sample = self._parse(payload)
            except Exception as error:
                raise RowFault(row, error) from None
            yield sample


class RowDecoder(Decoder):
    """A sample is the bytes of a record of fixed length."""

    def __init__(self, record_bytes: int) -> None:
        self.copied_bytes = self._record_bytes = record_bytes
        self.schema = FieldType("uint8", (record_bytes,))

    def decode(self, records: Frames, keys: np.ndarray | None) -> Columns:
        return records.rows(self._record_bytes)
