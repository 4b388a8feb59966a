"""The leaves of a features.json in any of its three forms, and those of them that `features=` chooses."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from ..._base.limits import Limits
from ..._storage.files import File
from ..._storage.text import read_json
from ...errors import FeatureError, FormatError, LimitError, TFRecordError
from ..spec import Spec

# The last part of a class's name in the old forms, and the key that holds its content in the current one.
_KINDS = {
    "FeaturesDict": "featuresDict",
    "Sequence": "sequence",
    "Dataset": "sequence",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "ClassLabel": "classLabel",
    "Image": "image",
    "LabeledImage": "image",
    "Video": "video",
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
}

Content = dict[str, Any]
"""An object in a JSON file."""

Overrides = Mapping[str, Any]
"""Names to specs, to None for a feature that is left out, or to further `Overrides`."""
Choice = Overrides | Iterable[str | Overrides] | str | None


@dataclass(frozen=True)
class Leaf:
    """A feature that holds no others."""

    path: tuple[str, ...]
    lengths: tuple[int, ...]
    """Of the sequences around it, outermost first; -1 where it varies."""
    kind: str
    """A content key of the current form, or the name of a class that is not TFDS's own."""
    content: Content
    """With camelCase keys."""
    depths: tuple[int, ...] = ()
    """For each sequence around it that may hold other features too: how much of `path` names it."""

    @property
    def key(self) -> str:
        return "/".join(self.path)


@contextmanager
def faults_named(where: str) -> Iterator[None]:
    """Whatever goes wrong while metadata is picked apart is a fault of that file."""
    try:
        yield
    except TFRecordError as error:
        raise type(error)(f"{where}: {error}") from None
    except RecursionError:
        raise LimitError(f"{where}: the nesting is deeper than can be parsed") from None
    except KeyError as error:
        raise FormatError(f"{where}: expected TFDS metadata, found no entry {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise FormatError(f"{where}: expected TFDS metadata, found this fault: {error}") from None


def read_leaves(file: File, limits: Limits) -> list[Leaf]:
    root = read_json(file)
    with faults_named(file.name):
        leaves = list(_walk(root, (), (), 0, limits))
        if any(not leaf.path for leaf in leaves):
            raise FormatError(f"expected a dict of features, found {leaves[0].kind!r}")
        if twice := [key for key, count in Counter(leaf.key for leaf in leaves).items() if count > 1]:
            raise FormatError(f"feature {twice[0]!r}: expected the key once, found it twice")
    return leaves


def shape_of(content: Content) -> tuple[int, ...]:
    shape = content.get("shape") or ()
    sizes = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
    return tuple(map(_size, sizes))


def _size(value: object) -> int:
    size = -1 if value is None else int(str(value))
    if size < -1:
        raise FormatError(f"expected a size of -1 or more, found {size}")
    return size


def _walk(
    node: object, path: tuple[str, ...], lengths: tuple[int, ...], depth: int, limits: Limits
) -> Iterator[Leaf]:
    limits.check("nesting", depth, "the nesting of features")
    kind, content = _opened(node)
    if kind == "featuresDict":
        for name, child in content.get("features", {}).items():
            yield from _walk(child, (*path, name), lengths, depth + 1, limits)
    elif kind == "sequence":
        length = _size(content.get("length")) or -1
        for leaf in _walk(content["feature"], path, (*lengths, length), depth + 1, limits):
            yield replace(leaf, depths=(len(path), *leaf.depths))
    elif kind == "video":
        length, *frame = shape_of(content) or (-1, -1, -1, 3)
        yield Leaf(path, (*lengths, length or -1), "image", {**content, "shape": frame})
    elif kind == "translation" and content.get("variableLanguagesPerExample"):
        yield from (Leaf((*path, name), (*lengths, -1), "text", {}) for name in ("language", "translation"))
    elif kind == "translation":
        yield from (Leaf((*path, str(name)), lengths, "text", {}) for name in content["languages"])
    else:
        yield Leaf(path, lengths, kind, content)


def _opened(node: Any) -> tuple[str, Content]:
    """A feature's kind and content, as the current form has them."""
    node = _camel_cased(node)
    name = (node["type"] if "type" in node else node["pythonClassName"]).rpartition(".")[2]
    for kind in _KINDS.values():
        if kind in node:
            return kind, _camel_cased(node[kind])
    content = node["content"] if "type" in node else node["jsonFeature"]["json"]
    content = json.loads(content) if isinstance(content, str) else content
    if name == "FeaturesDict" and "protoCls" not in node:
        content = {"features": content}
    if name == "TranslationVariableLanguages":
        content = {"variableLanguagesPerExample": True}
    return (_KINDS[name], _camel_cased(content)) if name in _KINDS else (f"the class {name}", {})


def _camel_cased(content: Content) -> Content:
    return {re.sub("_(.)", lambda match: match[1].upper(), key): value for key, value in content.items()}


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


def _flat(overrides: object, prefix: str) -> Iterator[tuple[str, Spec | None]]:
    if not isinstance(overrides, Mapping):
        raise TypeError(f"features must hold names, or map names to specs or None; found {overrides!r}")
    for name, value in overrides.items():
        if isinstance(value, Spec | None):
            yield f"{prefix}{name}", value
        else:
            yield from _flat(value, f"{prefix}{name}/")
