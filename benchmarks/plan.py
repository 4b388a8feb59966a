"""Who is measured on what, and the targets."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from .workloads import MANY_THREADS, WORKLOADS


@dataclass(frozen=True)
class Contender:
    title: str
    library: str  # A module of `contenders`.
    settings: dict[str, Any] = field(default_factory=dict)
    cannot: dict[str, str] = field(default_factory=dict)  # The reason, by workload.
    share: float = 1  # Of the usual time. Those outside the headline figures get less, to keep a run short.
    engine: str = "native"


_NO_CIFAR = {"cifar": "no reader"}
_DALI_CANNOT = {
    **dict.fromkeys(("cifar", "sequence", "clips"), "no reader"),
    "gzip": "no gzip",
    "strings": "no hashing",
}

CONTENDERS = {
    "loader": Contender("Loader", "ours"),
    "baseline": Contender("Baseline", "ours"),
    "fast": Contender("Loader, `fast=True`", "ours", {"fast": True}),
    "buffer": Contender("Loader, `shuffle(10_000)`", "ours", {"buffer": 10_000}),
    "filtered": Contender("Loader with a filter", "ours", {"filtered": True}),
    "concat": Contender('Loader, `"concat"`', "ours", {"method": "concat"}),
    "whole": Contender("Loader, on whole batches", "ours", {"per_sample": False}, share=0.6),
    "in-map": Contender("Loader, Pillow in a `map`", "ours", {"in_map": True}),
    "scan": Contender("`lengths`", "ours"),
    "portable": Contender("Portable engine", "ours", share=0.5, engine="portable"),
    "unindexed": Contender("Loader, no cached index", "ours"),
    "batched": Contender("`DataLoader(ds.batch(n))`", "ours", {"form": "batched"}, share=0.4),
    "stock0": Contender("DataLoader, 0 workers", "ours", {"form": "stock", "workers": 0}, share=0.4),
    "stock2": Contender("DataLoader, 2 workers", "ours", {"form": "stock", "workers": 2}, share=0.6),
    "write-spec": Contender("`TFRecordWriter` with a spec", "ours", {"spec": True}, share=0.4),
    "write-plain": Contender("`TFRecordWriter` without", "ours", {"spec": False}, share=0.4),
    "write-one": Contender("One `TFRecordWriter`", "ours", {"workers": 0}),
    "write-two": Contender("`write_dataset`, 2 workers", "ours", {"workers": 2}),
    "write-tf": Contender("`tf.io.TFRecordWriter`", "tf_data", share=0.4),
    "tf.data": Contender("tf.data", "tf_data"),
    "tf.batched": Contender("tf.data, on whole batches", "tf_data", {"per_sample": False}, share=0.6),
    "dali": Contender("DALI", "dali", cannot=_DALI_CANNOT),
    "tfrecord0": Contender("tfrecord, 0 workers", "pypi_tfrecord", {"workers": 0}, _NO_CIFAR, share=0.4),
    "tfrecord2": Contender("tfrecord, 2 workers", "pypi_tfrecord", {"workers": 2}, _NO_CIFAR, share=0.6),
    "pillow": Contender("Pillow, 2 workers", "pypi_tfrecord", {"workers": 2}),
    "grain": Contender("Grain, first fit", "grain"),
    "array-record": Contender("array-record and protobuf", "array_record"),
    "bare": Contender("Bare read", "bare", share=0.2),
}


@dataclass(frozen=True)
class Section:
    """One table: each of `ours` against the best of `peers`."""

    workloads: dict[
        str, float | tuple[float | None, ...] | None
    ]  # The target for all of `ours`, or for each.
    ours: tuple[str, ...]
    peers: tuple[str, ...]
    also: tuple[str, ...] = ()  # Shown, but not compared.
    details: tuple[str, ...] = ()  # Keys of `report.DETAILS`, each shown for every contender.
    charted: bool = False
    rivals: tuple[str, ...] = ()  # Peers that the target does not name. The chart counts them.

    @property
    def contenders(self) -> tuple[str, ...]:
        return self.ours + self.peers + self.rivals + self.also

    def target(self, workload: str, ours: str) -> float | None:
        targets = self.workloads[workload]
        return targets[self.ours.index(ours)] if isinstance(targets, tuple) else targets


_LOADER, _BOTH = ("loader",), ("tf.data", "dali")
_PEERS = (*_BOTH, "tfrecord0", "tfrecord2")
_STOCK = {"small": 2, "faces": 1, "tabular": 2, "tokens": 2, "gzip": 1, "jpeg": 1}

SECTIONS = {
    "basic": Section(
        {"small": 4, "faces": 2.5, "tabular": 6, "tokens": 4, "cifar": 7, "gzip": 2, "jpeg": 1.5},
        _LOADER,
        _PEERS,
        ("bare",),
        ("peak_bytes",),
        charted=True,
    ),
    "real": Section(
        {"shards": 4, "strings": 3, "png": 3, "ragged": 3, "sequence": 4, "busy": 1.6},
        _LOADER,
        _BOTH,
        charted=True,
    ),
    "imagenet": Section({"imagenet": (2.5, 3)}, ("loader", "fast"), _BOTH, charted=True),
    "jpegs": Section(
        dict.fromkeys(
            ("imagenet-75-first", "imagenet-75", "imagenet-95-first", "imagenet-95", "jpeg-32", "jpeg-64")
        ),
        _LOADER,
        _BOTH,
    ),
    "cold": Section(
        {"cold": 2, "cold-small": None, "cold-faces": None}, _LOADER, _BOTH, ("bare",), charted=True
    ),
    "oversize": Section({"oversize": (None, 1)}, ("loader", "buffer"), _BOTH, charted=True),
    "functions": Section({"map": 3, "filter": 4}, _LOADER, ("tf.data",), charted=True),
    "batch-functions": Section(dict.fromkeys(("map", "filter")), ("whole",), ("tf.batched",)),
    "wide": Section({"wide": 0.1}, ("filtered",), _LOADER),
    "pack": Section({"pack": 3}, ("loader", "concat"), ("tf.data",), ("grain",), ("padding",), charted=True),
    "buckets": Section({"buckets": 20}, _LOADER, ("tf.data",), details=("padding", "fullness"), charted=True),
    "windows": Section(
        {"windows": 1.3},
        _LOADER,
        ("tf.data",),
        details=("first_batch", "peak_bytes", "read_per_sample"),
        charted=True,
    ),
    "scan": Section(
        dict.fromkeys(("scan-ragged", "scan-windows", "scan-ragged-cold", "scan-windows-cold"), 0.5),
        ("scan",),
        ("bare",),
    ),
    "corpus": Section({"corpus": None}, ("loader", "concat"), (), details=("private_bytes",)),
    "vision": Section({"detection": 2, "segmentation": 2, "clips": 1.5}, _LOADER, _BOTH, charted=True),
    "views": Section({"views": 3}, _LOADER, ("pillow",), charted=True, rivals=_BOTH),
    "augment": Section(
        dict.fromkeys(("randaugment", "two-views")), _LOADER, _BOTH, ("in-map",), charted=True
    ),
    "arrayrecord": Section({"arrayrecord": 3}, _LOADER, ("array-record",), charted=True),
    "stock0": Section(_STOCK, ("stock0",), ("tfrecord0",)),
    "stock2": Section(_STOCK, ("stock2",), ("tfrecord2",)),
    "batched": Section(dict.fromkeys(("small", "tabular", "tokens", "cifar"), 1), ("batched",), _BOTH),
    "portable": Section(
        dict.fromkeys(_STOCK, 1) | {"cifar": None}, ("portable",), ("tfrecord0",), ("tfrecord2",)
    ),
    "write": Section({"write-small": 3, "write-tabular": 3}, ("write-spec", "write-plain"), ("write-tf",)),
    "write-dataset": Section({"write-png": 1.7}, ("write-two",), ("write-one",)),
    "threads": Section(dict.fromkeys(MANY_THREADS), _LOADER, ()),
    "startup": Section({"startup": None}, ("loader", "unindexed"), (), (*_BOTH, "tfrecord0")),
}


def measurements(
    sections: Collection[str], workloads: Collection[str], contenders: Collection[str]
) -> list[tuple[str, str]]:
    """Each (workload, contender) that the sections need, once. "baseline" goes wherever "loader" does."""
    wanted = (
        (workload, contender)
        for workload in workloads
        for name, section in SECTIONS.items()
        if name in sections and workload in section.workloads
        for listed in section.contenders
        for contender in (("loader", "baseline") if listed == "loader" else (listed,))
        if contender in contenders
    )
    return list(dict.fromkeys(wanted))


assert {name for section in SECTIONS.values() for name in section.workloads} == set(WORKLOADS)
