"""Look for a peer's fastest settings on built workloads: vary one at a time, and keep what helps."""

import argparse
import gc
import importlib
import os
import statistics
from types import ModuleType
from typing import Any

from .contenders import Epoch
from .measure import rate
from .plan import CONTENDERS
from .workloads import WORKLOADS, Workload, locate

GAIN = 1.03  # A smaller gain is noise.
Settings = dict[str, Any]


def gain(library: ModuleType, workload: Workload, old: Settings, new: Settings, turns: int) -> float:
    """How much faster `new` is. The two take turns, so that a change in the machine's speed hits both."""
    gc.collect()  # Stops the threads of the last pipelines.
    epochs = [library.reader(workload, **settings) for settings in (old, new)]

    def turn(epoch: Epoch) -> float:
        rate(epoch)  # Uses up what was prefetched during the other's turn.
        return rate(epoch)

    rates = [list(map(turn, epochs)) for _ in range(turns)]
    found = statistics.median(after / before for before, after in rates)
    print(f"{found:.2f}x, up to {max(after for _, after in rates):,.0f}/s: {new}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tune", description=__doc__)
    parser.add_argument("peer", choices=["tf.data", "dali", "tfrecord2"])
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--data", default="build/bench")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    peer = CONTENDERS[options.peer]
    library = importlib.import_module(f"benchmarks.contenders.{peer.library}")
    for name in options.workloads:
        if name in peer.cannot:
            continue
        workload = locate(name, options.data, 1)
        best = {**library.SETTINGS.get(name, {}), **peer.settings}
        for key, values in library.CHOICES.items():
            current = best.get(key, values[0])
            for settings in [{**best, key: value} for value in values if value != current]:
                if gain(library, workload, best, settings, options.turns) > GAIN:
                    best = settings
        print(f"{name}: {best}", flush=True)


if __name__ == "__main__":
    main()
