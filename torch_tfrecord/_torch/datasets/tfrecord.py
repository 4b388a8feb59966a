"""TFRecord files as datasets."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ..._base.limits import DEFAULT_LIMITS, Limits
from ..._engine.plan.plan import Plan
from ..._engine.sources.decoders import ExampleDecoder, FunctionDecoder
from ..._engine.sources.stored import StoredSource
from ..._formats.opening import open_records
from ..._schema.spec import Features, leaves
from ..._storage.paths import Paths, StorageOptions, find_files, warn_of_unused_options
from .datasets import IterableDataset, MapDataset

if TYPE_CHECKING:
    from ..._storage.shard_cache import ShardCache

OnError = Literal["raise", "skip"]


def is_lenient(on_error: OnError) -> bool:
    if on_error not in ("raise", "skip"):
        raise ValueError(f'on_error must be "raise" or "skip", found {on_error!r}')
    return on_error == "skip"


class _FromFiles:
    def __init__(
        self,
        files: Paths,
        features: Features | Sequence[str] | None = None,
        *,
        parse: Callable[[bytes], object] | None = None,
        on_error: OnError = "raise",
        index: Paths | None = None,
        storage_options: StorageOptions = None,
        cache: "ShardCache | None" = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        warn_of_unused_options(storage_options, files, index)
        lenient = is_lenient(on_error)
        if parse is not None and features is not None:
            raise ValueError("pass features or parse, not both")
        if isinstance(features, Mapping):
            list(leaves(features))  # Reports a wrong spec before the files are indexed.
        elif features is not None:
            features = [features] if isinstance(features, str) else list(features)
        store = open_records(
            find_files(files, storage_options),
            limits,
            lenient=lenient,
            index=index,
            storage_options=storage_options,
            cache=cache,
        )
        decoder = (
            ExampleDecoder(store, features, lenient) if parse is None else FunctionDecoder(parse, lenient)
        )
        super().__init__(Plan.of(StoredSource(store, decoder, lenient=lenient)))  # type: ignore[call-arg]


class TFRecordDataset(_FromFiles, IterableDataset[Any]):
    """An iterable dataset of the records in TFRecord files. Both CRCs are checked on every read.

    The files are indexed here, so damaged framing is reported at once, and the index is cached. The
    dataset has `features`, the spec in use, and `files`, their names.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these. Compression is found from content.
        features: A dict of specs, which a sample then mirrors. A list of names infers the specs of those,
            and None infers all.
        parse: In place of `features`: makes a sample of a payload's bytes.
        on_error: "skip" passes over bad records with a warning, and counts them in `skipped`.
        index: Index files to use in place of a scan: one for each file, or the folder that holds them.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        cache: Keeps remote and compressed data on a local disk.
        limits: Sizes past which input is refused.

    Example:
        >>> dataset = ttr.TFRecordDataset("data.tfrecord", {"label": ttr.FixedLenFeature((), "int64")})
        >>> next(iter(dataset.batch(4)))
        {'label': tensor([0, 1, 2, 3])}
    """


class TFRecordMapDataset(_FromFiles, MapDataset[Any]):
    """Like `TFRecordDataset`, with a length and indices, for samplers. It is fastest on local plain files.

    Args:
        files: A path, folder, glob, `name@8`, URL, or a list of these. Compression is found from content.
        features: A dict of specs, which a sample then mirrors. A list of names infers the specs of those,
            and None infers all.
        parse: In place of `features`: makes a sample of a payload's bytes.
        on_error: "skip" passes over bad records with a warning, and counts them in `skipped`.
        index: Index files to use in place of a scan: one for each file, or the folder that holds them.
        storage_options: For the fsspec file system of a URL: credentials, an endpoint and the like.
        cache: Keeps remote and compressed data on a local disk.
        limits: Sizes past which input is refused.

    Example:
        >>> dataset = ttr.TFRecordMapDataset("data.tfrecord", ["word"])
        >>> len(dataset), dataset[42]
        (100, {'word': b'w2'})
    """
