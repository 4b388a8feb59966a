"""Who is measured on what."""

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
    "added": Contender("Loader, actions from `with_columns`", "ours", {"added": True}),
    "cache": Contender("`cache`", "ours"),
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
    "tokeniser": Contender("The tokeniser alone", "tokeniser"),
    "hf": Contender("Hugging Face `datasets`", "hf_datasets"),
    "array-record": Contender("array-record and protobuf", "array_record"),
    "bare": Contender("Bare read", "bare", share=0.2),
}


@dataclass(frozen=True)
class Section:
    """One table: each of `ours` against the best of `peers`."""

    workloads: tuple[str, ...]
    ours: tuple[str, ...]
    peers: tuple[str, ...]
    also: tuple[str, ...] = ()  # Shown, but not compared.
    details: tuple[str, ...] = ()  # Keys of `report.DETAILS`, each shown for every contender.
    charted: bool = False

    @property
    def contenders(self) -> tuple[str, ...]:
        return self.ours + self.peers + self.also


_LOADER, _BOTH = ("loader",), ("tf.data", "dali")
_PEERS = (*_BOTH, "tfrecord0", "tfrecord2")
_STOCK = ("small", "faces", "tabular", "tokens", "gzip", "jpeg")
_JPEGS = ("imagenet-75-first", "imagenet-75", "imagenet-95-first", "imagenet-95", "jpeg-32", "jpeg-64")
_SCANS = ("scan-ragged", "scan-windows", "scan-ragged-cold", "scan-windows-cold")
_WINDOW_DETAILS = ("first_batch", "peak_bytes", "read_per_sample")

SECTIONS = {
    "basic": Section((*_STOCK, "cifar"), _LOADER, _PEERS, ("bare",), ("peak_bytes",), charted=True),
    "real": Section(("shards", "strings", "png", "ragged", "sequence", "busy"), _LOADER, _BOTH, charted=True),
    "imagenet": Section(("imagenet",), ("loader", "fast"), _BOTH, charted=True),
    "jpegs": Section(_JPEGS, _LOADER, _BOTH),
    "cold": Section(("cold", "cold-small", "cold-faces"), _LOADER, _BOTH, ("bare",), charted=True),
    "oversize": Section(("oversize",), ("loader", "buffer"), _BOTH, charted=True),
    "functions": Section(("map", "filter"), _LOADER, ("tf.data",), charted=True),
    "batch-functions": Section(("map", "filter"), ("whole",), ("tf.batched",)),
    "wide": Section(("wide",), ("filtered",), _LOADER),
    "pack": Section(("pack",), ("loader", "concat"), ("tf.data", "grain"), (), ("padding",), charted=True),
    "buckets": Section(("buckets",), _LOADER, ("tf.data",), details=("padding", "fullness"), charted=True),
    "windows": Section(("windows",), _LOADER, ("tf.data",), details=_WINDOW_DETAILS, charted=True),
    "added": Section(("windows",), ("added",), _LOADER),
    "scan": Section(_SCANS, ("scan",), ("bare",)),
    "corpus": Section(("corpus",), ("loader", "concat"), (), details=("private_bytes",)),
    "tokenise": Section(("tokenise",), ("cache",), ("hf",)),
    "tokeniser": Section(("tokenise",), ("cache",), ("tokeniser",)),
    "cache-memory": Section(("tokenise", "tokenise-10x"), ("cache",), (), details=("peak_bytes",)),
    "reopen": Section(("reopen",), ("cache",), ()),
    "vision": Section(("detection", "segmentation", "clips"), _LOADER, _BOTH, charted=True),
    "views": Section(("views",), _LOADER, ("pillow", *_BOTH), charted=True),
    "augment": Section(("randaugment", "two-views"), _LOADER, _BOTH, ("in-map",), charted=True),
    "arrayrecord": Section(("arrayrecord",), _LOADER, ("array-record",), charted=True),
    "stock0": Section(_STOCK, ("stock0",), ("tfrecord0",)),
    "stock2": Section(_STOCK, ("stock2",), ("tfrecord2",)),
    "batched": Section(("small", "tabular", "tokens", "cifar"), ("batched",), _BOTH),
    "portable": Section((*_STOCK, "cifar"), ("portable",), ("tfrecord0",), ("tfrecord2",)),
    "write": Section(("write-small", "write-tabular"), ("write-spec", "write-plain"), ("write-tf",)),
    "write-dataset": Section(("write-png",), ("write-two",), ("write-one",)),
    "threads": Section(tuple(MANY_THREADS), _LOADER, ()),
    "startup": Section(("startup",), ("loader", "unindexed"), (), (*_BOTH, "tfrecord0")),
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
