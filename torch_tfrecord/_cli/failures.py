"""Turns exceptions and warnings into a line on stderr, and an exit status."""

import errno
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from ..errors import TFRecordError
from .output import say

BAD_DATA, BAD_USAGE = 1, 2
_USAGE_ERRORS = (
    ValueError,
    ImportError,
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
)
# The library's messages name Python's arguments.
_FLAGS = (
    (r"limits=Limits\((\w+)=\.\.\.\)", lambda match: f"--limit {match[1]}=N"),
    (r"^storage_options", lambda match: "--storage-option"),
    (r"pass download=True, or ", lambda match: ""),
    (r"keep_float64=False", lambda match: "--round-float64"),
    (r"\b(force|keep_float64|shuffle|images)=True", lambda match: "--" + match[1].replace("_", "-")),
    (
        r"\b(features|image_key|label_key|shape|to|seed|shard_bytes|label_names|split)=(?=[ ,;]|$)",
        lambda match: "--" + match[1].replace("_", "-"),
    ),
)


@contextmanager
def reported(secrets: Iterable[str]) -> Iterator[None]:
    def tell(label: str, message: object) -> None:
        text = str(message)
        for secret in secrets:
            text = text.replace(secret, "***")
        for pattern, flag in _FLAGS:
            text = re.sub(pattern, flag, text)
        say(f"{label}: {text}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell("Warning", message)
        try:
            yield
        except (TFRecordError, OSError, *_USAGE_ERRORS) as error:
            if isinstance(error, OSError) and error.errno == errno.EPIPE:
                raise  # click ends quietly when the reader of a pipe leaves.
            message = str(error)
            if isinstance(error, OSError) and error.strerror:
                message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
            for line in (message, *getattr(error, "__notes__", ())):
                tell("Error", line)
            raise click.exceptions.Exit(BAD_USAGE if isinstance(error, _USAGE_ERRORS) else BAD_DATA) from None
