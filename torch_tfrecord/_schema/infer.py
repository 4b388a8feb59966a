"""Works out a spec from a sample of the records."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base.faults import RowFault
from .._base.limits import DEFAULT_LIMITS, Limits
from .._formats.container import Container
from .._formats.opening import open_records
from .._formats.record_spans import Frames
from .._storage.paths import Paths, StorageOptions, find_files
from ..errors import FeatureError, FormatError, TFRecordError
from .list_specs import FeatureList, FixedLenFeature, VarLenFeature
from .spec import Spec

_MOST_RECORDS = 8192
_MOST_BYTES = 32 << 20
_DTYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}


def infer_features(
    files: Paths, *, storage_options: StorageOptions = None, limits: Limits = DEFAULT_LIMITS
) -> dict[str, Any]:
    """A `features` dict for these files, whose repr can be pasted into code.

    Small datasets are read whole. Large ones are sampled within and across their files.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> ttr.infer_features("data.tfrecord")["tokens"]
        VarLenFeature('int64')
    """
    return survey(open_records(find_files(files, storage_options), limits)).features()


@dataclass
class _Seen:
    """Counts over the records that have one key or, for a feature list, over its steps."""

    kinds: Counter[str | None] = field(default_factory=Counter)
    lengths: set[int] = field(default_factory=set)

    def spec(self, is_always_there: bool) -> Spec:
        kinds = [kind for kind, _ in self.kinds.most_common() if kind]
        dtype = _DTYPES[kinds[0]] if kinds else "float32"
        if dtype != "bytes" and {"float_list", "int64_list"} <= set(kinds):
            dtype = "float64"  # float32 would round large integers.
        if is_always_there and len(self.lengths) == 1 and (length := max(self.lengths)):
            return FixedLenFeature(() if length == 1 else (length,), dtype)
        return VarLenFeature(dtype)

    @property
    def is_mixed(self) -> bool:
        return "bytes_list" in self.kinds and bool(self.kinds.keys() & {"float_list", "int64_list"})


@dataclass
class Survey:
    names: Sequence[str] | None = None
    """The keys of interest, or None for all."""
    records: int = 0
    seen: dict[tuple[str, bool], _Seen] = field(default_factory=dict)
    """By key and whether that is a feature list's."""

    def add(self, payload: bytes) -> None:
        from .portable import kind_and_values, split_record

        features, lists = split_record(payload)
        self.records += 1
        for is_list, found in enumerate((features, lists)):
            for key, value in found.items():
                seen = self.seen.get((key, bool(is_list))) or self.seen.setdefault(
                    (key, bool(is_list)), _Seen()
                )
                for feature in value.feature if is_list else (value,):
                    kind, values = kind_and_values(feature)
                    is_new = kind not in seen.kinds
                    seen.kinds[kind] += 1
                    seen.lengths.add(len(values))
                    if is_new and seen.is_mixed and (self.names is None or key in self.names):
                        raise FeatureError(
                            f"feature {key!r}: expected one kind, found both bytes and numbers"
                        )

    def features(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for (key, is_list), seen in sorted(self.seen.items()):
            if not is_list:
                found[key] = seen.spec(seen.kinds.total() == self.records)
                continue
            name = key
            while name in found or (name != key and self.seen.keys() & {(name, False), (name, True)}):
                name += "_list"
            found[name] = FeatureList(seen.spec(True), key=None if name == key else key)
        if self.names is None:
            return found
        if self.records and (missing := [name for name in self.names if name not in found]):
            raise FeatureError(
                f"expected the features {missing}, found only {list(found)} in {self.records:,} records"
            )
        return {name: found.get(name, VarLenFeature("float32")) for name in self.names}

    def advice(self, payload: bytes) -> str:
        """What to add to the error about a record that the inferred spec does not fit."""
        wider = deepcopy(self)
        try:
            wider.add(payload)
        except TFRecordError:
            return ""
        return f". The spec was inferred from {self.records:,} records; use features={wider.features()!r}"


def survey(store: Container, names: Sequence[str] | None = None, *, lenient: bool = False) -> Survey:
    found, first_error = Survey(names), None
    for record_id, payload in sample_payloads(store, lenient=lenient):
        try:
            found.add(payload)
        except (FormatError, FeatureError) as error:
            first_error = first_error or RowFault(0, error).located(store.locate(record_id))
            if not lenient:
                break
    if first_error and not (lenient and found.records):
        raise first_error
    return found


def sample_payloads(
    store: Container, *, lenient: bool, most_records: int = _MOST_RECORDS
) -> Iterator[tuple[int, bytes]]:
    """The id and payload of records from all over the dataset. With `lenient`, damaged ones are left out."""
    ids = store.sample_ids(most_records, _MOST_BYTES)
    yield from sound_payloads(store, ids, lenient, store.frames(ids, remember=False))
    store.close()


def sound_payloads(
    container: Container, ids: np.ndarray, lenient: bool = True, frames: Frames | None = None
) -> Iterator[tuple[int, bytes]]:
    """The id and payload of each of these records. A damaged one is left out, or else raises."""
    frames = container.frames(ids) if frames is None else frames
    parts = np.array_split(np.arange(len(ids)), len(ids) // 256 + 1)[::-1]
    while parts:
        rows = parts.pop()
        try:
            yield from zip(ids[rows].tolist(), frames[rows].payloads())
        except RowFault as fault:
            if not lenient:
                raise fault.located(container.locate(int(ids[rows[fault.row]]))) from None
            parts += [rows[fault.row + 1 :], rows[: fault.row]]
