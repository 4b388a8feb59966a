"""The callback through which a Lightning Trainer makes itself known.

Every Trainer imports this file through an entry point, so it imports next to nothing.
"""

import sys
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from .callers import running_instance

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_latest_trainer: Callable[[], Any] = type(None)


class Hooks:
    """It has no state to save, so checkpoints never name it."""

    package: str
    has_begun_training = False
    is_epoch_named = False
    """Whether a pass that begins now has been told its epoch by Lightning."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_callback, (self.package,)

    def setup(self, trainer: Any, *_: Any, **__: Any) -> None:
        global _latest_trainer
        _latest_trainer = weakref.ref(trainer)
        self.has_begun_training = self.is_epoch_named = False

    def on_train_start(self, *_: Any) -> None:
        self.has_begun_training = self.is_epoch_named = True

    on_train_epoch_start = on_train_start

    def on_train_epoch_end(self, *_: Any) -> None:
        self.is_epoch_named = False

    def on_save_checkpoint(self, trainer: Any, _: Any, checkpoint: dict[str, Any]) -> None:
        from .lightning_states import gather_states

        gather_states(trainer, checkpoint)

    def on_train_batch_start(self, trainer: Any, _: Any, batch: Any, *__: Any, **___: Any) -> None:
        """Gives `self.log` the batch size, which Lightning finds only in tensors."""
        from torch.utils._pytree import tree_leaves

        from .._batching.ragged import Ragged

        leaves = tree_leaves(batch, is_leaf=lambda node: isinstance(node, Ragged))
        if any(isinstance(leaf, Ragged) for leaf in leaves):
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


def running_trainer() -> Any:
    """The Trainer that is at work in this process, or None."""
    if (trainer := _latest_trainer()) and trainer.state.status == "running" and hooks_of(trainer):
        return trainer
    # A Trainer that was made before the program's first dataset has no callback of ours yet.
    for package in _PACKAGES:
        if trainer := running_instance(package, ["Trainer"]):
            if not hooks_of(trainer):
                trainer.callbacks = [callback := _new_callback(package), *trainer.callbacks]
                callback.setup(trainer)
            return trainer
    return None


def hooks_of(trainer: Any) -> Any:
    return next((callback for callback in trainer.callbacks if isinstance(callback, Hooks)), None)
