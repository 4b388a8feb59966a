"""Files behind fsspec URLs."""

from .access import (
    check_writable,
    exists,
    list_folder,
    list_names,
    match,
    open_file,
    remove,
    upload,
    walk_files,
)

__all__ = [
    "check_writable",
    "exists",
    "list_folder",
    "list_names",
    "match",
    "open_file",
    "remove",
    "upload",
    "walk_files",
]
