"""Builds the C extensions. They are optional: without a compiler the portable engine is used."""

import sys
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("torch_tfrecord/_native")
# Without contraction, float results are the same on every processor and on both engines.
UNIX_FLAGS = ["-std=c11", "-O3", "-Wall", "-Wextra", "-ffp-contract=off", "-fvisibility=hidden"]


def extension(name):
    return Extension(
        f"torch_tfrecord._native._{name}",
        sources=sorted(path.as_posix() for path in (NATIVE / name).glob("*.c")),
        depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=["/O2", "/std:c11"] if sys.platform == "win32" else UNIX_FLAGS,
        py_limited_api=True,
        optional=True,
    )


setup(
    ext_modules=[extension("core"), extension("imaging")],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
