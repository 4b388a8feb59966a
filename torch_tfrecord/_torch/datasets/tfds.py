"""A folder that TensorFlow Datasets prepared, as a dataset."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..._base.faults import warn
from ..._base.limits import DEFAULT_LIMITS, Limits
from ..._engine.plan.plan import Plan
from ..._engine.sources.decoders import TfdsDecoder
from ..._engine.sources.stored import StoredSource
from ..._formats.container import Container
from ..._formats.opening import open_counted
from ..._order.stages import Ranges
from ..._schema.tfds import Choice, ShardRun, open_folder, runs_of
from ..._storage.paths import PathLike, StorageOptions
from ...errors import CorruptRecordError
from .datasets import IterableDataset
from .tfrecord import OnError, is_lenient

if TYPE_CHECKING:
    from ..._storage.shard_cache import ShardCache


def load_tfds(
    folder: PathLike,
    split: str = "train",
    *,
    features: Choice = None,
    on_error: OnError = "raise",
    storage_options: StorageOptions = None,
    cache: "ShardCache | None" = None,
    limits: Limits = DEFAULT_LIMITS,
) -> IterableDataset[Any]:
    """An iterable dataset of nested dicts, as the folder's `features.json` describes them.

    It needs no TensorFlow. The dataset has `features` and `class_names`.

    Args:
        folder: The path or URL of one version, or of a parent with only one below it.
        split: As in TFDS: "train[:95%]", "train+val".
        features: A list reads only those names, or groups of them. A dict replaces the specs of those that
            it names, or with None leaves them out. A list may hold such dicts too.
        on_error: "skip" passes over bad records with a warning, and counts them in `skipped`.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        cache: Keeps remote and compressed data on a local disk.
        limits: Sizes past which input is refused.

    Example:
        >>> train = ttr.load_tfds("tensorflow_datasets/mnist", "train[:90%]")  # doctest: +SKIP
        >>> next(iter(train.batch(32)))["image"].shape  # doctest: +SKIP
        torch.Size([32, 1, 28, 28])
    """
    lenient = is_lenient(on_error)
    features = list(features) if isinstance(features, Iterator) else features
    opened = open_folder(folder, storage_options, limits)
    runs = runs_of(opened.splits, split)
    specs, class_names = opened.chosen_features(features), opened.chosen_class_names(features)

    # Only the shards that the slice touches need exist.
    sizes = {run.path: run.size for run in runs}
    files = opened.shards(sizes, storage_options)
    payload_bytes = sum(each.payload_bytes for each in opened.splits.values() if sizes.keys() & each.paths)
    store = open_counted(files, list(sizes.values()), payload_bytes, limits, lenient, cache)
    _check_counts(store, list(sizes.values()), lenient)

    source = StoredSource(store, TfdsDecoder(store, opened, specs, class_names), lenient=lenient)
    plan = Plan.of(source)
    starts, stops = _id_ranges(runs, {path: number for number, path in enumerate(sizes)}, store)
    if (starts, stops) != ([0], [store.count]):
        plan = replace(plan, order=plan.order.then(Ranges(starts, stops)))
    return IterableDataset(plan)


def _check_counts(store: Container, expected: list[int], lenient: bool) -> None:
    for file, count, found in zip(store.files, expected, store.counts):
        if count != found:
            message = f"{file.name}: expected {count:,} records, as dataset_info.json says; found {found:,}"
            if not lenient:
                raise CorruptRecordError(message)
            warn(f"{message}. Reading those that are there", stacklevel=3)


def _id_ranges(
    runs: list[ShardRun], numbers: dict[str, int], store: Container
) -> tuple[list[int], list[int]]:
    starts: list[int] = []
    stops: list[int] = []
    for run in runs:
        first, end = store.first_ids[numbers[run.path] : numbers[run.path] + 2].tolist()
        # A damaged shard has another count than it should. Slices must still part it without overlap.
        start, stop = min(first + run.start, end), end if run.stop == run.size else min(first + run.stop, end)
        if stops and stops[-1] == start:
            stops[-1] = stop
        else:
            starts.append(start)
            stops.append(stop)
    return starts, stops
