"""How a field is batched, and how it stays so through the user's `map`.

The schema gives each field its form. A stock DataLoader hands `collate_fn` nothing but samples, so a tensor
whose batch is not a plain stack is labelled with its form, and a `FormKeeper` labels what a map makes of it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .._schema.pad import fill_of, pad_from_label
from .trees import Path, leaf_paths

LABEL = "_torch_tfrecord_hint"

Form = tuple[str, bool | None, Any, Any]
"""("stack", "ragged" or "list"; whether it holds images; its padding; that of its steps). A plain tuple, so
that saved samples load with `weights_only`."""

UNKNOWN: Form = ("stack", None, None, None)


def labelled(tensors: list[Any], form: Form) -> list[Any]:
    for tensor in tensors:
        setattr(tensor, LABEL, form)
    return tensors


def form_of(tensors: list[Any]) -> Form:
    """The last label counts, since by then a `FormKeeper` has seen all of the batch."""
    return next((getattr(each, LABEL) for each in reversed(tensors) if hasattr(each, LABEL)), UNKNOWN)


@dataclass
class _Seen:
    """What a map has made of one field so far."""

    shape: torch.Size
    is_resized: bool = False
    varies: bool = False
    varies_within: bool = False
    """Whether the axes that a batch cannot pad or leave ragged have differed."""


class FormKeeper:
    """A field that keeps its name through a function keeps its form, where that still fits.

    A function that brings every sample to one size is asking for a stack, and gets one.
    """

    def __init__(self) -> None:
        self._seen: dict[Path, _Seen] = {}

    def around(self, function: Callable[..., Any], sample: Any) -> Callable[..., Any]:
        """`function`, for samples with the fields of this one."""
        paths = _labelled_paths(sample)

        def keeping_forms(value: Any, *arguments: Any) -> Any:
            before = [_at(value, path) for path in paths]  # Now, since the function may change `value`.
            result = function(value, *arguments)
            for path, old in zip(paths, before):
                self._carry(path, old, _at(result, path))
            return result

        def keeping_stacks(value: Any, *arguments: Any) -> Any:
            """The same, but quicker, for the usual dict whose images pass through untouched."""
            before = value.copy() if type(value) is dict else {}
            result = function(value, *arguments)
            if isinstance(result, dict):
                for path in paths:
                    if (new := result.get(path[0])) is not (old := before.get(path[0])):
                        self._carry(path, old, new)
            return result

        if type(sample) is dict and all(len(p) == 1 and form_of([sample[p[0]]])[0] == "stack" for p in paths):
            return keeping_stacks if paths else function
        return keeping_forms if paths else function

    def parts(self, function: Callable[[Any], Iterable[Any]], value: Any) -> Iterator[Any]:
        before = [(path, _at(value, path)) for path in _labelled_paths(value)]
        for part in function(value):
            for path, old in before:
                self._carry(path, old, _at(part, path))
            yield part

    def _carry(self, path: Path, old: Any, new: Any) -> None:
        form = getattr(old, LABEL, UNKNOWN)
        if (new is old and form[0] == "stack") or form is UNKNOWN or not isinstance(new, torch.Tensor):
            return
        if new is old or not hasattr(new, LABEL):  # Otherwise it came from another field.
            setattr(new, LABEL, self._fitted(path, form, old, new) if new.ndim == old.ndim else UNKNOWN)

    def _fitted(self, path: Path, form: Form, old: torch.Tensor, new: torch.Tensor) -> Form:
        kind, is_image, pad, inner_pad = form
        shape = new.shape
        has_pixels = new.dtype == old.dtype or new.is_floating_point()
        if new is not old:
            is_image = True if is_image and has_pixels and shape[-3:-2] == old.shape[-3:-2] else None
        if kind != "stack":
            seen = self._seen.get(path) or self._seen.setdefault(path, _Seen(shape))
            fixed = 1 if inner_pad is None else 2
            seen.is_resized |= shape != old.shape
            seen.varies |= shape != seen.shape
            seen.varies_within |= kind == "ragged" and shape[fixed:] != seen.shape[fixed:]
            if new.dtype != old.dtype:
                pad, inner_pad = (
                    each if holds(new.dtype, pad_from_label(each)) else None for each in (pad, inner_pad)
                )
            if not seen.varies_within and (seen.varies or not seen.is_resized or pad is not None):
                return kind, is_image, pad, inner_pad
        return "stack", is_image, None, None


def holds(dtype: torch.dtype, pad: Any) -> bool:
    if isinstance(pad := fill_of(pad), str | bytes):
        return False
    if pad is None or dtype.is_floating_point or dtype.is_complex:
        return True
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= pad <= high and pad == int(pad)


def _labelled_paths(sample: Any) -> list[Path]:
    return [
        path for path, leaf in leaf_paths(sample) if isinstance(leaf, torch.Tensor) and hasattr(leaf, LABEL)
    ]


def _at(tree: Any, path: Path) -> Any:
    for name in path:
        if isinstance(tree, dict):
            tree = tree.get(name)
        elif isinstance(tree, tuple) and type(name) is int and name < len(tree):
            tree = tree[name]
        else:
            return None
    return tree
