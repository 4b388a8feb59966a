"""Specs that turn words and integers into the ids of an embedding table as they are parsed."""

import json
import operator
import os
import re
from collections import Counter
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from .._storage.names import shown
from .._storage.paths import open_file
from .._storage.text import read_text
from ..errors import FeatureError, FormatError
from .columns import Column
from .dtypes import TEXT
from .field_type import FieldType, Pad, Padding, fill_of
from .list_specs import FeatureList, FixedLenFeature, VarLenFeature, kind_for, stored_array
from .lookup import UNKNOWN, Lookup
from .slots import Context, Parsed, Slot
from .spec import Plain, Spec, Wrapper

_SEPARATORS = re.compile(rb"[ ,;:|'\"]+")
_LAYOUTS = {
    r"(?P<entry>.+?)[ ,;:]+-?[\d.]+": "has a number after its entry, as all the others do",
    r"\d+[ ,;:]+(?P<entry>\D.*)": "has a number before its entry, as all the others do",
    r"""(["'])(?P<entry>.+)\1,?""": "is in quotes, as all the others are",
}


class _Ids(Wrapper):
    """Parses as the int64 spec of the same form would, through a slot that looks each value up."""

    pad: Padding
    _ids: Spec
    _lookup: Lookup
    _only_copies = True

    @property
    def dtype(self) -> str:
        """The type of the ids."""
        return "int64"

    @property
    def num_ids(self) -> int:
        """How many ids there are, which is the number of rows that an embedding table needs.

        Example:
            >>> ttr.VocabularyFeature(ttr.VarLenFeature("str"), ["cat", "dog"], oov_buckets=3).num_ids
            5
        """
        return len(self._lookup.words) + self._lookup.buckets

    @property
    def _stored_dtype(self) -> str:
        values = self.spec.spec if isinstance(self.spec, FeatureList) else self.spec
        if isinstance(values, FixedLenFeature | VarLenFeature) and (
            values.dtype in TEXT or "int" in values.dtype
        ):
            return values.dtype
        raise TypeError(
            f"{type(self).__name__} takes a FixedLenFeature or VarLenFeature of text or integers, "
            f"or a FeatureList of one; found {self.spec!r}"
        )

    def _use(self, words: list[bytes], buckets: int) -> None:
        if len(words) + buckets >= 2**63:
            raise ValueError(f"{buckets} buckets are more than int64 can number")
        self._set(_lookup=Lookup(words, buckets))
        ids = self._for_ids(self.spec)
        if self.pad is not None:
            if not isinstance(ids, VarLenFeature | FeatureList) or ids.pad is not None:
                raise ValueError("pad= needs a VarLenFeature or FeatureList that has no pad of its own")
            ids = replace(ids, pad=self.pad)
        self._set(_ids=ids)

    def _for_ids(self, spec: Any) -> Spec:
        if isinstance(spec, FixedLenFeature):
            return FixedLenFeature(spec.shape, "int64", self._id_of("default_value", spec.default_value))
        pad = self._id_of("pad", fill_of(spec.pad))
        pad = replace(spec.pad, value=pad) if isinstance(spec.pad, Pad) else pad
        if isinstance(spec, VarLenFeature):
            return VarLenFeature("int64", shape=spec.shape, pad=pad, optional=spec.optional)
        return FeatureList(self._for_ids(spec.spec), pad=pad, optional=spec.optional)

    def _id_of(self, name: str, constant: object) -> Plain:
        if constant is None:
            return None
        stored = stored_array(constant, self._stored_dtype)
        ids = self._lookup.ids(stored.ravel().tolist() if stored.dtype == object else stored.ravel())
        if (ids == UNKNOWN).any():
            raise ValueError(f"{name}={constant!r} is not in the vocabulary, and oov_buckets is 0")
        return ids.reshape(stored.shape).tolist()

    def _slots(self, key: str) -> list[Slot]:
        return [replace(self._ids._slots(key)[0], kind=kind_for(self._stored_dtype), lookup=self._lookup)]

    def _decode(self, parsed: Parsed, context: Context) -> Column:
        return self._ids._decode(parsed, context)

    @property
    def _type(self) -> FieldType:
        return self._ids._type

    @property
    def _loss(self) -> str:
        return f"{type(self).__name__} gives ids, which do not tell the values; write with its inner spec"

    def _encode(self, value: object) -> Plain:
        raise FeatureError(self._loss)


@dataclass(frozen=True, repr=False)
class HashedFeature(_Ids):
    """Text or integers hashed to int64 ids as they are parsed, in the shape of `spec`.

    The ids equal those of `tf.strings.to_hash_bucket_fast` and of Keras's `Hashing`. Text is hashed as it is
    stored, and integers as decimal text. The `default_value` or `pad` of `spec` is hashed like any value.

    Args:
        spec: A `FixedLenFeature` or `VarLenFeature` of text or integers, or a `FeatureList` of one.
        buckets: Ids run from 0 to one less than this.
        pad: The id, or a `Pad` of it, that fills up a batch's short rows. It is not hashed.
        key: The stored name, where it differs from the field's.

    Example:
        >>> word = ttr.HashedFeature(ttr.FixedLenFeature((), "bytes"), 1000)
        >>> next(iter(ttr.TFRecordDataset("data.tfrecord", {"word": word}).batch(3)))
        {'word': tensor([158, 967,  64])}
    """

    buckets: int
    _: KW_ONLY
    pad: Padding = None

    def __post_init__(self) -> None:
        self._set(buckets=operator.index(self.buckets))
        if self.buckets < 1:
            raise ValueError(f"buckets must be 1 or more, found {self.buckets}")
        self._stored_dtype  # noqa: B018  Refuses a spec of another kind.
        self._use([], self.buckets)


@dataclass(frozen=True, repr=False)
class VocabularyFeature(_Ids):
    """Text or integers as their int64 places in a vocabulary, in the shape of `spec`.

    A value that the vocabulary lacks gets `len(vocabulary) + hash % oov_buckets`, as in
    `tf.lookup.StaticVocabularyTable`. The `default_value` or `pad` of `spec` is looked up like any value.

    Args:
        spec: A `FixedLenFeature` or `VarLenFeature` of text or integers, or a `FeatureList` of one.
        vocabulary: A list without repeats, or the path or URL of a UTF-8 file with one entry a line. Empty
            lines may only end the file, since a line's number is its id. A file with counts, quotes, JSON or
            stray spaces is refused. It is read once. The attribute of this name is a tuple of the entries.
        oov_buckets: The number of ids for other values. With 0, a record that holds one is a `FeatureError`.
        pad: The id, or a `Pad` of it, that fills up a batch's short rows. It is not looked up.
        key: The stored name, where it differs from the field's.

    Example:
        >>> word = ttr.VocabularyFeature(ttr.FixedLenFeature((), "str"), ["w2", "w0"])
        >>> next(iter(ttr.TFRecordDataset("data.tfrecord", {"word": word}).batch(4)))
        {'word': tensor([1, 2, 0, 2])}
    """

    vocabulary: Any
    _: KW_ONLY
    oov_buckets: int = 1
    pad: Padding = None
    _doubtful_file = ""
    """The name of its file, if every line has a separator and so may hold more than an entry."""

    def __post_init__(self) -> None:
        self._set(oov_buckets=operator.index(self.oov_buckets))
        if self.oov_buckets < 0:
            raise ValueError(f"oov_buckets must be 0 or more, found {self.oov_buckets}")
        is_text, is_file = self._stored_dtype in TEXT, isinstance(self.vocabulary, str | os.PathLike)
        entries = _read_entries(self.vocabulary, is_text) if is_file else _listed(self.vocabulary)
        source = shown(os.fsdecode(self.vocabulary)) if is_file else "the vocabulary"
        words = _words(entries, self._stored_dtype, source)
        if not words:
            raise ValueError(f"{source} is empty")
        if len(set(words)) < len(words):
            twice = next(word for word, count in Counter(words).items() if count > 1)
            first = words.index(twice)
            where = f", in lines {first + 1} and {words.index(twice, first + 1) + 1}" if is_file else ""
            raise ValueError(f"{source} holds {entries[first]!r} more than once{where}")
        self._set(vocabulary=tuple(entries))
        self._use(words, self.oov_buckets)
        self._set(
            _doubtful_file=source if is_file and all(map(_SEPARATORS.search, words[:-1] or words)) else ""
        )

    def _require_match(self, values: list[bytes]) -> None:
        """Refuses a file whose lines are none of these stored values, but hold one among other words."""
        words, found = self._lookup.words, set(values)
        for number, word in enumerate(words if found.isdisjoint(words) else (), 1):
            if inner := found.intersection(filter(None, _SEPARATORS.split(word))):
                raise FormatError(
                    f"{self._doubtful_file}: line {number} holds more than the entry "
                    f"{min(inner).decode()!r}, so the records' values would all be unknown; keep one entry a "
                    "line and nothing else, or pass a list if the entries are meant so"
                )


def _listed(vocabulary: Any) -> list:
    if isinstance(vocabulary, Set | Mapping | bytes):
        raise TypeError(f"a vocabulary is a list in the order of its ids, found {type(vocabulary).__name__}")
    entries = vocabulary.tolist() if hasattr(vocabulary, "tolist") else vocabulary
    return [entry.item() if isinstance(entry, np.generic) else entry for entry in entries]


def _read_entries(path: str | os.PathLike, is_text: bool) -> list:
    file = open_file(path)
    # Not `splitlines`: it also splits at characters that BERT's vocabularies, among others, hold as entries.
    text = read_text(file).rstrip("\r\n")
    lines = re.split("\r\n|\r|\n", text) if text else []
    if "" in lines:
        raise FormatError(
            f"{file.name}: line {lines.index('') + 1} is empty, which leaves the ids after it unclear; "
            "remove it, or pass a list if the empty text is an entry"
        )
    if is_text:
        if fault := _other_layout(text, lines):
            raise FormatError(
                f"{file.name}: line {fault[0] + 1} {fault[1]}; keep one entry a line and nothing else, or "
                "pass a list if the entries are meant so"
            )
        return lines
    for number, line in enumerate(lines, 1):
        if not re.fullmatch(r"\s*[+-]?[0-9]{1,20}\s*", line):
            raise FormatError(f"{file.name}: line {number} is no integer, though the spec reads integers")
    return list(map(int, lines))


def _other_layout(text: str, lines: list[str]) -> tuple[int, str] | None:
    """The line that shows a file to hold more than its entries, which would then match nothing, and how."""
    if text.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            if json.loads(text):
                return 0, "begins JSON"
    # A tokeniser's entries differ by their spaces, as "the" and " the" do.
    entries = set(lines)
    has_spaces = any(line.strip(" ") in entries for line in lines if line.strip(" ") != line)
    for number, line in enumerate(lines):
        if "\0" in line and len(line) > 1:
            return number, "holds a NUL, as UTF-16 does, though UTF-8 is expected"
        if "\t" in line and line.strip():
            return number, "holds a tab, as a table does"
        if line.strip() and line.strip(" ") != line and not has_spaces:
            return number, "begins or ends with a space"
    if lines and len(lines[-1]) > 1 and lines[-1].isspace() and not has_spaces:
        return len(lines) - 1, "holds only spaces"
    if len(lines) == 1:
        return (0, "is the only one, and holds commas") if lines[0].count(",") > 1 else None
    for pattern, fault in _LAYOUTS.items():
        # A heading may come first. "class 1" and "class 2" are entries, since their words do not differ.
        matches = [*takewhile(bool, map(re.compile(pattern).fullmatch, lines[len(lines) > 2 :]))]
        if len({match["entry"] for match in matches if match}) == len(lines) - (len(lines) > 2) > 1:
            return int(len(lines) > 2), fault
    return None


def _words(entries: list, dtype: str, source: str) -> list[bytes]:
    """The entries as the parser meets them."""
    kinds, expected = ((str, bytes), "text") if dtype in TEXT else ((int,), "integers")
    for entry in entries:
        if not isinstance(entry, kinds):
            raise TypeError(f"the spec reads {expected}, but {source} holds {entry!r}")
    if dtype in TEXT:
        return [entry.encode() if isinstance(entry, str) else entry for entry in entries]
    try:
        return [b"%d" % value for value in stored_array(entries, dtype).tolist()]
    except (FeatureError, OverflowError):
        raise ValueError(f"{source} holds integers that do not fit {dtype}") from None
