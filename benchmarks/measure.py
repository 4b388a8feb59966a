"""One measurement, in a process of its own: `python -m benchmarks.measure JOB_JSON RESULT_PATH`."""

import gc
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from . import check, synthetic
from .contenders import Epoch, batch_length
from .workloads import Workload, locate

Json = dict[str, Any]
WRITTEN_RECORDS = 10_000
LONG_EPOCH_SECONDS = 10


def rate(epoch: Epoch) -> float:
    """Records a second over one epoch."""
    start = time.perf_counter()
    records = sum(map(batch_length, epoch()))
    return records / (time.perf_counter() - start)


def partial_rate(epoch: Epoch, seconds: float) -> float:
    """Records a second over the start of a long epoch, counted from when the pipeline is full."""
    batches = iter(epoch())
    next(batches)
    start, records = time.perf_counter(), 0
    for batch in batches:
        records += batch_length(batch)
        if time.perf_counter() - start > seconds:
            break
    return records / (time.perf_counter() - start)


def repeat(trial: Callable[[], float], seconds: float) -> Json:
    """Five trials and `seconds` at least; slow trials stop once they have taken twice `seconds`."""
    start, rates = time.perf_counter(), [trial()]
    while time.perf_counter() - start < (seconds if len(rates) >= 5 else 2 * seconds):
        rates.append(trial())
    return {"value": statistics.median(rates), "min": min(rates), "max": max(rates), "trials": len(rates)}


def warm(library: ModuleType, workload: Workload, settings: Json, job: Json) -> Json:
    epoch = library.reader(workload, **settings)
    if library.PACKAGE is None:
        rate(epoch)
        return repeat(lambda: rate(epoch), job["seconds"] / 2)
    # The checked epoch is also the warm-up.
    expected = int(workload.digest_file.read_text())
    start = time.perf_counter()
    order = check.verify(workload, epoch(), expected, wraps=getattr(library, "WRAPS", False))
    Path("/proc/self/clear_refs").write_text("5")  # Leave the check's memory out of the peak.
    slow = time.perf_counter() - start > LONG_EPOCH_SECONDS
    result = repeat(lambda: partial_rate(epoch, 2 * job["seconds"]) if slow else rate(epoch), job["seconds"])
    result["peak_bytes"] = _peak_bytes()
    later = check.batch_digests(workload, next(iter(epoch())))
    if later == order[: len(later)]:
        raise check.Mismatch("two epochs begin with the same batch")
    return result


def cold(library: ModuleType, workload: Workload, settings: Json, job: Json) -> Json:
    from_disk = []

    def trial() -> float:
        # A new pipeline each time, because the kernel keeps pages that an old one has mapped.
        gc.collect()
        epoch = library.reader(workload, **settings)
        for path in workload.files:
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = _proc_total("self/io", "read_bytes")
        result = rate(epoch)
        from_disk.append(_proc_total("self/io", "read_bytes") - before)
        return result

    result = repeat(trial, job["seconds"] / 2)
    return {**result, "from_disk": statistics.median(from_disk) / sum(map(os.path.getsize, workload.files))}


def first_batch(library: ModuleType, workload: Workload, settings: Json, job: Json) -> Json:
    imported = time.time()
    batches = iter(library.reader(workload, **settings)())
    next(batches)
    now = time.time()
    return {"value": now - job["launched"], "after_imports": now - imported}


def write(library: ModuleType, workload: Workload, settings: Json, job: Json) -> Json:
    with tempfile.TemporaryDirectory(dir=workload.folder) as folder:
        target = replace(
            workload, folder=Path(folder), shards=1, records=min(workload.records, WRITTEN_RECORDS)
        )
        rows = list(synthetic.rows(target))

        def trial() -> float:
            Path(target.files[0]).unlink(missing_ok=True)
            start = time.perf_counter()
            library.write(target, rows, **settings)
            return len(rows) / (time.perf_counter() - start)

        trial()
        result = repeat(trial, job["seconds"])
        check.verify(target, library.reader(target)(), sum(check.record_digest(target, row) for row in rows))
    return result


def _proc_total(file: str, keys: str) -> int:
    return sum(map(int, re.findall(rf"^(?:{keys}):\s+(\d+)", Path("/proc", file).read_text(), re.MULTILINE)))


def _peak_bytes() -> int:
    """This process's peak resident size, plus the pages that each worker process has to itself."""
    workers = (f"{worker.pid}/smaps_rollup" for worker in multiprocessing.active_children())
    private = sum(_proc_total(file, "Private_Clean|Private_Dirty") for file in workers)
    return 1024 * (_proc_total("self/status", "VmHWM") + private)


def run(job: Json) -> Json:
    workload = locate(job["workload"], job["data"], job["scale"])
    if job["mode"] == "build":
        importlib.import_module("benchmarks.build").build(workload)
        return {}
    library = importlib.import_module(f"benchmarks.contenders.{job['library']}")
    tuned = {} if job["mode"] == "write" else getattr(library, "SETTINGS", {}).get(workload.name, {})
    settings = {**tuned, **job["settings"]}
    measure = {"warm": warm, "cold": cold, "first_batch": first_batch, "write": write}[job["mode"]]
    result = measure(library, workload, settings, job)
    packages = filter(None, [library.PACKAGE, "numpy", "torch" if "torch" in sys.modules else None])
    # A checkout that is only on the path has no version.
    versions = {
        name: found.version for name in packages for found in importlib.metadata.distributions(name=name)
    }
    return {**result, "settings": settings, "versions": versions}


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(run(json.loads(sys.argv[1]))))
