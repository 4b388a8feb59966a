"""What the terminal gets: data as text that it only shows, and a line and an exit status for a failure."""

import base64
import errno
import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from .._base.faults import printable
from ..errors import TFRecordError

if TYPE_CHECKING:
    from .._base.limits import Limits
    from ..tools import FeatureSummary, Inspection

_LONGEST_BINARY = 64
_LONGEST_LIST = 2048
_LONGEST_SAMPLE = 40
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


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(printable(line).encode(), err=err)


def say_json(value: object, indent: int | None = None) -> None:
    for line in json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent).split("\n"):
        say(
            line
            if line.isprintable()
            else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def jsonable(value: object, limits: "Limits", *, full: bool = False) -> Any:
    """Text becomes a string. Other bytes become base64, or just their size if they are many."""
    if isinstance(value, dict):
        return {key: jsonable(child, limits, full=full) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(child, limits, full=full) for child in value]
    if isinstance(value, float):
        return _shortest(value) if math.isfinite(value) else json.dumps(value)
    if not isinstance(value, bytes):
        return value
    from ..tools._examples import content_of

    content = content_of(value, limits)
    if content == "text" and (full or len(value) <= 64 * _LONGEST_BINARY):
        return value.decode()
    if full or len(value) <= _LONGEST_BINARY:
        return {"base64": base64.b64encode(value).decode()}
    return {"bytes": len(value), "looks_like": content}


def shortened(values: object) -> object:
    """A long list becomes its length and its start. The steps of a feature list count together."""
    if not isinstance(values, list):
        return values
    if sum(len(each) if isinstance(each, list) else 1 for each in values) <= _LONGEST_LIST:
        return values
    first = [shortened(step) for step in values[:1]] if isinstance(values[0], list) else values[:8]
    return {"length": len(values), "first": first}


def _shortest(value: float) -> float:
    """The fewest digits that give the same float32."""
    import numpy as np

    return float(str(np.float32(value)))


def say_inspection(report: "Inspection", limits: "Limits") -> None:
    facts = {
        "format": report.format + (f" ({report.name})" if report.name else ""),
        "files": f"{len(report.files):,}",
        "records": f"{report.records:,}",
        "bytes": f"{report.bytes:,}",
        "compression": ", ".join(report.compression),
        "payload": report.payload,
        "splits": ", ".join(f"{name} {count:,}" for name, count in report.splits.items()),
    }
    rows = [[name, fact] for name, fact in facts.items() if fact]
    for key, names in report.classes.items():
        rows.append(
            ["classes", f"{key} ({len(names):,}): {', '.join(names[:10])}{', ...' * (len(names) > 10)}"]
        )
    _say_table([*rows, *(["damage", text] for text in report.damage)])
    if report.features:
        say()
        header = ["feature", "kind", "length", "missing", "range", "sample"]
        rows = [header, *(_feature_row(feature, limits) for feature in report.features)]
        _say_table(rows if report.sampled else [row[:2] for row in rows])
    say()
    say(f"From {report.sampled:,} of {counted(report.records, 'record')}. To load the data:")
    say()
    for line in report.code.rstrip("\n").split("\n"):
        say(line)


def _feature_row(feature: "FeatureSummary", limits: "Limits") -> list[str]:
    notes = [*feature.looks_like, *([feature.spec] if feature.spec else [])]
    values = jsonable(feature.sample, limits)
    sample = ", ".join(repr(value) for value in values if not isinstance(value, dict))
    return [
        feature.name,
        feature.kind + (f" ({', '.join(notes)})" if notes else ""),
        (f"{_span(feature.steps)} steps of " if feature.steps else "") + _span(feature.lengths),
        f"{max(feature.missing, 0.001):.1%}" if feature.missing else "0%",
        _span(feature.range) + " B" * bool(feature.looks_like) if feature.range else "",
        sample if len(sample) <= _LONGEST_SAMPLE else sample[: _LONGEST_SAMPLE - 3] + "...",
    ]


def _span(bounds: tuple[float, float]) -> str:
    return "..".join(dict.fromkeys(f"{end:.6g}" if isinstance(end, float) else str(end) for end in bounds))


def _say_table(rows: list[list[str]]) -> None:
    widths = [min(48, max(map(len, column))) for column in zip(*rows)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip(" "))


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
