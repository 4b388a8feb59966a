"""Writes a whole dataset, with its samples encoded in worker processes."""

import io
import operator
import os
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any

from .._base.faults import warn
from .._formats.tfrecord.framing import frame
from .._formats.tfrecord.sequential import read_records
from .._schema.encode import encoder_for
from .._schema.spec import Features
from .._storage.names import is_url, local_path
from .._storage.paths import PathLike, StorageOptions, warn_of_unused_options
from .._writing.shards import ShardWriter
from .._writing.writer import frame_of_record
from ..errors import FeatureError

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
    any number of workers. An error names the sample that caused it.

    Args:
        samples: Gives what `TFRecordWriter.write` takes, or tuples with a value for each of `features`.
            A Hugging Face dataset will do. Without `features`, PIL images are stored as PNG.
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
    warn_of_unused_options(storage_options, path)
    encoder, count = _Encoder(samples, features), len(samples) if _is_map_style(samples) else None
    if num_workers and count is None:
        warn("num_workers has no effect on an iterable, which only one process can read", stacklevel=2)
    path = os.fsdecode(path)
    writer = ShardWriter(path, compression, sys.maxsize if num_shards else max_shard_bytes, storage_options)
    with ExitStack() as stack:
        stack.callback(writer.discard)
        frames: Iterator[bytes] = stack.enter_context(closing(_frames(encoder, count, num_workers)))
        if num_shards and count is None:
            beside = None if is_url(path) else os.path.dirname(os.path.abspath(local_path(path)))
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".torch_tfrecord-", dir=beside))
            count, frames = _counted(frames, os.path.join(folder, "records"))
        for size in _shard_sizes(count or 0, num_shards or 1)[:-1]:
            for framed in islice(frames, size):
                writer.write(framed)
            writer.next_shard()
        for framed in frames:
            writer.write(framed)
        return writer.commit()


class _Encoder:
    """Indexed by a range of samples, so that a DataLoader's workers can call it."""

    def __init__(self, samples: Any, features: Features | None) -> None:
        self.samples, self._features = samples, features
        self._encode = encoder_for(features)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Encoder, (self.samples, self._features)

    def __getitem__(self, run: range) -> list[bytes]:
        many = getattr(self.samples, "__getitems__", None)
        return list(map(self.framed, run, many(list(run)) if many else map(self.samples.__getitem__, run)))

    def framed(self, number: int, sample: Any) -> bytes:
        try:
            if isinstance(sample, tuple | list):
                if not self._features or len(sample) != len(self._features):
                    raise TypeError(
                        f"a tuple of {len(sample)} values needs features that name as many fields"
                    )
                sample = dict(zip(self._features, sample))
            elif self._features is None:
                sample = _with_encoded_images(sample)
            return frame_of_record(sample, self._encode)
        except (FeatureError, TypeError) as error:
            raise type(error)(f"sample {number}: {error}") from None


def _with_encoded_images(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_encoded_images(child) for name, child in value.items()}
    if isinstance(value, list) and value and hasattr(value[0], "getbands"):
        return list(map(_with_encoded_images, value))
    if not hasattr(value, "getbands"):
        return value
    # In its own mode where PNG has that, since a palette's indices may be labels.
    image = value.convert("RGB") if value.mode in ("CMYK", "YCbCr") else value
    image.save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def _is_map_style(samples: Any) -> bool:
    torch_data = sys.modules.get("torch.utils.data")
    is_stream = torch_data is not None and isinstance(samples, torch_data.IterableDataset)
    return hasattr(samples, "__len__") and hasattr(samples, "__getitem__") and not is_stream


def _frames(encoder: _Encoder, count: int | None, workers: int) -> Generator[bytes, None, None]:
    if count is None:
        yield from (encoder.framed(number, sample) for number, sample in enumerate(encoder.samples))
        return
    length = 1

    def runs() -> Iterator[range]:
        """They grow once the samples are known to be small, and shrink so that the workers end together."""
        start = 0
        while start < count:
            run = range(start, start + max(1, min(length, (count - start) // (4 * max(1, workers)))))
            start = run.stop
            yield run

    results: Iterable[list[bytes]] = map(encoder.__getitem__, runs())
    if workers:
        from torch.utils.data import DataLoader

        results = DataLoader(encoder, None, sampler=runs(), num_workers=workers, collate_fn=list)  # type: ignore[arg-type]
    for frames in results:
        length = min(_LONGEST_RUN, 4 * len(frames), _RUN_BYTES * len(frames) // sum(map(len, frames)))
        yield from frames


def _counted(frames: Iterable[bytes], path: str) -> tuple[int, Iterator[bytes]]:
    with open(path, "wb") as stream:
        count = sum(1 for _ in map(stream.write, frames))
    return count, map(frame, read_records(path))


def _shard_sizes(count: int, shards: int) -> list[int]:
    return [count * (number + 1) // shards - count * number // shards for number in range(shards)]
