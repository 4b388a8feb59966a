"""The options that several commands share."""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from typing import Any

import click

from .._base.concurrency import Pool
from .._base.limits import Limits
from .output import reported

Command = Callable[..., int | None]
_SECRET_KEY = re.compile("key|secret|token|pass|auth|credential|connection|sas", re.IGNORECASE)


class Size(click.ParamType):
    name = "size"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])i?)?B?", str(value), re.IGNORECASE)):
            self.fail(f"expected a number such as 5000, 64K, 128M or 2G, found {value!r}", param, ctx)
        return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))


def _limits(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Limits:
    names, values = [field.name for field in dataclasses.fields(Limits)], {}
    for text in given:
        name, _, value = text.partition("=")
        if (name := name.replace("-", "_")) not in names:
            raise click.BadParameter(f"expected NAME=N with a name from {', '.join(names)}; found {text!r}")
        values[name] = Size().convert(value, param, ctx)
    return Limits(**values)


def _storage_options(
    ctx: click.Context, param: click.Parameter, given: tuple[str, ...]
) -> dict[str, object] | None:
    options: dict[str, object] = {}
    for text in given:
        key, is_pair, value = text.partition("=")
        if not (key and is_pair):
            raise click.BadParameter("expected KEY=VALUE")  # Not echoed: it may be a secret.
        options[key] = {"True": True, "False": False}.get(value, value)
        with suppress(ValueError):
            options[key] = json.loads(value)
    return options or None


def _secrets_in(value: object, is_secret: bool = False) -> list[str]:
    if isinstance(value, dict):
        return [s for k, v in value.items() for s in _secrets_in(v, is_secret or bool(_SECRET_KEY.search(k)))]
    return [str(value)] if is_secret and len(str(value)) > 5 else []


def _with(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def _split_names(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [name.strip() for text in given for name in text.split(",") if name.strip()] or None


def _shape(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is not None and not re.fullmatch(r"\d{1,9}([,x] ?\d{1,9}){1,2}", text):
        raise click.BadParameter(f"expected sizes such as 32,32,3, found {text!r}")
    return tuple(map(int, re.split("[,x]", text))) if text else None


def common(command: Command) -> Command:
    """Adds the options of every command, and reports its failures."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        with reported(_secrets_in(arguments["storage_options"])):
            status = command(**arguments)
        click.get_current_context().exit(status or 0)

    return _with(
        click.option(
            "--storage-option",
            "storage_options",
            metavar="KEY=VALUE",
            multiple=True,
            callback=_storage_options,
            help="For fsspec, with URLs. A value that is JSON is parsed. Repeatable.",
        ),
        click.option(
            "--limit",
            "limits",
            metavar="NAME=N",
            multiple=True,
            callback=_limits,
            help="Change one of the limits on input, such as record_bytes=4G. Repeatable.",
        ),
    )(run)


def parallel(command: Command) -> Command:
    """Turns --workers and --scheduler into `executor`."""

    @functools.wraps(command)
    def run(workers: int | None, scheduler: str | None, **arguments: object) -> int | None:
        if workers and scheduler:
            raise click.UsageError("pass --workers or --scheduler, not both")
        with _executor(workers, scheduler) as executor:
            return command(executor=executor, progress=True, **arguments)

    return _with(
        click.option(
            "-j", "--workers", type=click.IntRange(1), help="Local threads. Default: one a core, up to 8."
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    )(run)


@contextmanager
def _executor(workers: int | None, scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler:
        try:
            from distributed import Client, KilledWorker
        except ImportError:
            raise ImportError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
        with Client(scheduler, set_as_default=False) as client:
            try:
                # Not pure: Dask would otherwise answer a repeated task from memory, without writing.
                yield client.get_executor(pure=False)
            except KilledWorker as error:
                raise OSError(str(error)) from None
    elif workers:
        with Pool(workers, "tools") as pool:
            yield pool
    else:
        yield None


files = click.argument("files", nargs=-1, required=True)
split = click.option("--split", help="Of a folder that has several. Default: train.")
force = click.option("--force", is_flag=True, help="Overwrite what is in the way.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
at = click.option("--at", default=0, help="The first record's number, from 0; negative counts from the end.")
pictures = _with(
    click.option("--image-key", metavar="KEY", help="The feature that holds the image."),
    click.option("--label-key", metavar="KEY", help="The feature that holds the label."),
    click.option(
        "--shape", metavar="H,W,C", callback=_shape, help="Of raw uint8 pixels; C,H,W and H,W work too."
    ),
    click.option("--label-names", metavar="FILE", help="A text file with a class name on each line."),
)


def features(text: str) -> Callable[[Command], Command]:
    return click.option("--features", metavar="A,B", multiple=True, callback=_split_names, help=text)
