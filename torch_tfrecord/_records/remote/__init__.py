"""Files behind fsspec URLs."""

from .access import check_writable, exists, find_files, open_file, upload
from .urls import redact

__all__ = ["check_writable", "exists", "find_files", "open_file", "redact", "upload"]
