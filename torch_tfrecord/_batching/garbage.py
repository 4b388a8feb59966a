"""Pauses the garbage collector, whose passes over thousands of new tensors cost more than making them."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []


@contextmanager
def collection_paused() -> Iterator[None]:
    if not gc.isenabled():  # By the user, or by another thread, which will resume it.
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.pop()


def _resume_in_child() -> None:
    """The thread that would have done so is not forked."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
