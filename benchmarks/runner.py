"""Sends builds and measurements to the process that has the right library loaded."""

import argparse
import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import measure
from .contenders import bare
from .plan import CONTENDERS
from .workloads import Workload, locate

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parent.parent
TIMEOUT = 120  # Seconds for one measurement, unless whole epochs are checked.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=_absolute, default=ROOT / "build/bench", help="where workloads are built and kept")
    add("--scale", type=float, default=1.0, help="multiplies the records and the time; 0.05 is a smoke run")
    add("--seconds", type=float, default=1.2, help="how long a measurement lasts; some take a multiple of it")
    add(
        "--cores",
        type=int,
        nargs="+",
        default=sorted(os.sched_getaffinity(0))[:2],
        help="default: the first two",
    )
    add("--ours", type=_absolute, default=ROOT, metavar="FOLDER", help="the built checkout to measure")
    add("--baseline", type=_absolute, metavar="FOLDER", help="another built checkout, to measure beside it")


def _absolute(path: str) -> Path:
    return Path(path).resolve()


class _Server:
    def __init__(self, library: str, checkout: Path, engine: str) -> None:
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.launched = time.time()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.server", library, checkout],
            cwd=ROOT,
            env=os.environ
            | {
                "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
                "TORCH_TFRECORD_ENGINE": engine,
                "PYTHONDONTWRITEBYTECODE": "",  # The peers were compiled when they were installed.
            },
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
        )

    def ask(self, job: Json) -> Json:
        """The job's result. What the library printed is shown only if it failed."""
        self.log.seek(0)
        self.log.truncate()
        with contextlib.suppress(BrokenPipeError):
            os.write(
                self.process.stdin.fileno(), json.dumps(job | {"launched": self.launched}).encode() + b"\n"
            )
        result = json.loads(self.process.stdout.readline() or '{"error": "the process ended"}')
        if "error" in result:
            self.log.seek(0)
            print(self.log.read()[-3000:], file=sys.stderr)
        return result

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()
        self.log.close()


class Runner(contextlib.AbstractContextManager):
    def __init__(self, options: argparse.Namespace) -> None:
        os.sched_setaffinity(0, options.cores)
        options.data.mkdir(parents=True, exist_ok=True)
        self.options = options
        self.servers: dict[tuple[str, Path, str], _Server] = {}
        self.in_cache: Path | str | None = None

    def __exit__(self, *_: object) -> None:
        for server in self.servers.values():
            server.close()

    def locate(self, name: str) -> Workload:
        return locate(name, self.options.data, self.options.scale)

    def _ask(self, key: tuple[str, Path, str], job: Json, fresh: bool = False) -> Json:
        job = job | {"data": str(self.options.data), "scale": self.options.scale}
        if fresh:
            with contextlib.closing(_Server(*key)) as server:
                return server.ask(job)
        if key not in self.servers or self.servers[key].process.poll() is not None:
            self.servers[key] = _Server(*key)
        return self.servers[key].ask(job)

    def build(self, names: Iterable[str]) -> bool:
        """Make the files that these workloads lack, and say whether all went well."""
        results = []
        for workload in map(self.locate, names):
            data = workload.data
            last = (
                workload.check.file(data, workload.fields)
                if workload.mode in measure.CHECKED
                else data.marker
            )
            if workload.mode != "write" and not last.exists():
                print(f"building {workload.name}", flush=True)
                job = {"workload": workload.name, "build": True, "timeout": 0}
                results.append(self._ask(("tf_data", ROOT, "native"), job))
        if results:
            os.sync()  # Otherwise write-back would run during the first measurements.
        return not any("error" in result for result in results)

    def measure(self, name: str, who: str, check_seconds: float = 0, settings: Json | None = None) -> Json:
        workload, contender, options = self.locate(name), CONTENDERS[who], self.options
        if name in contender.cannot:
            return {"cannot": contender.cannot[name]}
        self._fill_page_cache(workload)
        checkout = options.baseline if who == "baseline" else options.ours
        key = contender.library, checkout, contender.engine
        job = {
            "workload": name,
            "settings": contender.settings | (settings or {}),
            "seconds": options.seconds * min(options.scale, 1) * workload.longer * contender.share,
            "check_seconds": check_seconds,
            "timeout": TIMEOUT if check_seconds < TIMEOUT else 0,
        }
        if workload.mode in ("scan", "cold_scan") or who == "unindexed":
            with tempfile.TemporaryDirectory(dir=options.data) as empty:
                return self._ask(key, job | {"cache": empty}, fresh=workload.mode == "startup")
        cache = options.data / "caches" / hashlib.sha256(bytes(checkout)).hexdigest()[:12]
        job["cache"] = str(cache)
        if contender.library == "ours" and workload.cached and check_seconds:
            self._ask(key, job | {"seconds": 0, "check_seconds": 0})
        return self._ask(key, job, fresh=workload.mode == "startup")

    def _fill_page_cache(self, workload: Workload) -> None:
        if workload.mode not in ("warm", "first_epoch", "many_threads", "scan", "compute", "startup"):
            if self.in_cache != workload.name and workload.mode in ("cold", "cold_scan", "oversize"):
                # A virtual disk's host has a cache too, which only the first contender would find empty.
                measure.evict(workload)
                bare.read_all(workload.data.files)
            self.in_cache = workload.name
        elif self.in_cache != workload.data.folder:
            bare.read_all(workload.data.files)
            self.in_cache = workload.data.folder
