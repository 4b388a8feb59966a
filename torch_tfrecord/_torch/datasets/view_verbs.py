"""The methods that look at whole fields, or make samples that are not one record each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Batching
from ..._order.buckets import BatchLimits
from ..._order.order import Order
from ..._schema.spec import FeatureChoice, Features
from ..._storage.paths import PathLike, StorageOptions
from ..._views.added_columns import AddedColumns, HeldColumns
from ..._views.columns import given_column, published, row_count
from ..._views.packs import Packs
from ..._views.view import View
from ..._views.whole_fields import buckets_of, column_of, lengths_of, records_of, records_plan
from ..._views.windows import Windows
from .verbs import Changed, Same, Sample, Verbs

if TYPE_CHECKING:
    from .datasets import IterableDataset, MapDataset

Offsets = Iterable[int] | int | Literal["first", "last", "future"] | None


class ViewVerbs(Verbs[Sample, Same, Changed]):
    """Each follows a source, `select`, `take`, `skip`, `split`, `concatenate` or a last `shuffle`."""

    def column(self, name: str | int) -> Any:
        """A field's values: a NumPy array with a row for each record, or a `Ragged` for a sequence.

        It is whole and the same on every rank, in unshuffled order, so it lines up with `select` and with
        samplers. It holds what is stored, whatever a `map` makes of that. Text is held as its bytes, and
        acts as a read-only array of objects. The first call scans the files, and later ones use the cache.
        With `on_error="skip"`, a bad record has a row of zeros, or an empty one.

        Args:
            name: A field, as "a/b" if it is nested, or a stored feature that the spec leaves out. For samples
                that are tuples it is a position, and for CIFAR it is "label".

        Example:
            >>> dataset = ttr.TFRecordDataset("data.tfrecord")
            >>> dataset.select(dataset.column("label") == 3).num_records
            10
        """
        return published(column_of(records_plan(self._current_plan(), "column", after_map=True), name))

    def lengths(self, name: str | int) -> np.ndarray:
        """The number of items in a field, for each record: its values, steps, frames or audio samples.

        For one string it is the bytes. It lines up with `column`, and comes from the same scan.

        Args:
            name: As for `column`.

        Example:
            >>> ttr.TFRecordDataset("data.tfrecord").take(3).lengths("tokens")
            array([1, 2, 3])
        """
        return lengths_of(self._current_plan(), name)

    def with_features(self, features: FeatureChoice) -> Changed:
        """The same records under another spec, such as a validation part without random crops.

        Args:
            features: Whatever `features=` takes where this dataset was opened.

        Example:
            >>> train, validation = ttr.TFRecordDataset("data.tfrecord").split([0.9, 0.1])
            >>> list(next(iter(validation.with_features(["label"]))))
            ['label']
        """
        records_plan(plan := self._current_plan(), "with_features")
        return self._same_kind(replace(plan, source=plan.source.with_features(features)))

    def with_columns(self, columns: Any) -> Changed:
        """The same records with more fields, or with others in the place of stored ones. No file is written.

        Views, `column` and `split` treat the new fields as stored ones, and a state notices other values.

        Args:
            columns: A dict from a name to an array, `Ragged` or list with a row for each record, lined up as
                `column` is. The values are copied, and workers map large ones. A name such as "steps/target"
                goes into that group. Or a map-style dataset of as many dicts, such as a `cache`.

        Example:
            >>> dataset = ttr.TFRecordMapDataset("data.tfrecord", ["id"])
            >>> dataset.with_columns({"weight": 1 / (1 + dataset.column("label"))})[3]
            {'id': tensor(3), 'weight': tensor(0.2500, dtype=torch.float64)}
        """
        from .datasets import plan_of

        order = records_plan(plan := self._current_plan(), "with_columns").order
        if hasattr(columns, "keys"):  # A pandas table too.
            given = {name: given_column(name, value) for name, value in _flat(columns)}
            added = Plan.of(HeldColumns(given, order.size))
            counts = {repr(name): row_count(column) for name, column in given.items()}
        elif isinstance(columns, Verbs) or (
            hasattr(columns, "__getitem__") and not hasattr(columns, "__array__")
        ):
            added = plan_of(columns)
            if not added.is_plain or added.is_shuffled or added.shard:
                raise ValueError(
                    "with_columns needs a row for each record; pass the dataset before shuffle or batch"
                )
            counts = {"the dataset": added.order.size}
        else:
            raise TypeError(
                f"with_columns takes a dataset, or maps names to arrays; found {type(columns).__name__}"
            )
        for name, count in counts.items():
            if count != order.size:
                raise ValueError(
                    f"with_columns needs a row for each of {order.size:,} records, but {name} has {count:,}"
                )
        return self._same_kind(replace(plan, source=AddedColumns(plan.source, order, added)))

    def cache(
        self,
        path: PathLike,
        features: Features | None = None,
        *,
        num_workers: int = 0,
        executor: Executor | None = None,
        storage_options: StorageOptions = None,
    ) -> "MapDataset[Any]":
        """Runs the pipeline once, stores its samples, and gives a map-style dataset of them.

        It may follow `map`, `filter`, `flat_map`, a view or `batch`, whose batches are stored row by row.
        Samples keep their order, fields, dtypes and shapes. Python's ints become int64, and its floats
        float32. A pipeline that is endless, shuffled, mixed or random is refused.

        A later call computes only a few dozen samples, to compare them. It raises `ValueError` if the files,
        the selection or a function differ. After a kill it goes on from the shards that were finished. Ranks
        that call it together share the work, and each gets the whole dataset.

        Args:
            path: A folder or URL, for ordinary TFRecord shards and their receipt.
            features: Specs for the fields that are to be stored otherwise, such as
                `RawFeature((-1,), "uint16")` for tokens.
            num_workers: How many processes compute shards.
            executor: In place of `num_workers`: any `concurrent.futures` executor, such as a Dask client's.
            storage_options: Passed to fsspec, for a URL.

        Example:
            >>> words = ttr.TFRecordDataset("data.tfrecord").batch(50)
            >>> letters = words.map(lambda batch: {"ids": list(map(list, batch["word"]))}).cache("letters")
            >>> len(letters), letters[1], len(letters.pack({"ids": 8}))
            (100, {'ids': tensor([119,  49])}, 25)
        """
        from ..cache import cached
        from .datasets import MapDataset

        return MapDataset(
            cached(self._current_plan(), path, features, num_workers, executor, storage_options)
        )

    def windows(
        self,
        offsets: Mapping[str, Offsets],
        *,
        stride: int = 1,
        edges: Literal["repeat", "zero", "drop", "loop"] = "repeat",
        where: Any = None,
        per_record: int | None = None,
        pick: Literal["random", "even"] = "random",
        step: str | None = None,
    ) -> Changed:
        """A sample for each step `t` of each record, with the items around that step.

        Windowed fields must be equally long within a record. Other sequences in a named field's top-level
        group take offset 0, and the remaining fields come whole. Only the frames that a sample holds are
        decoded. They share one crop, and each sample has its own.

        On local plain files, `shuffle()` permutes all windows and a sample reads only the bytes it needs.
        On others a record is read once and held encoded. `shuffle(n)` mixes the windows of `n` records.

        Args:
            offsets: For a field or a group, a list of offsets: it becomes its items at `t + offset`. The
                longest matching name wins. An int gives one item with no time axis, and so do "first", "last"
                and "future", which is a random step after `t`, or the last. None keeps a field whole.
            stride: `t` runs over `range(0, steps, stride)`.
            edges: Past either end, "repeat" gives the edge item and "zero" zeros; `sample["is_pad"][name]`
                marks those places for each name that has a list. "drop" keeps only the `t` whose window fits.
                So does "loop", but a record with no such `t` gives one window, looped from its first item.
            where: A bool for each step, aligned with `column(...).values`. Only those `t` are kept.
            per_record: Takes this many windows from each record that has any, without replacement until they
                run out. The draw changes with the epoch and the shuffle's seed, as crops do.
            pick: With `per_record`, "even" takes the centres of that many equal parts instead.
            step: The name of a field to add, which gets `t`.

        Example:
            >>> features = {"x": ttr.VarLenFeature("int64")}
            >>> with ttr.TFRecordWriter("episodes", features) as writer:
            ...     writer.write({"x": [10, 11, 12]})
            >>> batch = next(iter(ttr.TFRecordDataset("episodes", features).windows({"x": [-1, 0]}).batch(3)))
            >>> batch["x"].tolist(), batch["is_pad"]["x"][0].tolist()
            ([[10, 10], [10, 11], [11, 12]], [True, False])
        """
        records = records_plan(plan := self._current_plan(), "windows")
        view = Windows(
            records_of(records),
            records.order,
            offsets,
            stride=stride,
            edges=edges,
            where=where,
            per_record=per_record,
            pick=pick,
            step=step,
        )
        return self._same_kind(_viewing(plan, view, view.order.then(view.draw) if view.draw else view.order))

    def pack(
        self,
        lengths: Mapping[str, int],
        *,
        method: Literal["fit", "concat"] = "fit",
        overflow: Literal["raise", "split", "truncate", "drop"] = "raise",
        separator: Any = None,
        first: Any = None,
        pad: Any = None,
        seed: int | None = 0,
    ) -> Changed:
        """Samples of a fixed length that each hold several records.

        For a field `x` a sample has `x`, `x_segment_ids` (1, 2, ... and 0 in the padding) and `x_positions`
        (from 0 in each segment, and again in the padding). Empty records are left out. Which records share a
        pack is the same in every epoch, and on compressed and remote files they are neighbours.

        `separator`, `first` and `pad` may be dicts by field, and with several fields they must be. Two fields
        with one length in `lengths` that are equally long in nine records of ten must be so in all.

        Args:
            lengths: The length of each field to pack. Other fields are not read.
            method: "fit" keeps records whole, by best fit within groups of 65,536. "concat" joins them end to
                end and cuts anywhere, so only the last pack is padded. Cutting, here and with "split", needs
                equally long fields and cuts them together.
            overflow: What "fit" does with a record that is too long, counting its separator. "truncate"
                leaves out a record of which it would keep only ignored labels, since that one's loss is NaN.
            separator: Appended to each record.
            first: Overwrites each segment's first item. `{"labels": -100}` keeps a document from being
                predicted from the one before it.
            pad: Fills the rest of a pack. By default it is `first` where that is negative, and otherwise 0.
            seed: Decides which records share a pack. None takes them in file order.

        Example:
            >>> features = {"x": ttr.VarLenFeature("int64")}
            >>> with ttr.TFRecordWriter("documents", features) as writer:
            ...     for document in [1, 2, 3], [4, 5, 6, 7], [8]:
            ...         writer.write({"x": document})
            >>> packs = ttr.TFRecordDataset("documents", features).pack({"x": 5}, seed=None)
            >>> [(pack["x"].tolist(), pack["x_segment_ids"].tolist()) for pack in packs]
            [([1, 2, 3, 0, 0], [1, 1, 1, 0, 0]), ([4, 5, 6, 7, 8], [1, 1, 1, 1, 2])]
        """
        constants = {"pad": pad, "separator": separator, "first": first}
        records = records_plan(plan := self._current_plan(), "pack")
        view = Packs(records_of(records), records.order, lengths, method, overflow, seed, constants)
        return self._same_kind(_viewing(plan, view, view.order))

    def batch_by_length(
        self,
        lengths: Any,
        *,
        budget: int | None = None,
        size: int | None = None,
        boundaries: Sequence[int] | None = None,
        collate_fn: Callable[[list[Any]], object] | None = None,
    ) -> "IterableDataset[Any]":
        """In place of `batch`: batches of records of like length, which need little padding.

        It may follow `shuffle` and `map`. A shuffle draws the batches anew in each epoch, and their number
        stays the same. Without one, the longest records come first. Batches are formed regardless of ranks,
        and the last ones are split until ranks have equal steps. On compressed and remote files, and after
        `shuffle(n)`, they form within fixed groups of neighbouring records.

        Args:
            lengths: A field's name, as for `lengths`, or an int for each record in unshuffled order.
            budget: The most that a batch's rows times its longest length may be. A longer record raises.
            size: The most rows in a batch. Give this, `budget` or both.
            boundaries: Inclusive upper lengths that no batch reaches across. By default they are chosen from
                the data, for about 5% of padding.
            collate_fn: As for `batch`.

        Example:
            >>> dataset = ttr.TFRecordDataset("data.tfrecord", {"tokens": ttr.VarLenFeature("int64", pad=0)})
            >>> [tuple(batch["tokens"].shape) for batch in dataset.batch_by_length("tokens", budget=99)]
            [(33, 3), (49, 2), (18, 1)]
        """
        limits, plan = BatchLimits.checked(budget, size, boundaries), self._current_plan()
        batches = buckets_of(plan, lengths, limits)
        mean_size = max(1, batches.records // max(1, batches.count))
        return self._iterable(plan.then(Batching(mean_size, False, collate_fn, batches)))


def _viewing(plan: Plan, view: View, order: Order) -> Plan:
    """A shuffle of the records becomes one of the view's samples."""
    return replace(plan, source=view, order=order).shuffled_like(plan, view.shuffle_window)


def _flat(columns: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name in columns:
        if isinstance(value := columns[name], Mapping):
            yield from _flat(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value
