"""Chooses a conversion's source and target, and runs it."""

import codecs
import os
import re
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, get_args

from ..._base.faults import warn
from ..._base.limits import DEFAULT_LIMITS, Limits
from ..._schema.spec import Spec
from ..._storage.files import LocalFile
from ..._storage.names import TEXT_SUFFIXES, without_secrets
from ..._storage.paths import PathLike, Paths, StorageOptions, warn_of_unused_options
from ..._storage.places import Storage
from ..._writing.shards import checked_compression
from ...errors import FormatError
from .._kinds import Found, Kind, identify
from .._pictures import LabelNames, Picker, load_label_names
from .._work import Workers
from .cifar import CifarSource, CifarTarget
from .destination import Destination, job_digest
from .from_images import ImageSource
from .records import RecordSource, RecordTarget
from .shards import Shards
from .source import Source, Target
from .to_images import ImageTarget

Format = Literal["tfrecord", "parquet", "images", "cifar"]
SHARD_BYTES = 128 << 20
_MOST_SHARDS = 99_999
_OUTPUT_VERSION = "0.2.0"
"""Change it when the same job gives other records, so that it does not resume from older shards."""
_PANDAS_CALLS = {"csv": "read_csv(path)", "tsv": "read_table(path)", "jsonl": "read_json(path, lines=True)"}
_TEXT_TABLE = re.compile(rf"\.({'|'.join(_PANDAS_CALLS)})(\.gz|\.zip|\.bz2|\.xz|\.zst)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote.

    Example:
        >>> from torch_tfrecord import tools
        >>> done = tools.convert("data.tfrecord", "out/train")
        >>> done.kind, done.records
        ('tfrecord', 100)
    """

    kind: str
    """The source's."""
    paths: list[str]
    """The files written, or the folder of images."""
    records: int
    resumed: int
    """Shards that an interrupted run had already finished."""
    skipped: list[str]
    """Files in a folder of images that were left out, each with the reason."""
    classes: list[str]
    features: dict[str, Spec] | None
    """The spec that reads the new TFRecord shards, for CIFAR, image and `.npz` sources."""


def convert(
    source: Paths,
    dest: PathLike,
    *,
    to: Format = "tfrecord",
    kind: Kind | None = None,
    shards: int | None = None,
    shard_bytes: int = SHARD_BYTES,
    compression: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    split: str | None = None,
    features: Sequence[str] | None = None,
    keep_float64: bool | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: Sequence[int] | None = None,
    label_names: LabelNames = None,
    force: bool = False,
    executor: Executor | None = None,
    progress: bool = False,
    storage_options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Conversion:
    """Converts TFRecord, TFDS, CIFAR, image folder, `.npz` or Parquet data.

    Each shard is a task, and appears whole or not at all. The same call after an interruption writes only
    those that are missing. While it runs, another writer to the same destination is refused.

    Args:
        source: A path, folder, glob, `name@8`, URL, or a list of these.
        dest: The prefix of the shards' names, or the folder for images.
        to: The format to write.
        kind: The source's format. By default it is found from the content.
        shards: How many files to write. Their record counts differ by at most one.
        shard_bytes: In place of `shards`: about the size of each, before compression.
        compression: "gzip" or "zlib", for TFRecord shards.
        shuffle: Whether to permute all the records.
        seed: Chooses the permutation.
        split: Of a CIFAR or TFDS folder. The default is "train".
        features: The `.npz` arrays or Parquet columns to take.
        keep_float64: Whether their float64 is stored as raw bytes, rather than rounded to float32. By
            default it is rounded, but a value past 2**24 that this would change is refused.
        image_key: The feature that holds the picture, if that is not evident.
        label_key: The feature that holds the label, if that is not evident.
        shape: Of raw pixels, where records do not say: `(H, W, C)`, `(C, H, W)` or `(H, W)`.
        label_names: The classes in order: a list, or a text file with a name on each line.
        force: Whether to remove other output that is in the way, which is otherwise an error.
        executor: Runs the tasks, in place of local threads. It may have other processes or machines.
        progress: Whether to show a bar on a terminal.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        limits: Sizes past which input is refused.

    Example:
        >>> from torch_tfrecord import tools
        >>> np.savez("digits.npz", image=np.zeros((100, 28, 28), np.uint8), label=np.arange(100) % 10)
        >>> done = tools.convert("digits.npz", "digits/train", shards=4, shuffle=True)
        >>> ttr.TFRecordDataset(done.paths, done.features).num_records
        100
    """
    if to not in get_args(Format) or kind not in (None, *get_args(Kind)):
        raise ValueError(
            f"expected to= in {get_args(Format)} and kind= in {get_args(Kind)}, found {to!r}, {kind!r}"
        )
    if shard_bytes < 1 or not (shards is None or 1 <= shards <= _MOST_SHARDS):
        raise ValueError(f"expected 1 to {_MOST_SHARDS:,} shards of at least a byte")
    if (compression := checked_compression(compression)) and to != "tfrecord":
        raise ValueError("only TFRecord shards take a compression")
    if (image_key or label_key or shape) and to not in ("images", "cifar"):
        raise ValueError("image_key=, label_key= and shape= apply to images and CIFAR as targets")
    if to == "tfrecord" and os.fsdecode(dest).endswith(".parquet"):
        raise ValueError("the destination is named like Parquet, but the target is TFRecord; choose with to=")
    warn_of_unused_options(storage_options, source, dest, label_names)
    workers, names = Workers(executor, progress), load_label_names(label_names, storage_options)
    picker = Picker(limits, image_key, label_key, tuple(shape) if shape else None, names)
    suffix = {"parquet": ".parquet", "cifar": ".bin"}.get(to, "")
    destination = Destination(dest, suffix, to == "images", storage_options)
    target = _target(to, compression, picker, destination, force)
    found = _identified(source, storage_options, limits, kind)
    has_count = shards or (suffix and os.fsdecode(dest).endswith(suffix))
    has_classes = found.kind == "images" or to in ("images", "cifar")
    for name, is_idle, reason in [
        ("seed=", seed and not shuffle, "without shuffle=True"),
        ("shard_bytes=", shard_bytes != SHARD_BYTES and has_count, "when the number of files is given"),
        ("keep_float64=True", keep_float64 and found.kind not in ("npz", "parquet"), f"on {found.kind}"),
        ("label_names=", names and not has_classes, f"from {found.kind} to {to}"),
    ]:
        if is_idle:
            warn(f"{name} has no effect {reason}", stacklevel=2)
    columns = [features] if isinstance(features, str) else features
    data = _source(found, split, columns, keep_float64, names, workers, destination)
    paths = destination.shard_paths(shards, _shard_count(data, shard_bytes))
    order = seed if shuffle else None
    settings = (
        to,
        len(paths),
        compression,
        order,
        found.kind,
        columns,
        bool(keep_float64),
        image_key,
        label_key,
    )
    job = job_digest(data.files, _OUTPUT_VERSION, data.details, picker.shape, names, *settings)
    with destination.claimed(job, data.files, data.count, force) as scratch, ExitStack() as stack:
        data.prepare(scratch)
        readable = _spooled(data, scratch, workers, limits) if shuffle else data
        stack.callback(readable.close)  # Windows cannot remove the scratch folder while a copy is open.
        dealt = Shards(readable, paths, order, workers)
        target.prepare(dealt.survey)
        finished = destination.storage.finished(paths)
        dealt.write("Converting", target, destination.storage, finished)
        for name, content in target.extras().items():
            with destination.storage.writing(f"{destination.folder}/{name}") as stream:
                stream.write(content)
        destination.keep_classes(data.numbers)
    return Conversion(
        found.kind,
        [without_secrets(path) for path in ([destination.folder] if to == "images" else paths)],
        data.count,
        len(finished),
        list(data.skipped),
        list(data.classes),
        data.features if to == "tfrecord" else None,
    )


def _identified(source: Paths, options: StorageOptions, limits: Limits, kind: Kind | None) -> Found:
    """A table of text would otherwise be taken for damaged records, or by its size for CIFAR."""
    found = identify(source, options, limits, kind)
    # An empty file is a sound one of no records, unless it is named as text.
    if found.files and not found.files[0].size and found.files[0].name.lower().endswith(TEXT_SUFFIXES):
        raise FormatError(f"{found.files[0].name}: the file is empty, so there is nothing to convert")
    if kind is None and found.files and (table := _TEXT_TABLE.search(name := found.files[0].name)):
        head = found.files[0].read(0, 64)
        if b"\0" not in head or table[2] or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            call = _PANDAS_CALLS[table[1].lower()]
            raise FormatError(
                f"{name}: it is {table[1].upper()} text, which does not say what type each column has; "
                f"write it with ttr.write_dataset(pandas.{call}, dest), or save it as Parquet first"
            )
    return found


def _source(
    found: Found,
    split: str | None,
    columns: Sequence[str] | None,
    keep_float64: bool | None,
    label_names: tuple[str, ...],
    workers: Workers,
    destination: Destination,
) -> Source:
    found.check_split(split)
    if found.kind == "npz":
        from .from_npz import NpzSource

        return NpzSource(found.files, columns, keep_float64, found.limits)
    if found.kind == "parquet":
        from .from_parquet import ParquetSource

        return ParquetSource(found, columns, keep_float64)
    if columns:
        raise ValueError("features= applies to .npz and Parquet sources")
    if found.kind == "cifar":
        return CifarSource(found.cifar_split(split))
    if found.kind == "images":
        return ImageSource(found, label_names, destination.converted_classes())
    return RecordSource(found.record_files(split), workers, found.limits)


def _target(
    to: Format, compression: str | None, picker: Picker, destination: Destination, force: bool
) -> Target:
    if to == "parquet":
        from .to_parquet import ParquetTarget

        return ParquetTarget(picker.limits)
    if to == "images":
        return ImageTarget(destination.folder, picker)
    if to == "cifar":
        return CifarTarget(picker, destination.folder, destination.storage.options, force)
    return RecordTarget(compression)


def _shard_count(source: Source, shard_bytes: int) -> int:
    return max(1, min(-(-source.size // shard_bytes), source.count, _MOST_SHARDS))


def _spooled(source: Source, scratch: str, workers: Workers, limits: Limits) -> Source:
    """The same records with random access: copied to plain shards first, if the source has none."""
    if source.has_random_access:
        return source
    paths = [os.path.join(scratch, f"spool-{n}") for n in range(_shard_count(source, SHARD_BYTES))]
    Shards(source, paths, None, workers).write(
        "Unpacking", RecordTarget(), Storage(), Storage().finished(paths)
    )
    spool = RecordSource([LocalFile(path) for path in paths], workers, limits)
    spool.locate = source.locate  # type: ignore[method-assign]
    return spool
