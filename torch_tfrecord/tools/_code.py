"""Writes the Python that loads a dataset. Every name from a file goes through `repr`."""

from dataclasses import asdict
from typing import Any

from .._base.limits import DEFAULT_LIMITS, Limits
from .._schema.spec import Wrapper
from .._storage.names import without_secrets
from .._storage.paths import StorageOptions


def loading_code(
    function: str,
    paths: str | list[str],
    *,
    features: dict[str, Any] | None = None,
    arguments: tuple[str, ...] = (),
    options: StorageOptions = None,
    limits: Limits = DEFAULT_LIMITS,
) -> str:
    paths = [without_secrets(path) for path in ([paths] if isinstance(paths, str) else paths)]
    lines, given = ["import torch_tfrecord as ttr", ""], [repr(paths[0] if len(paths) == 1 else paths)]
    if features:
        lines += ["features = {", *(f"    {name!r}: {_spec(spec)}," for name, spec in features.items()), "}"]
        given.append("features")
    given += arguments
    if options:  # The values may be secrets, so they are left to fill in.
        given.append(f"storage_options={dict.fromkeys(options, '...')!r}")
    if raised := [f"{k}={v}" for k, v in asdict(limits).items() if v != getattr(DEFAULT_LIMITS, k)]:
        given.append(f"limits=ttr.Limits({', '.join(raised)})")
    lines += [
        f"dataset = ttr.{function}({', '.join(given)})",
        "batch = next(iter(ttr.Loader(dataset, batch_size=32)), None)",
    ]
    return "\n".join(lines) + "\n"


def _spec(spec: Any) -> str:
    return "ttr." + (repr(spec).replace("(", "(ttr.", 1) if isinstance(spec, Wrapper) else repr(spec))
