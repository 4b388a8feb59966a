"""What each workload holds, where its files are, and what a contender must deliver."""

from dataclasses import dataclass, replace
from pathlib import Path

SHARDS = 4
JPEG_SOURCE = (375, 500)

Fields = dict[str, tuple[tuple[int, ...], str]]


@dataclass(frozen=True)
class Workload:
    name: str
    records: int
    fields: Fields  # The shape and dtype of each value of a delivered record.
    batch_size: int = 256
    folder: Path = Path()
    shards: int = SHARDS

    @property
    def files(self) -> list[str]:
        suffix = {"cifar": "bin", "gzip": "tfrecord.gz"}.get(self.name, "tfrecord")
        return [str(self.folder / f"part-{shard}.{suffix}") for shard in range(self.shards)]

    @property
    def dali_indexes(self) -> list[str]:
        # Kept apart from the data so that no other contender can pick them up.
        return [str(self.folder / "dali" / f"{shard}.idx") for shard in range(self.shards)]

    @property
    def digest_file(self) -> Path:
        """Written last, so it also marks the workload as built."""
        return self.folder / "digest"

    @property
    def pixels_file(self) -> Path:
        """For `jpeg`: the expected pixels of every record, in label order."""
        return self.folder / "expected-pixels"


def _images(side: int, dtype: str = "uint8") -> Fields:
    return {"image": ((side, side, 3), dtype), "label": ((), "int64")}


_TABULAR: Fields = {
    **{f"dense_{i}": ((), "float32") for i in range(13)},
    **{f"category_{i}": ((), "int64") for i in range(26)},
    "label": ((), "int64"),
}
_TOKENS: Fields = {
    **dict.fromkeys(("input_ids", "input_mask", "segment_ids"), ((512,), "int64")),
    "label": ((), "int64"),
}

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("small", 50_000, _images(32)),
        Workload("faces", 6_000, _images(144)),
        Workload("tabular", 100_000, _TABULAR),
        Workload("tokens", 40_000, _TOKENS),
        Workload("cifar", 50_000, _images(32, "float32")),
        Workload("gzip", 50_000, _images(32)),
        Workload("jpeg", 2_000, _images(224), batch_size=64),
    )
}


def locate(name: str, data: str | Path, scale: float) -> Workload:
    """The workload with `scale` times its records, stored under `data`."""
    workload = WORKLOADS[name]
    records = max(round(workload.records * scale), SHARDS * workload.batch_size)
    return replace(workload, records=records, folder=Path(data) / f"{name}-{records}")
