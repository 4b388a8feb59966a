"""Reads the metadata that TensorFlow Datasets keeps beside its shards. Nothing here imports torch."""

from .folder import Folder, open_folder
from .leaves import Choice
from .splits import ShardRun, Split, runs_of

__all__ = ["Choice", "Folder", "ShardRun", "Split", "open_folder", "runs_of"]
