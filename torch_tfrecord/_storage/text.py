"""Small text files that go with the data."""

import codecs
import json
import re
from typing import Any

from ..errors import FormatError, LimitError
from .files import File


def read_text(file: File) -> str:
    content = file.read_all()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FormatError(f"{file.name}: expected UTF-8 text, found UTF-16; save it as UTF-8")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(
            f"{file.name}: expected UTF-8 text, found an invalid byte at {error.start}"
        ) from None


def read_json(file: File) -> Any:
    text = read_text(file)
    try:
        return json.loads(text)
    except RecursionError:
        raise LimitError(f"{file.name}: the nesting is deeper than can be parsed") from None
    except ValueError as error:
        found = f"this fault: {error}" if text.strip() else "an empty file"
        raise FormatError(f"{file.name}: expected JSON, found {found}") from None


def read_names(file: File, count: int | None = None) -> list[str]:
    """Class names, one a line. A line that would shift the names after it is refused.

    `count`, the number of classes, settles whether blank lines stand for classes. The caller checks it.
    """
    lines = re.split(r"\r\n?|\n", read_text(file).rstrip("\r\n"))
    names = [line.strip() for line in lines if line.strip()]
    if len(names) == count:
        return names
    if len(lines) == count and all(lines):  # In a set of characters, one class is the space.
        return [line.strip() or line for line in lines]
    for number, line in enumerate(lines[: len(names)], 1):
        if not line.strip() or re.match(r"#\s+\S", line):
            raise FormatError(
                f"{file.name}: line {number}: expected the name of class {number - 1}, found "
                f"{'a comment' if line.strip() else 'a blank line'}; remove the line, or name the class"
            )
    return names
