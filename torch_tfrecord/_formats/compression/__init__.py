"""gzip, zlib and Snappy, read from the start or from a seek point."""

from importlib import import_module
from types import ModuleType


def library(name: str, needed_for: str) -> ModuleType:
    """Imports a codec's library, which only those who have such files need."""
    try:
        return import_module(name)
    except ImportError:
        raise ImportError(f"{needed_for} needs {name}: pip install {name}", name=name) from None
