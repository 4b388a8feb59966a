"""Which failures are tried again, for how long, and what is raised in the end."""

import logging
import os
import random
import ssl
import time
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from http.client import responses
from typing import Any, TypeVar

from ..._base.concurrency import stop_if_abandoned
from .urls import Url, scrub

POLL_SECONDS = 0.05
"""How soon a wait notices that nobody wants its result any more."""

_Result = TypeVar("_Result")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_log = logging.getLogger("torch_tfrecord.remote")
_FINAL = (ImportError, NotImplementedError, IsADirectoryError, NotADirectoryError, TypeError, ValueError)


class Changed(Exception):
    """The object is not the version that was opened."""


class BadStatus(Exception):
    def __init__(self, status: int, code: str = "") -> None:
        """`code` is the store's own name for the fault."""
        super().__init__(f"HTTP {status} {code or responses.get(status, '')}".strip())
        self.status, self.code = status, code


def timeout() -> float:
    """How many seconds a server may stay silent."""
    return _setting("TORCH_TFRECORD_TIMEOUT", float, 20, 0.001)


def deadline(size: int) -> float:
    """How many seconds a request for `size` bytes may take, so that a trickle ends too."""
    return timeout() * (4 + size / (1 << 20))


def _setting(name: str, kind: type, default: float, least: float) -> Any:
    text = os.environ.get(name) or default
    try:
        if (value := kind(text)) >= least:
            return value
    except ValueError:
        pass
    raise ValueError(f"{name}: expected {kind.__name__} of at least {least}, found {text!r}")


def retrying(request: Callable[[], _Result], url: Url, options: Mapping[str, object], needs: str) -> _Result:
    """Drivers quote URLs and keys in their exceptions, so none of those gets out, even as a cause.

    `needs` says which permissions the store asks for.
    """
    attempts = 1 + _setting("TORCH_TFRECORD_RETRIES", int, 8, 0)
    for attempt in range(attempts):
        try:
            return request()
        except (Changed, CancelledError):
            raise
        except Exception as error:
            final, reason = _judge(error), scrub(_describe(error), url, options)
        if final is FileNotFoundError:
            raise FileNotFoundError(f"{url!r}: no such file ({reason})")
        if final is PermissionError:
            raise PermissionError(f"{url!r}: access is forbidden; check the credentials ({reason}){needs}")
        if final:
            raise final(f"{url!r}: {reason}")
        if attempt + 1 < attempts:
            _log.info("%r: trying again after %s (attempt %d of %d)", url, reason, attempt + 1, attempts)
            _pause(attempt + 1)
    raise ConnectionError(f"{url!r}: gave up after {attempts} attempts; the last ended with {reason}")


def _pause(attempt: int) -> None:
    # Not the global generator: users seed that, and every rank would then retry in step.
    jitter = random.SystemRandom().uniform(0.5, 1)
    end = time.monotonic() + min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(attempt - 1, 16)) * jitter
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))
        stop_if_abandoned()


def _describe(error: Exception) -> str:
    if isinstance(error, BadStatus):
        return str(error)
    if isinstance(error, TimeoutError):
        return "a timeout"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _status_of(error: BaseException | None) -> int | None:
    """Each client has a name of its own for it."""
    holders = error, getattr(error, "response", None)
    found = (getattr(holder, name, None) for holder in holders for name in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int) and 300 <= status < 600), None)


def _judge(error: Exception) -> type[Exception] | None:
    """What to raise at once. None if another attempt may succeed."""
    if _status_of(error.__cause__) in (401, 403):  # Hugging Face's client calls that a missing file.
        return PermissionError
    if status := _status_of(error):
        if status in (408, 429) or (status >= 500 and status != 501):
            return None
        if getattr(error, "code", None) == "RequestTimeout":  # S3 sends it with a 400.
            return None
        known = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError, 410: FileNotFoundError}
        return known.get(status, OSError)
    if isinstance(error, ssl.SSLCertVerificationError):
        return OSError
    return next(
        (kind for kind in (FileNotFoundError, PermissionError, *_FINAL) if isinstance(error, kind)), None
    )
