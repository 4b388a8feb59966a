"""The one seam: a source is a count, and a way from record ids to columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._base.faults import Location
from ..._formats.read_ahead import Fetched, ReadAhead
from ..._order.order import Order
from ..._schema.columns import Columns
from ..._schema.field_type import Schema
from ..._schema.spec import FeatureChoice
from ...errors import FeatureError
from .skipping import SkipCounter

if TYPE_CHECKING:
    from ..plan.plan import Plan

Decoded = Columns
"""Columns, or an iterator of whole samples where there are no columns to be had."""

_WINDOW_BYTES = 128 << 20
_WINDOW_RECORDS = 1 << 18


class Source(ABC):
    count: int
    schema: Schema | None = None
    """Of the columns that `decode` gives. None where it gives samples, of which nothing is known."""
    record_bytes: int = 1
    """On average, as stored."""
    copied_bytes: int | None = None
    """Where decoding is little more than a copy: about the size of a decoded record."""
    block_starts: np.ndarray | None = None
    """For a source that is read in blocks: the first id of each, then `count`."""
    block_bytes = 0
    """The size of the largest block, once inflated."""
    can_split_blocks = False
    """Whether reading a part of a block costs little more than that part."""
    samples_overlap = False
    """Whether neighbouring samples of one record may hold the same values."""
    is_random = False
    """Whether `decode` needs keys."""
    runs_user_code = False
    """Whether `decode` calls the user's code, which may not be thread-safe."""
    defers_user_code = False
    """Whether `decode` returns an iterator that calls the user's code as each sample is taken."""
    skip_counters: tuple[SkipCounter, ...] = ()
    """Empty unless bad records are skipped."""
    keeps_count = False
    """Whether a skipped sample always gets a stand-in, rather than only where steps would be lost."""
    attributes: dict[str, Any] = {}  # noqa: RUF012
    """What every dataset made from this source offers, such as `features` and `classes`."""
    parts: Sequence["Plan"] = ()
    """What a view, a mixture or a concatenation is made of."""

    @property
    def order(self) -> Order:
        """The records that a dataset of this source holds, before any verb."""
        return Order(self.count, self.block_starts)

    def origins(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each record that these are made of: the number of its part, and its id in that part's source."""
        raise NotImplementedError

    def with_parts(self, change: Callable[["Plan"], "Plan"]) -> "Source":
        """After a change to each part, where those may shuffle or map."""
        return self

    def released(self) -> "Source":
        """As releases before 0.3.0 had it, for the epoch that one of their states is in."""
        return self

    def block_spread(self) -> tuple[int, int]:
        """The most records, and bytes, that are read from a block's first record to its last."""
        records = 0 if self.block_starts is None else int(np.diff(self.block_starts).max(initial=0))
        return records, self.block_bytes or records * self.record_bytes

    def sizes(self, ids: np.ndarray) -> np.ndarray | None:
        """The bytes of each record, or None if `record_bytes` is close enough for all of them."""
        return None

    def fetch(self, ids: np.ndarray, ahead: ReadAhead | None = None) -> Fetched:
        """With `ahead`, the records are only staged, and may be indexed once that has started on them."""
        return ids

    @abstractmethod
    def decode(self, records: Fetched, keys: np.ndarray | None) -> Decoded:
        """New arrays, which the caller may keep. A bad record raises `RowFault`."""

    @abstractmethod
    def fingerprint(self) -> object:
        """Plain values that differ for other data, but not for a copy of it."""

    def stored_fingerprint(self) -> object:
        """The same without the values of `with_columns`, which do not make it another source of a mixture."""
        return self.fingerprint()

    def shuffle_window(self, records: int | None) -> int | None:
        """How many samples `shuffle(records)` mixes at a time. None is all of them."""
        if records is None and self.block_starts is not None:
            return max(16, min(_WINDOW_RECORDS, _WINDOW_BYTES // self.record_bytes))
        return records

    def with_features(self, features: FeatureChoice) -> "Source":
        raise TypeError("with_features needs files of Examples or SequenceExamples")

    def column(self, name: str | int, ids: np.ndarray) -> Columns:
        """One field of these records, for a source that has it without a scan."""
        if (labels := self.targets()) is None:
            raise TypeError("column and lengths need files of Examples or SequenceExamples, CIFAR or arrays")
        if name not in ("label", 1):
            raise FeatureError(f"expected the name 'label', found {name!r}")
        return np.array(labels, np.int64)[ids]

    def targets(self) -> list[object] | None:
        """Every record's label, if that is known without reading."""
        return None

    def counter_for(self, record_id: int) -> SkipCounter | None:
        """None if this record must not be skipped."""
        return self.skip_counters[0] if self.skip_counters else None

    def locate(self, record_id: int) -> Location:
        return Location("<memory>", record_id, 0)
