"""Runs a plan for one reader."""

from .meter import Meter
from .reader import Reader
from .run import read_samples, run

__all__ = ["Meter", "Reader", "read_samples", "run"]
