"""The `torch-tfrecord` command."""

from .commands import main

__all__ = ["main"]
