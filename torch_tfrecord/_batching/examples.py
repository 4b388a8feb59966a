"""Parses Examples that come from somewhere other than our files."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.record_spans import Frames
from .._schema.first_look import KeySearch, settled
from .._schema.parser import Parser
from .._schema.slots import Context
from .._schema.spec import Features
from ..errors import LimitError
from .collate import Collate, default_collate


def parse_examples(
    payloads: Iterable[Any],
    features: Features,
    *,
    collate_fn: Collate | None = None,
    rng: np.random.Generator | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> dict[str, Any]:
    """One batch from serialised Examples or SequenceExamples, as `tf.io.parse_example` makes.

    The batch is the one that a dataset with these `features` gives. An error names the payload's place.

    Args:
        payloads: A `bytes`, or another buffer, for each record, without TFRecord framing.
        features: Names to specs.
        collate_fn: A `Collate`, for the layout and dtype of images.
        rng: Draws crops and flips. Specs that have random ones need it.
        limits: Ceilings on what a payload may make us allocate.

    Example:
        >>> payloads = list(ttr.read_records("data.tfrecord"))[:3]
        >>> ttr.parse_examples(payloads, {"label": ttr.FixedLenFeature((), "int64")})
        {'label': tensor([0, 1, 2])}
    """
    if isinstance(payloads, str | bytes | bytearray | memoryview):
        raise TypeError(f"expected a list of payloads, found {type(payloads).__name__}; put one in a list")
    if not hasattr(features, "items"):
        raise TypeError(f"features must map names to specs, found {features!r}")
    if not isinstance(collate_fn, Collate | None):
        raise TypeError(f"collate_fn must be a Collate, found {collate_fn!r}")
    listed = [each if type(each) is bytes else _as_bytes(each) for each in payloads]
    records, keys = Frames.of(listed, limits), None
    parser = Parser(settled(features, lambda count: listed[:count]))
    if parser.is_random:
        if rng is None:
            raise ValueError("a spec has a random crop or flip, so pass rng=, a numpy.random.Generator")
        keys = rng.integers(2**64, size=len(records), dtype=np.uint64)
    try:
        _check_sizes(records.spans[:, 2], limits)
        columns = parser.parse(records, Context(limits, keys), KeySearch(parser.slots).check)
        return (collate_fn or default_collate)._from_columns(columns, parser.schema, "payload {}".format)
    except RowFault as fault:
        raise fault.located(f"payload {fault.row}") from None


def _as_bytes(payload: Any) -> bytes:
    try:
        return bytes(memoryview(payload))
    except TypeError:
        raise TypeError(f"expected a serialised Example as bytes, found {type(payload).__name__}") from None


def _check_sizes(sizes: np.ndarray, limits: Limits) -> None:
    try:
        limits.check("record_bytes", int(sizes.max(initial=0)), "the record's size")
    except LimitError as error:
        raise RowFault(sizes.argmax(), error) from None
