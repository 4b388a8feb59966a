"""The ways to time a contender. A workload's `mode` names one. Each has a new process to itself."""

import gc
import multiprocessing
import os
import re
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from . import check, gil, text
from .contenders import Epoch, batch_length
from .workloads import Workload

Json = dict[str, Any]
WARM_UP = 0.35  # As a share of the time measured.
CHECKED = ("warm", "first_epoch", "cold", "oversize")  # These modes need the keys that a check expects.


@dataclass(frozen=True)
class Trial:
    library: ModuleType
    workload: Workload
    settings: Json
    seconds: float
    check_seconds: float
    launched: float  # When the interpreter was started.

    def start(self, *arguments: Any, workload: Workload | None = None) -> Any:
        job = getattr(self.library, self.workload.job)
        return job(workload or self.workload, *arguments, **self.settings)


def _proc_total(file: str, keys: str) -> int:
    return sum(map(int, re.findall(rf"^(?:{keys}):\s+(\d+)", Path("/proc", file).read_text(), re.MULTILINE)))


def _peak_bytes() -> int:
    """This process's peak resident size, plus the pages that each worker process has to itself."""
    workers = (f"{worker.pid}/smaps_rollup" for worker in multiprocessing.active_children())
    private = sum(_proc_total(file, "Private_Clean|Private_Dirty") for file in workers)
    return 1024 * (_proc_total("self/status", "VmHWM") + private)


def evict(workload: Workload) -> None:
    for path in workload.data.files:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _run_python(seconds: float) -> None:
    """Hold the GIL for this much processor time, however long that takes on the clock."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(1000):
            pass


def _sizes(epoch: Epoch, workload: Workload) -> Iterator[int]:
    """The length of each batch, epoch after epoch, with a 0 at the end of each epoch."""
    while True:
        for batch in epoch():
            if workload.busy:
                _run_python(workload.busy)
            yield batch_length(batch, workload)
        yield 0


def _consume(sizes: Iterator[int], seconds: float, to_epoch_end: bool = False) -> tuple[int, float]:
    """The samples taken and the time that took."""
    start, samples = time.perf_counter(), 0
    while True:
        samples += (size := next(sizes))
        elapsed = time.perf_counter() - start
        if elapsed >= seconds and not (to_epoch_end and size):
            return samples, elapsed


def _median_rate(once: Callable[[], float], seconds: float) -> float:
    start, rates = time.perf_counter(), [once()]
    while time.perf_counter() - start < seconds:
        rates.append(once())
    return statistics.median(rates)


def _verify(trial: Trial) -> Json:
    """Check a new pipeline's first epoch, and that another epoch begins differently."""
    workload = trial.workload
    if not trial.check_seconds or trial.library.PACKAGE is None:
        return {}
    epoch, expected = trial.start(), np.load(workload.check.file(workload.data, workload.fields))
    wraps, firsts = getattr(trial.library, "WRAPS", False), []

    def batches() -> Iterator[Any]:
        for number, batch in enumerate(epoch()):
            if number == 0:
                firsts.append([each.tobytes() for each in check.columns_of(batch, workload.fields).values()])
            yield batch

    notes = check.verify(workload.check, workload.fields, batches(), expected, trial.check_seconds, wraps)
    next(batches())
    check.require(firsts[0] != firsts[1], "two epochs begin with the same batch")
    return notes


def warm(trial: Trial) -> Json:
    """Samples a second once the pipeline is under way, over whole epochs where those are short."""
    began = time.perf_counter()
    sizes = _sizes(trial.start(), trial.workload)
    next(sizes)
    first = time.perf_counter() - began
    is_ours = trial.library.PACKAGE == "torch-tfrecord"
    for _ in range(trial.workload.earlier_epochs * is_ours):
        _consume(sizes, 0, to_epoch_end=True)
    samples, elapsed = _consume(sizes, WARM_UP * trial.seconds)
    workload = trial.workload
    in_epoch = len(np.load(workload.check.file(workload.data, workload.fields), mmap_mode="r"))
    short = in_epoch * elapsed < samples * trial.seconds / 2
    if short:
        _consume(sizes, 0, to_epoch_end=True)
    with gil.sampling() if is_ours else nullcontext({}) as ticks:
        before = _proc_total("self/io", "rchar")
        samples, elapsed = _consume(sizes, trial.seconds, to_epoch_end=short)
        read = _proc_total("self/io", "rchar") - before
    result = {
        "value": samples / elapsed,
        "first_batch": first,
        "peak_bytes": _peak_bytes(),
        "read_per_sample": read / samples,
    }
    del sizes
    return result | ticks | _verify(trial)


def first_epoch(trial: Trial) -> Json:
    """Samples a second over a whole epoch of files in the page cache, with no seek points noted before."""

    def once() -> float:
        shutil.rmtree(Path(os.environ["TORCH_TFRECORD_CACHE"], "seeks"), ignore_errors=True)
        samples, elapsed = _consume(_sizes(trial.start(), trial.workload), 0, to_epoch_end=True)
        return samples / elapsed

    next(_sizes(trial.start(), trial.workload))  # Loads the code.
    return {"value": _median_rate(once, trial.seconds)} | _verify(trial)


def many_threads(trial: Trial) -> Json:
    """For the share of time under the GIL with the tasks of a large machine. The rate is only rough."""
    sizes = _sizes(trial.start(), trial.workload)
    next(sizes)
    _consume(sizes, 2 * trial.seconds)
    with gil.sampling() as ticks:
        samples, elapsed = _consume(sizes, 4 * trial.seconds)
    return {"value": samples / elapsed} | ticks


def cold(trial: Trial) -> Json:
    """Samples a second over the whole first epoch, with the files evicted from the page cache."""
    from_disk = []

    def once() -> float:
        # A new pipeline each time, because the kernel keeps pages that an old one has mapped.
        gc.collect()
        sizes = _sizes(trial.start(), trial.workload)
        evict(trial.workload)
        before = _proc_total("self/io", "read_bytes")
        samples, elapsed = _consume(sizes, 0, to_epoch_end=True)
        from_disk.append(_proc_total("self/io", "read_bytes") - before)
        return samples / elapsed

    value = _median_rate(once, trial.seconds / 2)
    size = sum(map(os.path.getsize, trial.workload.data.files))
    return {"value": value, "from_disk": statistics.median(from_disk) / size} | _verify(trial)


def oversize(trial: Trial) -> Json:
    """Samples a second from the start of a cold epoch. The process's memory has been limited."""
    sizes = _sizes(trial.start(), trial.workload)
    evict(trial.workload)
    samples, elapsed = _consume(sizes, 4 * trial.seconds)
    del sizes
    return {"value": samples / elapsed} | _verify(trial)


def first_batch(trial: Trial) -> Json:
    """Seconds from after the imports to the first batch, and the private memory gained by the 100th."""
    before, began = _proc_total("self/status", "RssAnon"), time.perf_counter()
    batches = iter(trial.start()())
    next(batches)
    elapsed = time.perf_counter() - began
    for _ in zip(range(99), batches):
        pass
    gained = 1024 * (_proc_total("self/status", "RssAnon") - before)
    return {"value": elapsed, "private_bytes": gained}


def startup(trial: Trial) -> Json:
    """Seconds from the start of the interpreter to the first batch."""
    imported = time.time()
    batches = iter(trial.start()())
    next(batches)
    now = time.time()
    return {"value": now - trial.launched, "after_imports": now - imported}


def scan(trial: Trial, is_cold: bool = False) -> Json:
    """Bytes a second of the files, for one scan with nothing cached but the index."""
    data = trial.workload.data
    with tempfile.TemporaryDirectory(dir=data.root) as folder:
        # A scan of a copied file loads the code, and leaves nothing that the timed one could use.
        copy = replace(data, root=Path(folder), shards=1)
        copy.folder.mkdir()
        shutil.copy(data.files[0], copy.files[0])
        trial.start(workload=replace(trial.workload, data=copy))()
        run = trial.start()
        if is_cold:
            evict(trial.workload)
        began = time.perf_counter()
        found = run()
        elapsed = time.perf_counter() - began
    if trial.check_seconds and trial.library.PACKAGE:
        (name,) = trial.workload.fields
        written = [len(row[name]) for row in data.make(min(data.records, data.records // 100 + 2))]
        right = len(found) == data.records and np.array_equal(found[: len(written)], written)
        check.require(right, "the lengths differ from those written")
    return {"value": sum(map(os.path.getsize, data.files)) / elapsed}


def cold_scan(trial: Trial) -> Json:
    return scan(trial, is_cold=True)


def compute(trial: Trial) -> Json:
    """Records a second, from the call that computes them to a result that can be read."""
    data = trial.workload.data
    with tempfile.TemporaryDirectory(dir=data.root) as folder:
        run = trial.start(folder)
        began = time.perf_counter()
        result = run()
        elapsed = time.perf_counter() - began
        # Workers have ended by now, so the largest of them or of this process stands for each.
        peak = max(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, _peak_bytes())
        if trial.check_seconds and result is not None:
            texts = text.texts(data, 100)
            expected = text.tokenise({"text": texts}, text.tokeniser(data))["tokens"]
            found = [list(map(int, result[number]["tokens"])) for number in range(len(texts))]
            is_right = len(result) == data.records * data.copies and found == expected
            check.require(is_right, "the tokens differ from the tokeniser's")
    return {"value": data.records * data.copies / elapsed, "peak_bytes": peak}


def reopen(trial: Trial) -> Json:
    """Seconds to open a result that an earlier process computed, and to read its first sample."""
    run = trial.start()
    began = time.perf_counter()
    run()[0]
    return {"value": time.perf_counter() - began}


def write(trial: Trial) -> Json:
    """Records a second, from Python values to closed files."""
    workload = trial.workload
    rows = list(workload.data.rows())
    with tempfile.TemporaryDirectory(dir=workload.data.root) as root:
        target = replace(workload, data=replace(workload.data, root=Path(root), shards=1))
        folder = target.data.folder

        def once() -> float:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            began = time.perf_counter()
            trial.start(rows, workload=target)
            return len(rows) / (time.perf_counter() - began)

        value = _median_rate(once, trial.seconds)
        if trial.check_seconds:
            expected = np.fromiter(workload.check.expected(workload.data, workload.fields), np.uint64)
            check.verify(workload.check, workload.fields, trial.library.read_back(target), expected, np.inf)
    return {"value": value}
