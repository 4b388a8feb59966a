"""What a pass cost, and which stage held it back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from time import perf_counter
from typing import NamedTuple

from ... import _native
from ..._adapters.ranks import cores_of_rank
from ..._batching.trees import leaf_paths
from ..._engine.plan.plan import Plan
from ..._engine.plan.stages import Batching, Filter, FlatMap, Map
from ..._engine.running import Meter
from ..._media.images.encoded import link_decoders
from ..._schema.image_spec import ImageFeature
from ..._schema.spec import leaves

_STAGES = ("read", "decode", "map", "collate", "device")
_NEGLIGIBLE_WAIT = 0.1
_WORTH_A_WORKER = 50e-6  # Seconds for a sample. Quicker functions are slower on workers or threads.


class SourceStats(NamedTuple):
    samples: int
    passes: float


@dataclass(frozen=True)
class LoaderStats:
    """What `Loader.stats` returns. Printing it gives a short report.

    Attributes:
        samples: How many were read, including those read ahead and those that a filter dropped.
        bytes: Their stored size, before any compression, reckoned from the dataset's average.
        batches: How many were handed out.
        seconds: From the start of the pass to its latest batch.
        waited: The part of that which your loop spent waiting for the loader.
        stages: Seconds in each stage, summed over threads or workers. "read" is waiting for a disk, a server
            or decompression, "decode" is checking, parsing and decoding, and "map" is your own functions and
            the samples made for them. The others are "collate" and "device".
        bottleneck: The stage that your loop waited for most, or "consumer" if it hardly waited.
        advice: Names the bottleneck and says what to change, and whether images take a slow path here.
        sources: For each dataset of a `mix`: the `samples` that it has given to all ranks in the whole run,
            and how many `passes` over it those make. In mid-epoch they are about right if a `shuffle`
            follows the `mix`, and after a `filter` they are those of the epoch's start.

    Example:
        >>> loader = ttr.Loader(ttr.TFRecordDataset("data.tfrecord"), batch_size=32)
        >>> batches = list(loader)
        >>> list(loader.stats().stages)
        ['read', 'decode', 'map', 'collate', 'device']
    """

    samples: int
    bytes: int
    batches: int
    seconds: float
    waited: float
    stages: dict[str, float]
    bottleneck: str
    advice: str
    sources: list[SourceStats] = field(default_factory=list)

    def __str__(self) -> str:
        seconds = max(self.seconds, 1e-9)
        stages = ", ".join(f"{name} {spent:.2f} s" for name, spent in self.stages.items())
        sources = "".join(
            f"\nSource {number}: {samples:,} samples, {passes:.2f} passes"
            for number, (samples, passes) in enumerate(self.sources)
        )
        return (
            f"{self.samples:,} samples in {self.seconds:.2f} s: {self.samples / seconds:,.0f} samples/s, "
            f"{self.bytes / seconds / 1e6:,.1f} MB/s. Waited {self.waited:.2f} s.\n{stages}\n{self.advice}"
            f"{sources}"
        )


@dataclass
class Timing:
    """Of one pass."""

    plan: Plan
    threads: int
    workers: int
    meter: Meter = field(default_factory=Meter)
    began: float = field(default_factory=perf_counter)
    latest: float = field(default_factory=perf_counter)
    waited: float = 0.0
    batches: int = 0
    start_up: float = 0.0
    """The wait for the first batch, which is forgiven once the consumer has worked for longer."""

    def handed_out(self, asked: float) -> "Timing":
        """Notes a batch that the consumer asked for at that time."""
        self.latest = perf_counter()
        self.waited += self.latest - asked
        self.batches += 1
        self.start_up = self.start_up or self.waited
        return self

    def stats(self) -> LoaderStats:
        own, ahead = self.meter.own.copy(), self.meter.ahead.copy()
        # Single samples go through the user's functions too fast to be timed, so those get what is left over.
        rest = "map" if self.plan.runs_user_code or not self.plan.batching else "collate"
        blocked = max(0.0, own["wait"] - own["request"])
        own[rest] += max(0.0, self.waited - own["wait"] - sum(own[name] for name in _STAGES))
        ahead[rest] += max(0.0, ahead["task"] - ahead["wait"] - sum(ahead[name] for name in _STAGES))
        for sums in own, ahead:
            sums["read"] = max(0.0, sums["read"]) + sums["request"]

        seconds = self.latest - self.began
        skipped = self.start_up if self.start_up < seconds - self.waited else 0.0
        share = (self.waited - skipped) / max(seconds - skipped, 1e-9)
        # The time blocked on threads or workers is laid to their stages, in proportion.
        scale = blocked / max(sum(ahead[name] for name in _STAGES), 1e-9)
        slowest = max(_STAGES, key=lambda name: own[name] + scale * ahead[name])
        bottleneck = "consumer" if share < _NEGLIGIBLE_WAIT else slowest
        per_sample = (own["map"] + ahead["map"]) / max(1, own["samples"] + ahead["samples"])
        advice = self._advice(bottleneck, per_sample)
        return LoaderStats(
            int(own["samples"] + ahead["samples"]),
            int(own["bytes"] + ahead["bytes"]),
            self.batches,
            seconds,
            self.waited,
            {name: own[name] + ahead[name] for name in _STAGES},
            bottleneck,
            f"Your loop waited {share:.0%} of the time, {advice}.{self._slow_path()}",
        )

    @property
    def _images(self) -> list[ImageFeature]:
        """The specs of encoded images, which are what takes long to decode."""
        sources = (each.source for each in self.plan.with_inner_plans())
        specs = (spec for source in sources for _, spec in leaves(source.attributes.get("features") or {}))
        return [spec._item for spec in specs if isinstance(spec._item, ImageFeature)]

    @property
    def _has_pixels(self) -> bool:
        return any(each.is_image for _, each in leaf_paths(self.plan.source.schema or {}))

    def _slow_path(self) -> str:
        if not _native.imaging:
            return " The portable engine is in use; with a C compiler, installing again gives the fast one."
        if self._images and not link_decoders().jpeg:
            return (
                " JPEGs take the slow path here, on which fast=True does nothing, because this build of "
                "Pillow does not share its libjpeg-turbo."
            )
        return ""

    def _advice(self, bottleneck: str, map_seconds: float) -> str:
        """Only what can help this pipeline. `map_seconds` are those for each sample."""
        if bottleneck == "consumer":
            return "so the bottleneck is the consumer and a faster loader would change little"
        plan, readers = self.plan, "workers" if self.workers else "threads"
        has_free_cores = (self.workers or self.threads) < cores_of_rank()
        more = has_free_cores and f"use more than {self.workers or self.threads} {readers}"
        remedies: Sequence[object]
        if bottleneck == "read" and plan.source.block_starts is not None:
            cause, remedies = (
                "downloads or decompression",
                ["use plain local files", "pass cache=ShardCache(...)"],
            )
        elif bottleneck == "read":
            is_scattered = plan.order.shuffles and not plan.window
            cause, remedies = "the disk", [is_scattered and "pass shuffle a buffer_size", "use a faster disk"]
        elif bottleneck == "decode":
            could_shrink = any(each.size and not each.fast for each in self._images)
            fast = could_shrink and "pass fast=True if JPEGs are at least twice their output's size"
            cause, remedies = "decoding", ["leave out fields that you don't use", fast, more]
        elif bottleneck == "map":
            before = takewhile(lambda stage: not isinstance(stage, Batching), plan.stages)
            spread = more if self.workers else "pass num_workers, or num_threads if they release the GIL"
            cause = "map and your other functions"
            remedies = [
                any(isinstance(stage, Map | Filter | FlatMap) for stage in before)
                and "move them after batch",
                plan.batching and not plan.batching.own_collate and "use a Collate rather than a function",
                map_seconds > _WORTH_A_WORKER and spread,
            ]
        elif bottleneck == "collate":
            is_users = plan.batching and not plan.batching.own_collate
            cause = "collate"
            remedies = [
                is_users and "use a Collate rather than a function",
                self._has_pixels and not is_users and "keep pixels uint8 until device= converts them",
            ]
        else:
            cause, remedies = "pinning and copies to the device", ["send fewer fields", "narrower dtypes"]
        listed = ", or ".join(str(each) for each in remedies if each)
        return f"mostly for {cause}: {listed}" if listed else f"mostly for {cause}"
