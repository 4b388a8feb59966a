"""Look for a peer's fastest settings on built workloads: vary one at a time, and keep what helps."""

import argparse
import importlib
import statistics
from typing import Any

from . import runner
from .plan import CONTENDERS
from .workloads import WORKLOADS

GAIN = 1.03  # A smaller gain is noise.
Settings = dict[str, Any]


def gain(machine: runner.Runner, workload: str, old: Settings, new: Settings) -> float:
    """How much faster `new` is. The two take turns, so that a change in the machine's speed hits both."""
    options = machine.options
    rates = [
        [
            machine.measure(workload, options.peer, settings=settings).get("value", 0)
            for settings in (old, new)
        ]
        for _ in range(options.turns)
    ]
    found = statistics.median(after / before for before, after in rates)
    print(f"{found:.2f}x, up to {max(after for _, after in rates):,.0f}/s: {new}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tune", description=__doc__)
    parser.add_argument("peer", choices=["tf.data", "dali", "tfrecord2", "array-record", "grain", "hf"])
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS, metavar="workload")
    parser.add_argument("--only", nargs="+", metavar="SETTING", help="default: all that the peer has")
    parser.add_argument("--turns", type=int, default=3)
    runner.add_arguments(parser)
    options = parser.parse_args()
    library = importlib.import_module(f"benchmarks.contenders.{CONTENDERS[options.peer].library}")
    with runner.Runner(options) as machine:
        for name in options.workloads:
            best = library.SETTINGS.get(name, {})
            for key in options.only or library.CHOICES:
                values = library.CHOICES[key]
                for value in [value for value in values if value != best.get(key, values[0])]:
                    if gain(machine, name, best, best | {key: value}) > GAIN:
                        best = best | {key: value}
            print(f"{name}: {best}", flush=True)


if __name__ == "__main__":
    main()
