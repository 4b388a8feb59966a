"""What this process has of the machine: memory and cores, cgroup limits included, and its mounts."""

import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_PROC = Path("/proc")

# For each version of cgroups: the files that hold a limit, and the statistics that cannot be reclaimed.
_CGROUP_NAMES = {
    "cgroup": (("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
    "cgroup2": (("memory.max", "memory.high"), ("anon", "shmem")),
}


def cache_room() -> int:
    """In bytes: the least that the machine or any cgroup above this process leaves. 0 where unknown."""
    try:
        available = _statistics(_PROC / "meminfo")["MemAvailable"] << 10
    except (OSError, KeyError):
        return 0
    return max(0, min([available, *_lately(_cgroup_rooms)]))


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_lately(_cgroup_cores)])


def ranks_on_this_machine() -> int:
    """As far as torchrun or Slurm says."""
    counts = (os.environ.get(name, "") for name in ("LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE"))
    return max([1, *(int(count) for count in counts if count.isdecimal())])


def forgets_closed_files(paths: Iterable[str]) -> bool:
    """Whether any is on a FUSE mount, which by default drops a file's cached pages each time it is opened."""
    try:
        mounts = (_PROC / "self" / "mountinfo").read_text(errors="surrogateescape")
        found = re.findall(r"^\S+ \S+ (\d+):(\d+) .* - (?:fuse|virtiofs)", mounts, re.MULTILINE)
        devices = {os.makedev(int(major), int(minor)) for major, minor in found}
        return bool(devices) and any(os.stat(path).st_dev in devices for path in paths)
    except OSError:
        return False


def _lately(ask: Callable[[], Iterator[int]]) -> list[int]:
    """An answer that is at most a second old. Reading cgroups takes long enough to slow short epochs."""
    return _answer(ask, _PROC, os.getpid(), int(time.monotonic()))


@lru_cache(maxsize=4)
def _answer(ask: Callable[[], Iterator[int]], *occasion: object) -> list[int]:
    return list(ask())


def _cgroup_cores() -> Iterator[int]:
    for kind, folder in _cgroup_folders("cpu"):
        names = ["cpu.max"] if kind == "cgroup2" else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            if quota > 0:
                yield math.ceil(quota / period)


def _cgroup_rooms() -> Iterator[int]:
    for kind, folder in _cgroup_folders("memory"):
        limits, held = _CGROUP_NAMES[kind]
        for name in limits:
            with suppress(OSError, ValueError):  # The file is absent, or says "max".
                limit, statistics = int((folder / name).read_text()), _statistics(folder / "memory.stat")
                # In a container of version 1, this is the only trace of the limits above it.
                limit = min(limit, statistics.get("hierarchical_memory_limit", limit))
                yield limit - sum(statistics.get(key, 0) for key in held)


def _cgroup_folders(controller: str) -> Iterator[tuple[str, Path]]:
    """This process's cgroups and their ancestors, as far up as they are mounted."""
    try:
        memberships, mounts = (
            (_PROC / "self" / name).read_text(errors="surrogateescape") for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", memberships, re.MULTILINE):
        if controllers and controller not in controllers.split(","):
            continue
        kind, options = ("cgroup", rf"\S*\b{controller}\b") if controllers else ("cgroup2", "")
        for root, point in re.findall(
            rf"^(?:\S+ ){{3}}(\S+) (\S+) .* - {kind} \S+ {options}", mounts, re.MULTILINE
        ):
            inner = Path(path).relative_to(root) if Path(path).is_relative_to(root) else Path()
            yield from ((kind, point / folder) for folder in (inner, *inner.parents))


def _statistics(path: Path) -> dict[str, int]:
    return {key: int(value) for key, value in re.findall(r"^(\w+):? +(\d+)", path.read_text(), re.MULTILINE)}
