"""Read TFRecord, ArrayRecord and CIFAR binary files from PyTorch: every record checked, every record once."""

import sys as _sys
from types import FunctionType as _FunctionType

import lazy_loader as _lazy_loader

from ._base import pickling as _pickling

# `__init__.pyi` lists the public names. Each is imported on first use, so that reading, writing and the
# command line never load torch.
_import, __dir__, _listed = _lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _listed if name not in ("__version__", "augment", "compat", "rebuild", "tools")]

_sys.meta_path.append(_pickling.FormerModules())
_pickling.allow_in_checkpoints(_pickling.rebuild)


def __getattr__(name: str) -> object:
    value = _import(name)
    if isinstance(value, _FunctionType):
        value.__module__ = __name__  # For pickles. In a class, this would hide its source.
    _pickling.allow_in_checkpoints(value)
    return globals().setdefault(name, value)
