"""All that looks at the call stack. It is the last resort, for where a framework has no hook.

A forked worker inherits the stack of its parent.
"""

import dis
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

_FOR_ITER = dis.opmap["FOR_ITER"]


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        yield frame


def _module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def calling_package() -> str:
    """The package whose code called the function that asks."""
    return _module_of(sys._getframe(2)).partition(".")[0]


class ForLoop(NamedTuple):
    """A `for` statement, in one call of its function. Holding the frame would keep its variables alive."""

    frame_id: int
    code: CodeType
    start: int

    def _offset(self) -> int | None:
        own = (each for each in _frames() if id(each) == self.frame_id and each.f_code is self.code)
        return next((frame.f_lasti for frame in own), None)

    def is_in_this_call(self) -> bool:
        return self._offset() is not None

    def is_running(self) -> bool:
        """Whether the caller is in the loop's body, or in what that calls."""
        offset = self._offset()
        return offset is not None and self.start <= offset < _end_of_loop(self.code, self.start)


@lru_cache(maxsize=64)
def _end_of_loop(code: CodeType, start: int) -> int:
    return next(each.argval for each in dis.get_instructions(code) if each.offset == start)


def asking_loop() -> ForLoop | None:
    """The `for` statement that is advancing the generator that asks, also through other generators."""
    frame = sys._getframe(1)
    while frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_back:
        frame = frame.f_back
    is_for = frame.f_code.co_code[frame.f_lasti] == _FOR_ITER
    return ForLoop(id(frame), frame.f_code, frame.f_lasti) if is_for else None


def lightning_call(*functions: str) -> Mapping[str, object] | None:
    """The variables of the innermost call of one of Lightning's functions, under either of its names."""
    named = (frame for frame in _frames() if frame.f_code.co_name in functions)
    return next((each.f_locals for each in named if "lightning" in _module_of(each).partition(".")[0]), None)


def running_method(kind: type, name: str) -> Mapping[str, Any] | None:
    """The variables of the innermost call of this method on an instance of this class."""
    named = (frame.f_locals for frame in _frames() if frame.f_code.co_name == name)
    return next((names for names in named if issubclass(type(names.get("self")), kind)), None)


def running_instance(module_name: str, class_names: Sequence[str]) -> Any:
    """The innermost instance of these classes that is running a method, or None."""
    if (module := sys.modules.get(module_name)) is None:
        return None
    package = module_name.partition(".")[0]
    if missing := [name for name in class_names if not hasattr(module, name)]:
        raise misfit(package, f"it has no {missing[0]}")
    classes = tuple(getattr(module, name) for name in class_names)
    for frame in _frames():
        is_theirs = _module_of(frame).partition(".")[0] == package
        if is_theirs and isinstance(found := frame.f_locals.get("self"), classes):
            return found
    return None


def misfit(package: str, reason: str) -> RuntimeError:
    return RuntimeError(
        f"torch_tfrecord does not fit this version of {package} ({reason}); "
        f"upgrade torch_tfrecord, or install an earlier {package}"
    )
