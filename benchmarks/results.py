"""A saved run: the machine, and for each "workload/contender" a list with the result of each round."""

import json
import statistics
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]
VERSION = 2


def load(path: Path) -> Json:
    run = json.loads(path.read_text())
    if run.get("version") != VERSION:
        raise SystemExit(f"{path} was not saved by this version of the benchmark")
    return run


def save(path: Path, run: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_suffix(".part")
    part.write_text(json.dumps(run, indent=1))
    part.rename(path)


def median(run: Json, workload: str, contender: str) -> Json:
    """The median of each figure over the rounds, or the round that has none and says why."""
    rounds = run["results"].get(f"{workload}/{contender}", [])
    for result in rounds:
        if "value" not in result:
            return result
    names = {name for result in rounds for name in result} - {"settings"}
    return {name: statistics.median(result[name] for result in rounds if name in result) for name in names}


class Ratio(NamedTuple):
    """Of the medians, and the least and the most that one round gave."""

    value: float
    least: float
    most: float

    @property
    def is_level(self) -> bool:
        """Whether the rounds disagree on who is ahead."""
        return self.least < 1 < self.most

    def __str__(self) -> str:
        spread = f" ({self.least:.2f} to {self.most:.2f})" if self.least < self.most else ""
        return f"{self.value:.2f}x{spread}" + ", level" * self.is_level


def ratio(run: Json, workload: str, ours: str, peers: tuple[str, ...]) -> Ratio | None:
    """Our rate over the best peer's. None where a peer failed, since it might have been the best."""
    found = {who: median(run, workload, who) for who in (ours, *peers)}
    measured = [peer for peer in peers if "value" in found[peer]]
    if not measured or "value" not in found[ours] or any("error" in each for each in found.values()):
        return None
    best = max(measured, key=lambda peer: found[peer]["value"])
    rounds = zip(run["results"][f"{workload}/{ours}"], run["results"][f"{workload}/{best}"])
    each = [own["value"] / other["value"] for own, other in rounds]
    return Ratio(found[ours]["value"] / found[best]["value"], min(each), max(each))
