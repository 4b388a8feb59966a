"""Conversion: any source becomes Example payloads, which any target writes, a shard to a task."""

from .conversion import Conversion, convert

__all__ = ["Conversion", "convert"]
