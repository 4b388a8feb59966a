"""Dicts and tuples of anything."""

from collections.abc import Callable, Iterator
from typing import Any

Path = tuple[Any, ...]


def rebuilt(like: tuple, items: list) -> tuple:
    return type(like)(*items) if hasattr(like, "_fields") else tuple(items)


def map_leaves(function: Callable[[Any], object], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: map_leaves(function, child) for name, child in tree.items()}
    if isinstance(tree, tuple):
        return rebuilt(tree, [map_leaves(function, child) for child in tree])
    return function(tree)


def leaf_paths(tree: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """In the order that `map_leaves` visits them."""
    if isinstance(tree, dict | tuple):
        for name, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaf_paths(child, (*path, name))
    else:
        yield path, tree
