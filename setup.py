"""Builds the C extensions. They are optional: without a compiler the portable engine is used."""

import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

NATIVE = Path("torch_tfrecord/_native")
# Without contraction, float results are the same on every processor and on both engines.
UNIX_FLAGS = ["-std=c11", "-O3", "-Wall", "-Wextra", "-ffp-contract=off", "-fvisibility=hidden"]


def extension(name):
    return Extension(
        f"torch_tfrecord._native._{name}",
        sources=sorted(path.as_posix() for path in (NATIVE / name).glob("*.c")),
        depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
        define_macros=[] if IS_FREE_THREADED else [("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=["/O2", "/std:c11"] if sys.platform == "win32" else UNIX_FLAGS,
        py_limited_api=not IS_FREE_THREADED,
        optional=True,
    )


setup(
    ext_modules=[extension("core"), extension("imaging")],
    # Free-threaded Python has no stable ABI. It turns the GIL on when it imports our extensions.
    options={} if IS_FREE_THREADED else {"bdist_wheel": {"py_limited_api": "cp311"}},
)
