"""Hands our C code the decoders that Pillow and `deflate` have loaded, to call without the GIL.

Where a build of theirs exports no such functions, as on Windows, images are decoded one by one instead.
"""

import ctypes
from functools import cache
from typing import Any

from ... import _native

_OLDEST_LIBJPEG_TURBO = (2, 1)
"""Earlier ones may crash or give wrong pixels when they skip rows."""


@cache
def link_decoders() -> tuple[bool, bool]:
    """Whether the C code can now decode JPEGs, and whether PNGs."""
    from deflate import _deflate
    from PIL import _imaging, features

    # A look-up in a library also searches those that it depends on.
    libraries = {"libdeflate": ctypes.CDLL(_deflate.__file__)}
    turbo = features.version_feature("libjpeg_turbo") or "0"
    if tuple(map(int, turbo.split(".")[:2])) >= _OLDEST_LIBJPEG_TURBO:
        libraries["jpeg"] = ctypes.CDLL(_imaging.__file__)

    def address(name: str) -> int:
        function: Any = getattr(libraries.get(name.partition("_")[0]), name, None)
        return ctypes.cast(function, ctypes.c_void_p).value or 0

    return _native.imaging.use_libraries(address)
