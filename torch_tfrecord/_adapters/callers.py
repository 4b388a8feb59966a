"""Finds a framework's object on the call stack, for the cases in which the framework has no hook.

Objects are known by their documented classes. A forked worker inherits the stack.
"""

import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any


def package_of(frame: FrameType) -> str:
    return (frame.f_globals.get("__name__") or "").partition(".")[0]


def running_instance(module_name: str, class_names: Sequence[str]) -> Any:
    """The innermost instance of these classes that is running a method, or None."""
    if (module := sys.modules.get(module_name)) is None:
        return None
    package = module_name.partition(".")[0]
    if missing := [name for name in class_names if not hasattr(module, name)]:
        raise RuntimeError(
            f"torch_tfrecord does not fit this version of {package}, which has no {missing[0]}; "
            f"upgrade torch_tfrecord, or install an earlier {package}"
        )
    classes = tuple(getattr(module, name) for name in class_names)
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if package_of(frame) == package and isinstance(found := frame.f_locals.get("self"), classes):
            return found
    return None
