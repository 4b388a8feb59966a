"""Run the benchmark, each measurement in a process of its own, and save the results. Linux only."""

import argparse
import datetime
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

from . import report
from .plan import CONTENDERS, HEADLINE, SECTIONS, measurements
from .workloads import WORKLOADS, locate

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parent.parent


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    for name, known in ("workloads", WORKLOADS), ("contenders", CONTENDERS), ("sections", SECTIONS):
        add(
            f"-{name[0]}",
            f"--{name}",
            nargs="+",
            choices=known,
            default=list(known),
            metavar="NAME",
            help=f"any of {', '.join(known)}; default: all",
        )
    add("--scale", type=float, default=1.0, help="multiplies the records and the time; 0.05 is a smoke run")
    add("--seconds", type=float, default=2.0, help="least time for which Loader, tf.data and DALI are timed")
    add("--rounds", type=int, default=1, help="measure this many times, in turns, and keep the median")
    add(
        "--cores",
        type=int,
        nargs="+",
        default=sorted(os.sched_getaffinity(0))[:2],
        help="default: the first two",
    )
    add("--peer-python", default=sys.executable, metavar="PATH", help="interpreter with TensorFlow and DALI")
    add("--data", type=Path, default=ROOT / "build/bench", help="where workloads are built and kept")
    add("--output", type=Path, help="default: results.json under --data, or partial.json for part of a run")
    add("--against", type=Path, metavar="JSON", help="an earlier run that fills the gaps in printed tables")
    return parser.parse_args()


def launch(options: argparse.Namespace, job: Json, environment: dict[str, str]) -> Json:
    """The result of `measure`, or {"error": its last words}."""
    peer = job["library"] in ("tf_data", "dali")
    with tempfile.NamedTemporaryFile("r") as result:
        job = {
            **job,
            "data": str(options.data.resolve()),
            "scale": options.scale,
            "launched": time.time(),
        }
        process = subprocess.run(
            [
                options.peer_python if peer else sys.executable,
                "-m",
                "benchmarks.measure",
                json.dumps(job),
                result.name,
            ],
            cwd=ROOT,
            env={**os.environ, "OMP_NUM_THREADS": str(len(options.cores)), **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if process.returncode == 0:
            return json.load(result)
    print(process.stdout, file=sys.stderr)
    last_line = process.stdout.strip().rpartition("\n")[2]
    return {"error": f"exit status {process.returncode}: {last_line}"}


def build_missing(options: argparse.Namespace, workloads: list[str]) -> bool:
    def build(workload: str) -> Json:
        print(f"building {workload}", flush=True)
        return launch(options, {"mode": "build", "workload": workload, "library": "tf_data"}, {})

    missing = [
        name for name in workloads if not locate(name, options.data, options.scale).digest_file.exists()
    ]
    with ThreadPoolExecutor(len(options.cores)) as pool:
        results = list(pool.map(build, reversed(missing)))  # The last, `jpeg`, takes longest.
    if missing:
        os.sync()  # Otherwise write-back would run during the first measurements.
    return not any("error" in result for result in results)


def measure(options: argparse.Namespace, mode: str, workload: str, name: str) -> Json:
    contender = CONTENDERS[name]
    if workload in contender.cannot:
        return {"cannot": contender.cannot[workload]}
    job = {"mode": mode, "workload": workload, "library": contender.library, "settings": contender.settings}
    job["seconds"] = options.seconds * min(options.scale, 1) * (1 if name in HEADLINE else 0.5)

    def once(cache: str) -> Json:
        engine = {"TORCH_TFRECORD_ENGINE": "portable"} if name == "portable" else {}
        return launch(options, job, {"TORCH_TFRECORD_CACHE": cache, **engine})

    with tempfile.TemporaryDirectory(dir=options.data.resolve()) as cache:
        result = once(cache)
        if mode != "first_batch" or "error" in result:
            return result
        # The run above has warmed the page cache and left an index, which `unindexed` must not see.
        runs = [once(f"{cache}/new-{run}" if name == "unindexed" else cache) for run in range(3)]
    return median_of(runs)


def median_of(results: list[Json]) -> Json:
    """The first that has no value, if there is one."""
    failures = [result for result in results if "value" not in result]
    return failures[0] if failures else sorted(results, key=lambda result: result["value"])[len(results) // 2]


def processor_ticks() -> tuple[int, int]:
    """Those that the machine worked, and those that a hypervisor withheld from it."""
    user, nice, system, _, _, hard, soft, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return user + nice + system + hard + soft, stolen


def describe_run(options: argparse.Namespace) -> Json:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "version": 1,
        "date": datetime.date.today().isoformat(),
        "cpu": model[1] if model else platform.machine(),
        "cores": options.cores,
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "load_at_start": os.getloadavg()[0],
        "scale": options.scale,
        "rounds": options.rounds,
        "results": {},
    }


def main() -> int:
    options = parse_arguments()
    os.sched_setaffinity(0, options.cores)
    earlier = report.load(options.against)["results"] if options.against else {}
    jobs = measurements(options.sections, options.workloads, options.contenders)
    whole = options.scale == 1 and len(jobs) == len(measurements(SECTIONS, WORKLOADS, CONTENDERS))
    output = options.output or options.data / ("results.json" if whole else "partial.json")
    for folder in options.data, output.parent:
        folder.mkdir(parents=True, exist_ok=True)

    if not build_missing(options, list(dict.fromkeys(workload for _, workload, _ in jobs))):
        return 1

    run = describe_run(options)
    # The contenders of a workload take turns, so that a machine whose speed drifts treats them alike.
    groups = [list(group) for _, group in groupby(jobs, lambda job: job[1])]
    turns = [job for group in groups for job in group * options.rounds]
    rounds, ticks = defaultdict(list), processor_ticks()
    for number, (mode, workload, contender) in enumerate(turns, 1):
        key, result = f"{mode}/{workload}/{contender}", measure(options, mode, workload, contender)
        rounds[key].append(result)
        run["results"][key] = {
            **median_of(rounds[key]),
            "rounds": [each.get("value") for each in rounds[key]],
        }
        worked, stolen = (now - before for now, before in zip(processor_ticks(), ticks))
        run["stolen"] = stolen / max(1, worked + stolen)
        print(
            f"[{number:>2}/{len(turns)}] {workload:<8}{mode:<12}{contender:<12}{report.summary(result)}",
            flush=True,
        )
        output.write_text(json.dumps(run, indent=1))

    shown = {**run, "results": earlier | run["results"]}
    print("\n" + report.markdown(shown, options.sections, options.workloads))
    print(f"Saved {output}")
    return any("error" in result for result in run["results"].values())


if __name__ == "__main__":
    sys.exit(main())
