"""Loads the C extensions. `core` and `imaging` are None when the portable engine is in use."""

import os
from importlib import import_module
from typing import Any, Literal

from .._base.faults import warn


def _load() -> tuple[Any, Any]:
    choice = os.environ.get("TORCH_TFRECORD_ENGINE") or None
    if choice not in (None, "native", "portable"):
        raise ValueError(f"TORCH_TFRECORD_ENGINE must be 'native' or 'portable', not {choice!r}")
    if choice == "portable":
        return None, None
    try:
        return import_module("._core", __name__), import_module("._imaging", __name__)
    except ImportError as error:
        if choice == "native":
            raise
        warn(
            f"torch_tfrecord is using its slower portable engine, because its C core is missing ({error}). "
            "Reinstall with a C compiler, or set TORCH_TFRECORD_ENGINE=portable to hide this notice.",
            stacklevel=2,
        )
        return None, None


core, imaging = _load()


def engine() -> Literal["native", "portable"]:
    """Which engine reads and parses records: the C core, or protobuf and crc32c.

    Example:
        >>> ttr.engine() in ("native", "portable")
        True
    """
    return "portable" if core is None else "native"
