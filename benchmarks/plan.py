"""Who is measured on what, and the targets."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from .workloads import WORKLOADS


@dataclass(frozen=True)
class Contender:
    title: str
    library: str  # A module of `contenders`.
    settings: dict[str, Any] = field(default_factory=dict)
    cannot: dict[str, str] = field(default_factory=dict)  # The reason, by workload.


_NO_CIFAR = {"cifar": "no reader"}

CONTENDERS = {
    "loader": Contender("Loader", "ours"),
    "portable": Contender("Loader, portable engine", "ours", {"engine": "portable"}),
    "unindexed": Contender("Loader, no cached index", "ours"),
    "batched": Contender("DataLoader(ds.batch(n))", "ours", {"form": "batched"}),
    "stock0": Contender("DataLoader, 0 workers", "ours", {"form": "stock", "workers": 0}),
    "stock2": Contender("DataLoader, 2 workers", "ours", {"form": "stock", "workers": 2}),
    "write-spec": Contender("TFRecordWriter with a spec", "ours", {"spec": True}),
    "write-plain": Contender("TFRecordWriter without", "ours", {"spec": False}),
    "write-tf": Contender("tf.io.TFRecordWriter", "tf_data"),
    "tf.data": Contender("tf.data", "tf_data"),
    "dali": Contender("DALI", "dali", cannot={**_NO_CIFAR, "gzip": "no gzip"}),
    "tfrecord0": Contender("tfrecord, 0 workers", "pypi_tfrecord", {"workers": 0}, _NO_CIFAR),
    "tfrecord2": Contender("tfrecord, 2 workers", "pypi_tfrecord", {"workers": 2}, _NO_CIFAR),
    "bare": Contender("Bare read", "bare"),
}
# These decide the headline figures. The others are timed half as long, to keep a whole run short.
HEADLINE = ("loader", "tf.data", "dali")


@dataclass(frozen=True)
class Section:
    """One table: each of `ours` against the best of `peers`."""

    title: str
    mode: str  # A function of `measure`.
    workloads: tuple[str, ...]
    ours: tuple[str, ...]
    peers: tuple[str, ...]
    targets: dict[str, float] = field(default_factory=dict)
    also: tuple[str, ...] = ()  # Shown, but not compared.

    @property
    def contenders(self) -> tuple[str, ...]:
        return self.ours + self.peers + self.also


_ALL = tuple(WORKLOADS)
_TFRECORDS = tuple(name for name in WORKLOADS if name != "cifar")
_PEERS = ("tf.data", "dali", "tfrecord0", "tfrecord2")
_TARGETS = {"small": 4, "faces": 2.5, "tabular": 6, "tokens": 4, "cifar": 10, "gzip": 2, "jpeg": 1.5}
_STOCK_TARGETS = dict.fromkeys(_TFRECORDS, 1) | dict.fromkeys(("small", "tabular", "tokens"), 2)
_BATCHED_TARGETS = dict.fromkeys(("small", "tabular", "tokens", "cifar"), 1)
_WRITE_TARGETS = {"small": 3, "tabular": 3}

SECTIONS = {
    "main": Section("Loader on two threads", "warm", _ALL, ("loader",), _PEERS, _TARGETS, also=("bare",)),
    "stock0": Section(
        "Stock DataLoader, no workers", "warm", _TFRECORDS, ("stock0",), ("tfrecord0",), _STOCK_TARGETS
    ),
    "stock2": Section(
        "Stock DataLoader, two workers", "warm", _TFRECORDS, ("stock2",), ("tfrecord2",), _STOCK_TARGETS
    ),
    "batched": Section(
        "Batched dataset, no workers", "warm", tuple(_BATCHED_TARGETS), ("batched",), _PEERS, _BATCHED_TARGETS
    ),
    "portable": Section("Portable engine", "warm", _ALL, ("portable",), _PEERS),
    "write": Section(
        "Writing",
        "write",
        tuple(_WRITE_TARGETS),
        ("write-spec", "write-plain"),
        ("write-tf",),
        _WRITE_TARGETS,
    ),
    "cold": Section(
        "Cold page cache", "cold", ("small", "faces"), ("loader",), ("tf.data", "dali"), also=("bare",)
    ),
    "startup": Section(
        "Process start to first batch",
        "first_batch",
        ("small",),
        ("loader", "unindexed"),
        ("tf.data", "dali", "tfrecord0"),
    ),
}


def measurements(
    sections: Collection[str], workloads: Collection[str], contenders: Collection[str]
) -> list[tuple[str, str, str]]:
    """Each (mode, workload, contender) that the sections need, once, in the order of the workloads."""
    wanted = (
        (section.mode, workload, contender)
        for workload in workloads
        for name, section in SECTIONS.items()
        for contender in section.contenders
        if name in sections and workload in section.workloads and contender in contenders
    )
    return list(dict.fromkeys(wanted))
