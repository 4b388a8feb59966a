"""The share of a process's processor time that is spent holding the GIL.

Only one thread at a time can do that part, so one over the share is the most cores that the process can use.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def sampling() -> Iterator[dict[str, int]]:
    """The dict gets `ticks` and `ticks_under_gil` at the end."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/gil.so"
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", source, "-o", built], check=True)
        library = ctypes.CDLL(built)
    counts: dict[str, int] = {}
    library.count_every(ctypes.c_long(1000))
    try:
        yield counts
    finally:
        library.count_every(ctypes.c_long(0))
        counts |= {name: ctypes.c_long.in_dll(library, name).value for name in ("ticks", "ticks_under_gil")}
