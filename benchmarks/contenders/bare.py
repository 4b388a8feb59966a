"""The files read from start to end on two threads into a reused buffer, with nothing parsed or checked."""

from concurrent.futures import ThreadPoolExecutor

from ..workloads import Workload
from . import Epoch

PACKAGE = None  # Not a loader, so there are no records to check.


def _read(path: str) -> None:
    buffer = bytearray(1 << 18)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def reader(workload: Workload) -> Epoch:
    pool = ThreadPoolExecutor(2)

    def epoch() -> list[dict[str, range]]:
        list(pool.map(_read, workload.files))
        return [{"label": range(workload.records)}]

    return epoch
