"""Writes a whole dataset, with its samples encoded in worker processes."""

import operator
import os
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from itertools import islice
from typing import Any, cast

from .._base.faults import warn
from .._formats.opening import read_records
from .._formats.tfrecord.framing import frame
from .._schema.encode import Encoder
from .._schema.slots import Kind
from .._schema.spec import Features
from .._schema.values import is_instance
from .._storage.paths import PathLike, StorageOptions, warn_of_unused_options
from .._writing.shards import ShardWriter, shard_spans
from ..errors import FeatureError

_OUR_DATASETS = "torch_tfrecord._torch.datasets.datasets"
_RUN_BYTES = 2 << 20
_LONGEST_RUN = 1024


def write_dataset(
    samples: Any,
    path: PathLike,
    features: Features | None = None,
    *,
    num_shards: int | None = None,
    max_shard_bytes: int | None = None,
    compression: str | None = None,
    num_workers: int = 0,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Writes any iterable or map-style dataset, in order, and returns the files' paths.

    The files appear together or not at all, as those of a `TFRecordWriter` do, and have the same bytes with
    any number of workers. An error names the sample that caused it. Nothing is published unless as many
    samples came as `len(samples)` says. On a rank, it writes the whole dataset, unless you call `shard`.

    Args:
        samples: Gives what `TFRecordWriter.write` takes. A Hugging Face dataset will do, and so will a
            DataFrame, whose index is written too if it has a name.
        path: The file or fsspec URL, or the prefix of the shards' names.
        features: The spec that will read the records.
        num_shards: How many files to write. Their record counts differ by at most one. Samples that cannot
            be counted first are copied once more.
        max_shard_bytes: In place of `num_shards`: the most that a file holds before compression.
        compression: "gzip" or "zlib".
        num_workers: How many processes fetch and encode the samples of a map-style dataset.
        storage_options: Passed to fsspec, for a URL.

    Example:
        >>> squares = [{"n": n, "square": n * n} for n in range(100)]
        >>> paths = ttr.write_dataset(squares, "squares/train", num_shards=4)
        >>> len(paths), ttr.TFRecordDataset(paths).num_records
        (4, 100)
    """
    if num_shards is not None and (operator.index(num_shards) < 1 or max_shard_bytes is not None):
        raise ValueError("pass num_shards, of at least 1, or max_shard_bytes, but not both")
    if operator.index(num_workers) < 0:
        raise ValueError(f"num_workers must not be negative, found {num_workers}")
    if isinstance(samples, Mapping | str | bytes):
        raise TypeError(f"expected samples, found a {type(samples).__name__}; of several splits, pass one")
    if features is None and _is_batched(samples):
        raise ValueError(
            "expected samples, found batches, each of which would become one flat record; "
            "pass the dataset without batching, or features that describe a batch"
        )
    warn_of_unused_options(storage_options, path)
    encoder, rows = Encoder(features), _Rows(samples, features) if _is_map_style(samples) else None
    if num_workers and rows is None:
        warn("num_workers has no effect on samples that can only be read in order", stacklevel=2)
    shard_bytes = sys.maxsize if num_shards else max_shard_bytes
    writer = ShardWriter(os.fsdecode(path), compression, shard_bytes, storage_options)
    with ExitStack() as stack:
        stack.callback(writer.discard)
        stack.enter_context(_on_ranks(samples))
        count = _stated_count(samples)
        source = _in_order(samples, encoder) if rows is None else _by_index(rows, encoder, num_workers)
        frames: Iterator[bytes] = stack.enter_context(closing(source))
        if num_shards and count is None:
            count, frames = _counted(frames, writer.scratch_name())
        written = 0
        for number, span in enumerate(shard_spans(count or 0, num_shards or 1), 1):
            is_last = number == (num_shards or 1)
            for framed in frames if is_last else islice(frames, len(span)):
                writer.write(framed)
                written += 1
            if not is_last:
                writer.next_shard()
        if count not in (None, written):
            raise ValueError(
                f"expected the {count:,} samples that len() promised, found {written:,}, so nothing was "
                "written. A stray StopIteration ends a loop early; if that len is only an estimate, "
                "pass (sample for sample in samples)"
            )
        return writer.commit()


class _Rows:
    """The samples of a map-style dataset, by position. A DataLoader's workers index it by runs of them."""

    def __init__(self, samples: Any, features: Features | None) -> None:
        if is_instance(samples, "pandas", "DataFrame"):
            samples = _with_index(samples, features)
        self.count, self._samples, self._features = len(samples), samples, features

    def __getitem__(self, task: tuple[range, dict[str, Kind]]) -> tuple[Any, ...]:
        """The run, its frames and what encoding taught; or only the run, for the main process to explain."""
        run, kinds = task
        encoder = Encoder(self._features, kinds)
        with suppress(FeatureError):
            return run, self.framed(run, encoder), encoder.learned()
        return (run,)

    def framed(self, run: range, encoder: Encoder) -> list[bytes]:
        """Each sample is encoded before the next is fetched, since the two may share a buffer."""
        return [
            encoder.framed(sample, number) for number, sample in zip(run, self._fetched(run), strict=True)
        ]

    def _fetched(self, run: range) -> Iterator[object]:
        samples = self._samples
        if is_instance(samples, "pandas", "DataFrame"):
            yield from _rows_of(samples.iloc[run.start : run.stop], self._features)
        elif is_instance(samples, "pandas", "Series"):
            yield from samples.iloc[run.start : run.stop]
        elif _fetches_runs(samples):
            yield from samples.__getitems__(list(run))
        else:
            for number in run:
                try:
                    sample = samples[number]
                except StopIteration as error:  # A loop would take it for the end of the samples.
                    raise RuntimeError(f"sample {number}: __getitem__ raised StopIteration") from error
                except Exception as error:
                    error.add_note(f"While fetching sample {number}")
                    raise
                yield sample


def _on_ranks(samples: object) -> AbstractContextManager[None]:
    """A dataset is written whole. A generator that reads one may instead be making a rank's predictions."""
    if "torch" not in sys.modules:
        return nullcontext()
    from .._adapters import ranks

    if not isinstance(samples, Iterator):
        return ranks.whole_datasets()
    return ranks.automatic_split_refused(
        "the generator given to write_dataset reads a dataset that splits itself over ranks, which could "
        "mean two things: read dataset.shard(0, 1) to write every record, or dataset.shard() to write this "
        "rank's share. list(generator) writes the share too"
    )


def _is_map_style(samples: object) -> bool:
    if is_instance(samples, "torch.utils.data", "IterableDataset") or _skips(samples):
        return False
    return hasattr(type(samples), "__len__") and hasattr(type(samples), "__getitem__")


def _skips(samples: Any) -> bool:
    """Whether it is ours and passes over bad records. By index, it would repeat a good one in their place."""
    return is_instance(samples, _OUR_DATASETS, "MapDataset") and bool(samples._plan.source.skip_counters)


def _is_batched(samples: Any) -> bool:
    if is_instance(samples, _OUR_DATASETS, "IterableDataset"):
        return bool(samples._plan.batching)
    if not is_instance(samples, "torch.utils.data", "DataLoader"):
        return False
    if samples.batch_size is None:
        return samples.batch_sampler is not None or _is_batched(samples.dataset)
    return samples.batch_size > 1


def _fetches_runs(samples: Any) -> bool:
    """Whether `__getitems__` surely gives what `__getitem__` does. A wrapper may forward only the former."""
    kind = f"{type(samples).__module__}.{type(samples).__name__}"
    if kind == "torch.utils.data.dataset.Subset":
        return _fetches_runs(samples.dataset)
    if kind == "datasets.arrow_dataset.Dataset":
        return samples.format["type"] is None  # Formats and transforms pad and convert by the batch.
    return is_instance(samples, _OUR_DATASETS, "MapDataset")


def _stated_count(samples: object) -> int | None:
    """An iterator's `len` may be that of what it has already given."""
    if isinstance(samples, Sized) and not isinstance(samples, Iterator) and not _skips(samples):
        with suppress(TypeError, NotImplementedError):  # Many datasets have the method but no length.
            return len(samples)
    return None


def _with_index(table: Any, features: Features | None) -> Any:
    """A DataFrame with the named levels of its index as columns, as far as the spec has them."""
    if not table.columns.is_unique:
        raise ValueError(f"expected columns with distinct names, found {list(table.columns)}")
    for level, name in enumerate(table.index.names if features is None else ()):
        values = table.index.get_level_values(level)
        if name in table.columns and name is not None:
            is_lost = values.tolist() != table[name].tolist()
        else:
            is_lost = name is None and len(values) > 0 and values.dtype.kind not in "iu"
        if is_lost:
            raise ValueError(
                "the DataFrame's index would be lost, since it has no name of its own; keep it with "
                'table.rename_axis("name"), or drop it with table.reset_index(drop=True)'
            )
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    wanted = [name for name in named if features is None or name in features]
    return table.reset_index(wanted) if wanted else table


def _rows_of(table: Any, features: Features | None) -> Iterator[dict[str, object]]:
    """Each value has its column's type. NaN is a missing value, unless the field is one of floats."""
    columns = {}
    for name, column in table.items():
        spec_dtype = getattr((features or {}).get(name), "dtype", None) or "float"
        columns[name] = values = column.tolist()
        if not (str(column.dtype).startswith("float") and "float" in spec_dtype):
            for row in column.isna().to_numpy().nonzero()[0]:
                values[row] = None
    return (dict(zip(columns, row)) for row in zip(*columns.values()))


def _in_order(samples: Iterable[object], encoder: Encoder) -> Generator[bytes, None, None]:
    if type(samples) is map:  # It would take a StopIteration in its function for the end of the samples.
        function, *inputs = cast(tuple, samples.__reduce__()[1])
        samples = (function(*arguments) for arguments in zip(*inputs))
    for number, sample in enumerate(samples):
        yield encoder.framed(sample, number)


def _by_index(rows: _Rows, encoder: Encoder, workers: int) -> Generator[bytes, None, None]:
    length = 1

    def runs() -> Iterator[range]:
        """They grow once the samples are known to be small, and shrink so that the workers end together."""
        start = 0
        while start < rows.count:
            run = range(start, start + max(1, min(length, (rows.count - start) // (4 * max(1, workers)))))
            start = run.stop
            yield run

    results: Iterable[tuple[Any, ...]] = ((run,) for run in runs())
    if workers:
        from torch.utils.data import DataLoader

        tasks = ((run, dict(encoder.kinds)) for run in runs())
        results = DataLoader(rows, None, sampler=tasks, num_workers=workers, collate_fn=tuple)  # type: ignore[arg-type]
    for run, *done in results:
        # A worker does not know the kinds that the runs just before its own have given to new keys.
        frames = done[0] if done and encoder.adopt(*done[1]) else rows.framed(run, encoder)
        length = min(_LONGEST_RUN, 4 * len(frames), _RUN_BYTES * len(frames) // sum(map(len, frames)))
        yield from frames


def _counted(frames: Iterable[bytes], path: str) -> tuple[int, Iterator[bytes]]:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
        count = sum(1 for _ in map(stream.write, frames))
    return count, map(frame, read_records(path))
