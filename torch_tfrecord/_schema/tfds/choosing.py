"""Applies `features=` to the leaves that a dataset has."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from ...errors import FeatureError
from ..spec import Spec
from .metadata import Leaf

Overrides = Mapping[str, Any]
"""Names to specs, to None for a feature that is left out, or to further `Overrides`."""
Choice = Overrides | Iterable[str | Overrides] | str | None


def choose(leaves: list[Leaf], choice: Choice) -> list[tuple[Leaf, Spec | None]]:
    """The leaves to read, each with its override if it has one. A list reads only what it names.

    A spec with a `key` may have a new name, and is then a further leaf. So is an image with
    `missing="zeros"` that the dataset lacks.
    """
    leaves = list(leaves)
    groups: dict[str, list[str]] = {}
    for leaf in leaves:
        for prefix in accumulate(leaf.path, lambda parent, name: f"{parent}/{name}"):
            groups.setdefault(prefix, []).append(leaf.key)

    def keys_under(name: str) -> list[str]:
        if name not in groups:
            raise FeatureError(f"feature {name!r}: expected one of {list(groups)}, found no such feature")
        return groups[name]

    chosen: dict[str, Spec | None] = {}
    if choice is None or isinstance(choice, Mapping):
        chosen = dict.fromkeys(leaf.key for leaf in leaves)
        choice = [choice or {}]
    for entry in [choice] if isinstance(choice, str) else choice:
        if isinstance(entry, str):
            chosen = dict.fromkeys(keys_under(entry)) | chosen
            continue
        for name, spec in _flat(entry, ""):
            slot = spec._slots(spec._stored_key(name))[0] if spec and name not in groups else None
            may_lack = getattr(spec, "missing", None) == "zeros"
            if slot and (slot.key != name or may_lack):
                leaves.append(_new_leaf(name, slot.key, leaves, may_lack))
                groups[name] = [name]
            keys = keys_under(name)
            if spec is None:
                chosen = {key: kept for key, kept in chosen.items() if key not in keys}
            elif name in keys:
                chosen[name] = spec
            else:
                raise ValueError(f"{name!r} is a group; give a spec to each of {keys} instead")
    return [(leaf, chosen[leaf.key]) for leaf in leaves if leaf.key in chosen]


def _new_leaf(name: str, stored: str, leaves: list[Leaf], may_lack: bool) -> Leaf:
    """It lies in the same sequences as the leaf whose values it reads."""
    if parent := next((leaf.key for leaf in leaves if name.startswith(f"{leaf.key}/")), None):
        raise ValueError(f"the new field {name!r} cannot lie inside the feature {parent!r}")
    for leaf in leaves:
        if f"{stored}/".startswith(f"{leaf.key}/"):
            return replace(leaf, path=tuple(name.split("/")))
    if may_lack:
        parts = tuple(stored.split("/"))
        shared = [[d for d in leaf.depths if leaf.path[:d] == parts[:d]] for leaf in leaves]
        levels = max(map(len, shared), default=0)
        beside = [leaf for leaf, own in zip(leaves, shared) if len(own) == len(leaf.lengths) == levels]
        lengths = next((leaf.lengths for leaf, own in zip(leaves, shared) if len(own) == levels), ())[:levels]
        return Leaf(tuple(name.split("/")), lengths, "absent", {"beside": beside})
    raise FeatureError(
        f"feature {name!r}: expected a key of {[leaf.key for leaf in leaves]}, found {stored!r}"
    )


def _flat(overrides: Any, prefix: str) -> Iterator[tuple[str, Spec | None]]:
    if not isinstance(overrides, Mapping):
        raise TypeError(f"features must hold names, or map names to specs or None; found {overrides!r}")
    for name, value in overrides.items():
        if isinstance(value, Spec | None):
            yield f"{prefix}{name}", value
        else:
            yield from _flat(value, f"{prefix}{name}/")
