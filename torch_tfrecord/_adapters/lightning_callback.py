"""The callback through which a Lightning Trainer makes itself known.

Every Trainer imports this file through an entry point, so it imports next to nothing.
"""

import sys
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING

from .callers import running_instance

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_latest_trainer: Callable[[], "Trainer | None"] = type(None)


class Hooks:
    """The callback's methods. It has no state to save, so checkpoints never name it."""

    package: str

    def __reduce__(self) -> tuple[object, ...]:
        return _new_callback, (self.package,)

    def setup(self, trainer: "Trainer", *_: object, **__: object) -> None:
        from .lightning_loops import attach

        global _latest_trainer
        _latest_trainer = weakref.ref(trainer)
        attach(trainer)

    def on_train_batch_start(
        self, trainer: "Trainer", _: object, batch: object, *__: object, **___: object
    ) -> None:
        """Gives `self.log` the batch size, which Lightning finds only in tensors."""
        from torch.utils._pytree import tree_leaves

        from .._batching.ragged import Ragged

        leaves = tree_leaves(batch, is_leaf=lambda node: isinstance(node, Ragged))
        if any(isinstance(leaf, Ragged) for leaf in leaves) and trainer._results is not None:
            sized = (leaf for leaf in leaves if isinstance(leaf, Ragged) or getattr(leaf, "ndim", 0) > 0)
            trainer._results.batch_size = len(next(sized))

    on_validation_batch_start = on_test_batch_start = on_train_batch_start


@cache
def _callback_class(package: str) -> type:
    return type("TFRecordCallback", (Hooks, sys.modules[package].Callback), {"package": package})


def _new_callback(package: str) -> Hooks:
    __import__(package)
    return _callback_class(package)()


def _callbacks(package: str) -> list[Hooks]:
    is_in_use = f"{__package__}.ranks" in sys.modules  # Datasets and `Loader` import it.
    return [_new_callback(package)] if is_in_use else []


for_lightning, for_pytorch_lightning = (partial(_callbacks, package) for package in _PACKAGES)


def running_trainer() -> "Trainer | None":
    """The Trainer that is at work in this process."""
    if (trainer := _latest_trainer()) and trainer.state.status == "running" and _has_callback(trainer):
        return trainer
    # A Trainer lacks the callback if it was made before the first dataset, and while its tuner runs.
    for package in _PACKAGES:
        if found := running_instance(package, ["Trainer"]):
            if not _has_callback(found):
                # It goes last, since the learning-rate finder takes the first callback for its own.
                found.callbacks = [*found.callbacks, callback := _new_callback(package)]
                callback.setup(found)
            return found
    return None


def _has_callback(trainer: "Trainer") -> bool:
    return any(isinstance(callback, Hooks) for callback in trainer.callbacks)  # type: ignore[attr-defined]
