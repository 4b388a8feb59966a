"""Opens files of records, whichever format their content shows them to have."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from .._base.concurrency import Pool
from .._base.limits import DEFAULT_LIMITS, Limits
from .._storage.files import File
from .._storage.paths import Paths, StorageOptions, find_files, warn_of_unused_options
from .._storage.shard_cache import ShardCache
from ..errors import FormatError
from .arrayrecord.format import ArrayRecord
from .catalog import Catalog, Indexer, named_sidecars
from .container import Container
from .format import Format, Run, format_among
from .index_files import sidecar_names
from .indexed import IndexedContainer, MixedFormats
from .tfrecord.counted import CountedContainer
from .tfrecord.format import TFRecord

FORMATS: list[type[Format]] = [ArrayRecord, TFRecord]
"""In the order in which they sniff a file. TFRecord stays last."""


def format_of(file: File) -> Format:
    """Raises `FormatError` unless it is a file of records, whole or damaged."""
    return format_among(FORMATS, file)


def indexer_for(limits: Limits, lenient: bool = False) -> Indexer:
    return Indexer(tuple(FORMATS), limits, lenient)


def open_records(
    files: Sequence[File],
    limits: Limits,
    *,
    lenient: bool = False,
    index: Paths | None = None,
    storage_options: StorageOptions = None,
    cache: ShardCache | None = None,
) -> IndexedContainer:
    """Indexes the files, unless the cache or sidecars have their indexes. `index` names sidecars."""
    catalog = Catalog(files, indexer_for(limits, lenient), named_sidecars(files, index, storage_options))
    names = {index.format for index in catalog.indexes} or {TFRecord.name}
    parts = {each.name: each.open(catalog, cache) for each in FORMATS if each.name in names}
    return MixedFormats(catalog, cache, parts) if len(parts) > 1 else parts[names.pop()]


def open_counted(
    files: Sequence[File],
    counts: Sequence[int],
    payload_bytes: int,
    limits: Limits,
    lenient: bool,
    cache: ShardCache | None,
) -> Container:
    """With their counts known, plain remote TFRecord files are not downloaded to index them.

    Cached indexes are not used for them either: blocks decide the order, which every machine must agree on.
    """
    if not files or files[0].is_local or _is_indexed_or_packed(files[0]):
        return open_records(files, limits, lenient=lenient, cache=cache)
    return CountedContainer(files, counts, payload_bytes, indexer_for(limits, lenient), cache)


def _is_indexed_or_packed(file: File) -> bool:
    with Pool(8, "find") as pool, suppress(FormatError):  # Reading it says more about what is wrong.
        return any(pool.map(file.beside, sidecar_names(file))) or format_of(file) != TFRecord(None)
    return False


def read_records(
    files: Paths, *, storage_options: StorageOptions = None, limits: Limits = DEFAULT_LIMITS
) -> Iterator[bytes]:
    """Yield each record's payload in file order, with both CRCs checked.

    Damage raises `CorruptRecordError` after the records that precede it.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these. Compression is found from content.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> payloads = list(ttr.read_records("data.tfrecord"))
        >>> len(payloads), type(payloads[0])
        (100, <class 'bytes'>)
    """
    warn_of_unused_options(storage_options, files)
    found = find_files(files, storage_options)
    return (payload for file in found for payload in read_file(file, limits))


def read_file(file: File, limits: Limits) -> Iterator[bytes]:
    for run in format_of(file).walk(file, limits, False, int):
        assert isinstance(run, Run)
        yield from run.payloads
